package unskew.spark

import java.lang.reflect.Modifier

import org.apache.spark.SparkConf
import org.apache.spark.sql.SparkSessionExtensions
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{ColumnarRule, SparkPlan}
import org.apache.spark.sql.internal.StaticSQLConf.SPARK_SESSION_EXTENSIONS
import unskew.spark.exec._
import unskew.spark.protocol.NativeLibrary
import unskew.spark.region.DroppedOperators
import unskew.spark.sample.{AddSample, KeySampleExec, MarkShuffles, SampledRows, ShuffleSample}
import unskew.spark.support.Log

/** The plug-in's hooks, in the order in which a query meets them.
  *
  * Each of the packages that the hooks call imports only the packages listed below it:
  *
  * {{{
  * cut        builds the plan that Rust asks for, and checks it
  * region     finds the operators that read finished shuffles, and describes them to Rust
  * sample     counts keys below each shuffle
  * exec       the nodes and expressions that cures are built from
  * support    the log, its guard and the settings
  * protocol   the messages that cross to Rust and back
  * }}}
  */
class Extension extends (SparkSessionExtensions => Unit) {
  override def apply(extensions: SparkSessionExtensions): Unit = {
    extensions.injectPlannerStrategy(_ => DroppedOperators)
    extensions.injectQueryStagePrepRule(session => new MarkShuffles(session.sparkContext))
    // AQE runs columnar rules once for each stage, just before the stage starts and after every other rule.
    extensions.injectColumnar(session =>
      new ColumnarRule {
        override def preColumnarTransitions: Rule[SparkPlan] = new CureSkew(session)
        override def postColumnarTransitions: Rule[SparkPlan] = new AddSample(session.sparkContext)
      }
    )
  }
}

object Extension {

  /** Adds the plug-in's extension after the user's own extensions. Throws if the plug-in cannot work on this Spark. */
  def register(conf: SparkConf): Unit = {
    Log.forget()
    requireKnownInternals()
    NativeLibrary.load()
    val extensions = conf.getOption(SPARK_SESSION_EXTENSIONS.key).toSeq.flatMap(_.split(',')).map(_.trim)
    val all = (extensions.filter(_.nonEmpty) :+ classOf[Extension].getName).distinct
    conf.set(SPARK_SESSION_EXTENSIONS.key, all.mkString(","))
  }

  /** Throws if this build of Spark has an abstract method that the plug-in's classes do not implement, as a vendor's
    * build may. The missing method would otherwise show only while a query runs.
    */
  private def requireKnownInternals(): Unit = {
    val reading = Seq(classOf[KeySampleExec], classOf[SampledRows], classOf[ShuffleSample], classOf[SliceExec])
    val plans =
      Seq(classOf[CutExec], classOf[ConcatExec], classOf[ZipExec], classOf[CollectExec], classOf[FirstOfKeyExec])
    val exchanges = Seq(classOf[CureShuffleExec], classOf[CureBroadcastExec], classOf[GroupedRows])
    val expressions = Seq(classOf[Hidden], classOf[RowBytes], classOf[Unpack])
    for {
      pluginClass <- reading ++ plans ++ exchanges ++ expressions
      method <- pluginClass.getMethods if Modifier.isAbstract(method.getModifiers)
    } throw new UnsupportedOperationException(s"this build of Spark is not one that we know: it has $method")
  }
}
