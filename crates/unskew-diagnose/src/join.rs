//! What AQE did with a skewed join, from the facts that a log gives.

use unskew_eventlog::{Metric, Stage};
use unskew_model::OperatorKind;
use unskew_model::aqe::{Aqe, JoinFacts, Verdict};
use unskew_model::node::{JoinStrategy, NodeKind};
use unskew_model::quantile::median;
use unskew_model::units::{bytes, counted};
use unskew_model::{JoinType, Side, conf};
use unskew_remedy::remedies::broadcast;
use unskew_remedy::{Action, Case, Choice, JoinShape, Observed, Remedy, Shape, Statistics, decide};

use crate::Advice;
use crate::plan::PlanNode;
use crate::stage::{Amount, Load, View};

fn shape_fault(input: PlanNode) -> Option<String> {
    match input.descent().find(|node| !node.kind.is_wrapper() && node.kind != NodeKind::ReusedExchange)? {
        node if node.is_exchange() => node.shuffle().is_users.then(|| "is shuffled by an explicit repartition".into()),
        node => {
            let cause = node
                .descent()
                .find(|below| below.consumer_kind().is_some() || below.is_exchange() || below.kind.is_scan())
                .unwrap_or(node);
            Some(format!(
                "is already partitioned on the key, by {}",
                if cause.is_exchange() { "a repartition" } else { &cause.name }
            ))
        }
    }
}

pub fn verdict(view: &View, join: PlanNode, exchange: PlanNode, maps: Option<&Stage>, load: &Load) -> Verdict {
    let Some(join_type) = join.join().map(|join| join.join_type) else {
        return Verdict::plain(Aqe::Unknown, "the plan does not give the join's type");
    };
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
            .find_map(|(side, input)| Some((side, shape_fault(input)?))),
        relied_on_by: join
            .above_in_stage()
            .find_map(|node| node.consumer_kind())
            .map(|kind| format!("the {kind} above it")),
        has_follower: false,
        partitions,
        hot_bytes,
        believed_bytes: exchange.reader().and_then(|reader| {
            view.driver_values(reader, Metric::PartitionSizes)
                .get(load.task.partition.unwrap_or(load.task.index) as usize)
                .copied()
        }),
        // Once partitions are coalesced, the mean of the others is the nearest that we can get.
        median_bytes: if view.stage.planned_tasks == partitions {
            median(sizes())
        } else {
            sizes().sum::<u64>().saturating_sub(hot_bytes) / partitions as u64
        },
        map_tasks: maps.map(|_| written().count()),
    };
    // The log has no block sizes. But a partition that passed every test and stayed whole must be mostly one block.
    let mut fine = view.conf.clone();
    let is_cuttable = fine.set(conf::ADVISORY_SIZE, "1").is_ok()
        && hot_bytes as f64 > 1.2 * view.conf.number(conf::ADVISORY_SIZE) as f64;
    if is_cuttable && facts.verdict(&fine).is_none() && written().max().unwrap_or(0) * 2 >= hot_rows {
        facts.map_tasks = Some(1);
    }
    let unknown = "nothing about this join forbids a split; a final repartition on the key, or another join whose split would add a shuffle, can veto it";
    facts.verdict(&view.conf).unwrap_or(Verdict::plain(Aqe::Unknown, unknown))
}

pub fn advice(view: &View, join: PlanNode, verdict: &Verdict) -> Vec<Advice> {
    let mut advice = Vec::from_iter(Advice::of_settings(&verdict.settings));
    let (broadcast, rewrites): (Vec<Advice>, _) =
        rewrites(view, join).into_iter().partition(|own| own.remedy == Some(Remedy::Broadcast));
    advice.extend(broadcast);
    if matches!(verdict.aqe, Aqe::SingleMapper | Aqe::PlanShape) {
        let side = if verdict.aqe == Aqe::SingleMapper { "the side with the hot key" } else { "that side" };
        advice.push(Advice::new(
            "repartition",
            format!("put a repartition(n), with no columns, on {side} just before the join, so that AQE can split"),
        ));
    }
    advice.extend(rewrites);
    advice
}

/// The decision, from what the log alone shows: that the join stalled, and the size of each side.
fn rewrites(view: &View, join: PlanNode) -> Vec<Advice> {
    let size = |side: Side| {
        let mut own_nodes = join.inputs().nth(side as usize)?.descent().take_while(|node| !node.kind.is_join());
        Some(view.written(own_nodes.find(PlanNode::is_exchange)?, Metric::DataSize)).filter(|size| *size > 0)
    };
    let (statistics, cluster) = (Statistics::Uncounted { bytes: Side::BOTH.map(size) }, view.cluster());
    let labels = Side::BOTH.map(|side| format!("the {side} side")).into();
    let shape = Shape {
        join: Some(JoinShape::new(join.join().map_or(JoinType::Full, |join| join.join_type), Vec::new())),
        observed: Some(Observed::Stalled),
        ..Shape::new(OperatorKind::Join, labels, Vec::new(), view.conf.shuffle_partitions())
    };
    let case = Case { shape: &shape, statistics: &statistics, cluster: &cluster, choice: &Choice::default() };
    let Action::Cure(candidates) = decide(case).action else { return Vec::new() };
    let describe = |remedy: Remedy| {
        Some(Advice::of(
            remedy,
            match remedy {
                Remedy::Broadcast => {
                    let small = broadcast::roles(case.sizing(&[])).ok()?.small;
                    format!("broadcast {}, which holds {}", shape.label(small), bytes(statistics.bytes(small)?))
                }
                Remedy::Isolate => "join the hot keys apart, by broadcasting their partners, and union the rest".into(),
                _ => "cut the hot keys into pieces, and copy their partners to each".into(),
            },
        ))
    };
    candidates
        .iter()
        .filter(|candidate| candidate.price.is_ok())
        .filter_map(|candidate| describe(candidate.remedy))
        .collect()
}
