package unskew.spark.region

import scala.collection.mutable
import scala.util.Try

import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.analysis.FunctionRegistry
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, First, Last}
import org.apache.spark.sql.catalyst.util.DateTimeConstants.MICROS_PER_DAY
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types._
import org.apache.spark.sql.unskew.Internals
import unskew.spark.protocol
import unskew.spark.protocol.{Bound, Value}
import unskew.spark.sample.MarkShuffles
import unskew.spark.support.SparkDefaults

/** One of the user's expressions, with the columns that a recipe passes to the expression's placeholder function. */
final case class UserExpression(expression: Expression, columns: Seq[Attribute])

/** Describes a region's columns and expressions, and remembers what the ids stand for.
  *
  * @param largestValue
  *   returns a column's largest absolute value, if the map tasks have measured the column
  */
final class Values(largestValue: Attribute => Option[Long]) {
  private val byId = mutable.Map.empty[Long, Attribute]
  private val opaque = mutable.ArrayBuffer.empty[UserExpression]

  def attribute(id: Long): Attribute = byId(id)
  def expression(id: Int): UserExpression = opaque(id)

  def column(attribute: Attribute): protocol.Column = {
    byId.getOrElseUpdate(attribute.exprId.id, attribute)
    protocol.Column(attribute.exprId.id, attribute.name, typeOf(attribute))
  }

  def value(expression: Expression): Value = expression match {
    case attribute: Attribute  => Value.Column(column(attribute))
    case IntegerLiteral(value) => Value.Integer(value)
    case _                     =>
      val user = UserExpression(expression, Values.distinct(expression.collect { case column: Attribute => column }))
      if (!opaque.contains(user)) opaque += user
      Value.Opaque(opaque.indexOf(user), user.columns.map(column), typeOf(expression))
  }

  def sortKey(key: SortOrder): protocol.SortKey =
    protocol.SortKey(value(key.child), descending = !key.isAscending, nullsFirst = key.nullOrdering == NullsFirst)

  /** Describes a call of an aggregate or window function. `argument` maps each of the call's arguments to the
    * expression that a recipe reads in its place.
    */
  def call(call: Expression, frame: Option[WindowFrame], output: Attribute)(
      argument: Expression => Expression
  ): protocol.RegionCall = {
    val (function, isPlain) = call match {
      case aggregate: AggregateExpression =>
        aggregate.aggregateFunction -> (!aggregate.isDistinct && aggregate.filter.isEmpty)
      case _ => call -> true
    }
    val (name, arguments, ignoresNulls) = Values.inSql(function)
    val hasImplicitFrame = call.isInstanceOf[WindowFunction] && !call.isInstanceOf[NthValue]
    protocol.RegionCall(
      name = name,
      arguments = arguments.filter(_ => isPlain).map(_.map(original => value(argument(original)))),
      ignoresNulls = ignoresNulls,
      frame = frame.collect {
        case spec: SpecifiedWindowFrame if !hasImplicitFrame =>
          protocol.Frame(spec.frameType == RowFrame, bound(spec.lower), bound(spec.upper), spec.sql)
      },
      largestArgument = MarkShuffles.summedColumn(function).flatMap(largestValue),
      output = column(output)
    )
  }

  private def bound(end: Expression): Bound = end match {
    case UnboundedPreceding | UnboundedFollowing        => Bound.Unbounded
    case CurrentRow                                     => Bound.CurrentRow
    case Literal(months: Int, _: YearMonthIntervalType) => Bound.Months(months)
    case Literal(span: Long, DayTimeIntervalType(DayTimeIntervalType.DAY, DayTimeIntervalType.DAY)) =>
      Bound.Days((span / MICROS_PER_DAY).toInt)
    case Literal(span: Long, _: DayTimeIntervalType) => Bound.Microseconds(span)
    case Literal(number, _: NumericType)             =>
      Try[Bound](Bound.Offset(BigDecimal(number.toString).toLongExact)).getOrElse(Bound.Other)
    case _ => Bound.Other
  }

  /** Returns the name of an expression's type for Rust. A user-defined type gets a special name, as it would otherwise
    * pass for the type that stores it.
    */
  private def typeOf(value: Expression): String =
    if (Internals.hasUserDefinedType(value.dataType)) "a user-defined type" else value.dataType.catalogString
}

object Values {
  def distinct(columns: Seq[Attribute]): Seq[Attribute] = {
    val seen = mutable.Set.empty[ExprId]
    columns.filter(column => seen.add(column.exprId))
  }

  /** Returns a function's SQL name, its arguments if a call in SQL gives the very same function, and whether that call
    * needs `IGNORE NULLS`.
    */
  private def inSql(function: Expression): (String, Option[Seq[Expression]], Boolean) = function match {
    case _: RankLike | _: RowNumber | _: CumeDist => (function.prettyName, Some(Nil), false)
    case call: NTile                              => ("ntile", Some(Seq(call.buckets)), false)
    case call: Lag      => ("lag", Some(Seq(call.input, call.inputOffset, call.default)), call.ignoreNulls)
    case call: Lead     => ("lead", Some(Seq(call.input, call.offset, call.default)), call.ignoreNulls)
    case call: NthValue => ("nth_value", Some(Seq(call.input, call.offset)), call.ignoreNulls)
    case call: First    => ("first", Some(Seq(call.child)), call.ignoreNulls)
    case call: Last     => ("last", Some(Seq(call.child)), call.ignoreNulls)
    case _              =>
      def isSame(arguments: Seq[Expression]) = Try(
        SparkDefaults(SQLConf.get)(
          FunctionRegistry.builtin.lookupFunction(FunctionIdentifier(function.prettyName), arguments)
        )
      ).toOption.exists(_.canonicalized == function.canonicalized)
      // The function's last child may be a default argument, so the call is first tried without that child.
      (function.prettyName, Seq(function.children.dropRight(1), function.children).find(isSame), false)
  }
}
