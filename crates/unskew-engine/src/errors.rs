//! Converts errors between `unskew-data` and the crates that do no I/O.

use unskew_data::Error;
use unskew_remedy::Decline;

pub fn from_sql(error: unskew_sql::Error) -> Error {
    from_rewrite(error.into())
}

pub fn from_rewrite(error: unskew_rewrite::Error) -> Error {
    match error {
        unskew_rewrite::Error::Declined(reason) => Error::Declined(reason.to_string()),
        unskew_rewrite::Error::Engine(cause) => Error::Failed(cause),
        other => Error::Usage(other.to_string()),
    }
}

/// Converts an error for the rewriter. A query that fails here only declines the rewrite, because the value that we
/// fail on may be one that Spark never computes.
pub(crate) fn to_rewrite(error: Error) -> unskew_rewrite::Error {
    match error {
        Error::Declined(_) | Error::Query(_) => Decline::Engine(error.to_string()).into(),
        other => unskew_rewrite::Error::Engine(other.to_string()),
    }
}

/// Returns the error that declines a query because the engine cannot evaluate `what` exactly as Spark does.
pub(crate) fn cannot_evaluate<T>(what: impl std::fmt::Display) -> Result<T, Error> {
    Err(Error::Declined(format!("the embedded engine cannot evaluate {what} as Spark does")))
}
