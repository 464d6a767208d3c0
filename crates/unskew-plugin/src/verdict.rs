//! Decides what to do about a region that has skewed partitions.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::aqe::Aqe;
use unskew_model::plugin::Outcome;

use crate::context::DecisionContext;
use crate::cure::{self, Cure};
use crate::evidence::Evidence;
use crate::plan::Probe;
use crate::refusal::Refusal;
use crate::region::Region;
use crate::report::{self, WorstSkew};
use crate::session::Session;
use crate::survey::Survey;

#[derive(Serialize, JsonSchema)]
pub struct RegionVerdict {
    pub action: Action,
    pub version: u32,
    /// The event's [`unskew_model::plugin::Report`], in JSON.
    pub report: String,
    /// The line to write to the driver's log.
    pub line: String,
    /// Whether Spark copes with the skew by itself, in which case the log line is not a warning.
    pub is_left_to_spark: bool,
    pub hot_keys: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Leave,
    /// The Scala half must run the probe's job, and then ask again with the job's findings.
    Probe(Box<Probe>),
    Cut(Cure),
}

pub fn decide(region: &Region, evidence: &Evidence, session: &Session) -> RegionVerdict {
    let survey = Survey::of(region, session);
    let context = DecisionContext { region, evidence, session, survey: &survey };
    let worst = WorstSkew::of(region, &survey);
    let aqe = crate::aqe::judge(context, worst.shuffle, worst.operator);
    let (outcome, action, remedies, summary) = match aqe.aqe {
        Aqe::Handled | Aqe::Broadcast => (Outcome::LeftToSpark, Action::Leave, Vec::new(), aqe.reason.clone()),
        _ => match cure::cure(context) {
            Ok((cure, summary)) if session.only_observes => (Outcome::WouldCure, Action::Leave, cure.remedies, summary),
            Ok((cure, summary)) => {
                let remedies = cure.remedies.clone();
                (Outcome::Cured, Action::Cut(cure), remedies, summary)
            }
            Err(Refusal::Unprobed(probe)) if !session.only_observes => {
                (Outcome::Declined, Action::Probe(probe), Vec::new(), String::new())
            }
            Err(refusal) => {
                (Outcome::Declined, Action::Leave, Vec::new(), refusal.given_keys(worst.has_keys()).in_words(region))
            }
        },
    };
    let report = worst.report(context, aqe, outcome, remedies, summary);
    RegionVerdict {
        action,
        version: unskew_model::plugin::VERSION,
        line: report::line(&report, &region.shuffles[worst.shuffle]),
        is_left_to_spark: outcome == Outcome::LeftToSpark,
        hot_keys: report.keys.len(),
        report: serde_json::to_string(&report).expect("a report has only text, numbers and lists"),
    }
}
