//! Indexes an application, so that a stage can be tied to its plan, its settings and the stages that feed it.

use std::collections::HashMap;
use std::sync::OnceLock;

use itertools::Itertools;
use unskew_eventlog::{Application, Execution, Metric, Stage, Task};
use unskew_model::conf::AQE;
use unskew_model::plugin::Report;
use unskew_model::{SparkConf, SparkVersion};

use crate::load::loads;
use crate::plan::PlanNode;
use crate::plan_text::attributes_in;
use crate::stage::StageView;

/// How Delta ends its description of the query that checkpoints the source of a `MERGE`.
pub const MATERIALIZING: &str = "materialize source";

/// A job that loops may have a finding in each of thousands of stages. What is asked for each stage must therefore be
/// looked up here, and never searched for in the whole application.
pub struct ApplicationIndex<'a> {
    pub application: &'a Application,
    /// The plan nodes that report each accumulator, by its id. An accumulator may have several nodes, because a reused
    /// exchange is in the plan more than once, with the same metrics.
    nodes: HashMap<u64, Vec<(Metric, PlanNode<'a>)>>,
    /// The stages that ran, by the id of their RDD. AQE lists a map stage again under an id that never runs, and the
    /// RDD leads to the stage that did run.
    by_rdd: HashMap<u64, &'a Stage>,
    /// The stages that ran, by their SQL execution or else their job.
    by_query: HashMap<QueryId, Vec<&'a Stage>>,
    /// The sum of all successful tasks' updates to each accumulator, by its id. Few logs need it, so it is added up on
    /// first use.
    accumulator_totals: OnceLock<HashMap<u64, u64>>,
    /// The positions of the plug-in's reports, by the accumulator that counts the reported shuffle's rows.
    report_positions: HashMap<u64, Vec<usize>>,
    /// For each executor, the time at which it first finished a task that read any data.
    warm_from_ms: Vec<u64>,
    /// The plans that made checkpoints, each with its root execution, by the ids of the attributes that the plan
    /// mentions.
    pub checkpoints: HashMap<u64, Vec<(Option<u64>, PlanNode<'a>)>>,
    pub is_pyspark: bool,
    pub is_dbt_session: bool,
    /// What a masked report calls each path.
    pub masked_paths: HashMap<String, String>,
}

/// Identifies a stage's query: `Ok` with the id of its SQL execution, or else `Err` with the id of its job. `None` if
/// the stage has no job.
pub type QueryId = Option<Result<u64, u32>>;

pub fn query_of(application: &Application, stage: &Stage) -> QueryId {
    stage.job.map(|job| application.jobs.get(&job).and_then(|job| job.execution).ok_or(job))
}

fn checkpoints(application: &Application) -> HashMap<u64, Vec<(Option<u64>, PlanNode<'_>)>> {
    let is_checkpoint = |execution: &&Execution| {
        let called = execution.call_stack.split('(').next().unwrap_or_default();
        called.ends_with(".checkpoint")
            || called.ends_with(".localCheckpoint")
            || execution.description.ends_with(MATERIALIZING)
    };
    let plans = application
        .executions
        .values()
        .filter(is_checkpoint)
        .filter_map(|execution| Some((execution.root, execution.plans.last()?)));
    let mentions = plans.flat_map(|(root, plan)| {
        let ids = plan.nodes.iter().flat_map(|node| attributes_in(&node.text)).map(|(_, id)| id).unique();
        ids.map(move |id| (id, (root, PlanNode { plan, id: 0 })))
    });
    mentions.into_group_map()
}

impl<'a> ApplicationIndex<'a> {
    pub fn new(application: &'a Application) -> Self {
        let mut nodes: HashMap<u64, Vec<(Metric, PlanNode)>> = HashMap::new();
        for plan in application.executions.values().flat_map(|execution| execution.plans.iter().rev()) {
            for (id, node) in plan.nodes.iter().enumerate() {
                node.metrics.iter().for_each(|(metric, accumulator)| {
                    nodes.entry(*accumulator).or_default().push((*metric, PlanNode { plan, id }))
                });
            }
        }
        let ran = || application.stages.values().filter(|stage| !stage.tasks.is_empty());
        let with_data = ran()
            .flat_map(Stage::successes)
            .filter(|task| task.metric(|m| m.input_records + m.shuffle_read_records) > 0);
        let mut warm_from_ms = vec![u64::MAX; application.executors.len()];
        for task in with_data {
            let warm = &mut warm_from_ms[task.executor as usize];
            *warm = task.finish_ms.min(*warm);
        }
        let reports = &application.plugin_reports;
        let executions = || application.executions.values();
        // PySpark calls the JVM by reflection, which shows in the call stack.
        let is_of_py4j =
            |stack: &str| ["py4j.", ".internal.reflect.", "sun.reflect."].iter().any(|frame| stack.contains(frame));
        Self {
            application,
            is_pyspark: executions()
                .any(|execution| is_of_py4j(&execution.call_stack) || execution.description.contains(".py:")),
            is_dbt_session: executions().any(|execution| execution.description.contains(DBT_SESSION)),
            nodes,
            by_rdd: ran().rev().filter_map(|stage| Some((stage.rdd?, stage))).collect(),
            by_query: ran().into_group_map_by(|stage| query_of(application, stage)),
            accumulator_totals: OnceLock::new(),
            report_positions: (0..reports.len()).into_group_map_by(|at| reports[*at].rows_metric),
            warm_from_ms,
            checkpoints: checkpoints(application),
            masked_paths: HashMap::new(),
        }
    }

    /// All the stages that ran for the same query as this stage, including the stage itself.
    pub fn stages_of_same_query(&self, stage: &Stage) -> &[&'a Stage] {
        self.by_query.get(&query_of(self.application, stage)).map_or(&[], Vec::as_slice)
    }

    /// What the successful tasks of the whole application added to an accumulator.
    pub fn total_of(&self, accumulator: u64) -> u64 {
        let totals = self.accumulator_totals.get_or_init(|| {
            let tasks = self.application.stages.values().flat_map(Stage::successes);
            let updates = tasks.flat_map(|task| task.updates.iter().copied());
            updates.into_grouping_map().reduce(|total, _, update| total.saturating_add(update))
        });
        totals.get(&accumulator).copied().unwrap_or(0)
    }

    /// The plug-in's reports on any of these shuffles, in the order that they were logged.
    pub fn reports_on(&self, exchanges: impl IntoIterator<Item = PlanNode<'a>>) -> impl Iterator<Item = &'a Report> {
        let metrics = exchanges.into_iter().filter_map(|exchange| exchange.metric(Metric::RecordsWritten));
        let positions = metrics.filter_map(|metric| self.report_positions.get(&metric)).flatten();
        positions.sorted().map(|at| &self.application.plugin_reports[*at])
    }

    /// Whether a task started before its executor had finished any task that read data.
    pub fn is_cold(&self, task: &Task) -> bool {
        self.warm_from_ms.get(task.executor as usize).is_none_or(|warm| task.launch_ms < *warm)
    }

    pub fn parents(&self, stage: &Stage) -> Vec<&'a Stage> {
        stage
            .parents
            .iter()
            .filter_map(|id| self.by_rdd.get(&self.application.stages.get(&(*id, 0))?.rdd?).copied())
            .collect()
    }

    /// The plan nodes that have this metric, and whose accumulator the stage's tasks updated.
    fn nodes_of(&self, stage: &Stage, wanted: Metric) -> Vec<PlanNode<'a>> {
        let mut ids: Vec<u64> = Vec::new();
        stage.tasks.iter().flat_map(|task| &task.updates).for_each(|(id, _)| {
            if !ids.contains(id) {
                ids.push(*id)
            }
        });
        ids.iter()
            .filter_map(|id| self.nodes.get(id)?.first())
            .filter(|(metric, _)| *metric == wanted)
            .map(|(_, node)| *node)
            .collect()
    }

    fn written_by(&self, stage: &Stage) -> Option<PlanNode<'a>> {
        [Metric::RecordsWritten, Metric::DataSize]
            .iter()
            .flat_map(|metric| self.nodes_of(stage, *metric))
            .find(PlanNode::is_exchange)
    }

    pub fn view(&'a self, stage: &'a Stage) -> StageView<'a> {
        let application = self.application;
        let job = stage.job.and_then(|job| application.jobs.get(&job));
        let execution = job.and_then(|job| application.executions.get(&job.execution?));
        let mut conf = SparkConf::new(
            application.spark_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(SparkVersion(1, 0)),
        );
        let layers =
            [Some(&application.settings), execution.map(|execution| &execution.settings), job.map(|job| &job.settings)];
        // A value that only a vendor's Spark accepts, such as "auto", fails to parse and leaves the default in place.
        layers
            .into_iter()
            .flatten()
            .flat_map(|settings| settings.iter())
            .for_each(|(name, value)| drop(conf.set(name, value)));

        // Vendors turn AQE on in releases where Spark has it off, and the log lists no defaults, so the plan decides.
        if execution
            .and_then(|execution| execution.plans.last())
            .is_some_and(|plan| plan.nodes.iter().any(|node| node.is_adaptive()))
        {
            drop(conf.set(AQE, "true"));
        }

        let parents = self.parents(stage);
        let mut inputs =
            parents.iter().filter_map(|parent| Some((self.written_by(parent)?, Some(*parent)))).collect_vec();
        for read in self.nodes_of(stage, Metric::RecordsRead).into_iter().filter(PlanNode::is_exchange) {
            if !inputs.iter().any(|(known, _)| known.is_same_exchange(&read)) {
                inputs.push((read, None));
            }
        }
        let running = self.nodes_of(stage, Metric::OutputRows);
        for (exchange, _) in &mut inputs {
            let copies = exchange
                .metrics
                .first()
                .and_then(|(_, id)| self.nodes.get(id))
                .into_iter()
                .flatten()
                .map(|(_, copy)| *copy);
            let feeds_stage = |copy: &PlanNode| {
                copy.above_in_stage().any(|above| running.iter().any(|node| node.metrics == above.metrics))
            };
            *exchange = copies.into_iter().find(feeds_stage).unwrap_or(*exchange);
        }
        StageView {
            index: self,
            stage,
            execution,
            job,
            conf,
            loads: loads(stage, &parents),
            inputs,
            running,
            output: self.written_by(stage),
        }
    }
}

/// The file with which dbt runs Spark in its own process.
pub const DBT_SESSION: &str = "/dbt/adapters/spark/session.py";
