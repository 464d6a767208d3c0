package unskew.spark.cut

import org.apache.spark.sql.catalyst.expressions.{RowOrdering, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical._
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.{QueryStageExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.exchange.{BroadcastExchangeLike, ShuffleExchangeLike}
import org.apache.spark.sql.execution.joins.ShuffledJoin
import org.apache.spark.sql.execution.window.WindowGroupLimitExec
import unskew.spark.PlainFailure
import unskew.spark.exec._
import unskew.spark.region.{Description, Region}
import unskew.spark.sample.{KeySampleExec, MarkShuffles}

/** The one check of a finished stage, before Spark gets it. Spark itself would find these faults only by failing the
  * query, or not at all. It goes by what each task really reads, and not by what a node claims.
  */
object Check {

  /** What one task has rows of.
    *
    * @param partitions
    *   of the region's shuffles, or `None` after a shuffle of ours that has mixed them
    * @param isWhole
    *   whether it has all the rows of those
    */
  private final case class TaskRows(partitions: Option[Set[Int]], isWhole: Boolean)

  /** Throws at the first fault. */
  def apply(original: SparkPlan, cured: SparkPlan, cures: Seq[BuiltCure]): Unit = {
    holds(!original.exists(_.isInstanceOf[CutExec]), "it would cure a cure")
    holds(columnsOf(cured) == columnsOf(original), "it has other columns")
    // Spark knows a stage by its original plan, so pruning and reuse last as long as what that plan ran on is still there.
    holds(stagesOf(cured) == stagesOf(original), "it has lost a stage that Spark would reuse")
    holds(subqueriesOf(original).subsetOf(subqueriesOf(cured)), "it has lost a subquery that Spark would prune by")
    cured.foreach(checkOrder)
    for (cure <- cures) {
      val cut = cured.collectFirst { case cut: CutExec if cut.original eq cure.plan.original => cut }
      holds(cut.nonEmpty, "it has lost a cut")
      tasksOf(cut.get.child)
      for ((stage, partitions) <- cure.skewed) {
        holds(partitions.exists(!isInOneTask(cut.get, stage, _)), "the hot rows are still in one task")
      }
    }
  }

  private def holds(condition: Boolean, fault: => String): Unit =
    if (!condition) throw new PlainFailure(s"the cure did not pass its check: $fault")

  private def columnsOf(plan: SparkPlan) = plan.output.map(column => (column.exprId, column.dataType.catalogString))
  private def stagesOf(plan: SparkPlan): Set[Int] = plan.collect { case stage: QueryStageExec => stage.id }.toSet

  /** One in a window's argument has moved into a recipe with its expression. */
  private def subqueriesOf(plan: SparkPlan): Set[Int] = plan.flatMap(_.subqueries).map(_.id).toSet

  private def checkOrder(plan: SparkPlan): Unit = for (
    (child, needed) <- plan.children.zip(plan.requiredChildOrdering)
  ) {
    holds(SortOrder.orderingSatisfies(child.outputOrdering, needed), s"${plan.nodeName} lacks its order")
    holds(RowOrdering.isOrderable(needed), s"${plan.nodeName} would sort by a type that has no order")
  }

  /** The tasks that a node's rows are in, once it and all below it have passed. */
  private def tasksOf(plan: SparkPlan): Seq[TaskRows] = {
    holds(!plan.isInstanceOf[CutExec] && !plan.isInstanceOf[KeySampleExec], "it would be cured again")
    holds(plan.getTagValue(MarkShuffles.Mark).isEmpty, "it would be sampled, and cured again")
    val inputs = if (plan.isInstanceOf[SliceExec]) Nil else plan.children.map(tasksOf)
    val tasks = plan match {
      case slice: SliceExec =>
        slice.tasks.map(specs =>
          TaskRows(Some(specs.flatMap(Slices.partitionsOf).toSet), specs.forall(_.isInstanceOf[CoalescedPartitionSpec]))
        )
      case CureShuffleExec(Some(tasks), _) => tasks.map(partitions => TaskRows(Some(partitions.toSet), isWhole = true))
      // Its own numPartitions would start the shuffle.
      case shuffle: ShuffleExchangeLike =>
        Seq.fill(shuffle.outputPartitioning.numPartitions)(TaskRows(None, isWhole = false))
      case _: BroadcastExchangeLike | _: QueryStageExec => Nil
      case _: ConcatExec => inputs.flatten.map(task => task.copy(isWhole = task.isWhole && inputs.size == 1))
      case _: ZipExec    =>
        holds(inputs.forall(_ == inputs.head), "the inputs of a union have other partitions in their tasks")
        inputs.head
      case join: ShuffledJoin => paired(join, inputs.head, inputs.last)
      case _                  =>
        val tasks = inputs.flatten
        holds(
          !Region.reliesOnPartitioning(plan) || hasWholeKeys(plan, tasks),
          s"${plan.nodeName} gets only some rows of a key"
        )
        tasks
    }
    holds(plan.isInstanceOf[LeafExecNode] || plan.missingInput.isEmpty, s"${plan.nodeName} lacks a column")
    checkClaim(plan, tasks)
    tasks
  }

  /** The top rows of each piece hold the top rows of all. */
  private def hasWholeKeys(plan: SparkPlan, tasks: Seq[TaskRows]): Boolean =
    tasks.forall(_.isWhole) || isShuffledAsNeeded(plan) || plan.isInstanceOf[WindowGroupLimitExec]

  private def isShuffledAsNeeded(plan: SparkPlan): Boolean =
    plan.children.zip(plan.requiredChildDistribution).forall { case (child, needed) => isPlaced(child, needed) }

  /** Ranges stay in order when a projection drops the columns that only broke their ties. */
  private def isPlaced(rows: SparkPlan, needed: Distribution): Boolean = (rows.outputPartitioning, rows) match {
    case (_: UnknownPartitioning, project: ProjectExec) => isPlaced(project.child, needed)
    case (_: UnknownPartitioning, _)                    => false
    case (partitioning, _)                              => partitioning.satisfies(needed)
  }

  /** A join zips its sides' tasks, so one of each two must have all the partners of the other. */
  private def paired(join: ShuffledJoin, left: Seq[TaskRows], right: Seq[TaskRows]): Seq[TaskRows] = {
    holds(left.size == right.size, s"the sides of a join have ${left.size} and ${right.size} tasks")
    def covers(partners: TaskRows, rows: TaskRows) =
      partners.isWhole && rows.partitions.forall(needed => partners.partitions.exists(needed.subsetOf))
    // AQE's own split may pair two pieces, and a recipe's own join has shuffled both sides.
    val isPairedBySpark = join.isSkewJoin || isShuffledAsNeeded(join)
    left.zip(right).map { case (leftTask, rightTask) =>
      holds(
        isPairedBySpark || covers(leftTask, rightTask) || covers(rightTask, leftTask),
        "a task of a join lacks some of its partners"
      )
      (if (covers(leftTask, rightTask)) rightTask else leftTask).copy(isWhole = leftTask.isWhole && rightTask.isWhole)
    }
  }

  /** A node may claim nothing, or its true number of tasks. Only a shuffle of ours can have placed its rows by a key.
    */
  private def checkClaim(plan: SparkPlan, tasks: Seq[TaskRows]): Unit = plan.outputPartitioning match {
    case _: BroadcastPartitioning => ()
    case claim                    =>
      val isByKey = Description.alternatives(claim).exists(!_.isInstanceOf[UnknownPartitioning])
      val isTrue = claim.numPartitions == tasks.size && (!isByKey || tasks.forall(_.partitions.isEmpty))
      holds(isTrue || claim == UnknownPartitioning(0), s"${plan.nodeName} claims a partitioning that it lacks")
  }

  /** A task that only writes the rows to a shuffle of ours does not count. */
  private def isInOneTask(plan: SparkPlan, stage: ShuffleQueryStageExec, partition: Int): Boolean = plan match {
    case slice: SliceExec =>
      val whole = slice.tasks.flatten.filter(_.isInstanceOf[CoalescedPartitionSpec])
      (slice.stage eq stage) && whole.exists(Slices.partitionsOf(_).contains(partition))
    case _: CureShuffleExec                                   => false
    case _ if plan.getTagValue(Partials.SkipsValues).nonEmpty => false
    case _                                                    => plan.children.exists(isInOneTask(_, stage, partition))
  }
}
