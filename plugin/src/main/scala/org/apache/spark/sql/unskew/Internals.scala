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

/** The plug-in's only calls of Spark's private API, which may differ in any release or vendor's build.
  *
  * No other file lies in Spark's package, so the compiler keeps other files from making such calls. These methods are
  * called only while a plan is decided on, inside `Log`'s guard, and never by a node that runs.
  */
object Internals {
  def redactionText: String = Utils.REDACTION_REPLACEMENT_TEXT

  /** Returns a column's value after Spark's two redactions: the pattern for the names and values of secrets, and the
    * pattern for text in plans.
    */
  def redacted(conf: SQLConf, column: String, value: String): String = {
    val (_, unlessSecret) = Utils.redact(SparkEnv.get.conf, Seq(column -> value)).head
    Utils.redact(conf.stringRedactionPattern, unlessSecret)
  }

  def pageSize: Long = SparkEnv.get.memoryManager.pageSizeBytes

  def post(spark: SparkContext, event: SparkListenerEvent): Unit = spark.listenerBus.post(event)

  /** Returns the compressed bytes of each of a shuffle's partitions, or `None` for a shuffle without map tasks. */
  def partitionBytes(stage: ShuffleQueryStageExec): Option[Array[Long]] = stage.mapStats.map(_.bytesByPartitionId)

  /** Returns, for each map task, a function from a partition to the compressed bytes that the task wrote to it. The
    * size is zero for a map task whose output is lost at the moment.
    */
  def blockSizes(shuffleId: Int): IndexedSeq[Int => Long] =
    mapStatuses(shuffleId).map(status =>
      (partition: Int) => if (status == null) 0L else status.getSizeForBlock(partition)
    )

  def isIndeterminate(exchange: ShuffleExchangeExec): Boolean =
    exchange.shuffleDependency.rdd.outputDeterministicLevel == DeterministicLevel.INDETERMINATE

  /** Whether Spark's checksums guard a shuffle. The two methods are called by reflection because Spark 3.5 lacks them,
    * and the values are checked because another shuffle manager may leave the checksums at zero.
    */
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
