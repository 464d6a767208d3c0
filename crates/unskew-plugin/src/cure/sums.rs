//! Sums after a window. Spark adds in no set order, but a job with very large numbers may get by on the window's.

use schemars::JsonSchema;
use serde::Deserialize;

use super::branch::Branch;
use crate::lineage::Function;
use crate::refusal::Refusal;

/// An aggregate's sum of whole numbers, with the least and the most that they are seen to be.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SumAfterWindow {
    pub function: Function,
    pub least: i64,
    pub most: i64,
}

impl SumAfterWindow {
    /// Numbers of one sign overflow in a piece only if their total does. A sum that wraps around ends the same in any order.
    fn may_overflow_in_pieces(&self, rows: u64, ansi: bool) -> bool {
        let notices_overflow = self.function.may_raise(ansi) || self.function.name == "try_sum";
        let largest = self.least.unsigned_abs().max(self.most.unsigned_abs());
        notices_overflow && self.least < 0 && self.most > 0 && largest.saturating_mul(rows) > i64::MAX.unsigned_abs()
    }
}

impl Branch<'_> {
    pub(super) fn require_sums_that_fit(&self) -> Result<(), Refusal> {
        let rows = self.path().map(|node| self.most_rows(node)).max().unwrap_or(0);
        let may_overflow = |sum: &SumAfterWindow| sum.may_overflow_in_pieces(rows, self.context.session.is_ansi());
        if self.context.evidence.sums.iter().any(may_overflow) { Err(Refusal::SumOverflow) } else { Ok(()) }
    }
}
