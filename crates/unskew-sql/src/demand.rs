//! Column pruning: which columns each node of a plan must produce, given the columns that are read at the top.

use std::collections::{BTreeMap, BTreeSet};

use unskew_model::Side;

use crate::ast::SetOperator;
use crate::plan::{Computed, Operation};
use crate::{ColumnId, Expr, NodeId, Plan};

pub type Columns = BTreeSet<ColumnId>;

/// The columns that one node must produce, and the columns that it reads in order to do so.
pub struct Needs {
    /// The columns that are read from the node by its readers, its filters and its own expressions.
    pub output: Columns,
    /// The columns that the node reads from each input, in the order of the inputs.
    pub inputs: Vec<(NodeId, Columns)>,
    /// The columns that the node reads from each of its subqueries.
    pub subqueries: Vec<(NodeId, Columns)>,
}

impl Plan {
    /// Returns the columns that are read from every node at or below `roots`. The walk stops at nodes that pass
    /// `is_leaf`.
    pub fn demands(
        &self,
        roots: impl IntoIterator<Item = (NodeId, Columns)>,
        is_leaf: impl Fn(NodeId) -> bool,
    ) -> BTreeMap<NodeId, Columns> {
        let (mut pending, mut demands) = (BTreeMap::<NodeId, Columns>::new(), BTreeMap::<NodeId, Columns>::new());
        for (node, columns) in roots {
            pending.entry(node).or_default().extend(columns);
        }
        // Readers have larger ids and are popped first, so a CTE is processed once however often it is read.
        while let Some((node, columns)) = pending.pop_last() {
            let wanted = demands.entry(node).or_default();
            wanted.extend(columns);
            if !is_leaf(node) {
                let needs = self.needs(node, wanted);
                for (child, columns) in needs.inputs.into_iter().chain(needs.subqueries) {
                    pending.entry(child).or_default().extend(columns);
                }
            }
        }
        demands
    }

    pub fn needs(&self, id: NodeId, wanted: &Columns) -> Needs {
        let node = &self[id];
        let mut needed = wanted.clone();
        needed.extend(node.filters.iter().flat_map(Expr::columns));
        let mut evaluated = node.operation.deciding();
        match &node.operation {
            Operation::Cte { columns, .. } | Operation::Project { columns, .. } => {
                for Computed { column, value } in columns.iter().rev() {
                    if needed.contains(column) {
                        needed.extend(value.columns().filter(|read| self[*read].node == id));
                        evaluated.push(value);
                    }
                }
            }
            Operation::Aggregate(aggregate) => {
                evaluated.extend(
                    aggregate.calls.iter().filter(|call| needed.contains(&call.column)).map(|call| &call.value),
                );
            }
            Operation::Window(window) => {
                let calls = window.calls.iter().filter(|call| needed.contains(&call.column));
                evaluated.extend(calls.flat_map(|call| window.keys().chain([&call.call])));
            }
            Operation::Distinct { columns, .. } => needed.extend(columns),
            Operation::Set(set) if set.operator != SetOperator::Union || !set.keeps_duplicates => {
                needed.extend(&set.columns)
            }
            Operation::Values { .. } | Operation::Sort { .. } | Operation::Repartition { .. } => {
                evaluated = node.operation.expressions();
            }
            _ => {}
        }

        let read = needed.iter().copied().chain(evaluated.iter().flat_map(|expression| expression.columns()));
        let read = read.filter(|column| self[*column].node != id);
        let inputs = match &node.operation {
            Operation::Join(join) => {
                let (left, right) = read.partition(|column| self.side_of(join, *column) == Side::Left);
                join.inputs.into_iter().zip([left, right]).collect()
            }
            Operation::Set(set) => {
                let positions = || (0..set.columns.len()).filter(|at| needed.contains(&set.columns[*at]));
                set.inputs.iter().map(|input| (input.node, positions().map(|at| input.columns[at]).collect())).collect()
            }
            // A CTE's definition is asked only for its own columns. Any other column that is read belongs to an outer
            // query, which the CTE's other readers lack.
            Operation::Cte { definition, .. } => {
                vec![(*definition, evaluated.iter().flat_map(|value| value.columns()).collect())]
            }
            Operation::Unmodelled { inputs, .. } => inputs.iter().map(|input| (*input, self.made_by(*input))).collect(),
            other => {
                let read: Columns = read.collect();
                other.inputs().into_iter().map(|input| (input, read.clone())).collect()
            }
        };
        let subqueries = evaluated.into_iter().chain(&node.filters).flat_map(Expr::subqueries);
        let subqueries =
            subqueries.map(|subquery| (subquery.root, subquery.columns.iter().copied().collect())).collect();
        Needs { output: needed, inputs, subqueries }
    }

    /// The columns that a node adds.
    pub fn made_by(&self, node: NodeId) -> Columns {
        let ids_of = |columns: &[Computed]| columns.iter().map(|computed| computed.column).collect::<Columns>();
        match &self[node].operation {
            Operation::Table { columns, .. }
            | Operation::Values { columns, .. }
            | Operation::Generate { columns, .. } => columns.iter().copied().collect(),
            Operation::Range { column, .. } => [*column].into(),
            Operation::Cte { columns, .. } | Operation::Project { columns, .. } => ids_of(columns),
            Operation::Aggregate(aggregate) => &ids_of(&aggregate.keys) | &ids_of(&aggregate.calls),
            Operation::Window(window) => window.calls.iter().map(|call| call.column).collect(),
            Operation::Set(set) => set.columns.iter().copied().collect(),
            _ => Columns::new(),
        }
    }
}
