//! Reads the bytes of a Spark event log into a typed [`Application`].
//!
//! This crate is internal to unskew. It does not judge what is skewed, and opens no file. A log is read in one pass,
//! and whatever could not be understood is reported in warnings beside the rest.
//!
//! ```
//! let log = br#"{"Event":"SparkListenerLogStart","Spark Version":"3.5.1"}"#;
//! let mut reader = unskew_eventlog::Reader::new(1);
//! reader.read_part("app-1", &log[..])?;
//! assert_eq!(reader.finish()?.spark_version.as_deref(), Some("3.5.1"));
//! # Ok::<(), unskew_eventlog::Error>(())
//! ```

mod application;
mod blocks;
mod builder;
mod codec;
mod error;
mod events;
mod in_order;
pub mod layout;
mod parse;
mod plan;
mod reader;
mod task_event;

pub use application::{Application, Ending, Execution, Job, Metrics, Outcome, Settings, Stage, Task};
pub use error::Error;
pub use plan::{Metric, Node, NodeId, Plan};
pub use reader::Reader;
