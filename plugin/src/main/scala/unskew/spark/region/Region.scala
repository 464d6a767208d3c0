package unskew.spark.region

import org.apache.spark.sql.catalyst.plans.physical.{BroadcastDistribution, UnspecifiedDistribution}
import org.apache.spark.sql.execution.{CoalescedPartitionSpec, ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.joins.ShuffledJoin

/** Finished shuffles, and the operators above them that rely on their partitioning.
  *
  * @param top
  *   the last of those operators, or else the reading of the shuffle itself
  * @param above
  *   the rest of the way up through the stage, the nearest first
  */
final case class Region(top: SparkPlan, above: List[SparkPlan]) {
  def stages: Seq[ShuffleQueryStageExec] = top.collect { case stage: ShuffleQueryStageExec => stage }

  /** What each of Spark's own tasks reads of a shuffle. */
  def tasksOf(stage: ShuffleQueryStageExec): Seq[ShufflePartitionSpec] =
    top.collectFirst { case read: AQEShuffleReadExec if read.child eq stage => read.partitionSpecs }.getOrElse {
      (0 until stage.outputPartitioning.numPartitions)
        .map(partition => CoalescedPartitionSpec(partition, partition + 1))
    }

  def hasDroppedRepartition: Boolean =
    top.exists(parent => parent.children.exists(DroppedOperators.isRepartitioned(_, Some(parent))))
}

object Region {

  /** Those of a stage. None lies inside another. */
  def all(plan: SparkPlan, above: List[SparkPlan] = Nil): Seq[Region] = plan match {
    case _: AQEShuffleReadExec | _: ShuffleQueryStageExec => Seq(Region(plan, above))
    case _ if reliesOnPartitioning(plan)                  => Seq(Region(plan, above))
    case _                                                => plan.children.flatMap(all(_, plan :: above))
  }

  /** A join that AQE has split asks for nothing, but still pairs its sides' tasks. */
  def reliesOnPartitioning(plan: SparkPlan): Boolean =
    plan.isInstanceOf[ShuffledJoin] || plan.requiredChildDistribution.exists {
      case UnspecifiedDistribution | _: BroadcastDistribution => false
      case _                                                  => true
    }
}
