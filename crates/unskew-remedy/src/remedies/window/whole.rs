//! Aggregates over a key's whole partition, as in `sum(amount) OVER (PARTITION BY user)`, with no shuffle of a hot key.
//!
//! Every row of a key gets the same results, which are those of `GROUP BY`. So the hot keys are grouped, and their few
//! results are broadcast to their rows. The other keys keep the window. It reads its input three times.

use itertools::Itertools;
use unskew_model::JoinType;
use unskew_sql::Expr;
use unskew_sql::functions::{Determinism, Kind, Payload};

use super::frames::{Extent, Part};
use super::wide_sums::from_halves;
use super::{is_hot, may_read_twice};
use crate::operator::{Call, Window, require_literals};
use crate::recipe::{Draft, Item, Select, same_keys};
use crate::{Remedy, Result, Rewrite, Sizing};

pub(super) fn suits(window: &Window) -> bool {
    let order = window.order_by.first().map(|key| &key.value.data_type);
    let is_of_whole = |call: &Call| {
        let function = call.call.as_call().and_then(|own| own.function()).filter(|own| own.kind == Kind::Aggregate);
        call.is_plain()
            && function.is_some_and(|own| own.payload == Payload::Partial && own.determinism != Determinism::RowOrder)
            && Extent::of(call.frame.as_ref(), order).is_ok_and(|extent| extent.part() == Some(Part::Whole))
    };
    may_read_twice(window) && !window.keeps_order && window.calls.iter().all(is_of_whole)
}

/// `over` makes it a window function, unless it is empty.
fn aggregate(call: &Call, over: &str) -> String {
    match call.call.arguments() {
        [] => format!("count(*){over}"),
        [value] if call.may_overflow => from_halves(|half| format!("sum({}){over}", half(&value.to_string()))),
        _ => format!("{}{over}", call.call),
    }
}

pub(super) fn rewrite(window: &Window, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    require_literals(&window.partition_by)?;
    let (input, keys) = (&window.input, &window.partition_by);
    let is_hot = is_hot(keys, sizing, &draft);
    let columns = || input.columns.iter().map(|column| Item::column(&column.name));

    let hot = draft.step(&format!("{}_hot", input.label), Select::from(&input.name).filter(&is_hot));
    let names = keys.iter().map(|_| draft.names.fresh("totals_of")).collect_vec();
    let keyed = Select::from(&hot).adding(keys.iter().zip(&names).map(|(key, name)| Item::named(key, name)));
    let keyed = draft.step(&format!("{}_keyed", input.label), keyed);
    let results = window.calls.iter().map(|call| Item::named(aggregate(call, ""), &call.output));
    let totals = draft.step("totals", Select::from(&keyed).group_by(names.clone()).items(results));

    let on = same_keys(keys.iter().map(Expr::operand).zip(&names));
    let joined = Select::from(&hot).join(JoinType::Inner, &totals, if keys.is_empty() { "true" } else { &on });
    let results = window.calls.iter().map(|call| Item::column(&call.output));
    let mut branches = vec![joined.broadcast(&totals).items(columns().chain(results))];
    if !keys.is_empty() {
        let over = format!(" OVER (PARTITION BY {})", keys.iter().join(", "));
        let results = window.calls.iter().map(|call| Item::named(aggregate(call, &over), &call.output));
        branches.push(Select::from(&input.name).filter(format!("NOT ({is_hot})")).items(columns().chain(results)));
    }
    draft.add("windowed", branches);
    let summary = "aggregate the hot rows where they are, and broadcast the results to them";
    Ok(Rewrite::new(Remedy::Window, draft, summary.into()))
}
