package unskew.spark.exec

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet}
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.{ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}

/** Reads part of a finished shuffle. AQE's own reader would claim the shuffle's partitioning, which a part of the
  * shuffle lacks.
  *
  * @param tasks
  *   the partitions and pieces that each task reads
  * @param children
  *   either nothing or the shuffle's stage. One slice keeps the stage in the plan, where Spark looks for `observe`'s
  *   metrics and the UI looks for the scans. If every slice did, a plan would grow several times over with each cut.
  */
case class SliceExec(
    output: Seq[Attribute],
    description: String,
    tasks: Seq[Seq[ShufflePartitionSpec]],
    bytes: Long,
    children: Seq[SparkPlan]
)(@transient val stage: ShuffleQueryStageExec)
    extends SparkPlan {
  override def nodeName: String = "UnskewSlice"
  override def producedAttributes: AttributeSet = outputSet
  override def outputPartitioning: Partitioning = UnknownPartitioning(tasks.size)

  override lazy val metrics: Map[String, SQLMetric] = Map(
    "tasks" -> SQLMetrics.createMetric(sparkContext, "number of tasks"),
    "bytes" -> SQLMetrics.createSizeMetric(sparkContext, "size of the slice")
  )

  override protected def doExecute(): RDD[InternalRow] = {
    DriverMetrics.post(sparkContext, metrics, Map("tasks" -> tasks.size.toLong, "bytes" -> bytes))
    GroupedRows.read(stage.shuffle, tasks)
  }

  override protected def stringArgs: Iterator[Any] = Iterator(description)
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(stage)
  override protected def withNewChildrenInternal(newChildren: IndexedSeq[SparkPlan]): SparkPlan =
    copy(children = newChildren)(stage)
}
