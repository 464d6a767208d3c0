package unskew.spark.sample

import java.util.Locale

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Cast, Hex, Literal}
import org.apache.spark.sql.types.{DataType, Decimal, StringType}

/** Writes a sample's values as text, in the form that `unskew-model/src/value.rs` reads. */
object SampledValues {
  private val MaxOrderRows = 8000

  def text(row: InternalRow, position: Int, dataType: DataType): Option[String] =
    Option(row.get(position, dataType)).map {
      case bytes: Array[Byte] => Hex.hex(bytes).toString.toLowerCase(Locale.ROOT)
      case number: Decimal    => number.toJavaBigDecimal.toPlainString
      case value              => Cast(Literal(value, dataType), StringType, Some("UTC")).eval().toString
    }

  /** Returns the values of some sort columns, in a uniform sample of the rows of `keys`. The result is empty if many of
    * the values were too long to keep.
    */
  def orders(keys: Seq[KeyTally], columns: Seq[(Int, DataType)]): Seq[Seq[Option[String]]] = {
    val rows = keys.flatMap(_.orders)
    val isEven = 4 * rows.size >= 3 * keys.map(_.hits).sum
    val step = rows.map(_._2).sum / math.min(rows.size, MaxOrderRows).max(1)
    val passed = rows.scanLeft(0.0)(_ + _._2).map(weight => (weight / step + 0.5).toInt)
    val drawn = rows.zip(passed.zip(passed.drop(1))).flatMap { case ((row, _), (from, to)) => Seq.fill(to - from)(row) }
    if (isEven) drawn.map(row => columns.map { case (at, dataType) => text(row, at, dataType) }) else Nil
  }
}
