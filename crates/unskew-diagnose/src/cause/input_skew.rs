//! An oversized input: one task reads far more of a table than its peers, before any shuffle.

use unskew_model::OperatorKind;
use unskew_model::node::{NodeKind, Source};
use unskew_model::units::{bytes, count};

use super::{Case, MANY_ROWS, SEVERAL_SECONDS_MS};
use crate::{Advice, Cause, Finding};

pub fn find(case: &Case) -> Option<Finding> {
    let scan = case.view.running.iter().find(|node| node.kind.is_scan());
    let is_text = scan.is_some_and(|scan| scan.kind == NodeKind::Scan(Source::TextFiles));
    // Spark cuts any other file that is large enough to be slow.
    let one_file = || {
        case.busy
            .first()
            .filter(|only| {
                is_text
                    && case.view.stage.planned_tasks == 1
                    && only.ms >= SEVERAL_SECONDS_MS
                    && only.scanned.records >= MANY_ROWS
                    && !case.is_coalesced()
            })
            .copied()
    };
    let load = case.straggler(|load| case.reads_more(load, |peer| peer.scanned)).or_else(one_file)?;
    let usual = case
        .usual(&load, |peer| peer.scanned.bytes)
        .map_or("no other task shares the work".into(), |usual| format!("its peers' median is {}", bytes(usual)));
    let mut finding = case.finding(
        Cause::InputSkew,
        &load,
        format!(
            "One task read {} of input ({} records); {usual}.",
            bytes(load.scanned.bytes),
            count(load.scanned.records)
        ),
    );
    finding.operator = OperatorKind::Scan;
    finding.operator_name = scan.map_or(finding.operator_name, |scan| scan.name.clone());
    let advice = if is_text {
        "a gzip file cannot be cut between tasks; write the large one as several files, or as Parquet"
    } else {
        "write the large file or row group as several smaller ones, or give the source more even partitions"
    };
    finding.remedies = vec![
        Advice::new("repartition", "repartition right after the read, so that only the reading is slow"),
        Advice::new("split_input", advice),
    ];
    Some(finding)
}
