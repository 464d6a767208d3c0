package org.apache.spark.sql.unskew

import org.apache.spark.{MapOutputTrackerMaster, SparkContext, SparkEnv}
import org.apache.spark.api.python.PythonEvalType
import org.apache.spark.rdd.DeterministicLevel
import org.apache.spark.scheduler.SparkListenerEvent
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types.{DataType, UserDefinedType}
import org.apache.spark.util.Utils

/** All that the plug-in needs of what is private to Spark, which may differ in any release or vendor's build.
  *
  * No other file lies in Spark's package, so the compiler keeps them from such calls. These are made only while a plan
  * is decided on, inside the guard, and never by a node that runs.
  */
object Internals {
  def redactionText: String = Utils.REDACTION_REPLACEMENT_TEXT

  /** By Spark's pattern for the names and values of secrets, and by that for text in plans. */
  def redacted(conf: SQLConf, column: String, value: String): String = {
    val (_, unlessSecret) = Utils.redact(SparkEnv.get.conf, Seq(column -> value)).head
    Utils.redact(conf.stringRedactionPattern, unlessSecret)
  }

  def pageSize: Long = SparkEnv.get.memoryManager.pageSizeBytes

  def post(spark: SparkContext, event: SparkListenerEvent): Unit = spark.listenerBus.post(event)

  /** The compressed bytes of each partition. `None` for a shuffle without map tasks. */
  def partitionBytes(stage: ShuffleQueryStageExec): Option[Array[Long]] = stage.mapStats.map(_.bytesByPartitionId)

  /** For each map task, the compressed bytes that it wrote to a partition. Zero for one that is lost just now. */
  def blockSizes(shuffleId: Int): IndexedSeq[Int => Long] =
    mapStatuses(shuffleId).map(status =>
      (partition: Int) => if (status == null) 0L else status.getSizeForBlock(partition)
    )

  def isIndeterminate(exchange: ShuffleExchangeExec): Boolean =
    exchange.shuffleDependency.rdd.outputDeterministicLevel == DeterministicLevel.INDETERMINATE

  /** Spark 3.5 lacks both methods, and another shuffle manager may leave the checksums at zero. */
  def hasChecksums(exchange: ShuffleExchangeExec): Boolean = {
    def valueOf(holder: AnyRef, method: String): Option[Any] =
      holder.getClass.getMethods.find(_.getName == method).map(_.invoke(holder))
    val dependency = exchange.shuffleDependency
    valueOf(dependency, "checksumMismatchFullRetryEnabled").contains(true) &&
    mapStatuses(dependency.shuffleId).exists(status =>
      status != null && valueOf(status, "checksumValue").exists(_ != 0L)
    )
  }

  def takesIterator(pythonEvalType: Int): Boolean = PythonEvalType.toString(pythonEvalType).contains("ITER")

  def hasUserDefinedType(dataType: DataType): Boolean = dataType.existsRecursively(_.isInstanceOf[UserDefinedType[_]])

  private def mapStatuses(shuffleId: Int) = {
    val tracker = SparkEnv.get.mapOutputTracker.asInstanceOf[MapOutputTrackerMaster]
    tracker.shuffleStatuses(shuffleId).withMapStatuses(_.toVector)
  }
}
