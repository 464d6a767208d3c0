//! Why a statement could not be read.

use itertools::Itertools;

use crate::span::Position;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the query does not parse: expected {expected}, but found {found} at {position}")]
    Syntax { expected: String, found: String, position: Position },
    #[error("the query does not parse: it is empty")]
    Empty,
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error("{0} is not supported: Spark plans its join itself. Pass the query that feeds it instead")]
    ChangesRows(&'static str),
    #[error("this {0} has no SELECT to look at")]
    NoQuery(String),
    #[error("the query reads the table {0}; say where it is with --table {0}=PATH")]
    UnknownTable(String),
    #[error("there is no column {name}; the nearest are {}", nearest.join(", "))]
    UnknownColumn { name: String, nearest: Vec<String> },
    /// Looking a table up in the catalog failed, with this message.
    #[error("{0}")]
    Catalog(String),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
}

impl Error {
    /// Whether the statement runs no query, so that leaving it unread hides no skew.
    pub fn runs_no_query(&self) -> bool {
        const MAY_RUN_ONE: [&str; 7] = ["BEGIN", "CALL", "COPY", "DECLARE", "EXECUTE", "OPTIMIZE", "SET"];
        match self {
            Self::Unsupported(Unsupported::Statement(verb)) => !MAY_RUN_ONE.contains(verb),
            other => matches!(other, Self::NoQuery(_)),
        }
    }

    pub fn unknown_column<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let distance = |other: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let known = known.into_iter().map(|name| name.as_ref().to_owned()).unique();
        Self::UnknownColumn { name: name.into(), nearest: known.sorted_by_cached_key(distance).take(5).collect() }
    }
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Limit {
    #[error("the query is longer than the limit of 200,000 tokens")]
    Tokens,
    #[error("the query is nested deeper than the limit of 200 levels")]
    Nesting,
    #[error("the query chains more than the limit of 2,000 set operations")]
    SetOperations,
    #[error("the script is longer than the limit of 1,000 statements")]
    Statements,
}

/// A construct that Spark may well accept, but that we do not model. This error is never the user's mistake.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unsupported {
    #[error("we do not model {0}")]
    Construct(String),
    #[error("we do not model a statement that starts with {0}")]
    Statement(&'static str),
    #[error("we cannot read SQL as Spark does under {0}")]
    Setting(String),
    #[error("we cannot tell for certain what {0} refers to; give it a name of its own, or say which table it is from")]
    UnclearName(String),
    #[error("${{{0}}} has no value; give it with --var {0}=VALUE")]
    Variable(String),
    /// A table cannot be read. The message is shown as it is, and may be Spark's own.
    #[error("{0}")]
    Table(String),
}

impl Unsupported {
    pub fn construct(what: impl Into<String>) -> Self {
        Self::Construct(what.into())
    }
}

pub(crate) fn unsupported<T>(construct: impl Into<String>) -> Result<T> {
    Err(Unsupported::construct(construct).into())
}
