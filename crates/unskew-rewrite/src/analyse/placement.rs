//! Follows how rows are partitioned from one operator to the next. Where one relies on an earlier one's shuffle, AQE
//! may split neither.

use std::collections::{HashMap, HashSet};

use unskew_model::{JoinType, Side, SparkConf};
use unskew_sql::plan::Operation;
use unskew_sql::{Expr, NodeId, Plan};

use super::Operator;

/// Rows that an operator has placed by a key, so that a later one on that key needs no shuffle.
#[derive(Debug, Clone)]
struct Placement {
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
        .filter(|(_, own)| own.subquery.is_none())
        .map(|(at, own)| (own.node, at))
        .collect();
    let mut placed: Vec<Vec<Placement>> = Vec::new();
    for node in plan.ids() {
        let of = |input: NodeId| placed[input.index()].clone();
        let here = match (&plan[node].operation, positions.get(&node)) {
            (Operation::Join(join), Some(at)) => join_placement(operators, *at, join.inputs.map(of), plan, conf),
            (Operation::Window(window), Some(at)) => grouping_placement(operators, *at, of(window.input), plan),
            // Spark's copies of a row have new columns, by which nothing is placed.
            (Operation::Aggregate(aggregate), Some(at))
                if operators[*at].copies.is_empty() && aggregate.sets.is_none() =>
            {
                let mut here = grouping_placement(operators, *at, of(aggregate.input), plan);
                let keys = aggregate.keys.iter().map(|key| plan.read(key.column)).collect::<Vec<_>>();
                here.extend(
                    here.iter()
                        .any(|own| own.operator == *at)
                        .then(|| Placement { by: canonical(&keys, plan), operator: *at }),
                );
                here
            }
            (Operation::Repartition { keys, .. }, Some(at)) => {
                vec![Placement { by: canonical(keys, plan), operator: *at }]
            }
            (Operation::Cte { definition: input, .. }, _)
            | (
                Operation::Project { input, .. }
                | Operation::Generate { input, .. }
                | Operation::Distinct { input, .. },
                _,
            ) => of(*input),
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

fn join_placement(
    operators: &mut [Operator],
    at: usize,
    inputs: [Vec<Placement>; 2],
    plan: &Plan,
    conf: &SparkConf,
) -> Vec<Placement> {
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
    let placed =
        Side::BOTH.into_iter().filter(keeps_place).map(|side| Placement { by: keys[side].clone(), operator: at });
    let placed = placed.collect();
    operators[at].shape.join = Some(join);
    placed
}

fn grouping_placement(operators: &mut [Operator], at: usize, input: Vec<Placement>, plan: &Plan) -> Vec<Placement> {
    let by = canonical(&operators[at].keys[0], plan);
    let Some(earlier) = input.iter().find(|earlier| !earlier.by.is_empty() && earlier.by.is_subset(&by)) else {
        return vec![Placement { by, operator: at }];
    };
    let reader = format!("the {} on the same key", operators[at].shape.kind);
    relied_on(&mut operators[earlier.operator], reader);
    if operators[at].shape.harmless.is_none() && operators[earlier.operator].shape.join.is_some() {
        let follower = operators[at].node;
        operators[earlier.operator].follower.get_or_insert(follower);
    }
    input
}
