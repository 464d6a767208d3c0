//! `--fail-on`. A gate passes only what it has seen.

use unskew_model::Severity;

use crate::cli::Reporting;
use crate::report::{CaveatKind, Report};

/// Why the report does not pass, if there is a gate and it does not.
pub fn objection(report: &impl Report, reporting: &Reporting) -> Option<String> {
    let limit: Severity = reporting.fail_on?;
    if let Some(worst) = report.worst().filter(|worst| *worst >= limit) {
        return Some(format!("it found skew of {worst} severity"));
    }
    let caveats = report.caveats();
    if let Some(caveat) = caveats.iter().find(|caveat| caveat.kind == CaveatKind::NothingToJudge) {
        return Some(format!("it has nothing to judge: {}", caveat.message));
    }
    let unseen =
        caveats.iter().find(|caveat| caveat.kind != CaveatKind::PartialBaseline && !reporting.allow_partial)?;
    Some(format!("it could not judge everything: {}. With --allow-partial, it judges what it can see", unseen.message))
}
