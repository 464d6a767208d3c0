//! Join and grouping keys as text, and the rule for when a key is hot.

use crate::value::Value;
use crate::{DataType, hash};

/// The value of a key, with one element for each key column: Spark's text form of the value, or `None` for NULL.
pub type KeyValues = Vec<Option<String>>;

#[derive(Debug, Clone, PartialEq)]
pub struct KeyCount {
    pub values: KeyValues,
    pub rows: u64,
    /// Spark's hash of the key, or `None` if we cannot hash the key's types.
    pub hash: Option<u32>,
}

impl KeyCount {
    pub fn partition(&self, partitions: usize) -> Option<usize> {
        self.hash.map(|key| hash::partition(key, partitions))
    }
}

/// Spark's hash of a key given as text.
pub fn hash_of(values: &[Option<String>], types: &[DataType]) -> Option<u32> {
    values.iter().zip(types).try_fold(hash::SEED, |seed, (value, data_type)| match value {
        Some(text) => Some(Value::parse(text, data_type)?.hash(seed)),
        None => Some(seed),
    })
}

/// Values that programs commonly write in place of a missing value.
pub const PLACEHOLDERS: [&str; 15] = [
    "",
    "0",
    "-1",
    "unknown",
    "guest",
    "anonymous",
    "null",
    "none",
    "n/a",
    "na",
    "undefined",
    "00000000-0000-0000-0000-000000000000",
    "1970-01-01",
    "1970-01-01 00:00:00",
    "9999-12-31",
];

pub fn is_placeholder(text: &str) -> bool {
    let text = text.trim();
    PLACEHOLDERS.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(text))
        || text.parse::<f64>().is_ok_and(|number| number == 0.0 || number == -1.0)
}

/// Formats a key for a report, such as `'Paris'`, `NULL` or `('17', NULL)`.
pub fn describe(values: &[Option<String>]) -> String {
    let quoted = |value: &Option<String>| value.as_ref().map_or("NULL".into(), |text| format!("'{text}'"));
    match values {
        [value] => quoted(value),
        _ => format!("({})", values.iter().map(quoted).collect::<Vec<_>>().join(", ")),
    }
}

/// The most hot keys that a rewrite lists. More would make the rewritten query unreadable, and a key that is one of
/// hundreds is not what stalls a job.
pub const MAX_HOT_KEYS: usize = 64;

/// The project's only definition of a hot key: a key whose rows alone would fill more than a mean partition.
///
/// With 1,000,000 rows in 200 partitions, any key of over 5,000 rows is hot. Where more than 64 keys exceed the mean, a
/// key must also be three times the size of the 65th largest, or fill five mean partitions.
#[derive(Debug, Clone, Copy)]
pub struct HotThreshold(u64);

impl HotThreshold {
    /// Computes the threshold for a table. `largest` holds the row counts of the table's largest keys, in any order.
    pub fn new(total_rows: u64, partitions: usize, largest: impl IntoIterator<Item = u64>) -> Self {
        // A key with at most this many rows cannot usefully be split, however small the table is.
        const TOO_FEW_ROWS: u64 = 7;
        let mean = total_rows / partitions.max(1) as u64;
        let first_unlisted_rows = itertools::sorted(largest).rev().nth(MAX_HOT_KEYS).filter(|rows| *rows > mean);
        let stalls_alone = (REWRITE_RATIO * mean as f64) as u64;
        Self(first_unlisted_rows.map_or(mean, |rows| rows.saturating_mul(3).min(stalls_alone)).max(TOO_FEW_ROWS))
    }

    pub fn is_hot(self, rows: u64) -> bool {
        rows > self.0
    }
}

/// An operator is worth rewriting when its largest partition is over this many times the mean.
pub const REWRITE_RATIO: f64 = 5.0;

/// Partition sizes are worth a warning when the largest partition is over this many times the mean.
pub const WARNING_RATIO: f64 = 10.0;

pub fn max_over_mean(partition_rows: &[u64]) -> f64 {
    let total: f64 = partition_rows.iter().map(|rows| *rows as f64).sum();
    partition_rows.iter().max().map_or(0.0, |max| *max as f64 * partition_rows.len() as f64 / total.max(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_fills_a_partition_and_stands_out() {
        let few = HotThreshold::new(1_000_000, 200, [800_000, 5_001, 10]);
        assert!(few.is_hot(5_001) && !few.is_hot(5_000));
        let crowd = HotThreshold::new(1_000_000, 200, [10_000; 100]);
        assert!(crowd.is_hot(25_001) && !crowd.is_hot(10_000));
        assert!(HotThreshold::new(1_000_000, 2_000, [10_000; 100]).is_hot(10_000));
        assert!(!HotThreshold::new(7, 200, [7]).is_hot(7));
    }
}
