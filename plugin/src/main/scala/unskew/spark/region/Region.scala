package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.plans.physical.{BroadcastDistribution, UnspecifiedDistribution}
import org.apache.spark.sql.execution.{CoalescedPartitionSpec, FilterExec, ProjectExec, ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.joins.{BroadcastHashJoinExec, BroadcastNestedLoopJoinExec, ShuffledJoin}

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
    case _: AQEShuffleReadExec | _: ShuffleQueryStageExec         => Seq(Region(plan, above))
    case _ if reliesOnPartitioning(plan) || mayGuardResults(plan) => Seq(Region(plan, above))
    case _                                                        => plan.children.flatMap(all(_, plan :: above))
  }

  /** Spark's generated code computes an aggregate's `sum(a) / sum(b)` only for the groups that reach a use of it, so a
    * `HAVING` can keep it from raising an error. A cut between the two would compute it for all.
    */
  private def mayGuardResults(plan: SparkPlan): Boolean = plan match {
    case _: FilterExec | _: ProjectExec | _: BroadcastHashJoinExec | _: BroadcastNestedLoopJoinExec =>
      plan.children.exists(child => computesResults(child) || mayGuardResults(child))
    case _ => false
  }

  private def computesResults(plan: SparkPlan): Boolean = plan match {
    case aggregate: BaseAggregateExec if reliesOnPartitioning(aggregate) =>
      aggregate.resultExpressions.exists(_.children.exists(!_.isInstanceOf[Attribute]))
    case _ => false
  }

  /** A join that AQE has split asks for nothing, but still pairs its sides' tasks. */
  def reliesOnPartitioning(plan: SparkPlan): Boolean =
    plan.isInstanceOf[ShuffledJoin] || plan.requiredChildDistribution.exists {
      case UnspecifiedDistribution | _: BroadcastDistribution => false
      case _                                                  => true
    }
}
