//! The evidence that the Scala half gathers once a region is known to be skewed, and our request for that evidence.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unskew_model::KeyValues;
use unskew_model::key::MAX_HOT_KEYS;

use crate::lineage::{Function, UpstreamNode};
use crate::readers::Reader;
use crate::region::Region;
use crate::shuffle::KeyId;
use crate::survey::Survey;
use crate::value::ColumnId;

/// The number of runs of map tasks to ask for, over all of a region's partitions together. The limit keeps a request
/// small however many map tasks there were.
const MAX_RUNS: usize = 1 << 16;
const FEWEST_RUNS_PER_PARTITION: usize = 32;

/// The evidence that the Scala half must gather before we can decide about a skewed region.
#[derive(Debug, Serialize, JsonSchema)]
pub struct EvidenceRequest {
    pub skewed: Vec<usize>,
    /// For each shuffle, the partitions that we may cut.
    pub blocks: Vec<Vec<usize>>,
    /// The approximate number of runs of map tasks into which to sum the blocks of each partition in `blocks`.
    pub runs: usize,
    /// The keys whose values we need.
    pub keys: Vec<KeyId>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// The evidence about each of the region's shuffles, in the region's order.
    pub shuffles: Vec<ShuffleEvidence>,
    /// The readers of the region's rows, with the nearest reader first.
    pub readers: Vec<Reader>,
    pub order_samples: Vec<OrderSample>,
    pub repeats: Vec<Repeats>,
    /// The sums that aggregates compute after a window, in the region or among the region's readers.
    pub sums: Vec<SumAfterWindow>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShuffleEvidence {
    pub id: u32,
    pub rows_metric: u64,
    pub key_names: Vec<String>,
    /// The parts of the shuffle's key that are plain columns.
    pub key_columns: Vec<ColumnId>,
    pub keys: Vec<KeyEvidence>,
    pub blocks: Vec<BlockRuns>,
    /// The partitions of the shuffle that AQE has split.
    pub splits: Vec<AqeSplit>,
    /// Every plan node that a retry of the shuffle's map tasks may run again. Each node comes after its inputs.
    pub lineage: Vec<UpstreamNode>,
    /// Whether Spark's shuffle checksums are on. With checksums, Spark notices when a retried map task writes different
    /// rows, and then runs the later stages again or ends the job.
    pub has_checksums: bool,
    pub is_indeterminate: bool,
    /// Whether the rows of the shuffle's map tasks come from an `ORDER BY` or from a window over all rows. A shuffle
    /// into one partition preserves that order.
    pub follows_sort: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyEvidence {
    pub id: KeyId,
    pub values: KeyValues,
    /// The key's values as a report may show them: one for each of the shuffle's `key_names`, after Spark's redaction.
    pub shown: KeyValues,
    /// Whether the key holds text that is not valid UTF-8, in which case `values` differs from the bytes in the rows.
    pub has_invalid_text: bool,
    /// The number of distinct values in each column, among a few of the key's rows. The list is empty if no map task
    /// sampled enough of the key's rows.
    pub variety: Vec<ColumnVariety>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ColumnVariety {
    pub column: ColumnId,
    pub distinct_values: usize,
}

/// The sizes of the shuffle blocks of one partition, summed over runs of neighbouring map tasks. The first run starts
/// at map task 0, and each later run starts where the run before it ends.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockRuns {
    pub partition: usize,
    /// For each run, the index of the map task that follows the run's last map task.
    pub ends: Vec<usize>,
    /// For each run, the size of its blocks in bytes, after compression.
    pub bytes: Vec<u64>,
}

/// How AQE has split one partition.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AqeSplit {
    pub partition: usize,
    pub pieces: usize,
    pub largest_share: f64,
}

/// The values of a window's leading sort keys, in a uniform sample of the skewed partitions' rows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderSample {
    pub node: usize,
    /// The number of leading sort keys that were sampled.
    pub sort_keys: usize,
    /// The sort keys' values in each sampled row. The list is empty if many of the values were too long to keep.
    pub rows: Vec<KeyValues>,
}

/// How often an aggregate's input values repeat in the output of a few map tasks. The counts are for the aggregate's
/// call whose values repeat the least.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeats {
    pub node: usize,
    /// The share of the skewed partition's bytes that the probe read.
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

    /// Returns the share of a partition that lies in the largest of AQE's pieces, and the number of those pieces.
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

/// An aggregate's sum of whole numbers after a window, with the least and the greatest value that the numbers are seen
/// to have.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SumAfterWindow {
    pub function: Function,
    pub least: i64,
    pub most: i64,
}
