//! Prints a part of a bound plan as a Spark SQL query, so that Spark can count or sample its keys. Rewrites are never
//! printed by this module.

use std::collections::BTreeMap;

use itertools::Itertools;
use unskew_rewrite::{Reading, Result};
use unskew_sql::demand::Columns;
use unskew_sql::expr::SubqueryForm;
use unskew_sql::plan::{Aggregate, Computed, Operation, Set, SortKey, Window, WindowCall};
use unskew_sql::{ColumnId, Expr, NodeId, Op, Plan, quote};

/// Prints a query that computes `items` for `rows`, as the columns `c0`, `c1` and so on.
pub fn query(rows: &Reading, items: &[Expr]) -> Result<String> {
    let plan = &rows.of.plan;
    let subqueries = items.iter().chain(&rows.filter).flat_map(Expr::subqueries);
    let subqueries = subqueries.map(|subquery| (subquery.root, subquery.columns.iter().copied().collect()));
    let printer =
        Printer { plan, demands: plan.demands(subqueries.chain([(rows.node, rows.columns(items))]), |_| false) };
    let mut definitions = Vec::new();
    for node in printer.demands.keys() {
        match &plan[*node].operation {
            Operation::Unmodelled { reason, .. } => return Err(reason.clone().into()),
            Operation::Cte { definition, .. } => definitions.push(*definition),
            _ => {}
        }
    }
    let ctes = definitions
        .into_iter()
        .sorted()
        .dedup()
        .map(|node| format!("{} AS ({})", name(node), printer.node(node)))
        .join(", ");
    let with = if ctes.is_empty() { ctes } else { format!("WITH {ctes} ") };
    let items = items.iter().enumerate().map(|(at, item)| format!("{} AS c{at}", printer.expression(item)));
    Ok(with + &select(items, &printer.filtered(printer.node(rows.node), rows.filter.as_slice())))
}

struct Printer<'a> {
    plan: &'a Plan,
    demands: BTreeMap<NodeId, Columns>,
}

fn name(node: NodeId) -> String {
    format!("_n{}", node.index())
}

fn names<'a>(columns: impl IntoIterator<Item = &'a ColumnId>) -> String {
    columns.into_iter().map(|column| column.unique_name()).join(", ")
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Some(items.into_iter().join(", ")).filter(|items| !items.is_empty()).unwrap_or("1 AS one".into())
}

fn select(items: impl IntoIterator<Item = String>, query: &str) -> String {
    format!("SELECT {} FROM ({query}) AS t", list(items))
}

fn adding(items: impl IntoIterator<Item = String>, query: &str) -> String {
    select(["*".to_owned()].into_iter().chain(items), query)
}

fn order(keys: &[SortKey], text: &dyn Fn(&Expr) -> String) -> String {
    // A constant sorts nothing, and Spark would take an integer for a column's position.
    let key = |key: &SortKey| match key.value.as_integer() {
        Some(_) => "true".into(),
        None => format!("{} {}", text(&key.value), key.direction),
    };
    if keys.is_empty() { String::new() } else { format!(" ORDER BY {}", keys.iter().map(key).join(", ")) }
}

pub fn window_call(window: &Window, call: &WindowCall, text: &dyn Fn(&Expr) -> String) -> String {
    let partition = match &window.partition_by[..] {
        [] => String::new(),
        keys => format!("PARTITION BY {}", keys.iter().map(text).join(", ")),
    };
    let frame = call.frame.as_ref().map_or("", |frame| &frame.text);
    format!("{} OVER ({partition}{} {frame})", text(&call.call), order(&window.order_by, text))
}

impl Printer<'_> {
    fn expression(&self, expression: &Expr) -> String {
        expression.print_with(&|part| match &part.op {
            Op::Column(column) => Some(column.unique_name()),
            Op::Subquery(subquery) => {
                let query =
                    select(subquery.columns.iter().map(|column| column.unique_name()), &self.node(subquery.root));
                Some(match subquery.form {
                    SubqueryForm::Scalar => format!("({query})"),
                    SubqueryForm::Exists => format!("EXISTS ({query})"),
                    SubqueryForm::In { negated } => {
                        // Printed as a struct, the several values of a multi-column `IN` would count as one value.
                        let is_listed = subquery.columns.len() > 1 && part.operands[0].op == Op::Struct;
                        let values = if is_listed { &part.operands[0].operands[..] } else { &part.operands[..1] };
                        let values = values.iter().map(|value| self.expression(value)).join(", ");
                        format!("(({values}) {}IN ({query}))", if negated { "NOT " } else { "" })
                    }
                })
            }
            _ => None,
        })
    }

    fn expressions<'a>(&self, expressions: impl IntoIterator<Item = &'a Expr>) -> String {
        expressions.into_iter().map(|expression| self.expression(expression)).join(", ")
    }

    fn item(&self, computed: &Computed) -> String {
        format!("{} AS {}", self.expression(&computed.value), computed.column.unique_name())
    }

    fn filtered(&self, query: String, filters: &[Expr]) -> String {
        match filters {
            [] => query,
            _ => format!("{} WHERE {}", adding([], &query), self.expression(&Expr::all(filters.iter().cloned()))),
        }
    }

    fn node(&self, id: NodeId) -> String {
        let needed = self.plan.needs(id, &self.demands[&id]).output;
        let query = match &self.plan[id].operation {
            Operation::Table { name, columns } => {
                let item = |column: &ColumnId| {
                    format!("{} AS {}", quote::name(&self.plan[*column].name), column.unique_name())
                };
                let table = name.iter().map(|part| quote::name(part)).join(".");
                format!(
                    "SELECT {} FROM {table}",
                    list(columns.iter().filter(|column| needed.contains(column)).map(item))
                )
            }
            Operation::Range { arguments, column } => {
                format!("SELECT id AS {} FROM range({})", column.unique_name(), self.expressions(arguments))
            }
            Operation::Values { columns, .. } if columns.is_empty() => "SELECT 1 AS one".into(),
            Operation::Values { rows, columns } => {
                format!(
                    "VALUES {} AS t({})",
                    rows.iter().map(|row| format!("({})", self.expressions(row))).join(", "),
                    names(columns)
                )
            }
            Operation::Cte { definition, columns } => {
                let items = columns
                    .iter()
                    .filter(|computed| needed.contains(&computed.column))
                    .map(|computed| self.item(computed));
                format!("SELECT {} FROM {}", list(items), name(*definition))
            }
            Operation::Project { input, columns } => {
                let read = columns.iter().filter(|computed| needed.contains(&computed.column)).collect_vec();
                let reads_sibling =
                    |computed: &Computed| computed.value.columns().any(|column| self.plan[column].node == id);
                let layers = read.chunk_by(|_, next| !reads_sibling(next));
                layers.fold(self.node(*input), |below, layer| {
                    adding(layer.iter().map(|computed| self.item(computed)), &below)
                })
            }
            Operation::Join(join) => {
                let ([left, right], how) = (join.inputs.map(|input| self.node(input)), join.join_type.to_string());
                format!(
                    "SELECT * FROM ({left}) AS l {how} JOIN ({right}) AS r ON {}",
                    self.expression(&Expr::all(join.conditions.clone()))
                )
            }
            Operation::Aggregate(aggregate) => self.aggregate(aggregate, &needed),
            Operation::Window(window) => self.window(window, &needed),
            Operation::Generate { input, generator, is_outer, columns } => {
                let (rows, outer) = (adding([], &self.node(*input)), if *is_outer { "OUTER " } else { "" });
                format!("{rows} LATERAL VIEW {outer}{} g AS {}", self.expression(generator), names(columns))
            }
            Operation::Distinct { input, columns } => {
                format!("SELECT DISTINCT {} FROM ({}) AS t", names(columns), self.node(*input))
            }
            Operation::Set(set) => self.set(set, &needed),
            Operation::Sort { input, keys } => {
                adding([], &self.node(*input)) + &order(keys, &|key| self.expression(key))
            }
            Operation::Limit { input, rows, offset } => {
                let clauses = [(" LIMIT", rows), (" OFFSET", offset)]
                    .map(|(word, count)| count.as_ref().map(|count| format!("{word} {count}")));
                adding([], &self.node(*input)) + &clauses.into_iter().flatten().join("")
            }
            Operation::Repartition { input, .. } => self.node(*input),
            Operation::Unmodelled { .. } => unreachable!("it was declined before anything was printed"),
        };
        self.filtered(query, &self.plan[id].filters)
    }

    fn aggregate(&self, aggregate: &Aggregate, needed: &Columns) -> String {
        let computed = aggregate.keys.iter().filter(|key| !key.passes_through());
        let rows = adding(computed.map(|key| self.item(key)), &self.node(aggregate.input));
        let call = |call: &Computed| {
            let mut call = call.clone();
            if call.value.as_call().is_some_and(|call| call.name.starts_with("grouping")) {
                call.value.replace(&mut |part| {
                    aggregate.keys.iter().find(|key| key.value == *part).map(|key| self.plan.read(key.column))
                });
            }
            self.item(&call)
        };
        let keys = aggregate.keys.iter().map(|key| key.column).collect_vec();
        let calls = aggregate.calls.iter().filter(|call| needed.contains(&call.column)).map(call);
        let query =
            select(keys.iter().map(|key| key.unique_name()).chain(calls).chain(["count(*) AS n".into()]), &rows);
        match &aggregate.sets {
            None if keys.is_empty() => query,
            None => format!("{query} GROUP BY {}", names(&keys)),
            Some(sets) => {
                let sets = sets.iter().map(|set| format!("({})", names(set.iter().map(|key| &keys[*key])))).join(", ");
                format!("{query} GROUP BY GROUPING SETS ({sets})")
            }
        }
    }

    fn window(&self, window: &Window, needed: &Columns) -> String {
        let calls = window.calls.iter().filter(|call| needed.contains(&call.column)).map(|call| {
            format!("{} AS {}", window_call(window, call, &|part| self.expression(part)), call.column.unique_name())
        });
        adding(calls, &self.node(window.input))
    }

    fn set(&self, set: &Set, needed: &Columns) -> String {
        let operand = |input: &unskew_sql::plan::Output| {
            let read = input.columns.iter().zip(&set.columns).filter(|(_, column)| needed.contains(column));
            select(
                read.map(|(from, to)| format!("{} AS {}", from.unique_name(), to.unique_name())),
                &self.node(input.node),
            )
        };
        let quantifier = if set.keeps_duplicates { "ALL" } else { "DISTINCT" };
        set.inputs.iter().map(operand).join(&format!(" {:?} {quantifier} ", set.operator))
    }
}
