//! What AQE does about a region's skew by itself, and why no more.

use unskew_model::aqe::{self, Aqe, JoinFacts, SkewRule, Verdict};
use unskew_model::units::counted;
use unskew_model::{JoinType, OperatorKind, Side, conf};

use crate::cut::EVEN_SHARE;
use crate::region::{Join, Operator, Region};
use crate::session::Session;
use crate::shuffle::{Origin, Shuffle};
use crate::survey::{Source, Survey};

pub struct Judgement {
    pub verdict: Verdict,
    /// The join that AQE would split well enough, if the one operator after it had a shuffle of its own.
    pub held_join: Option<usize>,
}

struct Case<'a> {
    region: &'a Region,
    session: &'a Session,
    survey: &'a Survey,
}

/// `shuffle` is the one with the hot keys, and `operator` the node that they stall.
pub fn judge(
    region: &Region,
    session: &Session,
    survey: &Survey,
    shuffle: usize,
    operator: Option<usize>,
) -> Judgement {
    let plain = |aqe: Aqe, reason: &str| Judgement { verdict: Verdict::plain(aqe, reason), held_join: None };
    let (origin, node) = (region.shuffles[shuffle].origin, operator.map(|at| (at, &region.nodes[at])));
    match (node, origin) {
        (Some((at, node)), _) if let Operator::Join(join) = &node.operator => {
            Case { region, session, survey }.join(at, join, shuffle)
        }
        (None, Origin::Required) => plain(Aqe::Broadcast, "Spark broadcasts one side, so the key's rows stay apart"),
        (None, Origin::Rebalance) => Case { region, session, survey }.rebalance(shuffle),
        _ => {
            let kind = node.and_then(|(_, node)| node.kind()).unwrap_or(OperatorKind::Repartition);
            plain(Aqe::NotApplicable, &format!("AQE never splits the shuffle of {}", kind.with_article()))
        }
    }
}

/// The share of a partition that its largest piece holds, and how many there are.
fn pieces(shuffle: &Shuffle, partition: usize, target: u64) -> (f64, usize) {
    let pieces = aqe::split(shuffle.blocks(partition).iter().copied(), target);
    let bytes = || pieces.iter().map(|(_, bytes)| *bytes);
    (bytes().max().unwrap_or(1).max(1) as f64 / bytes().sum::<u64>().max(1) as f64, pieces.len())
}

impl Case<'_> {
    fn rebalance(&self, shuffle: usize) -> Judgement {
        let (own, loads) = (&self.region.shuffles[shuffle], &self.survey.loads[shuffle]);
        let is_even = |at: usize| {
            let (share, _) = pieces(own, at, self.session.advisory_size());
            share <= EVEN_SHARE || share * loads.partitions[at] as f64 <= loads.limit as f64
        };
        let verdict = match loads.skewed().all(is_even) {
            true => Verdict::plain(Aqe::Handled, "AQE cuts the large partitions of a REBALANCE"),
            false => Verdict::plain(Aqe::BelowThreshold, "AQE cuts a REBALANCE only by bytes, and between map tasks"),
        };
        Judgement { verdict, held_join: None }
    }

    fn join(&self, at: usize, join: &Join, shuffle: usize) -> Judgement {
        let facts = self.facts(at, join, shuffle);
        let tasks = self.tasks_if_split(at, facts.join_type);
        if let Some(tasks) = tasks.filter(|_| join.is_split_by_aqe) {
            let partitions = counted(self.survey.skewed.len() as u64, "partition");
            let reason = format!("AQE splits {partitions} into {}", counted(tasks as u64, "task"));
            return Judgement { verdict: Verdict::plain(Aqe::Handled, reason), held_join: None };
        }
        let verdict = match (&self.survey.worst().of, facts.verdict(self.session.conf())) {
            (Source::Pairs { .. }, _) => Verdict::blind_to_explosion(),
            (_, Some(verdict)) => verdict,
            _ if join.is_split_by_aqe => {
                Verdict::plain(Aqe::Unknown, "AQE splits it, but leaves a piece that is too large")
            }
            _ => Verdict::plain(Aqe::Unknown, "AQE does not split it, for a reason elsewhere in the plan"),
        };
        let is_held = tasks.is_some()
            && verdict.settings.keys().eq([conf::FORCE_SKEW_JOIN])
            && self.region.may_use_aqe
            && self.region.operators_from(at).count() == 2;
        Judgement { verdict, held_join: is_held.then_some(at) }
    }

    /// The shuffle that a join's side comes straight from, as AQE asks.
    fn own_shuffle(&self, join: usize, side: Side) -> Option<&Shuffle> {
        let Operator::Read { shuffle } = self.region.nodes[self.region.nodes[join].inputs[side as usize]].operator
        else {
            return None;
        };
        Some(&self.region.shuffles[shuffle]).filter(|shuffle| shuffle.origin == Origin::Required)
    }

    /// The tasks that AQE's split makes of the skewed partitions. `None` unless those are small enough.
    fn tasks_if_split(&self, join: usize, join_type: JoinType) -> Option<usize> {
        let (rule, mut tasks) = (self.session.skew_rule(), 0);
        let sides = [self.own_shuffle(join, Side::Left)?, self.own_shuffle(join, Side::Right)?];
        for partition in self.survey.skewed.iter().copied() {
            let cuts = Side::BOTH.map(|side| {
                let sizes = &sides[side].partition_bytes;
                match join_type.may_split(side) && sizes[partition] > rule.limit(sizes) {
                    true => pieces(sides[side], partition, rule.target(sizes, self.session.advisory_size())),
                    false => (1.0, 1),
                }
            });
            for loads in &self.survey.loads {
                let (share, may_be_large) = match loads.of {
                    Source::Shuffle(at)
                        if let Some(side) =
                            sides.iter().position(|own| std::ptr::eq(*own, &self.region.shuffles[at])) =>
                    {
                        (cuts[side].0, true)
                    }
                    Source::Pairs { join: own, .. } if own == join => {
                        (cuts[0].0 * cuts[1].0, !std::ptr::eq(loads, self.survey.worst()))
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

    fn facts(&self, at: usize, join: &Join, shuffle: usize) -> JoinFacts {
        let (region, own) = (self.region, &self.region.shuffles[shuffle]);
        let hottest = self.survey.skewed.iter().copied().max_by_key(|at| self.survey.loads[shuffle].partitions[*at]);
        let (hottest, follower) = (hottest.unwrap_or(0), region.operators_from(at).nth(1).map(|at| &region.nodes[at]));
        let believed = own.partition_bytes[hottest];
        let is_averaged = own.partitions() as u64 > self.session.conf().number(conf::AVERAGING_PARTITIONS);
        let placed = Side::BOTH.into_iter().find(|side| self.own_shuffle(at, *side).is_none());
        JoinFacts {
            join_type: join.join_type().unwrap_or(JoinType::Subquery),
            hot_side: region.side_of(region.reading(shuffle), at),
            is_hash_join: join.is_hash_join,
            shape_fault: placed.map(|side| (side, "is partitioned on the key already".into())),
            relied_on_by: follower.and_then(|node| node.kind()).map(OperatorKind::with_article),
            has_follower: follower.is_some_and(|node| node.operator.needs_whole_keys()),
            partitions: own.partitions(),
            hot_bytes: if is_averaged { self.survey.loads[shuffle].partitions[hottest] } else { believed },
            believed_bytes: Some(believed),
            median_bytes: SkewRule::median(&own.partition_bytes),
            map_tasks: Some(if pieces(own, hottest, 1).0 > 2.0 / 3.0 { 1 } else { own.blocks(hottest).len() }),
        }
    }
}
