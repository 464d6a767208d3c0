//! Decides whether a skewed operator needs a remedy, picks the remedy, and writes its recipe of relational steps.
//!
//! Internal to unskew. Everything here is a pure function, and every front end goes through it:
//!
//! ```text
//! Shape + Statistics + Cluster + Choice ─► decide ─► candidates, best first
//!                         Operator + a candidate ─► remedies::rewrite ─► Recipe
//! ```

mod case;
mod decide;
mod decline;
pub mod expression;
pub mod helper_columns;
mod hot;
mod lineage;
pub mod operator;
mod predict;
pub mod price;
pub mod python;
pub mod recipe;
pub mod remedies;
mod remedy;
mod shape;
mod sizing;
pub mod skew;

pub use case::DEFAULT_MAX_BROADCAST;
pub use case::{Case, Choice};
pub use decide::{Action, Candidate, Decision, Reason, decide};
pub use decline::{Decline, Result};
pub use hot::{HotKey, HotSide};
pub use lineage::Lineage;
pub use predict::{Broadcast, Cluster, Prediction};
pub use price::Price;
pub use remedies::Rewrite;
pub use remedy::Remedy;
pub use shape::{Harmless, JoinHint, JoinShape, Observed, Shape};
pub use sizing::Sizing;
pub use skew::{Skew, Statistics};
