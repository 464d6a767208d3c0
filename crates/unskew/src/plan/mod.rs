//! `unskew plan`: what Spark will do with a query's shuffles, and what each remedy would change.

mod view;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Result, Watch};
use unskew_diagnose::{Advice, HotKey};
use unskew_engine::from_rewrite;
use unskew_model::OperatorKind;
use unskew_model::aqe::Aqe;
use unskew_model::key::HotThreshold;
use unskew_model::units::over;
use unskew_model::{KeyValues, Severity, Side, hash};
use unskew_remedy::skew::Key;
use unskew_remedy::{Choice, Cluster, Prediction, Price, Rewrite, Skew};
use unskew_rewrite::{Analysis, Backend, Fixer, Need, Operator};

use crate::cli::Plan;
use crate::report::secrets::Mask;
use crate::report::{Block, Report};
use crate::tables;

#[derive(Serialize, JsonSchema)]
pub struct Forecast {
    operators: Vec<OperatorReport>,
    /// What was not analysed, and why.
    notes: Vec<String>,
    scale: f64,
}

#[derive(Serialize, JsonSchema)]
struct OperatorReport {
    operator: OperatorKind,
    description: String,
    key_columns: Vec<String>,
    /// Null when no task will stall.
    severity: Option<Severity>,
    aqe: Aqe,
    aqe_reason: String,
    too_close_to_call: bool,
    split_tasks: usize,
    /// The estimated rows, read or produced, of each task that Spark will run.
    task_rows: Vec<u64>,
    sides: Vec<SideReport>,
    /// For a join, the rows that each hot key yields before any other predicate.
    output: Vec<KeyOutput>,
    remedies: Vec<RemedyReport>,
    declined: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct SideReport {
    name: String,
    key: Vec<String>,
    key_types: Vec<String>,
    rows: u64,
    estimated_bytes: u64,
    split_above_bytes: Option<u64>,
    partition_rows: Vec<u64>,
    hot_keys: Vec<HotKey>,
}

#[derive(Serialize, JsonSchema)]
struct KeyOutput {
    values: KeyValues,
    input_rows: [u64; 2],
    rows: u64,
}

#[derive(Serialize, JsonSchema)]
struct RemedyReport {
    #[serde(flatten)]
    advice: Advice,
    largest_task_rows: u64,
    extra_shuffle_bytes: i64,
    task_rows: Vec<u64>,
}

impl Report for Forecast {
    fn blocks(&self) -> Vec<Block> {
        view::blocks(self)
    }

    fn worst(&self) -> Option<Severity> {
        self.operators.iter().filter_map(|operator| operator.severity).max()
    }

    fn mask(&mut self, mask: &mut Mask) {
        for operator in &mut self.operators {
            operator.sides.iter_mut().flat_map(|side| &mut side.hot_keys).for_each(|key| mask.key(&mut key.values));
            operator.output.iter_mut().for_each(|key| mask.key(&mut key.values));
        }
        for operator in &mut self.operators {
            operator.remedies.iter_mut().for_each(|remedy| mask.advice(&mut remedy.advice));
            let keys = operator.sides.iter_mut().flat_map(|side| &mut side.key).chain(&mut operator.key_columns);
            keys.for_each(|key| mask.text(key));
            operator.declined.iter_mut().chain([&mut operator.description]).for_each(|text| mask.prose(text));
        }
        self.notes.iter_mut().for_each(|note| mask.prose(note));
    }
}

pub fn advice(rewrite: &Rewrite, code: String) -> Advice {
    let description = [&rewrite.summary].into_iter().chain(&rewrite.cautions).join("; ");
    Advice { code: Some(code), ..Advice::of(rewrite.remedy, description) }
}

pub fn predict(arguments: &Plan, watch: &Watch) -> Result<Forecast> {
    let (text, scale) = (arguments.sql.text()?, arguments.target.scale);
    let session =
        arguments.sql.session(arguments.sql.resources.settings(watch), arguments.reporting.output.as_deref())?;
    let (cluster, engine) = arguments.target.on(&session);
    let analysis = match tables::analyse(&text, &engine, &cluster, Need::Required)? {
        Ok(analysis) => analysis,
        Err(skipped) => return Ok(Forecast { operators: Vec::new(), notes: vec![skipped.to_string()], scale }),
    };
    let choice = Choice { max_broadcast: arguments.target.max_broadcast, ..Choice::default() };
    let fixer = Fixer::new(&analysis, &engine, &cluster, &choice, Backend::Text);
    let mut operators = Vec::new();
    for operator in &analysis.operators {
        let decision = fixer.decide(operator);
        let Some((skew, prediction)) = operator.statistics.skew().zip(decision.prediction.as_ref()) else { continue };
        let mut report = OperatorReport::new(&analysis, operator, skew, prediction);
        report.remedies.extend(by_settings(operator, skew, prediction, &cluster));
        for alternative in fixer.alternatives(operator, &decision).map_err(from_rewrite)? {
            match alternative.outcome {
                Ok((rewrite, code)) => report
                    .remedies
                    .extend(rewrite.price.clone().map(|price| RemedyReport::new(advice(&rewrite, code), price))),
                Err(reason) => report.declined.push(format!("{}: {reason}", alternative.remedy)),
            }
        }
        operators.push(report);
    }
    Ok(Forecast { operators, notes: analysis.skipped.iter().map(ToString::to_string).collect(), scale })
}

/// The settings that make AQE split the join, and what it would then do.
fn by_settings(operator: &Operator, skew: &Skew, prediction: &Prediction, cluster: &Cluster) -> Option<RemedyReport> {
    let (advice, mut cured) =
        (Advice::from_verdict(&prediction.verdict).filter(|_| prediction.stalls)?, cluster.clone());
    advice.conf.iter().for_each(|(name, value)| drop(cured.conf.set(name, value)));
    let after = operator.shape.predict(skew, &cured);
    let partners =
        |key: &Key| skew.inputs[key.larger_side().other()].shuffled_bytes(key.rows[key.larger_side().other()]);
    let extra_shuffle_bytes = skew.hot_keys().iter().map(partners).sum::<i64>() * after.split_tasks as i64;
    Some(RemedyReport::new(advice, Price { task_rows: after.task_rows, extra_shuffle_bytes }))
}

impl RemedyReport {
    fn new(advice: Advice, price: Price) -> Self {
        Self {
            advice,
            largest_task_rows: price.largest_task_rows(),
            extra_shuffle_bytes: price.extra_shuffle_bytes,
            task_rows: price.task_rows,
        }
    }
}

impl OperatorReport {
    fn new(analysis: &Analysis, operator: &Operator, skew: &Skew, prediction: &Prediction) -> Self {
        let hot = skew.hot_keys();
        let side = |side: Side| {
            let (input, key) = (&skew.inputs[side], analysis.key_text(operator, side));
            SideReport {
                name: operator.shape.label(side),
                key_types: operator.shape.key_types.iter().map(ToString::to_string).collect(),
                rows: input.rows(),
                estimated_bytes: input.shuffled_bytes(input.rows()) as u64,
                split_above_bytes: prediction.split_above_bytes.map(|limits| limits[side]),
                // Without a key, Spark has one partition.
                partition_rows: if key.is_empty() { vec![input.rows()] } else { input.partition_rows.clone() },
                hot_keys: hot_on_side(&hot, skew, side),
                key,
            }
        };
        let output = |key: &Key| KeyOutput { values: key.values.clone(), input_rows: key.rows, rows: key.output_rows };
        Self {
            operator: operator.shape.kind,
            description: operator.title.clone(),
            key_columns: operator.key_columns(skew.keys.first().map_or(Side::Left, Key::larger_side)),
            severity: prediction.stalls.then(|| Severity::of_key(skew.ratio())),
            aqe: prediction.verdict.aqe,
            aqe_reason: prediction.verdict.reason.clone(),
            too_close_to_call: prediction.too_close_to_call,
            split_tasks: prediction.split_tasks,
            task_rows: prediction.task_rows.clone(),
            sides: Side::BOTH.into_iter().take(operator.keys.len()).map(side).collect(),
            output: hot.iter().filter(|_| operator.shape.kind == OperatorKind::Join).map(output).collect(),
            remedies: Vec::new(),
            declined: Vec::new(),
        }
    }
}

/// Those of an operator's hot keys that owe it to this side.
fn hot_on_side(hot: &[Key], skew: &Skew, side: Side) -> Vec<HotKey> {
    let (rows, partitions, explodes) = (skew.inputs[side].rows(), skew.partitions(), skew.explodes());
    let threshold = HotThreshold::new(rows, partitions, skew.keys.iter().map(|key| key.rows[side]));
    let own = hot.iter().filter(|key| threshold.is_hot(key.rows[side]) || (explodes && key.rows[side] > 1));
    let report = |key: &Key| HotKey {
        values: key.values.clone(),
        rows: key.rows[side],
        share: over(key.rows[side], rows),
        partition: Some(hash::partition(key.hash, partitions)),
    };
    own.sorted_by_key(|key| std::cmp::Reverse(key.rows[side])).map(report).collect()
}
