//! Constructors for the expressions that unskew generates, as opposed to those that the user wrote.

use itertools::Itertools;
use unskew_model::value::Value;
use unskew_model::{DataType, KeyValues};

use super::{Comparison, Expr, Op};
use crate::{ColumnId, Dialect, Span, quote};

impl Expr {
    /// Builds an expression that has no source text. `pieces` is the text before, between and after the operands.
    pub(crate) fn from_pieces(op: Op, pieces: Vec<String>, operands: Vec<Self>, data_type: DataType) -> Self {
        Self { op, operands, data_type, span: Span::default(), pieces, is_atom: true }
    }

    fn infix(op: Op, symbol: &str, operands: Vec<Self>, data_type: DataType) -> Self {
        let between = vec![format!(" {symbol} "); operands.len() - 1];
        let pieces = [vec![String::new()], between, vec![String::new()]].concat();
        Self { is_atom: false, ..Self::from_pieces(op, pieces, operands, data_type) }
    }

    pub fn column(column: ColumnId, name: &str, data_type: DataType) -> Self {
        Self::from_pieces(Op::Column(column), vec![quote::name(name)], Vec::new(), data_type)
    }

    /// Builds a reference to a column that is in no plan. The reference can be printed, but not evaluated.
    pub fn outside(name: &str, data_type: DataType) -> Self {
        Self::from_pieces(Op::unmodelled("a column outside the plan"), vec![quote::name(name)], Vec::new(), data_type)
    }

    /// Returns an expression that prints as the user's own text for this one. The result cannot be evaluated, and may
    /// be printed only where that text means the same.
    pub fn verbatim(&self, statement: &str) -> Self {
        let (op, text) = (Op::unmodelled("text that was copied"), self.span.of(statement).to_owned());
        Self { is_atom: self.is_atom, ..Self::from_pieces(op, vec![text], Vec::new(), self.data_type.clone()) }
    }

    pub fn null(data_type: &DataType) -> Self {
        Self::from_pieces(Op::Literal(None), vec!["NULL".into()], Vec::new(), DataType::Void).cast(data_type, false)
    }

    pub fn boolean(value: bool) -> Self {
        Self::from_pieces(Op::Literal(Some(value.to_string())), vec![value.to_string()], Vec::new(), DataType::Boolean)
    }

    pub fn integer(value: i32) -> Self {
        let literal =
            Self::from_pieces(Op::Literal(Some(value.to_string())), vec![value.to_string()], vec![], DataType::Int);
        Self { is_atom: value >= 0, ..literal }
    }

    /// Builds a literal from Spark's text form of a value. Returns `None` if the text is not a value of the type.
    pub fn literal(text: &str, data_type: &DataType, dialect: &Dialect) -> Option<Self> {
        let mut sql = quote::literal(text, data_type)?;
        if dialect.has_raw_strings && sql.contains('\\') {
            sql = format!("CAST(X'{}' AS STRING)", text.bytes().map(|byte| format!("{byte:02x}")).join(""));
        }
        Some(Self::from_pieces(Op::Literal(Some(text.into())), vec![sql], Vec::new(), data_type.clone()))
    }

    pub fn call(name: &str, arguments: Vec<Self>, data_type: DataType) -> Self {
        let mut pieces = vec![", ".to_owned(); arguments.len() + 1];
        pieces[arguments.len()] = ")".into();
        pieces[0] = format!("{name}({}", if arguments.is_empty() { ")" } else { "" });
        Self::from_pieces(Op::function(name, arguments.len()), pieces, arguments, data_type)
    }

    /// Adds `IGNORE NULLS` to a call.
    pub fn ignoring_nulls(mut self) -> Self {
        if let (Op::Call(call), Some(end)) = (&mut self.op, self.pieces.last_mut()) {
            call.ignores_nulls = true;
            end.push_str(" IGNORE NULLS");
        }
        self
    }

    pub fn cast(self, to: &DataType, is_try: bool) -> Self {
        let opening = if is_try { "TRY_CAST(" } else { "CAST(" };
        let pieces = vec![opening.into(), format!(" AS {})", to.to_string().to_uppercase())];
        Self::from_pieces(Op::Cast { to: to.clone(), is_try }, pieces, vec![self], to.clone())
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        let operands = vec![self.into_operand(), other.into_operand()];
        Self::infix(Op::Compare(comparison), comparison.symbol(), operands, DataType::Boolean)
    }

    pub fn null_test(self, negated: bool) -> Self {
        let pieces = vec![String::new(), if negated { " IS NOT NULL" } else { " IS NULL" }.into()];
        let test = Self::from_pieces(Op::IsNull { negated }, pieces, vec![self.into_operand()], DataType::Boolean);
        Self { is_atom: false, ..test }
    }

    /// Joins `terms` with `AND`. With no terms, the result is `true`.
    pub fn all(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::connective(Op::And, "AND", terms).unwrap_or_else(|| Self::boolean(true))
    }

    /// Joins `terms` with `OR`. With no terms, the result is `false`.
    pub fn any(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::connective(Op::Or, "OR", terms).unwrap_or_else(|| Self::boolean(false))
    }

    fn connective(op: Op, word: &str, terms: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut terms = terms.into_iter().collect_vec();
        if terms.len() <= 1 {
            return terms.pop();
        }
        let guarded = |term: Self| if matches!(term.op, Op::And | Op::Or) { term.into_operand() } else { term };
        Some(Self::infix(op, word, terms.into_iter().map(guarded).collect(), DataType::Boolean))
    }

    /// Builds a condition that holds where `key` has one of the `wanted` values, and is never NULL. A value that does
    /// not fit its column can match no row, so it is left out.
    pub fn is_one_of<'a>(key: &[Self], wanted: impl IntoIterator<Item = &'a KeyValues>, dialect: &Dialect) -> Self {
        let has_key = |values: &KeyValues| {
            let tests = key.iter().zip(values).map(|(part, value)| part.has_value(value.as_deref(), dialect));
            Some(Self::all(tests.collect::<Option<Vec<_>>>()?))
        };
        Self::any(wanted.into_iter().filter(|values| values.len() == key.len()).filter_map(has_key))
    }

    /// Like [`Self::is_one_of`], but ignores trailing spaces in strings. Spark pads a `CHAR(n)` column when comparing
    /// it with a literal, but not with a `STRING`. So only a trimmed test gives one answer for all the values that
    /// match.
    pub fn is_one_of_trimmed<'a>(
        key: &[Self],
        wanted: impl IntoIterator<Item = &'a KeyValues>,
        dialect: &Dialect,
    ) -> Self {
        let is_text = |part: &Self| part.data_type == DataType::String;
        let part = |part: &Self| match is_text(part) {
            true => Self::call("rtrim", vec![part.clone()], DataType::String),
            false => part.clone(),
        };
        let value = |(value, part): (&Option<String>, &Self)| {
            value.as_deref().map(|text| if is_text(part) { text.trim_end_matches(' ') } else { text }.to_owned())
        };
        let fitting = wanted.into_iter().filter(|values| values.len() == key.len());
        let trimmed = fitting.map(|values| values.iter().zip(key).map(value).collect()).unique().collect_vec();
        Self::is_one_of(&key.iter().map(part).collect_vec(), &trimmed, dialect)
    }

    fn has_value(&self, text: Option<&str>, dialect: &Dialect) -> Option<Self> {
        let Some(text) = text else { return Some(self.clone().null_test(false)) };
        if !self.data_type.is_floating() {
            return Some(
                self.clone().compare(Comparison::NullSafeEqual, Self::literal(text, &self.data_type, dialect)?),
            );
        }
        // Spark pushes a plain comparison down to Parquet, whose statistics leave out NaN and tell -0.0 from 0.0, so
        // matching rows would be skipped. Spark does not push a function call down, so the column is wrapped in one.
        let number = match Value::parse(text, &self.data_type)? {
            Value::Float(number) => f64::from(number),
            Value::Double(number) => number,
            _ => return None,
        };
        if number.is_nan() {
            return Some(Self::call("isnan", vec![self.clone()], DataType::Boolean));
        }
        let literal = Self::literal(&unskew_model::value::float_text(number), &DataType::Double, dialect)?;
        let hidden = Self::call("nanvl", vec![self.clone(), self.clone()], self.data_type.clone());
        let literal = if self.data_type == DataType::Float { literal.cast(&DataType::Float, false) } else { literal };
        Some(hidden.compare(Comparison::NullSafeEqual, literal))
    }
}
