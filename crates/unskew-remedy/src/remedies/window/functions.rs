//! The window functions that can be computed in ranges, and the rows that each needs of the other ranges.

use unskew_model::DataType;
use unskew_sql::Expr;
use unskew_sql::functions::Kind;

use super::chained::ChainedTotal;
use super::frames::{FrameExtent, FrameKind, MAX_OFFSET};
use super::replication::{End, Replication, Toward};
use super::totals::{Rank, Total};
use super::two_stage::{Argument, TwoStageWindow, WindowOrder};
use super::{SortColumn, TypedColumn};
use crate::expression::{self, Expression, WindowFrame};
use crate::operator::OperatorCall;
use crate::{Decline, Result};

/// A callback that returns the column which holds an argument, computing the argument ahead of the window if need be.
type ColumnLookup<'a> = &'a mut dyn FnMut(&Expr) -> TypedColumn;

pub(super) enum WindowFunction {
    Rank(Rank),
    /// A running or whole-partition aggregate, with its argument and its frame. Without an argument, it counts rows.
    Total(Total, Option<TypedColumn>, FrameKind),
    DirectCall(DirectCall),
    ChainedTotal(ChainedTotal),
}

/// A call that Spark computes directly, over a range's own rows and the replicas that the range receives.
#[derive(Clone)]
pub(super) struct DirectCall {
    pub call: Expression,
    pub frame: WindowFrame,
    order: WindowOrder,
    replications: Vec<Replication>,
    /// The arguments that are columns.
    pub values: Vec<TypedColumn>,
    depends_on_ties: bool,
    /// The most rows that the call looks back. `None` if the call reads later rows, or has no fixed limit.
    pub rows_back: Option<u64>,
}

/// The row of its frame that `first`, `last` or `nth_value` returns.
struct PickedRow {
    end: End,
    nth: i64,
    not_null: Option<String>,
}

impl WindowFunction {
    pub fn of(call: &OperatorCall, order: &[SortColumn], column: ColumnLookup) -> Result<Self> {
        let (name, arguments) = (call.name(), call.call.arguments());
        let Some(written) = call.call.as_call().filter(|syntax| !syntax.is_distinct && !syntax.has_other_syntax) else {
            return Err(Decline::NoRanges(format!("{name} in this form")));
        };
        let extent = || FrameExtent::of(call.frame.as_ref(), order.first().map(|key| &key.value.data_type));
        if let Some(rank) = Rank::of(name, arguments).filter(|_| !order.is_empty()) {
            return Ok(Self::Rank(rank));
        }
        let direct = match (name, arguments) {
            ("lag" | "lead", [_, rest @ ..]) if !order.is_empty() => {
                let ahead = offset(name, rest.first())? * if name == "lag" { -1 } else { 1 };
                let mut direct = DirectCall::new(&call.call, column);
                let not_null = direct.skipped_when_null(written.ignores_nulls);
                direct.rows_back = (ahead <= 0 && not_null.is_none()).then_some(ahead.unsigned_abs());
                direct.replications.extend(Replication::for_offset(ahead, not_null));
                direct
            }
            ("first" | "first_value" | "last" | "last_value" | "nth_value", [_, ..]) if !written.has_filter => {
                DirectCall::picking(&call.call, &extent()?, column)?
            }
            _ if written.is(Kind::Aggregate) => match extent()? {
                bounded @ FrameExtent { first: Some(_), last: Some(_), .. } => DirectCall {
                    depends_on_ties: bounded.splits_ties(),
                    ..DirectCall::new(&call.call, column).over(&bounded)
                },
                unbounded => {
                    let frame_kind = unbounded.frame_kind();
                    let frame_kind =
                        frame_kind.ok_or_else(|| Decline::NoRanges(format!("{name} over {}", unbounded.text)))?;
                    return Ok(Self::Total(Total::of(call)?, arguments.first().map(column), frame_kind));
                }
            },
            _ => return Err(Decline::NoRanges(name.into())),
        };
        Ok(Self::DirectCall(direct))
    }

    pub fn replications(&self) -> Vec<Replication> {
        let sides: &[Toward] = match self {
            Self::DirectCall(direct) => return direct.replications.clone(),
            Self::ChainedTotal(chained) => return chained.replications(),
            Self::Rank(rank) if rank.needs_all_rows() => &[Toward::Earlier, Toward::Later],
            Self::Total(.., FrameKind::Whole) => &[Toward::Earlier, Toward::Later],
            Self::Total(.., frame_kind) if frame_kind.is_mirrored() => &[Toward::Earlier],
            _ => &[Toward::Later],
        };
        sides.iter().map(|toward| Replication::of_totals(*toward)).collect()
    }

    /// The columns whose order among tied rows decides what other ranges are sent.
    pub fn tie_breakers(&self) -> &[TypedColumn] {
        match self {
            Self::DirectCall(direct) => &direct.values,
            Self::ChainedTotal(chained) => &chained.values,
            Self::Rank(_) | Self::Total(..) => &[],
        }
    }

    /// Whether the function needs only one aggregate from each of the other ranges, and none of their rows.
    pub fn needs_only_totals(&self) -> bool {
        matches!(self, Self::Total(..)) || matches!(self, Self::Rank(rank) if !matches!(rank, Rank::Dense))
    }

    pub fn adds_floats(&self) -> bool {
        matches!(self, Self::Total(total, ..) | Self::ChainedTotal(ChainedTotal { total, .. }) if total.adds_floats())
    }

    pub fn depends_on_ties(&self) -> bool {
        match self {
            Self::Rank(rank) => matches!(rank, Rank::RowNumber | Rank::Tile(_)),
            Self::Total(.., frame_kind) | Self::ChainedTotal(ChainedTotal { frame_kind, .. }) => {
                !matches!(frame_kind, FrameKind::UpToPeers | FrameKind::Whole | FrameKind::FromPeers)
            }
            Self::DirectCall(direct) => direct.depends_on_ties,
        }
    }

    /// An expression for the window function's result, over the columns that the function asks `stages` to compute.
    pub fn across_ranges(&self, stages: &mut TwoStageWindow) -> Expression {
        match self {
            Self::Rank(rank) => rank.across_ranges(stages),
            Self::Total(total, value, frame_kind) => {
                let argument = value
                    .as_ref()
                    .map_or_else(Argument::rows, |value| Argument::Stored(expression::column(&value.name)));
                total.across_ranges(stages, &argument, *frame_kind)
            }
            Self::ChainedTotal(chained) => chained.across_ranges(stages),
            Self::DirectCall(direct) => stages.with_replicas(direct.call.clone(), direct.order, direct.frame.clone()),
        }
    }
}

fn offset(function: &str, written: Option<&Expr>) -> Result<i64> {
    let offset = written.map_or(Some(1), Expr::as_integer).filter(|rows| (-MAX_OFFSET..=MAX_OFFSET).contains(rows));
    offset.ok_or_else(|| Decline::Offset(function.into()))
}

impl DirectCall {
    fn new(call: &Expr, column: ColumnLookup) -> Self {
        let (mut call, mut values) = (call.clone(), Vec::new());
        for (at, operand) in call.operands.iter_mut().enumerate() {
            // Spark wants a constant for an offset or a fraction.
            if at == 0 || operand.columns().next().is_some() || operand.is_volatile() {
                let value = column(operand);
                *operand = value.read();
                values.push(value);
            }
        }
        Self {
            call: call.into(),
            frame: WindowFrame::Default,
            order: WindowOrder::Total,
            replications: Vec::new(),
            values,
            depends_on_ties: true,
            rows_back: None,
        }
    }

    fn over(self, extent: &FrameExtent) -> Self {
        let (order, frame) = match extent.frame_kind() {
            Some(FrameKind::Whole) => (WindowOrder::Total, WindowFrame::WholePartition),
            _ => (if extent.counts_rows { WindowOrder::Total } else { WindowOrder::Written }, extent.as_written()),
        };
        let rows_back = match (extent.counts_rows, extent.first, extent.last) {
            (true, Some(first @ ..=0), Some(last @ ..=0)) => Some(first.min(last).unsigned_abs()),
            _ => None,
        };
        Self { order, frame, replications: Replication::for_bounded_ends(extent), rows_back, ..self }
    }

    fn skipped_when_null(&self, ignores_nulls: bool) -> Option<String> {
        self.values.first().filter(|_| ignores_nulls).map(|value| value.name.clone())
    }

    fn picking(call: &Expr, extent: &FrameExtent, column: ColumnLookup) -> Result<Self> {
        let mut direct = Self::new(call, column).over(extent);
        let pick = PickedRow::of(call, &direct)?;
        if extent.first.is_some() && extent.last.is_some() {
            return Ok(direct);
        }
        if !extent.counts_rows && extent.frame_kind().is_none() {
            return Err(Decline::NoRanges(format!("the frame {}", extent.text)));
        }
        // A frame that ends `gap` rows short of the current row skips that many of the nearest rows, so more are
        // replicated.
        let gap = extent.first.or(extent.last).map_or(0, i64::abs);
        let nearest_first = [(extent.first, Toward::Later, End::Last), (extent.last, Toward::Earlier, End::First)];
        for (_, toward, nearest) in nearest_first.into_iter().filter(|(end, ..)| end.is_none()) {
            let count = (pick.nth + if pick.end == nearest { gap } else { 0 }) as u64;
            direct.replications.push(Replication::Rows {
                end: pick.end,
                count,
                not_null: pick.not_null.clone(),
                toward,
            });
        }
        if let (true, Some(first), 1) = (extent.counts_rows, extent.first, pick.nth) {
            let opposite = if pick.end == End::First { "last" } else { "first" };
            let value = expression::column(&direct.values[0].name);
            direct.call = expression::call(opposite, [value, pick.not_null.is_some().into()]);
            (direct.order, direct.frame) = (WindowOrder::TotalReversed, WindowFrame::RowsUpTo(-first));
        }
        Ok(direct)
    }
}

impl PickedRow {
    fn of(call: &Expr, direct: &DirectCall) -> Result<Self> {
        let (name, mut ignores_nulls) =
            call.as_call().map_or(("", false), |syntax| (&*syntax.name, syntax.ignores_nulls));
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
        Ok(Self { end, nth, not_null: direct.skipped_when_null(ignores_nulls) })
    }
}
