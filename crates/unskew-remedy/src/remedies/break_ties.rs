//! Add a hash of the row to a sort's keys, so that Spark can cut a run of equal values between tasks.
//!
//! ```text
//! ORDER BY user                      task 0: (a, 1) (a, 2) (a, 3) (a, 4) (a, 5)    task 1: (b, 6)
//! ORDER BY user, hash(id)            task 0: (a, 4) (a, 1) (a, 5)                  task 1: (a, 2) (a, 3) (b, 6)
//! ```
//!
//! The rows stay the same, and in the order that was asked for, as the hash only orders rows that tie. The remedy
//! declines where no column but the sort keys can be hashed.

use super::Rewrite;
use crate::operator::Relation;
use crate::remedy::Remedy;
use crate::sizing::Partitions;
use crate::{Price, Result, Sizing};

/// Writes the extra sort key. `others` has the columns that are not sorted by.
pub fn rewrite(others: &Relation, sizing: Sizing) -> Result<Rewrite> {
    let summary = "sort by a hash of the row last, so that equal values can be cut apart";
    let cautions = vec!["rows that are identical in every hashed column stay in one task".into()];
    let (key, mut rewrite) = (others.row_hash()?, Rewrite::in_place(Remedy::BreakTies, summary.into(), price(sizing)));
    rewrite.recipe.sort_key = Some(key);
    Ok(Rewrite { cautions, ..rewrite })
}

pub(super) fn price(sizing: Sizing) -> Option<Price> {
    let skew = sizing.skew()?;
    let even = vec![skew.mean_work(); skew.partitions()];
    Some(sizing.one_merged_pass(skew, &Partitions { read: [even.clone(), vec![0; even.len()]], work: even }))
}
