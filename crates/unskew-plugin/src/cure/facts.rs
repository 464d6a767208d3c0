//! What is known of an operator's rows in the skewed partitions, in the form that the decision takes.

use unskew_model::plugin::MIN_ROW_LOAD;
use unskew_model::{DataType, KeyValues, OperatorKind, Side, Sides};
use unskew_remedy::operator::Relation;
use unskew_remedy::{Action, Candidate, Case, Choice, HotKey, Lineage, Observed, Shape, Skew, Statistics, decide};
use unskew_sql::determinism::Nondeterminism;

use super::{Curing, name_of};
use crate::refusal::Refusal;
use crate::value::Value;

pub(super) struct Facts {
    pub shape: Shape,
    statistics: Statistics,
    choice: Choice,
}

impl Facts {
    pub(super) fn case<'a>(&'a self, curing: &'a Curing) -> Case<'a> {
        let Self { shape, statistics, choice } = self;
        Case { shape, statistics, choice, cluster: &curing.cut.session.cluster }
    }

    /// The hot keys and the ranked remedies. `None` where no key is hot.
    pub(super) fn decide(&self, curing: &Curing) -> Option<(Vec<HotKey>, Vec<Candidate>)> {
        let decision = decide(self.case(curing));
        let Action::Cure(candidates) = decision.action else { return None };
        (!decision.hot.is_empty() || self.shape.key_types.is_empty()).then_some((decision.hot, candidates))
    }
}

impl Curing<'_> {
    pub(super) fn is_in_skewed(&self, partition: usize) -> bool {
        self.cut.survey.skewed.binary_search(&partition).is_ok()
    }

    /// About how many of a node's rows the skewed partitions hold.
    pub(super) fn rows(&self, node: usize) -> u64 {
        let flow = &self.cut.survey.flows[node];
        let listed = flow.keys.iter().filter(|key| self.is_in_skewed(key.partition)).map(|key| key.rows);
        let share = self.cut.survey.skewed.len() as f64 / self.cut.region.partitions() as f64;
        listed.fold((flow.other_rows as f64 * share) as u64, u64::saturating_add)
    }

    /// Whether so many rows, in one task, would be skewed by themselves.
    pub(super) fn is_large(&self, rows: u64) -> bool {
        let row_load = self.cut.region.shuffles.iter().map(|own| own.row_load()).fold(0.0, f64::max);
        rows as f64 * row_load > self.cut.session.skew_rule().floor as f64 / 2.0
    }

    /// Whether a node has the rows that make the partitions skewed.
    pub(super) fn is_hot(&self, node: usize) -> bool {
        let flow = &self.cut.survey.flows[node];
        let is_unfolded = |shuffle: usize| self.rows(node) >= self.rows(self.cut.region.reading(shuffle));
        match flow.bounded_by {
            Some(shuffle) => self.cut.survey.is_skewed(shuffle) && is_unfolded(shuffle) && self.has_rows_to_cut(node),
            None => self.is_large(self.rows(node)),
        }
    }

    pub(super) fn has_rows_to_cut(&self, node: usize) -> bool {
        let mut keys = self.cut.survey.flows[node].keys.iter();
        keys.any(|key| self.is_in_skewed(key.partition) && key.rows > 1)
    }

    pub(super) fn relation(&self, node: usize) -> Relation {
        let own = &self.cut.region.nodes[node];
        Relation {
            name: name_of(node),
            label: "its input".into(),
            columns: own.columns.iter().map(|column| column.named()).collect(),
            stable_columns: own.columns.iter().filter(|column| column.is_stable).map(|column| column.named()).collect(),
            nondeterminism: own.nondeterminism.clone().map(Nondeterminism::Step),
            has_spelled_names: false,
        }
    }

    pub(super) fn shape(&self, kind: OperatorKind, inputs: &[usize], key_types: Vec<DataType>) -> Shape {
        let labels = match inputs {
            [_, _] => Side::BOTH.map(|side| format!("their {side} side")).into(),
            _ => vec!["their rows".into()],
        };
        let mut shape =
            Shape { observed: Some(Observed::Stalled), ..Shape::new(kind, labels, key_types, self.partitions) };
        for (lineage, input) in shape.lineage.iter_mut().zip(inputs) {
            let flow = &self.cut.survey.flows[*input];
            *lineage = Lineage { scans: flow.scans, operators: flow.operators, ..Lineage::SCAN };
        }
        shape
    }

    /// `keys` has those of the skewed partitions.
    pub(super) fn facts(&self, shape: Shape, inputs: &[usize], keys: Vec<(KeyValues, Sides<u64>)>) -> Facts {
        let totals = Side::BOTH.map(|side| inputs.get(side as usize).map_or(0, |input| self.rows(*input).max(1)));
        let mut skew = Skew::from_top_keys(keys, totals, &shape);
        for (own, input) in skew.inputs.iter_mut().zip(inputs) {
            let shuffle = self.cut.survey.flows[*input].bounded_by.map(|at| &self.cut.region.shuffles[at]);
            own.row_bytes = shuffle.map_or(1.0, |shuffle| shuffle.bytes as f64 / shuffle.rows.max(1) as f64);
            own.shuffled_row_bytes = shuffle.map_or(MIN_ROW_LOAD, |shuffle| shuffle.row_load());
            own.map_shares = self.shares.get(*input).cloned().unwrap_or_default();
        }
        let choice = Choice { max_broadcast: self.cut.session.max_broadcast, ..Choice::default() };
        Facts { shape, statistics: Statistics::Counted(skew), choice }
    }

    pub(super) fn facts_of_one(&self, kind: OperatorKind, input: usize, key: &[Value]) -> Facts {
        let keys = self.cut.survey.flows[input].keys.iter().filter(|key| self.is_in_skewed(key.partition));
        let shape = self.shape(kind, &[input], key.iter().map(|part| part.read().data_type).collect());
        self.facts(shape, &[input], keys.map(|key| (key.values.clone(), [key.rows, 0])).collect())
    }

    pub(super) fn without_hot_key(&self) -> Refusal {
        let mut keys = self.cut.region.shuffles.iter().flat_map(|shuffle| shuffle.keys());
        match keys.any(|key| key.has_large_rows && self.is_in_skewed(key.partition)) {
            true => Refusal::LargeRows,
            false => Refusal::NoHotKey,
        }
    }
}
