//! Classifies the nodes of a physical plan, Spark's or a vendor's, by their names and their one-line text.

use NodeKind::*;

/// The name of a column that the Python package appends to its sampling queries, so that they can be told from the
/// user's queries in an event log.
pub const SAMPLING_MARK: &str = "unskew_sampling";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NodeKind {
    /// A node that changes neither rows nor columns, such as a codegen stage or a sort.
    Wrapper,
    /// `ShuffleQueryStage`, in which AQE wraps a shuffle that it has started.
    ShuffleStage,
    ShuffleExchange,
    /// `AQEShuffleRead`, which says whether AQE split or coalesced a shuffle's partitions, or reads them locally.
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
    /// A node that makes several rows from one row, as `explode` and `ROLLUP` do.
    Expand,
    Join(JoinStrategy),
    Aggregate,
    Window,
    WindowGroupLimit {
        is_partial: bool,
    },
    /// A node that adds the results of Python UDFs to each row.
    EvalPython,
    /// A node that hands rows to a user's function, such as `mapInPandas` or `applyInPandas`.
    UserFunction(Grouping),
    Limit,
    Sample,
    #[default]
    Unknown,
}

/// The kind of data source that a scan reads.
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
    /// A broadcast hash join. Spark plans `NOT IN` as a null-aware join of this kind.
    BroadcastHash {
        is_null_aware: bool,
    },
    BroadcastNestedLoop,
    Cartesian,
}

/// How Spark groups the rows that it hands to a user's function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    None,
    ByKey,
    ByWindow,
}

/// A vendor's engine that adds a prefix or a suffix to the names of its nodes. The name without those is looked up in
/// the vendor's `table`, and then in Spark's.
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
    // The Unskew nodes are our plug-in's, and UnskewRest appears only in stored logs. UnskewSlice is not a wrapper,
    // because it reads only a part of its shuffle.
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
    // NVIDIA's RAPIDS accelerator starts its nodes' names with Gpu.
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
    // Gluten ends its nodes' names with ExecTransformer.
    VendorDialect { prefix: "", suffix: "ExecTransformer", table: &[
        (Aggregate, "RegularHashAggregate FlushableHashAggregate"),
    ] },
    VendorDialect { prefix: "", suffix: "", table: &[] },
];

impl NodeKind {
    /// Classifies the node called `name`. `text` is the node's one-line description, or empty.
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

    /// Whether a chain of `nodes`, listed from the top down, only filters and projects a cached relation.
    pub fn picks_from_cache(mut nodes: impl Iterator<Item = Self>) -> bool {
        nodes.find(|kind| !matches!(kind, Wrapper | Project | Filter)) == Some(CachedScan)
    }

    pub fn is_scan(self) -> bool {
        matches!(self, Scan(_) | CachedScan)
    }

    /// Whether the node changes neither rows nor columns.
    pub fn is_wrapper(self) -> bool {
        matches!(self, Wrapper | ShuffleStage | ShuffleRead { .. })
    }
}

/// Whether a broadcast hash join's text marks it as null-aware. The first of the text's trailing booleans is that flag,
/// and later releases and vendors print more flags after it.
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
