package unskew.spark

import java.nio.file.Files

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.{AdaptiveSparkPlanExec, AdaptiveSparkPlanHelper}
import org.scalatest.funsuite.AnyFunSuite
import unskew.spark.exec.CutExec

/** The base of the suites that test the final plans of queries on a few thousand rows. All suites share one Spark. */
abstract class PlanSuite extends AnyFunSuite with AdaptiveSparkPlanHelper {
  val Full = "SELECT * FROM events FULL JOIN users USING (user)"
  val Numbered = "SELECT *, row_number() OVER (PARTITION BY user ORDER BY ts, id) AS n FROM events"

  /** Returns a new session with the views `events` and `users`. 70% of the events have the user 'guest'. */
  def session(settings: (String, String)*): SparkSession = {
    val spark = PlanSuite.spark.newSession()
    settings.foreach { case (name, value) => spark.conf.set(name, value) }
    spark.sql("""CREATE TEMP VIEW events AS
                 SELECT id, IF(id % 10 < 7, 'guest', concat('u', id % 601)) AS user, id * 7919 % 100003 AS ts
                 FROM range(0, 4000, 1, 8)""")
    spark.sql("""CREATE TEMP VIEW users AS
                 SELECT IF(id = 7, 'guest', concat('u', id)) AS user, id % 12 AS segment FROM range(5, 700, 1, 2)""")
    spark
  }

  def rowsOf(frame: DataFrame): Seq[String] = frame.collect().map(_.toString).sorted.toSeq

  /** Returns the plan that `collect` ran for a query, after checking that the query gives the same rows with the
    * plug-in off.
    */
  def planOf(query: String, settings: (String, String)*): SparkPlan = {
    val frame = session(settings: _*).sql(query)
    assert(rowsOf(frame) == rowsOf(session(settings :+ ("spark.unskew.mode" -> "off"): _*).sql(query)))
    frame.queryExecution.executedPlan.asInstanceOf[AdaptiveSparkPlanExec].executedPlan
  }

  def cutsIn(plan: SparkPlan): Seq[CutExec] = collect(plan) { case cut: CutExec => cut }

  def cutOf(query: String, settings: (String, String)*): CutExec = {
    val plan = planOf(query, settings: _*)
    assert(cutsIn(plan).size == 1, plan)
    cutsIn(plan).head
  }

  /** Returns the names of a cut's own nodes, without the nodes inside the stages that the cut reads. */
  def namesIn(cut: CutExec): Seq[String] = cut.collect { case node => node.nodeName }
}

object PlanSuite {
  private lazy val spark = Seq(
    "spark.driver.host" -> "127.0.0.1",
    "spark.ui.enabled" -> "false",
    "spark.sql.warehouse.dir" -> Files.createTempDirectory("warehouse").toString,
    "spark.plugins" -> classOf[UnskewPlugin].getName,
    "spark.buffer.pageSize" -> "256k",
    "spark.shuffle.sort.bypassMergeThreshold" -> "0",
    "spark.sql.shuffle.partitions" -> "8",
    "spark.sql.artifact.isolation.enabled" -> "false",
    "spark.sql.codegen.wholeStage" -> "false",
    "spark.sql.codegen.factoryMode" -> "NO_CODEGEN",
    "spark.sql.ui.explainMode" -> "simple",
    "spark.sql.autoBroadcastJoinThreshold" -> "-1",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes" -> "8k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes" -> "16k",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize" -> "1k"
  ).foldLeft(SparkSession.builder().master("local[2]")) { case (builder, (name, value)) => builder.config(name, value) }
    .getOrCreate()
}
