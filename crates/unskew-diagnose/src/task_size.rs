//! Measures how large a task is, and decides whether two tasks differ by more than noise.
//!
//! A task's data is the same in every run of a job, while its time varies with the machine, and with warm-up. So a
//! small change in time counts only if the data changed with it, while a large change always counts.

use unskew_eventlog::Metric;

use crate::Cause;
use crate::load::TaskLoad;
use crate::stage::StageView;

/// The factor by which a task's rows must grow to count as more data. With more data, the same factor in its duration
/// counts as slower.
const GROWTH_FACTOR: f64 = 1.25;
/// The extra time that a task with more data must take to count as slower.
const NOISE_MS: u64 = 1_000;
/// The factor by which a task's bytes must grow to count as more data. On the same data, a task counts as slower if
/// both its duration and its CPU time grow by this factor.
const LARGE_GROWTH_FACTOR: f64 = 1.5;
/// The factor by which the duration alone must grow for a task with the same data to count as slower.
const SAME_DATA_SLOWDOWN_FACTOR: f64 = 2.0;
/// The extra time that a task with the same data must take to count as slower.
const NOISE_ON_SAME_DATA_MS: u64 = 3_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskSize {
    pub ms: u64,
    pub cpu_ms: u64,
    /// The records that the task read, from shuffles and tables together.
    pub rows: u64,
    pub bytes: u64,
    /// The most rows that any one of the task's operators produced.
    pub output_rows: u64,
}

fn exceeds(more: u64, less: u64, factor: f64) -> bool {
    more as f64 > less as f64 * factor
}

impl TaskSize {
    pub(crate) fn of(view: &StageView, load: &TaskLoad) -> Self {
        let made = view.running.iter().map(|node| load.task.update(node.metric(Metric::OutputRows)));
        Self {
            ms: load.ms,
            cpu_ms: load.cpu_ms(),
            rows: load.records(),
            output_rows: made.max().unwrap_or(0),
            bytes: load.shuffled.bytes + load.scanned.bytes,
        }
    }

    /// Applies a summary, such as a median, to each measure of several tasks.
    pub fn summary(all: &[Self], summarize: impl Fn(Vec<u64>) -> u64) -> Self {
        let of = |measure: fn(&Self) -> u64| summarize(all.iter().map(measure).collect());
        Self {
            ms: of(|task| task.ms),
            cpu_ms: of(|task| task.cpu_ms),
            rows: of(|task| task.rows),
            bytes: of(|task| task.bytes),
            output_rows: of(|task| task.output_rows),
        }
    }

    /// The largest value of each measure among the tasks.
    pub fn largest(all: &[Self]) -> Self {
        Self::summary(all, |values| values.into_iter().max().unwrap_or(0))
    }

    /// Keeps only the measures of data that make a task slow for this cause. A cure may well change the other measures.
    pub fn for_cause(self, cause: Cause) -> Self {
        match cause {
            Cause::JoinExplosion => Self { rows: self.output_rows, bytes: 0, ..self },
            Cause::LargeRow => Self { rows: self.output_rows.max(self.rows), ..self },
            Cause::InputSkew | Cause::SlowTask if self.rows > 0 => Self { bytes: 0, ..self },
            _ => self,
        }
    }

    /// Whether this task has clearly more data than `other`. Bytes also vary with compression, so they count only if
    /// the rows are not clearly fewer.
    pub fn has_more_data(self, other: Self) -> bool {
        exceeds(self.rows, other.rows, GROWTH_FACTOR)
            || (exceeds(self.bytes, other.bytes, LARGE_GROWTH_FACTOR) && !exceeds(other.rows, self.rows, GROWTH_FACTOR))
    }

    pub fn is_slower(self, other: Self) -> bool {
        let is_longer = |factor: f64, by_ms: u64| exceeds(self.ms, other.ms, factor) && self.ms > other.ms + by_ms;
        let factor = if exceeds(self.cpu_ms, other.cpu_ms, LARGE_GROWTH_FACTOR) {
            LARGE_GROWTH_FACTOR
        } else {
            SAME_DATA_SLOWDOWN_FACTOR
        };
        (self.has_more_data(other) && is_longer(GROWTH_FACTOR, NOISE_MS)) || is_longer(factor, NOISE_ON_SAME_DATA_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(ms: u64, cpu_ms: u64, rows: u64) -> TaskSize {
        TaskSize { ms, cpu_ms, rows, bytes: rows * 10, output_rows: rows }
    }

    #[test]
    fn time_alone_must_change_by_much() {
        assert!(!task(3_100, 3_000, 1_000).is_slower(task(2_100, 2_000, 1_000)));
        assert!(!task(3_900, 3_000, 1_000).is_slower(task(1_000, 900, 1_000)));
        assert!(!task(30_000, 16_500, 1_000).is_slower(task(17_000, 16_000, 1_000)));
        assert!(task(30_000, 29_000, 1_000).is_slower(task(17_000, 16_000, 1_000)));
        assert!(task(35_000, 16_500, 1_000).is_slower(task(17_000, 16_000, 1_000)));
    }

    #[test]
    fn with_more_data_a_second_is_enough() {
        assert!(task(3_200, 3_000, 2_000).is_slower(task(2_100, 2_000, 1_000)));
        assert!(!task(2_500, 2_400, 2_000).is_slower(task(2_100, 2_000, 1_000)));
    }
}
