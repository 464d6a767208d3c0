//! What a report keeps of a stage's tasks.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_diagnose::{Finding, TaskState};
use unskew_eventlog::{Application, Metrics, Outcome, Stage, Task};
use unskew_model::quantile::Quantiles;

use crate::report::chart;

/// A chart draws this many of the slowest tasks, as many of the tasks that read the most, and as many of the rest.
const TASKS_TO_DRAW: usize = 400;

#[derive(Serialize, JsonSchema)]
pub struct StageReport {
    pub stage_id: u32,
    pub attempt: u32,
    pub name: String,
    /// When the stage's first task started (`start_ms`) and its last task ended (`end_ms`), in milliseconds since the
    /// epoch.
    pub start_ms: u64,
    pub end_ms: u64,
    pub successful_tasks: usize,
    pub failed_tasks: usize,
    pub summary: Summary,
}

/// The quantiles of the Spark UI's summary table, over a stage's successful tasks.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    pub run_time_ms: Quantiles,
    pub gc_time_ms: Quantiles,
    pub input_bytes: Quantiles,
    pub input_records: Quantiles,
    pub shuffle_read_bytes: Quantiles,
    pub shuffle_read_records: Quantiles,
    pub shuffle_write_bytes: Quantiles,
    pub shuffle_write_records: Quantiles,
    pub memory_spill_bytes: Quantiles,
    pub disk_spill_bytes: Quantiles,
}

pub fn summarize(stage: &Stage) -> StageReport {
    let of = |pick: fn(&Metrics) -> u64| Quantiles::of(stage.successes().map(|task| task.metric(pick)));
    StageReport {
        stage_id: stage.id,
        attempt: stage.attempt,
        name: stage.name.clone(),
        start_ms: stage.tasks.iter().map(|task| task.launch_ms).min().unwrap_or(0),
        end_ms: stage.tasks.iter().map(|task| task.finish_ms.max(task.launch_ms)).max().unwrap_or(0),
        successful_tasks: stage.successes().count(),
        failed_tasks: stage
            .tasks
            .iter()
            .filter(|task| matches!(task.outcome, Outcome::Failed { .. } | Outcome::FetchFailed))
            .count(),
        summary: Summary {
            run_time_ms: of(|m| m.run_ms),
            gc_time_ms: of(|m| m.gc_ms),
            input_bytes: of(|m| m.input_bytes),
            input_records: of(|m| m.input_records),
            shuffle_read_bytes: of(|m| m.shuffle_read_bytes),
            shuffle_read_records: of(|m| m.shuffle_read_records),
            shuffle_write_bytes: of(|m| m.shuffle_write_bytes),
            shuffle_write_records: of(|m| m.shuffle_write_records),
            memory_spill_bytes: of(|m| m.memory_spill_bytes),
            disk_spill_bytes: of(|m| m.disk_spill_bytes),
        },
    }
}

pub fn tasks_to_draw(finding: &Finding, application: &Application) -> Option<chart::DrawnTasks> {
    let (tasks, straggler) = (&application.stages.get(&(finding.stage_id, finding.attempt))?.tasks, &finding.task);
    let all = || 0..tasks.len();
    let read = |task: &Task| match task.index == straggler.index && task.outcome != Outcome::Success {
        // An attempt that never finished reports little of what it had to read, so the finding's estimate is used.
        true => straggler.read_bytes,
        false => task.metric(|metrics| metrics.input_bytes.saturating_add(metrics.shuffle_read_bytes)),
    };
    let start = tasks.iter().map(|task| task.launch_ms).min()?;
    let first = all().find(|at| tasks[*at].id == straggler.id)?;
    let slowest = all().k_largest_by_key(TASKS_TO_DRAW, |at| tasks[*at].run_ms());
    let largest = all().k_largest_by_key(TASKS_TO_DRAW, |at| read(&tasks[*at]));
    let rest = all().step_by(tasks.len().div_ceil(TASKS_TO_DRAW));
    let drawn = |task: &Task| chart::DrawnTask {
        id: task.id,
        executor: application.executors.get(task.executor as usize).map(|(id, _)| id.clone()).unwrap_or_default(),
        start_ms: task.launch_ms - start,
        ms: task.run_ms(),
        read_bytes: read(task),
    };
    Some(chart::DrawnTasks {
        drawn: [first]
            .into_iter()
            .chain(slowest)
            .chain(largest)
            .chain(rest)
            .unique()
            .map(|at| drawn(&tasks[at]))
            .collect(),
        in_stage: tasks.len(),
        first_finished: straggler.state == TaskState::Finished,
    })
}
