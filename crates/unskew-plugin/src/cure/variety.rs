//! Judges whether some columns vary enough among the hot rows for a hash of those columns to spread the rows.

use std::collections::HashMap;

use itertools::Itertools;

use super::branch::Branch;
use crate::lineage::Function;
use crate::refusal::Refusal;
use crate::region::{Operator, RegionNode};
use crate::shuffle::SampledKey;
use crate::value::ColumnId;

/// The fewest combinations of values that the hashed columns must have among a key's rows. A hash of fewer combinations
/// spreads the rows too little.
const FEWEST_COMBINATIONS: usize = 4;

type DistinctValues = HashMap<ColumnId, usize>;

impl Branch<'_> {
    /// Returns the columns of a node whose hash spreads the hot rows, and stays the same on a retry.
    pub(super) fn columns_to_hash(&self, at: usize) -> Result<Vec<ColumnId>, Refusal> {
        let (node, relation) = (&self.context.region.nodes[at], self.relation(at));
        let hashed = relation.hashed_columns();
        let is_hashed = |name: String| hashed.iter().any(|column| column.name == name);
        let columns: Vec<_> =
            node.columns.iter().filter(|column| is_hashed(column.name())).map(|column| column.id).collect();
        match self.combinations(&columns, at) >= FEWEST_COMBINATIONS {
            true => Ok(columns),
            false => Err(self.repeatability(at).unstable_reason(node).unwrap_or(Refusal::NothingToSpreadBy)),
        }
    }

    /// Fails if a shuffle of the node `at` by `columns` would only put the hot rows together again.
    pub(super) fn require_spread_by(&self, columns: &[ColumnId], at: usize) -> Result<(), Refusal> {
        let shuffle = &self.context.region.shuffles[self.shuffle];
        let fills_partition = |key: &SampledKey| 2 * shuffle.key_load(key) > self.load_of_shuffle(key.partition);
        match self.hottest().is_some_and(fills_partition) && self.combinations(columns, at) < FEWEST_COMBINATIONS {
            true => Err(Refusal::TogetherAgain),
            false => Ok(()),
        }
    }

    fn load_of_shuffle(&self, partition: usize) -> u64 {
        self.context.survey.loads[self.shuffle].partitions[partition]
    }

    fn hottest(&self) -> Option<&SampledKey> {
        let shuffle = &self.context.region.shuffles[self.shuffle];
        self.partitions.iter().flat_map(|at| shuffle.keys_in(*at)).max_by_key(|key| key.rows)
    }

    /// Returns the most combinations of values that `columns` can have in the hottest key's rows, as those rows leave
    /// the node `at`.
    fn combinations(&self, columns: &[ColumnId], at: usize) -> usize {
        let mut known = DistinctValues::new();
        if let Some(hottest) = self.hottest() {
            for node in self.path().take_while_inclusive(|node| *node != at).map(|at| &self.context.region.nodes[at]) {
                let count = |column: ColumnId| (column, self.distinct_values(hottest, node, column, &known));
                known = node.columns.iter().map(|column| count(column.id)).collect();
            }
        }
        product(columns, &known)
    }

    /// Estimates a column's distinct values in the hottest key's rows. `below` has the counts for the node's input on
    /// the branch's path. A column whose count is unknown is assumed to have enough values to spread the rows.
    fn distinct_values(
        &self,
        hottest: &SampledKey,
        node: &RegionNode,
        column: ColumnId,
        below: &DistinctValues,
    ) -> usize {
        let definition = node.expressions.definitions.iter().find(|definition| definition.columns.contains(&column));
        match (&node.operator, definition) {
            (Operator::Read { shuffle }, _) => {
                let evidence = &self.context.evidence.shuffles[*shuffle];
                let variety = evidence.key(hottest.id).map_or(&[][..], |key| &key.variety);
                match variety.iter().find(|seen| seen.column == column) {
                    _ if evidence.key_columns.contains(&column) => 1,
                    Some(seen) => seen.distinct_values,
                    None => FEWEST_COMBINATIONS,
                }
            }
            (Operator::Union, _) => FEWEST_COMBINATIONS,
            _ if let Some(count) = below.get(&column) => *count,
            (Operator::Project, Some(definition))
                if definition.uses.functions.iter().all(Function::is_deterministic) =>
            {
                product(&definition.uses.columns, below)
            }
            // A column of the join's other side has no more distinct values than the hottest key has partners.
            (Operator::Join(_), _) => {
                let has_column = |input: &&usize| {
                    self.context.region.nodes[**input].columns.iter().any(|input_column| input_column.id == column)
                };
                let listed =
                    |input: &usize| self.context.survey.flows[*input].keys.iter().find(|key| key.id == hottest.id);
                let partners = node.inputs.iter().find(has_column);
                partners.map_or(FEWEST_COMBINATIONS, |input| listed(input).map_or(1, |key| key.rows as usize))
            }
            _ => FEWEST_COMBINATIONS,
        }
    }
}

fn product(columns: &[ColumnId], known: &DistinctValues) -> usize {
    let counts = columns.iter().map(|column| known.get(column).copied().unwrap_or(FEWEST_COMBINATIONS));
    counts.fold(1, usize::saturating_mul)
}
