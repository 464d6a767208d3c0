//! Keeps a recipe from raising an ANSI error on a row that the original query would have filtered out.
//!
//! In ANSI mode, computing a key can raise an error. Spark computes the key only for rows that pass the filters which
//! it pushes below the join, but a recipe's test for hot keys comes before those filters.

use std::collections::HashSet;

use unskew_model::coercion::Arithmetic;
use unskew_model::{DataType, Side};
use unskew_remedy::Decline;
use unskew_sql::plan::{Join, Operation};
use unskew_sql::{ColumnId, Expr, NodeId, Op, Plan};

use super::attempt::Attempt;
use crate::{Analysis, Result};

/// The key with `try_cast` in place of each cast that could raise an error. A row that then gets NULL is one that
/// the query drops before the join.
pub(super) fn without_raising_casts(analysis: &Analysis, key: &Expr) -> Expr {
    let mut key = key.clone();
    if analysis.bound.dialect.coercion.ansi {
        key.replace(&mut |part| match (&part.op, &part.operands[..]) {
            (Op::Cast { to, is_try: false }, [value]) if to.is_atomic() && may_raise(part) => {
                Some(without_raising_casts(analysis, value).cast(to, true))
            }
            _ => None,
        });
    }
    key
}

pub(super) fn require_safe_keys(attempt: &Attempt, join: &Join) -> Result<()> {
    let written = attempt.plan();
    for side in Side::BOTH.into_iter().filter(|_| attempt.analysis.bound.dialect.coercion.ansi) {
        let mut keys = attempt.operator.keys[side as usize].iter();
        let Some(key) = keys.find(|key| raises_anywhere(&without_raising_casts(attempt.analysis, key), written)) else {
            continue;
        };
        if gains_filters(attempt.analysis, join.inputs[side]) {
            return Err(Decline::KeyMayRaise(key.to_string()).into());
        }
    }
    Ok(())
}

/// Whether Spark pushes filters that are written later down to a node.
pub(super) fn gains_filters(analysis: &Analysis, node: NodeId) -> bool {
    filters_below(node, &analysis.measured.plan) > filters_below(node, &analysis.bound.plan)
}

/// Whether one expression node may raise an error on a bad value, of the kind that a filter would be written to keep
/// out. An overflow does not count.
fn may_raise(part: &Expr) -> bool {
    let varies = |operand: &Expr| operand.columns().next().is_some();
    let parses_text = part.operands.iter().any(|operand| operand.data_type == DataType::String && varies(operand))
        && !matches!(part.data_type, DataType::String | DataType::Binary | DataType::Array(_) | DataType::Struct(_));
    match (&part.op, &part.operands[..]) {
        (Op::Cast { is_try, .. }, _) => parses_text && !is_try,
        (Op::Arithmetic(Arithmetic::Divide | Arithmetic::IntegralDivide | Arithmetic::Remainder), [_, divisor]) => {
            parses_text || varies(divisor)
        }
        (Op::Arithmetic(_), _) => parses_text,
        (Op::Subscript, [list, _]) => matches!(list.data_type, DataType::Array(_)),
        (Op::Call(call), _) => match &*call.name {
            "element_at" | "elt" | "make_date" => true,
            "hash" | "xxhash64" | "length" | "instr" => false,
            name => parses_text && !name.starts_with("try_"),
        },
        _ => false,
    }
}

/// Whether any part of an expression may raise an error. Spark inlines a computed column into a filter that it pushes
/// down, so the column's definition counts too.
pub(super) fn raises_anywhere(key: &Expr, plan: &Plan) -> bool {
    let (mut pending, mut seen) = (vec![key], HashSet::<ColumnId>::new());
    while let Some(expression) = pending.pop() {
        if expression.walk().any(may_raise) {
            return true;
        }
        for column in expression.columns().filter(|column| seen.insert(*column)) {
            if let Operation::Project { columns, .. } | Operation::Cte { columns, .. } =
                &plan[plan[column].node].operation
            {
                pending
                    .extend(columns.iter().find(|computed| computed.column == column).map(|computed| &computed.value));
            }
        }
    }
    false
}

/// Counts the filter terms at and below a node, leaving out the `IS NOT NULL` tests that any join implies.
fn filters_below(node: NodeId, plan: &Plan) -> usize {
    let nodes = plan.demands([(node, Default::default())], |_| false).into_keys();
    let terms = nodes.flat_map(|node| &plan[node].filters).flat_map(Expr::conjuncts);
    terms.filter(|term| term.op != Op::IsNull { negated: true }).count()
}
