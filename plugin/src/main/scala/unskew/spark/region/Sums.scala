package unskew.spark.region

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, First, Last, Max, Min}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.exchange.Exchange
import org.apache.spark.sql.execution.window.WindowExecBase
import org.apache.spark.sql.types.Decimal
import unskew.spark.protocol
import unskew.spark.sample.{Extremes, MarkShuffles}

/** How large the numbers are that a stage adds up after a window, by its constants and its measured columns. */
private[region] final class Sums(region: Region, measured: Attribute => Option[Extremes]) {
  private val nodes: Seq[SparkPlan] =
    region.top.collect { case node => node } ++ region.above.takeWhile(!_.isInstanceOf[Exchange])

  private lazy val definitions: Map[ExprId, Expression] =
    nodes.flatMap(_.expressions).collect { case alias: Alias => alias.exprId -> alias.child }.toMap

  private val known = mutable.Map.empty[ExprId, Seq[Double]]

  def afterWindows: Seq[protocol.Sum] = for {
    aggregate <- nodes.collect { case node: BaseAggregateExec if node.exists(_.isInstanceOf[WindowExecBase]) => node }
    sum <- MarkShuffles.sumsOfWholeNumbers(aggregate)
    ends = endsOf(sum.child)
    if ends.nonEmpty
  } yield protocol.Sum(Lineage.uses(Seq(sum)).functions.head, ends.min.toLong, ends.max.toLong)

  /** Numbers between which every value lies. There are none if it is always NULL. */
  private def endsOf(value: Expression): Seq[Double] = value match {
    case Literal(null, _)            => Nil
    case Literal(number: Number, _)  => Seq(number.doubleValue)
    case Literal(number: Decimal, _) => Seq(number.toDouble)
    case column: Attribute           => ofColumn(column)
    case add: Add                    => combined(add)(_ + _)
    case subtract: Subtract          => combined(subtract)(_ - _)
    case multiply: Multiply          => combined(multiply)(_ * _)
    case minus: UnaryMinus           => endsOf(minus.child).map(-_)
    case cast: Cast                  => endsOf(cast.child)
    case choice: If                  => anyOf(Seq(choice.trueValue, choice.falseValue))
    case choice: CaseWhen            => anyOf(choice.branches.map(_._2) ++ choice.elseValue)
    case call: WindowExpression      => endsOf(call.windowFunction)
    case call: AggregateExpression   => endsOf(call.aggregateFunction)
    case call: OffsetWindowFunction  => anyOf(Seq(call.input, call.default))
    case _: Coalesce | _: Greatest | _: Least | _: First | _: Last | _: Min | _: Max => anyOf(value.children)
    case _                                                                           => Sums.NotSeenToBeLarge
  }

  /** A chain of projections may read each column several times. */
  private def ofColumn(column: Attribute): Seq[Double] = known.get(column.exprId).getOrElse {
    // An alias may keep the id of the column that it reads.
    known(column.exprId) = Sums.NotSeenToBeLarge
    val ofMeasure = measured(column).filterNot(_.isEmpty).map(ends => Seq(ends.least.toDouble, ends.most.toDouble))
    ofMeasure.orElse(definitions.get(column.exprId).map(endsOf)).foreach(known(column.exprId) = _)
    known(column.exprId)
  }

  private def anyOf(values: Seq[Expression]): Seq[Double] = outermost(values.flatMap(endsOf))

  private def combined(call: BinaryArithmetic)(operation: (Double, Double) => Double): Seq[Double] = {
    val (lefts, rights) = (endsOf(call.left), endsOf(call.right))
    outermost(lefts.flatMap(left => rights.map(operation(left, _))))
  }

  private def outermost(ends: Seq[Double]): Seq[Double] = if (ends.isEmpty) Nil else Seq(ends.min, ends.max)
}

private object Sums {
  private val NotSeenToBeLarge = Seq(-1.0, 1.0)
}
