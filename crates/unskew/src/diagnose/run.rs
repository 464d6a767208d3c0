//! What a report keeps of one attempt of one application.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::location::Location;
use unskew_diagnose::{Completion, Finding, Note};
use unskew_eventlog::Application;
use unskew_model::Remark;

use super::outline::RunOutline;
use super::stages::{self, StageReport};
use crate::report::secrets::redact_free_text;
use crate::report::{Caveat, CaveatKind, chart};

/// One attempt of one application.
#[derive(Serialize, JsonSchema)]
pub struct Run {
    pub id: Option<String>,
    pub attempt: Option<String>,
    pub name: Option<String>,
    pub log: String,
    pub spark_version: Option<String>,
    /// The start time in milliseconds since the epoch, or 0 if the log does not say.
    pub start_ms: u64,
    pub duration_ms: u64,
    /// Warnings about what is missing from the log, or could not be read.
    pub warnings: Vec<Remark>,
    /// The jobs and queries that failed or were cancelled.
    pub failures: Vec<String>,
    pub stages: Vec<StageReport>,
    pub findings: Vec<Finding>,
    pub notes: Vec<Note>,
    /// The stages that were still running where the log stops, such as `stage 4`.
    #[serde(skip)]
    pub running_stages: Option<String>,
    /// A sentence on the failed broadcast or task, or the unfinished task, at which the run went wrong.
    #[serde(skip)]
    pub breaking_point: Option<String>,
    /// The tasks to draw in each finding's charts, keyed by the finding's stage id.
    #[serde(skip)]
    pub drawn_tasks: BTreeMap<u32, chart::DrawnTasks>,
    #[serde(skip)]
    pub outline: Option<RunOutline>,
    /// Data values that appear in the plans' column names, which a masked report must hide.
    #[serde(skip)]
    pub values_in_names: BTreeSet<String>,
    /// The local tables that the findings' key queries read.
    #[serde(skip)]
    pub tables: Vec<Location>,
}

impl Run {
    pub fn new(log: String, application: &Application, findings: Vec<Finding>, notes: Vec<Note>) -> Self {
        let (completion, start_ms) = (Completion::of(application), application.start_ms);
        let ran = application.stages.values().filter(|stage| !stage.tasks.is_empty());
        let mut run = Self {
            id: application.id.clone(),
            attempt: application.attempt.clone(),
            name: application.name.clone(),
            log,
            spark_version: application.spark_version.clone(),
            start_ms,
            duration_ms: if start_ms == 0 { 0 } else { application.last_event_ms.saturating_sub(start_ms) },
            warnings: application.warnings.clone(),
            failures: completion.failures(),
            stages: ran.map(stages::summarize).collect(),
            findings,
            notes,
            running_stages: completion.running_stages(),
            breaking_point: completion.breaking_point(),
            drawn_tasks: BTreeMap::new(),
            outline: None,
            values_in_names: BTreeSet::new(),
            tables: Vec::new(),
        };
        run.free_text().for_each(redact_free_text);
        run
    }

    fn free_text(&mut self) -> impl Iterator<Item = &mut String> {
        let of_findings = self.findings.iter_mut().flat_map(|finding| {
            let origin = &mut finding.origin;
            let labels = [&mut origin.description, &mut origin.job_group, &mut origin.call_site].into_iter().flatten();
            let plan = finding.plan.iter_mut().map(|line| &mut line.text);
            labels.chain(&mut origin.job_tags).chain([&mut finding.source]).chain(plan)
        });
        let stages = self.stages.iter_mut().map(|stage| &mut stage.name);
        of_findings.chain(stages).chain(self.notes.iter_mut().map(|note| &mut note.node)).chain(&mut self.name)
    }

    /// Whether the application ran to its end, and the log has all of the run.
    pub fn is_whole(&self) -> bool {
        self.warnings.is_empty() && self.failures.is_empty()
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let running = self.running_stages.iter().map(|stages| format!("it stops during {stages}"));
        let gaps = self.warnings.iter().map(ToString::to_string).chain(running).join("; ");
        let all = [(CaveatKind::Failed, self.failures.join("; ")), (CaveatKind::Incomplete, gaps)];
        all.into_iter().filter(|(_, message)| !message.is_empty()).map(|(kind, message)| kind.with(message)).collect()
    }

    pub fn time_lost_ms(&self) -> u64 {
        self.findings.iter().fold(0, |sum, finding| sum.saturating_add(finding.time_lost_ms))
    }

    /// The findings that the report shows, without their repeats. They are ordered by severity before time lost, since
    /// on few cores even the worst skew may lose little time.
    pub fn shown(&self) -> impl Iterator<Item = &Finding> {
        let problems = self.findings.iter().filter(|finding| !finding.is_repeat());
        problems.sorted_by_key(|finding| Reverse((finding.severity, finding.total_time_lost_ms())))
    }

    /// The findings that neither AQE nor the plug-in has dealt with.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.is_already_handled())
    }

    /// The finding with the longest task, among those that neither AQE nor the plug-in has dealt with.
    pub fn worst_straggler(&self) -> Option<&Finding> {
        self.problems().max_by_key(|finding| finding.slowest_task_ms)
    }
}
