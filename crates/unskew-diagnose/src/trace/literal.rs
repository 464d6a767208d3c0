//! Translates a logged literal or type to SQL. The log prints literals without quotes, so each literal needs its type
//! from elsewhere.

use unskew_model::{Column, DataType};
use unskew_sql::quote;

use super::doubt::has_marks;
use super::sql_value::SqlValue;
use super::{Doubt, Traced};
use crate::plan_text::{called_functions, enclosed, is_truncation_marker, split};

/// The limit below which an integer literal counts as small. A small value times this limit is still far from the
/// limits of a BIGINT.
const SMALL_INTEGER_LIMIT: u64 = 1 << 20;
/// The deepest nesting of a type that is parsed, so that a log cannot overflow the stack.
const MAX_TYPE_DEPTH: usize = 50;

pub fn literal(text: &str, data_type: Option<&DataType>) -> Traced<SqlValue> {
    if is_truncation_marker(text) {
        return Err("a list that the log cuts short (raise spark.sql.debug.maxToStringFields)".into());
    }
    if let Some(name) = called(text).filter(|name| !(text.starts_with("cast(") && *name == "decimal")) {
        return Err(format!("the function {name}()"));
    }
    // A plan that is not yet optimised still casts its literals.
    let cast = text.strip_prefix("cast(").and_then(|rest| rest.strip_suffix(')')?.rsplit_once(" as "));
    if let Some((operand, to)) =
        cast.filter(|(operand, _)| !operand.starts_with("cast(") && data_type != Some(&DataType::String))
    {
        let to = atomic_type(to)?;
        return Ok(SqlValue::new(quote::cast(&literal(operand, None)?.sql, &to), to));
    }
    let is_number = text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit());
    // Spark prints no number with a plus sign or a leading zero, so text that has either is a string.
    let is_code = matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..]);
    let sql = match data_type {
        _ if has_marks(text) => None,
        _ if text == "null" => Some("NULL".into()),
        // Timestamps print in the session's zone, or as microseconds inside a set.
        Some(DataType::Timestamp) if is_number => Some(format!("timestamp_micros({text})")),
        Some(DataType::Timestamp) => Some(quote::cast(&quote::string(text), &DataType::Timestamp)),
        Some(DataType::Date) if is_number => Some(format!("date_add(DATE '1970-01-01', {text})")),
        Some(DataType::Binary) => quote::literal(text.trim_start_matches("0x"), &DataType::Binary),
        // Without a suffix, SMALLINT and TINYINT literals would be INTs, and make the result an INT.
        Some(known @ DataType::SmallInt) => quote::literal(text, known).map(|sql| sql + "S"),
        Some(known @ DataType::TinyInt) => quote::literal(text, known).map(|sql| sql + "Y"),
        Some(known) => quote::literal(text, known),
        None if (is_number && !is_code) || text == "true" || text == "false" => Some(text.into()),
        None if text.starts_with('[') || text.starts_with("keys: [") => {
            return Err("a constant array, map or struct".into());
        }
        None => Some(quote::string(text)),
    };
    let is_small = text.parse::<i64>().is_ok_and(|number| number.unsigned_abs() < SMALL_INTEGER_LIMIT);
    Ok(SqlValue::new(sql.ok_or("a literal that the log does not show plainly")?, data_type.cloned()).small_if(is_small))
}

/// The name of a function that a text without attributes calls. Spark has folded the calls of constants, so a call that
/// is left, such as `rand(7)`, is not a literal.
fn called(text: &str) -> Option<&str> {
    let mut names = called_functions(text);
    names.find(|name| unskew_sql::functions::find(name).is_some() || *name == "UDF")
}

pub fn atomic_type(text: &str) -> Traced<DataType> {
    Some(DataType::parse(text)).filter(DataType::is_atomic).ok_or_else(|| format!("a cast to {text}"))
}

/// Splits an interval such as `INTERVAL '-7' DAY` into its amount and its unit.
pub fn interval(text: &str) -> Option<(&str, &str)> {
    let (amount, unit) = text.strip_prefix("INTERVAL '")?.split_once("' ")?;
    let is_plain = amount.chars().all(|c| c.is_ascii_digit() || "-:. ".contains(c))
        && unit.chars().all(|c| c.is_ascii_uppercase() || c == ' ');
    is_plain.then_some((amount, unit))
}

/// Parses a struct's fields as Scala prints them, such as `StructField(id,LongType,true)`.
pub fn scala_struct(fields: &[&str], depth: usize) -> Option<DataType> {
    let field = |text: &&str| match split(enclosed(text.trim().strip_prefix("StructField")?, '(')?, ",")[..] {
        [name, data_type, _] => Some(Column::new(name, scala_type(data_type, depth)?)),
        _ => None,
    };
    fields.iter().map(field).collect::<Option<_>>().map(DataType::Struct)
}

pub fn scala_type(text: &str, depth: usize) -> Option<DataType> {
    let (name, inside) = (text.split('(').next()?.strip_suffix("Type")?, enclosed(text, '(').unwrap_or_default());
    let inner = |text| scala_type(text, depth + 1).map(Box::new);
    match (name, &split(inside, ",")[..]) {
        _ if depth > MAX_TYPE_DEPTH => None,
        ("Struct", fields) => scala_struct(fields, depth + 1),
        ("Array", [element, _]) => Some(DataType::Array(inner(element)?)),
        ("Map", [key, value, _]) => Some(DataType::Map(inner(key)?, inner(value)?)),
        _ => atomic_type(&text.replace("Type", "")).ok(),
    }
}

/// The doubt about a literal whose type nothing beside it shows: `100` may be text, and `0.5` a double or a decimal.
pub fn type_doubt(text: &str) -> Option<Doubt> {
    match () {
        _ if text == "null" || text.starts_with("cast(") || is_surely_text(text) => None,
        _ if text.parse::<i64>().is_ok() => Some(Doubt::IntegerType),
        _ => Some(Doubt::LiteralType),
    }
}

/// Whether a literal must be a string, because no value of another type is printed that way.
pub fn is_surely_text(text: &str) -> bool {
    let is_code = matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..]) && !text.contains(['-', ':']);
    let is_moment = text.starts_with(|c: char| c.is_ascii_digit()) && text.matches(['-', ':']).count() >= 2;
    let is_other = ["0x", "INTERVAL ", "[", "keys: [", "cast("].iter().any(|start| text.starts_with(start))
        || ["null", "true", "false"].contains(&text);
    is_code || !(is_moment || is_other || text.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_is_noticed() {
        for text in ["100", "-1", "1.0", "1.0E10", "NaN", "true", "2026-01-01", "2026-01-01 10:00:00", "0x1F"] {
            assert!(type_doubt(text).is_some(), "{text}");
        }
        for text in ["web", "007", "+49", "", "3rd", "null"] {
            assert_eq!(type_doubt(text), None, "{text}");
        }
    }
}
