//! The kinds of node in a physical plan. A node's name and text are read here, once, through its dialect's table.

use NodeKind::*;

/// The name of a last column in the queries with which the Python package looks at data, so that a log shows them.
pub const SAMPLING_MARK: &str = "unskew_sampling";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NodeKind {
    /// It changes neither rows nor columns, as a codegen stage or a sort.
    Wrapper,
    /// AQE's wrapper of a shuffle that it has started.
    ShuffleStage,
    ShuffleExchange,
    /// What AQE made of a shuffle's partitions.
    ShuffleRead {
        is_split: bool,
        is_coalesced: bool,
        is_local: bool,
    },
    BroadcastExchange,
    ReusedExchange,
    Subquery,
    Scan(Source),
    CachedScan,
    CachedRelation,
    Project,
    Filter,
    Coalesce,
    Union,
    /// It makes several rows of one, as `explode` and `ROLLUP` do.
    Expand,
    Join(JoinStrategy),
    Aggregate,
    Window,
    WindowGroupLimit {
        is_partial: bool,
    },
    /// It adds the results of Python UDFs to each row.
    EvalPython,
    /// A user's function, which is handed rows that Spark has placed for it.
    UserFunction(Grouping),
    Limit,
    Sample,
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// CSV, JSON, XML or plain text.
    TextFiles,
    Database,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinStrategy {
    SortMerge,
    ShuffledHash,
    /// A null-aware one is Spark's form of `NOT IN`.
    BroadcastHash {
        is_null_aware: bool,
    },
    BroadcastNestedLoop,
    Cartesian,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    None,
    ByKey,
    ByWindow,
}

/// An engine that marks its nodes' names. What its table lacks is looked up in Spark's, without the marks.
struct VendorDialect {
    prefix: &'static str,
    suffix: &'static str,
    table: &'static [(NodeKind, &'static str)],
}

const SHUFFLE_READ: NodeKind = ShuffleRead { is_split: false, is_coalesced: false, is_local: false };
const BROADCAST_HASH: NodeKind = Join(JoinStrategy::BroadcastHash { is_null_aware: false });

#[rustfmt::skip]
const SPARK: &[(NodeKind, &str)] = &[
    (Wrapper, "WholeStageCodegen InputAdapter AdaptiveSparkPlan ColumnarToRow RowToColumnar Sort CollectMetrics"),
    // Our plug-in's, of which logs may hold UnskewRest too. UnskewSlice is not one: it reads only a part of its shuffle.
    (Wrapper, "UnskewSample UnskewCut UnskewRest UnskewShuffle UnskewBroadcast UnskewCollect"),
    (ShuffleStage, "ShuffleQueryStage"),
    (Wrapper, "BroadcastQueryStage ResultQueryStage TableCacheQueryStage"),
    (Project, "Project"),
    (Filter, "Filter"),
    (ShuffleExchange, "Exchange ShuffleExchange ColumnarExchange TungstenExchange"),
    (SHUFFLE_READ, "AQEShuffleRead CustomShuffleReader"),
    (BroadcastExchange, "BroadcastExchange ColumnarBroadcastExchange"),
    (ReusedExchange, "ReusedExchange"),
    (Subquery, "Subquery ReusedSubquery SubqueryBroadcast SubqueryAdaptiveBroadcast"),
    (Scan(Source::Other), "Scan FileScan FileSourceScan BatchScan MicroBatchScan HiveTableScan LocalTableScan Range"),
    (Scan(Source::Other), "OneRowRelation EmptyRelation LocalRelation LogicalRelation LogicalRDD"),
    (CachedScan, "InMemoryTableScan"),
    (CachedRelation, "InMemoryRelation"),
    (Coalesce, "Coalesce"),
    (Union, "Union UnskewUnion UnskewZip"),
    (Expand, "Generate Expand"),
    (Join(JoinStrategy::SortMerge), "SortMergeJoin"),
    (Join(JoinStrategy::ShuffledHash), "ShuffledHashJoin"),
    (BROADCAST_HASH, "BroadcastHashJoin"),
    (Join(JoinStrategy::BroadcastNestedLoop), "BroadcastNestedLoopJoin"),
    (Join(JoinStrategy::Cartesian), "CartesianProduct"),
    (Aggregate, "HashAggregate ObjectHashAggregate SortAggregate TungstenAggregate"),
    (Window, "Window"),
    (WindowGroupLimit { is_partial: false }, "WindowGroupLimit"),
    (EvalPython, "BatchEvalPython ArrowEvalPython"),
    (UserFunction(Grouping::None), "MapInPandas MapInArrow PythonMapInArrow MapPartitions MapElements AppendColumns"),
    (UserFunction(Grouping::None), "BatchEvalPythonUDTF ArrowEvalPythonUDTF ScriptTransformation SparkScriptTransformation"),
    (UserFunction(Grouping::ByKey), "MapGroups CoGroup FlatMapGroupsInPandas FlatMapGroupsInArrow FlatMapGroupsInR"),
    (UserFunction(Grouping::ByKey), "FlatMapCoGroupsInPandas FlatMapCoGroupsInArrow AggregateInPandas"),
    (UserFunction(Grouping::ByKey), "ArrowAggregatePython FlatMapGroupsWithState FlatMapGroupsInPandasWithState"),
    (UserFunction(Grouping::ByWindow), "WindowInPandas ArrowWindowPython"),
    (Limit, "CollectLimit GlobalLimit LocalLimit CollectTail TakeOrderedAndProject"),
    (Sample, "Sample"),
];

#[rustfmt::skip]
const DIALECTS: [VendorDialect; 5] = [
    VendorDialect { prefix: "Photon", suffix: "", table: &[
        (Wrapper, "ResultStage ShuffleMapStage ShuffleExchangeSource Adapter"),
        (ShuffleExchange, "ShuffleExchangeSink"),
        (Aggregate, "Agg GroupingAgg"),
        (Limit, "TopK"),
    ] },
    // NVIDIA's RAPIDS.
    VendorDialect { prefix: "Gpu", suffix: "", table: &[
        (Wrapper, "CoalesceBatches ShuffleCoalesce"),
        (Join(JoinStrategy::ShuffledHash), "ShuffledSymmetricHashJoin ShuffledAsymmetricHashJoin"),
        (Window, "RunningWindow BatchedBoundedWindow CachedDoublePassWindow UnboundedToUnboundedAggWindow"),
        (Limit, "TopN"),
    ] },
    VendorDialect { prefix: "Comet", suffix: "", table: &[
        (Join(JoinStrategy::ShuffledHash), "HashJoin"),
        (Scan(Source::Other), "NativeScan"),
    ] },
    // Gluten.
    VendorDialect { prefix: "", suffix: "ExecTransformer", table: &[
        (Aggregate, "RegularHashAggregate FlushableHashAggregate"),
    ] },
    VendorDialect { prefix: "", suffix: "", table: &[] },
];

impl NodeKind {
    /// `text` is the node's one-line form, or empty.
    pub fn of(name: &str, text: &str) -> Self {
        // What follows the first word is a detail, as in `Scan parquet` or `SortMergeJoin(skew=true)`.
        let (word, detail) = name.split_once([' ', '(']).unwrap_or((name, ""));
        let in_dialect = |dialect: &VendorDialect| {
            let bare = word.strip_prefix(dialect.prefix)?.strip_suffix(dialect.suffix)?;
            let is_listed = |names: &str| names.split(' ').any(|name| name == bare);
            dialect.table.iter().chain(SPARK).find(|(_, names)| is_listed(names)).map(|(kind, _)| *kind)
        };
        match DIALECTS.iter().find_map(in_dialect).unwrap_or(Unknown) {
            ShuffleRead { .. } => ShuffleRead {
                is_split: text.contains("skewed") && !text.contains("no skewed"),
                is_coalesced: text.contains("coalesced"),
                is_local: text.ends_with("local"),
            },
            BROADCAST_HASH => Join(JoinStrategy::BroadcastHash { is_null_aware: is_null_aware(text) }),
            WindowGroupLimit { .. } => WindowGroupLimit { is_partial: text.ends_with("Partial") },
            Scan(_) if detail.starts_with("In-memory table") => CachedScan,
            Scan(_) => Scan(Source::of(detail)),
            other => other,
        }
    }

    pub fn is_join(self) -> bool {
        matches!(self, Join(_))
    }

    pub fn is_shuffle_join(self) -> bool {
        matches!(self, Join(JoinStrategy::SortMerge | JoinStrategy::ShuffledHash))
    }

    pub fn is_broadcast_join(self) -> bool {
        matches!(self, Join(JoinStrategy::BroadcastHash { .. } | JoinStrategy::BroadcastNestedLoop))
    }

    /// Whether nodes, from the top down, only pick rows and columns of a cache.
    pub fn picks_from_cache(mut nodes: impl Iterator<Item = Self>) -> bool {
        nodes.find(|kind| !matches!(kind, Wrapper | Project | Filter)) == Some(CachedScan)
    }

    pub fn is_scan(self) -> bool {
        matches!(self, Scan(_) | CachedScan)
    }

    /// It changes neither rows nor columns.
    pub fn is_wrapper(self) -> bool {
        matches!(self, Wrapper | ShuffleStage | ShuffleRead { .. })
    }
}

/// The first flag says so. Later releases and vendors print more flags after it.
fn is_null_aware(join: &str) -> bool {
    join.rsplit(", ").take_while(|argument| matches!(*argument, "true" | "false")).last() == Some("true")
}

impl Source {
    fn of(detail: &str) -> Self {
        let format = detail.split(' ').next().unwrap_or_default().to_lowercase();
        match &*format {
            "csv" | "json" | "xml" | "text" => Self::TextFiles,
            _ if format.contains("jdbc") => Self::Database,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_in_its_dialect() {
        for (name, kind) in [
            ("WholeStageCodegen (3)", Wrapper),
            ("SortMergeJoin(skew=true)", Join(JoinStrategy::SortMerge)),
            ("Scan csv default.json_logs", Scan(Source::TextFiles)),
            ("Scan parquet default.json_logs", Scan(Source::Other)),
            ("Scan JDBCRelation(orders) [numPartitions=4]", Scan(Source::Database)),
            ("PhotonShuffleExchangeSink", ShuffleExchange),
            ("PhotonShuffleExchangeSource", Wrapper),
            ("PhotonTopK", Limit),
            ("GpuShuffledHashJoin", Join(JoinStrategy::ShuffledHash)),
            ("SortMergeJoinExecTransformer", Join(JoinStrategy::SortMerge)),
            ("TopK", Unknown),
            ("JoinOfSomeVendor", Unknown),
        ] {
            assert_eq!(NodeKind::of(name, ""), kind, "{name}");
        }
    }
}
