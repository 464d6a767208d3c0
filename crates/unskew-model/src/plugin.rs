//! The plug-in's report on one skewed shuffle, which it writes to the event log and `diagnose` reads back.
//!
//! Users keep their logs, so the report is a stored format. A field may be added with a default. Any other change needs
//! a new [`VERSION`], and reports of the old versions must still be read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::aqe::Aqe;
use crate::{KeyValues, OperatorKind, SparkVersion};

/// The plug-in's class name, which users put in `spark.plugins`.
pub const CLASS: &str = "unskew.spark.UnskewPlugin";
/// The Spark release lines that the plug-in supports. Each line has its own JAR.
pub const SPARK_LINES: [SparkVersion; 3] = [SparkVersion(3, 5), SparkVersion(4, 1), SparkVersion(4, 3)];
/// The fewest bytes that the plug-in counts a row as, however well the row compresses. At AQE's default threshold of
/// 256 MiB, a partition can therefore be skewed from 17 million rows on.
pub const MIN_ROW_LOAD: f64 = 16.0;

/// The event name under which Spark logs a [`Report`].
pub const EVENT: &str = "unskew.spark.HotKeysEvent";
pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub shuffle_id: u32,
    /// The id of the accumulator that counts the shuffle's written rows, which identifies the shuffle in a logged plan.
    pub rows_metric: u64,
    pub operator: OperatorKind,
    pub key_columns: Vec<String>,
    /// The hot keys, with the largest first. Their figures are estimated from a sample.
    pub keys: Vec<Key>,
    pub share_of: Measure,
    /// Whether the shuffle holds only the rows that an earlier cure took out.
    #[serde(default)]
    pub is_inside_cut: bool,
    pub is_masked: bool,
    pub aqe: Aqe,
    pub aqe_reason: String,
    pub outcome: Outcome,
    /// The names of the remedies that were applied, or would have been.
    pub remedies: Vec<String>,
    /// A sentence on what the plug-in did, or why it did nothing.
    pub summary: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Key {
    pub values: KeyValues,
    pub rows: u64,
    pub share: f64,
    pub partition: usize,
}

/// The quantity of which a hot key has a large share.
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
    /// The plug-in changed the plan.
    Cured,
    /// The plug-in had a cure, but was only observing.
    WouldCure,
    /// Spark spreads the key by itself.
    LeftToSpark,
    /// The plug-in has no safe cure.
    Declined,
}

impl Report {
    /// The words for the total that the keys have shares of, such as `the rows` in `70% of the rows`.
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
    /// Prefixes [`Report::summary`] with the words for this outcome.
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
