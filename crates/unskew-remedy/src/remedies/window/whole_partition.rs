//! Aggregates over a key's whole partition, as in `sum(amount) OVER (PARTITION BY user)`, with no shuffle of a hot key.
//!
//! With the key `a` hot:
//!
//! ```text
//! hot rows     (a, 1) (a, 2) (a, 4)   GROUP BY gives (a, 7), which is broadcast   (a, 1, 7) (a, 2, 7) (a, 4, 7)
//! other rows   (b, 5) (b, 6)          the window as written                       (b, 5, 11) (b, 6, 11)
//! ```
//!
//! The rows stay the same because every row of a key gets the same results, which are those of `GROUP BY`. So the hot
//! keys are grouped, and their few results are broadcast to their rows. The other keys keep the window.
//!
//! The recipe reads its input three times. So it applies only if the input is cheap and safe to read again, and every
//! call is a plain aggregate of the whole partition that Spark computes partially, whatever the order of the rows. Any
//! other window is cut into ranges.

use itertools::Itertools;
use unskew_model::JoinType;
use unskew_sql::functions::{Determinism, Kind, Payload};

use super::frames::{FrameExtent, FrameKind};
use super::wide_sums::from_halves;
use super::{is_hot, may_read_twice};
use crate::expression::{self, Expression, WindowFrame, count_rows};
use crate::operator::{OperatorCall, Window, require_literals};
use crate::recipe::{Draft, Item, Select, same_keys};
use crate::{Remedy, Result, Rewrite, Sizing};

pub(super) fn suits(window: &Window) -> bool {
    let order = window.order_by.first().map(|key| &key.value.data_type);
    let is_of_whole = |call: &OperatorCall| {
        let function = call
            .call
            .as_call()
            .and_then(|syntax| syntax.function())
            .filter(|function| function.kind == Kind::Aggregate);
        call.is_plain()
            && function.is_some_and(|function| {
                function.payload == Payload::Partial && function.determinism != Determinism::RowOrder
            })
            && FrameExtent::of(call.frame.as_ref(), order)
                .is_ok_and(|extent| extent.frame_kind() == Some(FrameKind::Whole))
    };
    may_read_twice(window) && !window.keeps_order && window.calls.iter().all(is_of_whole)
}

/// An expression for a window call's result. `finish` is applied to each aggregate function in the expression, and may
/// add an `OVER` clause.
fn aggregate(call: &OperatorCall, finish: impl Fn(Expression) -> Expression) -> Expression {
    match call.call.arguments() {
        [] => finish(count_rows()),
        [value] if call.may_overflow => from_halves(|half| finish(expression::call("sum", [half(value.into())]))),
        _ => finish((&call.call).into()),
    }
}

pub(super) fn rewrite(window: &Window, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    require_literals(&window.partition_by)?;
    let (input, keys) = (&window.input, &window.partition_by);
    let is_hot = is_hot(keys, sizing, &draft);
    let key = || keys.iter().map(Expression::from).collect_vec();
    let columns = || input.columns.iter().map(|column| Item::column(&column.name));

    let hot = draft.step(&format!("{}_hot", input.label), Select::from(&input.name).filter(&is_hot));
    let names = keys.iter().map(|_| draft.names.fresh("totals_of")).collect_vec();
    let keyed = Select::from(&hot).adding(keys.iter().zip(&names).map(|(key, name)| Item::named(key, name)));
    let keyed = draft.step(&format!("{}_keyed", input.label), keyed);
    let results = window.calls.iter().map(|call| Item::named(aggregate(call, std::convert::identity), &call.output));
    let totals = draft.step("totals", Select::from(&keyed).group_by(names.clone()).items(results));

    let on = same_keys(key(), &names);
    let joined = Select::from(&hot).join(JoinType::Inner, &totals, on);
    let results = window.calls.iter().map(|call| Item::column(&call.output));
    let mut branches = vec![joined.broadcast(&totals).items(columns().chain(results))];
    if !keys.is_empty() {
        let over = |function: Expression| function.over(key(), Vec::new(), WindowFrame::Default);
        let results = window.calls.iter().map(|call| Item::named(aggregate(call, over), &call.output));
        branches.push(Select::from(&input.name).filter(!is_hot).items(columns().chain(results)));
    }
    draft.add("windowed", branches);
    let summary = "aggregate the hot rows where they are, and broadcast the results to them";
    Ok(Rewrite::new(Remedy::Window, draft, summary.into()))
}
