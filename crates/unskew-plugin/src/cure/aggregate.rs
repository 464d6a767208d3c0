//! Cures an aggregate by running it over pieces: pieces of its input rows, or pieces of the partial results in its own
//! skewed shuffle.

use itertools::Itertools;
use unskew_model::{Column, OperatorKind};
use unskew_remedy::operator::{self, Relation};
use unskew_remedy::remedies::aggregate;
use unskew_remedy::{Decline, Remedy};
use unskew_sql::functions::Payload;

use super::branch::{Branch, BranchRows};
use super::pieces;
use crate::evidence::Repeats;
use crate::plan::{Plan, Probe, RecipeInput};
use crate::refusal::Refusal;
use crate::region::{Operator, RegionAggregate, payload};

/// The column of a call's unpacked rows that says how many times a map task saw the value.
const TIMES_SEEN: &str = "times_seen";
const BLOCKS_TO_COUNT: usize = 6;

impl Repeats {
    /// Estimates the share of all values that is left once duplicates are removed. By the Good-Turing rule, the share
    /// of new values among the unread ones is at most the share of the values read that were seen only once.
    fn distinct_share(self) -> f64 {
        let (values, share_read) = (self.values.max(1) as f64, self.share_read.min(1.0));
        share_read * self.distinct as f64 / values + (1.0 - share_read) * self.seen_once as f64 / values
    }
}

impl Branch<'_> {
    /// Plans an aggregate over pieces. Each piece has had the aggregate's partial step, and a shuffle brings each
    /// group's partial results together.
    pub(super) fn aggregate(&mut self, at: usize, aggregate: &RegionAggregate) -> Result<BranchRows, Refusal> {
        let region = self.context.region;
        let keeps_all_values = aggregate.calls.iter().any(|call| payload(&call.name) == Payload::AllValues);
        if matches!(region.nodes[region.nodes[at].inputs[0]].operator, Operator::Read { .. }) {
            return if keeps_all_values {
                Err(Decline::List.into())
            } else {
                self.aggregate_partial_results(at, aggregate)
            };
        }
        let input = self.input_as_written(at)?;
        if keeps_all_values && aggregate.is_on_key && !input.is_folded {
            return Err(Decline::List.into());
        }
        if keeps_all_values && !input.is_folded {
            let keys = aggregate.keys.iter().map(|key| key.id).collect_vec();
            self.require_spread_by(&keys, region.nodes[at].inputs[0])?;
        }
        if self.remedies.is_empty() {
            self.note(Remedy::Aggregate, "aggregate each piece first, and then their results");
        }
        let is_folded = input.is_folded || aggregate.is_on_key;
        Ok(BranchRows { is_folded, ..self.after_shuffle(at, input) })
    }

    /// Plans an aggregate whose own shuffle is skewed. The map tasks' partial results are unpacked into their values,
    /// and a first phase of aggregation then removes the duplicates.
    fn aggregate_partial_results(&mut self, at: usize, aggregate: &RegionAggregate) -> Result<BranchRows, Refusal> {
        let read = self.context.region.nodes[at].inputs[0];
        let is_heavy = |position: &usize| payload(&aggregate.calls[*position].name) != Payload::Partial;
        let (heavy, light): (Vec<usize>, Vec<usize>) = (0..aggregate.calls.len()).partition(is_heavy);
        if let Some(key) = aggregate.keys.iter().find(|key| !key.data_type.is_hashable()) {
            return Err(Decline::KeyType { key: key.name(), data_type: key.data_type.clone() }.into());
        }
        if heavy.is_empty() || !aggregate.can_unpack {
            let names = aggregate.calls.iter().map(|call| format!("{}()", call.name)).unique().join(", ");
            let what = if names.is_empty() { "this aggregate".into() } else { names + " in this form" };
            return Err(Decline::NoTwoPhases(what).into());
        }
        // The values must be repeatable, because the first phase shuffles by value and the calls' results are joined by
        // key.
        let known = self.repeatability(read);
        if let Some(cause) = known.of_uses(&aggregate.unpacked_arguments, &|_| true).or(known.rows) {
            return Err(Decline::Unrepeatable(cause).into());
        }

        let keys = aggregate.keys.iter().map(|key| key.named()).collect_vec();
        let relation = |name: String, more: Vec<Column>| {
            let columns = [keys.clone(), more].concat();
            Relation { name, stable_columns: columns.clone(), columns, ..self.relation(read) }
        };
        let (pieces, repeats) =
            (self.plain_pieces(read)?, self.context.evidence.repeats.iter().find(|counts| counts.node == at));
        let (mut unpacked, mut inputs) = (Vec::new(), Vec::new());
        for position in heavy {
            let call = &aggregate.calls[position];
            let in_sql = call.read().ok_or_else(|| Decline::NoTwoPhases(format!("{}() in this form", call.name)))?;
            let input = relation(format!("values_{position}"), call.columns().map(|column| column.named()).collect());
            let rows = Box::new(pieces.plan.clone());
            let rows = Plan::Unpacked { node: at, call: position, times_column: TIMES_SEEN.into(), rows };
            inputs.push(RecipeInput { name: input.name.clone(), rows });
            let distinct_share = repeats.map(|repeats| repeats.distinct_share());
            unpacked.push(operator::Aggregate { input, keys: keys.clone(), calls: vec![in_sql], distinct_share });
        }
        unpacked.iter().try_for_each(aggregate::check)?;
        if repeats.is_none() {
            return Err(self
                .repeats_probe(at, read)
                .map_or(Refusal::NoHotKey, |probe| Refusal::Unprobed(Box::new(probe))));
        }
        let results = light.iter().map(|position| aggregate.calls[*position].output.named()).collect_vec();
        let finished = (!results.is_empty()).then(|| relation("finished".into(), results));
        inputs.extend(finished.iter().map(|finished| {
            let rows = Box::new(Plan::whole(read, self.one_task_each()));
            RecipeInput { name: finished.name.clone(), rows: Plan::Finished { node: at, rows } }
        }));

        let partials =
            operator::Operator::Partials(operator::Partials { unpacked, repeats: TIMES_SEEN.into(), finished });
        let facts = self.facts(OperatorKind::Aggregate, read, keys.into_iter().map(|key| key.data_type).collect())?;
        let rewrite = self.rewrite(Remedy::Aggregate, &partials, facts.remedy_case(self).sizing(&[]))?;
        let tasks = self.coprime(self.wanted_tasks());
        Ok(BranchRows {
            is_folded: true,
            ..self.mixed(self.recipe(at, rewrite.recipe.steps, inputs, tasks), tasks, &pieces)
        })
    }

    /// Returns a probe that counts repeated values in a few blocks of the largest partition, with one task for each
    /// block.
    fn repeats_probe(&self, at: usize, read: usize) -> Option<Probe> {
        let partition = self.partitions.iter().max_by_key(|partition| self.context.survey.load(**partition))?;
        let all = pieces::one_piece_per_run(self.context.evidence.shuffles[self.shuffle].blocks_of(*partition)?);
        let some =
            all.iter().step_by((all.len() / BLOCKS_TO_COUNT).max(1)).take(BLOCKS_TO_COUNT).cloned().collect_vec();
        let [bytes_read, bytes] = [&some, &all].map(|pieces| pieces.iter().map(|piece| piece.bytes).sum::<u64>());
        let share_read = bytes_read as f64 / bytes.max(1) as f64;
        Some(Probe::Repeats { node: at, rows: Plan::Pieces { node: read, pieces: some }, share_read })
    }
}
