//! What AQE has done about a region's skew by itself, and why no more.

use unskew_model::aqe::{Aqe, JoinFacts, SkewRule, Verdict};
use unskew_model::units::counted;
use unskew_model::{OperatorKind, Side, conf};

use crate::case::Case;
use crate::region::{Join, Operator};
use crate::shuffle::Origin;
use crate::survey::Source;

/// Pieces with no more of a partition than this are even enough, however large: the map tasks were no smaller.
pub const EVEN_SHARE: f64 = 0.25;

/// `shuffle` is the one with the hot keys, and `operator` the node that they stall.
pub fn judge(case: Case, shuffle: usize, operator: Option<usize>) -> Verdict {
    let node = operator.map(|at| (at, &case.region.nodes[at]));
    match (node, case.region.shuffles[shuffle].origin) {
        (Some((at, node)), _) if let Operator::Join(join) = &node.operator => of_join(case, at, join, shuffle),
        (None, Origin::Required) => {
            Verdict::plain(Aqe::Broadcast, "Spark broadcasts one side, so the key's rows stay apart")
        }
        (None, Origin::Rebalance) => of_rebalance(case, shuffle),
        _ => {
            let kind = node.and_then(|(_, node)| node.kind()).unwrap_or(OperatorKind::Repartition);
            Verdict::plain(Aqe::NotApplicable, format!("AQE never splits the shuffle of {}", kind.with_article()))
        }
    }
}

fn of_rebalance(case: Case, shuffle: usize) -> Verdict {
    let loads = &case.survey.loads[shuffle];
    let is_even = |at: usize| {
        let (share, _) = case.evidence.shuffles[shuffle].split_of(at);
        share <= EVEN_SHARE || share * loads.partitions[at] as f64 <= loads.limit as f64
    };
    match loads.skewed().all(is_even) {
        true => Verdict::plain(Aqe::Handled, "AQE cuts the large partitions of a REBALANCE"),
        false => Verdict::plain(Aqe::BelowThreshold, "AQE cuts a REBALANCE only by bytes, and between map tasks"),
    }
}

fn of_join(case: Case, at: usize, join: &Join, shuffle: usize) -> Verdict {
    if let Some(tasks) = tasks_of_split(case, at).filter(|_| join.is_split_by_aqe) {
        let partitions = counted(case.survey.skewed.len() as u64, "partition");
        return Verdict::plain(Aqe::Handled, format!("AQE splits {partitions} into {}", counted(tasks as u64, "task")));
    }
    match (&case.survey.worst().of, join_facts(case, at, join, shuffle).verdict(case.session.conf())) {
        (Source::Pairs { .. }, _) => Verdict::blind_to_explosion(),
        (_, Some(verdict)) => verdict,
        _ if join.is_split_by_aqe => {
            Verdict::plain(Aqe::Unknown, "AQE splits it, but leaves a piece that is too large")
        }
        _ => Verdict::plain(Aqe::Unknown, "AQE does not split it, for a reason elsewhere in the plan"),
    }
}

/// The shuffle that a join's side comes straight from, as AQE asks.
fn own_shuffle(case: Case, join: usize, side: Side) -> Option<usize> {
    let nodes = &case.region.nodes;
    let Operator::Read { shuffle } = nodes[nodes[join].inputs[side as usize]].operator else { return None };
    (case.region.shuffles[shuffle].origin == Origin::Required).then_some(shuffle)
}

/// The tasks that AQE's split makes of the skewed partitions. `None` unless those are small enough.
fn tasks_of_split(case: Case, join: usize) -> Option<usize> {
    let (sides, mut tasks) = ([own_shuffle(case, join, Side::Left)?, own_shuffle(case, join, Side::Right)?], 0);
    for partition in case.survey.skewed.iter().copied() {
        let cuts = sides.map(|shuffle| case.evidence.shuffles[shuffle].split_of(partition));
        for loads in &case.survey.loads {
            let (share, may_be_large) = match loads.of {
                Source::Shuffle(at) if let Some(side) = sides.iter().position(|shuffle| *shuffle == at) => {
                    (cuts[side].0, true)
                }
                Source::Pairs { join: at, .. } if at == join => {
                    (cuts[0].0 * cuts[1].0, !std::ptr::eq(loads, case.survey.worst()))
                }
                _ => continue,
            };
            let is_small = share * loads.partitions[partition] as f64 <= loads.limit as f64;
            if !(is_small || (may_be_large && share <= EVEN_SHARE)) {
                return None;
            }
        }
        tasks += cuts[0].1 * cuts[1].1;
    }
    Some(tasks)
}

fn join_facts(case: Case, at: usize, join: &Join, shuffle: usize) -> JoinFacts {
    let (region, hot, loads) = (case.region, &case.region.shuffles[shuffle], &case.survey.loads[shuffle].partitions);
    let hottest = case.survey.skewed.iter().copied().max_by_key(|at| loads[*at]).unwrap_or(0);
    let follower = region.operators_from(at).nth(1).map(|at| &region.nodes[at]);
    let believed = hot.partition_bytes[hottest];
    let is_averaged = hot.partitions() as u64 > case.session.conf().number(conf::AVERAGING_PARTITIONS);
    let placed = Side::BOTH.into_iter().find(|side| own_shuffle(case, at, *side).is_none());
    let blocks = case.evidence.shuffles[shuffle].blocks_of(hottest);
    JoinFacts {
        join_type: join.join_type,
        hot_side: region.side_of(region.reading(shuffle), at),
        is_hash_join: join.is_hash_join,
        shape_fault: placed.map(|side| (side, "is partitioned on the key already".into())),
        relied_on_by: follower.and_then(|node| node.kind()).map(OperatorKind::with_article),
        has_follower: follower.is_some_and(|node| node.operator.needs_whole_keys()),
        partitions: hot.partitions(),
        hot_bytes: if is_averaged { loads[hottest] } else { believed },
        believed_bytes: Some(believed),
        median_bytes: SkewRule::median(&hot.partition_bytes),
        map_tasks: blocks.map(|blocks| if blocks.largest_share() > 2.0 / 3.0 { 1 } else { hot.map_tasks }),
    }
}
