//! Add a hash of the row to a sort's keys, so that Spark can cut a run of equal values between tasks.
//!
//! The rows stay in the order that was asked for, as the hash only orders those that tie. It declines where no other
//! column can be hashed.

use super::{Remedy, Rewrite};
use crate::operator::Relation;
use crate::{Price, Result, Sizing};

/// Returns the key to add. `others` has the columns that are not sorted by.
pub fn rewrite(others: &Relation, sizing: Sizing) -> Result<(String, Rewrite)> {
    let price = sizing
        .skew()
        .map(|skew| Price { task_rows: vec![skew.mean_work(); skew.partitions()], extra_shuffle_bytes: 0 });
    let summary = "sort by a hash of the row last, so that equal values can be cut apart";
    let cautions = vec!["rows that are identical in every hashed column stay in one task".into()];
    Ok((others.row_hash()?, Rewrite { cautions, ..Rewrite::in_place(Remedy::Tiebreak, summary.into(), price) }))
}
