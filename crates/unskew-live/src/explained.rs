//! Reads facts about a DataFrame or a view from the text of `explain`, which is all that PySpark's public API shows of
//! a plan.

use unskew_model::Side;
use unskew_model::node::{NodeKind, Source};
use unskew_remedy::Lineage;
use unskew_sql::nondeterminism::Nondeterminism;

use crate::plan_entries::{PlanEntry, entries};
use crate::plan_lines::{is_listing, is_untied_window, nondeterminism_in, title};

pub fn is_broadcast_join(plan: &str) -> bool {
    let tree = plan.lines().skip(1).take_while(|line| !line.is_empty());
    let mut kinds = tree.map(|line| NodeKind::of(node_name(line), ""));
    kinds.find(|kind| kind.is_join()).is_some_and(NodeKind::is_broadcast_join)
}

/// The side that has a broadcast hint in the topmost join of a plan from `explain("cost")`.
pub fn hinted_side(plan: &str) -> Option<Side> {
    let join = plan.lines().find(|line| node_name(line) == "Join")?;
    [Side::Right, Side::Left].into_iter().find(|side| join.contains(&format!("{side}Hint=(strategy=broadcast)")))
}

/// The node's name on a line of a plan's tree, without the branches that are drawn before the name.
fn node_name(line: &str) -> &str {
    line.split(|c: char| !c.is_ascii_alphanumeric()).find(|word| word.starts_with(char::is_alphabetic)).unwrap_or("")
}

/// Lists everything in a plan that could make a second reading give different rows. The plan must come from
/// `explain("formatted")`, the mode that cuts no list short.
pub fn nondeterminism(plan: &str) -> Vec<Nondeterminism> {
    if !is_whole(plan) {
        return vec![Nondeterminism::Step("a plan that Spark shows only in part".into())];
    }
    // Subqueries and cached plans appear only in the numbered entries, so those are read instead of the tree.
    let of_line = |line: &str| match title(line) {
        Some((_, name)) => Nondeterminism::of_planned_node(name).into_iter().collect(),
        None if is_listing(line) || is_untied_window(line) => Vec::new(),
        // The last step of an aggregate lists the aggregate's calls again with their types, so sums are judged in that
        // step.
        None if line.starts_with("Functions") => {
            nondeterminism_in(line).filter(|cause| *cause != Nondeterminism::FloatSum).collect()
        }
        None => nondeterminism_in(line).collect(),
    };
    let of_lines = plan.lines().skip_while(|line| title(line).is_none()).flat_map(of_line);
    of_lines.chain(entries(plan).iter().filter_map(PlanEntry::unseen_source)).collect()
}

/// Whether a formatted plan was printed in full. A plan that `spark.sql.maxPlanStringLength` cuts short ends with a
/// count of the missing characters.
pub(crate) fn is_whole(plan: &str) -> bool {
    !plan.trim_end().ends_with("more characters") && plan.lines().any(|line| title(line).is_some())
}

/// Whether a formatted plan only selects columns of a cache, with no filter or function call above the cache.
pub(crate) fn only_picks_from_cache(plan: &str) -> bool {
    let tree = plan.lines().skip(1).take_while(|line| !line.is_empty());
    let computes =
        |entry: &PlanEntry| entry.kind() == NodeKind::Filter || entry.lines.iter().any(|line| line.contains('('));
    let all = entries(plan);
    let mut above = all.iter().rev().take_while(|entry| matches!(entry.kind(), NodeKind::Project | NodeKind::Filter));
    NodeKind::picks_from_cache(tree.map(|line| NodeKind::of(node_name(line), ""))) && !above.any(computes)
}

/// The planner's estimate of a plan's result in bytes. `None` where the estimate is only a ceiling, as it is for a join
/// or an RDD.
pub fn size(plan: &str) -> Option<u64> {
    let optimized = plan.split("== Physical Plan ==").next()?;
    let (number, rest) = optimized.split_once("sizeInBytes=")?.1.split_once(' ')?;
    let power = ["B", "KiB", "MiB", "GiB", "TiB"].iter().position(|unit| rest.starts_with(unit))?;
    let bytes = number.parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    let has_join = optimized.lines().any(|line| node_name(line).ends_with("Join"));
    (bytes < 1e15 && !has_join).then_some(bytes as u64)
}

/// The kinds of the physical plan's nodes, including the nodes below a cache.
fn physical_nodes(plan: &str) -> impl Iterator<Item = NodeKind> {
    let physical = plan.split_once("== Physical Plan ==").map_or("", |(_, physical)| physical);
    let kind = |line: &str| match NodeKind::of(node_name(line), "") {
        // The word after a scan's name is the file format, which the kind depends on.
        NodeKind::Scan(_) => NodeKind::of(&line[line.find(node_name(line)).unwrap_or(0)..], ""),
        other => other,
    };
    physical.lines().map(kind)
}

pub fn lineage(plan: &str) -> Lineage {
    let is_operator = |kind: &NodeKind| kind.is_join() || *kind == NodeKind::ShuffleExchange;
    let is_cached = NodeKind::picks_from_cache(physical_nodes(plan).skip(1));
    Lineage {
        scans: physical_nodes(plan).filter(|kind| kind.is_scan()).count().max(1) as u64,
        operators: physical_nodes(plan).filter(is_operator).count() as u64,
        is_cached,
        // A scan of text below a cache counts too, as the cache may be gone when the query runs.
        parses_text: physical_nodes(plan).any(|kind| kind == NodeKind::Scan(Source::TextFiles)),
    }
}

/// Whether a plan's rows may already be partitioned by some key. The rows of a single scan without buckets never are.
pub fn may_be_placed(plan: &str) -> bool {
    plan.contains("Bucketed") || !lineage(plan).is_one_scan()
}

/// Whether the two phases of the aggregate at the top of a plan have no shuffle between them.
pub fn groups_in_place(plan: &str) -> bool {
    let mut nodes =
        physical_nodes(plan).filter(|kind| !kind.is_wrapper()).skip_while(|kind| *kind != NodeKind::Aggregate);
    nodes.nth(1).is_some_and(|below| below != NodeKind::ShuffleExchange)
}

/// The size of the files that a plan scans, if the plan only filters and projects their rows.
pub fn scanned_file_bytes(plan: &str) -> Option<u64> {
    let (optimized, physical) = plan.split_once("== Physical Plan ==")?;
    let is_narrow = |line: &str| matches!(node_name(line), "Project" | "Filter" | "ColumnarToRow" | "FileScan" | "");
    let relation = optimized.lines().rfind(|line| line.contains("sizeInBytes="))?;
    size(relation).filter(|_| physical.contains("FileScan") && physical.lines().all(is_narrow))
}

/// The size of the cache or the files that a plan reads, if the plan only filters and projects their rows.
pub fn stored_bytes(plan: &str) -> Option<u64> {
    let cache = plan.lines().find(|line| node_name(line) == "InMemoryRelation").filter(|_| lineage(plan).is_cached);
    cache.map_or_else(|| scanned_file_bytes(plan), size)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn causes(entries: &str) -> Vec<String> {
        nondeterminism(&format!("== Physical Plan ==\n* Project (1)\n\n\n{entries}\n"))
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn finds_nondeterminism_in_a_plan() {
        assert_eq!(causes("(1) Project\nOutput [1]: [(cast(a#1 as decimal(9,2)) + f(x)#3) AS rand#2]"), [""; 0]);
        assert_eq!(causes("(1) Project\nOutput [1]: [floor(rand(7)) AS b#2]"), ["rand()"]);
        assert_eq!(causes("(1) SortAggregate\nFunctions [1]: [partial_first(a#1, false)]"), ["first()"]);
        assert_eq!(causes("(1) BatchEvalPython"), ["a Python function"]);
        assert_eq!(causes("(1) PhotonTopK"), ["limit()"]);
        let total =
            |id| format!("(1) HashAggregate\nFunctions [1]: [sum(a#1)]\nAggregate Attributes [1]: [sum(a#1){id}]");
        assert_eq!(nondeterminism(&total("#2")), [Nondeterminism::FloatSum]);
        assert_eq!(nondeterminism(&total("#2L")), []);
    }

    #[test]
    fn what_we_do_not_know_may_be_nondeterministic() {
        assert_eq!(
            causes("(1) VendorShuffleRows [codegen id : 1]"),
            ["the node VendorShuffleRows, which we do not know,"]
        );
        assert_eq!(causes("(1) Project\nOutp... 912 more characters"), ["a plan that Spark shows only in part"]);
        assert_eq!(causes("(1) Project\nOutput [1]: [brand(a#1) AS b#2]"), ["brand(), which we do not know,"]);
    }

    #[test]
    fn a_udf_of_constants_may_be_random() {
        assert_eq!(causes("(1) Project\nOutput [1]: [roll(6) AS b#2]"), ["roll(), which we do not know,"]);
        assert_eq!(causes("(1) Exchange\nArguments: RoundRobinPartitioning(4), REPARTITION_BY_NUM"), [""; 0]);
    }

    #[test]
    fn only_files_and_checkpoints_are_known_to_repeat() {
        let rdd = |call| format!("(1) Scan ExistingRDD\nArguments: [x#1], MapPartitionsRDD[7] at {call} at A.java:0");
        assert_eq!(causes(&rdd("applySchemaToPythonRDD")), ["an RDD"]);
        assert_eq!(causes(&rdd("localCheckpoint")), [""; 0]);
        assert_eq!(causes("(1) BatchScan shop.carts\nOutput [1]: [x#1]"), ["a source that we do not know"]);
        assert_eq!(causes("(1) Scan parquet \nLocation: InMemoryFileIndex [file:/carts]"), [""; 0]);
    }

    #[test]
    fn a_ceiling_is_no_size() {
        assert_eq!(size("Range (0, 9), Statistics(sizeInBytes=1.5 KiB, rowCount=9)"), Some(1536));
        assert_eq!(size("LogicalRDD [a#1], Statistics(sizeInBytes=8.0 EiB)"), None);
        assert_eq!(size("Join Inner, Statistics(sizeInBytes=2.0 GiB)"), None);
        assert_eq!(size("Project [a#1], Statistics(sizeInBytes=9.0 B)\n+- LateralJoin Inner"), None);
        assert_eq!(size("Filter (a#1 = Join us), Statistics(sizeInBytes=9.0 B)"), Some(9));
    }
}
