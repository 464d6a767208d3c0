//! What is known of the keys that enter a shuffle, and which of them are hot.

use itertools::Itertools;
use unskew_model::key::{HotThreshold, MAX_HOT_KEYS, REWRITE_RATIO, hash_of, max_over_mean};
use unskew_model::{KeyValues, Side, Sides, hash};

use crate::Shape;

/// What is known of an operator's inputs. A figure that is unknown stays unknown, and is never guessed.
#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each operator, and most are counted")]
pub enum Statistics {
    /// The keys were counted, exactly or from a sample.
    Counted(Skew),
    /// No key was counted. A planner or a log may still know each input's size.
    Uncounted { bytes: Sides<Option<u64>> },
}

impl Statistics {
    pub const UNKNOWN: Self = Self::Uncounted { bytes: [None, None] };

    pub fn skew(&self) -> Option<&Skew> {
        if let Self::Counted(skew) = self { Some(skew) } else { None }
    }

    /// Turns the counts of a sort's keys into the counts of its range shuffle, which evens out everything but runs of
    /// equal values. Returns whether that shuffle is skewed.
    pub fn sort_into_ranges(&mut self) -> bool {
        let Self::Counted(skew) = self else { return false };
        let (hot, partitions) = (skew.hot_keys(), skew.partitions());
        let others = skew.work_without(&hot).iter().sum::<u64>();
        let mut rows = vec![others / partitions as u64; partitions];
        hot.iter().for_each(|key| rows[hash::partition(key.hash, partitions)] += key.work());
        skew.inputs[Side::Left].partition_rows = rows;
        skew.is_skewed()
    }

    /// The bytes that a broadcast of one side would hold.
    pub fn bytes(&self, side: Side) -> Option<u64> {
        match self {
            Self::Counted(skew) => Some(skew.inputs[side].bytes_of(skew.inputs[side].rows())),
            Self::Uncounted { bytes } => bytes[side],
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Key {
    pub values: KeyValues,
    /// Spark's hash of the key, which picks the key's shuffle partition.
    pub hash: u32,
    /// The key's rows on each side. An operator with one input uses the left side.
    pub rows: Sides<u64>,
    /// The rows that a join yields for the key, before any predicate other than the key's equalities.
    pub output_rows: u64,
}

impl Key {
    pub fn larger_side(&self) -> Side {
        if self.rows[Side::Right] > self.rows[Side::Left] { Side::Right } else { Side::Left }
    }

    /// The rows that the key's task reads or produces for the key, whichever is more.
    pub fn work(&self) -> u64 {
        self.output_rows.max(self.read_rows())
    }

    fn read_rows(&self) -> u64 {
        self.rows.iter().sum()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Input {
    pub partition_rows: Vec<u64>,
    /// The mean size of a row in memory, which is what a broadcast holds.
    pub row_bytes: f64,
    /// The mean size of a row in a compressed shuffle, which is what AQE judges.
    pub shuffled_row_bytes: f64,
    /// The size that Spark's planner would guess from file sizes, if it has any to go on.
    pub planned_bytes: Option<u64>,
    /// The share of this side's hottest key that each map task holds. Empty if unknown.
    pub map_shares: Vec<f64>,
    /// Whether the input is already partitioned by the key, as a bucketed table is, so that Spark does not shuffle it.
    pub is_placed: bool,
}

impl Input {
    pub fn rows(&self) -> u64 {
        self.partition_rows.iter().sum()
    }

    pub fn bytes_of(&self, rows: u64) -> u64 {
        (rows as f64 * self.row_bytes) as u64
    }

    pub fn shuffled_bytes(&self, rows: u64) -> i64 {
        (rows as f64 * self.shuffled_row_bytes) as i64
    }

    /// The largest share of the hottest key that one map task holds. If no share was measured, one task is assumed to
    /// hold the whole key.
    pub fn largest_map_share(&self) -> f64 {
        self.map_shares.iter().copied().reduce(f64::max).unwrap_or(1.0)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Skew {
    pub inputs: Sides<Input>,
    /// The rows that a join yields in each partition. Empty for other operators.
    pub output_rows: Vec<u64>,
    /// The keys with the most work, which is the rows that a key reads or produces.
    pub keys: Vec<Key>,
    /// The factor by which these figures were scaled up from the measured rows. Zero counts as one.
    pub scale: f64,
    /// `Some(n)` if only one file in every `n` was read.
    pub read_one_file_in: Option<u64>,
}

impl Skew {
    /// Builds the statistics from the largest keys alone, as a sample or a log gives them. The other rows are assumed
    /// to be spread evenly.
    pub fn from_top_keys(keys: Vec<(KeyValues, Sides<u64>)>, total_rows: Sides<u64>, shape: &Shape) -> Self {
        let (join, partitions) = (shape.join.as_ref(), shape.partitions);
        let key = |(values, rows): (KeyValues, Sides<u64>)| {
            let output_rows = join.map_or(0, |join| join.output_rows(&values, rows));
            Key { hash: hash_of(&values, &shape.key_types).unwrap_or(hash::SEED), values, rows, output_rows }
        };
        let keys = keys.into_iter().map(key).sorted_by_key(|key| std::cmp::Reverse(key.work())).collect_vec();
        let rest = Side::BOTH.map(|side| total_rows[side].saturating_sub(keys.iter().map(|key| key.rows[side]).sum()));
        let placed = |rest: u64, rows_of: &dyn Fn(&Key) -> u64| {
            let (per_partition, extra) = (rest / partitions as u64, (rest % partitions as u64) as usize);
            let mut rows = (0..partitions).map(|partition| per_partition + u64::from(partition < extra)).collect_vec();
            keys.iter().for_each(|key| rows[hash::partition(key.hash, partitions)] += rows_of(key));
            rows
        };
        let input =
            |side: Side| Input { partition_rows: placed(rest[side], &|key| key.rows[side]), ..Input::default() };
        let output_rows = join.map_or(Vec::new(), |_| placed(rest[0].max(rest[1]), &|key| key.output_rows));
        Self { inputs: Side::BOTH.map(input), output_rows, keys, scale: 1.0, read_one_file_in: None }
    }

    pub fn partitions(&self) -> usize {
        self.inputs[0].partition_rows.len().max(1)
    }

    fn by_partition(&self, rows: impl Fn(&dyn Fn(&[u64]) -> u64) -> u64) -> Vec<u64> {
        (0..self.partitions()).map(|at| rows(&|all| all.get(at).copied().unwrap_or(0))).collect()
    }

    pub fn read_rows(&self) -> Vec<u64> {
        self.by_partition(|of| of(&self.inputs[0].partition_rows) + of(&self.inputs[1].partition_rows))
    }

    /// The rows that each partition reads or produces, whichever is more.
    pub fn work(&self) -> Vec<u64> {
        let read = self.read_rows();
        self.by_partition(|of| of(&read).max(of(&self.output_rows)))
    }

    pub fn mean_work(&self) -> u64 {
        (self.work().iter().sum::<u64>() / self.partitions() as u64).max(1)
    }

    /// The most work that a task may have without standing out.
    pub(crate) fn even_enough(&self) -> f64 {
        REWRITE_RATIO.min(self.partitions() as f64 / 4.0) * self.mean_work() as f64
    }

    /// The largest partition divided by the mean partition, in rows read or produced, whichever ratio is higher.
    pub fn ratio(&self) -> f64 {
        max_over_mean(&self.read_rows()).max(max_over_mean(&self.work()))
    }

    /// Whether the largest key yields far more rows than it reads. AQE sees only the bytes read, so it misses that
    /// skew.
    pub fn explodes(&self) -> bool {
        let multiplies = |key: &Key| key.output_rows as f64 > REWRITE_RATIO * key.read_rows() as f64;
        max_over_mean(&self.output_rows) > REWRITE_RATIO && self.keys.first().is_some_and(multiplies)
    }

    /// The keys that are hot by the rows that they read, or by their work.
    pub fn hot_keys(&self) -> Vec<Key> {
        let threshold = |rows: Vec<u64>, figure: fn(&Key) -> u64| {
            HotThreshold::new(
                rows.into_iter().fold(0, u64::saturating_add),
                self.partitions(),
                self.keys.iter().map(figure),
            )
        };
        let (by_reading, by_work) = (threshold(self.read_rows(), Key::read_rows), threshold(self.work(), Key::work));
        let is_hot = |key: &&Key| by_reading.is_hot(key.read_rows()) || by_work.is_hot(key.work());
        self.keys.iter().filter(is_hot).take(MAX_HOT_KEYS).cloned().collect()
    }

    pub fn is_skewed(&self) -> bool {
        let hot = self.hot_keys();
        !hot.is_empty() && (self.ratio() > REWRITE_RATIO || self.is_dominated_by(&hot))
    }

    /// Whether one hot key dominates a shuffle of few partitions. There, hot keys pull the mean up so far that no
    /// partition is five times the mean. So a key with a fifth of all the work is compared with what the other keys
    /// leave in a partition.
    fn is_dominated_by(&self, hot: &[Key]) -> bool {
        let (all, largest) = (self.work().iter().sum::<u64>(), hot.iter().map(Key::work).max().unwrap_or(0));
        let usual = self.work_without(hot).iter().sum::<u64>() as f64 / self.partitions() as f64;
        largest >= all / 5 && largest > 3 * self.mean_work() && largest as f64 > REWRITE_RATIO * usual
    }

    /// The work left in each partition once these keys are taken out.
    pub fn work_without<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Vec<u64> {
        let mut work = self.work();
        for key in keys {
            let rows = &mut work[hash::partition(key.hash, self.partitions())];
            *rows = rows.saturating_sub(key.work());
        }
        work
    }

    /// Scales the figures as if each side had `factors` times its rows, under the same keys.
    pub fn scale(&mut self, factors: [f64; 2]) {
        let times = |rows: &mut u64, factor: f64| *rows = (*rows as f64 * factor).round() as u64;
        for (input, factor) in self.inputs.iter_mut().zip(factors) {
            input.partition_rows.iter_mut().chain(&mut input.planned_bytes).for_each(|rows| times(rows, factor));
        }
        // A sample cannot tell more rows under one key from more keys, so a join's fan-out is taken to stay as it is.
        let output = factors[0].max(factors[1]);
        self.scale = output;
        self.output_rows.iter_mut().for_each(|rows| times(rows, output));
        for key in &mut self.keys {
            key.rows.iter_mut().zip(factors).for_each(|(rows, factor)| times(rows, factor));
            times(&mut key.output_rows, output);
        }
    }
}
