//! Cut a giant window partition into ordered ranges, and compute each in a task of its own.
//!
//! ```text
//! hot key:     | range 0 | range 1 | range 2 |
//! 1st shuffle    each range numbers its rows, and adds up its totals
//! 2nd shuffle    a few rows of each also visit the other ranges: its last, say, for a lag or for its totals
//! ```
//!
//! A row's range depends only on its sort key and never falls as that key rises, whatever the boundaries are. So ties
//! share a range, and every row of an earlier range sorts before every row of a later one. Each function names the
//! rows that it needs of other ranges; with those in their places, it has all that its frame holds or adds up to.
//! Other keys stay whole, in one range that has no visitors.
//!
//! It reads its input once. Where a second reading is cheap and safe, totals come from that instead, which saves one
//! shuffle ([`table`]) or both ([`whole`]). It declines other functions and frames by name, and rows that a retried task
//! might put in another range.

mod frames;
mod functions;
mod later;
mod price;
pub mod ranges;
mod relay;
mod table;
pub mod top;
mod totals;
mod visits;
mod whole;
mod wide_sums;

use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::units::counted;
use unskew_sql::Expr;
use unskew_sql::expr::Direction;

use self::frames::Extent;
pub use self::frames::mirror_advice;
use self::functions::Function;
use self::later::OfResults;
pub use self::price::{Layers, usual_price};
use self::price::{Rounds, price};
pub use self::ranges::Cut;
use self::ranges::Ranges;
use self::relay::Relay;
use self::table::Table;
use self::visits::Visit;
use super::{Remedy, Rewrite};
use crate::operator::{Call, Window, require_literals};
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, Price, Result, Sizing};

/// The columns for a row's own range and for the one that it visits, where no two different rows tie. A drop-in sees
/// an earlier cure only as a plan's text, and these names tell it that the results repeat.
pub const UNTIED_RANGES: [&str; 2] = ["untied_range_id", "untied_host_range"];
const RANGES: [&str; 2] = ["range_id", "host_range"];

/// A column of the input, or one that is computed ahead of the window. Hints take only columns.
#[derive(Debug, Clone)]
struct Value {
    name: String,
    data_type: DataType,
}

#[derive(Debug, Clone)]
struct SortColumn {
    value: Value,
    direction: Direction,
}

/// A window whose keys and arguments are all columns, so that each is computed once.
struct Prepared {
    keys: Vec<Value>,
    order: Vec<SortColumn>,
    functions: Vec<Function>,
    /// The columns that put rows which tie in an order, so that a retried task sends the same visitors.
    tie_breakers: Vec<String>,
    range_names: [&'static str; 2],
    computed: Vec<Item>,
}

impl Value {
    fn read(&self) -> Expr {
        Expr::outside(&self.name, self.data_type.clone())
    }
}

impl Prepared {
    fn of(window: &Window, fresh_name: &mut dyn FnMut() -> String) -> Result<Self> {
        require_literals(&window.partition_by)?;
        let mut computed = Vec::new();
        let mut column = |value: &Expr| {
            let name = value.column_name().unwrap_or_else(&mut *fresh_name);
            computed.extend(value.as_column().is_none().then(|| Item::named(value, &name)));
            Value { name, data_type: value.data_type.clone() }
        };
        let keys = window.partition_by.iter().map(&mut column).collect_vec();
        let order =
            window.order_by.iter().map(|key| SortColumn { value: column(&key.value), direction: key.direction });
        let order = order.collect_vec();
        let mut functions: Vec<Function> =
            window.calls.iter().map(|call| Function::of(call, &order, &mut column)).try_collect()?;
        let results = window.calls.iter().map(|call| &*call.output).zip(&functions).collect();
        let later = |call: &Call| {
            if !later::reads_results(call, &results) {
                return Function::of(call, &order, &mut column);
            }
            let extent = Extent::of(call.frame.as_ref(), order.first().map(|key| &key.value.data_type))?;
            OfResults::of(call, &extent, &results).map(Function::OfResults).ok_or(Decline::NoRanges(call.name().into()))
        };
        let later: Vec<Function> = window.later_calls.iter().map(later).try_collect()?;
        functions.extend(later);
        let carried = functions.iter().flat_map(Function::tie_breakers).map(|value| (&value.name, &value.data_type));
        let others = window.input.stable_columns.iter().filter(|_| window.breaks_all_ties);
        let ties = carried.chain(others.map(|column| (&column.name, &column.data_type)));
        let is_key = |name: &String| keys.iter().any(|key| key.name == *name);
        let ties = ties.filter(|(name, data_type)| data_type.is_hashable() && !is_key(name));
        let tie_breakers = ties.map(|(name, _)| name.clone()).collect();
        let range_names = if window.is_untied { UNTIED_RANGES } else { RANGES };
        Ok(Self { keys, order, functions, tie_breakers, range_names, computed })
    }

    fn visits(&self) -> Vec<Visit> {
        self.functions.iter().flat_map(Function::visits).unique().collect()
    }

    fn key_names(&self) -> Vec<String> {
        self.keys.iter().map(|key| key.name.clone()).unique().collect()
    }

    /// `part` for the rows of the hot keys, and [`ranges::UNCUT`] for the others.
    fn of_hot_rows(&self, part: String, sizing: Sizing, draft: &Draft) -> String {
        if self.keys.is_empty() {
            return part;
        }
        format!("CASE WHEN {} THEN {part} ELSE {} END", self.is_hot(sizing, draft), ranges::UNCUT)
    }

    fn is_hot(&self, sizing: Sizing, draft: &Draft) -> Expr {
        is_hot(&self.keys.iter().map(Value::read).collect_vec(), sizing, draft)
    }
}

/// Without a key, all rows are.
fn is_hot(key: &[Expr], sizing: Sizing, draft: &Draft) -> Expr {
    match key {
        [] => Expr::boolean(true),
        _ => Expr::is_one_of(key, sizing.hot.iter().map(|key| &key.values), draft.dialect),
    }
}

/// Rows that an earlier window has placed are no longer cheap to read.
fn may_read_twice(window: &Window) -> bool {
    window.is_cheap && window.cut.is_none() && window.input.read_twice().is_ok()
}

/// What a window's recipe needs, which is known before any data is sampled.
pub struct Needs {
    /// Whether it reads [`Window::order_sample`].
    pub sample: bool,
    /// Whether it deals the rows out by their hash, which spreads them only if they differ.
    pub hash: bool,
}

/// Fails if some call has no form in ranges, or a retry could move a row. Drops a cut that does not suit the calls, and
/// later calls that need ranges or shuffles of their own.
pub fn check(window: &mut Window, sizing: Sizing) -> Result<Needs> {
    if !window.ready.is_empty() || whole::suits(window) {
        window.later_calls.clear();
        return Ok(Needs { sample: false, hash: false });
    }
    let with_later_calls = Prepared::of(window, &mut String::new).map(|prepared| prepared.visits());
    let later_calls = std::mem::take(&mut window.later_calls);
    let mut visits = Prepared::of(window, &mut String::new)?.visits();
    if let Some(all) = with_later_calls.ok().filter(|all| ranges::need_no_other_cut(all, &visits, sizing)) {
        (window.later_calls, visits) = (later_calls, all);
    }
    // Without an order of its own, new ranges would be dealt out by a hash, and would lose the earlier window's order.
    let must_stay = |cut: &Cut| window.order_by.is_empty() && cut.lies_in_order();
    window.cut = window.cut.take().filter(|cut| must_stay(cut) || cut.suits(&visits, sizing));
    // The top rows are dealt out by a hash of stable columns, and are ranked in the key's own task.
    let has_ranges = top::pieces(window, sizing).is_none();
    if let Some(cause) = window.unrepeatable.clone().filter(|_| has_ranges) {
        return Err(Decline::Unrepeatable(cause));
    }
    Ok(Needs { sample: window.cut.is_none() && has_ranges, hash: !has_ranges || window.order_by.is_empty() })
}

pub(super) fn rewrite(window: &Window, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    if let Some(cut) = window.cut.as_ref().filter(|_| !window.ready.is_empty()) {
        return Ok(picking_up(window, cut, sizing, draft));
    }
    if whole::suits(window) {
        return whole::rewrite(window, sizing, draft);
    }
    let (input, prepared) = (&window.input, Prepared::of(window, &mut || draft.names.fresh("computed"))?);
    let mut rows = input.name.clone();
    if !prepared.computed.is_empty() {
        rows = draft.step(&format!("{}_computed", input.label), Select::from(&rows).adding(prepared.computed.clone()));
    }
    if let Some((top, pieces)) = window.top.zip(top::pieces(window, sizing)) {
        return top::rewrite(window, &prepared, (top, pieces), &rows, sizing, draft);
    }

    let ranges = match &window.cut {
        Some(cut) => Ranges::shared(cut),
        None => {
            let ranges = Ranges::new(window, &prepared, sizing, &mut draft)?;
            let (searched, range) = ranges.numbering(&rows, window, &mut draft)?;
            let range = prepared.of_hot_rows(range, sizing, &draft);
            let ranged = Select::from(&searched).adding([Item::named(range, &ranges.cut.column)]);
            rows = draft.step(&format!("{}_ranged", input.label), ranged);
            ranges
        }
    };
    let has_table = may_read_twice(window) && prepared.functions.iter().all(Function::needs_only_totals);
    let table = has_table.then(|| Table::new(prepared.is_hot(sizing, &draft)));
    let mut relay = Relay::new(&mut draft, &prepared, &ranges, sizing.partitions(), table);
    let results = prepared.functions.iter().map(|function| function.across_ranges(&mut relay)).collect_vec();
    let (own_rows, cut, rounds) = relay.steps(&rows, window.cut.is_some());
    draft.step("windowed", own_rows.items(returned(window, &cut, &results)));

    let summary = match window.cut {
        Some(_) => "keep the ranges of the earlier window, and send each what it needs of the others".into(),
        None => format!(
            "cut the hot rows into {}, and send each what it needs of the others",
            counted(cut.count as u64, "ordered range")
        ),
    };
    Ok(Rewrite {
        cautions: cautions(&prepared.functions),
        price: price(cut.ids(), rounds, sizing),
        cut: Some(cut),
        ..Rewrite::new(Remedy::Window, draft, summary)
    })
}

/// An earlier window has done the work.
fn picking_up(window: &Window, cut: &Cut, sizing: Sizing, mut draft: Draft) -> Rewrite {
    draft.step("picked_up", Select::from(&window.input.name).items(returned(window, cut, &window.ready)));
    let price = price(cut.ids(), Rounds::USUAL, sizing);
    Rewrite {
        price: price.map(|price| Price { stages: Vec::new(), extra_shuffle_bytes: 0, ..price }),
        cut: Some(cut.clone()),
        ..Rewrite::new(Remedy::Window, draft, "compute it in the ranges and the shuffles of the earlier window".into())
    }
}

/// `results` has an expression for each call, and then for each later call.
fn returned(window: &Window, cut: &Cut, results: &[String]) -> Vec<Item> {
    let inputs = window.input.columns.iter().map(|column| &column.name).chain([&cut.column]).chain(&cut.slot);
    let calls = window.calls.iter().chain(&window.later_calls);
    let outputs = results.iter().zip(calls).map(|(result, call)| Item::named(result, &call.output));
    inputs.map(|name| Item::column(name)).chain(outputs).collect()
}

fn cautions(functions: &[Function]) -> Vec<String> {
    let floats = "floating-point values are added in another order, so the last digits may differ";
    let ties = "rows that tie in ORDER BY may be taken in another order, as in any two runs of Spark";
    let floats = functions.iter().any(Function::adds_floats).then_some(floats);
    let ties = functions.iter().any(Function::depends_on_ties).then_some(ties);
    floats.into_iter().chain(ties).map(String::from).collect()
}
