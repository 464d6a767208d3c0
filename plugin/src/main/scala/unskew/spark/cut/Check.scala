package unskew.spark.cut

import org.apache.spark.sql.catalyst.expressions.{RowOrdering, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical._
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.{QueryStageExec, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.exchange.{BroadcastExchangeLike, ShuffleExchangeLike}
import org.apache.spark.sql.execution.joins.ShuffledJoin
import org.apache.spark.sql.execution.window.WindowGroupLimitExec
import unskew.spark.exec._
import unskew.spark.region.{Description, Region}
import unskew.spark.sample.{KeySampleExec, MarkShuffles}
import unskew.spark.support.PlainFailure

/** Checks a cured stage before Spark gets it. Spark itself would find these faults only by failing the query, or not at
  * all. The check goes by what each task really reads, and not by what a node claims.
  */
object Check {

  /** The rows that one task holds.
    *
    * @param partitions
    *   the partitions of the region's shuffles that the rows come from, or `None` after a cure's shuffle has mixed them
    * @param isWhole
    *   whether the task has all the rows of those partitions
    */
  private final case class TaskRows(partitions: Option[Set[Int]], isWhole: Boolean)

  /** Checks the cured stage against the original stage, and throws at the first fault. */
  def apply(original: SparkPlan, cured: SparkPlan, cures: Seq[BuiltCure]): Unit = {
    holds(!original.exists(_.isInstanceOf[CutExec]), "it would cure a cure")
    holds(columnsOf(cured) == columnsOf(original), "it has other columns")
    // Spark knows a stage by its original plan, so reuse and pruning work only while the cure still holds the
    // original's input stages and subqueries.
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

  /** Returns the ids of a plan's subqueries, wherever they are. A subquery in a window's argument moves into a recipe
    * with its expression.
    */
  private def subqueriesOf(plan: SparkPlan): Set[Int] = plan.flatMap(_.subqueries).map(_.id).toSet

  private def checkOrder(plan: SparkPlan): Unit = for (
    (child, needed) <- plan.children.zip(plan.requiredChildOrdering)
  ) {
    holds(SortOrder.orderingSatisfies(child.outputOrdering, needed), s"${plan.nodeName} lacks its order")
    holds(RowOrdering.isOrderable(needed), s"${plan.nodeName} would sort by a type that has no order")
  }

  /** Checks a node and every node below it, and returns the tasks that the node's rows are in. */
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
      // The count comes from the partitioning, because the exchange's own `numPartitions` would start the shuffle.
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

  /** Whether an operator gets all the rows of each key that it needs. A `WindowGroupLimitExec` may run on pieces, as
    * the top rows of the pieces include the top rows overall.
    */
  private def hasWholeKeys(plan: SparkPlan, tasks: Seq[TaskRows]): Boolean =
    tasks.forall(_.isWhole) || isShuffledAsNeeded(plan) || plan.isInstanceOf[WindowGroupLimitExec]

  private def isShuffledAsNeeded(plan: SparkPlan): Boolean =
    plan.children.zip(plan.requiredChildDistribution).forall { case (child, needed) => isPlaced(child, needed) }

  /** Whether rows have the needed distribution. The test looks through projections, because ranges stay in order when a
    * projection drops the columns that only broke their ties.
    */
  private def isPlaced(rows: SparkPlan, needed: Distribution): Boolean = (rows.outputPartitioning, rows) match {
    case (_: UnknownPartitioning, project: ProjectExec) => isPlaced(project.child, needed)
    case (_: UnknownPartitioning, _)                    => false
    case (partitioning, _)                              => partitioning.satisfies(needed)
  }

  /** Checks a join, and returns its tasks. A join zips the tasks of its two sides, so in each pair one task must hold
    * all the partners of the other task's rows.
    */
  private def paired(join: ShuffledJoin, left: Seq[TaskRows], right: Seq[TaskRows]): Seq[TaskRows] = {
    holds(left.size == right.size, s"the sides of a join have ${left.size} and ${right.size} tasks")
    def covers(partners: TaskRows, rows: TaskRows) =
      partners.isWhole && rows.partitions.forall(needed => partners.partitions.exists(needed.subsetOf))
    // Two joins are exempt: AQE's split may pair two pieces, and a recipe's join has shuffled both of its sides.
    val isPairedBySpark = join.isSkewJoin || isShuffledAsNeeded(join)
    left.zip(right).map { case (leftTask, rightTask) =>
      holds(
        isPairedBySpark || covers(leftTask, rightTask) || covers(rightTask, leftTask),
        "a task of a join lacks some of its partners"
      )
      (if (covers(leftTask, rightTask)) rightTask else leftTask).copy(isWhole = leftTask.isWhole && rightTask.isWhole)
    }
  }

  /** Checks the partitioning that a node claims. A node may claim nothing, or its true number of tasks. Only after a
    * cure's own shuffle may a node claim to be partitioned by a key.
    */
  private def checkClaim(plan: SparkPlan, tasks: Seq[TaskRows]): Unit = plan.outputPartitioning match {
    case _: BroadcastPartitioning => ()
    case claim                    =>
      val isByKey = Description.alternatives(claim).exists(!_.isInstanceOf[UnknownPartitioning])
      val isTrue = claim.numPartitions == tasks.size && (!isByKey || tasks.forall(_.partitions.isEmpty))
      holds(isTrue || claim == UnknownPartitioning(0), s"${plan.nodeName} claims a partitioning that it lacks")
  }

  /** Whether a single task still reads the whole of a skewed partition. A task that only writes the rows to a cure's
    * shuffle does not count.
    */
  private def isInOneTask(plan: SparkPlan, stage: ShuffleQueryStageExec, partition: Int): Boolean = plan match {
    case slice: SliceExec =>
      val whole = slice.tasks.flatten.filter(_.isInstanceOf[CoalescedPartitionSpec])
      (slice.stage eq stage) && whole.exists(Slices.partitionsOf(_).contains(partition))
    case _: CureShuffleExec                                   => false
    case _ if plan.getTagValue(Partials.SkipsValues).nonEmpty => false
    case _                                                    => plan.children.exists(isInOneTask(_, stage, partition))
  }
}
