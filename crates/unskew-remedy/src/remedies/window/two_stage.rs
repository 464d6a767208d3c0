//! Writes the two stages of a window in ranges: what each range computes alone, and what it computes with replicas of
//! other ranges' rows.
//!
//! For `lag(x)` and a running `sum(x)`:
//!
//! ```text
//!                                     range 0    range 1       range 2
//! 1st stage   x                       1  2       3  4          5
//!             sum within the range    1  3       3  7          5
//! 2nd stage   rows, with [replicas]   1  2       [2]  3  4     [2] [4]  5
//!             totals they carry                  [3]           [3] [7]
//! result      lag(x)                  NULL  1    2  3          4
//!             sum(x)                  1  3       6  10         15
//! ```
//!
//! The results are the same because replicas sort into the places that they have in the whole partition, and each
//! range's total is carried by exactly one row. The last step drops the replicas. This module declines nothing:
//! [`super::functions`] has already declined the calls that have no form in ranges.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::expr::Direction;

use super::frames::FrameKind;
use super::ranges::{RangePartitioner, UNCUT};
use super::replication::{End, Replication, Toward};
use super::totals_table::TotalsTable;
use super::{PreparedWindow, SortColumn, WindowShuffles};
use crate::expression::{
    ASCENDING, Expression, WindowFrame, all, any, call, case, column, count_rows, explode_sequence, if_else, only_when,
};
use crate::helper_columns::{ACROSS_RANGES, WHOLE_RANGE, WITHIN_RANGE};
use crate::operator::RangePartitioning;
use crate::recipe::{Draft, Item, Select, SortBy, Spread};

/// The order that a window function runs over. Steps run in the order of these variants, so that only the first
/// reversed step needs a new sort.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WindowOrder {
    /// The window's `ORDER BY` with its ties broken, the same way in every range that sees the tied rows.
    Total,
    Written,
    TotalReversed,
    WrittenReversed,
}

/// The argument of an aggregate that is computed across ranges.
pub enum Argument {
    Stored(Expression),
    /// An argument that reads other window functions' results. Each row counts in only one of the two expressions.
    Chained {
        /// The argument of the total that a range sends to the other ranges.
        carried: Expression,
        /// The argument over a range's own rows and the replicas that the range receives.
        at_target: Expression,
    },
}

#[derive(PartialEq)]
struct WindowExpression {
    call: Expression,
    order: WindowOrder,
    frame: WindowFrame,
    /// Whether the call reads other window functions' results, and so needs a step after theirs.
    reads_results: bool,
}

/// Window functions, each with the column that is to hold it.
type NamedExpressions = Vec<(WindowExpression, String)>;

/// Collects the window functions that each of the two stages must compute, and then writes the stages' steps.
pub(super) struct TwoStageWindow<'a, 'b> {
    draft: &'a mut Draft<'b>,
    window: &'a PreparedWindow,
    ranges: &'a RangePartitioner,
    partitions: usize,
    /// The column with the range that a row is sent to: the row's own range, or another range for a replica.
    target: String,
    local: NamedExpressions,
    with_replicas: NamedExpressions,
    /// The column that the rows were last shuffled by, where that is not their range id.
    slot: Option<String>,
    /// The table in which the ranges' totals are looked up. Where it is set, no row is replicated.
    table: Option<TotalsTable>,
}

impl Argument {
    /// The argument of `count(*)`.
    pub fn rows() -> Self {
        Self::Stored(Expression::Star)
    }

    pub fn map(&self, change: impl Fn(Expression) -> Expression) -> Self {
        match self {
            Self::Stored(value) => Self::Stored(change(value.clone())),
            Self::Chained { carried, at_target } => {
                Self::Chained { carried: change(carried.clone()), at_target: change(at_target.clone()) }
            }
        }
    }
}

impl WindowExpression {
    fn new(call: Expression, order: WindowOrder, frame: WindowFrame) -> Self {
        Self { call, order, frame, reads_results: false }
    }

    fn chained(call: Expression, order: WindowOrder, frame: WindowFrame) -> Self {
        Self { reads_results: true, ..Self::new(call, order, frame) }
    }

    /// Returns the column for this window function, adding it to `known` unless the same function is already there.
    fn column(self, known: &mut NamedExpressions, draft: &mut Draft, role: &str) -> Expression {
        if let Some((_, name)) = known.iter().find(|(expression, _)| *expression == self) {
            return column(name);
        }
        let name = draft.names.fresh(&format!("{role}_{}", self.call.function_name().unwrap_or_default()));
        known.push((self, name.clone()));
        column(name)
    }
}

/// Groups window functions by the step that computes them, in the order of the steps.
fn in_steps(columns: &NamedExpressions) -> Vec<Vec<&(WindowExpression, String)>> {
    let by_step = columns.iter().into_group_map_by(|(function, _)| (function.order, function.reads_results));
    by_step.into_iter().sorted_by_key(|(step, _)| *step).map(|(_, functions)| functions).collect()
}

impl<'a, 'b> TwoStageWindow<'a, 'b> {
    pub fn new(
        draft: &'a mut Draft<'b>,
        window: &'a PreparedWindow,
        ranges: &'a RangePartitioner,
        partitions: usize,
        table: Option<TotalsTable>,
    ) -> Self {
        let target = draft.names.fresh(window.range_names[1]);
        Self {
            draft,
            window,
            ranges,
            partitions,
            target,
            local: Vec::new(),
            with_replicas: Vec::new(),
            slot: ranges.partitioning.slot.clone(),
            table,
        }
    }

    /// Returns the column for a window function over a range's own rows.
    pub fn local(&mut self, call: Expression, order: WindowOrder, frame: WindowFrame) -> Expression {
        let role = if frame == WindowFrame::WholePartition { WHOLE_RANGE } else { WITHIN_RANGE };
        WindowExpression::new(call, order, frame).column(&mut self.local, self.draft, role)
    }

    /// Returns the column for a window function over a range's own rows and the replicas that the range receives.
    pub fn with_replicas(&mut self, call: Expression, order: WindowOrder, frame: WindowFrame) -> Expression {
        WindowExpression::new(call, order, frame).column(&mut self.with_replicas, self.draft, ACROSS_RANGES)
    }

    /// The column with a row's own range, and the column with the range that the row is sent to.
    pub fn range_and_target(&self) -> (Expression, Expression) {
        (column(&self.ranges.partitioning.column), column(&self.target))
    }

    /// Returns the column with a row's position in its range, from 1.
    pub fn position(&mut self) -> Expression {
        self.local(call("row_number", []), WindowOrder::Total, WindowFrame::Default)
    }

    pub fn size(&mut self) -> Expression {
        self.local(count_rows(), WindowOrder::Total, WindowFrame::WholePartition)
    }

    /// An aggregate of the column `total` over the last rows of the ranges that a frame holds whole. The value is NULL
    /// if the frame holds no whole range.
    pub fn carried(&mut self, function: &str, total: &Expression, frame_kind: FrameKind) -> Expression {
        let of_range = self.local.iter().find(|(_, name)| total.is_column(name));
        if let Some((table, (of_range, _))) = self.table.as_mut().zip(of_range) {
            let carried = table.column(function, &of_range.call, frame_kind, self.draft);
            let is_uncut = column(&self.ranges.partitioning.column).equals(UNCUT);
            return if frame_kind == FrameKind::Whole { if_else(is_uncut, total, carried) } else { carried };
        }
        let of_totals = self.over_totals(function, total, frame_kind);
        self.with_replicas(of_totals, WindowOrder::Total, WindowFrame::WholePartition)
    }

    fn over_totals(&mut self, function: &str, total: &Expression, frame_kind: FrameKind) -> Expression {
        let (is_last_row, (range, target)) = (self.position().equals(self.size()), self.range_and_target());
        let is_counted = match frame_kind {
            FrameKind::Whole => is_last_row,
            _ if frame_kind.is_mirrored() => is_last_row.and(range.greater_than(target)),
            _ => is_last_row.and(range.less_than(target)),
        };
        call(function, [only_when(is_counted, total.clone())])
    }

    /// Returns two aggregates: over the frame's rows in the row's own range, and over the ranges that the frame
    /// holds whole.
    pub fn aggregate(
        &mut self,
        function: &str,
        argument: &Argument,
        frame_kind: FrameKind,
    ) -> (Expression, Expression) {
        let (order, frame) = match frame_kind {
            FrameKind::UpToRow => (WindowOrder::Total, WindowFrame::RowsUpTo(0)),
            FrameKind::BeforeRow => (WindowOrder::Total, WindowFrame::RowsUpTo(-1)),
            FrameKind::UpToPeers => (WindowOrder::Written, WindowFrame::Default),
            FrameKind::Whole => (WindowOrder::Total, WindowFrame::WholePartition),
            FrameKind::FromRow => (WindowOrder::TotalReversed, WindowFrame::RowsUpTo(0)),
            FrameKind::AfterRow => (WindowOrder::TotalReversed, WindowFrame::RowsUpTo(-1)),
            FrameKind::FromPeers => (WindowOrder::WrittenReversed, WindowFrame::Default),
        };
        let aggregate = |value: &Expression| call(function, [value.clone()]);
        let of_totals = if function == "count" { "sum" } else { function };
        match argument {
            Argument::Stored(value) => {
                let local = self.local(aggregate(value), order, frame);
                let total = self.local(aggregate(value), WindowOrder::Total, WindowFrame::WholePartition);
                (local, self.carried(of_totals, &total, frame_kind))
            }
            Argument::Chained { carried, at_target } => {
                let total =
                    WindowExpression::chained(aggregate(carried), WindowOrder::Total, WindowFrame::WholePartition);
                let total = total.column(&mut self.local, self.draft, WHOLE_RANGE);
                // The earlier ranges' totals sort ahead of all the range's own rows, so one pass over this frame adds
                // up both.
                let calls = [aggregate(at_target), self.over_totals(of_totals, &total, frame_kind)];
                let running = calls.map(|call| WindowExpression::chained(call, order, frame.clone()));
                running.map(|expression| expression.column(&mut self.with_replicas, self.draft, "running")).into()
            }
        }
    }

    /// Writes the steps. Returns each range's own rows with every column that was asked for, the partitioning that
    /// those rows are left in, and the shuffles that the steps need.
    pub fn steps(mut self, rows: &str, is_placed: bool) -> (Select, RangePartitioning, WindowShuffles) {
        let [first, last] = [Toward::Earlier, Toward::Later].map(|toward| self.furthest_target(toward));
        let unplaced = rows;
        let (mut rows, range, target) = (rows.to_owned(), self.ranges.partitioning.column.clone(), self.target.clone());
        let mut order = self.written_order();
        let has_local = !self.local.is_empty();
        let mut presort = self.presort().filter(|_| !is_placed);
        let reads_results = self.local.iter().any(|(function, _)| function.reads_results);
        let shuffles = WindowShuffles { is_placed, has_local, is_presorted: presort.is_some(), reads_results };
        if has_local {
            if !is_placed {
                let placed = self.shuffled(Select::from(&rows), &range).sort_by(presort.take());
                rows = self.draft.step("placed", placed);
            }
            order.push((self.position(), ASCENDING));
            rows = self.within_ranges(&rows, &order);
        }
        if let Some(table) = &self.table {
            let with_totals = table.joined_to(&rows, unplaced, &self.window.key_names(), &range, self.draft);
            return (with_totals, self.partitioning(&range), shuffles);
        }
        let targets = Item::named(explode_sequence(first, last), &target);
        let sent = self.shuffled(Select::from(&rows).adding([targets]), &target).sort_by(presort);
        rows = self.draft.step("sent", sent);
        for functions in in_steps(&self.with_replicas) {
            let items = functions.iter().map(|function| self.item(function, &target, &order)).collect_vec();
            rows = self.draft.step("with_replicas", Select::from(&rows).adding(items));
        }
        let own_rows = Select::from(&rows).filter(column(range).equals(column(&target)));
        (own_rows, self.partitioning(&target), shuffles)
    }

    fn partitioning(&self, column: &str) -> RangePartitioning {
        let mut partitioning = self.ranges.partitioning.renamed(column);
        partitioning.slot.clone_from(&self.slot);
        partitioning
    }

    /// A sort by the first sort key alone, to run ahead of the window's sort, where that is faster. Spark sorts by one
    /// number with a radix sort. A window's own sort starts with the partition key, which ties in every hot row, so it
    /// compares whole rows. After the radix sort it finds them nearly in order, and both sorts together take less time.
    fn presort(&self) -> Option<SortBy> {
        let SortColumn { value, direction } = self.window.order.first()?;
        let sort_by = SortBy { column: value.name.clone(), descending: direction.descending };
        (self.ranges.partitioning.sort_keys == 1 && has_radix_sort(&value.data_type)).then_some(sort_by)
    }

    /// Shuffles rows by key and range into a fixed number of partitions. AQE would otherwise merge the ranges again by
    /// their bytes, though a window's cost is in its rows.
    fn shuffled(&mut self, mut rows: Select, range: &str) -> Select {
        let mut by = self.window.key_names().into_iter().chain([range.into()]).map(column).collect();
        if self.slot.is_some() {
            let (ranged, slot) = (self.draft.step("without_slots", rows), self.draft.names.fresh("slot"));
            rows = Select::from(&ranged)
                .adding([Item::named(self.ranges.partitioning.slot_of(range, self.partitions), &slot)]);
            (by, self.slot) = (vec![column(&slot)], Some(slot));
        }
        rows.spread(Some(Spread::Repartition { partitions: self.partitions, by }))
    }

    /// The window's `ORDER BY`. A window that has no `ORDER BY` takes its rows range by range.
    fn written_order(&self) -> Vec<(Expression, Direction)> {
        self.written_order_then(&[])
    }

    /// The window's `ORDER BY`, followed by each column of `tie_breakers` that the order does not already have.
    fn written_order_then(&self, tie_breakers: &[String]) -> Vec<(Expression, Direction)> {
        let written = self.window.order.iter().map(|SortColumn { value, direction }| (&value.name, *direction));
        let by_range = self.window.order.is_empty().then_some(&self.ranges.partitioning.column);
        let added = by_range.into_iter().chain(tie_breakers).map(|name| (name, ASCENDING));
        written.chain(added).unique_by(|(name, _)| *name).map(|(name, direction)| (column(name), direction)).collect()
    }

    /// Adds the steps that compute functions over each range's own rows. `positioned` is the written order followed by
    /// the row's position, which only the steps after the first can sort by.
    fn within_ranges(&mut self, placed: &str, positioned: &[(Expression, Direction)]) -> String {
        let by_values = self.written_order_then(&self.window.tie_breakers);
        let mut rows = placed.to_owned();
        for functions in in_steps(&self.local) {
            let total = if functions[0].0.order == WindowOrder::Total { &by_values } else { positioned };
            let items = functions
                .iter()
                .map(|function| self.item(function, &self.ranges.partitioning.column, total))
                .collect_vec();
            rows = self.draft.step("within_ranges", Select::from(&rows).adding(items));
        }
        rows
    }

    fn item(
        &self,
        (WindowExpression { call, order, frame, .. }, name): &(WindowExpression, String),
        range: &str,
        total: &[(Expression, Direction)],
    ) -> Item {
        let is_reversed = matches!(order, WindowOrder::TotalReversed | WindowOrder::WrittenReversed);
        let is_total = matches!(order, WindowOrder::Total | WindowOrder::TotalReversed);
        let directed = |(key, direction): (Expression, Direction)| {
            let (descending, nulls_first) = (direction.descending != is_reversed, direction.nulls_first != is_reversed);
            (key, Direction { descending, nulls_first })
        };
        let keys = if is_total { total.to_vec() } else { self.written_order() };
        let partition = self.window.key_names().into_iter().chain(self.slot.clone()).chain([range.into()]);
        let (partition_by, order_by) = (partition.map(column).collect(), keys.into_iter().map(directed).collect());
        Item::named(call.clone().over(partition_by, order_by, frame.clone()), name)
    }

    /// An expression for the furthest range on one side that a row is sent to.
    fn furthest_target(&mut self, toward: Toward) -> Expression {
        let (ranges, replications) =
            (self.ranges, self.window.replications().into_iter().filter(|replication| replication.toward() == toward));
        let replications = replications.collect_vec();
        let (range, ids) = (column(&ranges.partitioning.column), ranges.partitioning.ids());
        let at_an_end = replications.iter().filter_map(|replication| self.is_at_its_end(replication)).collect_vec();
        let within = replications.iter().filter_map(Replication::distance).max();
        let within = within.map(|distance| ranges.furthest_within(distance, toward, self.draft.dialect));
        let outermost = if toward == Toward::Earlier { ids.start } else { ids.end - 1 };
        let is_uncut = range.clone().equals(UNCUT);
        match (at_an_end.is_empty(), within) {
            (true, None) => range,
            (true, Some(within)) => if_else(is_uncut, range, within),
            (false, within) => {
                case([(is_uncut, range.clone()), (any(at_an_end), outermost.into())], within.unwrap_or(range))
            }
        }
    }

    fn is_at_its_end(&mut self, replication: &Replication) -> Option<Expression> {
        let Replication::Rows { end, count, not_null, .. } = replication else { return None };
        let (place, counted) = match not_null {
            None => (self.position(), count_rows()),
            Some(value) => {
                let counted = call("count", [column(value)]);
                (self.local(counted.clone(), WindowOrder::Total, WindowFrame::RowsUpTo(0)), counted)
            }
        };
        let is_near = match end {
            End::First => place.at_most(*count),
            End::Last => {
                place.greater_than(self.local(counted, WindowOrder::Total, WindowFrame::WholePartition) - *count)
            }
        };
        Some(all(not_null.iter().map(|value| column(value).is_not_null()).chain([is_near])))
    }
}

fn has_radix_sort(data_type: &DataType) -> bool {
    match data_type {
        DataType::Decimal(precision, _) => *precision <= 18,
        other => other.is_numeric() || other.is_temporal(),
    }
}
