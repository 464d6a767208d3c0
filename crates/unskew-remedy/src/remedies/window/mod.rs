//! Cut a giant window partition into ordered ranges, and compute each range in a separate task.
//!
//! For `row_number() OVER (PARTITION BY user ORDER BY ts)`, with one hot user and the boundaries 30 and 60:
//!
//! ```text
//!                                        range 0      range 1        range 2
//! 1st shuffle   ts                       10  20       30  40  50     60
//!               number in the range       1   2        1   2   3      1
//!               rows in the range           2             3           1
//! 2nd shuffle   replicas received        none         20             20  50
//!               rows in earlier ranges   none           2             2 + 3
//! result        row_number()              1   2        3   4   5      6
//! ```
//!
//! A *replica* is a copy of a row that the second shuffle sends to another range. Here each range's last row is
//! replicated to all later ranges, and carries its range's row count. Replicas are dropped from the result.
//!
//! The rows stay the same because a row's range depends only on its sort key and never falls as that key rises,
//! whatever the boundaries are. So ties share a range, and every row of an earlier range sorts before every row of a
//! later one. Each function names the rows that it needs from other ranges. With replicas of those rows sorted into
//! place, a range has all that the function's frame holds or adds up to. A key that is not hot stays whole, in one
//! range that gets no replicas.
//!
//! The usual method, [`two_stage`], reads its input once. Where a second reading is cheap and safe, totals come from
//! that reading instead, which saves one shuffle ([`totals_table`]) or both ([`whole_partition`]). Under a filter on a
//! rank, [`top`] needs no ranges.
//!
//! The remedy declines, by name, the functions and frames that have no form in ranges. It also declines rows that a
//! retried task might put in another range, and hot rows that all tie in `ORDER BY`.

mod chained;
mod frames;
mod functions;
mod price;
pub mod ranges;
mod replication;
pub mod top;
mod totals;
mod totals_table;
mod two_stage;
mod whole_partition;
mod wide_sums;

use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::units::counted;
use unskew_sql::Expr;
use unskew_sql::expr::Direction;

use self::chained::ChainedTotal;
use self::frames::FrameExtent;
use self::functions::WindowFunction;
use self::price::{WindowShuffles, price};
use self::ranges::RangePartitioner;
use self::replication::Replication;
use self::totals_table::TotalsTable;
use self::two_stage::TwoStageWindow;
use super::Rewrite;
use crate::expression::{Expression, case, columns};
use crate::helper_columns::{RANGES, UNTIED_RANGES};
use crate::operator::{OperatorCall, Window, require_literals};
use crate::recipe::{Draft, Item, Select};
use crate::remedy::Remedy;
use crate::{Decline, Price, Result, Sizing};

pub use self::frames::mirror_advice;
pub use self::price::{Layers, usual_price};
pub use crate::operator::RangePartitioning;

/// A column of the input, or a column that is computed ahead of the window, as hints accept only columns.
#[derive(Debug, Clone)]
struct TypedColumn {
    name: String,
    data_type: DataType,
}

#[derive(Debug, Clone)]
struct SortColumn {
    value: TypedColumn,
    direction: Direction,
}

/// A window whose keys and arguments are all columns, so that each is computed once.
struct PreparedWindow {
    keys: Vec<TypedColumn>,
    order: Vec<SortColumn>,
    functions: Vec<WindowFunction>,
    /// The columns that order tied rows, so that a retried task replicates the same rows.
    tie_breakers: Vec<String>,
    range_names: [&'static str; 2],
    computed: Vec<Item>,
}

impl TypedColumn {
    fn read(&self) -> Expr {
        Expr::outside(&self.name, self.data_type.clone())
    }
}

impl PreparedWindow {
    fn of(window: &Window, fresh_name: &mut dyn FnMut() -> String) -> Result<Self> {
        require_literals(&window.partition_by)?;
        let mut computed = Vec::new();
        let mut column = |value: &Expr| {
            let name = value.column_name().unwrap_or_else(&mut *fresh_name);
            computed.extend(value.as_column().is_none().then(|| Item::named(value, &name)));
            TypedColumn { name, data_type: value.data_type.clone() }
        };
        let keys = window.partition_by.iter().map(&mut column).collect_vec();
        let order =
            window.order_by.iter().map(|key| SortColumn { value: column(&key.value), direction: key.direction });
        let order = order.collect_vec();
        let mut functions: Vec<WindowFunction> =
            window.calls.iter().map(|call| WindowFunction::of(call, &order, &mut column)).try_collect()?;
        let results = window.calls.iter().map(|call| &*call.output).zip(&functions).collect();
        let later = |call: &OperatorCall| {
            if !chained::reads_results(call, &results) {
                return WindowFunction::of(call, &order, &mut column);
            }
            let extent = FrameExtent::of(call.frame.as_ref(), order.first().map(|key| &key.value.data_type))?;
            ChainedTotal::of(call, &extent, &results)
                .map(WindowFunction::ChainedTotal)
                .ok_or(Decline::NoRanges(call.name().into()))
        };
        let later: Vec<WindowFunction> = window.later_calls.iter().map(later).try_collect()?;
        functions.extend(later);
        let carried =
            functions.iter().flat_map(WindowFunction::tie_breakers).map(|value| (&value.name, &value.data_type));
        let others = window.input.stable_columns.iter().filter(|_| window.breaks_all_ties);
        let ties = carried.chain(others.map(|column| (&column.name, &column.data_type)));
        let is_key = |name: &String| keys.iter().any(|key| key.name == *name);
        let ties = ties.filter(|(name, data_type)| data_type.is_hashable() && !is_key(name));
        let tie_breakers = ties.map(|(name, _)| name.clone()).collect();
        let range_names = if window.is_untied { UNTIED_RANGES } else { RANGES };
        Ok(Self { keys, order, functions, tie_breakers, range_names, computed })
    }

    fn replications(&self) -> Vec<Replication> {
        self.functions.iter().flat_map(WindowFunction::replications).unique().collect()
    }

    fn key_names(&self) -> Vec<String> {
        self.keys.iter().map(|key| key.name.clone()).unique().collect()
    }

    /// An expression that gives `for_hot_rows` for the rows of the hot keys, and [`ranges::UNCUT`] for all other rows.
    fn of_hot_rows(&self, for_hot_rows: Expression, sizing: Sizing, draft: &Draft) -> Expression {
        if self.keys.is_empty() {
            return for_hot_rows;
        }
        case([(self.is_hot(sizing, draft), for_hot_rows)], ranges::UNCUT)
    }

    fn is_hot(&self, sizing: Sizing, draft: &Draft) -> Expression {
        is_hot(&self.keys.iter().map(TypedColumn::read).collect_vec(), sizing, draft)
    }
}

/// A condition that holds for the rows of the hot keys. In a window without a key, all rows are hot.
fn is_hot(key: &[Expr], sizing: Sizing, draft: &Draft) -> Expression {
    match key {
        [] => true.into(),
        _ => Expr::is_one_of(key, sizing.hot.iter().map(|key| &key.values), draft.dialect).into(),
    }
}

/// Whether a second reading of the window's input is cheap and safe. Rows that an earlier window has shuffled into
/// ranges are not cheap to read again.
fn may_read_twice(window: &Window) -> bool {
    window.is_cheap && window.partitioning.is_none() && window.input.read_twice().is_ok()
}

/// What a window's recipe needs, which is known before any data is sampled.
pub struct RecipeNeeds {
    /// Whether the recipe reads [`Window::order_sample`].
    pub sample: bool,
    /// Whether the recipe distributes rows by their hash, which spreads them only if they differ.
    pub hash: bool,
}

/// Declines if some call has no form in ranges, or if a retry could move a row. Otherwise removes from `window` an
/// earlier range partitioning that does not suit the calls, and later calls that need separate ranges or shuffles.
pub fn check(window: &mut Window, sizing: Sizing) -> Result<RecipeNeeds> {
    if !window.ready.is_empty() || whole_partition::suits(window) {
        window.later_calls.clear();
        return Ok(RecipeNeeds { sample: false, hash: false });
    }
    let with_later_calls = PreparedWindow::of(window, &mut String::new).map(|prepared| prepared.replications());
    let later_calls = std::mem::take(&mut window.later_calls);
    let mut replications = PreparedWindow::of(window, &mut String::new)?.replications();
    if let Some(all) = with_later_calls.ok().filter(|all| ranges::suit_same_ranges(all, &replications, sizing)) {
        (window.later_calls, replications) = (later_calls, all);
    }
    // For a window without `ORDER BY`, new ranges would be assigned by a hash, which would lose the earlier window's
    // order.
    let must_stay = |partitioning: &RangePartitioning| window.order_by.is_empty() && partitioning.lies_in_order();
    window.partitioning = window
        .partitioning
        .take()
        .filter(|partitioning| must_stay(partitioning) || partitioning.suits(&replications, sizing));
    // The top-rows method needs no ranges: it spreads rows by a hash of stable columns, and ranks in the key's task.
    let has_ranges = top::pieces(window, sizing).is_none();
    if let Some(cause) = window.unrepeatable.clone().filter(|_| has_ranges) {
        return Err(Decline::Unrepeatable(cause));
    }
    Ok(RecipeNeeds {
        sample: window.partitioning.is_none() && has_ranges,
        hash: !has_ranges || window.order_by.is_empty(),
    })
}

pub(super) fn rewrite(window: &Window, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    if let Some(partitioning) = window.partitioning.as_ref().filter(|_| !window.ready.is_empty()) {
        return Ok(reusing_earlier_results(window, partitioning, sizing, draft));
    }
    if whole_partition::suits(window) {
        return whole_partition::rewrite(window, sizing, draft);
    }
    let (input, prepared) = (&window.input, PreparedWindow::of(window, &mut || draft.names.fresh("computed"))?);
    let mut rows = input.name.clone();
    if !prepared.computed.is_empty() {
        rows = draft.step(&format!("{}_computed", input.label), Select::from(&rows).adding(prepared.computed.clone()));
    }
    if let Some((top, pieces)) = window.top.zip(top::pieces(window, sizing)) {
        return top::rewrite(window, &prepared, (top, pieces), &rows, sizing, draft);
    }

    let ranges = match &window.partitioning {
        Some(partitioning) => RangePartitioner::shared(partitioning),
        None => {
            let ranges = RangePartitioner::new(window, &prepared, sizing, &mut draft)?;
            let (searched, range) = ranges.numbering(&rows, window, &mut draft)?;
            let range = prepared.of_hot_rows(range, sizing, &draft);
            let ranged = Select::from(&searched).adding([Item::named(range, &ranges.partitioning.column)]);
            rows = draft.step(&format!("{}_ranged", input.label), ranged);
            ranges
        }
    };
    let has_table = may_read_twice(window) && prepared.functions.iter().all(WindowFunction::needs_only_totals);
    let table = has_table.then(|| TotalsTable::new(prepared.is_hot(sizing, &draft)));
    let mut stages = TwoStageWindow::new(&mut draft, &prepared, &ranges, sizing.partitions(), table);
    let results = prepared.functions.iter().map(|function| function.across_ranges(&mut stages)).collect_vec();
    let (own_rows, partitioning, shuffles) = stages.steps(&rows, window.partitioning.is_some());
    draft.step("windowed", own_rows.items(output_items(window, &partitioning, &results)));

    let summary = match window.partitioning {
        Some(_) => "keep the ranges of the earlier window, and send each what it needs of the others".into(),
        None => format!(
            "cut the hot rows into {}, and send each what it needs of the others",
            counted(partitioning.count as u64, "ordered range")
        ),
    };
    Ok(Rewrite {
        cautions: cautions(&prepared.functions),
        price: price(partitioning.ids(), shuffles, sizing),
        partitioning: Some(partitioning),
        ..Rewrite::new(Remedy::Window, draft, summary)
    })
}

/// The rewrite for a window whose results an earlier window's recipe has already computed. It only selects them.
fn reusing_earlier_results(
    window: &Window,
    partitioning: &RangePartitioning,
    sizing: Sizing,
    mut draft: Draft,
) -> Rewrite {
    draft.step(
        "picked_up",
        Select::from(&window.input.name).items(output_items(window, partitioning, &columns(&window.ready))),
    );
    let price = price(partitioning.ids(), WindowShuffles::USUAL, sizing);
    Rewrite {
        price: price.map(|price| Price { stages: Vec::new(), extra_shuffle_bytes: 0, ..price }),
        partitioning: Some(partitioning.clone()),
        ..Rewrite::new(Remedy::Window, draft, "compute it in the ranges and the shuffles of the earlier window".into())
    }
}

/// The recipe's final select list. `results` has an expression for each call, and then for each later call.
fn output_items(window: &Window, partitioning: &RangePartitioning, results: &[Expression]) -> Vec<Item> {
    let inputs =
        window.input.columns.iter().map(|column| &column.name).chain([&partitioning.column]).chain(&partitioning.slot);
    let calls = window.calls.iter().chain(&window.later_calls);
    let outputs = results.iter().zip(calls).map(|(result, call)| Item::named(result, &call.output));
    inputs.map(|name| Item::column(name)).chain(outputs).collect()
}

fn cautions(functions: &[WindowFunction]) -> Vec<String> {
    let floats = "floating-point values are added in another order, so the last digits may differ";
    let ties = "rows that tie in ORDER BY may be taken in another order, as in any two runs of Spark";
    let floats = functions.iter().any(WindowFunction::adds_floats).then_some(floats);
    let ties = functions.iter().any(WindowFunction::depends_on_ties).then_some(ties);
    floats.into_iter().chain(ties).map(String::from).collect()
}
