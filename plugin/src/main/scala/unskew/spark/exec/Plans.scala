package unskew.spark.exec

import org.apache.spark.sql.catalyst.expressions.{Attribute, NamedExpression, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{ProjectExec, SortExec, SparkPlan}
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec

/** Helpers for building physical plans. The helpers add a sort or a projection only where one is needed. */
object Plans {
  def sorted(rows: SparkPlan, ordering: Seq[SortOrder]): SparkPlan =
    if (SortOrder.orderingSatisfies(rows.outputOrdering, ordering)) rows else SortExec(ordering, global = false, rows)

  def withNeededSorts(plan: SparkPlan): SparkPlan =
    plan.withNewChildren(
      plan.children.zip(plan.requiredChildOrdering).map { case (child, order) => sorted(child, order) }
    )

  def projected(rows: SparkPlan, columns: Seq[NamedExpression]): SparkPlan = {
    val isAsItIs = columns.forall(_.isInstanceOf[Attribute]) && columns.map(_.exprId) == rows.output.map(_.exprId)
    if (isAsItIs) rows else ProjectExec(columns, rows)
  }

  def shuffled(rows: SparkPlan, by: Partitioning, tasks: Option[Seq[Seq[Int]]] = None): SparkPlan =
    CureShuffleExec(tasks, ShuffleExchangeExec(by, rows))
}
