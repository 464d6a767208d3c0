package org.apache.spark.sql.unskew.cut

import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.{AdaptiveSparkPlanExec, Cost, CostEvaluator}
import org.apache.spark.sql.unskew.{Log, Settings}

/** AQE drops a new plan that has more shuffles, as a cure often does. This makes it keep one with a new cut, and leaves
  * every other choice to the query's own evaluator.
  *
  * It wraps that evaluator in place. The setting for it names one class, so it would displace the user's, and would
  * fail any query from a thread whose class loader lacks our JAR, as those of Java's common pool do.
  */
object PreferCuts extends Rule[SparkPlan] {
  private lazy val field = {
    val own = classOf[AdaptiveSparkPlanExec].getDeclaredField("costEvaluator")
    own.setAccessible(true)
    own
  }

  def requireField(): Unit = require(field.getType == classOf[CostEvaluator], s"$field has another type")

  override def apply(plan: SparkPlan): SparkPlan = {
    Log.guardedQuietly(())(if (Settings.cures(conf)) wrapEvaluators(plan))
    plan
  }

  private def wrapEvaluators(plan: SparkPlan): Unit = plan.foreach {
    case adaptive: AdaptiveSparkPlanExec =>
      field.get(adaptive) match {
        case _: Evaluator => ()
        case own          =>
          field.set(adaptive, new Evaluator(own.asInstanceOf[CostEvaluator]))
          adaptive.inputPlan.foreach(_.subqueries.foreach(wrapEvaluators))
      }
    case _ => ()
  }

  private final class Evaluator(own: CostEvaluator) extends CostEvaluator {
    override def evaluateCost(plan: SparkPlan): Cost =
      CostWithCuts(own.evaluateCost(plan))(plan.collect { case cut: CutExec => cut.notice }.toSet)
  }

  /** AQE asks only whether the new plan costs less than the old, or the same. A cut that is gone, as when its rows turn
    * out not to be needed, is no reason to keep the old plan.
    */
  private final case class CostWithCuts(own: Cost)(val cuts: Set[Notice]) extends Cost {
    override def compare(that: Cost): Int = {
      val other = that.asInstanceOf[CostWithCuts]
      if (cuts.subsetOf(other.cuts)) own.compare(other.own) else -1
    }
  }
}
