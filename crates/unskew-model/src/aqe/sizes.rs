//! The shuffle block sizes that AQE sees in Spark's `MapStatus`, which only approximate the sizes that were written.

use crate::conf::{ACCURATE_BLOCK, ACCURATE_BLOCK_FACTOR, AVERAGING_PARTITIONS};
use crate::{SparkConf, SparkVersion};

/// The compressed bytes of a shuffle, by map task and then by partition.
#[derive(Debug, Clone, Default)]
pub struct Blocks(pub Vec<Vec<u64>>);

impl Blocks {
    pub fn partition_sizes(&self) -> Vec<u64> {
        (0..self.0.first().map_or(0, Vec::len)).map(|partition| self.of_partition(partition).sum()).collect()
    }

    pub fn of_partition(&self, partition: usize) -> impl Iterator<Item = u64> {
        self.0.iter().map(move |map| map[partition])
    }
}

/// Rounds a block size up as `MapStatus` does, which stores the size in one byte as a power of 1.1.
fn rounded(size: u64) -> u64 {
    if size == 0 { 0 } else { 1.1_f64.powf(((size as f64).ln() / 1.1_f64.ln()).ceil().clamp(1.0, 255.0)) as u64 }
}

/// The block sizes that one map task reports, given the sizes that it wrote. Past 2,000 partitions (by default), a task
/// reports one mean for all but its largest blocks.
pub fn reported_sizes(written: &[u64], conf: &SparkConf) -> Vec<u64> {
    if written.len() as u64 <= conf.number(AVERAGING_PARTITIONS) {
        return written.iter().copied().map(rounded).collect();
    }
    let mut accurate = conf.number(ACCURATE_BLOCK);
    let factor = conf.factor(ACCURATE_BLOCK_FACTOR);
    if factor > 0.0 && conf.version >= SparkVersion(3, 3) {
        let hundredth_largest = itertools::sorted(written).nth(written.len().saturating_sub(100)).copied().unwrap_or(0);
        accurate = accurate.min(hundredth_largest.max((median(written) as f64 * factor) as u64));
    }
    let small = || written.iter().filter(|size| (1..accurate).contains(size));
    let mean = small().sum::<u64>() / small().count().max(1) as u64;
    written.iter().map(|size| if (1..accurate).contains(size) { mean } else { rounded(*size) }).collect()
}

/// The median as AQE computes it. Unlike the Spark UI, AQE takes the mean of the two middle values.
pub(super) fn median(sizes: &[u64]) -> u64 {
    let sorted: Vec<u64> = itertools::sorted(sizes).copied().collect();
    let at = |index: usize| sorted.get(index).copied().unwrap_or(0);
    at(sorted.len() / 2).midpoint(at(sorted.len().saturating_sub(1) / 2)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_partition_past_2000_hides_a_hot_block() {
        let blocks = |count: usize| [vec![700_000], vec![100; count - 1]].concat();
        let mut conf = SparkConf::default();
        assert!(reported_sizes(&blocks(2000), &conf)[0] >= 700_000);
        assert_eq!(reported_sizes(&blocks(2001), &conf)[0], 449);
        conf.set(ACCURATE_BLOCK_FACTOR, "5").unwrap();
        assert!(reported_sizes(&blocks(2001), &conf)[0] >= 700_000);
    }
}
