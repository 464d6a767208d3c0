//! Finds a hot key: one task reads far more of a shuffle than its peers.

use std::cell::LazyCell;

use unskew_model::OperatorKind;
use unskew_model::aqe::Aqe;

use unskew_model::node::NodeKind;
use unskew_model::units::{bytes, count, duration};
use unskew_model::{Remark, Severity, SparkVersion, conf};
use unskew_remedy::{Decline, Observed, Remedy};
use unskew_sql::functions::Payload;

use super::{COUPLE_OF_SECONDS_MS, NOISE_MS, SEVERAL_SECONDS_MS, StageAnalysis, advice};
use crate::chain::OperatorChain;
use crate::estimate::Estimate;
use crate::load::TaskLoad;
use crate::plan::{Partitioning, PlanNode};
use crate::plan_text::node_name;
use crate::{Advice, Cause, Finding, join};

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let reads_more = |load: &TaskLoad| {
        load.shuffled.bytes >= load.scanned.bytes
            && analysis.reads_more(load, |peer| peer.shuffled)
            && analysis.holds_hot_partition(load) != Some(false)
    };
    // AQE may merge a shuffle into two or three tasks, which are too few to compare by ratios. The slowest of them then
    // counts as a straggler if it holds a hot partition.
    let among_merged = || {
        let load = analysis.busy.iter().max_by_key(|load| load.ms)?;
        let is_slow = load.ms >= COUPLE_OF_SECONDS_MS.max(analysis.peer_median(load, |peer| peer.ms)? + NOISE_MS);
        (is_slow && analysis.holds_hot_partition(load)?).then_some(*load)
    };
    let has_everything = || {
        analysis
            .busy
            .first()
            .filter(|only| {
                analysis.busy.len() == 1
                    && analysis.view.loads.len() > 1
                    && only.ms >= SEVERAL_SECONDS_MS
                    && only.shuffled.bytes > 0
            })
            .copied()
    };
    let load = analysis.straggler(reads_more).or_else(has_everything).or_else(among_merged)?;
    let by_key = |exchange: PlanNode| {
        matches!(exchange.shuffle().partitioning, Partitioning::Hash | Partitioning::Range)
            && !matches!(exchange.reader_kind(), NodeKind::ShuffleRead { is_local: true, .. })
    };
    analysis.view.hot_input(&load).is_none_or(|(exchange, _)| by_key(exchange)).then(|| describe(analysis, &load))
}

/// Finds a join whose skewed partition AQE split. A split is always reported, even when no task stands out.
pub fn find_split(analysis: &StageAnalysis) -> Option<Finding> {
    let (exchange, _) = analysis.view.inputs.iter().find(|(exchange, _)| {
        exchange.was_split() && exchange.above_in_stage().any(|node| node.kind.is_shuffle_join())
    })?;
    Some(describe(analysis, analysis.busy.iter().max_by_key(|load| exchange.bytes_read(load.task))?))
}

fn describe(analysis: &StageAnalysis, load: &TaskLoad) -> Finding {
    let view = analysis.view;
    let usual = |measure: fn(&TaskLoad) -> u64| analysis.peer_median(load, measure);
    let peers = match [usual(|peer| peer.shuffled.records), usual(|peer| peer.shuffled.bytes), usual(|peer| peer.ms)] {
        [Some(records), Some(size), Some(ms)] => {
            format!("its peers' median is {} ({}) in {}", count(records), bytes(size), duration(ms))
        }
        _ => "no other task finished with any".into(),
    };
    let (read, taken) =
        (format!("{} records ({})", count(load.shuffled.records), bytes(load.shuffled.bytes)), duration(load.ms));
    let explanation = match load.finished() {
        true => format!("One task read {read} in {taken}; {peers}."),
        false => format!("One task had about {read} to read; {peers}."),
    };
    let mut finding = analysis.finding(Cause::KeySkew, load, explanation);
    let Some((exchange, _)) = view.hot_input(load) else { return of_rdd(analysis, finding) };
    let consumer = analysis.attribute_to_shuffle(&mut finding, exchange, load);
    advise(analysis, &mut finding, exchange, consumer, load);
    finding
}

/// Gives the finding its remedies for a hot key, with their prices. `consumer` is the operator that reads the exchange.
pub fn advise(
    analysis: &StageAnalysis,
    finding: &mut Finding,
    exchange: PlanNode,
    consumer: Option<PlanNode>,
    load: &TaskLoad,
) {
    let view = analysis.view;
    let has_list = || consumer.is_some_and(|node| node.payloads().contains(&Payload::AllValues));
    let chain = OperatorChain::of(exchange);
    let is_repeatable = finding.operator_query.is_some() && !chain.has_nondeterministic_input();
    let estimate = LazyCell::new(|| Estimate::of(view, &chain, is_repeatable));
    finding.remedies = match (finding.operator, consumer) {
        _ if let Some(advice) = advice::for_user_function(consumer) => vec![advice],
        (OperatorKind::Repartition, _) if let Some(advice) = advice::for_write(view, exchange, load) => {
            finding.operator_query = None;
            vec![advice]
        }
        (OperatorKind::Repartition, _) if let Some(reader) = exchange.reader_of_layout() => {
            if !exchange.shuffle().is_explicit_repartition {
                (finding.operator, finding.operator_name) = (OperatorKind::Other, node_name(&reader.name));
            }
            finding.operator_query = None;
            vec![advice::for_whole_partitions(&node_name(&reader.name))]
        }
        (OperatorKind::Join, Some(node)) => {
            let verdict = join::verdict(view, node, exchange, view.writer_of(exchange), load);
            (finding.aqe, finding.aqe_reason) = (verdict.aqe, Some(Remark::plain(&verdict.reason)));
            if verdict.aqe == Aqe::Handled && finding.severity <= Severity::Medium {
                finding.severity = Severity::Low;
                return;
            }
            let is_left_to_aqe = estimate.left_to_aqe(&chain, verdict.aqe).is_some();
            if let Some(call) = finding.python_call.as_mut().and_then(|calls| calls.0.first_mut()) {
                call.small_side = estimate.small_side();
                call.is_left_to_aqe = is_left_to_aqe;
            }
            if let Some(evidence) = finding.evidence.as_mut().filter(|_| is_left_to_aqe) {
                evidence.observed = Observed::HeldByWindow;
            }
            join::advice(&estimate, &chain, &verdict, is_left_to_aqe)
        }
        (OperatorKind::Window, _) => {
            let cure = "cut the hot key's rows into ordered ranges, and carry the totals across";
            vec![advice::for_window(cure, Some(exchange))]
        }
        (OperatorKind::Aggregate, _) if has_list() => {
            vec![Advice::changing_results("cap_or_chunk", &Decline::List.to_string())]
        }
        (OperatorKind::Aggregate, Some(node))
            if exchange.shuffle().is_explicit_repartition && node.payloads().is_empty() =>
        {
            let description = "remove the repartition before the aggregate. It sends all of a key's rows to one task, \
                where the aggregate alone would combine them first";
            vec![Advice::new("drop_repartition", description)]
        }
        (OperatorKind::Aggregate, _) => {
            vec![Advice::of(Remedy::Aggregate, "aggregate in two phases: first by key and value, then by key")]
        }
        (OperatorKind::Sort, _) => {
            vec![Advice::of(Remedy::BreakTies, "sort by a hash of the row last, so that equal values can be cut apart")]
        }
        _ if view.conf.adaptive() && view.conf.version >= SparkVersion(3, 2) => vec![Advice::of(
            Remedy::Rebalance,
            "use the REBALANCE hint instead of repartition, so that AQE may cut large partitions",
        )],
        _ => vec![Advice::of(
            Remedy::Rebalance,
            format!(
                "repartition by the key and a hash of the row; the REBALANCE hint needs Spark 3.2 and {}",
                conf::AQE
            ),
        )],
    };
    estimate.price(finding, view, &chain);
}

/// Completes the finding of a stage that has no SQL plan, from the names of its RDD operations.
fn of_rdd(analysis: &StageAnalysis, mut finding: Finding) -> Finding {
    let stage = analysis.view.stage;
    let operations = || {
        stage
            .operations
            .iter()
            .chain(analysis.view.index.parents(stage).into_iter().flat_map(|parent| &parent.operations))
    };
    let kinds = [
        ("join", OperatorKind::Join),
        ("cogroup", OperatorKind::Join),
        ("sort", OperatorKind::Sort),
        ("bykey", OperatorKind::Aggregate),
        ("groupby", OperatorKind::Aggregate),
        ("partitionby", OperatorKind::Repartition),
    ];
    if let Some((name, kind)) = kinds
        .iter()
        .find_map(|(word, kind)| Some((operations().find(|name| name.to_lowercase().contains(word))?, *kind)))
    {
        (finding.operator, finding.operator_name) = (kind, name.clone());
    }
    finding.key_remarks.push(Remark::plain(
        "the log has no SQL plan for this stage; count its keys with rdd.sample(False, 0.01).countByKey()",
    ));
    finding.remedies.push(match &*finding.operator_name {
        "groupByKey" | "groupBy" => Advice::new(
            "reduce_by_key",
            "use reduceByKey or aggregateByKey, which combine a key's values before the shuffle",
        ),
        _ if finding.operator == OperatorKind::Join => Advice::of(
            Remedy::Isolate,
            "process the hot keys apart, with their partners in a broadcast variable, and union the rest",
        ),
        _ => advice::for_whole_partitions("the code of this stage"),
    });
    finding
}
