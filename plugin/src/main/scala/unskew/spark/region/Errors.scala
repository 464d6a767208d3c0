package unskew.spark.region

import java.util.Locale

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.types._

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

  def isChecked(call: Expression): Boolean = hasOwnAnsiMode(call) || hasInterval(call) || (call match {
    case _: Abs | _: UnaryMinus | _: RoundBase => isLongDecimal(call.dataType)
    case cast: Cast                            => isDateToTimestamp(cast)
    case _                                     => false
  })

  /** A view keeps the mode that it was made in. Only a call that can fail keeps its place in the query's text. */
  private def hasOwnAnsiMode(call: Expression): Boolean = call match {
    case abs: Abs                     => abs.failOnError
    case minus: UnaryMinus            => minus.failOnError
    case failing: SupportQueryContext => failing.getContextOrNull() != null
    case _                            => false
  }

  private def hasInterval(call: Expression): Boolean = (call +: call.children).map(_.dataType).exists {
    case _: DayTimeIntervalType | _: YearMonthIntervalType => true
    case _                                                 => false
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
