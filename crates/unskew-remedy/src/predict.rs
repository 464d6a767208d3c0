//! What Spark will do with a measured operator: broadcast it, split it, or leave it.

use itertools::Itertools;
use unskew_model::aqe::{self, Aqe, Blocks, JoinFacts, SkewRule, Task, Verdict};
use unskew_model::key::REWRITE_RATIO;
use unskew_model::units::{bytes, counted};
use unskew_model::{OperatorKind, Side, Sides, SparkConf, conf, hash};

use crate::{Harmless, JoinHint, JoinShape, Shape, Skew};

/// An estimate of bytes within this factor of a threshold could fall on either side of it.
const CLOSE: f64 = 1.5;
/// The table of block sizes is kept under this many entries, by modelling fewer map tasks.
const MAX_BLOCKS: usize = 4_000_000;

#[derive(Debug, Clone)]
pub struct Cluster {
    pub conf: SparkConf,
    pub cores: usize,
}

impl Cluster {
    /// If `cores` is unknown, it is Spark's default parallelism, and at least 2. Assuming few cores asks the most of a
    /// rewrite.
    pub fn new(conf: SparkConf, cores: Option<usize>) -> Self {
        Self { cores: cores.unwrap_or((conf.number(conf::PARALLELISM) as usize).max(2)), conf }
    }
}

#[derive(Debug, Clone)]
pub struct Prediction {
    pub verdict: Verdict,
    /// Whether the verdict rests on an estimate of bytes that is near one of Spark's thresholds.
    pub too_close_to_call: bool,
    /// The rows that each task reads or produces, whichever is more.
    pub task_rows: Vec<u64>,
    /// How many tasks are pieces of a split partition.
    pub split_tasks: usize,
    /// Whether a hot key will hold up a task.
    pub stalls: bool,
    /// For each side of a join, the size above which AQE splits a partition.
    pub split_above_bytes: Option<Sides<u64>>,
}

/// A broadcast that Spark chooses by itself.
#[derive(Debug, Clone)]
pub struct Broadcast {
    pub side: Side,
    reason: String,
    too_close_to_call: bool,
}

fn is_close(estimate: u64, threshold: u64) -> bool {
    (1.0 / CLOSE..CLOSE).contains(&(estimate as f64 / threshold.max(1) as f64))
}

impl JoinShape {
    pub fn broadcast(&self, skew: &Skew, conf: &SparkConf) -> Option<Broadcast> {
        let allowed = || [Side::Right, Side::Left].into_iter().filter(|side| self.join_type.may_replicate(*side));
        if let Some(side) = allowed().find(|side| self.hints[*side] == Some(JoinHint::Broadcast)) {
            return Some(Broadcast { side, reason: "the query hints it".into(), too_close_to_call: false });
        }
        if self.hints.iter().flatten().any(|hint| *hint != JoinHint::Broadcast) {
            return None;
        }
        let smallest = |size: &dyn Fn(Side) -> Option<u64>, threshold: u64, when: &str| {
            let (size, side) = allowed().filter_map(|side| Some((size(side)?, side))).min_by_key(|(size, _)| *size)?;
            let reason = format!("{when} it holds about {}, within the threshold of {}", bytes(size), bytes(threshold));
            (threshold > 0 && size <= threshold).then(|| Broadcast {
                side,
                reason,
                too_close_to_call: is_close(size, threshold),
            })
        };
        let mostly_empty = |side: Side| {
            skew.inputs[side].partition_rows.iter().filter(|rows| **rows > 0).count() * 5 < skew.partitions()
        };
        let at_run_time = |side: Side| {
            let judged = if self.join_type.keeps_unmatched(side.other()) { side.other() } else { side };
            (conf.adaptive() && !mostly_empty(judged)).then(|| skew.inputs[side].bytes_of(skew.inputs[side].rows()))
        };
        smallest(&|side| skew.inputs[side].planned_bytes, conf.number(conf::BROADCAST), "by its files")
            .or_else(|| smallest(&at_run_time, conf.runtime_broadcast_threshold(), "once shuffled"))
    }

    /// The facts by which AQE decides whether to split one side. `believed` has the sizes of that side's partitions as
    /// AQE sees them.
    fn facts(&self, skew: &Skew, side: Side, believed: &[u64]) -> JoinFacts {
        let input = &skew.inputs[side];
        let hot = input.partition_rows.iter().position_max().unwrap_or(0);
        let written = input.partition_rows.iter().map(|rows| input.shuffled_bytes(*rows) as u64).collect_vec();
        let placed = Side::BOTH.into_iter().find(|side| skew.inputs[*side].is_placed);
        JoinFacts {
            join_type: self.join_type,
            hot_side: side,
            is_hash_join: self.hints.contains(&Some(JoinHint::ShuffleHash)),
            shape_fault: self
                .shape_fault
                .clone()
                .or(placed.map(|side| (side, "is bucketed or partitioned on the key already".into()))),
            relied_on_by: self.relied_on_by.clone(),
            has_follower: self.follower.is_some(),
            partitions: skew.partitions(),
            hot_bytes: written[hot],
            reported_bytes: Some(believed[hot]),
            median_bytes: SkewRule::median(&written),
            map_tasks: match input.map_shares.len() {
                0 => None,
                _ if input.largest_map_share() > 2.0 / 3.0 => Some(1),
                tasks => Some(tasks),
            },
        }
    }

    fn predict_shuffled(&self, skew: &Skew, cluster: &Cluster) -> Prediction {
        let conf = &cluster.conf;
        let blocks = Side::BOTH.map(|side| skew.blocks(side, conf));
        let sizes = blocks.each_ref().map(Blocks::partition_sizes);
        let limits = sizes.each_ref().map(|sizes| SkewRule::of(conf).limit(sizes));
        let facts = Side::BOTH.map(|side| self.facts(skew, side, &sizes[side]));
        let may_split = facts.each_ref().map(|facts| facts.may_split(conf));
        let tasks = aqe::join_tasks(&blocks, may_split, conf, cluster.cores);
        let pieces = tasks.iter().filter(|task| task.is_piece()).collect_vec();

        let (hot_sides, is_skewed) = (skew.hot_sides(), skew.is_skewed());
        let largest = |side: Side| sizes[side].iter().copied().max().unwrap_or(0);
        let too_close_to_call =
            hot_sides.iter().any(|side| may_split[*side] && is_close(largest(*side), limits[*side]));
        let (verdict, stalls) = match hot_sides.iter().find_map(|side| facts[*side].verdict(conf)) {
            Some(obstacle) if is_skewed => (obstacle, true),
            _ if skew.explodes() && (pieces.is_empty() || hot_sides.is_empty()) => {
                (Verdict::blind_to_explosion(), true)
            }
            _ if !pieces.is_empty() => {
                let partitions =
                    counted(pieces.iter().map(|task| task.partitions.start).dedup().count() as u64, "partition");
                let reason = format!("AQE splits {partitions} into about {}", counted(pieces.len() as u64, "task"));
                (Verdict::plain(Aqe::Handled, reason), too_close_to_call && is_skewed)
            }
            _ if is_skewed => {
                let reason = "the pieces that AQE would cut are so uneven that it merges them again";
                (Verdict::plain(Aqe::BelowThreshold, reason), true)
            }
            _ => (Verdict::plain(Aqe::NotApplicable, "no partition is skewed"), false),
        };
        Prediction {
            too_close_to_call,
            split_tasks: pieces.len(),
            split_above_bytes: conf.adaptive().then_some(limits),
            ..Prediction::unsplit(verdict, skew.rows_of(&tasks, &sizes), stalls)
        }
    }
}

impl Prediction {
    fn unsplit(verdict: Verdict, task_rows: Vec<u64>, stalls: bool) -> Self {
        Self { verdict, too_close_to_call: false, task_rows, split_tasks: 0, stalls, split_above_bytes: None }
    }
}

impl Shape {
    pub fn predict(&self, skew: &Skew, cluster: &Cluster) -> Prediction {
        let Some(join) = &self.join else { return self.predict_one_input(skew, cluster) };
        let Some(Broadcast { side, reason, too_close_to_call }) = join.broadcast(skew, &cluster.conf) else {
            return join.predict_shuffled(skew, cluster);
        };
        let tasks = skew.inputs[side.other()].map_shares.len().max(1);
        let task_rows = vec![skew.work().iter().sum::<u64>() / tasks as u64; tasks];
        let reason = format!("Spark broadcasts {}, as {reason}, so the key is not shuffled", self.label(side));
        let stalls = too_close_to_call && skew.is_skewed();
        Prediction {
            too_close_to_call,
            ..Prediction::unsplit(Verdict::plain(Aqe::Broadcast, reason), task_rows, stalls)
        }
    }

    fn predict_one_input(&self, skew: &Skew, cluster: &Cluster) -> Prediction {
        if let Some(harmless) = self.harmless {
            let reason = harmless.reason();
            let task_rows = if harmless == Harmless::PartialAggregate { skew.partial_rows() } else { skew.work() };
            return Prediction::unsplit(Verdict::plain(Aqe::NotApplicable, reason), task_rows, false);
        }
        let task_rows = if self.kind == OperatorKind::Repartition {
            skew.work()
        } else {
            let sizes = skew.blocks(Side::Left, &cluster.conf).partition_sizes();
            skew.rows_of(&aqe::unsplit_tasks(&sizes, &cluster.conf, cluster.cores), &[sizes.clone(), sizes])
        };
        let reason = format!("AQE never splits the shuffle of {}", self.kind.with_article());
        Prediction::unsplit(Verdict::plain(Aqe::NotApplicable, reason), task_rows, skew.is_skewed())
    }
}

impl Skew {
    /// The sides of a join that have a skewed partition, with the more skewed side first.
    fn hot_sides(&self) -> Vec<Side> {
        let mean_read = self.read_rows().iter().sum::<u64>() as f64 / self.partitions() as f64;
        let largest = |side: &Side| self.inputs[*side].partition_rows.iter().copied().max().unwrap_or(0);
        let sides = Side::BOTH.into_iter().filter(|side| largest(side) as f64 > REWRITE_RATIO * mean_read);
        let mut sides = sides.sorted_by_key(|side| std::cmp::Reverse(largest(side))).collect_vec();
        if sides.is_empty() && self.is_skewed() && !self.explodes() {
            sides.extend(self.keys.first().map(|key| key.larger_side()));
        }
        sides
    }

    /// The rows of each partition, when a map task sends one row for each of the largest keys.
    fn partial_rows(&self) -> Vec<u64> {
        let (mut rows, maps) = (self.work_without(&self.keys), self.inputs[Side::Left].map_shares.len());
        let maps = if maps == 0 { self.partitions() } else { maps } as u64;
        self.keys.iter().for_each(|key| rows[hash::partition(key.hash, self.partitions())] += key.work().min(maps));
        rows
    }

    /// The sizes of one side's shuffle blocks, as AQE will see them. The hottest key comes from the map tasks that hold
    /// it, and all other rows come evenly from every map task.
    fn blocks(&self, side: Side, conf: &SparkConf) -> Blocks {
        let (input, partitions) = (&self.inputs[side], self.partitions());
        // The map tasks of a computed input are unknown, so assume one map task for each shuffle partition.
        let unknown = vec![1.0 / partitions as f64; partitions];
        let shares = if input.map_shares.is_empty() { &unknown } else { &input.map_shares };
        let merged = shares
            .chunks(shares.len().div_ceil((MAX_BLOCKS / partitions).max(2)))
            .map(|shares| shares.iter().sum::<f64>())
            .collect_vec();
        let hottest = self
            .keys
            .iter()
            .max_by_key(|key| key.rows[side])
            .map(|key| (hash::partition(key.hash, partitions), key.rows[side]));
        let map = |share: &f64| {
            let block = |(partition, rows): (usize, &u64)| {
                let hot = hottest.filter(|hottest| hottest.0 == partition).map_or(0, |hottest| hottest.1.min(*rows));
                (((rows - hot) as f64 / merged.len() as f64 + hot as f64 * share) * input.shuffled_row_bytes).ceil()
                    as u64
            };
            aqe::reported_sizes(&input.partition_rows.iter().enumerate().map(block).collect_vec(), conf)
        };
        Blocks(merged.iter().map(map).collect())
    }

    fn rows_of(&self, tasks: &[Task], sizes: &Sides<Vec<u64>>) -> Vec<u64> {
        let rows = |task: &Task| {
            let share = |side: Side| {
                task.maps[side]
                    .as_ref()
                    .map_or(1.0, |_| task.bytes[side] as f64 / sizes[side][task.partitions.start].max(1) as f64)
            };
            let of_task =
                |rows: &[u64]| rows.get(task.partitions.clone()).unwrap_or_default().iter().sum::<u64>() as f64;
            // A task with a piece of one side's partition reads the whole partition of the other side.
            let read: f64 =
                Side::BOTH.map(|side| of_task(&self.inputs[side].partition_rows) * share(side)).iter().sum();
            read.max(of_task(&self.output_rows) * share(Side::Left) * share(Side::Right)) as u64
        };
        tasks.iter().map(rows).collect()
    }
}
