package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.optimizer.{BuildLeft, BuildRight}
import org.apache.spark.sql.catalyst.plans._
import org.apache.spark.sql.catalyst.plans.logical.{Join, NO_BROADCAST_AND_REPLICATION}
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, PartitioningCollection}
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.aggregate.{BaseAggregateExec, MergingSessionsExec}
import org.apache.spark.sql.execution.joins._
import org.apache.spark.sql.execution.python.{ArrowEvalPythonExec, EvalPythonExec}
import org.apache.spark.sql.execution.window.{WindowExec, WindowGroupLimitExec}
import org.apache.spark.sql.unskew.Internals
import unskew.spark.protocol
import unskew.spark.protocol.{Evidence, EvidenceRequest, Operator, Side}
import unskew.spark.sample.{Extremes, MarkShuffles}

/** Describes a region in the form that Rust takes, and remembers what the indexes and ids in that description stand
  * for.
  */
final class Description(val region: Region, finished: ShuffleQueryStageExec => Option[FinishedShuffle])
    extends PredicateHelper {
  val nodes: IndexedSeq[Node] = Nodes.of(region)
  val shuffles: Seq[FinishedShuffle] = region.stages.flatMap(finished(_))
  val values = new Values(column => measured(column).map(_.largestAbsolute))

  val windows: Map[Node, WindowCalls] =
    nodes
      .map(node => node -> node.plan)
      .collect { case (node, window: WindowExec) => node -> new WindowCalls(window) }
      .toMap

  val aggregates: Map[Node, AggregateCalls] =
    nodes
      .map(node => node -> node.plan)
      .collect { case (node, aggregate: BaseAggregateExec) => node -> new AggregateCalls(aggregate) }
      .toMap

  /** Whether all the region's shuffles have the same number of partitions. The shuffles below a limit or a `coalesce`
    * need not.
    */
  def hasAlikeShuffles: Boolean = shuffles.map(_.partitionBytes.length).distinct.size == 1

  def shuffleOf(stage: SparkPlan): Option[FinishedShuffle] = shuffles.find(_.stage eq stage)

  lazy val facts: protocol.Region = protocol.Region(
    shuffles = shuffles.map(_.facts),
    nodes = nodes.map { node =>
      val columns = Values.distinct(node.plan.output).map(values.column)
      protocol.RegionNode(
        node.inputs.map(nodes.indexOf(_)),
        columns,
        Lineage.expressionsOf(node.plan),
        operator(node),
        node.isSortedNext
      )
    },
    hasDroppedRepartition = region.hasDroppedRepartition
  )

  def evidence(wanted: EvidenceRequest): Evidence = Evidence(
    shuffles = shuffles.zip(wanted.blocks).map { case (shuffle, toCut) =>
      shuffle.evidence(wanted, toCut, region.tasksOf(shuffle.stage))
    },
    readers = Readers.of(region, shuffles.head.key),
    orderSamples = for {
      (node, calls) <- windows.toSeq
      shuffle <- node.withAllBelow.flatMap(below => shuffleOf(below.plan))
    } yield shuffle.orderSample(nodes.indexOf(node), calls.window.orderSpec.map(_.child), wanted.skewed.toSet),
    repeats = Nil,
    sums = new Sums(region, measured).afterWindows
  )

  private def measured(column: Attribute): Option[Extremes] = shuffles.flatMap(_.extremes(column)).headOption

  private def operator(node: Node): Operator = node.plan match {
    case stage if shuffleOf(stage).nonEmpty => Operator.Read(shuffles.indexWhere(_.stage eq stage))
    case _: ProjectExec                     => Operator.Project
    case _: FilterExec                      => Operator.Filter
    case union: UnionExec if union.outputPartitioning.numPartitions > 0          => Operator.Union
    case python: ArrowEvalPythonExec if Internals.takesIterator(python.evalType) => Operator.Other(python.nodeName)
    case _: GenerateExec | _: ExpandExec | _: EvalPythonExec                     => Operator.PerRow
    case join: BaseJoinExec if streamsEachRowAlone(join)                         => Operator.PerRow
    case join: SortMergeJoinExec                                                 => Operator.Join(ofJoin(join))
    case join: ShuffledHashJoinExec                                              => Operator.Join(ofJoin(join))
    case _: WindowExec                                                           => Operator.Window(ofWindow(node))
    case sort: SortExec if sort.global                                           =>
      Operator.Sort(SortOrder.orderingSatisfies(sort.child.outputOrdering, sort.sortOrder))
    case _: SortExec                 => Operator.LocalSort
    case limit: WindowGroupLimitExec =>
      if (Region.reliesOnPartitioning(limit)) Operator.GroupLimit else Operator.PartialAggregate(isOnKey = false)
    // A session window's partial step leaves a row for each session, and the last step needs all of a key's rows in one
    // task.
    case sessions: MergingSessionsExec if Region.reliesOnPartitioning(sessions) => Operator.Other(sessions.nodeName)
    case aggregate: BaseAggregateExec                                           =>
      val isOnKey = aggregate.groupingExpressions.size <= shuffles.head.key.size
      if (Region.reliesOnPartitioning(aggregate)) Operator.Aggregate(ofAggregate(aggregates(node), isOnKey))
      else Operator.PartialAggregate(isOnKey)
    case other => Operator.Other(other.nodeName)
  }

  /** Whether a join is a broadcast join that handles each streamed row on its own. A nested-loop join does not if it
    * also outputs the broadcast rows that no task has matched.
    */
  private def streamsEachRowAlone(join: BaseJoinExec): Boolean = join match {
    case _: BroadcastHashJoinExec          => true
    case loop: BroadcastNestedLoopJoinExec =>
      (loop.joinType, loop.buildSide) match {
        case (_: InnerLike, _) | (RightOuter, BuildLeft) | (LeftOuter | LeftExistence(_), BuildRight) => true
        case _                                                                                        => false
      }
    case _ => false
  }

  private def ofAggregate(calls: AggregateCalls, isOnKey: Boolean): protocol.RegionAggregate = protocol.RegionAggregate(
    keys = calls.keys.map(values.column),
    isOnKey = isOnKey,
    calls = calls.calls.map { aggregateCall =>
      val function = aggregateCall.call.aggregateFunction
      values.call(function, None, aggregateCall.result)(argument =>
        if (argument eq function.children.head) aggregateCall.value.get else argument
      )
    },
    canUnpack = calls.canUnpack,
    unpackedArguments = Lineage.uses(calls.calls.filter(_.isUnpacked).flatMap(_.call.aggregateFunction.children))
  )

  private def ofJoin(join: ShuffledJoin): protocol.RegionJoin = {
    val hints = join.logicalLink.toSeq.collect { case logical: Join => logical.hint }
    val ofSides = hints.flatMap(hint => Seq[Side](Side.Left, Side.Right).zip(Seq(hint.leftHint, hint.rightHint)))
    protocol.RegionJoin(
      joinType = join.joinType match {
        case _: InnerLike => protocol.JoinType.Inner
        case LeftOuter    => protocol.JoinType.Left
        case RightOuter   => protocol.JoinType.Right
        case FullOuter    => protocol.JoinType.Full
        case LeftSemi     => protocol.JoinType.Semi
        case LeftAnti     => protocol.JoinType.Anti
        case _            => protocol.JoinType.Subquery
      },
      // The join type is compared by name because Spark 3.5 lacks `LeftSingle`.
      isSingle = join.joinType.toString == "LeftSingle",
      condition = join.condition.map(condition => Lineage.uses(Seq(condition))),
      leftKey = Lineage.uses(join.leftKeys),
      rightKey = Lineage.uses(join.rightKeys),
      hasBinaryKey = !join.leftKeys.exists(_.dataType.catalogString.contains(" collate ")),
      pinned = ofSides.collectFirst {
        case (side, Some(hint)) if hint.strategy.contains(NO_BROADCAST_AND_REPLICATION) => side
      },
      isHashJoin = join.isInstanceOf[ShuffledHashJoinExec],
      isSplitByAqe = join.isSkewJoin
    )
  }

  private def ofWindow(node: Node): protocol.RegionWindow = {
    val (window, calls) = (windows(node).window, windows(node).calls)
    val keys = Description.alternatives(window.child.outputPartitioning).flatMap(MarkShuffles.keyOf(_))
    val key = keys.find(ExpressionSet(_) == ExpressionSet(window.partitionSpec))
    def described(argument: Expression => Expression) = calls.map { case (call, result) =>
      values.call(call.windowFunction, Some(call.windowSpec.frameSpecification), result)(argument)
    }
    protocol.RegionWindow(
      partitionBy = key.getOrElse(window.partitionSpec).map(values.value),
      isOnKey = key.nonEmpty,
      orderBy = window.orderSpec.map(values.sortKey),
      calls = described(identity),
      callsAhead = definitionsSinceWindow(node.input).map(described),
      top = top(node)
    )
  }

  /** Returns a function that rewrites an expression over the window at or below `node`, if only deterministic
    * projections lie between the two.
    */
  private def definitionsSinceWindow(node: Node): Option[Expression => Expression] = {
    def inlining(columns: Seq[NamedExpression]): Expression => Expression = replaceAlias(_, getAliasMap(columns))
    node.plan match {
      case _: WindowExec                                                       => Some(inlining(windows(node).results))
      case project: ProjectExec if project.projectList.forall(_.deterministic) =>
        definitionsSinceWindow(node.input).map(inlining(project.projectList).andThen(_))
      case _ => None
    }
  }

  /** Returns the limit that a filter such as `rank <= 2000` sets, if the filter is right above a window that only
    * ranks.
    */
  private def top(node: Node): Option[protocol.RankLimit] = {
    val calls = windows(node).calls
    val onlyRanks = calls.map(_._1.windowFunction).forall {
      case _: RowNumber | _: Rank | _: DenseRank => true
      case _                                     => false
    }
    val parent = nodes.find(_.inputs.contains(node)).map(_.plan).orElse(region.above.headOption)
    val filter = parent.collect { case filter: FilterExec if onlyRanks && filter.condition.deterministic => filter }
    val bounds = filter.toSeq.flatMap(above => splitConjunctivePredicates(above.condition)).flatMap(Lineage.upperBound)
    val tops = bounds.map { case (rank, most) =>
      protocol.RankLimit(calls.indexWhere(_._2.exprId == rank.exprId), most.max(0).toLong)
    }
    tops.filter(_.call >= 0).sortBy(_.rows).headOption
  }
}

object Description {

  /** Returns the alternatives in a `PartitioningCollection`, which describe one partitioning under each name that its
    * key has.
    */
  def alternatives(partitioning: Partitioning): Seq[Partitioning] = partitioning match {
    case all: PartitioningCollection => all.partitionings.flatMap(alternatives)
    case single                      => Seq(single)
  }
}
