//! Set operations on arrays. Spark keeps each element where it first occurs, and treats NULL as a value like any other.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use unskew_data::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperation {
    /// `array_distinct` of one list, or `array_union` of two.
    Union,
    Intersect,
    Except,
    /// `array_compact`, which drops NULLs and keeps duplicates.
    Compact,
}

impl SetOperation {
    pub fn named(function: &str) -> Self {
        match function {
            "array_intersect" => Self::Intersect,
            "array_except" => Self::Except,
            "array_compact" => Self::Compact,
            _ => Self::Union,
        }
    }

    /// Applies the operation to each row's lists, which must all have the same type.
    pub fn apply(self, lists: &[ArrayRef]) -> Result<ArrayRef> {
        let lists = lists.iter().map(|lists| lists.as_list::<i32>()).collect_vec();
        let values = lists.iter().map(|lists| lists.values().as_ref()).collect_vec();
        let converter = RowConverter::new(vec![SortField::new(lists[0].value_type())])?;
        let comparable: Vec<_> =
            lists.iter().map(|lists| converter.convert_columns(&[lists.values().clone()])).try_collect()?;
        let value = |(list, at): &(usize, usize)| comparable[*list].row(*at);
        let nulls = lists.iter().fold(None, |nulls, lists| NullBuffer::union(nulls.as_ref(), lists.nulls()));

        let of_row = |row: usize| {
            let elements = |list: usize| {
                let offsets = lists[list].value_offsets();
                (offsets[row] as usize..offsets[row + 1] as usize).map(move |at| (list, at))
            };
            match self {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Vec::new(),
                Self::Compact => elements(0).filter(|(_, at)| values[0].is_valid(*at)).collect(),
                Self::Union => (0..lists.len()).flat_map(elements).unique_by(value).collect(),
                Self::Intersect | Self::Except => {
                    let others: HashSet<_> = elements(1).map(|element| value(&element)).collect();
                    let is_kept =
                        |element: &(usize, usize)| others.contains(&value(element)) == (self == Self::Intersect);
                    elements(0).filter(is_kept).unique_by(value).collect()
                }
            }
        };
        let kept = (0..lists[0].len()).map(of_row).collect_vec();
        let (field, offsets) = (Field::new_list_field(lists[0].value_type(), true), kept.iter().map(Vec::len));
        let elements = interleave(&values, &kept.concat())?;
        Ok(Arc::new(ListArray::try_new(Arc::new(field), OffsetBuffer::from_lengths(offsets), elements, nulls)?))
    }
}
