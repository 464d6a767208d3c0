//! Adds to a diagnosis what the Spark plug-in reported about each skewed shuffle.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_eventlog::Metric;
use unskew_model::Remark;
use unskew_model::aqe::Aqe;
use unskew_model::plugin::{self, Measure, Outcome, Report};

use crate::finding::PluginNote;
use crate::plan::PlanNode;
use crate::stage::StageView;
use crate::{Advice, Cause, Confirmation, Evidence, Finding, HotKey, Paths, cause};

/// Adds each of the plug-in's reports to the finding of a stage that reads the reported shuffle. A report with no such
/// finding becomes a finding of low severity.
pub fn add_reports(findings: &mut Vec<Finding>, stages: &[StageView], reports: &[Report], paths: Paths) {
    if reports.is_empty() {
        return;
    }
    let rows_metrics = |view: &StageView| {
        view.inputs.iter().filter_map(|(exchange, _)| exchange.metric(Metric::RecordsWritten)).collect_vec()
    };
    let readers =
        stages.iter().flat_map(|view| rows_metrics(view).into_iter().map(move |id| (id, view))).into_group_map();
    let mut of_stages: HashMap<u32, usize> =
        findings.iter().enumerate().map(|(at, finding)| (finding.stage_id, at)).collect();
    // A broadcast leaves the key's rows where they are, so nothing is skewed.
    for report in reports.iter().filter(|report| report.aqe != Aqe::Broadcast) {
        let readers = readers.get(&report.rows_metric).map_or(&[][..], Vec::as_slice);
        let can_take_report = |at: &usize| findings[*at].plugin.is_none() && findings[*at].cause != Cause::SlowTask;
        let stalled =
            readers.iter().filter_map(|view| of_stages.get(&view.stage.id).copied()).filter(can_take_report).min();
        let at = stalled.or_else(|| {
            let without_finding =
                readers.iter().max_by_key(|view| (!of_stages.contains_key(&view.stage.id), view.stage.id));
            findings.push(finding_from_report(report, without_finding?)?);
            of_stages.entry(findings[findings.len() - 1].stage_id).or_insert(findings.len() - 1);
            Some(findings.len() - 1)
        });
        let Some(finding) = at.map(|at| &mut findings[at]) else { continue };
        add_report(finding, report);
        // The plug-in reports what it expects AQE to do, but the plan shows what AQE did.
        let mut exchanges = readers.iter().flat_map(|view| &view.inputs).map(|(exchange, _)| *exchange);
        if finding.aqe == Aqe::Handled && report.outcome != Outcome::Cured && !exchanges.any(PlanNode::was_split) {
            (finding.aqe, finding.aqe_reason) = (Aqe::Unknown, Some(Remark::plain("AQE did not split it")));
        }
        if finding.has_masked_keys() && finding.evidence.is_none() {
            trace_keys(finding, report, readers, paths);
        }
    }
    let views: HashMap<_, _> = stages.iter().map(|view| ((view.stage.id, view.stage.attempt), view)).collect();
    for finding in findings.iter_mut().filter(|finding| finding.plugin.is_none() && finding.cause != Cause::SlowTask) {
        let view = views.get(&(finding.stage_id, finding.attempt)).copied();
        // A stage that reads only a cure's shuffles runs the cure's operators, so its finding is about the operator
        // that the cure replaced.
        if let Some(report) = view.and_then(report_of_step) {
            if finding.cause == Cause::FewKeys {
                finding.explanation = "A step of the plug-in's cure left most of its tasks without rows.".into();
            }
            (finding.cause, finding.operator_name) = (cause_of(report), report.operator.to_string());
            add_report(finding, report);
        }
    }
}

/// Returns the report of a cure, if the stage reads only shuffles that this cure added.
fn report_of_step<'a>(view: &StageView<'a>) -> Option<&'a Report> {
    let (first, _) =
        view.inputs.first().filter(|_| view.inputs.iter().all(|(exchange, _)| exchange.is_added_by_cure()))?;
    view.index.reports_on(first.cure()?.cured_shuffles()).find(|report| report.outcome == Outcome::Cured)
}

fn cause_of(report: &Report) -> Cause {
    match report.share_of {
        Measure::Pairs => Cause::JoinExplosion,
        _ if report.key_columns.is_empty() => Cause::SinglePartition,
        _ => Cause::KeySkew,
    }
}

/// Gives the finding a key query, so that counting the tables can name the keys that the plug-in has masked.
fn trace_keys(finding: &mut Finding, report: &Report, readers: &[&StageView], paths: Paths) {
    let is_reported = |exchange: &PlanNode| exchange.metric(Metric::RecordsWritten) == Some(report.rows_metric);
    finding.evidence = readers.iter().find_map(|view| {
        let exchange = view.inputs.iter().map(|(exchange, _)| *exchange).find(is_reported)?;
        Evidence::of_keys(view, exchange, finding.cause, paths.map)
    });
    finding.key_query = finding.evidence.as_ref().map(|evidence| evidence.query.sql());
}

fn finding_from_report(report: &Report, view: &StageView) -> Option<Finding> {
    let explanation =
        format!("The plug-in found shuffle {} skewed. No task of this stage stands out for it.", report.shuffle_id);
    let finding = cause::without_straggler(view, cause_of(report), explanation).filter(|_| !view.is_sampling())?;
    Some(Finding { operator_name: report.operator.to_string(), ..finding })
}

fn add_report(finding: &mut Finding, report: &Report) {
    (finding.operator, finding.key_columns) = (report.operator, report.key_columns.clone());
    let is_name = |key: &str| key.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    let masked = |key: &String| if is_name(key) { key.clone() } else { "an expression".into() };
    finding.masked_key_columns = report.key_columns.iter().map(masked).collect();
    if finding.aqe_reason.is_none() || report.outcome == Outcome::Cured {
        (finding.aqe, finding.aqe_reason) =
            (report.aqe, Some(Remark::quoting(&report.aqe_reason, "the plug-in's reason is masked")));
    }
    // After a cure, the plan in the log is the cure's and not the user's, so nothing that was traced from it holds.
    if report.outcome == Outcome::Cured {
        (finding.remedies, finding.as_written, finding.evidence) = (Vec::new(), None, None);
        (finding.key_query, finding.operator_query) = (None, None);
    }
    if report.outcome == Outcome::WouldCure {
        finding
            .remedies
            .insert(0, Advice::new("plugin", "let the plug-in cure it").setting("spark.unskew.mode", "fix"));
    }
    if !report.keys.is_empty() {
        let key = |key: &plugin::Key| HotKey {
            values: key.values.clone(),
            rows: key.rows,
            share: key.share,
            partition: Some(key.partition),
        };
        let masked = if report.is_masked {
            ". The plug-in masked their values, which spark.unskew.maskKeys=false shows"
        } else {
            ""
        };
        let remark =
            format!("estimated from the plug-in's sample of the shuffle, as shares of {}{masked}", report.whole());
        finding.hot_keys = report.keys.iter().map(key).collect();
        finding.set_key_remarks([Remark::plain(remark)]);
        finding.confirmation = Confirmation::Sampled;
    }
    finding.plugin = Some(PluginNote {
        outcome: report.outcome,
        remedies: report.remedies.clone(),
        summary: report.summary.clone(),
        share_of: report.share_of,
        is_masked: report.is_masked,
    });
}
