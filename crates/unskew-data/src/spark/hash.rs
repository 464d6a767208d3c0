//! Hashes the keys of many rows at once, one column at a time.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::*;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::float_semantics::normalize_floats;
use unskew_model::hash;

use super::{canonical, spark_type};
use crate::{Error, Result};

/// Returns the Murmur3 hash of each row, by which Spark chooses the row's shuffle partition.
pub fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
    let mut hashes = vec![hash::SEED; rows];
    for column in columns {
        update(&canonical(column)?, None, &mut hashes)?;
    }
    Ok(hashes)
}

/// Mixes one column into the rows' hashes. `outer` marks the rows in which an enclosing struct is NULL.
fn update(array: &ArrayRef, outer: Option<&NullBuffer>, hashes: &mut [u32]) -> Result<()> {
    fn each(nulls: Option<&NullBuffer>, hashes: &mut [u32], next: impl Fn(usize, u32) -> u32) {
        match nulls {
            Some(nulls) => nulls.valid_indices().for_each(|row| hashes[row] = next(row, hashes[row])),
            None => hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = next(row, *hash)),
        }
    }
    fn numbers<T: ArrowPrimitiveType>(
        array: &PrimitiveArray<T>,
        nulls: Option<&NullBuffer>,
        hashes: &mut [u32],
        next: impl Fn(T::Native, u32) -> u32,
    ) {
        match nulls {
            Some(_) => each(nulls, hashes, |row, seed| next(array.value(row), seed)),
            None => hashes.iter_mut().zip(array.values()).for_each(|(hash, value)| *hash = next(*value, *hash)),
        }
    }
    let nulls = NullBuffer::union(outer, array.nulls()).filter(|nulls| nulls.null_count() > 0);
    let nulls = nulls.as_ref();
    match array.data_type() {
        DataType::Null => {}
        DataType::Boolean => each(nulls, hashes, |row, seed| hash::int(array.as_boolean().value(row).into(), seed)),
        DataType::Int8 => {
            numbers::<Int8Type>(array.as_primitive(), nulls, hashes, |value, seed| hash::int(value.into(), seed))
        }
        DataType::Int16 => {
            numbers::<Int16Type>(array.as_primitive(), nulls, hashes, |value, seed| hash::int(value.into(), seed))
        }
        DataType::Int32 => numbers::<Int32Type>(array.as_primitive(), nulls, hashes, hash::int),
        DataType::Date32 => numbers::<Date32Type>(array.as_primitive(), nulls, hashes, hash::int),
        DataType::Int64 => numbers::<Int64Type>(array.as_primitive(), nulls, hashes, hash::long),
        DataType::Timestamp(..) => numbers::<TimestampMicrosecondType>(array.as_primitive(), nulls, hashes, hash::long),
        DataType::Float32 => numbers::<Float32Type>(array.as_primitive(), nulls, hashes, hash::float),
        DataType::Float64 => numbers::<Float64Type>(array.as_primitive(), nulls, hashes, hash::double),
        DataType::Decimal128(precision, _) => {
            numbers::<Decimal128Type>(array.as_primitive(), nulls, hashes, |value, seed| {
                hash::decimal(value, *precision, seed)
            })
        }
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            each(nulls, hashes, |row, seed| hash::bytes(strings.value(row).as_bytes(), seed));
        }
        DataType::Binary => each(nulls, hashes, |row, seed| hash::bytes(array.as_binary::<i32>().value(row), seed)),
        DataType::Struct(_) => array.as_struct().columns().iter().try_for_each(|field| update(field, nulls, hashes))?,
        DataType::List(_) => {
            for row in (0..array.len()).filter(|row| nulls.is_none_or(|nulls| nulls.is_valid(*row))) {
                let elements = array.as_list::<i32>().value(row);
                (0..elements.len()).try_for_each(|at| update(&elements.slice(at, 1), None, &mut hashes[row..=row]))?;
            }
        }
        other => return Err(Error::Declined(format!("we cannot hash the type {} as Spark does", spark_type(other)))),
    }
    Ok(())
}

/// Returns a 64-bit fingerprint of each row's key. Among a billion keys, the probability that any two share a
/// fingerprint is about 3%. Two values of a single integer column never share one.
pub fn fingerprints(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let state = foldhash::quality::FixedState::default();
    let scramble = |value: i64| {
        let value = (value as u64 ^ (value as u64 >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ (value >> 29)).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ (value >> 32)
    };
    let columns = columns.iter().map(|column| Ok(normalize_floats(&canonical(column)?))).collect::<Result<Vec<_>>>()?;
    let mut prints: Vec<u64> = match &columns[..] {
        [] => return Ok(vec![0; rows]),
        [only] if let Some(numbers) = only.as_primitive_opt::<Int64Type>() => {
            numbers.values().iter().map(|value| scramble(*value)).collect()
        }
        [only] if let Some(numbers) = only.as_primitive_opt::<Int32Type>() => {
            numbers.values().iter().map(|value| scramble((*value).into())).collect()
        }
        [only] if let Some(strings) = only.as_string_opt::<i32>() => {
            (0..rows).map(|row| state.hash_one(strings.value(row).as_bytes())).collect()
        }
        _ => {
            let converter =
                RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
            return Ok(converter.convert_columns(&columns)?.iter().map(|row| state.hash_one(row.data())).collect());
        }
    };
    if let Some(nulls) = columns[0].nulls() {
        (!nulls.inner()).set_indices().for_each(|row| prints[row] = 0x6e75_6c6c_6e75_6c6c);
    }
    Ok(prints)
}
