//! A sentence for a report that may have to be masked.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// A sentence, with a masked form if it quotes the user's data. The code that writes the sentence supplies the masked
/// form, since nobody can tell later which parts of the text are data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Remark {
    text: String,
    #[serde(skip)]
    masked: Option<String>,
}

impl Remark {
    /// A sentence that needs no masking, as it has only our own words, figures, and the names of columns.
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), masked: None }
    }

    /// A sentence that quotes a value, a path, a plan or an error. `masked` is the sentence without the quotation.
    pub fn quoting(text: impl Into<String>, masked: impl Into<String>) -> Self {
        Self { text: text.into(), masked: Some(masked.into()) }
    }

    /// An error's message. The whole message is masked, since we cannot know what it quotes.
    pub fn reason(error: impl fmt::Display) -> Self {
        Self::quoting(error.to_string(), "the reason is masked")
    }

    /// Calls `sentence` with `quotation` for the plain form, and with `stand_in` for the masked form.
    pub fn around(quotation: impl fmt::Display, stand_in: &str, sentence: impl Fn(&str) -> String) -> Self {
        Self::quoting(sentence(&quotation.to_string()), sentence(stand_in))
    }

    /// Puts the remark's plain form and its masked form into a longer sentence.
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
