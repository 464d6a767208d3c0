//! Parses text as Spark's casts do. Arrow and Spark accept different spellings of numbers, dates and booleans.

use std::borrow::Cow;

use unskew_model::DataType;
use unskew_model::types::OnError;

use crate::{Error, Result};

/// Respells `text` so that Arrow's cast reads the value that Spark's would. Returns `None` if Spark reads no value.
pub fn for_arrow<'a>(text: &'a str, to: &DataType, on_error: OnError) -> Result<Option<Cow<'a, str>>> {
    let text = text.trim_matches(|c: char| c <= ' ');
    let unsure = || Error::Declined(format!("the embedded engine may not cast '{text}' to {to} as Spark does"));
    Ok(match to {
        _ if text.is_empty() => None,
        DataType::Boolean => match &*text.to_lowercase() {
            "t" | "true" | "y" | "yes" | "1" => Some("true".into()),
            "f" | "false" | "n" | "no" | "0" => Some("false".into()),
            _ => None,
        },
        DataType::Float | DataType::Double if text.contains("0x") => return Err(unsure()),
        DataType::Float | DataType::Double => {
            let digits = text
                .strip_suffix(['d', 'D', 'f', 'F'])
                .filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit() || c == '.'));
            Some(digits.unwrap_or(text).into())
        }
        DataType::Decimal(..) if text.contains(['e', 'E']) && text.parse::<f64>().is_ok() => return Err(unsure()),
        // Spark may give a meaning to a word such as `today`, so we decline to cast it.
        _ if to.is_temporal() && SPECIAL_DATES.iter().any(|word| word.eq_ignore_ascii_case(text)) => {
            return Err(unsure());
        }
        DataType::Date => date(text.split([' ', 'T']).next().unwrap_or(text), text).ok_or_else(unsure)?.map(Cow::from),
        DataType::Timestamp | DataType::TimestampNtz => {
            timestamp(text, *to == DataType::Timestamp).ok_or_else(unsure)?.map(Cow::from)
        }
        _ if to.is_integer() && on_error == OnError::Legacy => Some(without_fraction(text).into()),
        _ => Some(text.into()),
    })
}

const SPECIAL_DATES: [&str; 5] = ["epoch", "now", "today", "tomorrow", "yesterday"];

fn is_digits(text: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn without_fraction(text: &str) -> &str {
    match text.split_once('.').filter(|(_, fraction)| is_digits(fraction, 0..=usize::MAX)) {
        Some(("" | "-" | "+", _)) => "0",
        Some((whole, _)) => whole,
        None => text,
    }
}

/// Respells a date of the form `yyyy[-m[-d]]`, where `text` is the start of the value `whole`. Returns `Some(None)` if
/// Spark reads no date, and `None` for a year that Arrow cannot read.
fn date(text: &str, whole: &str) -> Option<Option<String>> {
    let parts: Vec<&str> = text.trim_start_matches(['+', '-']).split('-').collect();
    let is_date =
        parts.len() <= 3 && is_digits(parts[0], 4..=7) && parts[1..].iter().all(|part| is_digits(part, 1..=2));
    if !is_date || (parts.len() < 3 && text != whole) {
        return Some(None);
    }
    let part = |at: usize| parts.get(at).unwrap_or(&"1");
    (parts[0].len() == 4 && text.starts_with(parts[0]))
        .then(|| Some(format!("{}-{:0>2}-{:0>2}", parts[0], part(1), part(2))))
}

/// Respells a date that may be followed by `h:m[:s[.f]]` and an offset. Returns `Some(None)` if Spark reads no
/// timestamp, and `None` for any other form, which Spark may be able to read.
fn timestamp(text: &str, has_zone: bool) -> Option<Option<String>> {
    let (day, time) = text.split_once([' ', 'T']).unwrap_or((text, "0:0"));
    let Some(day) = date(day, text)? else { return (!text.contains(':')).then_some(None) };
    let (clock, offset) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, "0"));
    let parts: Vec<&str> = clock.split(':').collect();
    let is_offset = matches!(offset, "" | "Z")
        || (has_zone && offset.len() == 6 && offset[1..].split(':').all(|part| is_digits(part, 2..=2)));
    let is_time = (2..=3).contains(&parts.len())
        && parts.iter().all(|part| is_digits(part, 1..=2) && *part != "60")
        && is_digits(fraction, 1..=9);
    (is_time && is_offset).then(|| {
        Some(format!(
            "{day}T{:0>2}:{:0>2}:{:0>2}.{fraction:.6}{offset}",
            parts[0],
            parts[1],
            parts.get(2).unwrap_or(&"0")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_as_spark_reads_it() {
        for (text, to, expected) in [
            (" 2024-1-5 noon", "date", Some("2024-01-05")),
            ("2024", "date", Some("2024-01-01")),
            ("20240105", "date", None),
            ("2024-01-05 7:30", "timestamp", Some("2024-01-05T07:30:00.0")),
            ("on", "boolean", None),
            ("1.5f", "double", Some("1.5")),
            ("-1.9", "int", Some("-1")),
        ] {
            assert_eq!(for_arrow(text, &DataType::parse(to), OnError::Legacy).unwrap().as_deref(), expected, "{text}");
        }
        assert!(for_arrow("2024-01-05 07:30:00 Europe/Oslo", &DataType::Timestamp, OnError::Legacy).is_err());
    }
}
