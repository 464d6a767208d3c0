//! The summary of a run that a comparison needs, kept after the run's tasks have been dropped.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_diagnose::{Place, PlacedStage, Places, TaskSize};
use unskew_eventlog::{Application, Metrics, Stage};

type PlaceMatcher = fn(&Place, &Place) -> bool;

pub struct RunOutline {
    pub places: Places,
    stages: BTreeMap<(u32, u32), StageUsage>,
}

struct StageUsage {
    usage: Usage,
    start_ms: u64,
}

/// The measured time and data of a set of stages, including their failed tasks.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Usage {
    pub longest_task_ms: u64,
    /// The wall time. For an operator, the time during which any of its stages ran.
    pub wall_ms: u64,
    /// The CPU time of the JVM's tasks. Python workers are not counted.
    pub cpu_ms: u64,
    /// The bytes read from shuffles.
    pub shuffle_bytes: u64,
    /// The bytes spilled to disk.
    pub spill_bytes: u64,
    /// The rows read from tables and caches.
    pub input_rows: u64,
}

/// The cost of all the stages that run an operator.
#[derive(Serialize, JsonSchema)]
pub struct Cost {
    pub stage_ids: Vec<u32>,
    /// Whether the query of every one of the stages ran to its end.
    pub is_finished: bool,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub largest_task: TaskSize,
    /// How many queries ran the operator on all its rows.
    #[serde(skip)]
    pub queries: usize,
}

fn combined_usage<'a>(stages: impl Iterator<Item = &'a StageUsage>) -> Usage {
    let (mut all, mut reached_ms) = (Usage::default(), 0);
    for StageUsage { usage, start_ms } in stages.sorted_by_key(|stage| stage.start_ms) {
        let end_ms = start_ms + usage.wall_ms;
        all = Usage {
            longest_task_ms: all.longest_task_ms.max(usage.longest_task_ms),
            wall_ms: all.wall_ms + end_ms.saturating_sub(reached_ms.max(*start_ms)),
            cpu_ms: all.cpu_ms.saturating_add(usage.cpu_ms),
            shuffle_bytes: all.shuffle_bytes.saturating_add(usage.shuffle_bytes),
            spill_bytes: all.spill_bytes.saturating_add(usage.spill_bytes),
            input_rows: all.input_rows.saturating_add(usage.input_rows),
        };
        reached_ms = reached_ms.max(end_ms);
    }
    all
}

fn usage_of(stage: &Stage) -> Option<StageUsage> {
    let tasks = || stage.tasks.iter();
    let total = |pick: fn(&Metrics) -> u64| tasks().map(|task| task.metric(pick)).fold(0, u64::saturating_add);
    let start_ms = tasks().map(|task| task.launch_ms).min()?;
    let usage = Usage {
        longest_task_ms: tasks().map(|task| task.run_ms()).max()?,
        wall_ms: tasks().map(|task| task.finish_ms).max()?.saturating_sub(start_ms),
        cpu_ms: total(|metrics| metrics.cpu_ms),
        shuffle_bytes: total(|metrics| metrics.shuffle_read_bytes),
        spill_bytes: total(|metrics| metrics.disk_spill_bytes),
        input_rows: total(|metrics| metrics.input_records),
    };
    Some(StageUsage { usage, start_ms })
}

impl RunOutline {
    pub fn of(application: &Application) -> Self {
        let stages = application.stages.iter().filter_map(|(id, stage)| Some((*id, usage_of(stage)?)));
        Self { places: Places::of(application), stages: stages.collect() }
    }

    /// The usage of all the run's stages, including those in which a drop-in sampled keys.
    pub fn usage(&self) -> Usage {
        combined_usage(self.stages.values())
    }

    /// The cost of the operator at `place`. If `baseline` ran a window in a join's tasks, the join's cost includes that
    /// window's cost, in whichever stage the window runs in this run.
    pub fn cost(&self, place: &Place, baseline: &Self) -> Option<Cost> {
        let (test, matched_place) = self.closest(place)?;
        let was_shared =
            baseline.closest(place).is_some_and(|(_, join)| baseline.find(|other| other.follows(join)).is_none());
        self.cost_where(|other| test(other, place) || (was_shared && other.follows(matched_place)))
    }

    /// The strictest test under which some place of this run matches `place`, and the first place that matches.
    fn closest(&self, place: &Place) -> Option<(PlaceMatcher, &Place)> {
        let tests: [PlaceMatcher; 3] = [Place::matches, Place::matches_but_for_target, Place::resembles];
        tests.into_iter().find_map(|test| Some((test, self.find(|other| test(other, place))?)))
    }

    fn find(&self, test: impl Fn(&Place) -> bool) -> Option<&Place> {
        self.places.0.values().flat_map(|stage| &stage.places).find(|place| test(place))
    }

    fn cost_where(&self, test: impl Fn(&Place) -> bool) -> Option<Cost> {
        let is_there = |(_, stage): &(_, &PlacedStage)| stage.places.iter().any(&test);
        let (ids, stages): (Vec<&(u32, u32)>, Vec<_>) = self.places.0.iter().filter(is_there).unzip();
        (!ids.is_empty()).then(|| Cost {
            stage_ids: ids.iter().map(|(id, _)| *id).dedup().collect(),
            is_finished: stages.iter().all(|stage| stage.is_finished),
            usage: combined_usage(ids.iter().filter_map(|id| self.stages.get(id))),
            largest_task: TaskSize::largest(&stages.iter().map(|stage| stage.largest_task).collect_vec()),
            queries: stages.iter().filter(|stage| !stage.is_preview).map(|stage| stage.query).unique().count(),
        })
    }

    /// The places of each query, with the queries in the order in which they started. Unless `only_operators` is set,
    /// places that stand for a whole stage are included.
    pub fn queries(&self, only_operators: bool) -> Vec<Vec<&Place>> {
        let places = self.places.0.values().flat_map(|stage| stage.places.iter().map(|place| (stage.query, place)));
        let places = places.filter(|(_, place)| !only_operators || place.is_operator()).unique().collect_vec();
        let mut by_query = places.iter().copied().into_group_map();
        places.iter().filter_map(|(query, _)| by_query.remove(query)).collect()
    }
}
