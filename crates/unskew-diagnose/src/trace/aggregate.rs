//! Traces aggregates, which include `distinct` and `dropDuplicates`.

use itertools::Itertools;

use super::expression::translate;
use super::sql_value::SqlValue;
use super::{Traced, TracedColumn, TracedRows, Tracer, project};
use crate::plan::PlanNode;
use crate::plan_text::{attribute, enclosed, is_truncation_marker, items, list};

impl Tracer<'_> {
    /// The rows that enter an aggregate, with any keys that the aggregate computes.
    pub(super) fn before_aggregate(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let mut rows = self.input_rows(node)?;
        for key in project(rows.clone(), &self.keys_of(node)?).columns {
            rows.columns.retain(|column| column.id != key.id);
            rows.columns.push(key);
        }
        Ok(rows)
    }

    pub(super) fn aggregate(&mut self, node: PlanNode) -> Traced<TracedRows> {
        if node.is_first_phase() {
            return self.before_aggregate(node).map(|rows| project(rows, &self.keys_of(node).unwrap_or_default()));
        }
        let (mut rows, keys) = (self.before_aggregate(node)?, self.keys_of(node)?);
        let groups = project(rows.clone(), &keys).columns.into_iter().map(|key| key.value.map(|key| key.sql));
        let groups: Vec<String> = match { groups }.try_collect() {
            Ok(groups) => groups,
            Err(obstacle) => {
                let results = self.results_of(node, &[]).map_or(keys, |(_, results)| results);
                self.leave_out(format!("a GROUP BY of {obstacle}"), false)?;
                return Ok(project(rows, &results));
            }
        };
        let (functions, results) = self.results_of(node, &rows.columns).unwrap_or((Vec::new(), keys));
        rows.columns.extend(functions);
        let rows = project(rows, &results);
        let suffix = if groups.is_empty() { String::new() } else { format!(" GROUP BY {}", groups.join(", ")) };
        Ok(self.subquery("grouped", Self::select(&rows, &suffix), rows.columns))
    }

    /// An aggregate's grouping keys. They come from the plan's description if the node's text cuts them short, as for a
    /// `distinct` of a wide table.
    fn keys_of(&self, node: PlanNode) -> Traced<Vec<String>> {
        let shown = items(&node.node().text);
        let keys = match shown.last().is_some_and(|last| is_truncation_marker(last)) {
            true => self.description.of_aggregate(node).map(|entry| items(entry.field("Keys"))),
            false => Some(shown),
        };
        Ok(keys.ok_or("an aggregate whose keys the log cuts short")?.into_iter().map(String::from).collect())
    }

    /// Returns a column for each of an aggregate's functions, and the items of its output, which read those columns and
    /// the keys.
    pub(super) fn results_of(
        &self,
        node: PlanNode,
        input: &[TracedColumn],
    ) -> Option<(Vec<TracedColumn>, Vec<String>)> {
        let entry = self.description.of_aggregate(node)?;
        let calls = list(entry.field("Functions"));
        // Only an aggregate's first phase shows a FILTER clause.
        let first_phase = node.descent().skip(1).find(PlanNode::is_aggregate).filter(PlanNode::is_partial_aggregate);
        let filters = first_phase
            .and_then(|phase| self.description.of_aggregate(phase))
            .map(|entry| list(entry.field("Functions")));
        let is_filtered = |phase: PlanNode| phase.text.contains(" FILTER (WHERE ");
        let has_filters = node
            .descent()
            .skip(1)
            .filter(PlanNode::is_aggregate)
            .take_while(PlanNode::is_partial_aggregate)
            .any(is_filtered);
        let value = |at: usize, call: &str| {
            let value = translate(call, input)?;
            let partial = filters
                .as_ref()
                .and_then(|calls| calls.get(at))
                .filter(|partial_call| partial_call.starts_with("partial_"));
            match partial
                .map(|partial_call| partial_call.split_once(" FILTER ").and_then(|(_, rest)| enclosed(rest, '(')))
            {
                Some(Some(test)) => {
                    let test = translate(test.trim_start_matches("WHERE "), input)?;
                    Ok(SqlValue::new(format!("{} FILTER (WHERE {})", value.sql, test.sql), value.data_type))
                }
                None if has_filters => Err("an aggregate's FILTER clause".into()),
                _ => Ok(value),
            }
        };
        let column = |(at, (call, output)): (usize, (&str, &str))| {
            attribute(output).map(|(name, id)| TracedColumn { id, name: name.into(), value: value(at, call) })
        };
        let functions =
            calls.into_iter().zip(items(entry.field("Aggregate Attributes"))).enumerate().filter_map(column);
        Some((functions.collect(), items(entry.field("Results")).into_iter().map(String::from).collect()))
    }
}
