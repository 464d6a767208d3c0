package org.apache.spark.sql.unskew.cut

import scala.collection.mutable

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.catalyst.{InternalRow, QueryPlanningTracker}
import org.apache.spark.sql.catalyst.analysis.{MultiInstanceRelation, UnresolvedFunction, UnresolvedRelation}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.codegen.{CodegenContext, ExprCode}
import org.apache.spark.sql.catalyst.parser.CatalystSqlParser
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.internal.{SessionState, SQLConf}
import org.apache.spark.sql.types.{BooleanType, DataType}
import org.apache.spark.sql.unskew.JsonArray
import org.apache.spark.sql.unskew.region.Values

/** Rust's steps as an optimised plan. The session analyses them over stand-ins, and so never sees the user's own plan
  * or expressions a second time.
  *
  * @param columnsOf
  *   the columns of the input of some name, under the names that the steps use
  */
final class Recipe(steps: JsonNode, columnsOf: String => Seq[Attribute], values: Values, session: SessionState) {
  import Recipe._

  private val template: LogicalPlan = SQLConf.withExistingConf(withoutSubqueries(session.conf)) {
    val known = mutable.Map.empty[String, LogicalPlan]
    val analysed = steps.items.map { step =>
      val parsed = CatalystSqlParser.parsePlan(step.get("sql").asText).transformUp { case table: UnresolvedRelation =>
        val name = table.multipartIdentifier.last
        SubqueryAlias(name, known.getOrElseUpdate(name, RecipeInput(name, columnsOf(name).map(_.newInstance()))))
      }
      val plan = session.analyzer.executeAndCheck(parsed.transformAllExpressions(standIn), new QueryPlanningTracker())
      known(step.get("name").asText) = plan
      plan
    }
    session.optimizer.execute(analysed.last).transformUp { case node => withUserExpressions(withHiddenValues(node)) }
  }

  /** Calls `rowsOf` for each reading of an input, as AQE tells a plan's nodes apart by their identity. */
  def over(rowsOf: String => LogicalPlan, isPinned: Boolean): LogicalPlan = {
    def build(node: LogicalPlan): LogicalPlan = marked(node match {
      case input: RecipeInput =>
        val rows = rowsOf(input.name)
        Project(input.output.zip(rows.output).map { case (own, source) => Alias(source, own.name)(own.exprId) }, rows)
      // Otherwise AQE might broadcast the side whose rows must each stay in one task.
      case join: Join if isPinned && join.hint == JoinHint.NONE =>
        val pinned = Some(HintInfo(Some(NO_BROADCAST_AND_REPLICATION)))
        join.copy(left = build(join.left), right = build(join.right), hint = JoinHint(pinned, pinned))
      case _ => node.withNewChildren(node.children.map(build))
    })
    build(template)
  }

  private def standIn: PartialFunction[Expression, Expression] = {
    case call: UnresolvedFunction if call.nameParts.head.startsWith(OpaquePrefix) =>
      val id = call.nameParts.head.stripPrefix(OpaquePrefix).toInt
      values.expression(id).expression match {
        // Spark wants to see a constant for an offset or a fraction.
        case constant: Literal if call.arguments.isEmpty => constant
        case other                                       => Opaque(id, other.dataType, call.arguments)
      }
  }

  private def withUserExpressions(node: LogicalPlan): LogicalPlan = node.transformExpressionsUp { case call: Opaque =>
    val user = values.expression(call.id)
    val arguments = user.columns.map(_.exprId).zip(call.children).toMap
    user.expression.transformUp { case column: Attribute => arguments(column.exprId) }
  }

  /** Spark matches on the literals of a window's frame and of a limit, which hold nothing of the data. */
  private def withHiddenValues(node: LogicalPlan): LogicalPlan = node match {
    case _: Window | _: GlobalLimit | _: LocalLimit => node
    case _                                          =>
      node.transformExpressionsUp {
        case own: Literal if own.value != null && own.dataType != BooleanType => Hidden(own)
      }
  }
}

object Recipe {
  private val OpaquePrefix = "opaque_"
  private val Mark = TreeNodeTag[Unit]("unskew.recipe")

  def isPartOfOne(node: LogicalPlan): Boolean = node.getTagValue(Mark).nonEmpty

  def marked(node: LogicalPlan): LogicalPlan = {
    node.setTagValue(Mark, ())
    node
  }

  /** AQE can plan no subquery that the query did not start with. */
  private def withoutSubqueries(conf: SQLConf): SQLConf = {
    val own = conf.clone()
    own.setConf(SQLConf.RUNTIME_BLOOM_FILTER_ENABLED, false)
    own.setConf(SQLConf.DYNAMIC_PARTITION_PRUNING_ENABLED, false)
    own.setConf(SQLConf.CROSS_JOINS_ENABLED, true)
    own
  }
}

/** Stands in for the rows that a recipe reads. */
case class RecipeInput(name: String, output: Seq[Attribute]) extends LeafNode with MultiInstanceRelation {
  override def newInstance(): LogicalPlan = copy(output = output.map(_.newInstance()))
  override def computeStats(): Statistics = Statistics(Long.MaxValue)
}

/** Stands in for an expression of the user's. */
case class Opaque(id: Int, dataType: DataType, children: Seq[Expression]) extends Expression with Unevaluable {
  override def nullable: Boolean = true
  override protected def withNewChildrenInternal(own: IndexedSeq[Expression]): Expression = copy(children = own)
}

/** A literal that prints as `?`. A recipe holds hot keys and sort keys, and Spark logs every plan. */
case class Hidden(literal: Literal) extends LeafExpression {
  override def dataType: DataType = literal.dataType
  override def nullable: Boolean = false
  override def foldable: Boolean = true
  override def eval(input: InternalRow): Any = literal.value
  override def toString: String = "?"
  override def sql: String = "?"
  override protected def doGenCode(context: CodegenContext, result: ExprCode): ExprCode = literal.genCode(context)
}
