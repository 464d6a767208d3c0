package users

import java.util.concurrent.atomic.AtomicInteger

import org.apache.spark.sql.api.java.UDF1

/** A UDF that returns its argument and counts its calls, so that a test can tell whether a cure ran it more often. */
final class CountedCalls extends UDF1[java.lang.Long, java.lang.Long] {
  override def call(value: java.lang.Long): java.lang.Long = {
    CountedCalls.calls.incrementAndGet()
    value
  }
}

object CountedCalls {
  val calls = new AtomicInteger()
}
