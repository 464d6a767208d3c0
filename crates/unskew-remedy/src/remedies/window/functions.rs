//! The window functions that can be computed in ranges, and the rows that each needs of the other ranges.

use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::functions::Kind;

use super::frames::{Extent, MAX_OFFSET, Part, rows_up_to};
use super::later::OfResults;
use super::relay::{Argument, Order, Relay};
use super::totals::{Rank, Total};
use super::visits::{End, Toward, Visit};
use super::{SortColumn, Value};
use crate::operator::Call;
use crate::{Decline, Result};

/// Gives the column that holds an argument.
type Columns<'a> = &'a mut dyn FnMut(&Expr) -> Value;

pub(super) enum Function {
    Rank(Rank),
    /// Without a value, it counts rows.
    Total(Total, Option<Value>, Part),
    Visited(Visited),
    OfResults(OfResults),
}

/// A call that Spark runs as it is, over a range and its visitors.
#[derive(Clone)]
pub(super) struct Visited {
    pub call: String,
    /// Empty for the default.
    pub frame: String,
    order: Order,
    visits: Vec<Visit>,
    /// The arguments that are columns.
    pub values: Vec<Value>,
    depends_on_ties: bool,
    /// Set if it reads no later row, and at most this many earlier ones.
    pub rows_back: Option<u64>,
}

/// The row of its frame that `first`, `last` or `nth_value` returns.
struct Pick {
    end: End,
    nth: i64,
    not_null: Option<String>,
}

impl Function {
    pub fn of(call: &Call, order: &[SortColumn], column: Columns) -> Result<Self> {
        let (name, arguments) = (call.name(), call.call.arguments());
        let Some(written) = call.call.as_call().filter(|own| !own.is_distinct && !own.has_other_syntax) else {
            return Err(Decline::NoRanges(format!("{name} in this form")));
        };
        let extent = || Extent::of(call.frame.as_ref(), order.first().map(|key| &key.value.data_type));
        if let Some(rank) = Rank::of(name, arguments).filter(|_| !order.is_empty()) {
            return Ok(Self::Rank(rank));
        }
        let visited = match (name, arguments) {
            ("lag" | "lead", [_, rest @ ..]) if !order.is_empty() => {
                let ahead = offset(name, rest.first())? * if name == "lag" { -1 } else { 1 };
                let mut visited = Visited::new(&call.call, column);
                let not_null = visited.skipped_when_null(written.ignores_nulls);
                visited.rows_back = (ahead <= 0 && not_null.is_none()).then_some(ahead.unsigned_abs());
                visited.visits.extend(Visit::to_look(ahead, not_null));
                visited
            }
            ("first" | "first_value" | "last" | "last_value" | "nth_value", [_, ..]) if !written.has_filter => {
                Visited::picking(&call.call, &extent()?, column)?
            }
            _ if written.is(Kind::Aggregate) => match extent()? {
                bounded @ Extent { first: Some(_), last: Some(_), .. } => Visited {
                    depends_on_ties: bounded.splits_ties(),
                    ..Visited::new(&call.call, column).over(&bounded)
                },
                unbounded => {
                    let part = unbounded.part();
                    let part = part.ok_or_else(|| Decline::NoRanges(format!("{name} over {}", unbounded.text)))?;
                    return Ok(Self::Total(Total::of(call)?, arguments.first().map(column), part));
                }
            },
            _ => return Err(Decline::NoRanges(name.into())),
        };
        Ok(Self::Visited(visited))
    }

    pub fn visits(&self) -> Vec<Visit> {
        let sides: &[Toward] = match self {
            Self::Visited(visited) => return visited.visits.clone(),
            Self::OfResults(later) => return later.visits(),
            Self::Rank(rank) if rank.needs_all_rows() => &[Toward::Earlier, Toward::Later],
            Self::Total(.., Part::Whole) => &[Toward::Earlier, Toward::Later],
            Self::Total(.., part) if part.is_mirrored() => &[Toward::Earlier],
            _ => &[Toward::Later],
        };
        sides.iter().map(|toward| Visit::of_totals(*toward)).collect()
    }

    /// The columns whose order among tied rows decides what other ranges are sent.
    pub fn tie_breakers(&self) -> &[Value] {
        match self {
            Self::Visited(visited) => &visited.values,
            Self::OfResults(later) => &later.values,
            Self::Rank(_) | Self::Total(..) => &[],
        }
    }

    /// Whether an aggregate of each range is all that it needs of the others.
    pub fn needs_only_totals(&self) -> bool {
        matches!(self, Self::Total(..)) || matches!(self, Self::Rank(rank) if !matches!(rank, Rank::Dense))
    }

    pub fn adds_floats(&self) -> bool {
        matches!(self, Self::Total(total, ..) | Self::OfResults(OfResults { total, .. }) if total.adds_floats())
    }

    pub fn depends_on_ties(&self) -> bool {
        match self {
            Self::Rank(rank) => matches!(rank, Rank::RowNumber | Rank::Tile(_)),
            Self::Total(.., part) | Self::OfResults(OfResults { part, .. }) => {
                !matches!(part, Part::UpToPeers | Part::Whole | Part::FromPeers)
            }
            Self::Visited(visited) => visited.depends_on_ties,
        }
    }

    /// The function's result, from the columns that it asks `relay` for.
    pub fn across_ranges(&self, relay: &mut Relay) -> String {
        match self {
            Self::Rank(rank) => rank.across_ranges(relay),
            Self::Total(total, value, part) => {
                let argument = value.as_ref().map_or_else(Argument::rows, |value| Argument::Stored(value.name.clone()));
                total.across_ranges(relay, &argument, *part)
            }
            Self::OfResults(later) => later.across_ranges(relay),
            Self::Visited(visited) => relay.with_visitors(&visited.call, visited.order, &visited.frame),
        }
    }
}

fn offset(function: &str, written: Option<&Expr>) -> Result<i64> {
    let offset = written.map_or(Some(1), Expr::as_integer).filter(|rows| (-MAX_OFFSET..=MAX_OFFSET).contains(rows));
    offset.ok_or_else(|| Decline::Offset(function.into()))
}

impl Visited {
    fn new(call: &Expr, column: Columns) -> Self {
        let (mut call, mut values) = (call.clone(), Vec::new());
        for (at, operand) in call.operands.iter_mut().enumerate() {
            // Spark wants a constant for an offset or a fraction.
            if at == 0 || operand.columns().next().is_some() || operand.is_volatile() {
                let value = column(operand);
                *operand = value.read();
                values.push(value);
            }
        }
        let (frame, visits) = Default::default();
        Self {
            call: call.to_string(),
            frame,
            order: Order::Total,
            visits,
            values,
            depends_on_ties: true,
            rows_back: None,
        }
    }

    fn over(self, extent: &Extent) -> Self {
        let (order, frame) = match extent.part() {
            Some(Part::Whole) => (Order::Total, super::relay::WHOLE.into()),
            _ => (if extent.counts_rows { Order::Total } else { Order::Written }, extent.text.clone()),
        };
        let rows_back = match (extent.counts_rows, extent.first, extent.last) {
            (true, Some(first @ ..=0), Some(last @ ..=0)) => Some(first.min(last).unsigned_abs()),
            _ => None,
        };
        Self { order, frame, visits: Visit::for_bounded_ends(extent), rows_back, ..self }
    }

    fn skipped_when_null(&self, ignores_nulls: bool) -> Option<String> {
        self.values.first().filter(|_| ignores_nulls).map(|value| value.name.clone())
    }

    fn picking(call: &Expr, extent: &Extent, column: Columns) -> Result<Self> {
        let mut visited = Self::new(call, column).over(extent);
        let pick = Pick::of(call, &visited)?;
        if extent.first.is_some() && extent.last.is_some() {
            return Ok(visited);
        }
        if !extent.counts_rows && extent.part().is_none() {
            return Err(Decline::NoRanges(format!("the frame {}", extent.text)));
        }
        // A frame that stops short of the row leaves out as many of the nearest rows.
        let gap = extent.first.or(extent.last).map_or(0, i64::abs);
        let nearest_first = [(extent.first, Toward::Later, End::Last), (extent.last, Toward::Earlier, End::First)];
        for (_, toward, nearest) in nearest_first.into_iter().filter(|(end, ..)| end.is_none()) {
            let count = (pick.nth + if pick.end == nearest { gap } else { 0 }) as u64;
            visited.visits.push(Visit::Rows { end: pick.end, count, not_null: pick.not_null.clone(), toward });
        }
        if let (true, Some(first), 1) = (extent.counts_rows, extent.first, pick.nth) {
            let opposite = if pick.end == End::First { "last" } else { "first" };
            visited.call = format!("{opposite}({}, {})", visited.values[0].name, pick.not_null.is_some());
            (visited.order, visited.frame) = (Order::TotalReversed, rows_up_to(-first));
        }
        Ok(visited)
    }
}

impl Pick {
    fn of(call: &Expr, visited: &Visited) -> Result<Self> {
        let (name, mut ignores_nulls) = call.as_call().map_or(("", false), |own| (&*own.name, own.ignores_nulls));
        let nth = match (name, call.arguments()) {
            ("nth_value", [_, nth]) => offset(name, Some(nth))?.max(1),
            (_, [_]) => 1,
            (_, [_, flag]) if flag.data_type == DataType::Boolean && flag.as_literal().is_some() => {
                ignores_nulls |= flag.as_literal() == Some("true");
                1
            }
            _ => return Err(Decline::NoRanges(format!("{name} in this form"))),
        };
        let end = if name.starts_with("last") { End::Last } else { End::First };
        Ok(Self { end, nth, not_null: visited.skipped_when_null(ignores_nulls) })
    }
}
