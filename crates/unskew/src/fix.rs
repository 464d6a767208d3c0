//! `unskew fix`: prints the script to stdout with its skewed statements rewritten, and the reasons to stderr.

use std::collections::BTreeMap;

use itertools::Itertools;
use unskew_data::{Error, Result, Watch};
use unskew_engine::{Session, compare, from_rewrite, from_sql};
use unskew_model::aqe::Verdict;
use unskew_model::units::{count, counted};
use unskew_remedy::{Choice, Price};
use unskew_rewrite::{Analysis, Backend, Fixed, Fixer, Outcome};
use unskew_sql::Span;

use crate::cli::FixArgs;
use crate::output;
use crate::report::printable;
use crate::script::{Analysed, Script, StatementState};
use crate::status::ExitStatus;

/// The results of the script's statements that have been handled so far.
#[derive(Default)]
struct Progress {
    rewrites: Vec<(Span, String)>,
    settings: Vec<BTreeMap<String, String>>,
    has_analysed: bool,
    unanalysed_parts: u64,
    has_failed_check: bool,
}

/// Prints a message on one line. A name may hold a line break, which must not pass for the start of another message.
fn tell(message: impl AsRef<str>) {
    output::tell(printable(message.as_ref(), false));
}

pub fn run(arguments: &FixArgs, watch: &Watch) -> Result<ExitStatus> {
    let script = Script::read(&arguments.sql, None, watch)?;
    let choice = Choice {
        remedy: arguments.remedy,
        hot_keys: Some(arguments.hot_keys.clone()).filter(|keys| !keys.is_empty()),
        max_broadcast: arguments.target.max_broadcast,
        ..Choice::default()
    };
    let mut progress = Progress::default();
    script.for_each_statement(&arguments.target, &choice, |statement| {
        match &statement.state {
            StatementState::Setting => {
                tell(statement.placed("it is a setting, which the later statements are analysed under"))
            }
            StatementState::NoQuery(note) => tell(statement.placed(note)),
            StatementState::Unanalysed(note) => {
                progress.unanalysed_parts += 1;
                tell(statement.placed(note));
            }
            StatementState::Analysed(analysed) => {
                statement.place.iter().for_each(|place| tell(format!("{place}:")));
                let fixed = progress.fix(analysed, &choice, arguments.check)?;
                progress.rewrites.extend(fixed.map(|text| (statement.span, text)));
            }
        }
        Ok(())
    })?;

    let mut text = script.text.clone();
    progress.rewrites.iter().rev().for_each(|(span, fixed)| text.replace_range(span.start..span.end, fixed));
    let shown = output::fit_for(None, text.trim_end());
    output::print(None, &shown)?;
    if shown != text.trim_end() {
        tell("note: control characters are shown as escapes; for the exact SQL, send it to a file");
    }
    offer_settings(&Verdict::merged_settings(progress.settings.iter()));
    if progress.rewrites.is_empty() {
        tell(format!(
            "the query is unchanged{}",
            if progress.has_analysed { "" } else { ": we could analyse none of it" }
        ));
    }
    let unanalysed = Some(progress.unanalysed_parts).filter(|parts| *parts > 0 && progress.has_analysed);
    unanalysed
        .iter()
        .for_each(|parts| tell(format!("we could not analyse {}, so skew may remain", counted(*parts, "part"))));
    Ok(match () {
        _ if arguments.check && !progress.has_analysed => nothing_proved("there was no rewrite to compare"),
        _ if arguments.check && unanalysed.is_some() && progress.rewrites.is_empty() => {
            nothing_proved("there was no rewrite to compare, and a part that we could not analyse may need one")
        }
        _ if progress.has_failed_check => ExitStatus::GateTripped,
        _ => ExitStatus::Done,
    })
}

impl Progress {
    /// Fixes one statement and explains the decisions on stderr. Returns the statement's new text, if it was rewritten.
    fn fix(&mut self, analysed: &Analysed, choice: &Choice, is_checked: bool) -> Result<Option<String>> {
        let Analysed { query, session, engine, cluster, analysis } = *analysed;
        let mut fixer = Fixer::new(analysis, engine, cluster, choice, Backend::Text);
        let outcomes = fixer.fix_all().map_err(from_rewrite)?;
        outcomes.iter().for_each(|fixed| explain(fixed, cluster.cores));
        analysis.advice().into_iter().for_each(|advice| tell(format!("note: {advice}")));
        analysis.skipped.iter().for_each(|skipped| tell(skipped.to_string()));
        if analysis.operators.is_empty() && analysis.skipped.is_empty() {
            tell("the query has no join, aggregate or window that shuffles by a key");
        }
        self.settings.push(crate::plan::settings_for(outcomes.iter().map(|fixed| &fixed.decision)));
        let lacks_rows = |fixed: &&Fixed| fixed.operator.lacks_rows() && matches!(fixed.outcome, Outcome::Left(_));
        let without_rows = outcomes.iter().filter(lacks_rows).collect_vec();
        without_rows
            .iter()
            .for_each(|fixed| tell(format!("note: the {}: {}", fixed.operator.title, crate::plan::NO_ROWS)));
        self.unanalysed_parts += (analysis.skipped.len() + without_rows.len()) as u64;
        self.has_analysed |= !analysis.operators.is_empty() || analysis.skipped.is_empty();

        let Some(fixed) = fixer.text().map_err(from_rewrite)? else { return Ok(None) };
        let coercion = analysis.bound.dialect.coercion;
        let mode = if coercion.ansi { "on" } else { "off" };
        tell(format!(
            "the rewrite assumes Spark {} with ANSI mode {mode}; for another, use --spark-version and --conf",
            coercion.version
        ));
        let (statement, filled_in) = query.as_in_script(&fixed).map_err(from_sql)?;
        if !filled_in.is_empty() {
            let names = filled_in.iter().map(|name| format!("${{{name}}}")).join(", ");
            tell(format!(
                "note: the rewrite holds only for the given value of {names}; fix the script again for another"
            ));
        }
        self.has_failed_check |= is_checked && matches!(check(session, analysis, &fixed)?, ExitStatus::GateTripped);
        Ok(Some(statement))
    }
}

fn explain(Fixed { operator, decision, outcome }: &Fixed, cores: usize) {
    let title = &operator.title;
    match outcome {
        Outcome::Left(reason) => tell(format!("left the {title} as it is: {reason}")),
        Outcome::Declined(reasons) => tell(format!("could not rewrite the {title}: {reasons}")),
        Outcome::Rewritten(rewrite) => {
            tell(format!("rewrote the {title} with {}: {}", rewrite.remedy, rewrite.summary));
            let before = decision.prediction.iter().flat_map(|prediction| &prediction.task_rows).max();
            if let Some((before, price)) = before.zip(rewrite.price.as_ref()) {
                tell(format!("  largest task: {} rows before, {}", count(*before), after(price, cores)));
            }
            rewrite.cautions.iter().for_each(|caution| tell(format!("  note: {caution}")));
        }
    }
}

fn after(price: &Price, cores: usize) -> String {
    let (piece, task) = (price.largest_piece_rows, price.largest_task_rows());
    if task <= 2 * piece {
        return format!("about {} after (estimated)", count(task));
    }
    let cores = counted(cores as u64, "core");
    format!("about {} after, which AQE merges to {} on {cores} (estimated)", count(piece), count(task))
}

fn offer_settings(settings: &BTreeMap<String, String>) {
    if !settings.is_empty() {
        tell("AQE would split the original with these settings instead:");
        settings.iter().for_each(|(name, value)| tell(format!("    {name}={value}")));
        Verdict::cautions(settings).iter().for_each(|caution| tell(format!("  note: {caution}")));
    }
}

fn nothing_proved(reason: impl std::fmt::Display) -> ExitStatus {
    tell(format!("check FAILED, as it could compare nothing: {reason}"));
    ExitStatus::GateTripped
}

/// Runs the original and the rewritten statement, and compares their rows. The rewrite is parsed again from its text,
/// so that the check covers what is printed.
fn check(session: &Session, original: &Analysis, fixed: &str) -> Result<ExitStatus> {
    let comparison = match session.bind(fixed).and_then(|(_, fixed)| compare(session, &original.bound, &fixed)) {
        Ok(comparison) => comparison,
        Err(error @ (Error::Declined(_) | Error::Query(_) | Error::Usage(_))) => return Ok(nothing_proved(error)),
        Err(error) => return Err(error),
    };
    if let Some(difference) = &comparison.difference {
        let proviso = "Unless the query leaves rows to chance (ties in a window's order, LIMIT, rand)";
        tell(format!("check FAILED: {difference}. {proviso}, do not use the rewrite"));
        return Ok(ExitStatus::GateTripped);
    }
    comparison
        .left_out
        .iter()
        .for_each(|(column, reason)| tell(format!("check left out the values of {column}: {reason}")));
    if comparison.rows == 0 || comparison.compared_columns == 0 {
        return Ok(nothing_proved(if comparison.rows == 0 {
            "the query returns no rows from these tables"
        } else {
            "every column was left out"
        }));
    }
    let rounding = if comparison.is_identical { "" } else { ", but for the last digits of floating-point values" };
    tell(format!("check passed: the same columns and the same {}{rounding}", counted(comparison.rows, "row")));
    tell(
        "  It ran on the embedded engine, so it cannot prove the rows' order, nor that Spark reads the query as we do",
    );
    Ok(ExitStatus::Done)
}
