//! Translates operators, literals and casts to DataFusion expressions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as df, Operator, binary_expr, lit};
use itertools::Itertools;
use unskew_data::spark::{self, OnError};
use unskew_data::{Error, Result};
use unskew_model::coercion::Arithmetic;
use unskew_model::{DataType, conf, same_name};
use unskew_sql::expr::{Comparison, Interval};
use unskew_sql::{Expr, Op};

use super::{Translator, read};
use crate::errors::cannot_evaluate;
use crate::kernels::{self, arithmetic, nested};

/// The most terms of an `AND`, an `OR` or an `IN` list that are shown to DataFusion's optimiser. Its time grows more
/// than linearly with the terms, so longer ones are hidden in a kernel.
const MAX_OPEN_TERMS: usize = 32;

pub fn arrow(data_type: &DataType) -> Result<Arrow> {
    spark::arrow_type(data_type).map_or_else(|| cannot_evaluate(format!("a value whose type is {data_type}")), Ok)
}

pub fn null(data_type: &DataType) -> Result<df::Expr> {
    Ok(lit(ScalarValue::try_from(arrow(data_type)?)?))
}

/// Returns an expression that is `value` where the condition holds, and otherwise NULL.
pub fn only_if(condition: df::Expr, value: df::Expr) -> Result<df::Expr> {
    Ok(df::when(condition, value).end()?)
}

pub fn field(parent: df::Expr, of: &DataType, position: usize) -> Result<df::Expr> {
    let DataType::Struct(fields) = of else { return cannot_evaluate(format!("a field of {of}")) };
    let returns = arrow(&fields[position].data_type)?;
    Ok(kernels::call(format!("field {position}"), returns, vec![parent], move |arrays| {
        nested::field(&arrays[0], position)
    }))
}

/// Normalises any NaN and -0.0 in a value, so that it compares, sorts and groups as it does in Spark.
pub fn normalised(value: df::Expr, data_type: &DataType) -> Result<df::Expr> {
    let returns = arrow(data_type)?;
    Ok(match data_type.contains(&DataType::is_floating) {
        true => kernels::call("normalised", returns, vec![value], |arrays| kernels::normalised(&arrays[0])),
        false => value,
    })
}

pub fn with_one_nan(value: df::Expr, data_type: &DataType) -> Result<df::Expr> {
    Ok(kernels::call("one NaN", arrow(data_type)?, vec![value], |arrays| kernels::one_nan(&arrays[0])))
}

pub fn connected(terms: Vec<df::Expr>, is_and: bool) -> df::Expr {
    if terms.len() > MAX_OPEN_TERMS {
        let name = if is_and { "all" } else { "any" };
        return kernels::call(name, Arrow::Boolean, terms, move |arrays| nested::connected(arrays, is_and));
    }
    terms.into_iter().tree_reduce(if is_and { df::and } else { df::or }).unwrap_or(lit(is_and))
}

/// Returns the literals of an `IN` list as text, if the list is long enough to slow DataFusion's optimiser and each
/// literal can be cast exactly from its text to the type `common`.
fn long_list(values: &[Expr], common: &DataType) -> Option<StringArray> {
    let is_exact = |value: &Expr| {
        (value.data_type.is_integer() && common.is_integer())
            || (value.data_type == *common && !common.is_floating() && *common != DataType::Binary)
    };
    let texts = values.iter().map(|value| value.as_literal().filter(|_| is_exact(value)).map(Some));
    (values.len() > MAX_OPEN_TERMS).then(|| texts.collect()).flatten()
}

fn negated_if(negated: bool, condition: df::Expr) -> df::Expr {
    if negated { !condition } else { condition }
}

impl Translator<'_> {
    pub(super) fn expression(&self, expression: &Expr) -> Result<df::Expr> {
        let data_type = &expression.data_type;
        let boolean = |operand: &Expr| self.converted(operand, &DataType::Boolean);
        Ok(match (&expression.op, &expression.operands[..]) {
            (Op::Column(column), _) if self.outer.contains(column) => {
                df::out_ref_col(arrow(data_type)?, column.unique_name().as_str())
            }
            (Op::Column(column), _) => read(*column),
            (Op::Literal(None), _) => null(data_type)?,
            (Op::Literal(Some(text)), _) => self.literal(text, data_type)?,
            (Op::And | Op::Or, terms) => connected(terms.iter().map(boolean).try_collect()?, expression.op == Op::And),
            (Op::Not, [operand]) => !boolean(operand)?,
            (Op::Compare(comparison), [a, b]) => self.compare(*comparison, a, b)?,
            (Op::Arithmetic(operator), [a, b]) if data_type.is_temporal() => {
                self.shifted(*operator, a, b, data_type)?
            }
            (Op::Arithmetic(operator), [a, b]) => self.arithmetic(*operator, a, b)?,
            (Op::IsNull { negated: false }, [operand]) => self.expression(operand)?.is_null(),
            (Op::IsNull { negated: true }, [operand]) => self.expression(operand)?.is_not_null(),
            (Op::Is { truth, negated }, [operand]) => {
                negated_if(*negated, binary_expr(boolean(operand)?, Operator::IsNotDistinctFrom, lit(*truth)))
            }
            (Op::Between { negated }, [value, low, high]) if !value.is_volatile() => {
                let above = self.compare(Comparison::GreaterOrEqual, value, low)?;
                negated_if(*negated, above.and(self.compare(Comparison::LessOrEqual, value, high)?))
            }
            (Op::In { negated }, operands) => negated_if(*negated, self.in_list(operands)?),
            (Op::Matches { pattern, negated }, [value, wanted]) => {
                negated_if(*negated, self.matches(*pattern, value, wanted)?)
            }
            (Op::Case { has_subject }, _) => self.case(expression, *has_subject)?,
            (Op::Cast { to, is_try: true }, [value]) => {
                self.cast(self.expression(value)?, &value.data_type, to, OnError::Null)?
            }
            (Op::Cast { to, .. }, [value]) => self.converted(value, to)?,
            (Op::Field(name), [parent]) => self.named(parent, name)?,
            (Op::Subscript, [parent, index]) => self.subscript(parent, index, data_type)?,
            (Op::Struct, operands) => self.structure(operands, data_type)?,
            (Op::Call(call), _) => self.function(call, expression)?,
            (Op::Subquery(subquery), _) => self.subquery(subquery, expression, false)?,
            (Op::Unmodelled(reason), _) => return Err(Error::Declined(reason.to_string())),
            _ => return cannot_evaluate(expression),
        })
    }

    /// Translates an expression whose value is used to compare, sort or group rows.
    pub(super) fn key(&self, value: &Expr) -> Result<df::Expr> {
        normalised(self.expression(value)?, &value.data_type)
    }

    /// Translates an expression, and converts it to a type as Spark's implicit cast does.
    pub(super) fn converted(&self, value: &Expr, to: &DataType) -> Result<df::Expr> {
        self.cast(self.expression(value)?, &value.data_type, to, OnError::of_cast(self.coercion.ansi))
    }

    pub(super) fn cast(&self, value: df::Expr, from: &DataType, to: &DataType, on_error: OnError) -> Result<df::Expr> {
        if from == to && *to != DataType::Unknown {
            return Ok(value);
        }
        spark::check_cast(from, to, on_error)?;
        self.require_utc([from, to])?;
        Ok(kernels::cast(value, arrow(to)?, on_error))
    }

    pub(super) fn require_utc<'a>(&self, types: impl IntoIterator<Item = &'a DataType>) -> Result<()> {
        let zone = self.session.settings.conf.text(conf::TIME_ZONE);
        let is_utc = ["", "UTC", "Etc/UTC", "GMT", "Z", "+00:00"].contains(&zone);
        match is_utc || !types.into_iter().any(|data_type| data_type.contains(&|inner| *inner == DataType::Timestamp)) {
            true => Ok(()),
            false => Err(Error::Declined(format!("the embedded engine reads timestamps in UTC, not in {zone}"))),
        }
    }

    fn literal(&self, text: &str, data_type: &DataType) -> Result<df::Expr> {
        if *data_type == DataType::Binary {
            let digits = format!("{}{text}", "0".repeat(text.len() % 2));
            let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            return (0..digits.len())
                .step_by(2)
                .map(byte)
                .collect::<Option<Vec<u8>>>()
                .map_or_else(|| cannot_evaluate(text), |bytes| Ok(lit(bytes)));
        }
        let array: ArrayRef = Arc::new(StringArray::from(vec![text]));
        Ok(lit(ScalarValue::try_from_array(&spark::cast(&array, &arrow(data_type)?, OnError::Fail)?, 0)?))
    }

    pub(super) fn compare(&self, comparison: Comparison, a: &Expr, b: &Expr) -> Result<df::Expr> {
        let Some(common) = Expr::compared_type([a, b], self.coercion) else {
            // If an operand cannot be evaluated, that is the more useful reason to report.
            self.expression(a).and(self.expression(b))?;
            return cannot_evaluate(format!("a comparison of {} with {}", a.data_type, b.data_type));
        };
        let operator = match comparison {
            Comparison::Equal => Operator::Eq,
            Comparison::NotEqual => Operator::NotEq,
            Comparison::NullSafeEqual => Operator::IsNotDistinctFrom,
            Comparison::Distinct => Operator::IsDistinctFrom,
            _ if matches!(common, DataType::Array(_) | DataType::Struct(_)) => {
                return cannot_evaluate(format!("an order of {common}"));
            }
            Comparison::Less => Operator::Lt,
            Comparison::LessOrEqual => Operator::LtEq,
            Comparison::Greater => Operator::Gt,
            Comparison::GreaterOrEqual => Operator::GtEq,
        };
        let may_join = [a, b].iter().all(|operand| operand.columns().next().is_some());
        let [a, b] = [a, b].map(|operand| normalised(self.converted(operand, &common)?, &common));
        // DataFusion gives all of a join's keys one rule for NULL, even when it merges joins that had different rules.
        // So a null-safe comparison is made between encodings that are never NULL.
        if may_join && matches!(comparison, Comparison::NullSafeEqual | Comparison::Distinct) {
            let never_null =
                |value| kernels::call("as bytes", Arrow::Binary, vec![value], |arrays| kernels::as_bytes(&arrays[0]));
            return Ok(negated_if(comparison == Comparison::Distinct, never_null(a?).eq(never_null(b?))));
        }
        Ok(binary_expr(a?, operator, b?))
    }

    fn in_list(&self, operands: &[Expr]) -> Result<df::Expr> {
        let common =
            self.coercion.widest(operands.iter().map(|operand| &operand.data_type)).filter(DataType::is_atomic);
        let Some(common) = common.filter(|_| operands.len() > 1) else { return cannot_evaluate("IN over these types") };
        if let Some(texts) = long_list(&operands[1..], &common) {
            let listed = spark::cast(&(Arc::new(texts) as ArrayRef), &arrow(&common)?, OnError::Fail)?;
            return kernels::is_among(self.converted(&operands[0], &common)?, &listed);
        }
        let mut values: Vec<df::Expr> =
            operands.iter().map(|operand| normalised(self.converted(operand, &common)?, &common)).try_collect()?;
        let sought = values.remove(0);
        // DataFusion's simplifier merges `IN` lists as if no value were NULL, so only a list of literals stays a list.
        let has_only_values = operands[1..].iter().all(|operand| operand.as_literal().is_some());
        Ok(if has_only_values {
            sought.in_list(values, false)
        } else {
            connected(values.into_iter().map(|value| sought.clone().eq(value)).collect(), false)
        })
    }

    pub(super) fn arithmetic(&self, operator: Arithmetic, a: &Expr, b: &Expr) -> Result<df::Expr> {
        let Some(types) = Expr::arithmetic_types(operator, [a, b], self.coercion) else {
            self.expression(a).and(self.expression(b))?;
            return cannot_evaluate(format!("arithmetic on {} and {}", a.data_type, b.data_type));
        };
        let operands = vec![self.converted(a, &types[0])?, self.converted(b, &types[1])?];
        let (returns, ansi) = (arrow(&operator.result(&types))?, self.coercion.ansi);
        let run = move |returns: Arrow| {
            move |arrays: &[ArrayRef]| arithmetic::apply(operator, [&arrays[0], &arrays[1]], &returns, ansi)
        };
        Ok(kernels::call(format!("{operator:?}"), returns.clone(), operands, run(returns)))
    }

    /// Translates a date or a timestamp plus or minus an interval or a number of days.
    pub(super) fn shifted(&self, operator: Arithmetic, a: &Expr, b: &Expr, data_type: &DataType) -> Result<df::Expr> {
        let (moment, distance) = if matches!(a.op, Op::Interval(_)) { (b, a) } else { (a, b) };
        let operator = if operator == Arithmetic::Add { Operator::Plus } else { Operator::Minus };
        self.require_utc([data_type])?;
        let (months, days, microseconds) = match distance.op {
            Op::Interval(Interval::Months(months)) => (months, 0, 0),
            Op::Interval(Interval::Days(days)) => (0, days, 0),
            Op::Interval(Interval::Microseconds(microseconds)) => (0, 0, microseconds),
            _ => {
                let days = binary_expr(
                    df::cast(self.converted(moment, data_type)?, Arrow::Int32),
                    operator,
                    self.converted(distance, &DataType::Int)?,
                );
                return Ok(df::cast(days, Arrow::Date32));
            }
        };
        let Some(nanoseconds) = microseconds.checked_mul(1000) else { return cannot_evaluate(distance) };
        Ok(binary_expr(
            self.converted(moment, data_type)?,
            operator,
            lit(ScalarValue::new_interval_mdn(months, days, nanoseconds)),
        ))
    }

    fn case(&self, case: &Expr, has_subject: bool) -> Result<df::Expr> {
        let (mut arms, mut otherwise) = (Vec::new(), None);
        for arm in case.operands[usize::from(has_subject)..].chunks(2) {
            let result = Box::new(self.converted(&arm[arm.len() - 1], &case.data_type)?);
            match arm {
                [value, _] if has_subject => {
                    arms.push((Box::new(self.compare(Comparison::Equal, &case.operands[0], value)?), result))
                }
                [test, _] => arms.push((Box::new(self.converted(test, &DataType::Boolean)?), result)),
                _ => otherwise = Some(result),
            }
        }
        Ok(df::Expr::Case(df::Case::new(None, arms, otherwise)))
    }

    fn named(&self, parent: &Expr, name: &str) -> Result<df::Expr> {
        let value = self.expression(parent)?;
        match &parent.data_type {
            DataType::Struct(fields) => {
                match fields.iter().positions(|member| same_name(&member.name, name)).exactly_one() {
                    Ok(position) => field(value, &parent.data_type, position),
                    Err(_) => Err(Error::unknown_column(name, fields.iter().map(|member| &member.name))),
                }
            }
            DataType::Map(key, of) if **key == DataType::String => {
                self.library("get_field", vec![value, lit(name)], of)
            }
            other => cannot_evaluate(format!("a field of {other}")),
        }
    }

    pub(super) fn subscript(&self, parent: &Expr, index: &Expr, data_type: &DataType) -> Result<df::Expr> {
        match (&parent.data_type, index.as_literal()) {
            (DataType::Array(_), _) if index.data_type.is_integer() => {
                let (operands, ansi) =
                    (vec![self.expression(parent)?, self.converted(index, &DataType::Int)?], self.coercion.ansi);
                Ok(kernels::call("element", arrow(data_type)?, operands, move |arrays| {
                    nested::element(&arrays[0], &arrays[1], ansi)
                }))
            }
            (_, Some(name)) if index.data_type == DataType::String => self.named(parent, name),
            (other, _) => self.expression(parent).and(cannot_evaluate(format!("this subscript of {other}"))),
        }
    }

    pub(super) fn structure<'a>(
        &self,
        values: impl IntoIterator<Item = &'a Expr>,
        data_type: &DataType,
    ) -> Result<df::Expr> {
        let values: Vec<df::Expr> = values.into_iter().map(|value| self.expression(value)).try_collect()?;
        match arrow(data_type)? {
            Arrow::Struct(fields) if !values.is_empty() => {
                Ok(kernels::call("struct", Arrow::Struct(fields.clone()), values, move |arrays| {
                    nested::structure(&fields, arrays)
                }))
            }
            _ => cannot_evaluate("an empty struct"),
        }
    }
}
