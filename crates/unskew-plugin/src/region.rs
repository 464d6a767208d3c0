//! A region of Spark's physical plan, as the Scala half describes it.

use schemars::JsonSchema;
use serde::Deserialize;
use unskew_model::{JoinType, OperatorKind, Side};
use unskew_sql::functions::{self, Payload};

use crate::lineage::{Expressions, Uses};
use crate::shuffle::Shuffle;
use crate::value::{Column, RegionCall, SortKey, Value};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// They have the same partitions, by the same key.
    pub shuffles: Vec<Shuffle>,
    /// Each comes after its inputs, and the last is the top. The sorts that Spark adds for an operator are left out.
    pub nodes: Vec<RegionNode>,
    /// The user asked for a `repartition` in it, which Spark has dropped because the rows lie that way already.
    pub has_dropped_repartition: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionNode {
    /// Positions among the region's nodes.
    pub inputs: Vec<usize>,
    pub columns: Vec<Column>,
    pub expressions: Expressions,
    pub operator: Operator,
    /// Spark sorts its rows for the operator above it.
    pub is_sorted_next: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operator {
    /// The rows of a shuffle.
    Read {
        shuffle: usize,
    },
    Project,
    Filter,
    /// It takes each row alone, but may add rows or bytes, as a generator or a broadcast join does.
    PerRow,
    /// The user's `sortWithinPartitions`.
    LocalSort,
    /// It keeps the top rows of each key, ahead of a window.
    GroupLimit,
    /// From Spark 4.1 on, a union of inputs that have the same partitions gives each task one partition of all.
    Union,
    Join(Box<RegionJoin>),
    Window(Box<RegionWindow>),
    /// It takes any rows, and leaves partial results for an `Aggregate`.
    PartialAggregate {
        is_on_key: bool,
    },
    Aggregate(Box<RegionAggregate>),
    /// Of a whole query. `is_sorted` if its input has that order already.
    Sort {
        is_sorted: bool,
    },
    /// We know nothing of it but Spark's name.
    Other {
        name: String,
    },
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionJoin {
    pub join_type: JoinType,
    /// A scalar subquery's, which fails if a row has two matches.
    pub is_single: bool,
    /// What it tests beside the equality of its keys.
    #[serde(deserialize_with = "Option::deserialize")]
    pub condition: Option<Uses>,
    pub left_key: Uses,
    pub right_key: Uses,
    /// Whether two keys are equal just if their bytes are, as a hash table needs.
    pub has_binary_key: bool,
    /// A `MERGE` needs all matches of a target's row in one task.
    #[serde(deserialize_with = "Option::deserialize")]
    pub pinned: Option<Side>,
    pub is_hash_join: bool,
    pub is_split_by_aqe: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionWindow {
    /// In the order of the shuffles' key.
    pub partition_by: Vec<Value>,
    pub is_on_key: bool,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<RegionCall>,
    /// The same calls over the rows of the window below, if only projections lie between.
    #[serde(deserialize_with = "Option::deserialize")]
    pub calls_ahead: Option<Vec<RegionCall>>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub top: Option<RankLimit>,
}

/// A filter above keeps only so many rows by the rank in this call.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RankLimit {
    pub call: usize,
    pub rows: u64,
}

/// The half of an aggregate that needs all of a group in one task.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionAggregate {
    pub keys: Vec<Column>,
    pub is_on_key: bool,
    /// Each reads `value`, a column of its own unpacked rows.
    pub calls: Vec<RegionCall>,
    /// Whether it only merges the partial results in a shuffle, and the calls' values can be taken out of those.
    pub can_unpack: bool,
    /// What the map tasks computed those values from.
    pub unpacked_arguments: Uses,
}

impl RegionJoin {
    /// Whether each piece of a side gives its own part of the result, beside all of the other side.
    pub fn distributes_over(&self, side: Side) -> bool {
        self.join_type.may_replicate(side.other()) && self.pinned != Some(side.other())
    }

    /// Whether the right side only decides about the left side's rows, and adds no column of its own.
    pub fn only_tests(&self) -> bool {
        self.join_type.only_filters() || (self.join_type == JoinType::Subquery && !self.is_single)
    }

    /// Whether every row of a side comes out.
    pub fn keeps_all(&self, side: Side) -> bool {
        self.join_type.keeps_unmatched(side) && !self.join_type.only_filters()
    }

    /// Whether it asks this side for a row whatever the other has. A hash join does not, if its table is empty.
    pub fn reads_first(&self, side: Side) -> bool {
        let streamed = if self.join_type == JoinType::Right { Side::Right } else { Side::Left };
        side == streamed && !self.is_hash_join
    }

    pub fn key(&self, side: Side) -> &Uses {
        [&self.left_key, &self.right_key][side]
    }
}

impl RegionNode {
    /// `None` for a node that brings no rows together.
    pub fn kind(&self) -> Option<OperatorKind> {
        use unskew_model::node::{Grouping, NodeKind};
        Some(match &self.operator {
            Operator::Join(_) => OperatorKind::Join,
            Operator::Window(_) | Operator::GroupLimit => OperatorKind::Window,
            Operator::Aggregate(_) => OperatorKind::Aggregate,
            Operator::Sort { .. } => OperatorKind::Sort,
            Operator::Other { name } => match NodeKind::of(name, "") {
                NodeKind::Join(_) => OperatorKind::Join,
                NodeKind::UserFunction(Grouping::ByKey) => OperatorKind::Aggregate,
                NodeKind::UserFunction(Grouping::ByWindow) => OperatorKind::Window,
                _ => OperatorKind::Other,
            },
            _ => return None,
        })
    }
}

impl Region {
    pub fn with_keys_placed(self) -> Self {
        Self { shuffles: self.shuffles.into_iter().map(Shuffle::with_keys_placed).collect(), ..self }
    }

    pub fn partitions(&self) -> usize {
        self.shuffles[0].partitions()
    }

    pub fn top(&self) -> usize {
        self.nodes.len() - 1
    }

    /// A node, and then each that gets its rows, up to the top.
    pub fn path_up(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |child| self.nodes.iter().position(|parent| parent.inputs.contains(child)))
    }

    /// A node and all below it.
    pub fn subtree(&self, node: usize) -> impl Iterator<Item = &RegionNode> {
        let mut pending = vec![node];
        std::iter::from_fn(move || pending.pop().map(|at| &self.nodes[at]).inspect(|node| pending.extend(&node.inputs)))
    }

    /// From a node up to the top, those that bring rows together.
    pub fn operators_from(&self, node: usize) -> impl Iterator<Item = usize> {
        self.path_up(node).filter(|at| self.nodes[*at].kind().is_some())
    }

    pub fn read_node(&self, shuffle: usize) -> usize {
        let reads_shuffle =
            |node: &RegionNode| matches!(node.operator, Operator::Read { shuffle: read } if read == shuffle);
        self.nodes.iter().position(reads_shuffle).expect("each shuffle has a node")
    }

    /// Every value that a recipe may read.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let keys = self
            .windows()
            .flat_map(|window| window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.value)));
        keys.chain(self.calls().flat_map(|call| call.arguments.iter().flatten()))
    }

    pub fn calls(&self) -> impl Iterator<Item = &RegionCall> {
        self.nodes.iter().flat_map(|node| match &node.operator {
            Operator::Window(window) => window.calls.iter().chain(window.calls_ahead.iter().flatten()).collect(),
            Operator::Aggregate(aggregate) => aggregate.calls.iter().collect(),
            _ => Vec::new(),
        })
    }

    /// The ids of the user's expressions among those values.
    pub fn expressions(&self) -> impl Iterator<Item = usize> {
        self.values().filter_map(|value| if let Value::Opaque { id, .. } = value { Some(*id) } else { None })
    }

    fn windows(&self) -> impl Iterator<Item = &RegionWindow> {
        self.nodes
            .iter()
            .filter_map(|node| if let Operator::Window(window) = &node.operator { Some(&**window) } else { None })
    }

    /// The side of a join that a node lies below.
    pub fn side_of(&self, node: usize, join: usize) -> Side {
        if self.path_up(node).any(|at| at == self.nodes[join].inputs[0]) { Side::Left } else { Side::Right }
    }
}

impl Operator {
    /// Whether a shuffle of its own would be as skewed as the region's.
    pub fn needs_whole_keys(&self) -> bool {
        match self {
            Self::Window(window) => window.is_on_key,
            Self::Aggregate(aggregate) => {
                aggregate.is_on_key && aggregate.calls.iter().any(|call| payload(&call.name) != Payload::Partial)
            }
            _ => true,
        }
    }
}

pub fn payload(function: &str) -> Payload {
    functions::find(function).map_or(Payload::Partial, |function| function.payload)
}
