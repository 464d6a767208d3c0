//! Parses Spark SQL text and binds it to a typed plan.
//!
//! This crate is internal to unskew. It knows nothing of skew, and does no I/O.
//!
//! ```text
//! text ─► parse ─► Statement ─► bind ─► Plan    what the query computes: nodes, columns and typed expressions
//!                                   └─► Blocks  where in the text each of those is written
//! ```
//!
//! A query is never printed from its tree. A rewrite edits the query's text, at the spans that the blocks record.

mod assemble;
mod ast;
pub mod bind;
pub mod block;
pub mod correlation;
mod definitions;
pub mod demand;
pub mod determinism;
mod dialect;
mod error;
pub mod expr;
pub mod frame;
pub mod functions;
mod ids;
mod interval;
pub mod names;
pub mod namespace;
pub mod nondeterminism;
mod parse;
pub mod plan;
pub mod pushdown;
pub mod quote;
pub mod script;
mod span;
mod ties;
mod typing;
pub mod variables;

pub use ast::{SetOperator, Statement, Target};
pub use bind::{Bound, Catalog, bind};
pub use dialect::Dialect;
pub use error::{Error, Limit, Result, Unsupported};
pub use expr::{Expr, Op};
pub use ids::{ColumnId, NodeId};
pub use names::Names;
pub use parse::{SharedWindow, Token, TokenKind, check_expression, parse, scan};
pub use plan::Plan;
pub use span::Span;
