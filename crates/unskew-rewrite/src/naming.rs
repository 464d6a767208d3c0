//! The names that cures bring into a statement.
//!
//! Within a cure's steps every column has a *flat name*: an unqualified name that no other column and no word of the
//! statement has.

use std::collections::HashMap;

use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, Names, Plan, quote};

use crate::Analysis;

/// The names that a rewrite brings into a statement.
#[derive(Debug, Clone)]
pub struct Naming {
    pub taken: Names,
    flat: HashMap<ColumnId, String>,
}

impl Naming {
    pub(crate) fn new(analysis: &Analysis) -> Self {
        let plan = &analysis.bound.plan;
        let columns = plan.column_ids().map(|column| &plan[column]).filter(|column| column.has_exact_name);
        let taken = Names::avoiding(analysis.statement.words.iter().chain(columns.map(|column| &column.name)));
        Self { taken, flat: HashMap::new() }
    }

    /// Lets the columns of a statement's only table keep their names where they can, so that no renamed copy of a
    /// column is shuffled beside the column.
    pub fn keep_table_column_names(&mut self, analysis: &Analysis) {
        let (plan, unnamable) = (&analysis.bound.plan, analysis.unnamable_columns());
        for column in plan.column_ids() {
            let (name, origin) = (&plan[column].name, plan[column].origin);
            let is_stored = matches!(plan[plan[origin].node].operation, Operation::Table { .. });
            if is_stored && plan[origin].name == *name && !unnamable.contains(&origin) && quote::name(name) == *name {
                self.flat.insert(column, name.clone());
            }
        }
    }

    /// Returns a column's flat name. A column that has no flat name yet gets one that starts with `prefix`.
    pub fn give(&mut self, column: ColumnId, prefix: &str, plan: &Plan) -> String {
        // Spark names a column without an alias after its expression, whose literals do not belong in a name.
        let start = plan[column].name.chars().take_while(|character| *character != '(').take(40);
        let base_name = || format!("{prefix}_{}", start.collect::<String>());
        self.flat.entry(column).or_insert_with(|| self.taken.fresh(&base_name())).clone()
    }

    /// The flat name of a column. Panics unless the column has been given one, as every column that a cure lists has.
    pub fn flat(&self, column: ColumnId) -> &str {
        &self.flat[&column]
    }

    pub fn flattened(&self, expression: &Expr) -> Expr {
        expression.renamed(|column| self.flat(column).to_owned())
    }
}
