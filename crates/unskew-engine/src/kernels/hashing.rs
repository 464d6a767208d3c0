//! Kernels for Spark's hash functions, `hash` and `xxhash64`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array};
use datafusion::arrow::datatypes::Decimal128Type;
use unskew_data::Result;
use unskew_model::hash::redundant_bytes;

pub fn murmur3(values: &[ArrayRef]) -> Result<ArrayRef> {
    let hashes = unskew_data::spark::hashes(values, values[0].len())?;
    Ok(Arc::new(Int32Array::from_iter_values(hashes.into_iter().map(|hash| hash as i32))))
}

/// Returns the bytes that Spark hashes for each decimal that is too wide for a long.
pub fn decimal_bytes(decimals: &[ArrayRef]) -> Result<ArrayRef> {
    let bytes = |unscaled: i128| unscaled.to_be_bytes()[redundant_bytes(unscaled)..].to_vec();
    let decimals = decimals[0].as_primitive::<Decimal128Type>();
    Ok(Arc::new(decimals.iter().map(|unscaled| unscaled.map(bytes)).collect::<BinaryArray>()))
}
