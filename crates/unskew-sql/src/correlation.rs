//! Finds the nodes of a subquery that read the columns of an outer query, and so cannot be evaluated by themselves.

use crate::plan::Operation;
use crate::{ColumnId, Expr, NodeId, Plan};

#[derive(Debug, Clone, Default)]
pub struct Correlation {
    /// For each node, the smallest node id in its subtree. A column made by a still earlier node is an outer query's.
    first: Vec<NodeId>,
    /// For each node, the earliest node whose columns are read at or below it.
    earliest: Vec<NodeId>,
}

impl Correlation {
    /// Analyses a plan as it was bound. The result still holds after filters are pushed down, because a filter that
    /// reads an outer query is never moved.
    pub fn of(plan: &Plan) -> Self {
        let mut found = Self::default();
        for id in plan.ids() {
            let (node, inputs) = (&plan[id], plan[id].operation.inputs());
            let is_cte = matches!(node.operation, Operation::Cte { .. });
            let first = inputs.iter().filter(|_| !is_cte).map(|input| found.first[input.index()]).min();
            let expressions =
                if is_cte { node.filters.iter().collect() } else { node.expressions().collect::<Vec<_>>() };
            let read = expressions.into_iter().filter_map(|expression| found.earliest_of(plan, expression));
            let below = inputs.iter().filter_map(|input| found.outer_source(*input));
            let earliest = read.chain(below).min().unwrap_or(id);
            found.earliest.push(earliest);
            found.first.push(first.unwrap_or(id));
        }
        found
    }

    fn outer_source(&self, node: NodeId) -> Option<NodeId> {
        Some(self.earliest[node.index()]).filter(|earliest| *earliest < self.first[node.index()])
    }

    fn earliest_of(&self, plan: &Plan, expression: &Expr) -> Option<NodeId> {
        let of_subqueries = expression.subqueries().filter_map(|subquery| self.outer_source(subquery.root));
        expression.columns().map(|column| plan[column].node).chain(of_subqueries).min()
    }

    /// Whether the node, or one below it, reads an outer query.
    pub fn is_correlated(&self, node: NodeId) -> bool {
        self.outer_source(node).is_some()
    }

    pub fn is_outer(&self, plan: &Plan, node: NodeId, column: ColumnId) -> bool {
        plan[column].node < self.first[node.index()]
    }

    /// Whether `expression`, such as one of the filters of `node`, reads a column of an outer query.
    pub fn reads_outer(&self, plan: &Plan, node: NodeId, expression: &Expr) -> bool {
        self.earliest_of(plan, expression).is_some_and(|earliest| earliest < self.first[node.index()])
    }

    /// Whether a node's rows, before its filters, depend on an outer query.
    pub fn is_correlated_below_filters(&self, plan: &Plan, node: NodeId) -> bool {
        let operation = &plan[node].operation;
        let is_cte = matches!(operation, Operation::Cte { .. });
        operation.inputs().into_iter().any(|input| self.is_correlated(input))
            || (!is_cte
                && operation.expressions().into_iter().any(|expression| self.reads_outer(plan, node, expression)))
    }
}
