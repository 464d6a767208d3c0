//! Evaluates Spark's `get_json_object`, for paths without wildcards.

use std::fmt;

use itertools::Itertools;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use unskew_data::Result;
use unskew_model::value::float_text;

use crate::errors::cannot_evaluate;

const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub enum PathStep {
    Field(String),
    Index(usize),
}

/// Parses a JSON path such as `$.user['first name'][0]`. Returns `None` for a path that we do not evaluate.
pub fn path(text: &str) -> Option<Vec<PathStep>> {
    let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(name) => name.split_at(name.find(['.', '[']).unwrap_or(name.len())),
            None if let Some(quoted) = rest.strip_prefix("['") => quoted.split_once("']")?,
            None => {
                let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
                steps.push(PathStep::Index(index.parse().ok().filter(|_| !index.starts_with('+'))?));
                rest = after;
                continue;
            }
        };
        // Spark has special rules for field names with wildcards, quotes or outer spaces.
        let is_plain = !step.is_empty() && !step.contains(['*', '?', '\'']) && step.trim() == step;
        steps.push(PathStep::Field(is_plain.then(|| step.to_owned())?));
    }
    Some(steps).filter(|steps| (1..MAX_DEPTH).contains(&steps.len()))
}

pub fn get(json: &str, path: &[PathStep]) -> Result<Option<String>> {
    // Spark reads no further than the first JSON value in the text.
    let value = match serde_json::Deserializer::from_str(json).into_iter::<&RawValue>().next() {
        Some(Ok(value)) => value,
        _ if json.trim_start().starts_with(['{', '['])
            && json.contains(|character: char| character == '\'' || character < ' ') =>
        {
            return cannot_evaluate("get_json_object() on JSON with single quotes or control characters");
        }
        _ => return Ok(None),
    };
    if spark_may_read_differently(value.get()) {
        return cannot_evaluate(
            "get_json_object() on JSON with surrogates, or past Spark's limits of 1,000 digits or levels",
        );
    }
    let Some(found) = find(value, path) else { return Ok(None) };
    let text = if found.get().starts_with('"') { serde_json::from_str(found.get()).ok() } else { printed(found, 0) };
    text.map_or_else(|| cannot_evaluate("get_json_object() on such a value"), |text| Ok(Some(text)))
}

/// Whether Spark may read the JSON differently from us. Spark accepts half of a surrogate pair, and its releases differ
/// in their limits on nesting and on digits.
pub fn spark_may_read_differently(json: &str) -> bool {
    const LIMIT: usize = 1_000;
    let step = |byte: u8| i32::from(b"[{".contains(&byte)) - i32::from(b"]}".contains(&byte));
    let mut depths = json.bytes().scan(0, |depth, byte| {
        *depth += step(byte);
        Some(*depth)
    });
    let has_long_number =
        || json.split(|character: char| !character.is_ascii_digit()).any(|digits| digits.len() >= LIMIT);
    let is_large = json.len() >= LIMIT && (depths.any(|depth| depth >= LIMIT as i32) || has_long_number());
    let has_surrogate = json.contains("\\ud") || json.contains("\\uD");
    is_large || (has_surrogate && serde_json::from_str::<serde_json::Value>(json).is_err())
}

/// Returns the value at a path. If several fields have the same name, the first that has the rest of the path is used.
/// A field whose value is null does not match.
fn find<'a>(value: &'a RawValue, path: &[PathStep]) -> Option<&'a RawValue> {
    match path {
        [] => Some(value),
        [PathStep::Index(at), rest @ ..] => find(elements(value)?.get(*at)?, rest),
        [PathStep::Field(name), rest @ ..] => {
            let mut named =
                fields(value)?.into_iter().filter(|(field_name, value)| field_name == name && value.get() != "null");
            named.find_map(|(_, value)| find(value, rest))
        }
    }
}

/// Prints a JSON value as Spark does: without spaces, and with numbers in Java's form. Returns `None` if the value has
/// a character that Spark's releases escape differently.
fn printed(value: &RawValue, depth: usize) -> Option<String> {
    let quoted = |text: String| {
        let is_plain = text
            .chars()
            .all(|character| character.len_utf16() == 1 && (character >= ' ' || "\n\r\t".contains(character)));
        serde_json::to_string(&text).ok().filter(|_| is_plain)
    };
    let (text, inner) = (value.get(), |value| printed(value, depth + 1));
    Some(match text.as_bytes().first().filter(|_| depth < MAX_DEPTH)? {
        b'"' => quoted(serde_json::from_str(text).ok()?)?,
        b'[' => format!("[{}]", elements(value)?.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(",")),
        b'{' => {
            let field = |(name, value)| Some(format!("{}:{}", quoted(name)?, inner(value)?));
            format!("{{{}}}", fields(value)?.into_iter().map(field).collect::<Option<Vec<_>>>()?.iter().join(","))
        }
        b't' | b'f' | b'n' => text.into(),
        _ if text.contains(['.', 'e', 'E']) => {
            float_text(text.parse::<f64>().ok().filter(|number| number.is_finite())?)
        }
        _ if text == "-0" => "0".into(),
        _ => text.into(),
    })
}

fn elements(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// Returns a JSON object's fields in their order, including those whose names repeat.
fn fields(value: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    struct Fields;
    impl<'a> Visitor<'a> for Fields {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> std::result::Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(value.get()).deserialize_map(Fields).ok()
}
