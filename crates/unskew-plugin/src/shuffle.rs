//! What is known of a finished shuffle: Spark's own sizes, and the keys that its map tasks sampled.
//!
//! A *load* is a size in AQE's terms, compressed bytes, except that no row counts for less than [`MIN_ROW_LOAD`]. The
//! time of a task is in its rows, however well they compress.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Deserializer};
use unskew_model::KeyValues;
use unskew_model::key::MAX_HOT_KEYS;
use unskew_model::plugin::MIN_ROW_LOAD;

/// With fewer hits in the sample, a key's size is mostly chance.
const ENOUGH_HITS: u64 = 8;
/// A key that should have this many hits falls short of [`ENOUGH_HITS`] less than once in a thousand times.
const SURE_HITS: f64 = 20.0;
/// A value with so many times the rows of an even range makes its own range stand out.
const OUTGROWS_RANGE: u64 = 3;
/// With fewer ranges than this, hardly any value could.
const FEWEST_RANGES: usize = 8;

#[derive(Debug, Deserialize)]
#[serde(remote = "Self")]
pub struct Shuffle {
    pub id: u32,
    pub rows_metric: u64,
    pub origin: Origin,
    pub key_names: Vec<String>,
    /// Compressed, as AQE believes them.
    pub partition_bytes: Vec<u64>,
    #[serde(skip)]
    compressed_bytes: u64,
    /// Its keys then come without their partitions.
    is_by_range: bool,
    pub rows: u64,
    /// In memory, as are the other sizes below.
    pub bytes: u64,
    pub largest_row_bytes: u64,
    /// The most rows that one sampled row stands for.
    pub rows_per_hit: f64,
    /// The sum over all keys of the square of their rows, which is what a join with itself would yield.
    pub pairs: f64,
    /// The largest in the sample.
    keys: Vec<SampledKey>,
    /// For each skewed partition, the compressed bytes that each map task wrote to it.
    #[serde(default)]
    pub blocks: BTreeMap<String, Vec<u64>>,
    pub is_indeterminate: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Spark added it for an operator.
    Required,
    Repartition,
    /// With a number of partitions, which AQE does not merge.
    RepartitionByNumber,
    Rebalance,
}

#[derive(Debug, Clone, Deserialize)]
pub struct SampledKey {
    pub values: KeyValues,
    /// One for each of the key's names, after Spark's redaction.
    pub shown: KeyValues,
    pub partition: usize,
    pub hits: u64,
    pub rows: u64,
    pub bytes: u64,
    /// Its rows are so large that they were recorded one by one.
    pub has_large_rows: bool,
    /// Its `values` are then not quite its own.
    pub has_invalid_text: bool,
}

impl<'de> Deserialize<'de> for Shuffle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut shuffle = Self::deserialize(deserializer)?;
        shuffle.compressed_bytes = shuffle.partition_bytes.iter().sum();
        if shuffle.is_by_range {
            shuffle.match_keys_with_ranges();
        }
        Ok(shuffle)
    }
}

impl Shuffle {
    /// Spark keeps no bounds of a sort's ranges. It makes them equally large, but where one value outgrows them.
    fn match_keys_with_ranges(&mut self) {
        let outgrowing = OUTGROWS_RANGE * self.rows / self.partitions().max(FEWEST_RANGES) as u64;
        let largest_first = (0..self.partitions()).sorted_by_key(|at| Reverse(self.partition_bytes[*at]));
        let hot = std::mem::take(&mut self.keys).into_iter().filter(|key| key.rows > outgrowing);
        self.keys = hot.zip(largest_first).map(|(key, partition)| SampledKey { partition, ..key }).collect();
    }

    pub fn partitions(&self) -> usize {
        self.partition_bytes.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &SampledKey> + Clone {
        self.keys.iter().filter(|key| key.hits >= ENOUGH_HITS || key.has_large_rows || self.rows_per_hit <= 1.0)
    }

    pub fn blocks(&self, partition: usize) -> &[u64] {
        self.blocks.get(&partition.to_string()).map_or(&[], Vec::as_slice)
    }

    /// The rows of the keys that are not listed.
    pub fn other_rows(&self) -> u64 {
        self.rows.saturating_sub(self.keys().map(|key| key.rows).sum())
    }

    /// Their share of [`Self::pairs`].
    pub fn other_pairs(&self) -> f64 {
        let listed: f64 = self.keys().map(|key| (key.rows as f64).powi(2)).sum();
        let largest = self.most_unlisted_rows() as f64;
        (self.pairs - listed).clamp(self.other_rows() as f64, self.other_rows() as f64 * largest.max(1.0))
    }

    /// The most rows that a key may have, and still not be listed.
    pub fn most_unlisted_rows(&self) -> u64 {
        let smallest_listed = self.keys.iter().filter(|key| !key.has_large_rows).map(|key| key.rows).min();
        ((SURE_HITS * self.rows_per_hit) as u64).max(smallest_listed.filter(|_| self.is_crowded()).unwrap_or(0) * 2)
    }

    /// Whether the list was cut short of keys with enough hits.
    fn is_crowded(&self) -> bool {
        self.keys.len() > MAX_HOT_KEYS && self.keys().count() == self.keys.len()
    }

    pub fn row_load(&self) -> f64 {
        (self.compressed_bytes as f64 / self.rows.max(1) as f64).max(MIN_ROW_LOAD)
    }

    /// Whether its bytes, rather than its rows, make a key large.
    pub fn is_wide(&self, key: &SampledKey) -> bool {
        key.bytes as f64 / self.bytes.max(1) as f64 > 2.0 * key.rows as f64 / self.rows.max(1) as f64
    }

    pub fn key_load(&self, key: &SampledKey) -> u64 {
        let compressed = self.compressed_bytes as f64 * key.bytes as f64 / self.bytes.max(1) as f64;
        compressed.max(key.rows as f64 * MIN_ROW_LOAD) as u64
    }

    /// Past 2,000 partitions Spark averages their sizes, and then only the keys tell.
    pub fn loads(&self) -> Vec<u64> {
        let others = self.other_rows() as f64 * MIN_ROW_LOAD / self.filled_partitions().max(1) as f64;
        let is_filled = |bytes: &u64| if *bytes > 0 { others as u64 } else { 0 };
        let mut loads: Vec<u64> = self.partition_bytes.iter().map(is_filled).collect();
        self.keys().for_each(|key| loads[key.partition] += self.key_load(key));
        loads.iter().zip(&self.partition_bytes).map(|(load, bytes)| *load.max(bytes)).collect()
    }

    pub fn filled_partitions(&self) -> usize {
        self.partition_bytes.iter().filter(|bytes| **bytes > 0).count()
    }
}
