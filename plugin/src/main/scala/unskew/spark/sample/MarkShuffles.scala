package unskew.spark.sample

import org.apache.spark.SparkContext
import org.apache.spark.sql.catalyst.expressions.{Attribute, Expression, PlanExpression, UnscaledValue}
import org.apache.spark.sql.catalyst.expressions.aggregate.{Average, Collect, Sum}
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, Partitioning, RangePartitioning, SinglePartition}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.exchange.{Exchange, ShuffleExchangeExec}
import org.apache.spark.sql.execution.window.WindowExecBase
import org.apache.spark.sql.types.{IntegerType, LongType}
import unskew.spark.exec.Unpack
import unskew.spark.support.{Log, Settings}

/** The columns of a shuffle to sample for the windows above it, by position. `sorted` has the columns that the windows
  * sort by, and `summed` has the whole numbers that the windows or a later aggregate may add up.
  */
final case class WindowColumns(sorted: Seq[Int], summed: Seq[Int]) {
  def isEmpty: Boolean = sorted.isEmpty && summed.isEmpty
  def ++(other: WindowColumns): WindowColumns =
    WindowColumns((sorted ++ other.sorted).distinct, (summed ++ other.summed).distinct)
}

/** The rule that marks the shuffles to sample. Only AQE runs this rule, and only at this point can we see which
  * operators will read a shuffle.
  */
final class MarkShuffles(spark: SparkContext) extends Rule[SparkPlan] {
  import MarkShuffles._

  override def apply(plan: SparkPlan): SparkPlan = {
    Log.guardedQuietly(()) {
      if (Settings.watches(spark, conf)) {
        val all = wanted(plan, windows = Nil, aggregates = Nil)
        val belowWindows = all.filterNot(_.columns.isEmpty)
        for (Target(shuffle, columns) <- all) {
          // Spark runs equal shuffles only once, so each of them is sampled for the readers of all of them.
          val equal = belowWindows.filter(other => (other.shuffle ne shuffle) && other.shuffle.sameResult(shuffle))
          shuffle.setTagValue(Mark, equal.foldLeft(columns)(_ ++ _.columns))
        }
      }
    }
    plan
  }
}

object MarkShuffles {
  val Mark: TreeNodeTag[WindowColumns] = TreeNodeTag("unskew.windowColumns")

  private final case class Target(shuffle: ShuffleExchangeExec, columns: WindowColumns)

  /** Returns the key of a partitioning, or `None` for a partitioning that no key decides. */
  def keyOf(partitioning: Partitioning): Option[Seq[Expression]] = partitioning match {
    case hash: HashPartitioning   => Some(hash.expressions)
    case range: RangePartitioning => Some(range.ordering.map(_.child))
    case SinglePartition          => Some(Nil)
    case _                        => None
  }

  /** Returns the column whose whole numbers a sum or a mean adds up. Spark adds short decimals as their unscaled whole
    * numbers.
    */
  def summedColumn(function: Expression): Option[Attribute] = function match {
    case _: Sum | _: Average =>
      Some(function.children.head).collect {
        case column: Attribute if holdsWholeNumbers(column) => column
        case UnscaledValue(column: Attribute)               => column
      }
    case _ => None
  }

  def sumsOfWholeNumbers(aggregate: BaseAggregateExec): Seq[Sum] =
    aggregate.aggregateExpressions.map(_.aggregateFunction).collect { case sum: Sum if sum.dataType == LongType => sum }

  private def holdsWholeNumbers(column: Attribute): Boolean = Seq(IntegerType, LongType).contains(column.dataType)

  private def wanted(plan: SparkPlan, windows: List[WindowExecBase], aggregates: List[BaseAggregateExec]): Seq[Target] =
    plan match {
      case shuffle: ShuffleExchangeExec if canSample(shuffle, windows) =>
        Target(shuffle, columnsFor(shuffle, windows, aggregates)) +: wanted(shuffle.child, Nil, Nil)
      case exchange: Exchange           => wanted(exchange.child, Nil, Nil)
      case window: WindowExecBase       => wanted(window.child, window :: windows, aggregates)
      case aggregate: BaseAggregateExec => wanted(aggregate.child, windows, aggregate :: aggregates)
      case _                            => plan.children.flatMap(wanted(_, windows, aggregates))
    }

  private def columnsFor(
      shuffle: ShuffleExchangeExec,
      windows: Seq[WindowExecBase],
      aggregates: Seq[BaseAggregateExec]
  ): WindowColumns = {
    def positions(columns: Seq[Attribute]) =
      columns.map(column => shuffle.output.indexWhere(_.exprId == column.exprId)).filter(_ >= 0).distinct
    val sorted = windows.flatMap(_.orderSpec).map(_.child).collect { case column: Attribute => column }
    val summed = windows.flatMap(_.windowExpression).flatMap(_.flatMap(summedColumn(_).toSeq))
    // An aggregate often sums a value computed after the window, which may come from any of the whole-number columns.
    val hasLaterSum = windows.nonEmpty && aggregates.exists(sumsOfWholeNumbers(_).nonEmpty)
    val summedLater = shuffle.output.filter(column => hasLaterSum && holdsWholeNumbers(column))
    WindowColumns(positions(sorted), positions(summed ++ summedLater))
  }

  private def canSample(shuffle: ShuffleExchangeExec, windows: Seq[WindowExecBase]): Boolean =
    keyOf(shuffle.outputPartitioning).exists { key =>
      val isPlain = key.forall(part => part.deterministic && !part.exists(_.isInstanceOf[PlanExpression[_]]))
      // Every total and every limit shuffles into a single partition, so a single partition alone is not skew.
      isPlain && (key.nonEmpty || windows.nonEmpty || shipsValues(shuffle))
    }

  private def shipsValues(shuffle: ShuffleExchangeExec): Boolean = shuffle.child match {
    case partial: BaseAggregateExec =>
      partial.aggregateExpressions
        .map(_.aggregateFunction)
        .exists(function => function.isInstanceOf[Collect[_]] || Unpack.knows(function))
    case _ => false
  }
}
