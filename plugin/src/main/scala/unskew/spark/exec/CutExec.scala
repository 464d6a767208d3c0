package unskew.spark.exec

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}

/** The top node of a cure. The node takes the place of a region, and reports the cure once Spark starts to run it.
  *
  * @param original
  *   Spark's own plan for the region, which gives the same rows
  */
case class CutExec(remedies: Seq[String], hotKeys: Int, skewedPartitions: Int, child: SparkPlan)(
    @transient val original: SparkPlan,
    @transient onStart: () => Unit
) extends UnaryExecNode {
  override def nodeName: String = "UnskewCut"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = child.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = child.outputOrdering

  override lazy val metrics: Map[String, SQLMetric] = Map(
    "hotKeys" -> SQLMetrics.createMetric(sparkContext, "number of hot keys"),
    "skewed" -> SQLMetrics.createMetric(sparkContext, "number of skewed partitions")
  )

  override protected def stringArgs: Iterator[Any] = remedies.iterator
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(original, onStart)
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan =
    copy(child = newChild)(original, onStart)

  override protected def doExecute(): RDD[InternalRow] = {
    onStart()
    DriverMetrics.post(sparkContext, metrics, Map("hotKeys" -> hotKeys.toLong, "skewed" -> skewedPartitions.toLong))
    child.execute()
  }
}
