package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.optimizer.NormalizeNaNAndZero
import org.apache.spark.sql.catalyst.util.toPrettySQL
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.internal.SQLConf
import unskew.spark.exec.Hidden
import unskew.spark.support.Settings

/** A part of a shuffle's key as the user wrote it.
  *
  * @param nullFlag
  *   the position of `isnull(a)` in the key, where Spark shuffles by `coalesce(a, 0)` and `isnull(a)` for `a <=> b`
  */
final case class KeyPart(name: String, position: Int, nullFlag: Option[Int])

object KeyPart {

  /** A pattern for the names that Spark gives to the columns that it computes ahead of a window or an aggregate. */
  private val MadeUpName = "_w\\d+|_groupingexpression"

  def all(key: Seq[Expression], rows: SparkPlan): Seq[KeyPart] = {
    val parts = key.map(written(_, rows))
    val named = parts.zipWithIndex.map {
      case (Coalesce(Seq(value, _: Literal)), at) if parts.contains(IsNull(value)) =>
        KeyPart(nameOf(value), at, Some(parts.indexOf(IsNull(value))))
      case (part, at) => KeyPart(nameOf(part), at, None)
    }
    named.filterNot(part => named.exists(_.nullFlag.contains(part.position)))
  }

  private def written(part: Expression, rows: SparkPlan): Expression = part.transformUp {
    case KnownFloatingPointNormalized(NormalizeNaNAndZero(value)) => value
    case column: Attribute if column.name.matches(MadeUpName)     =>
      val aliases = rows.flatMap(_.expressions).collect { case alias: Alias => alias }
      aliases.find(_.exprId == column.exprId).fold[Expression](column)(_.child)
  }

  /** Returns a key part's SQL, with its literals hidden if values are hidden. The hot key is often a literal of the
    * expression, as in `coalesce(user, 'guest')`.
    */
  private def nameOf(part: Expression): String = {
    val hides = Settings.hidesValues(SQLConf.get)
    toPrettySQL(part.transformUp { case literal: Literal if hides => Hidden(literal) })
  }
}
