package unskew.spark.support

import java.util.Locale

import org.apache.spark.{SparkContext, SparkEnv}
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.unskew.Internals
import unskew.spark.protocol.{NativeLibrary, SessionFacts, Setting}

/** The plug-in's settings, which are read again for each stage so that `SET` can change them. */
object Settings {
  private val Mode = "spark.unskew.mode"
  private val MaskKeys = "spark.unskew.maskKeys"
  private val MaxBroadcast = "spark.unskew.maxBroadcast"
  private val MinSaving = "spark.unskew.minSaving"
  private val StreamingQueryId = "sql.streaming.queryId"

  private def normalised(value: String): String = value.trim.toLowerCase(Locale.ROOT)

  private def mode(conf: SQLConf): String = normalised(conf.getConfString(Mode, "fix")) match {
    case known @ ("fix" | "observe" | "off") => known
    case _                                   =>
      Log.once(s"$Mode takes fix, observe or off. It has another value, which counts as off")
      "off"
  }

  def isOff(conf: SQLConf): Boolean = mode(conf) == "off"

  def isStreaming(spark: SparkContext): Boolean = spark.getLocalProperty(StreamingQueryId) != null

  def watches(spark: SparkContext, conf: SQLConf): Boolean = !isOff(conf) && !isStreaming(spark)

  /** Whether to mask hot keys. Keys are shown only on an exact `false`, so that a misspelt value reveals nothing, and
    * `SET` cannot reveal what the application's own configuration masks.
    */
  private def masksKeys(conf: SQLConf): Boolean =
    (SparkEnv.get.conf.getOption(MaskKeys).toSeq :+ conf.getConfString(MaskKeys, "true"))
      .exists(normalised(_) != "false")

  def hidesValues(conf: SQLConf): Boolean = masksKeys(conf) || conf.stringRedactionPattern.nonEmpty

  /** Parses the limit on broadcasts. A value of -1 means never, as it does for Spark's own thresholds. */
  private def maxBroadcast(text: String): Long =
    try if (text.trim == "-1") 0 else JavaUtils.byteStringAsBytes(text)
    catch { case _: NumberFormatException => throw new PlainFailure(s"$MaxBroadcast takes a size such as 64m") }

  def facts(spark: SparkContext, conf: SQLConf): SessionFacts = {
    val set = conf.getAllConfs
    if (set.get(MinSaving).exists(!normalised(_).matches("0+ *[a-z]*"))) {
      Log.once(
        s"$MinSaving takes only 0, at which every skewed shuffle is cured. It has another value, which counts as 0"
      )
    }
    // ANSI mode is always sent, because its default depends on the environment.
    val modelled = set.filter { case (name, _) => NativeLibrary.settings(name) } +
      (SQLConf.ANSI_ENABLED.key -> conf.ansiEnabled.toString)
    SessionFacts(
      sparkVersion = spark.version,
      settings = modelled.toSeq.map { case (name, value) => Setting(name, value) },
      cores = spark.defaultParallelism,
      onlyObserves = mode(conf) != "fix",
      masksKeys = masksKeys(conf),
      driverHeap = Runtime.getRuntime.maxMemory,
      maxBroadcast = set.get(MaxBroadcast).map(maxBroadcast),
      maxResultSize = SparkEnv.get.conf.getSizeAsBytes("spark.driver.maxResultSize", "1g").max(0),
      maxBroadcastTableSize = set.get("spark.sql.maxBroadcastTableSize").map(JavaUtils.byteStringAsBytes),
      pageSize = Internals.pageSize
    )
  }
}
