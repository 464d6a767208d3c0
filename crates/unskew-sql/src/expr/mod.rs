//! A typed expression, which remembers how it was written.
//!
//! Each node keeps the text between its operands, so printing one copies the user's own literals and keywords. Only
//! the names of columns are ours to change:
//!
//! ```text
//! upper( l.city ) || "x""y"      prints as     upper( city ) || "x""y"
//! ```

mod build;
mod op;

use std::fmt;
use std::hash::{Hash, Hasher};

use itertools::Itertools;
use unskew_model::DataType;

use crate::functions::Kind;
use crate::quote::is_word_character;
use crate::{ColumnId, Span, quote};

pub use self::op::{Call, Comparison, Direction, Op, Pattern, Subquery, SubqueryForm, WindowOp};
pub use crate::interval::Interval;

#[derive(Debug, Clone)]
pub struct Expr {
    pub op: Op,
    pub operands: Vec<Expr>,
    pub data_type: DataType,
    /// Where the expression is written in the statement. The span is empty for a generated expression.
    pub span: Span,
    /// The text before, between and after the operands.
    pieces: Vec<String>,
    /// Whether the expression can be an operand without parentheses.
    is_atom: bool,
}

impl Expr {
    /// Builds an expression from `span` of the statement's `text`. The operands must lie within the span, in order.
    pub(crate) fn from_source(op: Op, operands: Vec<Self>, span: Span, is_atom: bool, text: &str) -> Self {
        let starts = operands.iter().map(|operand| operand.span.start).chain([span.end]);
        let ends = [span.start].into_iter().chain(operands.iter().map(|operand| operand.span.end));
        // The columns of a star all have the star's span, so there is no text between them and a comma is used.
        let piece = |(from, to): (usize, usize)| text.get(from..to).unwrap_or(", ").to_owned();
        let pieces = ends.zip(starts).map(piece).collect();
        Self { op, operands, data_type: DataType::Unknown, span, pieces, is_atom }
    }

    pub(crate) fn at(self, span: Span) -> Self {
        Self { span, ..self }
    }

    /// Whether the expression can be an operand without parentheses.
    pub fn is_atom(&self) -> bool {
        self.is_atom
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(column) = self.op { Some(column) } else { None }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Op::Call(call) = &self.op { Some(call) } else { None }
    }

    pub fn is_call_of(&self, kind: Kind) -> bool {
        self.as_call().is_some_and(|call| call.is(kind))
    }

    /// A call's arguments, without the condition of its `FILTER`.
    pub fn arguments(&self) -> &[Self] {
        &self.operands[..self.as_call().map_or(0, |call| call.arguments)]
    }

    pub fn as_literal(&self) -> Option<&str> {
        if let Op::Literal(text) = &self.op { text.as_deref() } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        self.as_literal().filter(|_| self.data_type.is_integer())?.parse().ok()
    }

    /// The name that a column reference prints, without quotes. `None` if the expression is not a column.
    pub fn column_name(&self) -> Option<String> {
        self.as_column().map(|_| quote::unquoted(&self.pieces[0]))
    }

    /// This expression and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.operands.iter().rev());
            Some(next)
        })
    }

    /// The columns that the expression reads, repeated once for each reference.
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.walk().filter_map(Self::as_column)
    }

    pub fn subqueries(&self) -> impl Iterator<Item = &Subquery> {
        self.walk().filter_map(|part| if let Op::Subquery(subquery) = &part.op { Some(&**subquery) } else { None })
    }

    /// The terms of a chain of `AND`, or else the expression itself.
    pub fn conjuncts(&self) -> Vec<&Self> {
        if self.op == Op::And { self.operands.iter().flat_map(Self::conjuncts).collect() } else { vec![self] }
    }

    /// The equalities that every branch of an `OR` has, which Spark's optimiser factors out of the `OR`.
    pub fn shared_equalities(&self) -> Vec<&Self> {
        let (Op::Or, [first, rest @ ..]) = (&self.op, &self.operands[..]) else { return Vec::new() };
        let is_same = |a: &Self, b: &Self| a.op == b.op && (a == b || a.operands.iter().eq(b.operands.iter().rev()));
        let is_shared = |term: &&Self| {
            rest.iter().all(|branch| branch.implied_terms().iter().any(|branch_term| is_same(term, branch_term)))
        };
        let equalities = first.implied_terms().into_iter().filter(|term| term.as_equality().is_some());
        equalities.filter(|term| !term.is_volatile() && term.subqueries().next().is_none()).filter(is_shared).collect()
    }

    /// The expression's conjuncts, each preceded by its [`Self::shared_equalities`].
    pub fn implied_terms(&self) -> Vec<&Self> {
        self.conjuncts().into_iter().flat_map(|term| term.shared_equalities().into_iter().chain([term])).collect()
    }

    /// The two sides of an equality, and whether it is null-safe.
    pub fn as_equality(&self) -> Option<([&Self; 2], bool)> {
        match (&self.op, &self.operands[..]) {
            (Op::Compare(Comparison::Equal), [a, b]) => Some(([a, b], false)),
            (Op::Compare(Comparison::NullSafeEqual), [a, b]) => Some(([a, b], true)),
            _ => None,
        }
    }

    /// Replaces the outermost subexpressions for which `replacement` returns an expression.
    pub fn replace(&mut self, replacement: &mut dyn FnMut(&Self) -> Option<Self>) {
        match replacement(self) {
            Some(new) => *self = Self { span: self.span, ..new.into_operand() },
            None => self.operands.iter_mut().for_each(|operand| operand.replace(replacement)),
        }
    }

    /// Returns a copy in which each column is replaced by the expression that `value_of` returns for it, if any.
    pub fn substituted(&self, mut value_of: impl FnMut(ColumnId) -> Option<Self>) -> Self {
        let mut copy = self.clone();
        copy.replace(&mut |part| value_of(part.as_column()?));
        copy
    }

    /// Returns a copy that prints each column under the name that `name_of` gives.
    pub fn renamed(&self, name_of: impl Fn(ColumnId) -> String) -> Self {
        let mut copy = self.clone();
        copy.replace(&mut |part| {
            let column = part.as_column()?;
            Some(Self::column(column, &name_of(column), part.data_type.clone()))
        });
        copy
    }

    /// Puts the expression in parentheses, if it needs them to be an operand.
    pub fn into_operand(mut self) -> Self {
        if !self.is_atom {
            self.pieces[0].insert(0, '(');
            self.pieces.last_mut().into_iter().for_each(|last| last.push(')'));
        }
        Self { is_atom: true, ..self }
    }

    pub fn operand(&self) -> Self {
        self.clone().into_operand()
    }

    /// Prints the expression as SQL. `special` may supply the text of any subexpression, such as a subquery.
    pub fn print_with(&self, special: &dyn Fn(&Self) -> Option<String>) -> String {
        let mut text = String::new();
        self.print(&mut text, special);
        text
    }

    fn print(&self, text: &mut String, special: &dyn Fn(&Self) -> Option<String>) {
        if let Some(special_text) = special(self) {
            return append(text, &special_text);
        }
        for (at, piece) in self.pieces.iter().enumerate() {
            append(text, piece);
            if let Some(operand) = self.operands.get(at).filter(|_| at + 1 < self.pieces.len()) {
                operand.print(text, special);
            }
        }
    }

    /// The text that equality must compare, for syntax that the operator and the operands do not capture.
    fn distinguishing_text(&self) -> &[String] {
        match &self.op {
            Op::Unmodelled(_) | Op::Call(Call { has_other_syntax: true, .. }) => &self.pieces,
            _ => &[],
        }
    }
}

/// Appends `more` to SQL text, with a space where two tokens would otherwise run together.
pub fn append(text: &mut String, more: &str) {
    let joins = |character: char| is_word_character(character) || character == '`';
    if text.ends_with(joins) && more.starts_with(joins) {
        text.push(' ');
    }
    text.push_str(more);
}

/// Two expressions are equal when they compute the same, however they are spelled.
impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op
            && self.data_type == other.data_type
            && self.distinguishing_text() == other.distinguishing_text()
            && self.operands == other.operands
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The first few nodes tell most expressions apart, and the limit keeps hashing every subexpression linear.
        self.walk().take(8).for_each(|part| part.op.hash(state));
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.print_with(&|_| None))
    }
}

/// Prints expressions as a comma-separated list.
pub fn list<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> String {
    expressions.into_iter().join(", ")
}
