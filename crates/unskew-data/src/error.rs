//! The errors of reading tables and running queries. Their messages say what to do next.

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use itertools::Itertools;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    File { path: String, cause: String },
    /// The user's request is wrong, for example because it names a column that does not exist.
    #[error("{0}")]
    Usage(String),
    /// The embedded engine cannot be trusted to give Spark's answer.
    #[error("{0}")]
    Declined(String),
    /// A query could not compute a value, for example because a cast or a sum failed.
    #[error("the query failed: {0}")]
    Query(String),
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn file(path: impl ToString, cause: impl ToString) -> Self {
        Self::File { path: path.to_string(), cause: cause.to_string() }
    }

    pub fn unknown_column<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let distance = |other: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let known = known.into_iter().map(|name| name.as_ref().to_owned()).unique();
        Self::Usage(format!(
            "there is no column {name}; the nearest are {}",
            known.sorted_by_key(distance).take(5).join(", ")
        ))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        let text = root.message().replace("\nThis issue was likely caused by a bug in DataFusion's code.", "\0");
        let text = text.split('\0').next().unwrap_or_default();
        match root {
            DataFusionError::External(inner) if let Some(original) = inner.downcast_ref::<Self>() => original.clone(),
            _ if text.contains("No space left") || text.contains("File too large") || text.contains("disk space") => {
                Self::Failed(format!(
                    "the disk for temporary files is full ({text}); free some space, point TMPDIR at a larger disk, or raise --memory-limit"
                ))
            }
            DataFusionError::ResourcesExhausted(_) => Self::Failed(format!(
                "the memory limit is too small for this query; raise --memory-limit ({})",
                text.lines().next().unwrap_or_default()
            )),
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => Self::Failed(text.into()),
            DataFusionError::Plan(_) | DataFusionError::NotImplemented(_) | DataFusionError::SchemaError(..) => {
                Self::Declined(format!("the embedded engine cannot run it: {text}"))
            }
            _ => Self::Query(text.into()),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}
