//! Reads a join's inputs, and feeds the queue that the output partitions take work from. The join runs in memory if the
//! build side fits, and otherwise one spilled partition at a time.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result, exec_err, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::SpillManager;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use unskew_model::Side;

use crate::join::{BUILD, JoinSpec, PROBE};
use crate::probe::ProbedBatch;
use crate::queue::{Queue, QueuedWork};
use crate::spill::{FAN_OUT, Partitioner, Spilled, size_of};
use crate::table::{BYTES_PER_ROW, BuildTable, MatchMarks};

/// The most times that the inputs are partitioned to disk. Four levels cut the build side 65,536 ways, so a partition
/// that is still too large is a hot key.
const MAX_LEVELS: u64 = 4;

type Streams = Vec<SendableRecordBatchStream>;

pub struct Driver {
    pub queue: Queue,
    join: Arc<JoinSpec>,
    inputs: [Arc<dyn ExecutionPlan>; 2],
    context: Arc<TaskContext>,
    spills: [SpillManager; 2],
    memory: MemoryReservation,
    threads: usize,
}

/// As much of the build side as fits in memory.
struct BuildBlock {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    /// The first batch that did not fit, or `None` if the block reaches the end of the input.
    overflow: Option<RecordBatch>,
}

impl Driver {
    pub fn new(
        join: JoinSpec,
        inputs: [Arc<dyn ExecutionPlan>; 2],
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        threads: usize,
    ) -> Self {
        let spills = inputs.each_ref().map(|input| {
            let manager = SpillManager::new(context.runtime_env(), SpillMetrics::new(metrics, 0), input.schema());
            manager.with_compression_type(context.session_config().spill_compression())
        });
        let memory = MemoryConsumer::new("SkewJoin").with_can_spill(true).register(context.memory_pool());
        Self {
            queue: Queue::new(2 * threads, join.batch_size),
            join: Arc::new(join),
            inputs,
            context,
            spills,
            memory,
            threads,
        }
    }

    pub async fn run(self: Arc<Self>) {
        let result = AssertUnwindSafe(self.join_inputs()).catch_unwind().await;
        self.queue.end(result.unwrap_or_else(|_| exec_err!("the join panicked")));
    }

    async fn join_inputs(self: &Arc<Self>) -> Result<()> {
        let open = |side: Side| execute_stream_partitioned(self.inputs[side].clone(), self.context.clone());
        let mut build = self.merged(open(BUILD)?);
        let block = self.fill(None, &mut build).await?;
        if block.overflow.is_none() {
            return self.join_block(block, open(PROBE)?, &mut Vec::new()).await;
        }
        let builds = self.partition(BUILD, vec![self.rejoined(block, build)], 0).await?;
        let probes = self.partition(PROBE, open(PROBE)?, 0).await?;
        let total = builds.iter().map(|build| build.rows).sum();
        let mut pending: Vec<_> =
            builds.into_iter().zip(probes).map(|(build, probe)| (build, probe, 1, total)).collect();

        while let Some((build, probe, level, parent_rows)) = pending.pop() {
            let mut rest = self.merged(build.read(&self.spills[BUILD])?);
            let mut block = self.fill(None, &mut rest).await?;
            // A partition that kept most of its parent's rows is dominated by one key, which no hash can split.
            if block.overflow.is_some() && level < MAX_LEVELS && build.rows < parent_rows / 2 {
                let builds = self.partition(BUILD, vec![self.rejoined(block, rest)], level).await?;
                let probes = self.partition(PROBE, probe.read(&self.spills[PROBE])?, level).await?;
                pending
                    .extend(builds.into_iter().zip(probes).map(|(part, probe)| (part, probe, level + 1, build.rows)));
                continue;
            }
            let (mut marks, marks_memory) = (Vec::new(), self.memory.new_empty());
            if block.overflow.is_some() && self.join.returns_alone(PROBE).is_some() {
                marks_memory.grow(probe.rows / 8);
            }
            loop {
                let overflow = block.overflow.clone();
                self.join_block(block, probe.read(&self.spills[PROBE])?, &mut marks).await?;
                let Some(first) = overflow else { break };
                self.join.counters.add_reread(probe.rows);
                block = self.fill(Some(first), &mut rest).await?;
            }
        }
        Ok(())
    }

    /// Returns the bytes that the join may use: half of the free memory, since other operators need memory too.
    fn budget(&self) -> usize {
        let pool = self.context.memory_pool();
        if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            limit.saturating_sub(pool.reserved()) / 2
        } else {
            usize::MAX
        }
    }

    async fn fill(&self, first: Option<RecordBatch>, input: &mut SendableRecordBatchStream) -> Result<BuildBlock> {
        let (mut block, budget) =
            (BuildBlock { batches: Vec::new(), memory: self.memory.new_empty(), overflow: None }, self.budget());
        let (mut input, mut rows) = (stream::iter(first.map(Ok)).chain(input), 0);
        while let Some(batch) = input.try_next().await? {
            // The rows are copied once to group them by key, and a key that is not an integer is stored once more.
            let needed = 3 * size_of(&batch) + BYTES_PER_ROW * batch.num_rows();
            rows += batch.num_rows();
            // Arrow's offsets and our row numbers have 32 bits.
            let is_addressable = rows < 1 << 31 && block.memory.size() + needed < 6 << 30;
            let is_allowed = block.batches.is_empty() || (is_addressable && block.memory.size() + needed <= budget);
            if !is_allowed || block.memory.try_grow(needed).is_err() {
                if block.batches.is_empty() {
                    return resources_err!("the join needs {needed} bytes for one batch of {} rows", batch.num_rows());
                }
                block.overflow = Some(batch);
                break;
            }
            block.batches.push(batch);
        }
        Ok(block)
    }

    /// Joins one block of the build side with all the probe rows. `marks` records which probe rows have matched in
    /// earlier blocks, by stream and batch, and is updated for the next block.
    async fn join_block(
        self: &Arc<Self>,
        block: BuildBlock,
        probes: Streams,
        marks: &mut Vec<Vec<Arc<MatchMarks>>>,
    ) -> Result<()> {
        let BuildBlock { batches, memory: _held, overflow } = block;
        let is_last = overflow.is_none();
        let batch = concat_batches(&self.inputs[BUILD].schema(), &batches)?;
        drop(batches);
        let table = Arc::new(BuildTable::build(&self.join, batch, self.threads).await?);

        marks.resize(probes.len(), Vec::new());
        let probe = |(mut input, earlier): (SendableRecordBatchStream, Vec<Arc<MatchMarks>>)| {
            let (driver, table) = (self.clone(), table.clone());
            async move {
                let (mut earlier, mut kept) = (earlier.into_iter(), Vec::new());
                while let Some(batch) = input.try_next().await? {
                    let matched = earlier.next().unwrap_or_else(|| Arc::new(MatchMarks::new(batch.num_rows())));
                    kept.extend((!is_last && driver.join.returns_alone(PROBE).is_some()).then(|| matched.clone()));
                    let probed = ProbedBatch::new(driver.join.clone(), table.clone(), batch, matched, is_last)?;
                    driver.queue.push(QueuedWork::Probe(probed)).await;
                }
                Ok(kept)
            }
        };
        *marks = in_parallel(probes.into_iter().zip(std::mem::take(marks)).map(probe).collect()).await?;

        // A build row is known to be unmatched only after every piece has been joined.
        self.queue.drained().await;
        let Some(wanted) = self.join.returns_alone(BUILD) else { return Ok(()) };
        let mut alone = (0..table.batch.num_rows() as u32).filter(|row| table.matched.get(*row) == wanted).peekable();
        while alone.peek().is_some() {
            let rows = UInt32Array::from(alone.by_ref().take(self.join.batch_size).collect::<Vec<_>>());
            self.queue.push(QueuedWork::Ready(self.join.output([Some((&table.batch, &rows)), None])?)).await;
        }
        Ok(())
    }

    async fn partition(&self, side: Side, inputs: Streams, level: u64) -> Result<Vec<Spilled>> {
        let buffer_bytes = self.budget() / 2 / inputs.len().max(1);
        let task = |input| {
            let (join, manager, memory) = (self.join.clone(), self.spills[side].clone(), self.memory.new_empty());
            Partitioner { join, side, level, manager, memory, buffer_bytes }.partition(input)
        };
        let mut partitions = vec![Spilled::default(); FAN_OUT];
        for written in in_parallel(inputs.into_iter().map(task).collect()).await? {
            partitions.iter_mut().zip(written).for_each(|(partition, part)| partition.merge(part));
        }
        Ok(partitions)
    }

    /// Merges the build side's streams into one, while still computing them in parallel.
    fn merged(&self, inputs: Streams) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(self.inputs[BUILD].schema(), 1);
        for mut input in inputs {
            let sender = builder.tx();
            builder.spawn(async move {
                while let Some(batch) = input.next().await
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            });
        }
        builder.build()
    }

    /// Puts a block back in front of the rest of its input.
    fn rejoined(&self, block: BuildBlock, rest: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let batches = stream::iter(block.batches.into_iter().chain(block.overflow).map(Ok)).chain(rest);
        Box::pin(RecordBatchStreamAdapter::new(self.inputs[BUILD].schema(), batches))
    }
}

/// Runs the tasks in parallel, and returns their results in the tasks' order. The first failure stops the other tasks.
async fn in_parallel<T: Send + 'static>(
    tasks: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let (mut running, mut results) = (JoinSet::new(), std::collections::BTreeMap::new());
    for (at, task) in tasks.into_iter().enumerate() {
        running.spawn(async move { (at, task.await) });
    }
    while let Some(finished) = running.join_next().await {
        let (at, result) = finished.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
        results.insert(at, result?);
    }
    Ok(results.into_values().collect())
}
