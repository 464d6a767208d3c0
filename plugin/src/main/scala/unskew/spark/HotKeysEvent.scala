package unskew.spark

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.scheduler.SparkListenerEvent

/** One skewed shuffle, in the event log. `crates/unskew-model/src/plugin.rs` defines the report.
  *
  * The class's name is part of that stored format. A History Server that lacks the class passes over the event.
  */
case class HotKeysEvent(version: Int, executionId: Long, report: JsonNode) extends SparkListenerEvent
