//! Works out from a log why AQE did or did not split a skewed join, and gives the advice for that join.

use unskew_eventlog::{Metric, Stage};
use unskew_model::aqe::{Aqe, JoinFacts, Verdict};
use unskew_model::node::{JoinStrategy, NodeKind};
use unskew_model::quantile::median;
use unskew_model::units::{bytes, counted};
use unskew_model::{Side, SparkVersion, conf};
use unskew_remedy::Remedy;
use unskew_sql::functions::Payload;

use crate::Advice;
use crate::chain::OperatorChain;
use crate::estimate::Estimate;
use crate::load::{Amount, TaskLoad};
use crate::plan::PlanNode;
use crate::plan_text::node_name;
use crate::stage::StageView;

/// Describes what keeps AQE from splitting this input of a join, if anything does. An explicit repartition does, except
/// in Spark 3.0, which splits that shuffle like any other.
fn shape_fault(input: PlanNode, version: SparkVersion) -> Option<String> {
    match input.descent().find(|node| !node.kind.is_wrapper() && node.kind != NodeKind::ReusedExchange)? {
        node if node.is_exchange() => (node.shuffle().is_explicit_repartition && version > SparkVersion(3, 0))
            .then(|| "is shuffled by an explicit repartition".into()),
        node => {
            let cause = node
                .descent()
                .find(|below| below.consumer_kind().is_some() || below.is_exchange() || below.kind.is_scan())
                .unwrap_or(node);
            Some(format!(
                "is already partitioned on the key, by {}",
                if cause.is_exchange() { "a repartition".into() } else { node_name(&cause.name) }
            ))
        }
    }
}

/// Returns what AQE did with a skewed join, and why. `maps` is the stage that wrote `exchange`.
pub fn verdict(view: &StageView, join: PlanNode, exchange: PlanNode, maps: Option<&Stage>, load: &TaskLoad) -> Verdict {
    let Some(join_type) = join.join().map(|join| join.join_type) else {
        return Verdict::plain(Aqe::Unknown, "the plan does not give the join's type");
    };
    let mut query = join.ancestors().take_while(|node| node.kind != NodeKind::CachedScan);
    if (view.conf.adaptive() || view.is_in_stream()) && !query.any(|node| node.is_adaptive()) {
        let reason =
            "the plan shows that this query ran without AQE, as a stream does, and in some releases what is cached";
        return Verdict::plain(Aqe::Disabled, reason);
    }
    let is_left = join
        .inputs()
        .next()
        .is_some_and(|left| left.id == exchange.id || exchange.ancestors().any(|node| node.id == left.id));
    let Amount { bytes: hot_bytes, records: hot_rows } = view.read_of(exchange, load);
    let sizes = || view.stage.successes().map(|task| exchange.bytes_read(task));
    if let Some(reader) =
        exchange.reader().filter(|_| exchange.was_split() && sizes().filter(|size| *size * 2 > hot_bytes).count() > 1)
    {
        let total = |metric| view.driver_values(reader, metric).iter().sum();
        return Verdict::plain(
            Aqe::Handled,
            format!(
                "AQE split {} into {}",
                counted(total(Metric::SkewedPartitions), "partition"),
                counted(total(Metric::SkewedSplits), "task")
            ),
        );
    }
    let partitions = exchange.shuffle().partitions;
    let written = || {
        maps.iter()
            .flat_map(|maps| maps.successes())
            .map(|task| task.metric(|m| m.shuffle_write_records))
            .filter(|rows| *rows > 0)
    };
    let mut facts = JoinFacts {
        join_type,
        hot_side: if is_left { Side::Left } else { Side::Right },
        is_hash_join: join.kind == NodeKind::Join(JoinStrategy::ShuffledHash),
        shape_fault: Side::BOTH
            .into_iter()
            .zip(join.inputs())
            .find_map(|(side, input)| Some((side, shape_fault(input, view.conf.version)?))),
        relied_on_by: join
            .above_in_stage()
            .find_map(|node| node.consumer_kind())
            .map(|kind| format!("the {kind} above it")),
        has_follower: OperatorChain::of(exchange).follower().is_some(),
        partitions,
        hot_bytes,
        reported_bytes: exchange.reader().and_then(|reader| {
            view.driver_values(reader, Metric::PartitionSizes)
                .get(load.task.partition.unwrap_or(load.task.index) as usize)
                .copied()
        }),
        // Once partitions are coalesced the median is unknown, and the mean of the other partitions is the nearest
        // figure.
        median_bytes: if view.stage.planned_tasks == partitions {
            median(sizes())
        } else {
            sizes().sum::<u64>().saturating_sub(hot_bytes) / partitions as u64
        },
        map_tasks: maps.map(|_| written().count()),
    };
    // The log has no block sizes. But a partition that passed all of AQE's tests and was not split must be mostly one
    // block.
    let mut finest_conf = view.conf.clone();
    let is_cuttable = finest_conf.set(conf::ADVISORY_SIZE, "1").is_ok()
        && hot_bytes as f64 > 1.2 * view.conf.number(conf::ADVISORY_SIZE) as f64;
    if is_cuttable && facts.verdict(&finest_conf).is_none() && written().max().unwrap_or(0) * 2 >= hot_rows {
        facts.map_tasks = Some(1);
    }
    let unknown = "nothing about this join forbids a split; a final repartition on the key, or another join whose split would add a shuffle, can veto it";
    facts.verdict(&view.conf).unwrap_or(Verdict::plain(Aqe::Unknown, unknown))
}

/// Returns the advice for a skewed join, starting with the settings and code that can be pasted.
pub fn advice(estimate: &Estimate, chain: &OperatorChain, verdict: &Verdict, is_left_to_aqe: bool) -> Vec<Advice> {
    if let Some(follower) = chain.follower() {
        return vec![with_follower(follower, estimate, is_left_to_aqe)];
    }
    let applicable = estimate.candidates.iter().filter(|candidate| candidate.price.is_ok());
    let rewrites = applicable.filter_map(|candidate| describe(estimate, candidate.remedy));
    let repartition = matches!(verdict.aqe, Aqe::SingleMapper | Aqe::PlanShape).then(|| {
        let side = if verdict.aqe == Aqe::SingleMapper { "the side with the hot key" } else { "that side" };
        Advice::new(
            "repartition",
            format!("put a repartition(n), with no columns, on {side} just before the join, so that AQE can split"),
        )
    });
    Advice::of_settings(&verdict.settings).into_iter().chain(rewrites).chain(repartition).collect()
}

/// Returns one piece of advice for a join and for the operator that follows on its key. A cure for the join alone would
/// only move the straggler to that operator.
fn with_follower(follower: PlanNode, estimate: &Estimate, is_left_to_aqe: bool) -> Advice {
    let of_join = match describe(estimate, Remedy::Broadcast) {
        Some(broadcast) => broadcast.description.to_string(),
        None if is_left_to_aqe => "leave the join for AQE to split".into(),
        None => "cut the hot keys into pieces".into(),
    };
    let both =
        |later: &str, cure: &str| format!("one cure for the join and the {later} on its key: {of_join}; then {cure}");
    match follower.kind {
        NodeKind::Window => Advice::of(Remedy::Window, both("window", "cut each hot key into ordered ranges")),
        NodeKind::Aggregate if !follower.payloads().contains(&Payload::AllValues) => {
            Advice::of(Remedy::Aggregate, both("aggregate", "aggregate by key and value first"))
        }
        _ => Advice::changing_results(
            "cap_or_chunk",
            &format!(
                "the {} after the join needs all of a key's rows in one task, so no cure for the join helps; \
                cap those rows, or add a chunk number to its key",
                follower.name
            ),
        ),
    }
}

fn describe(estimate: &Estimate, remedy: Remedy) -> Option<Advice> {
    let description = match remedy {
        Remedy::Broadcast => {
            let small = estimate.small_side()?;
            format!(
                "broadcast {}, which holds {}",
                estimate.shape.label(small),
                bytes(estimate.statistics.bytes(small)?)
            )
        }
        Remedy::Isolate => "join the hot keys apart, by broadcasting their partners, and union the rest".into(),
        _ => "cut the hot keys into pieces, and copy their partners to each".into(),
    };
    Some(Advice::of(remedy, description))
}
