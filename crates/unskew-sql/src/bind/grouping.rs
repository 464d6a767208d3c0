//! Takes the aggregates and the windows out of a `SELECT`'s expressions, into nodes of their own.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::Binder;
use super::resolve::Clause;
use super::select::{BoundItem, SelectExpressions};
use crate::ast::GroupBy;
use crate::block::{Mention, Obstacle, Site};
use crate::error::unsupported;
use crate::functions::Kind;
use crate::plan::{Aggregate, Computed, Operation, SortKey, Window, WindowCall};
use crate::{ColumnId, Expr, NodeId, Op, Result, Span};

/// A key of `GROUP BY`.
pub struct GroupKey {
    value: Expr,
    /// The key's span, or `None` if the key stands for a select item, by position or by alias.
    written: Option<Span>,
}

/// The columns of an aggregate that is being built.
#[derive(Default)]
struct AggregateColumns {
    keys: Vec<Computed>,
    calls: Vec<Computed>,
    by_value: HashMap<Expr, ColumnId>,
}

/// The expressions that are computed before a window call: the call's arguments, and the window's keys.
fn below_window(window: &mut Expr) -> impl Iterator<Item = &mut Expr> {
    let (call, keys) = window.operands.split_at_mut(1);
    call[0].operands.iter_mut().chain(keys)
}

fn has_aggregate(expression: &Expr) -> bool {
    match (&expression.op, &expression.operands[..]) {
        (Op::Window(_), [call, keys @ ..]) => call.operands.iter().chain(keys).any(has_aggregate),
        (_, operands) => expression.is_call_of(Kind::Aggregate) || operands.iter().any(has_aggregate),
    }
}

fn has_window(expression: &Expr) -> bool {
    expression.walk().any(|part| matches!(part.op, Op::Window(_)))
}

impl<'a> Binder<'a> {
    pub(super) fn group_keys(&mut self, group_by: &'a GroupBy, items: &[BoundItem]) -> Result<Vec<GroupKey>> {
        self.level().clause = Clause::GroupBy;
        let of_item = |item: &BoundItem| GroupKey { value: item.value.clone(), written: None };
        let mut keys = Vec::new();
        match &group_by.keys {
            None if self.level().scope.visible_named("all").next().is_some() => {
                return unsupported("a column called all");
            }
            None => keys.extend(items.iter().filter(|item| !has_aggregate(&item.value)).map(of_item)),
            Some(written) => {
                for key in written {
                    keys.push(match key.position().map(|position| items.get(position)) {
                        Some(Some(item)) => of_item(item),
                        Some(None) => return unsupported("a position outside the select list"),
                        None => {
                            let value = self.expression(key)?;
                            let is_alias = value.as_column().is_some_and(|column| self.level().is_output(column));
                            GroupKey {
                                value: self.with_items_inlined(&value, items)?,
                                written: (!is_alias).then_some(key.span),
                            }
                        }
                    });
                }
            }
        }
        let level = self.level();
        let is_unsupported = |key: &Expr| {
            key.columns().any(|column| level.is_output(column))
                || key.is_call_of(Kind::Generator)
                || has_window(key)
                || has_aggregate(key)
        };
        if keys.iter().any(|key| is_unsupported(&key.value)) {
            return unsupported("this key of GROUP BY");
        }
        level.group_keys = keys.iter().map(|key| key.value.clone()).collect();
        Ok(keys)
    }

    /// Replaces aliases with their select items' values, for `GROUP BY` and `HAVING`, which run before the select list.
    fn with_items_inlined(&mut self, expression: &Expr, items: &[BoundItem]) -> Result<Expr> {
        let level = self.level();
        let value_of = |column| items.iter().find(|item| !item.is_generator && item.columns == [column]);
        let inlined =
            expression.substituted(|column| Some(value_of(level.is_output(column).then_some(column)?)?.value.clone()));
        let aliased = expression.columns().filter(|column| level.is_output(*column)).filter_map(value_of);
        if level.clause != Clause::GroupBy && aliased.into_iter().any(|item| item.value.is_volatile()) {
            return unsupported("an alias of a random value in HAVING, which a copy would draw again");
        }
        let reads_output = inlined.columns().any(|column| level.is_output(column));
        match reads_output || has_window(&inlined) {
            true => unsupported("an alias of a generator, a window or another alias in GROUP BY or HAVING"),
            false => Ok(inlined),
        }
    }

    /// Adds the node for `GROUP BY` and `HAVING`, and makes `results` read its columns. Returns that node, or `input`
    /// if the `SELECT` does not aggregate.
    pub(super) fn group(
        &mut self,
        input: NodeId,
        keys: Option<Vec<GroupKey>>,
        group_by: Option<&GroupBy>,
        results: &mut SelectExpressions,
    ) -> Result<NodeId> {
        if keys.is_none() && results.having.is_none() && !results.expressions().any(|result| has_aggregate(result)) {
            return Ok(input);
        }
        let sets = group_by.and_then(|group_by| group_by.sets.as_ref());
        let mut grouping = AggregateColumns::default();
        let mut add_key = |key: GroupKey| self.add_key(key, sets.is_some(), &mut grouping);
        let positions = keys.into_iter().flatten().map(&mut add_key).collect_vec();
        let sets = sets.map(|sets| sets.iter().map(|set| set.iter().map(|key| positions[*key]).collect()).collect());
        results.expressions().for_each(|result| self.extract_grouped(result, &mut grouping));

        let block = self.level().block;
        let inputs = &self.levels[self.levels.len() - 1].scope;
        let is_key = |column: &ColumnId| grouping.keys.iter().any(|key| key.column == *column);
        let ungrouped: HashSet<ColumnId> =
            inputs.visible.iter().chain(&inputs.hidden).copied().filter(|column| !is_key(column)).collect();
        if let Some(column) =
            results.expressions().find_map(|result| result.columns().find(|column| ungrouped.contains(column)))
        {
            return unsupported(format!("how {} is grouped", self.plan[column].name));
        }
        if self.level().has_struct_star {
            self.block().obstacle = Some(Obstacle::StructStar);
        }
        let node =
            self.plan.add(Operation::Aggregate(Aggregate { input, keys: grouping.keys, calls: grouping.calls, sets }));
        self.sites.insert(node, Site::Select(block));
        self.block().aggregate = Some(node);
        match results.having.take() {
            Some(having) => {
                self.with_items_inlined(&having, &results.items).map(|having| self.plan.filter(node, &having))
            }
            None => Ok(node),
        }
    }

    /// Adds a key to `grouping` unless an equal key is there, and returns the key's index.
    fn add_key(
        &mut self,
        GroupKey { value, written }: GroupKey,
        has_sets: bool,
        grouping: &mut AggregateColumns,
    ) -> usize {
        let at = grouping.keys.iter().position(|key| key.value == value).unwrap_or_else(|| {
            // A grouping set gives NULL for a key that it leaves out, so with sets even a plain key needs a new column.
            let column = value.as_column().filter(|_| !has_sets).unwrap_or_else(|| {
                self.plan.new_column(&value.column_name().unwrap_or("key".into()), false, value.data_type.clone())
            });
            // A constant key is not registered, so that an equal constant elsewhere is not replaced by the key's
            // column.
            if value.columns().next().is_some() {
                grouping.by_value.insert(value.clone(), column);
            }
            grouping.keys.push(Computed { column, value: value.clone() });
            grouping.keys.len() - 1
        });
        if let Some(span) = written.filter(|_| value.as_column().is_none() && grouping.by_value.contains_key(&value)) {
            self.block().mentions.push(Mention { span, column: grouping.keys[at].column });
        }
        at
    }

    fn extract_grouped(&mut self, expression: &mut Expr, grouping: &mut AggregateColumns) {
        if let Op::Window(_) = expression.op {
            return below_window(expression).for_each(|operand| self.extract_grouped(operand, grouping));
        }
        if expression.is_call_of(Kind::Aggregate) && !grouping.by_value.contains_key(expression) {
            let name = expression.as_call().map_or("", |call| &call.name);
            let column = self.plan.new_column(name, false, expression.data_type.clone());
            grouping.by_value.insert(expression.clone(), column);
            grouping.calls.push(Computed { column, value: expression.clone() });
        }
        match grouping.by_value.get(expression) {
            Some(column) if expression.as_column() == Some(*column) => {}
            Some(column) => self.mention(expression, *column),
            None => expression.operands.iter_mut().for_each(|operand| self.extract_grouped(operand, grouping)),
        }
    }

    fn mention(&mut self, expression: &mut Expr, column: ColumnId) {
        let span = expression.span;
        self.block().mentions.push(Mention { span, column });
        *expression = self.plan.read(column).at(span);
    }

    /// Adds window nodes above `node` for the window calls in `results`, and makes `results` read their columns.
    /// Returns the top node.
    pub(super) fn windows(&mut self, mut node: NodeId, results: &mut SelectExpressions) -> Result<NodeId> {
        if results.ordering.expressions().any(|key| has_window(key)) {
            return unsupported("a window function in ORDER BY");
        }
        let mut windows = Vec::new();
        results.expressions().for_each(|result| self.extract_windows(result, &mut windows));
        for window in windows {
            if window.keys().chain(window.calls.iter().map(|call| &call.call)).any(has_window) {
                return unsupported("a window function inside another");
            }
            node = self.plan.add(Operation::Window(Window { input: node, ..window }));
            let block = self.level().block;
            self.sites.insert(node, Site::Select(block));
        }
        Ok(node)
    }

    fn extract_windows(&mut self, expression: &mut Expr, windows: &mut Vec<Window>) {
        let (Op::Window(over), [call, keys @ ..]) = (&expression.op, &expression.operands[..]) else {
            return expression.operands.iter_mut().for_each(|operand| self.extract_windows(operand, windows));
        };
        let (partition_by, order_by) = keys.split_at(over.partition_keys);
        let sort_key = |(value, direction): (&Expr, &_)| SortKey { value: value.clone(), direction: *direction };
        let order_by = order_by.iter().zip(&over.directions).map(sort_key).collect_vec();
        let same = windows.iter().position(|window| window.partition_by == partition_by && window.order_by == order_by);
        let at = same.unwrap_or_else(|| {
            windows.push(Window { input: NodeId(0), partition_by: partition_by.to_vec(), order_by, calls: Vec::new() });
            windows.len() - 1
        });
        let calls = &mut windows[at].calls;
        let known = calls
            .iter()
            .find(|existing| existing.call == *call && existing.frame == over.frame)
            .map(|existing| existing.column);
        let column = known.unwrap_or_else(|| {
            let column =
                self.plan.new_column(call.as_call().map_or("", |call| &call.name), false, call.data_type.clone());
            calls.push(WindowCall { column, call: call.clone(), frame: over.frame.clone() });
            column
        });
        self.mention(expression, column);
    }
}
