package unskew.spark.cut

import org.apache.spark.sql.catalyst.expressions.{Attribute, BindReferences, Expression}
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.{GenerateExec, ProjectExec, SparkPlan}
import org.apache.spark.sql.execution.aggregate.ObjectHashAggregateExec
import unskew.spark.exec.Unpack
import unskew.spark.region.{AggregateCall, AggregateCalls}

/** Reads the partial results in an aggregate's shuffle, whose rows hold the keys and then each call's buffers. */
final class Partials(described: AggregateCalls) {
  private val columns = described.aggregate.child.output
  private val keys = columns.take(described.keys.size)

  private val buffers: Map[AggregateCall, Seq[Attribute]] = {
    val starts = described.calls.scanLeft(keys.size)(_ + _.call.aggregateFunction.inputAggBufferAttributes.size)
    described.calls.indices.map(at => described.calls(at) -> columns.slice(starts(at), starts(at + 1))).toMap
  }

  private val (heavy, light) = described.calls.partition(_.isUnpacked)

  def boundKey: Seq[Expression] = BindReferences.bindReferences[Expression](keys, columns)

  /** Returns a bound `Unpack` for each call whose partial results hold the call's input values. */
  def boundUnpacks: Seq[Unpack] = heavy.map(call => BindReferences.bindReference(unpack(call), columns))

  /** Returns a plan that unpacks one call's partial results into rows of the keys, a value, and the value's count in
    * `times`.
    */
  def unpacked(call: Int, times: Attribute, rows: SparkPlan): SparkPlan =
    GenerateExec(unpack(described.calls(call)), keys, outer = false, Seq(described.calls(call).value.get, times), rows)

  /** Returns a plan for the keys and the results of the calls that are not unpacked. The plan skips the large buffers
    * without decoding them.
    */
  def finished(wholePartitions: SparkPlan): SparkPlan = {
    val aggregate = described.aggregate
      .asInstanceOf[ObjectHashAggregateExec]
      .copy(
        aggregateExpressions = light.map(_.call),
        aggregateAttributes = light.map(_.result),
        resultExpressions = described.keys ++ light.map(_.result),
        child = ProjectExec(keys ++ light.flatMap(buffers), wholePartitions)
      )
    aggregate.setTagValue(Partials.SkipsValues, ())
    aggregate
  }

  private def unpack(call: AggregateCall): Unpack = Unpack(call.call.aggregateFunction, buffers(call).head)
}

object Partials {

  /** The tag of an aggregate that reads a skewed partition whole, but skips the values that make the partition large.
    */
  val SkipsValues: TreeNodeTag[Unit] = TreeNodeTag("unskew.skipsValues")
}
