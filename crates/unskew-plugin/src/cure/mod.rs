//! Gives each operator of a region its recipe for the skewed partitions, from the bottom up.
//!
//! The decision and the recipes are those of every front end. They see the skewed partitions as their whole input. An
//! operator that gets no recipe runs as written, after a shuffle of its own.

mod aggregate;
mod facts;
mod join;
mod placing;
mod window;

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::units::counted;
use unskew_remedy::recipe::Step;
use unskew_remedy::{Decline, Remedy, Rewrite, Sizing, operator, remedies};
use unskew_sql::{Dialect, Names};

use crate::cut::{Cut, EVEN_SHARE};
use crate::refusal::{MAX_NODES, Refusal};
use crate::region::{self, Node, Operator};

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
    let mut keys = cut.region.shuffles.iter().flat_map(|shuffle| shuffle.keys());
    if keys.any(|key| key.has_invalid_text && curing.is_in_skewed(key.partition) && curing.is_large(key.rows)) {
        return Err(Refusal::InvalidText);
    }
    let recipes: Vec<_> = nodes.iter().enumerate().map(|(at, node)| curing.node(at, node)).try_collect()?;
    if curing.rewrites.is_empty() {
        return Err(curing.without_hot_key());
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
            Operator::Other { .. } if node.inputs.is_empty() => return Err(Refusal::Unshuffled),
            Operator::Other { name, .. } => return Err(Refusal::NoRemedy(name.clone())),
        };
        let may_broadcast = self.cut.session.may_broadcast;
        let mut selects = steps.iter().flatten().flat_map(|step| &step.branches);
        if !may_broadcast && selects.any(|select| !select.broadcast.is_empty()) {
            return Err(Refusal::NoBroadcast);
        }
        let only_broadcasts = |steps: &[Step]| steps.len() == 1 && !steps[0].branches[0].broadcast.is_empty();
        self.is_cheap.push(match &node.operator {
            // What a second reading finds is broadcast.
            _ if !may_broadcast => false,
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
}
