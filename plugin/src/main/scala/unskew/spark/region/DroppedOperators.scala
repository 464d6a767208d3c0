package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions.SortOrder
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, RepartitionByExpression, Sort}
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.{SortExec, SparkPlan, SparkStrategy}
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.exchange.Exchange

/** Tracks the sorts and `repartition`s that Spark drops because their input already has that order or partitioning.
  * After a cut the input may not, so a cure must know about the dropped operators.
  *
  * As a planner strategy this object plans nothing. It only tags the logical input of each sort and `repartition`.
  */
object DroppedOperators extends SparkStrategy {
  private val SortedAbove = TreeNodeTag[(Seq[SortOrder], Boolean)]("unskew.sortedAbove")
  private val RepartitionedAbove = TreeNodeTag[Unit]("unskew.repartitionedAbove")
  private val IsRestored = TreeNodeTag[Unit]("unskew.isRestored")

  override def apply(plan: LogicalPlan): Seq[SparkPlan] = {
    plan match {
      case sort: Sort =>
        val inputs = sort.child +: Some(sort.child).collect { case below: RepartitionByExpression => below.child }.toSeq
        inputs.foreach(_.setTagValue(SortedAbove, sort.order -> sort.global))
      case repartition: RepartitionByExpression => repartition.child.setTagValue(RepartitionedAbove, ())
      case _                                    => ()
    }
    Nil
  }

  /** Returns the stage with its dropped sorts put back. */
  def restore(stage: SparkPlan): SparkPlan = restored(stage, parent = None)

  /** Removes the restored sorts that are still needless once the stage is cured. */
  def dropAgain(stage: SparkPlan): SparkPlan = stage.transformUp {
    case sort: SortExec if sort.getTagValue(IsRestored).nonEmpty && isNeedless(sort) => sort.child
  }

  def isRepartitioned(plan: SparkPlan, parent: Option[SparkPlan]): Boolean =
    noteOn(plan, parent, RepartitionedAbove).nonEmpty

  /** Whether a node is a sort that the user wrote, rather than a sort that Spark has added for the operator above it.
    */
  def isUsersSort(plan: SparkPlan): Boolean = plan match {
    case sort: SortExec => sort.getTagValue(IsRestored).nonEmpty || sort.logicalLink.exists(_.isInstanceOf[Sort])
    case _              => false
  }

  private def restored(plan: SparkPlan, parent: Option[SparkPlan]): SparkPlan = plan match {
    // A shuffle's rows are in no order, so Spark cannot have dropped a sort of those rows.
    case _: AQEShuffleReadExec | _: ShuffleQueryStageExec => plan
    case _                                                =>
      val rebuilt = plan.withNewChildren(plan.children.map(restored(_, Some(plan))))
      noteOn(plan, parent, SortedAbove).filterNot(_ => parent.exists(isUsersSort)).fold(rebuilt) {
        case (order, isGlobal) =>
          val sort = SortExec(order, isGlobal, rebuilt)
          sort.setTagValue(IsRestored, ())
          sort
      }
  }

  /** Returns a tag of the logical node that `plan` was planned from. A logical node may become several physical nodes,
    * and the tag applies only to the topmost of them.
    */
  private def noteOn[T](plan: SparkPlan, parent: Option[SparkPlan], note: TreeNodeTag[T]): Option[T] = for {
    logical <- plan.logicalLink
    if !plan.isInstanceOf[Exchange] && !parent.exists(above =>
      above.isInstanceOf[Exchange] || above.logicalLink.exists(_ eq logical)
    )
    value <- logical.getTagValue(note)
  } yield value

  private def isNeedless(sort: SortExec): Boolean =
    SortOrder.orderingSatisfies(sort.child.outputOrdering, sort.sortOrder) &&
      sort.child.outputPartitioning.satisfies(sort.requiredChildDistribution.head)
}
