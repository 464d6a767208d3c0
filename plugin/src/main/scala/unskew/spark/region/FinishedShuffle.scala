package unskew.spark.region

import java.nio.charset.StandardCharsets.UTF_8

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, RangePartitioning}
import org.apache.spark.sql.execution.{PartialReducerPartitionSpec, ShufflePartitionSpec}
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.exchange._
import org.apache.spark.sql.execution.metric.SQLShuffleWriteMetricsReporter.SHUFFLE_RECORDS_WRITTEN
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.unskew.Internals
import org.apache.spark.unsafe.types.UTF8String
import unskew.spark.protocol
import unskew.spark.protocol.Origin
import unskew.spark.sample.{Extremes, KeySampleExec, KeyTally, MarkShuffles, SampledValues}

/** A shuffle that has run, with its sample. */
final class FinishedShuffle private (
    val stage: ShuffleQueryStageExec,
    val partitionBytes: Array[Long],
    exchange: ShuffleExchangeExec,
    node: KeySampleExec
) {
  private val summary = node.sample.summary
  private val keyTypes = node.key.map(_.dataType)
  private lazy val userKey = KeyPart.all(node.key, node.child)

  val id: Int = exchange.shuffleDependency.shuffleId

  def mapTasks: Int = exchange.numMappers
  def key: Seq[Expression] = MarkShuffles.keyOf(stage.outputPartitioning).get
  private def isByRange: Boolean = exchange.outputPartitioning.isInstanceOf[RangePartitioning]

  lazy val facts: protocol.Shuffle = protocol.Shuffle(
    origin = exchange.shuffleOrigin match {
      case ENSURE_REQUIREMENTS         => Origin.Required
      case REBALANCE_PARTITIONS_BY_COL => Origin.Rebalance
      case _                           => Origin.Repartition
    },
    mapTasks = mapTasks,
    partitionBytes = partitionBytes.toSeq,
    compressedBytes = partitionBytes.sum,
    isByRange = isByRange,
    rows = summary.rows,
    bytes = summary.bytes,
    largestRowBytes = summary.largestRowBytes.toLong,
    rowsPerHit = summary.rowsPerHit,
    pairs = if (node.samplesKey) summary.pairs else summary.rows.toDouble,
    hasSampledKeys = node.samplesKey,
    keys = placedKeys.map { case (key, partition) => summary.facts(key, partition) }
  )

  /** Returns the evidence about the shuffle that Rust has asked for.
    *
    * @param sparksTasks
    *   the part of the shuffle that each of Spark's original tasks reads
    */
  def evidence(
      wanted: protocol.EvidenceRequest,
      toCut: Seq[Int],
      sparksTasks: Seq[ShufflePartitionSpec]
  ): protocol.ShuffleEvidence = {
    val totals = toCut.map(partition => partition -> partitionBytes(partition))
    val pieces = sparksTasks.collect { case piece: PartialReducerPartitionSpec => piece }.distinct
    val keys = wanted.keys.toSet
    protocol.ShuffleEvidence(
      id = id,
      rowsMetric = exchange.metrics(SHUFFLE_RECORDS_WRITTEN).id,
      keyNames = userKey.map(_.name),
      keyColumns = (key ++ node.key).collect { case column: Attribute => column.exprId.id }.distinct,
      keys = placedKeys.collect { case (key, _) if keys(key.id) => keyEvidence(key) },
      blocks = if (totals.isEmpty) Nil else Blocks.inRuns(Internals.blockSizes(id), totals, wanted.runs),
      splits = pieces.groupBy(_.reducerIndex).toSeq.map { case (partition, all) =>
        protocol.AqeSplit(partition, all.size, all.map(_.dataSize).max.toDouble / all.map(_.dataSize).sum.max(1))
      },
      lineage = Lineage.below(stage),
      hasChecksums = Internals.hasChecksums(exchange),
      isIndeterminate = Internals.isIndeterminate(exchange),
      followsSort = Lineage.isSorted(exchange.child)
    )
  }

  /** Returns the least and the greatest value of a column, if the map tasks have measured the column. */
  def extremes(column: Attribute): Option[Extremes] =
    node.columns.summed.zip(summary.extremes).collectFirst {
      case (at, value) if stage.output(at).exprId == column.exprId => value
    }

  /** Returns the values of a window's leading sort keys in the sampled rows of `partitions`, as far as the map tasks
    * sampled those keys.
    */
  def orderSample(window: Int, order: Seq[Expression], partitions: Set[Int]): protocol.OrderSample = {
    val sampled = node.columns.sorted.map(stage.output)
    val positions = order.map(key => sampled.indexWhere(_.semanticEquals(key))).takeWhile(_ >= 0)
    val keys = placedKeys.collect { case (key, partition) if isByRange || partitions(partition) => key }
    val rows =
      if (positions.isEmpty) Nil else SampledValues.orders(keys, positions.map(at => at -> sampled(at).dataType))
    protocol.OrderSample(window, positions.size, rows)
  }

  private def keyEvidence(key: KeyTally): protocol.KeyEvidence = {
    val parts = keyTypes.indices.map(at => key.key.get(at, keyTypes(at)))
    val values = keyTypes.indices.map(at => SampledValues.text(key.key, at, keyTypes(at)))
    val shown = userKey.map { part =>
      val isNull = part.nullFlag.exists(key.key.getBoolean)
      // Binary values are shown in hexadecimal, which no redaction pattern would match, so they are also tested as
      // text.
      val readable = Some(parts(part.position)).collect { case bytes: Array[Byte] => new String(bytes, UTF_8) }
      // The type is tested with the name, because a struct's type holds the names of its fields.
      val names = s"${part.name} ${keyTypes(part.position).catalogString}"
      def redacted(text: String) = Internals.redacted(SQLConf.get, names, text)
      val isSecret = readable.exists(text => redacted(text) != text)
      values(part.position)
        .filterNot(_ => isNull)
        .map(text => if (isSecret) Internals.redactionText else redacted(text))
    }
    val hasInvalidText = parts.exists {
      case text: UTF8String => UTF8String.fromString(text.toString) != text
      case _                => false
    }
    val variety =
      key.variety.toSeq.flatMap(seen => stage.output.zip(seen.distinctValues)).map { case (column, distinct) =>
        protocol.ColumnVariety(column.exprId.id, distinct)
      }
    protocol.KeyEvidence(key.id, values, shown, hasInvalidText, variety)
  }

  /** The sampled keys, each with its partition. Spark keeps no bounds of a sort's ranges, so Rust assigns the
    * partitions of a range shuffle's keys.
    */
  private lazy val placedKeys: Seq[(KeyTally, Int)] = exchange.outputPartitioning match {
    case _ if !node.samplesKey                           => Nil
    case hash: HashPartitioning if summary.keys.nonEmpty =>
      val columns = keyTypes.indices.map(at => BoundReference(at, keyTypes(at), nullable = true))
      val partition = hash.copy(expressions = columns).partitionIdExpression
      summary.keys.map(key => key -> partition.eval(key.key).asInstanceOf[Int])
    case _ => summary.keys.map(_ -> 0)
  }
}

object FinishedShuffle {

  /** Returns a stage's shuffle, or `None` unless the shuffle has finished and was sampled. */
  def of(stage: ShuffleQueryStageExec): Option[FinishedShuffle] = stage.shuffle match {
    case exchange: ShuffleExchangeExec if stage.isMaterialized =>
      for {
        node <- Some(exchange.child).collect { case node: KeySampleExec => node }
        partitionBytes <- Internals.partitionBytes(stage)
      } yield new FinishedShuffle(stage, partitionBytes, exchange, node)
    case _ => None
  }
}
