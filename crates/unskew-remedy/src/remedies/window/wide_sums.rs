//! A range's own sum can overflow where no running total does, as when large values of both signs take turns. In ANSI
//! mode that would raise an error, so the upper and the lower half of each `BIGINT` are added up apart.
//!
//! Neither half's sum can overflow below two billion rows, which is the most that Spark's own window holds. A decimal
//! would be wide enough too, but adds about twice as much to the CPU.

const HALF_BITS: u32 = 32;
const UNIT: i64 = 1 << HALF_BITS;

/// Makes an expression for one half of a value.
pub(super) type Half = fn(&str) -> String;

/// The whole sum, given that of a half. It raises an error just where its result does not fit, as Spark's does.
pub(super) fn from_halves(sum_of: impl FnMut(Half) -> String) -> String {
    let halves: [Half; 2] = [|value| format!("({value}) div {UNIT}"), |value| format!("({value}) % {UNIT}")];
    let [upper, lower] = halves.map(sum_of);
    format!("({upper} + shiftright({lower}, {HALF_BITS})) * {UNIT} + ({lower} & {})", UNIT - 1)
}
