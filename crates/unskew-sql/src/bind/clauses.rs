//! Binds the clauses that sort, distribute and limit a query's result, and its `REPARTITION` hints.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::conf::MAX_PARTITIONS;

use super::Binder;
use crate::ast::{self, SortItem, TrailingClauses};
use crate::block::{AskedBy, RepartitionSite, Site};
use crate::error::unsupported;
use crate::plan::{Computed, Operation, Output, SortKey};
use crate::{ColumnId, Expr, Plan, Result};

#[derive(Default)]
pub struct OrderingKeys {
    order_by: Vec<SortKey>,
    distribute_by: Vec<Expr>,
    /// The `SORT BY` keys. They change no result, but a rewrite must keep the columns that they read in scope.
    sort_by: Vec<SortKey>,
}

impl OrderingKeys {
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        let sorted = self.order_by.iter_mut().chain(&mut self.sort_by).map(|key| &mut key.value);
        sorted.chain(&mut self.distribute_by)
    }

    /// Replaces each part of a key that equals the value of a select item with that item's output column.
    pub fn read_outputs(&mut self, outputs: &[Computed], plan: &Plan) {
        let mut expressions = self.expressions().peekable();
        if expressions.peek().is_none() {
            return;
        }
        let stable = outputs
            .iter()
            .rev()
            .filter(|output| !output.value.is_volatile() && output.value.columns().next().is_some());
        let by_value: HashMap<&Expr, ColumnId> = stable.map(|output| (&output.value, output.column)).collect();
        expressions.for_each(|key| key.replace(&mut |part| by_value.get(part).map(|column| plan.read(*column))));
    }

    pub fn require_only(&mut self, columns: &[ColumnId]) -> Result<()> {
        match self.expressions().all(|key| key.columns().all(|column| columns.contains(&column))) {
            true => Ok(()),
            false => unsupported("an order by a column that DISTINCT leaves out"),
        }
    }
}

impl<'a> Binder<'a> {
    pub(super) fn ordering(&mut self, clauses: &'a TrailingClauses, outputs: &[ColumnId]) -> Result<OrderingKeys> {
        let distribute_by = clauses.distribute_by.iter().flat_map(|clause| &clause.keys);
        Ok(OrderingKeys {
            order_by: self.sort_keys(&clauses.order_by, outputs)?,
            distribute_by: self.expressions(distribute_by)?,
            sort_by: self.sort_keys(&clauses.sort_by, outputs)?,
        })
    }

    fn sort_keys(&mut self, items: &'a [SortItem], outputs: &[ColumnId]) -> Result<Vec<SortKey>> {
        let mut keys = Vec::new();
        for SortItem { value, direction } in items {
            let is_all = items.len() == 1 && self.is_keyword_all(value);
            let values = match value.position() {
                Some(position) => match outputs.get(position) {
                    Some(column) => vec![self.plan.read(*column)],
                    None => return unsupported("a position outside the select list"),
                },
                None if is_all => outputs.iter().map(|column| self.plan.read(*column)).collect(),
                None => vec![self.expression(value)?],
            };
            keys.extend(values.into_iter().map(|value| SortKey { value, direction: *direction }));
        }
        Ok(keys)
    }

    fn is_keyword_all(&mut self, written: &ast::Expr) -> bool {
        let level = self.level();
        let is_column = level.aliases.contains_key("all") || level.scope.visible_named("all").next().is_some();
        !is_column && written.bare_name().is_some_and(|name| name.name.eq_ignore_ascii_case("all"))
    }

    pub(super) fn order(&mut self, query: &'a ast::Query, ordering: OrderingKeys, output: Output) -> Result<Output> {
        let (clauses, mut node) = (&query.clauses, output.node);
        if let Some(clause) = &clauses.distribute_by {
            node =
                self.plan.add(Operation::Repartition { input: node, keys: ordering.distribute_by, partitions: None });
            let asked_by =
                if clause.is_cluster_by { AskedBy::ClusterBy(clause.span) } else { AskedBy::DistributeBy(clause.span) };
            self.sites.insert(node, Site::Repartition(self.repartition_site(query, output.clone(), asked_by)));
        }
        if !ordering.order_by.is_empty() {
            node = self.plan.add(Operation::Sort { input: node, keys: ordering.order_by });
        }
        if clauses.limit.is_some() || clauses.offset.is_some() {
            let rows = clauses.limit.as_ref().map(|rows| self.expression(rows)).transpose()?;
            let offset = clauses.offset.as_ref().map(|rows| self.expression(rows)).transpose()?;
            node = self.plan.add(Operation::Limit { input: node, rows, offset });
        }
        Ok(Output { node, ..output })
    }

    pub(super) fn repartition_site(&self, query: &ast::Query, output: Output, asked_by: AskedBy) -> RepartitionSite {
        let clauses = &query.clauses;
        let clustered =
            clauses.distribute_by.iter().filter(|clause| clause.is_cluster_by).flat_map(|clause| &clause.keys);
        let is_output =
            |key: &ast::Expr| key.bare_name().is_some_and(|name| self.output_named(&output, &name.name).is_some());
        RepartitionSite {
            body: query.body_span,
            is_ordered: !clauses.order_by.is_empty() || clauses.limit.is_some() || clauses.offset.is_some(),
            sorts_by_inputs: !clauses.windows.is_empty()
                || !clauses.sort_by.iter().map(|key| &key.value).chain(clustered).all(is_output),
            is_positional: false,
            output,
            asked_by,
        }
    }

    fn output_named(&self, output: &Output, name: &str) -> Option<ColumnId> {
        output
            .columns
            .iter()
            .copied()
            .filter(|column| self.dialect.same_name(&self.plan[*column].name, name))
            .exactly_one()
            .ok()
    }

    /// Adds the shuffle that a `REPARTITION` hint with columns asks for, if the `SELECT` has that hint.
    pub(super) fn hinted_repartition(
        &mut self,
        select: &ast::Select,
        query: Option<&ast::Query>,
        output: Output,
    ) -> Output {
        let block = self.level().block;
        let hints = &self.blocks[block].hints;
        let by_columns = hints.iter().enumerate().filter(|(_, hint)| !hint.picks_join());
        let by_columns = by_columns.filter(|(_, hint)| hint.arguments.iter().any(|argument| argument.name.is_some()));
        let mut repartition = None;
        for (at, hint) in by_columns.collect_vec().into_iter().rev() {
            let names = hint.arguments.iter().filter_map(|argument| argument.name.as_ref());
            let keys: Option<Vec<Expr>> =
                names.map(|name| Some(self.plan.read(self.output_named(&output, name)?))).collect();
            let is_qualified =
                |argument: &ast::Expr| matches!(&argument.kind, ast::ExprKind::Name(parts) if parts.len() > 1);
            let is_clear = keys.is_some() && !select.hints[at].arguments.iter().any(is_qualified);
            if hint.name.starts_with("REPARTITION") || hint.name == "REBALANCE" {
                repartition = Some((at, keys.filter(|_| hint.name == "REPARTITION"), is_clear));
            }
        }
        let Some((hint, keys, is_clear)) = repartition else { return output };
        // A hint that does not plainly name outputs may name a table's column. We record no reference for such a
        // column, so the block counts as incomplete.
        self.blocks[block].is_complete &= is_clear;
        let Some(keys) = keys else { return output };
        let count = select.hints[hint].arguments[0].integer().and_then(|count| usize::try_from(count).ok());
        let partitions = count.filter(|count| (1..=MAX_PARTITIONS).contains(count));
        let node = self.plan.add(Operation::Repartition { input: output.node, keys, partitions });
        let asked_by = AskedBy::Hint { block, hint };
        let site = match query {
            Some(query) => self.repartition_site(query, output.clone(), asked_by),
            None => RepartitionSite {
                body: select.span,
                output: output.clone(),
                asked_by,
                is_ordered: false,
                sorts_by_inputs: false,
                is_positional: false,
            },
        };
        self.sites.insert(node, Site::Repartition(site));
        Output { node, ..output }
    }
}
