package org.apache.spark.sql.unskew.cut

import scala.collection.mutable

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.{Generate, LogicalPlan}
import org.apache.spark.sql.execution.{ProjectExec, SparkPlan}
import org.apache.spark.sql.types.LongType
import org.apache.spark.sql.unskew.Facts
import org.apache.spark.sql.unskew.region.{PartialCall, PartialsNode}

/** Reads the partial results in an aggregate's shuffle, whose rows hold the keys and then each call's buffers. */
final class Partials(node: PartialsNode) {
  import Partials._

  private val columns = node.shuffle.stage.output
  private val keys = columns.take(node.keys.size)

  private val buffers: Map[PartialCall, Seq[Attribute]] = {
    val starts = node.calls.scanLeft(keys.size)(_ + _.call.aggregateFunction.inputAggBufferAttributes.size)
    node.calls.indices.map(at => node.calls(at) -> columns.slice(starts(at), starts(at + 1))).toMap
  }

  private val (heavy, light) = node.calls.partition(own => Unpack.knows(own.call.aggregateFunction))

  /** The keys, the call's value, and `times`. */
  def unpacked(call: PartialCall, times: Attribute, rows: SparkPlan): LogicalPlan = {
    val unpack = Unpack(call.call.aggregateFunction, buffers(call).head)
    Generate(unpack, columns.indices.drop(keys.size), outer = false, None, Seq(call.value.get, times), Planned(rows))
  }

  /** The keys and the results of the other calls. It passes over the large buffers without decoding them. */
  def finished(wholePartitions: SparkPlan): LogicalPlan = Planned(
    node.merge.get.copy(
      aggregateExpressions = light.map(_.call),
      aggregateAttributes = light.map(_.result),
      resultExpressions = node.keys ++ light.map(_.result),
      child = ProjectExec(keys ++ light.flatMap(buffers), wholePartitions)
    )
  )

  /** Runs a job over a few map tasks' blocks, one in each task. Each returns only its smallest hashes of the values. */
  def repeats(blocks: SliceExec, shareRead: Double): Facts = {
    val key = BindReferences.bindReference[Expression](new XxHash64(Literal(0) +: keys), columns)
    val unpacks = heavy.map(own =>
      Unpack(own.call.aggregateFunction, BindReferences.bindReference[Expression](buffers(own).head, columns))
    )
    val ofTasks = blocks.rows.mapPartitions(rows => Iterator(smallestHashes(rows, key, unpacks))).collect()
    val ofCalls = heavy.indices.map { call =>
      val complete = ofTasks.map(_(call)).filter(_.length == HashesPerTask).map(_.last).foldLeft(Long.MaxValue)(_ min _)
      val times = ofTasks.flatMap(_(call)).filter(_ <= complete).groupBy(identity).values.map(_.length).toSeq
      Map("values" -> times.sum, "distinct" -> times.size, "seen_once" -> times.count(_ == 1))
    }
    ofCalls.maxBy(own => own("distinct").toDouble / own("values").max(1)) ++ Map[String, Any]("share_read" -> shareRead)
  }
}

object Partials {
  private val HashesPerTask = 2048

  /** The column that `cure/aggregate.rs` names so. */
  def timesSeen(): Attribute = AttributeReference("times_seen", LongType, nullable = false)()

  private def smallestHashes(rows: Iterator[InternalRow], key: Expression, unpacks: Seq[Unpack]): Seq[Array[Long]] = {
    val smallest = unpacks.map(_ => mutable.PriorityQueue.empty[Long])
    val hashes = unpacks.map(own => new XxHash64(Seq(BoundReference(0, own.valueType, nullable = true))))
    for (row <- rows; call <- unpacks.indices) {
      val ofKey = key.eval(row).asInstanceOf[Long]
      for (value <- unpacks(call).eval(row)) {
        val hash = hashes(call).eval(value).asInstanceOf[Long] ^ ofKey
        if (smallest(call).size < HashesPerTask || hash < smallest(call).head) smallest(call) += hash
        if (smallest(call).size > HashesPerTask) smallest(call).dequeue()
      }
    }
    smallest.map(_.toArray.sorted)
  }
}
