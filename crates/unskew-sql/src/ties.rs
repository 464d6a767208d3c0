//! Works out which columns of a plan may change when a retried task orders a window's tied rows differently.

use std::collections::HashSet;

use crate::demand::Columns;
use crate::nondeterminism::Nondeterminism;
use crate::plan::Operation;
use crate::{Expr, NodeId, Plan};

impl Plan {
    /// Returns the plan with its nondeterminism recomputed, given that no two different rows tie in `windows`.
    pub fn with_untied(&self, windows: &[NodeId]) -> Self {
        self.with_nondeterminism_recomputed(|plan, id, operation| {
            let Operation::Window(window) = operation else { return };
            for window_call in window.calls.iter().filter(|_| windows.contains(&id)) {
                plan.assign_column(
                    window_call.column,
                    id,
                    plan.nondeterminism_when_untied(&window_call.call, window.keys()),
                );
            }
        })
    }

    /// The columns that may have other values at `node` on a retry, given that no different rows tie in the windows
    /// `untied`. A dedup by `row_number` may keep another of the tied rows, which is equal only in the window's keys.
    pub fn varying_columns(&self, node: NodeId, untied: &[NodeId]) -> Columns {
        // Each cure of a long query calls this function, and most queries are deterministic, so those return early.
        if self.nodes.iter().all(|plan_node| plan_node.nondeterminism.is_none())
            && self.columns.iter().all(|column| column.nondeterminism.is_none())
        {
            return Columns::new();
        }
        let (cured, below) = (self.with_untied(untied), self.subtree(node));
        let may_keep_others = cured[node].nondeterminism.is_some();
        let plan = self.with_nondeterminism_recomputed(|plan, id, operation| {
            // An aggregate's or a window's result varies if its input may have other rows.
            let of_rows = |input: NodeId| cured[input].nondeterminism.clone();
            if let Operation::Aggregate(aggregate) = operation {
                for call in &aggregate.calls {
                    plan.assign_column(
                        call.column,
                        id,
                        plan.nondeterminism_of(&call.value).or(of_rows(aggregate.input)),
                    );
                }
            }
            let Operation::Window(window) = operation else { return };
            for call in &window.calls {
                plan.assign_column(
                    call.column,
                    id,
                    cured[call.column].nondeterminism.clone().or(of_rows(window.input)),
                );
            }
            let mut causes = window.calls.iter().filter_map(|call| cured[call.column].nondeterminism.clone());
            let cause = causes.find(|cause| *cause != Nondeterminism::FloatSum);
            if cause.is_some() && may_keep_others && below.contains(&id) {
                let keys = window.keys().filter_map(Expr::as_column).map(|key| self[key].origin).collect::<Columns>();
                let columns = self.subtree(window.input).into_iter().flat_map(|node| self.made_by(node));
                for column in columns.filter(|column| !keys.contains(&self[*column].origin)) {
                    plan.columns[column.0].nondeterminism = cause.clone();
                }
            }
        });
        plan.column_ids().filter(|column| plan[*column].nondeterminism.is_some()).collect()
    }

    fn subtree(&self, root: NodeId) -> HashSet<NodeId> {
        let mut nodes = HashSet::from([root]);
        for id in self.ids().rev() {
            if nodes.contains(&id) {
                nodes.extend(self[id].operation.inputs());
            }
        }
        nodes
    }

    /// Rebuilds the plan node by node. `correct` may change the nondeterminism at each node, and later nodes inherit
    /// the change.
    fn with_nondeterminism_recomputed(&self, correct: impl Fn(&mut Self, NodeId, &Operation)) -> Self {
        let mut plan = Self { nodes: Vec::new(), columns: self.columns.clone() };
        for node in &self.nodes {
            let id = plan.add(node.operation.clone());
            correct(&mut plan, id, &node.operation);
            node.filters.iter().for_each(|condition| plan.add_condition(id, condition));
        }
        plan
    }
}
