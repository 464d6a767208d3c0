package org.apache.spark.sql.unskew.region

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateFunction
import org.apache.spark.sql.catalyst.plans.ExistenceJoin
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, PartitioningCollection}
import org.apache.spark.sql.execution.QueryExecution
import org.apache.spark.sql.execution.joins.ShuffledHashJoinExec
import org.apache.spark.sql.unskew.{Facts, pathUp}
import org.apache.spark.sql.unskew.sample.MarkShuffles

/** What later calls tell Rust that the first did not. */
final case class Details(
    skewed: Seq[Int] = Nil,
    repeats: Map[Node, Facts] = Map.empty,
    mayUseAqe: Boolean = true,
    needsNewShuffle: Boolean = false
)

/** A region, as `region.rs` takes it. */
final class Description(val region: Region, execution: Option[QueryExecution]) extends PredicateHelper {
  private val determinism = new Determinism(region.logicalTop)

  val nodes: Seq[Node] = Nodes.of(region)
  val shuffles: Seq[FinishedShuffle] = nodes.collect { case node: ShuffleNode => node.shuffle }
  val values = new Values(determinism)

  /** Those of a union or a product, say, are not. */
  def hasAlikeShuffles: Boolean = shuffles.map(_.partitionBytes.length).distinct.size == 1

  def facts(details: Details): Facts = Map(
    "shuffles" -> shuffles.map { shuffle =>
      shuffle.facts + ("blocks" -> details.skewed
        .map(partition => partition.toString -> shuffle.blocks(partition))
        .toMap)
    },
    "nodes" -> nodes.map { node =>
      operator(node, details) ++ Map(
        "inputs" -> node.inputs.map(nodes.indexOf(_)),
        "columns" -> Values.distinct(node.logical.output).map(values.column),
        "nondeterminism" -> determinism.cause
      )
    },
    "observers" -> (Observers.of(region, execution) ++ Seq(Map("kind" -> "partitioning"))
      .filter(_ => details.needsNewShuffle)),
    "ends_in_spark" -> Observers.endsInSpark(region, execution),
    "is_inside_cut" -> region.isInsideCut,
    "may_use_aqe" -> details.mayUseAqe
  )

  private def operator(node: Node, details: Details): Facts = node match {
    case read: ReadNode     => Map("kind" -> "read", "shuffle" -> shuffles.indexOf(read.shuffle))
    case own: PartialsNode  => partials(own) + ("repeats" -> details.repeats.get(own))
    case step: StepNode     => Map("kind" -> "step", "effect" -> effect(step.logical))
    case own: JoinNode      => join(own)
    case own: WindowNode    => window(own, details.skewed)
    case own: AggregateNode => aggregate(own.logical)
    case sort: SortNode     => Map("kind" -> "sort", "keys" -> sort.logical.order.map(values.sortKey))
    case write: WriteNode   => Map("kind" -> "write", "keys" -> write.input.shuffle.key.map(values.value))
    case other: OtherNode   => Map("kind" -> "other", "name" -> other.logical.nodeName, "role" -> role(other.logical))
  }

  private def effect(step: LogicalPlan): String = step match {
    case _: Project          => "project"
    case _: Filter           => "filter"
    case _: WindowGroupLimit => "group_limit"
    case _                   => "other"
  }

  private def role(plan: LogicalPlan): String = plan match {
    case _: Join                                                              => "join"
    case _: Window | _: WindowGroupLimit                                      => "window"
    case _: Sort                                                              => "sort"
    case _ if plan.isInstanceOf[Aggregate] || plan.nodeName.contains("Group") => "aggregate"
    case _                                                                    => "other"
  }

  private def partials(node: PartialsNode): Facts = Map(
    "kind" -> "partials",
    "shuffle" -> shuffles.indexOf(node.shuffle),
    "role" -> (if (node.aggregate.nonEmpty) "aggregate" else "window"),
    "keys" -> node.keys.map(values.column),
    "calls" -> node.calls.map { own =>
      val function = own.call.aggregateFunction
      values.call(function, None, own.result)(argument =>
        if (argument eq function.children.head) own.value.get else argument
      )
    },
    "can_unpack" -> node.canUnpack
  )

  private def aggregate(plan: Aggregate): Facts = Map(
    "kind" -> "aggregate",
    "functions" -> plan.aggregateExpressions.flatMap(_.collect { case call: AggregateFunction => call.prettyName }),
    "is_on_key" -> (plan.groupingExpressions.size <= shuffles.head.key.size)
  )

  private def join(node: JoinNode): Facts = {
    val join = node.physical
    val keys = join.leftKeys ++ join.rightKeys
    Map(
      "kind" -> "join",
      "join_type" -> join.joinType.toString,
      "keys" -> join.leftKeys.zip(join.rightKeys).map { case (left, right) => Seq(left, right).map(values.value) },
      "is_on_key" -> keysOf(join.left.outputPartitioning).exists(_.corresponds(join.leftKeys)(_ semanticEquals _)),
      "predicate" -> join.condition.map(condition => values.reading(condition, condition +: keys: _*)),
      "flag" -> Some(join.joinType).collect { case ExistenceJoin(flag) => values.column(flag) },
      "pinned" -> node.pinnedSide,
      "is_hash_join" -> join.isInstanceOf[ShuffledHashJoinExec],
      "is_split_by_aqe" -> region.trial.isSplitByAqe(node.logical)
    )
  }

  /** The key of the shuffles, under each name that it has by now. */
  private def keysOf(partitioning: Partitioning): Seq[Seq[Expression]] = partitioning match {
    case all: PartitioningCollection => all.partitionings.flatMap(keysOf)
    case one                         => MarkShuffles.keyOf(one).toSeq
  }

  private def window(node: WindowNode, skewed: Seq[Int]): Facts = {
    val plan = node.logical
    val key = keysOf(node.physical.child.outputPartitioning).find(ExpressionSet(_) == ExpressionSet(plan.partitionSpec))
    def calls(argument: Expression => Expression) = node.calls.map { case (call, result) =>
      values.call(call.windowFunction, Some(call.windowSpec.frameSpecification), result)(argument)
    }
    val samples = shufflesBelow(node).map(_.orderSample(plan.orderSpec.map(_.child), skewed.toSet))
    Map(
      "kind" -> "window",
      "partition_by" -> key.getOrElse(plan.partitionSpec).map(values.value),
      "is_on_key" -> key.nonEmpty,
      "order_by" -> plan.orderSpec.map(values.sortKey),
      "calls" -> calls(identity),
      "calls_ahead" -> definitionsSinceWindow(node.input).map(definitions => calls(definitions)),
      "top" -> top(node),
      "order_sample" -> samples.maxBy(_.size)
    )
  }

  private def shufflesBelow(node: Node): Seq[FinishedShuffle] = node match {
    case own: ShuffleNode => Seq(own.shuffle)
    case _                => node.inputs.flatMap(shufflesBelow)
  }

  /** Writes an expression out over the window below, if only deterministic projections lie between. */
  private def definitionsSinceWindow(node: Node): Option[Expression => Expression] = {
    def inlining(columns: Seq[NamedExpression]): Expression => Expression = replaceAlias(_, getAliasMap(columns))
    (node, node.logical) match {
      case (window: WindowNode, _) => Some(inlining(window.results))
      case (step: StepNode, project: Project) if project.projectList.forall(_.deterministic) =>
        definitionsSinceWindow(step.input).map(inlining(project.projectList).andThen(_))
      case _ => None
    }
  }

  /** A filter such as `rank <= 2000`, right above a window that only ranks. */
  private def top(node: WindowNode): Option[Facts] = {
    val onlyRanks = node.calls.map(_._1.windowFunction).forall {
      case _: RowNumber | _: Rank | _: DenseRank => true
      case _                                     => false
    }
    val filter =
      pathUp(region.trial.logical)(_ eq node.logical).lift(1).collect { case own: Filter if onlyRanks => own }
    val limits =
      filter.toSeq.filter(_.condition.deterministic).flatMap(own => splitConjunctivePredicates(own.condition)).collect {
        case EqualTo(rank: Attribute, IntegerLiteral(limit))         => rank -> limit
        case LessThanOrEqual(rank: Attribute, IntegerLiteral(limit)) => rank -> limit
        case LessThan(rank: Attribute, IntegerLiteral(limit))        => rank -> (limit.max(1) - 1)
      }
    val tops = limits.map { case (rank, limit) => node.calls.indexWhere(_._2.exprId == rank.exprId) -> limit.max(0) }
    tops.filter(_._1 >= 0).sortBy(_._2).headOption.map { case (call, rows) => Map("call" -> call, "rows" -> rows) }
  }
}
