//! Finds the calls of a later `SELECT` that a window's cure can compute ahead, and writes them over that window's rows.

use itertools::Itertools;
use unskew_remedy::operator::Call;
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Op};

use super::Curing;
use super::handover::is_left_to_chance;
use crate::engine::typed;
use crate::{Operator, Result, or_declined};

/// The parts of an argument, once the columns that it reads are written out. Each is printed twice.
const MAX_PARTS: usize = 200;

impl<'a> Curing<'a> {
    /// All of the next window's calls, each with its column, or none. `columns` has what the cure can read.
    pub(super) fn later_calls(
        &mut self,
        window: &Window,
        columns: &[ColumnId],
        is_untied: bool,
    ) -> Result<Vec<(ColumnId, Call)>> {
        let Some(later) = self.next_window(window) else { return Ok(Vec::new()) };
        // What they carry is judged with this window's own results, which repeat if its cure breaks all ties.
        let untied = self.untied_windows().into_iter().chain(is_untied.then_some(self.operator.node)).collect_vec();
        let cured = self.plan().with_untied(&untied);
        let carried = later.calls.iter().flat_map(|own| &own.call.operands);
        if carried.filter_map(|value| cured.nondeterminism_of(value)).any(|cause| cause != Nondeterminism::FloatSum) {
            return Ok(Vec::new());
        }
        let (mut calls, mut read) = (Vec::new(), Vec::new());
        for own in &later.calls {
            let rows = self.analysis.measured.rows(later.input);
            let operands = or_declined(typed(self.engine, &rows, own.call.operands.clone()))?.ok();
            let written_out = |operand: &Expr| self.written_out(operand, columns);
            let Some(operands) = operands.and_then(|operands| operands.iter().map(written_out).collect()) else {
                return Ok(Vec::new());
            };
            let mut call = own.call.clone();
            call.operands = operands;
            read.extend(call.columns().filter(|column| self.plan()[*column].node != self.operator.node));
            let Ok(call) = or_declined(self.copied(&call))? else { return Ok(Vec::new()) };
            let output = self.naming.taken.fresh("later_result");
            calls.push((own.column, Call { call, frame: own.frame.clone(), output, may_overflow: false }));
        }
        // A view or a frame may hide that one of its columns varies.
        let read = read.into_iter().unique().map(|column| self.plan().read(column)).collect_vec();
        let varies = !read.is_empty() && self.nondeterminism(window.input, &[], &read)?.is_some();
        Ok(if varies { Vec::new() } else { calls })
    }

    /// The window that reads all of this one's rows, and no others, by the same key and in the same order.
    fn next_window(&self, window: &Window) -> Option<&'a Window> {
        let plan = self.plan();
        let order = |window: &Window| {
            window.order_by.iter().map(|key| (plan.canonical(&key.value), key.direction)).collect_vec()
        };
        let fitting = |operator: &Operator| {
            let Operation::Window(later) = &plan[operator.node].operation else { return None };
            let is_alike = self.analysis.have_one_key(window, later)
                && order(window) == order(later)
                && !later.keys().any(is_left_to_chance);
            let is_fitting = is_alike
                && self.analysis.top(operator.node, later).is_none()
                && self.reaches_whole(later.input)
                && self.window_below(operator.node).is_some_and(|(below, _)| below == self.operator.node);
            is_fitting.then_some(later)
        };
        let operators = self.analysis.operators.iter().filter(|operator| operator.node > self.operator.node);
        operators.filter(|_| self.is_one_of_all).find_map(fitting)
    }

    /// Whether a node only adds columns to this window's rows.
    fn reaches_whole(&self, mut node: NodeId) -> bool {
        while self.plan()[node].filters.is_empty() {
            node = match &self.plan()[node].operation {
                Operation::Project { input, .. } => *input,
                Operation::Cte { definition, .. } => *definition,
                _ => return node == self.operator.node,
            };
        }
        false
    }

    /// The same value, from these columns alone. `None` where a copy might not mean the same.
    fn written_out(&self, value: &Expr, columns: &[ColumnId]) -> Option<Expr> {
        let (plan, mut written) = (self.plan(), value.clone());
        loop {
            let Some(column) = written.columns().find(|column| !columns.contains(column)) else { break };
            let (Operation::Project { columns: computed, .. } | Operation::Cte { columns: computed, .. }) =
                &plan[plan[column].node].operation
            else {
                return None;
            };
            let definition = &computed.iter().find(|own| own.column == column)?.value;
            // Spark gives a literal another type than a column, in a sum with a decimal, say.
            if plan[column].node < self.operator.node || definition.columns().next().is_none() {
                return None;
            }
            // A lambda's parameter could hide a column of the definition.
            if written.walk().any(|part| part.op == Op::lambda()) || definition.walk().any(sets_collation) {
                return None;
            }
            written = written.substituted(|own| (own == column).then(|| definition.clone()));
            if written.walk().count() > MAX_PARTS {
                return None;
            }
        }
        written.data_type = value.data_type.clone();
        Some(written).filter(|written| !is_left_to_chance(written))
    }
}

/// Spark ranks such a collation above a column's.
fn sets_collation(part: &Expr) -> bool {
    part.op == Op::unmodelled("COLLATE") || part.as_call().is_some_and(|call| call.name == "collate")
}
