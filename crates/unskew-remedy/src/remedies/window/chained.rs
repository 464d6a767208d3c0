//! Computes a running total of another window function's results in the same two shuffles as that function.
//!
//! Sessionising is the usual case: `gap` is 1 where `ts - lag(ts) > 30`, and a later window sums `gap`.
//!
//! ```text
//!                      range 0        range 1          range 2
//! ts                   10  20  90     200  210  300    310
//! gap, in the range     ?   0   1       ?    0    1      ?     a first row's lag lies in an earlier range
//! total of known gaps       1                1
//! replicas received    none           10  90           10  90  200  300
//! sum(gap)              0   0   1       2    2    3      3
//! ```
//!
//! Each range's last row carries the total of the gaps that are known within the range. The range's first row is
//! replicated to the later ranges too, where it finds the row before it: in range 2, 200 follows 90 and adds 1. The
//! results are the same because each row's gap is counted once, either in a total or as a replica.
//!
//! The method applies only if the total looks only back, and the functions that it reads look back a fixed number of
//! rows. Otherwise the later window gets a separate cure.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_sql::Expr;

use super::TypedColumn;
use super::frames::{FrameExtent, FrameKind};
use super::functions::{DirectCall, WindowFunction};
use super::replication::{End, Replication, Toward};
use super::totals::Total;
use super::two_stage::{Argument, TwoStageWindow, WindowOrder};
use crate::expression::{Expression, only_when};
use crate::operator::OperatorCall;

/// A window's functions, by the names of the columns that are to hold their results.
pub(super) type Results<'a> = HashMap<&'a str, &'a WindowFunction>;

/// A running aggregate whose argument reads the results of other window functions.
pub(super) struct ChainedTotal {
    pub total: Total,
    pub frame_kind: FrameKind,
    argument: Expr,
    /// The window functions that the argument reads, each with the name of its result column.
    results: Vec<(String, DirectCall)>,
    /// The input's columns that the argument reads.
    pub values: Vec<TypedColumn>,
    /// How many rows at the start of a range have results that depend on earlier ranges.
    first_rows: u64,
}

fn columns(expression: &Expr) -> impl Iterator<Item = TypedColumn> {
    expression
        .walk()
        .filter_map(|operand| Some(TypedColumn { name: operand.column_name()?, data_type: operand.data_type.clone() }))
}

pub(super) fn reads_results(call: &OperatorCall, results: &Results) -> bool {
    columns(&call.call).any(|column| results.contains_key(&*column.name))
}

impl ChainedTotal {
    /// Returns `None` unless `call` only looks back, and each function that it reads looks back a fixed number of rows.
    pub fn of(call: &OperatorCall, extent: &FrameExtent, results: &Results) -> Option<Self> {
        let frame_kind = extent.frame_kind().filter(|frame_kind| {
            matches!(frame_kind, FrameKind::UpToRow | FrameKind::UpToPeers | FrameKind::BeforeRow)
        })?;
        let (total, argument) = (Total::of(call).ok()?, call.call.arguments().first()?.clone());
        let (mut read, mut values, mut first_rows) = (Vec::new(), Vec::new(), 0);
        for column in columns(&argument).unique_by(|column| column.name.clone()) {
            match results.get(&*column.name) {
                None => values.push(column),
                Some(WindowFunction::DirectCall(direct)) => {
                    first_rows = direct.rows_back?.max(first_rows);
                    read.push((column.name, direct.clone()));
                }
                Some(_) => return None,
            }
        }
        Some(Self { total, frame_kind, argument, results: read, values, first_rows })
    }

    pub fn replications(&self) -> Vec<Replication> {
        let first_rows =
            Replication::Rows { end: End::First, count: self.first_rows, not_null: None, toward: Toward::Later };
        vec![Replication::of_totals(Toward::Later), first_rows]
    }

    /// An expression for the running total. The total's argument is computed only for rows where the functions that it
    /// reads have their final values, as the argument might raise an error on other rows.
    pub fn across_ranges(&self, stages: &mut TwoStageWindow) -> Expression {
        let (position, first_rows) = (stages.position(), self.first_rows);
        let alone =
            self.argument_with(|result| stages.local(result.call.clone(), WindowOrder::Total, result.frame.clone()));
        let with_replicas = self.argument_with(|result| {
            stages.with_replicas(result.call.clone(), WindowOrder::Total, result.frame.clone())
        });
        let (range, target) = stages.range_and_target();
        let is_early_replica = range.clone().less_than(&target).and(position.clone().at_most(first_rows));
        let argument = Argument::Chained {
            carried: only_when(position.greater_than(first_rows), alone.into()),
            at_target: only_when(range.equals(target).or(is_early_replica), with_replicas.into()),
        };
        self.total.across_ranges(stages, &argument, self.frame_kind)
    }

    /// The argument, with each function's result read from the column that `column_of` gives for that function.
    fn argument_with(&self, mut column_of: impl FnMut(&DirectCall) -> Expression) -> Expr {
        let mut argument = self.argument.clone();
        argument.replace(&mut |operand| {
            let name = operand.column_name()?;
            let (_, result) = self.results.iter().find(|(result_name, _)| *result_name == name)?;
            let Expression::Column(result_name) = column_of(result) else { return None };
            Some(Expr::outside(&result_name, operand.data_type.clone()))
        });
        argument
    }
}
