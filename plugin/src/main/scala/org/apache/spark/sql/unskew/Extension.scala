package org.apache.spark.sql.unskew

import java.lang.reflect.Modifier

import org.apache.spark.SparkConf
import org.apache.spark.sql.SparkSessionExtensions
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{ColumnarRule, SparkPlan}
import org.apache.spark.sql.execution.adaptive.unskew.FinishedStageExec
import org.apache.spark.sql.internal.StaticSQLConf.SPARK_SESSION_EXTENSIONS
import org.apache.spark.sql.unskew.cut._
import org.apache.spark.sql.unskew.sample.{AddSample, MarkShuffles, SampleExec, ShuffleSample}

/** The plug-in's hooks, in the order in which a query meets them. */
class Extension extends (SparkSessionExtensions => Unit) {
  override def apply(extensions: SparkSessionExtensions): Unit = {
    extensions.injectQueryStagePrepRule(_ => MarkShuffles)
    // Spark runs these on each whole query, and then on each stage just before it starts.
    extensions.injectColumnar(_ =>
      new ColumnarRule {
        override def preColumnarTransitions: Rule[SparkPlan] = PreferCuts
        override def postColumnarTransitions: Rule[SparkPlan] = AddSample
      }
    )
    extensions.injectRuntimeOptimizerRule(new CureSkew(_))
    extensions.injectPlannerStrategy(_ => CutStrategy)
  }
}

object Extension {

  /** Adds it after the user's own extensions. Throws if it could not work here. */
  def register(conf: SparkConf): Unit = {
    Log.forget()
    requireKnownInternals()
    NativeLibrary.load()
    val extensions = conf.get(SPARK_SESSION_EXTENSIONS).getOrElse(Nil) :+ classOf[Extension].getName
    conf.set(SPARK_SESSION_EXTENSIONS, extensions.distinct)
  }

  /** A vendor's build may ask more of a plan's nodes. That would otherwise show only while a query runs. */
  private def requireKnownInternals(): Unit = {
    val plans = Seq(classOf[SampleExec], classOf[SliceExec], classOf[CutExec], classOf[Cut], classOf[Planned])
    val others = Seq(classOf[FinishedStageExec], classOf[ShuffleSample], classOf[Hidden], classOf[Unpack])
    for (own <- plans ++ others; method <- own.getMethods if Modifier.isAbstract(method.getModifiers)) {
      throw new UnsupportedOperationException(s"this build of Spark is not one that we know: it has $method")
    }
    PreferCuts.requireField()
  }
}
