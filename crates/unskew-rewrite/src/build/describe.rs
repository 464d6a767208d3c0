//! Describes an operator's inputs and expressions to `unskew_remedy` under their flat names, and asks for the recipe.

use std::collections::HashSet;

use itertools::Itertools;
use unskew_model::{Column, Side};
use unskew_remedy::operator::{Operator as Description, Relation};
use unskew_remedy::{Decline, Remedy, Rewrite, remedies};
use unskew_sql::{ColumnId, Expr, NodeId};

use super::attempt::Attempt;
use super::retry::RetryAnalysis;
use crate::cure::CureInput;
use crate::naming::Naming;
use crate::{Backend, Result};

/// Gives the columns their flat names, which start with their table's name, or with `otherwise` if they have no
/// table.
pub(super) fn name_columns(attempt: &Attempt, naming: &mut Naming, columns: &[ColumnId], otherwise: &str) {
    for column in columns {
        let source = attempt.block().and_then(|block| block.source(*column));
        let prefix = source.map_or(otherwise, |source| source.qualifier.last().unwrap_or(&source.label));
        naming.give(*column, prefix, &attempt.analysis.bound.plan);
    }
}

pub(super) fn input_rows(
    attempt: &Attempt,
    naming: &mut Naming,
    label: &str,
    node: NodeId,
    columns: impl IntoIterator<Item = ColumnId>,
) -> CureInput {
    let columns = columns.into_iter().sorted().dedup().collect_vec();
    name_columns(attempt, naming, &columns, "merged");
    CureInput { name: naming.taken.fresh(&format!("{label}_rows")), node, columns, handover: None, star_test: None }
}

pub(super) fn relation(
    attempt: &Attempt,
    naming: &Naming,
    side: Side,
    node: NodeId,
    name: &str,
    columns: &[ColumnId],
) -> Result<Relation> {
    let plan = attempt.plan();
    let column = |column: &ColumnId| Column::new(naming.flat(*column), plan[*column].data_type.clone());
    // A computed column that nothing reads is one that Spark never computes, and it might raise an error.
    let read = attempt.read_by_query();
    let is_at_hand = |column: &ColumnId| attempt.is_free_to_read(side, *column) || read.contains(column);
    let unnamable =
        if attempt.backend == Backend::Text { HashSet::new() } else { attempt.analysis.unnamable_columns() };
    let usable = columns
        .iter()
        .copied()
        .filter(|column_id| is_at_hand(column_id) && !unnamable.contains(&plan[*column_id].origin));
    let may_hash = !matches!(attempt.remedy, Remedy::Broadcast | Remedy::Isolate);
    // An aggregate's computed keys are not among its input's columns.
    let hashable = usable.filter(|column_id| may_hash && plan[*column_id].node <= node);
    let stable_columns = RetryAnalysis::of(attempt).repeating(node, hashable.collect())?.iter().map(column).collect();
    Ok(Relation {
        name: name.into(),
        label: attempt.operator.shape.label(side),
        columns: columns.iter().map(column).collect(),
        stable_columns,
        nondeterminism: None,
        gains_filters: false,
        has_spelled_names: false,
    })
}

/// Returns the expression with flat names. Declines an expression that would not mean the same when copied into a
/// step.
pub(super) fn copied(naming: &Naming, expression: &Expr) -> Result<Expr> {
    if expression.subqueries().next().is_some() {
        return Err(Decline::Position("computed from a subquery, which we would have to copy").into());
    }
    if expression.walk().filter_map(Expr::as_call).any(|call| call.name == "arrays_zip") {
        return Err(Decline::Unnamed("the fields of arrays_zip()".into()).into());
    }
    Ok(naming.flattened(expression))
}

pub(super) fn write_recipe(attempt: &Attempt, naming: &mut Naming, description: &Description) -> Result<Rewrite> {
    let dialect = &attempt.analysis.bound.dialect;
    Ok(remedies::rewrite(attempt.remedy, description, attempt.sizing, dialect, &naming.taken)?)
}
