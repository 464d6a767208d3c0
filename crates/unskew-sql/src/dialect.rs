//! The session settings that decide how SQL text is parsed and typed.

use unskew_model::coercion::Coercion;
use unskew_model::{SparkConf, SparkVersion, conf};

use crate::Unsupported;

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub coercion: Coercion,
    pub is_case_sensitive: bool,
    /// Whether a backslash in a string literal stands for itself (`spark.sql.parser.escapedStringLiterals`).
    pub has_raw_strings: bool,
    pub has_double_quoted_names: bool,
    /// Whether the report is masked. If so, a table that is read by its path is labelled by its alias, never by the
    /// path.
    pub masks_paths: bool,
}

impl Dialect {
    /// The dialect of a user's statement. Fails under a setting that changes a query's meaning in a way that we do not
    /// model.
    pub fn of_queries(conf: &SparkConf) -> Result<Self, Unsupported> {
        conf.changes_queries().map_or_else(|| Self::of_expressions(conf), |setting| Err(Unsupported::Setting(setting)))
    }

    /// The dialect of the expressions in a user's DataFrame calls.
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

    /// The dialect of SQL that unskew generated, which ignores the session's parser settings.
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

    /// Returns `name` in a form that is equal for all its spellings: lower case, unless the session is case-sensitive.
    pub fn folded(&self, name: &str) -> String {
        if self.is_case_sensitive { name.to_owned() } else { name.to_lowercase() }
    }

    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.is_case_sensitive { a == b } else { unskew_model::same_name(a, b) }
    }

    /// Whether `'a''b'` is one string that holds a quote. Releases before Spark 4.1 read two adjacent strings instead.
    pub(crate) fn doubles_quotes(&self) -> bool {
        self.coercion.version >= SparkVersion(4, 1)
    }
}
