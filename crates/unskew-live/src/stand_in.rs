//! A frame whose sample will do for a drop-in's result. Along a chain of calls, each would otherwise run all the
//! earlier ones again to sample its key.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unskew_model::{JoinType, Side};
use unskew_remedy::Skew;
use unskew_rewrite::{Analysis, Operator};
use unskew_sql::plan::Operation;
use unskew_sql::{NodeId, Plan};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    /// The name that programs read it by.
    pub frame: String,
    /// Its columns that hold about the same values in the result.
    pub columns: Vec<String>,
    /// At most this many more rows have NULL in all of those, from the other side of an outer join.
    pub null_rows: u64,
}

/// The frame below a node.
pub fn table_of(plan: &Plan, node: NodeId) -> NodeId {
    std::iter::successors(Some(node), |node| plan[*node].operation.inputs().first().copied()).last().unwrap_or(node)
}

impl StandIn {
    /// `replaced` has the columns that the call overwrites, and `of_input` gives a frame's own stand-in.
    pub fn of_result(
        analysis: &Analysis,
        operator: &Operator,
        replaced: &[String],
        of_input: impl Fn(&str) -> Option<Self>,
    ) -> Option<Self> {
        let plan = &analysis.bound.plan;
        let (input, null_rows) = match &plan[operator.node].operation {
            Operation::Join(join) => {
                let (side, null_rows) = streamed_side(join.join_type, operator.statistics.skew()?)?;
                (join.inputs[side], null_rows)
            }
            Operation::Aggregate(_) => return None,
            _ => (operator.node, 0),
        };
        let Operation::Table { name, columns } = &plan[table_of(plan, input)].operation else { return None };
        let (unnamable, earlier) = (analysis.unnamable_columns(), of_input(&name.concat()));
        let is_kept = |name: &String| {
            !replaced.iter().any(|replaced_name| analysis.bound.dialect.same_name(replaced_name, name))
                && earlier.as_ref().is_none_or(|earlier| earlier.columns.contains(name))
        };
        let names =
            columns.iter().filter(|column| !unnamable.contains(column)).map(|column| plan[*column].name.clone());
        let columns = names.filter(is_kept).collect_vec();
        Some(match earlier {
            Some(earlier) => Self { columns, null_rows: earlier.null_rows + null_rows, ..earlier },
            None => Self { frame: name.concat(), columns, null_rows },
        })
    }
}

/// The larger side, unless a key multiplies its rows. If the join drops some, no key has more rows than it had there.
fn streamed_side(join_type: JoinType, skew: &Skew) -> Option<(Side, u64)> {
    let rows = skew.inputs.each_ref().map(|input| input.rows());
    let side = if rows[Side::Right] > rows[Side::Left] { Side::Right } else { Side::Left };
    let is_returned = side == Side::Left || !join_type.only_filters();
    let multiplied: u64 = skew.keys.iter().map(|key| key.output_rows.saturating_sub(key.rows[side])).sum();
    let null_rows = if join_type.keeps_unmatched(side.other()) { rows[side.other()] } else { 0 };
    (is_returned && multiplied <= rows[side] / skew.partitions() as u64).then_some((side, null_rows))
}
