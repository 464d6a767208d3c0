//! Allows for warm-up, in which an executor's first tasks load classes, compile code, start Python workers and open
//! connections.

use super::StageAnalysis;
use crate::load::TaskLoad;

/// The most time that warm-up may add to the very first tasks of an executor.
const EXECUTOR_WARM_UP_MS: u64 = 30_000;
/// The most time that warm-up may add to an executor's first tasks in a later stage.
const STAGE_WARM_UP_MS: u64 = 10_000;
/// A slow pace in rows per millisecond, which limits the time that data explains for a cold task without peers.
const SLOW_ROWS_IN_A_MS: u64 = 50;

impl StageAnalysis<'_> {
    /// Whether warm-up could explain all the time that a task took beyond its peers' median.
    pub(super) fn is_warming_up(&self, load: &TaskLoad) -> bool {
        let here = self.busy.iter().filter(|peer| peer.task.executor == load.task.executor);
        let is_first_of_stage = here.into_iter().all(|peer| peer.task.finish_ms > load.task.launch_ms);
        let allowance = if self.view.index.is_cold(load.task) { EXECUTOR_WARM_UP_MS } else { STAGE_WARM_UP_MS };
        is_first_of_stage
            && load.finished()
            && load.ms < self.peer_median(load, |peer| peer.ms).unwrap_or(0) + allowance
    }

    /// A task's time without warm-up. For a cold task, that is no more than its data explains at the pace of its peers,
    /// or at a slow pace if it has no peers.
    pub(super) fn warm_ms(&self, load: &TaskLoad) -> u64 {
        if !self.view.index.is_cold(load.task) || !self.is_warming_up(load) {
            return load.ms;
        }
        if self.view.loads.len() == 1 {
            return load.ms.min(load.records() / SLOW_ROWS_IN_A_MS);
        }
        self.explained_ms(load)
    }
}
