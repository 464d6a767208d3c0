//! Estimates the time that a stage's imbalance cost its query, by replaying the schedule with and without the
//! imbalance.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_eventlog::Stage;
use unskew_model::replay;

use crate::stage::StageView;

/// The cores of a small cluster, for which the time lost is also estimated. A run that had a quarter of these cores or
/// more is compared with four times its own cores instead.
const MANY_CORES: usize = 64;

/// An estimate of what a straggler would cost on a larger cluster, where more cores wait for it.
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct OnMoreCores {
    pub cores: usize,
    pub time_lost_ms: u64,
}

/// Returns the run's cores, the time lost on those cores, and the time lost on a larger cluster.
///
/// `even_ms` replaces the slowest task's time where its extra time was not work that other tasks could share.
pub fn time_lost(view: &StageView, even_ms: Option<u64>) -> (usize, u64, Option<OnMoreCores>) {
    let start = |stage: &Stage| stage.tasks.iter().map(|task| task.launch_ms).min().unwrap_or(0);
    let end = |stage: &Stage| stage.tasks.iter().map(|task| task.finish_ms).max().unwrap_or(0);
    let stages = view.index.stages_of_same_query(view.stage).iter();
    let stages = stages.map(|stage| (*stage, start(stage), end(stage))).sorted_by_key(|stage| stage.1).collect_vec();
    // AQE runs stages as separate jobs, so a stage is taken to wait for all the stages that had ended when it began.
    let replayed = |(at, (stage, start, _)): (usize, &(&Stage, u64, u64))| {
        let after = (0..at).filter(|earlier| stages[*earlier].2 <= *start).collect_vec();
        let delay_ms = start - after.iter().map(|earlier| stages[*earlier].2).max().unwrap_or(stages[0].1);
        let task_ms = stage.tasks.iter().sorted_by_key(|task| task.launch_ms).map(|task| task.wall_ms()).collect();
        replay::Stage { after, delay_ms, task_ms }
    };
    let schedule = stages.iter().enumerate().map(replayed).collect_vec();
    let at = stages.iter().position(|stage| std::ptr::eq(stage.0, view.stage));
    let lost_on = |slots: usize| {
        let mut balanced = schedule.clone();
        let Some(tasks) = at.map(|at| &mut balanced[at].task_ms) else { return 0 };
        match even_ms {
            Some(even) => tasks.iter_mut().filter(|ms| **ms > 3 * even).for_each(|ms| *ms = even),
            None => *tasks = replay::balanced(tasks, slots),
        }
        replay::makespan(&schedule, slots).saturating_sub(replay::makespan(&balanced, slots))
    };
    let cores = view.cluster().cores;
    let more = MANY_CORES.max(4 * cores);
    (cores, lost_on(cores), Some(OnMoreCores { cores: more, time_lost_ms: lost_on(more) }))
}
