//! Runs the findings' key queries, on the embedded engine or on Spark. No query runs twice.

use std::collections::HashMap;

use unskew_data::{Error, Result, Watch};
use unskew_diagnose::trace::{Doubt, ScanCount};
use unskew_diagnose::{Confirmation, Evidence, Finding};
use unskew_engine::{Embedded, Session, Settings, count, from_rewrite};
use unskew_live::counts::KeyCounter;
use unskew_live::{Program, Remote, Spark};
use unskew_model::Remark;
use unskew_model::summary::Summary;

use super::code::{copy_code, write_code};
use super::tables::{self, CsvLayouts};
use crate::request::DiagnoseRequest;

const KEYS_TO_COUNT: usize = 100;
const MAX_PARTITIONS: usize = 1 << 20;

pub struct HotKeyFinder<'a> {
    pub request: &'a DiagnoseRequest,
    pub spark: Option<&'a (dyn Spark + Sync)>,
    pub watch: &'a Watch,
    /// Whether tables may be read. If not, the findings' queries are only prepared for pasting into Spark.
    pub reads_tables: bool,
}

/// The results of the counts so far, keyed by the query and its number of partitions.
type CountCache = HashMap<(String, usize), Result<Summary>>;

enum CountingEngine<'a> {
    Spark(Remote<'a>),
    /// The embedded engine's session, and the error for any unreadable table that only the remedies' code needs.
    Embedded(Box<Session>, Option<Error>),
}

impl HotKeyFinder<'_> {
    /// Finds the hot keys of each finding, and writes its remedies' code. A failure becomes a remark on the finding,
    /// since the rest of a finding is valid without its keys.
    pub fn find_for_all(&self, findings: &mut [Finding]) {
        let (mut counted, mut shown) = (CountCache::new(), HashMap::<u32, Representative>::new());
        for finding in findings {
            let Some(evidence) = finding.evidence.clone() else { continue };
            let opened = match finding.repeats.and_then(|repeats| shown.get(&repeats.shown_stage_id)) {
                _ if !self.reads_tables => CsvLayouts::default(),
                Some(first) if finding.is_repeat() => first.copy_to(finding, &evidence, &counted),
                _ => {
                    let opened = self.find_for_one(finding, &evidence, &mut counted);
                    let kept =
                        finding.repeats.map(|_| Representative { finding: finding.clone(), opened: opened.clone() });
                    shown.extend(kept.map(|kept| (finding.stage_id, kept)));
                    opened
                }
            };
            tables::spell_for_spark(finding, &evidence, &opened);
        }
    }

    fn find_for_one(&self, finding: &mut Finding, evidence: &Evidence, counted: &mut CountCache) -> CsvLayouts {
        let mut opened = CsvLayouts::default();
        let outcome = self.counter(evidence, &mut opened).and_then(|counter| {
            count_keys(finding, evidence, &counter, counted)?;
            check_readers(finding, evidence, &counter, counted);
            Ok(counter.write_code(finding, evidence, self.request.reporting.mask_keys))
        });
        let because = |error: &Error, what: &str, next: &str| {
            Some(Remark::reason(error).within(|reason| format!("{what}: {reason}{next}")))
        };
        let remark = match &outcome {
            Ok(Ok(())) => None,
            Err(error) if finding.confirmation == Confirmation::Sampled && !finding.has_masked_keys() => {
                because(error, "no SQL is offered", "")
            }
            Ok(Err(error)) => because(error, "no SQL is offered", ""),
            Err(error) if self.spark.is_some() => {
                because(error, "not counted", ". If the table has moved, pass map_path or tables")
            }
            Err(error @ Error::File { .. }) => {
                let key_tables = &evidence.query.tables[..evidence.query.key_table_count];
                let flag = if key_tables.iter().any(|table| table.is_in_catalog) {
                    "--table NAME=PATH"
                } else {
                    "--map-path FROM=TO"
                };
                because(error, "not counted", &format!(". Use {flag}, or run the key query on Spark"))
            }
            Err(error) => because(error, "not counted", ". Run the key query on Spark"),
        };
        finding.key_remarks.extend(remark);
        opened
    }

    fn counter(&self, evidence: &Evidence, opened: &mut CsvLayouts) -> Result<CountingEngine<'_>> {
        let needs_files =
            |table| tables::is_bare_csv(table) || tables::given_path(table, &evidence.query, self.request).is_some();
        if let Some(remote) =
            self.spark.filter(|_| !evidence.query.tables.iter().any(needs_files)).map(|spark| Remote::new(spark))
        {
            // The session may have another catalog than the job had. If it cannot read the tables and the log has their
            // paths, the embedded engine reads the files instead.
            let has_files = evidence.query.tables.iter().any(|table| table.is_in_catalog && table.path.is_some());
            let is_unknown = || {
                evidence.query.has_key()
                    && KeyCounter::new(&remote, Program::of_query(evidence.query.each_row())).is_err()
            };
            if !(has_files && is_unknown()) {
                return Ok(CountingEngine::Spark(remote));
            }
        }
        let settings =
            Settings { conf: evidence.cluster.conf.clone(), watch: self.watch.clone(), ..Settings::default() };
        let mut session = Session::new(settings)?;
        let missing = tables::open_all(&mut session, &evidence.query, self.request, opened)?;
        Ok(CountingEngine::Embedded(Box::new(session), missing))
    }
}

fn query_of(evidence: &Evidence) -> (String, usize) {
    (evidence.query.each_row(), evidence.partitions)
}

fn count_keys(
    finding: &mut Finding,
    evidence: &Evidence,
    counter: &CountingEngine,
    counted: &mut CountCache,
) -> Result<()> {
    if !evidence.query.has_key() {
        return Ok(());
    }
    let summary =
        counted.entry(query_of(evidence)).or_insert_with_key(|(query, partitions)| counter.count(query, *partitions));
    let summary = summary.as_ref().map_err(Error::clone)?;
    finding.set_counts(&summary.top, &summary.partition_rows(evidence.partitions));
    if let Some(Ok(before)) = finding.values_before_cast().map(|query| counter.count(&query, 1)) {
        finding.set_values_before_cast(&before.top, before.rows);
    }
    Ok(())
}

/// Removes the doubt about whether our SQL reads the tables as the job did, if each scan gives as many rows as in the
/// log. A log has neither a reader's options nor a table's version, but it does have those row counts.
fn check_readers(finding: &mut Finding, evidence: &Evidence, counter: &CountingEngine, counted: &mut CountCache) {
    let Some(scans) = evidence.scan_counts.as_ref().filter(|_| finding.operator_query.is_some()) else { return };
    let agrees = |scan: &ScanCount| {
        let summary = counted.entry((scan.query.clone(), 1)).or_insert_with(|| counter.count(&scan.query, 1));
        summary.as_ref().is_ok_and(|summary| summary.rows == scan.rows)
    };
    if scans.iter().all(agrees) {
        finding.doubts.of_sql.remove(&Doubt::Reader);
    }
}

impl CountingEngine<'_> {
    fn count(&self, query: &str, partitions: usize) -> Result<Summary> {
        let partitions = partitions.min(MAX_PARTITIONS);
        match self {
            Self::Spark(remote) => KeyCounter::new(remote, Program::of_query(query.into()))
                .and_then(|keys| keys.exact(KEYS_TO_COUNT, partitions))
                .map_err(from_rewrite),
            Self::Embedded(session, _) => count::exact(session, &session.plan(query)?, KEYS_TO_COUNT, partitions),
        }
    }

    fn write_code(&self, finding: &mut Finding, evidence: &Evidence, masks_paths: bool) -> Result<()> {
        match self {
            Self::Spark(remote) => write_code(finding, remote, evidence, masks_paths),
            Self::Embedded(_, Some(missing)) if finding.operator_query.is_some() => Err(missing.clone()),
            Self::Embedded(session, _) => {
                write_code(finding, &Embedded::new(session, evidence.cluster.cores, 1.0), evidence, masks_paths)
            }
        }
    }
}

/// A finding that the report shows on behalf of its repeats, with the CSV layouts that were read for it.
struct Representative {
    finding: Finding,
    opened: CsvLayouts,
}

impl Representative {
    fn copy_to(&self, repeat: &mut Finding, evidence: &Evidence, counted: &CountCache) -> CsvLayouts {
        match counted.get(&query_of(evidence)) {
            Some(Ok(summary)) => repeat.set_counts(&summary.top, &summary.partition_rows(evidence.partitions)),
            _ if evidence.query.has_key() => {
                let stage = self.finding.stage_id;
                let remark = format!("not counted: stage {stage} stands for this problem, and has what is known");
                repeat.key_remarks.push(Remark::plain(remark));
            }
            _ => {}
        }
        copy_code(&self.finding, repeat);
        self.opened.clone()
    }
}
