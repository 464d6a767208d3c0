//! `unskew diagnose`: reads event logs, and reports their skewed stages.

mod baseline;
mod code;
mod fleet;
mod history;
mod keys;
mod logs;
mod mask;
mod outline;
mod run;
mod stages;
mod tables;
mod view;

use std::convert::Infallible;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::location::{Location, is_remote};
use unskew_data::{Error, Result, Watch, in_parallel};
use unskew_diagnose::Paths;
use unskew_engine::Settings;
use unskew_eventlog::Application;
use unskew_live::Spark;
use unskew_model::units::counted;
use unskew_model::{Remark, Severity};

use self::baseline::Comparison;
use self::keys::HotKeyFinder;
use self::outline::RunOutline;
use self::run::Run;
use crate::output;
use crate::report::mask::Mask;
use crate::report::{Block, Caveat, CaveatKind, Report};
use crate::request::{DiagnoseRequest, Format};
use crate::status::ExitStatus;

/// How many findings get charts. Only the costliest do, so that neither the page nor the memory grows with the logs.
const FINDINGS_TO_DRAW: usize = 10;

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    applications: Vec<Run>,
    /// The applications, grouped into jobs by name. Jobs with skew come first, ordered by the time that they lose.
    jobs: Vec<fleet::Job>,
    /// The comparison with the earlier run. Null without `--baseline`.
    comparison: Option<Comparison>,
    /// For each log that could not be read, the reason.
    unreadable: Vec<Remark>,
}

impl Diagnosis {
    /// Rewrites the report's paths under the folder `from`, so that they read as if they were under `to`.
    pub fn relocate(&mut self, from: &str, to: &str) {
        for run in &mut self.applications {
            let code = run.findings.iter_mut().flat_map(|finding| {
                let remedies = finding.remedies.iter_mut().map(|advice| &mut advice.code);
                let code = remedies.chain([&mut finding.key_query, &mut finding.operator_query]).flatten();
                code.chain(finding.origin.reads.iter_mut().flatten())
            });
            let logs = self.jobs.iter_mut().flat_map(|job| &mut job.logs);
            code.chain(logs).chain([&mut run.log]).for_each(|text| *text = text.replace(from, to));
        }
    }
}

impl Report for Diagnosis {
    const QUOTES_A_LOG: bool = true;

    fn blocks(&self) -> Vec<Block> {
        view::blocks(self)
    }

    fn caveats(&self) -> Vec<Caveat> {
        let unreadable = Some(self.unreadable.len() as u64).filter(|logs| *logs > 0);
        let unreadable = unreadable.map(|logs| format!("{} could not be read", counted(logs, "log")));
        let is_blank = self.applications.iter().all(|run| run.stages.is_empty());
        let of_runs = match &self.applications[..] {
            [only] => only.caveats(),
            several => fleet::caveats(several),
        };
        let others = [
            unreadable.map(|message| CaveatKind::Unreadable.with(message)),
            is_blank.then(|| CaveatKind::NothingToJudge.with("no task ran")),
        ];
        let of_comparison = self.comparison.iter().flat_map(Comparison::caveats);
        of_runs.into_iter().chain(others.into_iter().flatten()).chain(of_comparison).collect()
    }

    fn worst(&self) -> Option<Severity> {
        match &self.comparison {
            Some(comparison) => comparison.worst_regression(),
            None => self.jobs.iter().filter_map(|job| job.severity).max(),
        }
    }

    fn mask(&mut self, mask: &mut Mask) {
        mask::diagnosis(self, mask);
    }
}

pub fn run(request: &DiagnoseRequest, watch: &Watch) -> Result<ExitStatus> {
    let (status, diagnosis) = output::report(&request.reporting, diagnose(request, None, watch)?)?;
    for run in &diagnosis.applications {
        run.warnings.iter().for_each(|warning| output::tell(format!("warning: {}: {warning}", run.log)));
    }
    diagnosis.unreadable.iter().for_each(|error| output::tell(format!("error: {error}")));
    Ok(if diagnosis.unreadable.is_empty() { status } else { ExitStatus::Unreadable })
}

/// Diagnoses the logs. Keys are counted on `spark` if it is given, and otherwise on the embedded engine.
pub fn diagnose(request: &DiagnoseRequest, spark: Option<&(dyn Spark + Sync)>, watch: &Watch) -> Result<Diagnosis> {
    request.check()?;
    let reader = LogReader { request, spark, watch, counts_keys: !request.no_keys };
    let earlier =
        request.baseline.as_ref().map(|log| LogReader { counts_keys: false, ..reader }.read(std::slice::from_ref(log)));
    let earlier = earlier.transpose()?;
    let (mut applications, mut errors) = reader.read(&request.logs)?;
    let comparison = earlier.map(|(earlier, faults)| {
        errors.extend(faults);
        // A comparison may name the baseline's columns, so the values in those names must be masked too.
        applications[0].values_in_names.extend(earlier.iter().flat_map(|run| run.values_in_names.clone()));
        baseline::compare(&earlier, &applications)
    });
    Ok(Diagnosis {
        jobs: fleet::jobs(&applications),
        comparison: comparison.transpose()?,
        applications,
        unreadable: errors.iter().map(|error| Remark::quoting(error.to_string(), "cannot read a log")).collect(),
    })
}

#[derive(Clone, Copy)]
struct LogReader<'a> {
    request: &'a DiagnoseRequest,
    spark: Option<&'a (dyn Spark + Sync)>,
    watch: &'a Watch,
    counts_keys: bool,
}

impl LogReader<'_> {
    /// Returns the runs of the logs under `paths`, and the errors of unreadable logs. Fails if no log can be read.
    fn read(&self, paths: &[String]) -> Result<(Vec<Run>, Vec<Error>)> {
        let found = paths.iter().map(|path| logs::find(path, self.request, self.watch));
        let (sources, mut errors): (Vec<_>, Vec<_>) = found.flatten_ok().partition_result();
        let files = || sources.iter().flat_map(logs::LogSource::files);
        output::protect(self.request.reporting.output.as_deref(), files().map(|file| &file.location))?;
        self.watch.expect(files().map(|file| file.size).sum());
        let threads = Settings::default().threads;
        let for_one_log = threads.div_ceil(sources.len().max(1));
        let read_one = |results: &mut Vec<(usize, Result<Run>)>, (at, source): (usize, &logs::LogSource)| {
            source.read(for_one_log, self.watch, &mut |read| {
                results.push((at, read.map(|(log, application)| self.examine(log, application, for_one_log))));
                if results.last().is_some_and(|(_, run)| run.as_ref().is_ok_and(|run| !run.drawn_tasks.is_empty())) {
                    keep_costliest_charts(results.iter_mut().flat_map(|(_, run)| run));
                }
            });
            self.watch.advance(0)
        };
        let results = in_parallel(sources.iter().enumerate(), threads, read_one)?;
        let (mut runs, unreadable): (Vec<Run>, Vec<Error>) =
            results.into_iter().flatten().sorted_by_key(|(at, _)| *at).map(|(_, run)| run).partition_result();
        output::protect(self.request.reporting.output.as_deref(), runs.iter().flat_map(|run| &run.tables))?;
        keep_costliest_charts(runs.iter_mut());
        errors.extend(unreadable);
        if !runs.is_empty() {
            return Ok((runs, errors));
        }
        let nothing = Error::file(paths.join(", "), format!("it holds no Spark event log. {}", logs::HOW_TO_GET_A_LOG));
        let one_after_another = |first, next| match first {
            Error::File { path, cause } => Error::File { path, cause: format!("{cause}\n{next}") },
            other => other,
        };
        Err(errors.into_iter().reduce(one_after_another).unwrap_or(nothing))
    }

    fn examine(&self, log: String, application: Application, threads: usize) -> Run {
        let for_each = |count: usize, work: &(dyn Fn(usize) + Sync)| {
            let Ok(_) = in_parallel(0..count, threads, |(): &mut (), at| {
                work(at);
                Ok::<_, Infallible>(())
            });
        };
        let map_path = |path: &str| tables::map_path(path, &self.request.map_path);
        let paths = Paths { map: &map_path, are_masked: self.request.reporting.mask_keys };
        let (mut findings, notes) = unskew_diagnose::diagnose(&application, paths, &for_each);
        let queries = findings.iter().flat_map(|finding| &finding.evidence).map(|evidence| &evidence.query);
        let paths = queries
            .flat_map(|query| query.tables.iter().filter_map(|table| tables::path_of(table, query, self.request)));
        let tables = paths.unique().filter(|path| !is_remote(path)).flat_map(Location::parse).collect();
        let reads_tables = self.counts_keys;
        HotKeyFinder { request: self.request, spark: self.spark, watch: self.watch, reads_tables }
            .find_for_all(&mut findings);
        for finding in &mut findings {
            finding.evidence = None;
            finding.rank_remedies();
            finding.add_blanks();
        }

        let mut run = Run::new(log, &application, findings, notes);
        if self.request.reporting.mask_keys {
            run.values_in_names = unskew_diagnose::values_in_names(&application);
        }
        let to_draw =
            run.shown().take(if self.request.reporting.format == Format::Html { FINDINGS_TO_DRAW } else { 0 });
        let drawn =
            to_draw.filter_map(|finding| Some((finding.stage_id, stages::tasks_to_draw(finding, &application)?)));
        run.drawn_tasks = drawn.collect();
        Run { outline: self.request.baseline.as_ref().map(|_| RunOutline::of(&application)), tables, ..run }
    }
}

fn keep_costliest_charts<'a>(runs: impl Iterator<Item = &'a mut Run>) {
    let mut room = FINDINGS_TO_DRAW;
    for run in runs.filter(|run| !run.drawn_tasks.is_empty()).sorted_by_key(|run| std::cmp::Reverse(run.time_lost_ms()))
    {
        let kept = run.shown().take(room).map(|finding| finding.stage_id).collect_vec();
        run.drawn_tasks.retain(|stage, _| kept.contains(stage));
        room -= kept.len();
    }
}
