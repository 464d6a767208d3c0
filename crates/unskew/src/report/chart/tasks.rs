//! Two charts of a stage's tasks: a timeline, and a plot of each task's time against its data.

use itertools::Itertools;
use maud::html;
use unskew_model::text::shortened;
use unskew_model::units::{bytes, count, duration, over};

use super::{AXIS_HEIGHT, Figure, PLOT_HEIGHT, RowPacker, TEXT_HEIGHT, across, horizontal_axis, label, vertical_axis};

const ROW_HEIGHT: usize = 9;
const MAX_LANES: usize = 24;
const MAX_ROWS_IN_LANE: usize = 8;

#[derive(Clone)]
pub struct DrawnTask {
    pub id: u64,
    pub executor: String,
    /// When the task started, in milliseconds since the start of the stage.
    pub start_ms: u64,
    pub ms: u64,
    pub read_bytes: u64,
}

#[derive(Clone)]
pub struct DrawnTasks {
    /// The tasks to draw, with the finding's task first.
    pub drawn: Vec<DrawnTask>,
    pub in_stage: usize,
    /// Whether the finding's task finished. If not, its time is a lower bound, and its data is an estimate.
    pub first_finished: bool,
}

impl DrawnTasks {
    fn time_of(&self, first: &DrawnTask) -> String {
        format!("task {}: {}{}", first.id, if self.first_finished { "" } else { "over " }, duration(first.ms))
    }

    pub(super) fn timeline(&self) -> Figure {
        let tasks = &self.drawn;
        let end = tasks.iter().map(|task| task.start_ms + task.ms).max().unwrap_or(0);
        let named = tasks.iter().map(|task| &task.executor).unique().take(MAX_LANES).collect_vec();
        let lane_of = |task: &DrawnTask| named.iter().position(|name| **name == task.executor).unwrap_or(MAX_LANES);
        let lanes = tasks.iter().enumerate().into_group_map_by(|(_, task)| lane_of(task));
        let (mut y, mut marks) = (0, Vec::new());
        for (lane, tasks) in lanes.into_iter().sorted_by_key(|(lane, _)| *lane) {
            let name =
                named.get(lane).map_or("other executors".into(), |name| format!("executor {}", shortened(name, 12)));
            marks.push(label(0.0, y + 13, &name));
            let mut rows = RowPacker::at_most(MAX_ROWS_IN_LANE);
            // The finding's task has a row to itself, so that no other task covers it.
            let first_row = usize::from(lane == 0);
            for (rank, task) in tasks.into_iter().sorted_by_key(|(_, task)| task.start_ms) {
                let row = if rank == 0 { 0 } else { first_row + rows.place(task.start_ms, task.start_ms + task.ms) };
                let (x, width) = (over(task.start_ms, end), over(task.ms, end).max(0.001));
                marks.push(html! {
                    rect.hot[rank == 0] x=(across(x)) y=(y + TEXT_HEIGHT + row * ROW_HEIGHT) width=(across(width))
                        height=(ROW_HEIGHT - 2) { title { "task " (task.id) ": " (duration(task.ms)) } }
                });
                marks.extend((rank == 0).then(|| label(1.0, y + 13, &self.time_of(task))));
            }
            y += TEXT_HEIGHT + (first_row + rows.free_at.len()) * ROW_HEIGHT + 2;
        }
        let sampled = format!("These are the outliers and a sample, of {} tasks.", count(self.in_stage as u64));
        Figure {
            title: "The stage's tasks, by executor".into(),
            height: y + AXIS_HEIGHT,
            marks: html! {
                @for mark in marks { (mark) }
                (horizontal_axis(y, "time since the stage started", end, duration))
            },
            has_vertical_axis: false,
            legend: (tasks.len() < self.in_stage).then_some(sampled).into_iter().collect(),
        }
    }

    pub(super) fn time_against_data(&self) -> Figure {
        let most = |pick: fn(&DrawnTask) -> u64| self.drawn.iter().map(pick).max().unwrap_or(0);
        let (longest, largest, top) = (most(|task| task.ms), most(|task| task.read_bytes), TEXT_HEIGHT + 8);
        let x = |task: &DrawnTask| over(task.read_bytes, largest);
        let y = |task: &DrawnTask| top + PLOT_HEIGHT - (over(task.ms, longest) * PLOT_HEIGHT as f64) as usize;
        let about = if self.first_finished { "" } else { "about " };
        let marks = html! {
            (horizontal_axis(top + PLOT_HEIGHT, "data read", largest, bytes))
            (vertical_axis(top, "duration", longest, duration))
            @for (rank, task) in self.drawn.iter().enumerate().rev() {
                circle.hot[rank == 0] cx=(across(x(task))) cy=(y(task)) r=(if rank == 0 { 6 } else { 3 }) {}
            }
            @if let Some(first) = self.drawn.first() {
                (label(x(first), 13, &format!("{} for {about}{}", self.time_of(first), bytes(first.read_bytes))))
            }
        };
        Figure {
            title: "Each task's time against its data".into(),
            height: top + PLOT_HEIGHT + AXIS_HEIGHT,
            marks,
            has_vertical_axis: true,
            legend: Vec::new(),
        }
    }
}
