//! Where in the text a plan's nodes and columns are written. This is all that an edit needs to know of a query.

use std::collections::HashMap;

use unskew_model::Sides;

use crate::plan::Output;
use crate::{ColumnId, Expr, NodeId, Span, Unsupported};

/// One `SELECT`, with the `ORDER BY` that sees its inputs.
#[derive(Debug, Clone, Default)]
pub struct Block {
    pub keyword: Span,
    pub hints: Vec<Hint>,
    /// From the first `/*+` to the last `*/`.
    pub hints_span: Option<Span>,
    /// The tables of `FROM`, then its lateral views.
    pub sources: Vec<Source>,
    /// The position of each column's source. The merged key of a full join's `USING` has none.
    pub source_of: HashMap<ColumnId, usize>,
    /// From the first table to the end of `WHERE`.
    pub rows: Rows,
    /// Its `WHERE`.
    pub filter: Option<Expr>,
    /// Set if Spark joins its first tables in another order than they are written in.
    pub join_order: Option<JoinOrder>,
    /// Its aggregate's node, whose filters are the `HAVING`.
    pub aggregate: Option<NodeId>,
    pub items: Vec<ItemSite>,
    /// The offset after its last item and that item's alias.
    pub items_end: usize,
    /// The node that computes its items.
    pub projection: Option<NodeId>,
    /// Every mention of a column of `sources`, those in subqueries too.
    pub references: Vec<Reference>,
    pub stars: Vec<Star>,
    /// Every mention of a computed key, an aggregate call or a window call.
    pub mentions: Vec<Mention>,
    pub fields: Vec<FieldNameSite>,
    /// Why its aggregates and windows cannot be taken out of it. Its joins still can.
    pub obstacle: Option<Obstacle>,
    /// It is inside a subquery that reads the columns of an outer query.
    pub is_correlated: bool,
    /// False if a part of it could not be bound, so that it may read columns that we do not know of.
    pub is_complete: bool,
}

/// A stretch of text that could follow `FROM`.
#[derive(Debug, Clone, Default)]
pub struct Rows {
    pub span: Span,
    /// The columns that `*` gives and that need no qualifier.
    pub visible: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub struct JoinOrder {
    /// Positions among the block's sources.
    pub sources: Vec<usize>,
    /// The `ON` conditions of their joins.
    pub conditions: Vec<Span>,
    /// From the first of those tables to the end of the last join.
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
    /// In upper case.
    pub name: String,
    pub arguments: Vec<HintArgument>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct HintArgument {
    /// The last part, if it is a name.
    pub name: Option<String>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct Source {
    /// What references to it may start with: its alias, or the parts of its name. Empty if it has neither.
    pub qualifier: Vec<String>,
    /// What to call it in a sentence.
    pub label: String,
    pub span: Span,
    pub columns: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub struct Reference {
    pub column: ColumnId,
    /// Up to the column's name, without any fields after it.
    pub span: Span,
    /// The column's name alone.
    pub name_span: Span,
    pub form: Form,
    /// A lambda's parameter may hide a qualifier here.
    pub is_in_lambda: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `city`.
    Bare,
    /// `orders.city`.
    Qualified,
    /// `shop.orders.city`.
    FullyQualified,
    /// In `USING`, or implied by `NATURAL`, where no qualifier can be added.
    Using,
    /// A bare name that we take to mean an alias of the select list, though this column has it too.
    Shadowed,
}

#[derive(Debug, Clone)]
pub struct Star {
    /// With any `EXCEPT`.
    pub span: Span,
    pub is_qualified: bool,
    /// As in `shop.orders.*`.
    pub is_fully_qualified: bool,
    pub has_except: bool,
    pub columns: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub struct ItemSite {
    /// Without its alias.
    pub span: Span,
    pub naming: Naming,
}

#[derive(Debug, Clone)]
pub enum Naming {
    /// By an alias or a star, so that other text would have the same name.
    Fixed,
    /// Spark makes it from the text. `None` if we cannot tell how.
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
    /// `None` where no alias may follow, as in `arrays_zip`.
    pub name: Option<String>,
}

/// Where an operator of the plan is written.
#[derive(Debug, Clone)]
pub enum Site {
    Join(JoinSite),
    /// An aggregate or a window, with its block's position.
    Select(usize),
    Repartition(RepartitionSite),
    /// The join that Spark makes of a subquery in an expression, under the subquery's top node.
    Subquery(SubquerySite),
    /// The `ORDER BY` of the whole statement.
    Sort(SortSite),
}

#[derive(Debug, Clone)]
pub struct SubquerySite {
    /// The block whose expression it is in.
    pub block: usize,
    /// The blocks of the subquery itself.
    pub inner: std::ops::Range<usize>,
}

#[derive(Debug, Clone)]
pub struct SortSite {
    /// The offset after its last key.
    pub end: usize,
    pub output: Output,
}

#[derive(Debug, Clone)]
pub struct JoinSite {
    pub block: usize,
    /// The left side holds all earlier joins.
    pub sides: Sides<Rows>,
    /// From the start of the left side to the end of the condition.
    pub joined: Rows,
    /// The keys of a full join's `USING`, each with the two columns of which it is the first that is not NULL.
    pub merged: Vec<(ColumnId, Sides<ColumnId>)>,
    /// It is inside parentheses that are on the right of another join, or that have an alias.
    pub is_enclosed: bool,
}

#[derive(Debug, Clone)]
pub struct RepartitionSite {
    /// The query without its `WITH`, and without the clauses that follow it.
    pub body: Span,
    pub output: Output,
    pub asked_by: AskedBy,
    /// The query has `ORDER BY` or `LIMIT`.
    pub is_ordered: bool,
    /// Its `SORT BY` or `CLUSTER BY` reads more than the bare names of its outputs.
    pub sorts_by_inputs: bool,
    /// The names of its outputs do not matter, as it is written to a table by position.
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
    /// The sources that are written within a span.
    pub fn sources_in(&self, span: Span) -> &[Source] {
        let first = self.sources.partition_point(|source| source.span.start < span.start);
        let end = self.sources.partition_point(|source| source.span.start < span.end);
        &self.sources[first..end]
    }

    pub fn source(&self, column: ColumnId) -> Option<&Source> {
        self.source_of.get(&column).map(|at| &self.sources[*at])
    }
}
