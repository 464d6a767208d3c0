package unskew.spark.support

import java.util.concurrent.ConcurrentHashMap

import scala.util.control.NonFatal

import org.apache.spark.SparkException
import org.apache.spark.sql.internal.SQLConf
import org.slf4j.{Logger, LoggerFactory}

/** A failure whose message the plug-in wrote itself, so that the message holds no value of the data and is safe to log.
  */
final class PlainFailure(message: String) extends RuntimeException(message)

/** The driver's log, and the guard that keeps a failure in the plug-in from failing the query. */
object Log {
  val logger: Logger = LoggerFactory.getLogger("unskew")

  private val logged = ConcurrentHashMap.newKeySet[String]()
  private val MaxMessageLength = 300

  def forget(): Unit = logged.clear()

  /** Logs a warning only the first time that it occurs in an application. */
  def once(message: String): Unit = if (logged.add(message)) logger.warn(message)

  /** Runs `work`, or logs its failure and returns `otherwise`. This guard is for the work on a skewed shuffle, which is
    * tried only once.
    */
  def guarded[T](otherwise: => T)(work: => T): T =
    guard(otherwise, error => logger.warn(failure(error)))(work)

  /** Runs `work`, or returns `otherwise` if it fails. This guard is for work that every query repeats, so it logs each
    * class of failure only once.
    */
  def guardedQuietly[T](otherwise: => T)(work: => T): T =
    guard(otherwise, error => if (logged.add(error.getClass.getName)) logger.warn(failure(error)))(work)

  private def guard[T](otherwise: => T, warn: Throwable => Unit)(work: => T): T =
    try work
    catch {
      case error @ (NonFatal(_) | _: LinkageError | _: StackOverflowError) if !isCancellation(error) =>
        warn(error)
        if (!Settings.hidesValues(SQLConf.get)) logger.debug("the failure in full", error)
        otherwise
    }

  private def isCancellation(error: Throwable): Boolean = error match {
    case null                    => false
    case _: InterruptedException => true
    case _: SparkException if String.valueOf(error.getMessage).matches("(?s)(\\[\\w+\\] )?Job \\d+ cancelled.*") => true
    case _ => isCancellation(error.getCause)
  }

  /** Returns the log line for a failure. While values are hidden, the line leaves out any message but a
    * `PlainFailure`'s, because a message may quote a recipe and with it a key.
    */
  private def failure(error: Throwable): String = {
    val message =
      Option(error.getMessage).filter(_ => error.isInstanceOf[PlainFailure] || !Settings.hidesValues(SQLConf.get))
    val detail = message.map(text => ": " + text.takeWhile(_ != '\n').take(MaxMessageLength))
    s"Spark runs its own plan, as ours failed with ${error.getClass.getName}${detail.getOrElse("")}"
  }
}
