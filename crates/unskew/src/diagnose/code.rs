//! Writes the code for a finding's remedies, once the finding's tables can be read.

use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_diagnose::{Advice, Baseline, Evidence, Finding, TaskState};
use unskew_engine::from_rewrite;
use unskew_model::{OperatorKind, Remark};
use unskew_remedy::{Action, Choice, Decline, Observed};
use unskew_rewrite::{Analysis, Backend, Engine, Fixer, Need};
use unskew_sql::Dialect;

/// Replaces a finding's remedies that have only a description with the rewrites that apply, each with its code.
pub fn write_code(finding: &mut Finding, engine: &dyn Engine, evidence: &Evidence, masks_paths: bool) -> Result<()> {
    let is_rewrite = |advice: &Advice| advice.remedy.is_some();
    let Some((text, place)) = finding.operator_query.as_ref().zip(finding.remedies.iter().position(is_rewrite)) else {
        return Ok(());
    };
    let cluster = &evidence.cluster;
    let mut analysis =
        Analysis::of(text, Dialect { masks_paths, ..Dialect::standard(&cluster.conf) }, &cluster.conf, engine)
            .map_err(from_rewrite)?;
    keep_stalled(&mut analysis, finding.operator, evidence);
    analysis.count(engine, cluster, |_| Need::Required).map_err(from_rewrite)?;
    let no_key = || Error::Declined("no key is hot in the tables as they are now".into());
    let skipped = Some(analysis.skipped.iter().join("; ")).filter(|reasons| !reasons.is_empty());
    let operator = analysis.operators.first().ok_or_else(|| skipped.map_or_else(no_key, Error::Declined))?;

    let choice = Choice::default();
    let fixer = Fixer::new(&analysis, engine, cluster, &choice, Backend::Text);
    let decision = fixer.decide(operator);
    let alternatives = match decision.action {
        Action::Leave(unskew_remedy::Reason::WithFollower(_)) | Action::Cure(_) if analysis.operators.len() > 1 => {
            fixer.joint_cure(&analysis.operators.iter().collect_vec()).map(|joint| vec![joint])
        }
        Action::Cure(_) => fixer.alternatives(operator, &decision),
        Action::Leave(_) => return Err(no_key()),
    };
    // A task that never finished gives no time to compare a remedy with.
    let baseline = Baseline::of(fixer.case(operator).sizing(&decision.hot), Some(evidence.measured.clone()))
        .filter(|_| finding.task.state == TaskState::Finished);
    let (mut rewrites, mut declined) = (Vec::new(), Vec::new());
    for alternative in alternatives.map_err(from_rewrite)? {
        match alternative.outcome {
            Ok((rewrite, code)) => {
                let python = finding.python_call.as_ref().map(|calls| calls.using(rewrite.remedy, Some(&decision.hot)));
                let of_counts = || baseline.as_ref()?.plausible_quote(rewrite.price.as_ref()?, finding.samples(true));
                let price = finding.quote(rewrite.remedy, true).or_else(of_counts);
                rewrites.push(Advice { python, price, ..crate::plan::advice(&rewrite, code) });
            }
            // The engine's refusal only rules out SQL. The Python drop-in asks Spark itself, so it is still offered.
            Err(Decline::Engine(reason)) if finding.python_call.is_some() => {
                let described = finding.remedies.iter().find(|advice| advice.remedy == Some(alternative.remedy));
                rewrites.extend(described.cloned());
                let lack = |reason: &str| format!("there is no SQL for {}: {reason}", alternative.remedy);
                finding.key_remarks.push(Remark::reason(reason).within(lack));
            }
            Err(reason) => {
                let description = reason.remark().within(|why| format!("{} does not apply: {why}", alternative.remedy));
                declined.push(Advice { description, ..Advice::new("declined", "") })
            }
        }
    }
    finding.as_written = finding.as_written.take().or(baseline.map(|baseline| baseline.doing_nothing()));
    finding.remedies.retain(|advice| !is_rewrite(advice));
    finding.remedies.splice(place..place, if rewrites.is_empty() { declined } else { rewrites });
    Ok(())
}

/// Copies the remedies and their code to a finding that repeats the same operator over the same inputs.
pub fn copy_code(from: &Finding, to: &mut Finding) {
    if from.operator_query.is_none() || from.operator_query != to.operator_query {
        return;
    }
    let repriced = |advice: &Advice| {
        let price = match advice.remedy {
            Some(remedy) => to.quote(remedy, true),
            None => to
                .remedies
                .iter()
                .find(|existing| existing.name == advice.name)
                .and_then(|existing| existing.price.clone()),
        };
        Advice { price, ..advice.clone() }
    };
    to.remedies = from.remedies.iter().map(repriced).collect();
    to.doubts = from.doubts.clone();
}

/// Keeps only the operators that stalled. They are the last operators of the query, and each reads the one before. The
/// operators below them stay as they were written.
fn keep_stalled(analysis: &mut Analysis, kind: OperatorKind, evidence: &Evidence) {
    let together = &evidence.cured_together;
    let last = analysis.bound.sites.keys().max().copied();
    let mut kinds = if together.is_empty() { vec![kind] } else { together.to_vec() };
    let mut kept = Vec::new();
    for operator in analysis
        .operators
        .iter()
        .rev()
        .filter(|_| analysis.operators.last().map(|last_operator| last_operator.node) == last)
    {
        if kinds.pop_if(|kind| *kind == operator.shape.kind).is_some() {
            kept.push(operator.node);
        }
    }
    analysis.operators.retain(|operator| kinds.is_empty() && kept.contains(&operator.node));
    for (at, operator) in analysis.operators.iter_mut().enumerate() {
        operator.shape.observed = Some(if at == 0 { evidence.observed } else { Observed::Stalled });
    }
}
