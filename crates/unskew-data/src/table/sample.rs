//! Draws a seeded sample of a table, and gives confidence intervals that hold however the table's rows are ordered.
//!
//! The rows are cut into equal strata, and one block is drawn from each:
//!
//! ```text
//! | . . # . . | # . . . . | . . . . # |
//! ```
//!
//! A key's share of each block lies between 0 and 1, and the draws are independent. That is all that Hoeffding's
//! bound needs, so it holds for files sorted by the key, where an interval that counted rows would be far too narrow.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::filter_record_batch;

use super::{Batches, Table, Unit};
use crate::Result;

/// The number of blocks that a large sample is drawn in. Fewer blocks skip more pages, and more blocks give narrower
/// intervals.
const BLOCKS: u64 = 500;
/// The fewest rows that a sample must have to be drawn in blocks. A smaller sample is drawn row by row.
const BLOCKED_FROM_ROWS: u64 = 50_000;

#[derive(Debug)]
pub struct Sample {
    seed: u64,
    block_rows: u64,
    /// The number of blocks in a stratum, of which one is read.
    pub every: u64,
    /// The number of strata. For text files the number is known only after they have been read.
    strata: AtomicU64,
}

impl Table {
    pub fn sampled(&self, fraction: f64, seed: u64) -> Result<(Self, Arc<Sample>)> {
        let rows: u64 = self.units()?.iter().map(|unit| unit.rows.end - unit.rows.start).sum();
        let every = (1.0 / fraction).round().clamp(1.0, 1e12) as u64;
        let block_rows = if rows / every < BLOCKED_FROM_ROWS { 1 } else { rows / every / BLOCKS };
        let sample = Arc::new(Sample { seed, block_rows, every, strata: rows.div_ceil(block_rows * every).into() });
        Ok((Self { sample: Some(sample.clone()), ..self.clone() }, sample))
    }

    pub fn is_sampled(&self) -> bool {
        self.sample.is_some()
    }

    pub(super) fn sampled_text(&self, unit: &Unit, batches: Batches) -> Batches {
        let Some(sample) = self.sample.clone() else { return batches };
        let (file, mut position) = (unit.position, 0_u64);
        Box::new(batches.map(move |batch| {
            let batch = batch?;
            let rows = position..position + batch.num_rows() as u64;
            sample.strata.fetch_add(rows.end.div_ceil(sample.every) - rows.start.div_ceil(sample.every), Relaxed);
            position = rows.end;
            let mut keep = vec![false; batch.num_rows()];
            sample.drawn(file, rows).into_iter().for_each(|range| keep[range].fill(true));
            Ok(filter_record_batch(&batch, &BooleanArray::from(keep))?)
        }))
    }
}

impl Sample {
    pub(super) fn of_row_group(&self, unit: &Unit) -> Vec<Range<usize>> {
        self.drawn(0, unit.position..unit.position + (unit.rows.end - unit.rows.start))
    }

    /// Returns the ranges of `rows` that are in the sample, relative to `rows.start`.
    fn drawn(&self, stream: u64, rows: Range<u64>) -> Vec<Range<usize>> {
        let stratum_rows = self.block_rows * self.every;
        let block = |stratum: u64| {
            let draw = foldhash::quality::FixedState::with_seed(self.seed).hash_one((stream, stratum)) % self.every;
            let start = stratum * stratum_rows + draw * self.block_rows;
            let within = |row: u64| (row.clamp(rows.start, rows.end) - rows.start) as usize;
            within(start)..within(start + self.block_rows)
        };
        (rows.start / stratum_rows..rows.end.div_ceil(stratum_rows))
            .map(block)
            .filter(|range| !range.is_empty())
            .collect()
    }

    /// Returns a 95% confidence interval for the number of the table's rows that meet a condition, given that `sampled`
    /// rows of the sample meet it.
    pub fn interval(&self, sampled: u64) -> [u64; 2] {
        let draws = self.strata.load(Relaxed).max(1) as f64;
        let capacity = draws * self.block_rows as f64;
        let share = (sampled as f64 / capacity).min(1.0);
        let term = |seen: f64, truth: f64| if seen > 0.0 { seen * (seen / truth).ln() } else { 0.0 };
        let is_plausible =
            |truth: f64| draws * (term(share, truth) + term(1.0 - share, 1.0 - truth)) <= (2.0_f64 / 0.05).ln();
        let edge = |limit: f64| {
            let halve = |(inside, outside): (f64, f64), _| {
                if is_plausible(inside.midpoint(outside)) {
                    (inside.midpoint(outside), outside)
                } else {
                    (inside, inside.midpoint(outside))
                }
            };
            (0..60).fold((share, limit), halve).1 * capacity * self.every as f64
        };
        if self.every == 1 { [sampled; 2] } else { [(edge(0.0) as u64).max(sampled), edge(1.0).ceil() as u64] }
    }
}
