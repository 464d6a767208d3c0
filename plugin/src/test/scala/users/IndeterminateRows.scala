package org.apache.spark.sql.users

import org.apache.spark.{Partition, TaskContext}
import org.apache.spark.rdd.{DeterministicLevel, RDD}
import org.apache.spark.sql.catalyst.InternalRow

/** An RDD that Spark takes to be indeterminate. The class is in Spark's package because `DeterministicLevel` is private
  * to that package.
  */
class IndeterminateRows(rows: RDD[InternalRow]) extends RDD[InternalRow](rows) {
  override def compute(split: Partition, context: TaskContext): Iterator[InternalRow] =
    firstParent[InternalRow].iterator(split, context)
  override protected def getPartitions: Array[Partition] = firstParent[InternalRow].partitions
  override protected def getOutputDeterministicLevel: DeterministicLevel.Value = DeterministicLevel.INDETERMINATE
}
