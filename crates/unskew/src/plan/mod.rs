//! `unskew plan`: what Spark will do with a query's shuffles, and what each remedy would change.

mod view;

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Result, Watch};
use unskew_diagnose::{Advice, Baseline, HotKey, Quote};
use unskew_engine::{from_rewrite, from_sql};
use unskew_model::OperatorKind;
use unskew_model::aqe::{Aqe, Verdict};
use unskew_model::key::HotThreshold;
use unskew_model::units::over;
use unskew_model::{KeyValues, Remark, Severity, Side, hash};
use unskew_remedy::skew::Key;
use unskew_remedy::{Action, Choice, Decision, Prediction, Price, Reason, Rewrite, Skew};
use unskew_rewrite::{Analysis, Backend, Fixer, Operator, Skipped};

use crate::cli::PlanArgs;
use crate::report::mask::{HIDDEN, Mask};
use crate::report::{Block, Caveat, CaveatKind, Report};
use crate::script::{Analysed, Script, StatementState};

pub const NO_ROWS: &str = "these tables give an input of it no rows, so its keys say nothing";

#[derive(Default, Serialize, JsonSchema)]
pub struct Forecast {
    operators: Vec<OperatorReport>,
    /// Notes on what was not analysed and why, and on what would run faster if it were written differently.
    notes: Vec<Remark>,
    scale: f64,
    /// The indices in `notes` of the notes on unanalysed parts of the script, which may hold skew.
    #[serde(skip)]
    unanalysed: Vec<usize>,
    #[serde(skip)]
    has_analysed_a_query: bool,
    #[serde(skip)]
    map_keys: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct OperatorReport {
    /// The number of the script's statement that has the operator, counting from 1.
    statement: usize,
    operator: OperatorKind,
    description: String,
    key_columns: Vec<String>,
    /// The severity of the operator's skew. Null when no task will stall.
    severity: Option<Severity>,
    aqe: Aqe,
    aqe_reason: String,
    too_close_to_call: bool,
    split_tasks: usize,
    /// The estimated rows, read or produced, of each task that Spark will run.
    task_rows: Vec<u64>,
    /// The operator's inputs. A join's left side comes first, and then its right side.
    sides: Vec<SideReport>,
    /// For a join, the rows that each hot key yields before any other predicate.
    output: Vec<KeyOutput>,
    /// The operator's price without any remedy.
    as_written: Quote,
    remedies: Vec<RemedyReport>,
    declined: Vec<Remark>,
    /// Whether an input of the operator has no rows, while no other input shows skew.
    #[serde(skip)]
    lacks_rows: bool,
}

#[derive(Serialize, JsonSchema)]
struct SideReport {
    name: String,
    key: Vec<String>,
    key_types: Vec<String>,
    rows: u64,
    /// The estimated size of this side's shuffle in bytes, after compression.
    estimated_bytes: u64,
    split_above_bytes: Option<u64>,
    /// The rows of each partition before AQE merges or splits any, indexed by partition.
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

    fn caveats(&self) -> Vec<Caveat> {
        let (without_rows, judged): (Vec<_>, Vec<_>) = self.operators.iter().partition(|operator| operator.lacks_rows);
        let parts = self.unanalysed.iter().map(|at| self.notes[*at].to_string());
        let parts = parts.chain(without_rows.iter().map(|operator| format!("{}: {NO_ROWS}", operator.description)));
        let parts = parts.map(|message| CaveatKind::NotAnalysed.with(message)).collect_vec();
        let is_blank = !self.has_analysed_a_query || (judged.is_empty() && !parts.is_empty());
        let blank = is_blank.then(|| CaveatKind::NothingToJudge.with("no join, aggregate or window was analysed"));
        parts.into_iter().chain(blank).collect()
    }

    fn worst(&self) -> Option<Severity> {
        self.operators.iter().filter_map(|operator| operator.severity).max()
    }

    fn mask(&mut self, mask: &mut Mask) {
        self.map_keys.iter().for_each(|key| mask.hide_in_names(key));
        for operator in &mut self.operators {
            operator.sides.iter_mut().flat_map(|side| &mut side.hot_keys).for_each(|key| mask.key(&mut key.values));
            operator.output.iter_mut().for_each(|key| mask.key(&mut key.values));
        }
        self.operators.iter_mut().for_each(|operator| operator.mask_text(mask));
        self.notes.iter_mut().for_each(Remark::mask);
    }
}

pub fn advice(rewrite: &Rewrite, code: String) -> Advice {
    let description = [&rewrite.summary].into_iter().chain(&rewrite.cautions).join("; ");
    Advice { code: Some(code), ..Advice::of(rewrite.remedy, description) }
}

pub fn predict(arguments: &PlanArgs, watch: &Watch) -> Result<Forecast> {
    let mut script = Script::read(&arguments.sql, arguments.reporting.output.as_deref(), watch)?;
    script.masks_paths = arguments.reporting.mask_keys;
    let mut forecast = Forecast { scale: arguments.target.scale, ..Forecast::default() };
    let choice = Choice { max_broadcast: arguments.target.max_broadcast, ..Choice::default() };
    script.for_each_statement(&arguments.target, &choice, |statement| {
        let (unanalysed, others) = match &statement.state {
            StatementState::Setting => (Vec::new(), Vec::new()),
            StatementState::NoQuery(note) => (Vec::new(), vec![note.clone()]),
            StatementState::Unanalysed(note) => (vec![note.clone()], Vec::new()),
            StatementState::Analysed(analysed) => {
                let placed = |report: OperatorReport| OperatorReport {
                    statement: statement.number,
                    description: statement.placed(report.description),
                    ..report
                };
                forecast.has_analysed_a_query = true;
                forecast.map_keys.extend(analysed.analysis.bound.map_keys.iter().cloned());
                forecast.operators.extend(operators(analysed, &choice)?.into_iter().map(placed));
                let skipped = analysed.analysis.skipped.iter().map(Skipped::remark).collect();
                (skipped, analysed.analysis.advice().into_iter().map(Remark::plain).collect())
            }
        };
        forecast.unanalysed.extend((0..unanalysed.len()).map(|at| forecast.notes.len() + at));
        let notes = unanalysed.iter().chain(&others);
        forecast.notes.extend(notes.map(|note| note.within(|note| statement.placed(note))));
        Ok(())
    })?;
    let remedies = forecast.operators.iter_mut().flat_map(|operator| &mut operator.remedies);
    Advice::merge_settings(remedies.map(|remedy| &mut remedy.advice).collect());
    Ok(forecast)
}

fn operators(
    Analysed { query, engine, cluster, analysis, .. }: &Analysed,
    choice: &Choice,
) -> Result<Vec<OperatorReport>> {
    let fixer = Fixer::new(analysis, *engine, cluster, choice, Backend::Text);
    let decisions = analysis.operators.iter().map(|operator| (operator, fixer.decide(operator))).collect_vec();
    let settings = settings_for(decisions.iter().map(|(_, decision)| decision));
    let mut operators = Vec::new();
    for (operator, decision) in &decisions {
        let Some((skew, prediction)) = operator.statistics.skew().zip(decision.prediction.as_ref()) else { continue };
        let sizing = fixer.case(operator).sizing(&decision.hot);
        let Some(baseline) = Baseline::of(sizing, None) else { continue };
        let mut report = OperatorReport::new(analysis, operator, skew, prediction, baseline.doing_nothing());
        if let Action::Leave(reason @ Reason::Trivial(_)) = &decision.action {
            (report.severity, report.aqe_reason) = (None, format!("{}; but {reason}", report.aqe_reason));
        }
        if offers_settings(decision) {
            let priced = Advice::of_settings(&settings).zip(sizing.with_settings(&settings));
            report.remedies.extend(priced.map(|(advice, price)| RemedyReport::new(advice, price, &baseline)));
        }
        for alternative in fixer.alternatives(operator, decision).map_err(from_rewrite)? {
            match alternative.outcome {
                Ok((rewrite, code)) => {
                    let (code, _) = query.as_in_script(&code).map_err(from_sql)?;
                    let priced = |price| RemedyReport::new(advice(&rewrite, code), price, &baseline);
                    report.remedies.extend(rewrite.price.clone().map(priced));
                }
                Err(reason) => {
                    report.declined.push(reason.remark().within(|reason| format!("{}: {reason}", alternative.remedy)))
                }
            }
        }
        operators.push(report);
    }
    Ok(operators)
}

fn offers_settings(decision: &Decision) -> bool {
    let has_settings = decision
        .prediction
        .as_ref()
        .is_some_and(|prediction| prediction.stalls && !prediction.verdict.settings.is_empty());
    has_settings && !matches!(decision.action, Action::Leave(Reason::Trivial(_)))
}

/// One set of Spark settings under which AQE splits every join that some settings would make it split.
pub fn settings_for<'a>(decisions: impl Iterator<Item = &'a Decision>) -> BTreeMap<String, String> {
    let predictions = decisions.filter(|decision| offers_settings(decision)).flat_map(|decision| &decision.prediction);
    Verdict::merged_settings(predictions.map(|prediction| &prediction.verdict.settings))
}

impl RemedyReport {
    fn new(advice: Advice, price: Price, baseline: &Baseline) -> Self {
        Self {
            advice: Advice { price: Some(baseline.quote(&price, 0)), ..advice },
            largest_task_rows: price.largest_task_rows(),
            extra_shuffle_bytes: price.extra_shuffle_bytes,
            task_rows: price.task_rows,
        }
    }
}

impl OperatorReport {
    /// Masks the SQL and the names in an operator's report. The description and the AQE reason stay, as they hold only
    /// the names of tables, and a table that is named by a path is masked already.
    fn mask_text(&mut self, mask: &mut Mask) {
        self.sides.iter_mut().flat_map(|side| &mut side.key).for_each(|key| mask.sql(key));
        self.remedies.iter_mut().for_each(|remedy| mask.advice(&mut remedy.advice));
        self.declined.iter_mut().for_each(Remark::mask);
        for name in &mut self.key_columns {
            if name.contains('(') {
                *name = HIDDEN.into();
            }
            mask.name(name);
        }
    }

    fn new(analysis: &Analysis, operator: &Operator, skew: &Skew, prediction: &Prediction, as_written: Quote) -> Self {
        let hot = skew.hot_keys();
        let side = |side: Side| {
            let (input, key) = (&skew.inputs[side], analysis.key_text(operator, side));
            SideReport {
                name: operator.shape.label(side),
                key_types: operator.shape.key_types.iter().map(ToString::to_string).collect(),
                rows: input.rows(),
                estimated_bytes: input.shuffled_bytes(input.rows()) as u64,
                split_above_bytes: prediction.split_above_bytes.map(|limits| limits[side]),
                // An operator without a key runs in a single partition.
                partition_rows: if key.is_empty() { vec![input.rows()] } else { input.partition_rows.clone() },
                hot_keys: hot_on_side(&hot, skew, side),
                key,
            }
        };
        let output = |key: &Key| KeyOutput { values: key.values.clone(), input_rows: key.rows, rows: key.output_rows };
        Self {
            statement: 1,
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
            as_written,
            remedies: Vec::new(),
            declined: Vec::new(),
            lacks_rows: operator.lacks_rows() && !prediction.stalls,
        }
    }
}

/// The operator's hot keys that are hot because of their rows on this side, with the largest first.
fn hot_on_side(hot: &[Key], skew: &Skew, side: Side) -> Vec<HotKey> {
    let (rows, partitions, explodes) = (skew.inputs[side].rows(), skew.partitions(), skew.explodes());
    let threshold = HotThreshold::new(rows, partitions, skew.keys.iter().map(|key| key.rows[side]));
    let side_keys = hot.iter().filter(|key| threshold.is_hot(key.rows[side]) || (explodes && key.rows[side] > 1));
    let report = |key: &Key| HotKey {
        values: key.values.clone(),
        rows: key.rows[side],
        share: over(key.rows[side], rows),
        partition: Some(hash::partition(key.hash, partitions)),
    };
    side_keys.sorted_by_key(|key| std::cmp::Reverse(key.rows[side])).map(report).collect()
}
