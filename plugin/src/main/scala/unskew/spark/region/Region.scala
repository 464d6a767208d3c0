package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.plans.physical.{BroadcastDistribution, UnspecifiedDistribution}
import org.apache.spark.sql.execution.{CoalescedPartitionSpec, FilterExec, ProjectExec, ShufflePartitionSpec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.joins.{BroadcastHashJoinExec, BroadcastNestedLoopJoinExec, ShuffledJoin}

/** A region of a stage: finished shuffles, and the operators above them that rely on their partitioning.
  *
  * @param top
  *   the topmost of those operators, or the read of the shuffle itself if there are none
  * @param above
  *   the stage's nodes above `top`, with the nearest node first
  */
final case class Region(top: SparkPlan, above: List[SparkPlan]) {
  def stages: Seq[ShuffleQueryStageExec] = top.collect { case stage: ShuffleQueryStageExec => stage }

  /** Returns the part of a shuffle that each of Spark's original tasks reads. */
  def tasksOf(stage: ShuffleQueryStageExec): Seq[ShufflePartitionSpec] =
    top.collectFirst { case read: AQEShuffleReadExec if read.child eq stage => read.partitionSpecs }.getOrElse {
      (0 until stage.outputPartitioning.numPartitions)
        .map(partition => CoalescedPartitionSpec(partition, partition + 1))
    }

  def hasDroppedRepartition: Boolean =
    top.exists(parent => parent.children.exists(DroppedOperators.isRepartitioned(_, Some(parent))))
}

object Region {

  /** Returns the regions of a stage. No region lies inside another. */
  def all(plan: SparkPlan, above: List[SparkPlan] = Nil): Seq[Region] = plan match {
    case _: AQEShuffleReadExec | _: ShuffleQueryStageExec         => Seq(Region(plan, above))
    case _ if reliesOnPartitioning(plan) || mayGuardResults(plan) => Seq(Region(plan, above))
    case _                                                        => plan.children.flatMap(all(_, plan :: above))
  }

  /** Whether a node may keep an aggregate below it from computing some results, and so belongs in the aggregate's
    * region. Spark's generated code computes `sum(a) / sum(b)` only for the groups that reach a use of it, so a
    * `HAVING` can prevent an error. A cut between the aggregate and the `HAVING` would compute the result for all
    * groups.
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

  /** Whether an operator relies on how its input is partitioned. A join that AQE has split requires no distribution,
    * but still pairs its sides' tasks.
    */
  def reliesOnPartitioning(plan: SparkPlan): Boolean =
    plan.isInstanceOf[ShuffledJoin] || plan.requiredChildDistribution.exists {
      case UnspecifiedDistribution | _: BroadcastDistribution => false
      case _                                                  => true
    }
}
