//! Decides how many pieces a remedy cuts each hot key into, and estimates the rows of the resulting tasks.
//!
//! Without counts, a hot key gets one piece for each shuffle partition.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use unskew_model::{Side, Sides, aqe, hash};

use crate::price::{Stage, Work};
use crate::recipe::Spread;
use crate::skew::Key;
use crate::{Case, HotKey, HotSide, Prediction, Price, Skew};

/// How many pieces make up a mean partition. Pieces land in partitions at random, so each must be a fraction of one.
pub const PIECES_PER_PARTITION: u64 = 4;
/// The most map tasks that a price models. More tasks would not change the price.
const MAX_MAP_TASKS: usize = 10_000;

/// An operator's facts and its hot keys, from which remedies are sized and priced.
#[derive(Clone, Copy)]
pub struct Sizing<'a> {
    pub case: Case<'a>,
    pub hot: &'a [HotKey],
}

/// The rows of each partition of a shuffle.
pub(crate) struct Partitions {
    pub read: Sides<Vec<u64>>,
    /// The rows that each partition reads or produces, whichever is more.
    pub work: Vec<u64>,
}

impl Partitions {
    pub fn without<'a>(skew: &Skew, keys: impl Iterator<Item = &'a Key> + Clone) -> Self {
        let read = Side::BOTH.map(|side| {
            let mut rows = skew.inputs[side].partition_rows.clone();
            rows.resize(skew.partitions(), 0);
            for key in keys.clone() {
                let partition_rows = &mut rows[hash::partition(key.hash, skew.partitions())];
                *partition_rows = partition_rows.saturating_sub(key.rows[side]);
            }
            rows
        });
        Self { read, work: skew.work_without(keys) }
    }

    /// Adds a key's rows to the partitions that its pieces hash to. `read` counts every copy of a row.
    pub fn land(&mut self, key_hash: u32, pieces: Range<i32>, read: Sides<u64>, work: u64) {
        let count = pieces.len() as u64;
        for piece in pieces {
            let at = hash::partition(hash::int(piece, key_hash), self.work.len());
            Side::BOTH.into_iter().for_each(|side| self.read[side][at] += read[side] / count);
            self.work[at] += work / count;
        }
    }

    pub fn largest(&self) -> u64 {
        self.work.iter().copied().max().unwrap_or(0)
    }

    pub fn rows(&self) -> Sides<u64> {
        self.read.each_ref().map(|rows| rows.iter().sum())
    }
}

impl<'a> Sizing<'a> {
    pub fn skew(&self) -> Option<&'a Skew> {
        self.case.statistics.skew()
    }

    pub fn partitions(&self) -> usize {
        self.case.shape.partitions
    }

    pub(crate) fn counted(&self) -> impl Iterator<Item = &'a Key> + Clone + use<'a> {
        self.hot.iter().filter_map(|key| key.counted.as_ref())
    }

    /// How many pieces each hot key is cut into, in the order of `hot`.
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

    /// The shuffle's partitions when each hot key is salted with the piece numbers that `pieces` gives for it.
    pub(crate) fn in_pieces(&self, skew: &Skew, pieces: impl IntoIterator<Item = Range<i32>>) -> Partitions {
        let mut partitions = Partitions::without(skew, self.counted());
        for (key, pieces) in self.hot.iter().zip(pieces).filter_map(|(key, ids)| Some((key.counted.as_ref()?, ids))) {
            partitions.land(key.hash, pieces, key.rows, key.work());
        }
        partitions
    }

    /// The work of each task, once AQE has merged neighbouring partitions by their bytes.
    pub(crate) fn merged(&self, skew: &Skew, partitions: &Partitions) -> Vec<u64> {
        let bytes =
            |at: usize| Side::BOTH.map(|side| skew.inputs[side].shuffled_bytes(partitions.read[side][at]) as u64);
        let sizes = (0..partitions.work.len()).map(|at| bytes(at).iter().sum()).collect_vec();
        let tasks = aqe::unsplit_tasks(&sizes, &self.case.cluster.conf, self.case.cluster.cores);
        tasks.into_iter().map(|task| partitions.work[task.partitions].iter().sum()).collect()
    }

    /// The stage that reads one side and shuffles `shuffled` of its rows.
    pub(crate) fn reading(&self, skew: &Skew, side: Side, shuffled: u64) -> Stage {
        let (input, lineage) = (&skew.inputs[side], self.case.shape.lineage[side]);
        let tasks = input.map_shares.len().max(self.case.cluster.cores).min(MAX_MAP_TASKS);
        let work = match shuffled {
            0 => vec![Work::Skim(lineage)],
            _ => vec![Work::Scan(lineage), Work::Shuffle(shuffled as f64 / input.rows().max(1) as f64)],
        };
        Stage::new(vec![input.rows() / tasks as u64; tasks], work)
    }

    /// Like [`Self::reading`], but the stage scans all the side's columns even if it shuffles nothing.
    fn whole_reading(&self, skew: &Skew, side: Side, shuffled: u64) -> Stage {
        let mut reading = self.reading(skew, side, shuffled);
        reading.work[0] = Work::Scan(self.case.shape.lineage[side]);
        reading
    }

    /// The price of reading and shuffling each side once, and then running the operator in tasks of `task_rows` rows.
    pub(crate) fn one_pass(&self, skew: &Skew, task_rows: Vec<u64>, largest_piece_rows: u64) -> Price {
        let sides = Side::BOTH.into_iter().filter(|side| skew.inputs[*side].rows() > 0);
        let stages = sides.map(|side| self.reading(skew, side, skew.inputs[side].rows()));
        let stages = stages.chain([Stage::new(task_rows.clone(), self.case.shape.work())]).collect();
        Price { task_rows, largest_piece_rows, extra_shuffle_bytes: 0, stages }
    }

    /// Like [`Self::one_pass`], with the tasks that result when AQE merges small partitions.
    pub(crate) fn one_merged_pass(&self, skew: &Skew, partitions: &Partitions) -> Price {
        self.one_pass(skew, self.merged(skew, partitions), partitions.largest())
    }

    /// The round-robin repartition that a broadcast join's streamed side needs, if any. Work that skips the shuffle
    /// runs in the tasks of its scan, so it is repartitioned unless those tasks are known to be even enough.
    pub(crate) fn spread(&self, side: Side, work: u64) -> Option<Spread> {
        let is_even = self.skew().is_some_and(|skew| self.has_even_maps(skew, side, work));
        (!is_even && !self.case.is_broadcast_anyway())
            .then(|| Spread::Repartition { partitions: self.partitions(), by: Vec::new() })
    }

    /// Whether no map task of a side would be a straggler with its share of `work` rows.
    fn has_even_maps(&self, skew: &Skew, side: Side, work: u64) -> bool {
        // Spark may read a bucket as one task.
        !skew.inputs[side].is_placed && work as f64 * skew.inputs[side].largest_map_share() <= skew.even_enough()
    }

    /// The price of a broadcast join's streamed side: one reading of the side, and a hash lookup for each row.
    pub(crate) fn streamed(&self, skew: &Skew, side: Side, work: u64, rows: u64) -> Price {
        let (input, partitions) = (&skew.inputs[side], self.partitions());
        let (task_rows, shuffled, probing) = match self.spread(side, work) {
            // Spark sorts rows before a round-robin shuffle, so that a retried task places them the same way.
            Some(_) => (vec![work / partitions as u64; partitions], rows, vec![Work::Resort, Work::Probe]),
            None => {
                (input.map_shares.iter().map(|share| (work as f64 * share) as u64).collect_vec(), 0, vec![Work::Probe])
            }
        };
        Price {
            largest_piece_rows: task_rows.iter().copied().max().unwrap_or(0),
            extra_shuffle_bytes: -input.shuffled_bytes(rows - shuffled),
            stages: vec![self.whole_reading(skew, side, shuffled), Stage::new(task_rows.clone(), probing)],
            task_rows,
        }
    }

    /// The price of the operator as written, with the tasks that a prediction gives.
    pub fn as_predicted(&self, prediction: &Prediction) -> Option<Price> {
        self.in_tasks(prediction.task_rows.clone())
    }

    /// The price of the operator as written, with the given rows in each task.
    pub fn in_tasks(&self, task_rows: Vec<u64>) -> Option<Price> {
        let largest = task_rows.iter().copied().max().unwrap_or(0);
        Some(self.one_pass(self.skew()?, task_rows, largest))
    }

    /// The price of a join once AQE splits it. `None` unless the join's map tasks are small, as AQE splits a partition
    /// only between map tasks.
    pub fn surely_split(&self) -> Option<Price> {
        let (skew, shape) = (self.skew()?, self.case.shape.without_follower());
        let prediction = shape.predict(skew, self.case.cluster);
        let has_small_maps =
            |key: &Key| self.has_even_maps(skew, key.larger_side(), skew.inputs[key.larger_side()].rows());
        let is_split = prediction.split_tasks > 0 && !prediction.stalls && !skew.explodes();
        let alone = Case { shape: &shape, ..self.case }.sizing(self.hot);
        alone.as_predicted(&prediction).filter(|_| is_split && self.counted().all(has_small_maps))
    }

    /// The price of a join once `settings` make AQE split it. Each piece reads the hot key's partners again.
    pub fn with_settings(&self, settings: &BTreeMap<String, String>) -> Option<Price> {
        let (skew, mut cluster) = (self.skew()?, self.case.cluster.clone());
        settings.iter().for_each(|(name, value)| drop(cluster.conf.set(name, value)));
        let after = self.case.shape.predict(skew, &cluster);
        let partners =
            |key: &Key| skew.inputs[key.larger_side().other()].shuffled_bytes(key.rows[key.larger_side().other()]);
        let extra_shuffle_bytes = self.counted().map(partners).sum::<i64>() * after.split_tasks as i64;
        Some(Price { extra_shuffle_bytes, ..self.as_predicted(&after)? })
    }

    /// The price of one sampling query that reads the operator's keys.
    pub fn sampling(&self) -> Option<Price> {
        let skew = self.skew()?;
        let sides = Side::BOTH.into_iter().filter(|side| skew.inputs[*side].rows() > 0);
        Some(Price { stages: sides.map(|side| self.reading(skew, side, 0)).collect(), ..Price::default() })
    }
}
