package unskew.spark.region

import java.util.{Collections, IdentityHashMap}

import scala.collection.mutable

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, AggregateFunction}
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive.{AdaptiveSparkPlanExec, QueryStageExec}
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec
import org.apache.spark.sql.execution.exchange.{BroadcastExchangeLike, Exchange, ReusedExchangeExec}
import org.apache.spark.sql.execution.joins.BaseJoinExec
import org.apache.spark.sql.execution.python.EvalPythonExec
import org.apache.spark.sql.execution.window.{WindowExecBase, WindowGroupLimitExec}
import org.apache.spark.sql.types.{DoubleType, FloatType}
import unskew.spark.exec.{BuiltIns, CutExec}
import unskew.spark.protocol
import unskew.spark.protocol.{Definition, Expressions, UpperBound, UpstreamNode, Uses}
import unskew.spark.sample.KeySampleExec

/** Lists the columns that a plan's nodes read and the functions that they call. Rust judges from those lists which
  * values repeat on a retry.
  */
object Lineage extends PredicateHelper {

  /** Returns every node that may run again if a stage's output is lost, with each node after its inputs. */
  def below(stage: SparkPlan): Seq[UpstreamNode] = {
    val seen = Collections.newSetFromMap(new IdentityHashMap[SparkPlan, java.lang.Boolean]())
    val nodes = mutable.ArrayBuffer.empty[UpstreamNode]
    def add(plan: SparkPlan): Unit = if (seen.add(plan)) {
      sourcesOf(plan).foreach(add)
      nodes += UpstreamNode(plan.nodeName, runsRdd(plan), expressionsOf(plan))
    }
    add(stage)
    nodes.toVector
  }

  /** Whether an `ORDER BY`, or a window over all rows, has sorted a plan's rows since a shuffle last spread them. */
  def isSorted(plan: SparkPlan): Boolean = plan match {
    case sort: SortExec if sort.global                                                       => true
    case window: WindowExecBase if window.partitionSpec.isEmpty && window.orderSpec.nonEmpty => true
    case exchange: Exchange if exchange.outputPartitioning.numPartitions != 1                => false
    case _ => sourcesOf(plan).exists(isSorted)
  }

  def expressionsOf(plan: SparkPlan): Expressions = {
    def defining(definitions: Seq[Definition], conditions: Seq[Expression] = Nil) =
      Expressions(definitions, uses(conditions), Nil)
    def byPosition(columns: Seq[Attribute], sources: Seq[Seq[Expression]]) =
      defining(columns.indices.map(at => definition(Seq(columns(at)), sources.map(_(at)))))
    plan match {
      case _: ProjectExec | _: WindowExecBase => defining(aliasesIn(plan.expressions))
      case filter: FilterExec                 => ofFilter(filter)
      case aggregate: BaseAggregateExec       => defining(ofAggregate(aggregate), aggregate.groupingExpressions)
      case python: EvalPythonExec             => defining(Seq(definition(python.resultAttrs, python.udfs)))
      case generate: GenerateExec             =>
        defining(Seq(definition(generate.generatorOutput, Seq(generate.generator))), Seq(generate.generator))
      case expand: ExpandExec          => byPosition(expand.output, expand.projections)
      case union: UnionExec            => byPosition(union.output, union.children.map(_.output))
      case reused: ReusedExchangeExec  => byPosition(reused.output, Seq(reused.child.output))
      case scan: InMemoryTableScanExec => byPosition(scan.relation.output, Seq(scan.relation.cachedPlan.output))
      case sort: SortExec              => defining(sort.sortOrder.map(key => definition(Nil, Seq(key))))
      case join: BaseJoinExec          => defining(Errors.ofSecondMatch(join).map(Definition(Nil, _)), join.expressions)
      // Leaves, exchanges and the like change no value, and leave it to a later node to decide which rows there are.
      case _: LeafExecNode | _: Exchange | _: WindowGroupLimitExec | _: CollectMetricsExec | _: KeySampleExec |
          _: CutExec =>
        defining(Nil)
      case _ => defining(Nil, plan.expressions)
    }
  }

  def uses(expressions: Seq[Expression]): Uses = {
    val parts = expressions.flatMap(_.collect { case part => part })
    val overRowFrames = parts.collect {
      case WindowExpression(function, WindowSpecDefinition(_, _, frame: SpecifiedWindowFrame))
          if frame.frameType == RowFrame && !frame.isUnbounded =>
        function.collectFirst { case aggregate: AggregateFunction => aggregate }
    }.flatten
    val functions = parts.filter(isFunction).map { call =>
      val isAggregate = call.isInstanceOf[AggregateFunction]
      protocol.Function(
        name = Errors.nameOf(call),
        returnsFloat = isAggregate && (call.dataType == DoubleType || call.dataType == FloatType),
        isBuiltIn = BuiltIns.isBuiltIn(call),
        isAggregate = isAggregate,
        hasRowFrame = overRowFrames.exists(_ eq call),
        isChecked = Errors.isChecked(call)
      )
    }
    val columns = parts.collect { case column: Attribute => column.exprId.id }
    Uses(columns.distinct, (functions ++ parts.flatMap(Errors.ofFrameBounds)).distinct)
  }

  /** Returns the plans that may run again when `plan` does. A broadcast has none, as it is never computed again. */
  private def sourcesOf(plan: SparkPlan): Seq[SparkPlan] = plan match {
    case _: BroadcastExchangeLike        => Nil
    case stage: QueryStageExec           => Seq(stage.plan)
    case reused: ReusedExchangeExec      => Seq(reused.child)
    case scan: InMemoryTableScanExec     => Seq(scan.relation.cachedPlan)
    case adaptive: AdaptiveSparkPlanExec => Seq(adaptive.inputPlan)
    case cut: CutExec                    => Seq(cut.original)
    case _                               => plan.children
  }

  private def runsRdd(plan: SparkPlan): Boolean = {
    def isStored(rdd: RDD[_]) = rdd.isCheckpointed || rdd.getClass.getSimpleName == "ParallelCollectionRDD"
    plan match {
      case scan: RDDScanExec            => !isStored(scan.rdd)
      case scan: ExternalRDDScanExec[_] => !isStored(scan.rdd)
      case _                            => false
    }
  }

  private def definition(columns: Seq[Attribute], from: Seq[Expression]): Definition =
    Definition(columns.map(_.exprId.id), uses(from))

  private def aliasesIn(expressions: Seq[Expression]): Seq[Definition] =
    expressions.collect { case alias: Alias => definition(Seq(alias.toAttribute), Seq(alias.child)) }

  private def ofAggregate(aggregate: BaseAggregateExec): Seq[Definition] = {
    val calls = AggregateCalls.withResults(aggregate).map { case (call, result) =>
      definition(result +: call.aggregateFunction.inputAggBufferAttributes, Seq(call))
    }
    aliasesIn(aggregate.groupingExpressions) ++ calls ++ aliasesIn(aggregate.resultExpressions)
  }

  private def ofFilter(filter: FilterExec): Expressions = {
    val terms = splitConjunctivePredicates(filter.condition)
    val bounded =
      terms.flatMap(upperBound).map { case (column, _) => UpperBound(column.exprId.id, filter.output.map(_.exprId.id)) }
    Expressions(Nil, uses(terms.filter(upperBound(_).isEmpty)), bounded)
  }

  /** Returns the column and its greatest allowed value, for a filter's term such as `n <= 3`. */
  def upperBound(term: Expression): Option[(Attribute, Int)] = Some(term).collect {
    case EqualTo(column: Attribute, IntegerLiteral(most))         => column -> most
    case LessThanOrEqual(column: Attribute, IntegerLiteral(most)) => column -> most
    case LessThan(column: Attribute, IntegerLiteral(limit))       => column -> (limit.max(1) - 1)
  }

  /** Whether an expression counts as a function call. A subquery does not, because it has already run and its result is
    * a constant.
    */
  private def isFunction(part: Expression): Boolean = part match {
    case _: NamedExpression | _: Literal | _: SortOrder | _: PlanExpression[_] | _: AggregateExpression => false
    case _: WindowExpression | _: WindowSpecDefinition | _: WindowFrame | _: SpecialFrameBoundary       => false
    case _: BoundReference                                                                              => false
    case _                                                                                              => true
  }
}
