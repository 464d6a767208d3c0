//! Traces a logged scan to a table that Spark SQL can read: by its name if a catalog has it, and otherwise by its path.

use itertools::Itertools;
use unskew_eventlog::{Metric, Stage};
use unskew_model::DataType;
use unskew_model::node::{NodeKind, Source};
use unskew_sql::quote;

use super::description::PlanDescription;
use super::sql_value::SqlValue;
use super::{Doubt, RowSource, Traced, TracedColumn, TracedRows, Tracer, node_label, project};
use crate::plan::PlanNode;
use crate::plan_text::{attribute, attributes_in, enclosed, list, split};
use crate::table::{without_credentials, without_partitions};

const FORMATS: [&str; 7] = ["parquet", "csv", "json", "delta", "orc", "avro", "text"];
/// The most rows of a `Range` that are traced. A range needs no file, so a log alone could keep a count running for
/// ever.
const MAX_RANGE_ROWS: u64 = 50_000_000;
const CUT_PATHS: &str = "a scan whose paths the log cuts short (raise spark.sql.maxMetadataStringLength)";
/// The columns that Delta adds to a scan, to apply deletion vectors.
const DELETED_ROW_MARKS: [&str; 2] = ["__delta_internal_is_row_deleted#", "_computed_column_skip_row#"];

/// A table that a traced query reads.
#[derive(Debug, Clone, PartialEq)]
pub struct TableRef {
    /// The table's name in the traced queries: the parts of a catalog's name, or a format and a path.
    pub name: Vec<String>,
    pub is_in_catalog: bool,
    /// A short word for the table, from which aliases are made.
    pub alias: String,
    /// The table's format, such as `parquet` or `delta`. Empty if the log does not say.
    pub format: String,
    /// The table's path, after `--map-path`. The log has no path for a Hive or Iceberg table.
    pub path: Option<String>,
    /// The stored columns that the job read, with the types that the job read them as.
    pub columns: Vec<unskew_model::Column>,
}

impl TableRef {
    pub fn sql(&self) -> String {
        match &self.name[..] {
            [format, path] if !self.is_in_catalog => format!("{format}.`{}`", path.replace('`', "``")),
            parts => parts.iter().map(|part| quote::name(part)).join("."),
        }
    }
}

/// A query that gives one row for each row that the job kept of a table, and the number of rows that the job kept.
#[derive(Debug, Clone)]
pub struct ScanCount {
    pub query: String,
    pub rows: u64,
    /// The tests that make the query return no rows unless the files have the types that the job read.
    pub(super) type_tests: Vec<String>,
}

/// Whether a filter applies Delta's deletion vectors. Any reader of the table applies those, so a trace skips the
/// filter.
pub fn is_about_deleted_rows(test: &str) -> bool {
    DELETED_ROW_MARKS.iter().any(|mark| test.contains(mark))
}

/// What the log says of a scan's files.
struct ScanFiles {
    format: String,
    paths: Vec<String>,
    has_more: bool,
    /// Whether Delta chose some of the table's files itself, as it does for a `MERGE`.
    is_selection: bool,
    stored: Vec<unskew_model::Column>,
    /// The scan's filters that no later node applies again.
    filters: Vec<String>,
}

impl ScanFiles {
    fn of(node: PlanNode, description: &PlanDescription) -> Self {
        let entry = node.metadata.is_empty().then(|| description.by_output(node)).flatten();
        let field = |name: &str| entry.map_or(node.scan_field(name).unwrap_or_default(), |entry| entry.field(name));
        let index = field("Location").split(['(', '[']).next().unwrap_or_default();
        let listed = list(field("Location"));
        let is_whole = |path: &&&str| !path.ends_with("...") && !path.starts_with("... ");
        let is_delta = (index.contains("Delta") || index.contains("Tahoe")) && index != "DeltaLogFileIndex";
        let stored = DataType::parse(field("ReadSchema"));
        let filters = ["PartitionFilters", "RequiredDataFilters"].into_iter().flat_map(|name| list(field(name)));
        Self {
            format: if is_delta { "delta".into() } else { field("Format").to_lowercase() },
            paths: listed.iter().take_while(is_whole).map(|path| without_credentials(path)).collect(),
            has_more: !listed.iter().all(|path| is_whole(&path)),
            is_selection: index == "TahoeBatchFileIndex",
            stored: if let DataType::Struct(fields) = stored { fields } else { Vec::new() },
            filters: filters.map(String::from).collect(),
        }
    }

    /// The table's folder, if all the paths are partitions of one folder.
    fn root(&self) -> Option<&str> {
        let root = self.paths.iter().map(|path| without_partitions(path)).all_equal_value().ok()?;
        (root != self.paths[0]).then_some(root)
    }
}

impl Tracer<'_> {
    pub(super) fn scan(&mut self, node: PlanNode) -> Traced<TracedRows> {
        if let Some(checkpointed) = self.view.checkpointed(node) {
            return self.checkpoint(node, checkpointed);
        }
        if node.name == "Range" {
            return self.range(node);
        }
        let output = self.description.output(node);
        let is_long = |id: u64| output.iter().any(|item| item.ends_with(&format!("#{id}L")));
        let output = output.iter().filter_map(|item| attribute(item)).collect_vec();
        let files = ScanFiles::of(node, &self.description);
        let reads_partitions =
            output.iter().any(|(name, _)| files.paths.first().is_some_and(|path| path.contains(&format!("/{name}="))));
        let (name, root) = (node.catalog_name(), files.root().filter(|_| reads_partitions));
        let short_name = self.view.index.short_table_names(node).into_iter().next().unwrap_or("source".into());
        let table = |name: Vec<String>, is_in_catalog: bool, path: Option<String>| TableRef {
            name,
            is_in_catalog,
            alias: short_name.clone(),
            format: files.format.clone(),
            path,
            columns: files.stored.clone(),
        };
        let by_path = |path: &str| {
            let path = (self.map_path)(path);
            table(vec![files.format.clone(), path.clone()], false, Some(path))
        };
        let tables = match (name.clone(), root) {
            (Some(mut name), _) => {
                name.extend(node.branch().map(|branch| format!("branch_{branch}")));
                let only = files.paths.first().filter(|_| files.paths.len() == 1 && !files.has_more);
                vec![table(name, true, files.root().or(only.map(String::as_str)).map(self.map_path))]
            }
            _ if node.kind == NodeKind::Scan(Source::Database) => return Err("a JDBC table".into()),
            _ if files.format.is_empty() => return Err(node_label(node)),
            _ if !FORMATS.contains(&&*files.format) => return Err(format!("a scan of {}", files.format)),
            (None, Some(root)) => vec![by_path(root)],
            (None, None) if files.paths.is_empty() => return Err(CUT_PATHS.into()),
            (None, None) if files.has_more => vec![by_path(files.root().ok_or(CUT_PATHS)?)],
            (None, None) => files.paths.iter().map(|path| by_path(path)).collect(),
        };
        let alias = self.aliases.fresh(&short_name);
        // The columns are listed by name, because a union goes by position, and files may differ in the order of their
        // columns.
        let names = Some(output.iter().map(|(column_name, _)| quote::name(column_name)).join(", "))
            .filter(|names| !names.is_empty());
        let names = names.unwrap_or("1".into());
        let from = match &tables[..] {
            [only] => only.sql(),
            several => {
                format!(
                    "({})",
                    several.iter().map(|table| format!("SELECT {names} FROM {}", table.sql())).join(" UNION ALL ")
                )
            }
        };
        self.tables.extend(tables);

        let column = |(column_name, id): &(&str, u64)| {
            let stored = files.stored.iter().find(|column| column.name.eq_ignore_ascii_case(column_name));
            let data_type =
                stored.map(|stored| stored.data_type.clone()).or_else(|| is_long(*id).then_some(DataType::BigInt));
            let sql = format!("{alias}.{}", quote::name(column_name));
            // A CSV or JSON file that is read by its path has only strings, so its columns are cast.
            let is_text = name.is_none() && matches!(&*files.format, "csv" | "json");
            let needed = data_type.as_ref().filter(|to| is_text && to.is_atomic() && **to != DataType::String);
            let value =
                match is_about_deleted_rows(&format!("{column_name}#")) || column_name.starts_with("_tmp_metadata") {
                    true => Err("a column of Delta's own".into()),
                    false => {
                        let is_inferred = name.is_none() && stored.is_none() && files.format != "delta";
                        let is_returned = output.contains(&(column_name, *id));
                        let value = SqlValue::new(needed.map_or(sql.clone(), |to| quote::cast(&sql, to)), data_type);
                        Ok(value.with_doubt((is_inferred && is_returned).then_some(Doubt::PartitionType)))
                    }
                };
            TracedColumn { id: *id, name: (*column_name).into(), value }
        };
        let mut rows = TracedRows {
            source: RowSource::of(&format!("{from} AS {alias}")),
            columns: output.iter().map(column).collect(),
        };
        match (&name, root) {
            (None, _) if files.has_more => self.leave_out(format!("the choice of partitions in {CUT_PATHS}"), false)?,
            (None, Some(root)) => rows.source.filters.push(partitions_among(&files.paths, root, &alias)),
            _ if files.is_selection => self.leave_out_shortcut("Delta's choice of the files to rewrite"),
            _ => {}
        }
        // A filter may read a partition column that the scan does not return.
        let filters = files.filters.iter().map(String::as_str).chain(node.trailing_filters()).collect_vec();
        let read =
            filters.iter().flat_map(|filter| attributes_in(filter)).filter(|(name, _)| !name.contains("ubquery"));
        rows.columns.extend(read.filter(|mentioned| !output.contains(mentioned)).map(|mentioned| column(&mentioned)));
        filters.into_iter().try_for_each(|filter| self.add_filter(&mut rows, filter))?;
        rows.columns.truncate(output.len());
        self.add_pushed_filters(&mut rows, node, &alias)?;
        // A catalog keeps a table's options, but the log lacks those of a path. The options of Parquet, ORC and Delta
        // only choose rows, which a count shows, while those of text formats change values too.
        let has_versions = files.format == "delta" || node.name.starts_with("BatchScan");
        let shows_in_count = name.is_some() || ["parquet", "orc", "delta"].contains(&&*files.format);
        if name.is_none() || has_versions {
            // A schema that the job gave may have other columns or types than the files.
            let is_pruned = |stored: &unskew_model::Column| {
                let ids = output.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&stored.name));
                let parts = ids.flat_map(|(name, id)| [format!("{name}#{id}."), format!("{name}#{id}[")]).collect_vec();
                node.ancestors().any(|above| parts.iter().any(|part| above.text.contains(part)))
            };
            let has_struct = |stored: &unskew_model::Column| stored.data_type.to_string().contains("struct<");
            let typed =
                files.stored.iter().filter(|stored| name.is_none() && !(has_struct(stored) && is_pruned(stored)));
            let test = |stored: &unskew_model::Column| {
                format!(
                    "typeof({alias}.{}) = {}",
                    quote::name(&stored.name),
                    quote::string(&stored.data_type.to_string())
                )
            };
            let count = self.count_of(node, &rows, typed.map(test).collect());
            self.scan_counts.push(count.filter(|_| shows_in_count));
        }
        Ok(rows)
    }

    /// Returns the query that counts a node's output, with the count that the log gives. `rows` is the node's traced
    /// output.
    pub(super) fn count_of(&self, node: PlanNode, rows: &TracedRows, type_tests: Vec<String>) -> Option<ScanCount> {
        let (metric, mut source) = (node.metric(Metric::OutputRows)?, rows.source.unmarked());
        source.filters.extend(type_tests.clone());
        let index = self.view.index;
        let tasks = index.stages_of_same_query(self.view.stage).iter().copied().flat_map(Stage::successes);
        let rows = match tasks.map(|task| task.update(Some(metric))).sum::<u64>() {
            // The node did not run in this query, so an earlier query may have cached its rows.
            0 => index.total_of(metric),
            in_query => in_query,
        };
        Some(ScanCount {
            query: format!("SELECT 1 AS c0 FROM {}{}", source.from, source.filter(" ")),
            rows,
            type_tests,
        })
    }

    /// Traces the scan of a checkpoint. A checkpoint keeps the ids of its columns, so the trace goes on in the query
    /// that made the checkpoint.
    fn checkpoint(&mut self, scan: PlanNode, made_by: PlanNode) -> Traced<TracedRows> {
        let output = self.description.output(scan);
        let outer_description = std::mem::replace(&mut self.description, PlanDescription::of(made_by.plan));
        let rows = self.rows(made_by);
        self.description = outer_description;
        Ok(project(rows?, &output))
    }

    /// Traces a node such as `Range (0, 100, step=1, splits=8)`. Only the plan's description has the range's column.
    fn range(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let output =
            self.description.by_arguments(node).and_then(|entry| attribute(list(entry.field("Output")).first()?));
        let (name, id) = output.map(|(name, id)| (name.to_owned(), id)).ok_or_else(|| node_label(node))?;
        let bounds = split(enclosed(&node.text, '(').unwrap_or_default(), ", ");
        let bounds = bounds.iter().take(3).map(|bound| bound.trim_start_matches("step=").parse::<i64>());
        let bounds: Vec<i64> = { bounds }.try_collect().map_err(|_| node_label(node))?;
        if let [start, end, step] = bounds[..]
            && end.abs_diff(start) / step.unsigned_abs().max(1) > MAX_RANGE_ROWS
        {
            return Err("a range of over 50,000,000 rows".into());
        }
        let alias = self.aliases.fresh("numbers");
        let column = TracedColumn { id, name, value: Ok(SqlValue::new(format!("{alias}.id"), DataType::BigInt)) };
        Ok(TracedRows {
            source: RowSource::of(&format!("range({}) AS {alias}", bounds.iter().join(", "))),
            columns: vec![column],
        })
    }
}

/// Returns a SQL condition that keeps only the rows of these partition folders under `root`.
fn partitions_among(paths: &[String], root: &str, alias: &str) -> String {
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let of_step = |(name, value)| match value {
        "__HIVE_DEFAULT_PARTITION__" => format!("{alias}.{} IS NULL", quote::name(&decoded(name))),
        _ => format!("{alias}.{} = {}", quote::name(&decoded(name)), quote::string(&decoded(value))),
    };
    let steps = paths.iter().map(|path| path[root.len()..].split('/').filter_map(|step| step.split_once('=')));
    let tests = steps.map(|steps| Some(steps.map(of_step).join(" AND ")).filter(|test| !test.is_empty()));
    format!("({})", tests.map(|test| test.unwrap_or("true".into())).join(" OR "))
}
