//! `LIKE` and `RLIKE`.

use datafusion::logical_expr::{self as df, lit};
use unskew_data::Result;
use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::expr::Pattern;

use super::Translator;
use crate::errors::lacks;

impl Translator<'_> {
    pub(super) fn matches(&self, pattern: Pattern, value: &Expr, wanted: &Expr) -> Result<df::Expr> {
        let text = |operand: &Expr| self.converted(operand, &DataType::String);
        let lower = |operand: &Expr| self.library("lower", vec![text(operand)?], &DataType::String);
        match pattern {
            Pattern::Like => Ok(text(value)?.like(text(wanted)?)),
            Pattern::LikeInAnyCase => Ok(lower(value)?.like(lower(wanted)?)),
            Pattern::Regex => match wanted.as_literal().and_then(in_rust_syntax) {
                Some(regex) => self.library("regexp_like", vec![text(value)?, lit(regex)], &DataType::Boolean),
                None => lacks(format!("the regular expression {wanted}")),
            },
        }
    }
}

/// A regular expression of Java's, if it uses only what we can say in Rust's syntax.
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
                other if other.is_ascii_punctuation() && !matches!(other, '<' | '>') => rust.extend(['\\', other]),
                _ => return None,
            },
            ('[', _) | ('&', Some('&')) | ('-', Some('-')) | ('~', Some('~')) if is_in_class => return None,
            ('[', Some(']')) => return None,
            ('[' | ']', _) => {
                is_in_class = character == '[';
                rust.push(character);
            }
            _ if is_in_class => rust.push(character),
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
        for java in [r"(a)\1", "(?=a)", "a*+", r"\bword", "[a&&b]"] {
            assert_eq!(in_rust_syntax(java), None, "{java}");
        }
    }
}
