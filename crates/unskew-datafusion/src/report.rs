//! Counts the work of each skew join, and reports where the work was skewed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use datafusion::physical_plan::ExecutionPlan;
use unskew_model::aqe::SkewRule;

use crate::exec::SkewJoinExec;
use crate::keys::Keys;
use crate::queue::lock;
use crate::table::RowRange;

/// The number of hash partitions that work is counted in. They exist only in the report, because the join itself cuts
/// every batch in the same way.
const PARTITIONS: usize = 64;
/// AQE's two tests for a skewed partition, a factor over the median and a floor, applied to the rows that a partition
/// reads and produces.
const RULE: SkewRule = SkewRule { factor: 5.0, floor: 1 << 16 };

/// A report of the work that one skew join did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JoinReport {
    /// The join's type and condition, as text.
    pub description: String,
    /// The hash partitions, out of 64, whose work is over both five times the median and 65,536 rows.
    pub skewed_partitions: Vec<SkewedPartition>,
    /// The number of probe rows that were read again. A build partition that is too large for memory is joined in
    /// blocks, and its probe rows are read again for each block after the first.
    pub replicated_rows: u64,
    /// The bytes written to spill files.
    pub spilled_bytes: u64,
    /// The threads that joined pieces, busiest first.
    pub threads: Vec<ThreadWork>,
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

/// Returns a report for each skew join in a plan that has run. A join's report follows those of its inputs.
pub fn join_reports(plan: &Arc<dyn ExecutionPlan>) -> Vec<JoinReport> {
    let below = plan.children().into_iter().flat_map(join_reports);
    below.chain(plan.downcast_ref::<SkewJoinExec>().map(report)).collect()
}

fn report(join: &SkewJoinExec) -> JoinReport {
    let counts = lock(&join.counters.0);
    let work = |partition: &SkewedPartition| partition.build_rows + partition.probe_rows + partition.pairs;
    let limit = RULE.limit(&counts.partitions.iter().map(work).collect::<Vec<_>>());
    let mut threads: Vec<ThreadWork> = counts.threads.values().copied().collect();
    threads.sort_by_key(|thread| std::cmp::Reverse(thread.pairs));
    JoinReport {
        description: join.describe(),
        skewed_partitions: counts.partitions.iter().filter(|partition| work(partition) > limit).copied().collect(),
        replicated_rows: counts.reread_rows,
        spilled_bytes: join.metrics.clone_inner().spilled_bytes().unwrap_or(0) as u64,
        threads,
    }
}

#[derive(Default)]
pub struct JoinCounters(Mutex<Counts>);

struct Counts {
    partitions: [SkewedPartition; PARTITIONS],
    reread_rows: u64,
    threads: HashMap<ThreadId, ThreadWork>,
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
