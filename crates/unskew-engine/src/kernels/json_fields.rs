//! Evaluates `from_json` and `json_tuple`, for JSON that is standard and fits its schema. Spark's releases differ on
//! any other JSON.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType as Arrow, Field};
use datafusion::arrow::json::ReaderBuilder;
use itertools::Itertools;
use serde_json::{Map, Value};
use unskew_data::Result;
use unskew_model::DataType;

use super::json;
use crate::errors::cannot_evaluate;

/// Parses a JSON object. Returns `None` for text that does not start like an object or an array, and an error for JSON
/// that Spark may read differently.
fn object(text: &str, function: &str) -> Result<Option<Map<String, Value>>> {
    match serde_json::from_str(text) {
        Ok(Value::Object(fields)) if !json::spark_may_read_differently(text) => Ok(Some(fields)),
        _ if !text.trim_start().starts_with(['{', '[']) => Ok(None),
        _ => cannot_evaluate(format!("{function}() on JSON that is broken, is no object, or is not standard")),
    }
}

pub fn member(text: &str, name: &str) -> Result<Option<String>> {
    match object(text, "json_tuple")?.and_then(|mut fields| fields.remove(name)) {
        None | Some(Value::Null) => Ok(None),
        Some(value) => {
            as_text(value).map_or_else(|| cannot_evaluate("json_tuple() on such a value"), |text| Ok(Some(text)))
        }
    }
}

/// Returns a JSON string, boolean or integer as text. Returns `None` for floats, arrays and objects, because Spark has
/// its own way to print floats, and arrays and objects may hold them.
fn as_text(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(_) => Some(value.to_string()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

pub fn is_parsed(data_type: &DataType) -> bool {
    use DataType::{Array, BigInt, Boolean, Double, Int, String, Struct};
    let is_foreign =
        |inner: &DataType| !matches!(inner, String | Int | BigInt | Double | Boolean | Array(_) | Struct(_));
    matches!(data_type, Struct(_)) && !data_type.contains(&is_foreign)
}

pub fn parse(texts: &ArrayRef, data_type: &DataType, arrow: &Arrow) -> Result<ArrayRef> {
    let row = |text: Option<&str>| {
        // Text that is not JSON gives a struct of NULLs, whereas NULL or blank text gives a NULL struct.
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(Value::Null) };
        let fields = Value::Object(object(text, "from_json")?.unwrap_or_default());
        fitted(fields, data_type)
            .map_or_else(|| cannot_evaluate("from_json() on a value that does not fit its schema"), Ok)
    };
    let rows: Vec<Value> = texts.as_string::<i32>().iter().map(row).try_collect()?;
    let field = Field::new("parsed", arrow.clone(), true);
    let mut decoder = ReaderBuilder::new_with_field(field).with_batch_size(rows.len().max(1)).build_decoder()?;
    decoder.serialize(&rows)?;
    Ok(decoder.flush()?.map_or(datafusion::arrow::array::new_empty_array(arrow), |batch| batch.column(0).clone()))
}

fn fitted(value: Value, data_type: &DataType) -> Option<Value> {
    match (value, data_type) {
        (Value::Null, _) => Some(Value::Null),
        (value, DataType::String) => as_text(value).map(Value::String),
        (Value::Object(mut members), DataType::Struct(fields)) => {
            let mut field = |name: &String, data_type| {
                Some((name.clone(), fitted(members.remove(name).unwrap_or_default(), data_type)?))
            };
            fields.iter().map(|wanted| field(&wanted.name, &wanted.data_type)).collect::<Option<_>>().map(Value::Object)
        }
        (Value::Array(items), DataType::Array(element)) => {
            items.into_iter().map(|item| fitted(item, element)).collect::<Option<_>>().map(Value::Array)
        }
        (value, DataType::Int) => i32::try_from(value.as_i64()?).ok().map(Value::from),
        (value, DataType::BigInt) => value.as_i64().map(Value::from),
        // Our parser may round a long fraction to another double than Spark's does.
        (value, DataType::Double) => value.as_f64().filter(|_| value.to_string().len() <= 15).map(Value::from),
        (value, DataType::Boolean) => value.as_bool().map(Value::from),
        _ => None,
    }
}
