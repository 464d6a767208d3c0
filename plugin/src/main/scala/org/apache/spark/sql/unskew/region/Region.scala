package org.apache.spark.sql.unskew.region

import scala.reflect.ClassTag

import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.plans.physical.{BroadcastDistribution, UnspecifiedDistribution}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive._
import org.apache.spark.sql.execution.exchange.{EnsureRequirements, Exchange}
import org.apache.spark.sql.execution.joins.ShuffledJoin
import org.apache.spark.sql.unskew.cut.CutExec
import org.apache.spark.sql.unskew.pathUp

/** What Spark would make of a logical plan just now. Nothing of it is run. */
final class Trial(val logical: LogicalPlan, plan: LogicalPlan => SparkPlan) {
  val physical: SparkPlan = EnsureRequirements().apply(plan(logical))

  private lazy val split = OptimizeSkewedJoin(EnsureRequirements()).apply(physical)

  def of(other: LogicalPlan): Trial = new Trial(other, plan)

  def isSplitByAqe(join: LogicalPlan): Boolean = split.exists {
    case own: ShuffledJoin => own.isSkewJoin && own.logicalLink.exists(_ eq join)
    case _                 => false
  }
}

/** Finished shuffles, and the operators above them that rely on their partitioning.
  *
  * @param top
  *   the last of those operators, or else the shuffle itself
  * @param above
  *   the nodes that run after it in the same tasks, the nearest first
  */
final case class Region(
    trial: Trial,
    logicalTop: LogicalPlan,
    top: SparkPlan,
    above: Seq[SparkPlan],
    endsInExchange: Boolean
) {
  def stages: Seq[ShuffleQueryStageExec] = top.collect { case stage: ShuffleQueryStageExec => stage }

  /** Its shuffles then hold only what an earlier cut took out. */
  def isInsideCut: Boolean = pathUp(trial.physical)(_ eq top).exists(_.isInstanceOf[CutExec])

  /** The physical node of this class that a logical one has become. */
  def physical[Node <: SparkPlan: ClassTag](logical: LogicalPlan): Option[Node] =
    top.collectFirst { case node: Node if node.logicalLink.exists(_ eq logical) => node }
}

object Region {

  /** `None` while another of its inputs has yet to finish. */
  def around(stage: ShuffleQueryStageExec, trial: Trial): Option[Region] = {
    val path = pathUp(trial.physical)(_ eq stage)
    val inStage = path.takeWhile(!_.isInstanceOf[Exchange])
    val topAt = inStage.zip(inStage.drop(1)).lastIndexWhere { case (child, parent) => reliesOn(parent, child) } + 1
    val logicalPath = pathUp(trial.logical) {
      case leaf: LogicalQueryStage => leaf.physicalPlan.exists(_ eq stage)
      case _                       => false
    }
    inStage.lift(topAt).filter(isReady).map { top =>
      // The second half of an aggregate is part of the stage's own leaf.
      val logicalTop = logicalPath.find(node => top.logicalLink.exists(_ eq node)).getOrElse(logicalPath.head)
      Region(trial, logicalTop, top, inStage.drop(topAt + 1), endsInExchange = inStage.size < path.size)
    }
  }

  private def reliesOn(parent: SparkPlan, child: SparkPlan): Boolean =
    parent.requiredChildDistribution(parent.children.indexWhere(_ eq child)) match {
      case UnspecifiedDistribution | _: BroadcastDistribution => false
      case _                                                  => true
    }

  private def isReady(top: SparkPlan): Boolean = !top.exists {
    case stage: QueryStageExec => !stage.isMaterialized
    case other                 => other.isInstanceOf[Exchange]
  }
}
