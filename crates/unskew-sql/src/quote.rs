//! Names and values as Spark SQL text. Everything from a user's data or plan enters SQL through here.

use std::collections::HashSet;
use std::sync::LazyLock;

use unskew_model::DataType;
use unskew_model::text::is_unprintable;
use unskew_model::value::Value;

/// Words that Spark, or our own parser, would not read as a column or a table.
const RESERVED: &str = "all analyze and anti any array as authorization between both by case cast check cluster collate \
    column connect constraint create cross cube current_catalog current_date current_time current_timestamp \
    current_user distinct distribute div else end escape except exclude exists explain false fetch filter for foreign \
    from full global grant group grouping having in inner intersect interval into is join lateral leading left like \
    limit localtime localtimestamp minus natural not null offset on only or order outer overlaps partition pivot \
    primary qualify references returning right rollup select semi session_user set some sort struct table tablesample \
    then time to top trailing trim true union unique unknown unnest unpivot user using values view when where window with";

pub(crate) fn is_plain(name: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| RESERVED.split_whitespace().collect());
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !WORDS.contains(name.to_ascii_lowercase().as_str())
}

pub fn name(name: &str) -> String {
    if is_plain(name) { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

/// The inverse of [`name`].
pub fn unquoted(text: &str) -> String {
    let quoted = text.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    quoted.map_or(text.to_owned(), |inside| inside.replace("``", "`"))
}

pub fn string(text: &str) -> String {
    let mut literal = String::from("'");
    for character in text.chars() {
        match character {
            '\'' | '\\' => literal.extend(['\\', character]),
            // Spark substitutes ${name} before it parses, inside strings too.
            '{' if literal.ends_with('$') => literal.push_str("\\{"),
            _ if is_unprintable(character) => literal.push_str(&format!("\\u{:04x}", character as u32)),
            _ => literal.push(character),
        }
    }
    literal + "'"
}

/// Returns the value that Spark reads from the text between a string literal's quotes.
pub fn unescaped(raw: &str) -> String {
    let mut units: Vec<u16> = Vec::new();
    let mut rest = raw;
    while let Some(first) = rest.chars().next() {
        let code = |from: usize, to: usize, radix| u32::from_str_radix(rest.get(from..to)?, radix).ok();
        let (text, length) = match (first, rest[first.len_utf8()..].chars().next()) {
            ('\\', Some('u')) if let Some(unit) = code(2, 6, 16) => {
                units.push(unit as u16);
                (String::new(), 6)
            }
            ('\\', Some('U')) if let Some(wide) = code(2, 10, 16).and_then(char::from_u32) => (wide.into(), 10),
            ('\\', Some('0' | '1')) if let Some(octal) = code(1, 4, 8) => (char::from(octal as u8).into(), 4),
            // The wildcards % and _ keep their backslash, for LIKE.
            ('\\', Some(wildcard @ ('%' | '_'))) => (format!("\\{wildcard}"), 2),
            ('\\', Some(other)) => {
                let special = "0bnrtZ".find(other).map(|at| char::from(b"\0\x08\n\r\t\x1a"[at]));
                (special.unwrap_or(other).into(), 1 + other.len_utf8())
            }
            _ => (first.into(), first.len_utf8()),
        };
        units.extend(text.encode_utf16());
        rest = &rest[length..];
    }
    String::from_utf16_lossy(&units)
}

/// A literal for a value in Spark's text form, or `None` if the text is no value of the type.
pub fn literal(text: &str, data_type: &DataType) -> Option<String> {
    Value::parse(text, data_type)?;
    Some(match data_type {
        DataType::String => string(text),
        DataType::Boolean | DataType::Int | DataType::BigInt | DataType::SmallInt | DataType::TinyInt => {
            text.to_owned()
        }
        DataType::Date => format!("DATE {}", string(text)),
        DataType::Timestamp => format!("TIMESTAMP {}", string(&format!("{}Z", text.trim_end_matches('Z')))),
        DataType::Binary => format!("X'{text}'"),
        _ => cast(&string(text), data_type),
    })
}

pub fn cast(expression: &str, data_type: &DataType) -> String {
    format!("CAST({expression} AS {})", data_type.to_string().to_uppercase())
}

pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || !(character.is_ascii() || character.is_whitespace())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_text() {
        for text in ["O'Brien", "a\\'; DROP", "${env:HOME}", "line\nbreak\0", "Москва 🏙", "100\\%", "''"] {
            let literal = string(text);
            assert_eq!(unescaped(&literal[1..literal.len() - 1]), text);
            assert!(!literal.contains("${"));
            assert_eq!(unquoted(&name(text)), text);
        }
        assert_eq!(literal("1 OR 1=1", &DataType::Int), None);
    }
}
