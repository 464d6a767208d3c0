//! Moves a plan's filters to where Spark's optimiser runs them, so that a node's rows are those that Spark shuffles.
//!
//! The moves follow Spark's `EliminateOuterJoin`, `PushDownPredicates` and `InferFiltersFromConstraints`. The resulting
//! plan serves only to count rows: no rewrite rests on it.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::{JoinType, Side, Sides};

use crate::ast::SetOperator;
use crate::correlation::Correlation;
use crate::expr::Comparison;
use crate::plan::{Computed, Join, Operation};
use crate::{ColumnId, Expr, NodeId, Op, Plan};

/// The most expression nodes that a filter may gain when aliases are inlined. A chain of aliases can multiply a
/// filter's size, so a filter that would grow more is not pushed down.
const MAX_GROWTH: u64 = 1_000;

/// Returns the plan with its filters pushed down. Its nodes and columns keep their ids.
pub fn pushed_down(original: &Plan) -> Plan {
    let mut plan = original.clone();
    let readers = original.ids().flat_map(|id| original[id].children()).counts();
    let correlation = Correlation::of(original);
    for id in original.ids().rev() {
        if correlation.is_correlated_below_filters(original, id) {
            continue;
        }
        // Spark turns a condition on an outer query's columns into a join, so that condition is not pushed down.
        let stays = |filter: &Expr| filter.is_volatile() || correlation.reads_outer(original, id, filter);
        let filters = std::mem::take(&mut plan.nodes[id.0].filters).into_iter().unique();
        let (fixed, movable): (Vec<Expr>, Vec<Expr>) = filters.partition(stays);
        let mut placement = FilterPlacement { kept: fixed, below: Vec::new() };
        match &original[id].operation {
            Operation::Join(join) => {
                let join_type = placement.push_through_join(original, join, movable);
                plan.nodes[id.0].operation = Operation::Join(Join { join_type, ..join.clone() });
            }
            Operation::Cte { definition, .. } if readers[definition] > 1 => placement.kept.extend(movable),
            _ => placement.push_through(original, id, movable),
        }
        plan.nodes[id.0].filters = placement.kept;
        for (input, filter) in placement.below {
            plan.nodes[input.0].filters.extend(filter.conjuncts().into_iter().cloned());
        }
    }
    plan
}

/// Where one node's filters end up: kept on the node, or pushed to its inputs.
struct FilterPlacement {
    kept: Vec<Expr>,
    below: Vec<(NodeId, Expr)>,
}

type ValueByColumn<'a> = HashMap<ColumnId, &'a Expr>;

fn values(columns: &[Computed]) -> ValueByColumn<'_> {
    columns.iter().map(|computed| (computed.column, &computed.value)).collect()
}

/// Returns `filter` with the columns in `values` replaced by their definitions, or `None` if that cannot be done.
fn inlined(plan: &Plan, filter: &Expr, values: &ValueByColumn) -> Option<Expr> {
    let reads_computed = |filter: &Expr| filter.columns().any(|column| values.contains_key(&column));
    // A correlated subquery would go on reading the replaced columns, so its filter cannot be inlined.
    let is_correlated = filter.subqueries().any(|subquery| subquery.is_correlated);
    if reads_computed(filter)
        && (is_correlated || plan.inlined_size(filter) > filter.walk().count() as u64 + MAX_GROWTH)
    {
        return None;
    }
    let mut filter = filter.clone();
    while reads_computed(&filter) {
        filter = filter.substituted(|column| values.get(&column).map(|value| (*value).clone()));
    }
    Some(filter)
}

impl FilterPlacement {
    fn push_through(&mut self, plan: &Plan, id: NodeId, filters: Vec<Expr>) {
        if filters.is_empty() {
            return;
        }
        let reads_new_column = |filter: &Expr| filter.columns().any(|column| plan[column].node == id);
        match &plan[id].operation {
            Operation::Cte { definition: input, columns } | Operation::Project { input, columns }
                if !columns.iter().any(|computed| computed.value.is_volatile()) =>
            {
                let values = values(columns);
                self.push_or_keep(filters, |filter| Some(vec![(*input, inlined(plan, filter, &values)?)]));
            }
            Operation::Aggregate(aggregate) if aggregate.sets.is_none() && !aggregate.keys.is_empty() => {
                let mut keys = values(&aggregate.keys);
                keys.retain(|column, value| value.as_column() != Some(*column));
                let below = |filter: &Expr| inlined(plan, filter, &keys).filter(|filter| !reads_new_column(filter));
                self.push_or_keep(filters, |filter| Some(vec![(aggregate.input, below(filter)?)]));
            }
            Operation::Window(window) => {
                let keys = window.partition_by.iter().filter_map(Expr::as_column).collect_vec();
                let passes = |filter: &Expr| filter.columns().all(|column| keys.contains(&column));
                self.push_or_keep(filters, |filter| passes(filter).then(|| vec![(window.input, filter.clone())]));
            }
            Operation::Set(set) if set.operator == SetOperator::Union => self.push_or_keep(filters, |filter| {
                let of_input = |input: &crate::plan::Output| {
                    let read = |at: usize| match (plan.read(input.columns[at]), &plan[set.columns[at]].data_type) {
                        (same, wider) if same.data_type == *wider => same,
                        (narrow, wider) => narrow.cast(wider, false),
                    };
                    let columns =
                        (0..set.columns.len()).map(|at| Computed { column: set.columns[at], value: read(at) });
                    Some((input.node, inlined(plan, filter, &values(&columns.collect_vec()))?))
                };
                set.inputs.iter().map(of_input).collect()
            }),
            Operation::Generate { input, .. }
            | Operation::Distinct { input, .. }
            | Operation::Sort { input, .. }
            | Operation::Repartition { input, .. } => {
                self.push_or_keep(filters, |filter| {
                    (!reads_new_column(filter)).then(|| vec![(*input, filter.clone())])
                });
            }
            _ => self.kept.extend(filters),
        }
    }

    /// Pushes each filter down or keeps it. `below` returns a filter's forms for the inputs, or `None` to keep the
    /// filter.
    fn push_or_keep(&mut self, filters: Vec<Expr>, below: impl Fn(&Expr) -> Option<Vec<(NodeId, Expr)>>) {
        for filter in filters {
            match below(&filter) {
                Some(forms) => self.below.extend(forms),
                None => self.kept.push(filter),
            }
        }
    }

    /// Pushes the filters `above` a join to its sides. Returns the join type that Spark runs, which is narrower than
    /// the written type where a filter rejects an outer join's NULLs.
    fn push_through_join(&mut self, plan: &Plan, join: &Join, above: Vec<Expr>) -> JoinType {
        let is_required =
            |side| above.iter().flat_map(non_null_columns).any(|column| plan.side_of(join, column) == side);
        let join_type = match (join.join_type, Side::BOTH.map(is_required)) {
            (JoinType::Left, [_, true]) | (JoinType::Right, [true, _]) | (JoinType::Full, [true, true]) => {
                JoinType::Inner
            }
            (JoinType::Full, [true, false]) => JoinType::Left,
            (JoinType::Full, [false, true]) => JoinType::Right,
            (written, _) => written,
        };
        let gets_nulls = |side: Side| join_type.keeps_unmatched(side.other());
        let stable_conditions = || join.conditions.iter().filter(|condition| !condition.is_volatile());

        let mut filters: Sides<Vec<Expr>> = Side::BOTH.map(|side| {
            let from_above = above.iter().filter(|_| !gets_nulls(side));
            let passing =
                from_above.chain(stable_conditions().filter(|_| !join_type.keeps_unmatched(side))).collect_vec();
            let implied =
                passing.iter().filter_map(|filter| implied(filter, &|part| plan.only_side(join, part) == Some(side)));
            let not_null = passing
                .iter()
                .flat_map(|filter| non_null_columns(filter))
                .filter(|column| plan.side_of(join, *column) == side);
            implied.chain(not_null.unique().map(|column| plan.read(column).null_test(true))).collect()
        });
        for ([a, b], _) in stable_conditions().filter_map(Expr::as_equality).filter(|(_, is_null_safe)| !is_null_safe) {
            for (from, to) in [(a, b), (b, a)] {
                let Some((from, to_column)) = from.as_column().zip(to.as_column()) else { continue };
                let side = plan.side_of(join, to_column);
                if plan.side_of(join, from) == side || join_type.keeps_unmatched(side) {
                    continue;
                }
                // A filter on one side of `a = b` holds for the other side too.
                let reads_only_from = |filter: &&Expr| {
                    filter.subqueries().next().is_none() && filter.columns().all(|column| column == from)
                };
                let inferred = filters[side.other()].iter().filter(reads_only_from);
                let inferred = inferred.map(|filter| filter.substituted(|_| Some(to.clone()))).collect_vec();
                filters[side].extend(inferred);
            }
        }
        for (input, filters) in join.inputs.into_iter().zip(filters) {
            self.below.extend(filters.into_iter().map(|filter| (input, filter)));
        }
        self.kept.extend(above.into_iter().filter(|filter| plan.only_side(join, filter).is_none_or(gets_nulls)));
        join_type
    }
}

/// The columns in which a NULL makes `expression` NULL.
fn null_propagating_columns(expression: &Expr) -> Vec<ColumnId> {
    let operands = match &expression.op {
        Op::Column(column) => return vec![*column],
        Op::Compare(Comparison::NullSafeEqual | Comparison::Distinct) => return Vec::new(),
        Op::Compare(_) | Op::Arithmetic(_) | Op::Not | Op::Matches { .. } | Op::Field(_) => &expression.operands[..],
        Op::Cast { is_try: false, .. } | Op::Between { .. } | Op::In { .. } => &expression.operands[..1],
        Op::Call(call) if call.function().is_some_and(|function| function.propagates_null) => expression.arguments(),
        _ => &[],
    };
    operands.iter().flat_map(null_propagating_columns).collect()
}

/// The columns that are not NULL wherever a condition holds.
fn non_null_columns(condition: &Expr) -> Vec<ColumnId> {
    match &condition.op {
        Op::IsNull { negated: true } => null_propagating_columns(&condition.operands[0]),
        Op::And => condition.operands.iter().flat_map(non_null_columns).collect(),
        Op::Or => {
            let in_both =
                |a: Vec<ColumnId>, b: Vec<ColumnId>| a.into_iter().filter(|column| b.contains(column)).collect();
            condition.operands.iter().map(non_null_columns).reduce(in_both).unwrap_or_default()
        }
        _ => null_propagating_columns(condition),
    }
}

/// Returns a weaker condition that uses only readable parts. For `a AND b OR c AND d`, where only `a` and `c` pass
/// `is_readable`, the result is `a OR c`.
fn implied(condition: &Expr, is_readable: &dyn Fn(&Expr) -> bool) -> Option<Expr> {
    let parts = || condition.operands.iter().map(|part| implied(part, is_readable));
    match condition.op {
        _ if is_readable(condition) => Some(condition.clone()),
        Op::And => Some(parts().flatten().collect_vec()).filter(|parts| !parts.is_empty()).map(Expr::all),
        Op::Or => parts().collect::<Option<Vec<_>>>().map(Expr::any),
        _ => None,
    }
}
