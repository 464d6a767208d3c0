//! Errors as they pass between the tables and the crates that know no I/O.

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

/// A value that we fail on may be one that Spark never computes, so that is no fault of the query.
pub(crate) fn to_rewrite(error: Error) -> unskew_rewrite::Error {
    match error {
        Error::Declined(_) | Error::Query(_) => Decline::Engine(error.to_string()).into(),
        other => unskew_rewrite::Error::Engine(other.to_string()),
    }
}

pub(crate) fn cannot_evaluate<T>(what: impl std::fmt::Display) -> Result<T, Error> {
    Err(Error::Declined(format!("the embedded engine cannot evaluate {what} as Spark does")))
}
