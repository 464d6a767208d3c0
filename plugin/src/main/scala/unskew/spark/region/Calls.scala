package unskew.spark.region

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Final}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.aggregate.{BaseAggregateExec, ObjectHashAggregateExec}
import org.apache.spark.sql.execution.window.WindowExecBase
import unskew.spark.exec.Unpack

/** A window's calls, each with a column for its result. */
final class WindowCalls(val window: WindowExecBase) {

  /** Spark's optimiser may have put a function inside another expression. */
  val calls: Seq[(WindowExpression, Attribute)] = window.windowExpression.flatMap {
    case alias @ Alias(call: WindowExpression, _) => Seq(call -> alias.toAttribute)
    case other => other.collect { case call: WindowExpression => call -> Alias(call, "result")().toAttribute }
  }

  /** The window's own columns, from those of `calls`. */
  def results: Seq[NamedExpression] = window.windowExpression.map {
    case alias @ Alias(_: WindowExpression, _) => alias.toAttribute
    case other                                 =>
      val replaced = other.transform { case call: WindowExpression => calls.find(_._1 eq call).get._2 }
      replaced.asInstanceOf[NamedExpression]
  }
}

/** `value` is the column for the call's first argument, once that is taken out of the partial results again. */
final case class AggregateCall(call: AggregateExpression, result: Attribute, value: Option[Attribute]) {
  def isUnpacked: Boolean = Unpack.knows(call.aggregateFunction)
}

final class AggregateCalls(val aggregate: BaseAggregateExec) {
  val keys: Seq[Attribute] = aggregate.groupingExpressions.map(_.toAttribute)

  val calls: Seq[AggregateCall] = AggregateCalls.withResults(aggregate).map { case (call, result) =>
    val argument = call.aggregateFunction.children.headOption
    AggregateCall(call, result, argument.map(first => AttributeReference("value", first.dataType)()))
  }

  /** Whether it only merges the partial results in a shuffle, and some of those hold their values. */
  def canUnpack: Boolean =
    aggregate.isInstanceOf[ObjectHashAggregateExec] && aggregate.child.isInstanceOf[ShuffleQueryStageExec] &&
      calls.forall(_.call.mode == Final) && calls.exists(_.isUnpacked)
}

object AggregateCalls {

  /** Spark writes a `DISTINCT` call anew for an aggregate's last step, whose result keeps the first call's column. */
  def withResults(aggregate: BaseAggregateExec): Seq[(AggregateExpression, Attribute)] = {
    val calls = aggregate.aggregateExpressions
    calls.zip(if (calls.forall(_.mode == Final)) aggregate.aggregateAttributes else calls.map(_.resultAttribute))
  }
}
