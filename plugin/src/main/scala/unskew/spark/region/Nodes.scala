package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions.aggregate.Complete
import org.apache.spark.sql.execution.{SortExec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, BroadcastQueryStageExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.aggregate.{AggUtils, BaseAggregateExec}
import unskew.spark.exec.Plans
import unskew.spark.support.SparkDefaults

/** One operator of a region. `plan` is Spark's original plan up to this operator, over the shuffles as they were
  * written, without AQE's readers.
  */
final class Node(val plan: SparkPlan, val inputs: Seq[Node], val isSortedNext: Boolean) {
  def input: Node = inputs.head

  /** Returns this node and all of its descendants, with each node after its inputs. */
  def withAllBelow: Seq[Node] = inputs.flatMap(_.withAllBelow) :+ this
}

object Nodes {
  def of(region: Region): IndexedSeq[Node] = {
    val plain = region.top.transformUp {
      case read: AQEShuffleReadExec                               => read.child
      case aggregate: BaseAggregateExec if isInOneStep(aggregate) => inTwoSteps(aggregate)
    }
    node(plain).withAllBelow.toVector
  }

  /** Whether a child is a broadcast. A broadcast is the same for every task, and so does not count as an input of a
    * region's node.
    */
  def isBroadcast(child: SparkPlan): Boolean = child.isInstanceOf[BroadcastQueryStageExec]

  private def node(sorted: SparkPlan): Node = {
    val plan = belowAddedSorts(sorted)
    new Node(plan, plan.children.filterNot(isBroadcast).map(node), isSortedNext = plan ne sorted)
  }

  /** Skips the sorts that Spark has added for an operator. A cure adds such sorts again where it needs them. */
  private def belowAddedSorts(plan: SparkPlan): SparkPlan = plan match {
    case sort: SortExec if !sort.global && !DroppedOperators.isUsersSort(sort) => belowAddedSorts(sort.child)
    case _                                                                     => plan
  }

  /** Whether an aggregate runs in a single step. From Spark 4.3 on, an aggregate has no partial step if no shuffle lies
    * between its two steps.
    */
  private def isInOneStep(aggregate: BaseAggregateExec): Boolean = {
    val followsPartialStep = belowAddedSorts(aggregate.child) match {
      case partial: BaseAggregateExec => partial.requiredChildDistributionExpressions.isEmpty
      case other                      => other.isInstanceOf[ShuffleQueryStageExec]
    }
    aggregate.requiredChildDistributionExpressions.nonEmpty &&
    aggregate.aggregateExpressions.forall(call => call.mode == Complete && !call.isDistinct) &&
    (aggregate.aggregateExpressions.nonEmpty || !followsPartialStep)
  }

  private def inTwoSteps(aggregate: BaseAggregateExec): SparkPlan = SparkDefaults(aggregate.conf) {
    import aggregate.{aggregateExpressions, child, groupingExpressions, resultExpressions}
    val last =
      AggUtils.planAggregateWithoutDistinct(groupingExpressions, aggregateExpressions, resultExpressions, child).head
    Plans.withNeededSorts(last.mapChildren(Plans.withNeededSorts))
  }
}
