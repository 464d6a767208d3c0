//! Finds a query's operators, and edits remedies into its text.
//!
//! Internal to unskew. The crate does no I/O: whatever it needs to know of the data, it asks of an [`Engine`].
//!
//! ```text
//! text ─► analyse ─► operators ─► decide ─► build a cure ─► edit ─► text
//! ```

mod analyse;
mod build;
pub mod cure;
mod edit;
mod engine;
mod fixer;
mod naming;
mod spelling;
mod text_edits;

pub use analyse::{Analysis, Need, Operator, Skipped};
pub use cure::Backend;
pub use engine::{Definition, Engine, Input, Measured, Reading, Repeats, even_sample};
pub use fixer::{Alternative, Fixed, Fixer, Outcome};
pub use naming::Naming;
use unskew_remedy::Decline;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The SQL has a mistake, or exceeds one of our limits.
    #[error(transparent)]
    Sql(unskew_sql::Error),
    #[error("{0}")]
    Usage(String),
    /// Rewriting could go on only at the risk of wrong rows or wrong advice.
    #[error(transparent)]
    Declined(#[from] Decline),
    /// The engine could not read the data.
    #[error("{0}")]
    Engine(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<unskew_sql::Error> for Error {
    fn from(error: unskew_sql::Error) -> Self {
        match error {
            unskew_sql::Error::Unsupported(reason) => reason.into(),
            unskew_sql::Error::Catalog(cause) => Self::Engine(cause),
            other => Self::Sql(other),
        }
    }
}

impl From<unskew_sql::Unsupported> for Error {
    fn from(reason: unskew_sql::Unsupported) -> Self {
        Self::Declined(reason.into())
    }
}

/// Separates a refusal, the inner error, from a failure, so that one odd part of a query does not hide the rest.
pub fn or_declined<T>(result: Result<T>) -> Result<unskew_remedy::Result<T>> {
    match result {
        Err(Error::Declined(reason)) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}
