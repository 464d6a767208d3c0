package org.apache.spark.sql.unskew.cut

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.catalyst.plans.physical.UnknownPartitioning
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.adaptive.unskew.FinishedStageExec

/** The ways to read part of a finished shuffle. */
final class Slices(notice: Notice) {

  /** Each task reads a range of whole partitions. */
  def whole(stage: ShuffleQueryStageExec, tasks: Seq[Range], showsStage: Boolean = false): SliceExec = {
    val sizes = stage.mapStats.get
    val specs = tasks.map(task => CoalescedPartitionSpec(task.start, task.end))
    val children = if (showsStage) Seq(FinishedStageExec(stage.id, stage.plan)) else Nil
    val bytes = tasks.flatten.map(sizes.bytesByPartitionId(_)).sum
    SliceExec(stage.output, sizes.shuffleId, specs, bytes, stage.outputPartitioning, children)(stage, notice)
  }

  /** Each task reads what some map tasks wrote to one partition. */
  def pieces(stage: ShuffleQueryStageExec, pieces: Seq[PartialReducerPartitionSpec]): SliceExec = {
    val (id, bytes) = (stage.mapStats.get.shuffleId, pieces.map(_.dataSize).sum)
    SliceExec(stage.output, id, pieces, bytes, UnknownPartitioning(0), Nil)(stage, notice)
  }
}

object Slices {
  def range(own: JsonNode): Range = own.get("start").asInt until own.get("end").asInt

  def piece(own: JsonNode): PartialReducerPartitionSpec = {
    val maps = range(own.get("maps"))
    PartialReducerPartitionSpec(own.get("partition").asInt, maps.start, maps.end, own.get("bytes").asLong)
  }
}
