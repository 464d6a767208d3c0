package unskew.spark

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{BoundReference, UnsafeProjection}
import org.apache.spark.sql.types.StringType
import org.apache.spark.unsafe.types.UTF8String
import org.scalatest.funsuite.AnyFunSuite
import unskew.spark.region.Blocks
import unskew.spark.sample.{Sampler, SampleSpec, ShuffleSample}

/** Tests that the data which reaches the driver, and crosses to Rust, does not grow with the number of map tasks. */
class LightDriverSuite extends AnyFunSuite {
  test("the blocks of 100,000 map tasks are summed into a few runs, which cover them all") {
    val sizes =
      (0 until 100000).map(map => (partition: Int) => if (map == 777) 1L << 30 else (map % 7 * partition).toLong)
    val totals = Seq(0, 5000).map(partition => partition -> sizes.map(_(partition)).sum)
    for ((blocks, (_, total)) <- Blocks.inRuns(sizes, totals, runs = 100).zip(totals)) {
      assert(blocks.ends.size <= 201 && blocks.ends.last == 100000 && blocks.ends == blocks.ends.distinct.sorted)
      assert(blocks.bytes.sum == total && blocks.bytes.contains(1L << 30))
    }
  }

  private def longKeysSent(task: Int, tasks: Int): Int = {
    val key = Seq(BoundReference(0, StringType, nullable = true))
    val (sample, merged, unsafe) = (new ShuffleSample(), new ShuffleSample(), UnsafeProjection.create(key))
    val rows = Iterator.tabulate(50)(_ => unsafe(InternalRow(UTF8String.fromString("k" * 60000))))
    assert(new Sampler(rows, SampleSpec(key, Nil, Array.empty, Array(StringType)), task, tasks, sample).size == 50)
    merged.merge(sample)
    merged.summary.keys.size
  }

  test("a long key is sent by a few tasks, but not by each of very many") {
    assert(longKeysSent(task = 0, tasks = 100) == 1)
    assert(longKeysSent(task = 0, tasks = 100000) == 0 && longKeysSent(task = 1, tasks = 100000) == 0)
  }
}
