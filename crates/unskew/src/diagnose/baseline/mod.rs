//! Compares a run with an earlier one, operator by operator.

mod verdict;

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Error, Result};
use unskew_diagnose::{Finding, Place};
use unskew_model::plugin::Outcome;
use unskew_model::units::{count, counted};
use unskew_model::{OperatorKind, Severity};

use self::verdict::OperatorRun;
use super::outline::{Cost, RunOutline, Usage};
use super::run::Run;
use crate::report::{Caveat, CaveatKind};

pub use self::verdict::Status;

/// A run that reads this many times fewer rows than its baseline is not compared, as it may lack a straggler only for
/// lack of data.
const MUCH_LESS_INPUT: u64 = 3;

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    /// The earlier run's log.
    pub baseline: String,
    pub changes: Vec<Change>,
    /// The totals of the two whole runs, which show what a cure cost.
    pub application: Totals,
    /// Whether both runs ran the same job to its end.
    #[serde(skip)]
    pub is_like_for_like: bool,
    /// Whether this run lacks work that the baseline did.
    #[serde(skip)]
    pub is_partial_run: bool,
    /// Why the run as a whole cannot be compared with the baseline, if it cannot.
    #[serde(skip)]
    mismatch: Option<String>,
    /// What is wrong with the baseline, if anything.
    #[serde(skip)]
    baseline_fault: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct Totals {
    pub before: Usage,
    pub after: Usage,
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    pub status: Status,
    /// The reason for the status.
    pub reason: &'static str,
    pub operator: OperatorKind,
    pub key_columns: Vec<String>,
    #[serde(skip)]
    pub masked_key_columns: Vec<String>,
    pub dbt_model: Option<String>,
    /// The severity of this run's finding, or of the baseline's finding if this run has none.
    pub severity: Severity,
    /// The operator's cost in the baseline (`before`) and in this run (`after`). Null for a run that lacks the
    /// operator.
    pub before: Option<Cost>,
    pub after: Option<Cost>,
}

impl Comparison {
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| matches!(change.status, Status::New | Status::Worse))
    }

    pub fn worst_regression(&self) -> Option<Severity> {
        self.regressions().map(|change| change.severity).max()
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let open = self.changes.iter().filter(|change| change.status == Status::NotCompared).count() as u64;
        let open = (open > 0)
            .then(|| format!("{} with skew could not be held against the baseline", counted(open, "operator")));
        let not_compared = self.mismatch.clone().or(open).map(|message| CaveatKind::NotCompared.with(message));
        let partial = self.baseline_fault.map(|fault| {
            CaveatKind::PartialBaseline.with(format!("{fault}, so any skew that it does not show counts as new"))
        });
        not_compared.into_iter().chain(partial).collect()
    }
}

struct ComparedRun<'a> {
    run: &'a Run,
    outline: &'a RunOutline,
    /// The worst finding at each place in the job, with the worst of all first.
    problems: Vec<(&'a Place, &'a Finding)>,
}

impl<'a> ComparedRun<'a> {
    /// Takes the last attempt among `runs`, which must all belong to one application.
    fn of(runs: &'a [Run]) -> Result<Self> {
        let last = runs.iter().max_by_key(|run| run.start_ms).filter(|_| runs.iter().map(|run| &run.id).all_equal());
        let Some((run, outline)) = last.and_then(|run| Some((run, run.outline.as_ref()?))) else {
            let logs = runs.iter().map(|run| &run.log).take(2).join(" and ");
            return Err(Error::Usage(format!(
                "--baseline compares one application with one, but {logs} are on the same side; name a single log"
            )));
        };
        let mut side = Self { run, outline, problems: Vec::new() };
        for finding in run.problems().sorted_by_key(|finding| Reverse((finding.severity, finding.slowest_task_ms))) {
            let place = outline.places.of_finding(finding).filter(|place| side.problem_at(place).is_none());
            side.problems.extend(place.map(|place| (place, finding)));
        }
        Ok(side)
    }

    fn problem_at(&self, place: &Place) -> Option<&'a Finding> {
        self.problems.iter().find(|(other, _)| other.matches(place)).map(|(_, finding)| *finding)
    }

    fn cured(&self) -> Vec<(&'a Place, &'a Finding)> {
        let is_cured = |finding: &&Finding| finding.plugin.as_ref().is_some_and(|note| note.outcome == Outcome::Cured);
        let cured = self.run.findings.iter().filter(is_cured);
        cured.filter_map(|finding| Some((self.outline.places.of_finding(finding)?, finding))).collect()
    }

    /// What this run shows of the operator at `place`. A finding names only one operator of its stage, but the
    /// straggler holds up all of them, so a finding in any of the operator's stages counts.
    fn operator_run<'c>(&self, place: &Place, cost: &'c Option<Cost>) -> Option<OperatorRun<'c>>
    where
        'a: 'c,
    {
        let cost = cost.as_ref()?;
        let stage_findings =
            self.run.problems().filter(|finding| cost.stage_ids.binary_search(&finding.stage_id).is_ok());
        let finding = self.problem_at(place).or_else(|| stage_findings.max_by_key(|finding| finding.slowest_task_ms));
        Some(OperatorRun { finding, cost })
    }
}

pub(super) fn compare(earlier: &[Run], later: &[Run]) -> Result<Comparison> {
    let (before, after) = (ComparedRun::of(earlier)?, ComparedRun::of(later)?);
    let whole = |side: &ComparedRun| {
        let usage = side.outline.usage();
        Usage { wall_ms: usage.wall_ms.max(side.run.duration_ms), ..usage }
    };
    let application = Totals { before: whole(&before), after: whole(&after) };
    let has_little_input = application.after.input_rows.saturating_mul(MUCH_LESS_INPUT) < application.before.input_rows;
    let stopped_early = why_stopped_early(before.outline, after.outline);
    let is_cut_short = !after.run.is_whole() || stopped_early.is_some();

    let change = |(place, finding): &(&Place, &Finding)| {
        let costs = [before.outline, after.outline].map(|outline| outline.cost(place, before.outline));
        let (then, now) = (before.operator_run(place, &costs[0]), after.operator_run(place, &costs[1]));
        let ran_less_often = then.zip(now).is_some_and(|(then, now)| now.cost.queries < then.cost.queries);
        let (status, reason) = match verdict::judge(finding.cause, then, now) {
            judgement @ (Status::New | Status::Worse | Status::NotCompared, _) => judgement,
            _ if has_little_input => (Status::NotCompared, "this run had too little data to tell"),
            (status, _) if ran_less_often && (is_cut_short || status != Status::Unchanged) => {
                (Status::NotCompared, "this run did not run it on all its rows as often as the baseline did")
            }
            judgement => judgement,
        };
        let [before, after] = costs;
        Change {
            status,
            reason,
            operator: finding.operator,
            key_columns: finding.key_columns.clone(),
            masked_key_columns: finding.masked_key_columns.clone(),
            dbt_model: finding.origin.dbt_model.clone(),
            severity: finding.severity,
            before,
            after,
        }
    };
    let gone = before.problems.iter().filter(|(place, _)| after.problem_at(place).is_none());
    // The plug-in may cure skew that is too mild for a finding, and the comparison must show that cure's cost too.
    let (cured_then, cured_now) = (before.cured(), after.cured());
    let newly_cured = cured_now.iter().filter(|(place, _)| !cured_then.iter().any(|(other, _)| other.matches(place)));
    let changes = after.problems.iter().chain(gone).map(change);
    let changes = changes.chain(
        newly_cured.map(change).filter(|change| change.status != Status::NotCompared && change.before.is_some()),
    );
    // An operator whose key has gained a column is found under both keys, so duplicates are removed.
    let stages = |cost: &Option<Cost>| cost.as_ref().map(|cost| cost.stage_ids.clone());
    let changes = changes.unique_by(|change| (change.operator, stages(&change.before), stages(&change.after)));
    let changes = changes.sorted_by_key(|change| change.status).collect();

    let [read, then] = [application.after.input_rows, application.before.input_rows].map(count);
    let little_input = has_little_input.then(|| format!("this run read {read} rows, and the baseline {then}"));
    let baseline_fault = match () {
        _ if !before.run.failures.is_empty() => Some("the baseline had a job that failed"),
        _ if !before.run.warnings.is_empty() => Some("the baseline's log is incomplete"),
        _ => before.run.stages.is_empty().then_some("the baseline ran no task"),
    };
    let mismatch = stopped_early.map(String::from).or(little_input);
    let is_partial_run = stopped_early.is_some();
    let is_like_for_like = !is_cut_short && mismatch.is_none() && baseline_fault.is_none();
    Ok(Comparison {
        baseline: before.run.log.clone(),
        changes,
        application,
        is_like_for_like,
        is_partial_run,
        mismatch,
        baseline_fault,
    })
}

/// Why the later run seems to have stopped early or to be another job, if it does. A log does not show an exception in
/// the driver's code; the only sign of one is work that is missing.
fn why_stopped_early(before: &RunOutline, after: &RunOutline) -> Option<&'static str> {
    // A job that uses only RDDs has no plan, and so no operators.
    let has_operators = !before.queries(true).is_empty();
    let [earlier, later] = [before, after].map(|outline| outline.queries(has_operators));
    let places = later.iter().flatten().unique().collect_vec();
    let ran_again = |place: &&Place| places.iter().any(|other| other.resembles(place));
    match earlier.last()? {
        _ if !earlier.iter().flatten().unique().any(ran_again) => {
            Some("this run has none of the baseline's tables or operators, so it is another job, or it stopped early")
        }
        last if later.len() < earlier.len() && !last.iter().all(ran_again) => {
            Some("this run did not get to the baseline's last query, so it stopped early, or the job has changed")
        }
        _ => None,
    }
}
