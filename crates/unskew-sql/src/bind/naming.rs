//! The name that Spark gives to a select item without an alias. `None` stands for a rule that we have not checked.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::coercion::Arithmetic;

use crate::expr::{Comparison, WindowOp};
use crate::{ColumnId, Expr, Op, Plan};

/// The functions for which Spark names a call just as it is written, without adding a default argument.
const NAMED_AS_WRITTEN: [&str; 20] = [
    "abs",
    "array",
    "avg",
    "coalesce",
    "collect_list",
    "collect_set",
    "concat",
    "count",
    "greatest",
    "least",
    "length",
    "lower",
    "max",
    "median",
    "min",
    "month",
    "size",
    "sum",
    "upper",
    "year",
];

pub fn of_item(value: &Expr, plan: &Plan, is_lateral_alias: &dyn Fn(ColumnId) -> bool) -> Option<String> {
    if value.columns().any(|column| !plan[column].has_exact_name || is_lateral_alias(column)) {
        return None;
    }
    match (&value.op, &value.operands[..]) {
        (Op::Field(name), [parent]) if matches!(parent.data_type, DataType::Struct(_)) => Some(name.clone()),
        (Op::Cast { is_try: false, .. }, [operand]) if operand.as_column().is_some() => operand.column_name(),
        (Op::Cast { .. }, [operand]) if matches!(operand.op, Op::Field(_) | Op::Cast { .. }) => None,
        _ => pretty(value),
    }
}

fn pretty(value: &Expr) -> Option<String> {
    if let Op::Window(over) = &value.op {
        return window(over, &value.operands);
    }
    let operands: Vec<String> = value.operands.iter().map(pretty).collect::<Option<_>>()?;
    Some(match (&value.op, &operands[..]) {
        (Op::Column(_), _) => value.column_name()?,
        (Op::Literal(text), _) => literal(text.as_deref(), &value.data_type)?,
        (Op::Arithmetic(operator), [a, b]) if value.operands.iter().all(|operand| operand.data_type.is_numeric()) => {
            format!("({a} {} {b})", symbol(*operator))
        }
        (Op::Compare(Comparison::NotEqual), [a, b]) => format!("(NOT ({a} = {b}))"),
        (Op::Compare(comparison), [a, b]) if *comparison != Comparison::Distinct => {
            format!("({a} {} {b})", comparison.symbol())
        }
        (Op::IsNull { negated }, [a]) => format!("({a} IS {}NULL)", if *negated { "NOT " } else { "" }),
        (Op::Cast { to, is_try: false }, [a]) if to.is_numeric() => {
            format!("CAST({a} AS {})", to.to_string().to_uppercase())
        }
        (Op::Call(call), _) if !call.has_filter && !call.ignores_nulls && !call.has_other_syntax => {
            let arguments = format!("{}{}", if call.is_distinct { "DISTINCT " } else { "" }, operands.join(", "));
            match (&*call.name, operands.len()) {
                ("count", 0) => "count(1)".into(),
                ("percentile", 2) => format!("percentile({arguments}, 1)"),
                ("sort_array", 1) => format!("sort_array({arguments}, true)"),
                ("round", 1) => format!("round({arguments}, 0)"),
                ("round", 2) => format!("round({arguments})"),
                ("row_number", 0) => "row_number()".into(),
                ("rank" | "dense_rank", 0) => format!("{}()", call.name.to_uppercase()),
                (name, _) if NAMED_AS_WRITTEN.contains(&name) => format!("{name}({arguments})"),
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn symbol(operator: Arithmetic) -> &'static str {
    match operator {
        Arithmetic::Add => "+",
        Arithmetic::Subtract => "-",
        Arithmetic::Multiply => "*",
        Arithmetic::Divide => "/",
        Arithmetic::IntegralDivide => "div",
        Arithmetic::Remainder => "%",
    }
}

fn literal(text: Option<&str>, data_type: &DataType) -> Option<String> {
    let Some(text) = text else { return Some("NULL".into()) };
    let is_plain_number = |whole: &str| whole.parse::<i64>().is_ok_and(|number| number.to_string() == whole);
    let is_as_written = match data_type {
        DataType::String | DataType::Boolean => true,
        DataType::Int | DataType::BigInt => is_plain_number(text),
        DataType::Decimal(_, 1..=6) => text.split_once('.').is_some_and(|(whole, _)| is_plain_number(whole)),
        _ => false,
    };
    is_as_written.then(|| text.into())
}

fn window(over: &WindowOp, operands: &[Expr]) -> Option<String> {
    let (call, keys) = operands.split_first()?;
    if over.frame.is_some() || !call.operands.iter().chain(keys).all(|operand| operand.as_column().is_some()) {
        return None;
    }
    let (partition_by, order_by) = keys.split_at(over.partition_keys);
    let partition = partition_by.iter().filter_map(Expr::column_name).join(", ");
    let sorted = order_by.iter().filter_map(Expr::column_name).zip(&over.directions);
    let order = sorted.map(|(name, direction)| format!("{name} {direction}")).join(", ");
    let frame = match () {
        _ if order.is_empty() => "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
        _ if call.is_call_of(crate::functions::Kind::Window) => "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
        _ => "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
    };
    let clauses = [("PARTITION BY", partition), ("ORDER BY", order)].into_iter().filter(|(_, keys)| !keys.is_empty());
    let clauses = clauses.map(|(title, keys)| format!("{title} {keys} ")).join("");
    Some(format!("{} OVER ({clauses}{frame})", pretty(call)?))
}
