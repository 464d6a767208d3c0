//! Ranks and running aggregates, put together from a range's own result and the totals of the other ranges.
//!
//! ```text
//!                                   range 0      range 1
//! sort key                          10  10  20   30  30
//! rank() in the range                1   1   3    1   1
//! rank(): + earlier rows             1   1   3    4   4
//! dense_rank() in the range          1   1   2    1   1
//! dense_rank(): + earlier groups     1   1   2    3   3
//! ```
//!
//! The results are the same because tied rows share a range, so every row of an earlier range sorts strictly earlier.
//! Of the aggregates, `count`, `sum`, `avg`, `min` and `max` combine in this way. Other aggregates over an unbounded
//! frame are declined, as are decimals too long to add exactly.

use unskew_model::DataType;
use unskew_sql::Expr;

use super::frames::FrameKind;
use super::two_stage::{Argument, TwoStageWindow, WindowOrder};
use super::wide_sums::from_halves;
use crate::expression::{Expression, WindowFrame, call, case, if_else};
use crate::operator::OperatorCall;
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

/// An aggregate whose results over several ranges can be combined, with its argument's type where that matters.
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

    pub fn across_ranges(self, stages: &mut TwoStageWindow) -> Expression {
        let double = |value: Expression| value.cast(&DataType::Double);
        let whole = match self {
            Self::RowNumber => row_number(stages),
            Self::WithGaps => rank(stages),
            Self::Dense => {
                // At a range's last row, the local dense rank is the number of the range's peer groups.
                let local = stages.local(call("dense_rank", []), WindowOrder::Written, WindowFrame::Default);
                &local + or_zero(stages.carried("sum", &local, FrameKind::UpToRow))
            }
            Self::Percent => {
                let (rank, rows) = (rank(stages), count(stages, &Argument::rows(), FrameKind::Whole));
                let share = double(rank - 1) / double(&rows - 1);
                return case([(rows.greater_than(1), share)], Expression::Double(0.0));
            }
            Self::Cumulative => {
                let [so_far, rows] = [FrameKind::UpToPeers, FrameKind::Whole]
                    .map(|frame_kind| double(count(stages, &Argument::rows(), frame_kind)));
                return so_far / rows;
            }
            Self::Tile(buckets) => tile(stages, buckets),
        };
        whole.cast(&DataType::Int)
    }
}

fn or_zero(value: Expression) -> Expression {
    call("coalesce", [value, 0.into()])
}

fn after_earlier_rows(stages: &mut TwoStageWindow, local: Expression) -> Expression {
    let size = stages.size();
    local + or_zero(stages.carried("sum", &size, FrameKind::UpToRow))
}

fn row_number(stages: &mut TwoStageWindow) -> Expression {
    let position = stages.position();
    after_earlier_rows(stages, position)
}

fn rank(stages: &mut TwoStageWindow) -> Expression {
    let local = stages.local(call("rank", []), WindowOrder::Written, WindowFrame::Default);
    after_earlier_rows(stages, local)
}

/// The result of `ntile`. The rows that are left over go to the first buckets, one each. So 11 rows in 4 buckets are 3,
/// 3, 3 and 2.
fn tile(stages: &mut TwoStageWindow, buckets: i64) -> Expression {
    let (before, rows) = (row_number(stages) - 1, count(stages, &Argument::rows(), FrameKind::Whole));
    let (size, larger_buckets) = (rows.clone().integral_divide(buckets), rows % buckets);
    let is_in_larger = before.clone().less_than(&larger_buckets * (&size + 1));
    let among_larger = before.clone().integral_divide(&size + 1);
    let among_smaller = (before - larger_buckets).integral_divide(call("greatest", [size, 1.into()]));
    Expression::from(1) + if_else(is_in_larger, among_larger, among_smaller)
}

impl Total {
    pub fn of(call: &OperatorCall) -> Result<Self> {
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
        matches!(self, Self::Sum(data_type) | Self::Avg(data_type) if sum_type(data_type) == DataType::Double)
    }

    pub fn across_ranges(&self, stages: &mut TwoStageWindow, value: &Argument, frame_kind: FrameKind) -> Expression {
        match self {
            Self::Count => count(stages, value, frame_kind),
            Self::Sum(data_type) => sum(stages, value, &sum_type(data_type), frame_kind),
            Self::WideSum => from_halves(|half| sum(stages, &value.map(half), &DataType::BigInt, frame_kind)),
            Self::Avg(data_type) => average(stages, value, data_type, frame_kind),
            Self::Min => extreme(stages, ["min", "least"], value, frame_kind),
            Self::Max => extreme(stages, ["max", "greatest"], value, frame_kind),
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

fn count(stages: &mut TwoStageWindow, value: &Argument, frame_kind: FrameKind) -> Expression {
    let (local, carried) = stages.aggregate("count", value, frame_kind);
    if frame_kind == FrameKind::Whole { carried } else { local + or_zero(carried) }
}

/// A sum across ranges. Like Spark's, a sum of no values is NULL, not zero.
fn sum(stages: &mut TwoStageWindow, value: &Argument, result: &DataType, frame_kind: FrameKind) -> Expression {
    let (local, carried) = stages.aggregate("sum", value, frame_kind);
    let of_result_type = |value: Expression| match result {
        DataType::Decimal(..) => value.cast(result),
        _ => value,
    };
    let carried = of_result_type(carried);
    match frame_kind {
        FrameKind::Whole => carried,
        _ => call("coalesce", [of_result_type(&local + &carried), local, carried]),
    }
}

fn extreme(
    stages: &mut TwoStageWindow,
    [aggregate, of_two]: [&str; 2],
    value: &Argument,
    frame_kind: FrameKind,
) -> Expression {
    let (local, carried) = stages.aggregate(aggregate, value, frame_kind);
    call(of_two, [local, carried])
}

fn average(stages: &mut TwoStageWindow, value: &Argument, data_type: &DataType, frame_kind: FrameKind) -> Expression {
    let null_if_zero = |rows: Expression| call("nullif", [rows, 0.into()]);
    let DataType::Decimal(precision, scale) = *data_type else {
        let value = value.map(|value| value.cast(&DataType::Double));
        return sum(stages, &value, &DataType::Double, frame_kind) / null_if_zero(count(stages, &value, frame_kind));
    };
    let total = sum(stages, value, &sum_type(data_type), frame_kind);
    let rows = null_if_zero(count(stages, value, frame_kind));
    let result = DataType::Decimal(precision + 4, scale + 4);
    if precision + 4 <= 15 {
        // Spark's optimiser averages a short decimal as a double, by its unscaled value. The recipe does likewise, so
        // that the result rounds the same way.
        let unit = 10_u64.pow(scale.into());
        return ((total * unit).cast(&DataType::Double) / rows / unit).cast(&result);
    }
    // Dividing the whole sum would round twice. The whole part divides exactly, and the rest has digits to spare.
    let rest = (&total % &rows).cast(&DataType::Decimal(12 + scale, scale));
    let whole = ((total - &rest) / &rows).cast(&result);
    (whole + (rest / rows).cast(&result)).cast(&result)
}
