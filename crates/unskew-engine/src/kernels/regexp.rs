//! Extracts, replaces and splits text by a regular expression, with the matches that Java would find.

use regex::Regex;
use unskew_data::Result;

use crate::errors::cannot_evaluate;

#[derive(Clone)]
pub struct Matcher {
    pub regex: Regex,
    /// Whether the pattern ends in `$`. Java's `$` matches before a final line break, whereas our translation of it
    /// would include the line break in the match.
    pub ends_in_anchor: bool,
}

impl Matcher {
    fn require_same_matches(&self, text: &str) -> Result<()> {
        match self.ends_in_anchor && text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']) {
            true => cannot_evaluate("$ on a text that ends in a line break"),
            false => Ok(()),
        }
    }

    /// Returns the text of a group in the first match, or an empty string if nothing matches.
    pub fn extract(&self, text: &str, group: usize) -> Result<String> {
        self.require_same_matches(text)?;
        Ok(self.regex.captures(text).and_then(|found| found.get(group)).map_or("", |found| found.as_str()).into())
    }

    /// Replaces every match with the template. Like Java, and unlike Rust, this accepts an empty match right after
    /// another match.
    pub fn replace(&self, text: &str, template: &str) -> Result<String> {
        self.require_same_matches(text)?;
        let (mut replaced, mut copied, mut from) = (String::new(), 0, 0);
        while let Some(found) = (from <= text.len()).then(|| self.regex.captures_at(text, from)).flatten() {
            let whole = found.get_match();
            replaced += &text[copied..whole.start()];
            found.expand(template, &mut replaced);
            (copied, from) = (whole.end(), whole.end());
            match text[from..].chars().next().filter(|_| whole.is_empty()) {
                // Java would step into the middle of this character's surrogate pair.
                Some(next) if next.len_utf16() > 1 => return cannot_evaluate("an empty match ahead of an emoji"),
                next => from += next.map_or(usize::from(whole.is_empty()), char::len_utf8),
            }
        }
        Ok(replaced + &text[copied..])
    }

    /// Splits the text at each match. Empty parts at either end are kept, as Spark's `split` keeps them.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        self.require_same_matches(text)?;
        match self.regex.find_iter(text).any(|found| found.is_empty()) {
            true => cannot_evaluate("split() at an empty match"),
            false => Ok(self.regex.split(text).collect()),
        }
    }

    /// Converts a Java replacement string to the `regex` crate's syntax. Returns `None` if Java would reject it.
    pub fn template(&self, java: &str) -> Option<String> {
        let (mut template, mut characters) = (String::new(), java.chars().peekable());
        while let Some(character) = characters.next() {
            match character {
                '$' => {
                    let with_digit = |group: usize, digit: char| {
                        Some(group * 10 + digit.to_digit(10)? as usize)
                            .filter(|number| *number < self.regex.captures_len())
                    };
                    let mut group = with_digit(0, characters.next()?)?;
                    while let Some(longer) = characters.peek().and_then(|digit| with_digit(group, *digit)) {
                        (group, _) = (longer, characters.next());
                    }
                    template += &format!("${{{group}}}");
                }
                '\\' => template += &characters.next()?.to_string().replace('$', "$$"),
                _ => template.push(character),
            }
        }
        Some(template)
    }
}
