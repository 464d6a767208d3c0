//! One piece of advice in a finding: a remedy, a setting or a change to the job.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::aqe::Verdict;
use unskew_model::{Remark, conf};
use unskew_remedy::Remedy;

use crate::Quote;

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
