//! Draws charts as inline SVG. Horizontal positions are percentages, so a chart fills any width while its text keeps
//! its size. An outlier is marked by a word and a shape as well as by colour. Text from the user's data goes below a
//! chart, where it can wrap.

mod columns;
mod stages;
mod tasks;

use maud::{Markup, html};
use unskew_model::units::percent;

pub use self::columns::{ColumnChart, LimitLine};
pub use self::stages::StageSpan;
pub use self::tasks::{DrawnTask, DrawnTasks};
use super::printable;

const PLOT_HEIGHT: usize = 120;
const TEXT_HEIGHT: usize = 18;
/// The height below a plot for the horizontal axis's ticks and name.
const AXIS_HEIGHT: usize = 2 * TEXT_HEIGHT;

pub enum Chart {
    /// A timeline of a run's stages. The finding's stage is the first of `spans`.
    Stages {
        spans: Vec<StageSpan>,
        end_ms: u64,
    },
    Timeline(DrawnTasks),
    TimeAgainstData(DrawnTasks),
    /// Horizontal bars, each with a label and its share of the whole.
    Bars {
        title: String,
        bars: Vec<(String, f64)>,
    },
    Columns(ColumnChart),
}

struct Figure {
    title: String,
    height: usize,
    marks: Markup,
    /// Whether the figure has a vertical axis, which needs room on the left.
    has_vertical_axis: bool,
    legend: Vec<String>,
}

impl Chart {
    pub(super) fn figure(&self) -> Markup {
        let figure = match self {
            Self::Stages { spans, end_ms } => stages::figure(spans, *end_ms),
            Self::Timeline(tasks) => tasks.timeline(),
            Self::TimeAgainstData(tasks) => tasks.time_against_data(),
            Self::Bars { title, bars: shares } => return bars(title, shares),
            Self::Columns(columns) => columns.figure(),
        };
        let title = printable(&figure.title, false);
        html! {
            figure {
                figcaption { (title) }
                div.scaled[figure.has_vertical_axis] {
                    svg role="img" aria-label=(title) width="100%" height=(figure.height) { (figure.marks) }
                }
                @for line in &figure.legend { p { (printable(line, false)) } }
            }
        }
    }
}

fn bars(title: &str, bars: &[(String, f64)]) -> Markup {
    html! {
        figure {
            figcaption { (title) }
            @for (at, (name, share)) in bars.iter().enumerate() {
                p { (printable(name, false)) ": " (percent(*share)) }
                svg aria-hidden="true" width="100%" height="8" {
                    rect.track width="100%" height="8" {}
                    rect.hot[at == 0] width=(across(share.clamp(0.002, 1.0))) height="8" {}
                }
            }
        }
    }
}

fn across(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// A text label near `x`. It is aligned left, centred or aligned right, whichever keeps it inside a narrow chart.
fn label(x: f64, y: usize, text: &str) -> Markup {
    let (x, anchor) = match x {
        ..0.4 => (x.min(0.1), "start"),
        0.4..0.6 => (0.5, "middle"),
        _ => (x.max(0.9), "end"),
    };
    html! { text x=(across(x)) y=(y) text-anchor=(anchor) { (printable(text, false)) } }
}

/// A horizontal axis from zero to `end`.
fn horizontal_axis(y: usize, name: &str, end: u64, unit: fn(u64) -> String) -> Markup {
    let ticks = [0, end / 2, end].map(|value| (unskew_model::units::over(value, end), unit(value)));
    ticked_axis(y, name, &ticks)
}

fn ticked_axis(y: usize, name: &str, ticks: &[(f64, String)]) -> Markup {
    html! {
        line.axis x1="0" x2="100%" y1=(y) y2=(y) {}
        @for (x, text) in ticks {
            line.axis x1=(across(*x)) x2=(across(*x)) y1=(y) y2=(y + 4) {}
            @let anchor = if *x < 0.02 { "start" } else if *x > 0.98 { "end" } else { "middle" };
            text x=(across(*x)) y=(y + 16) text-anchor=(anchor) { (text) }
        }
        text.name x="50%" y=(y + 32) text-anchor="middle" { (name) }
    }
}

/// A vertical axis from zero at the foot of the plot to `end` at its top, which lies at `top`.
fn vertical_axis(top: usize, name: &str, end: u64, unit: fn(u64) -> String) -> Markup {
    html! {
        line.axis x1="0" x2="0" y1=(top) y2=(top + PLOT_HEIGHT) {}
        @for (y, value) in [(top, end), (top + PLOT_HEIGHT, 0)] {
            line.axis x1="-4" x2="0" y1=(y) y2=(y) {}
            text x="-7" y=(y + 4) text-anchor="end" { (unit(value)) }
        }
        text.name x="-7" y=(top + PLOT_HEIGHT / 2 + 4) text-anchor="end" { (name) }
    }
}

/// Packs spans of time into the rows of a timeline. Each span goes into the first row that is free when the span
/// starts.
struct RowPacker {
    free_at: Vec<u64>,
    most: usize,
}

impl RowPacker {
    fn at_most(most: usize) -> Self {
        Self { free_at: Vec::new(), most }
    }

    /// Returns the row for a span. If all rows are taken, the span overlaps another in the row that is free soonest.
    fn place(&mut self, start: u64, end: u64) -> usize {
        if self.free_at.len() < self.most && self.free_at.iter().all(|free| *free > start) {
            self.free_at.push(0);
        }
        let row = (0..self.free_at.len()).min_by_key(|row| self.free_at[*row].max(start)).unwrap_or(0);
        self.free_at[row] = self.free_at[row].max(end);
        row
    }
}
