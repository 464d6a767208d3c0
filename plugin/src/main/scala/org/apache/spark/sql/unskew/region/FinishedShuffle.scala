package org.apache.spark.sql.unskew.region

import java.nio.charset.StandardCharsets.UTF_8
import java.util.Locale

import org.apache.spark.{MapOutputTrackerMaster, SparkEnv}
import org.apache.spark.rdd.DeterministicLevel
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, RangePartitioning}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.exchange._
import org.apache.spark.sql.execution.metric.SQLShuffleWriteMetricsReporter.SHUFFLE_RECORDS_WRITTEN
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types._
import org.apache.spark.sql.unskew.{Facts, Settings}
import org.apache.spark.sql.unskew.sample.{KeyTally, MarkShuffles, SampleExec}
import org.apache.spark.unsafe.types.UTF8String

/** A shuffle that has run, with its sample. */
final class FinishedShuffle private (
    val stage: ShuffleQueryStageExec,
    exchange: ShuffleExchangeExec,
    node: SampleExec
) {
  import FinishedShuffle._

  private val summary = node.sample.summary
  private val keyTypes = node.key.map(_.dataType)
  private lazy val userKey = KeyPart.all(node.key, node.child)
  private val id = exchange.shuffleDependency.shuffleId

  def key: Seq[Expression] = MarkShuffles.keyOf(stage.outputPartitioning).get
  def partitionBytes: Array[Long] = stage.mapStats.get.bytesByPartitionId
  private def isByRange: Boolean = exchange.outputPartitioning.isInstanceOf[RangePartitioning]
  def isByUser: Boolean = exchange.shuffleOrigin != ENSURE_REQUIREMENTS

  /** The compressed bytes that each map task wrote to a partition. Zero for one that is lost just now. */
  def blocks(partition: Int): Seq[Long] = {
    val tracker = SparkEnv.get.mapOutputTracker.asInstanceOf[MapOutputTrackerMaster]
    tracker.shuffleStatuses(id).withMapStatuses(_.map(Option(_).fold(0L)(_.getSizeForBlock(partition))).toVector)
  }

  /** As `shuffle.rs` takes them. */
  lazy val facts: Facts = Map(
    "id" -> id,
    "rows_metric" -> exchange.metrics(SHUFFLE_RECORDS_WRITTEN).id,
    "origin" -> (exchange.shuffleOrigin match {
      case ENSURE_REQUIREMENTS         => "required"
      case REPARTITION_BY_COL          => "repartition"
      case REBALANCE_PARTITIONS_BY_COL => "rebalance"
      case _                           => "repartition_by_number"
    }),
    "key_names" -> userKey.map(_.name),
    "partition_bytes" -> partitionBytes,
    "is_by_range" -> isByRange,
    "rows" -> summary.rows,
    "bytes" -> summary.bytes,
    "largest_row_bytes" -> summary.largestRowBytes,
    "rows_per_hit" -> summary.rowsPerHit,
    "pairs" -> summary.pairs,
    "keys" -> placedKeys.map { case (key, partition) => keyFacts(key, partition) },
    "is_indeterminate" -> (exchange.shuffleDependency.rdd.outputDeterministicLevel == DeterministicLevel.INDETERMINATE)
  )

  /** The leading sort keys that were sampled, in an even draw of these partitions' rows. Empty if many were too long to
    * keep.
    */
  def orderSample(order: Seq[Expression], partitions: Set[Int]): Seq[Seq[Option[String]]] = {
    val sampled = node.orderColumns.map(stage.output)
    val positions = order.map(key => sampled.indexWhere(_.semanticEquals(key))).takeWhile(_ >= 0)
    val keys = placedKeys.collect { case (key, partition) if isByRange || partitions(partition) => key }
    val rows = keys.flatMap(_.orders)
    val isEven = 4 * rows.size >= 3 * keys.map(_.hits).sum
    val step = rows.map(_._2).sum / math.min(rows.size, MaxOrderRows).max(1)
    val passed = rows.scanLeft(0.0)(_ + _._2).map(weight => (weight / step + 0.5).toInt)
    val drawn = rows.zip(passed.zip(passed.drop(1))).flatMap { case ((row, _), (from, to)) => Seq.fill(to - from)(row) }
    if (positions.isEmpty || !isEven) Nil
    else drawn.map(row => positions.map(at => text(row, at, sampled(at).dataType)))
  }

  private def keyFacts(key: KeyTally, partition: Int): Facts = {
    val values = keyTypes.indices.map(at => text(key.key, at, keyTypes(at)))
    val shown = userKey.map { part =>
      val isNull = part.nullFlag.exists(key.key.getBoolean)
      // Bytes are shown in hexadecimal, which no pattern would know.
      val readable = key.key.get(part.position, keyTypes(part.position)) match {
        case bytes: Array[Byte] => Some(new String(bytes, UTF_8))
        case _                  => None
      }
      // A struct's type has the names of its fields.
      val names = s"${part.name} ${keyTypes(part.position).catalogString}"
      def redacted(text: String) = Settings.redacted(SQLConf.get, names, text)
      val isSecret = readable.exists(text => redacted(text) != text)
      values(part.position).filterNot(_ => isNull).map(text => if (isSecret) Settings.Redacted else redacted(text))
    }
    Map(
      "values" -> values,
      "shown" -> shown,
      "partition" -> partition,
      "hits" -> key.hits,
      "rows" -> summary.rowsOf(key),
      "bytes" -> summary.bytesOf(key),
      "has_invalid_text" -> keyTypes.indices.map(at => key.key.get(at, keyTypes(at))).exists {
        case text: UTF8String => UTF8String.fromString(text.toString) != text
        case _                => false
      },
      "has_large_rows" -> (2 * key.largeBytes > summary.bytesOf(key))
    )
  }

  /** The sampled keys, each with its partition. Spark keeps no bounds of a sort's ranges, so Rust places those keys. */
  private lazy val placedKeys: Seq[(KeyTally, Int)] = exchange.outputPartitioning match {
    case hash: HashPartitioning =>
      val columns = keyTypes.indices.map(at => BoundReference(at, keyTypes(at), nullable = true))
      val partition = hash.copy(expressions = columns).partitionIdExpression
      summary.keys.map(key => key -> partition.eval(key.key).asInstanceOf[Int])
    case _ => summary.keys.map(_ -> 0)
  }
}

object FinishedShuffle {
  private val MaxOrderRows = 8000

  /** `None` unless it has finished, and was sampled. */
  def of(stage: ShuffleQueryStageExec): Option[FinishedShuffle] = stage.shuffle match {
    case exchange: ShuffleExchangeExec if stage.isMaterialized && stage.mapStats.nonEmpty =>
      Some(exchange.child).collect { case node: SampleExec => new FinishedShuffle(stage, exchange, node) }
    case _ => None
  }

  /** In the form that `unskew-model/src/value.rs` reads. */
  private def text(row: InternalRow, position: Int, dataType: DataType): Option[String] =
    Option(row.get(position, dataType)).map {
      case bytes: Array[Byte] => Hex.hex(bytes).toString.toLowerCase(Locale.ROOT)
      case number: Decimal    => number.toJavaBigDecimal.toPlainString
      case value              => Cast(Literal(value, dataType), StringType, Some("UTC")).eval().toString
    }
}
