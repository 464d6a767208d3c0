package org.apache.spark.sql.unskew

import java.util.Locale

import org.apache.spark.{SparkContext, SparkEnv}
import org.apache.spark.internal.config.MAX_RESULT_SIZE
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.util.Utils

/** Read anew for each query, so that `SET` can change them. */
object Settings {
  val Redacted: String = Utils.REDACTION_REPLACEMENT_TEXT

  private val Mode = "spark.unskew.mode"
  private val MaskKeys = "spark.unskew.maskKeys"
  private val MaxBroadcast = "spark.unskew.maxBroadcast"
  private val StreamingQueryId = "sql.streaming.queryId"

  private def text(conf: SQLConf, name: String, default: String): String =
    conf.getConfString(name, default).trim.toLowerCase(Locale.ROOT)

  private def mode(conf: SQLConf): String = text(conf, Mode, "fix") match {
    case known @ ("fix" | "observe" | "off") => known
    case _                                   =>
      Log.once(s"$Mode takes fix, observe or off. It has another value, which counts as off")
      "off"
  }

  def isOff(conf: SQLConf): Boolean = mode(conf) == "off"

  def isStreaming: Boolean = SparkContext.getActive.exists(_.getLocalProperty(StreamingQueryId) != null)

  def watches(conf: SQLConf): Boolean = !isOff(conf) && !isStreaming

  def cures(conf: SQLConf): Boolean = watches(conf) && mode(conf) == "fix"

  /** A misspelt value must not show what the user meant to hide. */
  private def masksKeys(conf: SQLConf): Boolean = text(conf, MaskKeys, "false") != "false"

  def hidesValues(conf: SQLConf): Boolean = masksKeys(conf) || conf.stringRedactionPattern.nonEmpty

  /** By Spark's pattern for the names and values of secrets, and by that for text in plans. */
  def redacted(conf: SQLConf, column: String, value: String): String = {
    val (_, unlessSecret) = Utils.redact(SparkEnv.get.conf, Seq(column -> value)).head
    Utils.redact(conf.stringRedactionPattern, unlessSecret)
  }

  /** Spark's own thresholds take -1 for never. */
  private def maxBroadcast(text: String): Long =
    try if (text.trim == "-1") 0 else JavaUtils.byteStringAsBytes(text)
    catch {
      case _: NumberFormatException => throw new IllegalArgumentException(s"$MaxBroadcast takes a size such as 64m")
    }

  /** As `session.rs` takes them. */
  def facts(spark: SparkContext, conf: SQLConf): Map[String, Any] = {
    val set = conf.getAllConfs
    Map(
      "spark_version" -> spark.version,
      // The default of ANSI mode depends on the environment.
      "settings" -> (set.filter { case (name, _) => NativeLibrary.settings(name) } +
        (SQLConf.ANSI_ENABLED.key -> conf.ansiEnabled.toString)),
      "cores" -> spark.defaultParallelism,
      "only_observes" -> !cures(conf),
      "masks_keys" -> masksKeys(conf),
      "driver_heap" -> Runtime.getRuntime.maxMemory,
      "max_broadcast" -> set.get(MaxBroadcast).map(maxBroadcast),
      "max_result_size" -> spark.conf.get(MAX_RESULT_SIZE).max(0),
      "max_broadcast_table_size" -> set.get("spark.sql.maxBroadcastTableSize").map(JavaUtils.byteStringAsBytes),
      "page_size" -> SparkEnv.get.memoryManager.pageSizeBytes,
      "is_to_panic" -> set.contains("spark.unskew.test.panic")
    )
  }
}
