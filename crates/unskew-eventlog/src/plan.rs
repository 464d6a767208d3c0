//! A physical plan as the log gives it. The nodes are in a flat list, so that a deep plan needs no deep stack to walk
//! or drop.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use unskew_model::node::NodeKind;

pub const MAX_PLAN_DEPTH: usize = 5_000;

pub type NodeId = usize;

#[derive(Debug, Default)]
pub struct Plan {
    /// The plan's nodes in pre-order, so the root is first.
    pub nodes: Vec<Node>,
    compressed_description: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Node {
    pub kind: NodeKind,
    pub name: String,
    /// The node's one-line form, such as `Filter isnotnull(city#3)`.
    pub text: String,
    pub parent: Option<NodeId>,
    pub children: Vec<NodeId>,
    /// A file scan's `Location`, `Format` and `ReadSchema`, the filters that it applies, and its buckets.
    pub metadata: BTreeMap<String, String>,
    pub metrics: Vec<(Metric, u64)>,
}

impl Node {
    /// Returns the accumulator id of one of the node's metrics.
    pub fn metric(&self, wanted: Metric) -> Option<u64> {
        self.metrics.iter().find(|(metric, _)| *metric == wanted).map(|(_, id)| *id)
    }

    /// Whether the node is the top of a query that AQE runs.
    pub fn is_adaptive(&self) -> bool {
        self.name == "AdaptiveSparkPlan"
    }
}

/// The SQL metrics that we keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    OutputRows,
    RecordsRead,
    LocalBytesRead,
    RemoteBytesRead,
    RecordsWritten,
    BytesWritten,
    DataSize,
    PartitionSizes,
    SkewedPartitions,
    SkewedSplits,
    FilesRead,
}

impl Metric {
    pub(crate) fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"number of output rows" => Self::OutputRows,
            b"records read" => Self::RecordsRead,
            b"local bytes read" => Self::LocalBytesRead,
            b"remote bytes read" => Self::RemoteBytesRead,
            b"shuffle records written" => Self::RecordsWritten,
            b"shuffle bytes written" | b"num bytes written" => Self::BytesWritten,
            b"data size" | b"data size total (min, med, max)" | b"data size (bytes)" => Self::DataSize,
            b"num uncompressed bytes written" => Self::DataSize,
            b"partition data size" => Self::PartitionSizes,
            b"number of skewed partitions" => Self::SkewedPartitions,
            b"number of skewed partition splits" => Self::SkewedSplits,
            b"number of files read" => Self::FilesRead,
            _ => return None,
        })
    }
}

impl Plan {
    /// Returns the plan as `EXPLAIN` prints it. That text has the lists that a node's one-line form truncates or omits.
    pub fn description(&self) -> String {
        let bytes = lz4_flex::block::decompress_size_prepended(&self.compressed_description).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }

    /// Stores the plan's `EXPLAIN` text, compressed, because applications run thousands of queries and few of the texts
    /// are ever read.
    pub(crate) fn with_description(self, description: &str) -> Self {
        Self { compressed_description: lz4_flex::block::compress_prepend_size(description.as_bytes()), ..self }
    }

    /// Returns an accumulator id for each exchange that AQE has started. The id identifies the exchange for as long as
    /// it stays in the plan.
    pub(crate) fn started_exchanges(&self) -> impl Iterator<Item = u64> {
        let stages = self.nodes.iter().filter(|node| node.kind == NodeKind::ShuffleStage);
        stages.flat_map(|stage| &stage.children).filter_map(|child| self.nodes[*child].metric(Metric::RecordsWritten))
    }
}

impl<'de> Deserialize<'de> for Plan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut nodes = Vec::new();
        NodeSeed { nodes: &mut nodes, parent: None, depth: 0 }.deserialize(deserializer)?;
        gather_photon_metrics(&mut nodes);
        Ok(Self { nodes, compressed_description: Vec::new() })
    }
}

/// Moves the metrics of each Photon shuffle onto its sink, under the names that Spark's exchange has for them. Photon
/// writes a shuffle in a sink node and reads it in a source node, and each of them counts "output rows".
fn gather_photon_metrics(nodes: &mut [Node]) {
    let renamed = |metrics: &[(Metric, u64)], rows: Metric| -> Vec<(Metric, u64)> {
        metrics.iter().map(|(metric, id)| (if *metric == Metric::OutputRows { rows } else { *metric }, *id)).collect()
    };
    for sink in 0..nodes.len() {
        if nodes[sink].name != "PhotonShuffleExchangeSink" {
            continue;
        }
        let above = std::iter::successors(nodes[sink].parent, |node| nodes[*node].parent);
        let mut above =
            above.take_while(|node| nodes[*node].kind.is_wrapper() || nodes[*node].kind == NodeKind::ReusedExchange);
        let source = above.find(|node| nodes[*node].name == "PhotonShuffleExchangeSource");
        let read = source.map(|source| std::mem::take(&mut nodes[source].metrics)).unwrap_or_default();
        nodes[sink].metrics =
            [renamed(&nodes[sink].metrics, Metric::RecordsWritten), renamed(&read, Metric::RecordsRead)].concat();
    }
}

#[derive(Deserialize)]
struct MetricInfo<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(rename = "accumulatorId")]
    id: u64,
}

/// Deserialises a node, or a list of nodes, into the plan's flat list.
struct NodeSeed<'a> {
    nodes: &'a mut Vec<Node>,
    parent: Option<NodeId>,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for NodeSeed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

struct Children<'a>(NodeSeed<'a>);

impl<'de> DeserializeSeed<'de> for Children<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self.0)
    }
}

impl<'de> Visitor<'de> for NodeSeed<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a plan node")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(NodeSeed { nodes: self.nodes, ..self })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Self { nodes, parent, depth } = self;
        if depth >= MAX_PLAN_DEPTH {
            return Err(de::Error::custom("its plan is deeper than the limit of 5,000 nodes"));
        }
        let id = nodes.len();
        nodes.push(Node { parent, ..Node::default() });
        if let Some(parent) = parent {
            nodes[parent].children.push(id);
        }
        while let Some(field) = fields.next_key::<&str>()? {
            match field {
                "nodeName" => nodes[id].name = fields.next_value::<String>()?.trim_end().to_owned(),
                "simpleString" => nodes[id].text = fields.next_value()?,
                "children" => {
                    fields.next_value_seed(Children(NodeSeed { nodes, parent: Some(id), depth: depth + 1 }))?
                }
                "metadata" => {
                    nodes[id].metadata = fields.next_value::<Option<_>>()?.unwrap_or_default();
                    let kept = [
                        "Location",
                        "Format",
                        "ReadSchema",
                        "PartitionFilters",
                        "RequiredDataFilters",
                        "SelectedBucketsCount",
                    ];
                    nodes[id].metadata.retain(|key, _| kept.contains(&key.as_str()));
                }
                "metrics" => {
                    let known = |info: MetricInfo| Some((Metric::named(info.name.as_bytes())?, info.id));
                    nodes[id].metrics = fields.next_value::<Vec<_>>()?.into_iter().filter_map(known).collect();
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        nodes[id].kind = NodeKind::of(&nodes[id].name, &nodes[id].text);
        Ok(())
    }
}
