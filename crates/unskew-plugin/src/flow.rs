//! Follows the sampled keys from the shuffles up through a region's operators.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::{Side, Sides};

use crate::lineage::Definition;
use unskew_sql::functions::Payload;

use crate::region::{Operator, Region, RegionJoin, RegionNode, payload};
use crate::shuffle::{KeyId, Shuffle};

/// An estimate of the rows that leave a node, over all partitions.
#[derive(Debug, Clone, Default)]
pub struct Flow {
    pub keys: Vec<KeyRows>,
    /// The number of rows whose key is not listed in `keys`.
    pub other_rows: u64,
    /// The sum, over the keys that are not listed in `keys`, of the square of each key's row count.
    pub other_pairs: f64,
    /// The shuffle whose size bounds the size of the node's rows, if no operator in between adds rows or bytes.
    pub bounded_by: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct KeyRows {
    pub id: KeyId,
    pub has_null: bool,
    pub partition: usize,
    pub rows: u64,
}

/// The estimated rows of one sampled key at a join.
#[derive(Debug, Clone)]
pub struct JoinedKey {
    pub id: KeyId,
    pub has_null: bool,
    pub partition: usize,
    pub rows: Sides<u64>,
    pub output_rows: u64,
    /// The number of pairs of rows that the join yields for the key, or must test against its condition.
    pub pairs: u64,
}

/// Returns the estimated output of each of the region's nodes, in the nodes' order.
pub fn flows(region: &Region) -> Vec<Flow> {
    let mut flows: Vec<Flow> = Vec::new();
    for node in &region.nodes {
        let input = || node.inputs.first().map(|input| flows[*input].clone()).unwrap_or_default();
        let flow = match &node.operator {
            Operator::Read { shuffle } => Flow::read(&region.shuffles[*shuffle], *shuffle),
            Operator::Project if adds_bytes(node) => input().unbounded(),
            Operator::Window(window) if window.calls.iter().any(|call| payload(&call.name) != Payload::Partial) => {
                input().unbounded()
            }
            Operator::GroupLimit | Operator::PartialAggregate { is_on_key: true } => input().folded(),
            Operator::Aggregate(aggregate) if aggregate.is_on_key => input().folded(),
            Operator::PerRow | Operator::Other { .. } => input().unbounded(),
            Operator::Union => Flow::united(node.inputs.iter().map(|input| &flows[*input])),
            Operator::Join(join) => Flow::joined(join, Side::BOTH.map(|side| &flows[node.inputs[side as usize]])),
            _ => input(),
        };
        flows.push(flow);
    }
    flows
}

/// Whether a projection computes a value of unknown size.
fn adds_bytes(project: &RegionNode) -> bool {
    let is_computed = |definition: &&Definition| !definition.uses.functions.is_empty();
    let computed = project
        .expressions
        .definitions
        .iter()
        .filter(is_computed)
        .flat_map(|definition| &definition.columns)
        .collect_vec();
    let mut added = project.columns.iter().filter(|column| computed.contains(&&column.id));
    added.any(|column| !(column.data_type.is_numeric() || column.data_type.is_temporal()))
}

/// Returns the estimated rows at a join of every key that either side lists. A side that does not list a key is assumed
/// to have one row with that key.
pub fn joined_keys(join: &RegionJoin, sides: Sides<&Flow>) -> Vec<JoinedKey> {
    let listed: Sides<HashMap<KeyId, u64>> = sides.map(|side| side.keys.iter().map(|key| (key.id, key.rows)).collect());
    let joined_key = |key: &KeyRows| {
        let rows @ [left, right] = listed.each_ref().map(|side| side.get(&key.id).copied().unwrap_or(1));
        let output_rows = match key.has_null {
            true => join.join_type.output_rows(left, 0) + join.join_type.output_rows(0, right),
            false => join.join_type.output_rows(left, right),
        };
        let tests_pairs = join.condition.is_some() && !key.has_null;
        let pairs = if tests_pairs { left.saturating_mul(right) } else { output_rows };
        JoinedKey { id: key.id, has_null: key.has_null, partition: key.partition, rows, output_rows, pairs }
    };
    sides.iter().flat_map(|side| &side.keys).unique_by(|key| key.id).map(joined_key).collect()
}

/// Returns an upper bound, by the Cauchy-Schwarz inequality, on the pairs that a join makes of the unlisted keys.
pub fn other_pairs([left, right]: Sides<&Flow>) -> u64 {
    ((left.other_pairs * right.other_pairs).sqrt() as u64).max(left.other_rows).max(right.other_rows)
}

impl Flow {
    fn read(shuffle: &Shuffle, position: usize) -> Self {
        let keys = shuffle.keys().map(|key| KeyRows {
            id: key.id,
            has_null: key.has_null,
            partition: key.partition,
            rows: key.rows,
        });
        Self {
            keys: keys.collect(),
            other_rows: shuffle.other_rows(),
            other_pairs: shuffle.other_pairs(),
            bounded_by: Some(position),
        }
    }

    /// Returns the estimate after an operator, such as an aggregate, that leaves only a few rows of each key.
    fn folded(mut self) -> Self {
        self.keys.iter_mut().for_each(|key| key.rows = 1);
        Self { other_pairs: self.other_rows as f64, ..self }
    }

    fn unbounded(self) -> Self {
        Self { bounded_by: None, ..self }
    }

    fn united<'a>(inputs: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for input in inputs {
            for key in &input.keys {
                match all.keys.iter_mut().find(|known| known.id == key.id) {
                    Some(known) => known.rows = known.rows.saturating_add(key.rows),
                    None => all.keys.push(key.clone()),
                }
            }
            all.other_rows = all.other_rows.saturating_add(input.other_rows);
            all.other_pairs = (all.other_pairs.sqrt() + input.other_pairs.sqrt()).powi(2);
        }
        all
    }

    fn joined(join: &RegionJoin, sides: Sides<&Flow>) -> Self {
        let [left, right] = sides;
        // An unlisted key may have no partner, in which case all of the key's rows pass an anti join.
        if join.only_tests() {
            return left.clone();
        }
        let key = |joined_key: JoinedKey| KeyRows {
            id: joined_key.id,
            has_null: joined_key.has_null,
            partition: joined_key.partition,
            rows: joined_key.output_rows,
        };
        Self {
            keys: joined_keys(join, sides).into_iter().map(key).collect(),
            other_rows: other_pairs(sides),
            other_pairs: left.other_pairs.max(right.other_pairs),
            bounded_by: None,
        }
    }

    pub fn keys_in<'a>(&'a self, partitions: &'a [usize]) -> impl Iterator<Item = &'a KeyRows> {
        self.keys.iter().filter(|key| partitions.contains(&key.partition))
    }
}
