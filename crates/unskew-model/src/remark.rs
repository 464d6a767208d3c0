//! A sentence for a report that may have to be masked.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// Whoever writes the sentence says whether it quotes the user's data, since nobody can tell from the text later.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Remark {
    text: String,
    #[serde(skip)]
    masked: Option<String>,
}

impl Remark {
    /// It has only our own words, figures, and the names of columns.
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), masked: None }
    }

    /// It quotes a value, a path, a plan or an error. `masked` says what it can without them.
    pub fn quoting(text: impl Into<String>, masked: impl Into<String>) -> Self {
        Self { text: text.into(), masked: Some(masked.into()) }
    }

    /// An error, of which we cannot know what it quotes.
    pub fn reason(error: impl fmt::Display) -> Self {
        Self::quoting(error.to_string(), "the reason is masked")
    }

    /// One sentence, written around a quotation and around what stands for it.
    pub fn around(quotation: impl fmt::Display, stand_in: &str, sentence: impl Fn(&str) -> String) -> Self {
        Self::quoting(sentence(&quotation.to_string()), sentence(stand_in))
    }

    /// Puts both forms into a longer sentence.
    pub fn within(&self, sentence: impl Fn(&str) -> String) -> Self {
        Self { text: sentence(&self.text), masked: self.masked.as_deref().map(sentence) }
    }

    pub fn mask(&mut self) {
        if let Some(masked) = self.masked.take() {
            self.text = masked;
        }
    }
}

impl std::ops::Deref for Remark {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
