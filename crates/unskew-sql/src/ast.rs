//! The syntax tree of a statement, before names are resolved. Its nodes record where they are in the text.

use unskew_model::{DataType, JoinType};

use crate::Span;
use crate::expr::SubqueryForm;
use crate::expr::{Direction, Op};
use crate::frame::Frame;

#[derive(Debug, Clone)]
pub struct Statement {
    pub text: String,
    /// The views that the text defines before the statement. The statement reads them, but they are never rewritten.
    pub(crate) views: Vec<ViewDefinition>,
    /// What an `INSERT` or a `CREATE` writes to.
    pub target: Option<Target>,
    pub(crate) query: Query,
    /// Every word and quoted name in the text. A generated name must differ from all of them.
    pub words: Vec<String>,
    /// The spans of the comments, in the order of the text. Hints do not count as comments.
    pub comments: Vec<Span>,
    /// The table names in the text's `FROM` clauses, each split into its parts. Some may be the names of CTEs.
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
    /// The span of the text such as `INSERT OVERWRITE t PARTITION (day)`. Spark allows many clauses in that text, and
    /// no rewrite needs to change them.
    pub span: Span,
    /// The table's dynamic partition columns, whose values come from the query's rows.
    pub partitioned_by: Vec<String>,
    /// Whether the query's columns go to the table's by position, so that their names do not matter.
    pub is_by_position: bool,
    /// Whether the target is a view, whose readers add their own filters and choose which of its columns to read.
    pub is_view: bool,
}

impl Statement {
    /// The statement's text without its `INSERT` or `CREATE` clause.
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
    /// The query's span, without any parentheses around the query.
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
    /// A query body of the form `VALUES ..` or `TABLE t`.
    Table(Box<TableRef>),
    Nested(Box<Query>),
}

/// The clauses that may follow the body of any query, from `ORDER BY` to `OFFSET`.
#[derive(Debug, Clone, Default)]
pub struct TrailingClauses {
    pub order_by: Vec<SortItem>,
    /// The offset just after the last `ORDER BY` key and that key's direction.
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
    /// Whether the clause is `CLUSTER BY`, which also sorts by the keys.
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
    /// The span of all the hints, from the first `/*+` to the last `*/`.
    pub hints_span: Option<Span>,
    pub is_distinct: bool,
    pub items: Vec<SelectItem>,
    pub items_end: usize,
    pub from: Option<JoinChain>,
    pub lateral_views: Vec<LateralView>,
    pub filter: Option<Expr>,
    /// The span from the first table of `FROM` to the end of `WHERE`.
    pub rows_span: Span,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub windows: Vec<(Identifier, OverClause)>,
    pub qualify: Option<Expr>,
}

#[derive(Debug, Clone)]
pub struct Hint {
    /// The hint's name, in upper case.
    pub name: String,
    pub arguments: Vec<Expr>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct SelectItem {
    pub value: Expr,
    /// The item's aliases. Only a generator such as `posexplode` may have more than one.
    pub aliases: Vec<Identifier>,
}

#[derive(Debug, Clone)]
pub struct GroupBy {
    /// The grouping keys, or `None` for `GROUP BY ALL`.
    pub keys: Option<Vec<Expr>>,
    /// The grouping sets of a `ROLLUP`, `CUBE` or `GROUPING SETS`, each as indexes into `keys`.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// Tables joined from left to right. A comma is a join too.
#[derive(Debug, Clone)]
pub struct JoinChain {
    pub first: TableRef,
    pub joins: Vec<JoinClause>,
}

/// One join of a [`JoinChain`], as written. Its left side is everything before it in the chain.
#[derive(Debug, Clone)]
pub struct JoinClause {
    pub join_type: JoinType,
    pub is_lateral: bool,
    pub right: TableRef,
    pub constraint: JoinConstraint,
    /// The span from the join's first keyword to the end of its condition.
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<Identifier>),
    Natural,
}

/// Anything that can stand as a table in `FROM`, with its aliases.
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
    /// A construct that we do not model, such as `PIVOT`, with the tables that it reads.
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
    /// The expression's operands, in the order of the text.
    pub operands: Vec<Expr>,
    /// The expression's span, including any parentheses around the expression.
    pub span: Span,
    /// Whether the expression can be an operand without added parentheses.
    pub is_atom: bool,
    /// The number of levels of operands below the expression, which is 0 for a leaf.
    pub height: usize,
}

#[derive(Debug, Clone)]
pub enum ExprKind {
    Name(Vec<Identifier>),
    Star(Star),
    Literal(Option<String>, DataType),
    /// An operator that the binder takes as it is, binding only its operands.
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

/// A function call as written, with its `OVER` clause if it has one.
#[derive(Debug, Clone)]
pub struct FunctionCall {
    pub op: crate::expr::Call,
    /// The call's span, without its `OVER` clause.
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
    /// The offset of the first token inside the parentheses after `OVER`.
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

    /// The index of the select item that a plain number stands for in `GROUP BY` or `ORDER BY`: 0 for the number 1.
    pub fn position(&self) -> Option<usize> {
        let number = self.integer().filter(|_| matches!(self.kind, ExprKind::Literal(_, DataType::Int)))?;
        Some(usize::try_from(number - 1).unwrap_or(usize::MAX))
    }

    /// The identifier, if the expression is a name without a qualifier or fields.
    pub fn bare_name(&self) -> Option<&Identifier> {
        match &self.kind {
            ExprKind::Name(parts) if parts.len() == 1 => parts.first(),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}
