//! Compares a run with an earlier one, operator by operator.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Error, Result};
use unskew_diagnose::{Finding, Place, Places};
use unskew_eventlog::{Application, Stage};
use unskew_model::OperatorKind;
use unskew_model::Severity;

use super::Run;

/// Task times vary from run to run, so a finding is worse only if its task grew by this factor, and by `NOISE_MS`.
const WORSE_FACTOR: f64 = 1.5;
/// Enough if the severity rose too.
const WORSE_AND_SEVERER_FACTOR: f64 = 1.2;
const NOISE_MS: u64 = 1000;

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    /// The earlier run's log.
    pub baseline: String,
    pub changes: Vec<Change>,
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    pub status: Status,
    pub operator: OperatorKind,
    pub key_columns: Vec<String>,
    /// Of the finding now, or of the one that was fixed.
    pub severity: Severity,
    /// Null if that run has no such operator.
    pub before: Option<Cost>,
    pub after: Option<Cost>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    New,
    Worse,
    Fixed,
    Unchanged,
}

/// Of all the stages that run an operator.
#[derive(Serialize, JsonSchema)]
pub struct Cost {
    pub stage_ids: Vec<u32>,
    pub longest_task_ms: u64,
    /// To disk.
    pub spill_bytes: u64,
    /// While any of them ran.
    pub wall_ms: u64,
}

impl Comparison {
    pub fn worst_regression(&self) -> Option<Severity> {
        let regressions = self.changes.iter().filter(|change| matches!(change.status, Status::New | Status::Worse));
        regressions.map(|change| change.severity).max()
    }
}

/// What a comparison needs of a run, once its tasks are gone.
pub struct Shape {
    places: Places,
    stages: BTreeMap<(u32, u32), StageCost>,
}

struct StageCost {
    longest_task_ms: u64,
    spill_bytes: u64,
    span_ms: (u64, u64),
}

impl Shape {
    pub fn of(application: &Application) -> Self {
        let cost = |stage: &Stage| {
            let tasks = || stage.tasks.iter();
            Some(StageCost {
                longest_task_ms: tasks().map(|task| task.run_ms()).max()?,
                spill_bytes: tasks()
                    .map(|task| task.metric(|metrics| metrics.disk_spill_bytes))
                    .fold(0, u64::saturating_add),
                span_ms: (tasks().map(|task| task.launch_ms).min()?, tasks().map(|task| task.finish_ms).max()?),
            })
        };
        let stages = application.stages.iter().filter_map(|(id, stage)| Some((*id, cost(stage)?)));
        Self { places: Places::of(application), stages: stages.collect() }
    }

    fn cost(&self, place: &Place) -> Option<Cost> {
        let there = self.places.0.iter().filter(|(_, places)| places.iter().any(|other| other.matches(place)));
        let stages = there.filter_map(|(id, _)| Some((id.0, self.stages.get(id)?))).collect_vec();
        let spans = stages.iter().map(|(_, stage)| stage.span_ms).sorted();
        let (wall_ms, _) = spans.fold((0, 0), |(sum, reached), (start, end)| {
            (sum + end.saturating_sub(start.max(reached)), end.max(reached))
        });
        Some(Cost {
            longest_task_ms: stages.iter().map(|(_, stage)| stage.longest_task_ms).max()?,
            stage_ids: stages.iter().map(|(id, _)| *id).dedup().collect(),
            spill_bytes: stages.iter().map(|(_, stage)| stage.spill_bytes).fold(0, u64::saturating_add),
            wall_ms,
        })
    }
}

struct Side<'a> {
    log: &'a str,
    shape: &'a Shape,
    /// The worst finding of each place. A split or a cure that worked is none.
    problems: Vec<(&'a Place, &'a Finding)>,
}

impl<'a> Side<'a> {
    /// Takes the last attempt of the one application.
    fn of(runs: &'a [Run]) -> Result<Self> {
        let last = runs.iter().max_by_key(|run| run.start_ms).filter(|_| runs.iter().map(|run| &run.id).all_equal());
        let Some((run, shape)) = last.and_then(|run| Some((run, run.shape.as_ref()?))) else {
            let logs = runs.iter().map(|run| &run.log).take(2).join(" and ");
            return Err(Error::Usage(format!(
                "--baseline compares one application with one, but {logs} are on the same side; name a single log"
            )));
        };
        let unsolved = run.findings.iter().filter(|finding| !finding.is_reassurance());
        let mut side = Self { log: &run.log, shape, problems: Vec::new() };
        for finding in unsolved.sorted_by_key(|finding| std::cmp::Reverse((finding.severity, finding.slowest_task_ms)))
        {
            let place = shape.places.of_finding(finding).filter(|place| side.problem_at(place).is_none());
            side.problems.extend(place.map(|place| (place, finding)));
        }
        Ok(side)
    }

    fn problem_at(&self, place: &Place) -> Option<&'a Finding> {
        self.problems.iter().find(|(other, _)| other.matches(place)).map(|(_, finding)| *finding)
    }
}

pub(super) fn compare(earlier: &[Run], later: &[Run]) -> Result<Comparison> {
    let (before, after) = (Side::of(earlier)?, Side::of(later)?);
    let change = |status: Status, place: &Place, finding: &Finding| Change {
        status,
        operator: finding.operator,
        key_columns: finding.key_columns.clone(),
        severity: finding.severity,
        before: before.shape.cost(place),
        after: after.shape.cost(place),
    };
    let present = after.problems.iter().map(|(place, now)| match before.problem_at(place) {
        None => change(Status::New, place, now),
        Some(then) if is_worse(then, now) => change(Status::Worse, place, now),
        Some(_) => change(Status::Unchanged, place, now),
    });
    let gone = before.problems.iter().filter(|(place, _)| after.problem_at(place).is_none());
    let changes = present.chain(gone.map(|(place, then)| change(Status::Fixed, place, then)));
    Ok(Comparison { baseline: before.log.into(), changes: changes.sorted_by_key(|change| change.status).collect() })
}

fn is_worse(then: &Finding, now: &Finding) -> bool {
    let factor = if now.severity > then.severity { WORSE_AND_SEVERER_FACTOR } else { WORSE_FACTOR };
    now.slowest_task_ms
        > ((then.slowest_task_ms as f64 * factor) as u64).max(then.slowest_task_ms.saturating_add(NOISE_MS))
}
