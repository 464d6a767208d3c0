//! The joins that Spark makes of subqueries in expressions.
//!
//! | As written                                   | Spark's join                           |
//! |----------------------------------------------|----------------------------------------|
//! | `WHERE x IN (..)`, `WHERE EXISTS (..)`       | left semi                              |
//! | `WHERE NOT EXISTS (..)`                      | left anti                              |
//! | those under an `OR`, or in a select list     | an existence join, which AQE never splits |
//! | a correlated `(SELECT max(..) ..)`           | left outer, to an aggregate by the key |
//!
//! `NOT IN` is a broadcast, so only its correlation can be a key.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::{JoinType, OperatorKind, Side, Sides, SparkConf};
use unskew_remedy::{Decline, JoinShape, Shape};
use unskew_sql::block::Site;
use unskew_sql::expr::{Subquery, SubqueryForm};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, NodeId, Op};

use super::operators::Equality;
use super::{Analysis, Operator};
use crate::{Engine, Input, Measured, Reading, Result};

/// The most subquery joins that are analysed in a statement, as each join keeps two copies of the plan.
const MAX_JOINS: usize = 100;

/// Where Spark computes a subquery.
pub(super) struct SubqueryUse {
    /// The subquery expression, including the value that an `IN` looks for.
    expression: Expr,
    /// The node whose rows the subquery is joined to, and the filters that those rows pass first. `None` if the
    /// subquery is computed over several inputs, or over an outer query.
    rows: Option<(NodeId, Vec<Expr>)>,
    join_type: JoinType,
    /// Whether the subquery stands only under `AND` and `OR` in a filter, where NULL and false are alike.
    is_condition: bool,
    is_negated: bool,
    is_past_limit: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct SubqueryJoin {
    pub is_condition: bool,
    /// The node that has the subquery's conditions on the outer query, or else the subquery's top node.
    pub inner: NodeId,
    outer: NodeId,
    /// For each side, the plan without the filters that come after this join's shuffle.
    plans: Sides<Measured>,
    is_folded: bool,
}

fn subquery_of(expression: &Expr) -> Option<&Subquery> {
    if let Op::Subquery(subquery) = &expression.op { Some(subquery) } else { None }
}

impl SubqueryUse {
    /// The uses of subqueries within the expression `top`. `is_filter` says whether `top` is a filter's condition.
    fn all(top: &Expr, rows: Option<(NodeId, Vec<Expr>)>, is_filter: bool) -> Vec<Self> {
        let (mut pending, mut uses) = (vec![(top, is_filter, false)], Vec::new());
        while let Some((part, is_condition, is_negated)) = pending.pop() {
            let passes = is_condition && matches!(part.op, Op::And | Op::Or);
            pending.extend(part.operands.iter().map(|operand| (operand, passes, is_negated != (part.op == Op::Not))));
            let Some(subquery) = subquery_of(part) else { continue };
            let is_negated = is_negated != (subquery.form == SubqueryForm::In { negated: true });
            let is_whole = std::ptr::eq(part, top) || (top.op == Op::Not && std::ptr::eq(part, &top.operands[0]));
            let join_type = match subquery.form {
                SubqueryForm::Scalar => JoinType::Left,
                _ if !(is_filter && is_whole) => JoinType::Subquery,
                _ if is_negated => JoinType::Anti,
                _ => JoinType::Semi,
            };
            let (expression, rows) = (part.clone(), rows.clone());
            uses.push(Self { expression, rows, join_type, is_condition, is_negated, is_past_limit: false });
        }
        uses
    }
}

impl Analysis {
    /// The statement's uses of subqueries, by each subquery's top node. Where Spark copies a filter to several places,
    /// the lowest copy counts.
    pub(super) fn subquery_uses(&self) -> HashMap<NodeId, SubqueryUse> {
        let (plan, mut uses) = (&self.measured.plan, HashMap::new());
        let has_subquery = |expression: &&Expr| expression.subqueries().next().is_some();
        for id in self.measured.demands.keys().copied() {
            let uncorrelated = plan[id].filters.iter().filter(|filter| !self.correlation.reads_outer(plan, id, filter));
            let (joined, plain): (Vec<&Expr>, Vec<&Expr>) = uncorrelated.partition(has_subquery);
            let in_filters = joined.iter().take(MAX_JOINS + 1).enumerate().flat_map(|(at, filter)| {
                SubqueryUse::all(
                    filter,
                    Some((id, plain.iter().chain(&joined[..at]).copied().cloned().collect())),
                    true,
                )
            });
            let input = plan[id].operation.inputs().into_iter().exactly_one().ok();
            let computed = plan[id].operation.expressions().into_iter().filter(has_subquery);
            let computed = computed.flat_map(|expression| {
                SubqueryUse::all(expression, input.map(|node| (node, plan[node].filters.clone())), false)
            });
            let elsewhere =
                plan[id].filters.iter().filter(has_subquery).flat_map(|filter| SubqueryUse::all(filter, None, true));
            for used in in_filters.chain(computed).chain(elsewhere) {
                let root = subquery_of(&used.expression).map(|subquery| subquery.root);
                if let Some(root) = root.filter(|root| matches!(self.bound.sites.get(root), Some(Site::Subquery(_)))) {
                    let is_past_limit = uses.len() >= MAX_JOINS;
                    uses.entry(root).or_insert(SubqueryUse { is_past_limit, ..used });
                }
            }
        }
        uses
    }

    /// Describes the join that Spark makes of a subquery. `None` where Spark shuffles nothing by a key.
    pub(super) fn subquery_join(
        &self,
        used: SubqueryUse,
        title: &str,
        conf: &SparkConf,
        engine: &dyn Engine,
    ) -> Result<Option<Operator>> {
        let (plan, Some(subquery)) = (&self.measured.plan, subquery_of(&used.expression)) else { return Ok(None) };
        let is_sought = matches!(subquery.form, SubqueryForm::In { .. }) && !used.is_negated;
        if !is_sought && !subquery.is_correlated {
            return Ok(None);
        }
        if used.is_past_limit {
            return Err(Decline::Position("past the limit of 100 subqueries").into());
        }
        let unknown = |position| crate::Error::from(Decline::Position(position));
        let (outer, outer_filters) = used.rows.ok_or(unknown("in a condition on two tables, or on an outer query"))?;
        let inner = self.correlated_node(subquery.root).ok_or(unknown("correlated by more than a WHERE clause"))?;
        let (correlated, inner_filters): (Vec<Expr>, Vec<Expr>) =
            plan[inner].filters.iter().cloned().partition(|filter| self.correlation.reads_outer(plan, inner, filter));
        let side_of = |operand: &Expr| {
            let sides = operand.columns().map(|column| self.correlation.is_outer(plan, inner, column));
            sides.dedup().exactly_one().ok().map(|is_outer| if is_outer { Side::Left } else { Side::Right })
        };
        let sought = if is_sought { self.sought(&used.expression, subquery, inner) } else { Vec::new() };
        let terms = correlated.iter().flat_map(Expr::implied_terms).filter_map(|term| Equality::of(term, side_of));
        let equalities = sought.into_iter().chain(terms).collect_vec();

        let plans = [(outer, outer_filters), (inner, inner_filters)].map(|(node, filters)| Measured {
            plan: plan.with_filters(node, filters),
            demands: self.measured.demands.clone(),
            altered: Some(node),
        });
        let reads_further = |equality: &Equality| {
            equality.sides[Side::Left]
                .columns()
                .any(|column| self.correlation.is_outer(plan, outer, column) || plan[column].node > outer)
        };
        if self.correlation.is_correlated_below_filters(plan, outer) || equalities.iter().any(reads_further) {
            return Err(unknown("computed from an outer query, or from an alias of its own SELECT"));
        }
        let is_folded = used.join_type == JoinType::Left;
        let shape_fault = is_folded.then(|| (Side::Right, "is already partitioned on the key by its aggregate".into()));
        let shape = Shape {
            join: Some(JoinShape { shape_fault, is_of_subquery: true, ..JoinShape::new(used.join_type, Vec::new()) }),
            ..Shape::new(OperatorKind::Join, self.labels(subquery.root), Vec::new(), conf.shuffle_partitions())
        };
        let rows = [plans[Side::Left].rows(outer), plans[Side::Right].rows(inner)];
        let operator = self.join(Operator::new(subquery.root, title, shape, Vec::new()), equalities, &rows, engine)?;
        let is_condition = used.is_condition;
        Ok(Some(Operator { subquery: Some(SubqueryJoin { is_condition, inner, outer, plans, is_folded }), ..operator }))
    }

    /// The highest node at or below `node` whose rows, before its filters, do not depend on an outer query.
    fn correlated_node(&self, mut node: NodeId) -> Option<NodeId> {
        let plan = &self.measured.plan;
        while self.correlation.is_correlated_below_filters(plan, node) {
            let input = plan[node].operation.inputs().into_iter().exactly_one().ok()?;
            node = Some(input).filter(|input| self.correlation.is_correlated(*input))?;
        }
        Some(node)
    }

    /// The equalities that `IN` implies, leaving out any value that the subquery computes only after its correlation.
    pub(crate) fn sought(&self, expression: &Expr, subquery: &Subquery, inner: NodeId) -> Vec<Equality> {
        let (plan, value) = (&self.measured.plan, &expression.operands[0]);
        let values = if subquery.columns.len() > 1 { &value.operands[..] } else { std::slice::from_ref(value) };
        let at_inner = |column| match &plan[subquery.root].operation {
            _ if inner == subquery.root => Some(plan.read(column)),
            Operation::Project { columns, .. } => {
                let value = &columns.iter().find(|computed| computed.column == column)?.value;
                let is_there =
                    |read: ColumnId| plan[read].node <= inner && !self.correlation.is_outer(plan, inner, read);
                value.columns().all(is_there).then(|| value.clone())
            }
            _ => None,
        };
        let pair = |(value, column): (&Expr, &_)| {
            Some(Equality { sides: [value.clone(), at_inner(*column)?], null_safe: false })
        };
        values.iter().zip(&subquery.columns).filter_map(pair).collect()
    }
}

impl SubqueryJoin {
    pub(super) fn inputs<'a>(&'a self, keys: &'a [Vec<Expr>]) -> Vec<Input<'a>> {
        let input = |side: Side| {
            let (rows, key): (Reading, _) =
                (self.plans[side].rows([self.outer, self.inner][side]), &keys[side as usize]);
            let kept = rows.of.demands[&rows.node].iter().copied().filter(|_| side == Side::Left);
            let shuffled = key.iter().flat_map(Expr::columns).chain(kept).unique().collect();
            Input {
                rows,
                key,
                shuffled,
                order: Vec::new(),
                copies: &[],
                is_folded: self.is_folded && side == Side::Right,
            }
        };
        Side::BOTH.map(input).into()
    }
}
