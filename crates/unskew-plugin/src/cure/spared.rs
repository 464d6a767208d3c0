//! The rows that a join never asks for.
//!
//! A merge join stops reading one side when the other has run out, and a hash join computes a projection of the rows
//! that it streams only once they have a match. A job may have a bad value in just such a row, as under a hot key that
//! has no partner and sorts last. Pieces, hash tables and recipes would all compute that row.

use unskew_model::Side;

use super::branch::Branch;
use crate::lineage::Function;
use crate::region::{Join, Node, Operator};

impl Branch<'_> {
    /// The name of a function below a side that may raise an error on a row that Spark's join spares it.
    pub(super) fn spared_function(&self, at: usize, join: &Join, side: Side) -> Option<String> {
        if join.join_type.keeps_unmatched(side) && !join.is_hash_join {
            return None;
        }
        let (nodes, inputs) = (&self.case.region.nodes, &self.case.region.nodes[at].inputs);
        // A sort takes all of its rows at once, but a join may not even start it if the other side is empty.
        let starts_sorts =
            self.partitions.iter().all(|partition| self.case.work(inputs[side.other() as usize], *partition) > 0);
        let mut pending = vec![inputs[side as usize]];
        while let Some(below) = pending.pop() {
            let node = &nodes[below];
            if starts_sorts && (node.is_sorted_next || matches!(node.operator, Operator::LocalSort)) {
                continue;
            }
            if let Some(function) = self.raising_function(node) {
                return Some(if function.is_built_in { format!("{}()", function.name) } else { "a UDF".into() });
            }
            pending.extend(&node.inputs);
        }
        None
    }

    fn raising_function<'n>(&self, node: &'n Node) -> Option<&'n Function> {
        let ansi = self.case.session.is_ansi();
        let may_raise = |function: &&Function| function.may_raise(ansi);
        match &node.operator {
            // The shuffles have computed its keys for every row.
            Operator::Join(join) => join.condition.as_ref()?.functions.iter().find(may_raise),
            Operator::Window(window) => {
                let rows = self.most_rows(node.inputs[0]);
                let totals_fit = window.calls.iter().all(|call| !call.may_overflow(rows));
                let is_safe = |function: &Function| totals_fit && function.adds_up();
                node.expressions.functions().filter(may_raise).find(|function| !is_safe(function))
            }
            _ => node.expressions.functions().find(may_raise),
        }
    }
}
