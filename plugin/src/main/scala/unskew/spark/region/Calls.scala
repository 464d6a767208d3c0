package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Final}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.aggregate.{BaseAggregateExec, ObjectHashAggregateExec}
import org.apache.spark.sql.execution.window.WindowExecBase
import unskew.spark.exec.Unpack

/** A window's calls, each with a column for its result. */
final class WindowCalls(val window: WindowExecBase) {

  /** The window's calls with their result columns. A call gets a new column if Spark's optimiser has put it inside
    * another expression.
    */
  val calls: Seq[(WindowExpression, Attribute)] = window.windowExpression.flatMap {
    case alias @ Alias(call: WindowExpression, _) => Seq(call -> alias.toAttribute)
    case other => other.collect { case call: WindowExpression => call -> Alias(call, "result")().toAttribute }
  }

  /** Returns the columns that the window adds, computed from the result columns in `calls`. */
  def results: Seq[NamedExpression] = window.windowExpression.map {
    case alias @ Alias(_: WindowExpression, _) => alias.toAttribute
    case other                                 =>
      val replaced = other.transform { case call: WindowExpression => calls.find(_._1 eq call).get._2 }
      replaced.asInstanceOf[NamedExpression]
  }
}

/** One call of an aggregate. `value` is the column for the call's first argument, once that argument is unpacked from
  * the partial results.
  */
final case class AggregateCall(call: AggregateExpression, result: Attribute, value: Option[Attribute]) {
  def isUnpacked: Boolean = Unpack.knows(call.aggregateFunction)
}

final class AggregateCalls(val aggregate: BaseAggregateExec) {
  val keys: Seq[Attribute] = aggregate.groupingExpressions.map(_.toAttribute)

  val calls: Seq[AggregateCall] = AggregateCalls.withResults(aggregate).map { case (call, result) =>
    val argument = call.aggregateFunction.children.headOption
    AggregateCall(call, result, argument.map(first => AttributeReference("value", first.dataType)()))
  }

  /** Whether the aggregate only merges the partial results in a shuffle, and some of those results hold their input
    * values.
    */
  def canUnpack: Boolean =
    aggregate.isInstanceOf[ObjectHashAggregateExec] && aggregate.child.isInstanceOf[ShuffleQueryStageExec] &&
      calls.forall(_.call.mode == Final) && calls.exists(_.isUnpacked)
}

object AggregateCalls {

  /** Pairs each of an aggregate's calls with its result column. Spark rewrites a `DISTINCT` call for an aggregate's
    * last step, but the result keeps the original call's column.
    */
  def withResults(aggregate: BaseAggregateExec): Seq[(AggregateExpression, Attribute)] = {
    val calls = aggregate.aggregateExpressions
    calls.zip(if (calls.forall(_.mode == Final)) aggregate.aggregateAttributes else calls.map(_.resultAttribute))
  }
}
