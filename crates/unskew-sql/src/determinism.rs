//! Decides whether a second reading of a bound plan's tables, or a retried task, gives the same rows. A remedy needs
//! that guarantee if it reads an input twice, or partitions rows by their values.
//!
//! In a [`Plan`], every column and node gets its answer when it is bound. [`Nondeterminism`] judges each function by
//! its name.

use crate::ast::SetOperator;
use crate::frame::Frame;
use crate::functions::Determinism;
use crate::nondeterminism::Nondeterminism;
use crate::plan::Operation;
use crate::{Expr, Op, Plan, Unsupported};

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
