//! One value of a key, read from and written as Spark's text form: `CAST(x AS STRING)`.
//!
//! Timestamps are in UTC. Binary values are in hexadecimal, since their bytes need not be text.

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use crate::{DataType, hash};

#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub enum Value {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal { unscaled: i128, precision: u8 },
    Bytes(Vec<u8>),
}

impl Value {
    /// Parses Spark's text form of a value. Returns `None` if the text is not a value of the type.
    pub fn parse(text: &str, data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Int(text.parse::<bool>().ok()?.into()),
            DataType::TinyInt => Self::Int(text.parse::<i8>().ok()?.into()),
            DataType::SmallInt => Self::Int(text.parse::<i16>().ok()?.into()),
            DataType::Int => Self::Int(text.parse().ok()?),
            DataType::BigInt => Self::Long(text.parse().ok()?),
            DataType::Float => Self::Float(text.parse().ok()?),
            DataType::Double => Self::Double(text.parse().ok()?),
            &DataType::Decimal(precision, scale) => {
                let unscaled =
                    parse_decimal(text, scale).filter(|n| n.unsigned_abs() < 10_u128.pow(precision.into()))?;
                Self::Decimal { unscaled, precision }
            }
            DataType::Date => Self::Int(text.parse::<NaiveDate>().ok()?.to_epoch_days()),
            DataType::Timestamp | DataType::TimestampNtz => {
                let iso = text.trim_end_matches('Z').replacen(' ', "T", 1);
                Self::Long(iso.parse::<NaiveDateTime>().ok()?.and_utc().timestamp_micros())
            }
            DataType::String => Self::Bytes(text.into()),
            DataType::Binary => {
                let byte =
                    |at| u8::from_str_radix(text.get(at..at + 2).filter(|pair| !pair.starts_with('+'))?, 16).ok();
                Self::Bytes((0..text.len()).step_by(2).map(byte).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn hash(&self, seed: u32) -> u32 {
        match self {
            Self::Int(value) => hash::int(*value, seed),
            Self::Long(value) => hash::long(*value, seed),
            Self::Float(value) => hash::float(*value, seed),
            Self::Double(value) => hash::double(*value, seed),
            Self::Decimal { unscaled, precision } => hash::decimal(*unscaled, *precision, seed),
            Self::Bytes(value) => hash::bytes(value, seed),
        }
    }
}

fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let has_digits = whole.bytes().any(|byte| byte.is_ascii_digit());
    (has_digits && fraction.len() <= scale).then(|| format!("{whole}{fraction:0<scale$}").parse().ok())?
}

/// Adds `distance` to a value in text form. The distance is in days for a date, and in microseconds for a timestamp.
/// Returns `None` if the sum overflows the type or a four-digit year, or if the type has no addition.
pub fn shifted(text: &str, data_type: &DataType, distance: i64) -> Option<String> {
    let has_four_digits = |text: &String| text.split('-').next().is_some_and(|year| year.len() == 4 && year != "0000");
    let moved = match (Value::parse(text, data_type)?, data_type) {
        (Value::Int(days), DataType::Date) => {
            let day = NaiveDate::from_epoch_days(days.checked_add(distance.try_into().ok()?)?)?;
            Some(day.to_string()).filter(has_four_digits)?
        }
        (Value::Long(time), _) if data_type.is_temporal() => {
            Some(timestamp_text(time.checked_add(distance)?)).filter(has_four_digits)?
        }
        (Value::Int(number), _) if data_type.is_integer() => i64::from(number).checked_add(distance)?.to_string(),
        (Value::Long(number), _) => number.checked_add(distance)?.to_string(),
        (Value::Float(number), _) => float_text(number + distance as f32),
        (Value::Double(number), _) => float_text(number + distance as f64),
        (Value::Decimal { unscaled, .. }, &DataType::Decimal(_, scale)) => {
            let unit = 10_i128.pow(scale.into());
            let sum = unscaled.checked_add(unit.checked_mul(distance.into())?)?;
            let (sign, width) = (if sum < 0 { "-" } else { "" }, usize::from(scale));
            let fraction = if scale == 0 { String::new() } else { format!(".{:0width$}", sum.abs() % unit) };
            format!("{sign}{}{fraction}", sum.abs() / unit)
        }
        _ => return None,
    };
    Value::parse(&moved, data_type).map(|_| moved)
}

/// Formats a float as Java does: without an exponent from 0.001 up to ten million, and otherwise like `1.5E10`.
pub fn float_text<F: std::fmt::Debug + std::fmt::UpperExp + Into<f64> + Copy>(value: F) -> String {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return if wide > 0.0 { "Infinity" } else { "-Infinity" }.into();
    }
    if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

pub fn timestamp_text(microseconds: i64) -> String {
    let Some(time) = DateTime::from_timestamp_micros(microseconds) else { return microseconds.to_string() };
    let text = time.format("%Y-%m-%d %H:%M:%S%.6f").to_string();
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::Value as Json;

    use super::*;

    fn hash_json(value: &Json, data_type: &DataType, seed: u32) -> u32 {
        match (value, data_type) {
            (Json::Null, _) => seed,
            (Json::Array(items), DataType::Array(element)) => items.iter().fold(seed, |h, v| hash_json(v, element, h)),
            (Json::Array(items), DataType::Struct(fields)) => {
                items.iter().zip(fields).fold(seed, |h, (v, field)| hash_json(v, &field.data_type, h))
            }
            _ => Value::parse(value.as_str().unwrap(), data_type).unwrap().hash(seed),
        }
    }

    #[test]
    fn a_shift_stays_within_its_type() {
        assert_eq!(shifted("0.25", &DataType::Decimal(3, 2), -1).as_deref(), Some("-0.75"));
        assert_eq!(shifted("2024-03-01", &DataType::Date, -1).as_deref(), Some("2024-02-29"));
        assert_eq!(shifted("9.25", &DataType::Decimal(3, 2), 1), None);
        assert_eq!(shifted("120", &DataType::TinyInt, 8), None);
        assert_eq!(shifted("9999-12-31", &DataType::Date, 1), None);
        assert_eq!(shifted("0001-01-01 00:00:00", &DataType::Timestamp, -1), None);
    }

    #[test]
    fn hashes_equal_those_of_real_spark() {
        let vectors = include_str!("../../../tests/data/hash-vectors.jsonl");
        assert_eq!(vectors.lines().count(), 205);
        for line in vectors.lines() {
            let vector: Json = serde_json::from_str(line).unwrap();
            let columns = vector["values"].as_array().unwrap().iter().zip(vector["types"].as_array().unwrap());
            let got = columns.fold(hash::SEED, |h, (v, t)| hash_json(v, &DataType::parse(t.as_str().unwrap()), h));
            assert_eq!(got as i32, vector["hash"], "{line}");
            assert_eq!(hash::partition(got, 200), vector["partition"], "{line}");
        }
    }

    #[test]
    fn text_is_sparks() {
        let floats = [1.0, 1e7, 1.5e-4, f64::NEG_INFINITY, f64::NAN].map(float_text);
        assert_eq!(floats, ["1.0", "1.0E7", "1.5E-4", "-Infinity", "NaN"]);
        assert_eq!([0, 1_500_000].map(timestamp_text), ["1970-01-01 00:00:00", "1970-01-01 00:00:01.5"]);
    }
}
