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

  def of(region: Region, execution: Option[QueryExecution]): Seq[Facts] = {
    def named(kind: String)(name: String) = Map("kind" -> kind, "name" -> name)
    val ofNodes = (region.top.collect { case node => node } ++ region.above).flatMap { node =>
      val others = Some(node).collect {
        case _: LimitExec    => Map("kind" -> "limit")
        case _: CoalesceExec => Map("kind" -> "coalesce")
      }
      ofPlacement(node).map(named("placement")) ++ ofOrder(node, region).map(named("order")) ++ others
    }
    ofNodes ++ Some("the job's own RDD").filter(_ => endsInRdd(region, execution)).map(named("order"))
  }

  /** After a window. No job can count on where a join leaves its rows, as AQE moves those too. */
  private def endsInRdd(region: Region, execution: Option[QueryExecution]): Boolean = {
    val isRdd = execution.isEmpty || region.above.lastOption.exists(_.isInstanceOf[DeserializeToObjectExec])
    isRdd && !region.endsInExchange && region.top.exists(_.isInstanceOf[WindowExecBase])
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

  private def ofOrder(node: SparkPlan, region: Region): Option[String] = {
    val below = if (region.above.exists(_ eq node)) Seq(region.top) else node.children
    val followsUsersSort = below.exists(_.exists(isUsersSort))
    val followsSort = followsUsersSort || below.exists(_.exists(isOrderedWindow))
    node match {
      // That sort may be there to break the window's ties.
      case _ if isOrderedWindow(node) => Some("a window").filter(_ => followsUsersSort)
      // Within the only partition, it sorts all rows.
      case _ if isUsersSort(node) =>
        Some("a sort within partitions").filter(_ => node.outputPartitioning.numPartitions == 1)
      case _: BaseAggregateExec | _: WindowExecBase if followsSort =>
        parts(node).collectFirst { case call: AggregateFunction if mayDependOnOrder(call) => s"${call.prettyName}()" }
      case _ => Some(node.nodeName).filter(_ => followsSort && seesWholeTasks(node))
    }
  }

  private def mayDependOnOrder(function: AggregateFunction): Boolean =
    function.getClass.getPackage != classOf[Sum].getPackage || TakesRowsInOrder(function.getClass.getSimpleName)

  private def isOrderedWindow(node: SparkPlan): Boolean = node match {
    case window: WindowExecBase => window.orderSpec.nonEmpty
    case _                      => false
  }

  private def isUsersSort(node: SparkPlan): Boolean = node match {
    case sort: SortExec => !sort.global && sort.logicalLink.exists(_.isInstanceOf[Sort])
    case _              => false
  }

  private def parts(node: SparkPlan): Seq[Expression] = node.expressions.flatMap(_.collect { case part => part })
}
