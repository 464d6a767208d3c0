//! The expressions in a recipe's steps, as trees. They become SQL only when a back end prints the recipe.
//!
//! The printer quotes names and places parentheses, so a remedy cannot get either wrong:
//!
//! ```
//! use unskew_remedy::expression::{call, column};
//!
//! let piece = call("pmod", [column("order id") + 1, 8.into()]);
//! assert_eq!(((piece - 1) * 2).to_string(), "(pmod(`order id` + 1, 8) - 1) * 2");
//! ```

mod print;

use std::ops;

use unskew_model::DataType;
use unskew_model::coercion::Arithmetic;
use unskew_sql::expr::{Comparison, Direction};
use unskew_sql::{Expr, quote};

pub(crate) use self::print::frame_bound;

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    /// A column of the step's input, by its name without quotes.
    Column(String),
    Integer(i128),
    Double(f64),
    Boolean(bool),
    Null,
    /// The `*` of `count(*)`.
    Star,
    /// An expression of the user's query, or a literal of one of the query's types.
    Bound(Box<Expr>),
    /// SQL text that is printed as it is, such as a name with its qualifier, or a part of a query that samples a live
    /// session.
    Sql(String),
    Call(String, Vec<Self>),
    Arithmetic(Box<Self>, Arithmetic, Box<Self>),
    BitwiseAnd(Box<Self>, Box<Self>),
    Compare(Box<Self>, Comparison, Box<Self>),
    IsNull {
        value: Box<Self>,
        negated: bool,
    },
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    /// A searched `CASE`. Each arm is a condition and its result.
    Case {
        arms: Vec<(Self, Self)>,
        otherwise: Option<Box<Self>>,
    },
    Cast(Box<Self>, DataType),
    /// An element of an array: the array, and the element's index, counted from 0.
    Element(Box<Self>, Box<Self>),
    Window(Box<Self>, Box<WindowSpec>),
}

/// The `OVER` clause of a window function.
#[derive(Debug, Clone, PartialEq)]
pub struct WindowSpec {
    pub partition_by: Vec<Expression>,
    pub order_by: Vec<(Expression, Direction)>,
    pub frame: WindowFrame,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WindowFrame {
    /// No frame is written, so Spark uses the function's default.
    Default,
    /// A `ROWS` frame from the partition's first row to the row at this offset from the current row.
    RowsUpTo(i64),
    WholePartition,
    /// A frame as the user wrote it.
    Written(String),
}

/// The direction of a sort key that is written without `ASC` or `DESC`.
pub const ASCENDING: Direction = Direction { descending: false, nulls_first: true };

pub fn column(name: impl Into<String>) -> Expression {
    Expression::Column(name.into())
}

pub fn columns<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<Expression> {
    names.into_iter().map(column).collect()
}

pub fn sql(text: impl Into<String>) -> Expression {
    Expression::Sql(text.into())
}

pub fn call(function: &str, arguments: impl IntoIterator<Item = Expression>) -> Expression {
    Expression::Call(function.into(), arguments.into_iter().collect())
}

pub fn count_rows() -> Expression {
    call("count", [Expression::Star])
}

pub fn array(elements: impl IntoIterator<Item = impl Into<Expression>>) -> Expression {
    call("array", elements.into_iter().map(Into::into))
}

pub fn pmod(value: Expression, divisor: impl Into<Expression>) -> Expression {
    call("pmod", [value, divisor.into()])
}

pub fn if_else(condition: Expression, then: impl Into<Expression>, otherwise: impl Into<Expression>) -> Expression {
    call("IF", [condition, then.into(), otherwise.into()])
}

/// A generator of one row for each number from `first` to `last`.
pub fn explode_sequence(first: impl Into<Expression>, last: Expression) -> Expression {
    call("explode", [call("sequence", [first.into(), last])])
}

/// The result of the first arm whose condition holds, or else `otherwise`.
pub fn case(arms: impl IntoIterator<Item = (Expression, Expression)>, otherwise: impl Into<Expression>) -> Expression {
    match Vec::from_iter(arms) {
        arms if arms.is_empty() => otherwise.into(),
        arms => Expression::Case { arms, otherwise: Some(Box::new(otherwise.into())) },
    }
}

/// An expression that gives `value` where the condition holds, and NULL elsewhere. Spark does not compute `value` for
/// the other rows.
pub fn only_when(condition: Expression, value: Expression) -> Expression {
    Expression::Case { arms: vec![(condition, value)], otherwise: None }
}

/// The `AND` of the terms, which is true if there are no terms.
pub fn all(terms: impl IntoIterator<Item = Expression>) -> Expression {
    terms.into_iter().reduce(Expression::and).unwrap_or(Expression::Boolean(true))
}

/// The `OR` of the terms, which is false if there are no terms.
pub fn any(terms: impl IntoIterator<Item = Expression>) -> Expression {
    terms.into_iter().reduce(Expression::or).unwrap_or(Expression::Boolean(false))
}

impl Expression {
    pub fn compare(self, comparison: Comparison, other: impl Into<Self>) -> Self {
        Self::Compare(Box::new(self), comparison, Box::new(other.into()))
    }

    pub fn equals(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub fn null_safe_equals(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::NullSafeEqual, other)
    }

    pub fn less_than(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn at_most(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::LessOrEqual, other)
    }

    pub fn greater_than(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Greater, other)
    }

    pub fn is_null(self) -> Self {
        Self::IsNull { value: Box::new(self), negated: false }
    }

    pub fn is_not_null(self) -> Self {
        Self::IsNull { value: Box::new(self), negated: true }
    }

    pub fn and(self, other: Self) -> Self {
        let mut terms = if let Self::And(terms) = self { terms } else { vec![self] };
        terms.push(other);
        Self::And(terms)
    }

    pub fn or(self, other: Self) -> Self {
        let mut terms = if let Self::Or(terms) = self { terms } else { vec![self] };
        terms.push(other);
        Self::Or(terms)
    }

    /// Spark's `div`, which drops the remainder.
    pub fn integral_divide(self, divisor: impl Into<Self>) -> Self {
        Self::Arithmetic(Box::new(self), Arithmetic::IntegralDivide, Box::new(divisor.into()))
    }

    pub fn cast(self, to: &DataType) -> Self {
        Self::Cast(Box::new(self), to.clone())
    }

    pub fn element(self, index: Self) -> Self {
        Self::Element(Box::new(self), Box::new(index))
    }

    pub fn over(self, partition_by: Vec<Self>, order_by: Vec<(Self, Direction)>, frame: WindowFrame) -> Self {
        Self::Window(Box::new(self), Box::new(WindowSpec { partition_by, order_by, frame }))
    }

    /// Whether the expression only reads the column of this name.
    pub fn is_column(&self, name: &str) -> bool {
        match self {
            Self::Column(column) => column == name,
            Self::Bound(bound) => bound.operands.is_empty() && bound.to_string() == quote::name(name),
            _ => false,
        }
    }

    /// The name of the function, if the expression is a call.
    pub fn function_name(&self) -> Option<&str> {
        match self {
            Self::Call(name, _) => Some(name),
            Self::Bound(bound) => bound.as_call().map(|call| &*call.name),
            _ => None,
        }
    }
}

impl From<Expr> for Expression {
    fn from(bound: Expr) -> Self {
        Self::Bound(Box::new(bound))
    }
}

impl From<&Expr> for Expression {
    fn from(bound: &Expr) -> Self {
        bound.clone().into()
    }
}

impl From<&Self> for Expression {
    fn from(expression: &Self) -> Self {
        expression.clone()
    }
}

impl From<bool> for Expression {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

macro_rules! integer_literals {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Expression {
            fn from(value: $integer) -> Self {
                Self::Integer(value as i128)
            }
        }
    )*};
}

integer_literals!(i32, i64, u32, u64, usize);

/// Makes Rust's arithmetic operators build SQL arithmetic. The left operand is an expression, or a reference to an
/// expression.
macro_rules! arithmetic_operators {
    ($($operator_trait:ident $method:ident $operator:ident),*) => {$(
        impl<Right: Into<Expression>> ops::$operator_trait<Right> for Expression {
            type Output = Expression;

            fn $method(self, right: Right) -> Expression {
                Expression::Arithmetic(Box::new(self), Arithmetic::$operator, Box::new(right.into()))
            }
        }

        impl<Right: Into<Expression>> ops::$operator_trait<Right> for &Expression {
            type Output = Expression;

            fn $method(self, right: Right) -> Expression {
                self.clone().$method(right)
            }
        }
    )*};
}

arithmetic_operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder);

impl<Right: Into<Self>> ops::BitAnd<Right> for Expression {
    type Output = Self;

    fn bitand(self, right: Right) -> Self {
        Self::BitwiseAnd(Box::new(self), Box::new(right.into()))
    }
}

impl ops::Not for Expression {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}
