//! A stage, tied to its plan, its settings and the stages that feed it.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_eventlog::{Application, Execution, Metric, Outcome, Stage, Task};
use unskew_model::conf::TASK_CPUS;
use unskew_model::quantile::median;
use unskew_model::{SparkConf, SparkVersion};
use unskew_remedy::Cluster;

use crate::plan::PlanNode;

pub struct Index<'a> {
    pub application: &'a Application,
    /// A reused exchange is in the plan more than once, with the same metrics.
    nodes: HashMap<u64, Vec<(Metric, PlanNode<'a>)>>,
    /// AQE lists a map stage again under an id that never runs; its RDD finds the one that did.
    by_rdd: HashMap<u64, &'a Stage>,
}

impl<'a> Index<'a> {
    pub fn new(application: &'a Application) -> Self {
        let mut nodes: HashMap<u64, Vec<(Metric, PlanNode)>> = HashMap::new();
        for plan in application.executions.values().flat_map(|execution| execution.plans.iter().rev()) {
            for (id, node) in plan.nodes.iter().enumerate() {
                node.metrics.iter().for_each(|(metric, accumulator)| {
                    nodes.entry(*accumulator).or_default().push((*metric, PlanNode { plan, id }))
                });
            }
        }
        let ran = application.stages.values().rev().filter(|stage| !stage.tasks.is_empty());
        Self { application, nodes, by_rdd: ran.filter_map(|stage| Some((stage.rdd?, stage))).collect() }
    }

    pub fn parents(&self, stage: &Stage) -> Vec<&'a Stage> {
        stage
            .parents
            .iter()
            .filter_map(|id| self.by_rdd.get(&self.application.stages.get(&(*id, 0))?.rdd?).copied())
            .collect()
    }

    /// The nodes whose metric a stage's tasks add to.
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

    pub fn view(&'a self, stage: &'a Stage) -> View<'a> {
        let application = self.application;
        let job = stage.job.and_then(|job| application.jobs.get(&job));
        let execution = job.and_then(|job| application.executions.get(&job.execution?));
        let mut conf = SparkConf::new(
            application.spark_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(SparkVersion(1, 0)),
        );
        let layers =
            [Some(&application.settings), execution.map(|execution| &execution.settings), job.map(|job| &job.settings)];
        // A vendor's own value, such as "auto", leaves the default in place.
        layers
            .into_iter()
            .flatten()
            .flat_map(|settings| settings.iter())
            .for_each(|(name, value)| drop(conf.set(name, value)));

        let parents = self.parents(stage);
        let mut inputs =
            parents.iter().filter_map(|parent| Some((self.written_by(parent)?, Some(*parent)))).collect_vec();
        for read in self.nodes_of(stage, Metric::RecordsRead).into_iter().filter(PlanNode::is_exchange) {
            if !inputs.iter().any(|(known, _)| known.metrics == read.metrics) {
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
        let described = [
            execution.map(|execution| execution.description.clone()),
            job.and_then(|job| job.description.clone()),
            job.and_then(|job| job.call_site.clone()),
        ];
        let source = described.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or(stage.name.clone());
        View {
            index: self,
            stage,
            execution,
            conf,
            source,
            loads: loads(stage, &parents),
            inputs,
            running,
            output: self.written_by(stage),
        }
    }
}

pub struct View<'a> {
    pub index: &'a Index<'a>,
    pub stage: &'a Stage,
    pub execution: Option<&'a Execution>,
    pub conf: SparkConf,
    pub source: String,
    pub loads: Vec<Load<'a>>,
    /// The exchanges that it reads, each with the stage that wrote it.
    pub inputs: Vec<(PlanNode<'a>, Option<&'a Stage>)>,
    /// The nodes that produced rows in it.
    pub running: Vec<PlanNode<'a>>,
    pub output: Option<PlanNode<'a>>,
}

/// One task of a stage, by the attempt that tells the most, and what it had to read.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub task: &'a Task,
    pub ms: u64,
    pub shuffled: Amount,
    pub scanned: Amount,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub records: u64,
}

impl Load<'_> {
    pub fn is_empty(&self) -> bool {
        self.shuffled == Amount::default() && self.scanned.records == 0
    }

    pub fn finished(&self) -> bool {
        self.task.outcome == Outcome::Success
    }
}

fn loads<'a>(stage: &'a Stage, parents: &[&Stage]) -> Vec<Load<'a>> {
    let load = |task: &'a Task| Load {
        task,
        ms: task.run_ms(),
        shuffled: Amount {
            bytes: task.metric(|m| m.shuffle_read_bytes),
            records: task.metric(|m| m.shuffle_read_records),
        },
        scanned: Amount { bytes: task.metric(|m| m.input_bytes), records: task.metric(|m| m.input_records) },
    };
    let mut loads = stage.successes().map(load).collect_vec();
    if loads.len() == stage.tasks.len() {
        return loads;
    }
    let done: std::collections::HashSet<u32> = loads.iter().map(|load| load.task.index).collect();
    let open = stage.tasks.iter().filter(|task| !done.contains(&task.index) && task.outcome != Outcome::FetchFailed);
    let mut open = open
        .sorted_by_key(|task| std::cmp::Reverse(task.run_ms()))
        .unique_by(|task| task.index)
        .map(load)
        .collect_vec();
    // A task that never finished reports little or nothing. What the others left unread must be its share.
    let others = stage.planned_tasks.saturating_sub(loads.len() + 1);
    if let Some(longest) = open.first_mut().filter(|_| stage.attempt == 0 && loads.len() >= others) {
        let unread = |written: fn(&unskew_eventlog::Metrics) -> u64, read: fn(&Load) -> u64| {
            let total: u64 =
                parents.iter().flat_map(|parent| parent.successes()).map(|task| task.metric(written)).sum();
            let read = loads.iter().map(read);
            total.saturating_sub(read.clone().sum::<u64>() + others as u64 * median(read))
        };
        let Amount { bytes, records } = &mut longest.shuffled;
        *bytes = unread(|m| m.shuffle_write_bytes, |load| load.shuffled.bytes).max(*bytes);
        *records = unread(|m| m.shuffle_write_records, |load| load.shuffled.records).max(*records);
    }
    loads.extend(open);
    loads
}

impl<'a> View<'a> {
    /// The tasks that had anything to do.
    pub fn busy(&self) -> Vec<Load<'a>> {
        let busy = self.loads.iter().filter(|load| !load.is_empty()).copied().collect_vec();
        if busy.is_empty() { self.loads.clone() } else { busy }
    }

    /// The shuffle of which this task read the most, beyond its peers.
    pub fn hot_input(&self, load: &Load) -> Option<(PlanNode<'a>, Option<&'a Stage>)> {
        let excess = |(exchange, _): &&(PlanNode, Option<&'a Stage>)| {
            self.read_of(*exchange, load)
                .bytes
                .saturating_sub(median(self.busy().iter().map(|peer| exchange.bytes_read(peer.task))))
        };
        self.inputs
            .iter()
            .rev()
            .max_by_key(|input| {
                (
                    excess(input),
                    input.1.map(|map| map.successes().map(|task| task.metric(|m| m.shuffle_write_bytes)).sum::<u64>()),
                )
            })
            .copied()
    }

    /// What a task read, or had to read, of one shuffle.
    pub fn read_of(&self, exchange: PlanNode, load: &Load) -> Amount {
        let read = |task: &Task| Amount {
            bytes: exchange.bytes_read(task),
            records: task.update(exchange.metric(Metric::RecordsRead)),
        };
        if load.finished() {
            return read(load.task);
        }
        let unread = |written: Metric, measure: fn(Amount) -> u64| {
            let by_others = self.stage.successes().map(|task| measure(read(task))).sum();
            self.written(exchange, written).saturating_sub(by_others).min(measure(load.shuffled))
        };
        Amount {
            bytes: unread(Metric::BytesWritten, |own| own.bytes),
            records: unread(Metric::RecordsWritten, |own| own.records),
        }
    }

    /// The settings of the stage's job, and the tasks that its cluster could run at once.
    pub fn cluster(&self) -> Cluster {
        let slots = self.index.application.peak_cores / self.conf.number(TASK_CPUS).max(1) as usize;
        let changes = self.stage.tasks.iter().flat_map(|task| [(task.launch_ms, 1_i64), (task.finish_ms, -1)]).sorted();
        let seen = changes.fold((0, 1), |(now, most), (_, change)| (now + change, most.max(now + change))).1;
        Cluster::new(self.conf.clone(), Some(if slots == 0 { seen as usize } else { slots }))
    }

    pub fn writer_of(&self, exchange: PlanNode) -> Option<&'a Stage> {
        self.inputs.iter().find(|(known, _)| known.metrics == exchange.metrics)?.1
    }

    pub fn written(&self, exchange: PlanNode, metric: Metric) -> u64 {
        let maps = self.writer_of(exchange);
        maps.iter().flat_map(|maps| maps.successes()).map(|task| task.update(exchange.metric(metric))).sum()
    }

    pub fn driver_values(&self, node: PlanNode, metric: Metric) -> &'a [u64] {
        node.metric(metric).and_then(|id| self.execution?.driver_metrics.get(&id)).map_or(&[], Vec::as_slice)
    }
}
