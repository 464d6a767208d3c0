//! The gate of `--fail-on`, which fails a report for its severity, or for what the report could not see.

use crate::report::{Caveat, CaveatKind, Report};
use crate::request::{Allowed, Reporting};

/// Why the report fails the gate. `None` if the report passes, or if `--fail-on` was not given.
pub fn failure_reason(report: &impl Report, reporting: &Reporting) -> Option<String> {
    let (limit, caveats) = (reporting.fail_on?, report.caveats());
    if let Some(caveat) = caveats.iter().find(|caveat| caveat.kind == CaveatKind::NothingToJudge) {
        return Some(format!("it has nothing to judge: {}", caveat.message));
    }
    if let Some(worst) = report.worst().filter(|worst| *worst >= limit) {
        return Some(format!("the report's severity is {worst}"));
    }
    caveats.iter().find_map(|Caveat { kind, message }| {
        let (allowance, name) = match kind {
            CaveatKind::Failed => (Allowed::Failed, "failed"),
            CaveatKind::Incomplete => (Allowed::Incomplete, "incomplete"),
            CaveatKind::NotAnalysed => (Allowed::NotAnalysed, "not_analysed"),
            CaveatKind::NotCompared => (Allowed::NotCompared, "not_compared"),
            CaveatKind::Unreadable | CaveatKind::NothingToJudge => return Some(message.clone()),
            CaveatKind::PartialBaseline => return None,
        };
        (!reporting.allow.contains(&allowance)).then(|| format!("{message}. If that is expected, add --allow {name}"))
    })
}
