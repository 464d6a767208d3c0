//! What is kept of a table's keys: totals, the largest keys, and where Spark would place them.

use std::collections::BTreeMap;

use crate::KeyCount;

/// Rows are placed in this many times the partitions asked for, from which each count that divides it follows.
pub const FINER: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub rows: u64,
    /// Rows with a NULL in any key column.
    pub null_rows: u64,
    /// For each number of rows, the keys that have so many.
    pub keys_by_rows: BTreeMap<u64, u64>,
    pub top: Vec<KeyCount>,
    /// The rows of each of [`FINER`] times the partitions.
    pub fine_rows: Vec<u64>,
    /// The distinct keys of each partition.
    pub partition_keys: Vec<u64>,
}

impl Summary {
    pub fn distinct_keys(&self) -> u64 {
        self.keys_by_rows.values().sum()
    }

    /// `partitions` must divide the finer count.
    pub fn partition_rows(&self, partitions: usize) -> Vec<u64> {
        (0..partitions).map(|partition| self.fine_rows.iter().skip(partition).step_by(partitions).sum()).collect()
    }

    /// The rows of the key at a quantile, by the rule of Spark's UI.
    pub fn rows_per_key(&self, fraction: f64) -> u64 {
        let (rank, mut passed) = (crate::quantile::rank(fraction, self.distinct_keys()), 0);
        self.keys_by_rows
            .iter()
            .find(|(_, keys)| {
                passed += **keys;
                passed > rank
            })
            .map_or(0, |(rows, _)| *rows)
    }
}

#[derive(Debug, Clone)]
pub struct Approximate {
    /// Rows, top keys and partition rows are exact. If `unlisted_at_most` is zero, so is everything else.
    pub summary: Summary,
    /// The estimate, and an interval at three standard errors.
    pub distinct_keys: (u64, [u64; 2]),
    /// No key that was not counted exactly has more rows.
    pub unlisted_at_most: u64,
}
