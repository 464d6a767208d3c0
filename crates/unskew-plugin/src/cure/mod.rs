//! Gives each operator of a region its recipe for the skewed partitions, from the bottom up.
//!
//! The decision and the recipes are those of every front end. They see the skewed partitions as their whole input. An
//! operator that gets no recipe runs as written, after a shuffle of its own.

mod aggregate;
mod join;
mod window;

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::plugin::MIN_ROW_LOAD;
use unskew_model::units::counted;
use unskew_model::{DataType, KeyValues, OperatorKind, Side, Sides};
use unskew_remedy::operator::{self, Relation, Write};
use unskew_remedy::recipe::{Select, Step};
use unskew_remedy::remedies::{self, break_ties};
use unskew_remedy::{
    Action, Candidate, Case, Choice, Decline, HotKey, Lineage, Observed, Remedy, Rewrite, Shape, Sizing, Skew,
    Statistics, decide,
};
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::{Dialect, Names};

use crate::cut::{Cut, EVEN_SHARE};
use crate::region::{self, Node, Operator};
use crate::value::{SortKey, Value};

/// A longer chain of operators on one key would make a plan that is slow to analyse.
const MAX_NODES: usize = 200;

/// Why a skewed region is left as Spark planned it.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Declined(#[from] Decline),
    #[error("we have no remedy for {0}, which needs this key's rows together")]
    NoRemedy(String),
    #[error("{0} is partitioned on the key without a shuffle, so it cannot be read in parts")]
    Unshuffled(String),
    #[error("a repartition stays as it was written, unless it feeds a partitioned write of files")]
    OwnRepartition,
    #[error("the job repartitions by this key and then reads the rows itself, so it may count on their places")]
    PlacedByUser,
    #[error("{0} would give other values if the rows were in other tasks")]
    Placement(String),
    #[error("{0} may count on the order that a window or a sort has left the rows in")]
    Order(String),
    #[error("a limit follows, so Spark may never read the skewed partition")]
    Limit,
    #[error("a coalesce follows, which would put the pieces back together")]
    Coalesce,
    #[error("a later step relies on the partitioning, and would need a new shuffle that is just as skewed")]
    ExtraShuffle,
    #[error("Spark calls the stage indeterminate: if it were lost between two readings, they might differ")]
    Indeterminate,
    #[error("no one key fills the partition; more shuffle partitions would spread its keys")]
    NoHotKey,
    #[error("its few rows are large, and a row cannot be cut")]
    LargeRows,
    #[error("a MERGE needs all matches of a target's row in one task, and the hot key is in its source")]
    Pinned,
    #[error("a cure depends on how often the values repeat, which only spark.unskew.mode=fix counts")]
    UncountedRepeats,
    #[error("the map tasks took no sample of the window's order")]
    NoOrderSample,
    #[error("its rows compress so well that the sizes do not show which of the sort's ranges holds them")]
    UnknownRange,
    #[error("over {MAX_NODES} operators share this key")]
    TooLong,
}

pub struct Cured {
    pub recipes: Vec<Option<NodeRecipe>>,
    pub remedies: Vec<String>,
    pub summary: String,
}

/// Steps read a node's rows as `node_3`, and each other by name. The last is the result.
#[derive(Debug, Serialize)]
pub struct NodeRecipe {
    pub steps: Vec<Query>,
}

#[derive(Debug, Serialize)]
pub struct Query {
    pub name: String,
    pub sql: String,
}

struct Curing<'a> {
    cut: &'a Cut<'a>,
    dialect: Dialect,
    names: Names,
    /// The partitions of a recipe's shuffles.
    partitions: usize,
    /// For each node so far, how its rows are shared among tasks.
    shares: Vec<Vec<f64>>,
    /// For each node so far, whether even tasks read it without a new shuffle or a costly step.
    is_cheap: Vec<bool>,
    windows: HashMap<usize, window::Done>,
    rewrites: Vec<Rewrite>,
}

/// An operator's facts, as the decision takes them.
struct Facts {
    shape: Shape,
    statistics: Statistics,
    choice: Choice,
}

pub fn cure(cut: &Cut) -> Result<Cured, Refusal> {
    let nodes = &cut.region.nodes;
    if nodes.len() > MAX_NODES {
        return Err(Refusal::TooLong);
    }
    let mut curing = Curing {
        cut,
        dialect: Dialect::of_expressions(cut.session.conf()).map_err(Decline::from)?,
        names: Names::default(),
        partitions: cut.recipe_partitions(),
        shares: Vec::new(),
        is_cheap: Vec::new(),
        windows: HashMap::new(),
        rewrites: Vec::new(),
    };
    let recipes: Vec<_> = nodes.iter().enumerate().map(|(at, node)| curing.node(at, node)).try_collect()?;
    if curing.rewrites.is_empty() {
        return Err(Refusal::NoHotKey);
    }
    let partitions = counted(cut.survey.skewed.len() as u64, "partition");
    Ok(Cured {
        recipes,
        remedies: curing.rewrites.iter().map(|own| own.remedy.to_string()).unique().collect(),
        summary: format!(
            "take out {partitions}; {}",
            curing.rewrites.iter().map(|own| &own.summary).dedup().join("; then ")
        ),
    })
}

fn name_of(node: usize) -> String {
    format!("node_{node}")
}

impl Facts {
    fn case<'a>(&'a self, curing: &'a Curing) -> Case<'a> {
        let Self { shape, statistics, choice } = self;
        Case { shape, statistics, choice, cluster: &curing.cut.session.cluster }
    }

    /// The hot keys and the ranked remedies. `None` where no key is hot.
    fn decide(&self, curing: &Curing) -> Option<(Vec<HotKey>, Vec<Candidate>)> {
        let decision = decide(self.case(curing));
        let Action::Cure(candidates) = decision.action else { return None };
        (!decision.hot.is_empty() || self.shape.key_types.is_empty()).then_some((decision.hot, candidates))
    }
}

impl Curing<'_> {
    fn node(&mut self, at: usize, node: &Node) -> Result<Option<NodeRecipe>, Refusal> {
        let steps = match &node.operator {
            Operator::Read { .. } | Operator::Step(_) => None,
            Operator::Partials(partials) => self.partials(at, partials)?,
            Operator::Join(join) => self.join(node, join)?,
            Operator::Window(window) => self.window(at, node, window)?,
            Operator::Aggregate { functions, is_on_key } => {
                self.aggregate(node, functions, *is_on_key).map(|()| None)?
            }
            Operator::Sort { keys } => Some(self.sort(node, keys)?),
            Operator::Write { keys } => self.write(node, keys)?,
            Operator::Other { name, .. } if node.inputs.is_empty() => return Err(Refusal::Unshuffled(name.clone())),
            Operator::Other { name, .. } => return Err(Refusal::NoRemedy(name.clone())),
        };
        let only_broadcasts = |steps: &[Step]| steps.len() == 1 && !steps[0].branches[0].broadcast.is_empty();
        self.is_cheap.push(match &node.operator {
            Operator::Read { shuffle } => self.cut.shares(*shuffle).iter().all(|share| *share <= EVEN_SHARE),
            Operator::Step(region::Step::Project | region::Step::Filter) => self.is_cheap[node.inputs[0]],
            Operator::Join(_) if steps.as_deref().is_some_and(only_broadcasts) => {
                node.inputs.iter().any(|input| self.is_cheap[*input] && self.is_hot(*input))
            }
            _ => false,
        });
        self.shares.push(match &node.operator {
            Operator::Read { shuffle } => self.cut.shares(*shuffle),
            Operator::Step(_) => self.shares[node.inputs[0]].clone(),
            _ => vec![1.0 / self.partitions as f64; self.partitions],
        });
        let query = |step: Step| Query {
            sql: step.branches.iter().map(|own| format!("({own})")).join(" UNION ALL "),
            name: step.name,
        };
        Ok(steps.map(|steps| NodeRecipe { steps: steps.into_iter().map(query).collect() }))
    }

    fn is_in_skewed(&self, partition: usize) -> bool {
        self.cut.survey.skewed.binary_search(&partition).is_ok()
    }

    /// About how many of a node's rows the skewed partitions hold.
    fn rows(&self, node: usize) -> u64 {
        let flow = &self.cut.survey.flows[node];
        let listed = flow.keys.iter().filter(|key| self.is_in_skewed(key.partition)).map(|key| key.rows);
        let share = self.cut.survey.skewed.len() as f64 / self.cut.region.partitions() as f64;
        listed.fold((flow.other_rows as f64 * share) as u64, u64::saturating_add)
    }

    /// Whether so many rows, in one task, would be skewed by themselves.
    fn is_large(&self, rows: u64) -> bool {
        let row_load = self.cut.region.shuffles.iter().map(|own| own.row_load()).fold(0.0, f64::max);
        rows as f64 * row_load > self.cut.session.skew_rule().floor as f64 / 2.0
    }

    /// Whether a node has the rows that make the partitions skewed.
    fn is_hot(&self, node: usize) -> bool {
        let flow = &self.cut.survey.flows[node];
        let is_unfolded = |shuffle: usize| self.rows(node) >= self.rows(self.cut.region.reading(shuffle));
        match flow.bounded_by {
            Some(shuffle) => self.cut.survey.is_skewed(shuffle) && is_unfolded(shuffle) && self.has_rows_to_cut(node),
            None => self.is_large(self.rows(node)),
        }
    }

    fn has_rows_to_cut(&self, node: usize) -> bool {
        let mut keys = self.cut.survey.flows[node].keys.iter();
        keys.any(|key| self.is_in_skewed(key.partition) && key.rows > 1)
    }

    fn relation(&self, node: usize) -> Relation {
        let own = &self.cut.region.nodes[node];
        Relation {
            name: name_of(node),
            label: "rows".into(),
            columns: own.columns.iter().map(|column| column.named()).collect(),
            stable_columns: own.columns.iter().filter(|column| column.is_stable).map(|column| column.named()).collect(),
            nondeterminism: own.nondeterminism.clone().map(Nondeterminism::Step),
            has_spelled_names: false,
        }
    }

    fn shape(&self, kind: OperatorKind, inputs: &[usize], key_types: Vec<DataType>) -> Shape {
        let labels = match inputs {
            [_, _] => Side::BOTH.map(|side| format!("their {side} side")).into(),
            _ => vec!["their rows".into()],
        };
        let mut shape =
            Shape { observed: Some(Observed::Stalled), ..Shape::new(kind, labels, key_types, self.partitions) };
        for (lineage, input) in shape.lineage.iter_mut().zip(inputs) {
            let flow = &self.cut.survey.flows[*input];
            *lineage = Lineage { scans: flow.scans, operators: flow.operators, ..Lineage::SCAN };
        }
        shape
    }

    /// `keys` has those of the skewed partitions.
    fn facts(&self, shape: Shape, inputs: &[usize], keys: Vec<(KeyValues, Sides<u64>)>) -> Facts {
        let totals = Side::BOTH.map(|side| inputs.get(side as usize).map_or(0, |input| self.rows(*input).max(1)));
        let mut skew = Skew::from_top_keys(keys, totals, &shape);
        for (own, input) in skew.inputs.iter_mut().zip(inputs) {
            let shuffle = self.cut.survey.flows[*input].bounded_by.map(|at| &self.cut.region.shuffles[at]);
            own.row_bytes = shuffle.map_or(1.0, |shuffle| shuffle.bytes as f64 / shuffle.rows.max(1) as f64);
            own.shuffled_row_bytes = shuffle.map_or(MIN_ROW_LOAD, |shuffle| shuffle.row_load());
            own.map_shares = self.shares.get(*input).cloned().unwrap_or_default();
        }
        let choice = Choice { max_broadcast: self.cut.session.max_broadcast, ..Choice::default() };
        Facts { shape, statistics: Statistics::Counted(skew), choice }
    }

    fn facts_of_one(&self, kind: OperatorKind, input: usize, key: &[Value]) -> Facts {
        let keys = self.cut.survey.flows[input].keys.iter().filter(|key| self.is_in_skewed(key.partition));
        let shape = self.shape(kind, &[input], key.iter().map(|part| part.read().data_type).collect());
        self.facts(shape, &[input], keys.map(|key| (key.values.clone(), [key.rows, 0])).collect())
    }

    fn rewrite(&self, remedy: Remedy, operator: &operator::Operator, sizing: Sizing) -> Result<Rewrite, Decline> {
        remedies::rewrite(remedy, operator, sizing, &self.dialect, &self.names)
    }

    fn keep(&mut self, rewrite: Rewrite) -> Vec<Step> {
        self.names.extend(&rewrite.recipe.names);
        let steps = rewrite.recipe.steps.clone();
        self.rewrites.push(rewrite);
        steps
    }

    /// For a cure that only needs the rows to be in pieces.
    fn keep_pieces(&mut self, remedy: Remedy, summary: String) {
        self.rewrites.push(Rewrite::in_place(remedy, summary, None));
    }

    /// Returns the rows with one more column, to be sorted by last.
    fn sort(&mut self, node: &Node, keys: &[SortKey]) -> Result<Vec<Step>, Refusal> {
        let (input, key) = (node.inputs[0], keys.iter().map(|key| key.value.clone()).collect_vec());
        let sizes = &self.cut.region.shuffles[0].partition_bytes;
        let usual =
            sizes.iter().filter(|size| **size > 0).sorted().nth(self.cut.region.shuffles[0].filled_partitions() / 2);
        if sizes.len() > 2
            && self
                .cut
                .survey
                .skewed
                .iter()
                .all(|at| usual.is_some_and(|usual| sizes[*at] < 2 * usual && sizes[*at] != *usual))
        {
            return Err(Refusal::UnknownRange);
        }
        let facts = self.facts_of_one(OperatorKind::Sort, input, &key);
        let (hot, _) = facts.decide(self).ok_or(Refusal::NoHotKey)?;
        let mut others = self.relation(input);
        others
            .stable_columns
            .retain(|column| !key.iter().any(|part| part.read().column_name().as_ref() == Some(&column.name)));
        let rewrite = break_ties::rewrite(&others, facts.case(self).sizing(&hot))?;
        let tie_breaker =
            rewrite.recipe.sort_key.iter().map(|key| unskew_remedy::recipe::Item::named(key, "tie_breaker"));
        let step = Step {
            name: self.names.fresh("with_tie_breaker"),
            branches: vec![Select::from(&others.name).adding(tie_breaker)],
        };
        self.keep(rewrite);
        Ok(vec![step])
    }

    fn write(&mut self, node: &Node, keys: &[Value]) -> Result<Option<Vec<Step>>, Refusal> {
        let (input, shares) = (node.inputs[0], &self.shares[node.inputs[0]]);
        if shares.iter().all(|share| *share <= 0.5) {
            let summary = format!("write it in {}, each as files of its own", counted(shares.len() as u64, "piece"));
            self.keep_pieces(Remedy::Rebalance, summary);
            return Ok(None);
        }
        let facts = self.facts_of_one(OperatorKind::Repartition, input, keys);
        let (hot, _) = facts.decide(self).ok_or(Refusal::NoHotKey)?;
        let write = Write { input: self.relation(input), by: keys.iter().map(Value::read).collect(), may_hint: false };
        let rewrite =
            self.rewrite(Remedy::Rebalance, &operator::Operator::Write(write), facts.case(self).sizing(&hot))?;
        Ok(Some(self.keep(rewrite)))
    }
}
