//! Sums `BIGINT` values across ranges without an overflow that the original window would not have.
//!
//! A range's own sum can overflow where no running total does, as when large values of both signs alternate. In ANSI
//! mode that would raise an error, so the upper and the lower 32 bits of each value are summed separately.
//!
//! ```text
//!                   range 0    range 1
//! value             -2^62      2^62   2^62     range 1's own sum is 2^63, which overflows
//! running total     -2^62      0      2^62
//! value div 2^32    -2^30      2^30   2^30     range 1's sum of upper halves is 2^31, which fits
//! ```
//!
//! Neither half's sum can overflow below two billion rows, which is the most that Spark's own window holds. A decimal
//! would be wide enough too, but adds about twice as much to the CPU.

use crate::expression::{Expression, call};

const HALF_BITS: u32 = 32;
const UNIT: i64 = 1 << HALF_BITS;

/// A function that takes the upper or the lower half of a `BIGINT` value.
pub(super) type Half = fn(Expression) -> Expression;

/// An expression for the whole sum, where `sum_of` gives the sum of one half of the values' bits. Like Spark's `sum`,
/// the expression raises an error exactly where its result does not fit.
pub(super) fn from_halves(sum_of: impl FnMut(Half) -> Expression) -> Expression {
    let halves: [Half; 2] = [|value| value.integral_divide(UNIT), |value| value % UNIT];
    let [upper, lower] = halves.map(sum_of);
    (upper + call("shiftright", [lower.clone(), HALF_BITS.into()])) * UNIT + (lower & (UNIT - 1))
}
