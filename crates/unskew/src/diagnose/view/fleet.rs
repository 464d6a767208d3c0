//! Lays out a diagnosis of many runs as report blocks: a table of jobs, and then each job's runs.

use std::cmp::Reverse;

use itertools::Itertools;
use unskew_model::units::{count, counted, duration};

use super::{about, after_findings, finding, id, started};
use crate::diagnose::fleet::{Job, Trend};
use crate::diagnose::run::Run;
use crate::report::{self, Block, Caveat, Cell, row};

/// Limits the runs that are shown in full. With more applications than this, only the costliest run of each job is
/// shown in full, and only for this many jobs.
const RUNS_IN_FULL: usize = 50;
/// The most runs that the table of one job lists.
const MAX_RUNS: usize = 30;

fn anchor(rank: usize) -> String {
    format!("job-{}", rank + 1)
}

/// A job's runs, with the costliest first. Of equally costly runs, the latest is first.
fn runs_of<'a>(job: &Job, all: &'a [Run]) -> Vec<&'a Run> {
    let runs = job.run_indices.iter().rev().map(|at| &all[*at]);
    runs.sorted_by_key(|run| Reverse((run.time_lost_ms(), run.findings.len()))).collect()
}

/// The text for a worst severity. An incomplete run without findings gets "not known", as its skew may be unseen.
fn worst(severity: Option<impl ToString>, is_whole: bool) -> String {
    severity.map_or(if is_whole { "none" } else { "not known" }.into(), |severity| severity.to_string())
}

pub fn ranking(jobs: &[Job], all: &[Run]) -> Vec<Block> {
    let line = |(rank, job): (usize, &Job)| {
        let trend = job.trend.map_or("", |trend| match trend {
            Trend::Growing => "growing",
            Trend::Shrinking => "shrinking",
            Trend::Steady => "steady",
        });
        let first = runs_of(job, all).first().and_then(|run| run.shown().next());
        let key = first.map_or(String::new(), |finding| match finding.hot_keys.first() {
            Some(key) => {
                format!(
                    "stage {} on {} = {}",
                    finding.stage_id,
                    finding.key_columns.join(", "),
                    report::key(&key.values)
                )
            }
            None => format!("stage {}{}", finding.stage_id, super::on(&finding.key_columns)),
        });
        let fix = first.and_then(|finding| finding.remedies.first()).map_or("", |advice| &advice.name);
        let (runs, lost) = (count(job.runs as u64), duration(job.time_lost_ms));
        let straggler = job.longest_straggler_ms.map(duration).unwrap_or_default();
        let (worst, cause) = (worst(job.severity, job.partial_runs == 0), first.map_or("", finding::cause));
        let mut cells = row([&job.name, &runs, &lost, &straggler, trend, &worst, cause, &key, fix]);
        cells[0].anchor = Some(anchor(rank));
        cells
    };
    let affected = jobs.iter().filter(|job| job.severity.is_some()).count();
    let (jobs_in_all, runs_in_all) = (counted(jobs.len() as u64, "job"), counted(all.len() as u64, "run"));
    let header =
        row(["job", "runs", "time lost (estimated)", "straggler", "trend", "worst", "cause", "where", "first fix"]);
    vec![
        Block::title(format!("Findings in {affected} of {jobs_in_all}, over {runs_in_all}")),
        Block::Table([header].into_iter().chain(jobs.iter().enumerate().map(line)).collect()),
    ]
}

pub fn each_job(jobs: &[Job], all: &[Run]) -> Vec<Block> {
    let mut blocks = Vec::new();
    if all.len() > RUNS_IN_FULL {
        let limit = "Only the costliest run of each of the worst jobs is shown in full. --format json has every run.";
        blocks.push(Block::Line(limit.into()));
    }
    for (rank, job) in jobs.iter().enumerate() {
        let runs = runs_of(job, all);
        blocks.push(Block::Title { text: format!("Job {}", job.name), anchor: Some(anchor(rank)) });
        blocks.push(Block::Link { text: "Back to all jobs", anchor: "top" });
        blocks.extend((runs.len() > 1 || rank >= RUNS_IN_FULL).then(|| table_of_runs(&runs)).into_iter().flatten());
        if rank < RUNS_IN_FULL {
            let which = if runs.len() > 1 { "The costliest run is " } else { "" };
            blocks.extend(in_full(runs[0], format!("{which}{}", about(runs[0]))));
        }
        let others =
            runs[1..].iter().filter(|run| all.len() <= RUNS_IN_FULL && !(run.findings.is_empty() && run.is_whole()));
        blocks.extend(others.map(|run| Block::Folded {
            summary: format!("The run of {}", started(run).unwrap_or_else(|| id(run))),
            blocks: in_full(run, format!("Another run is {}", about(run))),
        }));
    }
    blocks
}

fn in_full(run: &Run, opening: String) -> Vec<Block> {
    let caveats = run.caveats();
    let opening = [Block::Line(opening)].into_iter().chain(caveats.iter().map(Caveat::block));
    let findings = run.shown().flat_map(|finding| finding::blocks(finding, run, true));
    opening.chain(findings).chain(after_findings(run, run.is_whole())).collect()
}

fn table_of_runs(runs: &[&Run]) -> Vec<Block> {
    let line = |run: &&Run| -> Vec<Cell> {
        let (first, ending) = (run.shown().next(), run.caveats().iter().map(|caveat| caveat.kind.label()).join(", "));
        let straggler = run.worst_straggler().map(|finding| duration(finding.slowest_task_ms)).unwrap_or_default();
        let worst = worst(first.map(|finding| finding.severity), run.is_whole());
        let (started, times) = (started(run).unwrap_or_default(), [run.duration_ms, run.time_lost_ms()].map(duration));
        row([&id(run), &started, &times[0], &times[1], &straggler, &worst, &ending])
    };
    let header = row(["run", "started", "took", "time lost (estimated)", "straggler", "worst", ""]);
    let others = Some(runs.len().saturating_sub(MAX_RUNS) as u64).filter(|others| *others > 0);
    let others = others.map(|others| Block::Line(format!("{} lost less time.", counted(others, "other run"))));
    [Block::Table([header].into_iter().chain(runs.iter().take(MAX_RUNS).map(line)).collect())]
        .into_iter()
        .chain(others)
        .collect()
}
