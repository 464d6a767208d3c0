//! Finds a region's skewed partitions, by applying AQE's two tests of skew to the partitions' loads rather than to
//! their bytes.

use itertools::Itertools;
use unskew_model::Side;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::plugin::MIN_ROW_LOAD;

use crate::flow::{self, Flow, JoinedKey};
use crate::region::{Operator, Region};
use crate::session::Session;
use crate::shuffle::Shuffle;

/// The most shuffle blocks whose sizes we ask for. The driver takes about a tenth of a second to look up this many.
const MAX_BLOCKS: usize = 6_400_000;
const MOST_SKEWED: usize = 1024;

pub struct Survey {
    pub flows: Vec<Flow>,
    /// The loads of each shuffle, in the region's order, followed by the loads of each join's pairs.
    pub loads: Vec<Loads>,
    /// The skewed partitions, in ascending order. If very many partitions are skewed, only the largest are listed.
    pub skewed: Vec<usize>,
}

/// The load in each partition of one shuffle, or of the pairs that one join makes.
pub struct Loads {
    pub of: LoadSource,
    pub partitions: Vec<u64>,
    /// The load above which a partition is skewed.
    pub limit: u64,
}

pub enum LoadSource {
    Shuffle(usize),
    Pairs { join: usize, keys: Vec<JoinedKey>, total: u64 },
}

impl Loads {
    /// Sets the limit from the median load. AQE's median counts empty partitions, so AQE calls each of a few equal keys
    /// skewed. Our median counts empty partitions only as far as cores would stand idle for them. Cores beyond the
    /// number of partitions do not count, as they make no shuffle uneven.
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

/// Whether a shuffle has a skewed partition, or a key that a join could multiply into one. To make `n` pairs, a key
/// needs at least the square root of `n` rows on one side.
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

    /// Returns the loads of the shuffle or join with the worst skew. A join's pairs count as worst only if they far
    /// outnumber the rows that the join reads.
    pub fn worst(&self) -> &Loads {
        let weight = |loads: &&Loads| match loads.of {
            _ if loads.skewed().next().is_none() => 0,
            LoadSource::Shuffle(_) => loads.largest(),
            LoadSource::Pairs { .. } => (loads.largest() as f64 / REWRITE_RATIO) as u64 + 1,
        };
        self.loads.iter().rev().max_by_key(weight).expect("a region has a shuffle")
    }

    /// Returns the largest load that any shuffle or join has in a partition.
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

    /// Returns the sampled keys that a join has in one partition.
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

    /// Returns the load of the task that computes a node for one partition.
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
