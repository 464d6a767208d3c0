package unskew.spark.sample

import java.util.{Arrays, SplittableRandom}

import scala.collection.mutable
import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, InterpretedUnsafeProjection, UnsafeRow}
import org.apache.spark.sql.types.{DataType, DecimalType, IntegerType}

/** The sample that one map task took. Each of the task's sampled rows stands for `weight` rows. */
final case class TaskSample(
    task: Int,
    rows: Long,
    bytes: Long,
    largestRowBytes: Int,
    extremes: Array[Extremes],
    weight: Double,
    keys: Array[TaskKey]
)

/** One key's part of a map task's sample. `hits` counts the key's sampled rows, and `orders` has their sort columns.
  * Large rows are counted one by one, and are not among the hits.
  */
final case class TaskKey(
    key: UnsafeRow,
    hits: Int,
    hitBytes: Long,
    largeRows: Int,
    largeBytes: Long,
    orders: Array[UnsafeRow],
    variety: Option[Variety]
)

/** The number of distinct values in each of a shuffle's first columns, among `rows` sampled rows of one key. */
final case class Variety(rows: Int, distinctValues: Array[Int])

/** The values that a `Sampler` reads from a shuffle's rows. The expressions are bound, and `summed` holds column
  * positions, which index `types`.
  */
final case class SampleSpec(key: Seq[Expression], order: Seq[Expression], summed: Array[Int], types: Array[DataType])

/** An iterator that passes a task's rows through, and keeps a uniform sample of them and the largest few rows.
  *
  * The sampling is Li's Algorithm L, which draws the distance to the next row to keep. Any other row costs a few
  * comparisons: of a million rows, a sample of 512 evaluates about 4,400 keys.
  */
final class Sampler(rows: Iterator[InternalRow], sampled: SampleSpec, task: Int, tasks: Int, sample: ShuffleSample)
    extends Iterator[InternalRow] {
  import Sampler._
  import sampled.{key, order, types}

  private val capacity = capacityOf(task, tasks)

  // The projections are interpreted, because generating code would cost a short task more than it saves.
  private lazy val keyOf = InterpretedUnsafeProjection.createProjection(key)
  private lazy val orderOf = InterpretedUnsafeProjection.createProjection(order)
  private val random = new SplittableRandom(task)
  private val kept = new Array[KeptRow](capacity)
  private val large = mutable.PriorityQueue.empty[KeptRow](Ordering.by[KeptRow, Int](-_.bytes))

  private[this] val summed = sampled.summed
  private[this] val leastValues = Array.fill(summed.length)(Extremes.Empty.least)
  private[this] val mostValues = Array.fill(summed.length)(Extremes.Empty.most)
  private[this] var seen = 0L
  private[this] var bytes = 0L
  private[this] var largest = 0
  private[this] var largeAbove = LargeRowBytes
  private[this] var nextToKeep = if (capacity > 0) 0L else -1L
  private[this] var keepProbability = 1.0
  private[this] var isReported = false

  override def hasNext: Boolean = rows.hasNext || {
    if (!isReported) sample.add(summary())
    isReported = true
    false
  }

  override def next(): InternalRow = {
    val row = rows.next()
    val size = row match {
      case unsafe: UnsafeRow => unsafe.getSizeInBytes
      case _                 => 0
    }
    if (size > largest) largest = size
    if (size > largeAbove) keepLarge(row, size)
    if (seen == nextToKeep) keep(row, size)
    if (summed.length > 0) measure(row)
    bytes += size
    seen += 1
    row
  }

  /** Updates the least and the greatest value of each summed column. A bound on a sum must hold for every row, so a
    * sample will not do.
    */
  private def measure(row: InternalRow): Unit = {
    var at = 0
    while (at < summed.length) {
      val column = summed(at)
      if (!row.isNullAt(column)) {
        val value = types(column) match {
          case IntegerType          => row.getInt(column).toLong
          case decimal: DecimalType => row.getDecimal(column, decimal.precision, decimal.scale).toUnscaledLong
          case _                    => row.getLong(column)
        }
        leastValues(at) = math.min(leastValues(at), value)
        mostValues(at) = math.max(mostValues(at), value)
      }
      at += 1
    }
  }

  private def keep(row: InternalRow, size: Int): Unit = {
    val slot = if (seen < capacity) seen.toInt else random.nextInt(capacity)
    kept(slot) = read(row, size, isCompared = slot < ComparedRows)
    nextToKeep += 1
    if (nextToKeep >= capacity) {
      keepProbability *= math.exp(math.log(uniform()) / capacity)
      nextToKeep += (math.log(uniform()) / math.log1p(-keepProbability)).toLong
    }
  }

  private def uniform(): Double = 1 - random.nextDouble()

  private def keepLarge(row: InternalRow, size: Int): Unit = {
    large += read(row, size, isCompared = false)
    if (large.size > LargeRows) largeAbove = large.dequeue().bytes
  }

  /** Evaluates the key and the sort columns of a row to keep. An error is ignored, because if the key raises one, the
    * shuffle raises it too, with Spark's own message.
    */
  private def read(row: InternalRow, size: Int, isCompared: Boolean): KeptRow =
    try {
      val sortKeys = if (order.isEmpty) null else unlessOver(MaxOrderBytes, orderOf(row))
      KeptRow(seen, size, unlessOver(MaxKeyBytes, keyOf(row)), sortKeys, if (isCompared) hashesOf(row) else null)
    } catch { case NonFatal(_) => KeptRow(seen, size, null, null, null) }

  private def hashesOf(row: InternalRow): Array[Int] = Array.tabulate(types.length.min(ComparedColumns)) { column =>
    row.get(column, types(column)) match {
      case bytes: Array[Byte] => Arrays.hashCode(bytes)
      case value              => value.##
    }
  }

  private def varietyOf(rows: Array[KeptRow]): Option[Variety] =
    Some(rows.map(_.hashes).filter(_ != null)).filter(_.length >= FewestComparedRows).map { hashes =>
      Variety(hashes.length, Array.tabulate(hashes.head.length)(column => hashes.map(_(column)).distinct.length))
    }

  private def unlessOver(limit: Int, values: UnsafeRow): UnsafeRow =
    if (values.getSizeInBytes > limit) null else values.copy()

  private def summary(): TaskSample = {
    val isLarge = large.iterator.map(_.position).toSet
    val hits = kept.filter(row => row != null && !isLarge(row.position))
    val byKey = (hits ++ large).filter(_.key != null).groupBy(_.key).toArray.map { case (value, all) =>
      val (largeRows, drawn) = all.partition(row => isLarge(row.position))
      val Seq(drawnBytes, largeBytes) = Seq(drawn, largeRows).map(_.map(_.bytes.toLong).sum)
      val orders = drawn.map(_.order).filter(_ != null)
      TaskKey(value, drawn.length, drawnBytes, largeRows.length, largeBytes, orders, varietyOf(drawn))
    }
    var room = MaxKeyBytes.min(LongKeyBytesPerShuffle / tasks) + KeyBytesPerRow * capacity
    val fitting = byKey.sortBy(taskKey => (-taskKey.largeBytes, -taskKey.hits)).takeWhile { taskKey =>
      room -= taskKey.key.getSizeInBytes
      room >= 0
    }
    val weight = if (hits.isEmpty) 0 else (seen - large.size).toDouble / hits.length
    val extremes = Array.tabulate(summed.length)(at => Extremes(leastValues(at), mostValues(at)))
    TaskSample(task, seen, bytes, largest, extremes, weight, fitting)
  }
}

object Sampler {

  /** A row that the sampler has kept. `key` and `order` are null if they are too long. Only a few rows have `hashes`,
    * one for each column.
    */
  private final case class KeptRow(position: Long, bytes: Int, key: UnsafeRow, order: UnsafeRow, hashes: Array[Int])

  /** The number of rows to sample over all of a shuffle's map tasks. At this size, a key with a thousandth of the rows
    * is sampled about 32 times.
    */
  private val RowsPerShuffle = 32768
  private val MostRowsPerTask = 4096
  private val FewestRowsPerTask = 8
  private val LargeRows = 8
  private val LargeRowBytes = 4096
  private val MaxKeyBytes = 65536
  private val KeyBytesPerRow = 128
  private val MaxOrderBytes = 256
  private val ComparedRows = 32
  private val FewestComparedRows = 8
  private val ComparedColumns = 64

  /** The bytes for long keys that a shuffle's map tasks share, besides the bytes that each task may send for its
    * sampled rows.
    */
  private val LongKeyBytesPerShuffle = 8 << 20

  /** Returns the number of rows that a task samples. If there are very many tasks, only some of them sample at all. */
  private def capacityOf(task: Int, tasks: Int): Int = {
    val oneIn = (tasks - 1) / (RowsPerShuffle / FewestRowsPerTask) + 1
    if (task % oneIn == 0) math.min(RowsPerShuffle / (tasks / oneIn), MostRowsPerTask) else 0
  }
}
