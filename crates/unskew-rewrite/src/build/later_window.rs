//! Finds the window calls of a later `SELECT` that a window's cure can compute in advance, and rewrites them over the
//! cured window's rows.

use itertools::Itertools;
use unskew_remedy::operator::OperatorCall;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Op};

use super::attempt::Attempt;
use super::describe::copied;
use super::handover::{may_be_nondeterministic, window_below};
use super::retry::RetryAnalysis;
use crate::engine::typed;
use crate::naming::Naming;
use crate::{Operator, Result, or_declined};

/// The most expression nodes in an argument, once the computed columns that it reads are inlined. The recipe prints
/// each argument twice.
const MAX_PARTS: usize = 200;

/// Returns all the next window's calls, each with its result column, or no calls if any cannot be computed in
/// advance. `columns` has the columns that the cure can read.
pub(super) fn later_calls(
    attempt: &Attempt,
    naming: &mut Naming,
    window: &Window,
    columns: &[ColumnId],
    is_untied: bool,
) -> Result<Vec<(ColumnId, OperatorCall)>> {
    let Some(later) = next_window(attempt, window) else { return Ok(Vec::new()) };
    // The later calls' arguments may read this window's results, which repeat on a retry if the cure breaks all
    // ties.
    let untied = RetryAnalysis::of(attempt)
        .untied_windows
        .into_iter()
        .chain(is_untied.then_some(attempt.operator.node))
        .collect_vec();
    let cured = attempt.plan().with_untied(&untied);
    let carried = later.calls.iter().flat_map(|window_call| &window_call.call.operands);
    if carried.filter_map(|value| cured.nondeterminism_of(value)).any(|cause| cause != Nondeterminism::FloatSum) {
        return Ok(Vec::new());
    }
    let (mut calls, mut read) = (Vec::new(), Vec::new());
    for window_call in &later.calls {
        let rows = attempt.analysis.measured.rows(later.input);
        let operands = or_declined(typed(attempt.engine, &rows, window_call.call.operands.clone()))?.ok();
        let inlined = |operand: &Expr| inline_columns(attempt, operand, columns);
        let Some(operands) = operands.and_then(|operands| operands.iter().map(inlined).collect()) else {
            return Ok(Vec::new());
        };
        let mut call = window_call.call.clone();
        call.operands = operands;
        read.extend(call.columns().filter(|column| attempt.plan()[*column].node != attempt.operator.node));
        let Ok(call) = or_declined(copied(naming, &call))? else { return Ok(Vec::new()) };
        let output = naming.taken.fresh("later_result");
        calls.push((
            window_call.column,
            OperatorCall { call, frame: window_call.frame.clone(), output, may_overflow: false },
        ));
    }
    // A view or a DataFrame may hide that one of its columns is nondeterministic.
    let read = read.into_iter().unique().map(|column| attempt.plan().read(column)).collect_vec();
    let varies = !read.is_empty() && RetryAnalysis::of(attempt).nondeterminism(window.input, &[], &read)?.is_some();
    Ok(if varies { Vec::new() } else { calls })
}

/// The later window that reads all the rows of `window`, and no others, by the same key and in the same order.
fn next_window<'a>(attempt: &Attempt<'a>, window: &Window) -> Option<&'a Window> {
    let plan = attempt.plan();
    let order =
        |window: &Window| window.order_by.iter().map(|key| (plan.canonical(&key.value), key.direction)).collect_vec();
    let fitting = |operator: &Operator| {
        let Operation::Window(later) = &plan[operator.node].operation else { return None };
        let is_alike = attempt.analysis.have_same_key(window, later)
            && order(window) == order(later)
            && !later.keys().any(may_be_nondeterministic);
        let is_fitting = is_alike
            && attempt.analysis.top(operator.node, later).is_none()
            && only_adds_columns(attempt, later.input)
            && window_below(attempt, operator.node).is_some_and(|(below, _)| below == attempt.operator.node);
        is_fitting.then_some(later)
    };
    let operators = attempt.analysis.operators.iter().filter(|operator| operator.node > attempt.operator.node);
    operators.filter(|_| attempt.cures_later_operators).find_map(fitting)
}

/// Whether a node's rows are the cured window's rows, with columns added and no filter between.
fn only_adds_columns(attempt: &Attempt, mut node: NodeId) -> bool {
    while attempt.plan()[node].filters.is_empty() {
        node = match &attempt.plan()[node].operation {
            Operation::Project { input, .. } => *input,
            Operation::Cte { definition, .. } => *definition,
            _ => return node == attempt.operator.node,
        };
    }
    false
}

/// Rewrites `value` to read only `columns`, by inlining the other columns' definitions. `None` where the result
/// might not mean the same.
fn inline_columns(attempt: &Attempt, value: &Expr, columns: &[ColumnId]) -> Option<Expr> {
    let (plan, mut written) = (attempt.plan(), value.clone());
    loop {
        let Some(column) = written.columns().find(|column| !columns.contains(column)) else { break };
        let (Operation::Project { columns: computed, .. } | Operation::Cte { columns: computed, .. }) =
            &plan[plan[column].node].operation
        else {
            return None;
        };
        let definition = &computed.iter().find(|candidate| candidate.column == column)?.value;
        // A constant is not inlined: Spark may type a literal differently from a column, as in a sum with a
        // decimal.
        if plan[column].node < attempt.operator.node || definition.columns().next().is_none() {
            return None;
        }
        // A lambda's parameter could hide a column of the definition.
        if written.walk().any(|part| part.op == Op::lambda()) || definition.walk().any(sets_collation) {
            return None;
        }
        written = written.substituted(|read| (read == column).then(|| definition.clone()));
        if written.walk().count() > MAX_PARTS {
            return None;
        }
    }
    written.data_type = value.data_type.clone();
    Some(written).filter(|written| !may_be_nondeterministic(written))
}

/// Whether an expression sets a collation explicitly, which Spark ranks above a column's collation.
fn sets_collation(part: &Expr) -> bool {
    part.op == Op::unmodelled("COLLATE") || part.as_call().is_some_and(|call| call.name == "collate")
}
