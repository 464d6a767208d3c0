//! One problem that a loop runs into many times.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Finding;
use crate::plan_text::stem;
use crate::table::without_partitions;

/// The findings of one operator that ran several times. Each of them has the same figures here.
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Repeats {
    /// The costliest of them, which reports show, and whose keys are counted.
    pub shown_stage_id: u32,
    pub stages: usize,
    /// Estimated, over all of them.
    pub time_lost_ms: u64,
}

/// The costliest findings must come first.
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

/// What stays the same from one turn of a loop to the next, which dates, numbers and literals do not.
fn problem(finding: &Finding) -> String {
    let origin = &finding.origin;
    let shape = finding.plan.iter().map(|line| (line.depth, line.is_skewed, line.text.split([' ', '(']).next()));
    format!(
        "{:?}",
        (
            (finding.cause, &finding.operator_name, &finding.key_columns, finding.aqe),
            (finding.plugin.as_ref().map(|note| note.outcome), finding.is_reassurance()),
            (&origin.call_site, &origin.dbt_model, &origin.notebook, origin.description.as_deref().map(stem)),
            origin.reads.iter().flatten().map(|table| stem(table)).collect_vec(),
            origin.writes.as_deref().map(target),
            shape.collect_vec(),
        )
    )
}

/// A loop may write a table for each day, and a folder for each of any values.
fn target(written: &str) -> String {
    stem(without_partitions(written))
}

impl Finding {
    /// Whether another finding stands for this one.
    pub fn is_repeat(&self) -> bool {
        self.repeats.is_some_and(|repeats| repeats.shown_stage_id != self.stage_id)
    }

    /// With its repeats'.
    pub fn whole_time_lost_ms(&self) -> u64 {
        self.repeats.map_or(self.time_lost_ms, |repeats| repeats.time_lost_ms)
    }
}
