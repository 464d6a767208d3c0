//! Keeps the rows of some plan nodes in memory, so that a long chain of operators, or a CTE that is read often, is
//! computed once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_sql::demand::Columns;
use unskew_sql::{ColumnId, NodeId, Plan};

use crate::Session;
use crate::translate::translate;

/// The most shuffles that a query may have once every CTE is written out where it is read. The work doubles with each
/// CTE that reads the previous one twice.
const MAX_SHUFFLES: u64 = 500;
/// Kept rows may take the memory limit divided by this number.
const MEMORY_SHARE: usize = 8;

#[derive(Clone, Default)]
pub struct Kept {
    nodes: HashMap<NodeId, KeptRows>,
    bytes: usize,
    /// Whether some node's rows could not be kept. No more are tried, because later nodes would hardly have fewer rows.
    is_full: bool,
}

#[derive(Clone)]
pub struct KeptRows {
    pub plan: LogicalPlan,
    /// The columns that could not be computed and are missing from `plan`, each with the reason.
    pub refused: HashMap<ColumnId, Error>,
}

impl Kept {
    pub fn get(&self, node: NodeId) -> Option<&KeptRows> {
        self.nodes.get(&node)
    }

    pub fn without(&self, node: NodeId) -> Self {
        let mut others = self.clone();
        others.nodes.remove(&node);
        others
    }

    /// Keeps the rows of enough nodes, up to `root`, that no query has many more than `most` shuffles to run. `demands`
    /// has all the columns that will ever be read from each node.
    pub fn prepare(
        &mut self,
        session: &Session,
        plan: &Plan,
        root: NodeId,
        demands: &BTreeMap<NodeId, Columns>,
        most: u64,
    ) -> Result<()> {
        let below = plan
            .demands([(root, demands.get(&root).cloned().unwrap_or_default())], |node| self.nodes.contains_key(&node));
        let mut weights: HashMap<NodeId, u64> = HashMap::new();
        for node in below.into_keys().filter(|node| !self.nodes.contains_key(node)).collect_vec() {
            let is_shuffle = plan[node].operation.shuffles();
            let children = plan[node].children().into_iter().filter_map(|child| weights.get(&child));
            let weight = children.fold(u64::from(is_shuffle), |sum, weight| sum.saturating_add(*weight));
            let is_kept =
                is_shuffle && weight >= most && !self.is_full && self.keep(session, plan, node, &demands[&node])?;
            if weight > MAX_SHUFFLES && !is_kept {
                let reason = format!(
                    "with its CTEs written out, it has more than the limit of {MAX_SHUFFLES} joins and aggregates"
                );
                return Err(Error::Declined(reason));
            }
            weights.insert(node, if is_kept { 0 } else { weight });
        }
        Ok(())
    }

    fn keep(&mut self, session: &Session, plan: &Plan, node: NodeId, columns: &Columns) -> Result<bool> {
        let read = |columns: &[ColumnId]| {
            translate(session, self, plan, node, None, &columns.iter().map(|column| plan.read(*column)).collect_vec())
        };
        let (mut columns, mut refused) = (columns.iter().copied().collect_vec(), HashMap::new());
        if read(&[]).is_err() {
            return Ok(false);
        }
        let whole = read(&columns).or_else(|_| {
            refused = columns.iter().filter_map(|column| Some((*column, read(&[*column]).err()?))).collect();
            columns.retain(|column| !refused.contains_key(column));
            read(&columns)
        })?;
        let names = whole.schema().columns().into_iter().zip(&columns);
        let names = names
            .map(|(translated, column)| datafusion::logical_expr::Expr::Column(translated).alias(column.unique_name()))
            .collect_vec();
        let named = if names.is_empty() { whole } else { LogicalPlanBuilder::from(whole).project(names)?.build()? };

        let (mut batches, mut bytes, budget) = (Vec::new(), self.bytes, session.settings.memory_limit / MEMORY_SHARE);
        let outcome = session.run(&named, |batch| {
            bytes += batch.get_array_memory_size();
            batches.push(batch);
            Ok::<_, Error>(bytes <= budget)
        });
        match outcome {
            Ok(_) if bytes <= budget => {}
            Ok(_) | Err(Error::Declined(_) | Error::Query(_)) => {
                self.is_full = true;
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        let schema = batches.first().map_or_else(|| named.schema().inner().clone(), |batch| batch.schema());
        let source = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
        self.nodes.insert(node, KeptRows { plan: LogicalPlanBuilder::scan("kept", source, None)?.build()?, refused });
        self.bytes = bytes;
        Ok(true)
    }
}
