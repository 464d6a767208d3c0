//! Predicts the tasks that AQE makes from a shuffle's block sizes: it splits skewed partitions, then coalesces.

use std::ops::Range;

use super::Blocks;
use super::sizes::median;
use crate::conf::{
    ADVISORY_SIZE, COALESCE, MIN_PARTITION_SIZE, MIN_PARTITIONS, PARALLELISM_FIRST, SKEW_FACTOR, SKEW_THRESHOLD,
};
use crate::{Side, SparkConf, SparkVersion};

/// AQE's two tests: a partition is skewed when it is over both a floor and a multiple of the median.
#[derive(Debug, Clone, Copy)]
pub struct SkewRule {
    pub factor: f64,
    pub floor: u64,
}

impl SkewRule {
    pub fn of(conf: &SparkConf) -> Self {
        Self { factor: conf.factor(SKEW_FACTOR), floor: conf.number(SKEW_THRESHOLD) }
    }

    pub fn median(sizes: &[u64]) -> u64 {
        median(sizes)
    }

    pub fn limit_for_median(self, median: u64) -> u64 {
        self.floor.max((median as f64 * self.factor) as u64)
    }

    /// The size above which a partition is skewed.
    pub fn limit(self, sizes: &[u64]) -> u64 {
        self.limit_for_median(median(sizes))
    }

    /// The target size for the pieces of a split partition: the advisory size or the mean of the partitions that are
    /// not skewed, whichever is larger.
    pub fn target(self, sizes: &[u64], advisory: u64) -> u64 {
        let limit = self.limit(sizes);
        let ordinary = || sizes.iter().filter(|size| **size <= limit);
        advisory.max(ordinary().sum::<u64>() / ordinary().count().max(1) as u64)
    }
}

/// Splits one partition into pieces of about `target` bytes. Returns each piece's range of map tasks, and its bytes.
pub fn split(blocks: impl IntoIterator<Item = u64>, target: u64) -> Vec<(Range<usize>, u64)> {
    let mut runs: Vec<(Range<usize>, u64)> = Vec::new();
    for (map, size) in blocks.into_iter().enumerate() {
        match runs.last_mut() {
            Some((maps, bytes)) if *bytes + size <= target => (maps.end, *bytes) = (map + 1, *bytes + size),
            _ => runs.push((map..map + 1, size)),
        }
    }
    let target = target as f64;
    runs.dedup_by(|(maps, bytes), (kept_maps, kept)| {
        let fold = ((*kept + *bytes) as f64) < 1.2 * target || ((*kept).min(*bytes) as f64) < 0.2 * target;
        if fold {
            (kept_maps.end, *kept) = (maps.end, *kept + *bytes);
        }
        fold
    });
    runs
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    pub partitions: Range<usize>,
    /// The bytes that the task reads from each side of a join. An operator with one input uses only the left.
    pub bytes: [u64; 2],
    /// For each side whose partition was split, the range of map tasks whose blocks this task reads.
    pub maps: [Option<Range<usize>>; 2],
}

impl Task {
    fn total(&self) -> u64 {
        self.bytes[0] + self.bytes[1]
    }

    pub fn is_piece(&self) -> bool {
        self.maps.iter().any(Option::is_some)
    }

    fn absorb(&mut self, next: &Self) {
        self.partitions.end = next.partitions.end;
        self.bytes = [self.bytes[0] + next.bytes[0], self.bytes[1] + next.bytes[1]];
    }
}

/// Predicts a join's tasks, given the block sizes that AQE sees and the sides that AQE may split.
pub fn join_tasks(sides: &[Blocks; 2], may_split: [bool; 2], conf: &SparkConf, parallelism: usize) -> Vec<Task> {
    let rule = SkewRule::of(conf);
    let sizes = sides.each_ref().map(Blocks::partition_sizes);
    let limits = sizes.each_ref().map(|sizes| rule.limit(sizes));
    let targets = sizes.each_ref().map(|sizes| rule.target(sizes, conf.number(ADVISORY_SIZE)));
    let pieces = |side: Side, partition: usize| {
        let size = sizes[side][partition];
        let skewed = may_split[side] && size > limits[side];
        match skewed.then(|| split(sides[side].of_partition(partition), targets[side])) {
            Some(cut) if cut.len() > 1 => cut.into_iter().map(|(maps, bytes)| (Some(maps), bytes)).collect(),
            _ => vec![(None, size)],
        }
    };
    let tasks = (0..sizes[0].len()).flat_map(|partition| {
        itertools::iproduct!(pieces(Side::Left, partition), pieces(Side::Right, partition)).map(move |(left, right)| {
            Task { partitions: partition..partition + 1, bytes: [left.1, right.1], maps: [left.0, right.0] }
        })
    });
    coalesce(tasks.collect(), sizes.iter().flatten().sum(), conf, parallelism)
}

/// The tasks of an operator that AQE only coalesces, such as an aggregate or a window.
pub fn unsplit_tasks(sizes: &[u64], conf: &SparkConf, parallelism: usize) -> Vec<Task> {
    let task = |(at, size): (usize, &u64)| Task { partitions: at..at + 1, bytes: [*size, 0], maps: [None, None] };
    coalesce(sizes.iter().enumerate().map(task).collect(), sizes.iter().sum(), conf, parallelism)
}

/// The minimum and target sizes of a partition that AQE coalesces.
pub struct MergedSize {
    pub minimum: u64,
    pub target: u64,
}

/// Returns the sizes to which AQE coalesces partitions, in a stage that reads `total` bytes.
pub fn merged_size(total: u64, conf: &SparkConf, parallelism: usize) -> MergedSize {
    // Spark 3.2 added the settings minPartitionSize and parallelismFirst.
    let is_early = conf.version < SparkVersion(3, 2);
    let min_tasks = match conf.number(MIN_PARTITIONS) {
        0 if conf.flag(PARALLELISM_FIRST) || is_early => parallelism as u64,
        count => count,
    };
    let minimum = if is_early { 16 } else { conf.number(MIN_PARTITION_SIZE) };
    MergedSize { minimum, target: total.div_ceil(min_tasks.max(1)).min(conf.number(ADVISORY_SIZE)).max(minimum) }
}

fn coalesce(tasks: Vec<Task>, total: u64, conf: &SparkConf, parallelism: usize) -> Vec<Task> {
    if !(conf.adaptive() && conf.flag(COALESCE)) {
        return tasks;
    }
    let MergedSize { minimum, target } = merged_size(total, conf, parallelism);
    let stretches = tasks.chunk_by(|a, b| a.is_piece() == b.is_piece());
    let merged: Vec<Task> = stretches
        .flat_map(|stretch| if stretch[0].is_piece() { stretch.to_vec() } else { group(stretch, target, minimum) })
        .collect();
    match merged.len() {
        0 => vec![Task { partitions: 0..tasks.len(), bytes: [0, 0], maps: [None, None] }],
        fewer if fewer < tasks.len() => merged,
        _ => tasks,
    }
}

/// Coalesces neighbouring tasks up to `target` bytes. A group under `minimum` joins the smaller of its two neighbours.
fn group(stretch: &[Task], target: u64, minimum: u64) -> Vec<Task> {
    let mut groups: Vec<Task> = Vec::new();
    let mut open = stretch[0].clone();
    for next in &stretch[1..] {
        let overflows = open.total() + next.total() > target;
        match groups.last_mut() {
            _ if overflows && open.total() >= minimum => {
                let full = std::mem::replace(&mut open, next.clone());
                groups.extend((full.total() > 0).then_some(full));
            }
            Some(last) if overflows && last.total() < next.total() => {
                last.absorb(&std::mem::replace(&mut open, next.clone()))
            }
            _ => open.absorb(next),
        }
    }
    match groups.last_mut() {
        Some(last) if open.total() < minimum => last.absorb(&open),
        _ => groups.extend((open.total() > 0).then_some(open)),
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn pieces_follow_a_target_above_the_advisory_size() {
        // The skewed partitions hold 32 GB and 4 GB against a median of 200 MB, and 800 map tasks wrote them.
        let map: Vec<u64> = [vec![40 * MB, 5 * MB], vec![MB / 4; 198]].concat();
        let sides = [Blocks(vec![map; 800]), Blocks(vec![vec![1; 200]])];
        let tasks = join_tasks(&sides, [true, true], &SparkConf::default(), 100);
        let pieces = |partition| tasks.iter().filter(move |task| task.partitions.start == partition);
        assert_eq!([pieces(0).count(), pieces(1).count()], [160, 20]);
        assert!(pieces(0).all(|task| task.bytes[0] == 200 * MB));
    }

    #[test]
    fn one_block_is_never_cut() {
        assert_eq!(split([1, 1000, 1], 100), [(0..3, 1002)]);
    }
}
