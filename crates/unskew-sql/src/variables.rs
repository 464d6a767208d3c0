//! Substitutes `${name}` variables as Spark does before parsing, and puts the variables back into a rewrite.

use std::collections::BTreeMap;

use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::value::Value;

use crate::parse::{TokenKind, scan};
use crate::quote::is_word_character;
use crate::{Dialect, Span};

/// The prefixes of a variable's name under which Spark looks it up among the session's settings.
const PREFIXES: [&str; 4] = ["hivevar:", "hiveconf:", "spark:", "sparkconf:"];

const AHEAD_OF_VALUES: &str =
    "= == <> != < <= > >= <=> || ( , SELECT BETWEEN AND LIKE ILIKE RLIKE WHEN THEN ELSE LOCATION";

#[derive(Debug, Clone, Default)]
pub struct Variables(BTreeMap<String, String>);

/// One occurrence of a `${name}` that has a value, with its spans before and after substitution.
struct VariableUse<'a> {
    name: &'a str,
    written: Span,
    filled: Span,
}

fn bare(name: &str) -> &str {
    PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// The name and span of each `${name}` in `text`.
fn mentions(text: &str) -> impl Iterator<Item = (&str, Span)> {
    text.match_indices("${").filter_map(|(start, _)| {
        let rest = &text[start + 2..];
        let name = &rest[..rest.find(|next: char| next.is_whitespace() || "{}".contains(next))?];
        rest[name.len()..].starts_with('}').then(|| (bare(name), Span::new(start, start + name.len() + 3)))
    })
}

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(bare(name).into(), value.into());
    }

    pub(crate) fn first_in(text: &str) -> Option<&str> {
        mentions(text).next().map(|(name, _)| name)
    }

    /// Replaces each `${name}` in `text` with its value. A variable without a value stays as it is.
    pub fn fill(&self, text: &str) -> String {
        self.filled(text).0
    }

    fn filled<'a>(&self, text: &'a str) -> (String, Vec<VariableUse<'a>>) {
        let (mut filled, mut uses, mut copied) = (String::new(), Vec::new(), 0);
        for (name, written, value) in mentions(text).filter_map(|(name, span)| Some((name, span, self.0.get(name)?))) {
            filled += &text[copied..written.start];
            uses.push(VariableUse { name, written, filled: Span::new(filled.len(), filled.len() + value.len()) });
            filled += value;
            copied = written.end;
        }
        (filled + &text[copied..], uses)
    }
}

/// The offsets at which `sought` occurs in `text`, other than as a part of a longer word.
fn whole_word_offsets(text: &str, sought: &str) -> Vec<usize> {
    let stands_alone = |at: &usize| {
        let joins_before = text[..*at].ends_with(is_word_character) && sought.starts_with(is_word_character);
        !(joins_before
            || (text[at + sought.len()..].starts_with(is_word_character) && sought.ends_with(is_word_character)))
    };
    text.match_indices(sought).map(|(at, _)| at).filter(stands_alone).collect()
}

/// Puts variables back into `fixed`, the rewrite of a statement. Also returns the variables that must stay filled in.
///
/// A rewrite may depend on a variable's value, such as a frame's size. So only comments, strings and table names get
/// their variables back, and only if the rewrite has made no copy of them.
pub(crate) fn restore_variables(
    fixed: &str,
    written: &str,
    variables: &Variables,
    dialect: &Dialect,
) -> (String, Vec<String>) {
    let (filled, uses) = variables.filled(written);
    let tokens = scan(&filled, dialect).flatten().collect_vec();
    // Each use is grouped by the first and last of the tokens that its value lies in.
    let token_range = |variable_use: &VariableUse| {
        let first = tokens.partition_point(|token| token.span.end <= variable_use.filled.start);
        let last = tokens.partition_point(|token| token.span.start < variable_use.filled.end).checked_sub(1)?;
        (first <= last).then_some((first, last))
    };
    let groups = uses.iter().into_group_map_by(|variable_use| token_range(variable_use));
    let (mut by_text, mut kept) = (BTreeMap::<&str, Vec<_>>::new(), Vec::new());
    for (range, group) in &groups {
        let Some((first, last)) = *range else {
            kept.extend(group.iter().map(|variable_use| variable_use.name));
            continue;
        };
        let span = tokens[first].span.to(tokens[last].span);
        let before = filled[span.start..].get(..group[0].filled.start.saturating_sub(span.start)).unwrap_or_default();
        let after = filled.get(group[group.len() - 1].filled.end..span.end).unwrap_or_default();
        let as_written = format!("{before}{}{after}", group[0].written.to(group[group.len() - 1].written).of(written));
        let previous = first.checked_sub(1).map_or("", |at| tokens[at].span.of(&filled));
        let is_free = match tokens[first].kind {
            TokenKind::Comment => true,
            TokenKind::String => first == last && is_plain_string(previous, span.of(&filled)),
            _ => is_table_name(previous, span.of(&filled), &filled[span.end..]),
        };
        by_text.entry(span.of(&filled)).or_default().push((as_written, is_free, group));
    }
    let mut replacements = Vec::new();
    for (text, occurrences) in by_text {
        let content = text.trim_matches(['\'', '"', '`']).to_lowercase();
        let [before, after] = [&*filled, fixed].map(|whole| whole_word_offsets(&whole.to_lowercase(), &content).len());
        let found = whole_word_offsets(fixed, text);
        match occurrences.iter().map(|(as_written, is_free, _)| (as_written, *is_free)).all_equal_value() {
            Ok((as_written, true)) if before == after && found.len() == occurrences.len() => {
                replacements.extend(found.into_iter().map(|at| (at, text.len(), as_written.clone())));
            }
            _ => kept
                .extend(occurrences.iter().flat_map(|(_, _, uses)| uses.iter().map(|variable_use| variable_use.name))),
        }
    }
    let mut restored = fixed.to_owned();
    let apart = replacements.into_iter().sorted().rev().dedup_by(|later, earlier| earlier.0 + earlier.1 > later.0);
    apart.for_each(|(at, length, as_written)| restored.replace_range(at..at + length, &as_written));
    (restored, kept.into_iter().sorted().dedup().map(String::from).collect())
}

/// Whether a rewrite's copy of the string literal `quoted` would be spelled the same. `previous` is the token before
/// it.
fn is_plain_string(previous: &str, quoted: &str) -> bool {
    let inside = quoted.trim_matches(['\'', '"']);
    match &*previous.to_uppercase() {
        "DATE" | "TIMESTAMP" | "TIMESTAMP_NTZ" | "TIMESTAMP_LTZ" => {
            matches!(inside.len(), 10 | 19)
                && Value::parse(&inside[..inside.floor_char_boundary(10)], &DataType::Date).is_some()
        }
        // After a word that is not in `AHEAD_OF_VALUES`, the string may be the amount of an interval.
        word => AHEAD_OF_VALUES.split(' ').contains(&word) && !inside.contains(['\\', '\'', '"']),
    }
}

fn is_table_name(previous: &str, name: &str, rest: &str) -> bool {
    let follows_keyword =
        ["FROM", "JOIN", "TABLE", "VIEW", "INTO", "OVERWRITE", "."].contains(&&*previous.to_uppercase());
    let is_name =
        name.starts_with('`') || name.chars().all(|character| is_word_character(character) || character == '.');
    is_name && (follows_keyword || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_rewrite(written: &str, rewrite: impl Fn(&str) -> String) -> (String, Vec<String>) {
        let mut variables = Variables::default();
        [("day", "2026-01-31"), ("db", "prod"), ("n", "3")].iter().for_each(|(name, value)| variables.set(name, value));
        let dialect = Dialect::standard(&Default::default());
        restore_variables(&rewrite(&variables.fill(written)), written, &variables, &dialect)
    }

    #[test]
    fn strings_and_tables_get_their_variables_back() {
        let written = "SELECT 'prod' FROM ${db}x.t WHERE day = DATE '${hivevar:day}' AND path = '/${db}/${day}'";
        assert_eq!(after_rewrite(written, |filled| format!("({filled})")), (format!("({written})"), Vec::new()));
    }

    #[test]
    fn a_value_that_a_rewrite_may_depend_on_stays_filled_in() {
        let written = "SELECT lag(x, ${n}), INTERVAL +'${n}' DAY FROM t WHERE day = \"${day}\"";
        let (fixed, kept) = after_rewrite(written, |filled| format!("{filled} AND copy = '2026-01-31'"));
        assert_eq!((fixed.contains("${"), kept), (false, vec!["day".into(), "n".into()]));
    }
}
