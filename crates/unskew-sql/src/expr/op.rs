//! What an expression does with its operands.

use unskew_model::DataType;
use unskew_model::coercion::Arithmetic;

pub use crate::ast::SubqueryForm;
use crate::functions::{self, Function, Kind};
use crate::plan::Frame;
use crate::{ColumnId, NodeId, Span, Unsupported};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Column(ColumnId),
    /// In Spark's text form. `None` is NULL.
    Literal(Option<String>),
    Interval(Interval),
    /// Of any number of operands, as is `Or`.
    And,
    Or,
    Not,
    Compare(Comparison),
    Arithmetic(Arithmetic),
    IsNull {
        negated: bool,
    },
    Is {
        truth: bool,
        negated: bool,
    },
    Between {
        negated: bool,
    },
    In {
        negated: bool,
    },
    Matches {
        pattern: Pattern,
        negated: bool,
    },
    /// The subject if there is one, then each test with its result, then the result of any `ELSE`.
    Case {
        has_subject: bool,
    },
    Cast {
        to: DataType,
        is_try: bool,
    },
    Field(String),
    Subscript,
    /// The fields' names are in the expression's type.
    Struct,
    Call(Call),
    /// The call, its `PARTITION BY` and its `ORDER BY`. Only until its `SELECT` is bound: a plan has window nodes.
    Window(Box<WindowOp>),
    /// Its operands are any value to look for, then the columns of this query that the subquery reads.
    Subquery(Box<Subquery>),
    /// Deterministic syntax whose text we can copy, but whose value we cannot tell.
    Unmodelled(Unsupported),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    NullSafeEqual,
    /// `IS DISTINCT FROM`.
    Distinct,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pattern {
    Like,
    LikeInAnyCase,
    Regex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Interval {
    Months(i32),
    Days(i32),
    Microseconds(i64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Call {
    /// In lower case.
    pub name: String,
    /// How many of the operands are arguments. A `FILTER`'s condition is the last operand.
    pub arguments: usize,
    pub is_distinct: bool,
    pub has_filter: bool,
    pub ignores_nulls: bool,
    /// Such as `WITHIN GROUP`, a unit, or a named argument.
    pub has_other_syntax: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct WindowOp {
    pub partition_keys: usize,
    pub directions: Vec<Direction>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subquery {
    pub form: SubqueryForm,
    pub root: NodeId,
    pub columns: Vec<ColumnId>,
    pub is_correlated: bool,
    /// Without its parentheses.
    pub span: Span,
}

impl Op {
    pub fn function(name: &str, arguments: usize) -> Self {
        Self::Call(Call::new(name, arguments))
    }

    /// A lambda, or one of its parameters.
    pub fn lambda() -> Self {
        Self::unmodelled("a lambda")
    }

    pub fn unmodelled(construct: impl Into<String>) -> Self {
        Self::Unmodelled(Unsupported::construct(construct))
    }
}

impl Call {
    pub fn new(name: &str, arguments: usize) -> Self {
        let name = name.into();
        Self { name, arguments, is_distinct: false, has_filter: false, ignores_nulls: false, has_other_syntax: false }
    }

    /// `None` for a name that Spark lacks, which is taken for a UDF.
    pub fn function(&self) -> Option<&'static Function> {
        functions::find(&self.name)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.function().is_some_and(|function| function.kind == kind)
    }

    /// Nothing but a name and arguments.
    pub fn is_plain(&self) -> bool {
        !(self.is_distinct || self.has_filter || self.ignores_nulls || self.has_other_syntax)
    }
}

impl Comparison {
    /// Whether it can hold when an operand is NULL.
    pub fn is_null_safe(self) -> bool {
        matches!(self, Self::NullSafeEqual | Self::Distinct)
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::NullSafeEqual => "<=>",
            Self::Distinct => "IS DISTINCT FROM",
        }
    }
}

impl Interval {
    pub(crate) fn times(self, factor: i32) -> Option<Self> {
        match self {
            Self::Months(months) => months.checked_mul(factor).map(Self::Months),
            Self::Days(days) => days.checked_mul(factor).map(Self::Days),
            Self::Microseconds(span) => span.checked_mul(factor.into()).map(Self::Microseconds),
        }
    }

    pub(crate) fn of(count: i32, unit: &str) -> Option<Self> {
        let seconds = |unit_seconds: i64| Self::Microseconds(i64::from(count) * unit_seconds * 1_000_000);
        Some(match unit.to_lowercase().trim_end_matches('s') {
            "year" => Self::Months(count.checked_mul(12)?),
            "month" => Self::Months(count),
            "week" => Self::Days(count.checked_mul(7)?),
            "day" => Self::Days(count),
            "hour" => seconds(3600),
            "minute" => seconds(60),
            "second" => seconds(1),
            _ => return None,
        })
    }
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let direction = if self.descending { "DESC" } else { "ASC" };
        write!(f, "{direction} NULLS {}", if self.nulls_first { "FIRST" } else { "LAST" })
    }
}
