//! Writes the windows that follow one another in a task as one call of `unskew.window`.

use std::collections::HashSet;

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_remedy::python::{DropIn, strings};

use super::expression::translate;
use super::python_names::{Keywords, computed};
use super::sql_value::SqlValue;
use super::window::WindowCall;
use super::{Traced, TracedColumn};
use crate::plan::PlanNode;
use crate::plan_text::{attributes_in, is_internal, items};

/// A call of `unskew.window` that is being put together, one plan node at a time.
pub(super) struct WindowDraft {
    columns: Vec<TracedColumn>,
    /// The ids of the columns with generated names, such as `_we0`, whose SQL holds a window function.
    unnamed: HashSet<u64>,
    keywords: Keywords,
    helpers: Vec<String>,
    /// The `PARTITION BY` and `ORDER BY` keys of the first window function, which become those of the call.
    clauses: Option<[Vec<String>; 2]>,
}

impl WindowDraft {
    /// Starts a call on a DataFrame that has these columns.
    pub fn new(columns: Vec<TracedColumn>) -> Self {
        let (unnamed, helpers) = Default::default();
        Self { columns, unnamed, keywords: Keywords::default(), helpers, clauses: None }
    }

    /// Adds a window node, or a projection between two windows.
    pub fn add(&mut self, node: PlanNode) -> Traced<()> {
        if node.kind != NodeKind::Window {
            return computed(&node).into_iter().try_for_each(|item| self.add_expression(item));
        }
        // One window function cannot hold another, so each unnamed result that this window reads gets a name.
        attributes_in(&node.text).for_each(|(name, id)| self.name_helper(name, id));
        for item in items(&node.node().text) {
            let call = WindowCall::read(item, &self.columns)?;
            let [partition, order] = self.clauses.get_or_insert([call.partition.clone(), call.order.clone()]);
            let sql = match () {
                _ if call.partition.iter().sorted().ne(partition.iter().sorted()) => return Err("another key".into()),
                _ if call.order == *order && call.frame.is_empty() => call.call.clone(),
                _ if call.order == *order => call.over(&[]),
                _ if call.order.is_empty() => call.over(&[]).replace("OVER ()", WHOLE_PARTITION),
                _ => call.over(&[("ORDER BY", &call.order)]),
            };
            self.add_result(&call.name, call.id, call.value(sql));
        }
        Ok(())
    }

    /// Returns the call. From `above`, the projection after the last window, it takes only the expressions that
    /// complete a window's result.
    pub fn finish(mut self, above: Option<PlanNode>, frame: String) -> Traced<DropIn> {
        for item in above.iter().flat_map(computed) {
            if self.reads_unnamed(item.0) {
                self.add_expression(item)?;
            }
        }
        // Without a projection above, a filter may read a result that has no name, so every result gets one.
        let unread =
            above.is_none().then(|| self.columns.iter().map(|column| (column.name.clone(), column.id)).collect_vec());
        let helpers = self.helpers.clone();
        unread.into_iter().flatten().for_each(|(name, id)| self.name_helper(&name, id));
        let clauses = ["partition_by", "order_by"].into_iter().zip(self.clauses.ok_or("a window")?);
        let clauses =
            clauses.filter(|(_, keys)| !keys.is_empty()).map(|(name, keys)| format!("{name}={}", strings(&keys)));
        let arguments = [frame].into_iter().chain(clauses).chain(self.keywords.arguments).collect();
        Ok(DropIn { helpers, ..DropIn::new(OperatorKind::Window, arguments) })
    }

    fn add_expression(&mut self, (text, name, id): (&str, &str, u64)) -> Traced<()> {
        let value = translate(text, &self.columns)?;
        match is_internal(name) && !self.reads_unnamed(text) {
            true => self.define(name, id, value),
            false => self.add_result(name, id, value),
        }
        Ok(())
    }

    fn add_result(&mut self, name: &str, id: u64, value: SqlValue) {
        if is_internal(name) {
            self.unnamed.insert(id);
            return self.define(name, id, value);
        }
        let keyword = self.keywords.add(name, &value.sql);
        // In a call, the name of one of the DataFrame's columns means that column, and not a result that replaces it.
        let replaces = self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name) && column.id != id);
        self.define(name, id, SqlValue { sql: keyword, ..value });
        if let Some(column) = self.columns.last_mut().filter(|_| replaces) {
            column.value = Err(format!("a window that reads the replaced column {name}"));
        }
    }

    fn name_helper(&mut self, name: &str, id: u64) {
        let found = self.columns.iter().find(|column| column.id == id).and_then(|column| column.value.clone().ok());
        if let Some(value) = found.filter(|_| self.unnamed.remove(&id)) {
            let function = value.sql.split(['(', ' ']).find(|word| !word.is_empty()).unwrap_or_default().to_lowercase();
            let keyword = self.keywords.add(&format!("{function}_result"), &value.sql);
            self.helpers.push(keyword.clone());
            self.define(name, id, SqlValue { sql: keyword, ..value });
        }
    }

    fn reads_unnamed(&self, text: &str) -> bool {
        attributes_in(text).any(|(_, id)| self.unnamed.contains(&id))
    }

    fn define(&mut self, name: &str, id: u64, value: SqlValue) {
        self.columns.retain(|column| column.id != id);
        self.columns.push(TracedColumn { id, name: name.into(), value: Ok(value) });
    }
}

/// The `OVER` clause for a function without an order, in a call that has an order.
const WHOLE_PARTITION: &str = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)";
