//! Groups runs into recurring jobs, and ranks the jobs by the time that they lose to stragglers.

use std::cmp::Reverse;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_diagnose::{Cause, TaskSize};
use unskew_model::Severity;
use unskew_model::quantile::median;
use unskew_model::units::counted;

use super::run::Run;
use crate::report::{Caveat, CaveatKind};

/// Matches the part of a job's name that changes from run to run: a UUID, a date with any time after it, or a long
/// number.
const RUN_MARK: &str = "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\
    |[0-9]{4}[-_/.][0-9]{2}[-_/.][0-9]{2}([T _-][0-9]{2}[0-9:._+-]*Z?)?\
    |[0-9]{6,}([T_-][0-9]+)?";
/// The most runs that one caveat names.
const MAX_NAMED: usize = 3;

#[derive(Serialize, JsonSchema)]
pub struct Job {
    /// The job's name, with `*` where the names of its runs differ.
    pub name: String,
    pub runs: usize,
    /// The severity of the job's worst finding.
    pub severity: Option<Severity>,
    /// The estimated time lost, summed over all the job's runs.
    pub time_lost_ms: u64,
    /// The longest task in any of the job's findings, except findings that AQE or the plug-in dealt with.
    pub longest_straggler_ms: Option<u64>,
    /// How many of the job's runs failed or have an incomplete log.
    pub partial_runs: usize,
    /// How the worst straggler's size in the later half of the job's complete runs compares with the earlier half. Null
    /// for fewer than two complete runs.
    pub trend: Option<Trend>,
    /// The logs of the job's runs, with the oldest first.
    pub logs: Vec<String>,
    /// The indices of the job's runs among the report's applications, in the order of `logs`.
    #[serde(skip)]
    pub run_indices: Vec<usize>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Growing,
    Shrinking,
    Steady,
}

pub(super) fn jobs(all: &[Run]) -> Vec<Job> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(RUN_MARK).expect("the pattern is valid"));
    let name = |at: usize| all[at].name.as_deref().unwrap_or(&all[at].log);
    let stem = |at: &usize| if all.len() > 1 { MARK.replace_all(name(*at), "*").into_owned() } else { String::new() };
    let job = |(stem, run_indices): (String, Vec<usize>)| {
        let runs = || run_indices.iter().map(|at| &all[*at]);
        Job {
            name: run_indices.iter().map(|at| name(*at)).all_equal_value().map_or(stem, String::from),
            runs: run_indices.len(),
            severity: runs().flat_map(|run| &run.findings).map(|finding| finding.severity).max(),
            time_lost_ms: runs().map(Run::time_lost_ms).fold(0, u64::saturating_add),
            longest_straggler_ms: runs().filter_map(Run::worst_straggler).map(|finding| finding.slowest_task_ms).max(),
            partial_runs: runs().filter(|run| !run.is_whole()).count(),
            trend: trend(&runs().filter(|run| run.is_whole()).map(straggler_size).collect_vec()),
            logs: runs().map(|run| run.log.clone()).collect(),
            run_indices,
        }
    };
    let by_name = (0..all.len()).sorted_by_key(|at| all[*at].start_ms).into_group_map_by(stem);
    let jobs = by_name.into_iter().map(job);
    // A slow task on even data is more often the machine's fault than the job's.
    let has_skew = |job: &Job| {
        job.run_indices.iter().flat_map(|at| all[*at].problems()).any(|finding| finding.cause != Cause::SlowTask)
    };
    jobs.sorted_by_cached_key(|job| (Reverse((has_skew(job), job.time_lost_ms, job.severity)), job.name.clone()))
        .collect()
}

fn straggler_size(run: &Run) -> TaskSize {
    run.worst_straggler().map_or(TaskSize::default(), |finding| finding.task.size.for_cause(finding.cause))
}

/// Compares the stragglers' sizes in the earlier and the later half of the runs. The time lost is not used, as it
/// depends on the cores that each run had.
fn trend(stragglers: &[TaskSize]) -> Option<Trend> {
    let half = Some(stragglers.len() / 2).filter(|half| *half > 0)?;
    let [earlier, later] =
        [&stragglers[..half], &stragglers[stragglers.len() - half..]].map(|runs| TaskSize::summary(runs, median));
    Some(match () {
        _ if later.is_slower(earlier) => Trend::Growing,
        _ if earlier.is_slower(later) => Trend::Shrinking,
        _ => Trend::Steady,
    })
}

/// One caveat of each kind for all the runs together. Each run's section of the report has the details.
pub(super) fn caveats(runs: &[Run]) -> Vec<Caveat> {
    let of_kind = |(kind, what): (CaveatKind, &str)| {
        let affected = runs.iter().filter(|run| run.caveats().iter().any(|caveat| caveat.kind == kind)).collect_vec();
        let names = affected.iter().take(MAX_NAMED).map(|run| run.id.as_ref().unwrap_or(&run.log)).join(", ");
        let more = if affected.len() > MAX_NAMED { " and others" } else { "" };
        let message = format!("{} of {} {what}: {names}{more}", affected.len(), counted(runs.len() as u64, "run"));
        (!affected.is_empty()).then(|| kind.with(message))
    };
    let kinds = [(CaveatKind::Failed, "had a job that failed"), (CaveatKind::Incomplete, "had an incomplete log")];
    kinds.into_iter().filter_map(of_kind).collect()
}
