package unskew.spark.sample

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions.{UnsafeRow, XXH64}
import org.apache.spark.util.AccumulatorV2
import unskew.spark.protocol.SampledKey

/** One key's part of a shuffle's sample. `orders` has the sort columns of each sampled row, with the number of rows
  * that the sampled row stands for.
  */
final class KeyTally(val key: UnsafeRow) {
  var hits = 0L
  var sampledRows = 0.0
  var sampledBytes = 0.0
  var squaredWeights = 0.0
  var largeRows = 0L
  var largeBytes = 0L
  var mostRowsOfOneTask = 0.0
  var variety: Option[Variety] = None
  val orders: mutable.Buffer[(UnsafeRow, Double)] = mutable.ArrayBuffer.empty

  /** A hash of the key's bytes, which is the same in every shuffle that has the key. */
  lazy val id: Long = XXH64.hashUnsafeBytes(key.getBaseObject, key.getBaseOffset, key.getSizeInBytes, 0)
}

/** A finished shuffle's sample. `scale` is the factor that makes up for the map tasks that took no sample. */
final case class SampleSummary(
    rows: Long,
    bytes: Long,
    largestRowBytes: Int,
    extremes: Seq[Extremes],
    rowsPerHit: Double,
    pairs: Double,
    scale: Double,
    keys: Seq[KeyTally]
) {
  def rowsOf(key: KeyTally): Long = math.round(key.sampledRows * scale) + key.largeRows
  def bytesOf(key: KeyTally): Long = math.round(key.sampledBytes * scale) + key.largeBytes

  def facts(key: KeyTally, partition: Int): SampledKey = SampledKey(
    id = key.id,
    hasNull = key.key.anyNull,
    partition = partition,
    hits = key.hits,
    rows = rowsOf(key),
    bytes = bytesOf(key),
    largestMapShare = (key.mostRowsOfOneTask / rowsOf(key).max(1)).min(1),
    hasLargeRows = 2 * key.largeBytes > bytesOf(key)
  )
}

/** The accumulator that brings the samples of a shuffle's map tasks to the driver. The accumulator has no name and no
  * value, so no log shows it.
  */
final class ShuffleSample extends AccumulatorV2[TaskSample, Unit] {
  import ShuffleSample._

  /** The sample of the current task, which is set on an executor. */
  private var ofTask: Option[TaskSample] = None
  @transient private lazy val merged = new Merged()

  override def isZero: Boolean = ofTask.isEmpty
  override def reset(): Unit = ofTask = None
  override def add(sample: TaskSample): Unit = ofTask = Some(sample)
  override def value: Unit = ()

  override def copy(): ShuffleSample = {
    val twin = new ShuffleSample()
    twin.ofTask = ofTask
    twin
  }

  override def merge(other: AccumulatorV2[TaskSample, Unit]): Unit =
    other.asInstanceOf[ShuffleSample].ofTask.foreach(merged.add)

  /** Returns the merged sample. Call this method only once the shuffle has finished. */
  def summary: SampleSummary = merged.summary
}

object ShuffleSample {

  /** The most keys that the driver keeps of a shuffle's sample once the shuffle has finished. */
  private val MaxKeys = 256

  /** The bytes of keys and their tallies after which a running shuffle's sample takes no new key. With the sampled sort
    * columns, the driver then holds at most about 20 MiB of sample for the shuffle.
    */
  private val MaxKeyBytes = 8L << 20
  private val BytesPerTally = 128

  private final class Merged {
    private val tasks = mutable.BitSet.empty
    private var tallies = mutable.HashMap.empty[UnsafeRow, KeyTally]
    private var room = MaxKeyBytes
    private var rows = 0L
    private var rowsOfSamplingTasks = 0L
    private var bytes = 0L
    private var largestRowBytes = 0
    private var extremes = Seq.empty[Extremes]
    private var largestWeight = 1.0

    /** Adds a map task's sample, unless that task has reported already. A task may be retried, and a sort runs each
      * task twice.
      */
    def add(sample: TaskSample): Unit = synchronized {
      if (tasks.add(sample.task)) {
        rows += sample.rows
        bytes += sample.bytes
        largestRowBytes = largestRowBytes.max(sample.largestRowBytes)
        extremes =
          sample.extremes.toVector.zipAll(extremes, Extremes.Empty, Extremes.Empty).map { case (a, b) => a.union(b) }
        largestWeight = largestWeight.max(sample.weight)
        if (sample.weight > 0) rowsOfSamplingTasks += sample.rows
        for (key <- sample.keys if room > 0 || tallies.contains(key.key)) count(key, sample.weight)
      }
    }

    private def count(key: TaskKey, weight: Double): Unit = {
      val tally = tallies.getOrElseUpdate(key.key, new KeyTally(key.key))
      if (tally.hits + tally.largeRows == 0) room -= key.key.getSizeInBytes + BytesPerTally
      tally.hits += key.hits
      tally.sampledRows += key.hits * weight
      tally.sampledBytes += key.hitBytes * weight
      tally.squaredWeights += key.hits * weight * weight
      tally.largeRows += key.largeRows
      tally.largeBytes += key.largeBytes
      tally.mostRowsOfOneTask = tally.mostRowsOfOneTask.max(key.hits * weight + key.largeRows)
      if (key.variety.exists(seen => tally.variety.forall(_.rows < seen.rows))) tally.variety = key.variety
      tally.orders ++= key.orders.map(_ -> weight)
    }

    /** The merged sample. Computing the summary keeps the largest keys, and frees the other keys. */
    lazy val summary: SampleSummary = synchronized {
      val scale = if (rowsOfSamplingTasks == 0) 1.0 else rows.toDouble / rowsOfSamplingTasks
      val pairs = tallies.valuesIterator.map(tally => tally.sampledRows * tally.sampledRows - tally.squaredWeights).sum
      val all =
        SampleSummary(
          rows,
          bytes,
          largestRowBytes,
          extremes,
          largestWeight * scale,
          rows + pairs.max(0) * scale * scale,
          scale,
          Nil
        )
      def share(key: KeyTally) = (all.rowsOf(key).toDouble / rows.max(1)).max(all.bytesOf(key).toDouble / bytes.max(1))
      val repeated = tallies.valuesIterator.filter(tally => tally.hits > 1 || tally.largeRows > 0).toVector
      tallies = mutable.HashMap.empty
      room = 0
      all.copy(keys = repeated.sortWith(share(_) > share(_)).take(MaxKeys))
    }
  }
}
