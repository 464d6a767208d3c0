//! Parses the values of the flags that take more than a word or a number, such as a size, a date or a list of types.

use chrono::{DateTime, NaiveDate, Utc};
use unskew_model::{DataType, KeyValues};

#[derive(Clone)]
pub struct Types(pub Vec<DataType>);

pub(crate) fn types(text: &str) -> Result<Types, String> {
    let fields = text
        .split(',')
        .map(|part| if part.ends_with(')') && !part.contains('(') { part.to_owned() } else { format!("c:{part}") });
    match DataType::parse(&format!("struct<{}>", fields.collect::<Vec<_>>().join(","))) {
        DataType::Struct(fields) if fields.iter().all(|field| field.data_type.is_atomic()) => {
            Ok(Types(fields.into_iter().map(|field| field.data_type).collect()))
        }
        _ => Err("use Spark's types, such as string, int, bigint, decimal(10,2) or date".into()),
    }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as two parts joined by =".into())
}

pub(crate) fn size(text: &str) -> Result<u64, String> {
    unskew_model::units::parse_size(text)
        .and_then(|size| size.try_into().ok())
        .ok_or("write a size such as 64MB".into())
}

pub(crate) fn moment(text: &str) -> Result<DateTime<Utc>, String> {
    let ago = || Utc::now().checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    day()
        .or_else(|| text.parse().ok())
        .or_else(ago)
        .ok_or("write a span such as 12h or 7d, or a date such as 2026-01-31".into())
}

pub(crate) fn scale(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|scale| (1.0..=1e6).contains(scale))
        .ok_or("write a number from 1 to 1,000,000; 100 means a 1% sample".into())
}

pub(crate) fn key(text: &str) -> Result<KeyValues, String> {
    if text.starts_with('[') {
        serde_json::from_str(text).map_err(|_| "write a JSON array of strings and nulls".into())
    } else {
        Ok(vec![Some(text.into())])
    }
}
