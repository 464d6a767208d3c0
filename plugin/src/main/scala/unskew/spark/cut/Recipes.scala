package unskew.spark.cut

import scala.collection.mutable

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.expressions.{Alias, Attribute, AttributeReference, NamedExpression}
import org.apache.spark.sql.execution.{ProjectExec, SparkPlan}
import org.apache.spark.sql.types.{DataType, LongType}
import unskew.spark.protocol.{Plan, Recipe}
import unskew.spark.region.{Description, Values}
import unskew.spark.support.PlainFailure

/** Puts recipes in the place of a region's nodes, and translates between Spark's attributes and the column names in the
  * recipes' SQL.
  */
final class Recipes(description: Description, spark: SparkSession) {
  import description.{nodes, values}

  /** The columns that recipes add, such as a window's ranges, by their names. */
  private val added = mutable.Map.empty[String, Attribute]

  def countColumn(name: String): Attribute =
    added.getOrElseUpdate(name, AttributeReference(name, LongType, nullable = false)())

  /** Returns a recipe's physical plan. The plan outputs the replaced node's columns, and then the columns that the
    * recipe has added for a later recipe.
    */
  def plan(recipe: Recipe, build: Plan => SparkPlan): SparkPlan = {
    val names = recipe.columns.map(column => column.id -> column.name).toMap
    val expressions = recipe.expressions.map(named => named.name -> values.expression(named.id)).toMap
    val planned = RecipePlanner.plan(recipe, expressions, spark) { name =>
      val rows = build(recipe.inputs.find(_.name == name).get.rows)
      val columns = Values.distinct(rows.output)
      ProjectExec(columns.map(column => Alias(column, names.getOrElse(column.exprId.id, column.name))()), rows)
    }
    val originals = recipe.columns.map(column => column.name -> values.attribute(column.id)).toMap
    val rows = ProjectExec(
      planned.output.map(column => as(originals.getOrElse(column.name, addedColumn(column)), column)),
      planned
    )

    val node = nodes(recipe.node)
    description.windows.get(node) match {
      case None         => ProjectExec(description.aggregates(node).aggregate.resultExpressions, rows)
      case Some(window) =>
        val columns = node.input.plan.output ++ window.results
        val known = (columns ++ window.calls.map(_._2)).map(_.exprId).toSet
        ProjectExec(columns ++ rows.output.filterNot(column => known(column.exprId)), rows)
    }
  }

  private def addedColumn(column: Attribute): Attribute = added.getOrElseUpdate(column.name, column.newInstance())

  /** Gives a recipe's column the identity that the rest of the plan knows it by. */
  private def as(original: Attribute, column: Attribute): NamedExpression = {
    if (!DataType.equalsIgnoreNullability(column.dataType, original.dataType)) {
      throw new PlainFailure(s"a recipe gives ${column.dataType} for ${original.dataType}")
    }
    Alias(column, original.name)(original.exprId, explicitMetadata = Some(original.metadata))
  }
}
