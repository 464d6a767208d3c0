//! Dates.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::array::{ArrayRef, AsArray, Date32Array};
use datafusion::arrow::datatypes::{Date32Type, Int32Type, TimestampMicrosecondType};
use itertools::izip;
use unskew_data::{Error, Result};

/// From years, months and days. A day that does not exist gives NULL, or in ANSI mode an error.
pub fn date(parts: &[ArrayRef], ansi: bool) -> Result<ArrayRef> {
    let [years, months, days] = [0, 1, 2].map(|at| parts[at].as_primitive::<Int32Type>());
    let of_row = |row: (Option<i32>, Option<i32>, Option<i32>)| {
        let (Some(year), Some(month), Some(day)) = row else { return Ok(None) };
        match NaiveDate::from_ymd_opt(year, month.cast_unsigned(), day.cast_unsigned()) {
            // Spark's calendar reaches further than ours.
            None if ansi || year.unsigned_abs() > 9999 => Err(Error::Query(format!("{year}-{month}-{day} is no date"))),
            date => Ok(date.map(Date32Type::from_naive_date)),
        }
    };
    Ok(Arc::new(izip!(years, months, days).map(of_row).collect::<Result<Date32Array>>()?))
}

/// Our table of time zones has no daylight saving after 2099, where Java's goes on.
pub fn before_2100(instants: &ArrayRef) -> Result<ArrayRef> {
    const START_OF_2100: i64 = 4_102_444_800_000_000;
    match instants.as_primitive::<TimestampMicrosecondType>().iter().flatten().all(|micros| micros < START_OF_2100) {
        true => Ok(instants.clone()),
        false => Err(Error::Declined("the embedded engine cannot move a time after 2099 between zones".into())),
    }
}
