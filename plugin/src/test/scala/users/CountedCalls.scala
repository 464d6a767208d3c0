package users

import java.util.concurrent.atomic.AtomicInteger

import org.apache.spark.sql.api.java.UDF1

/** A UDF that gives back its argument, and that a job could tell to have run more often. */
final class CountedCalls extends UDF1[java.lang.Long, java.lang.Long] {
  override def call(value: java.lang.Long): java.lang.Long = {
    CountedCalls.calls.incrementAndGet()
    value
  }
}

object CountedCalls {
  val calls = new AtomicInteger()
}
