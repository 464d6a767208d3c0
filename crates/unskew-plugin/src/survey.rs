//! Which of a region's partitions are skewed: by AQE's two tests, but of loads rather than of bytes.

use itertools::Itertools;
use unskew_model::Side;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::plugin::MIN_ROW_LOAD;

use crate::flow::{self, Flow, JoinedKey};
use crate::region::{Operator, Region};
use crate::session::Session;
use crate::shuffle::Shuffle;

/// The sizes of so many blocks take the driver about a tenth of a second to look up.
const MAX_BLOCKS: usize = 6_400_000;
const MOST_SKEWED: usize = 1024;

pub struct Survey {
    pub flows: Vec<Flow>,
    /// Those of each shuffle, in order, and then those of each join's pairs.
    pub loads: Vec<Loads>,
    /// In order. Where there are very many, the largest.
    pub skewed: Vec<usize>,
}

pub struct Loads {
    pub of: LoadSource,
    pub partitions: Vec<u64>,
    /// A partition above this is skewed.
    pub limit: u64,
}

pub enum LoadSource {
    Shuffle(usize),
    Pairs { join: usize, keys: Vec<JoinedKey>, total: u64 },
}

impl Loads {
    /// AQE's median counts empty partitions, so it calls each of a few equal keys skewed. Here they count only as far as
    /// cores would stand idle for them. More cores than partitions add no peers, as they make no shuffle uneven.
    fn new(of: LoadSource, partitions: Vec<u64>, session: &Session) -> Self {
        let filled = partitions.iter().filter(|load| **load > 0).count();
        let peers = filled.max(session.cluster.cores).min(partitions.len()).max(2);
        let median = partitions.iter().sorted().rev().nth(peers / 2).copied().unwrap_or(0);
        Self { of, limit: session.skew_rule().limit_for_median(median), partitions }
    }

    pub fn skewed(&self) -> impl Iterator<Item = usize> {
        self.partitions.iter().positions(|load| *load > self.limit)
    }

    pub fn is_skewed_at(&self, partition: usize) -> bool {
        self.partitions[partition] > self.limit
    }

    pub fn largest(&self) -> u64 {
        self.partitions.iter().copied().max().unwrap_or(0)
    }
}

/// A key can multiply into a skewed partition only if it has at least the root of that many rows on one side.
pub fn is_suspect(shuffle: &Shuffle, session: &Session) -> bool {
    let may_multiply = |rows: u64| (rows as f64).powi(2) * MIN_ROW_LOAD > session.skew_rule().floor as f64;
    Loads::new(LoadSource::Shuffle(0), shuffle.loads(), session).skewed().next().is_some()
        || shuffle.keys().any(|key| may_multiply(key.rows))
}

impl Survey {
    pub fn of(region: &Region, session: &Session) -> Self {
        let flows = flow::flows(region);
        let of_shuffle =
            |(at, shuffle): (usize, &Shuffle)| Loads::new(LoadSource::Shuffle(at), shuffle.loads(), session);
        let mut loads = region.shuffles.iter().enumerate().map(of_shuffle).collect_vec();
        for (at, node) in region.nodes.iter().enumerate() {
            let Operator::Join(join) = &node.operator else { continue };
            let sides = Side::BOTH.map(|side| &flows[node.inputs[side as usize]]);
            let (keys, others) = (flow::joined_keys(join, sides), flow::other_pairs(sides));
            let mut pairs = vec![others / region.partitions() as u64; region.partitions()];
            keys.iter().for_each(|key| pairs[key.partition] = pairs[key.partition].saturating_add(key.pairs));
            let total = pairs.iter().copied().fold(0, u64::saturating_add);
            let partitions = pairs.into_iter().map(|pairs| (pairs as f64 * MIN_ROW_LOAD) as u64).collect();
            loads.push(Loads::new(LoadSource::Pairs { join: at, keys, total }, partitions, session));
        }
        let load = |partition: &usize| loads.iter().map(|source| source.partitions[*partition]).max();
        let map_tasks = region.shuffles.iter().map(|shuffle| shuffle.map_tasks).sum::<usize>();
        let most = (MAX_BLOCKS / map_tasks.max(1)).clamp(1, MOST_SKEWED);
        let skewed = loads.iter().flat_map(Loads::skewed).unique().k_largest_by_key(most, load).sorted().collect();
        Self { flows, loads, skewed }
    }

    /// A join's pairs count only where they are many more than the rows that it reads.
    pub fn worst(&self) -> &Loads {
        let weight = |loads: &&Loads| match loads.of {
            _ if loads.skewed().next().is_none() => 0,
            LoadSource::Shuffle(_) => loads.largest(),
            LoadSource::Pairs { .. } => (loads.largest() as f64 / REWRITE_RATIO) as u64 + 1,
        };
        self.loads.iter().rev().max_by_key(weight).expect("a region has a shuffle")
    }

    /// The most that any shuffle or join has in a partition.
    pub fn load(&self, partition: usize) -> u64 {
        self.loads.iter().map(|loads| loads.partitions[partition]).max().unwrap_or(0)
    }

    pub fn is_skewed_at(&self, partition: usize) -> bool {
        self.skewed.binary_search(&partition).is_ok()
    }

    /// Whether a shuffle may be what makes a partition skewed: by its size, or by a key that a join multiplies.
    pub fn may_cut(&self, region: &Region, shuffle: usize, partition: usize) -> bool {
        self.loads[shuffle].is_skewed_at(partition) || region.shuffles[shuffle].keys_in(partition).next().is_some()
    }

    /// The keys of a join in one partition.
    pub fn joined_keys(&self, join: usize, partition: usize) -> impl Iterator<Item = &JoinedKey> {
        let of_join = self.loads.iter().filter_map(move |loads| match &loads.of {
            LoadSource::Pairs { join: at, keys, .. } if *at == join => Some(keys),
            _ => None,
        });
        of_join.flatten().filter(move |key| key.partition == partition)
    }

    /// The load of the pairs that a join's listed keys make in one partition.
    pub fn pairs_load(&self, join: usize, partition: usize) -> u64 {
        (self.joined_keys(join, partition).map(|key| key.pairs as f64).sum::<f64>() * MIN_ROW_LOAD) as u64
    }

    /// The load of the task that computes a node for one partition.
    pub fn work(&self, region: &Region, node: usize, partition: usize) -> u64 {
        match region.nodes[node].operator {
            Operator::Read { shuffle } => self.loads[shuffle].partitions[partition],
            _ => {
                let of_inputs = region.nodes[node].inputs.iter().map(|input| self.work(region, *input, partition));
                of_inputs.fold(0, u64::saturating_add).max(self.pairs_load(node, partition))
            }
        }
    }
}
