//! What the Scala half gathers only once a region is known to be skewed, and how much of it we ask for.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unskew_model::KeyValues;
use unskew_model::key::MAX_HOT_KEYS;

use crate::cure::sums::SumAfterWindow;
use crate::lineage::UpstreamNode;
use crate::readers::Reader;
use crate::region::Region;
use crate::shuffle::KeyId;
use crate::survey::Survey;
use crate::value::ColumnId;

/// Over all partitions of a region, so that a request stays small however many map tasks there were.
const MAX_RUNS: usize = 1 << 16;
const FEWEST_RUNS_PER_PARTITION: usize = 32;

#[derive(Debug, Serialize, JsonSchema)]
pub struct EvidenceRequest {
    pub skewed: Vec<usize>,
    /// For each shuffle, the partitions that we may cut.
    pub blocks: Vec<Vec<usize>>,
    /// About how many runs of map tasks to sum each of those into.
    pub runs: usize,
    /// The keys whose values we need.
    pub keys: Vec<KeyId>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// One for each of the region's shuffles.
    pub shuffles: Vec<ShuffleEvidence>,
    /// What gets the region's rows, the nearest first.
    pub readers: Vec<Reader>,
    pub order_samples: Vec<OrderSample>,
    pub repeats: Vec<Repeats>,
    /// Those after a window, in the region or among its readers.
    pub sums: Vec<SumAfterWindow>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShuffleEvidence {
    pub id: u32,
    pub rows_metric: u64,
    pub key_names: Vec<String>,
    /// The parts of its key that are plain columns.
    pub key_columns: Vec<ColumnId>,
    pub keys: Vec<KeyEvidence>,
    pub blocks: Vec<BlockRuns>,
    /// The partitions that AQE has cut.
    pub splits: Vec<AqeSplit>,
    /// All that a retry of its map tasks may run again, each node after its inputs.
    pub lineage: Vec<UpstreamNode>,
    /// If a retried map task writes other rows, Spark notices, and runs the later stages again or ends the job.
    pub has_checksums: bool,
    pub is_indeterminate: bool,
    /// Its map tasks' rows come from an `ORDER BY` or a window over all rows, whose order a shuffle into one partition hands on.
    pub follows_sort: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyEvidence {
    pub id: KeyId,
    pub values: KeyValues,
    /// One for each of the key's names, after Spark's redaction.
    pub shown: KeyValues,
    /// Its `values` then differ from the bytes in the rows.
    pub has_invalid_text: bool,
    /// How much a few of its rows differ. Empty if no map task kept enough of them.
    pub variety: Vec<ColumnVariety>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ColumnVariety {
    pub column: ColumnId,
    pub distinct_values: usize,
}

/// What the map tasks wrote to one partition, summed over runs of neighbours that follow each other from the first.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockRuns {
    pub partition: usize,
    /// The map task after each run's last.
    pub ends: Vec<usize>,
    /// Compressed.
    pub bytes: Vec<u64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AqeSplit {
    pub partition: usize,
    pub pieces: usize,
    pub largest_share: f64,
}

/// A window's leading sort keys, in an even draw of the skewed partitions' rows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderSample {
    pub node: usize,
    /// How many of the sort keys were sampled.
    pub sort_keys: usize,
    /// Empty if many of their values were too long to keep.
    pub rows: Vec<KeyValues>,
}

/// How often the values of a few map tasks repeat, for the call of an aggregate in which they do so the least.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeats {
    pub node: usize,
    /// The share of the partition's bytes that was read.
    pub share_read: f64,
    pub values: u64,
    pub distinct: u64,
    pub seen_once: u64,
}

impl EvidenceRequest {
    pub fn of(region: &Region, survey: &Survey) -> Self {
        let of_shuffle =
            |shuffle: usize| survey.skewed.iter().copied().filter(move |at| survey.may_cut(region, shuffle, *at));
        let blocks = (0..region.shuffles.len()).map(|shuffle| of_shuffle(shuffle).collect_vec()).collect_vec();
        let keys = region.shuffles.iter().flat_map(|shuffle| {
            let skewed = shuffle.keys().filter(|key| survey.is_skewed_at(key.partition));
            skewed.sorted_by_key(|key| Reverse(shuffle.key_load(key))).take(MAX_HOT_KEYS).map(|key| key.id)
        });
        Self {
            skewed: survey.skewed.clone(),
            runs: (MAX_RUNS / blocks.iter().map(Vec::len).sum::<usize>().max(1)).max(FEWEST_RUNS_PER_PARTITION),
            blocks,
            keys: keys.unique().collect(),
        }
    }
}

impl Evidence {
    pub fn key(&self, id: KeyId) -> Option<&KeyEvidence> {
        self.shuffles.iter().find_map(|shuffle| shuffle.key(id))
    }
}

impl ShuffleEvidence {
    pub fn key(&self, id: KeyId) -> Option<&KeyEvidence> {
        self.keys.iter().find(|key| key.id == id)
    }

    pub fn blocks_of(&self, partition: usize) -> Option<&BlockRuns> {
        self.blocks.iter().find(|blocks| blocks.partition == partition)
    }

    /// The share of a partition in the largest of AQE's pieces of it, and how many there are.
    pub fn split_of(&self, partition: usize) -> (f64, usize) {
        let split = self.splits.iter().find(|split| split.partition == partition);
        split.map_or((1.0, 1), |split| (split.largest_share, split.pieces))
    }
}

impl BlockRuns {
    pub fn largest_share(&self) -> f64 {
        self.bytes.iter().copied().max().unwrap_or(0).max(1) as f64 / self.bytes.iter().sum::<u64>().max(1) as f64
    }
}
