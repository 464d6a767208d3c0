//! Ranks and running aggregates, put together from a range's own result and the totals of the other ranges.

use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::quote::cast;

use super::frames::Part;
use super::relay::{Argument, Order, Relay};
use super::wide_sums::from_halves;
use crate::operator::Call;
use crate::{Decline, Result};

#[derive(Debug, Clone, Copy)]
pub(super) enum Rank {
    RowNumber,
    WithGaps,
    Dense,
    Percent,
    Cumulative,
    /// `ntile`, with its number of buckets.
    Tile(i64),
}

/// With the type of its argument, where that matters.
pub(super) enum Total {
    Count,
    Sum(DataType),
    WideSum,
    Avg(DataType),
    Min,
    Max,
}

impl Rank {
    pub fn of(name: &str, arguments: &[Expr]) -> Option<Self> {
        Some(match (name, arguments) {
            ("row_number", []) => Self::RowNumber,
            ("rank", []) => Self::WithGaps,
            ("dense_rank", []) => Self::Dense,
            ("percent_rank", []) => Self::Percent,
            ("cume_dist", []) => Self::Cumulative,
            ("ntile", [buckets]) => Self::Tile(buckets.as_integer().filter(|buckets| *buckets > 0)?),
            _ => return None,
        })
    }

    pub fn needs_all_rows(self) -> bool {
        matches!(self, Self::Percent | Self::Cumulative | Self::Tile(_))
    }

    pub fn across_ranges(self, relay: &mut Relay) -> String {
        let double = |value: &str| cast(value, &DataType::Double);
        let whole = match self {
            Self::RowNumber => row_number(relay),
            Self::WithGaps => rank(relay),
            Self::Dense => {
                // At a range's last row, it is the number of the range's peer groups.
                let local = relay.local("dense_rank()", Order::Written, "");
                format!("{local} + coalesce({}, 0)", relay.carried("sum", &local, Part::UpToRow))
            }
            Self::Percent => {
                let (rank, rows) =
                    (double(&format!("{} - 1", rank(relay))), count(relay, &Argument::rows(), Part::Whole));
                return format!("CASE WHEN {rows} > 1 THEN {rank} / {} ELSE 0D END", double(&format!("{rows} - 1")));
            }
            Self::Cumulative => {
                let [so_far, rows] =
                    [Part::UpToPeers, Part::Whole].map(|part| double(&count(relay, &Argument::rows(), part)));
                return format!("{so_far} / {rows}");
            }
            Self::Tile(buckets) => tile(relay, buckets),
        };
        cast(&whole, &DataType::Int)
    }
}

fn after_earlier_rows(relay: &mut Relay, local: &str) -> String {
    let size = relay.size();
    format!("{local} + coalesce({}, 0)", relay.carried("sum", &size, Part::UpToRow))
}

fn row_number(relay: &mut Relay) -> String {
    let position = relay.position();
    after_earlier_rows(relay, &position)
}

fn rank(relay: &mut Relay) -> String {
    let local = relay.local("rank()", Order::Written, "");
    after_earlier_rows(relay, &local)
}

/// The rows that are left over go to the first buckets, one each. So 11 rows in 4 buckets are 3, 3, 3 and 2.
fn tile(relay: &mut Relay, buckets: i64) -> String {
    let (before, rows) = (format!("({} - 1)", row_number(relay)), count(relay, &Argument::rows(), Part::Whole));
    let (size, larger) = (format!("({rows} div {buckets})"), format!("({rows} % {buckets})"));
    let in_larger = format!("{before} < {larger} * ({size} + 1)");
    format!("1 + IF({in_larger}, {before} div ({size} + 1), ({before} - {larger}) div greatest({size}, 1))")
}

impl Total {
    pub fn of(call: &Call) -> Result<Self> {
        let name = call.name();
        let adds_exactly = |value: &Expr| match value.data_type {
            // Past 38 digits Spark's `+` drops digits that its `sum` keeps.
            DataType::Decimal(precision, scale) => precision <= 27 && scale <= 12 || scale <= 6 && name == "sum",
            ref other => other.is_numeric() || *other == DataType::String,
        };
        Ok(match (name, call.call.arguments()) {
            _ if !call.is_plain() => return Err(Decline::NoRanges(format!("{name} in this form"))),
            ("count", [] | [_]) => Self::Count,
            ("sum", [_]) if call.may_overflow => Self::WideSum,
            ("sum", [value]) if adds_exactly(value) => Self::Sum(value.data_type.clone()),
            ("avg" | "mean", [value]) if adds_exactly(value) => Self::Avg(value.data_type.clone()),
            ("min", [value]) if value.data_type.is_hashable() => Self::Min,
            ("max", [value]) if value.data_type.is_hashable() => Self::Max,
            (_, [value, ..]) => return Err(Decline::NoRanges(format!("{name} over {}", value.data_type))),
            _ => return Err(Decline::NoRanges(name.into())),
        })
    }

    pub fn adds_floats(&self) -> bool {
        matches!(self, Self::Sum(of) | Self::Avg(of) if sum_type(of) == DataType::Double)
    }

    pub fn across_ranges(&self, relay: &mut Relay, value: &Argument, part: Part) -> String {
        match self {
            Self::Count => count(relay, value, part),
            Self::Sum(data_type) => sum(relay, value, &sum_type(data_type), part),
            Self::WideSum => from_halves(|half| sum(relay, &value.map(half), &DataType::BigInt, part)),
            Self::Avg(data_type) => average(relay, value, data_type, part),
            Self::Min => extreme(relay, ["min", "least"], value, part),
            Self::Max => extreme(relay, ["max", "greatest"], value, part),
        }
    }
}

fn sum_type(value: &DataType) -> DataType {
    match value {
        DataType::Decimal(precision, scale) => DataType::Decimal((precision + 10).min(38), *scale),
        _ if value.is_integer() => DataType::BigInt,
        _ => DataType::Double,
    }
}

fn count(relay: &mut Relay, value: &Argument, part: Part) -> String {
    let (local, carried) = relay.aggregate("count", value, part);
    if part == Part::Whole { carried } else { format!("({local} + coalesce({carried}, 0))") }
}

/// A sum of no values is NULL, not zero.
fn sum(relay: &mut Relay, value: &Argument, result: &DataType, part: Part) -> String {
    let (local, carried) = relay.aggregate("sum", value, part);
    let carried = if matches!(result, DataType::Decimal(..)) { cast(&carried, result) } else { carried };
    match (part, result) {
        (Part::Whole, _) => carried,
        (_, DataType::Decimal(..)) => {
            format!("coalesce({}, {local}, {carried})", cast(&format!("{local} + {carried}"), result))
        }
        _ => format!("coalesce({local} + {carried}, {local}, {carried})"),
    }
}

fn extreme(relay: &mut Relay, [aggregate, of_two]: [&str; 2], value: &Argument, part: Part) -> String {
    let (local, carried) = relay.aggregate(aggregate, value, part);
    format!("{of_two}({local}, {carried})")
}

fn average(relay: &mut Relay, value: &Argument, data_type: &DataType, part: Part) -> String {
    let DataType::Decimal(precision, scale) = *data_type else {
        let value = value.map(|value| cast(value, &DataType::Double));
        return format!("{} / nullif({}, 0)", sum(relay, &value, &DataType::Double, part), count(relay, &value, part));
    };
    let total = sum(relay, value, &sum_type(data_type), part);
    let rows = format!("nullif({}, 0)", count(relay, value, part));
    let result = DataType::Decimal(precision + 4, scale + 4);
    if precision + 4 <= 15 {
        // Spark's optimiser averages a short decimal as a double, by its unscaled value. Doing the same rounds the same.
        let unit = 10_u64.pow(scale.into());
        return cast(&format!("{} / {rows} / {unit}", cast(&format!("{total} * {unit}"), &DataType::Double)), &result);
    }
    // Dividing the whole sum would round twice. The whole part divides exactly, and the rest has digits to spare.
    let rest = cast(&format!("{total} % {rows}"), &DataType::Decimal(12 + scale, scale));
    let whole = cast(&format!("({total} - {rest}) / {rows}"), &result);
    cast(&format!("{whole} + {}", cast(&format!("{rest} / {rows}"), &result)), &result)
}
