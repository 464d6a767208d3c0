//! Tells which of an application's stages, jobs and queries ran to their end, and which failed.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_eventlog::{Application, Ending, Job, Outcome, Stage};
use unskew_model::conf::BROADCAST;
use unskew_model::units::{counted, duration};

/// The most stages or jobs that a sentence lists by id.
const MAX_NAMED: usize = 3;

/// How an application's jobs and queries ended.
pub struct Completion<'a> {
    application: &'a Application,
    /// The id of the last job that succeeded in each SQL execution, by the execution's id.
    last_successful_job: HashMap<u64, u32>,
    /// The sorted ids of the SQL executions with a job that failed or never ended.
    broken_executions: Vec<u64>,
}

impl<'a> Completion<'a> {
    pub fn of(application: &'a Application) -> Self {
        let successes = application.jobs.iter().filter(|(_, job)| job.ending == Some(Ending::Succeeded));
        let last_successful_job = successes.filter_map(|(id, job)| Some((job.execution?, *id))).collect();
        let completion = Self { application, last_successful_job, broken_executions: Vec::new() };
        let broken_executions = completion.broken_jobs().filter_map(|(_, job)| job.execution).sorted().collect();
        Self { broken_executions, ..completion }
    }

    /// Whether AQE abandoned the job. AQE abandons a job whose output a new plan does not need, and the query goes on
    /// without that job.
    fn was_abandoned(&self, id: u32, job: &Job) -> bool {
        let Some(execution) = job.execution.filter(|_| matches!(job.ending, None | Some(Ending::Cancelled))) else {
            return false;
        };
        match self.application.executions.get(&execution).and_then(|query| query.ending) {
            Some(Ending::Succeeded) => true,
            Some(Ending::Untold) => self.last_successful_job.get(&execution).is_some_and(|last| *last > id),
            _ => false,
        }
    }

    fn broken_jobs(&self) -> impl Iterator<Item = (u32, &'a Job)> {
        let jobs = self.application.jobs.iter().map(|(id, job)| (*id, job));
        jobs.filter(|(id, job)| job.ending != Some(Ending::Succeeded) && !self.was_abandoned(*id, job))
    }

    /// Whether the stage's query ran to its end, and the log has the end of each of the stage's tasks.
    pub fn is_finished(&self, stage: &Stage) -> bool {
        let Some((id, job)) = stage.job.and_then(|id| Some((id, self.application.jobs.get(&id)?))) else {
            return false;
        };
        let has_every_task = stage.failure.is_some() || stage.successes().count() >= stage.planned_tasks;
        let is_whole = |execution: u64| {
            let ending = self.application.executions.get(&execution).and_then(|query| query.ending);
            matches!(ending, Some(Ending::Succeeded | Ending::Untold))
                && self.broken_executions.binary_search(&execution).is_err()
        };
        (has_every_task || self.was_abandoned(id, job))
            && job.execution.map_or(job.ending == Some(Ending::Succeeded), is_whole)
    }

    /// Returns a sentence for each way in which the application went wrong. The sentences quote no error message, only
    /// the classes of errors.
    pub fn failures(&self) -> Vec<String> {
        let application = self.application;
        let ending_in = |ending: Option<Ending>| {
            self.broken_jobs().filter(|(_, job)| job.ending == ending).map(|(id, _)| id).collect_vec()
        };
        let [failed, cancelled, unfinished] = [Some(Ending::Failed), Some(Ending::Cancelled), None].map(ending_in);
        let sentences = [
            (!failed.is_empty()).then(|| format!("{} failed{}", named("job", &failed), self.cause(failed[0]))),
            // Spark cancels the other jobs of a query that failed.
            (failed.is_empty() && !cancelled.is_empty())
                .then(|| format!("Spark or the user cancelled {}", named("job", &cancelled))),
            (application.ended && !unfinished.is_empty())
                .then(|| format!("the application ended before {} did", named("job", &unfinished))),
            self.failed_on_driver()
                .map(|query| format!("query {query} failed on the driver, though the program may have caught that")),
            (application.exit_code != 0).then(|| format!("the driver exited with the code {}", application.exit_code)),
        ];
        sentences.into_iter().flatten().collect()
    }

    /// Describes the task that made a job fail, as the end of a sentence. Empty if the log shows no failed task.
    fn cause(&self, job: u32) -> String {
        let stages = self.application.stages.values().filter(|stage| stage.job == Some(job));
        let failures = stages.flat_map(|stage| stage.tasks.iter().map(move |task| (stage.id, task)));
        let described = failures.filter_map(|(stage, task)| match &task.outcome {
            Outcome::Failed { out_of_memory: true, .. } => Some((true, stage, "ran out of memory".into())),
            Outcome::Failed { reason, .. } => Some((false, stage, format!("ended in {reason}"))),
            _ => None,
        });
        described.max().map_or(String::new(), |(_, stage, ending)| format!(": a task of stage {stage} {ending}"))
    }

    /// The id of a query that failed though none of its jobs did. Programs try a command and go on if it fails, as in
    /// dropping a table that may not exist, so a query that ran no job counts only if it was the last query.
    fn failed_on_driver(&self) -> Option<u64> {
        let executions = &self.application.executions;
        let last = executions.iter().next_back().map(|(id, last)| last.root.unwrap_or(*id));
        let roots = self.broken_executions.iter().filter_map(|id| executions.get(id)?.root).collect_vec();
        let failed = executions.iter().filter(|(_, execution)| execution.ending == Some(Ending::Failed));
        failed
            .map(|(id, _)| *id)
            .filter(|id| self.broken_executions.binary_search(id).is_err() && !roots.contains(id))
            .find(|id| self.last_successful_job.contains_key(id) || Some(*id) == last)
    }

    /// Describes where the application broke, and what to do next. That is the last broadcast that failed, or else the
    /// last task that failed, or else the longest task that never ended.
    pub fn breaking_point(&self) -> Option<String> {
        if let Some((query, _)) =
            self.application.executions.iter().rfind(|(_, execution)| execution.failed_to_broadcast)
        {
            return Some(format!(
                "Query {query} failed as a broadcast was too large. Remove its hint, set {BROADCAST}=-1, or raise \
                spark.driver.memory."
            ));
        }
        let stages = self.application.stages.values().filter(|stage| !self.is_finished(stage));
        let tasks = stages.flat_map(|stage| stage.tasks.iter().map(move |task| (stage.id, task)));
        let failed_or_running = tasks.filter_map(|(stage, task)| match &task.outcome {
            Outcome::Failed { reason, .. } => Some((task.finish_ms, task, stage, format!("ended in {reason}"))),
            Outcome::Running => Some((0, task, stage, "was still running".into())),
            _ => None,
        });
        let (_, task, stage, ending) =
            failed_or_running.max_by_key(|(failed_ms, task, ..)| (*failed_ms, task.run_ms()))?;
        let (executor, _) = self.application.executors.get(task.executor as usize)?;
        Some(format!(
            "Task {} of stage {stage} {ending} after {}. Look for its error in the log of executor {executor}; if that \
            is an OutOfMemoryError, give the task more memory, or the stage more partitions.",
            task.id,
            duration(task.run_ms())
        ))
    }

    /// Names the stages that were still running where the log stops, as in `stage 4`.
    pub fn running_stages(&self) -> Option<String> {
        let is_running = |stage: &&Stage| stage.submitted_ms.is_some() && stage.completed_ms.is_none();
        let running = self.application.stages.values().filter(is_running).map(|stage| stage.id).dedup().collect_vec();
        (!running.is_empty() && !self.application.ended).then(|| named("stage", &running))
    }
}

fn named(noun: &str, ids: &[u32]) -> String {
    match ids {
        [only] => format!("{noun} {only}"),
        [others @ .., last] if ids.len() <= MAX_NAMED => format!("{noun}s {} and {last}", others.iter().join(", ")),
        _ => format!("{noun} {} and {}", ids[0], counted(ids.len() as u64 - 1, "other")),
    }
}
