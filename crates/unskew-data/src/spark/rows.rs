//! Measures the size of rows in Spark's `UnsafeRow` layout, before and after shuffle compression.
//!
//! ```text
//! null bits, 8 bytes per 64 fields | 8 bytes per field | variable parts, each padded to 8
//! ```

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;

use super::canonical;
use crate::Result;

/// Spark compresses a shuffle in blocks of this size.
const LZ4_BLOCK: usize = 32 << 10;

/// The mean size of a row in bytes, uncompressed (`plain`) and compressed in a shuffle (`shuffled`).
#[derive(Debug, Clone, Copy, Default)]
pub struct RowSize {
    pub plain: f64,
    pub shuffled: f64,
}

/// Returns the rows' mean size, by laying them out and compressing them as Spark would.
pub fn row_size(columns: &[ArrayRef]) -> Result<RowSize> {
    let columns = columns.iter().map(canonical).collect::<Result<Vec<_>>>()?;
    let rows = columns.first().map_or(0, |column| column.len());
    let mut stream = Vec::new();
    for row in 0..rows {
        let bytes = encode(&columns.iter().map(|column| (column, row)).collect::<Vec<_>>());
        stream.extend((bytes.len() as u32).to_be_bytes());
        stream.extend(bytes);
    }
    let compressed: usize =
        stream.chunks(LZ4_BLOCK).map(|block| lz4_flex::block::compress(block).len().min(block.len())).sum();
    let per_row = |bytes: usize| bytes as f64 / rows.max(1) as f64;
    Ok(RowSize { plain: per_row(stream.len() - 4 * rows), shuffled: per_row(compressed) })
}

/// Returns the bytes of one `UnsafeRow`. An array is laid out like a row here, which overstates the size of an array of
/// narrow elements.
fn encode(fields: &[(&ArrayRef, usize)]) -> Vec<u8> {
    let slots = 8 * fields.len().div_ceil(64);
    let mut bytes = vec![0; slots + 8 * fields.len()];
    for (at, &(array, row)) in fields.iter().enumerate() {
        let slot = slots + 8 * at;
        let fixed = |width: usize| array.to_data().buffers()[0][width * row..width * (row + 1)].to_vec();
        let variable = match array.data_type() {
            DataType::Decimal128(19.., _) => fixed(16),
            _ if array.is_null(row) => {
                bytes[at / 8] |= 1 << (at % 8);
                continue;
            }
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::Binary => array.as_binary::<i32>().value(row).into(),
            DataType::Struct(_) => {
                encode(&array.as_struct().columns().iter().map(|field| (field, row)).collect::<Vec<_>>())
            }
            DataType::List(_) | DataType::Map(..) => {
                let items: ArrayRef = array
                    .as_list_opt::<i32>()
                    .map_or_else(|| std::sync::Arc::new(array.as_map().value(row)) as _, |list| list.value(row));
                [vec![0; 8], encode(&(0..items.len()).map(|item| (&items, item)).collect::<Vec<_>>())].concat()
            }
            other => {
                let value = other.primitive_width().map_or(Vec::new(), fixed);
                bytes[slot..slot + value.len().min(8)].copy_from_slice(&value[..value.len().min(8)]);
                continue;
            }
        };
        let pointer = (bytes.len() as u64) << 32 | variable.len() as u64;
        bytes[slot..slot + 8].copy_from_slice(&pointer.to_le_bytes());
        bytes.extend(variable);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    bytes
}
