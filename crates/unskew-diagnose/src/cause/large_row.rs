//! A huge row: one task has no more rows than its peers, but far more data in them.

use unskew_eventlog::Metric;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_model::units::{bytes, count, over};

use super::{Case, UNEVEN, title};
use crate::load::{Amount, Load};
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding};

/// Times the peers' rows, up to which a task's are taken to be even.
const EVEN: f64 = 1.5;
/// A file's bytes also vary with caches and compression, which cost no CPU and leave its rows narrow.
const WIDE_ROW_BYTES: u64 = 1 << 10;

pub fn find(case: &Case) -> Option<Finding> {
    by_bytes(case).or_else(|| by_exploding(case))
}

fn has_even_rows(case: &Case, load: &Load) -> bool {
    case.usual(load, |own| own.records()).is_some_and(|usual| load.finished() && over(load.records(), usual) < EVEN)
}

/// What a task read of the input that it has the most of, and its peers' median of that.
fn amounts(case: &Case, load: &Load) -> Option<[Amount; 2]> {
    let exchange = if load.shuffled.records > 0 { Some(case.view.hot_input(load)?.0) } else { None };
    let read = |own: &Load| exchange.map_or(own.scanned, |exchange| case.view.read_of(exchange, own));
    let (bytes, records) = (case.usual(load, |peer| read(peer).bytes)?, case.usual(load, |peer| read(peer).records)?);
    Some([read(load), Amount { bytes, records }])
}

fn has_wide_rows(case: &Case, load: &Load) -> bool {
    // An aggregate sends one record for a key, however hot it is.
    let sends_totals = |exchange: PlanNode| {
        let below = exchange.descent().skip(1).find(|node| !node.kind.is_wrapper());
        below.is_some_and(|node| node.is_aggregate() && node.is_first_phase())
    };
    let is_in_rows = match load.shuffled.records {
        0 => {
            load.is_computing()
                || case.computed_more(load)
                || load.scanned.bytes / load.records().max(1) >= WIDE_ROW_BYTES
        }
        _ => case.view.hot_input(load).is_some_and(|(exchange, _)| !sends_totals(exchange)),
    };
    is_in_rows
        && amounts(case, load).is_some_and(|[own, usual]| {
            let (more_bytes, more_rows) = (over(own.bytes, usual.bytes), over(own.records, usual.records));
            own.records > 0 && more_rows < EVEN && more_bytes >= UNEVEN * more_rows.max(1.0)
        })
}

fn by_bytes(case: &Case) -> Option<Finding> {
    let load = case.straggler(|load| has_even_rows(case, load) && has_wide_rows(case, load))?;
    let [Amount { bytes: size, records }, usual] = amounts(case, &load)?;
    let explanation = format!(
        "One task read {} in {} records; its peers' median is {} in {}. So a row, a few, or those of one key are very large.",
        bytes(size),
        count(records),
        bytes(usual.bytes),
        count(usual.records),
    );
    let mut finding = case.finding(Cause::LargeRow, &load, explanation);
    let reader =
        case.view.hot_input(&load).filter(|_| load.shuffled.records > 0).map(|(own, _)| own.reading_operator());
    finding.operator = reader.map_or(OperatorKind::Scan, |(kind, _)| kind);
    finding.operator_name = reader.and_then(|(_, node)| node).map_or(finding.operator.to_string(), title);
    let description = "no shuffle can cut a row. Find the large ones, by sorting on size() or length() of the arrays, \
        maps and strings. Then cut them with slice() or explode(), and repartition the pieces";
    finding.remedies.push(Advice::new("split_row", description));
    Some(finding)
}

fn by_exploding(case: &Case) -> Option<Finding> {
    case.view.running.iter().filter(|node| node.kind == NodeKind::Expand).find_map(|generator| {
        let made = |load: &Load| load.task.update(generator.metric(Metric::OutputRows));
        // Rows that a join has multiplied are that join's doing.
        let is_own = |load: &Load| {
            let joins = case.view.running.iter().filter(|node| node.kind.is_join());
            joins.into_iter().all(|join| load.task.update(join.metric(Metric::OutputRows)) < made(load) / 2)
        };
        let load = case.straggler(|load| has_even_rows(case, load) && case.is_uneven(load, made) && is_own(load))?;
        let explanation = format!(
            "One task exploded {} records into {} rows; its peers' median is {}. So one row, or a few, must hold a very \
            long array.",
            count(load.records()),
            count(made(&load)),
            count(case.usual(&load, made)?),
        );
        let mut finding = case.finding(Cause::LargeRow, &load, explanation);
        finding.operator_name = generator.name.clone();
        let description = "put a repartition(n), with no columns, right after the explode, so that the work on its \
            rows is shared. To share the explode itself, first cut the long arrays with slice()";
        finding.remedies.push(Advice::new("split_row", description));
        Some(finding)
    })
}
