package org.apache.spark.sql.unskew.sample

import org.apache.spark.sql.catalyst.expressions.{Attribute, Expression, PlanExpression}
import org.apache.spark.sql.catalyst.expressions.aggregate.Collect
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, Partitioning, RangePartitioning, SinglePartition}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.exchange.{Exchange, ShuffleExchangeExec, ShuffleExchangeLike}
import org.apache.spark.sql.execution.window.WindowExecBase
import org.apache.spark.sql.unskew.{Log, Settings}
import org.apache.spark.sql.unskew.cut.{Recipe, Unpack}

/** Marks the shuffles to sample. Only AQE runs this rule, and only here can we see what reads a shuffle. */
object MarkShuffles extends Rule[SparkPlan] {

  /** The positions of the columns that windows above will sort by. */
  val OrderColumns: TreeNodeTag[Seq[Int]] = TreeNodeTag("unskew.orderColumns")

  private final case class Wanted(shuffle: ShuffleExchangeExec, orderColumns: Seq[Int])

  override def apply(plan: SparkPlan): SparkPlan = {
    Log.guardedQuietly(()) {
      if (Settings.watches(conf)) {
        val all = wanted(plan, windows = Nil, isRecipe = false)
        val sorted = all.filter(_.orderColumns.nonEmpty)
        for (Wanted(shuffle, _) <- all) {
          // Spark runs equal shuffles once, so each is sampled for the readers of all.
          val columns = sorted.filter(own => (own.shuffle eq shuffle) || own.shuffle.sameResult(shuffle))
          shuffle.setTagValue(OrderColumns, columns.flatMap(_.orderColumns).distinct)
        }
      }
    }
    plan
  }

  /** `None` for a partitioning that no key decides. */
  def keyOf(partitioning: Partitioning): Option[Seq[Expression]] = partitioning match {
    case hash: HashPartitioning   => Some(hash.expressions)
    case range: RangePartitioning => Some(range.ordering.map(_.child))
    case SinglePartition          => Some(Nil)
    case _                        => None
  }

  /** A recipe's own shuffles are never cut again. */
  private def wanted(plan: SparkPlan, windows: Seq[WindowExecBase], isRecipe: Boolean): Seq[Wanted] = {
    val isOurs = plan.logicalLink.fold(isRecipe)(Recipe.isPartOfOne)
    val own = plan match {
      case shuffle: ShuffleExchangeExec if !isOurs && canSample(shuffle, windows) =>
        val order = windows.flatMap(_.orderSpec).map(_.child).collect { case column: Attribute => column.exprId }
        Seq(Wanted(shuffle, order.map(id => shuffle.output.indexWhere(_.exprId == id)).filter(_ >= 0)))
      case _ => Nil
    }
    val windowsAbove = plan match {
      case _: Exchange            => Nil
      case window: WindowExecBase => window +: windows
      case _                      => windows
    }
    own ++ plan.children.flatMap(wanted(_, windowsAbove, isOurs))
  }

  private def canSample(shuffle: ShuffleExchangeExec, windows: Seq[WindowExecBase]): Boolean =
    keyOf(shuffle.outputPartitioning).exists { key =>
      val isPlain = key.forall(part => part.deterministic && !part.exists(_.isInstanceOf[PlanExpression[_]]))
      // Every total and every limit has a single partition, which is no skew.
      isPlain && (key.nonEmpty || windows.nonEmpty || shipsValues(shuffle))
    }

  private def shipsValues(shuffle: ShuffleExchangeExec): Boolean = shuffle.child match {
    case partial: BaseAggregateExec =>
      partial.aggregateExpressions
        .map(_.aggregateFunction)
        .exists(own => own.isInstanceOf[Collect[_]] || Unpack.knows(own))
    case _ => false
  }
}

/** Puts a sample below a marked shuffle, as its stage starts. Spark has by then matched it with equal shuffles. */
object AddSample extends Rule[SparkPlan] {
  override def apply(plan: SparkPlan): SparkPlan = Log.guardedQuietly(plan) {
    if (!Settings.isOff(conf)) sayWhatIsLeftAlone(plan)
    (plan, plan.getTagValue(MarkShuffles.OrderColumns)) match {
      case (shuffle: ShuffleExchangeExec, Some(orderColumns)) if !shuffle.child.supportsColumnar =>
        val key = MarkShuffles.keyOf(shuffle.outputPartitioning).get
        shuffle.withNewChildren(Seq(SampleExec(key, orderColumns, shuffle.child)(new ShuffleSample())))
      case _ => plan
    }
  }

  private def sayWhatIsLeftAlone(plan: SparkPlan): Unit = {
    def shuffles = plan.collect { case shuffle: ShuffleExchangeLike => shuffle }
    if (Settings.isStreaming) {
      Log.once("streaming queries are left alone")
    } else if (!conf.adaptiveExecutionEnabled && shuffles.nonEmpty) {
      Log.once("queries are left alone while spark.sql.adaptive.enabled is false")
    } else if (shuffles.exists(own => own.supportsColumnar || !own.isInstanceOf[ShuffleExchangeExec])) {
      Log.once("columnar shuffles, and others that are not Spark's own, are left alone")
    }
  }
}
