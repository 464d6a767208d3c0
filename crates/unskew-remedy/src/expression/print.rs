//! Prints an expression as Spark SQL, with the parentheses that keep its structure.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use unskew_model::coercion::Arithmetic;
use unskew_sql::{Op, quote};

use super::{ASCENDING, Expression, WindowFrame, WindowSpec};

/// How tightly an operator binds in Spark's grammar, from the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// The precedence of `AND` and `OR`, and of text whose operator is not known. `AND` binds tighter than `OR`, but
    /// the two share a level so that a mix of them gets parentheses, which are easier to read.
    Connective,
    Not,
    Comparison,
    BitwiseAnd,
    Sum,
    Product,
    Atom,
}

fn syntax(operator: Arithmetic) -> (&'static str, Precedence) {
    match operator {
        Arithmetic::Add => ("+", Precedence::Sum),
        Arithmetic::Subtract => ("-", Precedence::Sum),
        Arithmetic::Multiply => ("*", Precedence::Product),
        Arithmetic::Divide => ("/", Precedence::Product),
        Arithmetic::IntegralDivide => ("div", Precedence::Product),
        Arithmetic::Remainder => ("%", Precedence::Product),
    }
}

impl Expression {
    fn precedence(&self) -> Precedence {
        match self {
            Self::Bound(bound) if bound.is_atom() => Precedence::Atom,
            Self::Bound(bound) if matches!(bound.op, Op::Compare(_) | Op::IsNull { .. }) => Precedence::Comparison,
            Self::Bound(_) | Self::Sql(_) | Self::And(_) | Self::Or(_) => Precedence::Connective,
            Self::Not(_) => Precedence::Not,
            Self::Compare(..) | Self::IsNull { .. } => Precedence::Comparison,
            Self::Arithmetic(_, operator, _) => syntax(*operator).1,
            Self::BitwiseAnd(..) => Precedence::BitwiseAnd,
            _ => Precedence::Atom,
        }
    }

    fn enclosed_if(&self, needs_parentheses: bool) -> impl Display {
        fmt::from_fn(move |f| if needs_parentheses { write!(f, "({self})") } else { self.fmt(f) })
    }

    /// The expression as an operand of an operator with the given precedence.
    fn operand_of(&self, operator: Precedence) -> impl Display {
        self.enclosed_if(self.precedence() <= operator)
    }
}

impl Display for Expression {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut connective = |terms: &[Self], word: &str| {
            write!(f, "{}", terms.iter().map(|term| term.operand_of(Precedence::Connective)).format(word))
        };
        match self {
            Self::And(terms) => connective(terms, " AND "),
            Self::Or(terms) => connective(terms, " OR "),
            Self::Column(name) => f.write_str(&quote::name(name)),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Double(value) => write!(f, "{value}D"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Null => f.write_str("NULL"),
            Self::Star => f.write_str("*"),
            Self::Bound(bound) => write!(f, "{bound}"),
            Self::Sql(text) => f.write_str(text),
            Self::Call(function, arguments) => write!(f, "{function}({})", arguments.iter().format(", ")),
            Self::Arithmetic(left, operator, right) => {
                // Arithmetic groups from the left, so a left operand of the same precedence needs no parentheses.
                let (symbol, precedence) = syntax(*operator);
                let left = left.enclosed_if(left.precedence() < precedence);
                write!(f, "{left} {symbol} {}", right.operand_of(precedence))
            }
            Self::BitwiseAnd(left, right) => {
                write!(f, "{} & {}", left.operand_of(Precedence::BitwiseAnd), right.operand_of(Precedence::BitwiseAnd))
            }
            Self::Compare(left, comparison, right) => {
                let [left, right] = [left, right].map(|side| side.operand_of(Precedence::Comparison));
                write!(f, "{left} {} {right}", comparison.symbol())
            }
            Self::IsNull { value, negated } => {
                write!(f, "{} IS {}NULL", value.operand_of(Precedence::Comparison), if *negated { "NOT " } else { "" })
            }
            Self::Not(value) => write!(f, "NOT {}", value.operand_of(Precedence::Product)),
            Self::Case { arms, otherwise } => {
                f.write_str("CASE")?;
                arms.iter().try_for_each(|(condition, result)| write!(f, " WHEN {condition} THEN {result}"))?;
                otherwise.iter().try_for_each(|result| write!(f, " ELSE {result}"))?;
                f.write_str(" END")
            }
            Self::Cast(value, to) => f.write_str(&quote::cast(&value.to_string(), to)),
            Self::Element(array, index) => write!(f, "{}[{index}]", array.operand_of(Precedence::Product)),
            Self::Window(function, window) => write!(f, "{function} OVER ({window})"),
        }
    }
}

impl Display for WindowSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sort_keys = self.order_by.iter().map(|(value, direction)| match *direction {
            ASCENDING => value.to_string(),
            _ => format!("{value} {direction}"),
        });
        let clauses = [
            (!self.partition_by.is_empty()).then(|| format!("PARTITION BY {}", self.partition_by.iter().format(", "))),
            (!self.order_by.is_empty()).then(|| format!("ORDER BY {}", sort_keys.format(", "))),
            (self.frame != WindowFrame::Default).then(|| self.frame.to_string()),
        ];
        write!(f, "{}", clauses.iter().flatten().format(" "))
    }
}

impl Display for WindowFrame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => Ok(()),
            Self::RowsUpTo(last) => write!(f, "ROWS BETWEEN UNBOUNDED PRECEDING AND {}", frame_bound(*last)),
            Self::WholePartition => f.write_str("ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"),
            Self::Written(text) => f.write_str(text),
        }
    }
}

/// SQL for the end of a frame that lies at `offset` from the current row.
pub(crate) fn frame_bound(offset: i64) -> String {
    match offset {
        0 => "CURRENT ROW".into(),
        ..0 => format!("{} PRECEDING", offset.unsigned_abs()),
        _ => format!("{offset} FOLLOWING"),
    }
}

/// An expression goes to Python as SQL, which PySpark's `expr` takes.
impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::Sql)
    }
}

#[cfg(test)]
mod tests {
    use unskew_model::DataType;
    use unskew_sql::Expr;

    use crate::expression::{Expression, column, sql};

    #[test]
    fn parentheses_keep_the_tree() {
        let [a, b, c] = ["a", "b", "c"].map(column);
        let flag = |name: &str| Expr::outside(name, DataType::Boolean);
        let either = Expression::from(Expr::any([flag("x"), flag("y")]));
        for (expression, text) in [
            (&a - &b - &c, "a - b - c"),
            (&a - (&b - &c), "a - (b - c)"),
            (&a / (&b * &c), "a / (b * c)"),
            ((&a + &b).integral_divide(-1), "(a + b) div -1"),
            (&a + (b.clone() & &c), "a + (b & c)"),
            (a.clone().equals(&b).is_null(), "(a = b) IS NULL"),
            (a.clone().equals(b.clone().is_null()), "a = (b IS NULL)"),
            ((!a.clone()).equals(&b), "(NOT a) = b"),
            (!a.clone().and(b.clone()), "NOT (a AND b)"),
            (a.clone().or(b).and(c.clone()), "(a OR b) AND c"),
            (either.and(c.clone()), "(x OR y) AND c"),
            (sql("x OR y").and(c), "(x OR y) AND c"),
            (column("select").element(a + 1), "`select`[a + 1]"),
        ] {
            assert_eq!(expression.to_string(), text);
        }
    }
}
