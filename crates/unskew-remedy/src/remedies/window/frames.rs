//! Describes a window's frame by how far it reaches from the current row, which decides what a range needs of the
//! others.

use unskew_model::DataType;
use unskew_model::value::Value;
use unskew_sql::expr::Interval;
use unskew_sql::frame::{Frame, FrameBound};

use crate::expression::{WindowFrame, frame_bound};
use crate::{Decline, Result};

/// The largest offset of a `lag`, a `lead` or a `ROWS` frame, as a range replicates that many rows to each other range.
pub const MAX_OFFSET: i64 = 10_000;

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = 24 * HOUR;

/// A window frame, with Spark's default filled in. Each end is a distance from the current row, or `None` if unbounded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FrameExtent {
    pub counts_rows: bool,
    /// The frame's start, which is negative for `PRECEDING`. For `RANGE` it is in the sort key's own unit: days for a
    /// date, microseconds for a time.
    pub first: Option<i64>,
    pub last: Option<i64>,
    /// How much further than `first` and `last` a `RANGE` frame may reach, as a day or a month has no fixed length.
    pub slack: i64,
    pub text: String,
}

/// The kinds of frame with an unbounded end. Apart from the current row's own range, such a frame holds each range
/// either whole or not at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    UpToRow,
    UpToPeers,
    BeforeRow,
    Whole,
    FromRow,
    FromPeers,
    AfterRow,
}

impl FrameExtent {
    /// Reads a frame, or declines it. `key` is the type of the first sort key, if the window has an order.
    pub fn of(frame: Option<&Frame>, key: Option<&DataType>) -> Result<Self> {
        let Some(frame) = frame else {
            return Ok(Self { counts_rows: false, first: None, last: key.map(|_| 0), slack: 0, text: String::new() });
        };
        let unknown = || Decline::NoRanges(format!("the frame {}", frame.text));
        let mut slack = 0;
        let mut end = |bound: FrameBound| match (bound, key) {
            (FrameBound::Unbounded, _) => Ok(None),
            (FrameBound::CurrentRow, Some(_)) => Ok(Some(0)),
            (FrameBound::Offset(rows), Some(_)) if frame.counts_rows => match rows.abs() <= MAX_OFFSET {
                true => Ok(Some(rows)),
                false => Err(Decline::Offset(format!("the frame {}", frame.text))),
            },
            (bound, Some(key)) if !frame.counts_rows => {
                let (distance, doubt) = distance(bound, key).ok_or_else(unknown)?;
                slack = doubt.max(slack);
                Ok(Some(distance))
            }
            _ => Err(unknown()),
        };
        let (first, last) = (end(frame.first)?, end(frame.last)?);
        Ok(Self { counts_rows: frame.counts_rows, first, last, slack, text: frame.text.clone() })
    }

    /// The frame's kind, or `None` if the frame may hold only some rows of another range.
    pub fn frame_kind(&self) -> Option<FrameKind> {
        Some(match (self.counts_rows, self.first, self.last) {
            (_, None, None) => FrameKind::Whole,
            (true, None, Some(0)) => FrameKind::UpToRow,
            (true, None, Some(-1)) => FrameKind::BeforeRow,
            (true, Some(0), None) => FrameKind::FromRow,
            (true, Some(1), None) => FrameKind::AfterRow,
            (false, None, Some(0)) => FrameKind::UpToPeers,
            (false, Some(0), None) => FrameKind::FromPeers,
            _ => return None,
        })
    }

    pub fn as_written(&self) -> WindowFrame {
        if self.text.is_empty() { WindowFrame::Default } else { WindowFrame::Written(self.text.clone()) }
    }

    /// Whether the order of rows that tie decides which are in the frame.
    pub fn splits_ties(&self) -> bool {
        self.counts_rows && self.frame_kind() != Some(FrameKind::Whole)
    }
}

impl FrameKind {
    /// Whether the frame runs from the current row to `UNBOUNDED FOLLOWING`. Spark computes such a frame anew for each
    /// row, so the recipe runs its mirror image over the reversed order.
    pub fn is_mirrored(self) -> bool {
        matches!(self, Self::FromRow | Self::FromPeers | Self::AfterRow)
    }
}

/// A `RANGE` frame's end in the unit of its sort key, and how much further that end may lie.
///
/// With ANSI mode off, Spark wraps a frame's bound that overflows its type, and Spark's results are then meaningless.
/// The rewrite does not reproduce those results.
fn distance(bound: FrameBound, key: &DataType) -> Option<(i64, i64)> {
    let is_time = key.is_temporal() && *key != DataType::Date;
    Some(match bound {
        FrameBound::Offset(days) if *key == DataType::Date => (i32::try_from(days).ok()?.into(), 0),
        // Spark casts the distance to the key's type, which may wrap it.
        FrameBound::Offset(number) if key.is_numeric() => {
            Value::parse(&number.checked_abs()?.to_string(), key).map(|_| (number, 0))?
        }
        FrameBound::Interval(Interval::Months(months)) if *key == DataType::Date => (i64::from(months) * 31, 0),
        FrameBound::Interval(Interval::Days(days)) if *key == DataType::Date => (days.into(), 0),
        // Adding months may move the last four days of a month onto one day, which puts the frames' ends out of order.
        // Spark then keeps the furthest end so far.
        FrameBound::Interval(Interval::Months(months)) if is_time => {
            (i64::from(months).checked_mul(31 * DAY)?, 5 * DAY)
        }
        FrameBound::Interval(Interval::Days(days)) if is_time => (i64::from(days).checked_mul(DAY)?, 3 * HOUR),
        FrameBound::Interval(Interval::Microseconds(span)) if is_time => {
            (span, if span.abs() < DAY { 0 } else { 3 * HOUR })
        }
        _ => return None,
    })
}

/// What to write in place of a frame to `UNBOUNDED FOLLOWING`, for which Spark reads the rest of the partition again
/// at each row.
pub fn mirror_advice(function: &str, frame: &Frame) -> Option<String> {
    let last = match (frame.first, frame.last) {
        (FrameBound::CurrentRow, FrameBound::Unbounded) => frame_bound(0),
        (FrameBound::Offset(offset), FrameBound::Unbounded) => frame_bound(offset.saturating_neg()),
        (FrameBound::Interval(_) | FrameBound::Other, FrameBound::Unbounded) => {
            "the same distance the other way".into()
        }
        _ => return None,
    };
    let change = match function {
        "first" | "first_value" => ", with last() in its place",
        "last" | "last_value" => ", with first() in its place",
        "collect_list" | "array_agg" => ", inside reverse()",
        // `nth_value` counts from the frame's start, and no function counts from the frame's end, so the call has no
        // mirror image.
        "nth_value" => return None,
        _ => "",
    };
    let unit = if frame.counts_rows { "ROWS" } else { "RANGE" };
    Some(format!(
        "{function}() over {} takes time with the square of a key's rows. Its mirror image is linear: reverse ORDER BY, \
        NULLS FIRST or LAST too, and write {unit} BETWEEN UNBOUNDED PRECEDING AND {last}{change}",
        frame.text
    ))
}
