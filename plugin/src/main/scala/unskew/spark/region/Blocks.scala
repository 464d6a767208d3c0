package unskew.spark.region

import scala.collection.mutable

import unskew.spark.protocol

/** Sums the blocks of some partitions over runs of neighbouring map tasks, so that a request does not grow with those.
  */
object Blocks {

  /** @param sizes
    *   for each map task, the bytes that it wrote to a partition
    * @param totals
    *   the partitions, each with its bytes
    */
  def inRuns(sizes: IndexedSeq[Int => Long], totals: Seq[(Int, Long)], runs: Int): Seq[protocol.BlockRuns] = {
    val all = totals.map { case (partition, bytes) => new Runs(partition, bytes / runs + 1) }.toArray
    // A map task's sizes lie together in memory, so each is read for all partitions at once.
    for (map <- sizes.indices) {
      val ofMap = sizes(map)
      all.foreach(_.add(map, ofMap))
    }
    all.map(_.closed(sizes.size)).toSeq
  }

  /** Two neighbours together pass `target`, so there are at most twice as many as were asked for. */
  private final class Runs(partition: Int, target: Long) {
    private val ends = mutable.ArrayBuffer.empty[Int]
    private val bytes = mutable.ArrayBuffer.empty[Long]
    private var open = 0L

    def add(map: Int, sizes: Int => Long): Unit = {
      val size = sizes(partition)
      if (size > 0 && open > 0 && open + size > target) close(map)
      open += size
    }

    def closed(maps: Int): protocol.BlockRuns = {
      close(maps)
      protocol.BlockRuns(partition, ends.toVector, bytes.toVector)
    }

    private def close(end: Int): Unit = {
      ends += end
      bytes += open
      open = 0
    }
  }
}
