//! Reports the work of each skew join from the join's counters, and shows where the work was skewed.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use unskew_model::aqe::SkewRule;

use crate::counters::{SkewedPartition, ThreadWork};
use crate::exec::SkewJoinExec;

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

/// Returns a report for each skew join in a plan that has run. A join's report follows those of its inputs.
pub fn join_reports(plan: &Arc<dyn ExecutionPlan>) -> Vec<JoinReport> {
    let below = plan.children().into_iter().flat_map(join_reports);
    below.chain(plan.downcast_ref::<SkewJoinExec>().map(report)).collect()
}

fn report(join: &SkewJoinExec) -> JoinReport {
    let counts = join.counters.counts();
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
