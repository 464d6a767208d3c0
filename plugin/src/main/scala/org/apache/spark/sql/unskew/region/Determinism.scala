package org.apache.spark.sql.unskew.region

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions.{Alias, Attribute, Expression, ExprId}
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, Project, Sample, Union}
import org.apache.spark.sql.execution.adaptive.{AdaptiveSparkPlanExec, LogicalQueryStage}
import org.apache.spark.sql.execution.columnar.InMemoryRelation

/** What could differ if a plan's shuffles were lost, and computed again. */
final class Determinism(plan: LogicalPlan) {
  private val unstable = mutable.Map.empty[ExprId, String]

  /** What could change which rows there are, rather than only the values of a column that decides nothing. */
  val cause: Option[String] = visit(plan, isInStage = false)

  def isStable(column: Attribute): Boolean = !unstable.contains(column.exprId)

  private def visit(node: LogicalPlan, isInStage: Boolean): Option[String] = node match {
    case stage: LogicalQueryStage => visit(stage.logicalPlan, isInStage = true)
    case cache: InMemoryRelation  =>
      sourceOf(cache).flatMap { source =>
        val cause = visit(source, isInStage = true)
        inherit(cache.output, source.output)
        cause
      }
    case _ =>
      val below = node.children.map(visit(_, isInStage)).flatten.headOption
      val own = node.expressions.flatMap(chanceIn(_, isInStage)).headOption
      node.expressions.collect { case alias: Alias => chanceIn(alias, isInStage).foreach(unstable(alias.exprId) = _) }
      node match {
        case _: Project => below
        case _: Sample  => Some("a sample")
        case _: Union   =>
          node.children.foreach(child => inherit(node.output, child.output))
          below
        case _ =>
          for (name <- own; column <- node.producedAttributes) unstable(column.exprId) = name
          below.orElse(own)
      }
  }

  private def sourceOf(cache: InMemoryRelation): Option[LogicalPlan] = {
    val physical = cache.cachedPlan match {
      case adaptive: AdaptiveSparkPlanExec => adaptive.inputPlan
      case other                           => other
    }
    physical.flatMap(_.logicalLink).headOption
  }

  private def inherit(columns: Seq[Attribute], sources: Seq[Attribute]): Unit =
    for ((column, source) <- columns.zip(sources); name <- unstable.get(source.exprId)) unstable(column.exprId) = name

  private def chanceIn(expression: Expression, isInStage: Boolean): Option[String] = expression.collectFirst {
    case column: Attribute if !isStable(column) => unstable(column.exprId)
    case call if !call.deterministic && call.children.forall(_.deterministic) && !(isInStage && onlyCounts(call)) =>
      s"${call.prettyName}()"
  }

  /** Delta's counters say that they are not deterministic only so that Spark does not move them. */
  private def onlyCounts(call: Expression): Boolean = call.getClass.getName.endsWith("IncrementMetric")
}
