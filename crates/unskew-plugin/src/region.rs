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
    /// The shuffles that the region reads. All of them have the same number of partitions, and are partitioned by the
    /// same key.
    pub shuffles: Vec<Shuffle>,
    /// The region's nodes. Each node comes after its inputs, and the last node is the top of the region. The sorts that
    /// Spark adds for an operator are left out.
    pub nodes: Vec<RegionNode>,
    /// Whether the region had a user's `repartition` that Spark dropped, because the rows were already partitioned as
    /// the user asked.
    pub has_dropped_repartition: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionNode {
    /// The node's inputs, as indexes into the region's nodes.
    pub inputs: Vec<usize>,
    pub columns: Vec<Column>,
    pub expressions: Expressions,
    pub operator: Operator,
    /// Whether Spark sorts the node's rows for the operator above the node.
    pub is_sorted_next: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operator {
    /// A read of one of the region's shuffles.
    Read {
        shuffle: usize,
    },
    Project,
    Filter,
    /// An operator that processes each row on its own but may add rows or bytes, such as a generator or a broadcast
    /// join.
    PerRow,
    /// The user's `sortWithinPartitions`.
    LocalSort,
    /// Spark's `WindowGroupLimit`, which keeps the top rows of each key ahead of a window.
    GroupLimit,
    /// A union of inputs that have the same partitioning. From Spark 4.1 on, each task of such a union reads the same
    /// partition of every input.
    Union,
    Join(Box<RegionJoin>),
    Window(Box<RegionWindow>),
    /// The partial step of an aggregate, which accepts rows in any partitioning and leaves partial results for an
    /// `Aggregate`.
    PartialAggregate {
        is_on_key: bool,
    },
    Aggregate(Box<RegionAggregate>),
    /// A global sort. `is_sorted` is whether the sort's input already has the sort's order.
    Sort {
        is_sorted: bool,
    },
    /// An operator of which we know nothing but its name in Spark's plans.
    Other {
        name: String,
    },
}

/// A sort-merge join or a shuffled hash join in a region.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionJoin {
    pub join_type: JoinType,
    /// Whether the join is that of a scalar subquery, which fails if a row has two matches.
    pub is_single: bool,
    /// The condition that the join tests besides the equality of its keys.
    #[serde(deserialize_with = "Option::deserialize")]
    pub condition: Option<Uses>,
    pub left_key: Uses,
    pub right_key: Uses,
    /// Whether two join keys are equal exactly when their bytes are equal, which a hash table requires.
    pub has_binary_key: bool,
    /// The side of the join whose rows must not be copied to several tasks. A `MERGE` needs all matches of a target row
    /// in one task.
    #[serde(deserialize_with = "Option::deserialize")]
    pub pinned: Option<Side>,
    pub is_hash_join: bool,
    pub is_split_by_aqe: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionWindow {
    /// The window's `PARTITION BY` expressions. If the window is on the shuffles' key, they are in the order of that
    /// key's parts.
    pub partition_by: Vec<Value>,
    pub is_on_key: bool,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<RegionCall>,
    /// The window's calls, rewritten over the output of the window below, if only projections lie between the two
    /// windows.
    #[serde(deserialize_with = "Option::deserialize")]
    pub calls_ahead: Option<Vec<RegionCall>>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub top: Option<RankLimit>,
}

/// A filter above a window that keeps only the first `rows` ranks. `call` is the index of the window's call that
/// computes the rank.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RankLimit {
    pub call: usize,
    pub rows: u64,
}

/// The step of an aggregate that needs all rows of a group in one task.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionAggregate {
    pub keys: Vec<Column>,
    pub is_on_key: bool,
    /// The aggregate's calls. In place of its first argument, each call reads `value`, a column of that call's unpacked
    /// rows.
    pub calls: Vec<RegionCall>,
    /// Whether the aggregate only merges the partial results in a shuffle, and the calls' input values can be unpacked
    /// from those results.
    pub can_unpack: bool,
    /// The columns and functions from which the map tasks computed the values that can be unpacked.
    pub unpacked_arguments: Uses,
}

impl RegionJoin {
    /// Whether joining each piece of `side` with the whole other side gives disjoint parts that add up to the join's
    /// result.
    pub fn distributes_over(&self, side: Side) -> bool {
        self.join_type.may_replicate(side.other()) && self.pinned != Some(side.other())
    }

    /// Whether the right side only decides about the left side's rows, and adds no column of its own.
    pub fn only_tests(&self) -> bool {
        self.join_type.only_filters() || (self.join_type == JoinType::Subquery && !self.is_single)
    }

    /// Whether every row of `side` appears in the join's output.
    pub fn keeps_all(&self, side: Side) -> bool {
        self.join_type.keeps_unmatched(side) && !self.join_type.only_filters()
    }

    /// Whether the join asks `side` for a row even when the other side is empty. A hash join does not if its hash table
    /// is empty.
    pub fn reads_first(&self, side: Side) -> bool {
        let streamed = if self.join_type == JoinType::Right { Side::Right } else { Side::Left };
        side == streamed && !self.is_hash_join
    }

    pub fn key(&self, side: Side) -> &Uses {
        [&self.left_key, &self.right_key][side]
    }
}

impl RegionNode {
    /// Returns the kind of the node's operator, or `None` for a node that brings no rows together.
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

    /// Returns `node`, and then each of its ancestors up to the top of the region.
    pub fn path_up(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |child| self.nodes.iter().position(|parent| parent.inputs.contains(child)))
    }

    /// Returns `node` and all of its descendants.
    pub fn subtree(&self, node: usize) -> impl Iterator<Item = &RegionNode> {
        let mut pending = vec![node];
        std::iter::from_fn(move || pending.pop().map(|at| &self.nodes[at]).inspect(|node| pending.extend(&node.inputs)))
    }

    /// Returns the nodes that bring rows together, such as joins and windows, from `node` up to the top of the region.
    pub fn operators_from(&self, node: usize) -> impl Iterator<Item = usize> {
        self.path_up(node).filter(|at| self.nodes[*at].kind().is_some())
    }

    /// Returns the index of the node that reads `shuffle`.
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

    /// Returns the ids of the user's expressions among the values that a recipe may read.
    pub fn expressions(&self) -> impl Iterator<Item = usize> {
        self.values().filter_map(|value| if let Value::Opaque { id, .. } = value { Some(*id) } else { None })
    }

    fn windows(&self) -> impl Iterator<Item = &RegionWindow> {
        self.nodes
            .iter()
            .filter_map(|node| if let Operator::Window(window) = &node.operator { Some(&**window) } else { None })
    }

    /// Returns the side of `join` that `node` lies below.
    pub fn side_of(&self, node: usize, join: usize) -> Side {
        if self.path_up(node).any(|at| at == self.nodes[join].inputs[0]) { Side::Left } else { Side::Right }
    }
}

impl Operator {
    /// Whether the operator needs all of a key's rows in one task, so that a new shuffle for the operator would be as
    /// skewed as the region's shuffles.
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
