//! Records where in the SQL text a plan's nodes and columns are written, so that a rewrite can edit just those spans.

use std::collections::HashMap;

use unskew_model::Sides;

use crate::plan::Output;
use crate::{ColumnId, Expr, NodeId, Span, Unsupported};

/// A query block: one `SELECT`, with the `ORDER BY` that can read that `SELECT`'s input columns.
#[derive(Debug, Clone, Default)]
pub struct Block {
    pub keyword: Span,
    pub hints: Vec<Hint>,
    /// The span of all the block's hints, from the first `/*+` to the last `*/`.
    pub hints_span: Option<Span>,
    /// The tables of the block's `FROM` clause, followed by its lateral views.
    pub sources: Vec<Source>,
    /// For each column, the index of its source in `sources`. The merged key of a full join's `USING` has no source.
    pub source_of: HashMap<ColumnId, usize>,
    /// The block's input rows, written from the first table of `FROM` to the end of `WHERE`.
    pub rows: RelationSpan,
    /// The block's `WHERE` condition.
    pub filter: Option<Expr>,
    /// The order in which Spark joins the block's first tables, if that differs from the written order.
    pub join_order: Option<JoinOrder>,
    /// The block's aggregate node, whose filters are the `HAVING` condition.
    pub aggregate: Option<NodeId>,
    pub items: Vec<ItemSite>,
    /// The offset just after the last select item and that item's alias.
    pub items_end: usize,
    /// The node that computes the block's select items.
    pub projection: Option<NodeId>,
    /// Every reference to a column of `sources`, including the references in subqueries.
    pub references: Vec<Reference>,
    pub stars: Vec<Star>,
    /// Every mention of a computed key, an aggregate call or a window call.
    pub mentions: Vec<Mention>,
    pub fields: Vec<FieldNameSite>,
    /// Why a rewrite cannot move the block's aggregates and windows into a subquery. The joins can still be moved.
    pub obstacle: Option<Obstacle>,
    /// Whether the block is inside a subquery that reads the columns of an outer query.
    pub is_correlated: bool,
    /// Whether all of the block was bound. An incomplete block may read columns that we do not know of.
    pub is_complete: bool,
}

/// A span of text that could follow `FROM`, such as a table or a chain of joins, with the columns that it offers.
#[derive(Debug, Clone, Default)]
pub struct RelationSpan {
    pub span: Span,
    /// The columns that `*` gives and that need no qualifier.
    pub visible: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub struct JoinOrder {
    /// Indexes into [`Block::sources`], in the order in which Spark joins those sources.
    pub sources: Vec<usize>,
    /// The spans of the `ON` conditions of the reordered joins.
    pub conditions: Vec<Span>,
    /// The span from the first reordered table to the end of the last reordered join.
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(transparent)]
    Unclear(Unsupported),
    #[error("its SELECT has {0}(), which adds rows before the window is computed")]
    Generator(String),
    #[error("its SELECT groups by the fields of a star")]
    StructStar,
    #[error("its SELECT has {0}(), which we do not know, and which may aggregate or add rows")]
    UnknownFunction(String),
    #[error("its SELECT has QUALIFY")]
    Qualify,
}

#[derive(Debug, Clone)]
pub struct Hint {
    /// The hint's name, in upper case.
    pub name: String,
    pub arguments: Vec<HintArgument>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct HintArgument {
    /// The last part of the argument if it is a name, or its text if it is a string.
    pub name: Option<String>,
    pub span: Span,
}

/// A table or a lateral view in a block's `FROM` clause.
#[derive(Debug, Clone)]
pub struct Source {
    /// The qualifier that references to the source may use: its alias, or the parts of its name. Empty if the source
    /// has neither.
    pub qualifier: Vec<String>,
    /// The name by which a report calls the source.
    pub label: String,
    pub span: Span,
    pub columns: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub struct Reference {
    pub column: ColumnId,
    /// The span of the qualifier and the column's name, without any struct fields that follow.
    pub span: Span,
    /// The span of the column's name alone.
    pub name_span: Span,
    pub form: Form,
    /// Whether the reference is inside a lambda, where a parameter may hide a table's qualifier.
    pub is_in_lambda: bool,
}

/// How a reference to a column is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A name without a qualifier, such as `city`.
    Bare,
    /// A name qualified by its table, such as `orders.city`.
    Qualified,
    /// A name qualified by its schema and table, such as `shop.orders.city`.
    FullyQualified,
    /// A name in `USING`, or implied by `NATURAL`, to which no qualifier can be added.
    Using,
    /// A bare name that we take to mean an alias of the select list, though the referenced column has the same name.
    Shadowed,
}

#[derive(Debug, Clone)]
pub struct Star {
    /// The star's span, including any `EXCEPT` list.
    pub span: Span,
    pub is_qualified: bool,
    /// Whether the star's qualifier has several parts, as in `shop.orders.*`.
    pub is_fully_qualified: bool,
    pub has_except: bool,
    pub columns: Vec<ColumnId>,
}

/// Where a select item is written, and how its column gets its name.
#[derive(Debug, Clone)]
pub struct ItemSite {
    /// The span of the item's expression, without its alias.
    pub span: Span,
    pub naming: Naming,
}

#[derive(Debug, Clone)]
pub enum Naming {
    /// An alias, a star or a generator names the item's columns, so editing the expression does not rename them.
    Fixed,
    /// Spark derives the column's name from the expression. The name is `None` if we cannot tell what Spark derives.
    FromText(Option<String>),
}

#[derive(Debug, Clone)]
pub struct Mention {
    pub span: Span,
    pub column: ColumnId,
}

/// An argument whose text names a field of the result, as in `struct(a, b + 1)`.
#[derive(Debug, Clone)]
pub struct FieldNameSite {
    pub span: Span,
    /// The field's name, or `None` where no alias may follow the argument, as in `arrays_zip`.
    pub name: Option<String>,
}

/// Where an operator of the plan is written.
#[derive(Debug, Clone)]
pub enum Site {
    Join(JoinSite),
    /// An aggregate or a window, with the index of its block.
    Select(usize),
    Repartition(RepartitionSite),
    /// The join that Spark makes of a subquery in an expression. The site is recorded for the subquery's top node.
    Subquery(SubquerySite),
    /// The `ORDER BY` of the whole statement.
    Sort(SortSite),
}

#[derive(Debug, Clone)]
pub struct SubquerySite {
    /// The index of the block whose expression contains the subquery.
    pub block: usize,
    /// The indexes of the subquery's own blocks.
    pub inner: std::ops::Range<usize>,
}

#[derive(Debug, Clone)]
pub struct SortSite {
    /// The offset just after the last `ORDER BY` key.
    pub end: usize,
    pub output: Output,
}

#[derive(Debug, Clone)]
pub struct JoinSite {
    pub block: usize,
    /// The join's two sides. The left side includes all earlier joins of the chain.
    pub sides: Sides<RelationSpan>,
    /// The join's result, written from the start of the left side to the end of the condition.
    pub joined: RelationSpan,
    /// The merged keys of a full join's `USING`, each with the left and right columns that it coalesces.
    pub merged: Vec<(ColumnId, Sides<ColumnId>)>,
    /// Whether the join is inside parentheses that are on the right of another join, or that have an alias.
    pub is_enclosed: bool,
}

#[derive(Debug, Clone)]
pub struct RepartitionSite {
    /// The span of the query's body, without its `WITH` and without trailing clauses such as `ORDER BY`.
    pub body: Span,
    pub output: Output,
    pub asked_by: AskedBy,
    /// Whether the query has `ORDER BY`, `LIMIT` or `OFFSET`.
    pub is_ordered: bool,
    /// Whether the query's `SORT BY` or `CLUSTER BY` may read more than the bare names of the query's outputs.
    pub sorts_by_inputs: bool,
    /// Whether the query is written to a table by position, so that the names of its outputs do not matter.
    pub is_positional: bool,
}

#[derive(Debug, Clone)]
pub enum AskedBy {
    Hint {
        block: usize,
        hint: usize,
    },
    DistributeBy(Span),
    ClusterBy(Span),
    /// A partitioned write, which has no shuffle of its own.
    Write,
}

impl Hint {
    pub fn broadcasts(&self) -> bool {
        matches!(&*self.name, "BROADCAST" | "BROADCASTJOIN" | "MAPJOIN")
    }

    pub fn picks_join(&self) -> bool {
        self.broadcasts()
            || matches!(&*self.name, "MERGE" | "MERGEJOIN" | "SHUFFLE_MERGE" | "SHUFFLE_HASH" | "SHUFFLE_REPLICATE_NL")
    }
}

impl HintArgument {
    pub fn names(&self, source: &Source) -> bool {
        self.name.as_ref().zip(source.qualifier.last()).is_some_and(|(a, b)| unskew_model::same_name(a, b))
    }
}

impl Block {
    /// The block's sources that start within `span`.
    pub fn sources_in(&self, span: Span) -> &[Source] {
        let first = self.sources.partition_point(|source| source.span.start < span.start);
        let end = self.sources.partition_point(|source| source.span.start < span.end);
        &self.sources[first..end]
    }

    pub fn source(&self, column: ColumnId) -> Option<&Source> {
        self.source_of.get(&column).map(|at| &self.sources[*at])
    }
}
