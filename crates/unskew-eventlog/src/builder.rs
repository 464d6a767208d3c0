//! Folds events into an application, in whatever order they come and whichever are missing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use unskew_model::plugin;
use unskew_model::units::counted;

use crate::events::*;
use crate::task_end::{self, Updates};
use crate::{Application, Job, Metrics, Outcome, Settings, Stage, Task};

#[derive(Default)]
pub struct Builder {
    pub application: Application,
    /// Tasks that have started and not ended, by task id, with their stage.
    running: HashMap<u64, ((u32, u32), Task)>,
    executor_numbers: HashMap<String, u32>,
    live_cores: HashMap<String, usize>,
    /// Most jobs share their settings with the job before.
    last_settings: Settings,
    scratch: Vec<u8>,
}

impl Builder {
    pub fn add(&mut self, event: &str, line: &[u8]) -> serde_json::Result<()> {
        match event.strip_prefix("org.apache.spark.sql.execution.ui.").unwrap_or(event) {
            "SparkListenerTaskStart" => {
                let start: TaskEvent = serde_json::from_slice(line)?;
                let task = self.task(&start, Updates::default());
                self.running.insert(start.info.id, (stage_key(&start), task));
            }
            "SparkListenerTaskEnd" => {
                let mut scratch = std::mem::take(&mut self.scratch);
                let (end, updates) = task_end::parse(line, &mut scratch)?;
                self.end_task(&end, updates);
                self.scratch = scratch;
            }
            "SparkListenerStageSubmitted" | "SparkListenerStageCompleted" => {
                self.describe_stage(serde_json::from_slice::<StageEvent>(line)?.info);
            }
            "SparkListenerJobStart" => self.start_job(serde_json::from_slice(line)?),
            "SparkListenerEnvironmentUpdate" => {
                let properties = serde_json::from_slice::<Environment>(line)?.properties;
                self.application.settings = self.settings(&properties);
                self.application.has_plugin =
                    property(&properties, "spark.plugins").is_some_and(|classes| classes.contains(plugin::CLASS));
            }
            plugin::EVENT => self.add_plugin_report(serde_json::from_slice(line)?)?,
            "SparkListenerSQLExecutionStart" | "SparkListenerSQLAdaptiveExecutionUpdate" => {
                let mut json = serde_json::Deserializer::from_slice(line);
                json.disable_recursion_limit();
                self.update_plan(SqlPlan::deserialize(&mut json)?);
            }
            "SparkListenerDriverAccumUpdates" => self.set_driver_metrics(serde_json::from_slice(line)?),
            name @ ("SparkListenerLogStart"
            | "DBCEventLoggingListenerMetadata"
            | "SparkListenerApplicationStart"
            | "SparkListenerApplicationEnd"
            | "SparkListenerJobEnd"
            | "SparkListenerExecutorAdded"
            | "SparkListenerExecutorRemoved") => self.lifecycle(name, serde_json::from_slice(line)?),
            _ => {}
        }
        Ok(())
    }

    fn add_plugin_report(&mut self, event: PluginEvent) -> serde_json::Result<()> {
        let newer = "a newer plug-in wrote events that this unskew cannot read; upgrade it to see their hot keys";
        if event.version <= plugin::VERSION {
            self.application.plugin_reports.push(serde_json::from_str(event.report.get())?);
        } else if !self.application.warnings.iter().any(|warning| warning == newer) {
            self.application.warnings.push(newer.into());
        }
        Ok(())
    }

    fn saw_time(&mut self, time: Amount) {
        self.application.last_event_ms = self.application.last_event_ms.max(time.0);
    }

    fn lifecycle(&mut self, name: &str, event: Lifecycle) {
        self.saw_time(event.time);
        let application = &mut self.application;
        application.spark_version = application.spark_version.take().or(event.version);
        match name {
            "SparkListenerApplicationStart" => {
                (application.id, application.attempt, application.name) = (event.id, event.attempt, event.name);
                application.start_ms = event.time.0;
            }
            "SparkListenerApplicationEnd" => application.ended = true,
            "SparkListenerExecutorAdded" => {
                self.live_cores.insert(event.executor, event.executor_info.cores.into());
                application.peak_cores = application.peak_cores.max(self.live_cores.values().sum());
            }
            "SparkListenerExecutorRemoved" => drop(self.live_cores.remove(&event.executor)),
            _ => {}
        }
    }

    fn settings(&mut self, properties: &Properties) -> Settings {
        let kept =
            unskew_model::conf::modelled().filter_map(|name| Some((name.to_owned(), property(properties, name)?)));
        let settings: BTreeMap<_, _> = kept.collect();
        if *self.last_settings != settings {
            self.last_settings = Arc::new(settings);
        }
        self.last_settings.clone()
    }

    fn start_job(&mut self, start: JobStart) {
        let properties = start.properties.unwrap_or_default();
        let job = Job {
            execution: property(&properties, "spark.sql.execution.id").and_then(|id| id.parse().ok()),
            description: property(&properties, "spark.job.description"),
            call_site: property(&properties, "callSite.short"),
            settings: self.settings(&properties),
        };
        self.application.jobs.insert(start.id, job);
        for info in start.stages {
            let stage = self.describe_stage(info);
            // A later job lists again the stages whose output it reuses.
            if stage.tasks.is_empty() {
                stage.job = Some(start.id);
            }
        }
    }

    fn stage(&mut self, (id, attempt): (u32, u32)) -> &mut Stage {
        self.application.stages.entry((id, attempt)).or_insert_with(|| Stage { id, attempt, ..Stage::default() })
    }

    fn describe_stage(&mut self, info: StageInfo) -> &mut Stage {
        self.saw_time(info.completed.or(info.submitted).unwrap_or_default());
        let first_attempt_job = self.application.stages.get(&(info.id, 0)).and_then(|stage| stage.job);
        let stage = self.stage((info.id, info.attempt));
        if stage.rdd.is_none() {
            stage.rdd = info.rdds.iter().map(|rdd| rdd.id).max();
            stage.operations = info.rdds.iter().flat_map(operations).collect();
            stage.operations.sort();
            stage.operations.dedup();
            (stage.name, stage.parents) = (info.name, info.parents);
        }
        if stage.tasks.is_empty() || info.completed.is_some() {
            stage.planned_tasks = info.tasks as usize;
        }
        stage.tasks.shrink_to_fit();
        stage.job = stage.job.or(first_attempt_job);
        stage.submitted_ms = info.submitted.map(|time| time.0).or(stage.submitted_ms);
        stage.completed_ms = info.completed.map(|time| time.0).or(stage.completed_ms);
        stage.failure = info.failure.as_deref().map(first_line).or(stage.failure.take());
        stage
    }

    fn task(&mut self, event: &TaskEvent, updates: Updates) -> Task {
        let info = &event.info;
        self.saw_time(Amount(info.launched.0.max(info.finished.0)));
        let executor = self.executor_numbers.get(&*info.executor.0).copied().unwrap_or_else(|| {
            let number = self.application.executors.len() as u32;
            self.application.executors.push((info.executor.0.to_string(), info.host.0.to_string()));
            self.executor_numbers.insert(info.executor.0.to_string(), number);
            number
        });
        Task {
            index: info.index,
            partition: info.partition.and_then(|partition| partition.try_into().ok()),
            executor,
            launch_ms: info.launched.0,
            finish_ms: info.finished.0,
            outcome: event.end.as_ref().map_or(Outcome::Running, outcome),
            metrics: event.metrics.as_ref().map(metrics),
            updates,
        }
    }

    fn end_task(&mut self, event: &TaskEvent, updates: Updates) {
        self.running.remove(&event.info.id);
        // `Resubmitted` is a second end for a task that had succeeded, not another attempt.
        if event.end.as_ref().is_some_and(|end| end.reason.0 != "Resubmitted") {
            let task = self.task(event, updates);
            self.stage(stage_key(event)).tasks.push(task);
        }
    }

    fn update_plan(&mut self, event: SqlPlan) {
        let settings = event.modified_configs.as_ref().map(|properties| self.settings(properties));
        let execution = self.application.executions.entry(event.execution_id).or_default();
        execution.settings = settings.unwrap_or(execution.settings.clone());
        if let Some(description) = event.description {
            execution.description = description;
        }
        let Some(plan) = event.spark_plan_info else { return };
        let kept: HashSet<u64> = plan.started_exchanges().collect();
        execution.plans.pop_if(|previous| previous.started_exchanges().all(|id| kept.contains(&id)));
        execution.plans.push(plan.with_description(&event.physical_plan_description.unwrap_or_default().0));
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
            // In a stage that succeeded, a task without an end is a dropped event or a speculative copy.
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
            self.application.warnings.push(warning);
        }
        self.application
    }
}

fn stage_key(event: &TaskEvent) -> (u32, u32) {
    (event.stage, event.stage_attempt.0 as u32)
}

fn property(properties: &Properties, name: &str) -> Option<String> {
    properties.iter().find(|(key, _)| key.0 == name)?.1.as_ref().map(|value| value.0.to_string())
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

/// The scope names what the JVM ran. For PySpark only the call site names what the user called.
fn operations(rdd: &RddInfo) -> impl Iterator<Item = String> {
    let scope = rdd.scope.as_ref().and_then(|json| serde_json::from_str::<Scope>(&json.0).ok());
    let called = rdd.call_site.as_ref().and_then(|site| site.0.split_once(" at ")).map(|(call, _)| call.to_owned());
    scope.map(|scope| scope.name).into_iter().chain(called)
}

fn outcome(end: &EndReason) -> Outcome {
    match &*end.reason.0 {
        "Success" => Outcome::Success,
        "FetchFailed" => Outcome::FetchFailed,
        "TaskKilled" | "TaskCommitDenied" => Outcome::Killed,
        other => {
            let text =
                format!("{}: {}", end.class.as_deref().unwrap_or(other), end.description.as_deref().unwrap_or(""));
            let signs = ["OutOfMemory", "MemoryError", "OOM", "memory limit", "code 52", "code 137", "code is 137"];
            let out_of_memory = signs.iter().any(|sign| text.contains(sign));
            // An exception's message may quote data or credentials, so only its class is kept.
            Outcome::Failed { reason: first_line(end.class.as_deref().unwrap_or(other)).into(), out_of_memory }
        }
    }
}

fn metrics(raw: &TaskMetrics) -> Metrics {
    Metrics {
        run_ms: raw.run_ms.0,
        cpu_ms: raw.cpu_ns.0 / 1_000_000,
        gc_ms: raw.gc_ms.0,
        fetch_wait_ms: raw.shuffle_read.wait_ms.0,
        input_bytes: raw.input.bytes.0,
        input_records: raw.input.records.0,
        shuffle_read_bytes: raw.shuffle_read.local_bytes.0 + raw.shuffle_read.remote_bytes.0,
        shuffle_read_records: raw.shuffle_read.records.0,
        shuffle_write_bytes: raw.shuffle_write.bytes.0,
        shuffle_write_records: raw.shuffle_write.records.0,
        output_records: raw.output.records.0,
        memory_spill_bytes: raw.memory_spill.0,
        disk_spill_bytes: raw.disk_spill.0,
    }
}
