//! What is known of a finished shuffle: Spark's own sizes, and the keys that its map tasks sampled.
//!
//! A *load* is a size in AQE's terms, compressed bytes, except that no row counts for less than [`MIN_ROW_LOAD`]. A
//! task's time depends on the number of its rows, however well the rows compress.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use unskew_model::key::MAX_HOT_KEYS;
use unskew_model::plugin::MIN_ROW_LOAD;

/// The fewest sampled rows (hits) that a key needs to be listed. With fewer hits, the estimate of the key's size is
/// mostly sampling noise.
const ENOUGH_HITS: u64 = 8;
/// The expected number of hits at which a key is almost sure to be listed. Such a key falls short of [`ENOUGH_HITS`]
/// less than once in a thousand times.
const SURE_HITS: f64 = 20.0;
/// How many times the rows of an even range a sort value must have for the range that holds the value to stand out.
const OUTGROWS_RANGE: u64 = 3;
/// The fewest ranges that a sort is taken to have when we look for values that outgrow a range. With fewer ranges,
/// hardly any value could.
const FEWEST_RANGES: usize = 8;

/// A hash of a key's bytes, which identifies the key in every shuffle of a region. The Scala half sends the values
/// themselves only for hot keys.
pub type KeyId = i64;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shuffle {
    pub origin: Origin,
    pub map_tasks: usize,
    /// The size of each partition in bytes, after compression, as AQE believes it to be.
    pub partition_bytes: Vec<u64>,
    compressed_bytes: u64,
    /// Whether the shuffle is partitioned by range. The keys of such a shuffle arrive without their partitions.
    pub is_by_range: bool,
    pub rows: u64,
    /// The size of the shuffle's rows in memory, in bytes. `largest_row_bytes` and the keys' sizes are in-memory sizes
    /// too.
    pub bytes: u64,
    pub largest_row_bytes: u64,
    /// The most rows that one sampled row stands for.
    pub rows_per_hit: f64,
    /// The sum, over all keys, of the square of each key's row count. A join of the shuffle with itself would yield
    /// this many rows.
    pub pairs: f64,
    /// Whether the map tasks sampled the shuffle's keys. They do not if a UDF computes the key, as sampling would run
    /// the UDF once more.
    pub has_sampled_keys: bool,
    /// The largest keys in the shuffle's sample.
    keys: Vec<SampledKey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Spark added the shuffle because an operator requires its partitioning.
    Required,
    Repartition,
    Rebalance,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SampledKey {
    pub id: KeyId,
    /// Whether a part of the key is NULL, in which case the key matches nothing in a join.
    pub has_null: bool,
    pub partition: usize,
    pub hits: u64,
    pub rows: u64,
    pub bytes: u64,
    /// The largest share of the key's rows that one map task wrote.
    pub largest_map_share: f64,
    /// Whether most of the key's bytes are in rows so large that the map tasks recorded them one by one.
    pub has_large_rows: bool,
}

impl Shuffle {
    /// Assigns the hot keys of a range shuffle to its largest partitions. Spark does not keep the bounds of a sort's
    /// ranges, but makes the ranges equally large except where one value outgrows a range.
    pub fn with_keys_placed(mut self) -> Self {
        if self.is_by_range {
            let outgrowing = OUTGROWS_RANGE * self.rows / self.partitions().max(FEWEST_RANGES) as u64;
            let largest_first = (0..self.partitions()).sorted_by_key(|at| Reverse(self.partition_bytes[*at]));
            let hot = std::mem::take(&mut self.keys).into_iter().filter(|key| key.rows > outgrowing);
            self.keys = hot.zip(largest_first).map(|(key, partition)| SampledKey { partition, ..key }).collect();
        }
        self
    }

    pub fn partitions(&self) -> usize {
        self.partition_bytes.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &SampledKey> + Clone {
        self.keys.iter().filter(|key| key.hits >= ENOUGH_HITS || key.has_large_rows || self.rows_per_hit <= 1.0)
    }

    pub fn keys_in(&self, partition: usize) -> impl Iterator<Item = &SampledKey> {
        self.keys().filter(move |key| key.partition == partition)
    }

    /// Returns the number of rows whose key [`Self::keys`] does not list.
    pub fn other_rows(&self) -> u64 {
        self.rows.saturating_sub(self.keys().map(|key| key.rows).sum())
    }

    /// Returns the part of [`Self::pairs`] that comes from the keys that are not listed.
    pub fn other_pairs(&self) -> f64 {
        let listed: f64 = self.keys().map(|key| (key.rows as f64).powi(2)).sum();
        let largest = self.most_unlisted_rows() as f64;
        (self.pairs - listed).clamp(self.other_rows() as f64, self.other_rows() as f64 * largest.max(1.0))
    }

    /// The most rows that a key may have, and still not be listed.
    fn most_unlisted_rows(&self) -> u64 {
        let smallest_listed = self.keys.iter().filter(|key| !key.has_large_rows).map(|key| key.rows).min();
        ((SURE_HITS * self.rows_per_hit) as u64).max(smallest_listed.filter(|_| self.is_crowded()).unwrap_or(0) * 2)
    }

    /// Whether the list of keys was truncated, so that some keys with enough hits may be missing.
    fn is_crowded(&self) -> bool {
        self.keys.len() > MAX_HOT_KEYS && self.keys().count() == self.keys.len()
    }

    /// Returns an upper bound on the size in memory of `partitions`, in bytes. An estimate will not do for data that a
    /// task or the driver must hold, because a sample can miss rows and a mean row size can miss large rows.
    pub fn most_bytes(&self, partitions: &[usize]) -> u64 {
        let even_rows = self.other_rows() / self.filled_partitions().max(1) as u64;
        let most_rows = |at: &usize| {
            let by_keys = self.keys_in(*at).map(|key| key.rows).sum::<u64>() + even_rows;
            let by_size = self.rows as f64 * self.partition_bytes[*at] as f64 / self.compressed_bytes.max(1) as f64;
            2 * by_keys.max(by_size as u64) + self.most_unlisted_rows()
        };
        partitions.iter().map(most_rows).sum::<u64>().saturating_mul(self.largest_row_bytes).min(self.bytes)
    }

    /// Whether a key is large because of the size of its rows, rather than their number.
    pub fn is_wide(&self, key: &SampledKey) -> bool {
        key.bytes as f64 / self.bytes.max(1) as f64 > 2.0 * key.rows as f64 / self.rows.max(1) as f64
    }

    pub fn key_load(&self, key: &SampledKey) -> u64 {
        let compressed = self.compressed_bytes as f64 * key.bytes as f64 / self.bytes.max(1) as f64;
        compressed.max(key.rows as f64 * MIN_ROW_LOAD) as u64
    }

    /// Returns the load of each partition. Past 2,000 partitions Spark averages the partitions' sizes, and then only
    /// the sampled keys show which partitions are large.
    pub fn loads(&self) -> Vec<u64> {
        let others = self.other_rows() as f64 * MIN_ROW_LOAD / self.filled_partitions().max(1) as f64;
        let is_filled = |bytes: &u64| if *bytes > 0 { others as u64 } else { 0 };
        let mut loads: Vec<u64> = self.partition_bytes.iter().map(is_filled).collect();
        self.keys().for_each(|key| loads[key.partition] += self.key_load(key));
        loads.iter().zip(&self.partition_bytes).map(|(load, bytes)| *load.max(bytes)).collect()
    }

    fn filled_partitions(&self) -> usize {
        self.partition_bytes.iter().filter(|bytes| **bytes > 0).count()
    }
}
