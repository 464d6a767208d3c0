//! Translates the filters that Iceberg applies itself. Its filters on partitions are in no other node of the plan.
//!
//! Iceberg prints its filters as SQL, but with a date as its days since 1970 and a timestamp as its microseconds.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_model::value::{shifted, timestamp_text};
use unskew_sql::quote;

use super::{Traced, TracedRows, Tracer};
use crate::plan::PlanNode;
use crate::plan_text::{enclosed, readable, split};

/// The numbers that may be a date, as days since 1970. Smaller numbers would be days before 1980, which tables are not
/// partitioned by.
const DAYS: std::ops::Range<i64> = 3_652..2_932_897;
/// The numbers that may be a timestamp, as microseconds since 1970.
const MICROSECONDS: std::ops::Range<i64> = 100_000_000_000_000..254_000_000_000_000_000;
/// The deepest nesting of a filter that is translated, so that a log cannot overflow the stack.
const MAX_DEPTH: usize = 100;

impl Tracer<'_> {
    pub(super) fn add_pushed_filters(&mut self, rows: &mut TracedRows, scan: PlanNode, alias: &str) -> Traced<()> {
        let later = scan.ancestors().find(|node| !node.kind.is_wrapper()).filter(|node| node.name == "Filter");
        for filter in scan.pushed_filters() {
            // Spark tests again each filter that Iceberg cannot settle from the partitions, and such a filter is not
            // added twice.
            let column = filter.trim_start_matches('(').split(' ').next().unwrap_or_default();
            let is_same = |part: &str| match filter.strip_prefix(column) {
                Some(" IS NOT NULL") => part.trim_start_matches('(').starts_with(&format!("isnotnull({column}#")),
                Some(rest) => readable(part).trim_matches(['(', ')']) == format!("{column}{rest}"),
                None => false,
            };
            let is_tested_later =
                later.is_some_and(|node| !node.text.contains(" OR ") && node.arguments().split(" AND ").any(is_same));
            match filter_sql(filter, alias, 0) {
                _ if is_tested_later => {}
                Some(sql) => rows.source.filters.push(sql),
                None => self.leave_out(format!("a filter that Iceberg applies to {}", quote::name(column)), false)?,
            }
        }
        Ok(())
    }
}

fn filter_sql(text: &str, alias: &str, depth: usize) -> Option<String> {
    let inner = |part: &str| filter_sql(part, alias, depth + 1);
    if depth >= MAX_DEPTH {
        return None;
    }
    if let Some(negated) = text.strip_prefix("NOT ") {
        return Some(format!("(NOT {})", inner(negated)?));
    }
    if let Some(inside) = enclosed(text, '(').filter(|inside| text.starts_with('(') && inside.len() + 2 == text.len()) {
        let joined =
            [" OR ", " AND "].into_iter().map(|word| (word, split(inside, word))).find(|(_, parts)| parts.len() > 1);
        let (word, parts) = joined.unwrap_or(("", vec![inside]));
        return Some(format!("({})", parts.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(word)));
    }
    let (name, rest) = text.split_once(' ').filter(|(name, _)| !name.contains('('))?;
    let column = format!("{alias}.{}", name.split('.').map(quote::name).join("."));
    if ["IS NULL", "IS NOT NULL"].contains(&rest) {
        return Some(format!("({column} {rest})"));
    }
    let operators = ["=", "!=", "<", "<=", ">", ">=", "IN", "NOT IN", "LIKE", "NOT LIKE"];
    let (operator, operand) =
        operators.iter().find_map(|operator| Some((operator, rest.strip_prefix(operator)?.strip_prefix(' ')?)))?;
    // Iceberg's only LIKE pattern is a prefix, which it prints unescaped.
    if let Some(prefix) = operand.strip_suffix("%'").filter(|_| operator.ends_with("LIKE")) {
        let test = format!("startswith({column}, {})", literal_sql(&format!("{prefix}'"), &column)?);
        return Some(if operator.starts_with("NOT") { format!("(NOT {test})") } else { test });
    }
    Some(match enclosed(operand, '(').filter(|_| operator.ends_with("IN")) {
        Some(list) => {
            let values = split(list, ", ")
                .into_iter()
                .map(|literal| literal_sql(literal, &column))
                .collect::<Option<Vec<_>>>()?;
            format!("({column} {operator} ({}))", values.join(", "))
        }
        None => format!("({column} {operator} {})", literal_sql(operand, &column)?),
    })
}

/// Translates a literal in a filter on `column`. The log does not give the column's type, so where a number may be a
/// date or a timestamp, the SQL tests the type.
fn literal_sql(text: &str, column: &str) -> Option<String> {
    if let Some(inside) = text.strip_prefix('\'') {
        return inside.strip_suffix('\'').filter(|content| !content.contains('\'')).map(quote::string);
    }
    let moment = match text.parse::<i64>() {
        Ok(days) if DAYS.contains(&days) => shifted("1970-01-01", &DataType::Date, days)?,
        Ok(microseconds) if MICROSECONDS.contains(&microseconds) => timestamp_text(microseconds) + "Z",
        _ if text.parse::<f64>().is_ok_and(f64::is_finite) || ["true", "false"].contains(&text) => {
            return Some(text.into());
        }
        _ => return None,
    };
    Some(format!("IF(typeof({column}) IN ('date', 'timestamp', 'timestamp_ntz'), '{moment}', '{text}')"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_become_sql_or_nothing() {
        let sql = |text| filter_sql(text, "t", 0);
        assert_eq!(sql("(region IN (0, 2) OR city = 'Oslo')").unwrap(), "((t.region IN (0, 2)) OR (t.city = 'Oslo'))");
        assert_eq!(
            sql("day >= 20454").unwrap(),
            "(t.day >= IF(typeof(t.day) IN ('date', 'timestamp', 'timestamp_ntz'), '2026-01-01', '20454'))"
        );
        assert_eq!(
            [sql("bucket(8, id) = 3"), sql("city = 'a' OR '1' = '1'"), sql("id = sleep(9)")],
            [None, None, None]
        );
    }
}
