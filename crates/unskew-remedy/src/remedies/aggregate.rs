//! Aggregate in two phases, where Spark's own partial aggregation does not help.
//!
//! `collect_set`, `percentile` and `median` send every distinct value from every map task to the key's one task. The
//! first phase groups by key and value instead, which spreads a hot key. The second phase sees each value once, with
//! its count. For `median(x) .. GROUP BY k`:
//!
//! ```text
//! input (k, x)           1. GROUP BY k, x: count(*) AS repeats    2. GROUP BY k: percentile(x, 0.5, repeats)
//! (a, 5) (a, 5) (a, 9)   (a, 5, 3)   in one task                  (a, 5.0)
//! (a, 5) (a, 9)          (a, 9, 2)   in another
//! ```
//!
//! The results are the same because a set does not depend on repeats, and `percentile` takes the count as its
//! frequency. Other aggregates, sums and counts among them, run unchanged and are joined back by key.
//!
//! The recipe reads the input once for each group of calls that it joins. If the input may differ on a second reading,
//! its rows are shuffled by key and value instead, ahead of the untouched aggregate. Each value then comes from one map
//! task, and so only once.
//!
//! The remedy declines `collect_list`, whose result is as large as its input, and values that hardly repeat. It also
//! declines calls over several different values of an input that may differ on a second reading.

use itertools::Itertools;
use unskew_model::{DataType, JoinType, Side};
use unskew_sql::Expr;
use unskew_sql::functions::Payload;

use super::Rewrite;
use crate::expression::{Expression, call, column, columns, count_rows, if_else};
use crate::helper_columns::{FOLDED_VALUE, PLACE};
use crate::operator::{Aggregate, OperatorCall, Partials};
use crate::price::{Stage, Work};
use crate::recipe::{Draft, Item, Select, Spread, same_keys};
use crate::remedy::Remedy;
use crate::{Decline, Price, Result, Sizing};

/// Some of the aggregate's calls, computed by key in one `SELECT`.
struct CallGroup {
    select: Select,
    results: Vec<String>,
}

/// What a call's shuffle carries for one key.
pub fn payload(call: &Expr) -> Payload {
    call.as_call().and_then(|call| call.function()).map_or(Payload::Partial, |function| function.payload)
}

/// The argument of a call that the first phase groups by. `None` if the call has no form in two phases.
pub fn folded_value(call: &Expr) -> Option<&Expr> {
    let plain = call.as_call().filter(|call| call.is_plain())?;
    matches!((&*plain.name, plain.arguments), ("collect_set" | "median", 1) | ("percentile", 2))
        .then(|| &call.operands[0])
}

/// Declines an aggregate that has no form in two phases. The check needs no counts of the aggregate's values.
pub fn check(aggregate: &Aggregate) -> Result<()> {
    let heavy =
        aggregate.calls.iter().filter(|aggregate_call| payload(&aggregate_call.call) != Payload::Partial).collect_vec();
    if heavy.iter().any(|aggregate_call| payload(&aggregate_call.call) == Payload::AllValues) {
        return Err(Decline::List);
    }
    if heavy.is_empty() {
        return Err(Decline::AlreadyPartial);
    }
    for aggregate_call in &heavy {
        let Expr { data_type, .. } = folded_value(&aggregate_call.call)
            .ok_or_else(|| Decline::NoTwoPhases(aggregate_call.name().to_owned() + "() in this form"))?;
        // Releases differ in whether a set holds NaN once, and -0.0 apart from 0.0.
        if !data_type.is_hashable()
            || (aggregate_call.name() == "collect_set" && data_type.contains(&DataType::is_floating))
        {
            return Err(Decline::NoTwoPhases(format!("{} over {data_type}", aggregate_call.name())));
        }
    }
    if let Some(key) = aggregate.keys.iter().find(|key| !key.data_type.is_hashable()) {
        return Err(Decline::KeyType { key: key.name.clone(), data_type: key.data_type.clone() });
    }
    match heavy.iter().map(|aggregate_call| folded_value(&aggregate_call.call)).all_equal() {
        true => Ok(()),
        false => aggregate.input.read_twice(),
    }
}

/// Returns the aggregate's key columns. Declines unless a first phase is possible and would shrink the values.
fn checked_keys(aggregate: &Aggregate) -> Result<Vec<String>> {
    check(aggregate)?;
    if aggregate.distinct_share.is_some_and(|share| share > 0.5) {
        return Err(Decline::FewRepeats);
    }
    Ok(aggregate.keys.iter().map(|key| key.name.clone()).collect())
}

pub(super) fn rewrite(aggregate: &Aggregate, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    let keys = checked_keys(aggregate)?;
    let calls_of = |value: Option<&Expr>| {
        aggregate.calls.iter().filter(|aggregate_call| folded_value(&aggregate_call.call) == value).collect_vec()
    };
    let values =
        aggregate.calls.iter().filter_map(|aggregate_call| folded_value(&aggregate_call.call)).unique().collect_vec();
    let parts = match (&calls_of(None)[..], &values[..]) {
        ([_, ..], [value]) if aggregate.input.read_twice().is_err() => {
            let rows = shuffled_by_value(aggregate, &keys, value, sizing, &mut draft)?;
            vec![untouched(&rows, &keys, aggregate.calls.iter().collect())]
        }
        (light, _) => {
            let light = (!light.is_empty()).then(|| untouched(&aggregate.input.name, &keys, light.to_vec()));
            let heavy = values
                .iter()
                .map(|value| in_two_phases(aggregate, &keys, value, None, calls_of(Some(value)), &mut draft));
            light.into_iter().chain(heavy).collect()
        }
    };
    let columns = aggregate.keys.iter().map(|key| &key.name).chain(aggregate.calls.iter().map(|call| &call.output));
    let result = joined_by_key(parts, &keys, &mut draft).items(columns.map(|name| Item::column(name)));
    draft.step("aggregated", result);
    Ok(finished_rewrite(std::slice::from_ref(aggregate), sizing, draft))
}

pub(super) fn of_partials(partials: &Partials, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    let (mut keys, mut parts) = (Vec::new(), Vec::new());
    for aggregate in &partials.unpacked {
        keys = checked_keys(aggregate)?;
        let (value, calls) = (&aggregate.calls[0].call.operands[0], aggregate.calls.iter().collect());
        parts.push(in_two_phases(aggregate, &keys, value, Some(&partials.repeats), calls, &mut draft));
    }
    if parts.is_empty() {
        return Err(Decline::AlreadyPartial);
    }
    parts.extend(partials.finished.iter().map(|finished| {
        let names = finished.columns.iter().map(|column| column.name.clone());
        CallGroup { select: Select::from(&finished.name), results: names.filter(|name| !keys.contains(name)).collect() }
    }));
    let columns = keys.iter().chain(parts.iter().flat_map(|part| &part.results)).cloned().collect_vec();
    let result = joined_by_key(parts, &keys, &mut draft).items(columns.iter().map(|name| Item::column(name)));
    draft.step("aggregated", result);
    Ok(finished_rewrite(&partials.unpacked, sizing, draft))
}

fn finished_rewrite(aggregates: &[Aggregate], sizing: Sizing, draft: Draft) -> Rewrite {
    let has_set = aggregates.iter().flat_map(|aggregate| &aggregate.calls).any(|call| call.name() == "collect_set");
    let order = "collect_set promises no order of its elements, and this may give another";
    let summary = "group by key and value first, so that each key's task sees each value once";
    Rewrite {
        cautions: has_set.then(|| order.into()).into_iter().collect(),
        price: price(aggregates[0].distinct_share, sizing),
        ..Rewrite::new(Remedy::Aggregate, draft, summary.into())
    }
}

fn results(calls: &[&OperatorCall]) -> Vec<String> {
    calls.iter().map(|call| call.output.clone()).collect()
}

fn untouched(rows: &str, keys: &[String], calls: Vec<&OperatorCall>) -> CallGroup {
    let items = calls.iter().map(|aggregate_call| Item::named(&aggregate_call.call, &aggregate_call.output));
    CallGroup { select: Select::from(rows).group_by(keys.to_vec()).items(items), results: results(&calls) }
}

fn shuffled_by_value(
    aggregate: &Aggregate,
    keys: &[String],
    value: &Expr,
    sizing: Sizing,
    draft: &mut Draft,
) -> Result<String> {
    let (input, place) = (&aggregate.input, draft.names.fresh(PLACE));
    // NULL is often the commonest value and no call keeps it, so NULLs are spread by the row's hash.
    let placed = Item::named(
        if_else(Expression::from(value).is_null(), input.row_hash()?, call("hash", [value.into()])),
        &place,
    );
    let spread = Spread::Repartition { partitions: sizing.partitions(), by: columns(keys.iter().chain([&place])) };
    Ok(draft
        .step(&format!("{}_by_value", input.label), Select::from(&input.name).adding([placed]).spread(Some(spread))))
}

/// Adds the first phase for the calls over `value`, and returns the second phase. `weight` is the column that says how
/// many rows each input row stands for.
fn in_two_phases(
    aggregate: &Aggregate,
    keys: &[String],
    value: &Expr,
    weight: Option<&str>,
    calls: Vec<&OperatorCall>,
    draft: &mut Draft,
) -> CallGroup {
    let input = &aggregate.input;
    let [grouped, repeats] = [FOLDED_VALUE, "repeats"].map(|base_name| draft.names.fresh(base_name));
    let items = aggregate.keys.iter().map(|key| Item::column(&key.name)).chain([Item::named(value, &grouped)]);
    let items = items.chain(weight.map(Item::column));
    let rows = draft.step(&format!("{}_values", input.label), Select::from(&input.name).items(items));
    let count = weight.map_or(count_rows(), |weight| call("sum", [column(weight)]));
    let (mut folded_value, mut items) = (grouped.clone(), vec![Item::named(count, &repeats)]);
    if value.data_type.is_floating() {
        // Grouping turns -0.0 into 0.0, so the value is read back from an aggregate that keeps its sign.
        folded_value = draft.names.fresh("signed_value");
        items.push(Item::named(call("min", [column(&grouped)]), &folded_value));
    }
    let by_value = Select::from(&rows).group_by(keys.iter().cloned().chain([grouped])).items(items);
    let folded = draft.step(&format!("{}_folded", input.label), by_value);
    let second_phase = |aggregate_call: &&OperatorCall| {
        let (value, repeats) = (column(&folded_value), column(&repeats));
        let result = match (aggregate_call.name(), aggregate_call.call.arguments().get(1)) {
            ("collect_set", _) => call("collect_set", [value]),
            (_, Some(fractions)) => call("percentile", [value, fractions.into(), repeats]),
            (_, None) => call("percentile", [value, Expression::Double(0.5), repeats]),
        };
        Item::named(result, &aggregate_call.output)
    };
    // This filter is always true. Without a use for the count, Spark's optimiser removes the first phase as redundant.
    let folded = Select::from(&folded).filter(column(&repeats).greater_than(0));
    CallGroup { select: folded.group_by(keys.to_vec()).items(calls.iter().map(second_phase)), results: results(&calls) }
}

fn joined_by_key(parts: Vec<CallGroup>, keys: &[String], draft: &mut Draft) -> Select {
    let mut joined: Option<Select> = None;
    for CallGroup { select, results } in parts {
        let part = draft.step("part", select);
        let Some(earlier) = joined else {
            joined = Some(Select::from(&part));
            continue;
        };
        let renamed = keys.iter().map(|_| draft.names.fresh("part_key")).collect_vec();
        let results = results.iter().map(|name| Item::column(name));
        let items = keys.iter().zip(&renamed).map(|(key, name)| Item::named(column(key), name)).chain(results);
        let part = draft.step("part_renamed", Select::from(&part).items(items));
        joined = Some(earlier.join(JoinType::Inner, &part, same_keys(columns(keys), &renamed)));
    }
    joined.unwrap_or_default()
}

pub(super) fn price(distinct_share: Option<f64>, sizing: Sizing) -> Option<Price> {
    let (skew, share) = (sizing.skew()?, distinct_share.unwrap_or(0.0));
    let values = |key: &crate::HotKey| Some(1 + (key.counted.as_ref()?.work() as f64 * distinct_share?) as u64);
    let pieces = sizing.hot.iter().zip(sizing.pieces()).map(|(key, pieces)| pieces.min(values(key).unwrap_or(pieces)));
    let mut price = sizing.one_merged_pass(skew, &sizing.in_pieces(skew, pieces.map(|count| 0..count as i32)));
    let second_phase = skew.work().into_iter().map(|rows| (rows as f64 * share) as u64).collect();
    price.stages.push(Stage::new(second_phase, [Work::Shuffle(1.0), Work::Group]));
    let input = &skew.inputs[Side::Left];
    Some(Price { extra_shuffle_bytes: input.shuffled_bytes((input.rows() as f64 * share) as u64), ..price })
}
