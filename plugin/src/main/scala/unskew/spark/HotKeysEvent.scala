package unskew.spark

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.scheduler.SparkListenerEvent

/** The event that records one skewed shuffle in Spark's event log. `crates/unskew-model/src/plugin.rs` defines the
  * report.
  *
  * The class's name is part of the log's stored format. A History Server that lacks the class skips the event.
  */
case class HotKeysEvent(version: Int, executionId: Long, report: JsonNode) extends SparkListenerEvent
