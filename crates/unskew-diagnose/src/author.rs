//! Decides whose code made an operator, and in what language. Code to paste helps only a user who owns the line that it
//! replaces.

use crate::Origin;
use crate::plan::PlanNode;
use crate::stage::StageView;

/// The packages of libraries that plan joins and windows of their own.
const LIBRARIES: [&str; 7] = [
    "org.graphframes.",
    "org.apache.spark.ml.",
    "org.apache.spark.graphx.",
    "org.apache.hudi.",
    "org.apache.sedona.",
    "com.amazon.deequ.",
    "com.johnsnowlabs.",
];
/// Text in the columns that GraphFrames makes for its joins. A job's own action may run those joins, so the call stack
/// does not always show the library.
const MARKS_OF_GRAPHFRAMES: [&str; 3] = ["__tmp-", "_pregel_", "struct(src, src#"];

/// Whose code made an operator.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Author {
    /// A job that may be in PySpark. The log cannot tell PySpark from SQL that a server was sent.
    #[default]
    MaybePython,
    /// A job in Scala, Java or dbt.
    NotPython,
    /// A streaming query itself, rather than a query that `foreachBatch` runs for a stream.
    Stream,
    /// A library that plans the operator for the job, such as GraphFrames or Spark ML.
    Library,
}

impl Author {
    pub(crate) fn of(view: &StageView, operator: Option<PlanNode>, origin: &Origin) -> Self {
        let callers = || view.executions().filter_map(|execution| execution.call_stack.lines().nth(1));
        let is_known = |caller: &str| LIBRARIES.iter().any(|package| caller.contains(package));
        let is_marked = |node: PlanNode| MARKS_OF_GRAPHFRAMES.iter().any(|mark| node.text.contains(mark));
        let is_on_jvm = origin
            .call_site
            .as_ref()
            .is_some_and(|site| [".scala:", ".java:", ".kt:", "<console>:"].iter().any(|ending| site.contains(ending)));
        match () {
            _ if callers().any(is_known) || operator.is_some_and(|node| node.subtree().any(is_marked)) => Self::Library,
            // A PySpark job has no Scala of its own, so a call site on the JVM belongs to a library.
            _ if is_on_jvm && view.index.is_pyspark && callers().any(|caller| !caller.contains("io.delta.")) => {
                Self::Library
            }
            _ if view.is_in_stream() && !operator.is_some_and(reads_batch) => Self::Stream,
            _ if is_on_jvm || origin.dbt_model.is_some() => Self::NotPython,
            _ => Self::MaybePython,
        }
    }
}

/// Whether the operator is in a query that `foreachBatch` runs. `foreachBatch` hands over its batch as an RDD, and a
/// query of that RDD is not a stream.
fn reads_batch(operator: PlanNode) -> bool {
    let is_streaming =
        |node: PlanNode| ["MicroBatch", "Streaming", "StateStore"].iter().any(|marker| node.text.contains(marker));
    let mut related_nodes = operator.subtree().chain(operator.ancestors());
    operator.subtree().any(|node| node.name.starts_with("Scan ExistingRDD")) && !related_nodes.any(is_streaming)
}
