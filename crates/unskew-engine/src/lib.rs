//! Runs a plan on DataFusion as Spark would, and counts keys.
//!
//! Internal to unskew. Where we cannot be sure of Spark's result, it declines. Its functions block, and must not be
//! called from async code.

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
