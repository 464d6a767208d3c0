//! Rebuilds, as Spark SQL, the rows that a plan node produces.
//!
//! A column that cannot be rebuilt is an error only when something reads it, so a UDF elsewhere stops nothing. For a
//! count of keys, a step that cannot be rebuilt is left out, and noted as a [`Gap`].

mod aggregate;
mod analysed_plan;
mod description;
pub(crate) mod doubt;
mod expand;
mod expression;
mod function_call;
mod iceberg_filters;
mod join_union;
mod key_query;
mod literal;
mod operator;
mod python;
mod python_join;
mod python_names;
mod python_window;
mod scan;
mod sql_value;
mod window;

pub use analysed_plan::{join_condition, sort_order};
pub use doubt::{Doubt, Doubts};
use itertools::Itertools;
use unskew_eventlog::Plan;
use unskew_model::DataType;
use unskew_model::node::NodeKind;
use unskew_sql::{Names, quote};

use self::description::PlanDescription;
use self::doubt::{marks_of, unmarked};
use self::expression::{translate, translate_as};
use self::sql_value::SqlValue;
use crate::plan::PlanNode;
use crate::plan_text::{
    aliased, attribute, attributes_in, enclosed, is_internal, is_made_from_text, list, node_name, split,
};
use crate::stage::StageView;

pub use key_query::KeyQuery;
pub use scan::{ScanCount, TableRef};
pub(crate) use window::{advice as window_advice, is_quadratic_window};

/// The result of a trace, whose error names what stopped the trace.
type Traced<T> = Result<T, String>;

/// A step of the job that a key query lacks.
#[derive(Debug, Clone)]
pub(crate) struct Gap {
    pub step: String,
    /// Whether the step may add rows. If not, the step only drops rows, and the counts are upper bounds.
    pub may_add_rows: bool,
}

/// An attribute of the plan, with its SQL or the reason why it cannot be rebuilt.
#[derive(Debug, Clone)]
struct TracedColumn {
    id: u64,
    name: String,
    value: Traced<SqlValue>,
}

/// The `FROM` and `WHERE` clauses of some rows, from which any expressions can be selected.
#[derive(Debug, Clone)]
struct RowSource {
    from: String,
    filters: Vec<String>,
}

impl RowSource {
    fn of(from: &str) -> Self {
        Self { from: from.into(), filters: Vec::new() }
    }

    fn unmarked(&self) -> Self {
        Self { from: unmarked(&self.from), filters: self.filters.iter().map(|test| unmarked(test)).collect() }
    }

    fn filter(&self, separator: &str) -> String {
        if self.filters.is_empty() { String::new() } else { format!("{separator}WHERE {}", self.filters.join(" AND ")) }
    }
}

/// The output of a plan node: where its rows come from, and its columns.
#[derive(Debug, Clone)]
struct TracedRows {
    source: RowSource,
    columns: Vec<TracedColumn>,
}

impl TracedRows {
    /// Adds every attribute of these nodes that is not yet a column, as a column that `obstacle` keeps from being
    /// rebuilt.
    fn mark_untraceable<'a>(&mut self, nodes: impl IntoIterator<Item = PlanNode<'a>>, obstacle: &str) {
        let known: std::collections::HashSet<u64> = self.columns.iter().map(|column| column.id).collect();
        let mentioned = nodes.into_iter().flat_map(|node| attributes_in(&node.node().text)).unique();
        let unknown = mentioned.filter(|(_, id)| !known.contains(id));
        self.columns.extend(unknown.map(|(name, id)| TracedColumn {
            id,
            name: name.into(),
            value: Err(obstacle.into()),
        }));
    }
}

/// Walks down a logged plan and rebuilds its nodes as SQL, noting the tables that they read.
pub(crate) struct Tracer<'a> {
    view: &'a StageView<'a>,
    description: PlanDescription,
    map_path: &'a dyn Fn(&str) -> String,
    aliases: Names,
    pub tables: Vec<TableRef>,
    /// A count for each scan that may have had reader options or a version. An entry is `None` if no count could rule
    /// those out.
    pub scan_counts: Vec<Option<ScanCount>>,
    /// Whether a step that cannot be rebuilt may be left out. A count of keys may lack a step, but code for the user
    /// may not.
    may_leave_out: bool,
    gaps: Vec<Gap>,
    computes_windows: bool,
    passed_a_window: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(view: &'a StageView<'a>, plan: &Plan, map_path: &'a dyn Fn(&str) -> String) -> Self {
        Self {
            view,
            description: PlanDescription::of(plan),
            map_path,
            aliases: Names::default(),
            tables: Vec::new(),
            scan_counts: Vec::new(),
            may_leave_out: false,
            gaps: Vec::new(),
            computes_windows: false,
            passed_a_window: false,
        }
    }

    fn leave_out(&mut self, step: String, may_add_rows: bool) -> Traced<()> {
        if !self.may_leave_out {
            return Err(step);
        }
        self.gaps.push(Gap { step, may_add_rows });
        Ok(())
    }

    /// Notes a step that drops only rows which a later step would drop too. Even code for the user may leave out such a
    /// step.
    fn leave_out_shortcut(&mut self, step: &str) {
        self.gaps.push(Gap { step: step.into(), may_add_rows: false });
    }

    fn input_rows(&mut self, node: PlanNode) -> Traced<TracedRows> {
        self.rows(node.inputs().next().ok_or_else(|| node_label(node))?)
    }

    fn rows(&mut self, node: PlanNode) -> Traced<TracedRows> {
        match node.kind {
            _ if node.is_partial_aggregate() => self.before_aggregate(node),
            NodeKind::Aggregate => self.aggregate(node),
            _ if node.kind.is_wrapper() || node.is_exchange() => self.input_rows(node),
            NodeKind::BroadcastExchange | NodeKind::Coalesce => self.input_rows(node),
            NodeKind::WindowGroupLimit { .. } => {
                self.leave_out_shortcut("Spark's early limit on each group's rows");
                self.input_rows(node)
            }
            NodeKind::Project | NodeKind::CachedScan => {
                Ok(project(self.input_rows(node)?, &self.description.output(node)))
            }
            NodeKind::Filter => {
                let (scans, mut rows) = (self.scan_counts.len(), self.input_rows(node)?);
                self.add_filter(&mut rows, node.arguments().trim_end_matches(": boolean"))?;
                // A scan skips some of the rows that the filter above it would drop, so only the filter's row count is
                // certain.
                let input = node.inputs().next().and_then(PlanNode::unwrapped);
                if input.is_some_and(|below| matches!(below.kind, NodeKind::Scan(_)))
                    && self.scan_counts.len() == scans + 1
                {
                    let type_tests = self.scan_counts[scans].take().map(|count| count.type_tests);
                    self.scan_counts[scans] = type_tests.and_then(|tests| self.count_of(node, &rows, tests));
                    // The filter's row count also shows whether its IN lists were read rightly, so the doubt about
                    // their commas is dropped.
                    if self.scan_counts[scans].is_some() {
                        rows.source.filters.iter_mut().for_each(|test| *test = test.replace(Doubt::Commas.mark(), ""));
                    }
                }
                Ok(rows)
            }
            NodeKind::ReusedExchange | NodeKind::CachedRelation => self.renamed(node),
            NodeKind::Window => self.earlier_window(node),
            NodeKind::EvalPython => {
                let (mut rows, lists) = (self.input_rows(node)?, split(node.arguments(), ", "));
                for (call, output) in list(lists[0]).into_iter().zip(list(lists.get(1).unwrap_or(&""))) {
                    let (name, id) = attribute(output).ok_or_else(|| node_label(node))?;
                    let value = Err(format!("the Python UDF {}", call.split('(').next().unwrap_or(call)));
                    rows.columns.push(TracedColumn { id, name: name.into(), value });
                }
                Ok(rows)
            }
            NodeKind::Expand => self.expand(node),
            NodeKind::Union => self.union(node),
            NodeKind::Join(_) => self.join(node),
            NodeKind::Scan(_) => self.scan(node),
            _ => {
                let rows = self.input_rows(node)?;
                self.skip_node(node, rows, node_label(node), !matches!(node.kind, NodeKind::Limit | NodeKind::Sample))
            }
        }
    }

    /// Leaves a node out, and returns the rows below it in place of its output. A column that keeps its id has passed
    /// through the node unchanged.
    fn skip_node(
        &mut self,
        node: PlanNode,
        mut rows: TracedRows,
        obstacle: String,
        may_add_rows: bool,
    ) -> Traced<TracedRows> {
        rows.mark_untraceable([node], &obstacle);
        self.leave_out(obstacle, may_add_rows).map(|()| rows)
    }

    fn renamed(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let (mut rows, names) = (self.input_rows(node)?, self.description.output(node));
        (rows.columns.len() == names.len()).then_some(()).ok_or_else(|| node_label(node))?;
        for (column, (name, id)) in rows.columns.iter_mut().zip(names.iter().filter_map(|name| attribute(name))) {
            (column.name, column.id) = (name.into(), id);
        }
        Ok(rows)
    }

    fn add_filter(&mut self, rows: &mut TracedRows, condition: &str) -> Traced<()> {
        let mut pending = vec![condition];
        while let Some(test) = pending.pop() {
            let inner = enclosed(test, '(').filter(|inner| test.starts_with('(') && inner.len() + 2 == test.len());
            match inner.map(|inner| split(inner, " AND ")).as_deref() {
                Some([left, right]) => pending.extend([*right, *left]),
                _ if test == "dynamicpruningexpression(true)" || scan::is_about_deleted_rows(test) => {}
                _ if test.starts_with("might_contain(") || test.starts_with("dynamicpruning") => {
                    self.leave_out_shortcut("a run-time filter");
                }
                _ => match translate(test, &rows.columns) {
                    Ok(test) if rows.source.filters.contains(&test.sql) => {}
                    Ok(test) => rows.source.filters.push(test.sql),
                    Err(obstacle) => self.leave_out(format!("a filter with {obstacle}"), false)?,
                },
            }
        }
        Ok(())
    }

    /// Returns the rows as a `SELECT`, and the names of its columns. A column that cannot be rebuilt has no name.
    fn select(rows: &TracedRows, suffix: &str) -> (String, Vec<Option<String>>) {
        let (rest, names) = Self::after_select(rows, suffix);
        (format!("SELECT {rest}"), names)
    }

    /// As [`Self::select`], but without the word `SELECT`, so that a hint can go ahead of the columns.
    fn after_select(rows: &TracedRows, suffix: &str) -> (String, Vec<Option<String>>) {
        let mut taken = Names::default();
        let name = |column: &TracedColumn| {
            Some(taken.fresh(&readable_column_name(&column.name, &column.value.as_ref().ok()?.sql)))
        };
        let names = rows.columns.iter().map(name).collect_vec();
        let item = |(column, name): (&TracedColumn, &Option<String>)| {
            let sql = &column.value.as_ref().ok()?.sql;
            // The doubts about a column that Spark generated count only where that column is used.
            let is_helper = is_internal(&column.name) && !sql.contains(" OVER (");
            Some(format!("{} AS {}", if is_helper { unmarked(sql) } else { sql.clone() }, name.as_ref()?))
        };
        let items = rows.columns.iter().zip(&names).filter_map(item).join(", ");
        let items = if items.is_empty() { "1 AS one" } else { &items };
        (format!("{items}\nFROM {}{}{suffix}", rows.source.from, rows.source.filter(" ")), names)
    }

    fn subquery(
        &mut self,
        preferred_alias: &str,
        (query, names): (String, Vec<Option<String>>),
        mut columns: Vec<TracedColumn>,
    ) -> TracedRows {
        let alias = self.aliases.fresh(preferred_alias);
        for (column, name) in columns.iter_mut().zip(names) {
            if let (Ok(value), Some(name)) = (&mut column.value, name) {
                let sql = format!("{alias}.{name}{}", marks_of(&value.sql));
                *value = SqlValue { sql, before_cast: None, ..value.clone() };
            }
        }
        TracedRows { source: RowSource::of(&format!("({query}) AS {alias}")), columns }
    }
}

fn node_label(node: PlanNode) -> String {
    format!("the node {}", node_name(&node.name))
}

/// A column's name for generated code. Where Spark made the name up, the column is named after the field or the
/// function that it holds.
fn readable_column_name(name: &str, sql: &str) -> String {
    let (sql, is_word) = (unmarked(sql), |c: char| c.is_alphanumeric() || c == '_');
    match sql.trim_start_matches('(').split_once('(') {
        _ if !is_internal(name) && !is_made_from_text(name) => name.into(),
        Some((function, _)) if function.chars().all(is_word) => format!("{}_result", function.to_lowercase()),
        _ if sql.chars().all(|c| is_word(c) || c == '.') => sql.rsplit('.').next().unwrap_or(&sql).into(),
        _ => "computed".into(),
    }
}

fn project(rows: TracedRows, items: &[impl AsRef<str>]) -> TracedRows {
    let column = |item: &str| {
        let (text, name, id) = aliased(item).or_else(|| attribute(item).map(|(name, id)| (item, name, id)))?;
        let data_type = item.ends_with('L').then_some(DataType::BigInt);
        Some(TracedColumn {
            id,
            name: quote::unquoted(name),
            value: translate_as(text, &rows.columns, data_type.as_ref()),
        })
    };
    TracedRows { columns: items.iter().filter_map(|item| column(item.as_ref())).collect(), source: rows.source }
}
