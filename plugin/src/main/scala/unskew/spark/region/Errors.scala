package unskew.spark.region

import java.util.Locale

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.execution.joins.BaseJoinExec
import org.apache.spark.sql.types._
import unskew.spark.protocol

/** The facts about a call that tell whether it can raise an error. */
private[region] object Errors {

  /** Spark rounds to this many digits when it changes a decimal's sign, which can carry past the last. */
  private val DigitsKept = 34

  /** A call whose types or constants rule out an error goes by a name of its own. */
  def nameOf(call: Expression): String = call match {
    case cast: Cast if fitsAnyValue(cast)                               => "upcast"
    case _: Pmod | _: Remainder if isPositiveNumber(call.children.last) => "remainderofconstant"
    case like: Like if like.right.foldable                              => "likeconstant"
    case _                                                              => call.prettyName.toLowerCase(Locale.ROOT)
  }

  def isChecked(call: Expression): Boolean =
    isInAnsiMode(call) || !(call +: call.children).forall(hasPlainType) || (call match {
      case _: Abs | _: UnaryMinus | _: RoundBase => isLongDecimal(call.dataType)
      case cast: Cast                            => isDateToTimestamp(cast)
      case _                                     => false
    })

  /** A `RANGE` frame adds its offsets to each row's order, though no plan shows that. */
  def ofFrameBounds(part: Expression): Seq[protocol.Function] = part match {
    case SpecifiedWindowFrame(RangeFrame, lower, upper) =>
      val offsets = Seq(lower, upper).filterNot(_.isInstanceOf[SpecialFrameBoundary])
      offsets.map(offset => unwritten("add", isChecked = !hasPlainType(offset)))
    case _ => Nil
  }

  /** The join of a scalar subquery fails if a row has two matches. Spark 3.5 lacks its type. */
  def ofSecondMatch(join: BaseJoinExec): Seq[protocol.Uses] =
    if (join.joinType.toString != "LeftSingle") Nil
    else Seq(protocol.Uses(Nil, Seq(unwritten("raise_error", isChecked = true))))

  private def unwritten(name: String, isChecked: Boolean): protocol.Function =
    protocol.Function(name, returnsFloat = false, isBuiltIn = true, isAggregate = false, hasRowFrame = false, isChecked)

  /** A view keeps the mode that it was made in. Only a call that can fail keeps its place in the query's text. */
  private def isInAnsiMode(call: Expression): Boolean = call match {
    case abs: Abs                     => abs.failOnError
    case minus: UnaryMinus            => minus.failOnError
    case failing: SupportQueryContext => failing.getContextOrNull() != null
    case _                            => false
  }

  private def hasPlainType(value: Expression): Boolean = isPlain(value.dataType)

  /** Only these types give NULL, or wrap around, without ANSI mode. An interval or a variant raises an error. */
  private def isPlain(dataType: DataType): Boolean = dataType match {
    case _: NumericType | _: StringType | BooleanType | BinaryType | NullType => true
    case DateType | TimestampType | TimestampNTZType                          => true
    case array: ArrayType                                                     => isPlain(array.elementType)
    case map: MapType       => isPlain(map.keyType) && isPlain(map.valueType)
    case struct: StructType => struct.forall(field => isPlain(field.dataType))
    case _                  => false
  }

  private def isLongDecimal(dataType: DataType): Boolean = dataType match {
    case decimal: DecimalType => decimal.precision > DigitsKept
    case _                    => false
  }

  /** Spark calls this an upcast, but dates reach further than timestamps. */
  private def isDateToTimestamp(cast: Cast): Boolean =
    cast.child.dataType == DateType && Seq(TimestampType, TimestampNTZType).contains(cast.dataType)

  private def fitsAnyValue(cast: Cast): Boolean = (cast.child.dataType, cast.dataType) match {
    case (_, StringType) | (StringType, BinaryType) => true
    case (from, to)                                 => Cast.canUpCast(from, to) && !isDateToTimestamp(cast)
  }

  private def isPositiveNumber(value: Expression): Boolean = value match {
    case Literal(number: Int, _)  => number > 0
    case Literal(number: Long, _) => number > 0
    case _                        => false
  }
}
