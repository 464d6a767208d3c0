//! Stand-ins: DataFrames that can be sampled in place of a drop-in's result. Without them, each call in a chain of
//! drop-ins would run all the earlier calls again to sample its key.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unskew_model::{JoinType, Side};
use unskew_remedy::Skew;
use unskew_rewrite::{Analysis, Operator};
use unskew_sql::plan::Operation;
use unskew_sql::{NodeId, Plan};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    /// The name by which programs read the stand-in DataFrame.
    pub frame: String,
    /// The stand-in's columns that hold about the same values in the result.
    pub columns: Vec<String>,
    /// The most extra rows that the result can have with NULL in all of `columns`. They are the unmatched rows of an
    /// outer join's other side.
    pub null_rows: u64,
}

/// The leaf that is reached from a node by following first inputs: the DataFrame that the node reads.
pub fn table_of(plan: &Plan, node: NodeId) -> NodeId {
    std::iter::successors(Some(node), |node| plan[*node].operation.inputs().first().copied()).last().unwrap_or(node)
}

impl StandIn {
    /// Finds a stand-in for an operator's result. `replaced` has the columns that the call overwrites, and `of_input`
    /// returns the stand-in that an input DataFrame has already.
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

/// The side of a join that can stand in for the result, and the most rows that the join pads with NULL on that side.
/// That is the larger side, unless a key multiplies its rows. A join may drop rows, but then no key has more rows in
/// the result than on that side.
fn streamed_side(join_type: JoinType, skew: &Skew) -> Option<(Side, u64)> {
    let rows = skew.inputs.each_ref().map(|input| input.rows());
    let side = if rows[Side::Right] > rows[Side::Left] { Side::Right } else { Side::Left };
    let is_returned = side == Side::Left || !join_type.only_filters();
    let multiplied: u64 = skew.keys.iter().map(|key| key.output_rows.saturating_sub(key.rows[side])).sum();
    let null_rows = if join_type.keeps_unmatched(side.other()) { rows[side.other()] } else { 0 };
    (is_returned && multiplied <= rows[side] / skew.partitions() as u64).then_some((side, null_rows))
}
