//! Arithmetic with Spark's semantics. In ANSI mode an overflow or a division by zero is an error. Otherwise an integer
//! that overflows wraps, and a decimal overflow or a division by zero gives NULL.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use datafusion::arrow::compute::kernels::{cmp, numeric};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType as Arrow, Decimal128Type, Float64Type, Int64Type, i256};
use datafusion::common::ScalarValue;
use unskew_data::spark::{self, OnError};
use unskew_data::{Error, Result};
use unskew_model::coercion::Arithmetic;

/// Applies an operator to two arrays. The operands must have the same type, or both be decimals.
pub fn apply(operator: Arithmetic, [a, b]: [&ArrayRef; 2], result: &Arrow, ansi: bool) -> Result<ArrayRef> {
    let divides = matches!(operator, Arithmetic::Divide | Arithmetic::IntegralDivide | Arithmetic::Remainder);
    let b = &if divides { without_zeros(a, b, ansi)? } else { b.clone() };
    Ok(match operator {
        _ if matches!(a.data_type(), Arrow::Decimal128(..)) => of_decimals(operator, a, b, result, ansi)?,
        Arithmetic::Add if ansi && !are_small([a, b]) => numeric::add(a, b)?,
        Arithmetic::Add => numeric::add_wrapping(a, b)?,
        Arithmetic::Subtract if ansi && !are_small([a, b]) => numeric::sub(a, b)?,
        Arithmetic::Subtract => numeric::sub_wrapping(a, b)?,
        Arithmetic::Multiply if ansi => numeric::mul(a, b)?,
        Arithmetic::Multiply => numeric::mul_wrapping(a, b)?,
        Arithmetic::Divide | Arithmetic::IntegralDivide => numeric::div(a, b)?,
        Arithmetic::Remainder => numeric::rem(a, b)?,
    })
}

/// Whether both operands are bigints that are too small for any sum or difference to overflow. This test costs far less
/// than checking each result.
fn are_small(operands: [&ArrayRef; 2]) -> bool {
    let bits = |numbers: &Int64Array| numbers.values().iter().fold(0, |bits, number| bits | (number ^ (number << 1)));
    operands.iter().all(|operand| operand.as_primitive_opt::<Int64Type>().is_some_and(|numbers| bits(numbers) >= 0))
}

fn without_zeros(dividend: &ArrayRef, divisor: &ArrayRef, ansi: bool) -> Result<ArrayRef> {
    let is_zero = cmp::eq(&super::normalised(divisor)?, &ScalarValue::new_zero(divisor.data_type())?.to_scalar()?)?;
    if ansi && is_zero.iter().enumerate().any(|(row, is_zero)| is_zero == Some(true) && dividend.is_valid(row)) {
        return Err(Error::Query("it divides by zero, which is an error in ANSI mode".into()));
    }
    Ok(nullif(divisor, &is_zero)?)
}

fn scale_of(data_type: &Arrow) -> i32 {
    if let Arrow::Decimal128(_, scale) = data_type { i32::from(*scale) } else { 0 }
}

fn ten_to(power: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(power.max(0) as u32)
}

/// Divides two integers, and rounds halves away from zero.
fn rounded_quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?);
    let is_half = rest.checked_abs()?.checked_mul(i256::from_i128(2))? >= divisor.checked_abs()?;
    Some(if is_half { quotient + dividend.signum() * divisor.signum() } else { quotient })
}

/// Converts an unscaled decimal from the scale `from` to the scale `to`.
fn rescaled(value: i256, from: i32, to: i32) -> Option<i256> {
    rounded_quotient(value.checked_mul(ten_to(to - from)?)?, ten_to(from - to)?)
}

fn of_decimals(operator: Arithmetic, a: &ArrayRef, b: &ArrayRef, result: &Arrow, ansi: bool) -> Result<ArrayRef> {
    let [a_scale, b_scale, scale] = [a.data_type(), b.data_type(), result].map(scale_of);
    let common = a_scale.max(b_scale);
    let exact = |a: i128, b: i128| {
        let (a, b) = (i256::from_i128(a), i256::from_i128(b));
        let aligned = || Some((a.checked_mul(ten_to(common - a_scale)?)?, b.checked_mul(ten_to(common - b_scale)?)?));
        match operator {
            Arithmetic::Add => rescaled(aligned().and_then(|(a, b)| a.checked_add(b))?, common, scale),
            Arithmetic::Subtract => rescaled(aligned().and_then(|(a, b)| a.checked_sub(b))?, common, scale),
            Arithmetic::Remainder => rescaled(aligned().and_then(|(a, b)| a.checked_rem(b))?, common, scale),
            Arithmetic::IntegralDivide => aligned().and_then(|(a, b)| a.checked_div(b)),
            Arithmetic::Multiply => rescaled(a.checked_mul(b)?, a_scale + b_scale, scale),
            Arithmetic::Divide => {
                let shift = scale - a_scale + b_scale;
                rounded_quotient(a.checked_mul(ten_to(shift)?)?, b.checked_mul(ten_to(-shift)?)?)
            }
        }
    };
    let precision = if let Arrow::Decimal128(precision, _) = result { *precision } else { 38 };
    let limit = 10_i128.pow(precision.into());
    let value = |(a, b): (Option<i128>, Option<i128>)| {
        let Some((a, b)) = a.zip(b) else { return Ok(None) };
        match exact(a, b).map(|value| value.to_i128().filter(|value| value.unsigned_abs() < limit as u128)) {
            Some(fitting) if fitting.is_some() || !ansi => Ok(fitting),
            _ => Err(Error::Query(format!("a result does not fit {}", spark::spark_type(result)))),
        }
    };
    let pairs = a.as_primitive::<Decimal128Type>().iter().zip(b.as_primitive::<Decimal128Type>());
    let values: Decimal128Array = pairs.map(value).collect::<Result<_>>()?;
    spark::cast(
        &(Arc::new(values.with_precision_and_scale(precision, scale as i8)?) as ArrayRef),
        result,
        OnError::Fail,
    )
}

/// Computes `avg` from sums and counts, and rounds it as Spark does.
pub fn average(sums: &ArrayRef, counts: &ArrayRef, result: &Arrow) -> Result<ArrayRef> {
    let counts =
        counts.as_primitive::<Int64Type>().values().iter().map(|count| Some(*count).filter(|count| *count > 0));
    let &Arrow::Decimal128(precision, scale) = result else {
        let means =
            sums.as_primitive::<Float64Type>().iter().zip(counts).map(|(sum, count)| Some(sum? / count? as f64));
        return Ok(Arc::new(Float64Array::from_iter(means)));
    };
    let sum_scale = scale_of(sums.data_type());
    let pairs = sums.as_primitive::<Decimal128Type>().iter().zip(counts).map(|(sum, count)| sum.zip(count));
    if precision <= 15 {
        // Spark's optimiser averages a short decimal as a double.
        let means = pairs.map(|pair| pair.map(|(sum, count)| sum as f64 / count as f64 / 10_f64.powi(sum_scale)));
        return spark::cast(&(Arc::new(Float64Array::from_iter(means)) as ArrayRef), result, OnError::Null);
    }
    let mean = |(sum, count): (i128, i64)| {
        let sum = rescaled(i256::from_i128(sum), sum_scale, scale.into())?;
        rounded_quotient(sum, i256::from_i128(count.into()))?.to_i128()
    };
    let means = Decimal128Array::from_iter(pairs.map(|pair| mean(pair?))).with_precision_and_scale(precision, scale)?;
    Ok(cast(&means.null_if_overflow_precision(precision), result)?)
}

pub fn sum_overflow() -> Error {
    Error::Query("a sum overflows, which is an error in ANSI mode".into())
}

/// Checks sums of decimals against their precision, which Arrow lets a sum outgrow. A sum that is too large becomes
/// NULL or an error, according to `on_error`.
pub fn fitting(sums: &ArrayRef, precision: u8, on_error: OnError) -> Result<ArrayRef> {
    let fitting = sums.as_primitive::<Decimal128Type>().null_if_overflow_precision(precision);
    match on_error == OnError::Fail && fitting.null_count() > sums.null_count() {
        true => Err(sum_overflow()),
        false => Ok(Arc::new(fitting.with_data_type(sums.data_type().clone()))),
    }
}

/// Returns sums of integers unchanged, or fails if one has wrapped. A wrapped sum is far from `rough`, the sum of the
/// same terms as doubles.
pub fn unwrapped(sums: &ArrayRef, rough: &ArrayRef) -> Result<ArrayRef> {
    let mut pairs = sums.as_primitive::<Int64Type>().iter().zip(rough.as_primitive::<Float64Type>());
    match pairs
        .any(|(sum, rough)| sum.zip(rough).is_some_and(|(sum, rough)| (sum as f64 - rough).abs() > i64::MAX as f64))
    {
        true => Err(sum_overflow()),
        false => Ok(sums.clone()),
    }
}
