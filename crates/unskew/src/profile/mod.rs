//! `unskew profile`: measures a key's skew in a table.

mod frame;
mod table;
mod view;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Error, Result};
use unskew_model::key::{is_placeholder, max_over_mean};
use unskew_model::summary::{Approximate, FINER, Summary};
use unskew_model::units::{self, over};
use unskew_model::{DataType, KeyValues, Remark, Severity, same_name};
use unskew_sql::quote;

use crate::report;
use crate::report::mask::{HIDDEN, Mask};
use crate::report::{Block, Caveat, CaveatKind, Report};
use crate::request::ProfileRequest;

pub use self::frame::of_frame;
pub use self::table::of_table;

/// The fewest top keys that are counted, however few the report lists, since the verdict depends on them.
const MIN_TOP_KEYS: usize = 10;

#[derive(JsonSchema, Serialize)]
pub struct KeyProfile {
    verdict: Remark,
    severity: Severity,
    key_columns: Vec<String>,
    /// The types that the key was hashed as.
    key_types: Vec<String>,
    /// Whether every figure is exact.
    exact: bool,
    rows: u64,
    /// The 95% interval for `rows`. Null unless the rows were sampled, as are the other intervals for rows.
    rows_interval: Option<[u64; 2]>,
    null_rows: u64,
    null_rows_interval: Option<[u64; 2]>,
    /// The number of distinct keys. Null for a sample, which cannot tell that number.
    distinct_keys: Option<u64>,
    /// The interval for `distinct_keys` at three standard errors. Null unless a sketch estimated the number.
    distinct_keys_interval: Option<[u64; 2]>,
    rows_per_key: RowsPerKey,
    top_keys: Vec<TopKey>,
    /// With `--approx`, a hard bound on the rows of any key that could not be listed.
    unlisted_rows_at_most: Option<u64>,
    partitions: Partitions,
    notes: Vec<String>,
    next_step: String,
    /// The verb between the key's name and the verdict, such as "is" in "city is skewed".
    #[serde(skip)]
    verb: &'static str,
}

/// The distribution of the number of rows in a key. A figure is null where `--sample` or `--approx` cannot tell it.
#[derive(JsonSchema, Serialize, Default)]
struct RowsPerKey {
    min: Option<u64>,
    mean: Option<f64>,
    median: Option<u64>,
    p90: Option<u64>,
    p95: Option<u64>,
    p99: Option<u64>,
    max: Option<u64>,
    max_over_median: Option<f64>,
    p99_over_median: Option<f64>,
}

#[derive(JsonSchema, Serialize)]
struct TopKey {
    values: KeyValues,
    rows: u64,
    rows_interval: Option<[u64; 2]>,
    share: f64,
    /// The estimated size of the key's rows with all their columns, before compression.
    estimated_bytes: u64,
    partition: Option<usize>,
    placeholder: bool,
}

#[derive(JsonSchema, Serialize)]
struct Partitions {
    count: usize,
    /// The rows of each partition, indexed by partition. Empty partitions are included as zeros.
    rows: Vec<u64>,
    distinct_keys: Option<Vec<u64>>,
    max_over_mean: f64,
    empty: usize,
    /// The rows of the largest partition if there were eight times as many partitions.
    max_rows_with_8x: u64,
}

/// The counts of a key, with the details of the sample or the sketch if the counts are not exact.
#[derive(Default)]
struct KeyCounts {
    summary: Summary,
    sample: Option<Sampled>,
    /// The estimated number of distinct keys with its interval, and the most rows that an unlisted key can have.
    sketch: Option<((u64, [u64; 2]), u64)>,
}

struct Sampled {
    /// The sample counted one row in this many.
    every: u64,
    /// Turns a row count in the sample into a 95% interval for the count in the whole table.
    interval: Box<dyn Fn(u64) -> [u64; 2]>,
}

impl From<Approximate> for KeyCounts {
    fn from(found: Approximate) -> Self {
        let sketch = (found.unlisted_at_most > 0).then_some((found.distinct_keys, found.unlisted_at_most));
        Self { summary: found.summary, sample: None, sketch }
    }
}

impl Report for KeyProfile {
    fn blocks(&self) -> Vec<Block> {
        view::blocks(self)
    }

    fn caveats(&self) -> Vec<Caveat> {
        (self.rows == 0).then(|| CaveatKind::NothingToJudge.with("no row was counted")).into_iter().collect()
    }

    fn worst(&self) -> Option<Severity> {
        Some(self.severity)
    }

    fn mask(&mut self, mask: &mut Mask) {
        self.verdict.mask();
        // The part of a name after a dot may be a map's key, which is data.
        for name in &mut self.key_columns {
            *name = name.split_once('.').map_or(name.clone(), |(column, _)| format!("{column}.{HIDDEN}"));
        }
        self.top_keys.iter_mut().for_each(|key| mask.key(&mut key.values));
    }
}

/// Writes a key column as SQL. A name with dots means a struct's field, unless a column has exactly that name.
fn key_column(key: &str, columns: &[String]) -> Result<String> {
    let key = quote::unquoted(key.trim());
    let exists = |wanted: &str| columns.iter().any(|name| same_name(name, wanted));
    let path = if exists(&key) { vec![&*key] } else { key.split('.').collect() };
    if !exists(path[0]) {
        return Err(Error::unknown_column(&key, columns));
    }
    Ok(path.into_iter().map(quote::name).join("."))
}

fn require_hashable(types: &[DataType], keys: &[String]) -> Result<()> {
    match types.iter().zip(keys).find(|(data_type, _)| !data_type.is_hashable()) {
        Some((data_type, key)) => Err(Error::Declined(format!(
            "{key} has the type {data_type}, which we cannot hash as Spark does; choose another key"
        ))),
        None => Ok(()),
    }
}

fn report(
    request: &ProfileRequest,
    KeyCounts { summary, sample, sketch }: &KeyCounts,
    types: &[DataType],
    width: f64,
) -> KeyProfile {
    let (count, scale) = (request.partitions as usize, sample.as_ref().map_or(1, |sample| sample.every));
    let interval = |rows: u64| sample.as_ref().map(|sample| (sample.interval)(rows));
    let exact = sample.is_none() && sketch.is_none();
    let distinct_keys = sketch.map(|((estimate, _), _)| estimate).or(exact.then(|| summary.distinct_keys()));
    let top_rows = summary.top.first().map(|key| key.rows * scale);
    let quantile = |fraction: f64| exact.then(|| summary.rows_per_key(fraction));
    let over_median = |rows: Option<u64>| Some(over(rows?, quantile(0.5)?));
    let rows_per_key = RowsPerKey {
        min: quantile(0.0),
        mean: distinct_keys.map(|keys| over(summary.rows, keys)),
        median: quantile(0.5),
        p90: quantile(0.9),
        p95: quantile(0.95),
        p99: quantile(0.99),
        max: top_rows.or(quantile(1.0)),
        max_over_median: over_median(top_rows),
        p99_over_median: over_median(quantile(0.99)),
    };
    let top_key = |key: &unskew_model::KeyCount| TopKey {
        values: key.values.clone(),
        rows: key.rows * scale,
        rows_interval: interval(key.rows),
        share: over(key.rows, summary.rows),
        estimated_bytes: ((key.rows * scale) as f64 * width) as u64,
        partition: key.partition(count),
        placeholder: key.values.iter().flatten().any(|text| is_placeholder(text)),
    };
    let rows = summary.partition_rows(count).iter().map(|rows| rows * scale).collect_vec();
    let partitions = Partitions {
        count,
        distinct_keys: exact
            .then(|| (0..count).map(|at| summary.partition_keys.get(at).copied().unwrap_or(0)).collect()),
        max_over_mean: max_over_mean(&rows),
        empty: rows.iter().filter(|rows| **rows == 0).count(),
        max_rows_with_8x: summary.partition_rows(count * FINER).into_iter().max().unwrap_or(0) * scale,
        rows,
    };
    let Judgement { severity, verb, verdict } = judge(summary, &rows_per_key, count, scale);
    let next_step = match severity {
        Severity::Low => "nothing, for this key",
        _ => {
            "a join, window or repartition on this key will stall on one task. Give the query to unskew plan, to see what AQE does, or to unskew fix"
        }
    };
    KeyProfile {
        verb,
        verdict,
        severity,
        key_columns: request.key.clone(),
        key_types: types.iter().map(ToString::to_string).collect(),
        exact,
        rows: summary.rows * scale,
        rows_interval: interval(summary.rows),
        null_rows: summary.null_rows * scale,
        null_rows_interval: interval(summary.null_rows),
        distinct_keys,
        distinct_keys_interval: sketch.map(|((_, interval), _)| interval),
        rows_per_key,
        top_keys: summary.top.iter().take(request.top as usize).map(top_key).collect(),
        unlisted_rows_at_most: sketch.map(|(_, bound)| bound),
        partitions,
        notes: sample
            .iter()
            .map(|sample| {
                format!(
                    "1 row in {} was counted; intervals hold with 95% confidence, however the rows are sorted",
                    units::count(sample.every)
                )
            })
            .collect(),
        next_step: next_step.into(),
    }
}

struct Judgement {
    severity: Severity,
    verb: &'static str,
    verdict: Remark,
}

fn judge(summary: &Summary, per_key: &RowsPerKey, partitions: usize, scale: u64) -> Judgement {
    let low = |verb: &'static str, verdict: Remark| Judgement { severity: Severity::Low, verb, verdict };
    let Some(top) = summary.top.first() else {
        return low(
            "has",
            Remark::plain(if summary.rows == 0 { "no rows" } else { "no key that is large enough to stand out" }),
        );
    };
    let share = over(top.rows, summary.rows);
    // A masked report numbers the largest key first, so a fresh mask gives that key the same label.
    let mut masked = top.values.clone();
    Mask::default().key(&mut masked);
    let key = Remark::quoting(report::key(&top.values), report::key(&masked));
    let holds = key.within(|key| format!("{key} holds {} of the rows", units::percent(share)));
    // With few keys the median may be the hot key itself, so the key is also compared with the mean of the others.
    let others = summary.distinct_keys().saturating_sub(1);
    let against_others = if others == 0 { f64::INFINITY } else { over(top.rows * others, summary.rows - top.rows) };
    // A key with over half of the rows gets at least medium severity, which starts above a ratio of 5. With few keys,
    // the ratio to the median would hide such a key.
    let ratio = match (per_key.max_over_median, per_key.mean) {
        (Some(ratio), _) if share > 0.5 && top.rows >= 10 => ratio.max(against_others).max(5.1),
        (Some(ratio), _) => ratio,
        (None, Some(mean)) => (top.rows as f64 / mean).max(if share > 0.5 { 5.1 } else { 0.0 }),
        // A sample overstates the median, which can only understate the ratio.
        (None, None) => over(top.rows, summary.rows_per_key(0.5).max(3)).max(if share > 0.5 { 5.1 } else { 0.0 }),
    };
    let against =
        per_key.max_over_median.map_or(String::new(), |ratio| format!(", {} the median key", units::ratio(ratio)));
    match Severity::of_key(ratio) {
        Severity::Low => low("is", holds.within(|holds| format!("not skewed: {holds}{against}"))),
        // A key with under 100,000 rows, and under half the rows of a mean partition, stalls no task whatever its
        // ratio.
        _ if top.rows * scale < 100_000 && share * (partitions as f64) < 0.5 => {
            let small =
                |holds: &str| format!("no key big enough to matter: {holds}{against}, under half of a mean partition");
            low("has", holds.within(small))
        }
        severity => {
            Judgement { severity, verb: "is", verdict: holds.within(|holds| format!("skewed: {holds}{against}")) }
        }
    }
}
