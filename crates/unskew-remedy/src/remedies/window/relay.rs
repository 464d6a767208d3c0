//! The two stages of a window in ranges: what a range computes alone, and what it computes with its visitors.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::expr::Direction;

use super::frames::{Part, rows_up_to};
use super::ranges::{Cut, Ranges, UNCUT};
use super::table::Table;
use super::visits::{End, Toward, Visit};
use super::{Prepared, Rounds, SortColumn};
use crate::recipe::{Draft, Item, Select, SortBy, Spread};

pub const WHOLE: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";

/// In this order, each needs no new sort after the one before, but where it is the first to be reversed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Order {
    /// With ties broken, and the same way in every range that sees them.
    Total,
    Written,
    TotalReversed,
    WrittenReversed,
}

/// What an aggregate adds up, as SQL.
pub enum Argument {
    Stored(String),
    /// It reads other functions' results. Each row counts in only one of the two.
    OfResults {
        /// For the total that a range sends to the others.
        carried: String,
        /// For a range's rows and its visitors.
        at_host: String,
    },
}

#[derive(PartialEq, Eq)]
struct Windowed {
    call: String,
    order: Order,
    frame: String,
    /// It needs a step after that of the functions which it reads.
    reads_results: bool,
}

/// Window functions, each with the column that is to hold it.
type Columns = Vec<(Windowed, String)>;

pub(super) struct Relay<'a, 'b> {
    draft: &'a mut Draft<'b>,
    window: &'a Prepared,
    ranges: &'a Ranges,
    partitions: usize,
    /// The column with the range that a row is sent to: its own, or one that it visits.
    host: String,
    local: Columns,
    with_visitors: Columns,
    /// The column that the rows were last shuffled by, where that is not their range.
    slot: Option<String>,
    /// Set where the totals are looked up, and no row visits.
    table: Option<Table>,
}

impl Argument {
    /// For `count(*)`.
    pub fn rows() -> Self {
        Self::Stored("*".into())
    }

    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Stored(value) => Self::Stored(change(value)),
            Self::OfResults { carried, at_host } => {
                Self::OfResults { carried: change(carried), at_host: change(at_host) }
            }
        }
    }
}

impl Windowed {
    fn new(call: &str, order: Order, frame: &str) -> Self {
        Self { call: call.into(), order, frame: frame.into(), reads_results: false }
    }

    fn of_results(call: &str, order: Order, frame: &str) -> Self {
        Self { reads_results: true, ..Self::new(call, order, frame) }
    }

    /// Asking twice for one function gives the same column.
    fn column(self, known: &mut Columns, draft: &mut Draft, role: &str) -> String {
        if let Some((_, name)) = known.iter().find(|(own, _)| *own == self) {
            return name.clone();
        }
        let name = draft.names.fresh(&format!("{role}_{}", self.call.split('(').next().unwrap_or(&self.call)));
        known.push((self, name.clone()));
        name
    }
}

/// The functions of each step, in the order of the steps.
fn in_steps(columns: &Columns) -> Vec<Vec<&(Windowed, String)>> {
    let by_step = columns.iter().into_group_map_by(|(function, _)| (function.order, function.reads_results));
    by_step.into_iter().sorted_by_key(|(step, _)| *step).map(|(_, functions)| functions).collect()
}

impl<'a, 'b> Relay<'a, 'b> {
    pub fn new(
        draft: &'a mut Draft<'b>,
        window: &'a Prepared,
        ranges: &'a Ranges,
        partitions: usize,
        table: Option<Table>,
    ) -> Self {
        let host = draft.names.fresh(window.range_names[1]);
        Self {
            draft,
            window,
            ranges,
            partitions,
            host,
            local: Vec::new(),
            with_visitors: Vec::new(),
            slot: ranges.cut.slot.clone(),
            table,
        }
    }

    /// A function of a range's own rows.
    pub fn local(&mut self, call: &str, order: Order, frame: &str) -> String {
        let role = if frame == WHOLE { "range" } else { "local" };
        Windowed::new(call, order, frame).column(&mut self.local, self.draft, role)
    }

    /// A function of a range's rows and its visitors.
    pub fn with_visitors(&mut self, call: &str, order: Order, frame: &str) -> String {
        Windowed::new(call, order, frame).column(&mut self.with_visitors, self.draft, "relayed")
    }

    /// The columns with a row's own range, and with the one that it is sent to.
    pub fn range_and_host(&self) -> (&str, &str) {
        (&self.ranges.cut.column, &self.host)
    }

    /// A row's place in its range, from 1.
    pub fn position(&mut self) -> String {
        self.local("row_number()", Order::Total, "")
    }

    pub fn size(&mut self) -> String {
        self.local("count(*)", Order::Total, WHOLE)
    }

    /// An aggregate of a column at the last row of each range that a frame holds whole. NULL if it holds none.
    pub fn carried(&mut self, function: &str, total: &str, part: Part) -> String {
        let of_range = self.local.iter().find(|(_, name)| name == total);
        if let Some((table, (of_range, _))) = self.table.as_mut().zip(of_range) {
            let carried = table.column(function, &of_range.call, part, self.draft);
            let is_uncut = format!("{} = {UNCUT}", self.ranges.cut.column);
            return if part == Part::Whole { format!("IF({is_uncut}, {total}, {carried})") } else { carried };
        }
        let call = self.over_totals(function, total, part);
        self.with_visitors(&call, Order::Total, WHOLE)
    }

    fn over_totals(&mut self, function: &str, total: &str, part: Part) -> String {
        let mut is_counted = format!("{} = {}", self.position(), self.size());
        if part != Part::Whole {
            let side = if part.is_mirrored() { ">" } else { "<" };
            is_counted += &format!(" AND {} {side} {}", self.ranges.cut.column, self.host);
        }
        format!("{function}(CASE WHEN {is_counted} THEN {total} END)")
    }

    /// The aggregate over the frame's rows in the row's own range, and over the ranges that it holds whole.
    pub fn aggregate(&mut self, function: &str, argument: &Argument, part: Part) -> (String, String) {
        let (order, frame) = match part {
            Part::UpToRow => (Order::Total, rows_up_to(0)),
            Part::BeforeRow => (Order::Total, rows_up_to(-1)),
            Part::UpToPeers => (Order::Written, String::new()),
            Part::Whole => (Order::Total, WHOLE.into()),
            Part::FromRow => (Order::TotalReversed, rows_up_to(0)),
            Part::AfterRow => (Order::TotalReversed, rows_up_to(-1)),
            Part::FromPeers => (Order::WrittenReversed, String::new()),
        };
        let call = |value: &String| format!("{function}({value})");
        let of_totals = if function == "count" { "sum" } else { function };
        match argument {
            Argument::Stored(value) => {
                let (local, total) =
                    (self.local(&call(value), order, &frame), self.local(&call(value), Order::Total, WHOLE));
                (local, self.carried(of_totals, &total, part))
            }
            Argument::OfResults { carried, at_host } => {
                let total = Windowed::of_results(&call(carried), Order::Total, WHOLE);
                let total = total.column(&mut self.local, self.draft, "range");
                // The earlier ranges' totals come ahead of all its own rows, so one pass over this frame adds up both.
                let calls = [call(at_host), self.over_totals(of_totals, &total, part)];
                let running = calls.map(|call| Windowed::of_results(&call, order, &frame));
                running.map(|own| own.column(&mut self.with_visitors, self.draft, "running")).into()
            }
        }
    }

    /// Returns each range's own rows with every column that was asked for, their cut, and its shuffles.
    pub fn steps(mut self, rows: &str, is_placed: bool) -> (Select, Cut, Rounds) {
        let [first, last] = [Toward::Earlier, Toward::Later].map(|toward| self.furthest_host(toward));
        let unplaced = rows;
        let (mut rows, range, host) = (rows.to_owned(), self.ranges.cut.column.clone(), self.host.clone());
        let mut order = self.written_order();
        let has_local = !self.local.is_empty();
        let mut presort = self.presort().filter(|_| !is_placed);
        let reads_results = self.local.iter().any(|(function, _)| function.reads_results);
        let rounds = Rounds { is_placed, has_local, is_presorted: presort.is_some(), reads_results };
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
            return (with_totals, self.cut(&range), rounds);
        }
        let hosts = Item::named(format!("explode(sequence({first}, {last}))"), &host);
        let sent = self.shuffled(Select::from(&rows).adding([hosts]), &host).sort_by(presort);
        rows = self.draft.step("sent", sent);
        for functions in in_steps(&self.with_visitors) {
            let items = functions.iter().map(|function| self.item(function, &host, &order)).collect_vec();
            rows = self.draft.step("with_visitors", Select::from(&rows).adding(items));
        }
        let own_rows = Select::from(&rows).filter(format!("{range} = {host}"));
        (own_rows, self.cut(&host), rounds)
    }

    fn cut(&self, column: &str) -> Cut {
        let mut cut = self.ranges.cut.renamed(column);
        cut.slot.clone_from(&self.slot);
        cut
    }

    /// Spark sorts by one number with a radix sort. A window's own sort starts with the key, which ties in every hot
    /// row, so it compares whole rows. It finds them nearly in order after this one, and both together take less.
    fn presort(&self) -> Option<SortBy> {
        let SortColumn { value, direction } = self.window.order.first()?;
        let sort_by = SortBy { column: value.name.clone(), descending: direction.descending };
        (self.ranges.cut.sort_keys == 1 && has_radix_sort(&value.data_type)).then_some(sort_by)
    }

    /// A fixed count, or AQE would merge the ranges again by their bytes, though a window's cost is in its rows.
    fn shuffled(&mut self, mut rows: Select, range: &str) -> Select {
        let mut by = self.window.key_names().into_iter().chain([range.into()]).collect();
        if self.slot.is_some() {
            let (ranged, slot) = (self.draft.step("without_slots", rows), self.draft.names.fresh("slot"));
            rows = Select::from(&ranged).adding([Item::named(self.ranges.cut.slot_of(range, self.partitions), &slot)]);
            (by, self.slot) = (vec![slot.clone()], Some(slot));
        }
        rows.spread(Some(Spread::Repartition { partitions: self.partitions, by }))
    }

    /// Without an order of its own, a window takes its rows range by range.
    fn written_order(&self) -> Vec<(String, Direction)> {
        let written = self.window.order.iter().map(|SortColumn { value, direction }| (value.name.clone(), *direction));
        let by_range = self.window.order.is_empty().then(|| (self.ranges.cut.column.clone(), ASCENDING));
        written.chain(by_range).unique_by(|(name, _)| name.clone()).collect()
    }

    /// `positioned` is the written order and then the position, which only a later step can sort by.
    fn within_ranges(&mut self, placed: &str, positioned: &[(String, Direction)]) -> String {
        let ties = self.window.tie_breakers.iter().map(|name| (name.clone(), ASCENDING));
        let by_values = self.written_order().into_iter().chain(ties).unique_by(|(name, _)| name.clone()).collect_vec();
        let mut rows = placed.to_owned();
        for functions in in_steps(&self.local) {
            let total = if functions[0].0.order == Order::Total { &by_values } else { positioned };
            let items =
                functions.iter().map(|function| self.item(function, &self.ranges.cut.column, total)).collect_vec();
            rows = self.draft.step("within_ranges", Select::from(&rows).adding(items));
        }
        rows
    }

    fn item(
        &self,
        (Windowed { call, order, frame, .. }, name): &(Windowed, String),
        range: &str,
        total: &[(String, Direction)],
    ) -> Item {
        let is_reversed = matches!(order, Order::TotalReversed | Order::WrittenReversed);
        let is_total = matches!(order, Order::Total | Order::TotalReversed);
        let key = |(name, direction): &(String, Direction)| {
            let (descending, nulls_first) = (direction.descending != is_reversed, direction.nulls_first != is_reversed);
            match (Direction { descending, nulls_first }) {
                ASCENDING => name.clone(),
                direction => format!("{name} {direction}"),
            }
        };
        let keys = if is_total { total.to_vec() } else { self.written_order() };
        let partition = self.window.key_names().into_iter().chain(self.slot.clone()).chain([range.into()]).join(", ");
        let window = format!("PARTITION BY {partition} ORDER BY {} {frame}", keys.iter().map(key).join(", "));
        Item::named(format!("{call} OVER ({})", window.trim_end()), name)
    }

    /// An expression for the furthest range on one side that a row is sent to.
    fn furthest_host(&mut self, toward: Toward) -> String {
        let (ranges, visits) = (self.ranges, self.window.visits().into_iter().filter(|own| own.toward() == toward));
        let visits = visits.collect_vec();
        let (range, ids) = (&ranges.cut.column, ranges.cut.ids());
        let at_an_end = visits.iter().filter_map(|visit| self.is_at_its_end(visit)).join(" OR ");
        let within = visits.iter().filter_map(Visit::distance).max();
        let within = within.map(|distance| ranges.furthest_within(distance, toward, self.draft.dialect));
        let outermost = if toward == Toward::Earlier { ids.start } else { ids.end - 1 };
        match (at_an_end.is_empty(), within) {
            (true, None) => range.clone(),
            (true, Some(within)) => format!("IF({range} = {UNCUT}, {range}, {within})"),
            (false, within) => format!(
                "CASE WHEN {range} = {UNCUT} THEN {range} WHEN {at_an_end} THEN {outermost} ELSE {} END",
                within.as_ref().unwrap_or(range)
            ),
        }
    }

    fn is_at_its_end(&mut self, visit: &Visit) -> Option<String> {
        let Visit::Rows { end, count, not_null, .. } = visit else { return None };
        let (place, counted) = match not_null {
            None => (self.position(), "count(*)".into()),
            Some(value) => {
                let counted = format!("count({value})");
                (self.local(&counted, Order::Total, &rows_up_to(0)), counted)
            }
        };
        let is_near = match end {
            End::First => format!("{place} <= {count}"),
            End::Last => format!("{place} > {} - {count}", self.local(&counted, Order::Total, WHOLE)),
        };
        Some(not_null.as_ref().map_or(is_near.clone(), |value| format!("{value} IS NOT NULL AND {is_near}")))
    }
}

const ASCENDING: Direction = Direction { descending: false, nulls_first: true };

fn has_radix_sort(data_type: &DataType) -> bool {
    match data_type {
        DataType::Decimal(precision, _) => *precision <= 18,
        other => other.is_numeric() || other.is_temporal(),
    }
}
