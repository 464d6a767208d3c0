package org.apache.spark.sql.unskew.region

import scala.collection.mutable
import scala.util.Try

import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.analysis.FunctionRegistry
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, First, Last}
import org.apache.spark.sql.catalyst.util.DateTimeConstants.MICROS_PER_DAY
import org.apache.spark.sql.types._
import org.apache.spark.sql.unskew.Facts

/** An expression of the user's, which a recipe calls with these columns. */
final case class UserExpression(expression: Expression, columns: Seq[Attribute])

/** Describes a region's columns and expressions as `value.rs` takes them, and remembers what the names stand for. */
final class Values(determinism: Determinism) {
  private val byName = mutable.Map.empty[String, Attribute]
  private val opaque = mutable.ArrayBuffer.empty[UserExpression]

  def attribute(name: String): Option[Attribute] = byName.get(name)
  def expression(id: Int): UserExpression = opaque(id)

  def column(attribute: Attribute): Facts = {
    byName.getOrElseUpdate(Values.nameOf(attribute), attribute)
    Map(
      "id" -> attribute.exprId.id,
      "label" -> attribute.name,
      "type" -> typeOf(attribute),
      "is_stable" -> determinism.isStable(attribute)
    )
  }

  def value(expression: Expression): Facts = expression match {
    case attribute: Attribute  => column(attribute) + ("kind" -> "column")
    case IntegerLiteral(value) => Map("kind" -> "integer", "value" -> value)
    case _                     => reading(expression, expression)
  }

  /** An opaque call of the expression, which takes the columns of all these. */
  def reading(expression: Expression, sources: Expression*): Facts = {
    val columns = Values.distinct(sources.flatMap(_.collect { case attribute: Attribute => attribute }))
    if (!opaque.contains(UserExpression(expression, columns))) opaque += UserExpression(expression, columns)
    val id = opaque.indexOf(UserExpression(expression, columns))
    Map("kind" -> "opaque", "id" -> id, "columns" -> columns.map(column), "type" -> typeOf(expression))
  }

  def sortKey(key: SortOrder): Facts =
    Map(
      "value" -> value(key.child),
      "descending" -> !key.isAscending,
      "nulls_first" -> (key.nullOrdering == NullsFirst)
    )

  /** `argument` gives what to read in place of each of the function's own. */
  def call(function: Expression, frame: Option[WindowFrame], output: Attribute)(
      argument: Expression => Expression
  ): Facts = {
    val (name, arguments, ignoresNulls) = function match {
      case aggregate: AggregateExpression =>
        val (name, arguments, ignoresNulls) = Values.inSql(aggregate.aggregateFunction)
        (name, arguments.filter(_ => !aggregate.isDistinct && aggregate.filter.isEmpty), ignoresNulls)
      case _ => Values.inSql(function)
    }
    val hasOwnFrame = function.isInstanceOf[WindowFunction] && !function.isInstanceOf[NthValue]
    Map(
      "name" -> name,
      "arguments" -> arguments.map(_.map(own => value(argument(own)))),
      "ignores_nulls" -> ignoresNulls,
      "frame" -> frame.collect { case own: SpecifiedWindowFrame if !hasOwnFrame => frameFacts(own) },
      "output" -> column(output)
    )
  }

  private def frameFacts(frame: SpecifiedWindowFrame): Facts = Map(
    "counts_rows" -> (frame.frameType == RowFrame),
    "first" -> bound(frame.lower),
    "last" -> bound(frame.upper),
    "text" -> frame.sql
  )

  private def bound(end: Expression): Any = end match {
    case UnboundedPreceding | UnboundedFollowing        => "unbounded"
    case CurrentRow                                     => "current_row"
    case Literal(months: Int, _: YearMonthIntervalType) => Map("months" -> months)
    case Literal(span: Long, DayTimeIntervalType(DayTimeIntervalType.DAY, DayTimeIntervalType.DAY)) =>
      Map("days" -> span / MICROS_PER_DAY)
    case Literal(span: Long, _: DayTimeIntervalType) => Map("microseconds" -> span)
    case Literal(number, _: NumericType)             =>
      Try(BigDecimal(number.toString).toLongExact).map(offset => Map("offset" -> offset)).getOrElse("other")
    case _ => "other"
  }

  /** A user-defined type would pass for the type that stores it. */
  private def typeOf(value: Expression): String =
    if (value.dataType.existsRecursively(_.isInstanceOf[UserDefinedType[_]])) "a user-defined type"
    else value.dataType.catalogString
}

object Values {
  def nameOf(attribute: Attribute): String = s"c${attribute.exprId.id}"

  def distinct(columns: Seq[Attribute]): Seq[Attribute] =
    columns.map(own => columns.find(_.exprId == own.exprId).get).distinct

  /** Its name, its arguments if a call in SQL gives the very same function, and whether that needs `IGNORE NULLS`. */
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
        FunctionRegistry.builtin.lookupFunction(FunctionIdentifier(function.prettyName), arguments)
      ).toOption.exists(_.canonicalized == function.canonicalized)
      // The last of its children may be a default.
      (function.prettyName, Seq(function.children.dropRight(1), function.children).find(isSame), false)
  }
}
