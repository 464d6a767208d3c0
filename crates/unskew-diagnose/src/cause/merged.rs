//! A shuffle that AQE has merged into two or three tasks, as it does on few cores.
//!
//! Those tasks are no measure of one another: one may hold a hot partition and the other all the rest, or one a full
//! share of even partitions and the other what was left over.

use unskew_model::aqe::merged_size;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::node::NodeKind;
use unskew_model::units::over;

use super::StageAnalysis;
use crate::load::TaskLoad;

impl StageAnalysis<'_> {
    /// `None` unless the stage is such a one.
    pub(super) fn holds_hot_partition(&self, load: &TaskLoad) -> Option<bool> {
        let is_few = (2..=3).contains(&self.busy.len()) && self.busy.iter().all(TaskLoad::finished);
        let (exchange, _) = is_few.then(|| self.view.hot_input(load))??;
        if !matches!(exchange.reader_kind(), NodeKind::ShuffleRead { is_coalesced: true, is_split: false, .. }) {
            return None;
        }
        let read = self.busy.iter().map(|peer| peer.shuffled.bytes).sum::<u64>();
        let share = merged_size(read, &self.view.conf, self.view.cluster().cores).target;
        let mean = read / exchange.shuffle().partitions as u64;
        // AQE merges up to a share, give or take the last small partitions. Only a single partition is larger.
        let is_one_partition =
            load.shuffled.bytes > share + 2 * mean && over(load.shuffled.bytes, mean) > REWRITE_RATIO;
        // It goes by bytes, and the rows of one key compress well.
        let more_rows = over(load.shuffled.records, self.peer_median(load, |peer| peer.shuffled.records)?);
        let more_bytes = over(load.shuffled.bytes, self.peer_median(load, |peer| peer.shuffled.bytes)?);
        let is_plain_share = load.shuffled.bytes <= share + 2 * mean;
        match () {
            _ if is_one_partition || (more_rows > 2.0 && more_rows > 1.5 * more_bytes) => Some(true),
            // With few partitions, one may be over its share and not five times the mean.
            _ => is_plain_share.then_some(false),
        }
    }
}
