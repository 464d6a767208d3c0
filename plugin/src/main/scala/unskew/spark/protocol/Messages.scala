// Generated from the types in crates/unskew-plugin, which say what each field means. Do not edit.
// format: off
package unskew.spark.protocol

sealed trait Action
object Action {
  case object Leave extends unskew.spark.protocol.Action
  final case class Probe(value: unskew.spark.protocol.Probe) extends unskew.spark.protocol.Action
  final case class Cut(value: unskew.spark.protocol.Cure) extends unskew.spark.protocol.Action
  lazy val read: Json.Reader[Action] = Json.variant[Action] {
    case "leave" => _ => Leave
    case "probe" => unskew.spark.protocol.Probe.read.andThen(Probe(_))
    case "cut" => unskew.spark.protocol.Cure.read.andThen(Cut(_))
  }
}

final case class AqeSplit(`partition`: Int, `pieces`: Int, `largestShare`: Double) extends Json.Message { def json: Any = Json.Record("partition" -> `partition`, "pieces" -> `pieces`, "largest_share" -> `largestShare`) }

final case class BlockRuns(`partition`: Int, `ends`: Seq[Int], `bytes`: Seq[Long]) extends Json.Message { def json: Any = Json.Record("partition" -> `partition`, "ends" -> `ends`, "bytes" -> `bytes`) }

sealed trait Bound extends Json.Message
object Bound {
  case object Unbounded extends unskew.spark.protocol.Bound { def json: Any = "unbounded" }
  case object CurrentRow extends unskew.spark.protocol.Bound { def json: Any = "current_row" }
  case object Other extends unskew.spark.protocol.Bound { def json: Any = "other" }
  final case class Offset(value: Long) extends unskew.spark.protocol.Bound { def json: Any = Json.Record("offset" -> value) }
  final case class Months(value: Int) extends unskew.spark.protocol.Bound { def json: Any = Json.Record("months" -> value) }
  final case class Days(value: Int) extends unskew.spark.protocol.Bound { def json: Any = Json.Record("days" -> value) }
  final case class Microseconds(value: Long) extends unskew.spark.protocol.Bound { def json: Any = Json.Record("microseconds" -> value) }
}

final case class Column(`id`: Long, `label`: String, `dataType`: String) extends Json.Message { def json: Any = Json.Record("id" -> `id`, "label" -> `label`, "data_type" -> `dataType`) }

final case class ColumnVariety(`column`: Long, `distinctValues`: Int) extends Json.Message { def json: Any = Json.Record("column" -> `column`, "distinct_values" -> `distinctValues`) }

final case class Cure(`branches`: Seq[unskew.spark.protocol.Plan], `cuts`: Seq[unskew.spark.protocol.CutPartitions], `remedies`: Seq[String], `isOnlyForCollect`: Boolean)
object Cure {
  lazy val read: Json.Reader[Cure] = Json.record(4)(field => Cure(field("branches", Json.seq(unskew.spark.protocol.Plan.read)), field("cuts", Json.seq(unskew.spark.protocol.CutPartitions.read)), field("remedies", Json.seq(Json.string)), field("is_only_for_collect", Json.boolean)))
}

final case class CutPartitions(`node`: Int, `partitions`: Seq[Int])
object CutPartitions {
  lazy val read: Json.Reader[CutPartitions] = Json.record(2)(field => CutPartitions(field("node", Json.int), field("partitions", Json.seq(Json.int))))
}

final case class Definition(`columns`: Seq[Long], `uses`: unskew.spark.protocol.Uses) extends Json.Message { def json: Any = Json.Record("columns" -> `columns`, "uses" -> `uses`) }

final case class Evidence(`shuffles`: Seq[unskew.spark.protocol.ShuffleEvidence], `readers`: Seq[unskew.spark.protocol.Reader], `orderSamples`: Seq[unskew.spark.protocol.OrderSample], `repeats`: Seq[unskew.spark.protocol.Repeats], `sums`: Seq[unskew.spark.protocol.SumAfterWindow]) extends Json.Message { def json: Any = Json.Record("shuffles" -> `shuffles`, "readers" -> `readers`, "order_samples" -> `orderSamples`, "repeats" -> `repeats`, "sums" -> `sums`) }

final case class EvidenceRequest(`skewed`: Seq[Int], `blocks`: Seq[Seq[Int]], `runs`: Int, `keys`: Seq[Long])
object EvidenceRequest {
  lazy val read: Json.Reader[EvidenceRequest] = Json.record(4)(field => EvidenceRequest(field("skewed", Json.seq(Json.int)), field("blocks", Json.seq(Json.seq(Json.int))), field("runs", Json.int), field("keys", Json.seq(Json.long))))
}

final case class Expressions(`definitions`: Seq[unskew.spark.protocol.Definition], `conditions`: unskew.spark.protocol.Uses, `upperBounds`: Seq[unskew.spark.protocol.UpperBound]) extends Json.Message { def json: Any = Json.Record("definitions" -> `definitions`, "conditions" -> `conditions`, "upper_bounds" -> `upperBounds`) }

final case class FileWrite(`format`: String, `isBucketed`: Boolean, `hasFolderPerKey`: Boolean) extends Json.Message { def json: Any = Json.Record("format" -> `format`, "is_bucketed" -> `isBucketed`, "has_folder_per_key" -> `hasFolderPerKey`) }

final case class Frame(`countsRows`: Boolean, `first`: unskew.spark.protocol.Bound, `last`: unskew.spark.protocol.Bound, `text`: String) extends Json.Message { def json: Any = Json.Record("counts_rows" -> `countsRows`, "first" -> `first`, "last" -> `last`, "text" -> `text`) }

final case class Function(`name`: String, `returnsFloat`: Boolean, `isBuiltIn`: Boolean, `isAggregate`: Boolean, `hasRowFrame`: Boolean, `isChecked`: Boolean) extends Json.Message { def json: Any = Json.Record("name" -> `name`, "returns_float" -> `returnsFloat`, "is_built_in" -> `isBuiltIn`, "is_aggregate" -> `isAggregate`, "has_row_frame" -> `hasRowFrame`, "is_checked" -> `isChecked`) }

sealed trait JoinMethod
object JoinMethod {
  case object SortMerge extends unskew.spark.protocol.JoinMethod
  final case class Hash(value: unskew.spark.protocol.Side) extends unskew.spark.protocol.JoinMethod
  final case class Broadcast(value: unskew.spark.protocol.Side) extends unskew.spark.protocol.JoinMethod
  lazy val read: Json.Reader[JoinMethod] = Json.variant[JoinMethod] {
    case "sort_merge" => _ => SortMerge
    case "hash" => unskew.spark.protocol.Side.read.andThen(Hash(_))
    case "broadcast" => unskew.spark.protocol.Side.read.andThen(Broadcast(_))
  }
}

sealed trait JoinType extends Json.Message
object JoinType {
  case object Inner extends unskew.spark.protocol.JoinType { def json: Any = "inner" }
  case object Left extends unskew.spark.protocol.JoinType { def json: Any = "left" }
  case object Right extends unskew.spark.protocol.JoinType { def json: Any = "right" }
  case object Full extends unskew.spark.protocol.JoinType { def json: Any = "full" }
  case object Semi extends unskew.spark.protocol.JoinType { def json: Any = "semi" }
  case object Anti extends unskew.spark.protocol.JoinType { def json: Any = "anti" }
  case object Subquery extends unskew.spark.protocol.JoinType { def json: Any = "subquery" }
  lazy val read: Json.Reader[JoinType] = Json.variant[JoinType] {
    case "inner" => _ => Inner
    case "left" => _ => Left
    case "right" => _ => Right
    case "full" => _ => Full
    case "semi" => _ => Semi
    case "anti" => _ => Anti
    case "subquery" => _ => Subquery
  }
}

final case class KeyEvidence(`id`: Long, `values`: Seq[Option[String]], `shown`: Seq[Option[String]], `hasInvalidText`: Boolean, `variety`: Seq[unskew.spark.protocol.ColumnVariety]) extends Json.Message { def json: Any = Json.Record("id" -> `id`, "values" -> `values`, "shown" -> `shown`, "has_invalid_text" -> `hasInvalidText`, "variety" -> `variety`) }

final case class NamedColumn(`name`: String, `id`: Long)
object NamedColumn {
  lazy val read: Json.Reader[NamedColumn] = Json.record(2)(field => NamedColumn(field("name", Json.string), field("id", Json.long)))
}

final case class NamedExpression(`name`: String, `id`: Int)
object NamedExpression {
  lazy val read: Json.Reader[NamedExpression] = Json.record(2)(field => NamedExpression(field("name", Json.string), field("id", Json.int)))
}

sealed trait Operator extends Json.Message
object Operator {
  case object Project extends unskew.spark.protocol.Operator { def json: Any = "project" }
  case object Filter extends unskew.spark.protocol.Operator { def json: Any = "filter" }
  final case class Read(`shuffle`: Int) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("read" -> Json.Record("shuffle" -> `shuffle`)) }
  case object PerRow extends unskew.spark.protocol.Operator { def json: Any = "per_row" }
  case object LocalSort extends unskew.spark.protocol.Operator { def json: Any = "local_sort" }
  case object GroupLimit extends unskew.spark.protocol.Operator { def json: Any = "group_limit" }
  case object Union extends unskew.spark.protocol.Operator { def json: Any = "union" }
  final case class Join(value: unskew.spark.protocol.RegionJoin) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("join" -> value) }
  final case class Window(value: unskew.spark.protocol.RegionWindow) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("window" -> value) }
  final case class PartialAggregate(`isOnKey`: Boolean) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("partial_aggregate" -> Json.Record("is_on_key" -> `isOnKey`)) }
  final case class Aggregate(value: unskew.spark.protocol.RegionAggregate) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("aggregate" -> value) }
  final case class Sort(`isSorted`: Boolean) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("sort" -> Json.Record("is_sorted" -> `isSorted`)) }
  final case class Other(`name`: String) extends unskew.spark.protocol.Operator { def json: Any = Json.Record("other" -> Json.Record("name" -> `name`)) }
}

final case class OrderSample(`node`: Int, `sortKeys`: Int, `rows`: Seq[Seq[Option[String]]]) extends Json.Message { def json: Any = Json.Record("node" -> `node`, "sort_keys" -> `sortKeys`, "rows" -> `rows`) }

sealed trait Origin extends Json.Message
object Origin {
  case object Repartition extends unskew.spark.protocol.Origin { def json: Any = "repartition" }
  case object Rebalance extends unskew.spark.protocol.Origin { def json: Any = "rebalance" }
  case object Required extends unskew.spark.protocol.Origin { def json: Any = "required" }
}

final case class Piece(`partition`: Int, `maps`: unskew.spark.protocol.Span, `bytes`: Long)
object Piece {
  lazy val read: Json.Reader[Piece] = Json.record(3)(field => Piece(field("partition", Json.int), field("maps", unskew.spark.protocol.Span.read), field("bytes", Json.long)))
}

sealed trait Placement
object Placement {
  final case class For(`node`: Int) extends unskew.spark.protocol.Placement
  final case class Hash(`columns`: Seq[Long]) extends unskew.spark.protocol.Placement
  final case class Order(`node`: Int, `hashed`: Seq[Long]) extends unskew.spark.protocol.Placement
  lazy val read: Json.Reader[Placement] = Json.variant[Placement] {
    case "for" => Json.record(1)(field => For(field("node", Json.int)))
    case "hash" => Json.record(1)(field => Hash(field("columns", Json.seq(Json.long))))
    case "order" => Json.record(2)(field => Order(field("node", Json.int), field("hashed", Json.seq(Json.long))))
  }
}

sealed trait Plan
object Plan {
  final case class Rest(`partitions`: Seq[unskew.spark.protocol.Span]) extends unskew.spark.protocol.Plan
  final case class Whole(`node`: Int, `tasks`: Seq[Seq[Int]], `breaksTies`: Boolean) extends unskew.spark.protocol.Plan
  final case class Pieces(`node`: Int, `pieces`: Seq[unskew.spark.protocol.Piece]) extends unskew.spark.protocol.Plan
  final case class Operator(`node`: Int, `inputs`: Seq[unskew.spark.protocol.Plan]) extends unskew.spark.protocol.Plan
  final case class Concat(`node`: Int, `inputs`: Seq[unskew.spark.protocol.Plan]) extends unskew.spark.protocol.Plan
  final case class Join(`node`: Int, `joinType`: Option[unskew.spark.protocol.JoinType], `method`: unskew.spark.protocol.JoinMethod, `left`: unskew.spark.protocol.Plan, `right`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Matchable(`node`: Int, `side`: unskew.spark.protocol.Side, `onePerKey`: Boolean, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Matches(`node`: Int, `side`: unskew.spark.protocol.Side, `rows`: unskew.spark.protocol.Plan, `partners`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Unpaired(`node`: Int, `side`: unskew.spark.protocol.Side, `rows`: unskew.spark.protocol.Plan, `matches`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Distinct(`partitions`: Int, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Regroup(`node`: Int, `tasks`: Seq[Seq[Int]], `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Shuffle(`by`: unskew.spark.protocol.Placement, `partitions`: Int, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Sorted(`node`: Int, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Recipe(value: unskew.spark.protocol.Recipe) extends unskew.spark.protocol.Plan
  final case class Unpacked(`node`: Int, `call`: Int, `timesColumn`: String, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  final case class Finished(`node`: Int, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Plan
  lazy val read: Json.Reader[Plan] = Json.variant[Plan] {
    case "rest" => Json.record(1)(field => Rest(field("partitions", Json.seq(unskew.spark.protocol.Span.read))))
    case "whole" => Json.record(3)(field => Whole(field("node", Json.int), field("tasks", Json.seq(Json.seq(Json.int))), field("breaks_ties", Json.boolean)))
    case "pieces" => Json.record(2)(field => Pieces(field("node", Json.int), field("pieces", Json.seq(unskew.spark.protocol.Piece.read))))
    case "operator" => Json.record(2)(field => Operator(field("node", Json.int), field("inputs", Json.seq(unskew.spark.protocol.Plan.read))))
    case "concat" => Json.record(2)(field => Concat(field("node", Json.int), field("inputs", Json.seq(unskew.spark.protocol.Plan.read))))
    case "join" => Json.record(5)(field => Join(field("node", Json.int), field("join_type", Json.option(unskew.spark.protocol.JoinType.read)), field("method", unskew.spark.protocol.JoinMethod.read), field("left", unskew.spark.protocol.Plan.read), field("right", unskew.spark.protocol.Plan.read)))
    case "matchable" => Json.record(4)(field => Matchable(field("node", Json.int), field("side", unskew.spark.protocol.Side.read), field("one_per_key", Json.boolean), field("rows", unskew.spark.protocol.Plan.read)))
    case "matches" => Json.record(4)(field => Matches(field("node", Json.int), field("side", unskew.spark.protocol.Side.read), field("rows", unskew.spark.protocol.Plan.read), field("partners", unskew.spark.protocol.Plan.read)))
    case "unpaired" => Json.record(4)(field => Unpaired(field("node", Json.int), field("side", unskew.spark.protocol.Side.read), field("rows", unskew.spark.protocol.Plan.read), field("matches", unskew.spark.protocol.Plan.read)))
    case "distinct" => Json.record(2)(field => Distinct(field("partitions", Json.int), field("rows", unskew.spark.protocol.Plan.read)))
    case "regroup" => Json.record(3)(field => Regroup(field("node", Json.int), field("tasks", Json.seq(Json.seq(Json.int))), field("rows", unskew.spark.protocol.Plan.read)))
    case "shuffle" => Json.record(3)(field => Shuffle(field("by", unskew.spark.protocol.Placement.read), field("partitions", Json.int), field("rows", unskew.spark.protocol.Plan.read)))
    case "sorted" => Json.record(2)(field => Sorted(field("node", Json.int), field("rows", unskew.spark.protocol.Plan.read)))
    case "recipe" => unskew.spark.protocol.Recipe.read.andThen(Recipe(_))
    case "unpacked" => Json.record(4)(field => Unpacked(field("node", Json.int), field("call", Json.int), field("times_column", Json.string), field("rows", unskew.spark.protocol.Plan.read)))
    case "finished" => Json.record(2)(field => Finished(field("node", Json.int), field("rows", unskew.spark.protocol.Plan.read)))
  }
}

sealed trait Probe
object Probe {
  final case class Repeats(`node`: Int, `rows`: unskew.spark.protocol.Plan, `shareRead`: Double) extends unskew.spark.protocol.Probe
  final case class Order(`node`: Int, `rows`: unskew.spark.protocol.Plan) extends unskew.spark.protocol.Probe
  lazy val read: Json.Reader[Probe] = Json.variant[Probe] {
    case "repeats" => Json.record(3)(field => Repeats(field("node", Json.int), field("rows", unskew.spark.protocol.Plan.read), field("share_read", Json.double)))
    case "order" => Json.record(2)(field => Order(field("node", Json.int), field("rows", unskew.spark.protocol.Plan.read)))
  }
}

final case class RankLimit(`call`: Int, `rows`: Long) extends Json.Message { def json: Any = Json.Record("call" -> `call`, "rows" -> `rows`) }

sealed trait Reader extends Json.Message
object Reader {
  case object Collect extends unskew.spark.protocol.Reader { def json: Any = "collect" }
  final case class Node(`name`: String, `functions`: Seq[unskew.spark.protocol.Function]) extends unskew.spark.protocol.Reader { def json: Any = Json.Record("node" -> Json.Record("name" -> `name`, "functions" -> `functions`)) }
  case object IteratorFunction extends unskew.spark.protocol.Reader { def json: Any = "iterator_function" }
  case object LocalSort extends unskew.spark.protocol.Reader { def json: Any = "local_sort" }
  case object SortOfOnlyPartition extends unskew.spark.protocol.Reader { def json: Any = "sort_of_only_partition" }
  case object DroppedRepartition extends unskew.spark.protocol.Reader { def json: Any = "dropped_repartition" }
  final case class FileWrite(value: unskew.spark.protocol.FileWrite) extends unskew.spark.protocol.Reader { def json: Any = Json.Record("file_write" -> value) }
  final case class ConnectorWrite(`class`: String) extends unskew.spark.protocol.Reader { def json: Any = Json.Record("connector_write" -> Json.Record("class" -> `class`)) }
  final case class Caller(`class`: String, `method`: String) extends unskew.spark.protocol.Reader { def json: Any = Json.Record("caller" -> Json.Record("class" -> `class`, "method" -> `method`)) }
}

final case class Recipe(`node`: Int, `inputs`: Seq[unskew.spark.protocol.RecipeInput], `steps`: Seq[unskew.spark.protocol.RecipeStep], `columns`: Seq[unskew.spark.protocol.NamedColumn], `expressions`: Seq[unskew.spark.protocol.NamedExpression], `partitions`: Int)
object Recipe {
  lazy val read: Json.Reader[Recipe] = Json.record(6)(field => Recipe(field("node", Json.int), field("inputs", Json.seq(unskew.spark.protocol.RecipeInput.read)), field("steps", Json.seq(unskew.spark.protocol.RecipeStep.read)), field("columns", Json.seq(unskew.spark.protocol.NamedColumn.read)), field("expressions", Json.seq(unskew.spark.protocol.NamedExpression.read)), field("partitions", Json.int)))
}

final case class RecipeInput(`name`: String, `rows`: unskew.spark.protocol.Plan)
object RecipeInput {
  lazy val read: Json.Reader[RecipeInput] = Json.record(2)(field => RecipeInput(field("name", Json.string), field("rows", unskew.spark.protocol.Plan.read)))
}

final case class RecipeStep(`name`: String, `sql`: String)
object RecipeStep {
  lazy val read: Json.Reader[RecipeStep] = Json.record(2)(field => RecipeStep(field("name", Json.string), field("sql", Json.string)))
}

final case class Region(`shuffles`: Seq[unskew.spark.protocol.Shuffle], `nodes`: Seq[unskew.spark.protocol.RegionNode], `hasDroppedRepartition`: Boolean) extends Json.Message { def json: Any = Json.Record("shuffles" -> `shuffles`, "nodes" -> `nodes`, "has_dropped_repartition" -> `hasDroppedRepartition`) }

final case class RegionAggregate(`keys`: Seq[unskew.spark.protocol.Column], `isOnKey`: Boolean, `calls`: Seq[unskew.spark.protocol.RegionCall], `canUnpack`: Boolean, `unpackedArguments`: unskew.spark.protocol.Uses) extends Json.Message { def json: Any = Json.Record("keys" -> `keys`, "is_on_key" -> `isOnKey`, "calls" -> `calls`, "can_unpack" -> `canUnpack`, "unpacked_arguments" -> `unpackedArguments`) }

final case class RegionCall(`name`: String, `arguments`: Option[Seq[unskew.spark.protocol.Value]], `ignoresNulls`: Boolean, `frame`: Option[unskew.spark.protocol.Frame], `largestArgument`: Option[Long], `output`: unskew.spark.protocol.Column) extends Json.Message { def json: Any = Json.Record("name" -> `name`, "arguments" -> `arguments`, "ignores_nulls" -> `ignoresNulls`, "frame" -> `frame`, "largest_argument" -> `largestArgument`, "output" -> `output`) }

final case class RegionJoin(`joinType`: unskew.spark.protocol.JoinType, `isSingle`: Boolean, `condition`: Option[unskew.spark.protocol.Uses], `leftKey`: unskew.spark.protocol.Uses, `rightKey`: unskew.spark.protocol.Uses, `hasBinaryKey`: Boolean, `pinned`: Option[unskew.spark.protocol.Side], `isHashJoin`: Boolean, `isSplitByAqe`: Boolean) extends Json.Message { def json: Any = Json.Record("join_type" -> `joinType`, "is_single" -> `isSingle`, "condition" -> `condition`, "left_key" -> `leftKey`, "right_key" -> `rightKey`, "has_binary_key" -> `hasBinaryKey`, "pinned" -> `pinned`, "is_hash_join" -> `isHashJoin`, "is_split_by_aqe" -> `isSplitByAqe`) }

final case class RegionNode(`inputs`: Seq[Int], `columns`: Seq[unskew.spark.protocol.Column], `expressions`: unskew.spark.protocol.Expressions, `operator`: unskew.spark.protocol.Operator, `isSortedNext`: Boolean) extends Json.Message { def json: Any = Json.Record("inputs" -> `inputs`, "columns" -> `columns`, "expressions" -> `expressions`, "operator" -> `operator`, "is_sorted_next" -> `isSortedNext`) }

final case class RegionVerdict(`action`: unskew.spark.protocol.Action, `version`: Int, `report`: String, `line`: String, `isLeftToSpark`: Boolean, `hotKeys`: Int)
object RegionVerdict {
  lazy val read: Json.Reader[RegionVerdict] = Json.record(6)(field => RegionVerdict(field("action", unskew.spark.protocol.Action.read), field("version", Json.int), field("report", Json.string), field("line", Json.string), field("is_left_to_spark", Json.boolean), field("hot_keys", Json.int)))
}

final case class RegionWindow(`partitionBy`: Seq[unskew.spark.protocol.Value], `isOnKey`: Boolean, `orderBy`: Seq[unskew.spark.protocol.SortKey], `calls`: Seq[unskew.spark.protocol.RegionCall], `callsAhead`: Option[Seq[unskew.spark.protocol.RegionCall]], `top`: Option[unskew.spark.protocol.RankLimit]) extends Json.Message { def json: Any = Json.Record("partition_by" -> `partitionBy`, "is_on_key" -> `isOnKey`, "order_by" -> `orderBy`, "calls" -> `calls`, "calls_ahead" -> `callsAhead`, "top" -> `top`) }

final case class Repeats(`node`: Int, `shareRead`: Double, `values`: Long, `distinct`: Long, `seenOnce`: Long) extends Json.Message { def json: Any = Json.Record("node" -> `node`, "share_read" -> `shareRead`, "values" -> `values`, "distinct" -> `distinct`, "seen_once" -> `seenOnce`) }

sealed trait Request extends Json.Message
object Request {
  case object Settings extends unskew.spark.protocol.Request { def json: Any = "settings" }
  final case class Suspects(`session`: unskew.spark.protocol.SessionFacts, `shuffles`: Seq[unskew.spark.protocol.Shuffle]) extends unskew.spark.protocol.Request { def json: Any = Json.Record("suspects" -> Json.Record("session" -> `session`, "shuffles" -> `shuffles`)) }
  final case class Survey(`session`: unskew.spark.protocol.SessionFacts, `region`: unskew.spark.protocol.Region) extends unskew.spark.protocol.Request { def json: Any = Json.Record("survey" -> Json.Record("session" -> `session`, "region" -> `region`)) }
  final case class Decide(`session`: unskew.spark.protocol.SessionFacts, `region`: unskew.spark.protocol.Region, `evidence`: unskew.spark.protocol.Evidence) extends unskew.spark.protocol.Request { def json: Any = Json.Record("decide" -> Json.Record("session" -> `session`, "region" -> `region`, "evidence" -> `evidence`)) }
}

sealed trait Response
object Response {
  final case class Settings(`names`: Seq[String]) extends unskew.spark.protocol.Response
  final case class Suspects(`areSuspect`: Seq[Boolean]) extends unskew.spark.protocol.Response
  case object Healthy extends unskew.spark.protocol.Response
  final case class Skewed(value: unskew.spark.protocol.EvidenceRequest) extends unskew.spark.protocol.Response
  final case class Decided(value: unskew.spark.protocol.RegionVerdict) extends unskew.spark.protocol.Response
  lazy val read: Json.Reader[Response] = Json.variant[Response] {
    case "settings" => Json.record(1)(field => Settings(field("names", Json.seq(Json.string))))
    case "suspects" => Json.record(1)(field => Suspects(field("are_suspect", Json.seq(Json.boolean))))
    case "healthy" => _ => Healthy
    case "skewed" => unskew.spark.protocol.EvidenceRequest.read.andThen(Skewed(_))
    case "decided" => unskew.spark.protocol.RegionVerdict.read.andThen(Decided(_))
  }
}

final case class SampledKey(`id`: Long, `hasNull`: Boolean, `partition`: Int, `hits`: Long, `rows`: Long, `bytes`: Long, `largestMapShare`: Double, `hasLargeRows`: Boolean) extends Json.Message { def json: Any = Json.Record("id" -> `id`, "has_null" -> `hasNull`, "partition" -> `partition`, "hits" -> `hits`, "rows" -> `rows`, "bytes" -> `bytes`, "largest_map_share" -> `largestMapShare`, "has_large_rows" -> `hasLargeRows`) }

final case class SessionFacts(`sparkVersion`: String, `settings`: Seq[unskew.spark.protocol.Setting], `cores`: Int, `onlyObserves`: Boolean, `masksKeys`: Boolean, `driverHeap`: Long, `maxBroadcast`: Option[Long], `maxResultSize`: Long, `maxBroadcastTableSize`: Option[Long], `pageSize`: Long) extends Json.Message { def json: Any = Json.Record("spark_version" -> `sparkVersion`, "settings" -> `settings`, "cores" -> `cores`, "only_observes" -> `onlyObserves`, "masks_keys" -> `masksKeys`, "driver_heap" -> `driverHeap`, "max_broadcast" -> `maxBroadcast`, "max_result_size" -> `maxResultSize`, "max_broadcast_table_size" -> `maxBroadcastTableSize`, "page_size" -> `pageSize`) }

final case class Setting(`name`: String, `value`: String) extends Json.Message { def json: Any = Json.Record("name" -> `name`, "value" -> `value`) }

final case class Shuffle(`origin`: unskew.spark.protocol.Origin, `mapTasks`: Int, `partitionBytes`: Seq[Long], `compressedBytes`: Long, `isByRange`: Boolean, `rows`: Long, `bytes`: Long, `largestRowBytes`: Long, `rowsPerHit`: Double, `pairs`: Double, `hasSampledKeys`: Boolean, `keys`: Seq[unskew.spark.protocol.SampledKey]) extends Json.Message { def json: Any = Json.Record("origin" -> `origin`, "map_tasks" -> `mapTasks`, "partition_bytes" -> `partitionBytes`, "compressed_bytes" -> `compressedBytes`, "is_by_range" -> `isByRange`, "rows" -> `rows`, "bytes" -> `bytes`, "largest_row_bytes" -> `largestRowBytes`, "rows_per_hit" -> `rowsPerHit`, "pairs" -> `pairs`, "has_sampled_keys" -> `hasSampledKeys`, "keys" -> `keys`) }

final case class ShuffleEvidence(`id`: Int, `rowsMetric`: Long, `keyNames`: Seq[String], `keyColumns`: Seq[Long], `keys`: Seq[unskew.spark.protocol.KeyEvidence], `blocks`: Seq[unskew.spark.protocol.BlockRuns], `splits`: Seq[unskew.spark.protocol.AqeSplit], `lineage`: Seq[unskew.spark.protocol.UpstreamNode], `hasChecksums`: Boolean, `isIndeterminate`: Boolean, `followsSort`: Boolean) extends Json.Message { def json: Any = Json.Record("id" -> `id`, "rows_metric" -> `rowsMetric`, "key_names" -> `keyNames`, "key_columns" -> `keyColumns`, "keys" -> `keys`, "blocks" -> `blocks`, "splits" -> `splits`, "lineage" -> `lineage`, "has_checksums" -> `hasChecksums`, "is_indeterminate" -> `isIndeterminate`, "follows_sort" -> `followsSort`) }

sealed trait Side extends Json.Message
object Side {
  case object Left extends unskew.spark.protocol.Side { def json: Any = "left" }
  case object Right extends unskew.spark.protocol.Side { def json: Any = "right" }
  lazy val read: Json.Reader[Side] = Json.variant[Side] {
    case "left" => _ => Left
    case "right" => _ => Right
  }
}

final case class SortKey(`value`: unskew.spark.protocol.Value, `descending`: Boolean, `nullsFirst`: Boolean) extends Json.Message { def json: Any = Json.Record("value" -> `value`, "descending" -> `descending`, "nulls_first" -> `nullsFirst`) }

final case class Span(`start`: Int, `end`: Int)
object Span {
  lazy val read: Json.Reader[Span] = Json.record(2)(field => Span(field("start", Json.int), field("end", Json.int)))
}

final case class SumAfterWindow(`function`: unskew.spark.protocol.Function, `least`: Long, `most`: Long) extends Json.Message { def json: Any = Json.Record("function" -> `function`, "least" -> `least`, "most" -> `most`) }

final case class UpperBound(`bounded`: Long, `columns`: Seq[Long]) extends Json.Message { def json: Any = Json.Record("bounded" -> `bounded`, "columns" -> `columns`) }

final case class UpstreamNode(`name`: String, `runsRdd`: Boolean, `expressions`: unskew.spark.protocol.Expressions) extends Json.Message { def json: Any = Json.Record("name" -> `name`, "runs_rdd" -> `runsRdd`, "expressions" -> `expressions`) }

final case class Uses(`columns`: Seq[Long], `functions`: Seq[unskew.spark.protocol.Function]) extends Json.Message { def json: Any = Json.Record("columns" -> `columns`, "functions" -> `functions`) }

sealed trait Value extends Json.Message
object Value {
  final case class Column(value: unskew.spark.protocol.Column) extends unskew.spark.protocol.Value { def json: Any = Json.Record("column" -> value) }
  final case class Integer(value: Int) extends unskew.spark.protocol.Value { def json: Any = Json.Record("integer" -> value) }
  final case class Opaque(`id`: Int, `columns`: Seq[unskew.spark.protocol.Column], `dataType`: String) extends unskew.spark.protocol.Value { def json: Any = Json.Record("opaque" -> Json.Record("id" -> `id`, "columns" -> `columns`, "data_type" -> `dataType`)) }
}
