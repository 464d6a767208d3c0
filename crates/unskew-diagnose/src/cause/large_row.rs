//! Finds a huge row: one task has no more rows than its peers, but far more data in them.

use unskew_eventlog::Metric;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_model::units::{bytes, count, over};

use super::{StageAnalysis, UNEVEN_RATIO, title};
use crate::load::{Amount, TaskLoad};
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding};

/// A task's rows count as even while they are fewer than this many times its peers' median.
const EVEN_ROWS_RATIO: f64 = 1.5;
/// The mean size from which a scan's rows count as wide even if the task used little CPU. A file's bytes also vary with
/// caches and compression, which cost no CPU and leave its rows narrow.
const WIDE_ROW_BYTES: u64 = 1 << 10;

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    by_bytes(analysis).or_else(|| by_exploding(analysis))
}

fn has_even_rows(analysis: &StageAnalysis, load: &TaskLoad) -> bool {
    analysis
        .peer_median(load, |peer| peer.records())
        .is_some_and(|usual| load.finished() && over(load.records(), usual) < EVEN_ROWS_RATIO)
}

/// Returns what a task read of its hottest shuffle, or else of its tables, and its peers' median for the same input.
fn amounts(analysis: &StageAnalysis, load: &TaskLoad) -> Option<[Amount; 2]> {
    let exchange = if load.shuffled.records > 0 { Some(analysis.view.hot_input(load)?.0) } else { None };
    let read = |task_load: &TaskLoad| {
        exchange.map_or(task_load.scanned, |exchange| analysis.view.read_of(exchange, task_load))
    };
    let (bytes, records) =
        (analysis.peer_median(load, |peer| read(peer).bytes)?, analysis.peer_median(load, |peer| read(peer).records)?);
    Some([read(load), Amount { bytes, records }])
}

fn has_wide_rows(analysis: &StageAnalysis, load: &TaskLoad) -> bool {
    // An aggregate's first phase sends one record for a key, however hot the key is, so a large record may be a hot
    // key.
    let sends_totals = |exchange: PlanNode| {
        let below = exchange.descent().skip(1).find(|node| !node.kind.is_wrapper());
        below.is_some_and(|node| node.is_aggregate() && node.is_first_phase())
    };
    let is_in_rows = match load.shuffled.records {
        0 => {
            load.is_computing()
                || analysis.computed_more(load)
                || load.scanned.bytes / load.records().max(1) >= WIDE_ROW_BYTES
        }
        _ => analysis.view.hot_input(load).is_some_and(|(exchange, _)| !sends_totals(exchange)),
    };
    is_in_rows
        && amounts(analysis, load).is_some_and(|[read, usual]| {
            let (more_bytes, more_rows) = (over(read.bytes, usual.bytes), over(read.records, usual.records));
            read.records > 0 && more_rows < EVEN_ROWS_RATIO && more_bytes >= UNEVEN_RATIO * more_rows.max(1.0)
        })
}

fn by_bytes(analysis: &StageAnalysis) -> Option<Finding> {
    let load = analysis.straggler(|load| has_even_rows(analysis, load) && has_wide_rows(analysis, load))?;
    let [Amount { bytes: size, records }, usual] = amounts(analysis, &load)?;
    let explanation = format!(
        "One task read {} in {} records; its peers' median is {} in {}. So a row, a few, or those of one key are very large.",
        bytes(size),
        count(records),
        bytes(usual.bytes),
        count(usual.records),
    );
    let mut finding = analysis.finding(Cause::LargeRow, &load, explanation);
    let reader = analysis
        .view
        .hot_input(&load)
        .filter(|_| load.shuffled.records > 0)
        .map(|(exchange, _)| exchange.reading_operator());
    finding.operator = reader.map_or(OperatorKind::Scan, |(kind, _)| kind);
    finding.operator_name = reader.and_then(|(_, node)| node).map_or(finding.operator.to_string(), title);
    let description = "no shuffle can cut a row. Find the large ones, by sorting on size() or length() of the arrays, \
        maps and strings. Then cut them with slice() or explode(), and repartition the pieces";
    finding.remedies.push(Advice::new("split_row", description));
    Some(finding)
}

fn by_exploding(analysis: &StageAnalysis) -> Option<Finding> {
    analysis.view.running.iter().filter(|node| node.kind == NodeKind::Expand).find_map(|generator| {
        let made = |load: &TaskLoad| load.task.update(generator.metric(Metric::OutputRows));
        // Rows that a join has multiplied are blamed on the join, and not on the generator.
        let is_made_by_generator = |load: &TaskLoad| {
            let joins = analysis.view.running.iter().filter(|node| node.kind.is_join());
            joins.into_iter().all(|join| load.task.update(join.metric(Metric::OutputRows)) < made(load) / 2)
        };
        let load = analysis.straggler(|load| {
            has_even_rows(analysis, load) && analysis.is_uneven(load, made) && is_made_by_generator(load)
        })?;
        let explanation = format!(
            "One task exploded {} records into {} rows; its peers' median is {}. So one row, or a few, must hold a very \
            long array.",
            count(load.records()),
            count(made(&load)),
            count(analysis.peer_median(&load, made)?),
        );
        let mut finding = analysis.finding(Cause::LargeRow, &load, explanation);
        finding.operator_name = generator.name.clone();
        let description = "put a repartition(n), with no columns, right after the explode, so that the work on its \
            rows is shared. To share the explode itself, first cut the long arrays with slice()";
        finding.remedies.push(Advice::new("split_row", description));
        Some(finding)
    })
}
