//! Kernels that build and read structs and arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, and_kleene, cast, is_null, nullif, or_kleene, take};
use datafusion::arrow::datatypes::{DataType as Arrow, Field, Fields, Int32Type, Int64Type};
use unskew_data::{Error, Result};

/// The most numbers that `sequence` may return. A longer sequence is surely a mistake, and would fill the memory.
const MAX_SEQUENCE: i64 = 10_000_000;

pub fn structure(fields: &Fields, values: &[ArrayRef]) -> Result<ArrayRef> {
    let values = values.iter().zip(fields).map(|(value, field)| cast(value, field.data_type()));
    Ok(Arc::new(StructArray::try_new(fields.clone(), values.collect::<std::result::Result<_, _>>()?, None)?))
}

pub fn field(parent: &ArrayRef, position: usize) -> Result<ArrayRef> {
    Ok(nullif(parent.as_struct().column(position), &is_null(parent)?)?)
}

/// Returns each list's element at an index that counts from 0. An index past either end gives NULL, or in ANSI mode an
/// error.
pub fn element(lists: &ArrayRef, indexes: &ArrayRef, ansi: bool) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let position = |(row, index): (usize, Option<i32>)| match index.filter(|_| lists.is_valid(row)) {
        Some(index) if (0..lists.value_length(row)).contains(&index) => {
            Ok(Some((lists.value_offsets()[row] + index) as u32))
        }
        Some(index) if ansi => {
            Err(Error::Query(format!("an array has no index {index}, which is an error in ANSI mode")))
        }
        _ => Ok(None),
    };
    let positions: UInt32Array =
        indexes.as_primitive::<Int32Type>().iter().enumerate().map(position).collect::<Result<_>>()?;
    Ok(take(lists.values(), &positions, None)?)
}

/// Evaluates `array_contains`. The result is NULL if the value is not found and the list holds a NULL.
pub fn contains(lists: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let values = cast(values, &lists.value_type())?;
    let compare = make_comparator(lists.values(), &values, SortOptions::default())?;
    let of_row = |row: usize| {
        let mut elements = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        let is_found = elements.clone().any(|at| compare(at, row).is_eq());
        let is_known = is_found || elements.all(|at| lists.values().is_valid(at));
        (lists.is_valid(row) && values.is_valid(row) && is_known).then_some(is_found)
    };
    Ok(Arc::new((0..lists.len()).map(of_row).collect::<BooleanArray>()))
}

/// Returns lists of the same lengths, with each element's position in place of its value.
pub fn positions(lists: &ArrayRef) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let of_row = |row: usize| lists.is_valid(row).then(|| (0..lists.value_length(row)).map(Some));
    Ok(Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>((0..lists.len()).map(of_row))))
}

/// Returns for each row the list of integers from its first number to its last, upwards or downwards.
pub fn sequence(firsts: &ArrayRef, lasts: &ArrayRef) -> Result<ArrayRef> {
    let ends =
        || firsts.as_primitive::<Int64Type>().iter().zip(lasts.as_primitive::<Int64Type>()).map(|(a, b)| a.zip(b));
    if ends().flatten().any(|(first, last)| first.abs_diff(last) >= MAX_SEQUENCE as u64) {
        return Err(Error::Query("a sequence is longer than the limit of 10,000,000 numbers".into()));
    }
    let numbers = |(first, last): (i64, i64)| {
        (0..=(last - first).abs()).map(move |step| Some(first + step * (last - first).signum()))
    };
    Ok(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(ends().map(|ends| ends.map(numbers)))))
}

/// Evaluates `AND` or `OR` over any number of terms.
pub fn connected(terms: &[ArrayRef], is_and: bool) -> Result<ArrayRef> {
    let connect = if is_and { and_kleene } else { or_kleene };
    let start = BooleanArray::from(vec![is_and; terms[0].len()]);
    Ok(Arc::new(terms.iter().try_fold(start, |so_far, term| connect(&so_far, term.as_boolean()))?))
}

pub fn list_of(element: Arrow) -> Arrow {
    Arrow::List(Arc::new(Field::new_list_field(element, true)))
}
