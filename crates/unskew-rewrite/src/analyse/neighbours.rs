//! Compares a query's operators with each other, to find those that are trivial beside the rest, and the joins whose
//! hot key also stalls the window or aggregate that follows.

use itertools::Itertools;
use unskew_model::key::REWRITE_RATIO;
use unskew_remedy::{Cluster, Skew};

use super::Operator;

/// A task with fewer rows than this takes next to no time, however skewed it is.
const FEW_ROWS: u64 = 1_000;

pub fn compare(operators: &mut [Operator], cluster: &Cluster) {
    let dwarfed = operators.iter().map(|operator| operator.statistics.skew().map_or(0, dwarfed_by)).collect_vec();
    let two_largest = dwarfed.iter().copied().enumerate().k_largest_by_key(2, |(_, rows)| *rows).collect_vec();
    for at in 0..operators.len() {
        let of_others = two_largest.iter().find(|(other, _)| *other != at);
        operators[at].shape.trivial_rows = of_others.map_or(0, |(_, rows)| *rows);

        let follower = operators[at].follower.and_then(|node| operators.iter().find(|operator| operator.node == node));
        let stalls = |operator: &&Operator| {
            operator.statistics.skew().is_some_and(|skew| operator.shape.predict(skew, cluster).stalls)
        };
        let follower = follower.filter(stalls).map(|follower| (follower.node, follower.shape.kind));
        operators[at].follower = follower.map(|(node, _)| node);
        operators[at].shape.join.iter_mut().for_each(|join| join.follower = follower.map(|(_, kind)| kind));
    }
}

/// The row count below which another operator's task is trivial beside the operator that has this `skew`, where such a
/// task would be no straggler.
fn dwarfed_by(skew: &Skew) -> u64 {
    let (all, largest) = (skew.work().iter().sum::<u64>(), skew.work().into_iter().max().unwrap_or(0));
    // A straggler's size is capped at a fortieth of all the work because, with few partitions, five times the mean is
    // much of the whole.
    let straggler = ((REWRITE_RATIO * skew.mean_work() as f64) as u64).min(all / 40);
    straggler.max(largest / 100).max(FEW_ROWS.min(all / 4))
}
