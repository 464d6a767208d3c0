//! Lays out a key's profile as report blocks.

use itertools::Itertools;
use unskew_model::Severity;
use unskew_model::plugin::Measure;
use unskew_model::units::{bytes, count, counted, over, percent, ratio};
use unskew_model::{SparkConf, aqe};

use super::{KeyProfile, TopKey};
use crate::report::chart::{Chart, ColumnChart, LimitLine};
use crate::report::{self, Block, Cell, row};

fn figure(value: u64, interval: Option<[u64; 2]>) -> String {
    interval.map_or(format!("{} (exact)", count(value)), |[low, high]| {
        format!("about {} ({} to {})", count(value), count(low), count(high))
    })
}

pub fn blocks(report: &KeyProfile) -> Vec<Block> {
    let key = report
        .key_columns
        .iter()
        .zip(&report.key_types)
        .map(|(name, data_type)| format!("{name} as {data_type}"))
        .join(", ");
    let verdict = format!("{} {} {}", report.key_columns.join(", "), report.verb, report.verdict);
    let title = format!("Profile of {}", report.key_columns.join(", "));
    let mut blocks = vec![Block::title(title), Block::rated(report.severity, verdict)];
    if report.rows == 0 {
        return blocks;
    }
    blocks.push(Block::Field("Next", report.next_step.clone()));
    let is_sampled = report.rows_interval.is_some();
    let top = |key: &TopKey| {
        let rows = key
            .rows_interval
            .map_or(count(key.rows), |[low, high]| format!("~{} ({} to {})", count(key.rows), count(low), count(high)));
        let remark = if key.placeholder { ", likely a placeholder" } else { "" };
        let (name, partition) = (format!("{}{remark}", report::key(&key.values)), key.partition.iter().join(""));
        let figures = row([&name, &rows, &percent(key.share), &bytes(key.estimated_bytes), &partition]);
        let bar = "█".repeat((key.share.clamp(0.0, 1.0) * 24.0).round() as usize);
        figures.into_iter().chain([Cell::drawing(bar)]).collect()
    };
    let rows = if is_sampled { "rows (95% interval)" } else { "rows (exact)" };
    let header = row(["key", rows, "share", "uncompressed (estimated)", "partition"]);
    let header = header.into_iter().chain([Cell::drawing(String::new())]).collect();
    blocks.push(Block::Table([header].into_iter().chain(report.top_keys.iter().map(top)).collect()));
    blocks.extend(report::top_keys(Measure::Rows, report.top_keys.iter().map(|key| (&key.values, key.share))));
    blocks.push(Block::Field(
        "Rows",
        format!(
            "{}; with a NULL key, {}",
            figure(report.rows, report.rows_interval),
            figure(report.null_rows, report.null_rows_interval)
        ),
    ));
    blocks.push(Block::Field(
        "Keys",
        report.distinct_keys.map_or("a sample cannot tell how many, nor their median; use --approx".into(), |keys| {
            figure(keys, report.distinct_keys_interval)
        }),
    ));
    let per_key = &report.rows_per_key;
    if let (Some(max_ratio), Some(p99_ratio), Some(mean)) =
        (per_key.max_over_median, per_key.p99_over_median, per_key.mean)
    {
        let quantiles = [
            ("min", per_key.min),
            ("median", per_key.median),
            ("p90", per_key.p90),
            ("p95", per_key.p95),
            ("p99", per_key.p99),
            ("max", per_key.max),
        ];
        blocks.push(Block::Field(
            "Per key",
            format!(
                "{}, mean {} (exact)",
                quantiles.iter().filter_map(|(name, rows)| Some(format!("{name} {}", count((*rows)?)))).join(", "),
                if mean < 1000.0 { format!("{mean:.1}") } else { count(mean.round() as u64) }
            ),
        ));
        blocks.push(Block::Field("", format!("max/median {}, p99/median {}", ratio(max_ratio), ratio(p99_ratio))));
    }
    blocks.extend(report.unlisted_rows_at_most.map(|bound| {
        Block::Field(
            "Bound",
            format!("a key with over {} is certain to be counted; the median is not known", counted(bound, "row")),
        )
    }));

    let partitions = &report.partitions;
    let (at, largest) = partitions.rows.iter().copied().enumerate().max_by_key(|(_, rows)| *rows).unwrap_or_default();
    let keys =
        partitions.distinct_keys.as_ref().map_or(String::new(), |keys| format!(" of {}", counted(keys[at], "key")));
    let placed = format!(
        "{}, hashed on {key}; {} empty ({})",
        counted(partitions.count as u64, "partition"),
        count(partitions.empty as u64),
        if is_sampled { "estimated" } else { "exact" }
    );
    blocks.push(Block::Field("Shuffle", placed));
    blocks.push(Block::Field(
        "",
        format!(
            "the largest, {at}, has {}{keys}: {} the mean",
            counted(largest, "row"),
            ratio(partitions.max_over_mean)
        ),
    ));
    let hot = report
        .top_keys
        .iter()
        .filter(|key| key.share * partitions.count as f64 > 1.0 && key.rows > 1)
        .into_group_map_by(|key| key.partition);
    for (partition, keys) in
        hot.into_iter().filter(|(_, keys)| keys.len() > 1).sorted_by_key(|(partition, _)| *partition)
    {
        blocks.push(Block::Field(
            "",
            format!(
                "{} collide in partition {}",
                keys.iter().map(|key| report::key(&key.values)).join(" and "),
                partition.iter().join("")
            ),
        ));
    }
    // More partitions make any partition smaller, so the advice is given only where some key stands out.
    if report.severity > Severity::Low {
        let helps = if partitions.max_rows_with_8x * 2 < largest { "would help" } else { "would not help" };
        let (more, rows) = (count(8 * partitions.count as u64), counted(partitions.max_rows_with_8x, "row"));
        blocks.push(Block::Field("", format!("more partitions {helps}: with {more}, the largest has {rows}")));
    }
    blocks.push(partition_chart(report));
    blocks.extend(report.notes.iter().map(|note| Block::Field("Note", note.clone())));
    blocks
}

fn partition_chart(profile: &KeyProfile) -> Block {
    let (rows, conf) = (profile.partitions.rows.clone(), SparkConf::default());
    let limit = profile.top_keys.first().map(|key| {
        let width = over(key.estimated_bytes, key.rows).max(1.0);
        let sizes = rows.iter().map(|rows| (*rows as f64 * width) as u64).collect_vec();
        let limit = aqe::SkewRule::of(&conf).limit(&sizes);
        let name = format!("AQE's default threshold of {}, if the rows did not compress", bytes(limit));
        LimitLine { rows: (limit as f64 / width) as u64, name }
    });
    Block::Chart(Chart::Columns(ColumnChart {
        title: "Rows in each partition".into(),
        noun: "partition",
        rows,
        ceiling: 0,
        limit,
    }))
}
