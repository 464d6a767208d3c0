package unskew.spark.support

import org.apache.spark.sql.internal.SQLConf

/** Runs code under Spark's default settings, which we use to plan whatever the user did not write. Only ANSI mode is
  * taken from the session, as it decides whether an overflow is an error.
  */
object SparkDefaults {
  def apply[T](session: SQLConf, shufflePartitions: Int = 1)(work: => T): T = {
    val conf = new SQLConf()
    Seq(
      SQLConf.ANSI_ENABLED -> session.ansiEnabled,
      SQLConf.SESSION_LOCAL_TIMEZONE -> "UTC",
      SQLConf.SHUFFLE_PARTITIONS -> shufflePartitions,
      // AQE, automatic broadcasts and runtime filters are off because a cure is planned once, has no statistics, and
      // can start no subquery.
      SQLConf.ADAPTIVE_EXECUTION_ENABLED -> false,
      SQLConf.AUTO_BROADCASTJOIN_THRESHOLD -> -1,
      SQLConf.RUNTIME_BLOOM_FILTER_ENABLED -> false,
      SQLConf.DYNAMIC_PARTITION_PRUNING_ENABLED -> false
    ).foreach { case (setting, value) => conf.setConfString(setting.key, value.toString) }
    SQLConf.withExistingConf(conf)(work)
  }
}
