//! Translates `LIKE`, and the functions that take a regular expression.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit};
use unskew_data::Result;
use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::expr::Pattern;

use super::Translator;
use crate::errors::cannot_evaluate;
use crate::kernels::regexp::Matcher;
use crate::kernels::{self, text};

impl Translator<'_> {
    pub(super) fn matches(&self, pattern: Pattern, value: &Expr, wanted: &Expr) -> Result<df::Expr> {
        let text = |operand: &Expr| self.converted(operand, &DataType::String);
        let lower = |operand: &Expr| self.library("lower", vec![text(operand)?], &DataType::String);
        match pattern {
            Pattern::Like => Ok(text(value)?.like(text(wanted)?)),
            Pattern::LikeInAnyCase => Ok(lower(value)?.like(lower(wanted)?)),
            Pattern::Regex => match wanted.as_literal().and_then(in_rust_syntax) {
                Some(regex) => self.library("regexp_like", vec![text(value)?, lit(regex)], &DataType::Boolean),
                None => cannot_evaluate(format!("the regular expression {wanted}")),
            },
        }
    }

    pub(super) fn extracted(&self, value: &Expr, wanted: &Expr, group: &[Expr]) -> Result<df::Expr> {
        let matcher = matcher(wanted)?;
        let group = group.first().map_or(Some(1), Expr::as_integer).and_then(|group| usize::try_from(group).ok());
        let Some(group) = group.filter(|group| *group < matcher.regex.captures_len()) else {
            return cannot_evaluate("regexp_extract() of this group");
        };
        Ok(kernels::call(
            format!("group {group} of {wanted}"),
            Arrow::Utf8,
            vec![self.expression(value)?],
            move |arrays| text::each(&arrays[0], |text| matcher.extract(text, group).map(Some)),
        ))
    }

    pub(super) fn parts(&self, value: &Expr, separator: &Expr) -> Result<df::Expr> {
        let (matcher, returns) = (matcher(separator)?, kernels::nested::list_of(Arrow::Utf8));
        Ok(kernels::call(format!("split at {separator}"), returns, vec![self.expression(value)?], move |arrays| {
            text::each_in_parts(&arrays[0], |text| matcher.split(text))
        }))
    }

    pub(super) fn replaced(&self, value: &Expr, wanted: &Expr, replacement: &Expr) -> Result<df::Expr> {
        let matcher = matcher(wanted)?;
        let text = replacement.as_literal().filter(|_| replacement.data_type == DataType::String);
        let Some(template) = text.and_then(|text| matcher.template(text)) else {
            return cannot_evaluate(format!("the replacement {replacement}"));
        };
        Ok(kernels::call(
            format!("{replacement} for {wanted}"),
            Arrow::Utf8,
            vec![self.expression(value)?],
            move |arrays| text::each(&arrays[0], |text| matcher.replace(text, &template).map(Some)),
        ))
    }
}

/// Compiles a literal regular expression. A pattern with a repeated group is declined, because Java and Rust match
/// differently where such a group can match nothing.
fn matcher(wanted: &Expr) -> Result<Matcher> {
    let repeats_group = |java: &&str| [")*", ")+", "){"].iter().any(|repeat| java.contains(repeat));
    let rust = wanted.as_literal().filter(|java| !repeats_group(java)).and_then(in_rust_syntax);
    match rust.as_ref().and_then(|rust| regex::Regex::new(rust).ok()) {
        Some(regex) => Ok(Matcher { ends_in_anchor: regex.as_str().ends_with(")?$"), regex }),
        None => cannot_evaluate(format!("the regular expression {wanted}")),
    }
}

/// Converts a Java regular expression to Rust's syntax. Returns `None` if it uses anything that we cannot convert.
fn in_rust_syntax(java: &str) -> Option<String> {
    const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
    let (mut rust, mut characters, mut is_in_class) = (String::new(), java.chars().peekable(), false);
    while let Some(character) = characters.next() {
        let next = characters.peek().copied();
        match (character, next) {
            ('\\', _) => match characters.next()? {
                'd' => rust += "[0-9]",
                'w' => rust += "[a-zA-Z0-9_]",
                's' => rust += r"[ \t\n\x0B\f\r]",
                'D' => rust += "[^0-9]",
                'W' => rust += "[^a-zA-Z0-9_]",
                'S' => rust += r"[^ \t\n\x0B\f\r]",
                control @ ('t' | 'n' | 'r') => rust.extend(['\\', control]),
                other if other.is_ascii_punctuation() && !matches!(other, '<' | '>') => rust.extend(['\\', other]),
                _ => return None,
            },
            ('[', _) | ('&', Some('&')) | ('-', Some('-')) | ('~', Some('~')) if is_in_class => return None,
            ('[', Some(']')) | ('{', Some(' ')) => return None,
            ('[', Some('^')) | ('?', Some('?'))
                if characters.clone().nth(1).is_some_and(|third| "]?".contains(third)) =>
            {
                return None;
            }
            ('-', Some('\\')) if is_in_class && characters.clone().nth(1).is_some_and(char::is_alphabetic) => {
                return None;
            }
            ('[' | ']', _) => {
                is_in_class = character == '[';
                rust.push(character);
            }
            _ if is_in_class => rust.push(character),
            ('(', Some('?')) if characters.clone().nth(1) == Some(':') => rust.push(character),
            ('(', Some('?')) | ('*' | '+' | '?' | '}', Some('+' | '{' | '*')) | ('$', Some(_)) => return None,
            ('$', None) => rust += &format!(r"(?:\r\n|[{LINE_ENDS}])?$"),
            ('.', _) => rust += &format!("[^{LINE_ENDS}]"),
            _ => rust.push(character),
        }
    }
    Some(rust)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pattern_that_means_the_same_is_taken() {
        assert_eq!(in_rust_syntax(r"^a[.\d]+\.").as_deref(), Some(r"^a[.[0-9]]+\."));
        for java in [r"(a)\1", "(?=a)", "a*+", r"\bword", "[a&&b]", "[^].]", "a???", r"[+-\d]"] {
            assert_eq!(in_rust_syntax(java), None, "{java}");
        }
    }
}
