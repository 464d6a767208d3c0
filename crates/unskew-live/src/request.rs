//! The request and the answer of one drop-in call: what the caller has chosen, and what the caller is to run.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::OperatorKind;
use unskew_remedy::expression::Expression;
use unskew_remedy::{Choice, Cluster, Reason, Remedy, Rewrite};
use unskew_rewrite::{Analysis, Engine, Need, Result};

use crate::assembly::Assembled;
use crate::{Spark, StandIn};

pub struct RewriteRequest<'a> {
    pub spark: &'a dyn Spark,
    pub cluster: Cluster,
    pub choice: Choice,
    pub is_connect: bool,
    /// The stand-ins, keyed by the name of the DataFrame that each one is sampled in place of.
    pub stand_ins: HashMap<String, StandIn>,
}

/// The decision on a drop-in call. If it has no program, statement or sort key, the caller runs the plain call.
#[derive(Debug, Default, Serialize)]
pub struct RewriteAnswer {
    pub assembled: Option<Assembled>,
    pub statement: Option<String>,
    /// For a sort, an extra sort key that breaks ties.
    pub sort_key: Option<Expression>,
    pub messages: Vec<String>,
    /// Warnings that say which skew remains, and why.
    pub warnings: Vec<String>,
    /// A DataFrame that later calls can sample in place of this call's result, whether or not the call was rewritten.
    pub stand_in: Option<StandIn>,
}

impl RewriteRequest<'_> {
    /// Samples the keys of those operators whose counts could change the decision.
    pub(crate) fn count(&self, analysis: &mut Analysis, engine: &dyn Engine) -> Result<()> {
        let analysis_keeps_sorts = analysis.keeps_sorts;
        analysis.count(engine, &self.cluster, |operator| {
            // To sample a sort above a join or a shuffle would run the whole query below the sort.
            let is_too_costly = operator.shape.kind == OperatorKind::Sort
                && operator.shape.lineage[0].operators > 0
                && self.choice.remedy.is_none();
            let is_asked_for = analysis_keeps_sorts && self.choice.remedy == Some(Remedy::BreakTies);
            if self.choice.needs_counts(&operator.shape) && !is_too_costly && !is_asked_for {
                Need::Required
            } else {
                Need::None
            }
        })
    }
}

pub fn left_alone(title: &str, reason: &Reason) -> String {
    format!("left the {title} as it is: {reason}")
}

pub fn rewrote(title: &str, rewrite: &Rewrite) -> String {
    format!(
        "rewrote the {title} with {}: {}",
        rewrite.remedy,
        [&rewrite.summary].into_iter().chain(&rewrite.cautions).join("; ")
    )
}
