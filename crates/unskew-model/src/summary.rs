//! A summary of a table's keys: totals, the largest keys, and the partitions in which Spark would place the rows.

use std::collections::BTreeMap;

use crate::KeyCount;

/// Rows are counted in this many times the requested number of partitions. The sizes for any partition count that
/// divides the finer count then follow without another scan.
pub const FINER: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub rows: u64,
    /// The number of rows with a NULL in any key column.
    pub null_rows: u64,
    /// A histogram of key sizes, from a row count to the number of keys that have that many rows.
    pub keys_by_rows: BTreeMap<u64, u64>,
    pub top: Vec<KeyCount>,
    /// The row count of each partition, for [`FINER`] times the requested number of partitions.
    pub fine_rows: Vec<u64>,
    /// The number of distinct keys in each partition.
    pub partition_keys: Vec<u64>,
}

impl Summary {
    pub fn distinct_keys(&self) -> u64 {
        self.keys_by_rows.values().sum()
    }

    /// The row count of each of `partitions` partitions. `partitions` must divide the length of `fine_rows`.
    pub fn partition_rows(&self, partitions: usize) -> Vec<u64> {
        (0..partitions).map(|partition| self.fine_rows.iter().skip(partition).step_by(partitions).sum()).collect()
    }

    /// The row count of the key at a quantile, which is picked as in Spark's UI.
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
    /// The summary, whose row total, top keys and partition rows are exact. If `unlisted_at_most` is zero, its other
    /// figures are exact too.
    pub summary: Summary,
    /// The estimated number of distinct keys, with an interval of three standard errors on each side.
    pub distinct_keys: (u64, [u64; 2]),
    /// An upper bound on the rows of any key that was not counted exactly.
    pub unlisted_at_most: u64,
}
