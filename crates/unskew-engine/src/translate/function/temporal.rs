//! Translates Spark's functions of dates and timestamps.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit};
use unskew_data::{Error, Result};
use unskew_model::DataType::{self, BigInt, Date, Int, String as Text, Timestamp};
use unskew_model::coercion::Arithmetic;
use unskew_sql::Expr;

use super::Translator;
use crate::kernels::{self, calendar};
use crate::translate::expression::arrow;

impl Translator<'_> {
    pub(super) fn temporal(&self, name: &str, arguments: &[Expr], _: &DataType) -> Result<Option<df::Expr>> {
        let part = |field: &str, value: &Expr, of: &DataType| {
            let of = if value.data_type == DataType::TimestampNtz { &value.data_type } else { of };
            self.require_utc([of])?;
            let value = self.converted(value, of)?;
            Ok::<_, Error>(df::cast(
                datafusion::functions::datetime::date_part().call(vec![lit(field), value]),
                Arrow::Int32,
            ))
        };
        Ok(Some(match (name, arguments) {
            ("year" | "quarter" | "month" | "day", [value]) => part(name, value, &Date)?,
            ("dayofmonth", [value]) => part("day", value, &Date)?,
            ("dayofyear", [value]) => part("doy", value, &Date)?,
            ("weekofyear", [value]) => part("week", value, &Date)?,
            ("dayofweek", [value]) => part("dow", value, &Date)? + lit(1),
            ("hour" | "minute" | "second", [value]) => part(name, value, &Timestamp)?,
            ("extract" | "date_part" | "datepart", [field, value]) => {
                let field = field.as_literal().unwrap_or_default().to_lowercase();
                let function = match &*field {
                    "year" | "quarter" | "month" | "day" | "hour" | "minute" | "dayofweek" => &field,
                    "week" => "weekofyear",
                    "doy" => "dayofyear",
                    "dow" => "dayofweek",
                    _ => return Ok(None),
                };
                return self.temporal(function, std::slice::from_ref(value), &Int);
            }
            ("date_add" | "dateadd", [date, days]) if days.data_type.is_integer() => {
                self.shifted(Arithmetic::Add, date, days, &Date)?
            }
            ("date_sub", [date, days]) if days.data_type.is_integer() => {
                self.shifted(Arithmetic::Subtract, date, days, &Date)?
            }
            ("unix_micros", [value]) if value.data_type == Timestamp => df::cast(self.expression(value)?, Arrow::Int64),
            ("unix_millis" | "unix_seconds", [value]) if value.data_type == Timestamp => {
                let unit: i64 = if name == "unix_millis" { 1_000 } else { 1_000_000 };
                let micros = df::cast(self.expression(value)?, Arrow::Int64);
                // Subtracting `pmod` makes the division round down, even for times before 1970.
                (micros.clone() - self.library("pmod", vec![micros, lit(unit)], &BigInt)?) / lit(unit)
            }
            ("date_format", [value, pattern])
                if let Some(pattern) = pattern.as_literal().and_then(calendar::strftime_pattern) =>
            {
                self.require_utc([&Timestamp])?;
                let instants = vec![self.converted(value, &Timestamp)?];
                kernels::call(format!("format as {pattern}"), Arrow::Utf8, instants, move |arrays| {
                    calendar::formatted(&arrays[0], &pattern)
                })
            }
            ("from_utc_timestamp", [value, zone]) => {
                self.library(name, vec![self.with_known_zones(value)?, self.converted(zone, &Text)?], &Timestamp)?
            }
            ("to_utc_timestamp", [value, zone]) => self.in_utc(value, zone)?,
            ("make_date", [_, _, _]) => {
                let ansi = self.coercion.ansi;
                kernels::call(name, Arrow::Date32, self.all_as(arguments, &Int)?, move |parts| {
                    calendar::date(parts, ansi)
                })
            }
            ("timestamp_micros" | "timestamp_millis" | "timestamp_seconds", [value])
                if value.data_type.is_integer() =>
            {
                let unit: i64 = match name {
                    "timestamp_micros" => 1,
                    "timestamp_millis" => 1_000,
                    _ => 1_000_000,
                };
                df::cast(self.converted(value, &BigInt)? * lit(unit), arrow(&Timestamp)?)
            }
            _ => return Ok(None),
        }))
    }

    fn with_known_zones(&self, value: &Expr) -> Result<df::Expr> {
        self.require_utc([&Timestamp])?;
        let instants = vec![self.converted(value, &Timestamp)?];
        Ok(kernels::call("before 2100", arrow(&Timestamp)?, instants, |arrays| calendar::before_2100(&arrays[0])))
    }

    /// Translates `to_utc_timestamp`. A local time that the clocks skipped, or showed twice, is read with the offset
    /// from before the change.
    fn in_utc(&self, value: &Expr, zone: &Expr) -> Result<df::Expr> {
        const DAY: i64 = 86_400_000_000;
        let (local, zone) = (df::cast(self.with_known_zones(value)?, Arrow::Int64), self.converted(zone, &Text)?);
        let offset_at = |instant: df::Expr| {
            let arguments = vec![df::cast(instant.clone(), arrow(&Timestamp)?), zone.clone()];
            Ok::<_, Error>(self.library("from_utc_timestamp", arguments, &BigInt)? - instant)
        };
        let (before, after) = (offset_at(local.clone() - lit(DAY))?, offset_at(local.clone() + lit(DAY))?);
        let fits = |offset: &df::Expr| Ok::<_, Error>(offset_at(local.clone() - offset.clone())?.eq(offset.clone()));
        let offset = df::when(fits(&after)?.and(!fits(&before)?), after).otherwise(before)?;
        Ok(df::cast(local - offset, arrow(&Timestamp)?))
    }
}
