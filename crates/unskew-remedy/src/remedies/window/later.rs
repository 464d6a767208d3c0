//! A running total of another function's results, such as a count of the gaps that `lag` finds, in the same shuffles.
//!
//! ```text
//! range 1:  | a  b  c  d |     The lags of b, c and d are known here, so d carries their total to the later ranges.
//!             ▲                That of a is not. It visits them too, and finds there the row that comes before it.
//! ```

use std::collections::HashMap;

use itertools::Itertools;
use unskew_sql::Expr;

use super::Value;
use super::frames::{Extent, Part};
use super::functions::{Function, Visited};
use super::relay::{Argument, Order, Relay};
use super::totals::Total;
use super::visits::{End, Toward, Visit};
use crate::operator::Call;

/// Functions, by the columns that are to hold their results.
pub(super) type Results<'a> = HashMap<&'a str, &'a Function>;

pub(super) struct OfResults {
    pub total: Total,
    pub part: Part,
    argument: Expr,
    /// The results that it reads, each with its name.
    results: Vec<(String, Visited)>,
    /// The input's columns that it reads.
    pub values: Vec<Value>,
    /// So many rows at the start of a range have results that depend on earlier ranges.
    first_rows: u64,
}

fn columns(expression: &Expr) -> impl Iterator<Item = Value> {
    expression.walk().filter_map(|part| Some(Value { name: part.column_name()?, data_type: part.data_type.clone() }))
}

pub(super) fn reads_results(call: &Call, results: &Results) -> bool {
    columns(&call.call).any(|column| results.contains_key(&*column.name))
}

impl OfResults {
    /// `None` unless both it and the results that it reads only look back, and those a fixed number of rows.
    pub fn of(call: &Call, extent: &Extent, results: &Results) -> Option<Self> {
        let part = extent.part().filter(|part| matches!(part, Part::UpToRow | Part::UpToPeers | Part::BeforeRow))?;
        let (total, argument) = (Total::of(call).ok()?, call.call.arguments().first()?.clone());
        let (mut read, mut values, mut first_rows) = (Vec::new(), Vec::new(), 0);
        for column in columns(&argument).unique_by(|column| column.name.clone()) {
            match results.get(&*column.name) {
                None => values.push(column),
                Some(Function::Visited(visited)) => {
                    first_rows = visited.rows_back?.max(first_rows);
                    read.push((column.name, visited.clone()));
                }
                Some(_) => return None,
            }
        }
        Some(Self { total, part, argument, results: read, values, first_rows })
    }

    pub fn visits(&self) -> Vec<Visit> {
        let first_rows = Visit::Rows { end: End::First, count: self.first_rows, not_null: None, toward: Toward::Later };
        vec![Visit::of_totals(Toward::Later), first_rows]
    }

    /// The argument is computed only for rows whose results are right, as it might raise an error on the others.
    pub fn across_ranges(&self, relay: &mut Relay) -> String {
        let (position, first_rows) = (relay.position(), self.first_rows);
        let alone = self.argument_with(|result| relay.local(&result.call, Order::Total, &result.frame));
        let visited = self.argument_with(|result| relay.with_visitors(&result.call, Order::Total, &result.frame));
        let (range, host) = relay.range_and_host();
        let is_counted = format!("{range} = {host} OR ({range} < {host} AND {position} <= {first_rows})");
        let argument = Argument::OfResults {
            carried: format!("CASE WHEN {position} > {first_rows} THEN {alone} END"),
            at_host: format!("CASE WHEN {is_counted} THEN {visited} END"),
        };
        self.total.across_ranges(relay, &argument, self.part)
    }

    /// With each result read from the column that `column_of` gives for it.
    fn argument_with(&self, mut column_of: impl FnMut(&Visited) -> String) -> Expr {
        let mut argument = self.argument.clone();
        argument.replace(&mut |part| {
            let name = part.column_name()?;
            let (_, result) = self.results.iter().find(|(own, _)| *own == name)?;
            Some(Expr::outside(&column_of(result), part.data_type.clone()))
        });
        argument
    }
}
