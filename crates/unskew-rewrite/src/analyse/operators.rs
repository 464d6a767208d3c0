//! Describes a node of the plan as an operator.

use itertools::Itertools;
use unskew_model::conf::{BYPASS_PARTIAL_AGGREGATION, WINDOW_GROUP_LIMIT};
use unskew_model::{OperatorKind, Side, Sides, SparkConf, SparkVersion};
use unskew_remedy::operator::{JoinKey, Top};
use unskew_remedy::remedies::aggregate::payload;
use unskew_remedy::{Decline, Harmless, JoinHint, JoinShape, Shape, Statistics};
use unskew_sql::block::{AskedBy, Block, JoinSite, Site, Source};
use unskew_sql::expr::Comparison;
use unskew_sql::functions::Payload;
use unskew_sql::plan::{Aggregate, Join, Operation, Window};
use unskew_sql::{Expr, NodeId, Op, Unsupported};

use super::{Analysis, Operator};
use crate::engine::typed;
use crate::{Engine, Result};

/// A label names no more tables than this.
const MAX_LABELS: usize = 4;

fn label(sources: &[Source], separator: &str) -> String {
    match sources {
        [first, .., last] if sources.len() > MAX_LABELS => {
            [&*first.label, &format!("{} more", sources.len() - 2), &last.label].join(separator)
        }
        _ => sources.iter().map(|source| &source.label).join(separator),
    }
}

impl Analysis {
    fn labels(&self, node: NodeId) -> Vec<String> {
        match (&self.bound.sites[&node], self.block(node)) {
            (Site::Join(site), Some(block)) => {
                site.sides.iter().map(|side| label(block.sources_in(side.span), " + ")).collect()
            }
            (_, Some(block)) => vec![label(&block.sources, ", ")],
            (_, None) => vec!["result".into()],
        }
    }

    /// `None` for a node that shuffles by no key of the user's.
    pub(super) fn title(&self, node: NodeId) -> Option<String> {
        self.bound.sites.get(&node)?;
        let labels = self.labels(node);
        Some(match &self.measured.plan[node].operation {
            _ if labels[0].is_empty() => return None,
            Operation::Join(join) => format!("{} join of {} and {}", join.join_type, labels[0], labels[1]),
            Operation::Aggregate(_) => format!("aggregate over {}", labels[0]),
            Operation::Window(_) => format!("window over {}", labels[0]),
            _ => "repartition of the result".into(),
        })
    }

    /// `None` where Spark has nothing to shuffle.
    pub(super) fn operator(
        &self,
        node: NodeId,
        title: &str,
        conf: &SparkConf,
        engine: &dyn Engine,
    ) -> Result<Option<Operator>> {
        if self.is_correlated(node) {
            return Err(Decline::Position("inside a correlated subquery").into());
        }
        let mut shape = Shape::new(OperatorKind::Join, self.labels(node), Vec::new(), conf.shuffle_partitions());
        let (input, key) = match (&self.measured.plan[node].operation, &self.bound.sites[&node]) {
            (Operation::Join(join), Site::Join(site)) => {
                return self.join(node, join, site, title, shape, engine).map(Some);
            }
            (Operation::Aggregate(aggregate), _) => {
                (shape.kind, shape.harmless) = (OperatorKind::Aggregate, self.partial_aggregate(node, aggregate, conf));
                if aggregate.sets.is_some() {
                    return Err(Unsupported::construct("the keys of ROLLUP, CUBE or GROUPING SETS").into());
                }
                if aggregate.keys.is_empty() && shape.harmless.is_some() {
                    return Ok(None);
                }
                (aggregate.input, aggregate.keys.iter().map(|key| key.value.clone()).collect())
            }
            (Operation::Window(window), _) if window.calls.iter().any(|call| self.is_read(node, call.column)) => {
                (shape.kind, shape.harmless) = (OperatorKind::Window, self.group_limit(node, window, conf));
                (window.input, window.partition_by.clone())
            }
            (Operation::Repartition { input, keys, partitions }, Site::Repartition(site)) => {
                (shape.kind, shape.partitions) = (OperatorKind::Repartition, partitions.unwrap_or(shape.partitions));
                shape.harmless = matches!(site.asked_by, AskedBy::Write).then_some(Harmless::NoShuffle);
                (*input, keys.clone())
            }
            _ => return Ok(None),
        };
        let key = typed(engine, &self.measured.rows(input), key)?;
        Ok(Some(Operator::new(node, title, shape, vec![key])))
    }

    fn is_correlated(&self, node: NodeId) -> bool {
        match &self.bound.sites[&node] {
            Site::Repartition(site) => {
                let inside =
                    self.bound.blocks.iter().filter(|block| block.keyword.end > 0 && site.body.contains(block.keyword));
                inside.min_by_key(|block| block.keyword).is_some_and(|block| block.is_correlated)
            }
            _ => self.block(node).is_some_and(|block| block.is_correlated),
        }
    }

    fn is_read(&self, node: NodeId, column: unskew_sql::ColumnId) -> bool {
        let filters = &self.measured.plan[node].filters;
        self.measured.demands[&node].contains(&column) || filters.iter().flat_map(Expr::columns).contains(&column)
    }

    fn join(
        &self,
        node: NodeId,
        join: &Join,
        site: &JoinSite,
        title: &str,
        mut shape: Shape,
        engine: &dyn Engine,
    ) -> Result<Operator> {
        let plan = &self.measured.plan;
        let equality = |condition: &Expr| {
            let ([a, b], null_safe) = condition.as_equality()?;
            match (plan.only_side(join, a)?, plan.only_side(join, b)?) {
                (Side::Left, Side::Right) => Some(((a.clone(), b.clone()), null_safe)),
                (Side::Right, Side::Left) => Some(((b.clone(), a.clone()), null_safe)),
                _ => None,
            }
        };
        let ((left, right), null_safe): ((Vec<Expr>, Vec<Expr>), Vec<bool>) =
            join.conditions.iter().filter_map(equality).unzip();
        if null_safe.is_empty() {
            return Err(Decline::NoEquality.into());
        }
        let left = typed(engine, &self.measured.rows(join.inputs[Side::Left]), left)?;
        let right = typed(engine, &self.measured.rows(join.inputs[Side::Right]), right)?;
        let equalities: Vec<Sides<Expr>> = left.into_iter().zip(right).map(Into::into).collect();
        let cast = |(sides, null_safe): (&Sides<Expr>, &bool)| {
            JoinKey::new(sides.clone(), *null_safe, self.bound.dialect.coercion)
        };
        let keys: Vec<JoinKey> = equalities.iter().zip(&null_safe).map(cast).try_collect()?;

        let block = &self.bound.blocks[site.block];
        let hints = site.sides.each_ref().map(|side| join_hint(block, block.sources_in(side.span)));
        shape.join = Some(JoinShape { hints, ..JoinShape::new(join.join_type, null_safe) });
        let keys = Side::BOTH.map(|side| keys.iter().map(|key| key.sides[side].clone()).collect());
        Ok(Operator { equalities, ..Operator::new(node, title, shape, keys.into()) })
    }

    fn partial_aggregate(&self, node: NodeId, aggregate: &Aggregate, conf: &SparkConf) -> Option<Harmless> {
        let mut calls = aggregate.calls.iter().filter(|call| self.is_read(node, call.column));
        let is_partial =
            calls.all(|call| payload(&call.value) == Payload::Partial) && !conf.flag(BYPASS_PARTIAL_AGGREGATION);
        is_partial.then_some(Harmless::PartialAggregate)
    }

    /// A filter such as `rank <= 10` on a window that only ranks.
    pub(crate) fn top(&self, node: NodeId, window: &Window) -> Option<Top> {
        let limit = |filter: &Expr| {
            let (rank, limit, less) = match (&filter.op, &filter.operands[..]) {
                (Op::Compare(Comparison::Equal | Comparison::LessOrEqual), [rank, limit])
                | (Op::Compare(Comparison::GreaterOrEqual), [limit, rank])
                | (Op::Between { negated: false }, [rank, _, limit]) => (rank, limit, 0),
                (Op::Compare(Comparison::Less), [rank, limit]) | (Op::Compare(Comparison::Greater), [limit, rank]) => {
                    (rank, limit, 1)
                }
                _ => return None,
            };
            let call = window.calls.iter().position(|call| rank.as_column() == Some(call.column))?;
            Some(Top { call, rows: limit.as_integer()?.saturating_sub(less).max(0) as u64 })
        };
        let mut names = window.calls.iter().filter_map(|own| own.call.as_call()).map(|call| &*call.name);
        let all_rank = names.all(|name| matches!(name, "row_number" | "rank" | "dense_rank"));
        self.measured.plan[node].filters.iter().filter(|_| all_rank).filter_map(limit).min_by_key(|top| top.rows)
    }

    /// Up to a limit, Spark trims each map task's rows before the shuffle.
    fn group_limit(&self, node: NodeId, window: &Window, conf: &SparkConf) -> Option<Harmless> {
        let is_trimmed = |top: &Top| top.rows as f64 <= conf.factor(WINDOW_GROUP_LIMIT);
        let top = self.top(node, window).filter(|_| conf.version >= SparkVersion(3, 5));
        top.filter(is_trimmed).map(|_| Harmless::GroupLimit)
    }
}

impl Operator {
    fn new(node: NodeId, title: &str, shape: Shape, keys: Vec<Vec<Expr>>) -> Self {
        let shape = Shape { key_types: keys[0].iter().map(|key| key.data_type.clone()).collect(), ..shape };
        Self { node, title: title.into(), shape, keys, equalities: Vec::new(), statistics: Statistics::UNKNOWN }
    }
}

fn join_hint(block: &Block, side: &[Source]) -> Option<JoinHint> {
    let [source] = side else { return None };
    let hint = block
        .hints
        .iter()
        .find(|hint| hint.picks_join() && hint.arguments.iter().any(|argument| argument.names(source)))?;
    Some(match &*hint.name {
        _ if hint.broadcasts() => JoinHint::Broadcast,
        "SHUFFLE_HASH" => JoinHint::ShuffleHash,
        _ => JoinHint::Other,
    })
}
