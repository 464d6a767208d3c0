//! The hash table of the build side, which all threads share. Rows are stored grouped by key, so a key is compared once
//! however many rows it has.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use hashbrown::HashTable;

use crate::join::{BUILD, JoinSpec};
use crate::keys::{KeyColumn, Keys};
use crate::row_range::RowRange;

/// The most bytes that building a table needs for each row, beside the row itself and any encoded copy of its key.
pub const BYTES_PER_ROW: usize = 72;

/// One bit for each row, which any thread sets when the row has matched. The bits are final only after all threads have
/// finished.
pub struct MatchMarks(Vec<AtomicU64>);

impl MatchMarks {
    pub fn new(rows: usize) -> Self {
        Self((0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn get(&self, row: u32) -> bool {
        self.0[row as usize / 64].load(Relaxed) >> (row % 64) & 1 == 1
    }

    /// Marks a row as matched. The bit is read first, so that threads do not contend for a hot row's cache line.
    #[inline]
    pub fn set(&self, row: u32) {
        if !self.get(row) {
            self.0[row as usize / 64].fetch_or(1 << (row % 64), Relaxed);
        }
    }
}

struct KeyGroup {
    hash: u64,
    /// The index of one row that has the group's key, in the build side's original order. Other keys are compared with
    /// that row's key.
    representative_row: u32,
    span: RowRange,
}

enum KeyIndex {
    /// The keys are each integer of a range exactly once, as surrogate keys are. Key `k` is in row `k - least`.
    Consecutive { least: i64, rows: u64 },
    /// The keys are integers in a narrow range, which need no hashing. Key `k` has the rows from `starts[k - least]` to
    /// the next start.
    Dense { least: i64, starts: Vec<u32> },
    /// The keys are hashed into shards. Each shard is paired with the position of its first row.
    Hashed { shards: Vec<(HashTable<KeyGroup>, u32)>, keys: Arc<Keys> },
}

pub struct BuildTable {
    pub batch: RecordBatch,
    pub matched: MatchMarks,
    index: KeyIndex,
}

impl BuildTable {
    pub async fn build(join: &JoinSpec, batch: RecordBatch, threads: usize) -> Result<Self> {
        let (keys, rows) = (Arc::new(join.keys.encode(BUILD, &batch)?), batch.num_rows());
        join.counters.add_build(&keys, rows);
        let (index, mut order) = match dense(&keys, rows) {
            Some(dense) => dense,
            None => hashed(keys.clone(), rows, if rows < 1 << 16 { 1 } else { threads }).await?,
        };
        order.extend((0..rows as u32).filter(|row| !keys.is_usable(*row as usize)));
        let is_grouped = order.iter().enumerate().all(|(at, row)| at == *row as usize);
        let batch = if is_grouped || batch.num_columns() == 0 {
            batch
        } else {
            take_record_batch(&batch, &UInt32Array::from(order))?
        };
        Ok(Self { batch, matched: MatchMarks::new(rows), index })
    }

    /// Returns the range of build rows that each probe row's key matches.
    pub fn look_up(&self, probe: &Keys, rows: usize) -> Vec<RowRange> {
        let mut spans: Vec<RowRange> = match (&self.index, &probe.values) {
            (KeyIndex::Consecutive { least, rows }, KeyColumn::Integers(values)) => {
                let row = |value: &i64| value.wrapping_sub(*least) as u64;
                values
                    .iter()
                    .map(|value| RowRange { start: row(value) as u32, len: u32::from(row(value) < *rows) })
                    .collect()
            }
            (KeyIndex::Dense { least, starts }, KeyColumn::Integers(values)) => {
                let span = |value: &i64| match starts.get(value.wrapping_sub(*least) as usize..) {
                    Some([start, end, ..]) => RowRange { start: *start, len: end - start },
                    _ => RowRange::default(),
                };
                values.iter().map(span).collect()
            }
            (KeyIndex::Hashed { shards, keys }, _) => {
                let span = |row: usize| {
                    let hash = probe.hash(row);
                    let (groups, first) = &shards[shard_of(hash, shards.len())];
                    let group = groups.find(hash, |group| {
                        group.hash == hash && probe.is_same_key(row, keys, group.representative_row as usize)
                    });
                    group.map_or(RowRange::default(), |group| RowRange {
                        start: first + group.span.start,
                        len: group.span.len,
                    })
                };
                (0..rows).map(span).collect()
            }
            (_, KeyColumn::Encoded { .. }) => unreachable!("one encoder serves both sides"),
        };
        if let Some(usable) = &probe.usable {
            (!usable.inner()).set_indices().for_each(|row| spans[row].len = 0);
        }
        spans
    }
}

/// Returns the shard of a hash. It uses bits that the shard's hash table does not use.
#[inline]
fn shard_of(hash: u64, shards: usize) -> usize {
    (((hash >> 40) & 0xffff) as usize * shards) >> 16
}

/// Indexes integer keys in a narrow range by a counting sort. Returns the index and the order of the usable rows in it,
/// or `None` for any other keys.
fn dense(keys: &Keys, rows: usize) -> Option<(KeyIndex, Vec<u32>)> {
    let KeyColumn::Integers(values) = &keys.values else { return None };
    let usable = || (0..rows).filter(|row| keys.is_usable(*row));
    let (least, most) =
        usable().fold((i64::MAX, i64::MIN), |(least, most), row| (least.min(values[row]), most.max(values[row])));
    let range = usize::try_from(most.checked_sub(least)?).ok().filter(|range| *range <= 8 * rows)?;
    let slot = |row: usize| (values[row] - least) as usize;
    let mut starts = vec![0_u32; range + 3];
    usable().for_each(|row| starts[slot(row) + 2] += 1);
    for at in 1..starts.len() {
        starts[at] += starts[at - 1];
    }
    let mut order = vec![0; starts[range + 2] as usize];
    for row in usable() {
        let next = &mut starts[slot(row) + 1];
        order[*next as usize] = row as u32;
        *next += 1;
    }
    starts.pop();
    let is_consecutive = starts.iter().zip(0..).all(|(start, at)| *start == at);
    let index = if is_consecutive {
        KeyIndex::Consecutive { least, rows: order.len() as u64 }
    } else {
        KeyIndex::Dense { least, starts }
    };
    Some((index, order))
}

async fn hashed(keys: Arc<Keys>, rows: usize, count: usize) -> Result<(KeyIndex, Vec<u32>)> {
    let spawn = |shard: usize| {
        let keys = keys.clone();
        SpawnedTask::spawn(async move {
            group(&keys, (0..rows).filter(|row| shard_of(keys.hash(*row), count) == shard), rows / count)
        })
    };
    let (mut shards, mut order) = (Vec::new(), Vec::with_capacity(rows));
    for task in (0..count).map(spawn).collect::<Vec<_>>() {
        let (groups, rows) =
            task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
        shards.push((groups, order.len() as u32));
        order.extend(rows);
    }
    Ok((KeyIndex::Hashed { shards, keys }, order))
}

fn group(keys: &Keys, rows: impl Iterator<Item = usize>, expected: usize) -> (HashTable<KeyGroup>, Vec<u32>) {
    let mut groups: HashTable<KeyGroup> = HashTable::with_capacity(expected);
    // Until every row is counted, a group's `span.start` holds the group's number instead of a row's position.
    let (mut members, mut next) = (Vec::with_capacity(expected), Vec::<u32>::new());
    for row in rows.filter(|row| keys.is_usable(*row)) {
        let hash = keys.hash(row);
        let is_same =
            |group: &KeyGroup| group.hash == hash && keys.is_same_key(row, keys, group.representative_row as usize);
        let number = groups.entry(hash, is_same, |group| group.hash).or_insert_with(|| {
            next.push(0);
            KeyGroup { hash, representative_row: row as u32, span: RowRange { start: next.len() as u32 - 1, len: 0 } }
        });
        let span = &mut number.into_mut().span;
        span.len += 1;
        next[span.start as usize] += 1;
        members.push((row as u32, span.start));
    }
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    groups.iter_mut().for_each(|group| group.span.start = next[group.span.start as usize]);
    let mut order = vec![0; members.len()];
    for (row, number) in members {
        order[next[number as usize] as usize] = row;
        next[number as usize] += 1;
    }
    (groups, order)
}
