//! Diagnoses a Spark application from its parsed event log: finds the slow stages, their causes, and the queries that
//! would name their hot keys.
//!
//! This crate is internal to unskew. It does no I/O and never sees DataFusion: it says which query would name a key,
//! and judges the counts that its caller brings back.

mod advice;
mod author;
mod blanks;
mod cause;
mod cause_kind;
mod chain;
mod completion;
mod confirm;
mod estimate;
mod evidence;
mod finding;
mod hot_values;
mod index;
mod join;
mod load;
mod notes;
mod origin;
mod place;
mod plan;
mod plan_outline;
mod plan_text;
mod plugin_advice;
mod plugin_nodes;
mod plugin_reports;
mod pricing;
mod ranking;
mod repeats;
mod schedule;
mod stage;
mod straggler;
mod table;
mod task_size;
pub mod trace;
mod usable_advice;
mod value_names;

use std::sync::OnceLock;

pub use advice::Advice;
pub use cause_kind::Cause;
pub use completion::Completion;
pub use evidence::Evidence;
pub use finding::Confirmation;
pub use finding::PluginNote;
pub use finding::Repeats;
pub use finding::{Finding, HotKey, Note};
use itertools::Itertools;
pub use origin::{Origin, action_of};
pub use place::{Place, PlacedStage, Places};
pub use plan_outline::PlanLine;
pub use plan_text::node_name;
pub use pricing::{Baseline, Quote};
pub use schedule::OnMoreCores;
pub use straggler::{Spread, Straggler, TaskState, Unit};
pub use table::is_path;
pub use task_size::TaskSize;
use unskew_eventlog::Application;
pub use value_names::values_in_names;

/// Calls a function with each number below a count, in any order and on any threads.
pub type ForEach<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// How a diagnosis treats the table paths in a log.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    /// Maps a path in the log to where that table is now.
    pub map: &'a (dyn Fn(&str) -> String + Sync),
    /// Whether the report hides paths. If it does, no alias or variable is named after a part of a path.
    pub are_masked: bool,
}

/// Returns the application's findings, with those that cost the most time first, and its notes.
pub fn diagnose(application: &Application, paths: Paths, for_each: ForEach) -> (Vec<Finding>, Vec<Note>) {
    let mut index = index::ApplicationIndex::new(application);
    if paths.are_masked {
        index.mask_paths();
    }
    let ran = application.stages.values().filter(|stage| !stage.tasks.is_empty()).collect_vec();
    let examined = ran.iter().map(|_| OnceLock::new()).collect_vec();
    for_each(ran.len(), &|at| {
        examined[at].get_or_init(|| {
            let view = index.view(ran[at]);
            let finding = cause::examine(&view, paths.map).filter(|_| !view.is_sampling()).map(Box::new);
            (finding, notes::of_stage(&view), view)
        });
    });
    let (findings, notes, stages): (Vec<_>, Vec<_>, Vec<_>) =
        examined.into_iter().filter_map(OnceLock::into_inner).multiunzip();
    let mut findings = findings.into_iter().flatten().map(|finding| *finding).collect_vec();
    findings
        .sort_by_key(|finding| std::cmp::Reverse((finding.time_lost_ms, finding.severity, finding.slowest_task_ms)));
    // A stage that ran twice is reported for its worse attempt.
    let mut seen = std::collections::HashSet::new();
    findings.retain(|finding| seen.insert(finding.stage_id));
    plugin_reports::add_reports(&mut findings, &stages, &application.plugin_reports, paths);
    repeats::mark(&mut findings);
    Advice::merge_settings(findings.iter_mut().flat_map(|finding| &mut finding.remedies).collect());
    (findings, notes.into_iter().flatten().unique_by(|note| (note.kind, note.node.clone())).collect())
}
