//! Builds the cure of a sort: a hash of the row, appended to the statement's `ORDER BY`.

use itertools::Itertools;
use unskew_model::{Column, Side};
use unskew_remedy::operator::Relation;
use unskew_remedy::remedies::break_ties;
use unskew_sql::ColumnId;
use unskew_sql::block::Site;
use unskew_sql::plan::SortKey;

use super::attempt::Attempt;
use super::retry::RetryAnalysis;
use crate::Result;
use crate::cure::{Cure, Form};
use crate::spelling::unqualified_name;
use crate::text_edits::Change;

pub(super) fn cure(attempt: &Attempt, keys: &[SortKey]) -> Result<Cure> {
    let (node, bound, plan) = (attempt.operator.node, &attempt.analysis.bound, attempt.plan());
    let Site::Sort(site) = &bound.sites[&node] else { unreachable!("a sort has a sort's site") };
    let names = site.output.columns.iter().counts_by(|column| bound.dialect.folded(&plan[*column].name));
    let unsorted = if site.output.node == node { plan[node].operation.inputs()[0] } else { site.output.node };
    let repeating = RetryAnalysis::of(attempt).repeating(unsorted, site.output.columns.clone())?;
    let hashed = |column: &ColumnId| {
        let is_key = keys.iter().any(|key| key.value.as_column() == Some(*column));
        let is_clear = names[&bound.dialect.folded(&plan[*column].name)] == 1;
        let name = unqualified_name(bound, *column).ok().filter(|_| is_clear && !is_key && repeating.contains(column));
        Some(Column::new(name?, plan[*column].data_type.clone()))
    };
    let others = site.output.columns.iter().filter_map(hashed).collect();
    let rewrite =
        break_ties::rewrite(&Relation::to_hash(attempt.operator.shape.label(Side::Left), others), attempt.sizing)?;
    let added = rewrite.recipe.sort_key.iter().map(|key| Change::Close(site.end, format!(", {key}"))).collect();
    Ok(Cure { node, rewrite, form: Form::Changes(added), readings: vec![1] })
}
