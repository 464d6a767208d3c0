package unskew.spark

import org.apache.spark.ShuffleDependency
import org.apache.spark.sql.catalyst.expressions.SortOrder
import org.apache.spark.sql.catalyst.plans.physical.UnknownPartitioning
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec
import org.apache.spark.sql.execution.joins.ShuffledJoin
import unskew.spark.exec.{CollectExec, Hidden, SliceExec}

class CutSuite extends PlanSuite {
  test("a chain of joins is cut by position, with no shuffle, broadcast or literal of ours") {
    val cut = cutOf("""SELECT * FROM events LEFT JOIN users a USING (user)
                       LEFT JOIN (SELECT user, count(*) FROM users GROUP BY user) b USING (user)""")
    assert(!namesIn(cut).exists(_.endsWith("Exchange")))
    assert(!cut.exists(_.expressions.exists(_.exists(_.isInstanceOf[Hidden]))))
    assert(cut.collect {
      case slice: SliceExec if slice.description.startsWith("pieces") => slice.tasks.size
    } == Seq(8))
  }

  test("every node claims the tasks that it really has, and no key") {
    val cut = cutOf(Full)
    for (node <- cut.collect { case join: ShuffledJoin => join +: join.children }.flatten :+ cut) {
      assert(node.outputPartitioning == UnknownPartitioning(node.execute().getNumPartitions), node)
    }
  }

  test("each stage is in the plan once, however often it is read") {
    assert(cutOf(Full).collect { case stage: ShuffleQueryStageExec => stage.id }.sorted == Seq(0, 1))
  }

  test("an aggregate after a join gets its partial step in each piece") {
    val names = namesIn(cutOf("SELECT user, sum(ts + segment) FROM events JOIN users USING (user) GROUP BY user"))
    assert(names.containsSlice(Seq("HashAggregate", "UnskewShuffle", "Exchange", "HashAggregate")), names)
  }

  test("partners that may differ between pieces are computed once") {
    val query =
      "SELECT id, n > -1 FROM events JOIN (SELECT user, first(segment) AS n FROM users GROUP BY user) USING (user)"
    assert(namesIn(cutOf(query)).contains("UnskewBroadcast"))
    assert(cutsIn(planOf(query, "spark.unskew.maxBroadcast" -> "0")).isEmpty)
  }

  test("a sum after a window is cut only if no piece of it can overflow") {
    def cuts(summed: String) = cutsIn(
      planOf(
        s"""SELECT user, n DIV 100, sum(v) FROM (
            SELECT *, row_number() OVER (PARTITION BY user ORDER BY id, v) AS n
            FROM (SELECT *, $summed AS v FROM events))
            GROUP BY 1, 2""",
        "spark.sql.ansi.enabled" -> "true"
      )
    ).size
    assert(cuts("ts") == 1)
    assert(cuts("IF(id = 0, -8000000000000000000, IF(id IN (1, 2), 8000000000000000000, 0))") == 0)
  }

  test("a shuffle of ours has no checksums") {
    val dependencies = cutOf(Numbered).collect { case shuffle: ShuffleExchangeExec => shuffle.shuffleDependency }
    val checksums =
      classOf[ShuffleDependency[_, _, _]].getMethods.filter(_.getName == "checksumMismatchFullRetryEnabled")
    assert(dependencies.nonEmpty && !dependencies.exists(shuffle => checksums.exists(_.invoke(shuffle) == true)))
  }

  test("a sort that Spark has dropped comes back") {
    val plan = planOf("SELECT * FROM users LEFT JOIN events USING (user) SORT BY user")
    val stage = collect(plan) { case collected: CollectExec => collected.child }.head
    val order = cutsIn(plan).head.original.outputOrdering
    assert(order.size == 1 && SortOrder.orderingSatisfies(stage.outputOrdering, order), plan)
  }

  test("a sort on a dominant value is cut, in either direction") {
    for (order <- Seq("user", "user DESC")) {
      val frame = session().sql(s"SELECT user, id FROM events ORDER BY $order")
      val users = frame.collect().map(_.getString(0)).toSeq
      assert(users == (if (order == "user") users.sorted else users.sorted.reverse) && users.size == 4000)
      assert(cutsIn(frame.queryExecution.executedPlan).size == 1, frame.queryExecution.executedPlan)
    }
  }

  test("a repartition that Spark has dropped is kept") {
    assert(cutsIn(planOf("SELECT /*+ REPARTITION(user) */ * FROM users LEFT JOIN events USING (user)")).isEmpty)
  }

  test("a DataFrame that was collected still gives its RDD Spark's own tasks") {
    val frame = session().sql(Numbered)
    frame.collect()
    assert(cutsIn(frame.queryExecution.executedPlan).nonEmpty)
    val withGuest = frame.queryExecution.toRdd.mapPartitions(rows => Iterator(rows.exists(_.getString(1) == "guest")))
    assert(withGuest.collect().count(identity) == 1)
  }
}
