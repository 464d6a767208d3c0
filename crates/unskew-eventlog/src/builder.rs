//! Folds events into an application. The events may come in any order, and some may be missing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use foldhash::HashMap;
use unskew_model::Remark;
use unskew_model::units::counted;

use crate::events::{DriverUpdates, Lifecycle};
use crate::parse::{Event, JobUpdate, LifecycleKind, PlanUpdate, SettingValues, TaskUpdate};
use crate::{Application, Job, Outcome, Settings, Stage, Task};

const NEWER_PLUGIN: &str =
    "a newer plug-in wrote events that this unskew cannot read; upgrade it to see their hot keys";

#[derive(Default)]
pub struct Builder {
    pub application: Application,
    /// The tasks that have started and not ended, by task id, each with its stage's id and attempt.
    running: HashMap<u64, ((u32, u32), Task)>,
    executor_numbers: HashMap<String, u32>,
    live_cores: HashMap<String, usize>,
    /// The settings that were seen last. They are shared, because most jobs have the same settings as the job before.
    last_settings: Settings,
}

impl Builder {
    pub fn add(&mut self, event: Event) {
        match event {
            Event::TaskStart(update) => {
                let (id, stage, task) = (update.task.id, update.stage, self.task(update));
                self.running.insert(id, (stage, task));
            }
            Event::TaskEnd(update) => {
                self.running.remove(&update.task.id);
                let (stage, task) = (update.stage, self.task(update));
                self.stage(stage).tasks.push(task);
            }
            Event::TaskDropped(id) => drop(self.running.remove(&id)),
            Event::Stage(update) => drop(self.describe_stage(*update)),
            Event::Job(update) => self.start_job(*update),
            Event::JobEnd { id, time_ms, ending } => {
                self.saw_time(time_ms);
                self.application.jobs.entry(id).or_default().ending = Some(ending);
            }
            Event::ExecutionEnd { id, ending, failed_to_broadcast } => {
                let execution = self.application.executions.entry(id).or_default();
                (execution.ending, execution.failed_to_broadcast) = (Some(ending), failed_to_broadcast);
            }
            Event::Environment { settings, has_plugin } => {
                (self.application.settings, self.application.has_plugin) = (self.shared(settings), has_plugin);
            }
            Event::Plugin(Some(report)) => self.application.plugin_reports.push(*report),
            Event::Plugin(None) if self.application.warnings.iter().any(|warning| **warning == *NEWER_PLUGIN) => {}
            Event::Plugin(None) => self.application.warnings.push(Remark::plain(NEWER_PLUGIN)),
            Event::Plan(update) => self.update_plan(*update),
            Event::DriverMetrics(updates) => self.set_driver_metrics(updates),
            Event::Lifecycle(kind, event) => self.lifecycle(kind, *event),
            Event::Other => {}
        }
    }

    fn saw_time(&mut self, ms: u64) {
        self.application.last_event_ms = self.application.last_event_ms.max(ms);
    }

    fn lifecycle(&mut self, kind: LifecycleKind, event: Lifecycle) {
        self.saw_time(event.time.0);
        let application = &mut self.application;
        application.spark_version = application.spark_version.take().or(event.version);
        match kind {
            LifecycleKind::ApplicationStart => {
                (application.id, application.attempt, application.name) = (event.id, event.attempt, event.name);
                application.start_ms = event.time.0;
            }
            LifecycleKind::ApplicationEnd => {
                (application.ended, application.exit_code) = (true, event.exit_code.unwrap_or(0))
            }
            LifecycleKind::ExecutorAdded => {
                self.live_cores.insert(event.executor, event.executor_info.cores.into());
                application.peak_cores = application.peak_cores.max(self.live_cores.values().sum());
            }
            LifecycleKind::ExecutorRemoved => drop(self.live_cores.remove(&event.executor)),
            LifecycleKind::Other => {}
        }
    }

    fn shared(&mut self, settings: SettingValues) -> Settings {
        if *self.last_settings != settings {
            self.last_settings = Arc::new(settings);
        }
        self.last_settings.clone()
    }

    fn start_job(&mut self, update: JobUpdate) {
        let ending = self.application.jobs.get(&update.id).and_then(|job| job.ending);
        let job = Job { settings: self.shared(update.settings), ending, ..update.job };
        self.application.jobs.insert(update.id, job);
        for listed in update.stages {
            let stage = self.describe_stage(listed);
            // A later job lists again the stages whose output it reuses.
            if stage.tasks.is_empty() {
                stage.job = Some(update.id);
            }
        }
    }

    fn stage(&mut self, (id, attempt): (u32, u32)) -> &mut Stage {
        self.application.stages.entry((id, attempt)).or_insert_with(|| Stage { id, attempt, ..Stage::default() })
    }

    fn describe_stage(&mut self, update: Stage) -> &mut Stage {
        self.saw_time(update.completed_ms.or(update.submitted_ms).unwrap_or_default());
        let first_attempt_job = self.application.stages.get(&(update.id, 0)).and_then(|stage| stage.job);
        let stage = self.stage((update.id, update.attempt));
        if stage.rdd.is_none() {
            (stage.rdd, stage.operations) = (update.rdd, update.operations);
            (stage.name, stage.parents) = (update.name, update.parents);
        }
        if stage.tasks.is_empty() || update.completed_ms.is_some() {
            stage.planned_tasks = update.planned_tasks;
        }
        stage.tasks.shrink_to_fit();
        stage.job = stage.job.or(first_attempt_job);
        stage.submitted_ms = update.submitted_ms.or(stage.submitted_ms);
        stage.completed_ms = update.completed_ms.or(stage.completed_ms);
        stage.failure = update.failure.or(stage.failure.take());
        stage
    }

    fn task(&mut self, update: TaskUpdate) -> Task {
        self.saw_time(update.task.launch_ms.max(update.task.finish_ms));
        let executors = &mut self.application.executors;
        let executor = *self.executor_numbers.entry(update.executor).or_insert_with_key(|id| {
            executors.push((id.clone(), update.host));
            executors.len() as u32 - 1
        });
        Task { executor, ..update.task }
    }

    fn update_plan(&mut self, update: PlanUpdate) {
        let settings = update.settings.map(|settings| self.shared(settings));
        let execution = self.application.executions.entry(update.execution).or_default();
        execution.settings = settings.unwrap_or(execution.settings.clone());
        execution.root = update.root.filter(|root| *root != update.execution).or(execution.root);
        if let Some(description) = update.description {
            (execution.description, execution.call_stack) = (description, update.call_stack.unwrap_or_default());
        }
        let Some(plan) = update.plan else { return };
        let kept: HashSet<u64> = plan.started_exchanges().collect();
        execution.plans.pop_if(|previous| previous.started_exchanges().all(|id| kept.contains(&id)));
        execution.plans.push(plan);
    }

    fn set_driver_metrics(&mut self, event: DriverUpdates) {
        let mut values: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        for (id, value) in event.accum_updates {
            values.entry(id).or_default().push(value.0);
        }
        self.application.executions.entry(event.execution_id).or_default().driver_metrics.extend(values);
    }

    pub fn finish(mut self) -> Application {
        let now = self.application.last_event_ms;
        let mut running: Vec<_> = std::mem::take(&mut self.running).into_iter().collect();
        running.sort_by_key(|(id, _)| *id);
        for (_, (key, task)) in running {
            let stage = self.stage(key);
            // In a stage that succeeded, a task without an end is ignored: its end was dropped from the log, or it was
            // a speculative copy.
            if stage.completed_ms.is_none() || stage.failure.is_some() {
                stage.tasks.push(Task { finish_ms: stage.completed_ms.unwrap_or(now), ..task });
            }
        }
        let mut missing = 0;
        for stage in self.application.stages.values_mut() {
            let mut seen = HashSet::new();
            for task in stage.tasks.iter_mut().filter(|task| task.outcome == Outcome::Success) {
                if !seen.insert(task.index) {
                    task.outcome = Outcome::Repeated;
                }
            }
            if stage.completed_ms.is_some() && stage.failure.is_none() {
                missing += stage.planned_tasks.saturating_sub(seen.len()) as u64;
            }
        }
        if missing > 0 {
            let warning =
                format!("the log has no end for {} of finished stages; events were dropped", counted(missing, "task"));
            self.application.warnings.push(Remark::plain(warning));
        }
        self.application
    }
}
