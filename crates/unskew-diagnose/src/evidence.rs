//! The evidence with which a finding's keys are counted and confirmed: the key query, and what the log shows of that
//! query's rows.

use unskew_model::OperatorKind;
use unskew_remedy::price::Measured;
use unskew_remedy::{Cluster, Observed};

use crate::trace::{KeyQuery, ScanCount};

/// What is needed to count a shuffle's keys, and what the log says the result must be.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub query: KeyQuery,
    pub cluster: Cluster,
    pub partitions: usize,
    /// The kinds of the operators that [`crate::Finding::operator_query`] ends in, which are cured together.
    pub cured_together: Vec<OperatorKind>,
    /// The row counts that the tables must give to show that [`crate::Finding::operator_query`] reads them as the job
    /// did. `None` if no count could show that.
    pub scan_counts: Option<Vec<ScanCount>>,
    /// What the log shows of the first operator in `cured_together`.
    pub observed: Observed,
    pub measured: Measured,
    /// Whether a key's cost grows with the square of its rows, so that a key may stall a task that reads little.
    pub(crate) has_quadratic_cost: bool,
    /// Whether the plug-in is off, and would report this shuffle if it were on.
    pub(crate) can_observe: bool,
    /// Whether the operator's input may have other rows each time that it is computed, as after a dedup among ties.
    pub(crate) has_nondeterministic_input: bool,
    /// The partition that the slow task read. Known only if the task read one whole hash partition, whose hash we can
    /// compute.
    pub(crate) slow_partition: Option<usize>,
    pub(crate) shuffled_rows: u64,
    /// The records that the slow task read, if it read whole partitions.
    pub(crate) task_rows: Option<u64>,
}
