//! Counts the keys of both sides of a join, and works out how many output rows each key yields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use foldhash::HashMap;
use itertools::Itertools;
use unskew_data::{Result, spark};
use unskew_model::{Side, hash};
use unskew_remedy::skew::{Input, Key};
use unskew_remedy::{JoinShape, Shape, Skew};

use super::summary::Top;

const TOP_KEYS: usize = 100;

/// Counts an operator's keys. For a join it must be given the right side's keys before the left side's, and matches
/// them by fingerprint.
pub struct KeyCounter {
    join: Option<JoinShape>,
    partition_rows: [Vec<u64>; 2],
    output_rows: Vec<u64>,
    /// The number of right rows that have a match on the left, by partition.
    matched_right: Vec<u64>,
    /// The left and right row counts of each right key, by fingerprint. Once the map is full, keys with a single right
    /// row are left out, and a key that is not found is assumed to have one right row.
    right: HashMap<u64, [u64; 2]>,
    capacity: usize,
    top: [Top<(u64, u32), (u64, Key)>; 2],
}

impl KeyCounter {
    pub fn new(shape: &Shape, capacity: usize) -> Self {
        let zeros = || vec![0; shape.partitions];
        let top = [Top::new(TOP_KEYS), Top::new(TOP_KEYS)];
        Self {
            join: shape.join.clone(),
            partition_rows: [zeros(), zeros()],
            output_rows: zeros(),
            matched_right: zeros(),
            right: HashMap::default(),
            capacity,
            top,
        }
    }

    pub fn add(&mut self, side: Side, keys: &[ArrayRef], counts: &[u64]) -> Result<()> {
        let null_safe = self.join.as_ref().map_or(vec![false; keys.len()], |join| join.null_safe.clone());
        let placed: Vec<Vec<ArrayRef>> = keys
            .iter()
            .zip(&null_safe)
            .map(|(key, null_safe)| if *null_safe { null_safe_key(key) } else { Ok(vec![key.clone()]) })
            .try_collect()?;
        let (hashes, prints) =
            (spark::hashes(&placed.concat(), counts.len())?, spark::fingerprints(keys, counts.len())?);
        for (at, (&count, (&hash, &print))) in counts.iter().zip(hashes.iter().zip(&prints)).enumerate() {
            let partition = hash::partition(hash, self.output_rows.len());
            self.partition_rows[side][partition] += count;
            let (mut rows, mut output_rows) = ([0, 0], 0);
            rows[side] = count;
            match (&self.join, side) {
                (Some(_), Side::Right) if count > 1 || self.right.len() < self.capacity => {
                    self.right.extend([(print, rows)])
                }
                (Some(JoinShape { join_type, .. }), Side::Left) => {
                    let assumed = u64::from(self.right.len() >= self.capacity);
                    rows[1] = self.right.get_mut(&print).map_or(assumed, |both| {
                        both[0] = count;
                        both[1]
                    });
                    let can_match = keys.iter().zip(&null_safe).all(|(key, null_safe)| *null_safe || key.is_valid(at));
                    let partners = if can_match { rows[1] } else { 0 };
                    output_rows = join_type.output_rows(count, partners);
                    self.output_rows[partition] = self.output_rows[partition].saturating_add(output_rows);
                    self.matched_right[partition] += partners;
                }
                _ => {}
            }
            self.top[side].offer((output_rows.max(count), hash), || {
                Ok((print, Key { values: spark::key_text(keys, at)?, hash, rows, output_rows }))
            })?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Skew {
        let tops = std::mem::replace(&mut self.top, [Top::new(0), Top::new(0)]).map(Top::into_sorted);
        let mut keys = tops
            .into_iter()
            .flatten()
            .unique_by(|(print, _)| *print)
            .map(|(print, key)| Key { rows: self.right.get(&print).copied().unwrap_or(key.rows), ..key })
            .collect_vec();
        let mut output_rows = Vec::new();
        if let Some(join) = &self.join {
            keys.iter_mut().for_each(|key| key.output_rows = join.output_rows(&key.values, key.rows));
            let unmatched = self.partition_rows[1]
                .iter()
                .zip(&self.matched_right)
                .map(|(all, matched)| join.join_type.output_rows(0, all.saturating_sub(*matched)));
            output_rows = self
                .output_rows
                .iter()
                .zip(unmatched)
                .map(|(matched, unmatched)| matched.saturating_add(unmatched))
                .collect();
        }
        keys.retain(|key| key.work() > 0);
        keys.sort_by(|a, b| b.work().cmp(&a.work()).then_with(|| a.values.cmp(&b.values)));
        Skew {
            inputs: self.partition_rows.clone().map(|partition_rows| Input { partition_rows, ..Input::default() }),
            output_rows,
            keys,
            scale: 1.0,
            read_one_file_in: None,
        }
    }
}

/// Returns the two values by which Spark shuffles a key of `a <=> b`: `coalesce(a, zero)` and `isnull(a)`.
fn null_safe_key(key: &ArrayRef) -> Result<Vec<ArrayRef>> {
    let absent = datafusion::arrow::compute::is_null(key)?;
    let zero = datafusion::common::ScalarValue::new_default(key.data_type())?.to_scalar()?;
    Ok(vec![datafusion::arrow::compute::kernels::zip::zip(&absent, &zero, key)?, Arc::new(absent)])
}
