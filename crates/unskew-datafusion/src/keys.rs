//! Encodes join keys in a form that hashes and compares quickly.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::physical_expr::PhysicalExprRef;
use unskew_model::Side;

pub struct KeyEncoder {
    expressions: [Vec<PhysicalExprRef>; 2],
    /// Encodes keys in Arrow's row format. `None` for a single integer key, which needs no encoding.
    converter: Option<RowConverter>,
    nulls_match: bool,
}

pub struct Keys {
    pub values: KeyColumn,
    /// The rows whose keys can match, because they hold no NULL. `None` if every row can match.
    pub usable: Option<NullBuffer>,
}

pub enum KeyColumn {
    Integers(ScalarBuffer<i64>),
    Encoded { rows: Rows, hashes: Vec<u64> },
}

impl KeyEncoder {
    pub fn new(on: &[(PhysicalExprRef, PhysicalExprRef)], left: &Schema, nulls_match: bool) -> Result<Self> {
        let types = on.iter().map(|(key, _)| key.data_type(left)).collect::<Result<Vec<_>>>()?;
        let is_integer =
            matches!(&types[..], [only] if only.is_signed_integer() || *only == DataType::Date32) && !nulls_match;
        let converter =
            (!is_integer).then(|| RowConverter::new(types.into_iter().map(SortField::new).collect())).transpose()?;
        let (left, right) = on.iter().cloned().unzip();
        Ok(Self { expressions: [left, right], converter, nulls_match })
    }

    pub fn encode(&self, side: Side, batch: &RecordBatch) -> Result<Keys> {
        let column = |key: &PhysicalExprRef| Ok(normalize_floats(&key.evaluate(batch)?.into_array(batch.num_rows())?));
        let columns = self.expressions[side].iter().map(column).collect::<Result<Vec<ArrayRef>>>()?;
        let compared = columns.iter().filter(|_| !self.nulls_match);
        let usable =
            compared.fold(None, |all, column| NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref()));
        let values = match &self.converter {
            None => {
                KeyColumn::Integers(cast(&columns[0], &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
            }
            Some(converter) => {
                let rows = converter.convert_columns(&columns)?;
                let hashes =
                    rows.iter().map(|row| foldhash::quality::FixedState::default().hash_one(row.data())).collect();
                KeyColumn::Encoded { rows, hashes }
            }
        };
        Ok(Keys { values, usable })
    }
}

/// Hashes an integer. The function is a bijection, so two integers with the same hash are equal.
#[inline]
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ (value >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(26)
}

impl Keys {
    #[inline]
    pub fn hash(&self, row: usize) -> u64 {
        match &self.values {
            KeyColumn::Integers(values) => scramble(values[row] as u64),
            KeyColumn::Encoded { hashes, .. } => hashes[row],
        }
    }

    #[inline]
    pub fn is_usable(&self, row: usize) -> bool {
        self.usable.as_ref().is_none_or(|usable| usable.is_valid(row))
    }

    /// Whether two keys with the same hash are equal.
    #[inline]
    pub fn is_same_key(&self, row: usize, other: &Self, other_row: usize) -> bool {
        match (&self.values, &other.values) {
            (KeyColumn::Encoded { rows, .. }, KeyColumn::Encoded { rows: others, .. }) => {
                rows.row(row) == others.row(other_row)
            }
            _ => true,
        }
    }
}
