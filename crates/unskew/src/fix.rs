//! `unskew fix`: one runnable statement on stdout, and the reasons on stderr.

use std::collections::BTreeMap;

use unskew_data::{Error, Result, Watch};
use unskew_engine::{Session, compare, from_rewrite};
use unskew_model::aqe::Verdict;
use unskew_model::units::{count, counted};
use unskew_remedy::Choice;
use unskew_rewrite::{Analysis, Backend, Fixed, Fixer, Need, Outcome};

use crate::cli::Fix;
use crate::output::{self, tell};
use crate::status::Status;
use crate::tables;

pub fn run(arguments: &Fix, watch: &Watch) -> Result<Status> {
    let text = arguments.sql.text()?;
    let session = arguments.sql.session(arguments.sql.resources.settings(watch), None)?;
    let (cluster, engine) = arguments.target.on(&session);
    let need = if arguments.hot_keys.is_empty() { Need::Required } else { Need::Useful };
    let analysis = match tables::analyse(&text, &engine, &cluster, need)? {
        Ok(analysis) => analysis,
        Err(skipped) => {
            output::print(None, text.trim_end())?;
            tell(skipped.to_string());
            return Ok(unchanged(arguments, Some("we could analyse none of it")));
        }
    };
    let choice = Choice {
        remedy: arguments.remedy,
        hot_keys: Some(arguments.hot_keys.clone()).filter(|keys| !keys.is_empty()),
        max_broadcast: arguments.target.max_broadcast,
        ..Choice::default()
    };
    let mut fixer = Fixer::new(&analysis, &engine, &cluster, &choice, Backend::Text);
    let outcomes = fixer.fix_all().map_err(from_rewrite)?;
    let fixed = fixer.text().map_err(from_rewrite)?;
    output::print(None, fixed.as_deref().unwrap_or(text.trim_end()))?;

    outcomes.iter().for_each(explain);
    offer_settings(&crate::plan::settings_for(outcomes.iter().map(|fixed| &fixed.decision)));
    analysis.advice().into_iter().for_each(|advice| tell(format!("note: {advice}")));
    analysis.skipped.iter().for_each(|skipped| tell(skipped.to_string()));
    let Some(fixed) = fixed else {
        let is_unanalysed = analysis.operators.is_empty() && !analysis.skipped.is_empty();
        if analysis.operators.is_empty() && !is_unanalysed {
            tell("the query has no join, aggregate or window that shuffles by a key");
        }
        return Ok(unchanged(arguments, is_unanalysed.then_some("we could analyse none of it")));
    };
    let coercion = analysis.bound.dialect.coercion;
    let mode = if coercion.ansi { "on" } else { "off" };
    tell(format!(
        "the rewrite assumes Spark {} with ANSI mode {mode}; for another, use --spark-version and --conf",
        coercion.version
    ));
    if arguments.check { check(&session, &analysis, &fixed) } else { Ok(Status::Done) }
}

/// `blind` says why we do not know that it needs no change.
fn unchanged(arguments: &Fix, blind: Option<&str>) -> Status {
    tell(format!("the query is unchanged{}", blind.map_or(String::new(), |reason| format!(": {reason}"))));
    if arguments.check && blind.is_some() { nothing_proved("there was no rewrite to compare") } else { Status::Done }
}

fn explain(Fixed { operator, outcome, .. }: &Fixed) {
    let title = &operator.title;
    match outcome {
        Outcome::Left(reason) => tell(format!("left the {title} as it is: {reason}")),
        Outcome::Declined(reasons) => tell(format!("could not rewrite the {title}: {reasons}")),
        Outcome::Rewritten(rewrite) => {
            tell(format!("rewrote the {title} with {}: {}", rewrite.remedy, rewrite.summary));
            if let Some((skew, price)) = operator.statistics.skew().zip(rewrite.price.as_ref()) {
                let (before, after) =
                    (count(skew.work().into_iter().max().unwrap_or(0)), count(price.largest_task_rows()));
                tell(format!("  largest task: {before} rows before, about {after} after (estimated)"));
            }
            rewrite.cautions.iter().for_each(|caution| tell(format!("  note: {caution}")));
        }
    }
}

fn offer_settings(settings: &BTreeMap<String, String>) {
    if !settings.is_empty() {
        tell("AQE would split the original with these settings instead:");
        settings.iter().for_each(|(name, value)| tell(format!("    {name}={value}")));
        Verdict::cautions(settings).iter().for_each(|caution| tell(format!("  note: {caution}")));
    }
}

fn nothing_proved(reason: impl std::fmt::Display) -> Status {
    tell(format!("check FAILED, as it could compare nothing: {reason}"));
    Status::GateTripped
}

/// Checks the statement as it was printed.
fn check(session: &Session, original: &Analysis, fixed: &str) -> Result<Status> {
    let comparison = match session.bind(fixed).and_then(|(_, fixed)| compare(session, &original.bound, &fixed)) {
        Ok(comparison) => comparison,
        Err(error @ (Error::Declined(_) | Error::Query(_) | Error::Usage(_))) => return Ok(nothing_proved(error)),
        Err(error) => return Err(error),
    };
    if let Some(difference) = &comparison.difference {
        let chance = "Unless the query leaves rows to chance (ties in a window's order, LIMIT, rand)";
        tell(format!("check FAILED: {difference}. {chance}, do not use the rewrite"));
        return Ok(Status::GateTripped);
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
    Ok(Status::Done)
}
