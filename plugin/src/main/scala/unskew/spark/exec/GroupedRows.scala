package unskew.spark.exec

import org.apache.spark.{NarrowDependency, Partition, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.ShufflePartitionSpec
import org.apache.spark.sql.execution.exchange.ShuffleExchangeLike

/** An RDD in which each task reads a group of the partitions of `rows`, one after the other. */
final class GroupedRows(rows: RDD[InternalRow], @transient groups: Seq[Seq[Int]])
    extends RDD[InternalRow](rows.sparkContext, Seq(new GroupedRows.Dependency(rows, groups))) {
  override protected def getPartitions: Array[Partition] =
    groups.zipWithIndex.map { case (group, index) => GroupedRows.Group(index, group.map(rows.partitions(_))) }.toArray

  override def compute(task: Partition, context: TaskContext): Iterator[InternalRow] =
    task.asInstanceOf[GroupedRows.Group].parts.iterator.flatMap(rows.iterator(_, context))
}

object GroupedRows {
  private final case class Group(index: Int, parts: Seq[Partition]) extends Partition

  private final class Dependency(rows: RDD[InternalRow], @transient groups: Seq[Seq[Int]])
      extends NarrowDependency(rows) {
    override def getParents(task: Int): Seq[Int] = groups(task)
  }

  /** Reads a shuffle with any number of partition specs in each task. Spark's own reader gives each task only one range
    * of partitions, or one piece.
    */
  def read(shuffle: ShuffleExchangeLike, tasks: Seq[Seq[ShufflePartitionSpec]]): RDD[InternalRow] = {
    def rowsOf(specs: Seq[ShufflePartitionSpec]) = shuffle.getShuffleRDD(specs.toArray).asInstanceOf[RDD[InternalRow]]
    if (tasks.forall(_.size == 1)) rowsOf(tasks.flatten)
    else {
      val specs = tasks.flatten.distinct
      val positions = specs.zipWithIndex.toMap
      new GroupedRows(rowsOf(specs), tasks.map(_.map(positions).toVector).toVector)
    }
  }
}
