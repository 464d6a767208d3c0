//! Lays out the comparison of a run with its baseline as report blocks.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::units::{bytes, count, duration, over};

use super::on;
use crate::diagnose::baseline::{Change, Comparison, Status, Totals};
use crate::diagnose::outline::{Cost, Usage};
use crate::report::{Block, Cell, row};

/// Two runs of the same job can differ by this much time, so a smaller rise is not reported.
const NOISE_MS: u64 = 1_000;

type Metric = (&'static str, fn(&Usage) -> u64, fn(u64) -> String);

/// The columns of a comparison's tables. The last, input rows, is shown only for the whole application.
const METRICS: [Metric; 6] = [
    ("longest task", |usage| usage.longest_task_ms, duration),
    ("wall time", |usage| usage.wall_ms, duration),
    ("total CPU", |usage| usage.cpu_ms, duration),
    ("shuffle read", |usage| usage.shuffle_bytes, bytes),
    ("disk spill", |usage| usage.spill_bytes, bytes),
    ("input rows", |usage| usage.input_rows, count),
];

fn word(change: &Change) -> &'static str {
    match change.status {
        Status::New => "new",
        Status::Worse => "worse",
        Status::NotCompared => "not compared",
        Status::Fixed => "fixed",
        Status::Better => "better",
        Status::Unchanged => "unchanged",
    }
}

fn operator(change: &Change) -> String {
    let name = if change.operator == OperatorKind::Other { "stage".into() } else { change.operator.to_string() };
    let model = change.dbt_model.as_ref().map_or(String::new(), |model| format!(" in {model}"));
    format!("{name}{}{model}", on(&change.key_columns))
}

/// A phrase such as `took 64% longer`, if the run as a whole cost clearly more than the baseline.
fn loss(comparison: &Comparison) -> Option<String> {
    let Totals { before, after } = &comparison.application;
    let rise = |before: u64, after: u64| {
        let is_clear = before > 0 && after > before + (before / 10).max(NOISE_MS);
        is_clear.then(|| format!("{:.0}%", 100.0 * over(after - before, before)))
    };
    let longer = rise(before.wall_ms, after.wall_ms).map(|rise| format!("took {rise} longer"));
    let costlier = rise(before.cpu_ms, after.cpu_ms).map(|rise| format!("used {rise} more CPU"));
    Some(longer.into_iter().chain(costlier).join(" and "))
        .filter(|text| comparison.is_like_for_like && !text.is_empty())
}

fn sentence(change: &Change) -> Block {
    let costs = change.before.as_ref().zip(change.after.as_ref()).filter(|_| change.status != Status::NotCompared);
    let figures = costs.map_or(String::new(), |(before, after)| {
        let course = |pick: fn(&Usage) -> u64| [before, after].map(|cost| duration(pick(&cost.usage))).join(" to ");
        let (longest, cpu) = (course(|usage| usage.longest_task_ms), course(|usage| usage.cpu_ms));
        format!(" Its longest task went from {longest}, and its CPU from {cpu}.")
    });
    Block::Line(format!("The {} is {}: {}.{figures}", operator(change), word(change), change.reason))
}

pub fn verdict(comparison: &Comparison, is_whole: bool) -> Vec<Block> {
    let words = comparison.changes.iter().map(word).dedup_with_count();
    let tally = words.map(|(times, word)| format!("{times} {word}")).join(", ");
    let verdict = match () {
        _ if !tally.is_empty() => &tally,
        _ if is_whole && comparison.caveats().is_empty() => "neither run has skew to fix",
        _ => "no verdict",
    };
    let loss = loss(comparison).map_or(String::new(), |loss| format!("; the whole run {loss}"));
    let heading = Block::heading(format!("Against the baseline: {verdict}{loss}"));
    [heading].into_iter().chain(comparison.changes.iter().map(sentence)).collect()
}

pub fn figures(comparison: &Comparison) -> Vec<Block> {
    let mut blocks = Vec::new();
    for change in &comparison.changes {
        blocks.push(Block::rated(word(change), format!("{} ({})", operator(change), change.severity)));
        let [before, after] = [&change.before, &change.after].map(Option::as_ref);
        let is_comparable = [before, after].iter().all(|cost| cost.is_some_and(|cost| cost.is_finished));
        let mut rows = table(&METRICS[..5], [before, after].map(|cost| Some(&cost?.usage)), is_comparable);
        rows[0].push("where".to_owned().into());
        rows[1].push(stages(before));
        rows[2].push(stages(after));
        rows.iter_mut().skip(3).for_each(|row| row.push(Cell::default()));
        blocks.push(Block::Table(rows));
    }
    let totals = &comparison.application;
    blocks.push(Block::heading("The whole application"));
    blocks.push(Block::Field("Baseline", comparison.baseline.clone()));
    blocks.push(Block::Table(table(
        &METRICS,
        [Some(&totals.before), Some(&totals.after)],
        comparison.is_like_for_like,
    )));
    blocks
}

fn stages(cost: Option<&Cost>) -> Cell {
    const MAX_IDS: usize = 6;
    let Some(cost) = cost else { return "none".to_owned().into() };
    let more = if cost.stage_ids.len() > MAX_IDS { ", …" } else { "" };
    let ending = if cost.is_finished { "" } else { " (unfinished)" };
    let noun = if cost.stage_ids.len() == 1 { "stage" } else { "stages" };
    format!("{noun} {}{more}{ending}", cost.stage_ids.iter().take(MAX_IDS).join(", ")).into()
}

/// A table of the metrics before and after. It has a row of changes only if the two runs are comparable, since a run
/// that stopped early would look like a saving.
fn table(metrics: &[Metric], [before, after]: [Option<&Usage>; 2], is_comparable: bool) -> Vec<Vec<Cell>> {
    let line = |name: &str, cell: &dyn Fn(&Metric) -> String| {
        row([name]).into_iter().chain(metrics.iter().map(|metric| cell(metric).into())).collect_vec()
    };
    let of_run =
        |name, usage: Option<&Usage>| line(name, &|(_, pick, show)| usage.map(pick).map(show).unwrap_or_default());
    let changes = before.zip(after).filter(|_| is_comparable);
    let changes = changes.map(|(before, after)| line("change", &|(_, pick, _)| change(pick(before), pick(after))));
    let header = line("measured", &|(name, ..)| name.to_string());
    [header, of_run("before", before), of_run("after", after)].into_iter().chain(changes).collect()
}

/// The change as a signed percentage, or an empty string if the baseline's figure is zero.
fn change(before: u64, after: u64) -> String {
    match (100.0 * over(after, before)).round() as i64 - 100 {
        _ if before == 0 => String::new(),
        0 => "0%".into(),
        percent => format!("{percent:+}%"),
    }
}
