package unskew.spark.exec

import org.apache.spark.SparkContext
import org.apache.spark.sql.execution.SQLExecution
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import unskew.spark.support.Log

object DriverMetrics {

  /** Shows in Spark's UI the metrics that the driver sets, and that no task adds to. */
  def post(spark: SparkContext, metrics: Map[String, SQLMetric], values: Map[String, Long]): Unit =
    Log.guardedQuietly(()) {
      values.foreach { case (name, value) => metrics(name).set(value) }
      SQLMetrics.postDriverMetricUpdates(
        spark,
        spark.getLocalProperty(SQLExecution.EXECUTION_ID_KEY),
        metrics.values.toSeq
      )
    }
}
