//! The findings, advice and notes that a diagnosis returns. These types also define the JSON output.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::OperatorKind;
use unskew_model::aqe::{Aqe, Verdict};
use unskew_model::plugin::Outcome;
use unskew_model::{KeyValues, Remark, Severity, conf};
use unskew_remedy::Remedy;
use unskew_remedy::python::DropIns;

use crate::estimate::Prices;
use crate::plan::PlanNode;
use crate::trace::Doubts;
use crate::{Confirmation, Evidence, OnMoreCores, Origin, PlanLine, PluginNote, Quote, Repeats, Straggler};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    KeySkew,
    JoinExplosion,
    InputSkew,
    SinglePartition,
    FewKeys,
    SlowTask,
    LargeRow,
    FewTasks,
    OutOfMemory,
}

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

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Advice {
    /// The rewrite that the advice recommends. `None` for advice that is not one of unskew's rewrites.
    #[serde(skip)]
    pub remedy: Option<Remedy>,
    pub name: String,
    pub description: Remark,
    /// Whether following the advice would change the job's results. Advice that does is never listed first.
    pub changes_results: bool,
    pub conf: BTreeMap<String, String>,
    /// The remedy as Spark SQL.
    pub code: Option<String>,
    /// The remedy as PySpark, whose DataFrames stand for the operator's inputs. The code is one line, unless it
    /// replaces several of the job's lines.
    pub python: Option<String>,
    /// The estimated price of following the advice. Null where the rows of the tasks are not known.
    pub price: Option<Quote>,
}

impl Finding {
    /// Sets the finding's key columns from an exchange, or from an operator's input that takes the place of a shuffle.
    pub(crate) fn set_key_of(&mut self, input: PlanNode) {
        (self.key_columns, self.masked_key_columns) = (input.key_names(), input.masked_key_names());
    }

    /// Whether the finding only says that AQE or the plug-in has dealt with a hot key.
    pub fn is_reassurance(&self) -> bool {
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

impl Advice {
    /// Creates advice with no code or settings. The description must quote no data, because a masked report shows it
    /// unchanged.
    pub fn new(name: &str, description: impl Into<String>) -> Self {
        Self {
            remedy: None,
            name: name.into(),
            description: Remark::plain(description),
            changes_results: false,
            conf: BTreeMap::new(),
            code: None,
            python: None,
            price: None,
        }
    }

    pub fn changing_results(name: &str, description: &str) -> Self {
        Self { changes_results: true, ..Self::new(name, format!("{description}. This changes the job's results")) }
    }

    pub fn of(remedy: Remedy, description: impl Into<String>) -> Self {
        Self { remedy: Some(remedy), ..Self::new(&remedy.to_string(), description) }
    }

    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.conf.insert(name.into(), value.to_string());
        self
    }

    /// Returns advice to apply the settings that make AQE split a join, or `None` if there are no such settings.
    pub fn of_settings(settings: &BTreeMap<String, String>) -> Option<Self> {
        let effect = match settings.contains_key(conf::AQE) {
            true => "let AQE split the partition, and merge the small ones",
            false => "let AQE split the partition",
        };
        let description = [&[effect], &Verdict::cautions(settings)[..]].concat().join("; ");
        (!settings.is_empty()).then(|| Self { conf: settings.clone(), ..Self::new("aqe_settings", description) })
    }

    /// Gives all the advice about AQE's settings the same merged settings, because settings hold for a whole session.
    pub fn merge_settings(mut all: Vec<&mut Self>) {
        all.retain(|advice| advice.name == "aqe_settings");
        let merged = Verdict::merged_settings(all.iter().map(|advice| &advice.conf));
        let Some(same) = Self::of_settings(&merged) else { return };
        all.into_iter().for_each(|advice| *advice = Self { price: advice.price.take(), ..same.clone() });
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
