//! Translates a logged expression to SQL.
//!
//! The log prints literals without quotes, so each literal takes its type from what it is compared with. A literal that
//! looks like syntax makes the text unreadable, and then the translation stops rather than guess.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::quote;

use super::literal::{interval, is_surely_text, literal, type_doubt};
use super::sql_value::SqlValue;
use super::{Doubt, Traced, TracedColumn};
use crate::plan_text::{attribute, attributes_in, enclosed, is_compiled, split};

/// The deepest nesting that is translated, so that a log cannot overflow the stack.
const MAX_DEPTH: usize = 400;
/// The longest SQL for one expression. Columns are written out where they are used, so the text could grow
/// exponentially.
const MAX_SQL_BYTES: usize = 100_000;
const COMPARISONS: [&str; 6] = ["<=>", "=", "<=", ">=", "<", ">"];
const ARITHMETIC: [&str; 9] = ["+", "-", "*", "/", "%", "div", "&", "|", "^"];

pub(super) fn translate(text: &str, columns: &[TracedColumn]) -> Traced<SqlValue> {
    translate_as(text, columns, None)
}

/// Translates an expression. A bare literal takes the `expected` type.
pub(super) fn translate_as(text: &str, columns: &[TracedColumn], expected: Option<&DataType>) -> Traced<SqlValue> {
    let value = Translator { columns, depth: 0 }.expression(text, expected)?;
    Ok(as_results(vec![value], &[text]).swap_remove(0))
}

/// Translates expressions that share a type. See [`Translator::alike`].
pub(super) fn translate_alike(
    texts: &[&str],
    columns: &[TracedColumn],
    fallback: Option<&DataType>,
) -> Traced<Vec<SqlValue>> {
    Translator { columns, depth: 0 }.alike(texts, fallback)
}

/// Settles the literals among values of which any may become a result, such as the branches of a `CASE`. Those literals
/// decide the result's type, so each gets a suffix or a doubt where its type is not plain.
pub fn as_results(values: Vec<SqlValue>, texts: &[&str]) -> Vec<SqlValue> {
    let are_literals = texts.iter().all(|text| is_literal(text));
    let settled = |(mut value, text): (SqlValue, &&str)| match &value.data_type {
        _ if !is_literal(text) => value,
        None => value.with_doubt(type_doubt(text)),
        Some(DataType::String) if value.sql == "NULL" && texts.len() > 1 => value.with_doubt(Doubt::NullOrWord),
        Some(DataType::BigInt) if are_literals && text.parse::<i64>().is_ok() => {
            value.sql.push('L');
            value
        }
        Some(_) => value,
    };
    values.into_iter().zip(texts).map(settled).collect()
}

pub fn is_literal(text: &str) -> bool {
    let has_attribute = text.split('#').skip(1).any(|id| id.starts_with(|c: char| c.is_ascii_digit()));
    !has_attribute && !text.starts_with("count(")
}

pub fn unreadable(text: &str) -> String {
    let columns = attributes_in(text).map(|(name, _)| name).unique().take(3).join(", ");
    match () {
        _ if text.contains("ubquery#") => "a subquery".into(),
        _ if is_compiled(text) => "a Scala or Java function".into(),
        _ if columns.is_empty() => "an expression that the log does not show plainly".into(),
        _ => format!("an expression of {columns} that the log does not show plainly"),
    }
}

#[derive(Clone, Copy)]
pub struct Translator<'a> {
    columns: &'a [TracedColumn],
    depth: usize,
}

impl Translator<'_> {
    /// Translates expressions that share a type, any of which may be NULL. Literals take the type of the first
    /// expression that has one, or else `fallback`.
    pub fn alike(self, texts: &[&str], fallback: Option<&DataType>) -> Traced<Vec<SqlValue>> {
        // One literal that can only be a string makes all the literals strings.
        let is_text = |text: &&str| is_literal(text) && is_surely_text(text);
        let are_texts = fallback.is_none() && texts.iter().any(is_text);
        let values = self.of_one_type(texts, fallback.or(are_texts.then_some(&DataType::String)), Self::expression)?;
        Ok(as_results(values, texts))
    }

    /// As [`Self::alike`], for the operands of a comparison or a call. See [`Self::operand`].
    pub fn operands(self, texts: &[&str], fallback: Option<&DataType>) -> Traced<Vec<SqlValue>> {
        self.of_one_type(texts, fallback, Self::operand)
    }

    fn of_one_type(
        self,
        texts: &[&str],
        fallback: Option<&DataType>,
        read_literal: fn(Self, &str, Option<&DataType>) -> Traced<SqlValue>,
    ) -> Traced<Vec<SqlValue>> {
        let known = |text: &&str| (!is_literal(text)).then(|| self.expression(text, None)).transpose();
        let known: Vec<Option<SqlValue>> = texts.iter().map(known).try_collect()?;
        let data_type = known.iter().flatten().find_map(|value| value.data_type.clone()).or(fallback.cloned());
        let value = |(known, text): (Option<SqlValue>, &&str)| {
            known.map_or_else(|| read_literal(self, text, data_type.as_ref()), Ok)
        };
        known.into_iter().zip(texts).map(value).collect()
    }

    /// Translates an operand of a comparison or a call. Spark folds those away if they have NULL in them, so where a
    /// string is expected `null` is the word.
    pub fn operand(self, text: &str, expected: Option<&DataType>) -> Traced<SqlValue> {
        match (text, expected) {
            ("null", Some(DataType::String)) => Ok(SqlValue::new(quote::string(text), DataType::String)),
            _ => self.expression(text, expected),
        }
    }

    pub fn expression(self, text: &str, expected: Option<&DataType>) -> Traced<SqlValue> {
        if self.depth > MAX_DEPTH {
            return Err("an expression that is nested too deeply".into());
        }
        let value = Self { depth: self.depth + 1, ..self }.of_any_form(text, expected)?;
        if value.sql.len() > MAX_SQL_BYTES { Err("an expression that is too long".into()) } else { Ok(value) }
    }

    fn of_any_form(self, text: &str, expected: Option<&DataType>) -> Traced<SqlValue> {
        if let Some((name, id)) = attribute(text)
            && let Some(column) =
                self.columns.iter().find(|column| column.id == id && column.name.eq_ignore_ascii_case(name))
        {
            // The only type that a log shows for an attribute is BIGINT, by an `L` after the id.
            let shown = text.ends_with('L').then_some(DataType::BigInt);
            return column.value.clone().map(|value| SqlValue { data_type: value.data_type.or(shown), ..value });
        }
        if is_literal(text) {
            return if is_compiled(text) { Err(unreadable(text)) } else { literal(text, expected) };
        }
        if let Some(operand) = text.strip_prefix("NOT ") {
            return Ok(SqlValue::new(format!("(NOT {})", self.expression(operand, None)?.sql), DataType::Boolean));
        }
        if text.starts_with("if (") {
            return self.conditional(text, expected);
        }
        for word in [" IN ", " INSET ", " LIKE "] {
            if let [subject, rest] = split(text, word)[..] {
                return self.in_or_like(subject, word, rest);
            }
        }
        if let Some(body) = text.strip_prefix("CASE WHEN ").and_then(|rest| rest.strip_suffix(" END")) {
            return self.case(body, expected);
        }
        let call = text.split_once('(').zip(enclosed(text, '(')).map(|((name, _), inner)| (name, inner));
        match call.filter(|(name, inner)| name.len() + inner.len() + 2 == text.len()) {
            Some(("", inner)) => self.operation(inner),
            Some((name, inner)) if name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                self.call(&name.to_lowercase(), inner)
            }
            _ => self.without_brackets(text),
        }
    }

    /// Translates `if (test) a else b`, in which `a` may be another `if`.
    fn conditional(self, text: &str, expected: Option<&DataType>) -> Traced<SqlValue> {
        let test = enclosed(text, '(').ok_or_else(|| unreadable(text))?;
        let branches = text.get("if () ".len() + test.len()..).unwrap_or_default();
        let (mut open, mut length) = (1, 0);
        for part in split(branches, " else ") {
            open += split(part, "if ").iter().skip(1).filter(|rest| rest.starts_with('(')).count();
            (open, length) = (open - 1, length + part.len() + " else ".len());
            if open == 0 {
                break;
            }
        }
        // A further `else` must belong to a further `if`. Otherwise some `else` is part of a literal.
        let is_plain = |branch: &&str| branch.starts_with("if (") || split(branch, " else ").len() == 1;
        let otherwise = branches.get(length..).filter(is_plain).ok_or_else(|| unreadable(text))?;
        let values = self.alike(&[&branches[..length - " else ".len()], otherwise], expected)?;
        // In `if (t) a else b IN (c)`, the IN may apply to the whole `if`, so branches of which only one is Boolean are
        // refused.
        if values.iter().filter_map(|value| Some(value.data_type.as_ref()? == &DataType::Boolean)).unique().count() > 1
        {
            return Err(unreadable(text));
        }
        let sql = format!("IF({}, {}, {})", self.expression(test, None)?.sql, values[0].sql, values[1].sql);
        Ok(SqlValue::new(sql, values.iter().find_map(|value| value.data_type.clone())))
    }

    fn case(self, body: &str, expected: Option<&DataType>) -> Traced<SqlValue> {
        let parts = split(body, " ELSE ");
        let arm = |arm| split(arm, " THEN ").into_iter().collect_tuple().ok_or_else(|| unreadable(body));
        let arms: Vec<(&str, &str)> = split(parts[0], " WHEN ").into_iter().map(arm).try_collect()?;
        let results = self.alike(&arms.iter().map(|arm| arm.1).chain(parts.get(1).copied()).collect_vec(), expected)?;
        let tests: Vec<SqlValue> = arms.iter().map(|arm| self.expression(arm.0, None)).try_collect()?;
        let otherwise = results.get(arms.len()).map_or(String::new(), |result| format!(" ELSE {}", result.sql));
        let arms = tests.iter().zip(&results).map(|(test, result)| format!("WHEN {} THEN {}", test.sql, result.sql));
        Ok(SqlValue::new(format!("CASE {}{otherwise} END", arms.format(" ")), results[0].data_type.clone()))
    }

    fn in_or_like(self, subject: &str, word: &str, rest: &str) -> Traced<SqlValue> {
        let escape =
            rest.strip_suffix('\'').and_then(|rest| rest.rsplit_once(" ESCAPE '")).filter(|_| word == " LIKE ");
        let (rest, escape) = escape
            .map_or((rest, String::new()), |(pattern, escape)| (pattern, format!(" ESCAPE {}", quote::string(escape))));
        let items = match word {
            " IN " if rest.starts_with('(') => split(enclosed(rest, '(').ok_or_else(|| unreadable(subject))?, ","),
            " IN " => return Err(unreadable(rest)),
            " INSET " => split(rest, ", "),
            _ => vec![rest],
        };
        // Spark turns an IN list of one value into an equality, so two pieces must be two values.
        let may_be_fewer = items.len() > 2;
        let values = self.operands(&[vec![subject], items].concat(), Some(&DataType::String))?;
        let doubt = (may_be_fewer && values[0].data_type == Some(DataType::String)).then_some(Doubt::Commas);
        let (subject, list) = (&values[0].sql, values[1..].iter().map(|value| &value.sql).join(", "));
        let sql = if word == " LIKE " {
            format!("({subject} LIKE {list}{escape})")
        } else {
            format!("({subject} IN ({list}))")
        };
        Ok(SqlValue::new(sql, DataType::Boolean).with_doubt(doubt))
    }

    fn operation(self, inner: &str) -> Traced<SqlValue> {
        let operators = ["OR", "AND"].iter().chain(&COMPARISONS).chain(&ARITHMETIC);
        let mut splits = operators.map(|operator| (*operator, split(inner, &format!(" {operator} "))));
        let (operator, operands) = splits.find(|(_, parts)| parts.len() == 2).ok_or_else(|| unreadable(inner))?;
        // A string literal is cast to whatever it is compared with.
        let mut values = self.operands(&operands, COMPARISONS.contains(&operator).then_some(&DataType::String))?;
        // A decimal literal has just the digits that it shows, and those decide the result's precision and scale.
        for (value, text) in values.iter_mut().zip(&operands).filter(|(_, text)| text.parse::<f64>().is_ok()) {
            if ARITHMETIC.contains(&operator) && matches!(value.data_type, Some(DataType::Decimal(..))) {
                value.sql = format!("{text}BD");
            }
        }
        let data_type = match operator {
            "/" => None,
            "div" => Some(DataType::BigInt),
            _ if ARITHMETIC.contains(&operator) => values[0].data_type.clone(),
            _ => Some(DataType::Boolean),
        };
        let is_constant = |at: usize| operands[at].parse::<f64>().is_ok_and(|number| number != 0.0 && number != -1.0);
        let is_floating = values.iter().any(|value| value.data_type.as_ref().is_some_and(DataType::is_floating));
        let are_small = values.iter().all(|value| value.is_small);
        let doubt = match operator {
            "/" | "%" if !is_constant(1) => Some(Doubt::Lenient),
            "+" | "-" | "*" if is_floating => None,
            // Outside ANSI mode, a decimal that overflows is NULL either way.
            "+" | "-" | "*" if matches!(data_type, Some(DataType::Decimal(..))) => {
                values.iter().any(|value| is_wide(value.data_type.as_ref())).then_some(Doubt::Lenient)
            }
            "+" | "-" if are_small => None,
            "*" if are_small && data_type == Some(DataType::BigInt) && (is_constant(0) || is_constant(1)) => None,
            "+" | "-" | "*" => Some(Doubt::Overflow),
            _ => None,
        };
        let is_small = (are_small && operator != "*") || (operator == "%" && values[1].is_small);
        let sql = format!("({} {operator} {})", values[0].sql, values[1].sql);
        Ok(SqlValue::new(sql, data_type).small_if(is_small).with_doubt(doubt))
    }

    /// Translates the forms that Spark prints without enclosing brackets: a date or timestamp plus an interval, a
    /// negation, a collection's element, or a struct's field.
    fn without_brackets(self, text: &str) -> Traced<SqlValue> {
        if let Some((moment, sign, span)) = shifted_moment(text) {
            let moment = self.expression(moment, None)?;
            return Ok(SqlValue::new(format!("({} {sign} {span})", moment.sql), moment.data_type));
        }
        if let Some(operand) = text.strip_prefix('-') {
            return self
                .expression(operand, None)
                .map(|value| SqlValue::new(format!("(- {})", value.sql), value.data_type));
        }
        if let Some((parent, index)) = text.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
            let parent = self.expression(parent, None)?;
            let (key, element) = parts_of(&parent);
            let doubt = (!matches!(parent.data_type, Some(DataType::Map(..)))).then_some(Doubt::Lenient);
            let sql = format!("{}[{}]", parent.sql, self.expression(index, key.as_ref())?.sql);
            return Ok(SqlValue::new(sql, element).with_doubt(doubt));
        }
        let split = text.rsplit_once('.').filter(|(_, field)| !field.contains(['#', ' ', ')']));
        let (parent, field) = split.ok_or_else(|| unreadable(text))?;
        let parent = self.expression(parent, None)?;
        let fields = if let Some(DataType::Struct(fields)) = &parent.data_type { &fields[..] } else { &[] };
        let data_type =
            fields.iter().find(|candidate| candidate.name == field).map(|candidate| candidate.data_type.clone());
        Ok(SqlValue::new(format!("{}.{}", parent.sql, quote::name(field)), data_type))
    }
}

/// Splits a date or timestamp plus or minus an interval into its operand, sign and interval.
pub fn shifted_moment(text: &str) -> Option<(&str, char, &str)> {
    ['+', '-'].into_iter().find_map(|sign| {
        let (moment, span) = text.rsplit_once(&format!(" {sign} "))?;
        interval(span).map(|_| (moment, sign, span))
    })
}

/// Whether a product of two decimals of this type may have more digits than Spark keeps.
fn is_wide(data_type: Option<&DataType>) -> bool {
    !matches!(data_type, Some(DataType::Decimal(..=18, _)))
}

/// The types of a collection's keys and of its elements.
pub fn parts_of(collection: &SqlValue) -> (Option<DataType>, Option<DataType>) {
    match collection.data_type.clone() {
        Some(DataType::Array(element)) => (Some(DataType::Int), Some(*element)),
        Some(DataType::Map(key, value)) => (Some(*key), Some(*value)),
        _ => (None, None),
    }
}
