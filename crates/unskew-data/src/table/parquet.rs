//! Reads Parquet files, fetching only the footer and the columns that are needed.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::datatypes::{DataType as Arrow, FieldRef, Schema, TimeUnit};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use itertools::Itertools;
use unskew_model::same_name;

use super::calendar::LegacyCalendar;
use super::{BATCH_ROWS, Batches, DataFile, Unit};
use crate::location::File;
use crate::{Error, Result};

pub fn damaged(file: &File, cause: impl std::fmt::Display) -> Error {
    file.location.error(format!("it is truncated or corrupt ({cause}); write it again, or leave it out"))
}

/// Runs `decode`, and turns a panic into an error. The Parquet decoder asserts on some kinds of damage instead of
/// returning an error.
pub fn guarded<T>(file: &File, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(damaged(file, "its pages do not decode")))
}

impl DataFile {
    pub fn footer(&self) -> Result<&ArrowReaderMetadata> {
        if let Some(footer) = self.footer.get() {
            return Ok(footer);
        }
        let footer = guarded(&self.file, || read_footer(&self.file))?;
        Ok(self.footer.get_or_init(|| footer))
    }

    pub fn has_legacy_calendar(&self, column: &str) -> Result<bool> {
        Ok(LegacyCalendar::of(self.footer()?.metadata().file_metadata(), column).is_some())
    }

    pub fn declared_columns(&self) -> Result<Vec<unskew_model::Column>> {
        let footer = self.footer()?;
        let entries = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let schema = entries
            .filter(|entry| entry.key == "org.apache.spark.sql.parquet.row.metadata")
            .filter_map(|entry| entry.value.as_deref())
            .join("");
        Ok(super::declared::columns(&schema))
    }
}

fn read_footer(file: &File) -> Result<ArrowReaderMetadata> {
    let tail = file.read_range(file.size.saturating_sub(8)..file.size)?;
    let length = match tail[..] {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [.., b'P', b'A', b'R', b'E'] => {
            return Err(file
                .location
                .error("it is encrypted; have Spark write the key columns as plain Parquet, and pass that"));
        }
        _ => return Err(damaged(file, "it does not end as a Parquet file does")),
    };
    let start = file.size.checked_sub(8 + length).ok_or_else(|| damaged(file, "its footer is longer than the file"))?;
    let metadata = Arc::new(
        ParquetMetaDataReader::decode_metadata(&file.read_range(start..file.size - 8)?)
            .map_err(|error| damaged(file, error))?,
    );
    // Spark uses Parquet's own types, and ignores the schema that an Arrow writer stored in the footer.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain =
        ArrowReaderMetadata::try_new(metadata.clone(), options.clone()).map_err(|error| damaged(file, error))?;
    // INT96 is read as microseconds, because nanoseconds would overflow on dates such as 9999-12-31.
    let coercer = Int96Coercer::new(plain.parquet_schema(), plain.schema(), &TimeUnit::Microsecond)
        .with_timezone(Some("+00:00".into()));
    let schema = coercer.coerce().map_or(plain.schema().clone(), Arc::new);
    let mut is_enum = plain.parquet_schema().columns().iter().map(|leaf| {
        leaf.converted_type() == ConvertedType::ENUM || leaf.logical_type_ref() == Some(&LogicalType::Enum)
    });
    let fields = schema.fields().iter().map(|field| enums_as_text(field, &mut is_enum)).collect_vec();
    if fields[..] == plain.schema().fields()[..] {
        return Ok(plain);
    }
    ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(fields))))
        .map_err(|error| damaged(file, error))
}

/// Returns the field with every Parquet `ENUM` in it as a string, which is how Spark reads one. Arrow would read bytes.
/// `is_enum` has an entry for each leaf column, in order.
fn enums_as_text(field: &FieldRef, is_enum: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        Arrow::Struct(fields) => Arrow::Struct(fields.iter().map(|field| enums_as_text(field, is_enum)).collect()),
        Arrow::List(element) => Arrow::List(enums_as_text(element, is_enum)),
        Arrow::Map(entries, is_sorted) => Arrow::Map(enums_as_text(entries, is_enum), *is_sorted),
        _ if is_enum.next() == Some(true) => Arrow::Utf8,
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn rebased(batch: RecordBatch, calendars: &[Option<LegacyCalendar>]) -> Result<RecordBatch> {
    if calendars.iter().all(Option::is_none) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().zip(calendars);
    let columns = columns.map(|(column, legacy)| legacy.map_or(Ok(column.clone()), |calendar| calendar.rebase(column)));
    Ok(RecordBatch::try_new(batch.schema(), columns.try_collect()?)?)
}

pub fn byte_range(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start =
        chunk.dictionary_page_offset().filter(|offset| *offset > 0).unwrap_or(chunk.data_page_offset()).max(0) as u64;
    start..start.saturating_add(chunk.compressed_size().max(0) as u64)
}

/// The bytes of some column chunks. Chunks are fetched whole from an object store, and read page by page from a local
/// file.
pub enum Chunks {
    Local(std::fs::File, u64),
    Fetched(Vec<(u64, Bytes)>),
}

impl Chunks {
    pub fn open<'a>(file: &File, chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Result<Self> {
        match file.location.local_path() {
            Some(path) => {
                Ok(Self::Local(std::fs::File::open(path).map_err(|error| file.location.error(error))?, file.size))
            }
            None => chunks
                .map(byte_range)
                .map(|range| Ok((range.start, file.read_range(range)?)))
                .try_collect()
                .map(Self::Fetched),
        }
    }

    fn rest(chunks: &[(u64, Bytes)], start: u64) -> Decoded<Bytes> {
        let chunk = chunks.iter().find(|(offset, bytes)| (*offset..offset + bytes.len() as u64).contains(&start));
        chunk.map(|(offset, bytes)| bytes.slice((start - offset) as usize..)).ok_or_else(outside)
    }
}

type Decoded<T> = std::result::Result<T, ParquetError>;

fn outside() -> ParquetError {
    ParquetError::General("a page lies outside its column".into())
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        if let Self::Local(_, size) = self { *size } else { u64::MAX }
    }
}

impl ChunkReader for Chunks {
    type T = Box<dyn std::io::Read>;

    fn get_read(&self, start: u64) -> Decoded<Self::T> {
        Ok(match self {
            Self::Local(file, _) => Box::new(file.get_read(start)?),
            Self::Fetched(chunks) => Box::new(Self::rest(chunks, start)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Decoded<Bytes> {
        match self {
            Self::Local(file, size) if length as u64 <= *size => file.get_bytes(start, length),
            Self::Local(..) => Err(outside()),
            Self::Fetched(_) if length == 0 => Ok(Bytes::new()),
            Self::Fetched(chunks) => Some(Self::rest(chunks, start)?)
                .filter(|rest| rest.len() >= length)
                .map(|rest| rest.slice(..length))
                .ok_or_else(outside),
        }
    }
}

/// Reads some columns of a row group, without its deleted rows. If the table is sampled, `sampled` holds the ranges of
/// rows to read.
pub(super) fn read(unit: &Unit, columns: &[String], sampled: Option<Vec<Range<usize>>>) -> Result<Batches> {
    let (data, rows) = (unit.data.clone(), (unit.rows.end - unit.rows.start) as usize);
    let deleted = data
        .deleted
        .iter()
        .filter(|row| unit.rows.contains(row))
        .map(|row| (row - unit.rows.start) as usize)
        .collect_vec();
    let kept = (!deleted.is_empty()).then(|| {
        [0].into_iter()
            .chain(deleted.iter().map(|row| row + 1))
            .zip(deleted.iter().copied().chain([rows]))
            .map(|(start, end)| start..end)
            .collect()
    });
    let selection = [sampled, kept]
        .into_iter()
        .flatten()
        .map(|ranges| RowSelection::from_consecutive_ranges(ranges.into_iter(), rows))
        .reduce(|a, b| a.intersection(&b));
    if selection.as_ref().is_some_and(|selection| !selection.selects_any()) {
        return Ok(Box::new(std::iter::empty()));
    }
    let footer = data.footer()?;
    let roots =
        footer.schema().fields().iter().positions(|field| columns.iter().any(|name| same_name(name, field.name())));
    let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
    let needed = footer
        .metadata()
        .row_group(unit.row_group)
        .columns()
        .iter()
        .enumerate()
        .filter(|(leaf, _)| mask.leaf_included(*leaf));
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
        Chunks::open(&data.file, needed.map(|(_, chunk)| chunk))?,
        footer.clone(),
    );
    let mut expected = selection.as_ref().map_or(rows, RowSelection::row_count);
    let builder = selection.into_iter().fold(builder, |builder, selection| builder.with_row_selection(selection));
    let builder = builder.with_row_groups(vec![unit.row_group]).with_projection(mask).with_batch_size(BATCH_ROWS);
    let mut reader = guarded(&data.file, || builder.build().map_err(|error| damaged(&data.file, error)))?;
    let calendars = reader
        .schema()
        .fields()
        .iter()
        .map(|field| LegacyCalendar::of(footer.metadata().file_metadata(), field.name()))
        .collect_vec();
    let next =
        move || match guarded(&data.file, || reader.next().transpose().map_err(|error| damaged(&data.file, error))) {
            Ok(Some(batch)) => {
                expected = expected.saturating_sub(batch.num_rows());
                Some(rebased(batch, &calendars).map_err(|error| data.file.location.error(error)))
            }
            Ok(None) => (std::mem::take(&mut expected) > 0)
                .then(|| Err(damaged(&data.file, "it has fewer rows than its footer says"))),
            Err(error) => Some(Err(error)),
        };
    Ok(Box::new(std::iter::from_fn(next)))
}
