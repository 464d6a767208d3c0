//! Finds waste that is not skew, such as spills, wide rows and late filters, and reports it as notes.

use itertools::Itertools;
use unskew_eventlog::Metric;
use unskew_model::node::NodeKind;
use unskew_model::units::{bytes, count, percent};
use unskew_model::{Side, conf};
use unskew_sql::functions::{self, Determinism};

use crate::Note;
use crate::origin::action_of;
use crate::plan::{Partitioning, PlanNode};
use crate::plan_text::{called_functions, key_name, list, readable};
use crate::stage::StageView;

/// The mean size above which shuffled rows get a `wide_rows` note.
const WIDE_ROW_BYTES: u64 = 4 << 10;
/// The fewest shuffled rows for which a late filter is worth a note.
const MANY_ROWS: u64 = 100_000;
/// The size below which a shuffled side of a join could be broadcast. It is Spark's default broadcast threshold.
const SMALL_SIDE_BYTES: u64 = 10 << 20;
/// The size and the row count from which a broadcast counts as near Spark's limits. Each is about half of the figure at
/// which Spark fails a broadcast.
const NEAR_BROADCAST_LIMIT: [(Metric, u64); 2] = [(Metric::DataSize, 4 << 30), (Metric::OutputRows, 170_000_000)];

pub fn of_stage(view: &StageView) -> Vec<Note> {
    let mut notes = vec![view.spill(), view.group_by_key(), view.skew_hint()];
    // The user can do nothing about the shuffles of a cure.
    if let Some(exchange) = view.output.filter(|exchange| !exchange.is_added_by_cure()) {
        notes.extend([view.wide_rows(exchange), view.random_key(exchange), view.repeated_shuffle(exchange)]);
    }
    for (exchange, _) in &view.inputs {
        notes.push(view.late_filter(*exchange));
    }
    for join in view.running.iter().copied().filter(|node| node.kind.is_join()) {
        notes.extend([view.small_side(join), view.low_skew_factor(join), view.large_broadcast(join)]);
    }
    notes.into_iter().flatten().filter(|_| !view.is_sampling()).collect()
}

/// Whether a logged expression calls a function that the table of functions says is random.
fn calls_random(expression: &str) -> bool {
    called_functions(expression)
        .filter_map(|name| functions::find(&name.to_lowercase()))
        .any(|function| function.determinism == Determinism::Random)
}

impl StageView<'_> {
    fn note(&self, kind: &'static str, node: &str, message: impl Into<String>) -> Note {
        Note { kind, stage_id: self.stage.id, node: readable(node), message: message.into() }
    }

    fn total(&self, node: PlanNode, metric: Metric) -> u64 {
        self.stage.successes().map(|task| task.update(node.metric(metric))).sum()
    }

    fn spill(&self) -> Option<Note> {
        let spilled = Some(self.stage.successes().map(|task| task.metric(|m| m.disk_spill_bytes)).sum())
            .filter(|size| *size > 0)?;
        let mut readers = self.inputs.iter().flat_map(|(exchange, _)| exchange.above_in_stage());
        let node = readers.find(|node| node.consumer_kind().is_some()).or(self.output);
        let message = format!("{} was spilled to disk; shuffle less, or give tasks more memory", bytes(spilled));
        let action = action_of(&self.stage.name).unwrap_or("stage");
        Some(self.note("spill", node.as_ref().map_or(action, |node| &node.text), message))
    }

    fn group_by_key(&self) -> Option<Note> {
        let message = "it shuffles every value; reduceByKey or aggregateByKey combine them first";
        self.stage
            .operations
            .iter()
            .any(|name| name == "groupByKey")
            .then(|| self.note("group_by_key", "groupByKey", message))
    }

    fn skew_hint(&self) -> Option<Note> {
        let described = self.executions().map(|execution| &execution.description);
        let source = described
            .chain(self.job.and_then(|job| job.description.as_ref()))
            .join(" ")
            .to_lowercase()
            .replace(' ', "");
        let is_hinted = ["/*+skew", "hint(\"skew\"", "hint('skew'"].iter().any(|hint| source.contains(hint));
        is_hinted.then(|| self.note("skew_hint", "hint(\"skew\")", "open-source Spark ignores this hint"))
    }

    fn wide_rows(&self, exchange: PlanNode) -> Option<Note> {
        let rows = Some(self.total(exchange, Metric::RecordsWritten)).filter(|rows| *rows >= 1000)?;
        let width = self.total(exchange, Metric::DataSize) / rows;
        let message =
            format!("rows of {} are shuffled; drop wide columns first, and join them back afterwards", bytes(width));
        let is_aggregated = exchange.descent().take(4).any(|node| node.is_aggregate());
        (width > WIDE_ROW_BYTES && !is_aggregated).then(|| self.note("wide_rows", &exchange.text, message))
    }

    fn random_key(&self, exchange: PlanNode) -> Option<Note> {
        let keys = exchange.shuffle().keys;
        let defines_key =
            |item: &&str| item.rsplit_once(" AS ").is_some_and(|(_, name)| keys.iter().any(|key| key.contains(name)));
        let passes_rows =
            |node: &PlanNode| node.kind.is_wrapper() || matches!(node.kind, NodeKind::Project | NodeKind::Filter);
        let items = exchange.descent().skip(1).take_while(passes_rows).flat_map(|node| list(&node.node().text));
        let message = "the key is random, so a retried task can lose or repeat rows; use a hash of stable columns";
        (calls_random(&exchange.text) || items.filter(defines_key).any(calls_random))
            .then(|| self.note("random_key", &exchange.text, message))
    }

    fn repeated_shuffle(&self, exchange: PlanNode) -> Option<Note> {
        let names = |exchange: PlanNode| exchange.shuffle().keys.iter().map(|key| key_name(key)).collect_vec();
        let is_repeated = self.inputs.iter().any(|(input, _)| names(*input) == names(exchange));
        let message = "the rows were already shuffled by this key; one shuffle may do";
        (is_repeated && exchange.shuffle().partitioning == Partitioning::Hash)
            .then(|| self.note("repeated_shuffle", &exchange.text, message))
    }

    fn late_filter(&self, exchange: PlanNode) -> Option<Note> {
        let passes_rows =
            |node: &PlanNode| node.kind.is_wrapper() || matches!(node.kind, NodeKind::Project | NodeKind::EvalPython);
        let filter =
            exchange.above_in_stage().find(|node| !passes_rows(node)).filter(|node| node.kind == NodeKind::Filter)?;
        let (rows, kept) = (self.written(exchange, Metric::RecordsWritten), self.total(filter, Metric::OutputRows));
        (rows >= MANY_ROWS && kept < rows / 2 && self.stage.completed_ms.is_some()).then(|| {
            let (dropped, rows) = (percent(1.0 - kept as f64 / rows as f64), count(rows));
            let message =
                format!("it drops {dropped} of {rows} rows just after they were shuffled; filter before the shuffle");
            self.note("late_filter", &filter.text, message)
        })
    }

    fn small_side(&self, join: PlanNode) -> Option<Note> {
        let join_type = join.join().filter(|_| join.kind.is_shuffle_join())?.join_type;
        let shuffled = |input: PlanNode| {
            input
                .unwrapped()
                .filter(PlanNode::is_exchange)
                .map_or(0, |exchange| self.written(exchange, Metric::DataSize))
        };
        let sizes: [u64; 2] = join.inputs().map(shuffled).collect_array()?;
        let is_small =
            |side: &Side| (1..SMALL_SIDE_BYTES).contains(&sizes[*side]) && sizes[side.other()] > 10 * sizes[*side];
        let side = Side::BOTH.into_iter().filter(is_small).find(|side| join_type.may_replicate(*side))?;
        let message = format!("its {side} side holds only {}; a broadcast would spare the shuffle", bytes(sizes[side]));
        Some(self.note("small_side", &join.text, message))
    }

    fn low_skew_factor(&self, join: PlanNode) -> Option<Note> {
        let is_low = join.kind.is_shuffle_join() && self.conf.adaptive() && self.conf.factor(conf::SKEW_FACTOR) < 2.0;
        let message =
            format!("at {}, ordinary partitions are split too; the default is 5", self.conf.text(conf::SKEW_FACTOR));
        is_low.then(|| self.note("low_skew_factor", conf::SKEW_FACTOR, message))
    }

    fn large_broadcast(&self, join: PlanNode) -> Option<Note> {
        let broadcasts =
            join.inputs().filter_map(PlanNode::unwrapped).filter(|node| node.kind == NodeKind::BroadcastExchange);
        let is_near = |(node, (metric, limit))| self.driver_values(node, metric).iter().any(|value| *value > limit);
        let message =
            "its broadcast is over half of Spark's limits (8 GiB, and about 358 million rows), past which it fails";
        broadcasts
            .cartesian_product(NEAR_BROADCAST_LIMIT)
            .any(is_near)
            .then(|| self.note("large_broadcast", &join.text, message))
    }
}
