//! Counts keys straight from Parquet's dictionary indices, so that a value is looked up once for each row group instead
//! of once for each row.

pub mod hybrid;
mod pages;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, UInt32Array, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, take};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use hashbrown::HashTable;
use itertools::Itertools;
use unskew_model::same_name;

use self::pages::{ColumnReader, CountStop, DistinctValues, Numbering};
use crate::table::parquet::{damaged, guarded};
use crate::table::{ColumnOrigin, Table, Unit};
use crate::{Result, in_parallel, spark};

/// The most distinct values that a column may have. With more, dictionaries save little, and DataFusion counts faster.
const MAX_VALUES: usize = 1 << 21;
/// The number of hash tables that a thread's counts are split into, so that threads can merge the counts in parallel.
const SHARDS: usize = 32;
const BATCH_KEYS: usize = 8192;

type Sink<'a> = &'a (dyn Fn(&[ArrayRef], &[u64]) -> Result<()> + Sync);

/// Counts the rows of each distinct key in `columns`, and passes the keys and their counts to `sink`. Returns false,
/// without calling `sink`, if the table cannot be counted from its dictionaries.
pub fn count(table: &Table, columns: &[usize], threads: usize, memory_limit: usize, sink: Sink) -> Result<bool> {
    if !table.is_parquet() || table.is_sampled() || !(1..=4).contains(&columns.len()) {
        return Ok(false);
    }
    let units = table.units()?;
    let chunks_of = |unit| {
        columns
            .iter()
            .map(|column| chunk_of(table, *column, unit))
            .collect::<Option<Vec<_>>>()
            .map(|chunks| (unit, chunks))
    };
    let Some(work) = units.iter().map(chunks_of).collect::<Option<Vec<_>>>() else { return Ok(false) };
    let bits = (64 / columns.len()).min(32);
    let share = memory_limit / 4 / columns.len();
    let numberings = columns
        .iter()
        .map(|_| Numbering::new(MAX_VALUES.min(1 << bits).min(share / 32), share.min(1 << 30)))
        .collect_vec();
    table.watch.expect(units.iter().map(|unit| unit.bytes).sum());

    let entries = AtomicUsize::new(0);
    let tallies = in_parallel(&work, threads, |tally: &mut ThreadCounts, (unit, chunks)| {
        let (file, rows) = (&unit.data.file, (unit.rows.end - unit.rows.start) as usize);
        let mut count = || {
            let mut readers: Vec<ColumnReader> = chunks
                .iter()
                .zip(&numberings)
                .map(|(chunk, numbering)| ColumnReader::open(file, chunk, rows, numbering))
                .try_collect()?;
            if readers.len() == 1 {
                readers.remove(0).count_into(&mut tally.by_number)
            } else {
                tally.count_pairs(readers, bits, &entries, memory_limit / 96)
            }
        };
        guarded(file, || Ok(count()))??;
        Ok(table.watch.advance(unit.bytes)?)
    });
    let mut tallies = match tallies {
        Ok(tallies) => tallies,
        Err(CountStop::Unsuited) => return Ok(false),
        Err(CountStop::Failed(error)) => return Err(error),
    };

    let array = |(numbering, column): (Numbering, &usize)| {
        let values = to_array(&numbering.into_values(), table.schema.field(*column).data_type());
        values.map_err(|error| {
            units.first().map_or(error.clone(), |unit| {
                damaged(&unit.data.file, format!("it, or another file of the table: {error}"))
            })
        })
    };
    let values: Vec<ArrayRef> = numberings.into_iter().zip(columns).map(array).try_collect()?;
    let hand_on = |entries: &mut dyn Iterator<Item = (u64, u64)>| {
        for batch in &entries.filter(|(_, rows)| *rows > 0).chunks(BATCH_KEYS) {
            let (keys, rows): (Vec<u64>, Vec<u64>) = batch.unzip();
            let column = |(at, values): (usize, &ArrayRef)| {
                take(
                    values,
                    &UInt32Array::from_iter_values(keys.iter().map(|key| ((key >> (at * bits)) % (1 << bits)) as u32)),
                    None,
                )
            };
            sink(
                &values.iter().enumerate().map(column).collect::<std::result::Result<Vec<_>, _>>()?,
                UInt64Array::from(rows).values(),
            )?;
        }
        Ok(())
    };
    if columns.len() == 1 {
        let total = |number: usize| tallies.iter().filter_map(|tally| tally.by_number.get(number)).sum();
        return hand_on(&mut (0..values[0].len()).map(|number| (number as u64, total(number)))).map(|()| true);
    }
    let shards = (0..SHARDS)
        .map(|shard| tallies.iter_mut().map(|tally| std::mem::take(&mut tally.by_key[shard])).collect_vec())
        .collect_vec();
    in_parallel(shards, threads, |(): &mut (), mut tables| {
        let mut merged = tables.pop().unwrap_or_default();
        for (key, rows) in tables.into_iter().flatten() {
            add(&mut merged, key, rows);
        }
        hand_on(&mut merged.into_iter())
    })?;
    Ok(true)
}

/// Returns a column's chunk in a row group, if the column is flat and its stored values need no conversion.
fn chunk_of<'a>(table: &Table, column: usize, unit: &'a Unit) -> Option<&'a ColumnChunkMetaData> {
    let ColumnOrigin::Stored(name) = &table.origins[column] else { return None };
    let (footer, wanted) = (unit.data.footer().ok()?, table.schema.field(column).data_type());
    let stored = footer.schema().fields().iter().find(|field| same_name(field.name(), name))?.data_type();
    let is_flat = |chunk: &&ColumnChunkMetaData| matches!(chunk.column_path().parts(), [only] if same_name(only, name));
    let chunk = footer.metadata().row_group(unit.row_group).columns().iter().find(is_flat)?;
    let is_direct = match (chunk.column_type(), stored) {
        (Type::BYTE_ARRAY, DataType::Utf8 | DataType::Binary) => true,
        (Type::INT32 | Type::INT64, stored) => {
            stored.is_signed_integer()
                || (matches!(stored, DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _))
                    && !unit.data.has_legacy_calendar(name).ok()?)
        }
        _ => false,
    };
    (is_direct
        && spark::canonical_type(stored) == *wanted
        && unit.data.deleted.is_empty()
        && unit.rows.end - unit.rows.start < 1 << 31)
        .then_some(chunk)
}

fn to_array(values: &DistinctValues, data_type: &DataType) -> Result<ArrayRef> {
    let integer = |bytes: &[u8]| {
        bytes
            .try_into()
            .map(i64::from_le_bytes)
            .or(bytes.try_into().map(|bytes| i32::from_le_bytes(bytes).into()))
            .unwrap_or(0)
    };
    let stored: ArrayRef = match data_type {
        DataType::Utf8 | DataType::Binary => Arc::new(BinaryArray::from_iter(values.iter())),
        _ => Arc::new(Int64Array::from_iter(values.iter().map(|bytes| bytes.map(integer)))),
    };
    let stored = if *data_type == DataType::Date32 { cast(&stored, &DataType::Int32)? } else { stored };
    Ok(cast_with_options(&stored, data_type, &CastOptions { safe: false, ..Default::default() })?)
}

/// One thread's row counts. A key of one column is counted by its value's number, and a key of several columns by their
/// values' numbers packed into one `u64`.
#[derive(Default)]
struct ThreadCounts {
    by_number: Vec<u64>,
    by_key: [HashTable<(u64, u64)>; SHARDS],
}

#[inline]
fn mix(key: u64) -> u64 {
    let wide = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
    wide as u64 ^ (wide >> 64) as u64
}

/// Adds `rows` to a key's count, and returns whether the key is new.
#[inline]
fn add(table: &mut HashTable<(u64, u64)>, key: u64, rows: u64) -> bool {
    let known = table.find_mut(mix(key), |entry| entry.0 == key).map(|entry| entry.1 += rows);
    if known.is_none() {
        table.insert_unique(mix(key), (key, rows), |entry| mix(entry.0));
    }
    known.is_none()
}

impl ThreadCounts {
    fn count_pairs(
        &mut self,
        mut readers: Vec<ColumnReader>,
        bits: usize,
        entries: &AtomicUsize,
        most: usize,
    ) -> std::result::Result<(), CountStop> {
        // Each column breaks into pages at different rows, so a column's leftover numbers wait for the next round.
        let (mut pending, mut keys) = (vec![Vec::new(); readers.len()], Vec::new());
        loop {
            for (reader, numbers) in readers.iter_mut().zip(&mut pending) {
                while numbers.is_empty() && reader.read_page(numbers)? {}
            }
            let Some(rows) = pending.iter().map(Vec::len).min().filter(|rows| *rows > 0) else { return Ok(()) };
            keys.clear();
            keys.resize(rows, 0);
            for (at, numbers) in pending.iter_mut().enumerate() {
                keys.iter_mut()
                    .zip(numbers.drain(..rows))
                    .for_each(|(key, number)| *key |= u64::from(number) << (at * bits));
            }
            let new =
                keys.iter().filter(|key| add(&mut self.by_key[(mix(**key) >> 40) as usize % SHARDS], **key, 1)).count();
            if entries.fetch_add(new, Relaxed) > most {
                return Err(CountStop::Unsuited);
            }
        }
    }
}
