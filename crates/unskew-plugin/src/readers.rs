//! Decides whether the readers of a region's rows could tell if the rows were in other tasks or in another order.
//!
//! After a join, a cure may change whatever AQE's split of a join changes. After a window, a sort, an aggregate or the
//! user's `repartition`, a key's rows lie together and in order, and jobs rely on that layout. So those operators are
//! cured only if every reader is on this module's lists of *indifferent* readers, which do not care where rows lie.

use schemars::JsonSchema;
use serde::Deserialize;
use unskew_model::file_write::FileWrite;
use unskew_model::node::{Grouping, JoinStrategy, NodeKind};

use crate::lineage::Function;
use crate::refusal::Refusal;

/// The plan nodes that process each row on its own or sort the rows themselves, although their [`NodeKind`] does not
/// show it.
const INDIFFERENT_NODES: [&str; 6] =
    ["DeserializeToObject", "MapElements", "MergeRows", "SerializeFromObject", "TakeOrderedAndProject", "WriteFiles"];
/// The packages of the connectors whose writers take a task's rows as they come. Any other connector may be the user's
/// own code.
const INDIFFERENT_CONNECTORS: [&str; 2] =
    ["org.apache.iceberg.spark.source.", "org.apache.spark.sql.execution.datasources.noop."];
/// The classes that write a query's rows to a Delta table, or send them to a Connect client.
const INDIFFERENT_CALLERS: [&str; 4] = [
    "org.apache.spark.sql.connect.execution.SparkConnectPlanExecution",
    "org.apache.spark.sql.delta.constraints.DeltaInvariantCheckerExec",
    "org.apache.spark.sql.delta.files.DeltaFileFormatWriter",
    "org.apache.spark.sql.delta.perf.DeltaOptimizedWriterExec",
];

/// A plan node, a write or a caller that receives a region's rows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Reader {
    /// A node of the stage, by the name that Spark's plans print.
    Node {
        name: String,
        functions: Vec<Function>,
    },
    /// A Python function that is handed an iterator over a task's batches.
    IteratorFunction,
    /// The user's `sortWithinPartitions`.
    LocalSort,
    /// The user's `sortWithinPartitions`, over rows that are all in one partition.
    SortOfOnlyPartition,
    /// The user's `repartition`, which Spark has dropped because the rows are already partitioned as the user asked.
    DroppedRepartition,
    FileWrite(FileWrite),
    /// A write through a DataSource V2 connector.
    ConnectorWrite {
        class: String,
    },
    Collect,
    /// The code that asked for the query's tasks.
    Caller {
        class: String,
        method: String,
    },
}

impl Reader {
    /// Returns the reason why the reader rules out every cut, even the cut of a join.
    fn refusal_of_any_cut(&self) -> Option<Refusal> {
        let Self::Node { name, functions } = self else { return None };
        match NodeKind::of(name, "") {
            NodeKind::Limit if name != "TakeOrderedAndProject" => Some(Refusal::Limit),
            NodeKind::Coalesce => Some(Refusal::Coalesce),
            NodeKind::Sample => Some(Refusal::Placement("a sample".into())),
            // `uuid()` is allowed: no job can expect the same UUIDs again, and above a cut each task has its own seed.
            _ => task_dependent_refusal(functions.iter().filter(|function| function.name != "uuid")),
        }
    }

    /// Returns the reason why the reader may rely on the rows' tasks or order, or `None` if the reader is known not to.
    fn refusal_unless_indifferent(&self) -> Option<Refusal> {
        let (reader, advice) = match self {
            Self::Collect | Self::DroppedRepartition | Self::LocalSort => return None,
            Self::Node { name, functions } => match functions.iter().find(|function| function.takes_rows_in_order()) {
                Some(function) => return Some(Refusal::Order(format!("{}()", function.name))),
                None if takes_each_row_alone(name) => return None,
                None => (name.clone(), REPARTITION_FIRST),
            },
            Self::IteratorFunction => ("a function over an iterator of batches".into(), REPARTITION_FIRST),
            Self::SortOfOnlyPartition => ("a sort within the only partition".into(), "use orderBy in its place"),
            Self::FileWrite(write) if write.may_split_a_key() => return None,
            Self::FileWrite(write) if write.is_bucketed => ("a bucketed write".into(), "write without buckets"),
            Self::FileWrite(write) => (format!("a write of {} files", write.format), "write Parquet or ORC"),
            Self::ConnectorWrite { class } if INDIFFERENT_CONNECTORS.iter().any(|known| class.starts_with(known)) => {
                return None;
            }
            Self::ConnectorWrite { class } => (format!("the writer {class}"), REPARTITION_FIRST),
            Self::Caller { class, .. } if INDIFFERENT_CALLERS.contains(&&**class) => return None,
            Self::Caller { class, .. } if class.ends_with("CachedRDDBuilder") => ("a cache".into(), REPARTITION_FIRST),
            Self::Caller { method, .. } if method.contains("checkpoint") => ("a checkpoint".into(), REPARTITION_FIRST),
            Self::Caller { .. } => {
                ("what takes the tasks one by one, such as the job's own RDD or iterator,".into(), REPARTITION_FIRST)
            }
        };
        Some(Refusal::Reader { reader, advice })
    }

    /// Whether the reader is an exchange or a file write. A repartition ahead of such a reader can only be the user's,
    /// and not one that a connector needs.
    fn is_shuffle_or_file_write(&self) -> bool {
        match self {
            Self::Node { name, .. } => {
                matches!(NodeKind::of(name, ""), NodeKind::ShuffleExchange | NodeKind::BroadcastExchange)
            }
            other => matches!(other, Self::FileWrite(_)),
        }
    }
}

const REPARTITION_FIRST: &str = "put a repartition(n) before it";

fn takes_each_row_alone(node: &str) -> bool {
    use NodeKind::*;
    match NodeKind::of(node, "") {
        Wrapper | Project | Filter | Expand | Union | EvalPython | Aggregate | WindowGroupLimit { .. } => true,
        ShuffleExchange | BroadcastExchange => true,
        Join(JoinStrategy::BroadcastHash { .. } | JoinStrategy::BroadcastNestedLoop) => true,
        UserFunction(Grouping::None) | Limit | Unknown => INDIFFERENT_NODES.contains(&node),
        _ => false,
    }
}

/// Returns a refusal if any of the functions would give a row a different value in a different task.
pub fn task_dependent_refusal<'a>(mut functions: impl Iterator<Item = &'a Function>) -> Option<Refusal> {
    functions
        .find(|function| function.depends_on_task())
        .map(|function| Refusal::Placement(format!("{}()", function.name)))
}

/// Fails if the readers rule out every cut, even the cut of a join.
pub fn require_cuttable(readers: &[Reader]) -> Result<(), Refusal> {
    if let Some(refusal) = readers.iter().find_map(Reader::refusal_of_any_cut) {
        return Err(refusal);
    }
    match readers.iter().any(|reader| matches!(reader, Reader::DroppedRepartition)) {
        true if readers.last().is_some_and(Reader::is_shuffle_or_file_write) => require_indifferent(readers),
        true => Err(Refusal::UserRepartition),
        false => Ok(()),
    }
}

/// Fails if any reader may rely on which task a row is in, or on the rows' order.
pub fn require_indifferent(readers: &[Reader]) -> Result<(), Refusal> {
    readers.iter().find_map(Reader::refusal_unless_indifferent).map_or(Ok(()), Err)
}

pub fn has_folder_per_key(readers: &[Reader]) -> bool {
    readers.iter().any(|reader| matches!(reader, Reader::FileWrite(write) if write.has_folder_per_key))
}

pub fn writes_files(readers: &[Reader]) -> bool {
    matches!(readers.last(), Some(Reader::FileWrite(_)))
}

/// Fails if a reader is a `sortWithinPartitions`. After a cut, that sort would order a key's rows only within each of
/// the tasks that hold them.
pub fn require_no_local_sort(readers: &[Reader]) -> Result<(), Refusal> {
    match readers.iter().any(|reader| matches!(reader, Reader::LocalSort)) {
        true => {
            Err(Refusal::Reader { reader: "a sortWithinPartitions".into(), advice: "leave it out, or use orderBy" })
        }
        false => Ok(()),
    }
}

pub fn is_collected(readers: &[Reader]) -> bool {
    matches!(readers.last(), Some(Reader::Collect))
}
