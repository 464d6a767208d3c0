//! Lays out one finding as report blocks.

use itertools::Itertools;
use unskew_diagnose::{Advice, Cause, Confirmation, Finding, HotKey, Spread, TaskState, Unit};
use unskew_model::aqe::Aqe;
use unskew_model::plugin::{Measure, Outcome};
use unskew_model::units::{bytes, count, counted, duration, percent, ratio};

use super::on;
use crate::diagnose::run::Run;
use crate::diagnose::stages::StageReport;
use crate::report::chart::{Chart, StageSpan};
use crate::report::{self, Block, Cell, row};

/// How many hot keys are listed above the fix. More would push the fix off the first screen, so the other keys are
/// listed with the evidence.
const KEYS_AT_THE_TOP: usize = 3;
/// The most tables that the report names for one input of an operator.
const MAX_TABLES: usize = 6;
/// How many of a run's stages its chart draws. The longest stages are chosen.
const STAGES_TO_DRAW: usize = 300;

pub fn blocks(finding: &Finding, run: &Run, folds_evidence: bool) -> Vec<Block> {
    let mut blocks = vec![
        Block::rated(finding.severity, format!("{}: {}", place(finding), cause(finding))),
        Block::Line(finding.explanation.clone()),
    ];
    blocks.extend(cost(finding, run).map(Block::Line));
    let keys = finding.hot_keys.iter().take(KEYS_AT_THE_TOP).map(|key| hot_key(key, finding));
    let remarks = finding.key_remarks.iter().map(ToString::to_string);
    blocks.extend(report::fields("Hot key", keys.chain(remarks)));
    blocks.extend(finding.aqe_reason.as_ref().map(|reason| Block::Field("AQE", reason.to_string())));
    blocks.extend(finding.plugin.as_ref().map(|note| Block::Field("Plug-in", note.outcome.with(&note.summary))));
    blocks.extend(report::remedies(&finding.remedies, |advice| beyond_the_straggler(advice, finding)));
    let as_written = finding.as_written.as_ref().filter(|_| !finding.remedies.is_empty());
    blocks.extend(as_written.map(|quote| Block::Field("As it is", quote.figures())));
    match folds_evidence {
        true => blocks.push(Block::Folded { summary: "The evidence".into(), blocks: evidence(finding, run) }),
        false => blocks.extend(evidence(finding, run)),
    }
    blocks
}

fn place(finding: &Finding) -> String {
    let model = finding.origin.dbt_model.as_ref().map_or(String::new(), |model| format!(" in {model}"));
    format!("stage {}, {}{}{model}", finding.stage_id, finding.operator_name, on(&finding.key_columns))
}

pub fn cause(finding: &Finding) -> &'static str {
    let is_cured =
        finding.is_already_handled() && finding.plugin.as_ref().is_some_and(|note| note.outcome == Outcome::Cured);
    match finding.cause {
        Cause::KeySkew if is_cured => "a hot key, which the plug-in cured",
        Cause::JoinExplosion if is_cured => "a join that multiplies rows, which the plug-in cured",
        Cause::SinglePartition if is_cured => "a single partition, which the plug-in cured",
        Cause::KeySkew if finding.is_of_repeated_row() => "a repeated row",
        Cause::KeySkew if finding.aqe == Aqe::Handled => "a hot key, which AQE split",
        Cause::KeySkew => "a hot key",
        Cause::JoinExplosion => "a join that multiplies rows",
        Cause::InputSkew => "an oversized input",
        Cause::SinglePartition => "a single partition",
        Cause::FewKeys => "too few keys",
        Cause::LargeRow => "a huge row",
        Cause::FewTasks => "too few tasks",
        Cause::OutOfMemory => "out of memory",
        Cause::SlowTask => "a slow task on even data",
    }
}

/// A sentence on what the straggler cost. `None` where AQE or the plug-in has dealt with the skew.
fn cost(finding: &Finding, run: &Run) -> Option<String> {
    if finding.task.state != TaskState::Finished {
        return Some(
            "As it never finished, its cost is not known, and its data is estimated from what the others left.".into(),
        );
    }
    let (more, lost, cores) = (
        finding.on_more_cores.filter(|_| !finding.is_already_handled())?,
        finding.total_time_lost_ms(),
        counted(finding.cores as u64, "core"),
    );
    let share = format!("about {} of the run's {}", duration(lost), duration(run.duration_ms.max(lost)));
    let (elsewhere, more_cores) = (duration(more.time_lost_ms), count(more.cores as u64));
    let reason = match finding.time_lost_ms * 2 < more.time_lost_ms {
        true => ", since so few were left idle",
        false => "",
    };
    Some(match finding.repeats {
        Some(repeats) => format!(
            "It happened {} times. On {cores} they cost {share}; on {more_cores}, this one alone would cost {elsewhere} (estimated).",
            count(repeats.stages as u64)
        ),
        None => format!("On {cores} it cost {share}{reason}; on {more_cores} it would cost {elsewhere} (estimated)."),
    })
}

/// A remark for a remedy that saves more time than the straggler lost. The time lost assumes the same work in even
/// tasks, so a remedy that also does less work can save more.
fn beyond_the_straggler(advice: &Advice, finding: &Finding) -> Option<&'static str> {
    let (price, as_written) = (advice.price.as_ref()?, finding.as_written.as_ref()?);
    let saves_more = price.saving_ms > (finding.time_lost_ms + finding.time_lost_ms / 4 + 500) as i64;
    (saves_more && !price.is_close() && price.total_work_ms < as_written.total_work_ms)
        .then_some("That is more than the straggler cost, since there is less work too.")
}

fn hot_key(key: &HotKey, finding: &Finding) -> String {
    let qualifier = match finding.confirmation {
        Confirmation::UpperBound => "at most ",
        Confirmation::Sampled => "about ",
        _ => "",
    };
    let (columns, values) = (finding.key_columns.join(", "), report::key(&key.values));
    let whole = Some(measure(finding))
        .filter(|share_of| *share_of != Measure::Rows)
        .map(|share_of| format!(" of {}", share_of.whole()));
    let (rows, share) = (counted(key.rows, "row"), percent(key.share));
    format!("{columns} = {values} has {qualifier}{rows}, {share}{}", whole.unwrap_or_default())
}

/// What the hot keys' shares are measured in: rows, unless the plug-in's sample measured something else.
fn measure(finding: &Finding) -> Measure {
    let note = finding.plugin.as_ref().filter(|_| finding.confirmation == Confirmation::Sampled);
    note.map_or(Measure::Rows, |note| note.share_of)
}

fn evidence(finding: &Finding, run: &Run) -> Vec<Block> {
    let task = &finding.task;
    let mut blocks = origin(finding);
    let which = format!("{} (index {}), on executor {} at {}", task.id, task.index, task.executor, task.host);
    blocks.push(Block::Field("Task", which));
    blocks.extend(report::fields(
        "Also hot",
        finding.hot_keys.iter().skip(KEYS_AT_THE_TOP).map(|key| hot_key(key, finding)),
    ));
    if let Some(query) = &finding.key_query {
        blocks.push(Block::Field("Key query", "counts the keys that enter the shuffle".into()));
        blocks.push(Block::sql("In SQL", query));
    }
    blocks.extend(spreads(&task.spreads));
    let drawn = run.drawn_tasks.get(&finding.stage_id);
    if let Some(tasks) = drawn {
        let charts =
            [Chart::Timeline(tasks.clone()), Chart::TimeAgainstData(tasks.clone()), stages_chart(finding, run)];
        blocks.extend(charts.map(Block::Chart));
    }
    blocks.extend(report::top_keys(measure(finding), finding.hot_keys.iter().map(|key| (&key.values, key.share))));
    blocks.extend((drawn.is_some() && !finding.plan.is_empty()).then(|| Block::Plan(finding.plan.clone())));
    blocks
}

fn stages_chart(finding: &Finding, run: &Run) -> Chart {
    let first_task = || run.stages.iter().map(|stage| stage.start_ms).min().unwrap_or(0);
    let start = if run.start_ms > 0 { run.start_ms } else { first_task() };
    let has_finding = |stage: &StageReport| (stage.stage_id, stage.attempt) == (finding.stage_id, finding.attempt);
    let drawn =
        run.stages.iter().k_largest_by_key(STAGES_TO_DRAW, |stage| (has_finding(stage), stage.end_ms - stage.start_ms));
    let span = |stage: &StageReport| StageSpan {
        stage_id: stage.stage_id,
        start_ms: stage.start_ms.saturating_sub(start),
        end_ms: stage.end_ms.saturating_sub(start),
    };
    Chart::Stages { spans: drawn.map(span).collect(), end_ms: run.duration_ms }
}

fn origin(finding: &Finding) -> Vec<Block> {
    let origin = &finding.origin;
    let labelled = |label: &str, text: &Option<String>| text.as_ref().map(|text| format!("{label} {text}"));
    let tags = Some(origin.job_tags.join(", ")).filter(|tags| !tags.is_empty());
    // Where there is only a hint about the origin, the call site tells nothing but the action's name.
    let action = finding.source.split_once(" at ").filter(|(action, _)| action.chars().all(char::is_alphanumeric));
    let action = action.map_or(String::new(), |(action, _)| format!("{action}; "));
    let places = [
        labelled("dbt model", &origin.dbt_model),
        origin.call_site.clone(),
        labelled("notebook", &origin.notebook),
        origin.description.clone(),
        labelled("job group", &origin.job_group.clone().filter(|group| origin.description.as_ref() != Some(group))),
        labelled("tagged", &tags),
        origin.hint.as_ref().map(|hint| format!("{action}{hint}")),
    ];
    let of_input = |tables: &Vec<String>| match tables.len() {
        0 => "no named table".into(),
        1..=MAX_TABLES => tables.join(", "),
        more => format!("{} and {} more", tables[..MAX_TABLES].join(", "), more - MAX_TABLES),
    };
    let reads = match &origin.reads[..] {
        all if all.iter().all(Vec::is_empty) => None,
        [left, right] => Some(format!("{} on the left; {} on the right", of_input(left), of_input(right))),
        all => Some(all.iter().map(of_input).join("; ")),
    };
    let tables =
        [reads.map(|text| Block::Field("Reads", text)), origin.writes.clone().map(|text| Block::Field("Writes", text))];
    report::fields("Source", places.into_iter().flatten()).chain(tables.into_iter().flatten()).collect()
}

fn spreads(spreads: &[Spread]) -> Option<Block> {
    let line = |Spread { name, unit, quantiles, is_open }: &Spread| -> Vec<Cell> {
        let (show, doubt): (fn(u64) -> String, _) = match unit {
            Unit::Milliseconds => (duration, ">"),
            Unit::Bytes => (bytes, "~"),
            Unit::Records => (count, "~"),
        };
        let doubt = if *is_open { doubt } else { "" };
        let [min, p25, median, p75] = [quantiles.min, quantiles.p25, quantiles.median, quantiles.p75].map(show);
        let times = quantiles.max_over_median.map_or(String::new(), |times| format!("{doubt}{}", ratio(times)));
        row([name, &min, &p25, &median, &p75, &format!("{doubt}{}", show(quantiles.max)), &times])
    };
    let header = row(["tasks with data", "min", "25%", "median", "75%", "max", "max/median"]);
    (!spreads.is_empty()).then(|| Block::Table([header].into_iter().chain(spreads.iter().map(line)).collect()))
}
