//! Numbers the ranges of a sort order, with boundaries from a sample.
//!
//! The boundaries are literals. Computing them inside the query would be wrong: an approximate percentile can differ
//! between the two readings of the input.

use std::cmp::Ordering;

use itertools::Itertools;
use unskew_model::KeyValues;
use unskew_model::value::Value;
use unskew_sql::plan::SortKey;
use unskew_sql::{Dialect, Expr};

use super::SortColumn;
use crate::{Decline, Result};

/// Enough for a task a fiftieth of the original, and few enough for Spark to compile the `CASE`.
pub const MAX_RANGES: usize = 128;
/// About 60 rows for each range, which makes their sizes good to a quarter.
pub const SAMPLE_ROWS: u64 = 8_000;

/// The leading sort keys that can be written as literals.
pub fn usable(order: &[SortKey]) -> &[SortKey] {
    &order[..order.iter().take_while(|key| key.value.data_type.is_atomic()).count()]
}

pub(super) struct Numbering {
    /// An expression for a row's range.
    pub sql: String,
    pub count: usize,
}

pub(super) fn numbering(
    order: &[SortColumn],
    sample: &[KeyValues],
    wanted: usize,
    dialect: &Dialect,
) -> Result<Numbering> {
    let order = &order[..order.iter().take_while(|key| key.value.data_type.is_atomic()).count()];
    if order.is_empty() {
        return Err(Decline::OrderType);
    }
    let parse = |row: &KeyValues| {
        let value = |(text, key): (&Option<String>, &SortColumn)| match text {
            Some(text) => Value::parse(text, &key.value.data_type).map(Some),
            None => Some(None),
        };
        row.iter().zip(order).map(value).collect::<Option<Vec<_>>>()
    };
    let mut rows = sample.iter().filter_map(|row| Some((parse(row)?, row))).collect_vec();
    rows.sort_by(|a, b| compare(order, &a.0, &b.0));
    let boundaries = (1..wanted).map(|range| range * rows.len() / wanted).filter(|at| *at > 0).map(|at| {
        // Later sort keys are needed only where the earlier ones tie over much of a range.
        let earlier = &rows[at.saturating_sub(rows.len() / wanted / 2 + 1)].0;
        let tied = rows[at].0.iter().zip(earlier).take_while(|(a, b)| a == b).count();
        &rows[at].1[..order.len().min(tied + 1)]
    });
    let tests = boundaries.dedup().map(|boundary| sorts_before(order, boundary, dialect)).collect_vec();
    if rows.len() > wanted && rows.first().map(|row| &row.0) == rows.last().map(|row| &row.0) {
        return Err(Decline::AllTie);
    }
    Ok(Numbering { sql: search(&tests, 0), count: tests.len() + 1 })
}

fn compare(order: &[SortColumn], a: &[Option<Value>], b: &[Option<Value>]) -> Ordering {
    // Only NaN is unequal to itself, and Spark sorts it last.
    let is_nan = |value: &Value| value.partial_cmp(value).is_none();
    let column = |(key, (a, b)): (&SortColumn, (&Option<Value>, &Option<Value>))| {
        let (ordering, reversed) = match (a, b) {
            (Some(a), Some(b)) => (a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b))), key.direction.descending),
            _ => (a.is_some().cmp(&b.is_some()), !key.direction.nulls_first),
        };
        if reversed { ordering.reverse() } else { ordering }
    };
    order.iter().zip(a.iter().zip(b)).map(column).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// True for the rows that sort before a boundary, and false or NULL for the others.
fn sorts_before(order: &[SortColumn], boundary: &[Option<String>], dialect: &Dialect) -> String {
    let (key, column) = (&order[0], &order[0].value.name);
    let literal = boundary[0].as_ref().and_then(|text| Expr::literal(text, &key.value.data_type, dialect));
    let less = if key.direction.descending { ">" } else { "<" };
    let (before, tied) = match (literal, key.direction.nulls_first) {
        (Some(value), true) => (format!("{column} {less} {value} OR {column} IS NULL"), format!("{column} = {value}")),
        (Some(value), false) => (format!("{column} {less} {value}"), format!("{column} = {value}")),
        (None, true) => ("false".into(), format!("{column} IS NULL")),
        (None, false) => (format!("{column} IS NOT NULL"), format!("{column} IS NULL")),
    };
    if boundary.len() == 1 {
        before
    } else {
        format!("{before} OR ({tied} AND ({}))", sorts_before(&order[1..], &boundary[1..], dialect))
    }
}

/// Nested `CASE`s, so that a row is compared with about a dozen boundaries rather than all of them.
fn search(tests: &[String], first: usize) -> String {
    const ARMS: usize = 12;
    if tests.is_empty() {
        return first.to_string();
    }
    let step = (tests.len() + 1).div_ceil(ARMS);
    let groups = tests.len() / step;
    let arm = |group: usize| {
        let (start, last) = (group * step, (group + 1) * step - 1);
        format!("WHEN {} THEN {}", tests[last], search(&tests[start..last], first + start))
    };
    format!(
        "CASE {} ELSE {} END",
        (0..groups).map(arm).join(" "),
        search(&tests[groups * step..], first + groups * step)
    )
}
