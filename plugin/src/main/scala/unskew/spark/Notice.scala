package unskew.spark

import java.util.concurrent.atomic.AtomicBoolean

import org.apache.spark.SparkContext
import org.apache.spark.sql.execution.SQLExecution
import org.apache.spark.sql.unskew.Internals
import unskew.spark.protocol.{Json, RegionVerdict}
import unskew.spark.support.Log

/** Posts the log line and the event for one skewed shuffle. For a cure, both are posted only once Spark starts to run
  * the cure.
  */
final class Notice(verdict: RegionVerdict, spark: SparkContext) {
  private val executionId = Option(spark.getLocalProperty(SQLExecution.EXECUTION_ID_KEY)).fold(-1L)(_.toLong)
  private val isPosted = new AtomicBoolean()

  def post(): Unit = Log.guardedQuietly(()) {
    if (!isPosted.getAndSet(true)) {
      if (verdict.isLeftToSpark) Log.logger.info(verdict.line) else Log.logger.warn(verdict.line)
      Internals.post(spark, HotKeysEvent(verdict.version, executionId, Json.parse(verdict.report)))
    }
  }
}
