package org.apache.spark.sql.unskew.cut

import scala.collection.mutable

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.catalyst.expressions.{Alias, Ascending, Attribute, NamedExpression, SortOrder}
import org.apache.spark.sql.catalyst.plans.logical.{Range => _, _}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.internal.SessionState
import org.apache.spark.sql.types.DataType
import org.apache.spark.sql.unskew.JsonArray
import org.apache.spark.sql.unskew.region._

/** Builds the plan that stands in for a region.
  *
  * {{{
  * UnskewCut
  * +- Union
  *    :- the region's operators, each replaced by its recipe    over the skewed partitions, in pieces
  *    +- UnskewRest: Spark's own physical plan                  over the other partitions, which stay where they are
  * }}}
  */
final class Cutter(description: Description, action: JsonNode, notice: Notice, session: SessionState) {
  import description.{nodes, region, values}

  private val slices = new Slices(notice)
  private val recipes = mutable.Map.empty[Node, Recipe]

  /** The columns that recipes add, such as a window's ranges, by the names that Rust gave them. */
  private val added = mutable.Map("times_seen" -> Partials.timesSeen())

  def cut(): Cut = {
    val output = region.logicalTop.output
    // Spark 4 refuses a union that has a column twice.
    val columns = Values.distinct(output)
    val all = action.get("branches").items
    val branches = all.map { branch =>
      val rows =
        if (branch.has("tasks")) ordinary(branch, showsStages = all.find(_.has("tasks")).exists(_ eq branch))
        else inOrder(new SkewedBranch(branch).rows(nodes.last))
      // Spark may have dropped a projection below the shuffle that only changed the order of the columns.
      Project(columns, rows)
    }
    val rows = if (columns.size < output.size) Project(output, Union(branches)) else Union(branches)
    Cut(ordering, region.logicalTop.stats, rows)(notice)
  }

  /** That of all the rows, across tasks. A window over all rows leaves them sorted, which jobs count on. */
  private val ordering: Seq[SortOrder] = nodes.last match {
    case sort: SortNode                                                                  => sort.logical.order
    case _ if region.top.outputPartitioning.numPartitions == 1 && !region.endsInExchange =>
      region.top.outputOrdering.takeWhile(_.references.subsetOf(region.logicalTop.outputSet))
    case _ => Nil
  }

  /** The recipe has put the tasks in that order, and this does so for the rows of each. */
  private def inOrder(rows: LogicalPlan): LogicalPlan =
    if (ordering.isEmpty) rows else Sort(ordering, global = false, rows)

  private def ordinary(branch: JsonNode, showsStages: Boolean): LogicalPlan = {
    val tasks = branch.get("tasks").items.map(Slices.range)
    Planned(CutExec(Nil, isRest = true, overWhole(region.top, tasks, showsStages))(notice))
  }

  private def overWhole(plan: SparkPlan, tasks: Seq[Range], showsStages: Boolean = false): SparkPlan =
    plan.transformUp { case stage: ShuffleQueryStageExec => slices.whole(stage, tasks, showsStages) }

  private def nameOf(column: Attribute): String =
    added.collectFirst { case (name, own) if own.exprId == column.exprId => name }.getOrElse(Values.nameOf(column))

  private def addedIn(rows: LogicalPlan, node: Node): Seq[Attribute] =
    rows.output.filterNot(node.logical.outputSet.contains)

  private final class SkewedBranch(branch: JsonNode) {
    private val partitions = branch.get("partitions").items.map(_.asInt).map(own => own until own + 1)

    /** The node's columns, and those that recipes have added for a later one. Each call builds new nodes. */
    def rows(node: Node): LogicalPlan = (node, cured(node)) match {
      case (own: PartialsNode, Some(rows)) => Project(own.aggregate.get.resultExpressions, rows)
      case (own: WindowNode, Some(rows))   =>
        val ranges = addedIn(rows, own).filterNot(column => own.calls.exists(_._2.exprId == column.exprId))
        Project(own.logical.child.output ++ own.results ++ ranges, rows)
      case (own: SortNode, Some(rows)) => inRanges(own.logical, rows)
      case (_, Some(rows))             => Project(node.logical.output, rows)
      case _                           => asWritten(node)
    }

    private def asWritten(node: Node): LogicalPlan = (node, node.logical) match {
      case (read: ReadNode, _)                => Planned(pieces(read.shuffle))
      case (own: PartialsNode, _)             => Planned(overWhole(own.logical.physicalPlan, partitions))
      case (write: WriteNode, _)              => rows(write.input)
      case (step: StepNode, project: Project) =>
        val input = rows(step.input)
        Project(project.projectList ++ addedIn(input, step.input), input)
      case (step: StepNode, filter: Filter) => filter.copy(child = rows(step.input))
      case (_, plan)                        =>
        plan.withNewChildren(plan.children.map { child =>
          node.inputs.find(_.logical eq child).fold(child)(input => Project(child.output, rows(input)))
        })
    }

    private def pieces(shuffle: FinishedShuffle): SliceExec =
      slices.pieces(
        shuffle.stage,
        branch.get("pieces").get(description.shuffles.indexOf(shuffle)).items.map(Slices.piece)
      )

    /** The tie-breaker only places the rows. Sorting by it too would take far longer than to find that all rows tie. */
    private def inRanges(sort: Sort, rows: LogicalPlan): LogicalPlan = {
      val ranges = sort.order :+ SortOrder(added("tie_breaker"), Ascending)
      Recipe.marked(RepartitionByExpression(ranges, rows, Some(action.get("partitions").asInt)))
    }

    private def cured(node: Node): Option[LogicalPlan] =
      Option(action.get("recipes").get(nodes.indexOf(node)).get("steps")).map { steps =>
        def columnsOf(name: String) = input(name).output.map(own => own.withName(nameOf(own)).withQualifier(Nil))
        val recipe = recipes.getOrElseUpdate(node, new Recipe(steps, columnsOf, values, session))
        val isPinned = Some(node).collect { case join: JoinNode => join.pinnedSide.nonEmpty }.contains(true)
        val rows = recipe.over(input, isPinned)
        Project(rows.output.map(asOriginal), rows)
      }

    /** `node_3`, or of an aggregate's shuffle `node_3_finished` and `node_3_c12`, for the call with that result. */
    private def input(name: String): LogicalPlan = {
      val parts = name.split('_').toSeq
      val plan = (nodes(parts(1).toInt), parts.lift(2)) match {
        case (node: PartialsNode, Some("finished")) =>
          new Partials(node).finished(slices.whole(node.shuffle.stage, partitions))
        case (node: PartialsNode, Some(result)) =>
          val call = node.calls.find(own => Values.nameOf(own.result) == result).get
          new Partials(node).unpacked(call, added("times_seen"), pieces(node.shuffle))
        case (node, _) => rows(node)
      }
      Project(Values.distinct(plan.output), plan)
    }

    /** Gives a recipe's column the identity that the rest of the plan knows it by. */
    private def asOriginal(column: Attribute): NamedExpression = {
      val original = values.attribute(column.name).getOrElse(added.getOrElseUpdate(column.name, column.newInstance()))
      val hasItsType = DataType.equalsIgnoreNullability(column.dataType, original.dataType)
      require(hasItsType, s"a recipe gives ${column.dataType} for ${original.dataType}")
      Alias(column, original.name)(original.exprId, explicitMetadata = Some(original.metadata))
    }
  }
}
