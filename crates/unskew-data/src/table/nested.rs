//! Converts a file's nested values to the table's type. Files differ in which fields a struct has, and in the order of
//! those fields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType as Arrow, FieldRef};
use itertools::Itertools;
use unskew_model::same_name;

use crate::Result;
use crate::spark::{self, OnError};

/// Converts an array from a file to the type `wanted`. `stored` is the same type with the field names that the files
/// use. As in Spark, fields are matched by name, and a missing field is NULL.
pub fn conform(array: &ArrayRef, stored: &Arrow, wanted: &Arrow) -> Result<ArrayRef> {
    let inner = |values: &ArrayRef, stored: &FieldRef, wanted: &FieldRef| {
        conform(values, stored.data_type(), wanted.data_type())
    };
    Ok(match (array.data_type(), stored, wanted) {
        (actual, ..) if actual == wanted && stored == wanted => array.clone(),
        (Arrow::Struct(actual_fields), Arrow::Struct(stored), Arrow::Struct(wanted)) => {
            let field = |(stored, wanted): (&FieldRef, &FieldRef)| {
                let exact = actual_fields.iter().position(|actual| actual.name() == stored.name());
                match exact.or_else(|| actual_fields.iter().position(|actual| same_name(actual.name(), stored.name())))
                {
                    Some(at) => inner(array.as_struct().column(at), stored, wanted),
                    None => Ok(new_null_array(wanted.data_type(), array.len())),
                }
            };
            let fields = stored.iter().zip(wanted).map(field).try_collect()?;
            Arc::new(StructArray::try_new_with_length(wanted.clone(), fields, array.nulls().cloned(), array.len())?)
        }
        (Arrow::List(_), Arrow::List(stored), Arrow::List(wanted)) => {
            let list = array.as_list::<i32>();
            let values = inner(list.values(), stored, wanted)?;
            Arc::new(ListArray::try_new(wanted.clone(), list.offsets().clone(), values, list.nulls().cloned())?)
        }
        // Writers give a map's key and value any names, so the key and value are matched by position.
        (Arrow::Map(..), Arrow::Map(stored, _), Arrow::Map(entries, is_sorted))
            if let (Arrow::Struct(stored), Arrow::Struct(wanted)) = (stored.data_type(), entries.data_type()) =>
        {
            let map = array.as_map();
            let halves = map.entries().columns().iter().zip(stored).zip(wanted);
            let halves = halves.map(|((values, stored), wanted)| inner(values, stored, wanted)).try_collect()?;
            let (pairs, offsets) = (StructArray::try_new(wanted.clone(), halves, None)?, map.offsets().clone());
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, map.nulls().cloned(), *is_sorted)?)
        }
        _ => spark::cast(array, wanted, OnError::Fail)?,
    })
}
