//! Builds a cure: describes an operator of the plan to `unskew_remedy`, and wraps the recipe that comes back in steps
//! that return the operator's rows.
//!
//! Each builder reads an [`Attempt`], and changes nothing but the [`Naming`] that it is given.

mod ansi_errors;
mod assumptions;
mod attempt;
mod definitions;
mod describe;
mod handover;
mod hashed_columns;
mod join;
mod later_steps;
mod later_window;
mod retry;
mod select;
mod sort;
mod subquery;
mod write;

use unskew_remedy::Decline;
use unskew_sql::Expr;
use unskew_sql::functions::Determinism;
use unskew_sql::plan::Operation;

pub(crate) use self::attempt::Attempt;
use self::later_steps::require_indifference_to_later_steps;
use crate::Result;
use crate::cure::Cure;
use crate::naming::Naming;

pub fn build(attempt: &Attempt, naming: &mut Naming) -> Result<Cure> {
    let cure = of_operator(attempt, naming)?;
    require_indifference_to_later_steps(attempt, &cure.rewrite)?;
    Ok(cure)
}

fn of_operator(attempt: &Attempt, naming: &mut Naming) -> Result<Cure> {
    require_no_placement(attempt)?;
    if let Some(block) = attempt.block().filter(|block| !block.is_complete) {
        let unclear = block.obstacle.clone().map(Decline::from);
        return Err(unclear.unwrap_or(Decline::Position("in a SELECT that we could read only in part")).into());
    }
    if let Some(subquery) = &attempt.operator.subquery {
        return subquery::cure(attempt, naming, subquery);
    }
    if attempt.is_in_correlated_subquery() {
        return Err(Decline::Position("inside a correlated subquery").into());
    }
    match &attempt.plan()[attempt.operator.node].operation {
        Operation::Sort { keys, .. } => sort::cure(attempt, keys),
        Operation::Join(join) => join::cure(attempt, naming, join),
        Operation::Aggregate(aggregate) => select::aggregate_cure(attempt, naming, aggregate),
        Operation::Window(window) => select::window_cure(attempt, naming, window),
        _ => write::cure(attempt, naming),
    }
}

/// Declines if a function such as `input_file_name()` follows the operator, as a new shuffle would leave its result
/// empty.
fn require_no_placement(attempt: &Attempt) -> Result<()> {
    let plan = attempt.plan();
    let later = plan.ids().filter(|node| *node >= attempt.operator.node).flat_map(|node| plan[node].expressions());
    let mut calls = later.flat_map(Expr::walk).filter_map(Expr::as_call);
    match calls.find(|call| call.function().is_some_and(|function| function.determinism == Determinism::Placement)) {
        Some(call) => Err(Decline::Placement(call.name.clone()).into()),
        None => Ok(()),
    }
}
