//! A region of Spark's plan, as the Scala half describes it.

use serde::Deserialize;
use unskew_model::{JoinType, KeyValues, OperatorKind, Side, Sides};
use unskew_sql::functions::{self, Payload};

use crate::shuffle::Shuffle;
use crate::value::{Call, Column, SortKey, Value};

#[derive(Debug, Deserialize)]
pub struct Region {
    /// They have the same partitions, by the same key.
    pub shuffles: Vec<Shuffle>,
    /// Each comes after its inputs, and the last is the top.
    pub nodes: Vec<Node>,
    /// What else the same tasks do, that another arrangement of the rows would show.
    pub observers: Vec<Observer>,
    /// The rows go on to a shuffle or a write, and not to code that might count on their places.
    pub ends_in_spark: bool,
    /// Its shuffles hold only what an earlier cut took out.
    pub is_inside_cut: bool,
    /// False once a trial has shown that AQE would not split the join even with a shuffle after it.
    pub may_use_aqe: bool,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Observer {
    /// Its values depend on the task that a row is in, as those of `spark_partition_id` or a seeded `rand` do.
    Placement {
        name: String,
    },
    /// It takes rows in the order that a window or a sort has left them in.
    Order {
        name: String,
    },
    Limit,
    Coalesce,
    /// A trial has shown that it would need a shuffle of its own.
    Partitioning,
}

#[derive(Debug, Deserialize)]
pub struct Node {
    /// Positions among the region's nodes.
    pub inputs: Vec<usize>,
    pub columns: Vec<Column>,
    /// What could give it other rows if its shuffles were computed again.
    pub nondeterminism: Option<String>,
    #[serde(flatten)]
    pub operator: Operator,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Operator {
    /// The rows of a shuffle.
    Read {
        shuffle: usize,
    },
    /// A shuffle and the second half of the operator that wrote it, which needs its partitions whole.
    Partials(Partials),
    /// It takes each row alone.
    Step(Step),
    Join(Box<Join>),
    Window(Box<Window>),
    Aggregate {
        functions: Vec<String>,
        is_on_key: bool,
    },
    /// Of a whole query.
    Sort {
        keys: Vec<SortKey>,
    },
    /// It passes its rows on to a write with one folder for each key.
    Write {
        keys: Vec<Value>,
    },
    /// We know nothing of it but Spark's name.
    Other {
        name: String,
        role: OperatorKind,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(tag = "effect", rename_all = "snake_case")]
pub enum Step {
    Project,
    Filter,
    /// It keeps the top rows of each key, ahead of a window.
    GroupLimit,
    /// It may add rows or bytes, and is costly to run twice.
    Other,
}

#[derive(Debug, Deserialize)]
pub struct Partials {
    pub shuffle: usize,
    pub role: OperatorKind,
    pub keys: Vec<Column>,
    /// Each reads `value`, a column of its own unpacked rows.
    pub calls: Vec<Call>,
    /// Whether the calls' values can be taken out of the partial results.
    pub can_unpack: bool,
    pub repeats: Option<Repeats>,
}

/// How often the values of a few map tasks repeat, for the call in which they do so the least.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Repeats {
    /// The share of the skewed partitions' bytes that was read.
    pub share_read: f64,
    pub values: u64,
    pub distinct: u64,
    pub seen_once: u64,
}

#[derive(Debug, Deserialize)]
pub struct Join {
    /// Spark's name for it.
    pub join_type: String,
    /// In the order of the shuffles' key.
    pub keys: Vec<Sides<Value>>,
    pub is_on_key: bool,
    /// It reads the keys too, so that Spark cannot move it below the join.
    pub predicate: Option<Value>,
    /// The column in which an existence join tells whether a row matched.
    pub flag: Option<Column>,
    /// A `MERGE` needs all matches of a target's row in one task.
    pub pinned: Option<Side>,
    pub is_hash_join: bool,
    pub is_split_by_aqe: bool,
}

#[derive(Debug, Deserialize)]
pub struct Window {
    /// In the order of the shuffles' key.
    pub partition_by: Vec<Value>,
    pub is_on_key: bool,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<Call>,
    /// The same calls over the rows of the window below, if only projections lie between.
    pub calls_ahead: Option<Vec<Call>>,
    pub top: Option<Top>,
    /// The leading sort keys that the map tasks sampled, in rows of the skewed partitions.
    #[serde(default)]
    pub order_sample: Vec<KeyValues>,
}

/// A filter above keeps only so many rows by the rank in this call.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Top {
    pub call: usize,
    pub rows: u64,
}

impl Join {
    /// `None` for one that no recipe can write.
    pub fn join_type(&self) -> Option<JoinType> {
        JoinType::parse(&self.join_type).filter(|own| *own != JoinType::Subquery || self.flag.is_some())
    }
}

impl Node {
    pub fn shuffle(&self) -> Option<usize> {
        match &self.operator {
            Operator::Read { shuffle } | Operator::Partials(Partials { shuffle, .. }) => Some(*shuffle),
            _ => None,
        }
    }

    /// `None` for a node that brings no rows together.
    pub fn kind(&self) -> Option<OperatorKind> {
        Some(match &self.operator {
            Operator::Read { .. } | Operator::Step(_) => return None,
            Operator::Partials(Partials { role, .. }) | Operator::Other { role, .. } => *role,
            Operator::Join(_) => OperatorKind::Join,
            Operator::Window(_) => OperatorKind::Window,
            Operator::Aggregate { .. } => OperatorKind::Aggregate,
            Operator::Sort { .. } => OperatorKind::Sort,
            Operator::Write { .. } => OperatorKind::Repartition,
        })
    }
}

impl Region {
    pub fn partitions(&self) -> usize {
        self.shuffles[0].partitions()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        self.nodes.iter().position(|own| own.inputs.contains(&node))
    }

    /// From a node up to the top, those that bring rows together.
    pub fn operators_from(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |own| self.parent(*own)).filter(|own| self.nodes[*own].kind().is_some())
    }

    pub fn reading(&self, shuffle: usize) -> usize {
        self.nodes.iter().position(|node| node.shuffle() == Some(shuffle)).expect("each shuffle has a node")
    }

    /// The side of a join that a node lies below.
    pub fn side_of(&self, node: usize, join: usize) -> Side {
        let is_left =
            std::iter::successors(Some(node), |own| self.parent(*own)).any(|own| own == self.nodes[join].inputs[0]);
        if is_left { Side::Left } else { Side::Right }
    }
}

impl Operator {
    /// Whether a shuffle of its own would be as skewed as the region's.
    pub fn needs_whole_keys(&self) -> bool {
        match self {
            Self::Join(join) => join.is_on_key,
            Self::Window(window) => window.is_on_key,
            Self::Aggregate { functions, is_on_key } => {
                *is_on_key && functions.iter().any(|name| payload(name) != Payload::Partial)
            }
            _ => true,
        }
    }
}

pub fn payload(function: &str) -> Payload {
    functions::find(function).map_or(Payload::Partial, |function| function.payload)
}
