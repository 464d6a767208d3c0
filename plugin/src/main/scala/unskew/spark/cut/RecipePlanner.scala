package unskew.spark.cut

import scala.collection.mutable

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.{InternalRow, QueryPlanningTracker}
import org.apache.spark.sql.catalyst.analysis._
import org.apache.spark.sql.catalyst.catalog.{InMemoryCatalog, SessionCatalog}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.optimizer.{NormalizeNaNAndZero, Optimizer}
import org.apache.spark.sql.catalyst.parser.CatalystSqlParser
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{LeafExecNode, SparkPlan, SparkPlanner, SparkStrategy, UnionExec}
import org.apache.spark.sql.execution.exchange.{BroadcastExchangeExec, EnsureRequirements, ShuffleExchangeExec}
import org.apache.spark.sql.types.{BooleanType, DataType}
import unskew.spark.exec.{ConcatExec, CureBroadcastExec, CureShuffleExec, Hidden, Plans}
import unskew.spark.protocol.Recipe
import unskew.spark.region.UserExpression
import unskew.spark.support.SparkDefaults

/** Turns a recipe's SQL into a physical plan, with none of the session's settings, functions, rules or strategies.
  *
  * The steps are analysed and optimised over stand-ins, so the user's own plan and expressions are never moved.
  */
object RecipePlanner {
  private lazy val analyzer = new Analyzer(new SessionCatalog(new InMemoryCatalog(), FunctionRegistry.builtin))
  private lazy val optimizer = new Optimizer(analyzer.catalogManager) {}

  /** Returns the physical plan for a recipe.
    *
    * @param rowsOf
    *   builds new nodes for the input of a given name, with the column names that the recipe's steps use
    */
  def plan(recipe: Recipe, expressions: Map[String, UserExpression], spark: SparkSession)(
      rowsOf: String => SparkPlan
  ): SparkPlan = {
    val inputs = recipe.inputs.map(input => input.name -> rowsOf(input.name).output).toMap
    val conf = spark.sessionState.conf
    val optimised = SparkDefaults(conf, recipe.partitions)(optimizer.execute(analysed(recipe, inputs, expressions)))
    val logical = optimised.transformUp { case node =>
      withUserExpressions(withHiddenValues(withPlainKey(node)), expressions) match {
        case input: RecipeInput => PlannedInput(renamed(rowsOf(input.name), input.output))
        case other              => other
      }
    }
    val physical =
      SparkDefaults(conf, recipe.partitions)(EnsureRequirements().apply(planner(spark).plan(logical).next()))
    physical.transformUp {
      case PlannedInputExec(rows)           => rows
      case union: UnionExec                 => ConcatExec(union.output, Nil, union.children)
      case shuffle: ShuffleExchangeExec     => CureShuffleExec(None, shuffle)
      case broadcast: BroadcastExchangeExec => CureBroadcastExec(broadcast)
    }
  }

  private def analysed(
      recipe: Recipe,
      inputs: Map[String, Seq[Attribute]],
      expressions: Map[String, UserExpression]
  ): LogicalPlan = {
    val known = mutable.Map.empty[String, LogicalPlan]
    inputs.foreach { case (name, columns) => known(name) = RecipeInput(name, columns.map(_.newInstance())) }
    for (step <- recipe.steps) {
      val parsed = CatalystSqlParser.parsePlan(step.sql).transformUp { case table: UnresolvedRelation =>
        SubqueryAlias(table.multipartIdentifier.last, known(table.multipartIdentifier.last))
      }
      known(step.name) =
        analyzer.executeAndCheck(parsed.transformAllExpressions(standIn(expressions)), new QueryPlanningTracker())
    }
    known(recipe.steps.last.name)
  }

  private def standIn(expressions: Map[String, UserExpression]): PartialFunction[Expression, Expression] = {
    case call: UnresolvedFunction if expressions.contains(call.nameParts.head) =>
      expressions(call.nameParts.head).expression match {
        // A literal gets no stand-in, because Spark requires a constant for an offset or a fraction.
        case constant: Literal => constant
        case other             => Opaque(call.nameParts.head, other.dataType, call.arguments)
      }
  }

  private def withUserExpressions(node: LogicalPlan, expressions: Map[String, UserExpression]): LogicalPlan =
    node.transformExpressionsUp { case call: Opaque =>
      val user = expressions(call.name)
      val arguments = user.columns.map(_.exprId).zip(call.children).toMap
      user.expression.transformUp { case column: Attribute => arguments(column.exprId) }
    }

  /** Removes the optimiser's normalisation of floats from a window's key. Spark has already normalised the key for the
    * user's window, and normalising it again would cost another shuffle.
    */
  private def withPlainKey(node: LogicalPlan): LogicalPlan = node match {
    case window: Window =>
      window.copy(partitionSpec = window.partitionSpec.map {
        case KnownFloatingPointNormalized(NormalizeNaNAndZero(part)) => part
        case part                                                    => part
      })
    case _ => node
  }

  /** Wraps a node's literals in `Hidden`. The literals of a window's frame and of a limit stay, because Spark matches
    * on them and they hold nothing of the data.
    */
  private def withHiddenValues(node: LogicalPlan): LogicalPlan = node match {
    case _: Window | _: GlobalLimit | _: LocalLimit => node
    case _                                          =>
      node.transformExpressionsUp {
        case literal: Literal if literal.value != null && literal.dataType != BooleanType => Hidden(literal)
      }
  }

  private def renamed(rows: SparkPlan, columns: Seq[Attribute]): SparkPlan =
    Plans.projected(
      rows,
      columns.zip(rows.output).map { case (column, source) => Alias(source, column.name)(column.exprId) }
    )

  /** Returns Spark's own planner, without the strategies that an extension or the user has added. */
  private def planner(spark: SparkSession): SparkPlanner = {
    val sessionPlanner = spark.sessionState.planner
    new SparkPlanner(sessionPlanner.session, sessionPlanner.experimentalMethods) {
      override def strategies: Seq[SparkStrategy] =
        Inputs +: super.strategies.filterNot(experimentalMethods.extraStrategies.contains)
    }
  }

  private object Inputs extends SparkStrategy {
    override def apply(plan: LogicalPlan): Seq[SparkPlan] = Seq(plan).collect { case PlannedInput(rows) =>
      PlannedInputExec(rows)
    }
  }
}

/** A logical stand-in for the rows that a recipe reads. */
private case class RecipeInput(name: String, output: Seq[Attribute]) extends LeafNode with MultiInstanceRelation {
  override def newInstance(): LogicalPlan = copy(output = output.map(_.newInstance()))
  override def computeStats(): Statistics = Statistics(Long.MaxValue)
}

/** The logical node for one reading of a recipe's input, whose physical plan is already built. */
private case class PlannedInput(rows: SparkPlan) extends LeafNode {
  override def output: Seq[Attribute] = rows.output
  override def computeStats(): Statistics = Statistics(Long.MaxValue)
}

/** A leaf that hides the physical plan of a recipe's input, so that Spark adds no shuffles inside that plan. */
private case class PlannedInputExec(rows: SparkPlan) extends LeafExecNode {
  override def output: Seq[Attribute] = rows.output
  override def outputPartitioning: Partitioning = rows.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = rows.outputOrdering
  override protected def doExecute(): RDD[InternalRow] = rows.execute()
}

/** A stand-in for one of the user's expressions while a recipe is analysed and optimised. */
private case class Opaque(name: String, dataType: DataType, children: Seq[Expression])
    extends Expression
    with Unevaluable {
  override def nullable: Boolean = true
  override protected def withNewChildrenInternal(newChildren: IndexedSeq[Expression]): Expression =
    copy(children = newChildren)
}
