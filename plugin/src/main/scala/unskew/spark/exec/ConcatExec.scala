package unskew.spark.exec

import org.apache.spark.rdd.{RDD, UnionRDD}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet, Expression, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.SparkPlan

/** A union that runs the tasks of one child after those of another. Spark's own union may pair its children's tasks
  * instead.
  *
  * @param wantedOrdering
  *   the node claims the longest prefix of this ordering that all of its children have
  */
case class ConcatExec(output: Seq[Attribute], wantedOrdering: Seq[SortOrder], children: Seq[SparkPlan])
    extends SparkPlan {
  override def nodeName: String = "UnskewUnion"
  override def producedAttributes: AttributeSet = outputSet
  override def outputPartitioning: Partitioning = UnknownPartitioning(
    children.map(_.outputPartitioning.numPartitions).sum
  )

  override def outputOrdering: Seq[SortOrder] = {
    def allHave(ordering: Seq[SortOrder]) =
      children.forall(child => SortOrder.orderingSatisfies(child.outputOrdering, ordering))
    // A join's ordering may list the other side's key as equal to its own, but the rows of a second step lack that key.
    wantedOrdering.inits.find(allHave).get.map { key =>
      key.copy(sameOrderExpressions = key.sameOrderExpressions.filter(other => allSortBy(key, other)))
    }
  }

  private def allSortBy(key: SortOrder, equal: Expression): Boolean =
    children.forall(
      _.outputOrdering.exists(order => order.satisfies(key) && order.children.exists(_.semanticEquals(equal)))
    )

  override protected def stringArgs: Iterator[Any] = Iterator.empty
  override protected def withNewChildrenInternal(newChildren: IndexedSeq[SparkPlan]): SparkPlan =
    copy(children = newChildren)
  override protected def doExecute(): RDD[InternalRow] = new UnionRDD(sparkContext, children.map(_.execute()))
}
