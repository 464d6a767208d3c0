//! Chooses the names in the Python call that a finding suggests: those of its DataFrames, their columns, and its
//! keyword arguments.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_remedy::python::{is_identifier, string};
use unskew_sql::Names;

use super::TracedColumn;
use super::expression::translate;
use crate::index::ApplicationIndex;
use crate::plan::PlanNode;
use crate::plan_text::{aliased, attributes_in, is_internal, items, list};

/// The name of a DataFrame variable for a node, made from the tables that the node reads.
pub(super) fn frame(index: &ApplicationIndex, node: PlanNode, fallback: &str) -> String {
    let tables =
        index.short_table_names(node).into_iter().map(|table| table.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let name = match &tables.collect_vec()[..] {
        [] => return fallback.into(),
        [table] if node.subtree().any(changes_rows) => format!("prepared_{table}"),
        [table] if is_identifier(table) && !["unskew", "spark", "F"].contains(&&**table) => table.clone(),
        [table] => format!("table_{table}"),
        [first, second] => format!("{first}_with_{second}"),
        [first, ..] => format!("{first}_with_others"),
    };
    Some(name).filter(|name| is_identifier(name)).unwrap_or(fallback.into())
}

/// Replaces the columns that Spark computed below a node under generated names with the expressions that they stand
/// for.
pub(super) fn with_definitions(mut columns: Vec<TracedColumn>, node: PlanNode) -> Vec<TracedColumn> {
    columns.retain(|column| !is_internal(&column.name));
    for (text, name, id) in node.internal_definitions().into_iter().rev() {
        columns.push(TracedColumn { id, name: name.into(), value: translate(text, &columns) });
    }
    columns
}

/// Whether a node changes its table's rows, so that a variable with the table's bare name would stand for other rows.
pub(crate) fn changes_rows(node: PlanNode) -> bool {
    // Spark adds `isnotnull` filters itself for the columns that a join compares, so those filters do not count.
    let is_compared = |id: u64| {
        let joins = node.ancestors().filter(|above| above.kind.is_join());
        let renamed =
            node.ancestors().filter(|above| above.kind == NodeKind::Project).flat_map(|above| computed(&above));
        let aliases = renamed
            .filter(|(text, ..)| attributes_in(text).any(|(_, read_id)| read_id == id))
            .map(|(.., id)| id)
            .collect_vec();
        let is_shared = node.ancestors().any(|above| above.kind == NodeKind::ReusedExchange);
        is_shared
            || joins
                .flat_map(|join| attributes_in(&join.node().text))
                .any(|(_, compared_id)| compared_id == id || aliases.contains(&compared_id))
    };
    let only_drops_nulls = |filter: &str| {
        let is_null_test =
            |part: &str| part.trim_start_matches('(').starts_with("isnotnull(") && !part.contains(" OR ");
        filter.split(" AND ").all(is_null_test) && attributes_in(filter).all(|(_, id)| is_compared(id))
    };
    match node.kind {
        NodeKind::Filter => !only_drops_nulls(node.arguments()),
        NodeKind::Scan(_) => {
            let applied =
                ["PartitionFilters", "RequiredDataFilters"].into_iter().filter_map(|name| node.scan_field(name));
            let scan_filters = applied.flat_map(list).chain(node.trailing_filters());
            !scan_filters.filter(|filter| !filter.starts_with("dynamicpruning")).all(only_drops_nulls)
                || node.pushed_filters().iter().any(|filter| !filter.ends_with(" IS NOT NULL"))
        }
        // A projection counts if it computes a key, since the table may have another column of the key's name.
        NodeKind::Project => {
            let exchanges = node.ancestors().filter(PlanNode::is_exchange);
            let keys = exchanges.flat_map(|exchange| attributes_in(&exchange.node().text)).collect_vec();
            computed(&node).iter().any(|(_, name, id)| !is_internal(name) && keys.contains(&(name, *id)))
        }
        NodeKind::Union | NodeKind::Expand | NodeKind::Limit | NodeKind::Sample | NodeKind::UserFunction(_) => true,
        kind => kind.is_join() || node.consumer_kind().is_some(),
    }
}

/// The keyword arguments of a Python call, each of which names an SQL expression.
pub(super) struct Keywords {
    taken: Names,
    pub arguments: Vec<String>,
}

impl Default for Keywords {
    fn default() -> Self {
        let taken = Names::avoiding(["df", "by", "partition_by", "order_by", "remedy", "hot_keys"]);
        Self { taken, arguments: Vec::new() }
    }
}

impl Keywords {
    /// Adds an argument, and returns its keyword, which differs from `name` if that is taken or is no identifier.
    pub fn add(&mut self, name: &str, sql: &str) -> String {
        let is_free = is_identifier(name) && self.taken.claim(name);
        let keyword = if is_free { name.into() } else { self.taken.fresh(&format!("{name}_value")) };
        self.arguments.push(format!("{keyword}={}", string(sql)));
        keyword
    }
}

/// The expressions of a projection, each with its name and id.
pub(super) fn computed<'a>(project: &PlanNode<'a>) -> Vec<(&'a str, &'a str, u64)> {
    items(&project.node().text).into_iter().filter_map(aliased).collect()
}
