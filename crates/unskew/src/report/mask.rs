//! Takes the users' data out of a report that leaves the team.
//!
//! A report is masked field by field, before it is rendered. A sentence that quotes data brings its own masked form, as
//! a [`Remark`](unskew_model::Remark). Code is cut into tokens, of which only words and symbols stay.

use std::collections::{HashMap, HashSet};

use unskew_data::Error;
use unskew_diagnose::Advice;
use unskew_model::{KeyValues, SparkConf};
use unskew_remedy::python;
use unskew_sql::{Dialect, Span, Token, TokenKind, quote};

pub const HIDDEN: &str = "***";
/// After one of these and a dot comes a path.
const FORMATS: [&str; 8] = ["parquet", "delta", "csv", "json", "orc", "avro", "text", "binaryfile"];
/// A shorter value would be found in names by chance.
const TELLING_CHARACTERS: usize = 3;
/// A value of more words is not looked for in names.
const MAX_WORDS: usize = 12;

#[derive(Default)]
pub struct Mask {
    numbers: HashMap<String, usize>,
    /// The values hidden so far, each as its words joined by `_`, since a name may have been made from one.
    values: HashSet<String>,
    /// Names that are values, for those that have no words or very many.
    whole_names: HashSet<String>,
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

/// A text that stops inside a quotation ends in a string, so that the rest is hidden.
fn tokens(text: &str) -> Vec<Token> {
    let mut end = 0;
    let or_the_rest = |token: unskew_sql::Result<Token>| {
        let token = token.unwrap_or(Token { kind: TokenKind::String, span: Span::new(end, text.len()) });
        end = token.span.end;
        token
    };
    unskew_sql::scan(text, &Dialect::standard(&SparkConf::default())).map(or_the_rest).collect()
}

/// `replace` takes the texts of the tokens so far, and returns what stands for the last of them, if anything does.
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

/// A position after `BY`, or the count of `LIMIT` or `REPARTITION`.
fn shapes_the_query(so_far: &[&str]) -> bool {
    let is_small = |token: &str| token.len() <= 3 && token.parse::<u16>().is_ok();
    let mut before = so_far.iter().rev().take(20).skip_while(|token| is_small(token) || **token == ",");
    match (before.next(), before.next()) {
        (Some(&"("), Some(word)) => word.eq_ignore_ascii_case("REPARTITION"),
        (Some(word), _) => word.eq_ignore_ascii_case("BY") || word.eq_ignore_ascii_case("LIMIT"),
        _ => false,
    }
}

/// An error may quote a path, a query or a value, in words that are not ours. So only its kind is kept.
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
    /// Numbers the values, so that a reader can still tell keys apart. NULL stays NULL.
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

    /// For a value that a name is known to be made from, however short it is.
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

    /// For the name of a job or a column, which stays unless it spells out a value that has been hidden.
    pub fn name(&self, name: &mut String) {
        if self.holds_a_value(name) {
            *name = HIDDEN.into();
        }
    }

    /// Every literal goes, as a filter can name a key that we never counted. So do paths and comments.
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
                // Spark names a column without an alias after its expression.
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

    /// For our calls of the Python package, whose strings hold SQL, but for the keys.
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
        // A keyword argument may be named after a value in its own string.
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
