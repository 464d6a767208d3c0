package org.apache.spark.sql.unskew.region

import java.util.Locale

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateFunction, Sum}
import org.apache.spark.sql.catalyst.plans.logical.{Sort, V2WriteCommand}
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.command.DataWritingCommandExec
import org.apache.spark.sql.execution.python.MapInBatchExec
import org.apache.spark.sql.execution.window.WindowExecBase
import org.apache.spark.sql.unskew.Facts

/** What runs in a region's tasks, and could tell that the rows were in other tasks or in another order. */
object Observers {
  private val TakesRowsInOrder = Set("First", "Last", "CollectList", "ListAgg")

  def of(region: Region): Seq[Facts] = (region.top.collect { case node => node } ++ region.above).flatMap { node =>
    val placed = ofPlacement(node).map(name => Map("kind" -> "placement", "name" -> name))
    val ordered =
      ofOrder(node).filter(_ => followsSort(node, region)).map(name => Map("kind" -> "order", "name" -> name))
    placed ++ ordered ++ Some(node).collect {
      case _: LimitExec    => Map("kind" -> "limit")
      case _: CoalesceExec => Map("kind" -> "coalesce")
    }
  }

  /** Whether the rows go on to a shuffle or a write, and no code of the user's sees a whole task of them first. */
  def endsInSpark(region: Region, execution: Option[QueryExecution]): Boolean = {
    // Such a write lies above the adaptive plan.
    val isWrittenByV2 = execution.map(_.optimizedPlan).exists {
      case write: V2WriteCommand => write.query.outputSet == region.trial.logical.outputSet
      case _                     => false
    }
    val isWritten = isWrittenByV2 || region.above.exists(_.isInstanceOf[DataWritingCommandExec])
    (region.endsInExchange || isWritten) && !region.above.exists(seesWholeTasks)
  }

  private def seesWholeTasks(node: SparkPlan): Boolean = node match {
    case _: MapPartitionsExec | _: MapInBatchExec | _: BaseScriptTransformationExec => true
    case _                                                                          => false
  }

  /** `uuid()` has no value that a job could expect again. */
  private def ofPlacement(node: SparkPlan): Option[String] = node match {
    case _: SampleExec => Some("a sample")
    case _             =>
      parts(node).filterNot(_.isInstanceOf[Uuid]).collectFirst {
        case call @ (_: ExpressionWithRandomSeed | _: MonotonicallyIncreasingID | _: SparkPartitionID) =>
          s"${call.prettyName.toLowerCase(Locale.ROOT)}()"
      }
  }

  private def ofOrder(node: SparkPlan): Option[String] = node match {
    case window: WindowExecBase if window.orderSpec.nonEmpty => None
    case _: BaseAggregateExec | _: WindowExecBase            =>
      parts(node).collectFirst { case call: AggregateFunction if mayDependOnOrder(call) => s"${call.prettyName}()" }
    case _ => Some(node.nodeName).filter(_ => seesWholeTasks(node))
  }

  private def mayDependOnOrder(function: AggregateFunction): Boolean =
    function.getClass.getPackage != classOf[Sum].getPackage || TakesRowsInOrder(function.getClass.getSimpleName)

  private def followsSort(node: SparkPlan, region: Region): Boolean = {
    val below = if (region.above.exists(_ eq node)) Seq(region.top) else node.children
    below.exists(_.exists {
      case window: WindowExecBase => window.orderSpec.nonEmpty
      case sort: SortExec         => !sort.global && sort.logicalLink.exists(_.isInstanceOf[Sort])
      case _                      => false
    })
  }

  private def parts(node: SparkPlan): Seq[Expression] = node.expressions.flatMap(_.collect { case part => part })
}
