package unskew.spark.cut

import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.{AQEShuffleReadExec, ShuffleQueryStageExec}
import unskew.spark.exec.{SliceExec, ZipExec}
import unskew.spark.protocol.{Piece, Span}
import unskew.spark.region.{Description, FinishedShuffle}
import unskew.spark.support.PlainFailure

/** Builds the plans that read part of a region's shuffles. */
final class Slices(description: Description) {

  /** Returns Spark's original plan for the region, where each of Spark's original tasks reads only what it has of
    * `partitions`.
    */
  def rest(partitions: Seq[Span]): SparkPlan = {
    def within(task: ShufflePartitionSpec): Seq[ShufflePartitionSpec] = task match {
      case whole: CoalescedPartitionSpec =>
        val shared =
          partitions.map(span => span.start.max(whole.startReducerIndex) -> span.end.min(whole.endReducerIndex))
        shared.collect { case (start, end) if start < end => CoalescedPartitionSpec(start, end) }
      case piece: PartialReducerPartitionSpec =>
        Seq(piece).filter(_ =>
          partitions.exists(span => span.start <= piece.reducerIndex && piece.reducerIndex < span.end)
        )
      case other => throw new PlainFailure(s"Spark reads a shuffle by ${other.getClass.getSimpleName}")
    }
    val unread = description.region.top.transformUp { case read: AQEShuffleReadExec => read.child }
    overSlices(unread, Slices.Rest)(shuffle => description.region.tasksOf(shuffle.stage).map(within).filter(_.nonEmpty))
  }

  /** Returns Spark's original `plan`, where each task reads the whole partitions that `tasks` lists for it. */
  def whole(plan: SparkPlan, tasks: Seq[Seq[Int]]): SparkPlan =
    overSlices(plan, "whole partitions")(_ =>
      tasks.map(_.map(partition => CoalescedPartitionSpec(partition, partition + 1)))
    )

  /** Returns a plan with a task for each piece. A piece that covers every map task is read as a whole partition,
    * because some shuffle services sort a file before they serve a part of it.
    */
  def pieces(stage: SparkPlan, pieces: Seq[Piece]): SparkPlan = overSlices(stage, "pieces") { shuffle =>
    pieces.map {
      case Piece(partition, Span(0, end), _) if end == shuffle.mapTasks =>
        Seq(CoalescedPartitionSpec(partition, partition + 1))
      case Piece(partition, maps, bytes) => Seq(PartialReducerPartitionSpec(partition, maps.start, maps.end, bytes))
    }
  }

  private def overSlices(plan: SparkPlan, parts: String)(
      tasksOf: FinishedShuffle => Seq[Seq[ShufflePartitionSpec]]
  ): SparkPlan =
    plan.transformUp {
      case union: UnionExec             => ZipExec(union.output, union.children)
      case stage: ShuffleQueryStageExec =>
        val shuffle = description.shuffleOf(stage).get
        val tasks = tasksOf(shuffle)
        val bytes = tasks.flatten.map {
          case piece: PartialReducerPartitionSpec => piece.dataSize
          case whole                              => Slices.partitionsOf(whole).map(shuffle.partitionBytes(_)).sum
        }
        SliceExec(stage.output, s"$parts of shuffle ${shuffle.id}", tasks, bytes.sum, Nil)(stage)
    }
}

object Slices {
  private val Rest = "the rest"

  def partitionsOf(task: ShufflePartitionSpec): Range = task match {
    case piece: PartialReducerPartitionSpec => piece.reducerIndex to piece.reducerIndex
    case whole: CoalescedPartitionSpec      => whole.startReducerIndex until whole.endReducerIndex
    case _                                  => 0 until 0
  }

  /** Makes each shuffle stage the child of exactly one of its slices. A slice in the `preferred` branches, which hold
    * Spark's original plan, is chosen if there is one, because a reader of logs expects the stage there.
    */
  def showingStages(branches: Seq[SparkPlan], preferred: Seq[SparkPlan]): Seq[SparkPlan] = {
    val slices = (preferred ++ branches).flatMap(_.collect { case slice: SliceExec => slice })
    val showing = slices.groupBy(_.stage.id).values.map(_.head).toSeq
    branches.map(_.transformUp {
      case slice: SliceExec if showing.exists(_ eq slice) => slice.copy(children = Seq(slice.stage))(slice.stage)
    })
  }
}
