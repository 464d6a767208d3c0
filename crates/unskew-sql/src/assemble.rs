//! Adds nodes and columns to a plan, and works out what each inherits from its inputs.

use unskew_model::DataType;

use crate::nondeterminism::Nondeterminism;
use crate::plan::{ColumnInfo, Computed, Node, Operation};
use crate::{ColumnId, Expr, NodeId, Plan};

impl Plan {
    /// Adds a column to the plan. The column belongs to no node until the node that produces it is added.
    pub(crate) fn new_column(&mut self, name: &str, has_exact_name: bool, data_type: DataType) -> ColumnId {
        let origin = ColumnId(self.columns.len());
        let (name, node) = (name.to_owned(), NodeId(self.nodes.len()));
        let nondeterminism = None;
        self.columns.push(ColumnInfo {
            name,
            has_exact_name,
            data_type,
            node,
            nondeterminism,
            origin,
            inlined_size: 1,
        });
        origin
    }

    /// Adds a column with the name and type of `column`, and returns it with an expression that reads `column`.
    pub(crate) fn copy_of(&mut self, column: ColumnId) -> Computed {
        let ColumnInfo { name, has_exact_name, data_type, .. } = self[column].clone();
        Computed { column: self.new_column(&name, has_exact_name, data_type), value: self.read(column) }
    }

    pub(crate) fn add(&mut self, operation: Operation) -> NodeId {
        let id = NodeId(self.nodes.len());
        match &operation {
            Operation::Table { columns, .. } => columns.iter().for_each(|column| self.assign_column(*column, id, None)),
            Operation::Range { column, .. } => self.assign_column(*column, id, None),
            Operation::Values { rows, columns } => {
                let cause =
                    Nondeterminism::worst(rows.iter().flatten().filter_map(|value| self.nondeterminism_of(value)));
                columns.iter().for_each(|column| self.assign_column(*column, id, cause.clone()));
            }
            Operation::Generate { generator, columns, .. } => {
                let cause = self.nondeterminism_of(generator);
                columns.iter().for_each(|column| self.assign_column(*column, id, cause.clone()));
            }
            Operation::Cte { columns, .. } | Operation::Project { columns, .. } => {
                columns.iter().for_each(|computed| self.compute(computed, id));
            }
            Operation::Aggregate(aggregate) => {
                let produced =
                    aggregate.keys.iter().chain(&aggregate.calls).filter(|computed| !computed.passes_through());
                produced.for_each(|computed| self.compute(computed, id));
            }
            Operation::Window(window) => {
                for call in &window.calls {
                    self.assign_column(
                        call.column,
                        id,
                        self.nondeterminism_over(&call.call, call.frame.as_ref(), window.keys()),
                    );
                }
            }
            Operation::Set(set) => {
                for (at, column) in set.columns.iter().enumerate() {
                    let causes = set.inputs.iter().filter_map(|input| self[input.columns[at]].nondeterminism.clone());
                    self.assign_column(*column, id, Nondeterminism::worst(causes));
                }
            }
            _ => {}
        }
        let nondeterminism = self.nondeterminism_of_rows(&operation);
        self.nodes.push(Node { operation, filters: Vec::new(), nondeterminism });
        id
    }

    /// Filters a node's rows, and returns the node that holds the filter. That is a new node if `condition` has a
    /// subquery.
    pub(crate) fn filter(&mut self, node: NodeId, condition: &Expr) -> NodeId {
        // A node must come after the subqueries that it reads, so a condition with a subquery needs a new node.
        let node = match condition.subqueries().next() {
            Some(_) => self.add(Operation::Project { input: node, columns: Vec::new() }),
            None => node,
        };
        self.add_condition(node, condition);
        node
    }

    pub(crate) fn add_condition(&mut self, node: NodeId, condition: &Expr) {
        let causes = [self[node].nondeterminism.clone(), self.nondeterminism_of(condition)];
        self.nodes[node.0].nondeterminism = Nondeterminism::worst(causes.into_iter().flatten());
        self.nodes[node.0].filters.extend(condition.conjuncts().into_iter().cloned());
    }

    pub(crate) fn assign_column(&mut self, column: ColumnId, node: NodeId, nondeterminism: Option<Nondeterminism>) {
        self.columns[column.0].node = node;
        self.columns[column.0].nondeterminism = nondeterminism;
    }

    fn compute(&mut self, Computed { column, value }: &Computed, node: NodeId) {
        self.assign_column(*column, node, self.nondeterminism_of(value));
        self.columns[column.0].inlined_size = self.inlined_size(value);
        if let Some(renamed) = value.as_column() {
            self.columns[column.0].origin = self[renamed].origin;
        }
    }

    /// The number of nodes in `expression`, once every computed column in it is replaced by its definition.
    pub fn inlined_size(&self, expression: &Expr) -> u64 {
        let size = |part: &Expr| part.as_column().map_or(1, |column| self[column].inlined_size);
        expression.walk().map(size).fold(0, u64::saturating_add)
    }
}

impl Computed {
    /// Whether the value is just the column itself, as for a grouping key that is a plain input column.
    pub fn passes_through(&self) -> bool {
        self.value.as_column() == Some(self.column)
    }
}
