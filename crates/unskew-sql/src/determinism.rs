//! Whether a second reading of the same tables, or a retried task, gives the same rows. A remedy depends on that if it
//! reads an input twice, or places rows by their values.
//!
//! This is the one judge for all three ways in, and [`functions`] is its table. The plug-in and the drop-ins bring it
//! the names in Spark's own plans. In a plan of ours, every column and every node has its answer from the moment that it
//! is bound. Whatever the table lacks is unsafe.

use unskew_model::DataType;
use unskew_model::node::{NodeKind, Source};

use crate::functions::{self, Determinism};
use crate::plan::{Frame, Operation, SetOperator};
use crate::{Expr, Op, Plan, Unsupported};

/// They turn rows into the objects that a typed function takes, and back.
const OBJECT_NODES: [&str; 2] = ["DeserializeToObject", "SerializeFromObject"];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Nondeterminism {
    #[error("{0}()")]
    Function(String),
    #[error("{0}(), which we do not know,")]
    UnknownFunction(String),
    #[error("{0}() over rows that tie")]
    Ties(String),
    /// Only the last bits vary. That is harmless, unless the value decides where a row goes.
    #[error("a floating-point sum that decides a row's place")]
    FloatSum,
    /// As the user knows it, such as `LIMIT`.
    #[error("{0}")]
    Step(String),
    /// Spark's plan does not show how this source makes its rows.
    #[error("{0}")]
    Source(&'static str),
}

impl Nondeterminism {
    /// Of one call, whatever its arguments are. `name` is in lower case.
    pub fn of_function(name: &str, result: &DataType) -> Option<Self> {
        let Some(function) = functions::find(name) else { return Some(Self::UnknownFunction(name.into())) };
        match function.determinism {
            Determinism::Deterministic => None,
            Determinism::FloatSum => (result.is_floating() || *result == DataType::Unknown).then_some(Self::FloatSum),
            Determinism::Ties => Some(Self::Ties(name.into())),
            Determinism::Random | Determinism::Placement | Determinism::RowOrder => Some(Self::Function(name.into())),
        }
    }

    /// Of one call in a plan that Spark has made, which may be one of Spark's own that no query can name.
    pub fn of_planned_function(name: &str, result: &DataType) -> Option<Self> {
        Self::of_function(name, result).filter(|_| !functions::is_internal(name))
    }

    /// Of a node in a plan that Spark has made, whatever its expressions are.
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

    /// Of a window's call whose frame counts rows, and so may end between two that tie. A rank gives ties one value,
    /// whatever its frame.
    pub fn of_row_frame(name: &str) -> Option<Self> {
        let is_rank = functions::find(name).is_some_and(|function| function.kind == functions::Kind::Window);
        (!is_rank).then(|| Self::Ties(name.into()))
    }

    /// The first, unless that is only a doubt about a source or a floating-point sum, and there is worse.
    pub fn worst(causes: impl IntoIterator<Item = Self>) -> Option<Self> {
        causes.into_iter().min_by_key(|cause| (matches!(cause, Self::Source(_)), *cause == Self::FloatSum))
    }
}

impl Expr {
    /// Whether it may give another value each time that it is evaluated, even for one row. Spark's optimiser moves no
    /// such expression.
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

    /// Of a window's call that gets its rows in one order, and so is as repeatable as its arguments and keys.
    pub(crate) fn nondeterminism_when_untied<'a>(
        &self,
        call: &Expr,
        keys: impl Iterator<Item = &'a Expr>,
    ) -> Option<Nondeterminism> {
        let of_operands = call.operands.iter().filter_map(|operand| self.nondeterminism_of(operand));
        Nondeterminism::worst(of_operands.chain(self.nondeterminism_of_keys(keys)))
    }

    /// A last bit in a key can move a row, which changes the results of other rows by any amount.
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
