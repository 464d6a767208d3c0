//! Reads a Parquet column chunk as small numbers, one for each distinct value, without building a string for any row.

use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock};

use bytes::Bytes;
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use hashbrown::HashTable;

use super::hybrid;
use crate::Error;
use crate::location::File;
use crate::table::parquet::{Chunks, damaged};

/// The number that stands for NULL. The numbers of other values start at 1.
const NULL: u32 = 0;

/// Why counting from dictionaries stopped early.
pub enum CountStop {
    /// The column has too many values, or an encoding that we do not read, so DataFusion must count it instead.
    Unsuited,
    Failed(Error),
}

impl From<Error> for CountStop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Gives each distinct value of one column a number, starting at 1. All threads share the numbering.
pub struct Numbering {
    known: RwLock<DistinctValues>,
    pub limit: usize,
    pub limit_bytes: usize,
}

pub struct DistinctValues {
    numbers: HashTable<u32>,
    bytes: Vec<u8>,
    /// Value `n` is `bytes[offsets[n]..offsets[n + 1]]`.
    offsets: Vec<u32>,
}

fn slice<'a>(bytes: &'a [u8], offsets: &[u32], number: u32) -> &'a [u8] {
    &bytes[offsets[number as usize] as usize..offsets[number as usize + 1] as usize]
}

fn hash(value: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(value)
}

impl DistinctValues {
    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.offsets.len() as u32 - 1)
            .map(|number| (number != NULL).then(|| slice(&self.bytes, &self.offsets, number)))
    }

    fn find(&self, value: &[u8]) -> Option<u32> {
        self.numbers.find(hash(value), |number| slice(&self.bytes, &self.offsets, *number) == value).copied()
    }

    fn insert(&mut self, value: &[u8]) -> u32 {
        let Self { numbers, bytes, offsets } = self;
        bytes.extend_from_slice(value);
        offsets.push(bytes.len() as u32);
        *numbers
            .insert_unique(hash(value), offsets.len() as u32 - 2, |number| hash(slice(bytes, offsets, *number)))
            .get()
    }
}

impl Numbering {
    pub fn new(limit: usize, limit_bytes: usize) -> Self {
        Self {
            known: RwLock::new(DistinctValues { numbers: HashTable::new(), bytes: Vec::new(), offsets: vec![0, 0] }),
            limit,
            limit_bytes,
        }
    }

    pub fn into_values(self) -> DistinctValues {
        self.known.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the number of each value, and numbers the values that are new. After the first row groups nearly every
    /// value is known, so threads seldom wait for the write lock.
    fn number(&self, values: &[&[u8]]) -> Result<Vec<u32>, CountStop> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let mut numbers: Vec<u32> = values.iter().map(|value| known.find(value).unwrap_or(NULL)).collect();
        drop(known);
        if numbers.contains(&NULL) {
            let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
            for (number, value) in numbers.iter_mut().zip(values).filter(|(number, _)| **number == NULL) {
                if known.offsets.len() > self.limit || known.bytes.len() + value.len() > self.limit_bytes {
                    return Err(CountStop::Unsuited);
                }
                *number = known.find(value).unwrap_or_else(|| known.insert(value));
            }
        }
        Ok(numbers)
    }
}

/// A Parquet data page, with its NULL flags separated from its values.
struct DataPage {
    rows: usize,
    /// A flag for each row, which is 1 if the row has a value. `None` if the page is known to have no NULL.
    present: Option<Vec<u32>>,
    values: usize,
    is_indexed: bool,
    data: Bytes,
}

pub struct ColumnReader<'a> {
    pages: SerializedPageReader<Chunks>,
    file: &'a File,
    numbering: &'a Numbering,
    /// The size of a value in bytes, or `None` if each value is preceded by its length.
    width: Option<usize>,
    is_nullable: bool,
    /// The number that `numbering` gave to each entry of the chunk's dictionary.
    dictionary: Vec<u32>,
    rows_left: usize,
}

impl<'a> ColumnReader<'a> {
    pub fn open(
        file: &'a File,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        numbering: &'a Numbering,
    ) -> Result<Self, CountStop> {
        let width = match chunk.column_type() {
            Type::INT32 => Some(4),
            Type::INT64 => Some(8),
            Type::BYTE_ARRAY => None,
            _ => return Err(CountStop::Unsuited),
        };
        let chunks = Arc::new(Chunks::open(file, [chunk].into_iter())?);
        let pages = SerializedPageReader::new(chunks, chunk, rows, None).map_err(|error| damaged(file, error))?;
        Ok(Self {
            pages,
            file,
            numbering,
            width,
            is_nullable: chunk.column_descr().max_def_level() > 0,
            dictionary: Vec::new(),
            rows_left: rows,
        })
    }

    fn damaged(&self) -> CountStop {
        damaged(self.file, "a page does not hold what its header says").into()
    }

    /// Returns the numbers of `count` plainly encoded values. Parquet uses that encoding for a dictionary, and for the
    /// pages that are written after the dictionary overflowed.
    fn plain(&self, mut data: &[u8], count: usize) -> Result<Vec<u32>, CountStop> {
        let mut next = || {
            let length =
                self.width.or_else(|| Some(u32::from_le_bytes(data.split_off(..4)?.try_into().ok()?) as usize))?;
            data.split_off(..length)
        };
        let mut numbers = Vec::new();
        while numbers.len() < count {
            let values: Option<Vec<&[u8]>> = (numbers.len()..count).take(1 << 16).map(|_| next()).collect();
            numbers.extend(self.numbering.number(&values.ok_or_else(|| self.damaged())?)?);
        }
        Ok(numbers)
    }

    fn next_page(&mut self) -> Result<Option<DataPage>, CountStop> {
        let (rows, encoding, flags, data) = match self
            .pages
            .get_next_page()
            .map_err(|error| damaged(self.file, error))?
        {
            None => return if self.rows_left == 0 { Ok(None) } else { Err(self.damaged()) },
            Some(Page::DictionaryPage { buf, num_values, .. }) if self.dictionary.is_empty() => {
                self.dictionary = self.plain(&buf, num_values as usize)?;
                return if num_values == 0 { Err(CountStop::Unsuited) } else { self.next_page() };
            }
            Some(Page::DataPage { buf, num_values, encoding, .. }) if !self.is_nullable => {
                (num_values, encoding, 0..0, buf)
            }
            Some(Page::DataPage { buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. }) => {
                let length = buf
                    .first_chunk()
                    .map(|length| u32::from_le_bytes(*length) as usize)
                    .ok_or_else(|| self.damaged())?;
                (num_values, encoding, 4..4 + length, buf)
            }
            Some(Page::DataPageV2 {
                buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len: 0, ..
            }) => (num_values, encoding, 0..def_levels_byte_len as usize, buf),
            Some(_) => return Err(CountStop::Unsuited),
        };
        let is_indexed = match encoding {
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => true,
            Encoding::PLAIN => false,
            _ => return Err(CountStop::Unsuited),
        };
        let (rows, start) = (rows as usize, flags.end);
        self.rows_left = self.rows_left.checked_sub(rows).ok_or_else(|| self.damaged())?;
        let flags = data.get(flags).ok_or_else(|| self.damaged())?;
        let mut present = None;
        if self.is_nullable && hybrid::constant(flags, rows) != Some(1) {
            let all = present.insert(Vec::new());
            hybrid::decode(flags, 1, rows, &mut |flags| {
                all.extend_from_slice(flags);
                Some(())
            })
            .ok_or_else(|| self.damaged())?;
        }
        let values = present.as_ref().map_or(rows, |flags| flags.iter().filter(|flag| **flag == 1).count());
        Ok(Some(DataPage { rows, present, values, is_indexed, data: data.slice(start..) }))
    }

    fn indices(&self, page: &DataPage, take: &mut dyn FnMut(&[u32]) -> Option<()>) -> Result<(), CountStop> {
        let decoded = page.data.split_first().and_then(|(width, data)| hybrid::decode(data, *width, page.values, take));
        decoded.or((page.values == 0).then_some(())).ok_or_else(|| self.damaged())
    }

    /// Adds the chunk's rows to `counts`, which is indexed by each value's number.
    pub fn count_into(mut self, counts: &mut Vec<u64>) -> Result<(), CountStop> {
        let mut add = |number: u32, rows: u64| {
            counts.resize(counts.len().max(number as usize + 1), 0);
            counts[number as usize] += rows;
        };
        // Each dictionary entry has four counters. With one, each row of a hot key would wait for the previous row's
        // increment.
        let mut lanes: Vec<[u32; 4]> = Vec::new();
        while let Some(page) = self.next_page()? {
            add(NULL, (page.rows - page.values) as u64);
            if !page.is_indexed {
                self.plain(&page.data, page.values)?.into_iter().for_each(|number| add(number, 1));
                continue;
            }
            lanes.resize(self.dictionary.len(), [0; 4]);
            self.indices(&page, &mut |indices| {
                let (lanes, (groups, rest)) = (&mut lanes[..], indices.as_chunks::<4>());
                for group in groups {
                    for (lane, index) in group.iter().enumerate() {
                        lanes.get_mut(*index as usize)?[lane] += 1;
                    }
                }
                rest.iter().try_for_each(|index| lanes.get_mut(*index as usize).map(|entry| entry[0] += 1))
            })?;
        }
        self.dictionary
            .iter()
            .zip(lanes)
            .for_each(|(number, lanes)| add(*number, lanes.into_iter().map(u64::from).sum()));
        Ok(())
    }

    /// Appends the number of each row's value in the next page. Returns false at the end of the chunk.
    pub fn read_page(&mut self, numbers: &mut Vec<u32>) -> Result<bool, CountStop> {
        let Some(page) = self.next_page()? else { return Ok(false) };
        let start = numbers.len();
        if page.is_indexed {
            self.indices(&page, &mut |indices| {
                let fits = indices.iter().max().is_none_or(|most| (*most as usize) < self.dictionary.len());
                fits.then(|| numbers.extend(indices.iter().map(|index| self.dictionary[*index as usize])))
            })?;
        } else {
            numbers.extend(self.plain(&page.data, page.values)?);
        }
        if let Some(present) = page.present {
            let mut values = numbers.split_off(start).into_iter();
            numbers.extend(present.iter().map(|flag| if *flag == 1 { values.next().unwrap_or(NULL) } else { NULL }));
        }
        Ok(true)
    }
}
