//! The state that passes between ranges: each range's summary, and the rows at its edges.

use itertools::Itertools;
use unskew_model::JoinType;
use unskew_sql::expr::Direction;

use super::SortColumn;
use super::functions::Function;
use crate::recipe::{Draft, Item, Select};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    /// Up to this row.
    Rows,
    /// Up to this row's last tie.
    Range,
    Whole,
}

const WHOLE: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";

/// Expressions with the names of their columns. Asking twice for one gives the same column.
#[derive(Default)]
struct Columns(Vec<(String, String)>);

impl Columns {
    fn get(&mut self, draft: &mut Draft, expression: String, wish: &str) -> String {
        if let Some((_, name)) = self.0.iter().find(|(known, _)| *known == expression) {
            return name.clone();
        }
        let name = draft.names.fresh(wish);
        self.0.push((expression, name.clone()));
        name
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        self.0.iter().map(|(expression, name)| Item::named(expression, name))
    }
}

/// The rows that `lag` or `lead` reaches in a neighbouring range.
struct Edge {
    offset: i64,
    position: String,
    values: Columns,
}

pub(super) struct Carry<'a, 'b> {
    draft: &'a mut Draft<'b>,
    keys: Vec<String>,
    range: String,
    order: Vec<SortColumn>,
    /// How many of `order` the user wrote. The rest break ties by the shifted values, so that both readings of a
    /// range see the same values at its edge.
    written: usize,
    local: Columns,
    summary: Columns,
    carried: Columns,
    edges: Vec<Edge>,
}

impl<'a, 'b> Carry<'a, 'b> {
    pub fn new(
        draft: &'a mut Draft<'b>,
        keys: Vec<String>,
        range: String,
        order: &[SortColumn],
        functions: &[Function],
    ) -> Self {
        let written = order.iter().cloned().unique_by(|key| key.value.name.clone());
        let direction = Direction { descending: false, nulls_first: true };
        let ties = functions.iter().filter_map(|function| match function {
            Function::Shift { value, .. } => Some(SortColumn { value: value.clone(), direction }),
            _ => None,
        });
        let order = written.clone().chain(ties).unique_by(|key| key.value.name.clone()).collect();
        let [local, summary, carried] = Default::default();
        Self { draft, keys, range, order, written: written.count(), local, summary, carried, edges: Vec::new() }
    }

    fn within_range(&self, sort_keys: usize, reversed: bool) -> String {
        let key = |SortColumn { value, direction }: &SortColumn| {
            let (descending, nulls_first) = (direction.descending != reversed, direction.nulls_first != reversed);
            format!("{} {}", value.name, Direction { descending, nulls_first })
        };
        let order = self.order[..sort_keys].iter().map(key).join(", ");
        let partition = self.keys.iter().chain([&self.range]).join(", ");
        if order.is_empty() {
            format!("PARTITION BY {partition}")
        } else {
            format!("PARTITION BY {partition} ORDER BY {order}")
        }
    }

    /// A function computed within each range.
    pub fn local(&mut self, function: &str, arguments: &str, frame: Frame) -> String {
        let is_aggregate = matches!(function, "count" | "sum" | "min" | "max");
        let over = match frame {
            Frame::Rows if is_aggregate => format!(
                "{} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
                self.within_range(self.order.len(), false)
            ),
            Frame::Rows => self.within_range(self.order.len(), false),
            Frame::Range => self.within_range(self.written, false),
            Frame::Whole => format!("{} {WHOLE}", self.within_range(self.written, false)),
        };
        self.local.get(self.draft, format!("{function}({arguments}) OVER ({over})"), &format!("local_{function}"))
    }

    /// An aggregate of the earlier ranges, or of all of them. NULL for keys that are not hot.
    fn carried(&mut self, function: &str, arguments: &str, frame: Frame) -> String {
        let of_range = self.summary.get(self.draft, format!("{function}({arguments})"), &format!("range_{function}"));
        let merge = if function == "count" { "sum" } else { function };
        let partition =
            if self.keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", self.keys.join(", ")) };
        let (rows, role) = if frame == Frame::Whole {
            (WHOLE, "total")
        } else {
            // Ranges never tie, so ROWS would do, but a later rewrite would take that frame for a source of chance.
            ("RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING", "earlier")
        };
        let expression = format!("{merge}({of_range}) OVER ({partition}ORDER BY {} {rows})", self.range);
        self.carried.get(self.draft, expression, &format!("{role}_{function}"))
    }

    /// The aggregate within the row's range, and that of the other ranges in its frame.
    pub fn aggregate(&mut self, function: &str, arguments: &str, frame: Frame) -> (String, String) {
        (self.local(function, arguments, frame), self.carried(function, arguments, frame))
    }

    pub fn row_number(&mut self) -> String {
        self.local("row_number", "", Frame::Rows)
    }

    pub fn earlier_rows(&mut self) -> String {
        self.carried("count", "*", Frame::Rows)
    }

    /// A struct, because `count(DISTINCT ..)` would skip NULL sort keys.
    pub fn earlier_peer_groups(&mut self) -> String {
        let columns = self.order[..self.written].iter().map(|key| &key.value.name).join(", ");
        self.carried("count", &format!("DISTINCT struct({columns})"), Frame::Rows)
    }

    /// The value `offset` rows away. A row in another range is within `offset` of that range's edge, so it is among the
    /// edge rows; if the position is not among them, the local result is right.
    pub fn shifted(&mut self, value: &str, offset: i64, default: Option<&str>) -> String {
        let name = if offset < 0 { "lag" } else { "lead" };
        let default = default.map_or(String::new(), |default| format!(", {default}"));
        let local = self.local(name, &format!("{value}, {}{default}", offset.abs()), Frame::Rows);
        if offset == 0 {
            return local;
        }
        let at = self.edges.iter().position(|edge| edge.offset == offset).unwrap_or_else(|| {
            self.edges.push(Edge {
                offset,
                position: self.draft.names.fresh("edge_position"),
                values: Columns::default(),
            });
            self.edges.len() - 1
        });
        let reached = self.edges[at].values.get(self.draft, value.into(), "edge_value");
        format!("CASE WHEN {} IS NULL THEN {local} ELSE {reached} END", self.edges[at].position)
    }

    /// The keys under new names, for the right side of a join, and the condition that matches them.
    fn renamed_keys(&mut self, with_range: bool) -> (Vec<Item>, Vec<String>) {
        let keys = self.keys.iter().map(|key| (key, "<=>")).chain(with_range.then_some((&self.range, "=")));
        let rename = |(key, equals): (&String, &str)| {
            let name = self.draft.names.fresh(&format!("carried_{key}"));
            (Item::named(key, &name), format!("{key} {equals} {name}"))
        };
        keys.map(rename).unzip()
    }

    /// The rows of `placed`, with every column that was asked for.
    pub fn join(mut self, placed: &str, hot_rows: Select) -> Select {
        let edges = std::mem::take(&mut self.edges);
        let numbered = (!edges.is_empty()).then(|| {
            let size = self.summary.get(self.draft, "count(*)".into(), "range_count");
            let size = self.carried.get(self.draft, size, "range_size");
            (self.row_number(), format!("coalesce({}, 0)", self.earlier_rows()), size)
        });
        let local = self.draft.step("within_ranges", Select::from(placed).adding(self.local.items()));
        if self.carried.0.is_empty() {
            return Select::from(&local);
        }
        let by_range = hot_rows.clone().group_by(self.keys.iter().chain([&self.range]).cloned());
        let summary = self.draft.step("range_totals", by_range.items(self.summary.items()));
        let (keys, same_range) = self.renamed_keys(true);
        let carried =
            self.draft.step("carried", Select::from(&summary).items(keys.into_iter().chain(self.carried.items())));
        let with_carried = |rows: &str, join_type| {
            Select::from(rows).join(join_type, &carried, same_range.join(" AND ")).broadcast(&carried)
        };
        let mut joined = with_carried(&local, JoinType::Left);

        let Some((row_number, earlier, size)) = numbered else { return joined };
        for edge in edges {
            let depth = self.draft.names.fresh("depth");
            let from_edge = format!("row_number() OVER ({})", self.within_range(self.order.len(), edge.offset < 0));
            let rows = self.draft.step("from_edge", hot_rows.clone().adding([Item::named(from_edge, &depth)]));
            let position = if edge.offset < 0 {
                format!("{earlier} + {size} + 1 - {depth}")
            } else {
                format!("{earlier} + {depth}")
            };
            let (keys, mut on) = self.renamed_keys(false);
            let items = keys.into_iter().chain([Item::named(position, &edge.position)]).chain(edge.values.items());
            let near = with_carried(&rows, JoinType::Inner).filter(format!("{depth} <= {}", edge.offset.abs()));
            let near = self.draft.step("edge_rows", near.items(items));
            on.push(format!("{earlier} + {row_number} + ({}) = {}", edge.offset, edge.position));
            joined = joined.join(JoinType::Left, &near, on.join(" AND ")).broadcast(&near);
        }
        joined
    }
}
