//! Builds the cure of a join: the steps that replace the join in the query.

use itertools::Itertools;
use unskew_model::{Column, Side, Sides};
use unskew_remedy::expression::{call, column};
use unskew_remedy::operator::{self, JoinKey, Operator as Description, Relation};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::remedies::broadcast;
use unskew_remedy::{Decline, HotSide, Lineage, Remedy};
use unskew_sql::block::{Block, JoinSite, Site, Source};
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::plan::Join;
use unskew_sql::{ColumnId, Expr};

use super::hashed::{self, SaltedColumns};
use super::{Cure, CureInput, Curing, Form, Pipeline};
use crate::{Backend, Result, edit};

impl Curing<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Cure> {
        let (node, bound) = (self.operator.node, &self.analysis.bound);
        let Site::Join(site) = &bound.sites[&node] else { unreachable!("a join has a join's site") };
        let block = &bound.blocks[site.block];
        if self.remedy == Remedy::Broadcast && self.backend == Backend::Text {
            let roles = broadcast::roles(self.sizing)?;
            if edit::can_hint(block, site, &roles) {
                return Ok(Cure {
                    node,
                    rewrite: broadcast::in_place(self.sizing)?,
                    form: Form::Hints(roles),
                    readings: vec![1, 1],
                });
            }
        }
        // The earlier cure of a subquery may read columns that the join's cure would leave out.
        if self.earlier_in_block().any(|cure| matches!(cure.form, Form::Changes(_))) {
            return Err(Decline::OneAtATime.into());
        }
        if site.is_enclosed {
            return Err(Decline::Position(
                "inside parentheses with an alias, on the right of another join, or under PIVOT",
            )
            .into());
        }

        if self.remedy != Remedy::Broadcast {
            self.require_safe_keys(join)?;
        }

        let (merged, output) = self.columns_read_later(join, site, block);
        let [left, right] =
            Side::BOTH.map(|side| self.side_columns(join, side, block.sources_in(site.sides[side].span), &output));
        let sides = [left?, right?];
        let mut rows = Side::BOTH
            .map(|side| self.rows(&self.operator.shape.label(side), join.inputs[side], sides[side].columns.clone()));
        let mut pipeline = Pipeline::new(&rows[Side::Left].name, output);
        let compared = self.operator.equalities.concat();
        let [left, right] = Side::BOTH
            .map(|side| self.with_definitions_tested(&mut rows[side], site.sides[side].span, &compared, &mut pipeline));
        pipeline.result = left?;
        self.guard(&mut pipeline);
        let names = [pipeline.result.clone(), right?];
        let description = self.describe_join(join, &rows, &names, &pipeline.columns)?;
        let mut rewrite = self.recipe(&Description::Join(Box::new(description)))?;
        if let Some(share) = sides.iter().filter_map(|side| side.repeated_share).reduce(f64::max) {
            rewrite.cautions = hashed::caution(share).into_iter().collect();
        }
        pipeline.apply(&rewrite);
        self.merge_keys(&merged, &mut pipeline);
        let readings = names.iter().map(|name| rewrite.recipe.readings(name)).collect();
        Ok(Cure { node, rewrite, form: Form::Join(rows, pipeline), readings })
    }

    /// What the rest of the `SELECT` reads of a join: the keys that its `USING` merges, and the columns of its sides.
    fn columns_read_later(
        &self,
        join: &Join,
        site: &JoinSite,
        block: &Block,
    ) -> (Vec<(ColumnId, Sides<ColumnId>)>, Vec<ColumnId>) {
        let read = edit::columns_read_outside(block, site.joined.span);
        let merged = site.merged.iter().filter(|(key, _)| read.contains(key)).copied().collect_vec();
        let of_sides = read.into_iter().filter(|column| self.plan()[*column].node < self.operator.node);
        let mut output = of_sides.chain(merged.iter().flat_map(|(_, pair)| *pair)).sorted().dedup().collect_vec();
        if output.is_empty() {
            let mut compared = join.conditions.iter().flat_map(Expr::columns);
            output.extend(compared.find(|column| self.plan().side_of(join, *column) == Side::Left));
        }
        (merged, output)
    }

    fn side_columns(&self, join: &Join, side: Side, sources: &[Source], output: &[ColumnId]) -> Result<SaltedColumns> {
        let read = output.iter().copied().chain(join.conditions.iter().flat_map(Expr::columns));
        let columns = read.filter(|column| self.plan().side_of(join, *column) == side).collect_vec();
        if self.remedy == Remedy::Salt && self.is_cut(side) {
            return self.salted(side, join.inputs[side], sources, &columns);
        }
        Ok(SaltedColumns::unsampled(columns))
    }

    pub(super) fn is_cut(&self, side: Side) -> bool {
        self.sizing.hot.iter().any(|key| key.larger_side() == side || key.side == HotSide::Both)
    }

    fn describe_join(
        &self,
        join: &Join,
        rows: &Sides<CureInput>,
        names: &Sides<String>,
        output: &[ColumnId],
    ) -> Result<operator::Join> {
        let (plan, operator) = (self.plan(), self.operator);
        let condition = Expr::all(join.conditions.iter().cloned());
        let flat_condition = self.copied(&condition)?;
        let compared =
            |side: Side| condition.columns().filter(move |column| plan.side_of(join, *column) == side).unique();
        let volatile = |expression: &Expr| {
            let mut calls = expression.walk().filter_map(|part| Some((part.as_call()?, &part.data_type)));
            calls.find_map(|(call, data_type)| Nondeterminism::of_function(&call.name, data_type))
        };
        let input = |side: Side| -> Result<Relation> {
            let deciding = compared(side).map(|column| plan.read(column)).collect_vec();
            let carried = rows[side].columns.iter().map(|column| plan.read(*column)).collect_vec();
            let nondeterminism = match (self.remedy, volatile(&condition)) {
                (Remedy::Broadcast, _) => None,
                (_, None) => self.nondeterminism(join.inputs[side], &deciding, &carried)?,
                (_, cause) => cause,
            };
            Ok(Relation {
                nondeterminism,
                ..self.relation(side, join.inputs[side], &names[side], &rows[side].columns)?
            })
        };
        let null_safe = operator.shape.join.iter().flat_map(|join| &join.null_safe);
        let key = |(at, null_safe): (usize, &bool)| JoinKey {
            sides: Side::BOTH
                .map(|side| self.naming.flattened(&self.without_raising_casts(&operator.keys[side as usize][at]))),
            null_safe: *null_safe,
        };
        let described = |column: ColumnId| Column::new(self.naming.flat(column), plan[column].data_type.clone());
        let has_predicate = operator.equalities.len() < join.conditions.len();
        Ok(operator::Join {
            inputs: [input(Side::Left)?, input(Side::Right)?],
            join_type: join.join_type,
            condition: flat_condition,
            keys: null_safe.enumerate().map(key).collect(),
            volatile_key: operator.equalities.iter().flatten().find_map(volatile),
            volatile_condition: volatile(&condition),
            prefers_one_pass: self.prefers_one_pass(join),
            may_be_padded: self.has_key_that_may_be_char(),
            predicate_columns: has_predicate.then(|| Side::BOTH.map(|side| compared(side).map(described).collect())),
            output: output
                .iter()
                .map(|column_id| (plan.side_of(join, *column_id), self.naming.flat(*column_id).to_owned()))
                .collect(),
        })
    }

    /// Whether a salted join should regroup its copies by a second shuffle rather than read its inputs again.
    /// Regrouping keeps Spark from pushing later filters below the join, which may cost more than it saves.
    fn prefers_one_pass(&self, join: &Join) -> bool {
        let lineage = self.operator.shape.lineage;
        let is_filtered = join.inputs.iter().any(|input| self.gains_filters(*input));
        let is_costly = |input: &Lineage| input.operators > 0 && !input.is_cheap() && (!is_filtered || input.is_long());
        lineage.iter().any(|input| input.parses_text || is_costly(input))
    }

    fn merge_keys(&mut self, merged: &[(ColumnId, Sides<ColumnId>)], pipeline: &mut Pipeline) {
        if merged.is_empty() {
            return;
        }
        let keys = merged.iter().map(|(key, _)| *key).collect_vec();
        self.name_columns(&keys, "merged");
        let item = |(key, [left, right]): &(ColumnId, Sides<ColumnId>)| {
            let [key, left, right] = [key, left, right].map(|column| self.naming.flat(*column));
            Item::named(call("coalesce", [column(left), column(right)]), key)
        };
        let select = Select::from(&pipeline.result).adding(merged.iter().map(item));
        pipeline.push(self.naming.taken.fresh("keys_merged"), select);
        pipeline.columns.extend(keys);
    }
}
