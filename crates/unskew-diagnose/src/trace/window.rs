//! Traces logged `Window` nodes, and translates each of their functions to SQL.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_remedy::remedies::window::mirror_advice;
use unskew_sql::frame::{Frame, FrameBound};

use super::expression::{translate, translate_as};
use super::literal::interval;
use super::sql_value::SqlValue;
use super::{Doubt, Traced, TracedColumn, TracedRows, Tracer};
use crate::Advice;
use crate::chain::OperatorChain;
use crate::plan::PlanNode;
use crate::plan_text::{attribute, enclosed, items, split, unsorted};

const DIRECTIONS: [&str; 4] = [" ASC NULLS FIRST", " ASC NULLS LAST", " DESC NULLS FIRST", " DESC NULLS LAST"];

/// One function of a `Window` node, in pieces of SQL.
pub(super) struct WindowCall {
    pub name: String,
    pub id: u64,
    pub call: String,
    pub data_type: Option<DataType>,
    pub is_small: bool,
    /// The frame clause, or an empty string for the function's default frame.
    pub frame: String,
    pub partition: Vec<String>,
    pub order: Vec<String>,
}

/// The parts of one function of a `Window` node, as they are logged.
struct LoggedWindowCall<'a> {
    function: &'a str,
    call: &'a str,
    keys: Vec<&'a str>,
    frame: Frame,
    output: (&'a str, u64),
}

impl<'a> LoggedWindowCall<'a> {
    fn of(item: &'a str) -> Option<Self> {
        let (call, rest) = item.split_once(" windowspecdefinition")?;
        let mut keys = split(enclosed(rest, '(')?, ", ");
        let [unit, first, last] = split(enclosed(keys.pop()?, '(')?, ", ")[..] else { return None };
        let (counts_rows, (first, from), (last, to)) = (unit == "RowFrame", bound(first)?, bound(last)?);
        let text = format!("{} BETWEEN {from} AND {to}", if counts_rows { "ROWS" } else { "RANGE" });
        let (frame, output) = (Frame { counts_rows, first, last, text }, attribute(rest.rsplit(" AS ").next()?)?);
        Some(Self { function: call.split('(').next()?, call, keys, frame, output })
    }
}

/// Parses one end of a window frame. Returns the bound and its SQL.
fn bound(text: &str) -> Option<(FrameBound, String)> {
    let side = |is_before: bool| if is_before { "PRECEDING" } else { "FOLLOWING" };
    Some(match text {
        "unboundedpreceding$()" => (FrameBound::Unbounded, "UNBOUNDED PRECEDING".into()),
        "unboundedfollowing$()" => (FrameBound::Unbounded, "UNBOUNDED FOLLOWING".into()),
        "currentrow$()" => (FrameBound::CurrentRow, "CURRENT ROW".into()),
        _ if let Ok(offset) = text.parse::<i64>() => {
            (FrameBound::Offset(offset), format!("{} {}", offset.unsigned_abs(), side(offset < 0)))
        }
        _ if let Some((amount, unit)) = interval(text) => {
            let distance = amount.trim_start_matches('-');
            (FrameBound::Other, format!("INTERVAL '{distance}' {unit} {}", side(distance != amount)))
        }
        _ => return None,
    })
}

/// Translates a sort key, with its direction unless that is the default.
pub(super) fn sort_key(entry: &str, columns: &[TracedColumn]) -> Traced<String> {
    let found = DIRECTIONS.iter().find_map(|direction| Some((entry.strip_suffix(direction)?, *direction)));
    let (key, direction) = found.ok_or("a sort key without a direction")?;
    Ok(translate(key, columns)?.sql + direction.trim_start_matches(DIRECTIONS[0]))
}

impl WindowCall {
    pub fn read(item: &str, columns: &[TracedColumn]) -> Traced<Self> {
        let unreadable = || format!("the window function {}", item.split('(').next().unwrap_or_default());
        let LoggedWindowCall { function, call, keys, frame, output: (name, id) } =
            LoggedWindowCall::of(item).ok_or_else(unreadable)?;
        let arguments = split(enclosed(call, '(').unwrap_or_default(), ", ");
        let nulls = |ignores: &str| if ignores == "true" { " IGNORE NULLS" } else { "" };
        let untyped = |sql: String| SqlValue::new(sql, None);
        let of_value = |value: &str, print: &dyn Fn(&SqlValue) -> Traced<String>| {
            translate(value, columns).and_then(|value| Ok(SqlValue { sql: print(&value)?, before_cast: None, ..value }))
        };
        let (call, takes_frame) = match (function, &arguments[..]) {
            ("row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist", _) => {
                let data_type = (!["percent_rank", "cume_dist"].contains(&function)).then_some(DataType::Int);
                (SqlValue::new(format!("{function}()"), data_type).small_if(true), false)
            }
            ("ntile", [tiles]) if tiles.parse::<u32>().is_ok() => (untyped(format!("ntile({tiles})")), false),
            // Releases differ in the sign of the logged offset, but not in the sign of the frame, so the frame is used.
            ("lag" | "lead", [value, _, default]) if let FrameBound::Offset(offset) = frame.first => {
                let offset = if function == "lag" { offset.saturating_neg() } else { offset };
                let print = |value: &SqlValue| match translate_as(default, columns, value.data_type.as_ref())?.sql {
                    default if default == "NULL" => Ok(format!("{function}({}, {offset})", value.sql)),
                    default => Ok(format!("{function}({}, {offset}, {default})", value.sql)),
                };
                // IGNORE NULLS changes nothing if the NULLs all sort beyond the last value that the function could
                // reach.
                let end = if (function == "lag") == (offset > 0) { "FIRST" } else { "LAST" };
                let first_order = keys.iter().find(|key| DIRECTIONS.iter().any(|direction| key.ends_with(direction)));
                let is_of_order = first_order.is_some_and(|key| unsorted(key) == *value && key.ends_with(end));
                let doubt = (!is_of_order || *default != "null").then_some(Doubt::IgnoreNulls);
                (of_value(value, &print)?.with_doubt(doubt), false)
            }
            ("first" | "last" | "first_value" | "last_value", [value, ignores]) => {
                (of_value(value, &|value| Ok(format!("{function}({}){}", value.sql, nulls(ignores))))?, true)
            }
            ("nth_value", [value, nth, ignores]) if nth.parse::<u32>().is_ok() => {
                (of_value(value, &|value| Ok(format!("nth_value({}, {nth}){}", value.sql, nulls(ignores))))?, true)
            }
            _ => (translate(call, columns)?, true),
        };
        let (order, partition): (Vec<&str>, _) =
            keys.into_iter().partition(|key| DIRECTIONS.iter().any(|direction| key.ends_with(direction)));
        let is_default = match (frame.first, frame.last) {
            (FrameBound::Unbounded, FrameBound::CurrentRow) => !frame.counts_rows,
            (FrameBound::Unbounded, FrameBound::Unbounded) => order.is_empty(),
            _ => false,
        };
        Ok(Self {
            name: name.into(),
            id,
            call: call.sql,
            data_type: call.data_type,
            is_small: call.is_small,
            frame: if takes_frame && !is_default { frame.text } else { String::new() },
            partition: partition.into_iter().map(|key| translate(key, columns).map(|key| key.sql)).try_collect()?,
            order: order.into_iter().map(|key| sort_key(key, columns)).try_collect()?,
        })
    }

    /// Returns the function's result as a value, given one way of writing the function as `sql`.
    pub fn value(&self, sql: String) -> SqlValue {
        SqlValue::new(sql, self.data_type.clone()).small_if(self.is_small)
    }

    pub fn sql(&self) -> String {
        self.over(&[("PARTITION BY", &self.partition), ("ORDER BY", &self.order)])
    }

    /// Returns the function's SQL, with these clauses and its frame in `OVER`.
    pub fn over(&self, clauses: &[(&str, &Vec<String>)]) -> String {
        let written = clauses.iter().filter(|(_, keys)| !keys.is_empty());
        let written = written.map(|(title, keys)| format!("{title} {}", keys.join(", ")));
        format!("{} OVER ({})", self.call, written.chain([self.frame.clone()]).join(" ").trim_end())
    }
}

impl Tracer<'_> {
    /// Traces a window below the operator. Unless windows are being computed, the window's results are unknown, and its
    /// rows are those of its input.
    pub(super) fn earlier_window(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let rows = self.window(node)?;
        if !self.computes_windows {
            return Ok(rows);
        }
        Ok(self.subquery("windowed", Self::select(&rows, ""), rows.columns))
    }

    pub(super) fn window(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let known_gaps = self.gaps.len();
        let mut rows = self.input_rows(node)?;
        // A group limit below the window is not a gap, because a filter above the window drops the same rows.
        let limits = node
            .descent()
            .skip(1)
            .take_while(|below| below.kind.is_wrapper() || below.is_exchange() || below.is_group_limit());
        let limits = limits.filter(PlanNode::is_group_limit).count();
        self.gaps.truncate(self.gaps.len().saturating_sub(limits).max(known_gaps));
        self.passed_a_window = true;
        for item in items(&node.node().text) {
            let (name, id) =
                item.rsplit(" AS ").next().and_then(attribute).ok_or("a window that the log cuts short")?;
            let value = match self.computes_windows {
                true => WindowCall::read(item, &rows.columns).map(|call| call.value(call.sql())),
                false => Err(format!("the window function {}", item.split('(').next().unwrap_or_default())),
            };
            rows.columns.push(TracedColumn { id, name: name.into(), value });
        }
        Ok(rows)
    }
}

/// Whether Spark reads a good part of a key's rows again for each row, so that the window's cost is quadratic.
pub fn is_quadratic_window(window: PlanNode) -> bool {
    items(&window.node().text).into_iter().filter_map(LoggedWindowCall::of).any(
        |LoggedWindowCall { function, frame, .. }| {
            match (frame.first, frame.last) {
                (FrameBound::Unbounded, FrameBound::Unbounded) => false,
                // A running `collect_list` or `collect_set` copies all the values that it has so far, for every row.
                (FrameBound::Unbounded, _) => function.starts_with("collect_"),
                (_, FrameBound::Unbounded) => true,
                _ => !frame.counts_rows,
            }
        },
    )
}

/// Returns the advice about the frames of the windows in a slow task, which is given beside their remedy.
pub fn advice(chain: &OperatorChain) -> Vec<Advice> {
    let calls =
        chain.windows().flat_map(|node| items(&node.node().text)).filter_map(LoggedWindowCall::of).collect_vec();
    let mirrored = calls.iter().filter_map(|call| mirror_advice(call.function, &call.frame)).unique();
    mirrored.map(|text| Advice::new("mirror_frame", text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sql(call: &str, frame: &str) -> String {
        let column = |(id, name): (u64, &str)| TracedColumn {
            id,
            name: name.into(),
            value: Ok(SqlValue::new(name.into(), DataType::Int)),
        };
        let item =
            format!("{call} windowspecdefinition(k#1, t#2 DESC NULLS LAST, specifiedwindowframe({frame})) AS r#9");
        let call = WindowCall::read(&item, &[(1, "k"), (2, "t"), (3, "v")].map(column)).unwrap();
        crate::trace::doubt::unmarked(&call.sql()).replace("PARTITION BY k ORDER BY t DESC NULLS LAST", "w")
    }

    #[test]
    fn logged_calls_become_the_sql_that_made_them() {
        let so_far = "RowFrame, unboundedpreceding$(), currentrow$()";
        assert_eq!(sql("ntile(4)", so_far), "ntile(4) OVER (w)");
        assert_eq!(sql("percent_rank(t#2)", so_far), "percent_rank() OVER (w)");
        assert_eq!(sql("lag(v#3, -2, 0)", "RowFrame, -2, -2"), "lag(v, 2, 0) OVER (w)");
        assert_eq!(sql("lag(v#3, 1, null)", "RowFrame, 1, 1"), "lag(v, -1) OVER (w)");
        assert_eq!(
            sql("last(v#3, true)", so_far),
            "last(v) IGNORE NULLS OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
        );
        assert_eq!(sql("sum(v#3)", "RowFrame, -3, 2"), "sum(v) OVER (w ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING)");
        assert_eq!(
            sql("max(v#3)", "RangeFrame, INTERVAL '-7' DAY, currentrow$()"),
            "max(v) OVER (w RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND CURRENT ROW)"
        );
    }
}
