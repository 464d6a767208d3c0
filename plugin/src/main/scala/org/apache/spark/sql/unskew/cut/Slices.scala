package org.apache.spark.sql.unskew.cut

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, UnknownPartitioning}
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.exchange.ReusedExchangeExec
import org.apache.spark.sql.unskew.region.FinishedShuffle

/** The ways to read part of a finished shuffle. */
final class Slices(notice: Notice) {

  /** Each task reads a range of whole partitions. */
  def whole(stage: ShuffleQueryStageExec, tasks: Seq[Range]): SliceExec = {
    val bytes = tasks.flatten.map(stage.mapStats.get.bytesByPartitionId(_)).sum
    slice(stage, tasks.map(task => CoalescedPartitionSpec(task.start, task.end)), bytes, stage.outputPartitioning)
  }

  /** Each task reads what some map tasks wrote to one partition. */
  def pieces(shuffle: FinishedShuffle, pieces: Seq[PartialReducerPartitionSpec]): SliceExec =
    slice(shuffle.stage, pieces, pieces.map(_.dataSize).sum, UnknownPartitioning(0))

  private def slice(stage: ShuffleQueryStageExec, tasks: Seq[ShufflePartitionSpec], bytes: Long, claim: Partitioning) =
    SliceExec(tasks, bytes, claim, ReusedExchangeExec(stage.output, stage.shuffle))(notice)
}

object Slices {
  def range(own: JsonNode): Range = own.get("start").asInt until own.get("end").asInt

  def piece(own: JsonNode): PartialReducerPartitionSpec = {
    val maps = range(own.get("maps"))
    PartialReducerPartitionSpec(own.get("partition").asInt, maps.start, maps.end, own.get("bytes").asLong)
  }
}
