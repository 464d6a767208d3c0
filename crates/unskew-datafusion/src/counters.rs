//! The counters that a skew join updates while it runs, and from which the join's report is made.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::thread::ThreadId;

use crate::keys::Keys;
use crate::lock::lock;
use crate::row_range::RowRange;

/// The number of hash partitions that work is counted in. They exist only in the report, because the join itself cuts
/// every batch in the same way.
const PARTITIONS: usize = 64;

#[derive(Default)]
pub struct JoinCounters(Mutex<Counts>);

pub struct Counts {
    pub partitions: [SkewedPartition; PARTITIONS],
    pub reread_rows: u64,
    pub threads: HashMap<ThreadId, ThreadWork>,
}

impl Default for Counts {
    fn default() -> Self {
        let partitions = std::array::from_fn(|partition| SkewedPartition { partition, ..Default::default() });
        Self { partitions, reread_rows: 0, threads: HashMap::new() }
    }
}

/// Returns the number of rows and the number of pairs in each hash partition.
fn by_partition(keys: &Keys, pairs: impl Iterator<Item = u32>) -> [[u64; 2]; PARTITIONS] {
    let mut counts = [[0; 2]; PARTITIONS];
    for (row, pairs) in pairs.enumerate() {
        let partition = if keys.is_usable(row) { keys.hash(row) as usize } else { 0 };
        let count = &mut counts[partition % PARTITIONS];
        *count = [count[0] + 1, count[1] + u64::from(pairs)];
    }
    counts
}

impl JoinCounters {
    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        lock(&self.0)
    }

    pub fn add_build(&self, keys: &Keys, rows: usize) {
        let counts = by_partition(keys, std::iter::repeat_n(0, rows));
        lock(&self.0).partitions.iter_mut().zip(counts).for_each(|(partition, [rows, _])| partition.build_rows += rows);
    }

    pub fn add_probe(&self, keys: &Keys, spans: &[RowRange], piece_size: usize) {
        let counts = by_partition(keys, spans.iter().map(|span| span.len));
        for (partition, [rows, pairs]) in lock(&self.0).partitions.iter_mut().zip(counts) {
            partition.probe_rows += rows;
            partition.pairs += pairs;
            partition.pieces += pairs.max(rows).div_ceil(piece_size as u64);
        }
    }

    pub fn add_piece(&self, pairs: usize) {
        let mut counts = lock(&self.0);
        let thread = counts.threads.entry(std::thread::current().id()).or_default();
        thread.pieces += 1;
        thread.pairs += pairs as u64;
    }

    pub fn add_reread(&self, rows: usize) {
        lock(&self.0).reread_rows += rows as u64;
    }
}

/// A skewed hash partition, which the stock join would have left to one thread.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct SkewedPartition {
    /// The partition's number, from 0 to 63.
    pub partition: usize,
    /// The partition's rows in the hash table, which all its pieces share without copying.
    pub build_rows: u64,
    /// The partition's rows on the probe side.
    pub probe_rows: u64,
    /// The partition's pairs of rows with equal keys, before any other predicate is applied.
    pub pairs: u64,
    /// The number of pieces that the partition's work fills.
    pub pieces: u64,
}

/// The work that one thread did in a skew join.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct ThreadWork {
    /// The number of pieces that the thread took.
    pub pieces: u64,
    /// The number of pairs of rows that matched in the thread's pieces.
    pub pairs: u64,
}
