//! `isolate` joins filtered sides. If Spark can tell that one is empty, as with inline rows, it puts a literal NULL for
//! its columns. Spark 3.5, and 4 without ANSI mode, then take `NULL IN (subquery)` for NULL, though it is false of an
//! empty subquery.

use unskew_remedy::Decline;
use unskew_sql::demand::Columns;
use unskew_sql::expr::SubqueryForm;
use unskew_sql::plan::{Computed, Join, Operation};
use unskew_sql::{ColumnId, Expr, Op};

use super::Curing;
use crate::Result;

impl Curing<'_> {
    /// Fails if a later `IN (subquery)` looks for a value of a side that may be absent, where NULL and false differ.
    pub(super) fn require_no_search_for_absent(&self, join: &Join, output: &[ColumnId]) -> Result<()> {
        let plan = self.plan();
        let may_be_absent = |column: &ColumnId| join.join_type.keeps_unmatched(plan.side_of(join, *column).other());
        let mut absent: Columns = output.iter().copied().filter(may_be_absent).collect();
        let later = plan.ids().filter(|node| *node >= self.operator.node);
        for node in later.map(|node| &plan[node]) {
            pass_on(&node.operation, &mut absent);
            // A filter drops a row for NULL as it does for false.
            let terms = node.filters.iter().flat_map(Expr::conjuncts).filter(|term| !is_plain_in(term));
            let mut sought = terms.chain(node.operation.expressions()).flat_map(Expr::walk).filter_map(sought_value);
            if let Some(value) = sought.find(|value| reads(value, &absent)) {
                return Err(Decline::SoughtWhenAbsent(value.to_string()).into());
            }
        }
        Ok(())
    }
}

/// Adds the operation's columns that are made from `columns`.
fn pass_on(operation: &Operation, columns: &mut Columns) {
    let computed: &[Computed] = match operation {
        Operation::Project { columns, .. } | Operation::Cte { columns, .. } => columns,
        Operation::Aggregate(aggregate) => &aggregate.keys,
        Operation::Set(set) => {
            for (at, column) in set.columns.iter().enumerate() {
                if set.inputs.iter().any(|input| columns.contains(&input.columns[at])) {
                    columns.insert(*column);
                }
            }
            &[]
        }
        _ => &[],
    };
    for Computed { column, value } in computed {
        if reads(value, columns) {
            columns.insert(*column);
        }
    }
}

fn reads(value: &Expr, columns: &Columns) -> bool {
    value.columns().any(|column| columns.contains(&column))
}

fn is_plain_in(term: &Expr) -> bool {
    matches!(&term.op, Op::Subquery(subquery) if subquery.form == SubqueryForm::In { negated: false })
}

fn sought_value(part: &Expr) -> Option<&Expr> {
    match &part.op {
        Op::Subquery(subquery) if matches!(subquery.form, SubqueryForm::In { .. }) => part.operands.first(),
        _ => None,
    }
}
