//! An expression of a logged plan once it is translated to SQL, with what is known of its result.

use unskew_model::DataType;

use super::Doubt;

/// A translated expression: its SQL, and what is known of its result.
#[derive(Debug, Clone)]
pub struct SqlValue {
    pub sql: String,
    pub data_type: Option<DataType>,
    /// The SQL of the operand, if the expression is a cast that can turn different values into one.
    pub before_cast: Option<String>,
    /// Whether the value is an integer so far from its type's limits that a sum of two such values cannot overflow.
    pub is_small: bool,
}

impl SqlValue {
    pub fn new(sql: String, data_type: impl Into<Option<DataType>>) -> Self {
        Self { sql, data_type: data_type.into(), before_cast: None, is_small: false }
    }

    pub fn with_doubt(mut self, doubt: impl Into<Option<Doubt>>) -> Self {
        self.sql.extend(doubt.into().map(Doubt::mark));
        self
    }

    pub fn small_if(self, is_small: bool) -> Self {
        Self { is_small, ..self }
    }
}
