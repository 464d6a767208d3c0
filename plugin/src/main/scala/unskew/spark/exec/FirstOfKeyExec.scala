package unskew.spark.exec

import scala.collection.mutable

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}

/** Drops a row if the task has already passed a row with the same key. The node remembers a limited number of keys, and
  * so may let duplicates through, unless equal keys follow each other.
  */
case class FirstOfKeyExec(key: Seq[Expression], child: SparkPlan) extends UnaryExecNode {
  override def nodeName: String = "UnskewFirstOfKey"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = child.outputPartitioning

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)

  override protected def doExecute(): RDD[InternalRow] = {
    val boundKey = BindReferences.bindReferences(key, output)
    child.execute().mapPartitions(FirstOfKeyExec.firstRows(boundKey, _))
  }
}

object FirstOfKeyExec {
  private val MaxBytes = 8 << 20
  private val BytesPerEntry = 96

  private def firstRows(key: Seq[Expression], rows: Iterator[InternalRow]): Iterator[InternalRow] = {
    val (keyOf, seen) = (UnsafeProjection.create(key), mutable.HashSet.empty[UnsafeRow])
    var room = MaxBytes
    // Most rows have the hot key, and a comparison costs less than a look-up.
    var lastSeen: UnsafeRow = null
    rows.filter { row =>
      val value = keyOf(row)
      value != lastSeen && {
        val isRepeated = seen.contains(value)
        if (isRepeated || room <= 0) lastSeen = value.copy()
        else {
          seen += value.copy()
          room -= value.getSizeInBytes + BytesPerEntry
        }
        !isRepeated
      }
    }
  }
}
