//! Runs a finding's key query, on the embedded engine or on Spark.

use itertools::Itertools;
use unskew_data::location::is_remote;
use unskew_data::table::{Options, Table};
use unskew_data::{Error, Result, Watch};
use unskew_diagnose::trace::TableRef;
use unskew_diagnose::{Confirmation, Evidence, Finding};
use unskew_engine::{Embedded, Session, Settings, count, from_rewrite};
use unskew_live::counts::Keys;
use unskew_live::{Program, Remote, Spark};

use super::code::write_code;
use crate::cli::Diagnose;

const KEYS_TO_COUNT: usize = 100;
const MAX_PARTITIONS: usize = 1 << 20;

/// By the longest prefix that ends where a step of the path does.
pub fn map_path(path: &str, mappings: &[(String, String)]) -> String {
    let bare =
        |text: &str| text.replacen("file:///", "/", 1).replacen("file:/", "/", 1).trim_end_matches('/').to_owned();
    let mapped = |(from, to): &(String, String)| {
        let rest =
            bare(path).strip_prefix(&bare(from)).filter(|rest| rest.is_empty() || rest.starts_with('/'))?.to_owned();
        Some((from.len(), format!("{}{rest}", to.trim_end_matches('/'))))
    };
    mappings.iter().filter_map(mapped).max().map_or(path.into(), |(_, mapped)| mapped)
}

/// What goes wrong here becomes a remark, since the rest of the finding stands without it.
pub fn name(finding: &mut Finding, arguments: &Diagnose, spark: Option<&(dyn Spark + Sync)>, watch: &Watch) {
    let Some(evidence) = finding.evidence.clone() else { return };
    let has_csv = evidence.query.tables.iter().any(|table| table.format == "csv");
    let counted = match spark.filter(|_| !has_csv) {
        Some(spark) => on_spark(finding, &evidence, spark),
        None => embedded(finding, &evidence, arguments, watch),
    };
    let remark = match counted {
        Ok(Ok(())) => None,
        Err(error) if finding.confirmation == Confirmation::Sampled => Some(format!("no SQL is offered: {error}")),
        Ok(Err(error)) => Some(format!("no code is offered: {error}")),
        Err(error) if spark.is_some() => Some(format!("not counted: {error}. If the table has moved, pass map_path")),
        Err(error @ Error::File { .. }) => {
            Some(format!("not counted: {error}. Use --map-path FROM=TO, or run the query on Spark"))
        }
        Err(error) => Some(format!("not counted: {error}. Run the query on Spark")),
    };
    let about_csv = "Spark reads csv.`path` without its header, so put your own table or view in its place";
    finding.key_remarks.extend(has_csv.then(|| about_csv.into()).into_iter().chain(remark));
}

/// The outer result is that of counting, and the inner that of writing code.
fn on_spark(finding: &mut Finding, evidence: &Evidence, spark: &dyn Spark) -> Result<Result<()>> {
    let remote = Remote::new(spark);
    if !evidence.query.keys.is_empty() {
        let keys = Keys::new(&remote, Program::of_query(evidence.query.each_row()));
        let summary = keys
            .and_then(|keys| keys.exact(KEYS_TO_COUNT, evidence.partitions.min(MAX_PARTITIONS)))
            .map_err(from_rewrite)?;
        finding.set_counts(&summary.top, &summary.partition_rows(evidence.partitions));
    }
    Ok(write_code(finding, &remote, evidence))
}

/// As [`on_spark`].
fn embedded(finding: &mut Finding, evidence: &Evidence, arguments: &Diagnose, watch: &Watch) -> Result<Result<()>> {
    let mut session =
        Session::new(Settings { conf: evidence.cluster.conf.clone(), watch: watch.clone(), ..Settings::default() })?;
    let (by_path, mut missing) = (evidence.query.tables.iter().into_group_map_by(|table| &table.path), None);
    for (path, scans) in by_path.into_iter().sorted_by_key(|(path, _)| *path) {
        match open(&scans, arguments, watch) {
            Ok(table) => session.register(&format!("{}.{path}", scans[0].format), table),
            Err(error) if evidence.query.tables[..evidence.query.own_tables].iter().any(|own| own.path == *path) => {
                return Err(error);
            }
            Err(error) => missing = Some(error),
        }
    }
    if !evidence.query.keys.is_empty() {
        let query = session.plan(&evidence.query.each_row())?;
        let summary = count::exact(&session, &query, KEYS_TO_COUNT, evidence.partitions.min(MAX_PARTITIONS))?;
        finding.set_counts(&summary.top, &summary.partition_rows(evidence.partitions));
    }
    let engine = Embedded::new(&session, evidence.cluster.cores, 1.0);
    Ok(missing.map_or_else(|| write_code(finding, &engine, evidence), Err))
}

fn open(scans: &[&TableRef], arguments: &Diagnose, watch: &Watch) -> Result<Table> {
    let path = &scans[0].path;
    if is_remote(path) && !arguments.remote_data {
        return Err(Error::Usage(format!("{path} is on another host, which only --remote-data allows")));
    }
    let columns = scans.iter().flat_map(|scan| &scan.columns).filter(|column| column.data_type.is_atomic());
    let column_types = columns.map(|column| (column.name.clone(), column.data_type.clone())).collect_vec();
    let no_header = column_types.iter().any(|(name, _)| name.starts_with("_c"));
    // The log lists a table's partition folders only when the job named them itself.
    let options =
        Options { no_header, column_types, raw_files: path.contains('='), watch: watch.clone(), ..Options::default() };
    Table::open(std::slice::from_ref(path), &options)
}
