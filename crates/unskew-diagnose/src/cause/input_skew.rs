//! Finds an oversized input: one task reads far more of a table than its peers, before any shuffle.

use unskew_model::OperatorKind;
use unskew_model::node::{NodeKind, Source};
use unskew_model::quantile::median;
use unskew_model::units::{bytes, count, counted, over};

use super::{MANY_ROWS, SEVERAL_SECONDS_MS, StageAnalysis, UNEVEN_RATIO};
use crate::load::TaskLoad;
use crate::{Advice, Cause, Finding};
use unskew_eventlog::Metric;

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    // Records are compared, since bytes also vary with caches and compression. Only a source that counts no records is
    // judged by bytes.
    let reads_more = |load: &TaskLoad| match load.scanned.records {
        0 => analysis.is_uneven(load, |peer| peer.scanned.bytes),
        _ => analysis.is_uneven(load, |peer| peer.scanned.records),
    };
    let uneven = analysis.straggler(reads_more);
    let load = uneven.or_else(|| with_idle_peers(analysis)).or_else(|| alone(analysis))?;
    let scans = analysis.view.running.iter().filter(|node| node.kind.is_scan());
    let scan = scans.max_by_key(|scan| load.task.update(scan.metric(Metric::OutputRows)));
    let source =
        scan.map_or(Source::Other, |scan| if let NodeKind::Scan(source) = scan.kind { source } else { Source::Other });

    let idle = analysis.view.loads.len() - analysis.busy.len();
    let amount = |size: u64, records: u64| match size {
        0 => counted(records, "record"),
        _ => format!("{} of input ({} records)", bytes(size), count(records)),
    };
    let usual = |measure: fn(&TaskLoad) -> u64| analysis.peer_median(&load, measure).unwrap_or(0);
    let others = match (uneven, idle) {
        (Some(_), _) => {
            format!(
                "its peers' median is {}",
                amount(usual(|peer| peer.scanned.bytes), usual(|peer| peer.scanned.records))
            )
        }
        (None, 0) => "no other task shares the work".into(),
        (None, _) => {
            format!("{} of the {} tasks read none", count(idle as u64), count(analysis.view.loads.len() as u64))
        }
    };
    let explanation = format!("One task read {}; {others}.", amount(load.scanned.bytes, load.scanned.records));
    let mut finding = analysis.finding_against(Cause::InputSkew, &load, uneven.is_none(), explanation);
    finding.operator = OperatorKind::Scan;
    finding.operator_name = match (source, scan) {
        // A JDBC scan's name holds the query, which must not reach a report.
        (Source::Database, _) => "Scan JDBC".into(),
        (_, Some(scan)) => scan.name.trim_end().into(),
        _ => finding.operator_name,
    };
    let is_in_memory = scan.is_some_and(|scan| scan.kind == NodeKind::CachedScan || scan.name.contains("ExistingRDD"));
    let at_the_source = match source {
        _ if is_in_memory => {
            Advice::new("repartition_first", "the rows were cached or checkpointed unevenly; repartition before that")
        }
        Source::Database if analysis.view.stage.planned_tasks == 1 => Advice::new(
            "jdbc_ranges",
            "one connection reads the whole table; set partitionColumn, lowerBound, upperBound and numPartitions",
        ),
        Source::Database => Advice::new(
            "jdbc_ranges",
            "Spark cuts lowerBound to upperBound into ranges of equal width, and most rows lie in one. Pass predicates \
            made from the column's quantiles, or partition on an even column, such as a remainder of the id",
        ),
        Source::TextFiles => Advice::new(
            "split_input",
            "a gzip or multi-line file cannot be cut between tasks; write the large one as several files, or as Parquet",
        ),
        Source::Other if uneven.is_none() => Advice::new(
            "split_input",
            "Spark cannot cut a row group or a stripe between tasks; write the table with smaller ones \
            (parquet.block.size, or pyarrow's row_group_size), or as more files",
        ),
        Source::Other => Advice::new(
            "split_input",
            "write the large file or row group as several smaller ones, or give the source more even partitions",
        ),
    };
    let after = Advice::new("repartition", "repartition right after the read, so that only the reading is slow");
    finding.remedies = if source == Source::Database { vec![at_the_source, after] } else { vec![after, at_the_source] };
    Some(finding)
}

fn is_long(load: &TaskLoad) -> bool {
    load.ms >= SEVERAL_SECONDS_MS && load.scanned.records >= MANY_ROWS && load.scanned.records > load.shuffled.records
}

/// Returns the longest task of a scan in which most tasks read nothing. Spark splits a file by bytes, and each row
/// group goes to one split, so a file with few row groups leaves cores idle.
fn with_idle_peers<'a>(analysis: &StageAnalysis<'a>) -> Option<TaskLoad<'a>> {
    let load = *analysis.busy.iter().max_by_key(|load| load.ms)?;
    let idle = analysis.view.loads.iter().filter(|load| load.is_empty() && load.finished());
    let (busy, usual) = (analysis.busy.len(), median(idle.clone().map(|load| load.ms)));
    let are_few = (busy == 1 && idle.clone().count() > 0)
        || (idle.count() >= 3 * busy && 2 * busy <= analysis.view.cluster().cores);
    (are_few && is_long(&load) && over(load.ms, usual) >= UNEVEN_RATIO && !analysis.is_coalesced()).then_some(load)
}

/// Returns the slow, only task of a scan of text files or of a database. Spark splits any other source that is large
/// enough to be slow.
fn alone<'a>(analysis: &StageAnalysis<'a>) -> Option<TaskLoad<'a>> {
    let is_whole = |kind| matches!(kind, NodeKind::Scan(Source::TextFiles | Source::Database));
    let is_alone =
        analysis.view.stage.planned_tasks == 1 && analysis.view.running.iter().any(|node| is_whole(node.kind));
    analysis
        .busy
        .first()
        .filter(|only| {
            is_alone && is_long(only) && analysis.warm_ms(only) >= SEVERAL_SECONDS_MS && !analysis.is_coalesced()
        })
        .copied()
}
