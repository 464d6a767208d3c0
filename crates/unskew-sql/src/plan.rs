//! The logical plan: what a query computes, as a small tree of relational nodes.
//!
//! Every column has an id of its own, so no name is ever looked up twice. A node passes on all the columns of its
//! inputs unless it says otherwise, and whoever reads it asks for those that it needs. So a plan is as large as its
//! text, however many columns and joins it has.

use std::ops::Index;

use unskew_model::{DataType, JoinType, Side, Sides};

use crate::ast::SetOperator;
use crate::expr::Direction;
use crate::frame::Frame;
use crate::ids::{ColumnId, NodeId};
use crate::nondeterminism::Nondeterminism;
use crate::{Expr, Unsupported};

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub(crate) nodes: Vec<Node>,
    pub(crate) columns: Vec<ColumnInfo>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub operation: Operation,
    /// The conditions that filter the operation's output rows.
    pub filters: Vec<Expr>,
    /// Why a second reading may give another set of rows, apart from any change in the columns' values.
    pub nondeterminism: Option<Nondeterminism>,
}

#[derive(Debug, Clone)]
pub struct ColumnInfo {
    pub name: String,
    /// Whether `name` is the name that Spark gives the column. False if Spark derives it by a rule that we lack.
    pub has_exact_name: bool,
    pub data_type: DataType,
    /// The node that produces the column.
    pub node: NodeId,
    /// Why a second reading may give other values in the column.
    pub nondeterminism: Option<Nondeterminism>,
    /// The original column that this column only renames, through any number of aliases, or else this column itself.
    pub origin: ColumnId,
    /// The number of nodes in the column's expression, once every computed column in it is replaced by its definition.
    pub inlined_size: u64,
}

#[derive(Debug, Clone)]
pub enum Operation {
    Table {
        name: Vec<String>,
        columns: Vec<ColumnId>,
    },
    /// The table function `range(..)`, with its arguments.
    Range {
        arguments: Vec<Expr>,
        column: ColumnId,
    },
    /// Inline rows, as from `VALUES`. A `SELECT` without `FROM` reads one inline row of no columns.
    Values {
        rows: Vec<Vec<Expr>>,
        columns: Vec<ColumnId>,
    },
    /// One use of a CTE. The definition is shared by all its uses.
    Cte {
        definition: NodeId,
        columns: Vec<Computed>,
    },
    /// Adds computed columns to the input's. Each new column may read the new columns before it.
    Project {
        input: NodeId,
        columns: Vec<Computed>,
    },
    Join(Join),
    Aggregate(Aggregate),
    Window(Window),
    Generate {
        input: NodeId,
        generator: Expr,
        is_outer: bool,
        columns: Vec<ColumnId>,
    },
    /// Removes duplicate rows, and keeps only `columns`.
    Distinct {
        input: NodeId,
        columns: Vec<ColumnId>,
    },
    Set(Set),
    Sort {
        input: NodeId,
        keys: Vec<SortKey>,
    },
    Limit {
        input: NodeId,
        rows: Option<Expr>,
        offset: Option<Expr>,
    },
    Repartition {
        input: NodeId,
        keys: Vec<Expr>,
        partitions: Option<usize>,
    },
    /// An operation whose columns we know, but whose rows we cannot compute.
    Unmodelled {
        inputs: Vec<NodeId>,
        reason: Unsupported,
    },
}

#[derive(Debug, Clone)]
pub struct Computed {
    pub column: ColumnId,
    pub value: Expr,
}

/// A join node of the logical plan.
#[derive(Debug, Clone)]
pub struct Join {
    pub inputs: Sides<NodeId>,
    pub join_type: JoinType,
    /// The conjuncts of the join condition, all of which must hold.
    pub conditions: Vec<Expr>,
}

/// An aggregate node, which outputs only its keys and its calls. A key that is a plain column keeps that column's id.
#[derive(Debug, Clone)]
pub struct Aggregate {
    pub input: NodeId,
    pub keys: Vec<Computed>,
    pub calls: Vec<Computed>,
    /// The grouping sets of a `ROLLUP`, `CUBE` or `GROUPING SETS`, each as indexes into `keys`.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// A window node, which computes the window calls that share a partitioning and an order.
#[derive(Debug, Clone)]
pub struct Window {
    pub input: NodeId,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

#[derive(Debug, Clone)]
pub struct WindowCall {
    pub column: ColumnId,
    pub call: Expr,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub value: Expr,
    pub direction: Direction,
}

#[derive(Debug, Clone)]
pub struct Set {
    pub operator: SetOperator,
    pub keeps_duplicates: bool,
    pub inputs: Vec<Output>,
    pub columns: Vec<ColumnId>,
}

/// The result of a query: some columns of a node, in order.
#[derive(Debug, Clone)]
pub struct Output {
    pub node: NodeId,
    pub columns: Vec<ColumnId>,
}

impl Plan {
    /// The ids of all nodes, with inputs before the nodes that read them.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn column_ids(&self) -> impl Iterator<Item = ColumnId> + use<> {
        (0..self.columns.len()).map(ColumnId)
    }

    /// Returns a copy of the plan in which `node` has these `filters` instead of its own.
    pub fn with_filters(&self, node: NodeId, filters: Vec<Expr>) -> Self {
        let mut plan = self.clone();
        plan.nodes[node.0].filters = filters;
        plan
    }

    /// An expression that reads a column.
    pub fn read(&self, column: ColumnId) -> Expr {
        Expr::column(column, &self[column].name, self[column].data_type.clone())
    }

    /// Returns `expression` with each column replaced by its origin, so that renaming columns does not affect equality.
    pub fn canonical(&self, expression: &Expr) -> Expr {
        expression.substituted(|column| Some(self.read(self[column].origin)))
    }

    /// The side of a join that one of its columns comes from.
    pub fn side_of(&self, join: &Join, column: ColumnId) -> Side {
        if self[column].node <= join.inputs[Side::Left] { Side::Left } else { Side::Right }
    }

    /// The side of a join that has all the columns of `expression`. `None` if the expression reads both sides, or no
    /// column.
    pub fn only_side(&self, join: &Join, expression: &Expr) -> Option<Side> {
        let mut sides = expression.columns().map(|column| self.side_of(join, column));
        sides.next().filter(|first| sides.all(|side| side == *first))
    }
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }
}

impl Index<ColumnId> for Plan {
    type Output = ColumnInfo;

    fn index(&self, column: ColumnId) -> &ColumnInfo {
        &self.columns[column.0]
    }
}

impl Operation {
    /// The operation's input nodes, not counting the subqueries in its expressions.
    pub fn inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Table { .. } | Self::Range { .. } | Self::Values { .. } => Vec::new(),
            Self::Join(join) => join.inputs.into(),
            Self::Set(set) => set.inputs.iter().map(|input| input.node).collect(),
            Self::Unmodelled { inputs, .. } => inputs.clone(),
            Self::Cte { definition: input, .. }
            | Self::Project { input, .. }
            | Self::Aggregate(Aggregate { input, .. })
            | Self::Window(Window { input, .. })
            | Self::Generate { input, .. }
            | Self::Distinct { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. }
            | Self::Repartition { input, .. } => vec![*input],
        }
    }

    /// Whether the operation brings rows together by their values, which takes a shuffle or a broadcast.
    pub fn shuffles(&self) -> bool {
        matches!(self, Self::Join(_) | Self::Aggregate(_) | Self::Window(_) | Self::Distinct { .. } | Self::Set(_))
    }

    /// The expressions that decide which rows the operation returns.
    pub fn deciding(&self) -> Vec<&Expr> {
        match self {
            Self::Join(join) => join.conditions.iter().collect(),
            Self::Aggregate(aggregate) => aggregate.keys.iter().map(|key| &key.value).collect(),
            Self::Generate { generator, .. } => vec![generator],
            Self::Range { arguments, .. } => arguments.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// All of the operation's expressions.
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut all = self.deciding();
        match self {
            Self::Values { rows, .. } => all.extend(rows.iter().flatten()),
            Self::Cte { columns, .. }
            | Self::Project { columns, .. }
            | Self::Aggregate(Aggregate { calls: columns, .. }) => {
                all.extend(columns.iter().map(|computed| &computed.value))
            }
            Self::Window(window) => {
                all.extend(window.keys().chain(window.calls.iter().map(|window_call| &window_call.call)))
            }
            Self::Sort { keys, .. } => all.extend(keys.iter().map(|key| &key.value)),
            Self::Repartition { keys, .. } => all.extend(keys),
            _ => {}
        }
        all
    }
}

impl Node {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.operation.expressions().into_iter().chain(&self.filters)
    }

    /// The node's inputs, followed by the roots of the subqueries in its expressions.
    pub fn children(&self) -> Vec<NodeId> {
        let subqueries = self.expressions().flat_map(Expr::subqueries).map(|subquery| subquery.root);
        self.operation.inputs().into_iter().chain(subqueries).collect()
    }
}

impl Window {
    /// The window's `PARTITION BY` expressions, followed by its `ORDER BY` expressions.
    pub fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.partition_by.iter().chain(self.order_by.iter().map(|key| &key.value))
    }
}

impl std::fmt::Display for SortKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.value, self.direction)
    }
}
