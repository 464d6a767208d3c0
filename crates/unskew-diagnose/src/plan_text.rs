//! Parses the text of a logged plan's nodes: brackets, lists and attributes.

use itertools::Itertools;
use unskew_model::text::shortened;

/// The most characters of a node's text that a report shows.
const LINE_CHARACTERS: usize = 160;

/// Splits at a separator outside all brackets, and outside any `CASE ... END`.
pub fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth, mut cases) = (Vec::new(), 0, 0_i32, 0);
    // Separators and brackets are ASCII, so the text can be scanned as bytes.
    for (at, byte) in text.bytes().enumerate() {
        if Some(&byte) == separator.as_bytes().first()
            && depth == 0
            && cases == 0
            && at >= start
            && text[at..].starts_with(separator)
        {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
        match byte {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth -= 1,
            b'C' if depth == 0 && text[at..].starts_with("CASE WHEN ") => cases += 1,
            b' ' if depth == 0 && cases > 0 && text[at..].strip_prefix(" END").is_some_and(starts_between_words) => {
                cases -= 1
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn starts_between_words(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_alphanumeric() || c == '_' || c == '#')
}

/// Returns the text inside the first bracket of the kind `open`.
pub fn enclosed(text: &str, open: char) -> Option<&str> {
    let rest = &text[text.find(open)? + 1..];
    let parts = split(rest, if open == '(' { ")" } else { "]" });
    (parts.len() > 1).then(|| parts[0])
}

/// The entries of the first list in square brackets. Spark prints an empty string as nothing, so only the one space
/// after a comma is trimmed.
pub fn list(text: &str) -> Vec<&str> {
    let entries = split(enclosed(text, '[').unwrap_or_default(), ",").into_iter().enumerate();
    let entries = entries.map(|(at, entry)| entry.strip_prefix(' ').filter(|_| at > 0).unwrap_or(entry));
    entries.filter(|entry| !entry.is_empty()).collect()
}

/// As [`list`], for a list of columns. Each column ends in an attribute, so any other comma is part of a literal.
pub fn items(text: &str) -> Vec<&str> {
    let inside = enclosed(text, '[').unwrap_or_default();
    let (mut items, mut start, mut end) = (Vec::new(), 0, 0);
    for piece in split(inside, ",") {
        end += piece.len();
        if attribute(piece).is_some() || (end == inside.len() && !piece.is_empty()) {
            items.push(&inside[start..end]);
            start = end + if inside[end..].starts_with(", ") { 2 } else { 1 };
        }
        end += 1;
    }
    items
}

/// Whether a list's entry is the `... 3 more fields` with which Spark cuts a list short.
pub fn is_truncation_marker(entry: &str) -> bool {
    entry.starts_with("... ") && entry.ends_with(" more fields")
}

/// Splits an attribute such as `city#12L` into its name and id.
pub fn attribute(text: &str) -> Option<(&str, u64)> {
    let (name, id) = text.rsplit_once('#')?;
    Some((name, id.trim_end_matches('L').parse().ok()?))
}

/// Splits `expression AS name#id` into its expression, name and id.
pub fn aliased(item: &str) -> Option<(&str, &str, u64)> {
    let parts = split(item, " AS ");
    let output = parts.last().filter(|_| parts.len() > 1)?;
    attribute(output).map(|(name, id)| (&item[..item.len() - output.len() - " AS ".len()], name, id))
}

/// The name and id of each attribute in plan text whose name is a plain word.
pub fn attributes_in(text: &str) -> impl Iterator<Item = (&str, u64)> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
    words.filter_map(attribute).filter(|(name, _)| !name.is_empty())
}

/// The names of the functions that a text calls, taken to be the words just before an opening bracket.
pub fn called_functions(text: &str) -> impl Iterator<Item = &str> {
    let before_calls = text.match_indices('(').map(|(at, _)| &text[..at]);
    before_calls.filter_map(|text| text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next())
}

/// Whether Spark generated this column name, for a part that it took out of an expression.
pub fn is_internal(name: &str) -> bool {
    let is_numbered = |prefix: &&str| name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    ["_w", "_we", "_gen_alias_", "_gen_input_", "_common_expr_", "pythonUDF"].iter().any(is_numbered)
        || ["_groupingexpression", "_aggregateexpression", "_nondeterministic", "spark_grouping_id"].contains(&name)
        || name.starts_with("_extract_")
}

/// Plan text without attribute ids and the names of compiled functions, cut to a line.
pub fn readable(text: &str) -> String {
    let mut pieces = text.split(", [plan_id=").next().unwrap_or_default().split('#');
    let first = pieces.next().unwrap_or_default();
    let rest = pieces
        .map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()))
        .map(|piece| piece.strip_prefix('L').unwrap_or(piece));
    let start: String = [first].into_iter().chain(rest).flat_map(str::chars).take(4 * LINE_CHARACTERS).collect();
    let ends_word = |c: char| " ,()[]".contains(c);
    let word = |word: &str| match is_compiled(word) {
        true => format!("<function>{}", word.matches(ends_word).next().unwrap_or_default()),
        // An object without a `toString` prints like `org.apache.spark.NoopWrite$@498a6536`, so only its class name is
        // kept.
        false if let Some((class, hash)) = word.split_once("$@") => {
            format!(
                "{}{}",
                class.rsplit('.').next().unwrap_or(class),
                hash.trim_start_matches(|c: char| c.is_ascii_hexdigit())
            )
        }
        false => word.into(),
    };
    shortened(&start.split_inclusive(ends_word).map(word).collect::<String>(), LINE_CHARACTERS)
}

/// Whether a text has the name that the JVM gives to a Scala or Java lambda.
pub fn is_compiled(text: &str) -> bool {
    text.contains("$Lambda") || text.contains("$anonfun$")
}

/// Spark's own words in a node's name or text, without the table, the path or the arguments that may follow.
pub fn node_name(text: &str) -> String {
    let mut words = text.split([' ', '(']).take_while(|word| word.chars().all(|c| c.is_ascii_alphanumeric()));
    match words.next() {
        Some(scan @ ("Scan" | "FileScan")) => format!("{scan} {}", words.next().unwrap_or_default()).trim_end().into(),
        first => first.unwrap_or("a node").into(),
    }
}

/// A key without the direction that it is sorted in.
pub fn unsorted(key: &str) -> &str {
    split(split(key, " ASC NULLS ")[0], " DESC NULLS ")[0]
}

/// A key without the casts and normalisation around it.
fn bare_key(key: &str) -> &str {
    let wrappers =
        ["cast(", "ansi_cast(", "try_cast(", "knownfloatingpointnormalized(", "normalizenanandzero(", "collationkey("];
    let is_wrapper = |key: &str| wrappers.iter().any(|name| key.starts_with(name));
    let mut key = unsorted(key);
    while let Some(inner) = enclosed(key, '(').filter(|_| is_wrapper(key)) {
        key = split(inner, " as ")[0];
    }
    key
}

pub fn key_name(key: &str) -> String {
    readable(bare_key(key))
}

/// Names a key without its literals: a column by its name, and any other key by the columns that it reads.
pub fn masked_key_name(key: &str) -> String {
    let key = bare_key(key);
    match attribute(key) {
        Some((name, _)) if !is_made_from_text(name) && !name.contains('#') => name.into(),
        _ => match attributes_in(key).map(|(name, _)| name).unique().join(", ") {
            none if none.is_empty() => "an expression".into(),
            columns => format!("an expression of {columns}"),
        },
    }
}

/// Whether Spark named a column after the expression that computes it, literals and all.
pub fn is_made_from_text(name: &str) -> bool {
    name.contains(['(', '[']) || name.starts_with("CASE ")
}

/// Reduces a name to its letters, in lower case, so that it can be compared between runs. Paths and call sites carry
/// dates and line numbers, and a rewrite numbers the columns that clash.
pub fn stem(name: &str) -> String {
    let lower = name.to_lowercase();
    lower.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_fit_to_show() {
        let text = "MapElements app.Jobs$$$Lambda$2210/0x0000000801@5f2a, obj#7: Row";
        assert_eq!(readable(text), "MapElements <function>, obj: Row");
        let keys = ["cast(id#1 as bigint)", "coalesce(city#2, Oslo)", "nvl(a, Oslo)#3", "Oslo"].map(masked_key_name);
        assert_eq!(keys, ["id", "an expression of city", "an expression", "an expression"]);
        let nodes = ["Scan parquet file:/a", "BatchScan b", "Filter (a#1 = b)", "Scan JDBCRelation(c)"].map(node_name);
        assert_eq!(nodes, ["Scan parquet", "BatchScan", "Filter", "Scan JDBCRelation"]);
    }

    #[test]
    fn a_literal_may_be_empty_or_hold_commas() {
        let found =
            items("Project [ AS a#1, x, y AS b#2,c#3L, CASE WHEN d#4 THEN e#5, f END AS g#6, ... 2 more fields]");
        assert_eq!(
            found,
            [" AS a#1", "x, y AS b#2", "c#3L", "CASE WHEN d#4 THEN e#5, f END AS g#6", "... 2 more fields"]
        );
        assert_eq!(aliased("known AS such AS b#2"), Some(("known AS such", "b", 2)));
        assert_eq!(items("Project []"), [""; 0]);
    }
}
