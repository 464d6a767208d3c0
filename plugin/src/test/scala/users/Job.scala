package users

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.expressions.Window
import org.apache.spark.sql.functions._

final case class Click(id: Long, user: String)

/** A Scala job with a typed Dataset and a UDF in its window's key. The job runs once without a checkpoint and once with
  * one.
  */
object Job {
  def main(arguments: Array[String]): Unit = {
    val spark = SparkSession.builder().getOrCreate()
    import spark.implicits._

    val clicks = spark.range(0, 20000, 1, 8).map(id => Click(id, if (id % 10 < 7) " Guest" else s"u${id % 997}"))
    val tidy = udf((name: String) => name.trim.toLowerCase)
    for (rows <- Seq(clicks, clicks.localCheckpoint())) {
      val numbered = rows.withColumn("n", row_number().over(Window.partitionBy(tidy($"user")).orderBy($"id")))
      val totals = numbered.agg(count("*"), max($"n"), sum($"n" * $"id")).head()
      println(s"totals ${totals.mkString(" ")}")
    }
    spark.stop()
  }
}
