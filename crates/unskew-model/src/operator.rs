//! The kinds of operator that read a shuffle.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of operator that reads a shuffle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OperatorKind {
    Join,
    Aggregate,
    Window,
    Repartition,
    Sort,
    Scan,
    Other,
}

impl OperatorKind {
    /// The operator's name with its article, such as `a join` or `an aggregate`.
    pub fn with_article(self) -> String {
        let article = if matches!(self, Self::Aggregate | Self::Other) { "an" } else { "a" };
        format!("{article} {self}")
    }
}

impl fmt::Display for OperatorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
