package unskew.spark.exec

import org.apache.spark.rdd.{RDD, UnionRDD}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet}
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.SparkPlan

/** A union in which each task reads one task of every child. Spark's own union does so only if the children claim a
  * partitioning, which slices do not.
  */
case class ZipExec(output: Seq[Attribute], children: Seq[SparkPlan]) extends SparkPlan {
  override def nodeName: String = "UnskewZip"
  override def producedAttributes: AttributeSet = outputSet
  override def outputPartitioning: Partitioning = UnknownPartitioning(children.head.outputPartitioning.numPartitions)

  override protected def stringArgs: Iterator[Any] = Iterator.empty
  override protected def withNewChildrenInternal(newChildren: IndexedSeq[SparkPlan]): SparkPlan =
    copy(children = newChildren)

  override protected def doExecute(): RDD[InternalRow] = {
    val inputs = children.map(_.execute())
    val tasksPerChild = inputs.head.getNumPartitions
    new GroupedRows(
      new UnionRDD(sparkContext, inputs),
      Vector.tabulate(tasksPerChild)(task => inputs.indices.map(_ * tasksPerChild + task))
    )
  }
}
