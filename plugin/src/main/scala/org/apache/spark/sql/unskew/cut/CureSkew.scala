package org.apache.spark.sql.unskew.cut

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, ReturnAnswer}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.execution.{PartialReducerPartitionSpec, SparkPlan, SQLExecution}
import org.apache.spark.sql.execution.adaptive.{LogicalQueryStage, ShuffleQueryStageExec}
import org.apache.spark.sql.execution.exchange.ShuffleExchangeLike
import org.apache.spark.sql.unskew._
import org.apache.spark.sql.unskew.region._

/** Runs each time that a stage has finished, before AQE starts the next. All that it remembers is in the query's plan.
  */
final class CureSkew(spark: SparkSession) extends Rule[LogicalPlan] {
  import CureSkew._

  override def apply(plan: LogicalPlan): LogicalPlan = {
    // Most calls find no new shuffle, and never read the settings.
    lazy val session = currentSession
    val suspects = Log.guardedQuietly(Seq.empty[ShuffleQueryStageExec]) {
      if (Settings.watches(conf)) suspectsIn(plan, session) else Nil
    }
    suspects.foldLeft(plan) { (current, stage) =>
      if (isClosed(stage)) current
      else Log.guarded { stage.setTagValue(IsOpen, false); current }(judged(current, stage, session))
    }
  }

  private def currentSession: Session = "session" -> Settings.facts(spark.sparkContext, conf)

  private def executionId: Option[Long] =
    Option(spark.sparkContext.getLocalProperty(SQLExecution.EXECUTION_ID_KEY)).map(_.toLong)

  private def suspectsIn(plan: LogicalPlan, session: => Session): Seq[ShuffleQueryStageExec] = {
    val leaves = plan.collect { case leaf: LogicalQueryStage => leaf.physicalPlan }
    val stages = leaves.flatMap(_.collect { case stage: ShuffleQueryStageExec => stage })
    for (stage <- stages if stage.getTagValue(IsOpen).isEmpty; shuffle <- FinishedShuffle.of(stage)) {
      stage.setTagValue(IsOpen, NativeLibrary.ask("suspect", session, "shuffle" -> shuffle.facts).asBoolean)
    }
    stages.filter(_.getTagValue(IsOpen).contains(true))
  }

  private def judged(plan: LogicalPlan, stage: ShuffleQueryStageExec, session: Session): LogicalPlan = {
    val trial = new Trial(plan, own => spark.sessionState.planner.plan(ReturnAnswer(own)).next())
    Region.around(stage, trial).fold(plan) { region =>
      region.stages.foreach(_.setTagValue(IsOpen, false))
      val description = new Description(region, executionId.flatMap(id => Option(SQLExecution.getQueryExecution(id))))
      def survey = NativeLibrary.ask("survey", session, "region" -> description.facts(Details())).items.map(_.asInt)
      val skewed = if (description.hasAlikeShuffles) survey else Nil
      if (skewed.isEmpty) plan else decided(description, session, Details(skewed))
    }
  }

  /** Tries what Rust asks for, and asks again with what the trial has shown. */
  private def decided(description: Description, session: Session, details: Details): LogicalPlan = {
    val verdict = NativeLibrary.ask("decide", session, "region" -> description.facts(details))
    val notice = new Notice(verdict, details.skewed.size.toLong, spark.sparkContext, executionId)
    val (action, trial) = (verdict.get("action"), description.region.trial)
    action.get("kind").asText match {
      case "leave" =>
        notice.post()
        trial.logical
      case "count_repeats" =>
        require(details.repeats.isEmpty, "the repeats are counted already")
        decided(description, session, details.copy(repeats = repeats(description, details.skewed, notice)))
      case "release" =>
        val join = description.nodes(action.get("join").asInt).logical
        val released = trial.of(replaced(trial.logical, join, Cut(Nil, join.stats, join)(notice)))
        if (released.isSplitByAqe(join)) released.logical
        else decided(description, session, details.copy(mayUseAqe = false))
      case "cut" =>
        val cut = new Cutter(description, action, notice, spark.sessionState).cut()
        requireValid(cut)
        val cured = trial.of(replaced(trial.logical, description.region.logicalTop, cut))
        requireRestUnshuffled(cured.physical)
        if (shufflesAround(cured.physical, notice) <= shufflesAround(trial.physical, notice)) cured.logical
        else decided(description, session, details.copy(needsNewShuffle = true))
    }
  }

  private def repeats(description: Description, skewed: Seq[Int], notice: Notice): Map[Node, Facts] =
    description.nodes.collect {
      case node: PartialsNode if node.canUnpack =>
        val partition = skewed.maxBy(node.shuffle.partitionBytes(_))
        val blocks = node.shuffle.blocks(partition).zipWithIndex.filter(_._1 > 0).map { case (bytes, map) =>
          PartialReducerPartitionSpec(partition, map, map + 1, bytes)
        }
        val some = blocks.grouped((blocks.size / BlocksToCount).max(1)).map(_.head).take(BlocksToCount).toVector
        val shareRead = some.map(_.dataSize).sum.toDouble / blocks.map(_.dataSize).sum.max(1)
        (node: Node) -> new Partials(node).repeats(new Slices(notice).pieces(node.shuffle.stage, some), shareRead)
    }.toMap
}

object CureSkew {

  /** The field of every request that has the settings. */
  private type Session = (String, Facts)

  /** Whether a finished shuffle may be skewed, and has not been judged yet. */
  private val IsOpen = TreeNodeTag[Boolean]("unskew.isOpen")
  private val BlocksToCount = 6

  private def isClosed(stage: ShuffleQueryStageExec): Boolean = stage.getTagValue(IsOpen).contains(false)

  /** By identity, and without a look inside the replacement, which may hold the node itself. */
  private def replaced(plan: LogicalPlan, node: LogicalPlan, replacement: LogicalPlan): LogicalPlan =
    if (plan eq node) replacement else plan.withNewChildren(plan.children.map(replaced(_, node, replacement)))

  private def shufflesAround(plan: SparkPlan, notice: Notice): Int = plan match {
    case cut: CutExec if cut.notice eq notice => 0
    case _ => plan.children.map(shufflesAround(_, notice)).sum + (if (plan.isInstanceOf[ShuffleExchangeLike]) 1 else 0)
  }

  /** Spark checks this too, but would fail the query. */
  private def requireValid(cut: Cut): Unit = cut.foreachUp { node =>
    require(node.resolved && node.missingInput.isEmpty, s"the cure has a ${node.nodeName} that is not valid")
  }

  /** Its slices claim more partitions than they have, so a shuffle to match one of them would lose pairs. */
  private def requireRestUnshuffled(plan: SparkPlan): Unit = plan.foreach {
    case rest: CutExec if rest.isRest =>
      require(!rest.exists(_.isInstanceOf[ShuffleExchangeLike]), "Spark would shuffle the rest")
    case _ => ()
  }
}
