//! How finely a remedy cuts, and what its tasks then hold. Without counts, a hot key gets a piece for each partition.

use std::ops::Range;

use itertools::Itertools;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::{Side, hash};

use crate::recipe::Spread;
use crate::skew::Key;
use crate::{Case, HotKey, HotSide, Skew};

/// Pieces land in partitions at random, so each is a fraction of a partition.
pub const PIECES_PER_PARTITION: u64 = 4;

#[derive(Clone, Copy)]
pub struct Sizing<'a> {
    pub case: Case<'a>,
    pub hot: &'a [HotKey],
}

/// Estimated from the counts.
#[derive(Debug, Clone)]
pub struct Price {
    /// The rows of each task afterwards, before AQE coalesces any.
    pub task_rows: Vec<u64>,
    /// Negative when it shuffles less than the original.
    pub extra_shuffle_bytes: i64,
}

impl Price {
    pub fn largest_task_rows(&self) -> u64 {
        self.task_rows.iter().copied().max().unwrap_or(0)
    }
}

impl<'a> Sizing<'a> {
    pub fn skew(&self) -> Option<&'a Skew> {
        self.case.statistics.skew()
    }

    pub fn partitions(&self) -> usize {
        self.case.shape.partitions
    }

    pub(crate) fn counted(&self) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.hot.iter().filter_map(|key| key.counted.as_ref())
    }

    /// How many pieces each hot key is cut into, in order.
    pub(crate) fn pieces(&self) -> Vec<u64> {
        let (partitions, mean_work) = (self.partitions() as u64, self.skew().map(Skew::mean_work));
        let of_key = |key: &HotKey| match key.counted.as_ref().zip(mean_work) {
            Some((key, mean)) => (PIECES_PER_PARTITION as f64 * key.work() as f64 / mean as f64).ceil() as u64,
            None => partitions,
        };
        self.hot.iter().map(|key| of_key(key).clamp(2, PIECES_PER_PARTITION * partitions)).collect()
    }

    /// Whether a key multiplies rows, which AQE cannot see.
    pub(crate) fn explodes(&self) -> bool {
        self.skew().map_or(self.hot.iter().any(|key| key.side == HotSide::Both), Skew::explodes)
    }

    /// The work of each partition when each hot key is shuffled in pieces with these numbers.
    pub(crate) fn work_in_pieces(&self, skew: &Skew, pieces: impl IntoIterator<Item = Range<i32>>) -> Vec<u64> {
        let mut work = skew.work_without(self.counted());
        for (key, pieces) in self.hot.iter().zip(pieces).filter_map(|(key, own)| Some((key.counted.as_ref()?, own))) {
            land(&mut work, key.hash, key.work(), pieces);
        }
        work
    }

    /// Work that skips the shuffle keeps the tasks of its scan. Unless those are known to be enough, it is dealt out.
    pub(crate) fn spread(&self, side: Side, work: u64) -> Option<Spread> {
        let partitions = self.partitions();
        let is_even = |skew: &Skew| {
            let even_enough = REWRITE_RATIO.min(partitions as f64 / 4.0) * skew.mean_work() as f64;
            work as f64 * skew.inputs[side].largest_map_share() <= even_enough
        };
        (!self.skew().is_some_and(is_even)).then(|| Spread::Repartition { partitions, by: Vec::new() })
    }

    /// The tasks of such work, and the bytes of its `rows` that then stay off the shuffle.
    pub(crate) fn streamed(&self, skew: &Skew, side: Side, work: u64, rows: u64) -> Price {
        let input = &skew.inputs[side];
        if self.spread(side, work).is_some() {
            return Price {
                task_rows: vec![work / self.partitions() as u64; self.partitions()],
                extra_shuffle_bytes: 0,
            };
        }
        let task_rows = input.map_shares.iter().map(|share| (work as f64 * share) as u64).collect_vec();
        Price { task_rows, extra_shuffle_bytes: -input.shuffled_bytes(rows) }
    }
}

/// Adds a key's rows to the partitions where its pieces land.
pub(crate) fn land(partitions: &mut [u64], key_hash: u32, rows: u64, pieces: Range<i32>) {
    let (each, count) = (rows / pieces.len() as u64, partitions.len());
    pieces.for_each(|piece| partitions[hash::partition(hash::int(piece, key_hash), count)] += each);
}
