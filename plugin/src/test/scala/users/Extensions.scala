package users

import java.util.concurrent.atomic.AtomicInteger

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.{SparkSessionExtensions => Hooks}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, Literal}
import org.apache.spark.sql.catalyst.plans.logical.{GlobalLimit, Limit, LogicalPlan}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{ColumnarRule, SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.adaptive.{Cost, CostEvaluator, LogicalQueryStage}
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.users.{ForeignShuffle, IndeterminateRows}

/** Someone else's extension, which misbehaves as the setting `users.fault` says. */
class Extensions extends (Hooks => Unit) {
  private def fault: String = SQLConf.get.getConfString("users.fault", "")

  private def rule(rewrite: LogicalPlan => LogicalPlan): Rule[LogicalPlan] = new Rule[LogicalPlan] {
    override def apply(plan: LogicalPlan): LogicalPlan = rewrite(plan)
  }

  /** Limits a plan to 100 rows, as a SQL gateway that caps every result does. */
  private def capped(plan: LogicalPlan): LogicalPlan =
    if (fault == "limit" && !plan.exists(_.isInstanceOf[GlobalLimit])) Limit(Literal(100), plan) else plan

  override def apply(hooks: Hooks): Unit = {
    hooks.injectOptimizerRule(_ =>
      rule { plan =>
        Counts.optimizerRuns.incrementAndGet()
        capped(plan)
      }
    )
    hooks.injectRuntimeOptimizerRule(spark =>
      rule { plan =>
        if (fault == "cancel" && plan.exists(_.isInstanceOf[LogicalQueryStage])) {
          // Spark 3.5 lacks this method, so the call is made by reflection.
          val cancel = spark.sparkContext.getClass.getMethod("cancelJobGroupAndFutureJobs", classOf[String])
          cancel.invoke(spark.sparkContext, spark.sparkContext.getLocalProperty("spark.jobGroup.id"))
        }
        plan
      }
    )
    hooks.injectColumnar(_ =>
      new ColumnarRule {
        override def preColumnarTransitions: Rule[SparkPlan] = new Rule[SparkPlan] {
          override def apply(plan: SparkPlan): SparkPlan = (plan, fault) match {
            case (shuffle: ShuffleExchangeExec, "columnar") =>
              ForeignShuffle(shuffle.outputPartitioning, shuffle.shuffleOrigin, shuffle.child)
            case (shuffle: ShuffleExchangeExec, "indeterminate") =>
              shuffle.withNewChildren(Seq(Indeterminate(shuffle.child)))
            case (shuffle: ShuffleExchangeExec, "exception" | "linkage") =>
              shuffle.withNewChildren(Seq(Unreadable(fault == "linkage", shuffle.child)))
            case _ => plan
          }
        }
      }
    )
  }
}

/** A node that tells Spark that its rows may differ each time they are computed. */
case class Indeterminate(child: SparkPlan) extends UnaryExecNode {
  override def output: Seq[Attribute] = child.output
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(newChild)
  override protected def doExecute(): RDD[InternalRow] = new IndeterminateRows(child.execute())
}

/** A node that fails when the plug-in looks at it, as a node of an unknown build of Spark might. The error's message
  * can quote a value of the data.
  */
case class Unreadable(lacksMethod: Boolean, child: SparkPlan) extends UnaryExecNode {
  override def nodeName: String =
    if (!Thread.currentThread.getStackTrace.exists(_.getClassName.startsWith("unskew.spark.region."))) "Unreadable"
    else if (lacksMethod) throw new NoSuchMethodError("a method that this build lacks")
    else throw new IllegalStateException("cannot read card-4929-1111")

  override def output: Seq[Attribute] = child.output
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
  override protected def doExecute(): RDD[InternalRow] = child.execute()
}

/** A cost evaluator that finds all plans equally costly, and so would accept any plan. */
class Evaluator extends CostEvaluator {
  override def evaluateCost(plan: SparkPlan): Cost = {
    Counts.evaluations.incrementAndGet()
    Same
  }
}

case object Same extends Cost {
  override def compare(that: Cost): Int = 0
}

object Counts {
  val optimizerRuns = new AtomicInteger()
  val evaluations = new AtomicInteger()
}
