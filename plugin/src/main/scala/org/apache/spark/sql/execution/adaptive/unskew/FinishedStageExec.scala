package org.apache.spark.sql.execution.adaptive.unskew

import scala.concurrent.Future

import org.apache.spark.sql.catalyst.plans.logical.Statistics
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.QueryStageExec

/** A shuffle's stage, which AQE's rules do not take for one that they could read in other tasks. Only this package may
  * say that a stage has finished.
  */
case class FinishedStageExec(override val id: Int, plan: SparkPlan) extends QueryStageExec {
  resultOption.set(Some(()))

  override def nodeName: String = "ShuffleQueryStage"
  override def getRuntimeStatistics: Statistics = Statistics(Long.MaxValue)
  override protected def doMaterialize(): Future[Any] = Future.successful(())
}
