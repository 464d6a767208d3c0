package org.apache.spark.sql.unskew.cut

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet}
import org.apache.spark.sql.catalyst.plans.QueryPlan
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.{CoalescedPartitionSpec, ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}

/** Some of a finished shuffle. AQE's own reader will not do: its rules take that to hold every partition, and would
  * merge or replace its tasks.
  *
  * @param outputPartitioning
  *   the shuffle's own where each task has whole partitions, as Spark's plan above was made for that
  * @param children
  *   none, or the stage. One slice keeps that in the plan, where Spark looks for `observe`'s metrics and the UI for the
  *   scans. If all did, a plan would grow several times over with each cut.
  */
case class SliceExec(
    output: Seq[Attribute],
    shuffleId: Int,
    tasks: Seq[ShufflePartitionSpec],
    bytes: Long,
    override val outputPartitioning: Partitioning,
    children: Seq[SparkPlan]
)(@transient stage: ShuffleQueryStageExec, @transient notice: Notice)
    extends SparkPlan {
  override def nodeName: String = "UnskewSlice"
  override def producedAttributes: AttributeSet = outputSet

  override lazy val metrics: Map[String, SQLMetric] = Map(
    "tasks" -> SQLMetrics.createMetric(sparkContext, "number of tasks"),
    "bytes" -> SQLMetrics.createSizeMetric(sparkContext, "size of the slice")
  )

  def rows: RDD[InternalRow] = stage.shuffle.getShuffleRDD(tasks.toArray).asInstanceOf[RDD[InternalRow]]

  override protected def doExecute(): RDD[InternalRow] = {
    notice.postWith(metrics, Map("tasks" -> tasks.size.toLong, "bytes" -> bytes))
    rows
  }

  override protected def stringArgs: Iterator[Any] = {
    val parts = if (tasks.forall(_.isInstanceOf[CoalescedPartitionSpec])) "whole partitions" else "pieces"
    Iterator(s"$parts of shuffle $shuffleId")
  }

  /** Equal cures of one shuffle are then run once, as Spark's own plans would have been. */
  override protected def doCanonicalize(): SparkPlan = {
    val columns = output.map(QueryPlan.normalizeExpressions(_, output))
    SliceExec(columns, shuffleId, tasks, bytes, UnknownPartitioning(0), Nil)(stage, notice)
  }

  override protected def otherCopyArgs: Seq[AnyRef] = Seq(stage, notice)
  override protected def withNewChildrenInternal(own: IndexedSeq[SparkPlan]): SparkPlan =
    copy(children = own)(stage, notice)
}
