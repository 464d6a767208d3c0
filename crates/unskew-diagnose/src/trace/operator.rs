//! The skewed operator as a query of its own, which the remedies then rewrite.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_sql::Names;

use super::expression::{Value, translate};
use super::{Column, Rows, Traced, Tracer};
use crate::plan::{PlanNode, attribute, enclosed, key_name, list, split};

/// Leaving out a column would hand over code that is not the user's operator.
fn whole(rows: Rows) -> Traced<Rows> {
    rows.columns.iter().find_map(|column| column.value.clone().err()).map_or(Ok(rows), Err)
}

impl Tracer<'_> {
    pub fn operator_query(&mut self, exchange: PlanNode, consumer: Option<PlanNode>) -> Traced<String> {
        self.aliases = Names::default();
        match consumer {
            Some(node) if node.kind.is_shuffle_join() => Ok(Self::select(&whole(self.join(node)?)?, "").0),
            Some(node) if node.is_aggregate() => Ok(Self::select(&whole(self.aggregate(node)?)?, "").0),
            Some(node) if node.kind == NodeKind::Window => self.window(node),
            Some(node) => Err(node.name.clone()),
            None => {
                let (rows, shuffle) = (whole(self.rows(exchange)?)?, exchange.shuffle());
                let (query, names) = Self::after_select(&rows, "");
                let name = |key: &&str| {
                    names
                        [rows.columns.iter().position(|column| attribute(key).is_some_and(|key| key.1 == column.id))?]
                    .clone()
                };
                let keys = shuffle
                    .keys
                    .iter()
                    .map(name)
                    .collect::<Option<Vec<_>>>()
                    .filter(|keys| !keys.is_empty())
                    .ok_or("a computed key")?;
                Ok(format!("SELECT /*+ REPARTITION({}, {}) */ {query}", shuffle.partitions, keys.join(", ")))
            }
        }
    }

    fn window(&mut self, node: PlanNode) -> Traced<String> {
        let mut rows = whole(self.rows(node.inputs().next().ok_or("a window without an input")?)?)?;
        for item in list(&node.text) {
            let WindowCall { name, id, call, frame, partition, order } = WindowCall::read(item, &rows.columns)?;
            let clauses = [("PARTITION BY", partition), ("ORDER BY", order)]
                .into_iter()
                .filter(|(_, keys)| !keys.is_empty())
                .map(|(title, keys)| format!("{title} {}", keys.join(", ")))
                .chain((!frame.is_empty()).then(|| frame.into()))
                .join(" ");
            rows.columns.push(Column {
                id,
                name,
                value: Ok(Value { sql: format!("{call} OVER ({clauses})"), data_type: None }),
            });
        }
        Ok(Self::select(&rows, "").0)
    }
}

/// One function of a logged `Window` node, in pieces of SQL.
pub(super) struct WindowCall {
    pub name: String,
    id: u64,
    pub call: String,
    /// Empty for the function's default.
    pub frame: &'static str,
    pub partition: Vec<String>,
    pub order: Vec<String>,
}

impl WindowCall {
    pub fn read(item: &str, columns: &[Column]) -> Traced<Self> {
        let unreadable = || format!("the window {}", key_name(item));
        let (call, rest) = item.split_once(" windowspecdefinition").ok_or_else(unreadable)?;
        let mut spec = split(enclosed(rest, '(').ok_or_else(unreadable)?, ", ");
        let (name, id) = rest.rsplit(" AS ").next().and_then(attribute).ok_or_else(unreadable)?;
        let frame = spec.pop().and_then(|frame| enclosed(frame, '(')).ok_or_else(unreadable)?;
        let sql = |text: &str| translate(text, columns).map(|value| value.sql);
        let (function, arguments) =
            (call.split('(').next().unwrap_or(call), split(enclosed(call, '(').unwrap_or_default(), ", "));
        let (call, frame) = match (function, &arguments[..], frame) {
            ("row_number" | "rank" | "dense_rank", ..) => (format!("{function}()"), ""),
            // The log gives lag's offset with the opposite sign.
            ("lag" | "lead", [value, offset, "null"], _) => {
                let offset = offset.parse::<i32>().map_err(|_| unreadable())?.unsigned_abs();
                (format!("{function}({}, {offset})", sql(value)?), "")
            }
            (_, _, "RangeFrame, unboundedpreceding$(), currentrow$()") => (sql(call)?, ""),
            (_, _, "RowFrame, unboundedpreceding$(), currentrow$()") => {
                (sql(call)?, "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW")
            }
            (_, _, "RowFrame, unboundedpreceding$(), unboundedfollowing$()") => {
                (sql(call)?, "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING")
            }
            _ => return Err(unreadable()),
        };
        let (mut partition, mut order) = (Vec::new(), Vec::new());
        for entry in spec {
            let directions = [" ASC NULLS FIRST", " ASC NULLS LAST", " DESC NULLS FIRST", " DESC NULLS LAST"];
            match directions.iter().find_map(|direction| Some((entry.strip_suffix(direction)?, direction))) {
                Some((key, direction)) => order.push(sql(key)? + direction),
                None => partition.push(sql(entry)?),
            }
        }
        Ok(Self { name: name.into(), id, call, frame, partition, order })
    }
}
