//! Keeps a cure from raising an error on a row that Spark's join would have skipped.
//!
//! A merge join stops reading one side when the other has run out, and a hash join computes a projection of the rows
//! that it streams only once they have a match. A job may have a bad value in just such a skipped row, for example
//! under a hot key that has no partner and sorts last. Pieces, hash tables and recipes would all compute that row.

use unskew_model::{Side, hash};

use super::branch::Branch;
use crate::lineage::Function;
use crate::refusal::Refusal;
use crate::region::{Operator, RegionJoin, RegionNode};

impl Branch<'_> {
    /// Fails if a function below `side` may raise an error on a row that Spark's join would skip.
    pub(super) fn require_no_error_in_skipped_rows(
        &self,
        at: usize,
        join: &RegionJoin,
        side: Side,
    ) -> Result<(), Refusal> {
        if join.join_type.keeps_unmatched(side) && !join.is_hash_join {
            return Ok(());
        }
        let (nodes, inputs) = (&self.context.region.nodes, &self.context.region.nodes[at].inputs);
        // A sort takes all of its rows at once, but a join may not even start it if the other side is empty.
        let has_other_rows = |partition: &usize| self.surely_has_rows(inputs[side.other() as usize], *partition);
        let starts_sorts = join.reads_first(side) || self.partitions.iter().all(has_other_rows);
        let mut pending = vec![inputs[side as usize]];
        while let Some(below) = pending.pop() {
            let node = &nodes[below];
            if starts_sorts && (node.is_sorted_next || matches!(node.operator, Operator::LocalSort)) {
                continue;
            }
            if let Some(function) = self.raising_function(node) {
                return Err(Refusal::SkippedRows(function.in_words()));
            }
            pending.extend(&node.inputs);
        }
        Ok(())
    }

    /// Whether the node `at` surely outputs a row with no NULL in its key in `partition`. A join looks for the partners
    /// of such rows only.
    fn surely_has_rows(&self, at: usize, partition: usize) -> bool {
        let node = &self.context.region.nodes[at];
        let of_input = |input: &usize| self.surely_has_rows(*input, partition);
        match &node.operator {
            Operator::Read { shuffle } => {
                let has_one_part = self.context.evidence.shuffles[*shuffle].key_names.len() == 1;
                let shuffle = &self.context.region.shuffles[*shuffle];
                // A NULL leaves the hash at its seed, so a key of one part has all of its NULLs in one partition.
                let has_no_nulls = has_one_part && partition != hash::partition(hash::SEED, shuffle.partitions());
                let has_seen_a_value = shuffle.keys_in(partition).any(|key| !key.has_null);
                has_seen_a_value || (has_no_nulls && self.context.work(at, partition) > 0)
            }
            Operator::Join(join) => {
                Side::BOTH.into_iter().any(|side| join.keeps_all(side) && of_input(&node.inputs[side as usize]))
            }
            Operator::Filter | Operator::PerRow | Operator::Other { .. } => false,
            _ => node.inputs.iter().any(of_input),
        }
    }

    fn raising_function<'n>(&self, node: &'n RegionNode) -> Option<&'n Function> {
        let ansi = self.context.session.is_ansi();
        let may_raise = |function: &&Function| function.may_raise(ansi);
        match &node.operator {
            // The join's keys are not checked, because the shuffles have already computed them for every row.
            Operator::Join(join) => {
                let of_condition = join.condition.iter().flat_map(|condition| &condition.functions);
                of_condition
                    .chain(node.expressions.definitions.iter().flat_map(|definition| &definition.uses.functions))
                    .find(may_raise)
            }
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
