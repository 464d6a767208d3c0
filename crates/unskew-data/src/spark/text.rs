//! Formats values as text in the way that Spark does.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, TimestampMicrosecondType};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use unskew_model::KeyValues;
use unskew_model::value::{float_text, timestamp_text};

use super::canonical;
use crate::Result;

pub fn texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let array = canonical(array)?;
    let options = FormatOptions::default();
    let (plain, nulls) = (ArrayFormatter::try_new(&array, &options)?, array.logical_nulls());
    let listed = |parts: KeyValues| parts.into_iter().map(|part| part.unwrap_or("null".into())).join(", ");
    let text = |row: usize| {
        Ok(match array.data_type() {
            DataType::Float32 => float_text(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => float_text(array.as_primitive::<Float64Type>().value(row)),
            DataType::Timestamp(..) => timestamp_text(array.as_primitive::<TimestampMicrosecondType>().value(row)),
            DataType::List(_) => format!("[{}]", listed(texts(&array.as_list::<i32>().value(row))?)),
            DataType::Struct(_) => format!("{{{}}}", listed(key_text(array.as_struct().columns(), row)?)),
            _ => plain.value(row).try_to_string()?,
        })
    };
    (0..array.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text(row)).transpose())
        .collect()
}

pub fn key_text(columns: &[ArrayRef], row: usize) -> Result<KeyValues> {
    columns.iter().map(|column| Ok(texts(&column.slice(row, 1))?.remove(0))).collect()
}
