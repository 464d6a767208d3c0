//! Runs a plan on DataFusion as Spark would, and counts keys.
//!
//! This crate is internal to unskew. It declines a query if we cannot be sure of Spark's result. Its functions block,
//! and must not be called from async code.

mod buckets;
mod compare;
pub mod count;
mod embedded;
mod errors;
mod kept;
mod kernels;
mod session;
mod translate;

pub use compare::{Comparison, Digest, compare};
pub use embedded::Embedded;
pub use errors::{from_rewrite, from_sql};
pub use session::{Query, Session, Settings};
