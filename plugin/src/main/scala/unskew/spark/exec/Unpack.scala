package unskew.spark.exec

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, Generator, UnaryExpression}
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateFunction, CollectSet, Percentile}
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.sql.types.{DataType, LongType, StructType}

/** Generates the values in a map task's partial result of an aggregate, each with the number of times that the task saw
  * it.
  *
  * The first value is always NULL. The aggregate ignores that NULL, but its row preserves a key whose values were all
  * NULL.
  */
case class Unpack(function: AggregateFunction, child: Expression)
    extends UnaryExpression
    with Generator
    with CodegenFallback {
  def valueType: DataType = function.children.head.dataType

  override def elementSchema: StructType = new StructType().add("value", valueType).add("times", LongType, false)
  override def toString: String = s"unpack_${function.prettyName}($child)"
  override protected def withNewChildInternal(newChild: Expression): Expression = copy(child = newChild)

  override def eval(input: InternalRow): Iterator[InternalRow] = {
    val partial = child.eval(input).asInstanceOf[Array[Byte]]
    Iterator(InternalRow(null, 1L)) ++ values(partial)
  }

  private def values(partial: Array[Byte]): Iterator[InternalRow] =
    function match {
      case set: CollectSet =>
        val array = set.eval(set.deserialize(partial)).asInstanceOf[ArrayData]
        Iterator.range(0, array.numElements()).map(at => InternalRow(array.get(at, valueType), 1L))
      case percentile: Percentile =>
        percentile.deserialize(partial).iterator.map { case (value, times) => InternalRow(value, times) }
      case _ => throw new IllegalArgumentException(s"${function.prettyName} has no values to unpack")
    }
}

object Unpack {
  def knows(function: AggregateFunction): Boolean = function match {
    case _: CollectSet | _: Percentile => true
    case _                             => false
  }
}
