//! Judges whether AQE has dealt with a region's skew by itself, and if not, why not.

use unskew_model::aqe::{Aqe, JoinFacts, SkewRule, Verdict};
use unskew_model::units::counted;
use unskew_model::{OperatorKind, Side, conf};

use crate::context::DecisionContext;
use crate::region::{Operator, RegionJoin};
use crate::shuffle::Origin;
use crate::survey::LoadSource;

/// The largest share of a partition that one piece may hold for the pieces to count as even. Such pieces count as even
/// however large they are, because a piece cannot be smaller than what one map task wrote.
pub const EVEN_SHARE: f64 = 0.25;

/// Returns what AQE does about the skew. `shuffle` is the position of the shuffle that has the hot keys, and `operator`
/// is the position of the node that the hot keys stall.
pub fn judge(context: DecisionContext, shuffle: usize, operator: Option<usize>) -> Verdict {
    let node = operator.map(|at| (at, &context.region.nodes[at]));
    match (node, context.region.shuffles[shuffle].origin) {
        (Some((at, node)), _) if let Operator::Join(join) = &node.operator => judge_join(context, at, join, shuffle),
        (None, Origin::Required) => {
            Verdict::plain(Aqe::Broadcast, "Spark broadcasts one side, so the key's rows stay apart")
        }
        (None, Origin::Rebalance) => judge_rebalance(context, shuffle),
        _ => {
            let kind = node.and_then(|(_, node)| node.kind()).unwrap_or(OperatorKind::Repartition);
            Verdict::plain(Aqe::NotApplicable, format!("AQE never splits the shuffle of {}", kind.with_article()))
        }
    }
}

fn judge_rebalance(context: DecisionContext, shuffle: usize) -> Verdict {
    let loads = &context.survey.loads[shuffle];
    let is_even = |at: usize| {
        let (share, _) = context.evidence.shuffles[shuffle].split_of(at);
        share <= EVEN_SHARE || share * loads.partitions[at] as f64 <= loads.limit as f64
    };
    match loads.skewed().all(is_even) {
        true => Verdict::plain(Aqe::Handled, "AQE cuts the large partitions of a REBALANCE"),
        false => Verdict::plain(Aqe::BelowThreshold, "AQE cuts a REBALANCE only by bytes, and between map tasks"),
    }
}

fn judge_join(context: DecisionContext, at: usize, join: &RegionJoin, shuffle: usize) -> Verdict {
    if let Some(tasks) = tasks_of_split(context, at).filter(|_| join.is_split_by_aqe) {
        let partitions = counted(context.survey.skewed.len() as u64, "partition");
        return Verdict::plain(Aqe::Handled, format!("AQE splits {partitions} into {}", counted(tasks as u64, "task")));
    }
    match (&context.survey.worst().of, join_facts(context, at, join, shuffle).verdict(context.session.conf())) {
        (LoadSource::Pairs { .. }, _) => Verdict::blind_to_explosion(),
        (_, Some(verdict)) => verdict,
        _ if join.is_split_by_aqe => {
            Verdict::plain(Aqe::Unknown, "AQE splits it, but leaves a piece that is too large")
        }
        _ => Verdict::plain(Aqe::Unknown, "AQE does not split it, for a reason elsewhere in the plan"),
    }
}

/// Returns the shuffle that one side of a join reads directly, if Spark added that shuffle for the join. AQE splits a
/// join only if both sides have such a shuffle.
fn direct_shuffle(context: DecisionContext, join: usize, side: Side) -> Option<usize> {
    let nodes = &context.region.nodes;
    let Operator::Read { shuffle } = nodes[nodes[join].inputs[side as usize]].operator else { return None };
    (context.region.shuffles[shuffle].origin == Origin::Required).then_some(shuffle)
}

/// Returns the number of tasks into which AQE splits a join's skewed partitions, or `None` if any of those tasks is
/// still too large.
fn tasks_of_split(context: DecisionContext, join: usize) -> Option<usize> {
    let (sides, mut tasks) =
        ([direct_shuffle(context, join, Side::Left)?, direct_shuffle(context, join, Side::Right)?], 0);
    for partition in context.survey.skewed.iter().copied() {
        let cuts = sides.map(|shuffle| context.evidence.shuffles[shuffle].split_of(partition));
        for loads in &context.survey.loads {
            let (share, may_be_large) = match loads.of {
                LoadSource::Shuffle(at) if let Some(side) = sides.iter().position(|shuffle| *shuffle == at) => {
                    (cuts[side].0, true)
                }
                LoadSource::Pairs { join: at, .. } if at == join => {
                    (cuts[0].0 * cuts[1].0, !std::ptr::eq(loads, context.survey.worst()))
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

fn join_facts(context: DecisionContext, at: usize, join: &RegionJoin, shuffle: usize) -> JoinFacts {
    let (region, hot, loads) =
        (context.region, &context.region.shuffles[shuffle], &context.survey.loads[shuffle].partitions);
    let hottest = context.survey.skewed.iter().copied().max_by_key(|at| loads[*at]).unwrap_or(0);
    let follower = region.operators_from(at).nth(1).map(|at| &region.nodes[at]);
    let believed = hot.partition_bytes[hottest];
    let is_averaged = hot.partitions() as u64 > context.session.conf().number(conf::AVERAGING_PARTITIONS);
    let placed = Side::BOTH.into_iter().find(|side| direct_shuffle(context, at, *side).is_none());
    let blocks = context.evidence.shuffles[shuffle].blocks_of(hottest);
    JoinFacts {
        join_type: join.join_type,
        hot_side: region.side_of(region.read_node(shuffle), at),
        is_hash_join: join.is_hash_join,
        shape_fault: placed.map(|side| (side, "is partitioned on the key already".into())),
        relied_on_by: follower.and_then(|node| node.kind()).map(OperatorKind::with_article),
        has_follower: follower.is_some_and(|node| node.operator.needs_whole_keys()),
        partitions: hot.partitions(),
        hot_bytes: if is_averaged { loads[hottest] } else { believed },
        reported_bytes: Some(believed),
        median_bytes: SkewRule::median(&hot.partition_bytes),
        map_tasks: blocks.map(|blocks| if blocks.largest_share() > 2.0 / 3.0 { 1 } else { hot.map_tasks }),
    }
}
