//! A hash join for DataFusion that splits its own hot keys, and spills when memory is short.
//!
//! The stock join gives each hash partition to one thread, so a hot key leaves the others idle. Here no thread owns a
//! key. All share one read-only hash table, and the pairs that a probe batch matches are cut into pieces of one output
//! batch each, which any thread may take. Work is judged by what it produces, so it needs no hint and no statistics,
//! and a key that multiplies rows is cut like any other.
//!
//! ```text
//! build side ──► one table, rows grouped by key ◄── look-ups ◄── probe batches
//!                        ▲                             │
//!                        └── pieces, on any thread ◄── queue
//! ```
//!
//! When the build side does not fit the memory pool, both sides are partitioned to disk, and a partition that still
//! does not fit is joined block by block.
//!
//! Inner, outer, semi and anti joins are covered, with composite keys, extra predicates and null-safe equality. Mark
//! joins, `NOT IN`, nested keys and unbounded inputs stay with the stock operator.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::physical_plan::collect;
//! use datafusion::prelude::{JoinType, SessionContext};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let state = SessionStateBuilder::new().with_default_features().build();
//! let context = SessionContext::new_with_state(unskew_datafusion::with_skew_join(state));
//!
//! let parities = |name: &str, rows: i64| {
//!     let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row % 2)));
//!     context.read_batch(RecordBatch::try_from_iter([(name, keys)])?)
//! };
//! let joined = parities("a", 1000)?.join(parities("b", 10)?, JoinType::Inner, &["a"], &["b"], None)?;
//! let plan = joined.create_physical_plan().await?;
//! let batches = collect(plan.clone(), context.task_ctx()).await?;
//!
//! assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 5000);
//! assert_eq!(unskew_datafusion::join_reports(&plan).len(), 1);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod counters;
mod driver;
mod exec;
mod join;
mod keys;
mod lock;
mod probe;
mod queue;
mod report;
mod row_range;
mod rule;
mod spill;
mod table;

pub use counters::{SkewedPartition, ThreadWork};
pub use report::{JoinReport, join_reports};
pub use rule::with_skew_join;
