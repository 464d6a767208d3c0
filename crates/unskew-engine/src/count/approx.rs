//! Counts keys approximately, in fixed memory and usually in one pass.
//!
//! A frequent-items sketch of the first rows names candidates, which the pass counts exactly. Every other row goes to a
//! HyperLogLog and to one of 65,536 buckets, so the fullest bucket is a hard bound on any key that is not a candidate.
//! Rows of unusually full buckets feed the frequent-items sketch again; if it finds a key that the first rows lacked,
//! as in a sorted table, a second pass counts that too.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlanBuilder;
use datasketches::common::NumStdDev;
use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use hashbrown::HashTable;
use itertools::Itertools;
use unskew_model::summary::{Approximate, FINER, Summary};
use unskew_model::{KeyCount, hash};

use super::summary::any_null;
use crate::{Query, Session};
use unskew_data::{Result, spark};

const PILOT_ROWS: usize = 200_000;
const SKETCH_SIZE: usize = 4096;
const BUCKETS: usize = 1 << 16;
/// The base-2 logarithm of the HyperLogLog's size. 14 bits give a standard error of about 0.8%.
const HLL_BITS: u8 = 14;

/// One thread's counts in one pass over the rows.
struct PassCounts {
    /// The fingerprint of each candidate key, with the candidate's position in `counted`.
    candidates: Arc<HashTable<(u64, usize)>>,
    counted: Vec<(u64, Option<KeyCount>)>,
    summary: Summary,
    buckets: Vec<u64>,
    others: u64,
    frequent: FrequentItemsSketch<u64>,
    distinct: HllSketch,
}

fn frequent_items() -> FrequentItemsSketch<u64> {
    FrequentItemsSketch::new(SKETCH_SIZE).expect("the size is a power of two")
}

impl PassCounts {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let (keys, rows) = (batch.columns(), batch.num_rows());
        let (hashes, mut prints) = (spark::hashes(keys, rows)?, spark::fingerprints(keys, rows)?);
        self.summary.rows += rows as u64;
        self.summary.null_rows += any_null(keys).map_or(0, |nulls| nulls.null_count()) as u64;
        let fine = &mut self.summary.fine_rows[..];
        hashes.iter().for_each(|key| fine[hash::partition(*key, fine.len())] += 1);

        let mut others = 0;
        for row in 0..rows {
            let print = prints[row];
            let Some((_, at)) = self.candidates.find(print, |candidate| candidate.0 == print) else {
                (prints[others], others) = (print, others + 1);
                continue;
            };
            let (count, key) = &mut self.counted[*at];
            *count += 1;
            if key.is_none() {
                *key = Some(KeyCount { values: spark::key_text(keys, row)?, rows: 0, hash: Some(hashes[row]) });
            }
        }
        self.others += others as u64;
        let unusual = 16 + 2 * self.others / BUCKETS as u64;
        for print in &prints[..others] {
            let bucket = &mut self.buckets[(print >> 24) as usize % BUCKETS];
            *bucket += 1;
            if *bucket > unusual {
                self.frequent.update(*print);
            }
            self.distinct.update(*print);
        }
        Ok(())
    }
}

pub fn approximate(session: &Session, query: &Query, top: usize, partitions: usize) -> Result<Approximate> {
    let pilot = LogicalPlanBuilder::from(query.plan.clone()).limit(0, Some(PILOT_ROWS))?.build()?;
    let sketch_rows = |sketch: &mut FrequentItemsSketch<u64>, batch: RecordBatch| {
        spark::fingerprints(batch.columns(), batch.num_rows())
            .map(|prints| prints.into_iter().for_each(|print| sketch.update(print)))
    };
    let frequent = |sketches: &mut dyn Iterator<Item = &FrequentItemsSketch<u64>>| {
        let mut merged = frequent_items();
        sketches.for_each(|sketch| merged.merge(sketch));
        merged
            .frequent_items(ErrorType::NoFalseNegatives)
            .iter()
            .map(|row| (*row.item(), row.lower_bound()))
            .collect_vec()
    };
    // A key that was seen once or twice among many keys is unlikely to be hot, and would only slow the pass.
    let seen = frequent(&mut session.fold(&pilot, frequent_items, sketch_rows)?.iter());
    let mut candidates = seen
        .iter()
        .filter(|(_, rows)| *rows > 2 || seen.len() < SKETCH_SIZE / 4)
        .map(|(print, _)| *print)
        .collect_vec();

    let mut passes = count(session, query, &candidates, partitions)?;
    let bound = |passes: &[PassCounts]| {
        (0..BUCKETS).map(|bucket| passes.iter().map(|pass| pass.buckets[bucket]).sum()).max().unwrap_or(0)
    };
    let missed = frequent(&mut passes.iter().map(|pass| &pass.frequent));
    if missed.iter().any(|(_, rows)| *rows > bound(&passes) / 8) {
        candidates.extend(missed.iter().map(|(print, _)| print));
        passes = count(session, query, &candidates, partitions)?;
    }

    let unlisted_at_most = bound(&passes);
    let key = |at: usize| {
        Some(KeyCount {
            rows: passes.iter().map(|pass| pass.counted[at].0).sum(),
            ..passes.iter().find_map(|pass| pass.counted[at].1.clone())?
        })
    };
    let keys = (0..candidates.len())
        .filter_map(key)
        .sorted_by(|a, b| b.rows.cmp(&a.rows).then_with(|| a.values.cmp(&b.values)))
        .collect_vec();
    let mut summary = Summary { fine_rows: vec![0; partitions * FINER], ..Summary::default() };
    let mut union = HllUnion::new(HLL_BITS).expect("the size is in range");
    for pass in &passes {
        (summary.rows, summary.null_rows) =
            (summary.rows + pass.summary.rows, summary.null_rows + pass.summary.null_rows);
        summary.fine_rows.iter_mut().zip(&pass.summary.fine_rows).for_each(|(total, rows)| *total += rows);
        union.update(&pass.distinct);
    }
    if unlisted_at_most == 0 {
        summary.keys_by_rows =
            keys.iter().map(|key| key.rows).counts().into_iter().map(|(rows, keys)| (rows, keys as u64)).collect();
        summary.partition_keys = vec![0; partitions];
        keys.iter()
            .filter_map(|key| key.partition(partitions))
            .for_each(|partition| summary.partition_keys[partition] += 1);
    }
    let with_candidates = |others: f64| keys.len() as u64 + others.round() as u64;
    let distinct_keys = (
        with_candidates(union.estimate()),
        [union.lower_bound(NumStdDev::Three), union.upper_bound(NumStdDev::Three)].map(with_candidates),
    );
    // A candidate with fewer rows than the bound may be outranked by a key that was never counted.
    summary.top = keys.into_iter().filter(|key| key.rows >= unlisted_at_most).take(top).collect();
    Ok(Approximate { summary, distinct_keys, unlisted_at_most })
}

fn count(session: &Session, query: &Query, candidates: &[u64], partitions: usize) -> Result<Vec<PassCounts>> {
    let mut positions = HashTable::with_capacity(4 * candidates.len());
    for (at, print) in candidates.iter().enumerate() {
        positions.insert_unique(*print, (*print, at), |entry| entry.0);
    }
    let positions = Arc::new(positions);
    let start = || PassCounts {
        candidates: positions.clone(),
        counted: vec![(0, None); candidates.len()],
        summary: Summary { fine_rows: vec![0; partitions * FINER], ..Summary::default() },
        buckets: vec![0; BUCKETS],
        others: 0,
        frequent: frequent_items(),
        distinct: HllSketch::new(HLL_BITS, HllType::Hll8).expect("the size is in range"),
    };
    session.fold(&query.plan, start, PassCounts::add)
}
