//! Asks a live Spark session, and rewrites its DataFrames and queries.
//!
//! Internal to unskew. The Python package only runs [`Program`]s and answers [`Question`]s. What to ask, and what to
//! make of the answers, is decided here.

pub mod counts;
mod drop_ins;
mod explained;
mod print;
mod program;
mod query;
mod remote;
mod request;
mod sampling;
mod texts;

pub use drop_ins::{On, aggregate, join, join_type, rebalance, window};
pub use program::{Program, Question, Spark};
pub use query::sql;
pub use remote::Remote;
pub use request::{Answer, Request};
