//! Decides whether a second reading of the same tables, or a retried task, gives the same rows. A remedy needs that
//! guarantee if it reads an input twice, or partitions rows by their values.
//!
//! SQL rewrites, the drop-ins and the plug-in all use this module, which looks functions up in [`functions`]. The
//! plug-in and the drop-ins pass the names that they find in Spark's own plans. In a [`Plan`], every column and node
//! gets its answer when it is bound. A function that is not in the table counts as nondeterministic.

use unskew_model::DataType;
use unskew_model::node::{NodeKind, Source};

use crate::functions::{self, Determinism};
use crate::plan::{Frame, Operation, SetOperator};
use crate::{Expr, Op, Plan, Unsupported};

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

impl Expr {
    /// Whether the expression may give another value each time it is evaluated, even for the same row. Spark's
    /// optimiser never moves a volatile expression.
    pub fn is_volatile(&self) -> bool {
        self.calls_function(|determinism| matches!(determinism, Determinism::Random | Determinism::Placement))
    }

    pub fn calls_function(&self, test: impl Fn(Determinism) -> bool) -> bool {
        self.walk().filter_map(|part| part.as_call()?.function()).any(|function| test(function.determinism))
    }
}

impl Plan {
    /// Why an expression's value may differ on a second reading.
    pub fn nondeterminism_of(&self, expression: &Expr) -> Option<Nondeterminism> {
        Nondeterminism::worst(expression.walk().filter_map(|part| match &part.op {
            Op::Column(column) => self[*column].nondeterminism.clone(),
            Op::Call(call) => Nondeterminism::of_function(&call.name, &part.data_type),
            Op::Unmodelled(Unsupported::UnclearName(name)) => {
                Some(Nondeterminism::Step(format!("the unclear name {name}")))
            }
            Op::Subquery(subquery) => {
                let of_values = subquery.columns.iter().filter_map(|column| self[*column].nondeterminism.clone());
                Nondeterminism::worst(self[subquery.root].nondeterminism.clone().into_iter().chain(of_values))
            }
            _ => None,
        }))
    }

    pub(crate) fn nondeterminism_over<'a>(
        &self,
        call: &Expr,
        frame: Option<&Frame>,
        keys: impl Iterator<Item = &'a Expr>,
    ) -> Option<Nondeterminism> {
        let name = call.as_call().map_or("", |call| &call.name);
        let counts_rows = frame.is_some_and(|frame| frame.counts_rows && !frame.is_whole_partition());
        let of_frame = Nondeterminism::of_row_frame(name).filter(|_| counts_rows);
        Nondeterminism::worst(
            self.nondeterminism_of(call).into_iter().chain(of_frame).chain(self.nondeterminism_of_keys(keys)),
        )
    }

    /// The nondeterminism of a window call when no rows tie, which is only that of the call's arguments and `keys`.
    pub(crate) fn nondeterminism_when_untied<'a>(
        &self,
        call: &Expr,
        keys: impl Iterator<Item = &'a Expr>,
    ) -> Option<Nondeterminism> {
        let of_operands = call.operands.iter().filter_map(|operand| self.nondeterminism_of(operand));
        Nondeterminism::worst(of_operands.chain(self.nondeterminism_of_keys(keys)))
    }

    /// The nondeterminism of a window's keys. A floating-point sum is not harmless in a key: its last bit can move a
    /// row, which changes the results of other rows by any amount.
    fn nondeterminism_of_keys<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> impl Iterator<Item = Nondeterminism> {
        keys.filter_map(|key| self.nondeterminism_of(key)).map(|cause| match cause {
            Nondeterminism::FloatSum => Nondeterminism::Step(cause.to_string()),
            other => other,
        })
    }

    pub(crate) fn nondeterminism_of_rows(&self, operation: &Operation) -> Option<Nondeterminism> {
        let compared = match operation {
            Operation::Limit { .. } => return Some(Nondeterminism::Step("LIMIT".into())),
            Operation::Unmodelled { reason, .. } => {
                return Some(Nondeterminism::Step(format!("a step that we do not know ({reason})")));
            }
            Operation::Distinct { columns, .. } => &columns[..],
            Operation::Set(set) if set.operator != SetOperator::Union || !set.keeps_duplicates => &set.columns,
            _ => &[],
        };
        let of_inputs = operation.inputs().into_iter().filter_map(|input| self[input].nondeterminism.clone());
        let of_compared = compared.iter().filter_map(|column| self[*column].nondeterminism.clone());
        let of_expressions =
            operation.deciding().into_iter().filter_map(|expression| self.nondeterminism_of(expression));
        Nondeterminism::worst(of_inputs.chain(of_compared).chain(of_expressions))
    }
}
