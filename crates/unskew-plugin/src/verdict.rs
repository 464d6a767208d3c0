//! What to do about a region that has skewed partitions.

use serde::Serialize;
use unskew_model::aqe::Aqe;
use unskew_model::plugin::{Outcome, Report};

use crate::cure::{self, Cured, NodeRecipe};
use crate::cut::{Branch, Cut};
use crate::refusal::Refusal;
use crate::region::{Observer, Operator, Region};
use crate::report::{self, Subject};
use crate::session::Session;
use crate::shuffle::Origin;
use crate::survey::Survey;

#[derive(Serialize)]
pub struct Verdict {
    pub action: Action,
    pub version: u32,
    pub report: Report,
    /// For the driver's log.
    pub line: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Leave,
    /// Ask again with the aggregate's repeats counted.
    CountRepeats,
    /// Hide this join's partitioning from the operator above, which then gets a shuffle and lets AQE split the join.
    Release {
        join: usize,
    },
    /// There is a recipe, or none, for each node.
    Cut {
        branches: Vec<Branch>,
        recipes: Vec<Option<NodeRecipe>>,
        /// For the shuffle of a sort, which is no step of its recipe.
        partitions: usize,
    },
}

struct Plan {
    action: Action,
    remedies: Vec<String>,
    summary: String,
}

pub fn decide(region: &Region, session: &Session) -> Verdict {
    let survey = Survey::of(region, session);
    let subject = Subject::of(region, &survey);
    let judgement = crate::aqe::judge(region, session, &survey, subject.shuffle, subject.operator);
    let left = |summary: String| Plan { action: Action::Leave, remedies: Vec::new(), summary };
    let (outcome, plan) = match judgement.verdict.aqe {
        Aqe::Handled | Aqe::Broadcast => (Outcome::LeftToSpark, left(judgement.verdict.reason.clone())),
        _ => match plan(region, session, &survey, judgement.held_join) {
            Ok(plan) if session.only_observes => (Outcome::WouldCure, Plan { action: Action::Leave, ..plan }),
            Ok(plan) => (Outcome::Cured, plan),
            Err(refusal @ Refusal::UncountedRepeats) if !session.only_observes => {
                (Outcome::Declined, Plan { action: Action::CountRepeats, ..left(refusal.to_string()) })
            }
            Err(refusal) => (Outcome::Declined, left(refusal.given_keys(subject.has_keys()).in_words(region))),
        },
    };
    let report = subject.report(region, session, judgement.verdict, outcome, plan.remedies, plan.summary);
    Verdict { action: plan.action, version: unskew_model::plugin::VERSION, line: report::line(&report), report }
}

fn plan(region: &Region, session: &Session, survey: &Survey, held_join: Option<usize>) -> Result<Plan, Refusal> {
    let top = &region.nodes[region.nodes.len() - 1].operator;
    if region.nodes.iter().all(|node| node.kind().is_none()) {
        return Err(Refusal::OwnRepartition);
    }
    if let Some(observer) = region.observers.first() {
        return Err(match observer {
            Observer::Placement { name } => Refusal::Placement(name.clone()),
            Observer::Order { name } => Refusal::Order(name.clone()),
            Observer::Limit => Refusal::Limit,
            Observer::Coalesce => Refusal::Coalesce,
            Observer::Partitioning => Refusal::ExtraShuffle,
        });
    }
    if region.shuffles.iter().any(|shuffle| shuffle.is_indeterminate) {
        return Err(Refusal::Indeterminate);
    }
    if region.shuffles.iter().any(|shuffle| shuffle.origin != Origin::Required) && !region.ends_in_spark {
        return Err(Refusal::PlacedByUser);
    }
    if let Some(join) = held_join {
        let summary = "let AQE split the join, with one more shuffle after it".into();
        return Ok(Plan { action: Action::Release { join }, remedies: vec!["aqe_split".into()], summary });
    }
    let cut = Cut::new(region, session, survey, matches!(top, Operator::Write { .. }));
    let Cured { recipes, remedies, summary } = cure::cure(&cut)?;
    let branches = cut.branches(matches!(top, Operator::Sort { .. }));
    let action = Action::Cut { branches, recipes, partitions: cut.recipe_partitions() };
    Ok(Plan { action, remedies, summary })
}
