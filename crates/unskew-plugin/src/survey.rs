//! Which of a region's partitions are skewed: by AQE's two tests, but of loads rather than of bytes.

use itertools::Itertools;
use unskew_model::Side;
use unskew_model::key::{MAX_HOT_KEYS, REWRITE_RATIO};
use unskew_model::plugin::MIN_ROW_LOAD;

use crate::flow::{self, Flow, Pairing};
use crate::region::{Operator, Region};
use crate::session::Session;
use crate::shuffle::Shuffle;

pub struct Survey {
    pub flows: Vec<Flow>,
    /// Those of each shuffle, in order, and then those of each join's pairs.
    pub loads: Vec<Loads>,
    /// In order. A recipe takes no more keys than there are of these.
    pub skewed: Vec<usize>,
}

pub struct Loads {
    pub of: Source,
    pub partitions: Vec<u64>,
    /// A partition above this is skewed.
    pub limit: u64,
}

pub enum Source {
    Shuffle(usize),
    Pairs { join: usize, keys: Vec<Pairing>, total: u64 },
}

impl Loads {
    /// AQE's median counts empty partitions, so it calls each of a few equal keys skewed. Here they count only as far as
    /// cores would stand idle for them.
    fn new(of: Source, partitions: Vec<u64>, session: &Session) -> Self {
        let filled = partitions.iter().filter(|load| **load > 0).count();
        let peers = filled.max(session.cluster.cores).max(2);
        let median = partitions.iter().sorted().rev().nth(peers / 2).copied().unwrap_or(0);
        Self { of, limit: session.skew_rule().limit_for_median(median), partitions }
    }

    pub fn skewed(&self) -> impl Iterator<Item = usize> {
        self.partitions.iter().positions(|load| *load > self.limit)
    }

    pub fn largest(&self) -> u64 {
        self.partitions.iter().copied().max().unwrap_or(0)
    }
}

/// A key can multiply into a skewed partition only if it has at least the root of that many rows on one side.
pub fn is_suspect(shuffle: &Shuffle, session: &Session) -> bool {
    let may_multiply = |rows: u64| (rows as f64).powi(2) * MIN_ROW_LOAD > session.skew_rule().floor as f64;
    Loads::new(Source::Shuffle(0), shuffle.loads(), session).skewed().next().is_some()
        || shuffle.keys().any(|key| may_multiply(key.rows))
}

impl Survey {
    pub fn of(region: &Region, session: &Session) -> Self {
        let flows = flow::flows(region);
        let of_shuffle = |(at, shuffle): (usize, &Shuffle)| Loads::new(Source::Shuffle(at), shuffle.loads(), session);
        let mut loads = region.shuffles.iter().enumerate().map(of_shuffle).collect_vec();
        for (at, node) in region.nodes.iter().enumerate() {
            let Operator::Join(join) = &node.operator else { continue };
            let sides = Side::BOTH.map(|side| &flows[node.inputs[side as usize]]);
            let (keys, others) = (flow::pairings(join, sides), flow::other_pairs(sides));
            let mut pairs = vec![others / region.partitions() as u64; region.partitions()];
            keys.iter().for_each(|key| pairs[key.partition] = pairs[key.partition].saturating_add(key.pairs));
            let total = pairs.iter().copied().fold(0, u64::saturating_add);
            let partitions = pairs.into_iter().map(|pairs| (pairs as f64 * MIN_ROW_LOAD) as u64).collect();
            loads.push(Loads::new(Source::Pairs { join: at, keys, total }, partitions, session));
        }
        let load = |partition: &usize| loads.iter().map(|own| own.partitions[*partition]).max();
        let skewed =
            loads.iter().flat_map(Loads::skewed).unique().k_largest_by_key(MAX_HOT_KEYS, load).sorted().collect();
        Self { flows, loads, skewed }
    }

    /// A join's pairs count only where they are many more than the rows that it reads.
    pub fn worst(&self) -> &Loads {
        let weight = |loads: &&Loads| match loads.of {
            _ if loads.skewed().next().is_none() => 0,
            Source::Shuffle(_) => loads.largest(),
            Source::Pairs { .. } => (loads.largest() as f64 / REWRITE_RATIO) as u64 + 1,
        };
        self.loads.iter().rev().max_by_key(weight).expect("a region has a shuffle")
    }

    /// The most that any shuffle or join has in a partition.
    pub fn load(&self, partition: usize) -> u64 {
        self.loads.iter().map(|loads| loads.partitions[partition]).max().unwrap_or(0)
    }

    pub fn is_skewed(&self, shuffle: usize) -> bool {
        self.loads[shuffle].skewed().next().is_some()
    }
}
