//! What the plug-in may do to the rows ahead of a write to files. The plug-in applies these rules to a live plan, and
//! `diagnose` applies them to a logged one before it advises the plug-in.

use schemars::JsonSchema;
use serde::Deserialize;

/// The formats whose files nobody opens one at a time, expecting all of a key's rows in one file.
const COLUMNAR_FORMATS: [&str; 2] = ["orc", "parquet"];

/// A write of a stage's rows to files, by one of Spark's own file formats.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileWrite {
    /// The format's short name, in lower case.
    pub format: String,
    pub is_bucketed: bool,
    /// Whether the write is partitioned by every column that the shuffle's key reads.
    pub has_folder_per_key: bool,
}

impl FileWrite {
    /// Whether nothing counts on a key's rows lying together in one of the written files.
    pub fn may_split_a_key(&self) -> bool {
        !self.is_bucketed && COLUMNAR_FORMATS.contains(&&*self.format)
    }

    /// Whether the plug-in cuts a hot key out of the user's own `repartition` ahead of this write. The repartition then
    /// only serves to keep each folder's files few.
    pub fn lets_repartition_be_cut(&self) -> bool {
        self.has_folder_per_key && self.may_split_a_key()
    }
}
