//! Translates our typed plan to a DataFusion plan. Only the columns that are read are translated, so a UDF in another
//! column does not stop the query.
//!
//! Every column is named after its id, and every expression has exactly the type that Spark gives it.

mod aggregate;
mod expression;
mod function;
mod limits;
mod pattern;
mod set;
mod subquery;
mod window;

use std::collections::BTreeMap;

use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{self as df, LogicalPlan, LogicalPlanBuilder as Builder, ident, lit};
use itertools::Itertools;
use unskew_data::table::provider::Provider;
use unskew_data::{Error, Result};
use unskew_model::coercion::Coercion;
use unskew_model::{DataType, JoinType};
use unskew_sql::demand::Columns;
use unskew_sql::plan::{Computed, Join, Operation, SortKey};
use unskew_sql::{ColumnId, Expr, NodeId, Plan};

use crate::errors::cannot_evaluate;
use crate::kept::Kept;
use crate::{Session, kernels};

/// Returns a plan that computes `items`, named `c0`, `c1` and so on, for the rows of `node` that pass `filter`.
pub fn translate(
    session: &Session,
    kept: &Kept,
    plan: &Plan,
    node: NodeId,
    filter: Option<&Expr>,
    items: &[Expr],
) -> Result<LogicalPlan> {
    let subqueries = items.iter().chain(filter).flat_map(Expr::subqueries);
    let subqueries = subqueries.map(|subquery| (subquery.root, subquery.columns.iter().copied().collect()));
    let roots = subqueries.chain([(node, items.iter().chain(filter).flat_map(Expr::columns).collect())]);
    let demands = plan.demands(roots, |node| kept.get(node).is_some());
    limits::check(plan, &demands, items)?;
    let coercion = Coercion::of(&session.settings.conf);
    let translator = Translator { session, kept, plan, demands: &demands, coercion, outer: Columns::new() };
    let rows = translator.filtered(translator.node(node)?, filter)?;
    let item = |(at, item): (usize, &Expr)| Ok::<_, Error>(translator.expression(item)?.alias(format!("c{at}")));
    Ok(project(rows, items.iter().enumerate().map(item).try_collect()?, node)?.build()?)
}

#[derive(Clone)]
struct Translator<'a> {
    session: &'a Session,
    kept: &'a Kept,
    plan: &'a Plan,
    demands: &'a BTreeMap<NodeId, Columns>,
    coercion: Coercion,
    /// While a subquery is translated, the columns that it reads from the enclosing query.
    outer: Columns,
}

fn read(column: ColumnId) -> df::Expr {
    ident(column.unique_name())
}

/// Projects rows to `items`. A dummy column stands in if there are no items, so that the rows can be counted and
/// joined.
fn project(rows: Builder, items: Vec<df::Expr>, node: NodeId) -> Result<Builder> {
    Ok(rows.project(if items.is_empty() { vec![lit(true).alias(format!("_n{}", node.index()))] } else { items })?)
}

fn adding(rows: Builder, items: Vec<df::Expr>) -> Result<Builder> {
    if items.is_empty() {
        return Ok(rows);
    }
    let columns = rows.schema().columns().into_iter().map(df::Expr::Column).collect_vec();
    Ok(rows.project(columns.into_iter().chain(items))?)
}

/// Translates a sort key. Spark's `NULLS FIRST` or `NULLS LAST` applies only to the whole value, whereas DataFusion's
/// also applies to fields and elements, so some orders of nested values are declined.
fn sorted(value: df::Expr, key: &SortKey) -> Result<df::SortExpr> {
    let is_nested = matches!(key.value.data_type, DataType::Struct(_) | DataType::Array(_));
    if is_nested && key.direction.nulls_first == key.direction.descending {
        return cannot_evaluate(format!("the order {key}"));
    }
    Ok(value.sort(!key.direction.descending, key.direction.nulls_first))
}

impl Translator<'_> {
    fn node(&self, id: NodeId) -> Result<Builder> {
        let wanted = &self.demands[&id] - &self.outer;
        let rows = match self.kept.get(id) {
            Some(kept) => match wanted.iter().find_map(|column| kept.refused.get(column)) {
                Some(refusal) => return Err(refusal.clone()),
                None => kept.plan.clone().into(),
            },
            None => self.filtered(self.operation(id, &self.plan.needs(id, &wanted).output)?, &self.plan[id].filters)?,
        };
        let is_as_wanted = rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .eq(wanted.iter().map(|column| column.unique_name()));
        if is_as_wanted && !wanted.is_empty() && self.kept.get(id).is_none() {
            return Ok(rows);
        }
        // The alias drops the table qualifier that the scan of kept rows gave the column.
        let item = |column: &ColumnId| {
            if self.kept.get(id).is_some() { read(*column).alias(column.unique_name()) } else { read(*column) }
        };
        project(rows, wanted.iter().map(item).collect(), id)
    }

    fn filtered<'a>(&self, rows: Builder, filters: impl IntoIterator<Item = &'a Expr>) -> Result<Builder> {
        let conditions: Vec<df::Expr> = filters.into_iter().map(|filter| self.condition(filter)).try_collect()?;
        match conditions.into_iter().tree_reduce(df::and) {
            Some(condition) => Ok(rows.filter(condition)?),
            None => Ok(rows),
        }
    }

    fn condition(&self, condition: &Expr) -> Result<df::Expr> {
        // DataFusion inlines aliases as it pushes a filter down, so each alias that is read twice doubles the filter.
        let may_move = !condition.columns().all(|column| self.is_straight_from_window(column));
        if may_move && self.plan.inlined_size(condition) > condition.walk().count() as u64 + limits::MAX_GROWTH {
            return Err(Error::Declined(
                "with its aliases written out, a condition has more than the limit of 10,000 parts".into(),
            ));
        }
        self.whole_condition(condition)
    }

    /// Whether a column comes from a window through projections alone. DataFusion never pushes a filter below one of
    /// our windows, because we compute their keys as separate columns.
    fn is_straight_from_window(&self, column: ColumnId) -> bool {
        let below = |node: &NodeId| match &self.plan[*node].operation {
            Operation::Project { input, .. } | Operation::Cte { definition: input, .. } => Some(*input),
            _ => None,
        };
        let source = std::iter::successors(Some(self.plan[column].node), below).last();
        let made_by = self.plan[self.plan[column].origin].node;
        source.is_some_and(|node| matches!(self.plan[node].operation, Operation::Window(_)) && made_by <= node)
    }

    /// Translates a node's operation, without the node's filters. `wanted` has the columns that are read from it.
    fn operation(&self, id: NodeId, wanted: &Columns) -> Result<Builder> {
        match &self.plan[id].operation {
            Operation::Table { name, columns } => self.table(id, name, columns, wanted),
            Operation::Range { arguments, column } => self.range(arguments, *column),
            Operation::Values { columns, .. } if columns.is_empty() => project(Builder::empty(true), Vec::new(), id),
            Operation::Values { rows, columns } => {
                let value = |(value, column): (&Expr, &ColumnId)| self.converted(value, &self.plan[*column].data_type);
                let rows = Builder::values(
                    rows.iter().map(|row| row.iter().zip(columns).map(value).collect()).try_collect()?,
                )?;
                let names = rows.schema().columns().into_iter().zip(columns);
                Ok(rows.project(names.map(|(unnamed, column)| df::Expr::Column(unnamed).alias(column.unique_name())))?)
            }
            Operation::Cte { definition: input, columns } | Operation::Project { input, columns } => {
                let computed = columns.iter().filter(|computed| wanted.contains(&computed.column)).collect_vec();
                let reads_same_node =
                    |computed: &Computed| computed.value.columns().any(|column| self.plan[column].node == id);
                let item = |computed: &&Computed| {
                    Ok::<_, Error>(self.expression(&computed.value)?.alias(computed.column.unique_name()))
                };
                let mut layers = computed.chunk_by(|_, next| !reads_same_node(next));
                layers.try_fold(self.node(*input)?, |rows, layer| adding(rows, layer.iter().map(item).try_collect()?))
            }
            Operation::Join(join) => self.join(join),
            Operation::Aggregate(aggregate) => self.aggregate(id, aggregate, wanted),
            Operation::Window(window) => self.window(id, window, wanted),
            Operation::Generate { input, generator, is_outer, columns } => {
                self.generate(self.node(*input)?, generator, *is_outer, columns)
            }
            Operation::Distinct { input, columns } => self.distinct(self.node(*input)?, columns),
            Operation::Set(set) => self.set(id, set, wanted),
            Operation::Sort { input, keys } => Ok(self.node(*input)?.sort(self.sort_keys(keys)?)?),
            Operation::Limit { input, rows, offset } => {
                let number = |count: &Expr| {
                    count
                        .as_integer()
                        .and_then(|count| usize::try_from(count).ok())
                        .map_or_else(|| cannot_evaluate(count), Ok)
                };
                let [rows, offset] = [rows, offset].map(|count| count.as_ref().map(number).transpose());
                Ok(self.node(*input)?.limit(offset?.unwrap_or(0), rows?)?)
            }
            Operation::Repartition { input, .. } => self.node(*input),
            Operation::Unmodelled { reason, .. } => Err(Error::Declined(reason.to_string())),
        }
    }

    fn sort_keys(&self, keys: &[SortKey]) -> Result<Vec<df::SortExpr>> {
        keys.iter().map(|key| sorted(self.key(&key.value)?, key)).collect()
    }

    fn table(&self, id: NodeId, name: &[String], columns: &[ColumnId], wanted: &Columns) -> Result<Builder> {
        let positions = columns.iter().positions(|column| wanted.contains(column)).collect_vec();
        let mut stored = positions.iter().map(|at| &self.plan[columns[*at]]);
        if let Some(column) =
            stored.find(|column| column.data_type.contains(&|inner| matches!(inner, DataType::Other(_))))
        {
            return cannot_evaluate(format!("{}, which is {},", column.name, column.data_type));
        }
        let table = self.session.table(name).map_err(crate::from_sql)?;
        let rows = Builder::scan("stored", provider_as_source(Provider::new(table.clone())), Some(positions.clone()))?;
        let names = rows.schema().columns().into_iter().zip(positions);
        project(rows, names.map(|(stored, at)| df::Expr::Column(stored).alias(columns[at].unique_name())).collect(), id)
    }

    fn range(&self, arguments: &[Expr], column: ColumnId) -> Result<Builder> {
        // A fourth argument of `range` is the number of partitions, which does not affect the rows.
        let Some(numbers) =
            arguments.iter().take(3).map(|argument| argument.as_integer().map(lit)).collect::<Option<Vec<_>>>()
        else {
            return cannot_evaluate("range() of anything but numbers");
        };
        let rows = Builder::scan("range", provider_as_source(self.session.range(&numbers)?), None)?;
        let numbers =
            rows.schema().columns().into_iter().map(|number| df::Expr::Column(number).alias(column.unique_name()));
        Ok(rows.project(numbers)?)
    }

    fn join(&self, join: &Join) -> Result<Builder> {
        let [left, right] = join.inputs.map(|input| self.node(input));
        let join_type = match join.join_type {
            JoinType::Inner if join.conditions.is_empty() => return Ok(left?.cross_join(right?.build()?)?),
            JoinType::Inner => df::JoinType::Inner,
            JoinType::Left => df::JoinType::Left,
            JoinType::Right => df::JoinType::Right,
            JoinType::Full => df::JoinType::Full,
            JoinType::Semi => df::JoinType::LeftSemi,
            JoinType::Anti | JoinType::Subquery => df::JoinType::LeftAnti,
        };
        let conditions: Vec<df::Expr> =
            join.conditions.iter().map(|condition| self.condition(condition)).try_collect()?;
        Ok(left?.join_on(right?.build()?, join_type, conditions.into_iter().pad_using(1, |_| lit(true)))?)
    }

    fn json_tuple(&self, rows: Builder, text: &Expr, names: &[Expr], columns: &[ColumnId]) -> Result<Builder> {
        let member = |(name, column): (&Expr, &ColumnId)| {
            let name =
                name.as_literal().map_or_else(|| cannot_evaluate("json_tuple() of a computed name"), Ok)?.to_owned();
            let (label, returns) = (format!("json member {name}"), datafusion::arrow::datatypes::DataType::Utf8);
            let run =
                move |arrays: &[_]| kernels::text::each(&arrays[0], |json| kernels::json_fields::member(json, &name));
            Ok::<_, Error>(kernels::call(label, returns, vec![self.expression(text)?], run).alias(column.unique_name()))
        };
        adding(rows, names.iter().zip(columns).map(member).try_collect()?)
    }

    fn generate(&self, rows: Builder, generator: &Expr, is_outer: bool, columns: &[ColumnId]) -> Result<Builder> {
        let name = generator.as_call().map_or("", |call| call.name.trim_end_matches("_outer"));
        if let ("json_tuple", [text @ Expr { data_type: DataType::String, .. }, names @ ..]) =
            (name, generator.arguments())
        {
            return self.json_tuple(rows, text, names, columns);
        }
        let last = columns[columns.len() - 1];
        let (values, element, keys) = match (name, generator.arguments()) {
            ("explode" | "posexplode" | "inline", [list @ Expr { data_type: DataType::Array(element), .. }]) => {
                (self.expression(list)?, element, None)
            }
            ("explode" | "posexplode", [map @ Expr { data_type: DataType::Map(key, value), .. }]) => {
                let part = |name: &str, of: &DataType| {
                    self.expression(&Expr::call(name, vec![map.clone()], DataType::Array(Box::new(of.clone()))))
                };
                (part("map_values", value)?, value, Some(part("map_keys", key)?))
            }
            _ => return cannot_evaluate(format!("this call of {name}()")),
        };
        let elements = if name == "inline" { format!("{}_struct", last.unique_name()) } else { last.unique_name() };
        let mut lists = vec![(elements.clone(), values.clone())];
        lists.extend(keys.map(|keys| (columns[columns.len() - 2].unique_name(), keys)));
        if name == "posexplode" {
            let returns = kernels::nested::list_of(datafusion::arrow::datatypes::DataType::Int32);
            lists.push((
                columns[0].unique_name(),
                kernels::call("positions", returns, vec![values], |arrays| kernels::nested::positions(&arrays[0])),
            ));
        }
        let options = UnnestOptions::new().with_null_handling(if is_outer {
            NullHandling::PreserveAndExpandEmpty
        } else {
            NullHandling::Drop
        });
        let names = lists.iter().map(|(name, _)| datafusion::common::Column::from_name(name)).collect();
        let rows = adding(rows, lists.into_iter().map(|(name, list)| list.alias(name)).collect())?
            .unnest_columns_with_options(names, options)?;
        if name != "inline" {
            return Ok(rows);
        }
        let field = |(at, column): (usize, &ColumnId)| {
            Ok::<_, Error>(expression::field(ident(&elements), element, at)?.alias(column.unique_name()))
        };
        adding(rows, columns.iter().enumerate().map(field).try_collect()?)
    }
}
