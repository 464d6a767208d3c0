//! A timeline that shows a finding's stage among the other stages of its run.

use itertools::Itertools;
use maud::html;
use unskew_model::units::{duration, over};

use super::{AXIS_HEIGHT, Figure, RowPacker, TEXT_HEIGHT, across, horizontal_axis, label};

const ROW_HEIGHT: usize = 12;
const MAX_ROWS: usize = 6;

/// When a stage started and ended, in milliseconds since the start of its application.
pub struct StageSpan {
    pub stage_id: u32,
    pub start_ms: u64,
    pub end_ms: u64,
}

pub(super) fn figure(spans: &[StageSpan], end_ms: u64) -> Figure {
    let end = spans.iter().map(|span| span.end_ms).fold(end_ms, u64::max);
    let mut rows = RowPacker::at_most(MAX_ROWS);
    let others = spans.iter().skip(1).sorted_by_key(|span| span.start_ms);
    // The finding's stage has the top row to itself.
    let placed = others.map(|span| (span, 1 + rows.place(span.start_ms, span.end_ms)));
    let placed = placed.chain(spans.first().map(|span| (span, 0))).collect_vec();
    let bottom = TEXT_HEIGHT + (1 + rows.free_at.len()) * ROW_HEIGHT + 2;
    let described = |span: &StageSpan| {
        format!("stage {}, from {} to {}", span.stage_id, duration(span.start_ms), duration(span.end_ms))
    };
    let marks = html! {
        @for (span, row) in placed {
            @let width = over(span.end_ms - span.start_ms, end).max(0.002);
            rect.hot[row == 0] x=(across(over(span.start_ms, end))) y=(TEXT_HEIGHT + row * ROW_HEIGHT)
                width=(across(width)) height=(ROW_HEIGHT - 2) { title { (described(span)) } }
            @if row == 0 { (label(over(span.start_ms.midpoint(span.end_ms), end), 13, &described(span))) }
        }
        (horizontal_axis(bottom, "time since the application started", end, duration))
    };
    Figure {
        title: "The stage among the others of its run".into(),
        height: bottom + AXIS_HEIGHT,
        marks,
        has_vertical_axis: false,
        legend: Vec::new(),
    }
}
