//! Follows the sampled keys from the shuffles up through a region's operators.

use itertools::Itertools;
use unskew_model::{JoinType, KeyValues, Side, Sides};
use unskew_remedy::JoinShape;

use crate::region::{Join, Operator, Region, Step};
use crate::shuffle::Shuffle;

/// An estimate of the rows that leave a node, over all partitions.
#[derive(Debug, Clone, Default)]
pub struct Flow {
    pub keys: Vec<KeyRows>,
    /// The rows of the keys that are not listed.
    pub other_rows: u64,
    /// The sum of the squares of those keys' rows.
    pub other_pairs: f64,
    /// The shuffle that bounds its size, where nothing on the way adds rows.
    pub bounded_by: Option<usize>,
    /// How many shuffles, and how many costly operators, one reading of it takes.
    pub scans: u64,
    pub operators: u64,
}

#[derive(Debug, Clone)]
pub struct KeyRows {
    pub values: KeyValues,
    pub partition: usize,
    pub rows: u64,
}

/// One key at a join.
#[derive(Debug, Clone)]
pub struct Pairing {
    pub values: KeyValues,
    pub partition: usize,
    pub rows: Sides<u64>,
    pub output_rows: u64,
    /// The pairs that the join yields, or must test.
    pub pairs: u64,
}

/// One for each node.
pub fn flows(region: &Region) -> Vec<Flow> {
    let mut flows: Vec<Flow> = Vec::new();
    for node in &region.nodes {
        let input = || node.inputs.first().map(|input| flows[*input].clone()).unwrap_or_default();
        let flow = match &node.operator {
            Operator::Read { shuffle } => Flow::read(&region.shuffles[*shuffle], *shuffle),
            Operator::Partials(partials) => {
                Flow::read(&region.shuffles[partials.shuffle], partials.shuffle).folded().costlier()
            }
            Operator::Step(Step::Project | Step::Filter) | Operator::Sort { .. } | Operator::Write { .. } => input(),
            Operator::Step(Step::GroupLimit) | Operator::Aggregate { is_on_key: true, .. } => {
                input().folded().costlier()
            }
            Operator::Window(_) | Operator::Aggregate { .. } => input().costlier(),
            Operator::Step(Step::Other) | Operator::Other { .. } => Flow { bounded_by: None, ..input().costlier() },
            Operator::Join(join) => Flow::joined(join, Side::BOTH.map(|side| &flows[node.inputs[side as usize]])),
        };
        flows.push(flow);
    }
    flows
}

/// A key that only one side lists is taken to have one partner.
pub fn pairings(join: &Join, sides: Sides<&Flow>) -> Vec<Pairing> {
    let shape = JoinShape::new(join.join_type().unwrap_or(JoinType::Left), vec![false; join.keys.len()]);
    let pairing = |key: &KeyRows| {
        let rows = sides.map(|side| side.keys.iter().find(|own| own.values == key.values).map_or(1, |own| own.rows));
        let output_rows = shape.output_rows(&key.values, rows);
        let tests_pairs = join.predicate.is_some() && !shape.never_matches(&key.values);
        let pairs = if tests_pairs { rows[0].saturating_mul(rows[1]) } else { output_rows };
        // A predicate may let any row through an anti join.
        let output_rows = if tests_pairs && shape.join_type.only_filters() { rows[0] } else { output_rows };
        Pairing { values: key.values.clone(), partition: key.partition, rows, output_rows, pairs }
    };
    sides.iter().flat_map(|side| &side.keys).unique_by(|key| &key.values).map(pairing).collect()
}

/// At most so many pairs come of the keys that are not listed, by the Cauchy-Schwarz inequality.
pub fn other_pairs([left, right]: Sides<&Flow>) -> u64 {
    ((left.other_pairs * right.other_pairs).sqrt() as u64).max(left.other_rows).max(right.other_rows)
}

impl Flow {
    fn read(shuffle: &Shuffle, position: usize) -> Self {
        let keys =
            shuffle.keys().map(|key| KeyRows { values: key.values.clone(), partition: key.partition, rows: key.rows });
        Self {
            keys: keys.collect(),
            other_rows: shuffle.other_rows(),
            other_pairs: shuffle.other_pairs(),
            bounded_by: Some(position),
            scans: 1,
            operators: 0,
        }
    }

    /// With few rows left of each key.
    fn folded(mut self) -> Self {
        self.keys.iter_mut().for_each(|key| key.rows = 1);
        Self { other_pairs: self.other_rows as f64, ..self }
    }

    fn costlier(self) -> Self {
        Self { operators: self.operators + 1, ..self }
    }

    fn joined(join: &Join, sides: Sides<&Flow>) -> Self {
        let [left, right] = sides;
        let only_filters = join.join_type().is_some_and(|own| own.only_filters() || own == JoinType::Subquery);
        let key = |own: Pairing| KeyRows { values: own.values, partition: own.partition, rows: own.output_rows };
        let (scans, operators) = (left.scans + right.scans, left.operators + right.operators + 1);
        // An unlisted key may have no partner, and then all its rows pass an anti join.
        if only_filters {
            return Self { scans, operators, ..left.clone() };
        }
        Self {
            keys: pairings(join, sides).into_iter().map(key).collect(),
            other_rows: other_pairs(sides),
            other_pairs: left.other_pairs.max(right.other_pairs),
            bounded_by: None,
            scans,
            operators,
        }
    }
}
