package org.apache.spark.sql.unskew.cut

import java.util.concurrent.atomic.AtomicBoolean

import _root_.unskew.spark.HotKeysEvent
import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.SparkContext
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.unskew.{JsonArray, Log}

/** The line and the event for one skewed shuffle. A cure's are posted only once Spark starts to run it. */
final class Notice(verdict: JsonNode, val skewedPartitions: Long, spark: SparkContext, executionId: Option[Long]) {
  private val report = verdict.get("report")
  private val isPosted = new AtomicBoolean()

  def hotKeys: Long = report.get("keys").size.toLong
  def remedies: String = report.get("remedies").items.map(_.asText).mkString(", ")

  def post(): Unit = if (!isPosted.getAndSet(true)) {
    val line = verdict.get("line").asText
    if (report.get("outcome").asText == "left_to_spark") Log.logger.info(line) else Log.logger.warn(line)
    spark.listenerBus.post(HotKeysEvent(verdict.get("version").asInt, executionId.getOrElse(-1L), report))
  }

  def postWith(metrics: Map[String, SQLMetric], values: Map[String, Long]): Unit = Log.guardedQuietly(()) {
    post()
    values.foreach { case (name, value) => metrics(name).set(value) }
    SQLMetrics.postDriverMetricUpdates(spark, executionId.map(_.toString).orNull, metrics.values.toSeq)
  }
}
