package org.apache.spark.sql.users

import scala.concurrent.Future

import org.apache.spark.MapOutputStatistics
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.plans.logical.Statistics
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.exchange.{ShuffleExchangeExec, ShuffleExchangeLike, ShuffleOrigin}

/** Another engine's shuffle, such as a columnar plug-in puts in the place of Spark's shuffle. */
case class ForeignShuffle(override val outputPartitioning: Partitioning, shuffleOrigin: ShuffleOrigin, child: SparkPlan)
    extends ShuffleExchangeLike {
  private lazy val delegate = ShuffleExchangeExec(outputPartitioning, child, shuffleOrigin)

  def numMappers: Int = delegate.numMappers
  def numPartitions: Int = delegate.numPartitions
  def advisoryPartitionSize: Option[Long] = None
  def mapOutputStatisticsFuture: Future[MapOutputStatistics] = delegate.mapOutputStatisticsFuture
  def getShuffleRDD(tasks: Array[ShufflePartitionSpec]): RDD[_] = delegate.getShuffleRDD(tasks)
  def runtimeStatistics: Statistics = delegate.runtimeStatistics
  def shuffleId: Int = delegate.shuffleDependency.shuffleId
  protected def doExecute(): RDD[InternalRow] = delegate.execute()
  protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}
