//! The findings and notes that a diagnosis returns. These types also define the JSON output.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::aqe::Aqe;
use unskew_model::plugin::{Measure, Outcome};
use unskew_model::{KeyValues, OperatorKind, Remark, Severity};
use unskew_remedy::Remedy;
use unskew_remedy::python::DropIns;

use crate::plan::PlanNode;
use crate::pricing::Prices;
use crate::trace::Doubts;
use crate::{Advice, Cause, Evidence, OnMoreCores, Origin, PlanLine, Quote, Straggler};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Finding {
    pub stage_id: u32,
    pub attempt: u32,
    pub severity: Severity,
    pub cause: Cause,
    pub operator: OperatorKind,
    /// The plan's name for the operator, or the RDD operation.
    pub operator_name: String,
    pub key_columns: Vec<String>,
    /// The key for a masked report, with only the column names in each part, since a plan prints literals without
    /// quotes.
    #[serde(skip)]
    pub masked_key_columns: Vec<String>,
    /// The user's query, job description or call site.
    pub source: String,
    pub origin: Origin,
    pub explanation: String,
    pub slowest_task_ms: u64,
    pub task: Straggler,
    /// The time that the imbalance cost the query, estimated by replaying the schedule with this stage balanced. For a
    /// task that never finished, it is how much longer than its peers the task had run.
    pub time_lost_ms: u64,
    /// The number of tasks that the cluster could run at once, which `time_lost_ms` assumes.
    pub cores: usize,
    /// The time lost on a larger cluster. Null for a task that never finished, or that does not stand out.
    pub on_more_cores: Option<OnMoreCores>,
    /// The totals for all the stages that had this same problem. Null if no other stage had it.
    pub repeats: Option<Repeats>,
    pub aqe: Aqe,
    pub aqe_reason: Option<Remark>,
    pub hot_keys: Vec<HotKey>,
    pub confirmation: Confirmation,
    /// How far the hot keys can be trusted, or why there are none.
    pub key_remarks: Vec<Remark>,
    /// What the plug-in did about this shuffle. Null unless the plug-in reported the shuffle.
    pub plugin: Option<PluginNote>,
    /// Spark SQL that counts the keys entering the skewed shuffle.
    pub key_query: Option<String>,
    /// Spark SQL for the operator alone, over its traced inputs. The code of a remedy returns the same rows as this
    /// query.
    pub operator_query: Option<String>,
    pub remedies: Vec<Advice>,
    /// The price of doing nothing, to compare with the remedies' prices.
    pub as_written: Option<Quote>,
    #[serde(skip)]
    pub evidence: Option<Evidence>,
    /// The operator as a call of the Python package.
    #[serde(skip)]
    pub python_call: Option<DropIns>,
    #[serde(skip)]
    pub has_dominant_key: bool,
    #[serde(skip)]
    pub doubts: Doubts,
    #[serde(skip)]
    pub prices: Option<Prices>,
    /// Advice that is listed after the remedies, whatever the cause is.
    #[serde(skip)]
    pub last_advice: Vec<Advice>,
    #[serde(skip)]
    pub plan: Vec<PlanLine>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct HotKey {
    pub values: KeyValues,
    pub rows: u64,
    pub share: f64,
    pub partition: Option<usize>,
}

impl Finding {
    /// Sets the finding's key columns from an exchange, or from an operator's input that takes the place of a shuffle.
    pub(crate) fn set_key_of(&mut self, input: PlanNode) {
        (self.key_columns, self.masked_key_columns) = (input.key_names(), input.masked_key_names());
    }

    /// Whether the finding only says that AQE or the plug-in has dealt with a hot key.
    pub fn is_already_handled(&self) -> bool {
        // A cure that has left a straggler, however mild, does not count as one that worked.
        let is_cured =
            self.plugin.as_ref().is_some_and(|note| note.outcome == Outcome::Cured) && self.time_lost_ms == 0;
        self.severity == Severity::Low && (self.aqe == Aqe::Handled || is_cured)
    }

    /// Whether the finding is about `EXCEPT ALL` or `INTERSECT ALL`.
    pub fn is_of_repeated_row(&self) -> bool {
        self.operator_name.ends_with(" ALL")
    }

    /// The price of a remedy's Python code, estimated from the rows and times in the log.
    pub fn quote(&self, remedy: Remedy, has_hot_keys: bool) -> Option<Quote> {
        self.prices.as_ref()?.quote(remedy, self.samples(has_hot_keys))
    }

    /// The number of sampling queries that the finding's Python calls would run.
    pub fn samples(&self, has_hot_keys: bool) -> usize {
        self.python_call.as_ref().map_or(0, |calls| calls.samples(has_hot_keys))
    }
}

/// A remark about waste that is not skew, such as a spill.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Note {
    pub kind: &'static str,
    pub stage_id: u32,
    /// The plan node or operation that the note is about.
    pub node: String,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    NotCounted,
    /// The log agrees with the counts wherever it can check them.
    Confirmed,
    /// The key query leaves out a step that drops rows, so the counts may be too high.
    UpperBound,
    /// The log has nothing to check the counts against.
    Unconfirmed,
    /// The data differs from what the job read.
    Mismatch,
    /// The plug-in sampled the shuffle itself, so the keys are certain and their figures are estimates.
    Sampled,
}

/// What the plug-in did about the shuffle.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PluginNote {
    pub outcome: Outcome,
    /// The remedies that the plug-in applied, or would have applied.
    pub remedies: Vec<String>,
    /// What the plug-in did, or why it did nothing.
    pub summary: String,
    /// The total that the sampled keys' shares are measured against.
    pub share_of: Measure,
    /// Whether the plug-in hid the keys' values, under `spark.unskew.maskKeys`.
    pub is_masked: bool,
}

/// The totals for the findings of one operator that ran several times. Each of those findings has the same totals.
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Repeats {
    /// The stage that lost the most time. Reports show this stage, and only its keys are counted.
    pub shown_stage_id: u32,
    pub stages: usize,
    /// The estimated time lost over all the stages.
    pub time_lost_ms: u64,
}
