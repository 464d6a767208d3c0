//! Checks the keys that were counted in the tables against the log, since the data may have changed since the run.

use itertools::Itertools;
use unskew_eventlog::Metric;
use unskew_model::key::{HotThreshold, PLACEHOLDERS, describe, hash_of};
use unskew_model::units::count;
use unskew_model::{KeyCount, Remark, hash};
use unskew_remedy::Observed;

use crate::author::Author;
use crate::chain::OperatorChain;
use crate::evidence::Evidence;
use crate::finding::Confirmation;
use crate::hot_values::suspicion_of_cast;
use crate::load::TaskLoad;
use crate::plan::{Partitioning, PlanNode};
use crate::stage::StageView;
use crate::trace::{Doubt, KeyQuery, Tracer, doubt};
use crate::{Cause, Finding, HotKey, estimate, plugin_advice};

/// The share of the work above which one key dominates. More tasks cannot divide one key's work, so they would save at
/// most the remaining share.
const DOMINANT_SHARE: f64 = 0.75;
/// What a masked report calls the step that a trace could not follow.
const MASKED_STEP: &str = "a step of the job";
const OBSERVE: &str = "run the job with the plug-in and spark.unskew.mode=observe";

impl Evidence {
    /// Traces the chain's inputs, and gives the finding its key query, its operator as SQL and as Python, and the
    /// evidence to check counts against.
    pub(crate) fn attach(
        finding: &mut Finding,
        view: &StageView,
        chain: &OperatorChain,
        load: &TaskLoad,
        map_path: &dyn Fn(&str) -> String,
    ) {
        let (exchange, consumer) = (chain.exchange, chain.nodes.first().copied());
        let (shuffle, mut tracer) = (exchange.shuffle(), Tracer::new(view, exchange.plan, map_path));
        finding.python_call = Tracer::new(view, exchange.plan, map_path).python_calls(chain).ok();
        let arguments =
            finding.python_call.iter_mut().flat_map(|calls| &mut calls.0).flat_map(|call| &mut call.arguments);
        finding.doubts.of_python = arguments.flat_map(|code| doubt::take(code, &view.conf)).collect();
        let mut query = match tracer.key_query(exchange, consumer) {
            Ok(query) => query,
            Err(obstacle) => {
                let stopped =
                    Remark::around(obstacle, MASKED_STEP, |step| format!("the key cannot be traced past {step}"));
                return finding.key_remarks.extend([stopped, next_step(finding, plugin_advice::would_inspect(view))]);
            }
        };
        finding.key_query = query.has_key().then(|| query.sql());
        let left_out = |step| Remark::around(step, MASKED_STEP, |step| format!("the key query leaves out {step}"));
        finding.key_remarks.extend(query.gaps.iter().map(|gap| &gap.step).unique().map(left_out));
        finding.key_remarks.extend(
            query.keys.iter().find_map(|key| suspicion_of_cast(key.data_type.as_ref(), key.before_cast.is_some())),
        );
        finding.operator_query = tracer.operator_query(chain).ok();
        finding.doubts.of_sql =
            finding.operator_query.iter_mut().flat_map(|sql| doubt::take(sql, &view.conf)).collect();
        finding.doubts.of_sql.extend((!tracer.scan_counts.is_empty()).then_some(Doubt::Reader));
        query.tables = tracer.tables;
        let is_hashed = shuffle.partitioning == Partitioning::Hash && !shuffle.is_null_safe && exchange.is_exchange();
        let slow_partition = (is_hashed && exchange.reader().is_none())
            .then_some(load.task.partition.unwrap_or(load.task.index) as usize);
        if let ([Some(data_type)], Some(slow), Cause::KeySkew) = (&query.types()[..], slow_partition, finding.cause) {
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
            let suspicion =
                |key: &str| format!("a suspicion only: {key} would hash to the slow task's partition, {slow}");
            let remark = Remark::around(&suspects, "NULL or a common placeholder", suspicion);
            finding.key_remarks.extend((!suspects.is_empty()).then_some(remark));
        }
        // A self-join reads one shuffle twice, into one counter.
        let is_reused = exchange.plan.nodes.iter().filter(|node| exchange.is_same_exchange(node)).count() > 1;
        let task_rows = (is_hashed && !is_reused && load.finished() && !exchange.was_split())
            .then(|| view.read_of(exchange, load).records);
        let shuffled_rows = match exchange.is_exchange() {
            true => view.written(exchange, Metric::RecordsWritten),
            false => rows_sorted_by(exchange, view),
        };
        finding.evidence = Some(Self {
            cured_together: chain.cured_together().iter().filter_map(PlanNode::consumer_kind).collect(),
            scan_counts: tracer.scan_counts.into_iter().collect(),
            slow_partition,
            shuffled_rows,
            task_rows,
            ..Self::of_shuffle(view, chain, finding.cause, query)
        });
    }

    /// Returns the evidence for a shuffle whose keys the plug-in has masked. The evidence covers no single task,
    /// because a cure's tasks say nothing about the shuffle's partitions.
    pub(crate) fn of_keys(
        view: &StageView,
        exchange: PlanNode,
        cause: Cause,
        map_path: &dyn Fn(&str) -> String,
    ) -> Option<Self> {
        let (chain, mut tracer) = (OperatorChain::of(exchange), Tracer::new(view, exchange.plan, map_path));
        let mut query = tracer.key_query(exchange, chain.nodes.first().copied()).ok().filter(KeyQuery::has_key)?;
        query.tables = tracer.tables;
        Some(Self::of_shuffle(view, &chain, cause, query))
    }

    /// Returns the evidence about the shuffle as a whole, with nothing about any single task.
    fn of_shuffle(view: &StageView, chain: &OperatorChain, cause: Cause, query: KeyQuery) -> Self {
        Self {
            query,
            cluster: view.cluster(),
            partitions: chain.exchange.shuffle().partitions,
            cured_together: Vec::new(),
            scan_counts: None,
            observed: Observed::Stalled,
            measured: estimate::measured(view),
            has_quadratic_cost: cause == Cause::JoinExplosion,
            can_observe: plugin_advice::would_inspect(view),
            has_nondeterministic_input: chain.has_nondeterministic_input(),
            slow_partition: None,
            shuffled_rows: view.written(chain.exchange, Metric::RecordsWritten),
            task_rows: None,
        }
    }
}

/// The number of rows in an operator's input that has no shuffle, if a sort has read them all. A join cannot be trusted
/// to count them, as it may stop reading early.
fn rows_sorted_by(input: PlanNode, view: &StageView) -> u64 {
    let mut nodes = input.descent().skip_while(|node| node.name != "Sort");
    let counter = nodes.find_map(|node| node.metric(Metric::OutputRows));
    view.stage.successes().map(|task| task.update(counter)).sum()
}

/// Returns a remark that tells the user how to count the keys when the log is not enough to trace them.
fn next_step(finding: &Finding, can_observe: bool) -> Remark {
    let is_plain = finding.key_columns == finding.masked_key_columns && !finding.key_columns.is_empty();
    let keys = unskew_remedy::python::strings(&finding.key_columns);
    let by_hand = "group the rows that enter this step by its key, and count them";
    let sentence = |how_to_count: &str| match (can_observe, finding.origin.author) {
        (true, Author::Library) => format!("for exact counts, {OBSERVE}"),
        (true, _) => format!("for exact counts, {how_to_count}, or {OBSERVE}"),
        (false, _) => format!("for exact counts, {how_to_count}"),
    };
    let call = format!("call unskew.profile(df, {keys}) on the rows that enter this step");
    let has_call = is_plain && finding.origin.author == Author::MaybePython;
    // A column may be named after a value, so a masked report does not show the call.
    Remark::around(if has_call { &call } else { by_hand }, by_hand, sentence)
}

impl Finding {
    /// Whether the finding's hot keys come from a report in which the plug-in masked their values.
    pub fn has_masked_keys(&self) -> bool {
        self.confirmation == Confirmation::Sampled && self.plugin.as_ref().is_some_and(|note| note.is_masked)
    }

    /// Checks the counts of the largest keys and of each hash partition against the log, and sets the finding's hot
    /// keys and its confirmation from them.
    pub fn set_counts(&mut self, top: &[KeyCount], partition_rows: &[u64]) {
        let Some(evidence) = &self.evidence else { return };
        let (total, partitions): (u64, usize) = (partition_rows.iter().sum(), evidence.partitions);
        let in_slow =
            |key: &KeyCount| evidence.slow_partition.is_none_or(|slow| key.partition(partitions) == Some(slow));
        let threshold = HotThreshold::new(total, partitions, top.iter().map(|key| key.rows));
        // A key that multiplies rows is hot because of the join's output, which a count of one side does not show.
        let multiplies = |key: &KeyCount| {
            evidence.has_quadratic_cost
                && top.first().is_some_and(|first| key.rows * 2 > first.rows)
                && key.rows > 3 * top[top.len() / 2].rows
        };
        let hot = top.iter().filter(|key| threshold.is_hot(key.rows) || multiplies(key)).take(10).collect_vec();
        let mut discrepancies = Vec::new();
        let gaps = &evidence.query.gaps;
        // If the totals agree, the steps that were left out and can only drop rows have dropped none.
        let is_whole = gaps.is_empty() || (total == evidence.shuffled_rows && gaps.iter().all(|gap| !gap.may_add_rows));
        let is_exact = is_whole && !evidence.query.is_before_aggregation;
        let lacks_rows = total < evidence.shuffled_rows && gaps.iter().any(|gap| gap.may_add_rows);
        let left_out = gaps.iter().map(|gap| &gap.step).unique().join(", and ");
        if evidence.shuffled_rows > 0
            && !lacks_rows
            && (total < evidence.shuffled_rows || (is_exact && total > evidence.shuffled_rows))
        {
            discrepancies.push(format!(
                "the tables now give {} rows, but the job shuffled {}",
                count(total),
                count(evidence.shuffled_rows)
            ));
        }
        if !hot.is_empty() && !hot.iter().any(|key| in_slow(key)) {
            discrepancies.push("no hot key hashes to the slow task's partition".into());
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
        if is_exact
            && !evidence.has_nondeterministic_input
            && discrepancies.is_empty()
            && evidence.task_rows.is_some_and(|read| read > 0 && !fits_task(read))
        {
            discrepancies.push("the hot partition's rows differ from what the slow task read".into());
        }
        let agreed = [
            (evidence.slow_partition.is_some() && !hot.is_empty()).then_some("it hashes to the slow task's partition"),
            (is_exact && evidence.shuffled_rows > 0).then_some("the record counts agree"),
        ];
        let agreed = agreed.into_iter().flatten().join(", and ");
        let (confirmation, remark) = match () {
            _ if !discrepancies.is_empty() && evidence.has_nondeterministic_input && gaps.is_empty() => (
                Confirmation::Unconfirmed,
                Remark::plain(format!(
                    "not confirmed: {}. A dedup may have kept other rows, or the data has changed",
                    discrepancies.join("; ")
                )),
            ),
            _ if !discrepancies.is_empty() => (
                Confirmation::Mismatch,
                Remark::plain(format!(
                    "NOT confirmed, so the data has changed since the run, or the log hides part of the query: {}",
                    discrepancies.join("; ")
                )),
            ),
            _ if lacks_rows => (
                Confirmation::Unconfirmed,
                Remark::around(left_out, MASKED_STEP, |steps| {
                    format!("not confirmed: these are the counts before {steps}, and the job shuffled more rows")
                }),
            ),
            _ if !is_whole => (
                Confirmation::UpperBound,
                Remark::around(left_out, MASKED_STEP, |steps| {
                    format!("the rows are upper bounds, as the count leaves out {steps}")
                }),
            ),
            _ if agreed.is_empty() => {
                (Confirmation::Unconfirmed, Remark::plain("not confirmed: the log has no count to check these against"))
            }
            _ => (Confirmation::Confirmed, Remark::plain(format!("confirmed: {agreed}"))),
        };
        // The plug-in sampled the rows that the job really shuffled. Counts replace its estimates only if they are
        // confirmed, or if they name keys that it masked.
        let was_sampled =
            |key: &&KeyCount| self.hot_keys.iter().any(|sampled| sampled.partition == key.partition(partitions));
        let names_masked_keys =
            self.has_masked_keys() && confirmation != Confirmation::Mismatch && hot.iter().any(was_sampled);
        let is_better = names_masked_keys || (confirmation == Confirmation::Confirmed && !hot.is_empty());
        if self.confirmation == Confirmation::Sampled && !is_better {
            return;
        }
        self.confirmation = confirmation;
        let work = |key: &KeyCount| (key.rows as f64).powi(if evidence.has_quadratic_cost { 2 } else { 1 });
        let others = total.saturating_sub(top.iter().map(|key| key.rows).sum()) as f64;
        let whole = top.iter().map(work).sum::<f64>() + others;
        self.has_dominant_key = top.first().is_some_and(|first| work(first) > DOMINANT_SHARE * whole);
        let remarks = [
            hot.is_empty().then(|| Remark::plain("no single key stands out")),
            Some(remark),
            (!is_whole).then(|| next_step(self, evidence.can_observe)),
        ];
        self.hot_keys = hot
            .iter()
            .map(|key| HotKey {
                values: key.values.clone(),
                rows: key.rows,
                share: key.rows as f64 / total as f64,
                partition: key.partition(partitions),
            })
            .collect();
        self.set_key_remarks(remarks.into_iter().flatten());
    }
}
