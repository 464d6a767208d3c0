package unskew.spark.region

import java.util.Locale

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SortExec, SparkPlan, SQLExecution, TakeOrderedAndProjectExec}
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec
import org.apache.spark.sql.execution.command.DataWritingCommandExec
import org.apache.spark.sql.execution.datasources.V1WriteCommand
import org.apache.spark.sql.execution.datasources.v2.{V2ExistingTableWriteExec, V2TableWriteExec}
import org.apache.spark.sql.execution.exchange.Exchange
import org.apache.spark.sql.execution.python.ArrowEvalPythonExec
import org.apache.spark.sql.sources.DataSourceRegister
import org.apache.spark.sql.unskew.Internals
import unskew.spark.protocol.{FileWrite, Reader}

/** Describes the readers of a region's rows, up to the first one after which nothing can tell which task a row was in.
  * Rust has the list of the readers that do not care.
  */
object Readers {
  private val Adaptive = classOf[AdaptiveSparkPlanExec].getName

  /** The classes that only pass a call on to a plan. */
  private val Plumbing = Seq(
    Adaptive,
    "org.apache.spark.rdd.RDDOperationScope",
    "org.apache.spark.sql.execution.SparkPlan",
    "org.apache.spark.util.",
    "scala."
  )

  /** Returns the readers of a region's rows, with the nearest reader first.
    *
    * @param key
    *   the key of the region's shuffles
    */
  def of(region: Region, key: Seq[Expression]): Seq[Reader] = {
    val (passing, others) = region.above.span(!isLast(_))
    val nodes = passing ++ others.take(1)
    val parents = nodes.map(Some(_)) ++ Seq(None).filter(_ => others.isEmpty)
    (region.top :: passing).zip(parents).flatMap { case (rows, parent) =>
      val dropped = Some(Reader.DroppedRepartition).filter(_ => DroppedOperators.isRepartitioned(rows, parent))
      dropped.toSeq :+ parent.fold(caller)(reader(_, key))
    }
  }

  /** Whether a node hides the tasks and the order of its input from everything after it. */
  private def isLast(node: SparkPlan): Boolean = node match {
    case _: Exchange | _: DataWritingCommandExec | _: TakeOrderedAndProjectExec => true
    case _                                                                      => false
  }

  private def reader(node: SparkPlan, key: Seq[Expression]): Reader = node match {
    case DataWritingCommandExec(write: V1WriteCommand, _) =>
      val format = write.fileFormat match {
        case registered: DataSourceRegister => registered.shortName()
        case other                          => other.getClass.getSimpleName
      }
      val columns = key.flatMap(_.references)
      val hasFolderPerKey =
        columns.nonEmpty && columns.forall(column =>
          write.partitionColumns.exists(folder => node.conf.resolver(folder.name, column.name))
        )
      Reader.FileWrite(FileWrite(format.toLowerCase(Locale.ROOT), write.bucketSpec.nonEmpty, hasFolderPerKey))
    case python: ArrowEvalPythonExec if Internals.takesIterator(python.evalType) => Reader.IteratorFunction
    case sort: SortExec if sort.outputPartitioning.numPartitions == 1            => Reader.SortOfOnlyPartition
    case sort: SortExec if DroppedOperators.isUsersSort(sort)                    => Reader.LocalSort
    case _                                                                       =>
      val expressions =
        node.expressions.flatMap(part => if (part.isInstanceOf[Partitioning]) part.children else Seq(part))
      Reader.Node(node.nodeName, Lineage.uses(expressions).functions)
  }

  /** Finds the caller that asked for the query's last stage. A plan does not show the caller, as `collect`,
    * `checkpoint` and `rdd` all run the same plan. But AQE plans each stage on the thread that asked, so the caller is
    * on the stack.
    */
  private def caller: Reader = {
    def isIn(method: String)(frame: StackTraceElement) = frame.getClassName == Adaptive && frame.getMethodName == method
    val frames = Thread.currentThread.getStackTrace.toSeq.dropWhile(!isIn("withFinalPlanUpdate")(_))
    val (plumbing, callers) = frames.span(frame => Plumbing.exists(frame.getClassName.startsWith))
    if (plumbing.exists(isIn("executeCollect"))) Reader.Collect
    else {
      val (name, method) = callers.headOption.fold(("", ""))(frame => (frame.getClassName, frame.getMethodName))
      val write = if (name == classOf[V2TableWriteExec].getName) runningWrite else None
      write.getOrElse(Reader.Caller(name.stripSuffix("$"), method))
    }
  }

  /** Returns the connector's write that the running query makes, if any. Such a write lies above the plan that AQE
    * shows to a rule.
    */
  private def runningWrite: Option[Reader] =
    Option(SparkSession.active.sparkContext.getLocalProperty(SQLExecution.EXECUTION_ID_KEY))
      .flatMap(id => Option(SQLExecution.getQueryExecution(id.toLong)))
      .map(_.executedPlan)
      .collect { case command: V2ExistingTableWriteExec => Reader.ConnectorWrite(command.write.getClass.getName) }
}
