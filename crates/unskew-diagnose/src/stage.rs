//! Ties a stage to its plan, its settings and the stages that feed it.

use itertools::Itertools;
use unskew_eventlog::{Execution, Job, Metric, Stage, Task};
use unskew_model::SparkConf;
use unskew_model::conf::TASK_CPUS;
use unskew_model::node::{NodeKind, SAMPLING_MARK};
use unskew_model::quantile::median;
use unskew_remedy::Cluster;

use crate::index::ApplicationIndex;
use crate::load::{Amount, TaskLoad};
use crate::plan::PlanNode;
use crate::plan_text::{attributes_in, items};

/// One attempt of a stage, with all that the log tells of it.
pub struct StageView<'a> {
    pub index: &'a ApplicationIndex<'a>,
    pub stage: &'a Stage,
    pub execution: Option<&'a Execution>,
    pub job: Option<&'a Job>,
    pub conf: SparkConf,
    pub loads: Vec<TaskLoad<'a>>,
    /// The exchanges that the stage reads, each with the stage that wrote it.
    pub inputs: Vec<(PlanNode<'a>, Option<&'a Stage>)>,
    /// The plan nodes that produced rows in the stage.
    pub running: Vec<PlanNode<'a>>,
    /// The exchange that the stage writes.
    pub output: Option<PlanNode<'a>>,
}

fn is_below_cache(node: PlanNode) -> bool {
    node.ancestors().any(|above| above.kind == NodeKind::CachedScan)
}

impl<'a> StageView<'a> {
    /// The SQL executions that the stage belongs to: the command that started its query, if a command did, and then the
    /// query.
    pub fn executions(&self) -> impl Iterator<Item = &'a Execution> {
        let root = self.execution.and_then(|execution| self.index.application.executions.get(&execution.root?));
        root.into_iter().chain(self.execution)
    }

    /// The plan that made the rows of a scan, if the scan reads a checkpoint that only one plan can have made.
    pub fn checkpointed(&self, scan: PlanNode) -> Option<PlanNode<'a>> {
        let columns = items(&scan.node().text);
        let (_, id) = attributes_in(columns.first().filter(|_| scan.name.starts_with("Scan ExistingRDD"))?).next()?;
        let (all, root) = (self.index.checkpoints.get(&id)?, self.execution?.root);
        let (_, plan) = all
            .iter()
            .filter(|(checkpoint_root, _)| checkpoint_root.is_none() || *checkpoint_root == root)
            .exactly_one()
            .ok()?;
        Some(*plan).filter(|made| !std::ptr::eq(made.plan, scan.plan))
    }

    /// Whether the stage belongs to a query with which the Python package sampled the data. A stage that fills a cache
    /// for such a query does not count, since that is the user's own work and is not done again.
    pub fn is_sampling(&self) -> bool {
        let plan = self.execution.and_then(|execution| execution.plans.last());
        let is_marked = plan.is_some_and(|plan| plan.description().contains(SAMPLING_MARK));
        let read =
            self.inputs.iter().map(|(exchange, _)| *exchange).filter(|exchange| !self.is_skipped_for_cache(*exchange));
        is_marked && !self.running.iter().copied().chain(read).any(is_below_cache)
    }

    /// Whether the stage read nothing of this exchange because of a cache. Spark lists a shuffle among a stage's inputs
    /// even where a cache already holds the rows that were made from it.
    pub fn is_skipped_for_cache(&self, exchange: PlanNode) -> bool {
        let records = exchange.metric(Metric::RecordsRead);
        is_below_cache(exchange) && records.is_some() && self.stage.tasks.iter().all(|task| task.update(records) == 0)
    }

    /// Whether the stage belongs to a stream's batch, or to a query that `foreachBatch` runs for a batch.
    pub fn is_in_stream(&self) -> bool {
        let described = self.executions().map(|execution| &execution.description);
        let mut described = described.chain(self.job.and_then(|job| job.description.as_ref()));
        described.any(|text| text.contains("runId = ") && text.contains("batch = "))
            || self.executions().any(|execution| execution.call_stack.contains("DataStreamWriter."))
    }

    /// The tasks that read any data, or all the tasks if none did.
    pub fn busy(&self) -> Vec<TaskLoad<'a>> {
        let busy = self.loads.iter().filter(|load| !load.is_empty()).copied().collect_vec();
        if busy.is_empty() { self.loads.clone() } else { busy }
    }

    /// The shuffle in which a task's reading most exceeds its peers' median, with the stage that wrote that shuffle.
    pub fn hot_input(&self, load: &TaskLoad) -> Option<(PlanNode<'a>, Option<&'a Stage>)> {
        // The rows of one key may compress to almost nothing, so records count as well as bytes.
        let weight = |read: Amount| read.bytes + 8 * read.records;
        let busy = self.busy();
        let excess = |(exchange, _): &&(PlanNode, Option<&'a Stage>)| {
            let peers = busy.iter().filter(|peer| peer.finished()).map(|peer| weight(self.read_of(*exchange, peer)));
            weight(self.read_of(*exchange, load)).saturating_sub(median(peers))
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
    pub fn read_of(&self, exchange: PlanNode, load: &TaskLoad) -> Amount {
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
            bytes: unread(Metric::BytesWritten, |amount| amount.bytes),
            records: unread(Metric::RecordsWritten, |amount| amount.records),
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
        self.inputs.iter().find(|(known, _)| known.is_same_exchange(&exchange))?.1
    }

    /// The total of an exchange's metric over the map tasks that wrote the exchange.
    pub fn written(&self, exchange: PlanNode, metric: Metric) -> u64 {
        let maps = self.writer_of(exchange);
        maps.iter().flat_map(|maps| maps.successes()).map(|task| task.update(exchange.metric(metric))).sum()
    }

    pub fn driver_values(&self, node: PlanNode, metric: Metric) -> &'a [u64] {
        node.metric(metric).and_then(|id| self.execution?.driver_metrics.get(&id)).map_or(&[], Vec::as_slice)
    }
}
