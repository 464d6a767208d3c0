//! Writes the skewed operator as a query of its own, which the remedies then rewrite.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_sql::Names;

use super::window::sort_key;
use super::{Traced, TracedRows, Tracer};
use crate::chain::OperatorChain;
use crate::plan::PlanNode;
use crate::plan_text::attribute;

/// Fails if any column cannot be rebuilt. Leaving out a column would hand over code that is not the user's operator.
fn require_all_columns(rows: TracedRows) -> Traced<TracedRows> {
    rows.columns.iter().find_map(|column| column.value.clone().err()).map_or(Ok(rows), Err)
}

impl Tracer<'_> {
    pub fn operator_query(&mut self, chain: &OperatorChain) -> Traced<String> {
        (self.aliases, self.may_leave_out, self.computes_windows) = (Names::default(), false, true);
        self.scan_counts.clear();
        let exchange = chain.exchange;
        match chain.cured_together().last().copied() {
            Some(node) if node.kind.is_shuffle_join() => {
                Ok(Self::select(&require_all_columns(self.join(node)?)?, "").0)
            }
            Some(node) if node.is_aggregate() => Ok(Self::select(&require_all_columns(self.aggregate(node)?)?, "").0),
            Some(node) if node.kind == NodeKind::Window => {
                Ok(Self::select(&require_all_columns(self.window(node)?)?, "").0)
            }
            Some(node) => Err(node.name.clone()),
            None if exchange.reading_operator().0 == OperatorKind::Sort => self.sort(exchange),
            None => {
                let (rows, shuffle) = (require_all_columns(self.rows(exchange)?)?, exchange.shuffle());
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

    fn sort(&mut self, exchange: PlanNode) -> Traced<String> {
        let rows = require_all_columns(self.rows(exchange)?)?;
        let keys: Vec<String> = exchange.shuffle().keys.iter().map(|key| sort_key(key, &rows.columns)).try_collect()?;
        Ok(Self::select(&rows, &format!("\nORDER BY {}", keys.join(", "))).0)
    }
}
