//! Reads Hive partition columns from folders named `column=value`.

use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::same_name;
use unskew_model::value::Value;

use super::Options;
use crate::location::File;
use crate::{Result, spark};

/// Returns the partition columns, and each file's values for them. As in Spark, a column has the narrowest type that
/// all its values fit.
pub fn infer(files: &[(String, File)], options: &Options) -> Result<(Vec<Field>, Vec<Vec<ScalarValue>>)> {
    let pairs = files.iter().map(|(path, _)| pairs_of(path)).collect_vec();
    let names = |pairs: &[(String, Option<String>)]| pairs.iter().map(|pair| pair.0.to_lowercase()).collect_vec();
    let Some(first) = pairs.first() else { return Ok(Default::default()) };
    if let Some(odd) = pairs.iter().position(|other| names(other) != names(first)) {
        return Err(files[odd].1.location.error(format!(
            "its partition folders differ from those of {}; pass one table at a time",
            files[0].1.location
        )));
    }
    let field = |(at, (name, _)): (usize, &(String, _))| {
        let types = pairs.iter().filter_map(|pairs| pairs[at].1.as_deref()).unique().map(type_of);
        let is_given = options.column_types.iter().any(|(given, _)| same_name(given, name));
        let data_type = types.reduce(wider).filter(|_| !is_given).unwrap_or(DataType::String);
        spark::arrow_type(&data_type).map(|data_type| Field::new(name, data_type, true))
    };
    let fields = first.iter().enumerate().filter_map(field).collect_vec();
    let values = pairs
        .iter()
        .map(|pairs| pairs.iter().zip(&fields).map(|(pair, field)| typed(pair.1.clone(), field)).try_collect())
        .try_collect()?;
    Ok((fields, values))
}

fn type_of(text: &str) -> DataType {
    let digits = text.trim_start_matches(['+', '-']).trim_start_matches('0');
    let is_long_integer = (19..=38).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
    let decimal = is_long_integer.then_some(DataType::Decimal(digits.len() as u8, 0));
    let candidates = [DataType::Int, DataType::BigInt].into_iter().chain(decimal);
    let fits =
        |data_type: &DataType| text.ends_with(|c: char| c.is_ascii_digit()) && Value::parse(text, data_type).is_some();
    candidates.chain([DataType::Double, DataType::Date, DataType::Timestamp]).find(fits).unwrap_or(DataType::String)
}

/// Returns the type of a partition column that has values of both types. A double would make different long integers
/// equal, so a mix of doubles and long integers is text.
fn wider(left: DataType, right: DataType) -> DataType {
    use DataType::{BigInt, Date, Decimal, Double, Int, Timestamp};
    match (left, right) {
        (left, right) if left == right => left,
        (Int, wide @ (BigInt | Decimal(..) | Double)) | (wide @ (BigInt | Decimal(..) | Double), Int) => wide,
        (BigInt, Decimal(digits, _)) | (Decimal(digits, _), BigInt) => Decimal(digits.max(20), 0),
        (Decimal(left, _), Decimal(right, _)) => Decimal(left.max(right), 0),
        (Date, Timestamp) | (Timestamp, Date) => Timestamp,
        _ => DataType::String,
    }
}

pub fn typed(text: Option<String>, field: &Field) -> Result<ScalarValue> {
    Ok(ScalarValue::Utf8(text).cast_to(&spark::canonical_type(field.data_type()))?)
}

fn pairs_of(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pair =
        |(name, value): (&str, &str)| (decode(name), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)));
    path.split('/').dropping_back(1).filter_map(|folder| folder.split_once('=')).map(pair).collect()
}
