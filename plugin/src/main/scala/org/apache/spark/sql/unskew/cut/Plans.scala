package org.apache.spark.sql.unskew.cut

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, SortOrder}
import org.apache.spark.sql.catalyst.plans.logical.{LeafNode, LogicalPlan, Statistics, UnaryNode}
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}

/** Stands where a region stood. `size` is the region's own, so that the plan above is made as it would have been. */
case class Cut(ordering: Seq[SortOrder], size: Statistics, child: LogicalPlan)(val notice: Notice) extends UnaryNode {
  override def output: Seq[Attribute] = child.output
  override def stats: Statistics = size
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(notice)
  override protected def withNewChildInternal(newChild: LogicalPlan): LogicalPlan = copy(child = newChild)(notice)
}

/** A part that is physical already. It is too large to broadcast, unless a recipe says so. */
case class Planned(plan: SparkPlan) extends LeafNode {
  override def output: Seq[Attribute] = plan.output
  override def computeStats(): Statistics = Statistics(Long.MaxValue)
}

object CutStrategy extends SparkStrategy {
  override def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case cut: Cut         => Seq(CutExec(cut.ordering, isRest = false, planLater(cut.child))(cut.notice))
    case Planned(planned) => Seq(planned)
    case _                => Nil
  }
}

/** Passes its rows on, but not the claim that they are partitioned by a key.
  *
  * One stands above the whole cut. Another stands above Spark's own plan for the ordinary partitions, whose claim would
  * let a union pair its tasks with those of another branch.
  */
case class CutExec(override val outputOrdering: Seq[SortOrder], isRest: Boolean, child: SparkPlan)(
    @transient val notice: Notice
) extends UnaryExecNode {
  override def nodeName: String = if (isRest) "UnskewRest" else "UnskewCut"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = UnknownPartitioning(0)

  override lazy val metrics: Map[String, SQLMetric] =
    if (isRest) Map.empty
    else
      Map("hotKeys" -> "number of hot keys", "skewed" -> "number of skewed partitions").map { case (id, name) =>
        id -> SQLMetrics.createMetric(sparkContext, name)
      }

  override protected def stringArgs: Iterator[Any] = Option(notice).filterNot(_ => isRest).map(_.remedies).iterator
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(notice)
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)(notice)

  override protected def doExecute(): RDD[InternalRow] = {
    if (!isRest) notice.postWith(metrics, Map("hotKeys" -> notice.hotKeys, "skewed" -> notice.skewedPartitions))
    child.execute()
  }
}
