//! Lays out a diagnosis as report blocks: the application, the stage, the key and the first fix, and then the evidence.

mod comparison;
mod finding;
mod fleet;

use chrono::DateTime;
use itertools::Itertools;
use unskew_model::units::counted;

use super::Diagnosis;
use super::run::Run;
use crate::report::Block;

const ON_THE_DRIVER: &str = "No task failed, so look for the cause in the driver's log.";

pub fn blocks(diagnosis: &Diagnosis) -> Vec<Block> {
    let (mut blocks, body) = match &diagnosis.applications[..] {
        [only] => (vec![Block::title(format!("Application {}", name(only))), Block::Line(about(only))], None),
        all => (fleet::ranking(&diagnosis.jobs, all), Some(fleet::each_job(&diagnosis.jobs, all))),
    };
    if !diagnosis.unreadable.is_empty() {
        blocks.push(Block::heading(format!("{} could not be read", counted(diagnosis.unreadable.len() as u64, "log"))));
        blocks.extend(diagnosis.unreadable.iter().map(|error| Block::Line(error.to_string())));
    }
    let regressed =
        diagnosis.comparison.iter().flat_map(|comparison| comparison.regressions()).flat_map(|change| &change.after);
    let regressed = regressed.flat_map(|cost| &cost.stage_ids).collect_vec();
    let body = body.unwrap_or_else(|| {
        let run = &diagnosis.applications[0];
        let findings = run.shown().sorted_by_key(|finding| !regressed.contains(&&finding.stage_id));
        let is_whole =
            run.is_whole() && diagnosis.comparison.as_ref().is_none_or(|comparison| !comparison.is_partial_run);
        let blocks = findings.flat_map(|finding| finding::blocks(finding, run, false));
        blocks.chain(after_findings(run, is_whole)).collect()
    });
    let Some(comparison) = &diagnosis.comparison else { return blocks.into_iter().chain(body).collect() };
    blocks.extend(comparison::verdict(comparison, diagnosis.applications.iter().all(Run::is_whole)));
    // After a cure the comparison's figures matter most, so they come first. After a regression, the finding and its
    // fix come first.
    let figures = comparison::figures(comparison);
    blocks.extend(if regressed.is_empty() { [figures, body] } else { [body, figures] }.into_iter().flatten());
    blocks
}

fn name(run: &Run) -> &str {
    run.name.as_deref().unwrap_or("without a name")
}

fn id(run: &Run) -> String {
    let attempt = run.attempt.iter().map(|attempt| format!(", attempt {attempt}")).join("");
    format!("{}{attempt}", run.id.as_ref().unwrap_or(&run.log))
}

fn started(run: &Run) -> Option<String> {
    let time = DateTime::from_timestamp_millis(run.start_ms.try_into().ok()?).filter(|_| run.start_ms > 0)?;
    Some(time.format("%Y-%m-%d %H:%M UTC").to_string())
}

fn checked(run: &Run) -> String {
    let tasks = counted(run.stages.iter().map(|stage| stage.successful_tasks as u64).sum(), "task");
    format!("{} and {tasks}", counted(run.stages.len() as u64, "stage"))
}

fn about(run: &Run) -> String {
    let version = run.spark_version.as_ref().map(|version| format!("Spark {version}"));
    [Some(id(run)), version, started(run), Some(checked(run))].into_iter().flatten().join(", ")
}

fn on(key_columns: &[String]) -> String {
    if key_columns.is_empty() { String::new() } else { format!(" on {}", key_columns.join(", ")) }
}

/// The blocks that end a run's section: a verdict if the run has no finding, and the run's notes.
fn after_findings(run: &Run, is_whole: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    if run.findings.is_empty() {
        blocks.extend(without_findings(run, is_whole));
    }
    if !run.notes.is_empty() {
        let notes = run.notes.iter().map(|note| format!("stage {}, {}: {}", note.stage_id, note.node, note.message));
        blocks.extend([Block::heading("Notes")].into_iter().chain(notes.map(Block::Line)));
    }
    blocks
}

fn without_findings(run: &Run, is_whole: bool) -> [Block; 2] {
    let (stages, checked) = (counted(run.stages.len() as u64, "stage"), checked(run));
    let causes = "hot keys, exploding joins, huge rows, oversized inputs, single partitions, too few keys or tasks, and slow tasks";
    let (heading, line) = match () {
        _ if run.stages.is_empty() => {
            ("Nothing to judge: no task ran in this log".into(), "Give the log of a run that did its work.".into())
        }
        _ if is_whole => {
            (format!("No skew found in the {stages} that ran"), format!("Checked {checked} for {causes}."))
        }
        _ => (
            "No verdict: this may be only a part of the job".into(),
            match &run.breaking_point {
                Some(task) => format!("{task} The {checked} that the log has show no skew, but the rest may."),
                None => format!("The {checked} that the log has show no skew, but the rest may. {ON_THE_DRIVER}"),
            },
        ),
    };
    [Block::heading(heading), Block::Line(line)]
}
