//! A table's files and schema, and the reader of its rows that every command uses.

mod calendar;
mod csv;
mod declared;
mod delta;
mod discover;
mod json;
mod listing;
mod nested;
pub(crate) mod parquet;
mod partitions;
pub mod provider;
mod sample;
mod text_file;
mod width;

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use csv::Layout as CsvLayout;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use itertools::Itertools;
pub use sample::Sample;
use unskew_model::same_name;
use unskew_model::scan::Split;
use unskew_model::{Column, DataType};

use crate::location::File;
use crate::spark;
use crate::{Error, Result, Watch, in_parallel};

const BATCH_ROWS: usize = 8192;
/// The number of threads that read Parquet footers. Footers are small, so latency limits the speed, and cores do not.
const FOOTER_THREADS: usize = 16;

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Whether a CSV file's first line is a row of data. The columns are then named `_c0`, `_c1` and so on.
    pub no_header: bool,
    /// Whether a CSV column gets the type that all its values fit without loss. Otherwise it is a string, as in Spark.
    pub infer_types: bool,
    /// The types to read some columns as, by column name. A name that the table lacks is ignored.
    pub column_types: Vec<(String, DataType)>,
    /// Whether to read the files as plain data files, even if they lie inside a Delta, Iceberg or Hudi table.
    pub raw_files: bool,
    pub watch: Watch,
}

#[derive(Debug, Clone)]
enum Format {
    Parquet,
    Csv(CsvLayout),
    /// JSON Lines, with the schema that the files are parsed with.
    Json(SchemaRef),
}

#[derive(Debug)]
pub(crate) struct DataFile {
    pub file: File,
    /// The file's value for each of the table's partition columns.
    partition: Vec<ScalarValue>,
    /// The positions of the rows that a Delta deletion vector removes, in ascending order.
    pub deleted: Vec<u64>,
    footer: OnceLock<ArrowReaderMetadata>,
}

/// Where a column's values come from.
#[derive(Debug, Clone)]
pub(crate) enum ColumnOrigin {
    /// The column is stored in the data files, under this name.
    Stored(String),
    Partition(usize),
}

#[derive(Debug, Clone)]
pub struct Table {
    pub schema: SchemaRef,
    pub(crate) origins: Vec<ColumnOrigin>,
    format: Format,
    /// The table's files, each with the range of its bytes to read.
    files: Vec<(Arc<DataFile>, Range<u64>)>,
    /// The columns whose type in Spark is not the one that Arrow shows.
    declared: Vec<Column>,
    /// The schema of the data files, for a Delta table, whose columns and fields may have other names in the files.
    renamed: Option<SchemaRef>,
    /// Whether the files' schema is the one that any catalog would give the table, as is true of a Delta table.
    pub holds_its_definition: bool,
    /// Warnings about the table, which a user should read before trusting a result.
    pub warnings: Vec<String>,
    sample: Option<Arc<Sample>>,
    pub(crate) watch: Watch,
}

/// The smallest part of a table that one thread reads: a Parquet row group, or a whole text file.
#[derive(Debug, Clone)]
pub struct Unit {
    pub(crate) data: Arc<DataFile>,
    pub row_group: usize,
    /// The positions of the unit's rows within its file. Empty for a text file, which has no footer to give them.
    pub rows: Range<u64>,
    /// The number of the table's rows before the unit, or for a text file its index among the files.
    position: u64,
    /// The offset of the unit's middle byte in its file.
    middle: u64,
    pub bytes: u64,
}

impl DataFile {
    fn new(file: File, partition: Vec<ScalarValue>, deleted: Vec<u64>) -> (Arc<Self>, Range<u64>) {
        let whole = 0..file.size.max(1);
        (Arc::new(Self { file, partition, deleted, footer: OnceLock::new() }), whole)
    }
}

impl Table {
    /// Opens the one table that `paths` hold together. Each path is a file, a folder or a glob.
    pub fn open(paths: &[String], options: &Options) -> Result<Self> {
        let table = discover::open(paths, options)?;
        let field = |field: &Arc<Field>| {
            let wanted = options.column_types.iter().find(|(name, _)| same_name(name, field.name()));
            let data_type = wanted
                .and_then(|(_, data_type)| spark::arrow_type(data_type))
                .unwrap_or(spark::canonical_type(field.data_type()));
            Field::new(field.name(), data_type, true)
        };
        if let Some(name) = table.schema.fields().iter().map(|field| field.name().to_lowercase()).duplicates().next() {
            return Err(Error::file(
                paths.join(", "),
                format!("it has two columns called {name}, and Spark ignores case; rename one"),
            ));
        }
        Ok(Self { schema: Arc::new(Schema::new(table.schema.fields().iter().map(field).collect_vec())), ..table })
    }

    pub fn column_names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Returns the table's columns, with the types that Spark gives them.
    pub fn columns(&self) -> Vec<Column> {
        let column = |field: &Arc<Field>| {
            let declared = self.declared.iter().find(|column| column.name == *field.name()).cloned();
            declared.unwrap_or_else(|| Column::new(field.name(), spark::spark_type(field.data_type())))
        };
        self.schema.fields().iter().map(column).collect()
    }

    /// Returns the columns whose types are inferred, because their values are text in the files or in folders' names.
    pub fn inferred_columns(&self) -> Vec<String> {
        let is_text = |origin: &ColumnOrigin| !self.is_parquet() || matches!(origin, ColumnOrigin::Partition(_));
        self.column_names()
            .into_iter()
            .zip(&self.origins)
            .filter(|(_, origin)| is_text(origin))
            .map(|(name, _)| name)
            .collect()
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.format, Format::Csv(_))
    }

    pub fn csv_layout(&self) -> Option<&CsvLayout> {
        if let Format::Csv(layout) = &self.format { Some(layout) } else { None }
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self.format, Format::Parquet)
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().map(|(data, _)| &data.file)
    }

    /// Returns each file's size, and whether Spark can split the file between tasks.
    pub fn file_sizes(&self) -> Vec<(u64, bool)> {
        self.files()
            .map(|file| (file.size, self.is_parquet() || !text_file::compression(file.location.name()).is_compressed()))
            .collect()
    }

    /// Returns the part of the table that a Spark map task with these splits reads. Returns `None` if a split cuts a
    /// text file, because we read text files only whole.
    pub fn part(&self, splits: &[Split]) -> Option<Self> {
        let files = splits.iter().map(|(file, range)| (self.files[*file].0.clone(), range.clone())).collect_vec();
        let is_whole = files.iter().all(|(data, range)| *range == (0..data.file.size));
        (self.is_parquet() || is_whole).then(|| Self { files, ..self.clone() })
    }

    /// Returns the part of the table that consists of one unit.
    pub fn only(&self, unit: &Unit) -> Self {
        Self { files: vec![(unit.data.clone(), unit.middle..unit.middle + 1)], ..self.clone() }
    }

    pub fn units(&self) -> Result<Vec<Unit>> {
        if !self.is_parquet() {
            let unit = |((data, _), position): (&(Arc<DataFile>, _), u64)| Unit {
                data: data.clone(),
                row_group: 0,
                rows: 0..0,
                position,
                middle: 0,
                bytes: data.file.size,
            };
            return Ok(self.files.iter().zip(0..).map(unit).collect());
        }
        let unread = self.files.iter().filter(|(data, _)| data.footer.get().is_none()).collect_vec();
        in_parallel(unread, FOOTER_THREADS, |(): &mut (), (data, _)| {
            self.watch.advance(0).and(data.footer().map(drop))
        })?;
        let (mut units, mut position) = (Vec::new(), 0);
        for (data, range) in &self.files {
            let mut first_row = 0;
            for (row_group, group) in data.footer()?.metadata().row_groups().iter().enumerate() {
                let (rows, bytes) =
                    (group.num_rows().max(0) as u64, group.compressed_size().clamp(0, data.file.size as i64) as u64);
                // Spark gives a row group to the split that holds the row group's middle byte.
                let start = group.columns().first().map_or(0, |chunk| parquet::byte_range(chunk).start);
                let middle = (start + bytes / 2).min(data.file.size - 1);
                if range.contains(&middle) && rows > 0 {
                    units.push(Unit {
                        data: data.clone(),
                        row_group,
                        rows: first_row..first_row + rows,
                        position,
                        middle,
                        bytes,
                    });
                }
                (first_row, position) = (first_row.saturating_add(rows), position.saturating_add(rows));
            }
        }
        Ok(units)
    }

    /// Reads a unit's rows. `columns` are positions in the table's schema, and `schema` names them in the output.
    pub(crate) fn read(&self, unit: &Unit, columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let origins = columns.iter().map(|at| self.origins[*at].clone()).collect_vec();
        let stored = origins
            .iter()
            .filter_map(|origin| if let ColumnOrigin::Stored(name) = origin { Some(name.clone()) } else { None })
            .collect_vec();
        let batches =
            match &self.format {
                Format::Parquet => {
                    parquet::read(unit, &stored, self.sample.as_ref().map(|sample| sample.of_row_group(unit)))?
                }
                Format::Csv(layout) => self
                    .sampled_text(unit, csv::read(self.open_text(&unit.data.file)?, &unit.data.file, layout, &stored)?),
                Format::Json(types) => self
                    .sampled_text(unit, json::read(self.open_text(&unit.data.file)?, &unit.data.file, types, &stored)?),
            };
        let (data, watch, renamed) = (unit.data.clone(), self.watch.clone(), self.renamed.clone());
        let mut unreported = if self.is_parquet() { unit.bytes } else { 0 };
        Ok(Box::new(batches.map(move |batch| {
            watch.advance(std::mem::take(&mut unreported))?;
            let batch = batch?;
            let column = |(origin, field): (&ColumnOrigin, &Arc<Field>)| {
                let wanted = field.data_type();
                match origin {
                    ColumnOrigin::Partition(at) => {
                        nested::conform(&data.partition[*at].to_array_of_size(batch.num_rows())?, wanted, wanted)
                    }
                    ColumnOrigin::Stored(name) => {
                        let stored = renamed.as_ref().and_then(|schema| schema.field_with_name(name).ok());
                        match batch.schema_ref().fields().iter().position(|in_file| same_name(in_file.name(), name)) {
                            Some(at) => {
                                nested::conform(batch.column(at), stored.map_or(wanted, Field::data_type), wanted)
                            }
                            // The column was added to the table after this file was written.
                            None => Ok(new_null_array(wanted, batch.num_rows())),
                        }
                    }
                }
                .map_err(|error| data.file.location.error(format!("in the column {}, {error}", field.name())))
            };
            let columns = origins.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
            )?)
        })))
    }

    fn open_text(&self, file: &File) -> Result<Box<dyn Read + Send>> {
        text_file::open_text(file, &self.watch)
    }
}
