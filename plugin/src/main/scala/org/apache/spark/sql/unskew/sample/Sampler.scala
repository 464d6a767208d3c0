package org.apache.spark.sql.unskew.sample

import scala.collection.mutable
import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, InterpretedUnsafeProjection, UnsafeRow}
import org.apache.spark.util.random.XORShiftRandom

/** What one map task saw. Each of its sampled rows stands for `weight` rows. */
final case class TaskSample(
    task: Int,
    rows: Long,
    bytes: Long,
    largestRowBytes: Int,
    weight: Double,
    keys: Array[TaskKey]
)

/** `orders` has the order columns of its sampled rows. Large rows are counted one by one, and are not among the hits.
  */
final case class TaskKey(
    key: UnsafeRow,
    hits: Int,
    hitBytes: Long,
    largeRows: Int,
    largeBytes: Long,
    orders: Array[UnsafeRow]
)

/** Keeps a uniform sample of a task's rows, and its largest few.
  *
  * It is Li's Algorithm L, which draws the distance to the next row that it keeps. Any other row costs a few
  * comparisons: of a million rows, a sample of 512 evaluates about 4,400 keys.
  */
final class Sampler(
    rows: Iterator[InternalRow],
    key: Seq[Expression],
    order: Seq[Expression],
    task: Int,
    capacity: Int,
    sample: ShuffleSample
) extends Iterator[InternalRow] {
  import Sampler._

  // Generated code would cost a short task more than it saves.
  private lazy val keyOf = InterpretedUnsafeProjection.createProjection(key)
  private lazy val orderOf = InterpretedUnsafeProjection.createProjection(order)
  private val random = new XORShiftRandom(task)
  private val kept = new Array[Row](capacity)
  private val large = mutable.PriorityQueue.empty[Row](Ordering.by[Row, Int](-_.bytes))

  private[this] var seen = 0L
  private[this] var bytes = 0L
  private[this] var largest = 0
  private[this] var largeAbove = LargeRowBytes
  private[this] var nextToKeep = if (capacity > 0) 0L else -1L
  private[this] var chance = 1.0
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
    bytes += size
    seen += 1
    row
  }

  private def keep(row: InternalRow, size: Int): Unit = {
    kept(if (seen < capacity) seen.toInt else random.nextInt(capacity)) = read(row, size)
    nextToKeep += 1
    if (nextToKeep >= capacity) {
      chance *= math.exp(math.log(uniform()) / capacity)
      nextToKeep += (math.log(uniform()) / math.log1p(-chance)).toLong
    }
  }

  private def uniform(): Double = 1 - random.nextDouble()

  private def keepLarge(row: InternalRow, size: Int): Unit = {
    large += read(row, size)
    if (large.size > LargeRows) largeAbove = large.dequeue().bytes
  }

  /** If the key raises an error, the shuffle will raise it too, in Spark's own words. */
  private def read(row: InternalRow, size: Int): Row =
    try {
      val sortKeys = if (order.isEmpty) null else unlessOver(MaxOrderBytes, orderOf(row))
      Row(seen, size, unlessOver(MaxKeyBytes, keyOf(row)), sortKeys)
    } catch { case NonFatal(_) => Row(seen, size, null, null) }

  private def unlessOver(limit: Int, values: UnsafeRow): UnsafeRow =
    if (values.getSizeInBytes > limit) null else values.copy()

  private def summary(): TaskSample = {
    val isLarge = large.iterator.map(_.position).toSet
    val hits = kept.filter(row => row != null && !isLarge(row.position))
    val byKey = (hits ++ large).filter(_.key != null).groupBy(_.key).toArray.map { case (value, all) =>
      val (own, sampled) = all.partition(row => isLarge(row.position))
      val orders = sampled.map(_.order).filter(_ != null)
      TaskKey(value, sampled.length, sampled.map(_.bytes.toLong).sum, own.length, own.map(_.bytes.toLong).sum, orders)
    }
    var room = MaxKeyBytes + KeyBytesPerRow * capacity
    val fitting = byKey.sortBy(own => (-own.largeBytes, -own.hits)).takeWhile { own =>
      room -= own.key.getSizeInBytes
      room >= 0
    }
    val weight = if (hits.isEmpty) 0 else (seen - large.size).toDouble / hits.length
    TaskSample(task, seen, bytes, largest, weight, fitting)
  }
}

object Sampler {

  /** `key` and `order` are null where they are too long. */
  private final case class Row(position: Long, bytes: Int, key: UnsafeRow, order: UnsafeRow)

  /** Over all tasks. A key with a thousandth of the rows then has about 32 hits. */
  private val RowsPerShuffle = 32768
  private val MostRowsPerTask = 4096
  private val FewestRowsPerTask = 8
  private val LargeRows = 8
  private val LargeRowBytes = 4096
  private val MaxKeyBytes = 65536
  private val KeyBytesPerRow = 128
  private val MaxOrderBytes = 256

  /** Where there are very many tasks, only some of them sample. */
  def capacity(task: Int, tasks: Int): Int = {
    val oneIn = (tasks - 1) / (RowsPerShuffle / FewestRowsPerTask) + 1
    if (task % oneIn == 0) math.min(RowsPerShuffle / (tasks / oneIn), MostRowsPerTask) else 0
  }
}
