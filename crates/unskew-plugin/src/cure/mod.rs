//! Builds the cure: the plan that replaces a skewed region.
//!
//! ```text
//! partitions   0 1 2 | 3        | 4 5 6 7      3 is skewed
//! tasks        0-2   | 3a 3b 3c | 4-5  6-7     Spark's own plan reads the rest, in its own tasks
//! ```
//!
//! The skewed partitions are taken out, and one shuffle's part of them is cut into pieces. A [`Branch`] then follows
//! those pieces up through the region's operators. Skewed partitions in which another shuffle is the large one get a
//! branch of their own.

mod aggregate;
mod branch;
mod join;
mod pieces;
mod recipe;
mod retry;
mod skipped_rows;
mod sort;
pub mod sums;
mod variety;
mod window;

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::units::counted;

use self::branch::{Branch, BuiltBranch};
use crate::context::DecisionContext;
use crate::plan::{Plan, Span};
use crate::readers;
use crate::refusal::Refusal;
use crate::region::Operator;
use crate::shuffle::Origin;

/// The most nodes that a region may have to be cured. A longer chain of operators on one key would make a plan that is
/// slow to build.
const MAX_NODES: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Cure {
    /// The plans that replace the region. The cure's tasks are the tasks of these plans, concatenated in order.
    pub branches: Vec<Plan>,
    /// The skewed partitions that the cure spreads over several tasks, for the Scala half to check.
    pub cuts: Vec<CutPartitions>,
    pub remedies: Vec<String>,
    /// Whether only `collect` may run the cure. Spark keeps a DataFrame's plan, and a later action may rely on which
    /// task a row is in.
    pub is_only_for_collect: bool,
}

/// The partitions that a cure cuts, of the shuffle that `node` reads.
#[derive(Serialize, JsonSchema)]
pub struct CutPartitions {
    pub node: usize,
    pub partitions: Vec<usize>,
}

/// Returns the cure for a skewed region, and a sentence that says what the cure does.
pub fn cure(context: DecisionContext) -> Result<(Cure, String), Refusal> {
    require_cuttable(context)?;
    let mut built = Vec::new();
    for (shuffle, partitions) in groups(context) {
        match Branch::new(context, shuffle, partitions).build() {
            Ok(branch) => built.push(branch),
            Err(refusal @ Refusal::Unprobed(_)) => return Err(refusal),
            // The worst partition is in the first group. A cure that left that partition out would not make the stage
            // faster.
            Err(refusal) if built.is_empty() => return Err(refusal),
            Err(_) => {}
        }
    }
    let partitions = built.iter().map(|branch| branch.cut.partitions.len()).sum::<usize>();
    let steps = built.iter().flat_map(|branch| &branch.remedies);
    let summary = steps.clone().map(|(_, summary)| summary).unique().join("; then ");
    let remedies = steps.map(|(name, _)| name.clone()).unique().collect();
    let needs_indifference = built.iter().any(|branch| branch.needs_indifferent_readers);
    let is_only_for_collect = needs_indifference && readers::is_collected(&context.evidence.readers);
    let (branches, cuts) = with_rest(context, built);
    let cure = Cure { branches, cuts, remedies, is_only_for_collect };
    Ok((cure, format!("take out {}; {summary}", counted(partitions as u64, "partition"))))
}

fn require_cuttable(context: DecisionContext) -> Result<(), Refusal> {
    let (nodes, readers) = (&context.region.nodes, &context.evidence.readers);
    if nodes.iter().all(|node| node.kind().is_none()) && !readers::has_folder_per_key(readers) {
        return Err(if is_by_range(context) { Refusal::UserRanges } else { Refusal::UserRepartition });
    }
    for node in nodes {
        match &node.operator {
            Operator::Other { .. } if node.inputs.is_empty() => return Err(Refusal::Unshuffled),
            Operator::Other { name } => return Err(Refusal::NoRemedy(name.clone())),
            _ => readers::task_dependent_refusal(node.expressions.functions()).map_or(Ok(()), Err)?,
        }
    }
    readers::require_cuttable(readers)?;
    if context.evidence.shuffles.iter().any(|shuffle| shuffle.is_indeterminate) {
        return Err(Refusal::Indeterminate);
    }
    if nodes.len() > MAX_NODES { Err(Refusal::TooLong) } else { Ok(()) }
}

fn is_by_range(context: DecisionContext) -> bool {
    context.region.shuffles.iter().any(|shuffle| shuffle.is_by_range)
}

fn is_sort(context: DecisionContext) -> bool {
    context.region.shuffles.iter().any(|shuffle| shuffle.is_by_range && shuffle.origin == Origin::Required)
}

/// Groups the skewed partitions by the shuffle to cut in them, with the worst group first. A sort's partitions must
/// stay in order, so for a sort only neighbouring partitions share a group.
fn groups(context: DecisionContext) -> Vec<(usize, Vec<usize>)> {
    let (region, skewed) = (context.region, &context.survey.skewed);
    let mut groups = match is_sort(context) {
        true => {
            let are_neighbours = |a: &usize, b: &usize| (a + 1..*b).all(|at| context.survey.load(at) == 0);
            skewed.chunk_by(are_neighbours).map(|run| (0, run.to_vec())).collect_vec()
        }
        false => {
            let shuffle = |partition: &usize| pieces::shuffle_to_cut(context, region.top(), *partition);
            skewed.iter().copied().into_group_map_by(shuffle).into_iter().sorted().collect()
        }
    };
    groups.sort_by_key(|(_, partitions)| Reverse(partitions.iter().map(|at| context.survey.load(*at)).max()));
    groups
}

/// Adds Spark's original plan for the partitions that are not cut, so that every partition is in exactly one branch.
/// The cut branches come first because their tasks are the longest, unless the tasks must keep the order of a sort.
fn with_rest(context: DecisionContext, mut built: Vec<BuiltBranch>) -> (Vec<Plan>, Vec<CutPartitions>) {
    let taken = built.iter().flat_map(|branch| branch.cut.partitions.clone()).sorted().collect_vec();
    let starts = [0].into_iter().chain(taken.iter().map(|partition| partition + 1));
    let ends = taken.iter().copied().chain([context.region.partitions()]);
    let mut rest =
        starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| Span { start, end }).collect_vec();
    let rest_of = |partitions: Vec<Span>| (!partitions.is_empty()).then_some(Plan::Rest { partitions });

    let (mut branches, mut cuts) = (Vec::new(), Vec::new());
    built.sort_by_key(|branch| branch.cut.partitions[0]);
    for branch in built {
        if is_sort(context) {
            let later = rest.split_off(rest.partition_point(|span| span.start < branch.cut.partitions[0]));
            branches.extend(rest_of(std::mem::replace(&mut rest, later)));
        }
        branches.push(branch.plan);
        cuts.push(branch.cut);
    }
    branches.extend(rest_of(rest));
    (branches, cuts)
}
