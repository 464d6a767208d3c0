//! Rebases dates and timestamps from the legacy calendar of Spark 2 and Hive, which is Julian before 15 October 1582.
//!
//! A Parquet footer says whether Spark wrote the file in the legacy calendar. Spark reads such a date as the same year,
//! month and day of the proleptic Gregorian calendar.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{
    DataType as Arrow, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::FileMetaData;
use itertools::Itertools;
use unskew_model::{SparkVersion, same_name};

use crate::{Error, Result};

/// 15 October 1582, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const FIRST_DAY_OF_1900: i64 = -25_567;
const MILLISECONDS_IN_A_DAY: i64 = 86_400_000;

/// Which values of one column in one file are in the legacy calendar.
#[derive(Debug, Clone, Copy)]
pub struct LegacyCalendar {
    dates: bool,
    timestamps: bool,
    is_in_utc: bool,
}

impl LegacyCalendar {
    pub fn of(footer: &FileMetaData, column: &str) -> Option<Self> {
        let entry = |name: &str| {
            let mut entries = footer.key_value_metadata().into_iter().flatten();
            let found = entries.find(|entry| entry.key.strip_prefix("org.apache.spark.") == Some(name))?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let version: SparkVersion = entry("version")?.parse().ok()?;
        let dates = version < SparkVersion(3, 0) || entry("legacyDateTime").is_some();
        let mut leaves = footer.schema_descr().columns().iter();
        let is_int96 = leaves.any(|leaf| {
            leaf.physical_type() == Type::INT96
                && leaf.path().parts().first().is_some_and(|root| same_name(root, column))
        });
        let timestamps = if is_int96 { version < SparkVersion(3, 1) || entry("legacyINT96").is_some() } else { dates };
        let is_in_utc = entry("timeZone").is_none_or(|zone| ["UTC", "Etc/UTC", "GMT", "Z", "+00:00"].contains(&zone));
        (dates || timestamps).then_some(Self { dates, timestamps, is_in_utc })
    }

    pub fn rebase(self, array: &ArrayRef) -> Result<ArrayRef> {
        let of_instant = |instant: i64, in_a_day: i64| match instant.div_euclid(in_a_day) {
            // Before 1900, the legacy calendar also gives time zones different offsets.
            ..FIRST_DAY_OF_1900 if !self.is_in_utc => Err(Error::Declined(
                "a timestamp from before 1900 is in the legacy calendar of a zone other than UTC; count it on Spark"
                    .into(),
            )),
            day => Ok(instant.saturating_add((gregorian(day) - day).saturating_mul(in_a_day))),
        };
        Ok(match array.data_type() {
            Arrow::Date32 if self.dates => {
                Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| gregorian(day.into()) as i32))
            }
            Arrow::Timestamp(TimeUnit::Microsecond, Some(zone)) if self.timestamps => {
                let instants = array.as_primitive::<TimestampMicrosecondType>();
                let moved = instants.try_unary::<_, TimestampMicrosecondType, _>(|instant| {
                    of_instant(instant, 1000 * MILLISECONDS_IN_A_DAY)
                });
                Arc::new(moved?.with_timezone(zone.clone()))
            }
            Arrow::Timestamp(TimeUnit::Millisecond, Some(zone)) if self.timestamps => {
                let instants = array.as_primitive::<TimestampMillisecondType>();
                let moved = instants
                    .try_unary::<_, TimestampMillisecondType, _>(|instant| of_instant(instant, MILLISECONDS_IN_A_DAY));
                Arc::new(moved?.with_timezone(zone.clone()))
            }
            data_type if data_type.is_nested() => {
                let data = array.to_data();
                let children = data.child_data().iter().map(|child| self.rebase(&make_array(child.clone())));
                let children = children.map_ok(|child| child.to_data()).try_collect()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            _ => array.clone(),
        })
    }
}

/// Returns the Gregorian day that has the same year, month and day of the month as a legacy calendar's `day`.
fn gregorian(day: i64) -> i64 {
    // The origin is 1 March of the year 0 in the Julian calendar. When years start in March, a leap day is the last day
    // of its year.
    const ORIGIN: i64 = -719_470;
    const DAYS_IN_FOUR_YEARS: i64 = 1461;
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    let year = (4 * (day - ORIGIN) + 3).div_euclid(DAYS_IN_FOUR_YEARS);
    day + 2 - year.div_euclid(100) + year.div_euclid(400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_keeps_its_name() {
        // The pairs are 0001-01-01, 1000-01-01, 1582-10-04 and 1582-10-15, as each calendar numbers them.
        for (julian, today) in [(-719_164, -719_162), (-354_280, -354_285), (-141_428, -141_438), (-141_427, -141_427)]
        {
            assert_eq!(gregorian(julian), today);
        }
    }
}
