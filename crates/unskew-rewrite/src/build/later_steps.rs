//! Declines a rewrite that could fail, or give other rows, because a later filter or select no longer reaches the scan.
//!
//! Later steps can spare an operator's input some work: Spark pushes a filter down to the scan, and reads no column
//! that is dropped. A rewrite may prevent that. A cast that the filter guarded may then raise an error, or a record
//! that was tolerated may count as malformed.

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::{Decline, Remedy, Rewrite};
use unskew_sql::Expr;

use super::ansi_errors::{gains_filters, raises_anywhere, without_raising_casts};
use super::attempt::Attempt;
use super::retry::RetryAnalysis;
use crate::{Backend, Input, Result};

pub(super) fn require_indifference_to_later_steps(attempt: &Attempt, rewrite: &Rewrite) -> Result<()> {
    if rewrite.remedy == Remedy::Broadcast {
        return Ok(());
    }
    for (side, input) in Side::BOTH.into_iter().zip(attempt.analysis.inputs(attempt.operator)) {
        if rewrite.holds_back_filters {
            require_no_guard_held_back(attempt, &input)?;
        }
        let evaluated = evaluated_for_every_row(attempt, side, &input, rewrite)?;
        if attempt.is_of_view() {
            require_indifference_to_readers(attempt, side, &evaluated)?;
        }
        attempt.engine.require_indifference_to_later_steps(&input, &attempt.operator.shape.label(side), &evaluated)?;
    }
    Ok(())
}

/// Declines a view's rewrite if a reader's filter or select could change its behaviour. A trial run cannot settle
/// that, as a view outlives the data that we could try it on.
fn require_indifference_to_readers(attempt: &Attempt, side: Side, evaluated: &[Expr]) -> Result<()> {
    let (shape, is_ansi) = (&attempt.operator.shape, attempt.analysis.bound.dialect.coercion.ansi);
    match evaluated.iter().find(|value| is_ansi && raises_anywhere(value, attempt.plan())) {
        _ if shape.lineage[side].parses_text => Err(Decline::ViewOverText(shape.label(side)).into()),
        Some(value) => Err(Decline::GuardHeldBack(value.to_string()).into()),
        None => Ok(()),
    }
}

/// What a rewrite may compute for every row of an input.
fn evaluated_for_every_row(attempt: &Attempt, side: Side, input: &Input, rewrite: &Rewrite) -> Result<Vec<Expr>> {
    if rewrite.holds_back_filters {
        return Ok(input.key.iter().cloned().chain(input.shuffled_values()).unique().collect());
    }
    let is_hashed = rewrite.remedy != Remedy::Isolate && attempt.operator.subquery.is_none();
    let is_cut = attempt.operator.shape.join.is_none() || attempt.is_cut(side);
    let hashed = if is_hashed && is_cut {
        RetryAnalysis::of(attempt).repeating(input.rows.node, input.shuffled.clone())?
    } else {
        Vec::new()
    };
    let key = input.key.iter().map(|part| without_raising_casts(attempt.analysis, part));
    Ok(key.chain(hashed.into_iter().map(|column| attempt.plan().read(column))).unique().collect())
}

/// Declines if the rewrite holds back a filter that may guard an expression which can raise an error. The engine's
/// trial misses these cases: it reads an input with the query's own filters in place, and tries no pair of rows.
fn require_no_guard_held_back(attempt: &Attempt, input: &Input) -> Result<()> {
    let (plan, node) = (attempt.plan(), attempt.operator.node);
    if !attempt.analysis.bound.dialect.coercion.ansi || attempt.operator.subquery.is_some() {
        return Ok(());
    }
    let of_rows = if gains_filters(attempt.analysis, input.rows.node) { input.shuffled_values() } else { Vec::new() };
    let may_be_filtered =
        attempt.backend != Backend::Text || attempt.is_of_view() || gains_filters(attempt.analysis, node);
    let conditions = plan[node].operation.expressions().into_iter().filter(|_| attempt.operator.shape.join.is_some());
    let is_tried = |term: &Expr| {
        let mut equalities = attempt.operator.equalities.iter();
        attempt.backend != Backend::Text
            && equalities.any(|sides| sides.iter().all(|side| term.operands.contains(side)))
    };
    let of_pairs = conditions.filter(|term| may_be_filtered && !is_tried(term));
    match of_rows.iter().chain(of_pairs).find(|value| raises_anywhere(value, plan)) {
        Some(value) => Err(Decline::GuardHeldBack(value.to_string()).into()),
        None => Ok(()),
    }
}
