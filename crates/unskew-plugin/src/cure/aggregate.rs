//! An aggregate over the skewed partitions: of rows, or of the partial results that its own shuffle holds.

use itertools::Itertools;
use unskew_model::{Column, OperatorKind};
use unskew_remedy::operator::{self, Aggregate, Relation};
use unskew_remedy::recipe::Step;
use unskew_remedy::remedies::aggregate;
use unskew_remedy::{Decline, Remedy};
use unskew_sql::functions::Payload;

use super::{Curing, name_of};
use crate::refusal::Refusal;
use crate::region::{Node, Partials, Repeats, payload};
use crate::value::{Call, Value};

/// The column of a call's unpacked rows that says how many times a map task saw the value.
const REPEATS: &str = "times_seen";

impl Repeats {
    /// The share of all values that is left once repeats are folded. By Good and Turing's rule, the values that were not
    /// read are new at most as often as those that were read were seen only once.
    fn distinct_share(self) -> f64 {
        let (values, share_read) = (self.values.max(1) as f64, self.share_read.min(1.0));
        share_read * self.distinct as f64 / values + (1.0 - share_read) * self.seen_once as f64 / values
    }
}

impl Curing<'_> {
    /// Once its rows are in pieces, Spark gives it a partial step and a shuffle of its own.
    pub(super) fn aggregate(&mut self, node: &Node, functions: &[String], is_on_key: bool) -> Result<(), Refusal> {
        if !self.is_hot(node.inputs[0]) {
            return Ok(());
        }
        if is_on_key && functions.iter().any(|name| payload(name) == Payload::AllValues) {
            return Err(Decline::List.into());
        }
        if self.rewrites.is_empty() {
            self.keep_pieces(Remedy::Aggregate, "aggregate each piece first, and then their results".into());
        }
        Ok(())
    }

    pub(super) fn partials(&mut self, at: usize, partials: &Partials) -> Result<Option<Vec<Step>>, Refusal> {
        if !self.cut.survey.is_skewed(partials.shuffle) {
            return Ok(None);
        }
        if partials.role != OperatorKind::Aggregate {
            return Err(Refusal::NoRemedy("the filter on the rank".into()));
        }
        let (heavy, light): (Vec<&Call>, Vec<&Call>) =
            partials.calls.iter().partition(|call| payload(&call.name) != Payload::Partial);
        if heavy.iter().any(|call| payload(&call.name) == Payload::AllValues) {
            return Err(Decline::List.into());
        }
        if let Some(key) = partials.keys.iter().find(|key| !key.data_type.is_hashable()) {
            return Err(Decline::KeyType { key: key.name(), data_type: key.data_type.clone() }.into());
        }
        if heavy.is_empty() || !partials.can_unpack {
            let names = partials.calls.iter().map(|call| format!("{}()", call.name)).unique().join(", ");
            return Err(Decline::NoTwoPhases(if names.is_empty() {
                "this aggregate".into()
            } else {
                names + " in this form"
            })
            .into());
        }
        let keys = partials.keys.iter().map(|key| key.named()).collect_vec();
        let relation = |name: String, more: Vec<Column>| {
            let columns = [keys.clone(), more].concat();
            Relation { name, stable_columns: columns.clone(), columns, ..self.relation(at) }
        };
        let mut unpacked = Vec::new();
        for call in heavy {
            let read = call.read().ok_or_else(|| Decline::NoTwoPhases(format!("{}() in this form", call.name)))?;
            let value = call.arguments.iter().flatten().flat_map(Value::columns).map(|column| column.named());
            let input = relation(format!("{}_{}", name_of(at), call.output.name()), value.collect());
            let distinct_share = partials.repeats.map(Repeats::distinct_share);
            unpacked.push(Aggregate { input, keys: keys.clone(), calls: vec![read], distinct_share });
        }
        unpacked.iter().try_for_each(aggregate::check)?;
        partials.repeats.ok_or(Refusal::UncountedRepeats)?;
        let results = light.iter().map(|call| call.output.named()).collect_vec();
        let finished = (!results.is_empty()).then(|| relation(format!("{}_finished", name_of(at)), results));
        if finished.is_some() || unpacked.len() > 1 {
            self.relation(at).read_twice()?;
        }
        let description =
            operator::Operator::Partials(operator::Partials { unpacked, repeats: REPEATS.into(), finished });
        let facts = self.facts_of_one(
            OperatorKind::Aggregate,
            at,
            &partials.keys.iter().cloned().map(Value::Column).collect_vec(),
        );
        let rewrite = self.rewrite(Remedy::Aggregate, &description, facts.case(self).sizing(&[]))?;
        Ok(Some(self.keep(rewrite)))
    }
}
