//! The physical plan that the Scala half is to build. Every `node` field is an index into the region's nodes.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::{JoinType, Side};

use crate::value::ColumnId;

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    /// Spark's original plan for the region, in Spark's original tasks, but only for the listed partitions.
    Rest {
        partitions: Vec<Span>,
    },
    /// Spark's original plan for a node, where each task reads the whole partitions that `tasks` lists for it. With
    /// `breaks_ties`, the plan's windows order tied rows by their other columns, and so give the same results each
    /// time.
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
    /// Spark's original operator for a node, over new inputs. For a union, the inputs' tasks are concatenated.
    Operator {
        node: usize,
        inputs: Vec<Plan>,
    },
    /// The tasks of all the inputs, concatenated. An input that lacks one of the node's columns gets NULL in that
    /// column.
    Concat {
        node: usize,
        inputs: Vec<Plan>,
    },

    /// A node's join, with the original keys and condition. If `join_type` is `None`, the join keeps its original type.
    Join {
        node: usize,
        join_type: Option<JoinType>,
        method: JoinMethod,
        left: Box<Plan>,
        right: Box<Plan>,
    },
    /// The rows of a join's side whose key has no NULL. With `one_per_key`, each task passes only the first row of each
    /// key.
    Matchable {
        node: usize,
        side: Side,
        one_per_key: bool,
        rows: Box<Plan>,
    },
    /// The rows of a join's side that match a row of `partners`, with only the columns that the join reads.
    Matches {
        node: usize,
        side: Side,
        rows: Box<Plan>,
        partners: Box<Plan>,
    },
    /// The rows of a join's side that the join outputs without a partner's columns: the rows that have no match, or the
    /// result of a semi or existence join. If the join has a condition, `matches` is a regrouped [`Self::Matches`].
    /// Otherwise `matches` holds the other side's keys.
    Unpaired {
        node: usize,
        side: Side,
        rows: Box<Plan>,
        matches: Box<Plan>,
    },

    /// The distinct rows of `rows`, found through a shuffle into `partitions` partitions.
    Distinct {
        partitions: usize,
        rows: Box<Plan>,
    },
    /// Shuffles a node's rows back into Spark's original partitions. Each task reads the partitions that `tasks` lists
    /// for it.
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
    /// Sorts each task's rows into the order that Spark's original plan for the node gives them.
    Sorted {
        node: usize,
        rows: Box<Plan>,
    },

    Recipe(Box<Recipe>),
    /// The values unpacked from the partial results of one aggregate call. Each row has the aggregate's keys, one
    /// value, and in `times_column` the number of times that a map task saw the value.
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
    /// A shuffled hash join, in which each task builds a hash table of the given side.
    Hash(Side),
    /// A broadcast hash join, in which the given side is computed once for all tasks.
    Broadcast(Side),
}

/// The partitioning of a shuffle that a cure adds.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// The partitioning that `node` requires of its input.
    For {
        node: usize,
    },
    Hash {
        columns: Vec<ColumnId>,
    },
    /// Range partitioning in the order of the sort at `node`. Ties are broken by the task that a row comes from, and
    /// then by a hash of the `hashed` columns.
    Order {
        node: usize,
        hashed: Vec<ColumnId>,
    },
}

/// SQL steps that replace a node. The steps read the inputs and each other by name, and the last step is the result.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Recipe {
    pub node: usize,
    pub inputs: Vec<RecipeInput>,
    pub steps: Vec<RecipeStep>,
    /// The names of the region's columns. A column that a recipe adds keeps the name that it was given.
    pub columns: Vec<NamedColumn>,
    /// The placeholder functions that stand for the user's expressions in the steps.
    pub expressions: Vec<NamedExpression>,
    /// The number of partitions for each of the recipe's shuffles that has no number in a hint.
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
    /// Counts [`crate::evidence::Repeats`] in the pieces that `rows` reads, which hold `share_read` of their partition.
    Repeats { node: usize, rows: Plan, share_read: f64 },
    /// Takes an [`crate::evidence::OrderSample`] for a window whose sort keys are computed after the shuffle.
    Order { node: usize, rows: Plan },
}

impl Plan {
    pub fn whole(node: usize, tasks: Vec<Vec<usize>>) -> Self {
        Self::Whole { node, tasks, breaks_ties: false }
    }

    /// Returns the number of places at which the plan reads a shuffle. The number grows whenever a cure reads rows a
    /// second time.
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
