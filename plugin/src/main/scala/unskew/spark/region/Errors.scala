package unskew.spark.region

import java.util.Locale

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.execution.joins.BaseJoinExec
import org.apache.spark.sql.types._
import unskew.spark.protocol

/** Gathers the facts about a call from which Rust judges whether the call can raise an error. */
private[region] object Errors {

  /** The number of digits that Spark rounds a decimal to when it changes the decimal's sign. For a longer decimal, that
    * rounding can overflow.
    */
  private val DigitsKept = 34

  /** Returns the name by which Rust looks a call up. A call whose types or constants rule out an error gets a special
    * name.
    */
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

  /** Returns the additions that a `RANGE` frame makes. The frame adds its offsets to each row's sort key, though no
    * plan shows those additions.
    */
  def ofFrameBounds(part: Expression): Seq[protocol.Function] = part match {
    case SpecifiedWindowFrame(RangeFrame, lower, upper) =>
      val offsets = Seq(lower, upper).filterNot(_.isInstanceOf[SpecialFrameBoundary])
      offsets.map(offset => unwritten("add", isChecked = !hasPlainType(offset)))
    case _ => Nil
  }

  /** Returns the error that a scalar subquery's join raises if a row has two matches. The join type is compared by name
    * because Spark 3.5 lacks `LeftSingle`.
    */
  def ofSecondMatch(join: BaseJoinExec): Seq[protocol.Uses] =
    if (join.joinType.toString != "LeftSingle") Nil
    else Seq(protocol.Uses(Nil, Seq(unwritten("raise_error", isChecked = true))))

  private def unwritten(name: String, isChecked: Boolean): protocol.Function =
    protocol.Function(name, returnsFloat = false, isBuiltIn = true, isAggregate = false, hasRowFrame = false, isChecked)

  /** Whether a call itself is in ANSI mode, which can differ from the session's mode because a view keeps the mode that
    * it was made in. Only a call that can fail keeps its query context.
    */
  private def isInAnsiMode(call: Expression): Boolean = call match {
    case abs: Abs                     => abs.failOnError
    case minus: UnaryMinus            => minus.failOnError
    case failing: SupportQueryContext => failing.getContextOrNull() != null
    case _                            => false
  }

  private def hasPlainType(value: Expression): Boolean = isPlain(value.dataType)

  /** Whether a type's operations give NULL or wrap around without ANSI mode. Operations on an interval or a variant
    * raise an error in either mode.
    */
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

  /** Whether a cast turns a date into a timestamp. Spark calls that an upcast, but dates reach further than timestamps.
    */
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
