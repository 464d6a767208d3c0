//! Opens Delta tables. The Delta kernel says which files and rows are live, and our own Parquet reader reads them.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel_default_engine::DefaultEngine;
use itertools::Itertools;

use super::{ColumnOrigin, DataFile, Format, Options, Table, partitions};
use crate::Result;
use crate::location::{File, Location};

pub fn open(folder: &Location, options: &Options) -> Result<Table> {
    let failed = |error: &dyn std::fmt::Display| {
        folder.error(format!(
            "its Delta log cannot be read ({error}); have Spark write the key columns as plain Parquet, and pass that"
        ))
    };
    let (store, root) = folder.as_store()?;
    let engine = DefaultEngine::builder(store).build();
    let snapshot = Snapshot::builder_for(root.as_str()).build(&engine).map_err(|error| failed(&error))?;
    // We find a file's columns by name, so a column that is identified only by its id would be read as all NULL.
    if snapshot.table_properties().column_mapping_mode == Some(ColumnMappingMode::Id) {
        return Err(failed(&"it maps its columns by id"));
    }
    let schema: Schema = snapshot.schema().as_ref().try_into_arrow().map_err(|error| failed(&error))?;
    let scan = snapshot.scan_builder().build().map_err(|error| failed(&error))?;
    let stored: Schema = scan.physical_schema().as_ref().try_into_arrow().map_err(|error| failed(&error))?;
    let mut live: Vec<ScanFile> = Vec::new();
    for metadata in scan.scan_metadata(&engine).map_err(|error| failed(&error))? {
        let visited = metadata.and_then(|metadata| metadata.visit_scan_files(live, |live, file| live.push(file)));
        live = visited.map_err(|error| failed(&error))?;
    }
    live.sort_by(|a, b| a.path.cmp(&b.path));

    // With column mapping, files and partition values use physical names, which never change. Partition columns are not
    // stored in the files.
    let is_stored = |name: &str| scan.physical_schema().contains(name);
    let names = schema.fields().iter().map(|field| {
        let mapped =
            field.metadata().get("delta.columnMapping.physicalName").map(|name| name.trim_matches('"').to_owned());
        mapped.filter(|name| is_stored(name) || !is_stored(field.name())).unwrap_or(field.name().clone())
    });
    let names = names.collect_vec();
    let partition_columns = (0..names.len()).filter(|at| !is_stored(&names[*at])).collect_vec();
    let origin = |(at, name): (usize, &String)| {
        partition_columns
            .iter()
            .position(|column| *column == at)
            .map_or(ColumnOrigin::Stored(name.clone()), ColumnOrigin::Partition)
    };

    let file = |entry: ScanFile| {
        let url = root.join(&entry.path).map_err(|error| failed(&error))?;
        // A Delta log is untrusted data, and must not make us contact another host.
        let Some(relative) = url.as_str().strip_prefix(root.as_str()) else {
            return Err(failed(&"it names files outside its folder, as a shallow clone does"));
        };
        let location = folder.join(&percent_encoding::percent_decode_str(relative).decode_utf8_lossy());
        let value = |at: &usize| {
            partitions::typed(
                entry.partition_values.get(&names[*at]).filter(|text| !text.is_empty()).cloned(),
                schema.field(*at),
            )
        };
        let deleted =
            entry.dv_info.get_row_indexes(&engine, &root).map_err(|error| failed(&error))?.unwrap_or_default();
        let file = File { location, size: entry.size.max(0) as u64 };
        file.require_regular()?;
        Ok(DataFile::new(file, partition_columns.iter().map(value).try_collect()?, deleted))
    };
    let declared = schema
        .fields()
        .iter()
        .filter(|field| field.metadata().contains_key("__COLLATIONS"))
        .map(|field| {
            unskew_model::Column::new(field.name(), unskew_model::DataType::Other("a string with a collation".into()))
        })
        .collect();
    let (origins, files) = (names.iter().enumerate().map(origin).collect(), live.into_iter().map(file).try_collect()?);
    Ok(Table {
        schema: Arc::new(schema),
        origins,
        format: Format::Parquet,
        files,
        declared,
        renamed: Some(Arc::new(stored)),
        holds_its_definition: true,
        warnings: Vec::new(),
        sample: None,
        watch: options.watch.clone(),
    })
}
