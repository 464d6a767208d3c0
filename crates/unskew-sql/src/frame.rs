//! The frame of a window function.

use crate::expr::Interval;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Whether the frame is a `ROWS` frame, rather than a `RANGE` frame.
    pub counts_rows: bool,
    pub first: FrameBound,
    pub last: FrameBound,
    /// The frame's clause, as the user wrote it.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameBound {
    Unbounded,
    CurrentRow,
    /// A whole-number distance from the current row, which is negative for `PRECEDING`.
    Offset(i64),
    /// An interval from the current row, which is negative for `PRECEDING`.
    Interval(Interval),
    /// A distance that is neither a whole number nor a modelled interval, such as a fraction.
    Other,
}

impl Frame {
    pub fn is_whole_partition(&self) -> bool {
        self.first == FrameBound::Unbounded && self.last == FrameBound::Unbounded
    }
}
