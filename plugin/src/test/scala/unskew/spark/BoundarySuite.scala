package unskew.spark

import org.apache.spark.sql.internal.SQLConf
import unskew.spark.protocol._
import unskew.spark.support.{Log, Settings}

class BoundarySuite extends PlanSuite {
  test("a response with a field too many, too few or of another type is refused") {
    def read(json: String) = Span.read(Json.parse(json))
    assert(read("""{"start": 1, "end": 2}""") == Span(1, 2))
    for (
      json <- Seq(
        """{"start": 1, "end": 2, "step": 1}""",
        """{"start": 1, "stop": 2}""",
        """{"start": 1, "end": "2"}"""
      )
    ) {
      assertThrows[IllegalArgumentException](read(json))
    }
  }

  test("a panic in Rust is an exception, which the guard catches") {
    val facts = Settings.facts(session().sparkContext, SQLConf.get)
    val withoutShuffles =
      Request.Decide(facts, Region(Nil, Nil, hasDroppedRepartition = false), Evidence(Nil, Nil, Nil, Nil, Nil))
    def ask() = NativeLibrary.ask(withoutShuffles) { case _ => "an answer" }
    assert(intercept[RuntimeException](ask()).getMessage.contains("panic"))
    assert(Log.guarded("Spark's plan")(ask()) == "Spark's plan")
  }
}
