//! The operators of a typed expression.

use unskew_model::DataType;
use unskew_model::coercion::Arithmetic;

use crate::frame::Frame;
use crate::functions::{self, Function, Kind};
use crate::interval::Interval;
use crate::{ColumnId, NodeId, Span, Unsupported};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Column(ColumnId),
    /// A literal's value in Spark's text form, or `None` for NULL.
    Literal(Option<String>),
    Interval(Interval),
    /// The conjunction of any number of operands. `Or` also takes any number.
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
    /// A `CASE`. Its operands are the subject if there is one, each test followed by its result, and any `ELSE` result.
    Case {
        has_subject: bool,
    },
    Cast {
        to: DataType,
        is_try: bool,
    },
    Field(String),
    Subscript,
    /// A struct of the operands. The names of its fields are in the expression's type.
    Struct,
    Call(Call),
    /// A window call, whose operands are the call, its `PARTITION BY` keys and its `ORDER BY` keys. This operator
    /// exists only while a `SELECT` is being bound, as a finished plan has window nodes instead.
    Window(Box<WindowOp>),
    /// A subquery. Its operands are the value that an `IN` looks for, then the outer columns that the subquery reads.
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
    /// The comparison `IS DISTINCT FROM`.
    Distinct,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pattern {
    Like,
    LikeInAnyCase,
    Regex,
}

/// The function that a call names, with the call's modifiers. The arguments are the expression's operands.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Call {
    /// The function's name, in lower case.
    pub name: String,
    /// How many of the expression's operands are arguments. A `FILTER`'s condition is the last operand.
    pub arguments: usize,
    pub is_distinct: bool,
    pub has_filter: bool,
    pub ignores_nulls: bool,
    /// Whether the call has syntax that we do not model, such as `WITHIN GROUP`, a time unit, or a named argument.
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
    /// The subquery's span, without its parentheses.
    pub span: Span,
}

impl Op {
    pub fn function(name: &str, arguments: usize) -> Self {
        Self::Call(Call::new(name, arguments))
    }

    /// The operator of a lambda, or of a reference to one of a lambda's parameters.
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

    /// The built-in function that is called. `None` if Spark has no function of this name, which is taken for a UDF.
    pub fn function(&self) -> Option<&'static Function> {
        functions::find(&self.name)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.function().is_some_and(|function| function.kind == kind)
    }

    /// Whether the call has only a name and arguments, with no modifier such as `DISTINCT` or `FILTER`.
    pub fn is_plain(&self) -> bool {
        !(self.is_distinct || self.has_filter || self.ignores_nulls || self.has_other_syntax)
    }
}

impl Comparison {
    /// Whether the comparison can hold when an operand is NULL.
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

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let direction = if self.descending { "DESC" } else { "ASC" };
        write!(f, "{direction} NULLS {}", if self.nulls_first { "FIRST" } else { "LAST" })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SubqueryForm {
    Scalar,
    Exists,
    /// An `IN` subquery. The expression's first operand is the value to look for.
    In {
        negated: bool,
    },
}
