//! The rules for when the plug-in may split a key's rows ahead of a write to files. The plug-in applies these rules to
//! a live plan, and `diagnose` applies them to a logged plan before it advises turning the plug-in on.

use schemars::JsonSchema;
use serde::Deserialize;

/// The file formats for which no reader opens a single file and expects to find all of a key's rows there.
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
    /// Whether a key's rows may be split among several of the written files, because no reader expects them in one
    /// file.
    pub fn may_split_a_key(&self) -> bool {
        !self.is_bucketed && COLUMNAR_FORMATS.contains(&&*self.format)
    }

    /// Whether the plug-in may cut a hot key out of the user's own `repartition` ahead of this write. Where each key
    /// has its own folder, the repartition only serves to keep the number of files in each folder small.
    pub fn lets_repartition_be_cut(&self) -> bool {
        self.has_folder_per_key && self.may_split_a_key()
    }
}
