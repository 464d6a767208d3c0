//! Builds the event and the log line that name the hot keys. Key values are users' data, so this module masks or
//! shortens them before anything is printed.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::aqe::{Aqe, Verdict};
use unskew_model::key::{describe, is_placeholder};
use unskew_model::plugin::{Key, MIN_ROW_LOAD, Measure, Outcome, Report};
use unskew_model::text::{printable, shortened};
use unskew_model::units::percent;

use crate::context::DecisionContext;
use crate::region::Region;
use crate::shuffle::{KeyId, SampledKey, Shuffle};
use crate::survey::{LoadSource, Survey};

const MAX_KEYS: usize = 10;
const KEYS_IN_A_LINE: usize = 3;
const MAX_CHARACTERS: usize = 100;
/// The least share of a skewed partition's load that a key must have to be reported as hot. A smaller key is not what
/// fills the partition.
const LEAST_SHARE_OF_PARTITION: f64 = 0.05;

/// The worst skew in a region, which the region's report is about.
pub struct WorstSkew<'a> {
    pub shuffle: usize,
    /// The first node that the skew stalls, or `None` if the skewed rows only pass through the region.
    pub operator: Option<usize>,
    measure: Measure,
    /// The hot keys, each with its share of the rows, bytes or pairs, with the largest share first.
    keys: Vec<(&'a SampledKey, f64)>,
}

impl<'a> WorstSkew<'a> {
    pub fn of(region: &'a Region, survey: &Survey) -> Self {
        let loads = survey.worst();
        let fills = |load: f64, partition: usize| {
            let all = loads.partitions[partition];
            all > loads.limit && load >= LEAST_SHARE_OF_PARTITION * all as f64
        };
        let mut subject = match &loads.of {
            LoadSource::Shuffle(at) => {
                let shuffle = &region.shuffles[*at];
                let hot = shuffle.keys().filter(|key| fills(shuffle.key_load(key) as f64, key.partition)).collect_vec();
                let is_wide =
                    hot.iter().max_by_key(|key| shuffle.key_load(key)).is_some_and(|key| shuffle.is_wide(key));
                let share = |key: &SampledKey| match is_wide {
                    true => key.bytes as f64 / shuffle.bytes.max(1) as f64,
                    false => key.rows as f64 / shuffle.rows.max(1) as f64,
                };
                Self {
                    shuffle: *at,
                    operator: region.operators_from(region.read_node(*at)).next(),
                    measure: if is_wide { Measure::Bytes } else { Measure::Rows },
                    keys: hot.into_iter().map(|key| (key, share(key))).collect(),
                }
            }
            LoadSource::Pairs { join, keys, total } => {
                let hot = keys.iter().filter(|key| fills(key.pairs as f64 * MIN_ROW_LOAD, key.partition));
                let hot = hot.sorted_by_key(|key| std::cmp::Reverse(key.pairs)).collect_vec();
                let sampled = |shuffle: &'a Shuffle, id: KeyId| shuffle.keys().find(|key| key.id == id);
                let is_below = |at: &usize| region.operators_from(region.read_node(*at)).contains(join);
                let rows =
                    |at: &usize| hot.first().and_then(|key| sampled(&region.shuffles[*at], key.id)).map(|key| key.rows);
                let shuffle = (0..region.shuffles.len()).filter(is_below).rev().max_by_key(rows).unwrap_or(0);
                let keys = hot.iter().filter_map(|key| {
                    let mut shuffles = [&region.shuffles[shuffle]].into_iter().chain(&region.shuffles);
                    Some((shuffles.find_map(|candidate| sampled(candidate, key.id))?, key.pairs as f64 / *total as f64))
                });
                Self { shuffle, operator: Some(*join), measure: Measure::Pairs, keys: keys.collect() }
            }
        };
        subject.keys.sort_by(|a, b| b.1.total_cmp(&a.1));
        subject
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn report(
        &self,
        context: DecisionContext,
        aqe: Verdict,
        outcome: Outcome,
        remedies: Vec<String>,
        summary: String,
    ) -> Report {
        let shuffle = &context.evidence.shuffles[self.shuffle];
        let named = self.keys.iter().filter(|_| !shuffle.key_names.is_empty());
        let named =
            named.filter_map(|(key, share)| Some((key, share, shuffle.key(key.id).or(context.evidence.key(key.id))?)));
        let (mut keys, mut is_masked) = (Vec::new(), false);
        for (rank, (key, share, text)) in (1..).zip(named.take(MAX_KEYS)) {
            let mut shown = |value: &String| {
                let hides = context.session.masks_keys && !is_placeholder(value);
                is_masked |= hides;
                if hides { format!("key_{rank}") } else { shortened(value, MAX_CHARACTERS) }
            };
            let values = text.shown.iter().map(|value| value.as_ref().map(&mut shown)).collect();
            // The share is rounded to three digits, which is already more precise than a sample.
            let share = (share.min(1.0) * 1e3).round() / 1e3;
            keys.push(Key { values, rows: key.rows, share, partition: key.partition });
        }
        let passes_on = if aqe.aqe == Aqe::Broadcast { OperatorKind::Join } else { OperatorKind::Repartition };
        Report {
            shuffle_id: shuffle.id,
            rows_metric: shuffle.rows_metric,
            operator: self.operator.and_then(|node| context.region.nodes[node].kind()).unwrap_or(passes_on),
            key_columns: shuffle.key_names.iter().map(|name| shortened(name, MAX_CHARACTERS)).collect(),
            keys,
            share_of: self.measure,
            is_inside_cut: false,
            is_masked,
            aqe: aqe.aqe,
            aqe_reason: aqe.reason,
            outcome,
            remedies,
            summary,
        }
    }
}

pub fn line(report: &Report, shuffle: &Shuffle) -> String {
    let share = |key: &Key| format!("{} has about {}", describe(&key.values), percent(key.share));
    let subject = format!("the {} of shuffle {}", report.operator, report.shuffle_id);
    let finding = match (report.key_columns.join(", "), report.keys.iter().take(KEYS_IN_A_LINE).map(share).join(", ")) {
        (columns, _) if columns.is_empty() => format!("{subject} has all its rows in one partition"),
        (columns, _) if !shuffle.has_sampled_keys => {
            format!("{subject} is skewed on {columns}, a UDF that we do not run again to name its keys")
        }
        (columns, keys) if keys.is_empty() => format!("{subject} is skewed on {columns}, but no one key stands out"),
        (columns, keys) => format!("{subject} is skewed on {columns}: {keys} of {}", report.whole()),
    };
    let unmasking = if report.is_masked { " (spark.unskew.maskKeys=false shows the values)" } else { "" };
    // A key must not start a line of its own in the log, nor drive a terminal.
    printable(&format!("{finding}{unmasking}; {}", report.outcome.with(&report.summary)), false)
}
