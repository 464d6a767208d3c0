package unskew.spark.region

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Count, First, Last, Max, Min}
import org.apache.spark.sql.execution.{ExpandExec, SparkPlan, UnionExec}
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.exchange.Exchange
import org.apache.spark.sql.execution.window.WindowExecBase
import org.apache.spark.sql.types.{ByteType, Decimal, IntegerType, NumericType, ShortType}
import unskew.spark.protocol
import unskew.spark.sample.{Extremes, MarkShuffles}

/** Estimates the range of the numbers that a stage sums after a window, from the stage's constants and the columns that
  * the map tasks measured.
  */
private[region] final class Sums(region: Region, measured: Attribute => Option[Extremes]) {
  import Sums._

  private val nodes: Seq[SparkPlan] =
    region.top.collect { case node => node } ++ region.above.takeWhile(!_.isInstanceOf[Exchange])

  private lazy val sources: Map[ExprId, Seq[Expression]] =
    nodes.flatMap(definitionsIn).groupBy(_._1.exprId).map { case (id, definitions) => id -> definitions.map(_._2) }

  /** A cache of each column's bounds, because a chain of projections may read each column several times. */
  private val known = mutable.Map.empty[ExprId, Seq[Double]]

  def afterWindows: Seq[protocol.SumAfterWindow] = for {
    aggregate <- nodes.collect { case node: BaseAggregateExec if node.exists(_.isInstanceOf[WindowExecBase]) => node }
    sum <- MarkShuffles.sumsOfWholeNumbers(aggregate)
    ends = endsOf(sum.child)
    if ends.nonEmpty
  } yield protocol.SumAfterWindow(Lineage.uses(Seq(sum)).functions.head, ends.min.toLong, ends.max.toLong)

  /** Returns the bounds between which an expression's values are seen to lie, or no bounds if the expression is always
    * NULL.
    */
  private def endsOf(value: Expression): Seq[Double] = value match {
    case Literal(null, _)                                       => Nil
    case _ if !value.dataType.isInstanceOf[NumericType]         => NotSeenToBeLarge
    case Literal(number: Number, _)                             => Seq(number.doubleValue)
    case Literal(number: Decimal, _)                            => Seq(number.toDouble)
    case column: Attribute                                      => ofColumn(column)
    case add: Add                                               => combined(add)(_ + _)
    case subtract: Subtract                                     => combined(subtract)(_ - _)
    case multiply: Multiply                                     => combined(multiply)(_ * _)
    case _: Remainder | _: Pmod                                 => ofEitherSign(value.children.tail)
    case divide: DivModLike if isPositiveConstant(divide.right) => combined(divide)(_ / _)
    case cast: Cast                                             => endsOf(cast.child)
    case choice: If                                             => anyOf(Seq(choice.trueValue, choice.falseValue))
    case choice: CaseWhen                                       => anyOf(choice.branches.map(_._2) ++ choice.elseValue)
    case call: WindowExpression                                 => endsOf(call.windowFunction)
    case call: AggregateExpression                              => endsOf(call.aggregateFunction)
    case call: OffsetWindowFunction                             => anyOf(Seq(call.input, call.default))
    case _: Coalesce | _: Greatest | _: Least | _: First | _: Last | _: Min | _: Max => anyOf(value.children)
    case _: Count | _: HashExpression[_]                                             => NotSeenToBeLarge
    case _ if canBeLarge(value)                                                      => ofEitherSign(value.children)
    case _                                                                           => NotSeenToBeLarge
  }

  private def ofColumn(column: Attribute): Seq[Double] = {
    if (!known.contains(column.exprId)) {
      // The empty entry stops the recursion: a union's column has the id of its first input's column, and so is its own
      // source.
      known(column.exprId) = Nil
      val ofMeasure = measured(column).filterNot(_.isEmpty).toSeq.flatMap(ends => Seq(ends.least, ends.most))
      val ends = outermost(ofMeasure.map(_.toDouble) ++ anyOf(sources.getOrElse(column.exprId, Nil)))
      known(column.exprId) = if (ends.isEmpty) NotSeenToBeLarge else ends
    }
    known(column.exprId)
  }

  private def isPositiveConstant(value: Expression): Boolean = value.foldable && endsOf(value).forall(_ > 0)

  private def anyOf(values: Seq[Expression]): Seq[Double] = outermost(values.flatMap(endsOf))

  /** Returns the bounds for a function that we do not follow, which is assumed to be as large as its arguments and of
    * either sign.
    */
  private def ofEitherSign(arguments: Seq[Expression]): Seq[Double] =
    outermost(anyOf(arguments).flatMap(end => Seq(end, -end)) ++ NotSeenToBeLarge)

  private def combined(call: BinaryArithmetic)(operation: (Double, Double) => Double): Seq[Double] = {
    val (lefts, rights) = (endsOf(call.left), endsOf(call.right))
    outermost(lefts.flatMap(left => rights.map(operation(left, _))))
  }
}

private object Sums {
  private val NotSeenToBeLarge = Seq(-1.0, 1.0)

  private def outermost(ends: Seq[Double]): Seq[Double] = if (ends.isEmpty) Nil else Seq(ends.min, ends.max)

  private def canBeLarge(value: Expression): Boolean = !Seq(ByteType, ShortType, IntegerType).contains(value.dataType)

  private def definitionsIn(node: SparkPlan): Seq[(Attribute, Expression)] = node match {
    case union: UnionExec   => union.children.flatMap(input => union.output.zip(input.output))
    case expand: ExpandExec => expand.projections.flatMap(expand.output.zip(_))
    case _                  => node.expressions.collect { case alias: Alias => alias.toAttribute -> alias.child }
  }
}
