//! Rebuilds, as Spark SQL, the rows that a plan node produces.
//!
//! A column that cannot be rebuilt is an error only when something reads it, so a UDF elsewhere stops nothing.

mod expression;
mod live;
mod operator;
mod python;
mod python_window;
mod scan;
mod window;

use itertools::Itertools;
pub use live::{join_condition, sort_order};
pub use scan::TableRef;
use unskew_eventlog::{NodeId, Plan};
use unskew_model::DataType;
use unskew_model::node::{JoinStrategy, NodeKind};
use unskew_sql::Names;
use unskew_sql::quote;
pub(crate) use window::advice as window_advice;

use self::expression::{Value, translate};
use crate::plan::{PlanNode, attribute, enclosed, key_name, list, plain_keys, readable, split};

/// The error names what stopped the trace.
type Traced<T> = Result<T, String>;

#[derive(Debug, Clone)]
struct Column {
    id: u64,
    name: String,
    value: Traced<Value>,
}

/// Some rows as Spark SQL, of which any expressions can be asked.
#[derive(Debug, Clone)]
struct Reading {
    from: String,
    filters: Vec<String>,
}

impl Reading {
    fn of(from: &str) -> Self {
        Self { from: from.into(), filters: Vec::new() }
    }
}

#[derive(Debug, Clone)]
struct Rows {
    reading: Reading,
    columns: Vec<Column>,
}

#[derive(Debug, Clone)]
pub struct KeyQuery {
    rows: Reading,
    pub keys: Vec<String>,
    names: Vec<String>,
    pub(crate) types: Vec<Option<DataType>>,
    /// The tables of this query, then those that only the operator's reads.
    pub tables: Vec<TableRef>,
    /// How many of them are this query's.
    pub own_tables: usize,
    pub(crate) is_upper_bound: bool,
    pub(crate) is_before_aggregation: bool,
    pub(crate) excludes_null: bool,
}

impl KeyQuery {
    /// One row for each that enters the shuffle, with its key as `c0`, `c1` and so on.
    pub fn each_row(&self) -> String {
        let items = self.keys.iter().enumerate().map(|(at, key)| format!("{key} AS c{at}")).join(", ");
        format!("SELECT {items} FROM {}{}", self.rows.from, filter(&self.rows, " "))
    }

    pub fn sql(&self) -> String {
        let items = self.keys.iter().zip(&self.names).map(|(key, name)| format!("{key} AS {name}")).join(", ");
        let (positions, count) = ((1..=self.keys.len()).join(", "), self.keys.len() + 1);
        format!(
            "SELECT {items}, count(*) AS row_count\nFROM {}{}\nGROUP BY {positions} ORDER BY {count} DESC LIMIT 20",
            self.rows.from,
            filter(&self.rows, "\n")
        )
    }
}

fn filter(rows: &Reading, separator: &str) -> String {
    if rows.filters.is_empty() { String::new() } else { format!("{separator}WHERE {}", rows.filters.join(" AND ")) }
}

pub(crate) struct Tracer<'a> {
    description: String,
    map_path: &'a dyn Fn(&str) -> String,
    aliases: Names,
    pub tables: Vec<TableRef>,
    is_upper_bound: bool,
    /// The windows that are to be cured. The results of any other are not worth computing again.
    own_windows: Vec<NodeId>,
}

impl<'a> Tracer<'a> {
    pub fn new(plan: &Plan, map_path: &'a dyn Fn(&str) -> String) -> Self {
        Self {
            description: plan.description(),
            map_path,
            aliases: Names::default(),
            tables: Vec::new(),
            is_upper_bound: false,
            own_windows: Vec::new(),
        }
    }

    pub fn key_query(&mut self, exchange: PlanNode, consumer: Option<PlanNode>) -> Traced<KeyQuery> {
        let below =
            exchange.descent().skip(1).find(|node| !node.kind.is_wrapper()).ok_or("an exchange without an input")?;
        // For an aggregate, a key's rows are those before its first phase has folded them.
        let is_first_phase = below.is_aggregate() && consumer.is_some_and(|node| node.is_aggregate());
        let rows = if is_first_phase { self.before_aggregate(below) } else { self.rows(below) }?;
        let logged = exchange.shuffle().keys;
        let (keys, types): (Vec<String>, _) = logged
            .iter()
            .map(|key| {
                translate(split(split(key, " ASC")[0], " DESC")[0], &rows.columns).map(|key| (key.sql, key.data_type))
            })
            .process_results(|keys| keys.unzip())?;
        let mut taken = Names::avoiding(["row_count"]);
        Ok(KeyQuery {
            excludes_null: keys.iter().any(|key| rows.reading.filters.contains(&format!("({key} IS NOT NULL)"))),
            names: logged.iter().map(|key| taken.fresh(&key_name(key))).collect(),
            rows: rows.reading,
            keys,
            types,
            tables: self.tables.clone(),
            own_tables: self.tables.len(),
            is_upper_bound: self.is_upper_bound,
            is_before_aggregation: is_first_phase,
        })
    }

    /// A list of a node's entry in the plan's description, where nothing is cut. `is_it` sees the entry's lists by title.
    fn described(
        &self,
        node: PlanNode,
        title: &str,
        is_it: impl Fn(&dyn Fn(&str) -> Vec<String>) -> bool,
    ) -> Option<Vec<String>> {
        let entries = self
            .description
            .split("\n\n")
            .filter(|entry| entry.trim_start().split_once(") ").is_some_and(|(_, rest)| rest.starts_with(&node.name)));
        entries.into_iter().find_map(|entry| {
            let lists = |title: &str| {
                entry
                    .lines()
                    .find(|line| line.starts_with(title))
                    .and_then(|line| line.split_once(": "))
                    .map_or(Vec::new(), |(_, items)| list(items).into_iter().map(String::from).collect())
            };
            is_it(&lists).then(|| lists(title))
        })
    }

    fn output(&self, node: PlanNode) -> Vec<String> {
        let mut items = list(&node.text).into_iter().map(String::from).collect_vec();
        let Some(cut) = items.pop_if(|last| last.starts_with("... ")) else { return items };
        let total =
            items.len() + cut.split(' ').nth(1).and_then(|more| more.parse::<usize>().ok()).unwrap_or(0).min(1 << 20);
        self.described(node, "Output", |lists| lists("Output").len() == total && lists("Output").starts_with(&items))
            .unwrap_or(items)
    }

    fn rows(&mut self, node: PlanNode) -> Traced<Rows> {
        let input = || node.inputs().next().ok_or_else(|| node.name.clone());
        match node.kind {
            _ if node.is_partial_aggregate() => self.before_aggregate(node),
            _ if node.is_aggregate() => self.aggregate(node),
            _ if node.kind.is_wrapper() || node.is_exchange() => self.rows(input()?),
            NodeKind::BroadcastExchange | NodeKind::Coalesce => self.rows(input()?),
            NodeKind::WindowGroupLimit { is_partial: true } => {
                self.is_upper_bound = true;
                self.rows(input()?)
            }
            NodeKind::Project | NodeKind::CachedScan => Ok(project(self.rows(input()?)?, &self.output(node))),
            NodeKind::Filter => {
                let mut rows = self.rows(input()?)?;
                self.add_filter(&mut rows, node.arguments()).map(|()| rows)
            }
            NodeKind::ReusedExchange | NodeKind::CachedRelation => {
                let (mut rows, names) = (self.rows(input()?)?, self.output(node));
                (rows.columns.len() == names.len()).then_some(()).ok_or_else(|| node.name.clone())?;
                for (column, (name, id)) in rows.columns.iter_mut().zip(names.iter().filter_map(|name| attribute(name)))
                {
                    (column.name, column.id) = (name.into(), id);
                }
                Ok(rows)
            }
            NodeKind::Window if self.own_windows.contains(&node.id) => {
                let rows = self.window(node)?;
                Ok(self.subquery("windowed", Self::select(&rows, ""), rows.columns))
            }
            NodeKind::EvalPython | NodeKind::Window => {
                let (mut rows, lists) = (self.rows(input()?)?, split(node.arguments(), ", "));
                let outputs =
                    if node.kind == NodeKind::Window { list(lists[0]) } else { list(lists.get(1).unwrap_or(&"")) };
                for (call, output) in list(lists[0]).into_iter().zip(outputs) {
                    let (name, id) =
                        attribute(output.rsplit(" AS ").next().unwrap_or(output)).ok_or_else(|| node.name.clone())?;
                    let kind = if node.kind == NodeKind::Window { "window function" } else { "Python UDF" };
                    rows.columns.push(Column {
                        id,
                        name: name.into(),
                        value: Err(format!("the {kind} {}", call.split('(').next().unwrap_or(call))),
                    });
                }
                Ok(rows)
            }
            NodeKind::Union => self.union(node),
            NodeKind::Join(_) => self.join(node),
            NodeKind::Scan(_) if node.metadata.contains_key("Location") => self.scan(node),
            _ => Err(format!("the node {}", readable(&node.name))),
        }
    }

    fn add_filter(&mut self, rows: &mut Rows, condition: &str) -> Traced<()> {
        let mut pending = vec![condition];
        while let Some(test) = pending.pop() {
            match enclosed(test, '(')
                .filter(|inner| test.starts_with('(') && inner.len() + 2 == test.len())
                .map(|inner| split(inner, " AND "))
                .as_deref()
            {
                Some([left, right]) => pending.extend([*right, *left]),
                _ if test.starts_with("might_contain(") || test.starts_with("dynamicpruningexpression(") => {
                    self.is_upper_bound |= !test.ends_with("(true)")
                }
                _ => rows.reading.filters.push(translate(test, &rows.columns)?.sql),
            }
        }
        Ok(())
    }

    /// The rows as a `SELECT`, and the names of its columns. Columns that cannot be rebuilt have none.
    fn select(rows: &Rows, suffix: &str) -> (String, Vec<Option<String>>) {
        let (rest, names) = Self::after_select(rows, suffix);
        (format!("SELECT {rest}"), names)
    }

    /// The same without its first word, so that a hint can go ahead of it.
    fn after_select(rows: &Rows, suffix: &str) -> (String, Vec<Option<String>>) {
        let mut taken = Names::default();
        let names = rows
            .columns
            .iter()
            .map(|column| column.value.as_ref().ok().map(|_| taken.fresh(&column.name)))
            .collect_vec();
        let items = rows
            .columns
            .iter()
            .zip(&names)
            .filter_map(|(column, name)| Some(format!("{} AS {}", column.value.as_ref().ok()?.sql, name.as_ref()?)))
            .join(", ");
        (
            format!(
                "{}\nFROM {}{}{suffix}",
                if items.is_empty() { "1 AS one" } else { &items },
                rows.reading.from,
                filter(&rows.reading, " ")
            ),
            names,
        )
    }

    fn subquery(
        &mut self,
        wish: &str,
        (query, names): (String, Vec<Option<String>>),
        mut columns: Vec<Column>,
    ) -> Rows {
        let alias = self.aliases.fresh(wish);
        for (column, name) in columns.iter_mut().zip(names) {
            if let (Ok(value), Some(name)) = (&mut column.value, name) {
                value.sql = format!("{alias}.{name}");
            }
        }
        Rows { reading: Reading::of(&format!("({query}) AS {alias}")), columns }
    }

    fn join(&mut self, node: PlanNode) -> Traced<Rows> {
        let (parts, (left, right)) = node
            .join()
            .zip(node.inputs().collect_tuple())
            .filter(|(parts, _)| parts.join_type != unskew_model::JoinType::Subquery)
            .ok_or_else(|| node.name.clone())?;
        if node.kind == NodeKind::Join(JoinStrategy::BroadcastHash { is_null_aware: true })
            && parts.join_type.only_filters()
        {
            return Err("a NOT IN subquery".into());
        }
        let mut side = |input: PlanNode| {
            let first_table = self.tables.len();
            let rows = self.rows(input)?;
            let table = self.tables.get(first_table).and_then(|table| table.path.rsplit('/').next());
            let wish = format!("{}_input", table.unwrap_or("other"));
            Ok::<_, String>(self.subquery(&wish, Self::select(&rows, ""), rows.columns))
        };
        let (left, right) = (side(left)?, side(right)?);
        let mut tests = Vec::new();
        for ((a, null_safe), (b, _)) in plain_keys(&parts.keys[0]).into_iter().zip(plain_keys(&parts.keys[1])) {
            tests.push(format!(
                "{} {} {}",
                translate(a, &left.columns)?.sql,
                if null_safe { "<=>" } else { "=" },
                translate(b, &right.columns)?.sql
            ));
        }
        let both = [left.columns.clone(), right.columns].concat();
        tests.extend(parts.condition.map(|condition| translate(condition, &both)).transpose()?.map(|test| test.sql));
        let from = format!(
            "{}\n{} JOIN {}\nON {}",
            left.reading.from,
            parts.join_type.to_string().to_uppercase(),
            right.reading.from,
            tests.join(" AND ")
        );
        Ok(Rows {
            reading: Reading::of(&from),
            columns: if parts.join_type.only_filters() { left.columns } else { both },
        })
    }

    /// Branches line up by position, and take the first one's ids.
    fn union(&mut self, node: PlanNode) -> Traced<Rows> {
        let mut branches: Vec<Rows> = node.inputs().map(|input| self.rows(input)).try_collect()?;
        let width = branches
            .iter()
            .map(|rows| rows.columns.len())
            .all_equal_value()
            .map_err(|_| "a Union whose columns the log cuts short")?;
        for at in 0..width {
            if let Some(stop) = branches.iter().find_map(|rows| rows.columns[at].value.clone().err()) {
                branches.iter_mut().for_each(|rows| rows.columns[at].value = Err(stop.clone()));
            }
        }
        let query = branches.iter().map(|rows| Self::select(rows, "").0).join(" UNION ALL ");
        Ok(self.subquery("unioned", (query, Self::select(&branches[0], "").1), branches.swap_remove(0).columns))
    }

    /// The rows that enter an aggregate, with any keys that it computes.
    fn before_aggregate(&mut self, node: PlanNode) -> Traced<Rows> {
        let mut rows = self.rows(node.inputs().next().ok_or("an aggregate without an input")?)?;
        for key in project(rows.clone(), &list(&node.text)).columns {
            rows.columns.retain(|column| column.id != key.id);
            rows.columns.push(key);
        }
        Ok(rows)
    }

    fn aggregate(&mut self, node: PlanNode) -> Traced<Rows> {
        let (rows, keys) = (self.before_aggregate(node)?, list(&node.text));
        let results =
            self.described(node, "Results", |lists| lists("Keys") == keys && lists("Functions") == node.functions());
        let groups: Vec<String> =
            project(rows.clone(), &keys).columns.into_iter().map(|key| key.value.map(|key| key.sql)).try_collect()?;
        let rows = project(rows, &results.unwrap_or(keys.iter().map(|key| key.to_string()).collect()));
        let suffix = if groups.is_empty() { String::new() } else { format!(" GROUP BY {}", groups.join(", ")) };
        Ok(self.subquery("grouped", Self::select(&rows, &suffix), rows.columns))
    }
}

fn project(rows: Rows, items: &[impl AsRef<str>]) -> Rows {
    let column = |item: &str| {
        let parts = split(item, " AS ");
        let (name, id) = attribute(parts[parts.len() - 1])?;
        Some(Column { id, name: quote::unquoted(name), value: translate(parts[0], &rows.columns) })
    };
    Rows { columns: items.iter().filter_map(|item| column(item.as_ref())).collect(), reading: rows.reading }
}
