package unskew.spark.exec

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}

/** The top node of a final stage whose cure suits `collect`, but not a reader that relies on which task a row is in.
  *
  * A DataFrame keeps its plan, so a later `rdd` or `checkpoint` of the DataFrame runs this node too. Those calls get
  * Spark's original plan.
  */
case class CollectExec(child: SparkPlan)(@transient sparksPlan: () => SparkPlan) extends UnaryExecNode {
  @transient private lazy val forOtherReaders = sparksPlan()

  override def nodeName: String = "UnskewCollect"
  override def output: Seq[Attribute] = child.output
  override def executeCollect(): Array[InternalRow] = child.executeCollect()

  override protected def doExecute(): RDD[InternalRow] = forOtherReaders.execute()
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(sparksPlan)
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)(sparksPlan)
}
