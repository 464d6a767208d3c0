//! Summarises exact key counts: the total rows, the rows of each partition, and the hottest keys.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::NullBuffer;
use unskew_model::summary::{FINER, Summary};
use unskew_model::{KeyCount, hash};

use super::each_key;
use crate::{Query, Session};
use unskew_data::{Result, spark};

/// Keeps the `wanted` items with the highest ranks, out of all that are offered.
#[derive(Debug, Clone)]
pub struct Top<R, T> {
    wanted: usize,
    items: Vec<(R, T)>,
    floor: Option<R>,
}

impl<R: Ord + Copy, T> Top<R, T> {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, items: Vec::new(), floor: None }
    }

    /// Offers an item with this rank. `item` is called only if the rank is high enough for the item to be kept.
    #[inline]
    pub fn offer(&mut self, rank: R, item: impl FnOnce() -> Result<T>) -> Result<()> {
        if self.floor.is_none_or(|floor| rank > floor) {
            self.items.push((rank, item()?));
            if self.items.len() > self.wanted.saturating_mul(2) {
                self.trim();
                self.floor = self.items.last().map(|item| item.0).or(Some(rank));
            }
        }
        Ok(())
    }

    fn trim(&mut self) {
        self.items.sort_by_key(|item| std::cmp::Reverse(item.0));
        self.items.truncate(self.wanted);
    }

    pub fn into_sorted(mut self) -> Vec<T> {
        self.trim();
        self.items.into_iter().map(|item| item.1).collect()
    }
}

pub(super) fn any_null(keys: &[ArrayRef]) -> Option<NullBuffer> {
    keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()))
}

/// Counts a query's rows by key, where the key is all of the query's columns.
pub fn exact(session: &Session, query: &Query, top: usize, partitions: usize) -> Result<Summary> {
    /// Keys with fewer rows than this are tallied in an array instead of a map, because most keys have few rows.
    const FEW: usize = 1024;
    let empty = Summary { fine_rows: vec![0; partitions * FINER], ..Summary::default() };
    let shared = Arc::new(Mutex::new((empty, Top::new(top), vec![0_u64; FEW], vec![0_u64; partitions * FINER])));
    let state = shared.clone();
    let add = move |keys: &[ArrayRef], rows: &[u64]| {
        let (hashes, nulls) = (spark::hashes(keys, rows.len())?, any_null(keys));
        let (summary, top, with_few, fine_keys) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        for (at, (&rows, &hash)) in rows.iter().zip(&hashes).enumerate().filter(|(_, (rows, _))| **rows > 0) {
            let partition = hash::partition(hash, partitions * FINER);
            summary.rows += rows;
            summary.null_rows += if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) { rows } else { 0 };
            summary.fine_rows[partition] += rows;
            fine_keys[partition] += 1;
            *with_few.get_mut(rows as usize).unwrap_or_else(|| summary.keys_by_rows.entry(rows).or_default()) += 1;
            // The hash breaks ties, so that the list of top keys does not depend on which thread came first.
            top.offer((rows, hash), || Ok(KeyCount { values: spark::key_text(keys, at)?, rows, hash: Some(hash) }))?;
        }
        Ok(())
    };
    each_key(session, &query.plan, query.names.len(), Arc::new(add))?;
    let (mut summary, top, with_few, fine_keys) = shared.lock().unwrap_or_else(PoisonError::into_inner).clone();
    summary.keys_by_rows.extend((0..).zip(with_few).filter(|(_, keys)| *keys > 0));
    summary.partition_keys = Summary { fine_rows: fine_keys, ..Summary::default() }.partition_rows(partitions);
    summary.top = top.into_sorted();
    summary.top.sort_by(|a, b| b.rows.cmp(&a.rows).then_with(|| a.values.cmp(&b.values)));
    Ok(summary)
}
