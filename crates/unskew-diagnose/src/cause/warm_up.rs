//! Warm-up: an executor's first tasks load classes, compile code, start Python workers and open connections.

use super::Case;
use crate::load::Load;

/// What the first tasks of an executor's life may lose, and the first of a later stage.
const OF_AN_EXECUTOR_MS: u64 = 30_000;
const OF_A_STAGE_MS: u64 = 10_000;
const SLOW_ROWS_IN_A_MS: u64 = 50;

impl Case<'_> {
    /// Whether warm-up could be all of a task's time beyond its peers'.
    pub(super) fn is_warming_up(&self, load: &Load) -> bool {
        let here = self.busy.iter().filter(|peer| peer.task.executor == load.task.executor);
        let is_first_of_stage = here.into_iter().all(|peer| peer.task.finish_ms > load.task.launch_ms);
        let allowance = if self.view.index.is_cold(load.task) { OF_AN_EXECUTOR_MS } else { OF_A_STAGE_MS };
        is_first_of_stage && load.finished() && load.ms < self.usual(load, |peer| peer.ms).unwrap_or(0) + allowance
    }

    /// A cold task's time, but no more than its data explains at the pace of its peers, or without any at a slow one.
    pub(super) fn warm_ms(&self, load: &Load) -> u64 {
        if !self.view.index.is_cold(load.task) || !self.is_warming_up(load) {
            return load.ms;
        }
        if self.view.loads.len() == 1 {
            return load.ms.min(load.records() / SLOW_ROWS_IN_A_MS);
        }
        self.explained_ms(load)
    }
}
