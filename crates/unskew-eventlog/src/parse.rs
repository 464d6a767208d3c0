//! Parses one line of a log into an event. A line is parsed without any other, so any thread may parse it.

use std::collections::BTreeMap;

use serde::Deserialize;
use unskew_model::plugin;

use crate::events::*;
use crate::task_event::{self, Updates};
use crate::{Ending, Job, Metrics, Outcome, Plan, Stage, Task};

pub type SettingValues = BTreeMap<String, String>;

pub enum Event {
    TaskStart(TaskUpdate),
    TaskEnd(TaskUpdate),
    /// The id of a task whose end event records no new attempt, because its reason is `Resubmitted` or missing.
    TaskDropped(u64),
    /// A stage was submitted or completed. The `Stage` has no tasks and no job yet.
    Stage(Box<Stage>),
    Job(Box<JobUpdate>),
    JobEnd {
        id: u32,
        time_ms: u64,
        ending: Ending,
    },
    ExecutionEnd {
        id: u64,
        ending: Ending,
        failed_to_broadcast: bool,
    },
    Environment {
        settings: SettingValues,
        has_plugin: bool,
    },
    /// A report from unskew's plug-in, or `None` if a newer plug-in wrote it.
    Plugin(Option<Box<plugin::Report>>),
    Plan(Box<PlanUpdate>),
    DriverMetrics(DriverUpdates),
    Lifecycle(LifecycleKind, Box<Lifecycle>),
    Other,
}

pub enum LifecycleKind {
    ApplicationStart,
    ApplicationEnd,
    ExecutorAdded,
    ExecutorRemoved,
    /// An event that only gives the time, or Spark's version.
    Other,
}

pub struct TaskUpdate {
    pub stage: (u32, u32),
    pub executor: String,
    pub host: String,
    /// The task, whose `executor` is 0 until the builder has numbered the executor.
    pub task: Task,
}

pub struct JobUpdate {
    pub id: u32,
    /// The job, whose `settings` are empty until the builder has filled them in.
    pub job: Job,
    pub settings: SettingValues,
    pub stages: Vec<Stage>,
}

/// The contents of a SQL execution's start or of an update by AQE. A start has all the fields, and an update has only
/// `execution` and `plan`.
pub struct PlanUpdate {
    pub execution: u64,
    pub root: Option<u64>,
    pub description: Option<String>,
    pub call_stack: Option<String>,
    pub settings: Option<SettingValues>,
    pub plan: Option<Plan>,
}

/// Parses one line of a log. Returns `None` for a blank line.
pub fn line(line: &[u8]) -> serde_json::Result<Option<Event>> {
    let line = line.trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    match event_name(line).filter(|_| line.ends_with(b"}")) {
        Some(name) => event(name, line),
        None => event(&serde_json::from_slice::<Typed>(line)?.event.0, line),
    }
    .map(Some)
}

/// Returns the event's name if it starts the line. Spark writes the name first, so most events can be skipped without
/// being parsed.
fn event_name(line: &[u8]) -> Option<&str> {
    let rest = line.strip_prefix(br#"{"Event":"#)?.trim_ascii_start().strip_prefix(b"\"")?;
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

fn event(name: &str, line: &[u8]) -> serde_json::Result<Event> {
    let lifecycle = |kind| serde_json::from_slice(line).map(|event| Event::Lifecycle(kind, event));
    Ok(match name.strip_prefix("org.apache.spark.sql.execution.ui.").unwrap_or(name) {
        "SparkListenerTaskStart" => Event::TaskStart(task(task_event::start(line)?, Updates::default())),
        "SparkListenerTaskEnd" => match task_event::end(line)? {
            // `Resubmitted` is a second end for a task that had succeeded.
            (end, _) if end.end.as_ref().is_none_or(|end| end.reason.0 == "Resubmitted") => {
                Event::TaskDropped(end.info.id)
            }
            (end, updates) => Event::TaskEnd(task(end, updates)),
        },
        "SparkListenerStageSubmitted" | "SparkListenerStageCompleted" => {
            Event::Stage(Box::new(stage(serde_json::from_slice::<StageEvent>(line)?.info)))
        }
        "SparkListenerJobStart" => Event::Job(Box::new(job(serde_json::from_slice(line)?))),
        "SparkListenerJobEnd" => {
            let JobEnd { id, time, result } = serde_json::from_slice(line)?;
            Event::JobEnd { id, time_ms: time.0, ending: job_ending(result) }
        }
        "SparkListenerSQLExecutionEnd" => {
            let end: SqlEnd = serde_json::from_slice(line)?;
            let ending = match end.error_message.as_deref() {
                None => Ending::Untold,
                Some("") => Ending::Succeeded,
                Some(_) => Ending::Failed,
            };
            let signs = ["Not enough memory to build and broadcast", "Cannot broadcast the table"];
            let failed_to_broadcast =
                end.error_message.is_some_and(|text| signs.iter().any(|sign| text.contains(sign)));
            Event::ExecutionEnd { id: end.execution_id, ending, failed_to_broadcast }
        }
        "SparkListenerEnvironmentUpdate" => {
            let properties = serde_json::from_slice::<Environment>(line)?.properties;
            let plugins = property(&properties, "spark.plugins").unwrap_or_default();
            Event::Environment { settings: settings(&properties), has_plugin: plugins.contains(plugin::CLASS) }
        }
        plugin::EVENT => {
            let event: PluginEvent = serde_json::from_slice(line)?;
            let report = (event.version <= plugin::VERSION).then(|| serde_json::from_str(event.report.get()));
            Event::Plugin(report.transpose()?)
        }
        "SparkListenerSQLExecutionStart" | "SparkListenerSQLAdaptiveExecutionUpdate" => {
            let mut json = serde_json::Deserializer::from_slice(line);
            json.disable_recursion_limit();
            Event::Plan(Box::new(plan(SqlPlan::deserialize(&mut json)?)))
        }
        "SparkListenerDriverAccumUpdates" => Event::DriverMetrics(serde_json::from_slice(line)?),
        "SparkListenerApplicationStart" => lifecycle(LifecycleKind::ApplicationStart)?,
        "SparkListenerApplicationEnd" => lifecycle(LifecycleKind::ApplicationEnd)?,
        "SparkListenerExecutorAdded" => lifecycle(LifecycleKind::ExecutorAdded)?,
        "SparkListenerExecutorRemoved" => lifecycle(LifecycleKind::ExecutorRemoved)?,
        "SparkListenerLogStart" | "DBCEventLoggingListenerMetadata" => lifecycle(LifecycleKind::Other)?,
        _ => Event::Other,
    })
}

fn property(properties: &Properties, name: &str) -> Option<String> {
    properties.get(&Text(name.into()))?.as_ref().map(|value| value.0.to_string())
}

fn settings(properties: &Properties) -> SettingValues {
    unskew_model::conf::modelled().filter_map(|name| Some((name.to_owned(), property(properties, name)?))).collect()
}

fn job(start: JobStart) -> JobUpdate {
    let properties = start.properties.unwrap_or_default();
    let get = |name| property(&properties, name).filter(|value| !value.is_empty());
    let job = Job {
        execution: get("spark.sql.execution.id").and_then(|id| id.parse().ok()),
        description: get("spark.job.description"),
        group: get("spark.jobGroup.id"),
        tags: get("spark.job.tags"),
        call_site: get("callSite.short"),
        notebook: get("spark.databricks.notebook.path"),
        ..Job::default()
    };
    let stages = start.stages.into_iter().map(stage).collect();
    JobUpdate { id: start.id, job, settings: settings(&properties), stages }
}

fn job_ending(result: JobResult) -> Ending {
    let message = result.exception.and_then(|exception| exception.message).unwrap_or_default();
    // A cancelled job's message starts like `Job 3 cancelled because ...`, or in Spark 4 with the error class and then
    // those words.
    let is_cancelled = message.split_whitespace().take(4).any(|word| word == "cancelled");
    match &*result.name {
        "JobSucceeded" => Ending::Succeeded,
        _ if is_cancelled => Ending::Cancelled,
        _ => Ending::Failed,
    }
}

fn plan(event: SqlPlan) -> PlanUpdate {
    let explained = event.physical_plan_description.unwrap_or_default();
    PlanUpdate {
        execution: event.execution_id,
        root: event.root_execution_id.and_then(|id| id.try_into().ok()),
        description: event.description,
        call_stack: event.details.map(|stack| stack.0.lines().take(2).map(first_line).collect::<Vec<_>>().join("\n")),
        settings: event.modified_configs.as_ref().map(settings),
        plan: event.spark_plan_info.map(|plan| plan.with_description(&explained.0)),
    }
}

fn stage(info: StageInfo) -> Stage {
    let mut operations: Vec<String> = info.rdds.iter().flat_map(operations).collect();
    operations.sort();
    operations.dedup();
    Stage {
        id: info.id,
        attempt: info.attempt,
        name: info.name,
        planned_tasks: info.tasks as usize,
        parents: info.parents,
        rdd: info.rdds.iter().map(|rdd| rdd.id).max(),
        operations,
        submitted_ms: info.submitted.map(|time| time.0),
        completed_ms: info.completed.map(|time| time.0),
        failure: info.failure.as_deref().map(first_line),
        ..Stage::default()
    }
}

/// Returns the names of the operations that made an RDD, from its scope and its call site. The scope names what the JVM
/// ran, and for PySpark only the call site names what the user called.
fn operations(rdd: &RddInfo) -> impl Iterator<Item = String> {
    let scope = rdd.scope.as_ref().and_then(|json| serde_json::from_str::<Scope>(&json.0).ok());
    let called = rdd.call_site.as_ref().and_then(|site| site.0.split_once(" at ")).map(|(call, _)| call.to_owned());
    scope.map(|scope| scope.name).into_iter().chain(called)
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

fn task(event: TaskEvent, updates: Updates) -> TaskUpdate {
    let info = event.info;
    let task = Task {
        id: info.id,
        index: info.index,
        partition: info.partition.and_then(|partition| partition.try_into().ok()),
        executor: 0,
        launch_ms: info.launched.0,
        finish_ms: info.finished.0,
        outcome: event.end.as_ref().map_or(Outcome::Running, outcome),
        metrics: event.metrics.as_ref().map(metrics),
        updates,
    };
    let stage = (event.stage, event.stage_attempt.0 as u32);
    TaskUpdate { stage, executor: info.executor.0.into(), host: info.host.0.into(), task }
}

fn outcome(end: &EndReason) -> Outcome {
    match &*end.reason.0 {
        "Success" => Outcome::Success,
        "FetchFailed" => Outcome::FetchFailed,
        "TaskKilled" | "TaskCommitDenied" => Outcome::Killed,
        other => {
            let text =
                format!("{}: {}", end.class.as_deref().unwrap_or(other), end.description.as_deref().unwrap_or(""));
            let signs = ["OutOfMemory", "MemoryError", "OOM", "memory limit", "code 52", "code 137", "code is 137"];
            let out_of_memory = signs.iter().any(|sign| text.contains(sign));
            // An exception's message may quote data or credentials, so only its class is kept.
            Outcome::Failed { reason: first_line(end.class.as_deref().unwrap_or(other)).into(), out_of_memory }
        }
    }
}

fn metrics(raw: &TaskMetrics) -> Metrics {
    Metrics {
        run_ms: raw.run_ms.0,
        cpu_ms: raw.cpu_ns.0 / 1_000_000,
        gc_ms: raw.gc_ms.0,
        fetch_wait_ms: raw.shuffle_read.wait_ms.0,
        input_bytes: raw.input.bytes.0,
        input_records: raw.input.records.0,
        shuffle_read_bytes: raw.shuffle_read.local_bytes.0 + raw.shuffle_read.remote_bytes.0,
        shuffle_read_records: raw.shuffle_read.records.0,
        shuffle_write_bytes: raw.shuffle_write.bytes.0,
        shuffle_write_records: raw.shuffle_write.records.0,
        output_records: raw.output.records.0,
        memory_spill_bytes: raw.memory_spill.0,
        disk_spill_bytes: raw.disk_spill.0,
    }
}
