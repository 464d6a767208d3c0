//! Cuts the row pairs that a probe batch matches into pieces, and joins each piece.
//!
//! Pairs are numbered probe row by probe row. So a piece is a range of numbers, and may begin and end inside one row's
//! matches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::Result;

use crate::join::{BUILD, JoinSpec, PROBE};
use crate::row_range::RowRange;
use crate::table::{BuildTable, MatchMarks};

pub struct ProbedBatch {
    join: Arc<JoinSpec>,
    table: Arc<BuildTable>,
    batch: RecordBatch,
    spans: Vec<RowRange>,
    /// For each probe row, the number of pairs up to and including that row.
    ends: Vec<u64>,
    matched: Arc<MatchMarks>,
    /// Whether `table` is the last block of the build side that this batch is joined with.
    is_last_block: bool,
}

impl ProbedBatch {
    /// Looks a probe batch up in the table. `matched` marks the batch's rows that matched in earlier blocks.
    pub fn new(
        join: Arc<JoinSpec>,
        table: Arc<BuildTable>,
        batch: RecordBatch,
        matched: Arc<MatchMarks>,
        is_last_block: bool,
    ) -> Result<Self> {
        let keys = join.keys.encode(PROBE, &batch)?;
        let mut spans = table.look_up(&keys, batch.num_rows());
        // Without a predicate the look-up alone decides which rows match, and a semi or anti join needs no pairs.
        if !join.has_filter() {
            let found = || spans.iter().zip(0..).filter(|(span, _)| span.len > 0);
            if join.returns_alone(PROBE).is_some() {
                found().for_each(|(_, row)| matched.set(row));
            }
            if join.returns_alone(BUILD).is_some() {
                // A key's build rows are marked together, so they are skipped if the first of them is already marked.
                let unmarked = found().filter(|(span, _)| !table.matched.get(span.start));
                unmarked
                    .for_each(|(span, _)| (span.start..span.start + span.len).for_each(|row| table.matched.set(row)));
            }
            if !join.returns_pairs() {
                spans.fill(RowRange::default());
            }
        }
        join.counters.add_probe(&keys, &spans, join.batch_size);
        let mut total = 0;
        let ends = spans
            .iter()
            .map(|span| {
                total += u64::from(span.len);
                total
            })
            .collect();
        Ok(Self { join, table, batch, spans, ends, matched, is_last_block })
    }

    pub fn pairs(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn join_piece(&self, piece: Range<u64>) -> Result<Option<RecordBatch>> {
        if piece.is_empty() {
            return Ok(None);
        }
        let mut indices = self.indices(piece);
        if let Some(passing) = self.join.passing([(&self.table.batch, &indices[0]), (&self.batch, &indices[1])])? {
            indices = indices.map(|rows| UInt32Array::from_iter_values(passing.set_indices().map(|at| rows.value(at))));
            for (side, marks) in [(BUILD, &self.table.matched), (PROBE, &*self.matched)] {
                if self.join.returns_alone(side).is_some() {
                    indices[side].values().iter().for_each(|row| marks.set(*row));
                }
            }
        }
        self.join.counters.add_piece(indices[0].len());
        let sides = [Some((&self.table.batch, &indices[0])), Some((&self.batch, &indices[1]))];
        (self.join.returns_pairs() && !indices[0].is_empty()).then(|| self.join.output(sides)).transpose()
    }

    /// Returns the build row and the probe row of each pair in a piece.
    fn indices(&self, piece: Range<u64>) -> [UInt32Array; 2] {
        const STRIDE: usize = 8;
        let length = (piece.end - piece.start) as usize;
        if self.spans.len() == length && self.spans.iter().fold(true, |all, span| all & (span.len == 1)) {
            return [
                UInt32Array::from_iter_values(self.spans.iter().map(|span| span.start)),
                UInt32Array::from_iter_values(0..length as u32),
            ];
        }
        // Indices are written eight at a time, even past the end of a row's matches, which saves a branch for each
        // short run.
        let (mut build, mut probe) = (vec![0; length + STRIDE], vec![0; length + STRIDE]);
        let mut row = self.ends.partition_point(|end| *end <= piece.start);
        let mut skipped = (piece.start + u64::from(self.spans[row].len) - self.ends[row]) as u32;
        let mut filled = 0;
        while filled < length {
            let RowRange { start, len } = self.spans[row];
            let (mut next, end) = (start + skipped, length.min(filled + (len - skipped) as usize));
            loop {
                build[filled..filled + STRIDE]
                    .copy_from_slice(&std::array::from_fn::<_, STRIDE, _>(|step| next.wrapping_add(step as u32)));
                probe[filled..filled + STRIDE].fill(row as u32);
                (next, filled) = (next.wrapping_add(STRIDE as u32), filled + STRIDE);
                if filled >= end {
                    break;
                }
            }
            (filled, skipped, row) = (end, 0, row + 1);
        }
        [build, probe].map(|mut rows| {
            rows.truncate(length);
            rows.into()
        })
    }

    /// Returns the probe rows that the join outputs without a partner. Taking `self` proves that no piece of the batch
    /// is still being joined.
    pub fn finish(self) -> Result<Option<RecordBatch>> {
        let Some(wanted) = self.join.returns_alone(PROBE).filter(|_| self.is_last_block) else { return Ok(None) };
        let rows = UInt32Array::from_iter_values(
            (0..self.batch.num_rows() as u32).filter(|row| self.matched.get(*row) == wanted),
        );
        (!rows.is_empty()).then(|| self.join.output([None, Some((&self.batch, &rows))])).transpose()
    }
}
