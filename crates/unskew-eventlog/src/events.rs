//! The fields that we read from each event, named as in Spark's `JsonProtocol`. All other fields are skipped.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::Plan;

/// A count, a size or a time. Spark writes -1 for some amounts that it does not know, and we read that as 0.
#[derive(Debug, Default, Clone, Copy)]
pub struct Amount(pub u64);

impl Amount {
    /// Caps an amount at 256 TiB or 8,900 years, which keeps sums over a log's tasks far from overflow.
    pub fn capped(amount: u64) -> Self {
        Self(amount.min(1 << 48))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::capped(Option::<i64>::deserialize(deserializer)?.unwrap_or(0).max(0) as u64))
    }
}

/// A string that is borrowed from the log's line unless it has escapes.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub type Properties<'a> = BTreeMap<Text<'a>, Option<Text<'a>>>;

#[derive(Deserialize)]
pub struct Typed<'a> {
    #[serde(rename = "Event", borrow)]
    pub event: Text<'a>,
}

/// The fields of the small events about the log's start, and about the application and its executors starting or
/// ending.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Lifecycle {
    #[serde(rename = "Spark Version")]
    pub version: Option<String>,
    #[serde(rename = "App ID")]
    pub id: Option<String>,
    #[serde(rename = "App Attempt ID")]
    pub attempt: Option<String>,
    #[serde(rename = "App Name")]
    pub name: Option<String>,
    #[serde(rename = "Timestamp", alias = "time")]
    pub time: Amount,
    #[serde(rename = "ExitCode")]
    pub exit_code: Option<i64>,
    #[serde(rename = "Executor ID")]
    pub executor: String,
    #[serde(rename = "Executor Info")]
    pub executor_info: ExecutorInfo,
}

#[derive(Deserialize, Default)]
pub struct ExecutorInfo {
    #[serde(rename = "Total Cores", default)]
    pub cores: u16,
}

#[derive(Deserialize)]
pub struct Environment<'a> {
    #[serde(rename = "Spark Properties", borrow)]
    pub properties: Properties<'a>,
}

#[derive(Deserialize)]
pub struct JobStart<'a> {
    #[serde(rename = "Job ID")]
    pub id: u32,
    #[serde(rename = "Stage Infos", default, borrow)]
    pub stages: Vec<StageInfo<'a>>,
    #[serde(rename = "Properties", default, borrow)]
    pub properties: Option<Properties<'a>>,
}

#[derive(Deserialize)]
pub struct JobEnd {
    #[serde(rename = "Job ID")]
    pub id: u32,
    #[serde(rename = "Completion Time", default)]
    pub time: Amount,
    #[serde(rename = "Job Result")]
    pub result: JobResult,
}

#[derive(Deserialize)]
pub struct JobResult {
    #[serde(rename = "Result")]
    pub name: String,
    #[serde(rename = "Exception")]
    pub exception: Option<JobException>,
}

#[derive(Deserialize)]
pub struct JobException {
    #[serde(rename = "Message")]
    pub message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SqlEnd {
    pub execution_id: u64,
    /// The query's error message, which is empty for a success and absent before Spark 3.4.
    pub error_message: Option<String>,
}

#[derive(Deserialize)]
pub struct StageEvent<'a> {
    #[serde(rename = "Stage Info", borrow)]
    pub info: StageInfo<'a>,
}

#[derive(Deserialize)]
pub struct StageInfo<'a> {
    #[serde(rename = "Stage ID")]
    pub id: u32,
    #[serde(rename = "Stage Attempt ID", default)]
    pub attempt: u32,
    #[serde(rename = "Stage Name", default)]
    pub name: String,
    #[serde(rename = "Number of Tasks", default)]
    pub tasks: u32,
    #[serde(rename = "Parent IDs", default)]
    pub parents: Vec<u32>,
    #[serde(rename = "RDD Info", default, borrow)]
    pub rdds: Vec<RddInfo<'a>>,
    #[serde(rename = "Submission Time")]
    pub submitted: Option<Amount>,
    #[serde(rename = "Completion Time")]
    pub completed: Option<Amount>,
    #[serde(rename = "Failure Reason")]
    pub failure: Option<String>,
}

#[derive(Deserialize)]
pub struct RddInfo<'a> {
    #[serde(rename = "RDD ID")]
    pub id: u64,
    #[serde(rename = "Callsite", default, borrow)]
    pub call_site: Option<Text<'a>>,
    /// The RDD's operation scope, as JSON inside a string.
    #[serde(rename = "Scope", default, borrow)]
    pub scope: Option<Text<'a>>,
}

#[derive(Deserialize)]
pub struct Scope {
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct TaskEvent<'a> {
    #[serde(rename = "Stage ID")]
    pub stage: u32,
    /// The stage's attempt number. Spark 1.x writes -1 for a task that outlived its stage.
    #[serde(rename = "Stage Attempt ID", default)]
    pub stage_attempt: Amount,
    #[serde(rename = "Task End Reason", borrow)]
    pub end: Option<EndReason<'a>>,
    #[serde(rename = "Task Info", borrow)]
    pub info: TaskInfo<'a>,
    #[serde(rename = "Task Metrics")]
    pub metrics: Option<TaskMetrics>,
}

#[derive(Debug, Deserialize)]
pub struct EndReason<'a> {
    #[serde(rename = "Reason", borrow)]
    pub reason: Text<'a>,
    #[serde(rename = "Class Name")]
    pub class: Option<String>,
    #[serde(rename = "Description", alias = "Loss Reason")]
    pub description: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct TaskInfo<'a> {
    #[serde(rename = "Task ID")]
    pub id: u64,
    #[serde(rename = "Index")]
    pub index: u32,
    #[serde(rename = "Partition ID")]
    pub partition: Option<i32>,
    #[serde(rename = "Launch Time", default)]
    pub launched: Amount,
    #[serde(rename = "Finish Time", default)]
    pub finished: Amount,
    #[serde(rename = "Executor ID", default, borrow)]
    pub executor: Text<'a>,
    #[serde(rename = "Host", default, borrow)]
    pub host: Text<'a>,
}

#[derive(Debug, Deserialize, Default)]
#[serde(default)]
pub struct TaskMetrics {
    #[serde(rename = "Executor Run Time")]
    pub run_ms: Amount,
    #[serde(rename = "Executor CPU Time")]
    pub cpu_ns: Amount,
    #[serde(rename = "JVM GC Time")]
    pub gc_ms: Amount,
    #[serde(rename = "Memory Bytes Spilled")]
    pub memory_spill: Amount,
    #[serde(rename = "Disk Bytes Spilled")]
    pub disk_spill: Amount,
    #[serde(rename = "Shuffle Read Metrics")]
    pub shuffle_read: ShuffleRead,
    #[serde(rename = "Shuffle Write Metrics")]
    pub shuffle_write: Transfer,
    #[serde(rename = "Input Metrics")]
    pub input: Transfer,
    #[serde(rename = "Output Metrics")]
    pub output: Transfer,
}

#[derive(Debug, Deserialize, Default)]
#[serde(default)]
pub struct ShuffleRead {
    #[serde(rename = "Remote Bytes Read")]
    pub remote_bytes: Amount,
    #[serde(rename = "Local Bytes Read")]
    pub local_bytes: Amount,
    #[serde(rename = "Total Records Read")]
    pub records: Amount,
    #[serde(rename = "Fetch Wait Time")]
    pub wait_ms: Amount,
}

#[derive(Debug, Deserialize, Default)]
#[serde(default)]
pub struct Transfer {
    #[serde(rename = "Bytes Read", alias = "Bytes Written", alias = "Shuffle Bytes Written")]
    pub bytes: Amount,
    #[serde(rename = "Records Read", alias = "Records Written", alias = "Shuffle Records Written")]
    pub records: Amount,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SqlPlan<'a> {
    pub execution_id: u64,
    pub root_execution_id: Option<i64>,
    pub description: Option<String>,
    #[serde(default, borrow)]
    pub details: Option<Text<'a>>,
    #[serde(default, borrow)]
    pub physical_plan_description: Option<Text<'a>>,
    pub spark_plan_info: Option<Plan>,
    #[serde(default, borrow)]
    pub modified_configs: Option<Properties<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverUpdates {
    pub execution_id: u64,
    pub accum_updates: Vec<(u64, Amount)>,
}

/// An event that unskew's plug-in wrote. The format of `report` depends on `version`.
#[derive(Deserialize)]
pub struct PluginEvent<'a> {
    pub version: u32,
    #[serde(borrow)]
    pub report: &'a serde_json::value::RawValue,
}
