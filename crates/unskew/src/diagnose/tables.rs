//! Opens the tables that a log names, and writes the Spark SQL that reads those which need CSV options.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_data::location::is_remote;
use unskew_data::table::{CsvLayout, Options, Table};
use unskew_data::{Error, Result};
use unskew_diagnose::trace::{KeyQuery, TableRef};
use unskew_diagnose::{Evidence, Finding};
use unskew_engine::Session;
use unskew_model::Remark;
use unskew_sql::{Names, quote};

use crate::request::DiagnoseRequest;
use crate::tables::flag_for;

/// The layout and all the column names of each CSV table that was opened, keyed by the table's path.
pub type CsvLayouts = HashMap<String, (CsvLayout, Vec<String>)>;

/// Applies `--map-path` to a path. The mapping with the longest prefix wins, and a prefix must match whole segments.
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

/// The path that `--table` gives for one of a query's tables, if any.
pub fn given_path<'a>(table: &TableRef, query: &KeyQuery, request: &'a DiagnoseRequest) -> Option<&'a str> {
    let in_catalog = query
        .tables
        .iter()
        .filter(|candidate| candidate.is_in_catalog)
        .map(|candidate| candidate.name.clone())
        .collect_vec();
    let (_, path) = flag_for(&table.name, &in_catalog, &request.tables).filter(|_| table.is_in_catalog)?;
    Some(path)
}

pub fn path_of<'a>(table: &'a TableRef, query: &KeyQuery, request: &'a DiagnoseRequest) -> Option<&'a str> {
    given_path(table, query, request).or(table.path.as_deref())
}

/// Whether a CSV table was read without a header, in which case Spark calls its columns `_c0`, `_c1` and so on.
fn lacks_header(table: &TableRef) -> bool {
    table.columns.iter().any(|column| column.name.strip_prefix("_c").is_some_and(|at| at.parse::<u32>().is_ok()))
}

/// Whether a table is CSV that is read by its path. Spark reads ``csv.`path` `` with commas and no header, and the log
/// does not have the options that the job used.
pub fn is_bare_csv(table: &TableRef) -> bool {
    table.format == "csv" && !table.is_in_catalog
}

/// Opens a query's tables and registers them with the session. Fails for a table that the key query needs. Returns the
/// error for a table that only the operator's query needs.
pub fn open_all(
    session: &mut Session,
    query: &KeyQuery,
    request: &DiagnoseRequest,
    opened: &mut CsvLayouts,
) -> Result<Option<Error>> {
    let mut missing = None;
    for first in query.tables.iter().unique_by(|table| &table.name) {
        let scans = query.tables.iter().filter(|table| table.name == first.name).collect_vec();
        match open(&scans, query, request, session) {
            Ok(table) => {
                let layout = table.csv_layout().map(|layout| (layout.clone(), table.column_names()));
                opened.extend(first.path.clone().zip(layout));
                session.register(&first.name.join("."), table);
            }
            Err(error)
                if query.tables[..query.key_table_count].iter().any(|key_table| key_table.name == first.name) =>
            {
                return Err(error);
            }
            Err(error) => missing = Some(error),
        }
    }
    Ok(missing)
}

fn open(scans: &[&TableRef], query: &KeyQuery, request: &DiagnoseRequest, session: &Session) -> Result<Table> {
    let table = scans[0];
    let path = scans.iter().find_map(|scan| path_of(scan, query, request));
    let path = path.ok_or_else(|| Error::file(table.name.join("."), "the log does not say where its files are"))?;
    if is_remote(path) && !request.remote_data && given_path(table, query, request).is_none() {
        return Err(Error::Usage(format!("{path} is on another host, which only --remote-data allows")));
    }
    let columns = scans.iter().flat_map(|scan| &scan.columns).filter(|column| column.data_type.is_atomic());
    // Parquet that is read by its path keeps its stored types, so that they can be compared with the job's types.
    let columns = columns.filter(|_| table.is_in_catalog || table.format != "parquet");
    let column_types = columns.map(|column| (column.name.clone(), column.data_type.clone())).collect_vec();
    let no_header = scans.iter().any(|scan| lacks_header(scan));
    // The log lists a table's partition folders only when the job named them itself.
    let raw_files = path.contains('=') && !table.is_in_catalog;
    let options =
        Options { no_header, column_types, raw_files, watch: session.settings.watch.clone(), ..Options::default() };
    Table::open(&[path.into()], &options)
}

/// Edits a finding's queries so that Spark reads each CSV table as the job did. As first written, the queries read such
/// a table by its path alone, without options.
pub fn spell_for_spark(finding: &mut Finding, evidence: &Evidence, opened: &CsvLayouts) {
    let mut names = Names::default();
    for table in evidence.query.tables.iter().filter(|table| is_bare_csv(table)).unique_by(|table| &table.name) {
        let (path, bare) = (table.path.as_deref().unwrap_or_default(), table.sql());
        let is_known = |(_, columns): &&(CsvLayout, Vec<String>)| {
            table.columns.iter().all(|read| columns.iter().any(|column| unskew_model::same_name(column, &read.name)))
        };
        let (ahead, spelled) = match opened.get(path).filter(is_known) {
            Some((layout, _)) if !layout.has_header && layout.delimiter == b',' => continue,
            Some((layout, columns)) => (String::new(), from_lines(path, layout, columns)),
            None => {
                let (view, has_header) = (names.fresh(&format!("{}_rows", table.alias)), !lacks_header(table));
                let options = format!("path {}, header '{has_header}'", quote::string(path));
                let remark =
                    format!("the log lacks the options of a CSV table, so give the view {view} those of your job");
                let is_printed = finding.key_query.as_ref().is_some_and(|query| query.contains(&bare));
                finding.key_remarks.extend(is_printed.then(|| Remark::plain(remark)));
                (format!("CREATE OR REPLACE TEMPORARY VIEW {view} USING csv OPTIONS ({options});\n"), view)
            }
        };
        let code = finding.remedies.iter_mut().map(|advice| &mut advice.code);
        let queries = code.chain([&mut finding.key_query, &mut finding.operator_query]).flatten();
        for query in queries.filter(|query| query.contains(&bare)) {
            *query = format!("{ahead}{}", query.replace(&bare, &spelled));
        }
    }
}

/// A subquery that parses a CSV table from lines of text, in a way that every release of Spark runs. `columns` includes
/// the partition columns.
fn from_lines(path: &str, layout: &CsvLayout, columns: &[String]) -> String {
    let schema = layout.names.iter().map(|name| format!("{} STRING", quote::name(name))).join(", ");
    let separator = quote::string(&char::from(layout.delimiter).to_string());
    let parsed = format!("from_csv(value, {}, map('sep', {separator})) AS csv_fields", quote::string(&schema));
    let partitions = columns
        .iter()
        .filter(|name| !layout.names.contains(name))
        .map(|name| format!(", {}", quote::name(name)))
        .join("");
    let is_header =
        layout.names.iter().map(|name| format!("csv_fields.{} <=> {}", quote::name(name), quote::string(name)));
    let not_header =
        if layout.has_header { format!(" WHERE NOT ({})", is_header.take(3).join(" AND ")) } else { String::new() };
    format!(
        "(SELECT csv_fields.*{partitions} FROM (\nSELECT {parsed}{partitions}\nFROM text.`{}` WHERE trim(value) <> ''){not_header})",
        path.replace('`', "``")
    )
}
