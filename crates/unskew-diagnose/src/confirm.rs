//! Checks counted keys against the log. The data may have changed since the run.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_eventlog::Metric;
use unskew_model::key::{HotThreshold, PLACEHOLDERS, describe, hash_of};
use unskew_model::units::count;
use unskew_model::{KeyCount, OperatorKind, hash};
use unskew_remedy::price::Measured;
use unskew_remedy::{Cluster, Observed};

use crate::chain::Chain;
use crate::plan::{Partitioning, PlanNode};
use crate::stage::{Load, View};
use crate::trace::{KeyQuery, Tracer};
use crate::{Cause, Finding, HotKey, estimate};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    NotCounted,
    /// The log agrees with the counts in all that it can show.
    Confirmed,
    /// A run-time filter was left out, so the counts may be too high.
    UpperBound,
    /// The log has nothing to check the counts against.
    Unconfirmed,
    /// The data differs from what the job read.
    Mismatch,
    /// The plug-in sampled the shuffle itself, so the keys are certain and their figures are estimates.
    Sampled,
}

/// What is needed to count a shuffle's keys, and what the log says the result must be.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub query: KeyQuery,
    pub cluster: Cluster,
    pub partitions: usize,
    /// The operators that [`Finding::operator_query`] ends in.
    pub cured_together: Vec<OperatorKind>,
    /// Of the first of them.
    pub observed: Observed,
    pub measured: Measured,
    /// Known only if the task read one whole hash partition, whose hash we can compute.
    slow_partition: Option<usize>,
    shuffled_rows: u64,
    /// The records that the slow task read, if it read whole partitions.
    task_rows: Option<u64>,
}

impl Evidence {
    pub(crate) fn attach(
        finding: &mut Finding,
        view: &View,
        chain: &Chain,
        load: &Load,
        map_path: &dyn Fn(&str) -> String,
    ) {
        let (exchange, consumer) = (chain.exchange, chain.nodes.first().copied());
        let (shuffle, mut tracer) = (exchange.shuffle(), Tracer::new(exchange.plan, map_path));
        finding.python_call = Tracer::new(exchange.plan, map_path).python_calls(chain).ok();
        let mut query = match tracer.key_query(exchange, consumer) {
            Ok(query) => query,
            Err(stop) => return finding.key_remarks.push(format!("the key cannot be traced past {stop}")),
        };
        finding.key_query = (!query.keys.is_empty()).then(|| query.sql());
        finding.operator_query = tracer.operator_query(chain).ok();
        query.tables = tracer.tables;
        let is_hashed = shuffle.partitioning == Partitioning::Hash && !shuffle.is_null_safe;
        let slow_partition = (is_hashed && exchange.reader().is_none())
            .then_some(load.task.partition.unwrap_or(load.task.index) as usize);
        if let ([Some(data_type)], Some(slow), Cause::KeySkew) = (&query.types[..], slow_partition, finding.cause) {
            let lands_there = |values: &Vec<Option<String>>| {
                hash_of(values, std::slice::from_ref(data_type))
                    .is_some_and(|key| hash::partition(key, shuffle.partitions) == slow)
            };
            let suspects = (!query.excludes_null)
                .then_some(None)
                .into_iter()
                .chain(PLACEHOLDERS.map(|text| Some(text.to_owned())))
                .map(|value| vec![value])
                .filter(lands_there);
            let suspects = suspects.map(|values| describe(&values)).join(" or ");
            finding.key_remarks.extend(
                (!suspects.is_empty())
                    .then(|| format!("a suspicion only: {suspects} would hash to the slow task's partition, {slow}")),
            );
        }
        // A self-join reads one shuffle twice, into one counter.
        let is_reused = exchange.plan.nodes.iter().filter(|node| node.metrics == exchange.metrics).count() > 1;
        let task_rows = (is_hashed && !is_reused && load.finished() && !exchange.was_split())
            .then(|| view.read_of(exchange, load).records);
        let shuffled_rows = view.written(exchange, Metric::RecordsWritten);
        finding.evidence = Some(Self {
            query,
            cluster: view.cluster(),
            partitions: shuffle.partitions,
            cured_together: chain.cured_together().iter().filter_map(PlanNode::consumer_kind).collect(),
            observed: Observed::Stalled,
            measured: estimate::measured(view),
            slow_partition,
            shuffled_rows,
            task_rows,
        });
    }
}

impl Finding {
    /// Takes the largest keys, and the rows of each hash partition.
    pub fn set_counts(&mut self, top: &[KeyCount], partition_rows: &[u64]) {
        let Some(evidence) = &self.evidence else { return };
        let (total, partitions): (u64, usize) = (partition_rows.iter().sum(), evidence.partitions);
        let in_slow =
            |key: &KeyCount| evidence.slow_partition.is_none_or(|slow| key.partition(partitions) == Some(slow));
        let threshold = HotThreshold::new(total, partitions, top.iter().map(|key| key.rows));
        // A key that multiplies rows is hot by what it yields, which a count of one side does not show.
        let multiplies = |key: &KeyCount| {
            self.cause == Cause::JoinExplosion
                && top.first().is_some_and(|first| key.rows * 2 > first.rows)
                && key.rows > 3 * top[top.len() / 2].rows
        };
        let hot = top.iter().filter(|key| threshold.is_hot(key.rows) || multiplies(key)).take(10).collect_vec();
        let mut faults = Vec::new();
        let is_exact = !evidence.query.is_upper_bound && !evidence.query.is_before_aggregation;
        if evidence.shuffled_rows > 0
            && (total < evidence.shuffled_rows || (is_exact && total > evidence.shuffled_rows))
        {
            faults.push(format!(
                "the tables now give {} rows, but the job shuffled {}",
                count(total),
                count(evidence.shuffled_rows)
            ));
        }
        if !hot.is_empty() && !hot.iter().any(|key| in_slow(key)) {
            faults.push("no hot key hashes to the slow task's partition".into());
        }
        let fits_task = |read: u64| match evidence.slow_partition {
            Some(slow) => partition_rows.get(slow) == Some(&read),
            None => {
                hot.iter()
                    .filter_map(|key| key.partition(partitions))
                    .any(|partition| partition_rows[partition] <= read)
                    || hot.is_empty()
            }
        };
        if is_exact && faults.is_empty() && evidence.task_rows.is_some_and(|read| read > 0 && !fits_task(read)) {
            faults.push("the hot partition's rows differ from what the slow task read".into());
        }
        let agreed = [
            (evidence.slow_partition.is_some() && !hot.is_empty()).then_some("it hashes to the slow task's partition"),
            (is_exact && evidence.shuffled_rows > 0).then_some("the record counts agree"),
        ];
        let agreed = agreed.into_iter().flatten().join(", and ");
        let (confirmation, remark) = match () {
            _ if !faults.is_empty() => (
                Confirmation::Mismatch,
                format!("NOT confirmed, so the data may have changed since the run: {}", faults.join("; ")),
            ),
            _ if evidence.query.is_upper_bound => {
                (Confirmation::UpperBound, "the rows are upper bounds, as a run-time filter was left out".into())
            }
            _ if agreed.is_empty() => {
                (Confirmation::Unconfirmed, "not confirmed: the log has no count to check these against".into())
            }
            _ => (Confirmation::Confirmed, format!("confirmed: {agreed}")),
        };
        // The plug-in saw the rows that the job shuffled, which only exact counts of the same rows improve on.
        if self.confirmation == Confirmation::Sampled && confirmation != Confirmation::Confirmed {
            return;
        }
        self.confirmation = confirmation;
        self.key_remarks =
            [hot.is_empty().then(|| "no single key stands out".into()), Some(remark)].into_iter().flatten().collect();
        self.hot_keys = hot
            .iter()
            .map(|key| HotKey {
                values: key.values.clone(),
                rows: key.rows,
                share: key.rows as f64 / total as f64,
                partition: key.partition(partitions),
            })
            .collect();
    }
}
