//! A probe batch that has been looked up, and the pieces that its pairs are cut into.
//!
//! Pairs are numbered row by row, so a piece is just a range of numbers and may begin and end inside one row's matches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::Result;

use crate::join::{BUILD, JoinSpec, PROBE};
use crate::table::{BuildTable, MatchMarks, RowRange};

pub struct ProbedBatch {
    join: Arc<JoinSpec>,
    table: Arc<BuildTable>,
    batch: RecordBatch,
    spans: Vec<RowRange>,
    /// The number of pairs up to and including each row.
    ends: Vec<u64>,
    matched: Arc<MatchMarks>,
    /// No later block of the build side will see this batch.
    is_last_block: bool,
}

impl ProbedBatch {
    /// `matched` holds what earlier blocks found for these rows.
    pub fn new(
        join: Arc<JoinSpec>,
        table: Arc<BuildTable>,
        batch: RecordBatch,
        matched: Arc<MatchMarks>,
        is_last_block: bool,
    ) -> Result<Self> {
        let keys = join.keys.encode(PROBE, &batch)?;
        let mut spans = table.look_up(&keys, batch.num_rows());
        // Without a predicate the look-up has decided everything, and a semi or anti join needs no pairs at all.
        if !join.has_filter() {
            let found = || spans.iter().zip(0..).filter(|(span, _)| span.len > 0);
            if join.returns_alone(PROBE).is_some() {
                found().for_each(|(_, row)| matched.set(row));
            }
            if join.returns_alone(BUILD).is_some() {
                // Whoever finds the first row unmarked marks them all.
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

    /// The build row and the probe row of each pair.
    fn indices(&self, piece: Range<u64>) -> [UInt32Array; 2] {
        const STRIDE: usize = 8;
        let length = (piece.end - piece.start) as usize;
        if self.spans.len() == length && self.spans.iter().fold(true, |all, span| all & (span.len == 1)) {
            return [
                UInt32Array::from_iter_values(self.spans.iter().map(|span| span.start)),
                UInt32Array::from_iter_values(0..length as u32),
            ];
        }
        // Rows are written eight at a time, past their end, which spares a branch for each short run.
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

    /// The probe rows that come out without a partner. Taking `self` proves that no piece is still at work.
    pub fn finish(self) -> Result<Option<RecordBatch>> {
        let Some(wanted) = self.join.returns_alone(PROBE).filter(|_| self.is_last_block) else { return Ok(None) };
        let rows = UInt32Array::from_iter_values(
            (0..self.batch.num_rows() as u32).filter(|row| self.matched.get(*row) == wanted),
        );
        (!rows.is_empty()).then(|| self.join.output([None, Some((&self.batch, &rows))])).transpose()
    }
}
