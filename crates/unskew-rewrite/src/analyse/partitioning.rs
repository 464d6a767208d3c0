//! Follows how rows are partitioned from one operator to the next. Where an operator relies on an earlier operator's
//! shuffle, AQE may split neither of the two.

use std::collections::{HashMap, HashSet};

use unskew_model::{JoinType, Side, SparkConf};
use unskew_sql::plan::Operation;
use unskew_sql::{Expr, NodeId, Plan};

use super::Operator;

/// A hash partitioning that an operator leaves its rows in, so that a later operator on the same key needs no shuffle.
#[derive(Debug, Clone)]
struct OutputPartitioning {
    by: HashSet<Expr>,
    operator: usize,
}

fn canonical<'a>(key: impl IntoIterator<Item = &'a Expr>, plan: &Plan) -> HashSet<Expr> {
    key.into_iter().map(|part| plan.canonical(part)).collect()
}

pub fn trace(plan: &Plan, operators: &mut [Operator], conf: &SparkConf) {
    let positions: HashMap<NodeId, usize> = operators
        .iter()
        .enumerate()
        .filter(|(_, operator)| operator.subquery.is_none())
        .map(|(at, operator)| (operator.node, at))
        .collect();
    let mut placed: Vec<Vec<OutputPartitioning>> = Vec::new();
    for node in plan.ids() {
        let of_input = |input: NodeId| placed[input.index()].clone();
        let here = match (&plan[node].operation, positions.get(&node)) {
            (Operation::Join(join), Some(at)) => {
                join_partitioning(operators, *at, join.inputs.map(of_input), plan, conf)
            }
            (Operation::Window(window), Some(at)) => {
                grouping_partitioning(operators, *at, of_input(window.input), plan)
            }
            // An aggregate for which Spark copies rows is left out: the copies have new columns, which no partitioning
            // covers.
            (Operation::Aggregate(aggregate), Some(at))
                if operators[*at].copies.is_empty() && aggregate.sets.is_none() =>
            {
                let mut here = grouping_partitioning(operators, *at, of_input(aggregate.input), plan);
                let keys = aggregate.keys.iter().map(|key| plan.read(key.column)).collect::<Vec<_>>();
                here.extend(
                    here.iter()
                        .any(|partitioning| partitioning.operator == *at)
                        .then(|| OutputPartitioning { by: canonical(&keys, plan), operator: *at }),
                );
                here
            }
            (Operation::Repartition { keys, .. }, Some(at)) => {
                vec![OutputPartitioning { by: canonical(keys, plan), operator: *at }]
            }
            (Operation::Cte { definition: input, .. }, _)
            | (
                Operation::Project { input, .. }
                | Operation::Generate { input, .. }
                | Operation::Distinct { input, .. },
                _,
            ) => of_input(*input),
            _ => Vec::new(),
        };
        placed.push(here);
    }
}

fn relied_on(operator: &mut Operator, by: String) {
    if let Some(join) = &mut operator.shape.join {
        join.relied_on_by = Some(by);
    }
}

fn join_partitioning(
    operators: &mut [Operator],
    at: usize,
    inputs: [Vec<OutputPartitioning>; 2],
    plan: &Plan,
    conf: &SparkConf,
) -> Vec<OutputPartitioning> {
    let Some(mut join) = operators[at].shape.join.clone() else { return Vec::new() };
    if let Some(broadcast) = operators[at].statistics.skew().and_then(|skew| join.broadcast(skew, conf)) {
        return inputs[broadcast.side.other()].clone();
    }
    let keys = Side::BOTH.map(|side| canonical(&operators[at].keys[side as usize], plan));
    for side in Side::BOTH {
        if let Some(earlier) = inputs[side].iter().find(|earlier| earlier.by == keys[side]) {
            let earlier = &mut operators[earlier.operator];
            join.shape_fault = Some((side, format!("is already partitioned on the key by the {}", earlier.title)));
            relied_on(earlier, "a later join on the same key".into());
        }
    }
    let keeps_place = |side: &Side| join.join_type != JoinType::Full && !join.join_type.keeps_unmatched(side.other());
    let placed = Side::BOTH
        .into_iter()
        .filter(keeps_place)
        .map(|side| OutputPartitioning { by: keys[side].clone(), operator: at });
    let placed = placed.collect();
    operators[at].shape.join = Some(join);
    placed
}

fn grouping_partitioning(
    operators: &mut [Operator],
    at: usize,
    input: Vec<OutputPartitioning>,
    plan: &Plan,
) -> Vec<OutputPartitioning> {
    let by = canonical(&operators[at].keys[0], plan);
    let Some(earlier) = input.iter().find(|earlier| !earlier.by.is_empty() && earlier.by.is_subset(&by)) else {
        return vec![OutputPartitioning { by, operator: at }];
    };
    let reader = format!("the {} on the same key", operators[at].shape.kind);
    relied_on(&mut operators[earlier.operator], reader);
    if operators[at].shape.harmless.is_none() && operators[earlier.operator].shape.join.is_some() {
        let follower = operators[at].node;
        operators[earlier.operator].follower.get_or_insert(follower);
    }
    input
}
