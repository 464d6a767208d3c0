//! The window functions that can be computed in ranges, and how each is put together again.

use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::plan::{self, FrameBound};
use unskew_sql::quote::cast;

use super::Value;
use super::carry::{Carry, Frame};
use crate::operator::Call;
use crate::{Decline, Result};

/// Each range hands this many rows to its neighbour by broadcast.
const MAX_OFFSET: i64 = 10_000;

pub(super) enum Function {
    RowNumber,
    Rank,
    DenseRank,
    /// `lead`, or `lag` with a negative offset.
    Shift {
        value: Value,
        offset: i64,
        default: Option<String>,
    },
    Count(Option<Value>, Frame),
    Sum(Value, Frame),
    Avg(Value, Frame),
    Min(Value, Frame),
    Max(Value, Frame),
}

impl Function {
    /// `column` gives the column that holds an argument.
    pub fn of(call: &Call, is_ordered: bool, column: &mut dyn FnMut(&Expr) -> Value) -> Result<Self> {
        let name = call.name();
        if !call.is_plain() {
            return Err(Decline::NoRanges(format!("{name} with DISTINCT, FILTER or IGNORE NULLS")));
        }
        let frame = || frame(call.frame.as_ref(), is_ordered);
        let adds_exactly = |value: &Expr| match value.data_type {
            // Past 38 digits Spark's `+` drops digits that its `sum` keeps.
            DataType::Decimal(precision, scale) => precision <= 27 && scale <= 12 || scale <= 6 && name == "sum",
            ref other => other.is_numeric() || *other == DataType::String,
        };
        Ok(match (name, call.call.arguments()) {
            ("row_number", []) if is_ordered => Self::RowNumber,
            ("rank", []) if is_ordered => Self::Rank,
            ("dense_rank", []) if is_ordered => Self::DenseRank,
            ("lag" | "lead", [value, rest @ ..]) if is_ordered && rest.len() <= 2 && value.data_type.is_hashable() => {
                let offset = rest.first().map_or(Some(1), Expr::as_integer);
                let offset = offset.filter(|offset| (-MAX_OFFSET..=MAX_OFFSET).contains(offset));
                let offset = offset.ok_or_else(|| Decline::Offset(name.into()))?;
                let default = rest.get(1).map(ToString::to_string);
                Self::Shift { value: column(value), offset: if name == "lag" { -offset } else { offset }, default }
            }
            ("count", []) => Self::Count(None, frame()?),
            ("count", [value]) => Self::Count(Some(column(value)), frame()?),
            ("sum", [value]) if adds_exactly(value) => Self::Sum(column(value), frame()?),
            ("avg" | "mean", [value]) if adds_exactly(value) => Self::Avg(column(value), frame()?),
            ("min", [value]) if value.data_type.is_hashable() => Self::Min(column(value), frame()?),
            ("max", [value]) if value.data_type.is_hashable() => Self::Max(column(value), frame()?),
            (_, [value, ..]) => return Err(Decline::NoRanges(format!("{name} over {}", value.data_type))),
            _ => return Err(Decline::NoRanges(name.into())),
        })
    }

    pub fn adds_floats(&self) -> bool {
        matches!(self, Self::Sum(value, _) | Self::Avg(value, _) if sum_type(&value.data_type) == DataType::Double)
    }

    pub fn depends_on_ties(&self) -> bool {
        match self {
            Self::RowNumber | Self::Shift { .. } => true,
            Self::Rank | Self::DenseRank => false,
            Self::Count(_, frame)
            | Self::Sum(_, frame)
            | Self::Avg(_, frame)
            | Self::Min(_, frame)
            | Self::Max(_, frame) => *frame == Frame::Rows,
        }
    }

    /// The function's result, from the columns that it asks `carry` for.
    pub fn across_ranges(&self, carry: &mut Carry) -> String {
        let ranked =
            |local: String, earlier: String| cast(&format!("{local} + coalesce({earlier}, 0)"), &DataType::Int);
        match self {
            Self::RowNumber => ranked(carry.row_number(), carry.earlier_rows()),
            Self::Rank => ranked(carry.local("rank", "", Frame::Range), carry.earlier_rows()),
            Self::DenseRank => ranked(carry.local("dense_rank", "", Frame::Range), carry.earlier_peer_groups()),
            Self::Shift { value, offset, default } => carry.shifted(&value.name, *offset, default.as_deref()),
            Self::Count(value, frame) => count(carry, value.as_ref().map_or("*", |value| &value.name), *frame),
            Self::Sum(value, frame) => sum(carry, &value.name, &sum_type(&value.data_type), *frame),
            Self::Avg(value, frame) => average(carry, value, *frame),
            Self::Min(value, frame) => extreme(carry, ["min", "least"], value, *frame),
            Self::Max(value, frame) => extreme(carry, ["max", "greatest"], value, *frame),
        }
    }
}

fn frame(frame: Option<&plan::Frame>, is_ordered: bool) -> Result<Frame> {
    let Some(frame) = frame else { return Ok(if is_ordered { Frame::Range } else { Frame::Whole }) };
    match (frame.first, frame.last) {
        _ if frame.is_whole_partition() => Ok(Frame::Whole),
        (FrameBound::Unbounded, FrameBound::CurrentRow) if is_ordered && frame.counts_rows => Ok(Frame::Rows),
        (FrameBound::Unbounded, FrameBound::CurrentRow) if is_ordered => Ok(Frame::Range),
        _ => Err(Decline::NoRanges(format!("the frame {}", frame.text))),
    }
}

fn sum_type(value: &DataType) -> DataType {
    match value {
        DataType::Decimal(precision, scale) => DataType::Decimal((precision + 10).min(38), *scale),
        _ if value.is_integer() => DataType::BigInt,
        _ => DataType::Double,
    }
}

fn count(carry: &mut Carry, value: &str, frame: Frame) -> String {
    let (local, carried) = carry.aggregate("count", value, frame);
    if frame == Frame::Whole {
        format!("coalesce({carried}, {local})")
    } else {
        format!("({local} + coalesce({carried}, 0))")
    }
}

/// A sum of no values is NULL, not zero.
fn sum(carry: &mut Carry, value: &str, result: &DataType, frame: Frame) -> String {
    let (local, carried) = carry.aggregate("sum", value, frame);
    let carried = if matches!(result, DataType::Decimal(..)) { cast(&carried, result) } else { carried };
    match (frame, result) {
        (Frame::Whole, _) => format!("coalesce({carried}, {local})"),
        (_, DataType::Decimal(..)) => {
            format!("coalesce({}, {local}, {carried})", cast(&format!("{local} + {carried}"), result))
        }
        _ => format!("coalesce({local} + {carried}, {local}, {carried})"),
    }
}

fn extreme(carry: &mut Carry, [aggregate, of_two]: [&str; 2], value: &Value, frame: Frame) -> String {
    let (local, carried) = carry.aggregate(aggregate, &value.name, frame);
    format!("{of_two}({local}, {carried})")
}

fn average(carry: &mut Carry, value: &Value, frame: Frame) -> String {
    let DataType::Decimal(precision, scale) = value.data_type else {
        let value = cast(&value.name, &DataType::Double);
        return format!(
            "{} / nullif({}, 0)",
            sum(carry, &value, &DataType::Double, frame),
            count(carry, &value, frame)
        );
    };
    let total = sum(carry, &value.name, &sum_type(&value.data_type), frame);
    let rows = format!("nullif({}, 0)", count(carry, &value.name, frame));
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
