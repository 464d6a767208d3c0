//! What `--mask-keys` does to each field of a diagnosis.
//!
//! A finding is destructured in full, so that a new field does not compile until this module masks or keeps it.

use itertools::Itertools;
use unskew_diagnose::{Finding, Note, Origin, PluginNote, action_of, is_path, node_name};
use unskew_model::Remark;
use unskew_remedy::Remedy;

use super::Diagnosis;
use super::run::Run;
use crate::report::mask::{HIDDEN, Mask};

pub fn diagnosis(Diagnosis { applications, jobs, comparison, unreadable }: &mut Diagnosis, mask: &mut Mask) {
    // Values are masked first, because names are then checked for the values that were hidden.
    applications.iter().flat_map(|run| &run.values_in_names).for_each(|value| mask.hide_in_names(value));
    let findings = applications.iter_mut().flat_map(|run| &mut run.findings);
    findings.flat_map(|finding| &mut finding.hot_keys).for_each(|key| mask.key(&mut key.values));
    applications.iter_mut().flat_map(|run| &mut run.findings).for_each(|finding| mask_finding(finding, mask));
    applications.iter_mut().zip(1..).for_each(|(run, number)| mask_run(run, number, mask));
    for job in jobs {
        job.logs = job.run_indices.iter().map(|at| applications[*at].log.clone()).collect();
        // A job without a name is named by the path of its log, which must be hidden too.
        if job.run_indices.iter().any(|at| applications[*at].name.as_deref().is_none_or(|name| name == HIDDEN)) {
            job.name = HIDDEN.into();
        }
    }
    unreadable.iter_mut().for_each(Remark::mask);
    if let Some(comparison) = comparison {
        comparison.baseline = HIDDEN.into();
        for change in &mut comparison.changes {
            change.dbt_model = None;
            change.key_columns.clone_from(&change.masked_key_columns);
            change.key_columns.iter_mut().for_each(|name| mask.name(name));
        }
    }
}

fn mask_run(run: &mut Run, number: usize, mask: &Mask) {
    run.log = format!("log_{number}");
    run.name.iter_mut().for_each(|name| mask.name(name));
    run.warnings.iter_mut().for_each(Remark::mask);
    run.stages.iter_mut().for_each(|stage| keep_action(&mut stage.name));
    for Note { node, kind: _, stage_id: _, message: _ } in &mut run.notes {
        *node = node_name(node);
    }
}

/// Masks a call site except for its action, such as `save`. The rest of a call site is a path.
fn keep_action(call_site: &mut String) {
    *call_site = action_of(call_site).map_or(HIDDEN.into(), |action| format!("{action} at {HIDDEN}"));
}

fn mask_finding(finding: &mut Finding, mask: &mut Mask) {
    let Finding {
        key_columns,
        masked_key_columns,
        operator_name,
        source,
        origin,
        key_remarks,
        key_query,
        operator_query,
        remedies,
        plugin,
        aqe_reason,
        plan,
        // The hot keys were masked before this function was called.
        hot_keys: _,
        // These fields hold only figures, hosts and unskew's own words.
        stage_id: _,
        attempt: _,
        severity: _,
        cause: _,
        operator: _,
        explanation: _,
        slowest_task_ms: _,
        task: _,
        time_lost_ms: _,
        cores: _,
        on_more_cores: _,
        repeats: _,
        aqe: _,
        confirmation: _,
        as_written: _,
        // These fields are never printed.
        evidence: _,
        python_call: _,
        has_dominant_key: _,
        doubts: _,
        prices: _,
        last_advice: _,
    } = finding;
    // A join's name ends in the join type, which can stay. A scan's name ends in its table, which cannot.
    if !operator_name.contains("Join (") {
        *operator_name = node_name(operator_name);
    }
    keep_action(source);
    mask_origin(origin);
    key_remarks.iter_mut().for_each(Remark::mask);
    [key_query, operator_query].into_iter().flatten().for_each(|query| mask.sql(query));
    remedies.iter_mut().for_each(|advice| mask.advice(advice));
    // After a pivot, a column is named after a literal in the user's code.
    masked_key_columns.iter_mut().for_each(|name| mask.name(name));
    key_columns.clone_from(masked_key_columns);
    // A plan's text shows literals without quotes, so only the nodes' names are kept.
    plan.iter_mut().for_each(|line| line.text = node_name(&line.text));
    aqe_reason.iter_mut().for_each(Remark::mask);
    plugin.iter_mut().for_each(mask_plugin_note);
}

fn mask_origin(origin: &mut Origin) {
    let Origin {
        call_site,
        description,
        job_group,
        job_tags,
        dbt_model,
        notebook,
        reads,
        writes,
        hint: _,
        is_merge: _,
        author: _,
    } = origin;
    call_site.iter_mut().for_each(keep_action);
    let labels = [description, job_group, dbt_model, notebook].into_iter().flatten().chain(job_tags);
    let paths = reads.iter_mut().flatten().chain(writes).filter(|table| is_path(table));
    labels.chain(paths).for_each(|text| *text = HIDDEN.into());
}

/// Masks the plug-in's note. The note's text comes from the log, and a reason for declining may quote an expression.
fn mask_plugin_note(PluginNote { remedies, summary, outcome: _, share_of: _, is_masked: _ }: &mut PluginNote) {
    remedies.retain(|name| name.parse::<Remedy>().is_ok());
    *summary = remedies.iter().map(String::as_str).chain(["the details are masked"]).join("; ");
}
