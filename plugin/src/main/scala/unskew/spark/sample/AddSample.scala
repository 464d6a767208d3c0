package unskew.spark.sample

import org.apache.spark.SparkContext
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.exchange.{ShuffleExchangeExec, ShuffleExchangeLike}
import unskew.spark.support.{Log, Settings}

/** The rule that puts a `KeySampleExec` below a marked shuffle as the shuffle's stage starts. By then Spark has matched
  * the shuffle with equal shuffles for reuse.
  */
final class AddSample(spark: SparkContext) extends Rule[SparkPlan] {
  override def apply(plan: SparkPlan): SparkPlan = Log.guardedQuietly(plan) {
    if (!Settings.isOff(conf)) sayWhatIsLeftAlone(plan)
    (plan, plan.getTagValue(MarkShuffles.Mark)) match {
      case (shuffle: ShuffleExchangeExec, Some(columns)) if !shuffle.child.supportsColumnar =>
        val key = MarkShuffles.keyOf(shuffle.outputPartitioning).get
        shuffle.withNewChildren(Seq(KeySampleExec(key, columns, shuffle.child)(new ShuffleSample())))
      case _ => plan
    }
  }

  private def sayWhatIsLeftAlone(plan: SparkPlan): Unit = {
    def shuffles = plan.collect { case shuffle: ShuffleExchangeLike => shuffle }
    if (Settings.isStreaming(spark)) {
      Log.once("streaming queries are left alone")
    } else if (!conf.adaptiveExecutionEnabled && shuffles.nonEmpty) {
      Log.once("a query without AQE is left alone, as where spark.sql.adaptive.enabled is false")
    } else if (shuffles.exists(shuffle => shuffle.supportsColumnar || !shuffle.isInstanceOf[ShuffleExchangeExec])) {
      Log.once("columnar shuffles, and others that are not Spark's own, are left alone")
    }
  }
}
