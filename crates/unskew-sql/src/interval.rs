//! The value of an `INTERVAL` literal.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Interval {
    Months(i32),
    Days(i32),
    Microseconds(i64),
}

impl Interval {
    pub(crate) fn times(self, factor: i32) -> Option<Self> {
        match self {
            Self::Months(months) => months.checked_mul(factor).map(Self::Months),
            Self::Days(days) => days.checked_mul(factor).map(Self::Days),
            Self::Microseconds(span) => span.checked_mul(factor.into()).map(Self::Microseconds),
        }
    }

    pub(crate) fn of(count: i32, unit: &str) -> Option<Self> {
        let seconds = |unit_seconds: i64| Self::Microseconds(i64::from(count) * unit_seconds * 1_000_000);
        Some(match unit.to_lowercase().trim_end_matches('s') {
            "year" => Self::Months(count.checked_mul(12)?),
            "month" => Self::Months(count),
            "week" => Self::Days(count.checked_mul(7)?),
            "day" => Self::Days(count),
            "hour" => seconds(3600),
            "minute" => seconds(60),
            "second" => seconds(1),
            _ => return None,
        })
    }
}
