//! One call of a drop-in: what its caller has decided, and what it is told.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::OperatorKind;
use unskew_remedy::{Choice, Cluster, Reason, Remedy, Rewrite};
use unskew_rewrite::{Analysis, Engine, Need, Result};

use crate::assembly::Assembled;
use crate::{Spark, StandIn};

pub struct RewriteRequest<'a> {
    pub spark: &'a dyn Spark,
    pub cluster: Cluster,
    pub choice: Choice,
    pub is_connect: bool,
    /// By the name of the frame that each stands in for.
    pub stand_ins: HashMap<String, StandIn>,
}

/// With neither a program nor a statement, the plain call stands.
#[derive(Debug, Default, Serialize)]
pub struct RewriteAnswer {
    pub assembled: Option<Assembled>,
    pub statement: Option<String>,
    /// For a sort, one more key.
    pub sort_key: Option<String>,
    pub messages: Vec<String>,
    /// Skew that stays, and why.
    pub warnings: Vec<String>,
    /// For the result, rewritten or not.
    pub stand_in: Option<StandIn>,
}

impl RewriteRequest<'_> {
    /// Samples only where the counts could change a decision.
    pub(crate) fn count(&self, analysis: &mut Analysis, engine: &dyn Engine) -> Result<()> {
        let analysis_keeps_sorts = analysis.keeps_sorts;
        analysis.count(engine, &self.cluster, |operator| {
            // Sampling the sort of a whole query would run all of it.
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
