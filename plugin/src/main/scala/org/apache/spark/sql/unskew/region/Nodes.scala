package org.apache.spark.sql.unskew.region

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions.{
  Alias,
  Attribute,
  AttributeReference,
  NamedExpression,
  WindowExpression
}
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Final}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.{CollectMetricsExec, FilterExec, ProjectExec, SortExec, SparkPlan}
import org.apache.spark.sql.execution.adaptive.{BroadcastQueryStageExec, LogicalQueryStage, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.aggregate.{BaseAggregateExec, ObjectHashAggregateExec}
import org.apache.spark.sql.execution.command.DataWritingCommandExec
import org.apache.spark.sql.execution.datasources.{V1WriteCommand, WriteFilesExec}
import org.apache.spark.sql.execution.joins.{BaseJoinExec, ShuffledJoin}
import org.apache.spark.sql.execution.window.{WindowExecBase, WindowGroupLimitExec}
import org.apache.spark.sql.unskew.cut.Unpack

/** One operator of a region. */
sealed trait Node {
  def logical: LogicalPlan
  def inputs: Seq[Node]
}

sealed trait ShuffleNode extends Node {
  def shuffle: FinishedShuffle
  override def inputs: Seq[Node] = Nil
}

final class ReadNode(val logical: LogicalPlan, val shuffle: FinishedShuffle) extends ShuffleNode

/** A shuffle, and above it the second half of the operator that wrote it. */
final class PartialsNode(val logical: LogicalQueryStage, val shuffle: FinishedShuffle) extends ShuffleNode {
  val aggregate: Option[BaseAggregateExec] = logical.physicalPlan.collectFirst { case own: BaseAggregateExec => own }

  /** Set where it only merges the partial results that the shuffle holds. */
  val merge: Option[ObjectHashAggregateExec] = Some(logical.physicalPlan).collect {
    case own: ObjectHashAggregateExec
        if (own.child eq shuffle.stage) && own.aggregateExpressions.forall(_.mode == Final) =>
      own
  }

  val keys: Seq[Attribute] = aggregate.toSeq.flatMap(_.groupingExpressions).map(_.toAttribute)

  def canUnpack: Boolean = merge.nonEmpty && calls.exists(own => Unpack.knows(own.call.aggregateFunction))

  val calls: Seq[PartialCall] = aggregate.toSeq.flatMap { own =>
    own.aggregateExpressions.zip(own.aggregateAttributes).map { case (call, result) =>
      val value = call.aggregateFunction.children.headOption.map(own => AttributeReference("value", own.dataType)())
      PartialCall(call, result, value)
    }
  }
}

/** `value` is the column for its first argument, once that is taken out of the partial results again. */
final case class PartialCall(call: AggregateExpression, result: Attribute, value: Option[Attribute])

/** It takes each row of `input` alone. A broadcast join is one. */
final class StepNode(val logical: LogicalPlan, val input: Node) extends Node {
  override def inputs: Seq[Node] = Seq(input)
}

final class JoinNode(val logical: Join, val physical: ShuffledJoin, val inputs: Seq[Node]) extends Node {

  /** The target of a `MERGE`, which finds a row with two matches only if both are in one task. */
  def pinnedSide: Option[String] =
    Seq("left" -> logical.hint.leftHint, "right" -> logical.hint.rightHint).collectFirst {
      case (side, Some(hint)) if hint.strategy.contains(NO_BROADCAST_AND_REPLICATION) => side
    }
}

final class WindowNode(val logical: Window, val physical: WindowExecBase, val input: Node) extends Node {
  override def inputs: Seq[Node] = Seq(input)

  /** Spark's optimiser may have put a function inside another expression. */
  val calls: Seq[(WindowExpression, Attribute)] = logical.windowExpressions.flatMap {
    case alias @ Alias(call: WindowExpression, _) => Seq(call -> alias.toAttribute)
    case other => other.collect { case call: WindowExpression => call -> Alias(call, "result")().toAttribute }
  }

  /** Its results, from the columns of `calls`. */
  def results: Seq[NamedExpression] = logical.windowExpressions.map {
    case alias @ Alias(_: WindowExpression, _) => alias.toAttribute
    case other                                 =>
      val replaced = other.transform { case call: WindowExpression => calls.find(_._1 eq call).get._2 }
      replaced.asInstanceOf[NamedExpression]
  }
}

final class AggregateNode(val logical: Aggregate, val input: Node) extends Node {
  override def inputs: Seq[Node] = Seq(input)
}

final class SortNode(val logical: Sort, val input: ReadNode) extends Node {
  override def inputs: Seq[Node] = Seq(input)
}

/** The write itself lies above the region, so this only stands for the rows that it gets. */
final class WriteNode(val input: ReadNode) extends Node {
  override def logical: LogicalPlan = input.logical
  override def inputs: Seq[Node] = Seq(input)
}

final class OtherNode(val logical: LogicalPlan, val inputs: Seq[Node]) extends Node

object Nodes {

  /** Each comes after its inputs. */
  def of(region: Region): Seq[Node] = {
    val top = node(region.logicalTop, region) match {
      case read: ReadNode if feedsPartitionedWrite(read, region) => new WriteNode(read)
      case other                                                 => other
    }
    val all = mutable.ArrayBuffer.empty[Node]
    def add(own: Node): Unit = {
      own.inputs.foreach(add)
      all += own
    }
    add(top)
    all.toVector
  }

  private def node(plan: LogicalPlan, region: Region): Node = {
    def child(at: Int) = node(plan.children(at), region)
    def other = new OtherNode(plan, plan.children.map(node(_, region)))
    plan match {
      case stage: LogicalQueryStage => leaf(stage)
      case join: Join               =>
        region.physical[BaseJoinExec](join) match {
          case Some(shuffled: ShuffledJoin)        => new JoinNode(join, shuffled, Seq(child(0), child(1)))
          case Some(own) if isBroadcast(own.right) => new StepNode(join, child(0))
          case Some(own) if isBroadcast(own.left)  => new StepNode(join, child(1))
          case _                                   => other
        }
      case window: Window =>
        region.physical[WindowExecBase](window).fold[Node](other)(new WindowNode(window, _, child(0)))
      case aggregate: Aggregate      => new AggregateNode(aggregate, child(0))
      case sort: Sort if sort.global =>
        child(0) match {
          case read: ReadNode if (sort eq region.logicalTop) && !read.shuffle.isByUser => new SortNode(sort, read)
          // After a window over all rows there is one partition, and so no other branch to keep in order.
          case input if region.top.outputPartitioning.numPartitions == 1 => new StepNode(sort, input)
          case _                                                         => other
        }
      case _: Project | _: Filter | _: Generate | _: Sort | _: WindowGroupLimit | _: BaseEvalPython =>
        new StepNode(plan, child(0))
      case _ => other
    }
  }

  private def isBroadcast(side: SparkPlan): Boolean =
    side.isInstanceOf[BroadcastQueryStageExec]

  private def leaf(stage: LogicalQueryStage): Node = {
    val shuffles = stage.physicalPlan.collect { case own: ShuffleQueryStageExec => own }.flatMap(FinishedShuffle.of)
    val isSecondHalf = !stage.physicalPlan.exists {
      case _: ShuffleQueryStageExec | _: BaseAggregateExec | _: SortExec | _: WindowGroupLimitExec => false
      case _                                                                                       => true
    }
    shuffles match {
      case Seq(only) if only.stage eq stage.physicalPlan => new ReadNode(stage, only)
      case Seq(only) if isSecondHalf                     => new PartialsNode(stage, only)
      case _ => new OtherNode(stage.logicalPlan, shuffles.map(new ReadNode(stage, _)))
    }
  }

  /** One that makes a folder of each key, and so still may if the key is in several tasks. */
  private def feedsPartitionedWrite(read: ReadNode, region: Region): Boolean = {
    val key = read.shuffle.key.flatMap(_.references)
    val writer = region.above.find {
      case _: ProjectExec | _: FilterExec | _: SortExec | _: CollectMetricsExec | _: WriteFilesExec => false
      case _                                                                                        => true
    }
    read.shuffle.isByUser && key.nonEmpty && writer.exists {
      case DataWritingCommandExec(write: V1WriteCommand, _) =>
        val resolver = region.top.conf.resolver
        write.bucketSpec.isEmpty && key.forall(own => write.partitionColumns.exists(it => resolver(it.name, own.name)))
      case _ => false
    }
  }
}
