//! A logged expression as SQL.
//!
//! The log prints literals without quotes, so each takes its type from what it is compared with. A literal that looks
//! like syntax makes the text unreadable, and then we stop rather than guess.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::functions::{self, Determinism, Kind};
use unskew_sql::quote;

use super::{Column, Traced};
use crate::plan::{attribute, enclosed, readable, split};

const MAX_DEPTH: usize = 400;
const MAX_SQL_BYTES: usize = 100_000;
const OPERATORS: [&str; 14] = ["OR", "AND", "<=>", "=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "div"];

#[derive(Debug, Clone)]
pub struct Value {
    pub sql: String,
    pub data_type: Option<DataType>,
}

fn value(sql: String, data_type: impl Into<Option<DataType>>) -> Traced<Value> {
    if sql.len() > MAX_SQL_BYTES {
        Err("an expression that is too long".into())
    } else {
        Ok(Value { sql, data_type: data_type.into() })
    }
}

fn listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

fn is_aggregate(name: &str) -> bool {
    functions::find(name).is_some_and(|function| function.kind == Kind::Aggregate)
}

/// Running it again gives what the job got, but for the last bits of a sum.
fn is_repeatable(name: &str) -> bool {
    let is_stable = |function: &functions::Function| {
        matches!(function.determinism, Determinism::Deterministic | Determinism::FloatSum)
    };
    functions::find(name)
        .is_some_and(|function| is_stable(function) && matches!(function.kind, Kind::Scalar | Kind::Aggregate))
}

pub fn translate(text: &str, columns: &[Column]) -> Traced<Value> {
    translate_as(text, columns, None)
}

/// A bare literal takes the expected type.
pub fn translate_as(text: &str, columns: &[Column], expected: Option<&DataType>) -> Traced<Value> {
    Translator { columns, depth: 0 }.expression(text, expected)
}

#[derive(Clone, Copy)]
struct Translator<'a> {
    columns: &'a [Column],
    depth: usize,
}

fn literal(text: &str, data_type: Option<&DataType>) -> Traced<Value> {
    // A plan that is not yet optimised still casts its literals.
    let cast = text.strip_prefix("cast(").and_then(|rest| rest.strip_suffix(')')?.rsplit_once(" as "));
    if let Some((operand, to)) =
        cast.filter(|(operand, _)| !operand.starts_with("cast(") && data_type != Some(&DataType::String))
    {
        let to = Some(DataType::parse(to)).filter(DataType::is_atomic).ok_or_else(|| format!("a cast to {to}"))?;
        return value(quote::cast(&literal(operand, None)?.sql, &to), to);
    }
    let is_number = text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit());
    let sql = match data_type {
        _ if text == "null" => Some("NULL".into()),
        // Timestamps print in the session's zone, or as microseconds inside a set.
        Some(DataType::Timestamp) if is_number => Some(format!("timestamp_micros({text})")),
        Some(DataType::Timestamp) => Some(quote::cast(&quote::string(text), &DataType::Timestamp)),
        Some(DataType::Date) if is_number => Some(format!("date_add(DATE '1970-01-01', {text})")),
        Some(DataType::Binary) => quote::literal(text.trim_start_matches("0x"), &DataType::Binary),
        Some(known) => quote::literal(text, known),
        None if is_number || text == "true" || text == "false" => Some(text.into()),
        None => Some(quote::string(text)),
    };
    value(sql.ok_or_else(|| format!("the literal {text}"))?, data_type.cloned())
}

impl Translator<'_> {
    /// Literals take the type of the first operand that has one, or else `fallback`.
    fn alike(self, texts: &[&str], fallback: Option<&DataType>) -> Traced<Vec<Value>> {
        let known: Vec<Option<Value>> = texts
            .iter()
            .map(|text| text.contains('#').then(|| self.expression(text, None)).transpose())
            .try_collect()?;
        let data_type = known.iter().flatten().find_map(|value| value.data_type.clone()).or(fallback.cloned());
        known
            .into_iter()
            .zip(texts)
            .map(|(known, text)| known.map_or_else(|| literal(text, data_type.as_ref()), Ok))
            .collect()
    }

    fn expression(self, text: &str, expected: Option<&DataType>) -> Traced<Value> {
        let (this, unreadable) =
            (Self { depth: self.depth + 1, ..self }, || format!("the expression {}", readable(text)));
        if self.depth > MAX_DEPTH {
            return Err("an expression that is nested too deeply".into());
        }
        if let Some((name, id)) = attribute(text) {
            if let Some(column) =
                self.columns.iter().find(|column| column.id == id && column.name.eq_ignore_ascii_case(name))
            {
                return column.value.clone();
            }
            // An aggregate's result is named after its call.
            if name.ends_with(')') && is_aggregate(name.split('(').next().unwrap_or_default()) {
                return this.expression(name, None);
            }
        }
        if !text.contains('#') && !text.starts_with("count(") {
            return literal(text, expected);
        }
        if let Some(operand) = text.strip_prefix("NOT ") {
            return value(format!("(NOT {})", this.expression(operand, None)?.sql), DataType::Boolean);
        }
        if let Some(body) = text.strip_prefix("CASE WHEN ").and_then(|rest| rest.strip_suffix(" END")) {
            let parts = split(body, " ELSE ");
            let arms: Vec<(&str, &str)> = split(parts[0], " WHEN ")
                .into_iter()
                .map(|arm| split(arm, " THEN ").into_iter().collect_tuple().ok_or_else(unreadable))
                .try_collect()?;
            let results =
                this.alike(&arms.iter().map(|arm| arm.1).chain(parts.get(1).copied()).collect_vec(), expected)?;
            let tests: Vec<Value> = arms.iter().map(|arm| this.expression(arm.0, None)).try_collect()?;
            let otherwise = results.get(arms.len()).map_or(String::new(), |result| format!(" ELSE {}", result.sql));
            let arms = tests
                .iter()
                .zip(&results)
                .map(|(test, result)| format!("WHEN {} THEN {}", test.sql, result.sql))
                .join(" ");
            return value(format!("CASE {arms}{otherwise} END"), results[0].data_type.clone());
        }
        for (word, separator) in [(" IN ", ","), (" INSET ", ", "), (" LIKE ", "\0")] {
            if let [subject, rest] = split(text, word)[..] {
                let items = if word == " IN " { enclosed(rest, '(').ok_or_else(unreadable)? } else { rest };
                let values = this.alike(&[vec![subject], split(items, separator)].concat(), Some(&DataType::String))?;
                let list = values[1..].iter().map(|value| &value.sql).join(", ");
                return value(
                    if word == " LIKE " {
                        format!("({} LIKE {list})", values[0].sql)
                    } else {
                        format!("({} IN ({list}))", values[0].sql)
                    },
                    DataType::Boolean,
                );
            }
        }
        let (name, inner) = text
            .split_once('(')
            .zip(enclosed(text, '('))
            .map(|((name, _), inner)| (name, inner))
            .filter(|(name, inner)| name.len() + inner.len() + 2 == text.len())
            .unwrap_or((text, ""));
        if name.is_empty() {
            let (operator, operands) = OPERATORS
                .iter()
                .map(|operator| (operator, split(inner, &format!(" {operator} "))))
                .find(|(_, parts)| parts.len() == 2)
                .ok_or_else(unreadable)?;
            let compares = OPERATORS[..8].contains(operator);
            // A string literal is cast to whatever it is compared with.
            let values = this.alike(&operands, compares.then_some(&DataType::String))?;
            return value(
                format!("({} {operator} {})", values[0].sql, values[1].sql),
                if compares {
                    Some(DataType::Boolean)
                } else {
                    values[0].data_type.clone().filter(|_| *operator != "/")
                },
            );
        }
        if name == text {
            let (parent, field) =
                text.rsplit_once('.').filter(|(_, field)| !field.contains(['#', ' ', ')'])).ok_or_else(unreadable)?;
            let parent = this.expression(parent, None)?;
            let fields = if let Some(DataType::Struct(fields)) = &parent.data_type { &fields[..] } else { &[] };
            return value(
                format!("{}.{}", parent.sql, quote::name(field)),
                fields.iter().find(|own| own.name == field).map(|own| own.data_type.clone()),
            );
        }
        this.call(&name.to_lowercase(), inner)
    }

    fn call(self, name: &str, inner: &str) -> Traced<Value> {
        let mut arguments = split(inner, ", ");
        // Spark prints a function's internal options among its arguments.
        arguments.retain(|text| !(text.starts_with("Some(") || listed("None LEGACY ANSI TRY", text)));
        let print = |values: &[Value]| format!("{name}({})", values.iter().map(|value| &value.sql).join(", "));
        match name {
            "cast" | "ansi_cast" | "try_cast" if let [operand, to] = split(inner, " as ")[..] => {
                let to =
                    Some(DataType::parse(to)).filter(DataType::is_atomic).ok_or_else(|| format!("a cast to {to}"))?;
                value(
                    format!(
                        "{}{}",
                        if name == "try_cast" { "TRY_" } else { "" },
                        quote::cast(&self.expression(operand, None)?.sql, &to)
                    ),
                    to,
                )
            }
            "knownfloatingpointnormalized" | "normalizenanandzero" | "knownnotnull" => self.expression(inner, None),
            "isnull" | "isnotnull" => value(
                format!(
                    "({} IS {}NULL)",
                    self.expression(inner, None)?.sql,
                    if name == "isnull" { "" } else { "NOT " }
                ),
                DataType::Boolean,
            ),
            "startswith" | "endswith" | "contains" | "concat" | "concat_ws" => value(
                print(&self.alike(&arguments, Some(&DataType::String))?),
                if name.starts_with("concat") { DataType::String } else { DataType::Boolean },
            ),
            "coalesce" | "greatest" | "least" | "pmod" | "abs" | "min" | "max" => {
                arguments.retain(|text| name == "coalesce" || !listed("true false", text));
                let values = self.alike(&arguments, None)?;
                value(print(&values), values.first().and_then(|value| value.data_type.clone()))
            }
            "count" if let Some(counted) = inner.strip_prefix("distinct ") => {
                value(format!("count(DISTINCT {})", self.expression(counted, None)?.sql), DataType::BigInt)
            }
            "collect_set" | "collect_list" => {
                value(print(&[self.expression(arguments.first().unwrap_or(&""), None)?]), None)
            }
            // The last argument of a hash is its seed.
            _ if is_repeatable(name) && !listed("hash xxhash64", name) => {
                let values: Vec<Value> = arguments
                    .iter()
                    .take(if name == "percentile" { 2 } else { usize::MAX })
                    .map(|text| self.expression(text, None))
                    .try_collect()?;
                let data_type = [
                    ("lower upper substring trim ltrim rtrim replace repeat sha2 md5 lpad rpad", DataType::String),
                    ("year month dayofmonth hour length", DataType::Int),
                    ("count", DataType::BigInt),
                ];
                value(
                    print(&values),
                    data_type.into_iter().find(|(names, _)| listed(names, name)).map(|(_, data_type)| data_type),
                )
            }
            _ => Err(format!("the function {name}()")),
        }
    }
}
