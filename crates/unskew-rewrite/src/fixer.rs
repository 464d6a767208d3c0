//! Decides about each operator of a statement, tries the candidate remedies in order, and keeps the cures that apply.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::{OperatorKind, conf};
use unskew_remedy::{
    Action, Candidate, Case, Choice, Cluster, Decision, Decline, Harmless, Observed, Price, Reason, Remedy, Rewrite,
    decide,
};
use unskew_sql::NodeId;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::Operation;

use crate::build::{Attempt, build};
use crate::cure::{Backend, Cure};
use crate::naming::Naming;
use crate::{Analysis, Engine, Operator, Result, edit, or_declined};

/// The most table scans that a cured operator may need. Spark inlines a step wherever it is read, so along a chain of
/// operators the scans multiply with each remedy that reads its input twice.
const MAX_SCANS: u64 = 100;
/// The passes of Spark's analyser that are kept in reserve for the user's own subqueries.
const PASSES_TO_SPARE: u64 = 12;

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each operator")]
pub enum Outcome {
    Rewritten(Rewrite),
    /// The operator needs no remedy.
    Left(Reason),
    /// The operator needs a remedy, and none applies.
    Declined(Decline),
}

/// The statement with one remedy for one operator.
#[derive(Debug, Clone)]
pub struct Alternative {
    pub remedy: Remedy,
    pub outcome: unskew_remedy::Result<(Rewrite, String)>,
}

/// The outcome of fixing one operator.
pub struct Fixed<'a> {
    pub operator: &'a Operator,
    pub decision: Decision,
    pub outcome: Outcome,
}

#[derive(Clone)]
pub struct Fixer<'a> {
    analysis: &'a Analysis,
    engine: &'a dyn Engine,
    cluster: &'a Cluster,
    choice: &'a Choice,
    backend: Backend,
    pub naming: Naming,
    /// The cures that were kept so far, in the order of their nodes.
    pub cures: Vec<Cure>,
}

impl<'a> Fixer<'a> {
    pub fn new(
        analysis: &'a Analysis,
        engine: &'a dyn Engine,
        cluster: &'a Cluster,
        choice: &'a Choice,
        backend: Backend,
    ) -> Self {
        Self { analysis, engine, cluster, choice, backend, naming: Naming::new(analysis), cures: Vec::new() }
    }

    pub fn case(&self, operator: &'a Operator) -> Case<'a> {
        Case { shape: &operator.shape, statistics: &operator.statistics, cluster: self.cluster, choice: self.choice }
    }

    pub fn decide(&self, operator: &'a Operator) -> Decision {
        decide(self.case(operator))
    }

    /// Decides about each operator, and keeps the cures.
    pub fn fix_all(&mut self) -> Result<Vec<Fixed<'a>>> {
        self.fix_each(&self.analysis.operators)
    }

    fn fix_each(&mut self, operators: impl IntoIterator<Item = &'a Operator>) -> Result<Vec<Fixed<'a>>> {
        let is_automatic = self.choice.remedy.is_none() && self.choice.hot_keys.is_none();
        let mut all: Vec<Fixed> = Vec::new();
        for operator in operators {
            let decision = self.decide(operator);
            let outcome = match &decision.action {
                Action::Cure(_) if is_automatic && self.would_add_first_shuffle(operator) => {
                    Outcome::Left(Reason::NoShuffle)
                }
                _ => self.fix(operator, &decision)?,
            };
            let is_stuck = is_automatic && !matches!(outcome, Outcome::Rewritten(_));
            for join in all.iter_mut().filter(|join| is_stuck && join.operator.follower == Some(operator.node)) {
                if let Outcome::Rewritten(_) | Outcome::Left(Reason::WithFollower(_)) = join.outcome {
                    self.cures.retain(|cure| cure.node != join.operator.node);
                    join.outcome = Outcome::Declined(Decline::MovesStraggler(operator.title.clone()));
                }
            }
            all.push(Fixed { operator, decision, outcome });
        }
        Ok(all)
    }

    /// Whether a cure would add the first shuffle to a SQL text that has none. A text is often fixed on a sample, and
    /// its author may have bucketed the tables just to avoid a shuffle.
    fn would_add_first_shuffle(&self, operator: &'a Operator) -> bool {
        let is_placed = |candidate: &Operator| {
            candidate.statistics.skew().is_some_and(|skew| skew.inputs.iter().all(|input| input.is_placed))
        };
        let is_unshuffled = |candidate: &'a Operator| {
            is_placed(candidate)
                || self.case(candidate).is_broadcast_anyway()
                || candidate.shape.harmless == Some(Harmless::NoShuffle)
        };
        !self.choice.weighs_prices
            && self.backend == Backend::Text
            && is_placed(operator)
            && self.analysis.operators.iter().all(is_unshuffled)
    }

    /// The combined cure of operators that follow one another on a key, such as a join and a window. The fixer does not
    /// keep this cure.
    pub fn joint_cure(&self, operators: &[&'a Operator]) -> Result<Alternative> {
        let mut together = self.clone();
        let fixed = together.fix_each(operators.iter().copied())?;
        let (last, earlier) = (&fixed[fixed.len() - 1], &fixed[..fixed.len() - 1]);
        let remedy = Remedy::for_operator(last.operator.shape.kind).next().unwrap_or(Remedy::Window);
        let Outcome::Rewritten(mut rewrite) = last.outcome.clone() else {
            let reason = match (&last.outcome, earlier[0].operator.shape.kind) {
                (Outcome::Declined(reason), OperatorKind::Window) => reason.clone(),
                _ => Decline::MovesStraggler(last.operator.title.clone()),
            };
            return Ok(Alternative { remedy, outcome: Err(reason) });
        };
        let (mut steps, mut prices) = (Vec::new(), Vec::new());
        for Fixed { operator, outcome, .. } in &fixed {
            let (step, price) = match outcome {
                Outcome::Rewritten(operator_rewrite) => {
                    rewrite.cautions =
                        operator_rewrite.cautions.iter().chain(&rewrite.cautions).unique().cloned().collect();
                    (operator_rewrite.summary.clone(), operator_rewrite.price.clone())
                }
                Outcome::Declined(reason) => return Ok(Alternative { remedy, outcome: Err(reason.clone()) }),
                Outcome::Left(_) => self.left_to_spark(operator),
            };
            steps.push(step);
            prices.push(price);
        }
        let kinds = operators.iter().map(|operator| operator.shape.kind).dedup_with_count();
        let kinds = kinds.map(|(times, kind)| format!("the {kind}{}", if times > 1 { "s" } else { "" })).join(" and ");
        rewrite.summary = format!("one cure for {kinds}: {}", steps.iter().dedup().join("; then "));
        rewrite.price = prices.into_iter().reduce(|first, second| Some(first?.then(second?))).flatten();
        Ok(Alternative { remedy, outcome: Ok((rewrite, together.text()?.unwrap_or_default())) })
    }

    /// What Spark does with a join once the window or aggregate after it has a separate shuffle, and the join's price
    /// then.
    fn left_to_spark(&self, join: &'a Operator) -> (String, Option<Price>) {
        let alone = join.shape.without_follower();
        let Some(prediction) = join.statistics.skew().map(|skew| alone.predict(skew, self.cluster)) else {
            return (format!("leave the {}", alone.kind), None);
        };
        let price = Case { shape: &alone, ..self.case(join) }.sizing(&[]).as_predicted(&prediction);
        // What an event log showed overrides the prediction.
        let is_split = join.shape.observed == Some(Observed::HeldByWindow);
        (if is_split { "leave the join for AQE to split".into() } else { prediction.verdict.reason }, price)
    }

    /// Keeps the first candidate that applies. Operators must come in the analysis's order.
    pub fn fix(&mut self, operator: &'a Operator, decision: &Decision) -> Result<Outcome> {
        let candidates = match &decision.action {
            Action::Leave(reason) => return Ok(Outcome::Left(reason.clone())),
            Action::Cure(candidates) => candidates,
        };
        let (mut declined, mut pending) = (Vec::new(), candidates.iter().rev().cloned().collect_vec());
        while let Some(candidate) = pending.pop() {
            let mut naming = self.naming.clone();
            match or_declined(self.cure(operator, decision, &candidate, &mut naming, true))? {
                // If `isolate` declines a source such as an RDD, `salt` is tried instead. The user could not have
                // foreseen the refusal, as rows that are made from a Python list are an RDD too.
                Err(Decline::ReadTwice { cause: Nondeterminism::Source(_), .. })
                    if self.choice.remedy == Some(Remedy::Isolate) && candidate.remedy == Remedy::Isolate =>
                {
                    pending.push(Candidate { remedy: Remedy::Salt, price: Ok(None) });
                }
                Ok(cure) => {
                    let outcome = Outcome::Rewritten(cure.rewrite.clone());
                    self.naming = naming;
                    self.cures.push(cure);
                    return Ok(outcome);
                }
                Err(reason) => declined.push((candidate.remedy, reason)),
            }
        }
        Ok(Outcome::Declined(Decline::Each(declined)))
    }

    /// The statement rewritten with each candidate remedy, with the best remedy first. The fixer keeps none of these
    /// cures.
    pub fn alternatives(&self, operator: &'a Operator, decision: &Decision) -> Result<Vec<Alternative>> {
        let follower = self.analysis.operators.iter().find(|candidate| Some(candidate.node) == operator.follower);
        if let (Some(follower), Action::Cure(_) | Action::Leave(Reason::WithFollower(_))) = (follower, &decision.action)
        {
            return Ok(vec![self.joint_cure(&[operator, follower])?]);
        }
        let Action::Cure(candidates) = &decision.action else { return Ok(Vec::new()) };
        let alternative = |candidate: &Candidate| {
            let mut naming = self.naming.clone();
            let written = self
                .cure(operator, decision, candidate, &mut naming, false)
                .and_then(|cure| Ok((cure.rewrite.clone(), edit::apply(self.analysis, &naming, &[cure])?)));
            Ok(Alternative { remedy: candidate.remedy, outcome: or_declined(written)? })
        };
        candidates.iter().map(alternative).collect()
    }

    /// The statement with the cures that were kept, or `None` if there are none.
    pub fn text(&self) -> Result<Option<String>> {
        Ok((!self.cures.is_empty()).then(|| edit::apply(self.analysis, &self.naming, &self.cures)).transpose()?)
    }

    fn cure(
        &self,
        operator: &'a Operator,
        decision: &Decision,
        candidate: &Candidate,
        naming: &mut Naming,
        cures_later_operators: bool,
    ) -> Result<Cure> {
        candidate.price.clone()?;
        let (analysis, engine, backend) = (self.analysis, self.engine, self.backend);
        let shape = operator.shape.without_follower();
        let sizing = Case { shape: &shape, ..self.case(operator) }.sizing(&decision.hot);
        let (remedy, earlier) = (candidate.remedy, &self.cures[..]);
        let attempt = Attempt { analysis, engine, backend, operator, remedy, sizing, earlier, cures_later_operators };
        let cure = build(&attempt, naming)?;
        if cure.readings.iter().any(|readings| *readings > 1) && self.scans(&cure) > MAX_SCANS {
            return Err(Decline::TooManyScans(MAX_SCANS).into());
        }
        naming.taken.extend(&cure.rewrite.recipe.names);
        if backend == Backend::Text {
            let limit = self.cluster.conf.number(conf::ANALYZER_PASSES);
            if cure.rewrite.recipe.depth() > 0 && self.analyzer_passes(&cure) + PASSES_TO_SPARE > limit {
                return Err(Decline::TooDeep(limit).into());
            }
            edit::check(analysis, naming, &cure)?;
        }
        Ok(cure)
    }

    /// About how many passes Spark's analyser takes to resolve `new` and the cures below it, as it resolves a query
    /// from the inside out.
    fn analyzer_passes(&self, new: &Cure) -> u64 {
        let plan = &self.analysis.bound.plan;
        let depths: HashMap<NodeId, u64> =
            self.cures.iter().chain([new]).map(|cure| (cure.node, cure.rewrite.recipe.depth())).collect();
        let mut passes: Vec<u64> = Vec::new();
        for node in plan.ids().take_while(|node| *node <= new.node) {
            let node_passes = depths.get(&node).filter(|depth| **depth > 0).map_or(0, |depth| 2 * depth + 6);
            passes.push(
                node_passes + plan[node].children().into_iter().map(|child| passes[child.index()]).max().unwrap_or(0),
            );
        }
        passes[new.node.index()]
    }

    /// How many table scans Spark runs for the node that `new` cures.
    fn scans(&self, new: &Cure) -> u64 {
        let plan = &self.analysis.bound.plan;
        let readings: HashMap<NodeId, &[u64]> =
            self.cures.iter().chain([new]).map(|cure| (cure.node, &cure.readings[..])).collect();
        let mut scans: Vec<u64> = Vec::new();
        for node in plan.ids().take_while(|node| *node <= new.node) {
            let times = readings.get(&node).copied().unwrap_or_default().iter().chain(std::iter::repeat(&1));
            let below = plan[node]
                .children()
                .into_iter()
                .zip(times)
                .map(|(child, times)| scans[child.index()].saturating_mul(*times));
            let node_scans = u64::from(matches!(plan[node].operation, Operation::Table { .. }));
            scans.push(below.fold(node_scans, u64::saturating_add));
        }
        scans[new.node.index()]
    }
}
