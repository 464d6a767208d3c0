//! The errors that say why an event log cannot be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no Spark events")]
    NotALog,
    #[error("line {0} is longer than the limit of 256 MiB")]
    LineTooLong(u64),
    #[error("it unpacks to over 512 MiB and over 1,000 times its size, which is the limit")]
    ExpandsTooFar,
    #[error("over 1,000,000 of its lines are broken, which is the limit")]
    TooBroken,
    #[error("{0}")]
    Io(#[from] io::Error),
}
