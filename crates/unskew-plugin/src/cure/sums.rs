//! Keeps a cure from making a sum after a window overflow. Spark promises no order of adding, but a job with very large
//! numbers may avoid an overflow only because its rows come in the window's order.

use super::branch::Branch;
use crate::evidence::SumAfterWindow;
use crate::refusal::Refusal;

impl SumAfterWindow {
    /// Whether a piece's sum could overflow although the total does not. That takes numbers of both signs, and a sum
    /// that notices overflow: a sum that wraps around gives the same result in any order.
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
