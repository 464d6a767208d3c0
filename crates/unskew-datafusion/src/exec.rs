//! The skew join as a DataFusion `ExecutionPlan`.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec, try_embed_projection};
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};

use crate::counters::JoinCounters;
use crate::driver::Driver;
use crate::join::JoinSpec;

pub struct SkewJoinExec {
    /// The stock hash join that this operator replaces. It holds the inputs and the condition, and never runs.
    stock: HashJoinExec,
    properties: Arc<PlanProperties>,
    pub(crate) metrics: ExecutionPlanMetricsSet,
    pub(crate) counters: Arc<JoinCounters>,
    /// The current run of the join, and the output partitions that have attached to that run.
    run: Mutex<(Weak<JoinRun>, HashSet<usize>)>,
}

/// One execution of the join. It is dropped with the last output stream, which stops its tasks and deletes its spill
/// files.
struct JoinRun {
    driver: Arc<Driver>,
    task: OnceLock<SpawnedTask<()>>,
}

impl SkewJoinExec {
    pub fn new(stock: HashJoinExec, partitions: usize) -> Self {
        // Any partition may return any key, in any order. Claiming a partitioning would make an aggregate above the
        // join return wrong results.
        let partitioning = Partitioning::UnknownPartitioning(partitions.max(1));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(stock.schema()),
            partitioning,
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self {
            stock,
            properties: Arc::new(properties),
            metrics: Default::default(),
            counters: Default::default(),
            run: Default::default(),
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    pub(crate) fn describe(&self) -> String {
        let on: Vec<_> = self.stock.on().iter().map(|(left, right)| format!("{left} = {right}")).collect();
        let filter = self.stock.filter().map_or(String::new(), |filter| format!(" AND {}", filter.expression()));
        format!("{} join on {}{filter}", self.stock.join_type(), on.join(" AND "))
    }

    /// Returns the current run for an output partition, or starts a new run if there has been none or the partition is
    /// executed again. Returns `None` if the other partitions have already ended the run.
    fn attach_to_run(&self, partition: usize, context: Arc<TaskContext>) -> Result<Option<Arc<JoinRun>>> {
        let (current, joined) = &mut *crate::lock::lock(&self.run);
        if !joined.is_empty() && joined.insert(partition) {
            return Ok(current.upgrade());
        }
        let join = JoinSpec::new(&self.stock, context.session_config().batch_size(), self.counters.clone())?;
        let inputs = [self.stock.left().clone(), self.stock.right().clone()];
        let run = Arc::new(JoinRun {
            driver: Arc::new(Driver::new(join, inputs, context, &self.metrics, self.partitions())),
            task: OnceLock::new(),
        });
        (*current, *joined) = (Arc::downgrade(&run), HashSet::from([partition]));
        Ok(Some(run))
    }
}

impl ExecutionPlan for SkewJoinExec {
    fn name(&self) -> &str {
        "SkewJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stock.children()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(f)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.stock.builder().with_new_children(children)?.build()?, self.partitions())))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if self.stock.contains_projection() { Ok(None) } else { try_embed_projection(projection, self) }
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(run) = self.attach_to_run(partition, context)? else {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        };
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let pieces = stream::try_unfold(run, |run| async move {
            run.task.get_or_init(|| SpawnedTask::spawn(run.driver.clone().run()));
            let batches = run.driver.queue.next().await?;
            Ok::<_, datafusion::error::DataFusionError>(
                batches.map(|batches| (stream::iter(batches.into_iter().map(Ok)), run)),
            )
        });
        let batches = pieces
            .try_flatten()
            .inspect_ok(move |batch: &datafusion::arrow::array::RecordBatch| output_rows.add(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl EmbeddedProjection for SkewJoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        Ok(Self::new(self.stock.with_projection(projection)?, self.partitions()))
    }
}

impl DisplayAs for SkewJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for SkewJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SkewJoinExec: {}", self.describe())
    }
}
