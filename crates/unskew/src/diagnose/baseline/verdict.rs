//! Judges how one operator's straggler has changed between the baseline and the later run.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_diagnose::{Cause, Finding, TaskSize, TaskState};

use crate::diagnose::outline::Cost;

/// A slow task on even data must grow by more than this to count as slower, since any busy machine can delay a task by
/// some seconds.
const SLOW_TASK_NOISE_MS: u64 = 10_000;
/// How many times shorter a task with as much data as before must be for its straggler to count as fixed.
const FAR_SHORTER: u64 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    New,
    Worse,
    NotCompared,
    Fixed,
    Better,
    Unchanged,
}

/// What one run shows of an operator: its cost, and its finding if it has one.
#[derive(Clone, Copy)]
pub struct OperatorRun<'a> {
    pub finding: Option<&'a Finding>,
    pub cost: &'a Cost,
}

impl OperatorRun<'_> {
    fn size(self, cause: Cause) -> TaskSize {
        self.finding.map_or(self.cost.largest_task, |finding| finding.task.size).for_cause(cause)
    }

    fn has_failed(self) -> bool {
        self.finding.is_some_and(|finding| finding.task.state == TaskState::Failed)
    }
}

/// Returns the operator's status and the reason for it. `then` is the baseline and `now` the later run. One of the two
/// has a finding or a cure, whose cause is `cause`.
pub fn judge(cause: Cause, then: Option<OperatorRun>, now: Option<OperatorRun>) -> (Status, &'static str) {
    let Some(now) = now else { return (Status::NotCompared, "this run has no such operator, or never got to it") };
    let [before, after] = [then, Some(now)].map(|run| run.map_or(TaskSize::default(), |run| run.size(cause)));
    let is_on_even_data = now.finding.map_or(cause, |finding| finding.cause) == Cause::SlowTask;
    let is_slower = after.is_slower(before) && (!is_on_even_data || after.ms > before.ms + SLOW_TASK_NOISE_MS);
    let (had_straggler, has_straggler) = (then.is_some_and(|then| then.finding.is_some()), now.finding.is_some());
    // If the baseline was stopped, its time says only how long the task lasted, not how long it would have taken.
    let was_stopped = then.is_some_and(|then| !then.cost.is_finished);
    let has_more_data = !is_on_even_data && after.has_more_data(before);
    let is_halved = |measure: fn(TaskSize) -> u64| measure(before) >= 2 * measure(after).max(1);
    let is_shorter =
        before.is_slower(after) || is_halved(|size| size.ms) || (is_halved(|size| size.rows) && after.ms < before.ms);

    match () {
        _ if has_straggler && !had_straggler && (is_slower || has_more_data || now.has_failed()) => {
            (Status::New, "the baseline had no such straggler")
        }
        _ if now.has_failed() && !then.is_some_and(OperatorRun::has_failed) => {
            (Status::Worse, "its slow task now fails")
        }
        _ if is_slower && (!was_stopped || has_more_data) => (Status::Worse, "its longest task has grown"),
        _ if !now.cost.is_finished => (Status::NotCompared, "it did not run to its end"),
        _ if !had_straggler && is_shorter => (Status::Better, "its longest task is clearly shorter"),
        _ if !had_straggler => {
            (Status::Unchanged, "the baseline had no straggler there, and its longest task has not grown beyond noise")
        }
        _ if has_straggler && then.is_some_and(OperatorRun::has_failed) => {
            (Status::Better, "its slow task no longer fails, but is still a straggler")
        }
        _ if has_straggler && is_shorter => (Status::Better, "its straggler is shorter, but still there"),
        _ if has_straggler => (Status::Unchanged, "it has the same straggler"),
        _ if before.has_more_data(after) && after.ms >= before.ms && !was_stopped => {
            (Status::Unchanged, "its largest task has less data, but is no shorter")
        }
        _ if before.has_more_data(after) || before.ms > FAR_SHORTER * after.ms || was_stopped => {
            (Status::Fixed, "it ran to its end without its straggler")
        }
        _ if is_shorter => (Status::Better, "its longest task is shorter, but has as much data"),
        _ => (Status::Unchanged, "no task stands out now, but its longest has about the same time and data"),
    }
}
