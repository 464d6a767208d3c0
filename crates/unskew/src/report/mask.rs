//! `--mask-keys`: takes the user's data out of a report that is shared outside the team.
//!
//! A report is masked field by field, before it is rendered. A sentence that quotes data carries its own masked form,
//! as a [`Remark`](unskew_model::Remark). Code is cut into tokens, of which only words and symbols stay.

use std::collections::{HashMap, HashSet};

use unskew_data::Error;
use unskew_diagnose::Advice;
use unskew_model::{KeyValues, SparkConf};
use unskew_remedy::python;
use unskew_sql::{Dialect, Span, Token, TokenKind, quote};

pub const HIDDEN: &str = "***";
/// The file formats that SQL can name as a table's prefix, as in ``parquet.`path` ``, so that a path follows them.
const FORMATS: [&str; 8] = ["parquet", "delta", "csv", "json", "orc", "avro", "text", "binaryfile"];
/// The fewest characters that a value needs to be searched for in names. A shorter value would match by coincidence.
const TELLING_CHARACTERS: usize = 3;
/// The most words that a value may have to be searched for in names.
const MAX_WORDS: usize = 12;

#[derive(Default)]
pub struct Mask {
    numbers: HashMap<String, usize>,
    /// The values hidden so far, each as its words joined by `_`, since a name may have been made from a value.
    values: HashSet<String>,
    /// Values that are matched against a whole name, which catches values that have no words or very many.
    whole_names: HashSet<String>,
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

/// Cuts SQL into tokens. Text that stops inside a quotation ends in a string token, so that the rest is hidden.
fn tokens(text: &str) -> Vec<Token> {
    let mut end = 0;
    let or_the_rest = |token: unskew_sql::Result<Token>| {
        let token = token.unwrap_or(Token { kind: TokenKind::String, span: Span::new(end, text.len()) });
        end = token.span.end;
        token
    };
    unskew_sql::scan(text, &Dialect::standard(&SparkConf::default())).map(or_the_rest).collect()
}

/// Rewrites a text token by token. `replace` takes a token's kind and the texts of all tokens up to and including it,
/// and returns the token's replacement, or `None` to keep the token.
fn replace_tokens(text: &str, mut replace: impl FnMut(TokenKind, &[&str]) -> Option<String>) -> String {
    let (mut masked, mut end, mut so_far) = (String::new(), 0, Vec::new());
    for Token { kind, span } in tokens(text) {
        so_far.push(span.of(text));
        masked.push_str(&text[end..span.start]);
        masked.push_str(replace(kind, &so_far).as_deref().unwrap_or(span.of(text)));
        end = span.end;
    }
    masked
}

/// Whether the last token is a number that shapes the query instead of being data: a position after `BY`, or the count
/// of `LIMIT` or `REPARTITION`.
fn shapes_the_query(so_far: &[&str]) -> bool {
    let is_small = |token: &str| token.len() <= 3 && token.parse::<u16>().is_ok();
    let mut before = so_far.iter().rev().take(20).skip_while(|token| is_small(token) || **token == ",");
    match (before.next(), before.next()) {
        (Some(&"("), Some(word)) => word.eq_ignore_ascii_case("REPARTITION"),
        (Some(word), _) => word.eq_ignore_ascii_case("BY") || word.eq_ignore_ascii_case("LIMIT"),
        _ => false,
    }
}

/// Masks an error by keeping only its kind. Its message may quote a path, a query or a value, in a library's words.
pub fn error(error: Error) -> Error {
    let what = match error {
        Error::Interrupted => return error,
        Error::File { .. } => "an input cannot be read",
        Error::Usage(_) => "the arguments or the query are not valid",
        Error::Declined(_) => "the embedded engine cannot be trusted with this input",
        Error::Query(_) | Error::Failed(_) => "the command failed",
    };
    let message = format!("{what}. The reason may quote your data; to see it, run again without masking the keys");
    match error {
        Error::Usage(_) => Error::Usage(message),
        Error::Declined(_) => Error::Declined(message),
        _ => Error::Failed(message),
    }
}

impl Mask {
    /// Replaces a key's values with `key_1`, `key_2` and so on, so that a reader can still tell keys apart. NULL stays
    /// NULL.
    pub fn key(&mut self, values: &mut KeyValues) {
        for value in values.iter_mut().flatten() {
            self.remember(value);
            let next = self.numbers.len() + 1;
            *value = format!("key_{}", self.numbers.entry(std::mem::take(value)).or_insert(next));
        }
    }

    fn remember(&mut self, value: &str) {
        let least = TELLING_CHARACTERS + usize::from(value.parse::<f64>().is_ok());
        self.values.extend(Some(words(value).join("_")).filter(|value| value.chars().count() >= least));
    }

    /// Records a value that some name is known to be made from, so that such names are hidden however short the value
    /// is.
    pub fn hide_in_names(&mut self, value: &str) {
        let joined = words(value).join("_");
        self.values.extend([joined.to_lowercase(), joined].into_iter().filter(|value| !value.is_empty()));
        self.whole_names.insert(value.into());
    }

    fn holds_a_value(&self, name: &str) -> bool {
        if self.whole_names.contains(name.trim_matches('`')) {
            return true;
        }
        let words = words(name);
        let runs = (0..words.len())
            .flat_map(|start| (start + 1..=words.len().min(start + MAX_WORDS)).map(move |end| start..end));
        !self.values.is_empty() && runs.into_iter().any(|run| self.values.contains(&words[run].join("_")))
    }

    /// Hides the name of a job or a column if it contains a value that has been hidden.
    pub fn name(&self, name: &mut String) {
        if self.holds_a_value(name) {
            *name = HIDDEN.into();
        }
    }

    /// Hides the literals, paths and comments of SQL. Every literal is hidden, as a filter can name a key that was
    /// never counted.
    pub fn sql(&mut self, text: &mut String) {
        for Token { kind, span } in tokens(text) {
            match kind {
                TokenKind::String => self.remember(&quote::unescaped(span.of(text))),
                TokenKind::Number => self.remember(span.of(text)),
                _ => {}
            }
        }
        *text = replace_tokens(text, |kind, so_far| {
            let token = so_far[so_far.len() - 1];
            let is_path = matches!(so_far, [.., format, ".", _] if FORMATS.contains(&&*format.to_lowercase()));
            let is_compared = matches!(so_far, [.., before, _] if before.ends_with(['=', '>']));
            let is_flag = ["true", "false"].contains(&&*token.to_lowercase());
            match kind {
                TokenKind::String => Some(format!("'{HIDDEN}'")),
                TokenKind::Number if !shapes_the_query(so_far) => Some(HIDDEN.into()),
                TokenKind::Comment => Some(format!("/* {HIDDEN} */")),
                // Spark names a column without an alias after its expression, which may hold literals.
                TokenKind::QuotedName if is_path || token.contains(['(', '/']) || self.holds_a_value(token) => {
                    Some(format!("`{HIDDEN}`"))
                }
                TokenKind::Word if is_path || (is_flag && is_compared) || self.holds_a_value(token) => {
                    Some(HIDDEN.into())
                }
                _ => None,
            }
        });
    }

    /// Masks a suggested call of the Python package. The strings in `hot_keys` are values, and all other strings are
    /// SQL.
    fn python(&mut self, text: &mut String) {
        let mut is_in_keys = false;
        let without_values = replace_tokens(text, |kind, so_far| {
            let token = so_far[so_far.len() - 1];
            is_in_keys = matches!(so_far, [.., "hot_keys", "=", "["]) || (is_in_keys && token != "]");
            match kind {
                TokenKind::String if is_in_keys => Some(python::string(HIDDEN)),
                TokenKind::String => {
                    let mut sql = quote::unescaped(token.get(1..token.len() - 1).unwrap_or_default());
                    self.sql(&mut sql);
                    Some(python::string(&sql))
                }
                _ => None,
            }
        });
        // A keyword argument may be named after a value in its string, so names are checked in a second pass.
        *text = replace_tokens(&without_values, |kind, so_far| {
            (kind == TokenKind::Word && self.holds_a_value(so_far[so_far.len() - 1])).then(|| HIDDEN.into())
        });
    }

    pub fn advice(&mut self, advice: &mut Advice) {
        let Advice { description, code, python, remedy: _, name: _, changes_results: _, conf: _, price: _ } = advice;
        description.mask();
        code.iter_mut().for_each(|code| self.sql(code));
        python.iter_mut().for_each(|line| self.python(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str, mask: fn(&mut Mask, &mut String)) -> String {
        let mut text = text.to_owned();
        mask(&mut Mask::default(), &mut text);
        text
    }

    #[test]
    fn sql_keeps_its_shape_and_loses_its_values() {
        let cases = [
            (
                r"city <=> 'O\'Hara' OR id IN (7, -4711L) OR d = DATE'2024-01-05'",
                "city <=> '***' OR id IN (***, -***) OR d = DATE'***'",
            ),
            (
                "FROM parquet.`t/city=Oslo` GROUP BY 1, 2 LIMIT 20 -- for Oslo",
                "FROM parquet.`***` GROUP BY 1, 2 LIMIT 20 /* *** */",
            ),
            ("SELECT 'New York' AS is_New_York, `nvl(a, b)`, vip = true", "SELECT '***' AS ***, `***`, vip = ***"),
            ("ORDER BY 4711 - id, 'cut sho", "ORDER BY *** - id,'***'"),
        ];
        for (text, expected) in cases {
            assert_eq!(masked(text, Mask::sql), expected);
        }
    }

    #[test]
    fn python_loses_its_keys_and_the_literals_of_its_sql() {
        let call =
            r#"unskew.window(df, by="nvl(a, 'O\\'Hara')", is_Oslo="b = 'Oslo'", hot_keys=[("a]", None)], x="y")"#;
        let expected = r#"unskew.window(df, by="nvl(a, '***')", ***="b = '***'", hot_keys=[("***", None)], x="y")"#;
        assert_eq!(masked(call, Mask::python), expected);
    }
}
