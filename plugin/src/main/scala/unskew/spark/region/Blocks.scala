package unskew.spark.region

import scala.collection.mutable

import unskew.spark.protocol

/** Sums the block sizes of some partitions over runs of neighbouring map tasks, so that a request to Rust does not grow
  * with the number of map tasks.
  */
object Blocks {

  /** Returns each partition's block sizes, summed into about `runs` runs.
    *
    * @param sizes
    *   for each map task, a function from a partition to the bytes that the task wrote to it
    * @param totals
    *   the partitions to sum, each with its total bytes
    */
  def inRuns(sizes: IndexedSeq[Int => Long], totals: Seq[(Int, Long)], runs: Int): Seq[protocol.BlockRuns] = {
    val all = totals.map { case (partition, bytes) => new Runs(partition, bytes / runs + 1) }.toArray
    // A map task's sizes lie together in memory, so the loop reads one map task for all partitions at once.
    for (map <- sizes.indices) {
      val ofMap = sizes(map)
      all.foreach(_.add(map, ofMap))
    }
    all.map(_.closed(sizes.size)).toSeq
  }

  /** Gathers one partition's runs. Any two neighbouring runs together exceed `target`, so there are at most twice as
    * many runs as were asked for.
    */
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
