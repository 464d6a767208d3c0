//! The typed contents of one application's event log: its jobs, stages, tasks and SQL executions.

use std::collections::BTreeMap;
use std::sync::Arc;

use unskew_model::Remark;
use unskew_model::plugin::Report;

use crate::Plan;

/// Spark settings by name. Only the settings that unskew models are kept, so that no credential is ever held.
pub type Settings = Arc<BTreeMap<String, String>>;

#[derive(Debug, Default)]
pub struct Application {
    pub id: Option<String>,
    pub attempt: Option<String>,
    pub name: Option<String>,
    pub spark_version: Option<String>,
    pub start_ms: u64,
    /// The latest time in the log, which is the application's end if it `ended`.
    pub last_event_ms: u64,
    pub ended: bool,
    /// The driver's exit code, which logs give from Spark 4.0. Most launchers leave it at 0, whatever happened.
    pub exit_code: i64,
    pub settings: Settings,
    /// The most executor cores that were alive at once.
    pub peak_cores: usize,
    /// The id and host of each executor, indexed by [`Task::executor`].
    pub executors: Vec<(String, String)>,
    pub jobs: BTreeMap<u32, Job>,
    /// The stages, by stage id and attempt. Stages that were listed but never ran are included, without tasks.
    pub stages: BTreeMap<(u32, u32), Stage>,
    pub executions: BTreeMap<u64, Execution>,
    /// Whether `spark.plugins` names unskew's plug-in.
    pub has_plugin: bool,
    /// The plug-in's reports on skewed shuffles, in the order that they were logged.
    pub plugin_reports: Vec<Report>,
    /// Warnings about what is missing from the log, or could not be read.
    pub warnings: Vec<Remark>,
}

#[derive(Debug, Default)]
pub struct Job {
    pub execution: Option<u64>,
    pub description: Option<String>,
    pub group: Option<String>,
    /// The job's tags, separated by commas.
    pub tags: Option<String>,
    pub call_site: Option<String>,
    /// The path of the Databricks notebook that started the job.
    pub notebook: Option<String>,
    pub settings: Settings,
    pub ending: Option<Ending>,
}

/// How a job or a query ended. The reason for a failure may quote data or credentials, so it is not kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
    /// The log does not say whether the query succeeded, as is the case before Spark 3.4.
    Untold,
}

#[derive(Debug, Default)]
pub struct Stage {
    pub id: u32,
    pub attempt: u32,
    pub name: String,
    pub job: Option<u32>,
    pub planned_tasks: usize,
    pub parents: Vec<u32>,
    /// The id of the RDD that the stage computes. A stage that AQE lists again under a new id has the same RDD.
    pub rdd: Option<u64>,
    /// The names of the stage's RDD operations, such as `groupByKey` or `textFile`.
    pub operations: Vec<String>,
    pub submitted_ms: Option<u64>,
    pub completed_ms: Option<u64>,
    pub failure: Option<String>,
    /// Every attempt of every task, in the order that they ended. Attempts that are still running come last.
    pub tasks: Vec<Task>,
}

impl Stage {
    /// Returns one successful attempt for each task that succeeded, however often the task ran.
    pub fn successes(&self) -> impl Iterator<Item = &Task> + Clone {
        self.tasks.iter().filter(|task| task.outcome == Outcome::Success)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// A second success of the same task, after speculation or a lost executor.
    Repeated,
    Failed {
        reason: Arc<str>,
        out_of_memory: bool,
    },
    /// The task could not fetch its shuffle input, which says nothing about the task's own data.
    FetchFailed,
    Killed,
    /// The log has the task's start but not its end.
    Running,
}

#[derive(Debug, Clone)]
pub struct Task {
    /// The task's TID in Spark's logs. Each attempt has a different TID.
    pub id: u64,
    pub index: u32,
    /// The RDD partition that the task computed, which logs give from Spark 3.3.
    pub partition: Option<u32>,
    pub executor: u32,
    pub launch_ms: u64,
    /// The time at which the task ended. For a running task, the latest time at which it is known to have run.
    pub finish_ms: u64,
    pub outcome: Outcome,
    pub metrics: Option<Metrics>,
    /// The amounts that the task added to SQL metrics, each after its accumulator id.
    pub updates: Box<[(u64, u64)]>,
}

impl Task {
    /// Returns the task's executor run time, or the time since its launch if it reported none.
    pub fn run_ms(&self) -> u64 {
        let reported =
            self.metrics.map(|metrics| metrics.run_ms).filter(|ms| *ms > 0 || self.outcome == Outcome::Success);
        reported.unwrap_or(self.wall_ms())
    }

    pub fn wall_ms(&self) -> u64 {
        self.finish_ms.saturating_sub(self.launch_ms)
    }

    pub fn metric(&self, pick: impl Fn(&Metrics) -> u64) -> u64 {
        self.metrics.as_ref().map_or(0, pick)
    }

    pub fn update(&self, accumulator: Option<u64>) -> u64 {
        self.updates.iter().find(|(id, _)| Some(*id) == accumulator).map_or(0, |(_, value)| *value)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Metrics {
    pub run_ms: u64,
    pub cpu_ms: u64,
    pub gc_ms: u64,
    pub fetch_wait_ms: u64,
    pub input_bytes: u64,
    pub input_records: u64,
    pub shuffle_read_bytes: u64,
    pub shuffle_read_records: u64,
    pub shuffle_write_bytes: u64,
    pub shuffle_write_records: u64,
    pub output_records: u64,
    pub memory_spill_bytes: u64,
    pub disk_spill_bytes: u64,
}

/// One SQL query or DataFrame action.
#[derive(Debug, Default)]
pub struct Execution {
    /// The id of the execution that started this one, which is a command such as a `MERGE` or a `saveAsTable`.
    pub root: Option<u64>,
    /// The job description, which may be the query's SQL text, or else the query's call site.
    pub description: String,
    /// The top two frames of the JVM's stack: the Spark method that was called, and its caller.
    pub call_stack: String,
    pub settings: Settings,
    /// The query's last plan, preceded by any earlier plan that ran a stage which the later plans lack.
    pub plans: Vec<Plan>,
    /// The SQL metrics that the driver set, by accumulator id. An AQE shuffle read has one partition size for each
    /// task, in order.
    pub driver_metrics: BTreeMap<u64, Vec<u64>>,
    /// Whether the query failed because a broadcast was too large for the driver, or for Spark's limits.
    pub failed_to_broadcast: bool,
    pub ending: Option<Ending>,
}
