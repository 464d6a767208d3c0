package unskew.spark.cut

import scala.collection.mutable

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.execution.{ProjectExec, SparkPlan}
import unskew.spark.exec.Unpack
import unskew.spark.protocol.{Evidence, OrderSample, Probe, Repeats}
import unskew.spark.region.Description
import unskew.spark.sample.{KeySampleExec, SampledValues, ShuffleSample, WindowColumns}

/** Runs the short jobs, called probes, that a decision asks for. A probe's findings affect only a cure's speed. */
final class Probes(description: Description, spark: SparkSession) {
  import Probes._

  private val builder = new Builder(description, spark)

  def run(probe: Probe, known: Evidence): Evidence = probe match {
    case Probe.Order(node, rows) => known.copy(orderSamples = known.orderSamples :+ order(node, builder.build(rows)))
    case Probe.Repeats(node, rows, shareRead) =>
      known.copy(repeats = known.repeats :+ repeats(node, builder.build(rows), shareRead))
  }

  private def order(node: Int, rows: SparkPlan): OrderSample = {
    val window = description.windows(description.nodes(node)).window
    val (order, key) =
      (window.orderSpec.map(_.child).map(Alias(_, "order")()), window.partitionSpec.map(Alias(_, "key")()))
    val sample = new ShuffleSample()
    val sampling =
      KeySampleExec(key.map(_.toAttribute), WindowColumns(order.indices, Nil), ProjectExec(order ++ key, rows))(sample)
    Builder.prepared(sampling).execute().count()
    OrderSample(node, order.size, SampledValues.orders(sample.summary.keys, order.indices.zip(order.map(_.dataType))))
  }

  /** Counts how often an aggregate's values repeat. Each task returns only its smallest hashes of the values, as plain
    * numbers, which Kryo always accepts.
    */
  private def repeats(node: Int, rows: SparkPlan, shareRead: Double): Repeats = {
    val partials = builder.partials(node)
    val (key, unpacks) = (new XxHash64(Literal(0) +: partials.boundKey), partials.boundUnpacks)
    val ofCalls = unpacks.map { unpack =>
      val ofTasks = spark.sparkContext.runJob(
        rows.execute(),
        (blocks: Iterator[InternalRow]) => smallestHashes(blocks, key, unpack)
      )
      val complete = ofTasks.filter(_.length == HashesPerTask).map(_.last).foldLeft(Long.MaxValue)(_ min _)
      val times = ofTasks.flatten.filter(_ <= complete).groupBy(identity).values.map(_.length.toLong).toSeq
      Repeats(node, shareRead, values = times.sum, distinct = times.size.toLong, seenOnce = times.count(_ == 1).toLong)
    }
    ofCalls.maxBy(call => call.distinct.toDouble / call.values.max(1))
  }
}

object Probes {
  private val HashesPerTask = 2048

  private def smallestHashes(rows: Iterator[InternalRow], key: Expression, unpack: Unpack): Array[Long] = {
    val smallest = mutable.PriorityQueue.empty[Long]
    val hashOf = new XxHash64(Seq(BoundReference(0, unpack.valueType, nullable = true)))
    for (row <- rows) {
      val ofKey = key.eval(row).asInstanceOf[Long]
      for (value <- unpack.eval(row)) {
        val hash = hashOf.eval(value).asInstanceOf[Long] ^ ofKey
        if (smallest.size < HashesPerTask || hash < smallest.head) smallest += hash
        if (smallest.size > HashesPerTask) smallest.dequeue()
      }
    }
    smallest.toArray.sorted
  }
}
