//! Tests whether a table is bucketed by a join's key. Only the catalog records bucketing, but Spark puts each file's
//! bucket number in the file's name.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use unskew_data::table::Table;
use unskew_data::{Result, spark};
use unskew_model::hash;

use crate::Session;
use crate::count::{each_key, over_part};

const FILES_TO_TEST: usize = 4;
/// The fewest keys that must be found in the right buckets. Fewer could all be there by coincidence.
const ENOUGH_KEYS: usize = 16;

/// Returns the bucket number in a file name such as `part-00000-<uuid>_00003.c000.snappy.parquet`.
fn bucket_of(name: &str) -> Option<usize> {
    let (_, number) = name.split_once(".c0")?.0.rsplit_once('_')?;
    number.parse().ok().filter(|_| number.len() == 5)
}

/// Whether the keys in a few of the table's files hash to those files' buckets. `plan` reads the table, and its first
/// `width` columns are the key.
pub fn is_bucketed_by_key(session: &Session, plan: &LogicalPlan, table: &Table, width: usize) -> Result<bool> {
    let buckets: Option<Vec<usize>> = table.files().map(|file| bucket_of(file.location.name())).collect();
    let (Some(buckets), sizes) = (buckets, table.file_sizes()) else { return Ok(false) };
    let found = Arc::new(Mutex::new(Vec::new()));
    for file in (0..buckets.len()).step_by(buckets.len().div_ceil(FILES_TO_TEST).max(1)) {
        let Some(part) = table.part(&[(file, 0..sizes[file].0)]) else { return Ok(false) };
        let (found, bucket) = (found.clone(), buckets[file]);
        let note = move |keys: &[_], rows: &[u64]| {
            let hashes = spark::hashes(keys, rows.len())?.into_iter().take(ENOUGH_KEYS);
            found.lock().unwrap_or_else(PoisonError::into_inner).extend(hashes.map(|key| (key, bucket)));
            Ok(())
        };
        each_key(session, &over_part(plan, part)?, width, Arc::new(note))?;
    }
    let found = found.lock().unwrap_or_else(PoisonError::into_inner);
    // The last buckets may be empty and have no file, so larger bucket counts are tried too.
    let least = buckets.iter().max().map_or(2, |last| (last + 1).max(2));
    let fits = |count: usize| found.iter().all(|(key, bucket)| hash::partition(*key, count) == *bucket);
    Ok(found.iter().unique().count() >= ENOUGH_KEYS && (least..=2 * least).any(fits))
}
