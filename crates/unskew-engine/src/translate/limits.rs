//! Checks a whole plan before it is translated, so that the translation gives Spark's rows and takes bounded time.

use std::collections::BTreeMap;

use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_sql::demand::Columns;
use unskew_sql::functions::Determinism;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::Operation;
use unskew_sql::{Expr, NodeId, Op, Plan};

use crate::errors::cannot_evaluate;

/// The most parts that an expression may gain when its aliases and repeated operands are written out.
pub const MAX_GROWTH: u64 = 10_000;

pub fn check<'a>(plan: &'a Plan, demands: &BTreeMap<NodeId, Columns>, items: &'a [Expr]) -> Result<()> {
    require_no_random_cte_read_twice(plan, demands)?;
    demands.keys().try_for_each(|node| require_no_reliance_on_order(plan, *node))?;
    let mut expressions = demands.keys().flat_map(|node| plan[*node].expressions()).chain(items);
    if expressions.any(|expression| translated_size(expression) > 4 * expression.walk().count() as u64 + MAX_GROWTH) {
        let reason = "with functions such as nullif() written out, an expression is past the limit of 10,000 parts";
        return Err(Error::Declined(reason.into()));
    }
    Ok(())
}

/// Declines a CTE that calls `rand()` and is read twice. Spark computes the CTE once for all its readers, whereas we
/// would compute it for each.
fn require_no_random_cte_read_twice(plan: &Plan, demands: &BTreeMap<NodeId, Columns>) -> Result<()> {
    let is_random =
        |cause: &Nondeterminism| matches!(cause, Nondeterminism::Function(name) if name.starts_with("rand"));
    for shared in demands.keys().flat_map(|node| plan[*node].operation.inputs()).duplicates() {
        let of_columns = demands.get(&shared).into_iter().flatten().map(|column| &plan[*column].nondeterminism);
        if of_columns.chain([&plan[shared].nondeterminism]).flatten().any(is_random) {
            return cannot_evaluate("a random CTE that is read twice");
        }
    }
    Ok(())
}

/// Declines an order-dependent aggregate, such as `first`, over a sorted subquery. Spark does not promise that the
/// aggregate sees the subquery's order, but it mostly does, and queries rely on that.
fn require_no_reliance_on_order(plan: &Plan, node: NodeId) -> Result<()> {
    let Operation::Aggregate(aggregate) = &plan[node].operation else { return Ok(()) };
    let below = |node: &NodeId| match &plan[*node].operation {
        Operation::Project { input, .. }
        | Operation::Cte { definition: input, .. }
        | Operation::Limit { input, .. } => Some(*input),
        _ => None,
    };
    let is_sorted = std::iter::successors(Some(aggregate.input), below)
        .any(|node| matches!(plan[node].operation, Operation::Sort { .. }));
    let follows_order = |value: &&Expr| {
        let call = value.as_call().filter(|call| call.name != "collect_set");
        call.and_then(|call| call.function()).is_some_and(|function| function.determinism == Determinism::RowOrder)
    };
    match aggregate.calls.iter().map(|call| &call.value).find(follows_order) {
        Some(call) if is_sorted => cannot_evaluate(format!("{call} over a sorted subquery")),
        _ => Ok(()),
    }
}

/// Returns the number of parts in an expression once it is translated. Some translations repeat an operand, which
/// doubles the size at each level of nesting.
fn translated_size(expression: &Expr) -> u64 {
    let last = expression.operands.len().saturating_sub(1);
    let copies = |at: usize| match &expression.op {
        Op::Between { .. } if at == 0 => 2,
        Op::Case { has_subject: true } if at == 0 => last as u64 / 2,
        Op::Call(call) => match &*call.name {
            "coalesce" | "nvl" | "ifnull" if at < last => 2,
            "greatest" | "least" if expression.data_type.is_floating() => 3_u64.pow(last.min(4) as u32),
            "nullif" | "nanvl" | "size" | "cardinality" | "array_size" | "array_append" => 2,
            "unix_millis" | "unix_seconds" => 2,
            "to_utc_timestamp" => 32,
            _ => 1,
        },
        _ => 1,
    };
    let sizes =
        expression.operands.iter().enumerate().map(|(at, operand)| translated_size(operand).saturating_mul(copies(at)));
    sizes.fold(1, u64::saturating_add)
}
