//! Measures how long each task of a stage ran, and how much it had to read.

use itertools::Itertools;
use unskew_eventlog::{Outcome, Stage, Task};
use unskew_model::quantile::median;

/// The time that one task of a stage took, and what it had to read. The figures are those of the attempt that
/// succeeded, or else of the longest attempt.
#[derive(Clone, Copy)]
pub struct TaskLoad<'a> {
    pub task: &'a Task,
    pub ms: u64,
    pub shuffled: Amount,
    pub scanned: Amount,
}

/// An amount of data that a task read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub records: u64,
}

impl TaskLoad<'_> {
    pub fn is_empty(&self) -> bool {
        self.shuffled == Amount::default() && self.scanned.records == 0
    }

    pub fn records(&self) -> u64 {
        self.shuffled.records + self.scanned.records
    }

    pub fn cpu_ms(&self) -> u64 {
        self.task.metric(|m| m.cpu_ms)
    }

    /// Whether the task used the JVM's CPU for at least half of its time, rather than waiting for a disk, the network
    /// or Python.
    pub fn is_computing(&self) -> bool {
        self.cpu_ms() >= self.ms / 2
    }

    pub fn finished(&self) -> bool {
        self.task.outcome == Outcome::Success
    }
}

pub fn loads<'a>(stage: &'a Stage, parents: &[&Stage]) -> Vec<TaskLoad<'a>> {
    let load = |task: &'a Task| TaskLoad {
        task,
        ms: task.run_ms(),
        shuffled: Amount {
            bytes: task.metric(|m| m.shuffle_read_bytes),
            records: task.metric(|m| m.shuffle_read_records),
        },
        scanned: Amount { bytes: task.metric(|m| m.input_bytes), records: task.metric(|m| m.input_records) },
    };
    let mut loads = stage.successes().map(load).collect_vec();
    if loads.len() == stage.tasks.len() {
        return loads;
    }
    let done: std::collections::HashSet<u32> = loads.iter().map(|load| load.task.index).collect();
    let unfinished =
        stage.tasks.iter().filter(|task| !done.contains(&task.index) && task.outcome != Outcome::FetchFailed);
    let mut unfinished = unfinished
        .sorted_by_key(|task| std::cmp::Reverse(task.run_ms()))
        .unique_by(|task| task.index)
        .map(load)
        .collect_vec();
    // A task that never finished reports little or nothing, so its share is taken to be what the other tasks left
    // unread.
    let others = stage.planned_tasks.saturating_sub(loads.len() + 1);
    if let Some(longest) = unfinished.first_mut().filter(|_| stage.attempt == 0 && loads.len() >= others) {
        let unread = |written: fn(&unskew_eventlog::Metrics) -> u64, read: fn(&TaskLoad) -> u64| {
            let total: u64 =
                parents.iter().flat_map(|parent| parent.successes()).map(|task| task.metric(written)).sum();
            let read = loads.iter().map(read);
            total.saturating_sub(read.clone().sum::<u64>() + others as u64 * median(read))
        };
        let Amount { bytes, records } = &mut longest.shuffled;
        *bytes = unread(|m| m.shuffle_write_bytes, |load| load.shuffled.bytes).max(*bytes);
        *records = unread(|m| m.shuffle_write_records, |load| load.shuffled.records).max(*records);
    }
    loads.extend(unfinished);
    loads
}
