//! Spark's rules as pure functions: hashing, implicit casts, adaptive execution, quantiles and schedule replay.
//!
//! This crate is internal to unskew. It does no I/O and does not use Arrow, so it can be tested without a cluster.

pub mod aqe;
pub mod coercion;
pub mod conf;
pub mod file_write;
pub mod hash;
pub mod join;
pub mod key;
pub mod node;
pub mod operator;
pub mod plugin;
pub mod quantile;
mod remark;
pub mod replay;
pub mod scan;
pub mod severity;
pub mod summary;
pub mod text;
pub mod types;
pub mod units;
pub mod value;

pub use conf::{SparkConf, SparkVersion};
pub use join::{JoinType, Side, Sides};
pub use key::{KeyCount, KeyValues};
pub use operator::OperatorKind;
pub use remark::Remark;
pub use severity::Severity;
pub use types::{Column, DataType, same_name};
