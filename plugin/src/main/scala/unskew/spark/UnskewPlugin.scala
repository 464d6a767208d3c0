package unskew.spark

import java.util.{Collections, Map => JavaMap, Properties}

import org.apache.spark.SparkContext
import org.apache.spark.api.plugin.{DriverPlugin, ExecutorPlugin, PluginContext, SparkPlugin}
import org.slf4j.LoggerFactory

/** The plug-in's entry point, which the setting `spark.plugins` names.
  *
  * This class must load under any Spark and any Scala, if only to say that the JAR is the wrong one. So the class uses
  * nothing of Scala's collections, and nothing of Spark's but the plug-in interface.
  */
class UnskewPlugin extends SparkPlugin {
  override def executorPlugin(): ExecutorPlugin = null

  override def driverPlugin(): DriverPlugin = new DriverPlugin {
    override def init(spark: SparkContext, context: PluginContext): JavaMap[String, String] = {
      try {
        requireMatchingLine(spark.version)
        Extension.register(context.conf())
      } catch {
        case error @ (_: Exception | _: LinkageError) =>
          LoggerFactory.getLogger("unskew").warn("the plug-in is off, and Spark runs its own plans: " + error)
      }
      Collections.emptyMap()
    }
  }

  private def requireMatchingLine(sparkVersion: String): Unit = {
    val built = new Properties()
    val stream = classOf[UnskewPlugin].getResourceAsStream("/unskew/build.properties")
    try built.load(stream)
    finally stream.close()
    val scalaVersion = scala.util.Properties.versionNumberString
    val sparkLine = built.getProperty("spark")
    val scalaLine = built.getProperty("scala")
    if (!sparkVersion.startsWith(sparkLine + ".") || !scalaVersion.startsWith(scalaLine + ".")) {
      throw new UnsupportedOperationException(
        "this JAR is for Spark " + sparkLine + " with Scala " + scalaLine + ", but this is Spark " + sparkVersion +
          " with Scala " + scalaVersion + "; use the JAR of that line"
      )
    }
  }
}
