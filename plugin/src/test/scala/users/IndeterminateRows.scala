package org.apache.spark.sql.users

import org.apache.spark.{Partition, TaskContext}
import org.apache.spark.rdd.{DeterministicLevel, RDD}
import org.apache.spark.sql.catalyst.InternalRow

/** The level is private to Spark's package. */
class IndeterminateRows(rows: RDD[InternalRow]) extends RDD[InternalRow](rows) {
  override def compute(split: Partition, context: TaskContext): Iterator[InternalRow] =
    firstParent[InternalRow].iterator(split, context)
  override protected def getPartitions: Array[Partition] = firstParent[InternalRow].partitions
  override protected def getOutputDeterministicLevel: DeterministicLevel.Value = DeterministicLevel.INDETERMINATE
}
