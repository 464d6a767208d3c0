//! A column chart of the rows in each partition or task.

use itertools::Itertools;
use maud::html;
use unskew_model::units::{count, counted, over, ratio};

use super::{AXIS_HEIGHT, Figure, PLOT_HEIGHT, TEXT_HEIGHT, across, label, ticked_axis, vertical_axis};

const MAX_COLUMNS: usize = 200;
/// The highest limit line that is drawn, as a multiple of the tallest column. A scale that reached a higher line would
/// flatten all the columns.
const HIGHEST_LIMIT: u64 = 4;

pub struct ColumnChart {
    pub title: String,
    /// What each column stands for, such as `partition`.
    pub noun: &'static str,
    pub rows: Vec<u64>,
    /// The least value at the top of the vertical axis. Charts with the same ceiling share a scale.
    pub ceiling: u64,
    pub limit: Option<LimitLine>,
}

pub struct LimitLine {
    pub rows: u64,
    pub name: String,
}

/// Formats a row count briefly enough for an axis tick.
fn rounded(rows: u64) -> String {
    match rows {
        ..10_000_000 => count(rows),
        10_000_000..10_000_000_000 => format!("{}M", count(rows / 1_000_000)),
        _ => format!("{}G", count(rows / 1_000_000_000)),
    }
}

impl ColumnChart {
    pub(super) fn figure(&self) -> Figure {
        let (rows, noun) = (&self.rows, self.noun);
        let (peak, largest) = rows.iter().copied().enumerate().max_by_key(|(_, rows)| *rows).unwrap_or_default();
        let drawn_limit = self.limit.as_ref().map(|limit| limit.rows).filter(|rows| *rows <= HIGHEST_LIMIT * largest);
        let ceiling = self.ceiling.max(largest).max(drawn_limit.unwrap_or(0));
        let height = |rows: u64| (over(rows, ceiling) * PLOT_HEIGHT as f64).ceil() as usize;
        let (top, foot) = (TEXT_HEIGHT + 4, TEXT_HEIGHT + 4 + PLOT_HEIGHT);

        // Neighbouring values share a column, which shows the largest of them, so that no outlier is averaged away.
        let sharing = rows.len().div_ceil(MAX_COLUMNS).max(1);
        let tallest = rows.chunks(sharing).filter_map(|rows| rows.iter().copied().max()).collect_vec();
        let step = 1.0 / tallest.len().max(1) as f64;
        let width = (step * 0.85).min(0.06);
        let middle = |column: usize| (column as f64 + 0.5) * step;
        let ends = [0, rows.len().saturating_sub(1)].into_iter().dedup();
        let ticks = ends.map(|at| (middle(at / sharing), at.to_string())).collect_vec();
        let marks = html! {
            @for (at, rows) in tallest.iter().enumerate().filter(|(_, rows)| **rows > 0) {
                rect.hot[at == peak / sharing] x=(across(middle(at) - width / 2.0)) y=(foot - height(*rows))
                    width=(across(width)) height=(height(*rows)) {}
            }
            (label(middle(peak / sharing), 13, &format!("largest: {noun} {peak}, {}", counted(largest, "row"))))
            @if let Some(y) = drawn_limit.map(|rows| foot - height(rows)) { line.limit x1="0" x2="100%" y1=(y) y2=(y) {} }
            (ticked_axis(foot, &counted(rows.len() as u64, noun), &ticks))
            (vertical_axis(top, "rows", ceiling, rounded))
        };
        let legend = self.limit.iter().map(|LimitLine { rows, name }| match drawn_limit {
            Some(_) => format!("The dashed line is {name}: about {}.", counted(*rows, "row")),
            None => format!("Above this chart lies {name}: about {} the largest {noun}.", ratio(over(*rows, largest))),
        });
        Figure {
            title: self.title.clone(),
            height: foot + AXIS_HEIGHT,
            marks,
            has_vertical_axis: true,
            legend: legend.collect(),
        }
    }
}
