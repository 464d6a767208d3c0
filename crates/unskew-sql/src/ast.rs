//! A statement as it was written. Every part knows its place in the text.

use crate::Span;
use crate::expr::{Direction, Op};
use crate::plan::{Frame, SetOperator};
use unskew_model::{DataType, JoinType};

#[derive(Debug, Clone)]
pub struct Statement {
    pub text: String,
    /// Those that are defined ahead of it in the text. They are read, and never rewritten.
    pub(crate) views: Vec<ViewDefinition>,
    /// What an `INSERT` or a `CREATE` writes to.
    pub target: Option<Target>,
    pub(crate) query: Query,
    /// Every name in the text, none of which a new name may take.
    pub words: Vec<String>,
    /// In the order of the text, and without the hints.
    pub comments: Vec<Span>,
    /// The names in its `FROM` clauses, by their parts. Some may be those of CTEs.
    pub tables: Vec<Vec<String>>,
    /// Each `:name` and `?` of the query, in the order of the text.
    pub parameters: Vec<Span>,
}

#[derive(Debug, Clone)]
pub struct ViewDefinition {
    pub name: Vec<String>,
    pub columns: Vec<Identifier>,
    pub query: Query,
}

#[derive(Debug, Clone)]
pub struct Target {
    /// Such as `INSERT OVERWRITE t PARTITION (day)`. Spark has many clauses here, and none needs changing.
    pub span: Span,
    /// The columns that the table is partitioned by, where the rows decide their values.
    pub partitioned_by: Vec<String>,
    /// Whether the query's columns go to the table's by position, so that their names do not matter.
    pub is_by_position: bool,
    /// Its readers add filters of their own, and choose its columns.
    pub is_view: bool,
}

impl Statement {
    /// The text without its `INSERT` or `CREATE`.
    pub fn query_text(&self) -> String {
        match &self.target {
            Some(target) => format!("{} {}", &self.text[..target.span.start], &self.text[target.span.end..]),
            None => self.text.clone(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Identifier {
    pub name: String,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub with: Vec<Cte>,
    pub body: QueryBody,
    pub body_span: Span,
    pub clauses: TrailingClauses,
    /// Without any parentheses around it.
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct Cte {
    pub name: Identifier,
    pub columns: Vec<Identifier>,
    pub query: Query,
}

#[derive(Debug, Clone)]
pub enum QueryBody {
    Select(Box<Select>),
    Set {
        operator: SetOperator,
        keeps_duplicates: bool,
        operands: Vec<QueryBody>,
    },
    /// `VALUES ..` or `TABLE t`.
    Table(Box<TableRef>),
    Nested(Box<Query>),
}

/// What may follow any query.
#[derive(Debug, Clone, Default)]
pub struct TrailingClauses {
    pub order_by: Vec<SortItem>,
    /// The offset after its last key, and that key's direction.
    pub order_by_end: usize,
    pub distribute_by: Option<DistributeBy>,
    pub sort_by: Vec<SortItem>,
    pub windows: Vec<(Identifier, OverClause)>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Debug, Clone)]
pub struct DistributeBy {
    pub span: Span,
    pub keys: Vec<Expr>,
    /// `CLUSTER BY`, which sorts too.
    pub is_cluster_by: bool,
}

#[derive(Debug, Clone)]
pub struct SortItem {
    pub value: Expr,
    pub direction: Direction,
}

#[derive(Debug, Clone, Default)]
pub struct Select {
    pub span: Span,
    pub keyword: Span,
    pub hints: Vec<Hint>,
    /// From the first `/*+` to the last `*/`.
    pub hints_span: Option<Span>,
    pub is_distinct: bool,
    pub items: Vec<SelectItem>,
    pub items_end: usize,
    pub from: Option<JoinChain>,
    pub lateral_views: Vec<LateralView>,
    pub filter: Option<Expr>,
    /// From the first table to the end of `WHERE`.
    pub rows_span: Span,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub windows: Vec<(Identifier, OverClause)>,
    pub qualify: Option<Expr>,
}

#[derive(Debug, Clone)]
pub struct Hint {
    /// In upper case.
    pub name: String,
    pub arguments: Vec<Expr>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct SelectItem {
    pub value: Expr,
    /// A generator may have several.
    pub aliases: Vec<Identifier>,
}

#[derive(Debug, Clone)]
pub struct GroupBy {
    /// `None` for `GROUP BY ALL`.
    pub keys: Option<Vec<Expr>>,
    /// For `ROLLUP`, `CUBE` and `GROUPING SETS`: each set, as positions in `keys`.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// Tables joined from left to right. A comma is a join too.
#[derive(Debug, Clone)]
pub struct JoinChain {
    pub first: TableRef,
    pub joins: Vec<JoinClause>,
}

#[derive(Debug, Clone)]
pub struct JoinClause {
    pub join_type: JoinType,
    pub is_lateral: bool,
    pub right: TableRef,
    pub constraint: JoinConstraint,
    /// From its first keyword to the end of its condition.
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<Identifier>),
    Natural,
}

#[derive(Debug, Clone)]
pub struct TableRef {
    pub kind: TableKind,
    pub alias: Option<Identifier>,
    pub column_aliases: Vec<Identifier>,
    pub is_sampled: bool,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum TableKind {
    Named(Vec<Identifier>),
    Subquery(Box<Query>),
    Nested(Box<JoinChain>),
    Values(Vec<Expr>),
    Function(Expr),
    /// Such as a `PIVOT`, with the tables that it reads.
    Unsupported {
        construct: String,
        inputs: Option<Box<JoinChain>>,
    },
}

#[derive(Debug, Clone)]
pub struct LateralView {
    pub generator: Expr,
    pub is_outer: bool,
    pub name: Identifier,
    pub columns: Vec<Identifier>,
}

#[derive(Debug, Clone)]
pub struct Expr {
    pub kind: ExprKind,
    /// In the order of the text.
    pub operands: Vec<Expr>,
    /// With any parentheses around it.
    pub span: Span,
    /// Whether it can be an operand as it stands.
    pub is_atom: bool,
    /// The levels of operands below it.
    pub height: usize,
}

#[derive(Debug, Clone)]
pub enum ExprKind {
    Name(Vec<Identifier>),
    Star(Star),
    Literal(Option<String>, DataType),
    /// Whatever needs only its operands bound.
    Apply(Op),
    Call(Box<FunctionCall>),
    /// `struct(..)` or `(a, b)`, with the alias of each operand.
    Struct(Vec<Option<Identifier>>),
    Lambda(Vec<Identifier>),
    Subquery(SubqueryForm, Box<Query>),
}

#[derive(Debug, Clone)]
pub struct Star {
    pub qualifier: Vec<Identifier>,
    pub except: Vec<Vec<Identifier>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SubqueryForm {
    Scalar,
    Exists,
    /// Its first operand is the value to look for.
    In {
        negated: bool,
    },
}

#[derive(Debug, Clone)]
pub struct FunctionCall {
    pub op: crate::expr::Call,
    /// Without its `OVER`.
    pub span: Span,
    pub over: Option<OverClause>,
}

#[derive(Debug, Clone)]
pub enum OverClause {
    Named(Identifier),
    Spec(WindowSpec),
}

#[derive(Debug, Clone, Default)]
pub struct WindowSpec {
    /// The offset of the first token in its parentheses.
    pub start: usize,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortItem>,
    pub frame: Option<Frame>,
}

impl Expr {
    pub fn new(kind: ExprKind, operands: Vec<Self>, span: Span) -> Self {
        let height = operands.iter().map(|operand| operand.height + 1).max().unwrap_or(0);
        Self { kind, operands, span, is_atom: true, height }
    }

    /// An expression that needs parentheses to be an operand.
    pub fn compound(op: Op, operands: Vec<Self>, span: Span) -> Self {
        Self { is_atom: false, ..Self::new(ExprKind::Apply(op), operands, span) }
    }

    pub fn integer(&self) -> Option<i64> {
        match &self.kind {
            ExprKind::Literal(Some(digits), data_type) if data_type.is_integer() => digits.parse().ok(),
            _ => None,
        }
    }

    /// In `GROUP BY` and `ORDER BY`, a plain number stands for a select item. The first has the position 0.
    pub fn position(&self) -> Option<usize> {
        let number = self.integer().filter(|_| matches!(self.kind, ExprKind::Literal(_, DataType::Int)))?;
        Some(usize::try_from(number - 1).unwrap_or(usize::MAX))
    }

    /// The name, if it is one of a single part.
    pub fn bare_name(&self) -> Option<&Identifier> {
        match &self.kind {
            ExprKind::Name(parts) if parts.len() == 1 => parts.first(),
            _ => None,
        }
    }
}
