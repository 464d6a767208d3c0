//! Opens Parquet, Delta, CSV and JSON tables, and gives their values as Spark sees them.
//!
//! This crate is internal to unskew, and knows neither SQL nor event logs. Its functions block, and must not be called
//! from async code.

pub mod dictionary;
mod error;
pub mod location;
mod parallel;
pub mod spark;
pub mod table;
mod watch;

pub use datafusion;
pub use error::{Error, Result};
pub use parallel::{STACK_BYTES, in_parallel};
pub use watch::Watch;
