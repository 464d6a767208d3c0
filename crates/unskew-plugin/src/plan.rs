//! The physical plan that the Scala half is to build. A `node` is a position among the region's nodes.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::{JoinType, Side};

use crate::value::ColumnId;

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    /// Spark's own plan for the region, in Spark's own tasks, but only for these partitions.
    Rest {
        partitions: Vec<Span>,
    },
    /// Spark's own plan for a node, in tasks that each read these whole partitions. With `breaks_ties`, its windows take
    /// rows that tie in the order of their other columns, and so give the same results each time.
    Whole {
        node: usize,
        tasks: Vec<Vec<usize>>,
        breaks_ties: bool,
    },
    /// A task for each piece of the shuffle that a node reads.
    Pieces {
        node: usize,
        pieces: Vec<Piece>,
    },
    /// Spark's own operator, over other inputs. A union's tasks then follow each other.
    Operator {
        node: usize,
        inputs: Vec<Plan>,
    },
    /// The tasks of one input after those of another. Each gets NULL in the node's columns that it lacks.
    Concat {
        node: usize,
        inputs: Vec<Plan>,
    },

    /// A node's join, with its keys and its condition. Without a `join_type` it has its own.
    Join {
        node: usize,
        join_type: Option<JoinType>,
        method: JoinMethod,
        left: Box<Plan>,
        right: Box<Plan>,
    },
    /// The rows of a join's side whose key has no NULL. With `one_per_key`, each task passes only the first of a key.
    Matchable {
        node: usize,
        side: Side,
        one_per_key: bool,
        rows: Box<Plan>,
    },
    /// Of each row of a join's side that matches one of `partners`, all that the join reads.
    Matches {
        node: usize,
        side: Side,
        rows: Box<Plan>,
        partners: Box<Plan>,
    },
    /// The rows of a join's side that the join keeps by themselves: those without a match, or for a semi or existence
    /// join what it returns. `matches` is a regrouped [`Self::Matches`] if the join has a condition, and else the other
    /// side's keys.
    Unpaired {
        node: usize,
        side: Side,
        rows: Box<Plan>,
        matches: Box<Plan>,
    },

    /// One of each set of equal rows, found through a shuffle into so many partitions.
    Distinct {
        partitions: usize,
        rows: Box<Plan>,
    },
    /// Shuffles a node's rows back into Spark's own partitions, and reads these in each task.
    Regroup {
        node: usize,
        tasks: Vec<Vec<usize>>,
        rows: Box<Plan>,
    },
    Shuffle {
        by: Placement,
        partitions: usize,
        rows: Box<Plan>,
    },
    /// Each task's rows in the order that Spark's own plan for the node gives them.
    Sorted {
        node: usize,
        rows: Box<Plan>,
    },

    Recipe(Box<Recipe>),
    /// An aggregate's keys, each value in the partial results of one call, and in a new column how often it was seen.
    Unpacked {
        node: usize,
        call: usize,
        times_column: String,
        rows: Box<Plan>,
    },
    /// An aggregate's keys, and the results of the calls whose values are not unpacked.
    Finished {
        node: usize,
        rows: Box<Plan>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// The rows that some map tasks wrote to one partition.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Piece {
    pub partition: usize,
    pub maps: Span,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JoinMethod {
    SortMerge,
    /// Each task makes a hash table of this side.
    Hash(Side),
    /// This side is computed once, for all tasks.
    Broadcast(Side),
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// As this node needs its input.
    For {
        node: usize,
    },
    Hash {
        columns: Vec<ColumnId>,
    },
    /// In the order of a sort, whose ties are cut apart by the task that a row comes from, and then by a hash.
    Order {
        node: usize,
        hashed: Vec<ColumnId>,
    },
}

/// SQL steps that stand in for a node. They read the inputs and each other by name, and the last is the result.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Recipe {
    pub node: usize,
    pub inputs: Vec<RecipeInput>,
    pub steps: Vec<RecipeStep>,
    /// The names of the region's columns. A column that a recipe adds keeps the name that it was given.
    pub columns: Vec<NamedColumn>,
    /// The functions that stand for the user's expressions.
    pub expressions: Vec<NamedExpression>,
    /// For the shuffles that no hint gives a number.
    pub partitions: usize,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RecipeInput {
    pub name: String,
    pub rows: Plan,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RecipeStep {
    pub name: String,
    pub sql: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct NamedColumn {
    pub name: String,
    pub id: ColumnId,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct NamedExpression {
    pub name: String,
    pub id: usize,
}

/// A short job whose result the decision needs.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// For [`crate::evidence::Repeats`], over these pieces, which are `share_read` of their partition.
    Repeats { node: usize, rows: Plan, share_read: f64 },
    /// For an [`crate::evidence::OrderSample`] of a window whose sort keys are computed after the shuffle.
    Order { node: usize, rows: Plan },
}

impl Plan {
    pub fn whole(node: usize, tasks: Vec<Vec<usize>>) -> Self {
        Self::Whole { node, tasks, breaks_ties: false }
    }

    /// How many tasks read shuffles for it, which grows with each second reading.
    pub fn readings(&self) -> usize {
        match self {
            Self::Rest { .. } | Self::Whole { .. } | Self::Pieces { .. } => 1,
            Self::Operator { inputs, .. } | Self::Concat { inputs, .. } => inputs.iter().map(Self::readings).sum(),
            Self::Join { left: first, right: second, .. }
            | Self::Matches { rows: first, partners: second, .. }
            | Self::Unpaired { rows: first, matches: second, .. } => first.readings() + second.readings(),
            Self::Matchable { rows, .. }
            | Self::Distinct { rows, .. }
            | Self::Regroup { rows, .. }
            | Self::Shuffle { rows, .. }
            | Self::Sorted { rows, .. }
            | Self::Unpacked { rows, .. }
            | Self::Finished { rows, .. } => rows.readings(),
            Self::Recipe(recipe) => recipe.inputs.iter().map(|input| input.rows.readings()).sum(),
        }
    }
}
