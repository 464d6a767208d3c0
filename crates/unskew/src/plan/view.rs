//! A forecast for people.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::key::{describe, max_over_mean};
use unskew_model::units::{bytes, count, counted, duration, over, ratio};

use super::{Forecast, OperatorReport, SideReport};
use crate::report::chart::Chart;
use crate::report::{self, Block, row};

pub fn blocks(forecast: &Forecast) -> Vec<Block> {
    let stalling = forecast.operators.iter().filter(|operator| operator.severity.is_some()).count();
    let mut blocks = vec![Block::heading(match forecast.operators.len() {
        0 => "No join, aggregate or window was analysed".into(),
        all => format!("{stalling} of {} will stall on a hot key", counted(all as u64, "operator")),
    })];
    for operator in &forecast.operators {
        let severity = operator.severity.map_or("ok".into(), |severity| severity.to_string());
        let key = if operator.key_columns.is_empty() { "no key".into() } else { operator.key_columns.join(", ") };
        blocks.push(Block::rated(severity, format!("{} on {key}", operator.description)));
        blocks.push(inputs(operator, if forecast.scale > 1.0 { "projected" } else { "exact" }));
        blocks.extend(report::fields("Hot key", hot_keys(operator).take(5)));
        blocks.extend(operator.sides.iter().flat_map(charts));
        let doubt = if operator.too_close_to_call { " (too close to call: bytes are estimates)" } else { "" };
        blocks.push(Block::Field("AQE", format!("{}{doubt}", operator.aqe_reason)));
        if operator.severity.is_some() {
            blocks.extend(before_and_after(operator));
            let remedies = report::remedies(operator.remedies.iter().map(|remedy| &remedy.advice));
            // In a terminal the whole query again would bury the forecast, and `fix` prints it.
            blocks.extend(remedies.into_iter().map(|block| match block {
                Block::Code(_, code) if !code.starts_with("SET ") && !code.starts_with("--conf") => {
                    Block::LongCode(code)
                }
                other => other,
            }));
            blocks.extend(report::fields("Declined", operator.declined.iter().cloned()));
        }
    }
    let next = "`unskew fix`, with the same arguments, prints the rewritten query.";
    blocks.extend((stalling > 0).then(|| Block::heading(next)));
    blocks.extend(report::fields("Note", forecast.notes.iter().cloned()));
    blocks
}

fn largest(rows: &[u64]) -> u64 {
    rows.iter().copied().max().unwrap_or(0)
}

fn inputs(operator: &OperatorReport, how: &str) -> Block {
    let header =
        row(["input", "shuffle key", &format!("rows ({how})"), "largest partition", "max/mean", "shuffle (estimated)"]);
    let line = |side: &SideReport| {
        let (most, spread) = (largest(&side.partition_rows), max_over_mean(&side.partition_rows));
        vec![
            side.name.clone(),
            side.key.join(", "),
            count(side.rows),
            count(most),
            ratio(spread),
            bytes(side.estimated_bytes),
        ]
    };
    Block::Table([header].into_iter().chain(operator.sides.iter().map(line)).collect())
}

fn hot_keys(operator: &OperatorReport) -> impl Iterator<Item = String> {
    let joined = operator.output.iter().map(|key| {
        let [left, right] = key.input_rows.map(count);
        format!("{}   {left} x {right} rows yield {}", describe(&key.values), count(key.rows))
    });
    let sides = operator.sides.iter().filter(|_| operator.operator != OperatorKind::Join);
    let alone = sides.flat_map(|side| &side.hot_keys).filter(|key| !key.values.is_empty());
    joined.chain(alone.map(|key| format!("{}   {}", describe(&key.values), counted(key.rows, "row"))))
}

fn charts(side: &SideReport) -> Vec<Block> {
    let limit = side.split_above_bytes.map(|limit| {
        let rows = limit as f64 * over(side.rows, side.estimated_bytes);
        (rows as u64, format!("AQE's threshold, {} (estimated)", bytes(limit)))
    });
    let title = format!("Rows in each partition of {}", side.name);
    let partitions = Chart::Columns { title, rows: side.partition_rows.clone(), ceiling: 0, limit };
    report::top_keys(side.hot_keys.iter().map(|key| (&key.values, key.share)))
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
        .filter_map(|own| Some((&*own.advice.name, &own.task_rows, own.advice.price.as_ref()?)));
    let cases = [("as written", &operator.task_rows, &operator.as_written)].into_iter().chain(after).collect_vec();
    let wall = format!("on {}", counted(operator.as_written.cores as u64, "core"));
    let titles = ["estimated", "tasks", "largest task's rows", "its time", "total work", &wall, "extra shuffle"];
    let header = titles.into_iter().chain(["the 16 largest tasks"]).map(String::from).collect();
    let lines = cases.iter().map(|(name, tasks, price)| {
        let [longest, work, wall] = [price.longest_task_ms, price.total_work_ms, price.wall_ms].map(duration);
        let (sizes, extra) = ([tasks.len() as u64, largest(tasks)].map(count), signed(price.extra_shuffle_bytes));
        row([name, &sizes[0], &sizes[1], &longest, &work, &wall, &extra, &draw(tasks, ceiling)])
    });
    let charts = cases.iter().take(2).map(|(name, tasks, _)| {
        let title = format!("Rows in each task: {name} (estimated)");
        Block::Chart(Chart::Columns { title, rows: tasks.to_vec(), ceiling, limit: None })
    });
    [Block::Table([header].into_iter().chain(lines).collect())].into_iter().chain(charts).collect()
}

fn draw(tasks: &[u64], tallest: u64) -> String {
    let column =
        |rows: &u64| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(over(*rows, tallest).min(1.0) * 7.0).round() as usize];
    tasks.iter().k_largest(16).map(column).pad_using(16, |_| ' ').collect()
}
