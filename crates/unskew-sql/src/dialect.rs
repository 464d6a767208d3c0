//! The session's settings that decide what a text means.

use unskew_model::coercion::Coercion;
use unskew_model::{SparkConf, SparkVersion, conf};

use crate::Unsupported;

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub coercion: Coercion,
    pub is_case_sensitive: bool,
    /// A backslash in a string stands for itself.
    pub has_raw_strings: bool,
    pub has_double_quoted_names: bool,
    /// For a masked report. A table that is read by its path is then labelled by its alias, and by no step of that path.
    pub masks_paths: bool,
}

impl Dialect {
    /// For a user's statement.
    pub fn of_queries(conf: &SparkConf) -> Result<Self, Unsupported> {
        conf.changes_queries().map_or_else(|| Self::of_expressions(conf), |setting| Err(Unsupported::Setting(setting)))
    }

    /// For the expressions in a user's DataFrame calls.
    pub fn of_expressions(conf: &SparkConf) -> Result<Self, Unsupported> {
        if let Some(setting) = conf.changes_expressions() {
            return Err(Unsupported::Setting(setting));
        }
        let coercion = Coercion::of(conf);
        Ok(Self {
            coercion,
            is_case_sensitive: conf.flag(conf::CASE_SENSITIVE),
            has_raw_strings: conf.flag(conf::RAW_STRINGS),
            has_double_quoted_names: coercion.ansi && conf.flag(conf::DOUBLE_QUOTED_NAMES),
            masks_paths: false,
        })
    }

    /// For SQL that we wrote ourselves.
    pub fn standard(conf: &SparkConf) -> Self {
        let coercion = Coercion::of(conf);
        Self {
            coercion,
            is_case_sensitive: false,
            has_raw_strings: false,
            has_double_quoted_names: false,
            masks_paths: false,
        }
    }

    /// A form of the name that is equal for all its spellings.
    pub fn folded(&self, name: &str) -> String {
        if self.is_case_sensitive { name.to_owned() } else { name.to_lowercase() }
    }

    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.is_case_sensitive { a == b } else { unskew_model::same_name(a, b) }
    }

    /// Whether `'a''b'` holds a quote. Earlier releases read it as two strings in a row.
    pub(crate) fn doubles_quotes(&self) -> bool {
        self.coercion.version >= SparkVersion(4, 1)
    }
}
