//! Judges a stage whose shuffle AQE has merged into two or three tasks, as it does on few cores.
//!
//! So few tasks cannot be compared with one another. One task may hold a hot partition and the other all the rest, or
//! one may hold a full share of even partitions and the other what was left over.

use unskew_model::aqe::merged_size;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::node::NodeKind;
use unskew_model::units::over;

use super::StageAnalysis;
use crate::load::TaskLoad;

impl StageAnalysis<'_> {
    /// Whether a task holds a hot partition, in a stage that AQE merged into two or three tasks. `None` for any other
    /// stage, or if the sizes do not tell.
    pub(super) fn holds_hot_partition(&self, load: &TaskLoad) -> Option<bool> {
        let is_few = (2..=3).contains(&self.busy.len()) && self.busy.iter().all(TaskLoad::finished);
        let (exchange, _) = is_few.then(|| self.view.hot_input(load))??;
        if !matches!(exchange.reader_kind(), NodeKind::ShuffleRead { is_coalesced: true, is_split: false, .. }) {
            return None;
        }
        let read = self.busy.iter().map(|peer| peer.shuffled.bytes).sum::<u64>();
        let share = merged_size(read, &self.view.conf, self.view.cluster().cores).target;
        let mean = read / exchange.shuffle().partitions as u64;
        // AQE merges partitions up to a target size, give or take the last small ones. Only a single partition makes a
        // larger task.
        let is_one_partition =
            load.shuffled.bytes > share + 2 * mean && over(load.shuffled.bytes, mean) > REWRITE_RATIO;
        // AQE merges by bytes, and the rows of one key compress well, so a hot key may show only in the rows.
        let more_rows = over(load.shuffled.records, self.peer_median(load, |peer| peer.shuffled.records)?);
        let more_bytes = over(load.shuffled.bytes, self.peer_median(load, |peer| peer.shuffled.bytes)?);
        let is_plain_share = load.shuffled.bytes <= share + 2 * mean;
        match () {
            _ if is_one_partition || (more_rows > 2.0 && more_rows > 1.5 * more_bytes) => Some(true),
            // With few partitions, a hot partition may be over the target size and yet under five times the mean, so a
            // task over the target size gets no verdict.
            _ => is_plain_share.then_some(false),
        }
    }
}
