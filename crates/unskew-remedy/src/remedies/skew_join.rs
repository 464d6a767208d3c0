//! What the two skew-join remedies, `isolate` and `salt`, share: picking rows by key, and finding the copied rows that
//! matched nothing.
//!
//! A row that is copied to several tasks cannot be declared unmatched by any one of them. So a separate step decides
//! that once, by comparing the row with the set of everything that did match.

use itertools::Itertools;
use unskew_model::{Column, DataType, JoinType, Side, Sides};
use unskew_sql::expr::Comparison;
use unskew_sql::{Expr, quote};

use crate::expression::{Expression, all, any, array, call, column};
use crate::helper_columns::ABSENT;
use crate::operator::{Join, JoinKey, Relation, require_literals};
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, HotKey, Result};

/// One term of the test whether a row matched. In SQL it reads `<row_value> <comparison> <matched>`.
struct MatchTerm {
    row_value: Expression,
    comparison: Comparison,
    matched: Expression,
}

impl Join {
    /// Declines unless a row's key can be compared with literals ahead of the join, and has the same value in the join.
    pub(super) fn require_testable_key(&self) -> Result<()> {
        require_literals(&self.key(Side::Left))?;
        self.volatile_key.clone().map_or(Ok(()), |cause| Err(Decline::ComputedTwice(cause)))
    }

    pub(super) fn read_twice(&self) -> Result<()> {
        self.inputs.iter().try_for_each(Relation::read_twice)
    }

    /// A `SELECT` that joins `steps` on this join's condition, with the given join type.
    pub(super) fn of(&self, steps: &Sides<String>, join_type: JoinType) -> Select {
        self.on(steps, join_type, (&self.condition).into())
    }

    pub(super) fn on(&self, [left, right]: &Sides<String>, join_type: JoinType, condition: Expression) -> Select {
        Select::from(left).join(join_type, right, condition).items(self.output_items())
    }

    pub(super) fn output_items(&self) -> impl Iterator<Item = Item> {
        self.output.iter().map(|(_, name)| Item::column(name))
    }

    /// The join's output for `rows` of one side, with NULL for the other side's columns.
    ///
    /// The NULL comes from a generator, as Spark would put a literal into the filters that follow. Spark 3.5, and 4
    /// without ANSI mode, then take `NULL NOT IN (subquery)` for NULL, though it is true of an empty subquery.
    pub(super) fn without_partner(&self, draft: &mut Draft, side: Side, rows: Select) -> Select {
        if self.output.iter().all(|(column_side, _)| *column_side == side) {
            return rows.items(self.output_items());
        }
        let absent = draft.names.fresh(ABSENT);
        let rows = rows.adding([Item::named(call("explode", [array([Expression::Null])]), &absent)]);
        let item = |(column_side, name): &(Side, String)| {
            if *column_side == side { Item::column(name) } else { Item::named(column(&absent), name) }
        };
        Select::from(&draft.step(&format!("{}_alone", self.inputs[side].label), rows))
            .items(self.output.iter().map(item))
    }

    pub(super) fn has_key(&self, side: Side, keys: &[&HotKey], draft: &Draft) -> Expression {
        let may_be_padded = self.keys.iter().any(|key| key.may_be_padded);
        let test = if may_be_padded { Expr::is_one_of_trimmed } else { Expr::is_one_of };
        test(&self.key(side), keys.iter().map(|key| &key.values), draft.dialect).into()
    }

    /// A condition that holds for the rows that can match nothing because of a NULL.
    pub(super) fn has_null_key(&self, side: Side) -> Expression {
        any(self.keys.iter().filter(|key| !key.null_safe).map(|key| Expression::from(&key.sides[side]).is_null()))
    }

    /// The values that decide what a row of `side` matches: rows that agree on all these values match the same rows.
    pub(super) fn deciding_values(&self, side: Side) -> Result<Vec<Expression>> {
        match &self.predicate_columns {
            None => Ok(self.keys.iter().map(|key| (&key.sides[side]).into()).collect()),
            Some(columns) => columns[side].iter().map(|column| Ok(MatchTerm::column(column)?.row_value)).collect(),
        }
    }

    /// The rows of `rows[side]` that this join returns without a partner's columns: the unmatched ones, or for a semi
    /// join the matched ones. `rows` holds each side's rows of some keys, and `pairs` is their inner join.
    pub(super) fn decided_separately(
        &self,
        draft: &mut Draft,
        side: Side,
        rows: &Sides<String>,
        pairs: Select,
    ) -> Result<Select> {
        // With only equalities, a row matches when its key occurs on the other side. Otherwise the condition depends on
        // more columns, and rows that agree on all of those columns either all match or all do not.
        let (source, compared): (Select, Vec<MatchTerm>) = match &self.predicate_columns {
            None => {
                (Select::from(&rows[side.other()]), self.keys.iter().map(|key| MatchTerm::key(key, side)).collect())
            }
            Some(columns) => (pairs, columns[side].iter().map(MatchTerm::column).try_collect()?),
        };
        let (matched, on) = self.matched(draft, side, source, &compared);
        let join_type = if self.join_type == JoinType::Semi { JoinType::Semi } else { JoinType::Anti };
        let decided = Select::from(&rows[side]).join(join_type, &matched, on);
        let decided = if self.predicate_columns.is_none() { decided.broadcast(&matched) } else { decided };
        Ok(self.without_partner(draft, side, decided))
    }

    /// Returns this join with a column in place of each computed key, and the select items that compute those columns.
    /// After an outer join, a key that was computed again might raise an error on the NULLs that the join fills in.
    pub(super) fn with_keys_as_columns(&self, draft: &mut Draft) -> (Self, Sides<Vec<Item>>) {
        let (mut join, mut items) = (self.clone(), Sides::<Vec<Item>>::default());
        for (key, side) in (0..self.keys.len()).cartesian_product(Side::BOTH) {
            let part = &mut join.keys[key].sides[side];
            if part.as_column().is_none() {
                let name = draft.names.fresh(&format!("{side}_key"));
                items[side].push(Item::named(&*part, &name));
                *part = Expr::outside(&name, part.data_type.clone());
            }
        }
        (join, items)
    }

    /// Like [`Self::matched`], for the keys of `others`, which has rows of the other side. The returned condition reads
    /// a row's key as the join `carried` spells it.
    pub(super) fn looked_up(
        &self,
        draft: &mut Draft,
        side: Side,
        others: Select,
        carried: &Self,
    ) -> (String, Expression) {
        let compared = |(key, carried): (&JoinKey, &JoinKey)| MatchTerm {
            row_value: MatchTerm::key(carried, side).row_value,
            ..MatchTerm::key(key, side)
        };
        self.matched(draft, side, others, &self.keys.iter().zip(&carried.keys).map(compared).collect_vec())
    }

    /// Adds a step with the distinct values that matched. Returns the step's name, and the condition on which a row of
    /// `side` finds its values in that step.
    fn matched(&self, draft: &mut Draft, side: Side, source: Select, compared: &[MatchTerm]) -> (String, Expression) {
        let names = compared.iter().map(|_| draft.names.fresh("matched_value")).collect_vec();
        let items = compared.iter().zip(&names).map(|(term, name)| Item::named(&term.matched, name));
        let matched = draft.step(&format!("{}_matched", self.inputs[side].label), source.items(items).distinct());
        let finds = |(term, name): (&MatchTerm, &String)| term.row_value.clone().compare(term.comparison, column(name));
        (matched, all(compared.iter().zip(&names).map(finds)))
    }
}

impl MatchTerm {
    fn key(key: &JoinKey, side: Side) -> Self {
        let comparison = if key.null_safe { Comparison::NullSafeEqual } else { Comparison::Equal };
        Self { row_value: (&key.sides[side]).into(), comparison, matched: (&key.sides[side.other()]).into() }
    }

    fn column(Column { name, data_type }: &Column) -> Result<Self> {
        let value = match data_type {
            // A float is compared as text, so that -0.0 stays apart from 0.0.
            _ if data_type.is_floating() => column(name).cast(&DataType::String),
            _ if data_type.is_hashable() && !data_type.contains(&DataType::is_floating) => column(name),
            _ => return Err(Decline::Ungroupable { value: quote::name(name), data_type: data_type.clone() }),
        };
        Ok(Self { row_value: value.clone(), comparison: Comparison::NullSafeEqual, matched: value })
    }
}
