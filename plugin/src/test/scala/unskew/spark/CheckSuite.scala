package unskew.spark

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.ShuffleQueryStageExec
import unskew.spark.cut.{BuiltCure, Check, Slices}
import unskew.spark.exec.{CureShuffleExec, CutExec, SliceExec}
import unskew.spark.support.PlainFailure

/** Tests that `Check` rejects faulty cures. Each test damages a sound cure in one way. */
class CheckSuite extends PlanSuite {
  private lazy val cut = cutOf(
    """SELECT user, max(ts + segment) FROM events JOIN users USING (user) GROUP BY user""",
    "spark.unskew.maxBroadcast" -> "0"
  )
  private lazy val pieces = cut.collectFirst { case slice: SliceExec if isPieces(slice) => slice }.get
  private lazy val skewed = Slices.partitionsOf(pieces.tasks.head.head).head

  private def isPieces(slice: SliceExec) = slice.description.startsWith("pieces")
  private def isPartners(slice: SliceExec) = slice.description.startsWith("whole")
  private def reading(slice: SliceExec, tasks: Seq[Seq[ShufflePartitionSpec]]) = slice.copy(tasks = tasks)(slice.stage)

  private def check(cured: SparkPlan, original: SparkPlan = cut.original): Unit =
    Check(original, cured, Seq(BuiltCure(cut, Seq(pieces.stage -> Seq(skewed)), isOnlyForCollect = false)))

  private def assertFault(fault: String)(damage: PartialFunction[SparkPlan, SparkPlan]): Unit = {
    val message = intercept[PlainFailure](check(cut.transformUp(damage))).getMessage
    assert(message.contains(fault), message)
  }

  test("the sound cure passes")(check(cut))

  test("sides with unequal numbers of tasks") {
    assertFault("the sides of a join have") {
      case slice: SliceExec if isPartners(slice) => reading(slice, slice.tasks.tail)
    }
  }

  test("partners from another partition") {
    val other = CoalescedPartitionSpec((skewed + 1) % 8, (skewed + 1) % 8 + 1)
    assertFault("lacks some of its partners") {
      case slice: SliceExec if isPartners(slice) => reading(slice, slice.tasks.map(_ => Seq(other)))
    }
  }

  test("a claim of the shuffle's partitioning") {
    assertFault("claims a partitioning that it lacks") {
      case slice: SliceExec if isPieces(slice) => Claiming(slice.stage.outputPartitioning, slice)
    }
  }

  test("hot rows that stay in one task") {
    val whole = Seq(Seq(CoalescedPartitionSpec(skewed, skewed + 1)))
    val unspread = cut.transformUp {
      case slice: SliceExec if isPieces(slice) || isPartners(slice) => reading(slice, whole)
      case CureShuffleExec(_, exchange)                             => exchange.children.head
    }
    assert(intercept[PlainFailure](check(unspread)).getMessage.contains("still in one task"))
  }

  test("an aggregate of pieces") {
    assertFault("only some rows of a key") { case CureShuffleExec(_, exchange) => exchange.children.head }
  }

  test("a join of unsorted rows")(assertFault("lacks its order") { case sort: SortExec => sort.child })

  test("a stage that has left the plan") {
    assertFault("lost a stage") {
      case slice: SliceExec if slice.children.exists(_.isInstanceOf[ShuffleQueryStageExec]) =>
        slice.copy(children = Nil)(slice.stage)
    }
  }

  test("a cure of a cure") {
    assert(intercept[PlainFailure](check(cut, original = cut)).getMessage.contains("cure a cure"))
    assertFault("cured again") {
      case slice: SliceExec if isPieces(slice) => CutExec(Nil, 0, 0, slice)(slice, () => ())
    }
  }
}

private case class Claiming(override val outputPartitioning: Partitioning, child: SparkPlan) extends UnaryExecNode {
  override def output: Seq[Attribute] = child.output
  override protected def doExecute(): RDD[InternalRow] = child.execute()
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}
