//! Describes the task that a finding is about, and compares it with its peers.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_eventlog::Outcome;
use unskew_model::quantile::{Quantiles, lower_median};
use unskew_model::units::over;

use crate::TaskSize;
use crate::load::TaskLoad;
use crate::stage::StageView;

/// The task that a finding is about.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Straggler {
    /// The Task ID of the Spark UI, and the TID of Spark's logs.
    pub id: u64,
    pub index: u32,
    pub executor: String,
    pub host: String,
    pub state: TaskState,
    /// The records that the task read, from shuffles and tables together. For a task that did not finish, this is
    /// estimated from what its peers left unread.
    pub read_records: u64,
    pub read_bytes: u64,
    #[serde(skip)]
    pub size: TaskSize,
    /// The quantiles of each measure that is not zero for every task.
    #[serde(skip)]
    pub spreads: Vec<Spread>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Finished,
    Failed,
    /// The task was killed, or the log stops while the task runs.
    Unfinished,
}

/// The quantiles of one measure of a stage's tasks. The maximum includes the straggler, but the other quantiles cover
/// only its peers, so that the median is the one that the finding was judged against.
#[derive(Debug, Clone)]
pub struct Spread {
    pub name: &'static str,
    pub unit: Unit,
    pub quantiles: Quantiles,
    /// Whether the maximum belongs to a task that never finished.
    pub is_open: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Milliseconds,
    Bytes,
    Records,
}

type TaskMeasure = fn(&TaskLoad) -> u64;

const MEASURES: [(&str, Unit, TaskMeasure); 9] = [
    ("duration", Unit::Milliseconds, |load| load.ms),
    ("GC", Unit::Milliseconds, |load| load.task.metric(|m| m.gc_ms)),
    ("input", Unit::Bytes, |load| load.scanned.bytes),
    ("input records", Unit::Records, |load| load.scanned.records),
    ("shuffle read", Unit::Bytes, |load| load.shuffled.bytes),
    ("records read", Unit::Records, |load| load.shuffled.records),
    ("shuffle write", Unit::Bytes, |load| load.task.metric(|m| m.shuffle_write_bytes)),
    ("memory spill", Unit::Bytes, |load| load.task.metric(|m| m.memory_spill_bytes)),
    ("disk spill", Unit::Bytes, |load| load.task.metric(|m| m.disk_spill_bytes)),
];

impl Straggler {
    pub(crate) fn of(view: &StageView, load: &TaskLoad, peers: &[&TaskLoad]) -> Self {
        let executors = &view.index.application.executors;
        let (executor, host) = executors.get(load.task.executor as usize).cloned().unwrap_or_default();
        let spread = |(name, unit, measure): (&'static str, Unit, TaskMeasure)| {
            let of_peers = || peers.iter().map(|peer| measure(peer));
            let (quantiles, median) = (Quantiles::of(of_peers()), lower_median(of_peers())?);
            let max = quantiles.max.max(measure(load));
            let max_over_median = (median > 0).then(|| over(max, median));
            let is_open = !load.finished() && max > quantiles.max;
            let quantiles = Quantiles { median, max, max_over_median, ..quantiles };
            (max > 0).then_some(Spread { name, unit, quantiles, is_open })
        };
        let size = TaskSize::of(view, load);
        Self {
            id: load.task.id,
            index: load.task.index,
            executor,
            host,
            state: match load.task.outcome {
                Outcome::Success | Outcome::Repeated => TaskState::Finished,
                Outcome::Failed { .. } | Outcome::FetchFailed => TaskState::Failed,
                Outcome::Killed | Outcome::Running => TaskState::Unfinished,
            },
            read_records: load.records(),
            read_bytes: size.bytes,
            size,
            spreads: MEASURES.into_iter().filter_map(spread).collect(),
        }
    }
}
