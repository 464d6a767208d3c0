//! Groups the findings of one problem that came up in several stages, as it does in a loop.

use itertools::Itertools;

use crate::Finding;
use crate::finding::Repeats;
use crate::plan_text::stem;
use crate::table::without_partitions;

/// Sets `repeats` on the findings that share a problem. `findings` must be sorted with the costliest first.
pub fn mark(findings: &mut [Finding]) {
    let by_problem = (0..findings.len()).into_group_map_by(|at| problem(&findings[*at]));
    for places in by_problem.into_values().filter(|places| places.len() > 1) {
        let repeats = Repeats {
            shown_stage_id: findings[places[0]].stage_id,
            stages: places.len(),
            time_lost_ms: places.iter().map(|at| findings[*at].time_lost_ms).fold(0, u64::saturating_add),
        };
        places.into_iter().for_each(|at| findings[at].repeats = Some(repeats));
    }
}

/// Returns a key that is the same for a finding in every turn of a loop. The key leaves out dates, numbers and
/// literals, which change from turn to turn.
fn problem(finding: &Finding) -> String {
    let origin = &finding.origin;
    let shape = finding.plan.iter().map(|line| (line.depth, line.is_skewed, line.text.split([' ', '(']).next()));
    format!(
        "{:?}",
        (
            (finding.cause, &finding.operator_name, &finding.key_columns, finding.aqe),
            (finding.plugin.as_ref().map(|note| note.outcome), finding.is_already_handled()),
            (&origin.call_site, &origin.dbt_model, &origin.notebook, origin.description.as_deref().map(stem)),
            origin.reads.iter().flatten().map(|table| stem(table)).collect_vec(),
            origin.writes.as_deref().map(target),
            shape.collect_vec(),
        )
    )
}

/// A written table's name without the parts that change in a loop, which may write a table for each day, or a partition
/// folder for each value.
fn target(written: &str) -> String {
    stem(without_partitions(written))
}

impl Finding {
    /// Whether another finding of the same problem is shown in place of this finding.
    pub fn is_repeat(&self) -> bool {
        self.repeats.is_some_and(|repeats| repeats.shown_stage_id != self.stage_id)
    }

    /// The time that this problem lost in all the stages where it came up.
    pub fn total_time_lost_ms(&self) -> u64 {
        self.repeats.map_or(self.time_lost_ms, |repeats| repeats.time_lost_ms)
    }
}
