//! The keys by which Spark really shuffles an aggregate's rows.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::plan::Aggregate;
use unskew_sql::{Dialect, Expr, Unsupported};

/// The most shuffle keys that one aggregate may have, as counting each key takes a pass over the input.
const MAX_KEYS: usize = 64;

/// Returns one shuffle key for each copy that Spark makes of a row. `calls` has the aggregate's calls whose results are
/// read.
///
/// ```text
/// ROLLUP(a, b)                           (a, b, 0)  (a, NULL, 1)  (NULL, NULL, 3)
/// count(DISTINCT x) by a                 (a, x)
/// count(DISTINCT x), count(DISTINCT y)   (x, NULL, 1)  (NULL, y, 2)
/// ```
pub fn shuffle_keys(
    aggregate: &Aggregate,
    calls: &[&Expr],
    is_partial: bool,
    dialect: &Dialect,
) -> Result<Vec<Vec<Expr>>, Unsupported> {
    let keys = aggregate.keys.iter().map(|key| key.value.clone()).collect_vec();
    let number = |number: u64, data_type: &DataType| {
        Expr::literal(&number.to_string(), data_type, dialect).map(|literal| literal.cast(data_type, false))
    };
    let of_set = |set: &Vec<usize>| {
        let absent = (0..keys.len()).fold(0_u64, |bits, at| bits.wrapping_mul(2) | u64::from(!set.contains(&at)));
        only(&keys, |at| set.contains(&at)).chain(number(absent, &DataType::BigInt)).collect_vec()
    };
    let groups = aggregate.sets.as_ref().map_or(vec![keys.clone()], |sets| sets.iter().map(of_set).collect());
    // Sets and lists reach the second shuffle too, which is by the group alone, so `DISTINCT` does not spread them.
    let distinct = if is_partial { distinct_values(calls) } else { vec![Vec::new()] };
    if groups.len() * distinct.len() > MAX_KEYS {
        return Err(Unsupported::construct("the keys of more than 64 grouping sets"));
    }
    Ok(groups.iter().cartesian_product(&distinct).map(|(group, values)| [&group[..], values].concat()).collect())
}

fn only(values: &[Expr], is_kept: impl Fn(usize) -> bool) -> impl Iterator<Item = Expr> {
    values
        .iter()
        .enumerate()
        .map(move |(at, value)| if is_kept(at) { value.clone() } else { Expr::null(&value.data_type) })
}

/// The values that an aggregate's `DISTINCT` calls add to the shuffle key of each copy of a row.
fn distinct_values(calls: &[&Expr]) -> Vec<Vec<Expr>> {
    // Duplicates change nothing for `min` and `max`, so Spark drops their `DISTINCT`.
    let is_distinct = |call: &&&Expr| {
        call.as_call().is_some_and(|syntax| syntax.is_distinct && !matches!(&*syntax.name, "min" | "max"))
    };
    let (distinct, regular): (Vec<&&Expr>, Vec<&&Expr>) = calls.iter().partition(is_distinct);
    let groups = distinct.iter().map(|call| call.arguments()).unique().collect_vec();
    let values = groups.iter().copied().flatten().unique().cloned().collect_vec();
    if groups.len() <= 1 {
        return vec![values];
    }
    let numbered = (1..).zip(groups).chain((!regular.is_empty()).then_some((0, &[][..])));
    numbered
        .map(|(id, group)| only(&values, |at| group.contains(&values[at])).chain([Expr::integer(id)]).collect())
        .collect()
}
