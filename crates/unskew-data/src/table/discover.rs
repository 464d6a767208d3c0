//! Opens a table from its paths, by finding its format, its files and its columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use itertools::Itertools;
use unskew_model::same_name;

use super::text_file::compression;
use super::{ColumnOrigin, DataFile, Format, Options, Table, csv, delta, json, listing, partitions};
use crate::Result;
use crate::location::{File, Location};

const USE_SPARK: &str = "read it in PySpark, and pass the DataFrame to unskew.profile";

pub fn open(paths: &[String], options: &Options) -> Result<Table> {
    let mut listed = Vec::new();
    for path in paths {
        let location = Location::parse(path)?;
        let (folder, glob) = location.split_glob();
        if paths.len() == 1 && glob.is_none() && folder.join("_delta_log").holds(".json") {
            return delta::open(&folder, options);
        }
        let files = location.list()?;
        let is_one_file = matches!(&files[..], [(relative, _)] if relative.is_empty());
        if !is_one_file && !options.raw_files {
            refuse_table_formats(&folder, &files)?;
        }
        // When an event log names a table by several folders, the names of those folders hold partition values too.
        let with_folders = |(relative, file): (String, File)| {
            (if paths.len() > 1 || options.raw_files { file.location.to_string() } else { relative }, file)
        };
        listed.extend(listing::data_files(&location, files)?.into_iter().map(with_folders));
    }
    let (partition_fields, values) = partitions::infer(&listed, options)?;
    let files =
        listed.into_iter().zip(values).map(|((_, file), values)| DataFile::new(file, values, Vec::new())).collect_vec();

    let kinds: Vec<FileKind> = files.iter().map(|(data, _)| kind_of(&data.file)).try_collect()?;
    if let Some(odd) = kinds.iter().position(|kind| *kind != kinds[0]) {
        let cause = format!(
            "it is {:?}, but {} is {:?}; name one kind with a glob, such as '*.parquet'",
            kinds[odd], files[0].0.file.location, kinds[0]
        );
        return Err(files[odd].0.file.location.error(cause));
    }
    let texts = files.iter().map(|(data, _)| &data.file).collect_vec();
    let (format, stored) = match kinds.first() {
        None => (Format::Parquet, Vec::new()),
        // As Spark does, take the columns from the first file.
        Some(FileKind::Parquet) => {
            (Format::Parquet, files[0].0.footer()?.schema().fields().iter().map(|field| (**field).clone()).collect())
        }
        Some(FileKind::Csv) => csv::inspect(&texts, options).map(|(layout, fields)| (Format::Csv(layout), fields))?,
        Some(FileKind::Json) => json::inspect(&texts, &options.watch)
            .map(|fields| (Format::Json(Arc::new(Schema::new(fields.clone()))), fields))?,
    };
    let stored: Vec<Field> = stored
        .into_iter()
        .filter(|field| !partition_fields.iter().any(|other| same_name(field.name(), other.name())))
        .collect();
    let origins = stored
        .iter()
        .map(|field| ColumnOrigin::Stored(field.name().clone()))
        .chain((0..partition_fields.len()).map(ColumnOrigin::Partition))
        .collect();
    let declared = match (&format, files.first()) {
        (Format::Parquet, Some((data, _))) => data.declared_columns()?,
        _ => Vec::new(),
    };
    let schema = Arc::new(Schema::new([stored, partition_fields].concat()));
    let warnings = if let Format::Csv(layout) = &format { layout.warnings() } else { Vec::new() };
    Ok(Table {
        schema,
        origins,
        format,
        files,
        declared,
        renamed: None,
        holds_its_definition: false,
        warnings,
        sample: None,
        watch: options.watch.clone(),
    })
}

/// Fails if the folder holds, or lies inside, a Delta, Iceberg or Hudi table. These formats keep old and deleted rows
/// in their data files, so counting all the files would be wrong.
fn refuse_table_formats(folder: &Location, files: &[(String, File)]) -> Result<()> {
    if let Some((path, _)) =
        files.iter().find(|(path, _)| path.contains("_delta_log/") || path.ends_with(".metadata.json"))
    {
        let cause = if path.contains("_delta_log/") {
            "it holds a Delta table; pass that table's own folder".into()
        } else {
            format!("Iceberg tables are not supported; {USE_SPARK}")
        };
        return Err(folder.error(cause));
    }
    for ancestor in std::iter::successors(Some(folder.clone()), Location::parent).take(6) {
        if ancestor.join("_delta_log").holds(".json") {
            return Err(folder
                .error(format!("it is inside the Delta table {ancestor}; pass that folder, and filter with --where")));
        }
        for (marker, suffix, format) in
            [("metadata", ".metadata.json", "Iceberg"), (".hoodie", "hoodie.properties", "Hudi")]
        {
            if ancestor.join(marker).holds(suffix) {
                return Err(folder.error(format!("{format} tables are not supported; {USE_SPARK}")));
            }
        }
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FileKind {
    Parquet,
    Csv,
    Json,
}

fn kind_of(file: &File) -> Result<FileKind> {
    let name = file.location.name().to_lowercase();
    let extension = name.rsplit('.').nth(usize::from(compression(&name).is_compressed())).unwrap_or_default();
    let unsupported = |what: &str| Err(file.location.error(format!("{what} not supported; {USE_SPARK}")));
    match extension {
        "parquet" | "parq" | "pq" => Ok(FileKind::Parquet),
        "csv" | "tsv" | "tab" | "txt" => Ok(FileKind::Csv),
        "json" | "jsonl" | "ndjson" => Ok(FileKind::Json),
        "orc" => unsupported("ORC is"),
        "avro" => unsupported("Avro is"),
        "snappy" | "lz4" | "deflate" if name.contains(".csv.") || name.contains(".json.") => unsupported("text in Hadoop's own codecs is"),
        _ => match &file.read_range(0..file.size.min(4))?[..] {
            b"PAR1" => Ok(FileKind::Parquet),
            [b'O', b'R', b'C', ..] => unsupported("ORC is"),
            b"Obj\x01" => unsupported("Avro is"),
            _ => Err(file.location.error("it is not Parquet, and its name does not end in .csv, .tsv, .json or .jsonl; rename it, or pick the data files with a glob")),
        },
    }
}
