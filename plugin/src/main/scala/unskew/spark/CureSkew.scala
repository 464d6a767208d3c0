package unskew.spark

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import unskew.spark.cut.{Builder, BuiltCure, Check, Probes}
import unskew.spark.exec.{CollectExec, CutExec, Plans}
import unskew.spark.protocol.{Action, Evidence, NativeLibrary, Request, Response, SessionFacts}
import unskew.spark.region._
import unskew.spark.support.{Log, PlainFailure, Settings}

/** The rule that cures a stage just before the stage starts, when its shuffles have finished and AQE has done all that
  * it will.
  *
  * Spark never plans that stage again, and still knows the stage by its original plan. So none of the session's rules
  * sees a cure, nothing is cured twice, and Spark still reuses and prunes whatever it would have without the cure.
  */
final class CureSkew(spark: SparkSession) extends Rule[SparkPlan] {
  import CureSkew._

  override def apply(stage: SparkPlan): SparkPlan = {
    val suspects = Log.guardedQuietly(Option.empty[Suspects])(suspectsIn(stage))
    suspects.fold(stage)(found => Log.guarded(stage)(cured(stage, found)))
  }

  private def suspectsIn(stage: SparkPlan): Option[Suspects] = {
    val shuffles = if (Settings.watches(spark.sparkContext, conf)) stage.collect { case input: ShuffleQueryStageExec =>
      input
    }
    else Nil
    Some(shuffles.flatMap(FinishedShuffle.of)).filter(_.nonEmpty).flatMap { finished =>
      val session = Settings.facts(spark.sparkContext, conf)
      val suspects = NativeLibrary.ask(Request.Suspects(session, finished.map(_.facts))) {
        case Response.Suspects(flags) =>
          finished.zip(flags).collect { case (shuffle, true) => shuffle.stage.id }.toSet
      }
      Some(Suspects(session, finished.map(shuffle => shuffle.stage.id -> shuffle).toMap, suspects))
        .filter(_ => suspects.nonEmpty && !stage.exists(_.isInstanceOf[CutExec]))
    }
  }

  private def cured(stage: SparkPlan, suspects: Suspects): SparkPlan = {
    val restored = DroppedOperators.restore(stage)
    val regions = Region.all(restored).filter(_.stages.exists(input => suspects.ids(input.id)))
    val cures = regions.flatMap { region =>
      val description = new Description(region, input => suspects.finished.get(input.id))
      if (description.hasAlikeShuffles) surveyed(description, suspects.session) else None
    }
    if (cures.isEmpty) stage
    else {
      val finished = DroppedOperators.dropAgain(withCures(restored, cures))
      Check(stage, finished, cures)
      if (cures.exists(_.isOnlyForCollect)) CollectExec(finished)(() => Builder.prepared(stage)) else finished
    }
  }

  private def surveyed(description: Description, session: SessionFacts): Option[BuiltCure] =
    NativeLibrary.ask(Request.Survey(session, description.facts)) {
      case Response.Healthy        => None
      case Response.Skewed(wanted) => decided(description, session, description.evidence(wanted), MaxProbes)
    }

  private def decided(
      description: Description,
      session: SessionFacts,
      evidence: Evidence,
      probes: Int
  ): Option[BuiltCure] = {
    val verdict = NativeLibrary.ask(Request.Decide(session, description.facts, evidence)) {
      case Response.Decided(answer) => answer
    }
    val notice = new Notice(verdict, spark.sparkContext)
    verdict.action match {
      case Action.Leave =>
        notice.post()
        None
      case Action.Probe(probe) =>
        if (probes == 0) throw new PlainFailure("the decision keeps asking for jobs")
        decided(description, session, new Probes(description, spark).run(probe, evidence), probes - 1)
      case Action.Cut(cure) => Some(new Builder(description, spark).cure(cure, verdict.hotKeys, () => notice.post()))
    }
  }

  /** Replaces each cured region with its cure. An operator above a cut gets a sort if it needs an order that the cut
    * has lost.
    */
  private def withCures(plan: SparkPlan, cures: Seq[BuiltCure]): SparkPlan =
    cures.map(_.plan).find(_.original eq plan).getOrElse {
      val rebuilt = plan.withNewChildren(plan.children.map(withCures(_, cures)))
      if (rebuilt eq plan) plan else Plans.withNeededSorts(rebuilt)
    }
}

object CureSkew {
  private val MaxProbes = 64

  /** A stage's finished input shuffles, keyed by their stage ids, and in `ids` the stage ids of the shuffles that may
    * be skewed.
    */
  private final case class Suspects(session: SessionFacts, finished: Map[Int, FinishedShuffle], ids: Set[Int])
}
