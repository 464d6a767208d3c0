//! Builds and formats dates and timestamps as Spark does.

use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray, Date32Array, StringArray};
use datafusion::arrow::datatypes::{Date32Type, Int32Type, TimestampMicrosecondType};
use itertools::{Itertools, izip};
use unskew_data::{Error, Result};

/// Builds dates from arrays of years, months and days. A day that does not exist gives NULL, or in ANSI mode an error.
pub fn date(parts: &[ArrayRef], ansi: bool) -> Result<ArrayRef> {
    let [years, months, days] = [0, 1, 2].map(|at| parts[at].as_primitive::<Int32Type>());
    let of_row = |row: (Option<i32>, Option<i32>, Option<i32>)| {
        let (Some(year), Some(month), Some(day)) = row else { return Ok(None) };
        match NaiveDate::from_ymd_opt(year, month.cast_unsigned(), day.cast_unsigned()) {
            // A year of over four digits is an error in any mode, because Spark's calendar reaches further than
            // chrono's.
            None if ansi || year.unsigned_abs() > 9999 => Err(Error::Query(format!("{year}-{month}-{day} is no date"))),
            date => Ok(date.map(Date32Type::from_naive_date)),
        }
    };
    Ok(Arc::new(izip!(years, months, days).map(of_row).collect::<Result<Date32Array>>()?))
}

/// Returns the timestamps unchanged, or declines if any is after 2099. Our table of time zones has no daylight saving
/// after that year, whereas Java's has.
pub fn before_2100(instants: &ArrayRef) -> Result<ArrayRef> {
    const START_OF_2100: i64 = 4_102_444_800_000_000;
    match instants.as_primitive::<TimestampMicrosecondType>().iter().flatten().all(|micros| micros < START_OF_2100) {
        true => Ok(instants.clone()),
        false => Err(Error::Declined("the embedded engine cannot move a time after 2099 between zones".into())),
    }
}

/// Converts a Java date pattern to a `strftime` pattern. Returns `None` unless every field means the same in both.
pub fn strftime_pattern(java: &str) -> Option<String> {
    const FIELDS: &str = "yyyy=%Y yy=%y y=%Y MMMM=%B MMM=%b MM=%m M=%-m dd=%d d=%-d DDD=%j D=%-j EEEE=%A EEE=%a EE=%a E=%a \
        HH=%H H=%-H hh=%I h=%-I mm=%M m=%-M ss=%S s=%-S SSS=%3f SSSSSS=%6f a=%p Q=%q q=%q";
    let mut pattern = String::new();
    for (at, part) in java.split('\'').enumerate() {
        if at % 2 == 1 {
            pattern += &Some(part).filter(|text| !text.is_empty())?.replace('%', "%%");
            continue;
        }
        for (times, letter) in part.chars().dedup_with_count() {
            let run = letter.to_string().repeat(times);
            pattern += &match letter.is_ascii_alphabetic() || "[]{}#".contains(letter) {
                true => FIELDS.split_whitespace().find_map(|field| field.strip_prefix(&run)?.strip_prefix('='))?.into(),
                false => run.replace('%', "%%"),
            };
        }
    }
    Some(pattern).filter(|_| java.matches('\'').count().is_multiple_of(2) && !java.contains("''"))
}

/// Formats timestamps in UTC with a `strftime` pattern.
pub fn formatted(instants: &ArrayRef, pattern: &str) -> Result<ArrayRef> {
    let text = |micros: i64| match DateTime::from_timestamp_micros(micros) {
        // Spark's settings choose the calendar of years before 1583, and Spark prints a sign before years after 9999.
        Some(time) if (1583..=9999).contains(&time.year()) => Ok(time.format(pattern).to_string()),
        _ => Err(Error::Declined("the embedded engine formats only the years from 1583 to 9999".into())),
    };
    let texts = instants.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| micros.map(text).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}
