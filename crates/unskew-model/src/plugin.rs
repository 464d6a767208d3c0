//! What the plug-in says of one skewed shuffle. It writes this to the event log, and `diagnose` reads it back.
//!
//! Users keep their logs, so this is a stored format. A field may be added with a default. Any other change needs a
//! new [`VERSION`], and the old ones must still be read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::aqe::Aqe;
use crate::{KeyValues, OperatorKind, SparkVersion};

/// For `spark.plugins`.
pub const CLASS: &str = "unskew.spark.UnskewPlugin";
/// Each has a JAR of its own.
pub const SPARK_LINES: [SparkVersion; 3] = [SparkVersion(3, 5), SparkVersion(4, 1), SparkVersion(4, 3)];
/// The bytes that a row counts for, however well it compresses. At AQE's default threshold of 256 MiB, a partition is
/// then skewed from 17 million rows on.
pub const MIN_ROW_LOAD: f64 = 16.0;

/// The name under which Spark logs it.
pub const EVENT: &str = "unskew.spark.HotKeysEvent";
pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub shuffle_id: u32,
    /// The accumulator that counts the rows written, by which a logged plan knows the shuffle.
    pub rows_metric: u64,
    pub operator: OperatorKind,
    pub key_columns: Vec<String>,
    /// The largest first. All figures are estimates, from a sample.
    pub keys: Vec<Key>,
    pub share_of: Measure,
    /// The shuffle holds only the rows that an earlier cure took out.
    #[serde(default)]
    pub is_inside_cut: bool,
    pub is_masked: bool,
    pub aqe: Aqe,
    pub aqe_reason: String,
    pub outcome: Outcome,
    /// The names of the remedies that were applied, or would have been.
    pub remedies: Vec<String>,
    /// What was done, or why nothing was.
    pub summary: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Key {
    pub values: KeyValues,
    pub rows: u64,
    pub share: f64,
    pub partition: usize,
}

/// What makes the keys hot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The shuffle's rows.
    Rows,
    /// The shuffle's bytes.
    Bytes,
    /// The pairs of rows that a join makes.
    Pairs,
}

/// What the plug-in did about a skewed shuffle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It changed the plan.
    Cured,
    /// It was only observing.
    WouldCure,
    /// Spark spreads the key by itself.
    LeftToSpark,
    /// It has no safe cure.
    Declined,
}

impl Report {
    /// What the keys have shares of, as in `70% of the rows`.
    pub fn whole(&self) -> String {
        let measure = self.share_of.whole();
        format!("{measure}{}", if self.is_inside_cut { " within an earlier cut" } else { "" })
    }
}

impl Measure {
    pub fn whole(self) -> &'static str {
        match self {
            Self::Rows => "the rows",
            Self::Bytes => "the bytes",
            Self::Pairs => "the join's pairs",
        }
    }
}

impl Outcome {
    /// `summary` is a [`Report`]'s.
    pub fn with(self, summary: &str) -> String {
        let verb = match self {
            Self::Cured => "cured",
            Self::WouldCure => "spark.unskew.mode=fix would cure it",
            Self::LeftToSpark => "left to Spark",
            Self::Declined => "not cured",
        };
        format!("{verb}: {summary}")
    }
}
