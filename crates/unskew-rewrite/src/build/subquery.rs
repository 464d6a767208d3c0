//! Builds the cure of an `EXISTS` or `IN` subquery: text changes that salt the subquery in its place.

use itertools::Itertools;
use unskew_model::{Column, DataType, Side, Sides};
use unskew_remedy::operator::Relation;
use unskew_remedy::remedies::subquery::{self, Salts};
use unskew_remedy::{Decline, Remedy};
use unskew_sql::block::{Block, Site};
use unskew_sql::expr::{Comparison, Subquery, SubqueryForm};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, Op, Span};

use super::attempt::Attempt;
use super::definitions::{has_inferred_type, has_key_that_may_be_char};
use super::hashed_columns::FEW_COLUMNS;
use super::retry::RetryAnalysis;
use crate::Result;
use crate::analyse::subqueries::SubqueryJoin;
use crate::cure::{Cure, Form};
use crate::naming::Naming;
use crate::spelling::Speller;
use crate::text_edits::Change;

fn declined<T>(reason: &'static str) -> Result<T> {
    Err(Decline::SubqueryJoin(reason).into())
}

/// Whether `DISTINCT` over a type agrees with `=`. For other types, Spark's grouping may separate equal values or merge
/// unequal ones.
fn groups_exactly(data_type: &DataType) -> bool {
    data_type.is_hashable() && !data_type.contains(&DataType::is_floating)
}

pub(super) fn cure(attempt: &Attempt, naming: &mut Naming, join: &SubqueryJoin) -> Result<Cure> {
    let (node, Some(block)) = (attempt.operator.node, attempt.block()) else {
        unreachable!("a subquery is in a block")
    };
    let mut in_where = block.filter.iter().flat_map(Expr::walk);
    let found = in_where.find_map(|part| match &part.op {
        Op::Subquery(subquery) if subquery.root == node => Some((part, subquery)),
        _ => None,
    });
    let (changes, rewrite) = match found {
        _ if attempt.remedy != Remedy::Salt => return Err(Decline::OnlySalt.into()),
        None => return declined("it is not in a WHERE clause"),
        _ if block.is_correlated => return Err(Decline::Position("inside a correlated subquery").into()),
        _ if attempt.earlier_in_block().any(|cure| matches!(cure.form, Form::Join(..))) => {
            return Err(Decline::OneAtATime.into());
        }
        Some((_, subquery)) if subquery.form == SubqueryForm::Exists => {
            salted_exists(attempt, naming, block, join, Vec::new())?
        }
        Some((written, subquery)) if subquery.form == (SubqueryForm::In { negated: false }) && join.is_condition => {
            match subquery.is_correlated {
                true => correlated_in(attempt, naming, block, join, written, subquery)?,
                false => uncorrelated_in(attempt, naming, block, written, subquery)?,
            }
        }
        Some(_) => return declined("it is a value, or IN where NULL and false differ"),
    };
    Ok(Cure { node, rewrite, form: Form::Changes(changes), readings: Vec::new() })
}

/// Writes the salts of a subquery. `outer` has the outer query's side of each equality as it is written, and
/// `inner` has the subquery's side.
fn write_salts(attempt: &Attempt, block: &Block, [outer, inner]: Sides<Vec<Expr>>) -> Result<Salts> {
    let (bound, plan) = (&attempt.analysis.bound, attempt.plan());
    let is_alike =
        |[a, b]: &Sides<Expr>| a.data_type == b.data_type || (a.data_type.is_integer() && b.data_type.is_integer());
    if bound.depends_on_mode || !attempt.operator.equalities.iter().all(is_alike) {
        return declined("its keys are compared in a type that depends on the session");
    }
    if attempt
        .operator
        .equalities
        .iter()
        .flatten()
        .flat_map(Expr::columns)
        .any(|column| has_inferred_type(attempt, column))
    {
        return declined("its key's type is inferred from text, and only the cure of a join can test that");
    }
    let is_fixed = |key: &Expr| {
        let mut calls = key.walk().filter_map(Expr::as_call);
        !key.is_volatile() && key.subqueries().next().is_none() && calls.all(|call| call.function().is_some())
    };
    if !attempt.operator.equalities.iter().flatten().all(is_fixed) {
        return declined("its key may have another value each time that it is computed");
    }
    // The key is cast to the compared type, since a literal that does not fit a narrower number would match no row.
    let typed = |(key, key_type): (Expr, &DataType)| {
        if key.data_type == *key_type { key } else { key.cast(key_type, false) }
    };
    let keys =
        [outer, inner].map(|key| key.into_iter().zip(&attempt.operator.shape.key_types).map(typed).collect_vec());

    let speller = Speller::new(bound, block, &block.rows.visible);
    let hashed = |column: ColumnId| Some(Column::new(speller.spell(column).ok()?, plan[column].data_type.clone()));
    let columns = columns_beside_key(attempt, block)?.into_iter().filter_map(hashed).collect();
    let outer = Relation::to_hash(attempt.operator.shape.label(Side::Left), columns);
    Ok(subquery::salts(&keys, has_key_that_may_be_char(attempt), &outer, attempt.sizing, &bound.dialect)?)
}

/// The columns to hash beside the key, from the key's own tables. A column of another table would keep Spark from
/// running the subquery until that table is joined.
fn columns_beside_key(attempt: &Attempt, block: &Block) -> Result<Vec<ColumnId>> {
    let plan = attempt.plan();
    let written = block
        .filter
        .iter()
        .flat_map(Expr::walk)
        .filter(|part| matches!(&part.op, Op::Subquery(subquery) if subquery.root == attempt.operator.node));
    let key = written.flat_map(Expr::columns).collect_vec();
    let sources = key.iter().filter_map(|column| block.source(*column)).unique_by(|source| source.span);
    let is_read = |column: &ColumnId| block.references.iter().any(|reference| reference.column == *column);
    let is_useful = |column: &ColumnId| {
        let is_at_hand = attempt.is_free_to_read(Side::Left, *column) || is_read(column);
        is_at_hand && plan[*column].data_type.is_atomic() && !key.contains(column)
    };
    let mut columns = Vec::new();
    for source in sources {
        let useful = source.columns.iter().copied().filter(is_useful).collect_vec();
        if let Some(node) = useful.iter().map(|column| plan[*column].node).max() {
            columns.extend(RetryAnalysis::of(attempt).repeating(node, useful)?);
        }
    }
    columns.sort_by_key(|column| !is_read(column));
    columns.truncate(2 * FEW_COLUMNS);
    Ok(columns)
}

/// Salts an uncorrelated `IN`: `x IN (query)` becomes `(x, piece) IN (SELECT value, copy FROM (query))`.
fn uncorrelated_in(
    attempt: &Attempt,
    naming: &mut Naming,
    block: &Block,
    written: &Expr,
    subquery: &Subquery,
) -> Result<(Vec<Change>, unskew_remedy::Rewrite)> {
    let (text, plan, sought) = (&attempt.analysis.statement.text, attempt.plan(), &written.operands[0]);
    let values = if subquery.columns.len() > 1 { &sought.operands[..] } else { std::slice::from_ref(sought) };
    if values.len() != subquery.columns.len() || values.iter().any(|value| value.op == Op::Struct) {
        return declined("it is IN over structs");
    }
    let names = subquery.columns.iter().map(|_| naming.taken.fresh("listed")).collect_vec();
    let inner =
        names.iter().zip(&subquery.columns).map(|(name, column)| Expr::outside(name, plan[*column].data_type.clone()));
    let outer = values.iter().map(|value| value.verbatim(text)).collect_vec();
    let salts = write_salts(attempt, block, [outer.clone(), inner.collect()])?;
    let is_exact = subquery.columns.iter().all(|column| groups_exactly(&plan[*column].data_type));
    let distinct = if salts.drops_repeats && is_exact { "DISTINCT " } else { "" };

    let ([rows, kept], names) =
        (["listed_rows", "kept_rows"].map(|base_name| naming.taken.fresh(base_name)), names.join(", "));
    let mut changes = Vec::new();
    let mut items = names.clone();
    if let Some([piece, copies]) = &salts.pieces {
        changes.push(Change::Replace(sought.span, format!("({}, {piece})", outer.iter().join(", "))));
        items += &format!(", {copies}");
    }
    changes.push(Change::Open(subquery.span.start, format!("SELECT {items} FROM (SELECT {distinct}* FROM (")));
    changes.push(Change::Close(subquery.span.end, format!(") AS {rows}({names})) AS {kept}")));
    Ok((changes, salts.rewrite))
}

/// Salts a correlated `IN` as an `EXISTS`. Where NULL and false are alike, `x IN (SELECT y ..)` equals `EXISTS (SELECT
/// .. AND x = y)`.
fn correlated_in(
    attempt: &Attempt,
    naming: &mut Naming,
    block: &Block,
    join: &SubqueryJoin,
    written: &Expr,
    subquery: &Subquery,
) -> Result<(Vec<Change>, unskew_remedy::Rewrite)> {
    let sought = attempt.analysis.sought(written, subquery, join.inner);
    if sought.len() != subquery.columns.len() {
        return declined("it is IN over values that its subquery computes from the outer query");
    }
    // Spark pads two CHAR(n) columns for `=`, but not for IN, and not the result of a call.
    let may_be_padded = has_key_that_may_be_char(attempt);
    let equal = |[outer, inner]: Sides<Expr>| match may_be_padded && inner.data_type == DataType::String {
        true => outer.compare(Comparison::Equal, Expr::call("concat", vec![inner], DataType::String)),
        false => outer.compare(Comparison::Equal, inner),
    };
    let (mut changes, rewrite) = salted_exists(
        attempt,
        naming,
        block,
        join,
        sought.into_iter().map(|equality| equal(equality.sides)).collect(),
    )?;
    changes.push(Change::Replace(Span::new(written.span.start, subquery.span.start), "EXISTS (".into()));
    Ok((changes, rewrite))
}

/// Salts an `EXISTS`. The subquery's tables and uncorrelated conditions go into a nested subquery. The correlated
/// conditions stay outside it, with the `further` conditions.
fn salted_exists(
    attempt: &Attempt,
    naming: &mut Naming,
    block: &Block,
    join: &SubqueryJoin,
    further: Vec<Expr>,
) -> Result<(Vec<Change>, unskew_remedy::Rewrite)> {
    let (analysis, plan, text) = (attempt.analysis, attempt.plan(), &attempt.analysis.statement.text);
    let inner = plain_select(attempt, join).ok_or(Decline::SubqueryJoin("its subquery is more than a plain SELECT"))?;
    let is_outer = |column: ColumnId| analysis.correlation.is_outer(plan, join.inner, column);
    let terms = inner.filter.iter().flat_map(Expr::conjuncts);
    let written = terms.filter(|term| analysis.correlation.reads_outer(plan, join.inner, term)).collect_vec();
    let correlated = written.iter().copied().chain(&further).collect_vec();
    if correlated.iter().any(|term| term.is_volatile() || term.walk().any(depends_on_column_names)) {
        return declined("its correlation has what we cannot copy");
    }
    let columns =
        correlated.iter().flat_map(|term| term.columns()).filter(|column| !is_outer(*column)).unique().collect_vec();
    let speller = Speller::new(&analysis.bound, inner, &inner.rows.visible);
    let mut item = |column: &ColumnId| {
        Ok::<_, Decline>(format!("{} AS {}", speller.spell(*column)?, naming.give(*column, "inner", plan)))
    };
    let items: Vec<String> = columns.iter().map(&mut item).try_collect()?;
    let moved = |expression: &Expr| {
        let mut moved = expression.clone();
        moved.replace(&mut |part| {
            let column = part.as_column()?;
            Some(if is_outer(column) { part.verbatim(text) } else { naming.flattened(part) })
        });
        moved
    };
    let keys = Side::BOTH.map(|side| attempt.operator.equalities.iter().map(|sides| moved(&sides[side])).collect());
    let mut condition = Expr::all(correlated.iter().map(|term| moved(term))).into_operand().to_string();
    let salts = write_salts(attempt, block, keys)?;

    let is_exact = columns.iter().all(|column| groups_exactly(&plan[*column].data_type));
    let distinct = if salts.drops_repeats && is_exact { "DISTINCT " } else { "" };
    let mut rows = naming.taken.fresh("partners");
    if let Some([piece, copies]) = &salts.pieces {
        let [view, copy] = ["copies", "copy"].map(|base_name| naming.taken.fresh(base_name));
        rows += &format!(" LATERAL VIEW {copies} {view} AS {copy}");
        condition += &format!(" AND {copy} = {piece}");
    }
    let list = Span::new(inner.keyword.end, inner.items_end);
    let mut changes = vec![
        Change::Replace(list, format!(" 1 FROM (SELECT {distinct}{}", items.join(", "))),
        Change::Close(inner.rows.span.end, format!(") AS {rows} WHERE {condition}")),
    ];
    changes.extend(written.iter().map(|term| Change::Replace(term.span, "true".into())));
    Ok((changes, salts.rewrite))
}

/// The subquery's `SELECT`, if that does no more than pick rows by its `WHERE`.
fn plain_select<'a>(attempt: &Attempt<'a>, join: &SubqueryJoin) -> Option<&'a Block> {
    let (bound, root) = (&attempt.analysis.bound, attempt.operator.node);
    let Site::Subquery(site) = &bound.sites[&root] else { return None };
    let inner = bound.blocks[site.inner.clone()].iter().find(|block| block.projection == Some(root))?;
    let is_over_rows = matches!(bound.plan[root].operation, Operation::Project { input, .. } if input == join.inner);
    let is_plain = inner.is_complete && inner.hints.is_empty() && inner.aggregate.is_none() && inner.obstacle.is_none();
    let reads_later = inner.references.iter().any(|reference| reference.span.start >= inner.rows.span.end);
    (is_over_rows && is_plain && !reads_later).then_some(inner)
}

/// Whether an expression would mean something else if its columns were renamed, or is a subquery that may read those
/// columns.
fn depends_on_column_names(part: &Expr) -> bool {
    matches!(part.op, Op::Subquery(_) | Op::Unmodelled(_))
        || part.as_call().is_some_and(|call| call.name == "arrays_zip")
}
