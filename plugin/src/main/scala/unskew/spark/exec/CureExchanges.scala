package unskew.spark.exec

import scala.util.Try

import org.apache.spark.broadcast.Broadcast
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution.{CoalescedPartitionSpec, SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.exchange.{BroadcastExchangeLike, ShuffleExchangeLike}
import org.apache.spark.sql.internal.SQLConf

/** Runs a shuffle that a cure has added, without Spark's checksums.
  *
  * The checksums end a job if a retried map task writes anything different, such as another of two tied rows, or
  * another last bit of a sum. A cure places its rows only by values that repeat, so either outcome is right, and
  * without the cure the job would have gone on.
  *
  * @param tasks
  *   the partitions that each task reads, or `None` for one task for each partition
  */
case class CureShuffleExec(tasks: Option[Seq[Seq[Int]]], child: SparkPlan) extends UnaryExecNode {
  override def nodeName: String = "UnskewShuffle"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning =
    tasks.fold(child.outputPartitioning)(all => UnknownPartitioning(all.size))

  override protected def stringArgs: Iterator[Any] = Iterator.empty
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)

  override protected def doExecute(): RDD[InternalRow] = {
    val withoutChecksums = conf.clone()
    CureShuffleExec.Checksums.foreach(withoutChecksums.setConfString(_, "false"))
    SQLConf.withExistingConf(withoutChecksums) {
      tasks.fold(child.execute()) { all =>
        val specs = all.map(_.map(partition => CoalescedPartitionSpec(partition, partition + 1)))
        GroupedRows.read(child.asInstanceOf[ShuffleExchangeLike], specs)
      }
    }
  }
}

object CureShuffleExec {
  private val Checksums =
    Seq("enabled", "enableFullRetryOnMismatch").map("spark.sql.shuffle.orderIndependentChecksum." + _)
}

/** Runs a broadcast that a cure has added. As for AQE's own broadcasts, `spark.sql.broadcastTimeout` does not limit the
  * wait for cores.
  */
case class CureBroadcastExec(child: SparkPlan) extends UnaryExecNode {
  override def nodeName: String = "UnskewBroadcast"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = child.outputPartitioning

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
  override protected def doExecute(): RDD[InternalRow] = child.execute()

  override def doExecuteBroadcast[T](): Broadcast[T] = {
    // The wait ignores a failure, which `executeBroadcast` then raises with Spark's own message.
    child.collectFirst { case exchange: BroadcastExchangeLike => Try(exchange.relationFuture.get()) }
    child.executeBroadcast[T]()
  }
}
