//! Lays out the forecast of `unskew plan` as report blocks.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::key::max_over_mean;
use unskew_model::plugin::Measure;
use unskew_model::units::{bytes, count, counted, duration, over, ratio};

use super::{Forecast, KeyOutput, OperatorReport, SideReport};
use crate::report::chart::{Chart, ColumnChart, LimitLine};
use crate::report::{self, Block, CAVEATS_AT_THE_TOP, row};

pub fn blocks(forecast: &Forecast) -> Vec<Block> {
    let stalling = forecast.operators.iter().filter(|operator| operator.severity.is_some()).count();
    let seen = if forecast.unanalysed.is_empty() { "" } else { " that we could analyse" };
    let mut blocks = vec![Block::title(match forecast.operators.len() {
        0 if forecast.has_analysed_a_query && seen.is_empty() => {
            "No join, aggregate or window shuffles by a key".into()
        }
        0 => "No join, aggregate or window was analysed".into(),
        all => format!("{stalling} of {}{seen} will stall on a hot key", counted(all as u64, "operator")),
    })];
    let worst_first = forecast.operators.iter().sorted_by_key(|operator| std::cmp::Reverse(operator.severity));
    blocks.extend(worst_first.flat_map(|operator| of_operator(operator, forecast.scale)));

    let is_at_the_top = |at: &usize| forecast.unanalysed.iter().take(CAVEATS_AT_THE_TOP).contains(at);
    let notes = (0..forecast.notes.len()).filter(|at| !is_at_the_top(at)).map(|at| forecast.notes[at].to_string());
    let next = (stalling > 0).then(|| "With the same arguments, unskew fix prints the rewritten query.".to_owned());
    let last = notes.chain(next).map(Block::Line).collect_vec();
    blocks.extend((!last.is_empty()).then(|| Block::heading("Notes")).into_iter().chain(last));
    blocks
}

fn of_operator(operator: &OperatorReport, scale: f64) -> Vec<Block> {
    let severity = operator
        .severity
        .map_or(if operator.lacks_rows { "no rows" } else { "ok" }.into(), |severity| severity.to_string());
    let key = if operator.key_columns.is_empty() { "no key".into() } else { operator.key_columns.join(", ") };
    let mut blocks = vec![Block::rated(severity, format!("{} on {key}", operator.description))];
    blocks.extend(report::fields("Hot key", hot_keys(operator, scale).take(5)));
    let doubt = if operator.too_close_to_call { " (too close to call: bytes are estimates)" } else { "" };
    blocks.push(Block::Field("AQE", format!("{}{doubt}", operator.aqe_reason)));
    if operator.severity.is_some() {
        blocks.extend(report::remedies(operator.remedies.iter().map(|remedy| &remedy.advice), |_| None));
        blocks.extend(report::fields("Declined", operator.declined.iter().map(ToString::to_string)));
        blocks.extend(before_and_after(operator));
    }
    blocks.push(inputs(operator, if scale > 1.0 { "projected" } else { "exact" }));
    blocks.extend(operator.sides.iter().flat_map(charts));
    blocks
}

fn largest(rows: &[u64]) -> u64 {
    rows.iter().copied().max().unwrap_or(0)
}

fn inputs(operator: &OperatorReport, how: &str) -> Block {
    let (rows, size) = (format!("rows ({how})"), "compressed shuffle (estimated)");
    let header = row(["input", "shuffle key", &rows, "largest partition", "max/mean", size]);
    let line = |side: &SideReport| {
        let (most, spread) = (count(largest(&side.partition_rows)), ratio(max_over_mean(&side.partition_rows)));
        row([&side.name, &side.key.join(", "), &count(side.rows), &most, &spread, &bytes(side.estimated_bytes)])
    };
    Block::Table([header].into_iter().chain(operator.sides.iter().map(line)).collect())
}

fn hot_keys(operator: &OperatorReport, scale: f64) -> impl Iterator<Item = String> {
    let joined =
        operator.output.iter().map(move |key| format!("{}: {}", report::key(&key.values), pairing(key, scale)));
    let sides = operator.sides.iter().filter(|_| operator.operator != OperatorKind::Join);
    let alone = sides.flat_map(|side| &side.hot_keys).filter(|key| !key.values.is_empty());
    joined.chain(alone.map(|key| format!("{}: {}", report::key(&key.values), counted(key.rows, "row"))))
}

/// Describes a hot key's input and output rows in a join. `--scale` keeps a join's fan-out, so in a scaled forecast a
/// row has only as many partners as in the sample.
fn pairing(key: &KeyOutput, scale: f64) -> String {
    let ([left, right], yielded) = (key.input_rows, count(key.rows));
    if scale <= 1.0 {
        return format!("{} x {} rows yield {yielded}", count(left), count(right));
    }
    let partners = counted((left.min(right) as f64 / scale).round() as u64, "partner");
    format!("{} rows, each with {partners} as in the sample, yield {yielded}", count(left.max(right)))
}

fn charts(side: &SideReport) -> Vec<Block> {
    let limit = side.split_above_bytes.map(|limit| LimitLine {
        rows: (limit as f64 * over(side.rows, side.estimated_bytes)) as u64,
        name: format!("AQE's threshold of {}, compressed", bytes(limit)),
    });
    let (title, rows) = (format!("Rows in each partition of {}", side.name), side.partition_rows.clone());
    let partitions = Chart::Columns(ColumnChart { title, noun: "partition", rows, ceiling: 0, limit });
    report::top_keys(Measure::Rows, side.hot_keys.iter().map(|key| (&key.values, key.share)))
        .into_iter()
        .chain([Block::Chart(partitions)])
        .collect()
}

fn before_and_after(operator: &OperatorReport) -> Vec<Block> {
    let ceiling = largest(&operator.task_rows);
    let signed = |extra: i64| format!("{}{}", if extra < 0 { "-" } else { "" }, bytes(extra.unsigned_abs()));
    let after = operator
        .remedies
        .iter()
        .filter_map(|remedy| Some((&*remedy.advice.name, &remedy.task_rows, remedy.advice.price.as_ref()?)));
    let cases = [("as written", &operator.task_rows, &operator.as_written)].into_iter().chain(after).collect_vec();
    let wall = format!("on {}", counted(operator.as_written.cores as u64, "core"));
    let titles = ["estimated", "tasks", "largest task's rows", "its time", "total work", &wall, "extra shuffle"];
    let header = row(titles).into_iter().chain(["the 16 largest tasks".to_owned().into()]).collect();
    let lines = cases.iter().map(|(name, tasks, price)| {
        let [longest, work, wall] = [price.longest_task_ms, price.total_work_ms, price.wall_ms].map(duration);
        let (sizes, extra) = ([tasks.len() as u64, largest(tasks)].map(count), signed(price.extra_shuffle_bytes));
        let figures = row([name, &sizes[0], &sizes[1], &longest, &work, &wall, &extra]);
        figures.into_iter().chain([draw(tasks, ceiling).into()]).collect()
    });
    let charts = cases.iter().take(2).map(|(name, tasks, _)| {
        let title = format!("Rows in each task: {name} (estimated)");
        Block::Chart(Chart::Columns(ColumnChart { title, noun: "task", rows: tasks.to_vec(), ceiling, limit: None }))
    });
    [Block::Table([header].into_iter().chain(lines).collect())].into_iter().chain(charts).collect()
}

fn draw(tasks: &[u64], tallest: u64) -> String {
    let column =
        |rows: &u64| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(over(*rows, tallest).min(1.0) * 7.0).round() as usize];
    tasks.iter().k_largest(16).map(column).collect()
}
