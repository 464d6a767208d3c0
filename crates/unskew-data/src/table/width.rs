//! Estimates the mean width of a table's rows in a shuffle, without fetching the table's large columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use unskew_model::same_name;

use super::{ColumnOrigin, Table, Unit};
use crate::{Result, spark};

impl Table {
    /// Returns the mean width of a row in bytes, before compression.
    pub fn row_width(&self) -> Result<f64> {
        let units = self.units()?;
        let fields = self.schema.fields();
        let mut width = (8 * fields.len().div_ceil(64) + 8 * fields.len()) as f64;
        let mut unknown = Vec::new();
        for (at, field) in fields.iter().enumerate() {
            width += match (field.data_type(), &self.origins[at]) {
                (DataType::Decimal128(19.., _), _) => 16.0,
                (fixed, _) if fixed.is_primitive() || *fixed == DataType::Boolean => 0.0,
                (_, ColumnOrigin::Stored(name))
                    if self.is_parquet()
                        && let Some(bytes) = width_by_footers(&units, name) =>
                {
                    bytes
                }
                _ => {
                    unknown.push(at);
                    0.0
                }
            };
        }
        let Some(unit) = units.get(units.len() / 2).filter(|_| !unknown.is_empty()) else { return Ok(width) };
        let first = self.read(unit, &unknown, Arc::new(self.schema.project(&unknown)?))?.next().transpose()?;
        let sampled =
            first.map(|batch| spark::row_size(batch.slice(0, batch.num_rows().min(1024)).columns())).transpose()?;
        Ok(width + sampled.map_or(0.0, |size| size.plain - (8 * unknown.len().div_ceil(64) + 8 * unknown.len()) as f64))
    }
}

/// Returns the mean bytes of a variable-width column's values, from the Parquet footers. Returns `None` if a dictionary
/// has made the column small, so that its values must be read to know their width.
fn width_by_footers(units: &[Unit], column: &str) -> Option<f64> {
    let groups = units
        .iter()
        .filter_map(|unit| Some(unit.data.footer().ok()?.metadata().row_group(unit.row_group)))
        .collect_vec();
    let chunks = groups
        .iter()
        .flat_map(|group| group.columns())
        .filter(|chunk| chunk.column_path().parts().first().is_some_and(|root| same_name(root, column)));
    let rows = groups.iter().map(|group| group.num_rows() as f64).sum::<f64>().max(1.0);
    let exact = chunks
        .clone()
        .map(|chunk| chunk.unencoded_byte_array_data_bytes().map(|bytes| bytes as f64))
        .sum::<Option<f64>>();
    // Spark pads a value to 8 bytes, which adds 3.5 on average. Parquet's plain encoding adds about as much for the
    // value's length, so the stored size needs no correction.
    let stored = chunks.map(|chunk| chunk.uncompressed_size() as f64).sum::<f64>() / rows;
    exact.map(|bytes| bytes / rows + 3.5).or((stored >= 8.0).then_some(stored))
}
