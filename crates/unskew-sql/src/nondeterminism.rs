//! The reasons why a second reading, or a retried task, may give other rows or values.
//!
//! SQL rewrites, the drop-ins and the plug-in all use this module, which looks functions up in [`functions`]. The
//! plug-in and the drop-ins pass the names that they find in Spark's own plans. A function that is not in that table
//! counts as nondeterministic.

use unskew_model::DataType;
use unskew_model::node::{NodeKind, Source};

use crate::functions::{self, Determinism};

/// The nodes that turn rows into the objects that a typed Dataset function takes, and turn objects back into rows.
const OBJECT_NODES: [&str; 2] = ["DeserializeToObject", "SerializeFromObject"];

/// A reason why a second reading may give other rows or other values.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Nondeterminism {
    #[error("{0}()")]
    Function(String),
    #[error("{0}(), which we do not know,")]
    UnknownFunction(String),
    #[error("{0}() over rows that tie")]
    Ties(String),
    /// A floating-point sum, of which only the last bits vary. That is harmless unless the sum decides where a row
    /// goes.
    #[error("a floating-point sum that decides a row's place")]
    FloatSum,
    /// A nondeterministic step of the query, named as the user knows it, such as `LIMIT`.
    #[error("{0}")]
    Step(String),
    /// A data source for which Spark's plan does not show how the rows are made.
    #[error("{0}")]
    Source(&'static str),
}

impl Nondeterminism {
    /// The nondeterminism of one function call, apart from that of its arguments. `name` is in lower case.
    pub fn of_function(name: &str, result: &DataType) -> Option<Self> {
        let Some(function) = functions::find(name) else { return Some(Self::UnknownFunction(name.into())) };
        match function.determinism {
            Determinism::Deterministic => None,
            Determinism::FloatSum => (result.is_floating() || *result == DataType::Unknown).then_some(Self::FloatSum),
            Determinism::Ties => Some(Self::Ties(name.into())),
            Determinism::Random | Determinism::Placement | Determinism::RowOrder => Some(Self::Function(name.into())),
        }
    }

    /// The nondeterminism of one call in a plan that Spark made, which may call internal functions that no query can
    /// name.
    pub fn of_planned_function(name: &str, result: &DataType) -> Option<Self> {
        Self::of_function(name, result).filter(|_| !functions::is_internal(name))
    }

    /// The nondeterminism of a node in a plan that Spark made, apart from that of the node's expressions.
    pub fn of_planned_node(name: &str) -> Option<Self> {
        Some(Self::Step(match NodeKind::of(name, "") {
            NodeKind::Limit => "limit()".into(),
            NodeKind::Sample => "sample()".into(),
            NodeKind::EvalPython => "a Python function".into(),
            NodeKind::UserFunction(_) => "a user's function".into(),
            NodeKind::Unknown if OBJECT_NODES.contains(&name) => "a user's function".into(),
            NodeKind::Scan(Source::Database) => return Some(Self::Source("a live database")),
            NodeKind::Unknown => format!("the node {}, which we do not know,", name.split(' ').next().unwrap_or(name)),
            _ => return None,
        }))
    }

    /// The nondeterminism of a window call with a `ROWS` frame, which may end between two rows that tie. A window
    /// function such as `rank` ignores the frame, so the frame adds no nondeterminism to it.
    pub fn of_row_frame(name: &str) -> Option<Self> {
        let is_rank = functions::find(name).is_some_and(|function| function.kind == functions::Kind::Window);
        (!is_rank).then(|| Self::Ties(name.into()))
    }

    /// Returns the first of `causes`, but prefers any other cause to a doubtful source or a floating-point sum.
    pub fn worst(causes: impl IntoIterator<Item = Self>) -> Option<Self> {
        causes.into_iter().min_by_key(|cause| (matches!(cause, Self::Source(_)), *cause == Self::FloatSum))
    }
}
