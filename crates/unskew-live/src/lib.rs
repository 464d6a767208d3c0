//! Asks a live Spark session, and rewrites its DataFrames and queries.
//!
//! Internal to unskew. The Python package only runs [`Program`]s and answers [`Question`]s. This crate decides what to
//! ask Spark, and what the answers mean.

mod assembly;
pub mod counts;
mod drop_ins;
mod explained;
mod hot_keys;
mod layers;
mod parameters;
mod plan_entries;
mod plan_lines;
mod print;
mod program;
mod query;
mod remote;
mod request;
mod runtime_errors;
mod sampling;
mod stand_in;
mod texts;
mod trial;
mod variation;

pub use drop_ins::{aggregate, join, join_type, rebalance, sort, window};
pub use layers::{Layer, WindowArguments};
pub use parameters::Parameters;
pub use program::{Program, Question, Spark};
pub use query::sql;
pub use remote::Remote;
pub use request::{RewriteAnswer, RewriteRequest};
pub use stand_in::StandIn;
