package unskew.spark.cut

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.physical._
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.window.{WindowExec, WindowGroupLimitExec}
import unskew.spark.exec.{ConcatExec, CutExec, FirstOfKeyExec, RowBytes}
import unskew.spark.exec.Plans._
import unskew.spark.protocol.{Cure, Placement, Plan}
import unskew.spark.region.{Description, DroppedOperators, Node, Nodes, Values}
import unskew.spark.support.PlainFailure

/** A cure's physical plan, with the facts that `Check` needs about it.
  *
  * @param skewed
  *   the partitions of each shuffle that the cure must have spread over several tasks
  */
final case class BuiltCure(plan: CutExec, skewed: Seq[(ShuffleQueryStageExec, Seq[Int])], isOnlyForCollect: Boolean)

/** Builds the physical plan that Rust asks for. Each call makes new nodes, because a node holds its own metrics and
  * buffers and so cannot be shared.
  */
final class Builder(description: Description, spark: SparkSession) {
  import description.{nodes, values}

  private val slices = new Slices(description)
  private val joins = new Joins(nodes)
  private val recipes = new Recipes(description, spark)

  def cure(cure: Cure, hotKeys: Int, onStart: () => Unit): BuiltCure = {
    val top = description.region.top
    val branches = cure.branches.map(branch => projected(build(branch), top.output))
    val rest = branches.zip(cure.branches).collect { case (built, _: Plan.Rest) => built }
    val rows = ConcatExec(top.output, top.outputOrdering, Slices.showingStages(branches, preferred = rest))
    val skewed = cure.cuts.map(cut => nodes(cut.node).plan.asInstanceOf[ShuffleQueryStageExec] -> cut.partitions)
    val cut = CutExec(cure.remedies, hotKeys, skewed.map(_._2.size).sum, rows)(top, onStart)
    BuiltCure(cut, skewed, cure.isOnlyForCollect)
  }

  def build(plan: Plan): SparkPlan = plan match {
    case Plan.Rest(partitions)               => slices.rest(partitions)
    case Plan.Whole(node, tasks, breaksTies) =>
      slices.whole(if (breaksTies) inTotalOrder(nodes(node).plan) else nodes(node).plan, tasks)
    case Plan.Pieces(node, pieces)   => slices.pieces(nodes(node).plan, pieces)
    case Plan.Operator(node, inputs) => operator(nodes(node), inputs.map(build))
    case Plan.Concat(node, inputs)   =>
      val original = nodes(node).plan
      ConcatExec(original.output, original.outputOrdering, inputs.map(input => padded(build(input), original.output)))

    case Plan.Join(node, joinType, method, left, right) =>
      joins.pairs(node, joinType, method, build(left), build(right))
    case Plan.Matchable(node, side, onePerKey, rows) => joins.matchable(node, side, onePerKey, build(rows))
    case Plan.Matches(node, side, rows, partners)    => joins.matches(node, side, build(rows), build(partners))
    case Plan.Unpaired(node, side, rows, matches)    => joins.unpaired(node, side, build(rows), build(matches))

    case Plan.Distinct(partitions, rows)    => distinct(build(rows), partitions)
    case Plan.Regroup(node, tasks, rows)    => regrouped(nodes(node), tasks, build(rows))
    case Plan.Shuffle(by, partitions, rows) => placed(build(rows), by, partitions)
    case Plan.Sorted(node, rows)            => sorted(build(rows), nodes(node).plan.outputOrdering)

    case Plan.Recipe(recipe)                          => recipes.plan(recipe, build)
    case Plan.Unpacked(node, call, timesColumn, rows) =>
      partials(node).unpacked(call, recipes.countColumn(timesColumn), build(rows))
    case Plan.Finished(node, rows) => partials(node).finished(build(rows))
  }

  def partials(node: Int): Partials = new Partials(description.aggregates(nodes(node)))

  /** Returns a node's original operator over new inputs. The columns that a recipe has added pass through projections
    * and filters, as the next window may start from those columns.
    */
  private def operator(node: Node, inputs: Seq[SparkPlan]): SparkPlan = node.plan match {
    case project: ProjectExec =>
      ProjectExec(project.projectList ++ inputs.head.output.filterNot(project.child.outputSet.contains), inputs.head)
    case filter: FilterExec => FilterExec(filter.condition, inputs.head)
    case plan               =>
      val remaining = inputs.iterator
      val children = plan.children.map { child =>
        if (Nodes.isBroadcast(child)) child
        else {
          val input = remaining.next()
          projected(input, child.output.filter(input.outputSet.contains))
        }
      }
      if (plan.isInstanceOf[UnionExec]) ConcatExec(plan.output, Nil, children)
      else withNeededSorts(plan.withNewChildren(children))
  }

  /** Makes every window in a plan break ties by its other columns. A `WindowGroupLimitExec` gets the same order,
    * because it runs ahead of its window and must keep the same tied rows.
    */
  private def inTotalOrder(plan: SparkPlan): SparkPlan = plan.transformUp {
    case window @ (_: WindowExec | _: WindowGroupLimitExec) =>
      val (rows, order) = (window.children.head, window.requiredChildOrdering.head)
      val others = Values.distinct(rows.output).filterNot(column => order.exists(_.child.semanticEquals(column)))
      val unsorted = Some(rows).collect { case sort: SortExec if !DroppedOperators.isUsersSort(sort) => sort.child }
      window.withNewChildren(Seq(sorted(unsorted.getOrElse(rows), order ++ others.map(SortOrder(_, Ascending)))))
  }

  private def padded(rows: SparkPlan, columns: Seq[Attribute]): SparkPlan = projected(
    rows,
    columns.map { column =>
      if (rows.outputSet.contains(column)) column else Alias(Literal(null, column.dataType), column.name)(column.exprId)
    }
  )

  /** Returns the distinct rows of a plan. Each task drops its own duplicates before the shuffle, or very many equal
    * rows would all go to one task.
    */
  private def distinct(rows: SparkPlan, partitions: Int): SparkPlan = {
    val bytes = Alias(RowBytes(rows.output), "bytes")()
    val key = bytes.toAttribute
    def firstOfEach(input: SparkPlan) = FirstOfKeyExec(Seq(key), sorted(input, Seq(SortOrder(key, Ascending))))
    val ofEachTask = firstOfEach(ProjectExec(rows.output :+ bytes, rows))
    projected(firstOfEach(shuffled(ofEachTask, HashPartitioning(Seq(key), partitions))), rows.output)
  }

  private def regrouped(node: Node, tasks: Seq[Seq[Int]], rows: SparkPlan): SparkPlan = {
    val partitioning = Description.alternatives(node.plan.outputPartitioning).find {
      case hash: HashPartitioning => hash.references.subsetOf(rows.outputSet)
      case other                  => other == SinglePartition
    }
    shuffled(rows, partitioning.getOrElse(throw new PlainFailure("the rows have lost their key")), Some(tasks))
  }

  private def placed(rows: SparkPlan, by: Placement, partitions: Int): SparkPlan = by match {
    case Placement.For(node) =>
      val needed = nodes(node).plan.requiredChildDistribution.head
      shuffled(rows, needed.createPartitioning(needed.requiredNumPartitions.getOrElse(partitions)))
    case Placement.Hash(columns) =>
      // The hash is xxhash64, because Spark's own hash of the key is the same in all these rows, modulo Spark's number
      // of partitions.
      shuffled(rows, HashPartitioning(Seq(new XxHash64(columns.map(values.attribute))), partitions))
    case Placement.Order(node, hashed) =>
      val piece = Alias(SparkPartitionID(), "piece")()
      val tieBreakers =
        piece.toAttribute +: Seq(hashed).filter(_.nonEmpty).map(all => new XxHash64(all.map(values.attribute)))
      val order = nodes(node).plan.outputOrdering ++ tieBreakers.map(SortOrder(_, Ascending))
      shuffled(ProjectExec(rows.output :+ piece, rows), RangePartitioning(order, partitions))
  }
}

object Builder {

  /** Applies Spark's last steps of preparing a stage, columnar transitions and whole-stage codegen, to a plan that
    * Spark will not prepare itself.
    */
  def prepared(plan: SparkPlan): SparkPlan =
    CollapseCodegenStages().apply(ApplyColumnarRulesAndInsertTransitions(Nil, outputsColumnar = false).apply(plan))
}
