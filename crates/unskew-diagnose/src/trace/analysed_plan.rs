//! Reads a PySpark Column back as SQL from the text of an analysed plan. Literals are printed without quotes, so the
//! caller must have Spark confirm the result.

use itertools::Itertools;
use unskew_model::Side;
use unskew_sql::quote;

use super::doubt::unmarked;
use super::expression::translate;
use super::sql_value::SqlValue;
use super::{Traced, TracedColumn};
use crate::plan_text::split;

/// Returns the text after `name` in the topmost node that starts with that name.
fn node<'a>(plan: &'a str, name: &str) -> Option<&'a str> {
    plan.lines().find_map(|line| line.trim_start_matches(['+', '-', ' ']).strip_prefix(name))
}

fn ids(text: &str, name: &str) -> Vec<u64> {
    let digits =
        |(at, found): (usize, &str)| text[at + found.len()..].split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    text.match_indices(&format!("{name}#")).filter_map(digits).collect()
}

fn mentions(text: &str, column: &unskew_model::Column, qualifier: &str) -> Vec<TracedColumn> {
    let value = SqlValue::new(format!("{qualifier}{}", quote::name(&column.name)), column.data_type.clone());
    ids(text, &column.name)
        .into_iter()
        .map(|id| TracedColumn { id, name: column.name.clone(), value: Ok(value.clone()) })
        .collect()
}

/// Returns a semi join's condition, as SQL that calls the join's sides `l` and `r`. Above the join, the plan must
/// select the left side's columns that the condition may use.
pub fn join_condition(plan: &str, sides: &[Vec<unskew_model::Column>; 2]) -> Traced<String> {
    let parts = split(node(plan, "Join ").unwrap_or_default(), ", ");
    let condition = parts.into_iter().find(|part| part.contains('#')).ok_or("a join without a condition")?;
    let left_output = node(plan, "Project ").unwrap_or_default();
    let of_side = |side: Side| {
        let mentioned = sides[side].iter().flat_map(move |column| mentions(condition, column, ["l.", "r."][side]));
        mentioned.filter(move |column| ids(left_output, &column.name).contains(&column.id) == (side == Side::Left))
    };
    translate(condition, &Side::BOTH.into_iter().flat_map(of_side).collect_vec()).map(|value| unmarked(&value.sql))
}

/// Returns the only sort key of a plan's `Sort` as SQL, with its direction.
pub fn sort_order(plan: &str, columns: &[unskew_model::Column]) -> Traced<String> {
    let item = node(plan, "Sort [").and_then(|rest| rest.rsplit_once("], ")).ok_or("a plan without a sort")?.0;
    let (value, direction) =
        item.split_at(item.rfind(" ASC NULLS ").max(item.rfind(" DESC NULLS ")).unwrap_or(item.len()));
    let mentioned = columns.iter().flat_map(|column| mentions(value, column, "")).collect_vec();
    Ok(unmarked(&translate(value, &mentioned)?.sql) + direction)
}
