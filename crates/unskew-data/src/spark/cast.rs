//! Casts Arrow arrays by the rules of Spark's `CAST`, which differ from Arrow's.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType as Arrow, Float64Type};
use unskew_model::DataType;
use unskew_model::types::OnError;

use super::{canonical, parse, spark_type, texts};
use crate::{Error, Result};

/// Fails for a cast whose results we have not checked against Spark.
pub fn check_cast(from: &DataType, to: &DataType, on_error: OnError) -> Result<()> {
    use DataType::{Array, Binary, Boolean, Char, Decimal, String, Struct, Void};
    let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Boolean;
    let widens = |from: &DataType, to: &DataType| {
        from == to || *from == Void || (from.is_integer() && to.integer_digits() >= from.integer_digits())
    };
    let is_known = match (from, to) {
        _ if widens(from, to) => true,
        (String | Char(_), _) => to.is_atomic(),
        // Without ANSI mode, Spark writes a small decimal as 1E-7.
        (Decimal(_, 7..), String) => on_error != OnError::Legacy,
        (Binary, _) => *to == String,
        (_, String) => !from.contains(&|inner| !inner.is_hashable() || *inner == Binary),
        (Array(from), Array(to)) => widens(from, to),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(a, b)| a.name == b.name && widens(&a.data_type, &b.data_type))
        }
        _ => (is_number(from) && is_number(to)) || (from.is_temporal() && to.is_temporal()),
    };
    is_known
        .then_some(())
        .ok_or_else(|| Error::Declined(format!("the embedded engine does not cast {from} to {to} as Spark does")))
}

pub fn cast(array: &ArrayRef, to: &Arrow, on_error: OnError) -> Result<ArrayRef> {
    let array = canonical(array)?;
    let (source, target) = (spark_type(array.data_type()), spark_type(to));
    let as_text = || Ok::<ArrayRef, Error>(Arc::new(StringArray::from(texts(&array)?)));
    let prepared = match (&source, &target) {
        _ if source == target => array.clone(),
        (DataType::Binary, DataType::String) | (DataType::String, DataType::Binary) => array.clone(),
        (_, DataType::String) if !source.is_integer() => as_text()?,
        // Spark converts a number through its decimal digits, whereas Arrow multiplies or divides.
        (DataType::Decimal(..), DataType::Float) | (DataType::Decimal(16.., _), DataType::Double) => as_text()?,
        (DataType::Float | DataType::Double, DataType::Decimal(..)) => {
            let doubles = compute::cast(&array, &Arrow::Float64)?;
            Arc::new(StringArray::from_iter(
                doubles.as_primitive::<Float64Type>().iter().map(|value| Some(value?.to_string())),
            ))
        }
        (DataType::String, _) => {
            let in_arrows_form =
                |text: Option<_>| text.map_or(Ok(None), |text| parse::for_arrow(text, &target, on_error));
            Arc::new(array.as_string::<i32>().iter().map(in_arrows_form).collect::<Result<StringArray>>()?)
        }
        (a, b) if (a.is_temporal() && b.is_numeric()) || (a.is_numeric() && b.is_temporal()) => {
            return check_cast(a, b, on_error).map(|()| array);
        }
        _ => array.clone(),
    };
    let result = compute::cast(&prepared, to)?;
    // Without ANSI mode Spark wraps an integer that overflows. We fail instead of guessing the wrapped value.
    let gives_null = on_error == OnError::Null
        || (on_error == OnError::Legacy
            && (source == DataType::String || !(target.is_integer() || target == DataType::String)));
    if !gives_null && result.logical_null_count() > array.logical_null_count() {
        let row = (0..array.len()).find(|row| result.is_null(*row) && array.is_valid(*row)).unwrap_or(0);
        let value = texts(&array.slice(row, 1))?.remove(0).unwrap_or_default();
        return Err(Error::Query(format!(
            "the value '{value}' cannot be cast to {target}; use TRY_CAST, or correct the data"
        )));
    }
    Ok(result)
}
