package unskew.spark.cut

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.optimizer.{BuildLeft, BuildRight, BuildSide}
import org.apache.spark.sql.catalyst.plans._
import org.apache.spark.sql.catalyst.plans.physical.BroadcastDistribution
import org.apache.spark.sql.execution.{FilterExec, ProjectExec, SparkPlan}
import org.apache.spark.sql.execution.exchange.BroadcastExchangeExec
import org.apache.spark.sql.execution.joins._
import unskew.spark.exec.{CureBroadcastExec, FirstOfKeyExec, RowBytes}
import unskew.spark.exec.Plans._
import unskew.spark.protocol
import unskew.spark.protocol.{JoinMethod, Side}
import unskew.spark.region.{Node, Values}
import unskew.spark.support.PlainFailure

/** Builds Spark's own join operators, with the keys and the condition of a region's join. `plan.rs` says which rows
  * each plan gives.
  */
final class Joins(nodes: IndexedSeq[Node]) {
  private def joinAt(node: Int): ShuffledJoin = nodes(node).plan.asInstanceOf[ShuffledJoin]

  def pairs(
      node: Int,
      joinType: Option[protocol.JoinType],
      method: JoinMethod,
      leftRows: SparkPlan,
      rightRows: SparkPlan
  ): SparkPlan = {
    val join = joinAt(node)
    import join.{condition, leftKeys, rightKeys}
    val (left, right) = (ofSide(leftRows, join.left), ofSide(rightRows, join.right))
    val sparksType = joinType.fold(join.joinType) {
      case protocol.JoinType.Inner => Inner
      case protocol.JoinType.Left  => LeftOuter
      case protocol.JoinType.Right => RightOuter
      case other                   => throw new PlainFailure(s"pieces cannot be joined as $other")
    }
    method match {
      case JoinMethod.SortMerge =>
        withNeededSorts(SortMergeJoinExec(leftKeys, rightKeys, sparksType, condition, left, right))
      case JoinMethod.Hash(side) =>
        ShuffledHashJoinExec(leftKeys, rightKeys, sparksType, build(side), condition, left, right)
      case JoinMethod.Broadcast(side) =>
        val bare = BroadcastHashJoinExec(leftKeys, rightKeys, sparksType, build(side), condition, left, right)
        bare.withNewChildren(bare.children.zip(bare.requiredChildDistribution).map {
          case (child, BroadcastDistribution(mode)) => CureBroadcastExec(BroadcastExchangeExec(mode, child))
          case (child, _)                           => child
        })
    }
  }

  def matchable(node: Int, side: Side, onePerKey: Boolean, rows: SparkPlan): SparkPlan = {
    val key = keyOf(joinAt(node), side)
    def withoutNulls(input: SparkPlan) = FilterExec(key.map(IsNotNull(_): Expression).reduce(And), input)
    if (onePerKey) projected(withoutNulls(FirstOfKeyExec(key, rows)), columnsIn(key, rows)) else withoutNulls(rows)
  }

  def matches(node: Int, side: Side, rows: SparkPlan, partners: SparkPlan): SparkPlan = {
    val join = joinAt(node)
    val read = projected(rows, columnsIn(keyOf(join, side) ++ join.condition, rows))
    withNeededSorts(
      SortMergeJoinExec(keyOf(join, side), keyOf(join, other(side)), LeftSemi, join.condition, read, partners)
    )
  }

  def unpaired(node: Int, side: Side, rows: SparkPlan, matches: SparkPlan): SparkPlan = {
    val join = joinAt(node)
    val key = keyOf(join, side)
    val joinType = Some(join.joinType).collect { case LeftExistence(existence) => existence }.getOrElse(LeftAnti)
    join.condition.fold[SparkPlan](
      withNeededSorts(SortMergeJoinExec(key, keyOf(join, other(side)), joinType, None, rows, matches))
    ) { condition =>
      // Rows that are equal in every column that the join reads have the same matches.
      val read = RowBytes(columnsIn(key :+ condition, rows))
      val (bytes, matched) = (Alias(read, "read")(), (key :+ read).map(Alias(_, "matched")()))
      val (left, right) = (ProjectExec(rows.output :+ bytes, rows), ProjectExec(matched, matches))
      val decided = SortMergeJoinExec(key :+ bytes.toAttribute, matched.map(_.toAttribute), joinType, None, left, right)
      projected(withNeededSorts(decided), decided.output.filterNot(_.exprId == bytes.exprId))
    }
  }

  /** Returns the rows with only the columns of the join's original side, and so without the columns that a recipe has
    * added.
    */
  private def ofSide(rows: SparkPlan, side: SparkPlan): SparkPlan =
    projected(rows, side.output.filter(rows.outputSet.contains))

  private def columnsIn(expressions: Seq[Expression], rows: SparkPlan): Seq[Attribute] = {
    val read = expressions.flatMap(_.collect { case column: Attribute => column })
    Values.distinct(read.filter(rows.outputSet.contains))
  }

  private def keyOf(join: ShuffledJoin, side: Side): Seq[Expression] =
    if (side == Side.Left) join.leftKeys else join.rightKeys
  private def other(side: Side): Side = if (side == Side.Left) Side.Right else Side.Left
  private def build(side: Side): BuildSide = if (side == Side.Left) BuildLeft else BuildRight
}
