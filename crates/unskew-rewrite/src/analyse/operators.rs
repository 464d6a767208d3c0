//! Describes a node of the plan as an [`Operator`]: its kind, its title and the keys that Spark shuffles it by.

use itertools::Itertools;
use unskew_model::conf::{BYPASS_PARTIAL_AGGREGATION, WINDOW_GROUP_LIMIT};
use unskew_model::{OperatorKind, Side, Sides, SparkConf, SparkVersion};
use unskew_remedy::operator::{JoinKey, Top};
use unskew_remedy::remedies::aggregate::payload;
use unskew_remedy::{Decline, Harmless, JoinHint, JoinShape, Shape, Statistics};
use unskew_sql::block::{AskedBy, Block, Site, Source};
use unskew_sql::expr::Comparison;
use unskew_sql::functions::Payload;
use unskew_sql::plan::{Aggregate, Join, Operation, Window};
use unskew_sql::{Expr, NodeId, Op};

use super::grouping::shuffle_keys;
use super::{Analysis, Operator};
use crate::engine::typed;
use crate::{Engine, Reading, Result};

/// The most tables that a label names. A longer list is shortened to its first and last tables and a count.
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
    pub(super) fn labels(&self, node: NodeId) -> Vec<String> {
        match (&self.bound.sites[&node], self.block(node)) {
            (Site::Join(site), Some(block)) => {
                site.sides.iter().map(|side| label(block.sources_in(side.span), " + ")).collect()
            }
            (Site::Subquery(site), Some(block)) => {
                let inner =
                    self.bound.blocks[site.inner.clone()].iter().find(|inner_block| !inner_block.sources.is_empty());
                vec![
                    label(&block.sources, " + "),
                    inner.map_or("a subquery".into(), |inner| label(&inner.sources, " + ")),
                ]
            }
            (_, Some(block)) => vec![label(&block.sources, ", ")],
            (_, None) => vec!["result".into()],
        }
    }

    /// The operator's name in reports. `None` for a node that shuffles by no key of the user's.
    pub(super) fn title(&self, node: NodeId) -> Option<String> {
        let is_subquery = matches!(self.bound.sites.get(&node)?, Site::Subquery(_));
        let labels = self.labels(node);
        Some(match &self.measured.plan[node].operation {
            _ if labels[0].is_empty() => return None,
            _ if is_subquery => format!("join of {} and its subquery on {}", labels[0], labels[1]),
            Operation::Sort { .. } => "sort of the result".into(),
            Operation::Join(join) => format!("{} join of {} and {}", join.join_type, labels[0], labels[1]),
            Operation::Aggregate(_) => format!("aggregate over {}", labels[0]),
            Operation::Window(_) => format!("window over {}", labels[0]),
            _ => "repartition of the result".into(),
        })
    }

    /// Describes a node as an operator. `None` where Spark has nothing to shuffle.
    pub(super) fn operator(
        &self,
        node: NodeId,
        title: &str,
        conf: &SparkConf,
        engine: &dyn Engine,
    ) -> Result<Option<Operator>> {
        let mut shape = Shape::new(OperatorKind::Join, self.labels(node), Vec::new(), conf.shuffle_partitions());
        let mut copies = Vec::new();
        let (input, key) = match (&self.measured.plan[node].operation, &self.bound.sites[&node]) {
            (_, Site::Subquery(_)) => return Ok(None),
            // A cross join shuffles by no key.
            (Operation::Join(join), _) if join.conditions.is_empty() && self.measured.plan[node].filters.is_empty() => {
                return Ok(None);
            }
            (Operation::Join(join), Site::Join(site)) => {
                self.require_uncorrelated(node)?;
                let equalities = join.conditions.iter().filter_map(|term| self.equality(join, term)).collect_vec();
                let block = &self.bound.blocks[site.block];
                let hints = site.sides.each_ref().map(|side| join_hint(block, block.sources_in(side.span)));
                let has_predicate = matches!(&self.bound.plan[node].operation,
                    Operation::Join(written) if equalities.len() < written.conditions.len());
                shape.join = Some(JoinShape { hints, has_predicate, ..JoinShape::new(join.join_type, Vec::new()) });
                let rows = join.inputs.map(|input| self.measured.rows(input));
                return self.join(Operator::new(node, title, shape, Vec::new()), equalities, &rows, engine).map(Some);
            }
            (Operation::Sort { input, keys }, _) => {
                shape.kind = OperatorKind::Sort;
                (*input, keys.iter().map(|key| key.value.clone()).collect())
            }
            (Operation::Aggregate(aggregate), _) => {
                (shape.kind, shape.harmless) = (OperatorKind::Aggregate, self.partial_aggregate(node, aggregate, conf));
                let calls =
                    aggregate.calls.iter().filter(|call| self.is_read(node, call.column)).map(|call| &call.value);
                copies = shuffle_keys(aggregate, &calls.collect_vec(), shape.harmless.is_some(), &self.bound.dialect)?;
                match copies.remove(0) {
                    key if key.is_empty() && shape.harmless.is_some() => return Ok(None),
                    key => (aggregate.input, key),
                }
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
        self.require_uncorrelated(node)?;
        let key = typed(engine, &self.measured.rows(input), key)?;
        Ok(Some(Operator { copies, ..Operator::new(node, title, shape, vec![key]) }))
    }

    fn require_uncorrelated(&self, node: NodeId) -> Result<()> {
        match self.correlation.is_correlated_below_filters(&self.measured.plan, node) {
            true => Err(Decline::Position("computed anew for each row of an outer query").into()),
            false => Ok(()),
        }
    }

    fn is_read(&self, node: NodeId, column: unskew_sql::ColumnId) -> bool {
        let filters = &self.measured.plan[node].filters;
        self.measured.demands[&node].contains(&column) || filters.iter().flat_map(Expr::columns).contains(&column)
    }

    fn equality(&self, join: &Join, term: &Expr) -> Option<Equality> {
        Equality::of(term, |operand| self.measured.plan.only_side(join, operand))
    }

    /// Fills in a join operator's keys from its equalities, with Spark's implicit casts.
    pub(super) fn join(
        &self,
        mut operator: Operator,
        equalities: Vec<Equality>,
        rows: &Sides<Reading>,
        engine: &dyn Engine,
    ) -> Result<Operator> {
        if equalities.is_empty() {
            return Err(Decline::NoEquality.into());
        }
        let of_side = |side: Side| {
            typed(engine, &rows[side], equalities.iter().map(|equality| equality.sides[side].clone()).collect())
        };
        operator.equalities = of_side(Side::Left)?.into_iter().zip(of_side(Side::Right)?).map(Into::into).collect();
        let cast = |(sides, equality): (&Sides<Expr>, &Equality)| {
            JoinKey::new(sides.clone(), equality.null_safe, self.bound.dialect.coercion)
        };
        let keys: Vec<JoinKey> = operator.equalities.iter().zip(&equalities).map(cast).try_collect()?;
        operator.keys = Side::BOTH.map(|side| keys.iter().map(|key| key.sides[side].clone()).collect()).into();
        operator.shape.key_types = keys.iter().map(|key| key.sides[Side::Left].data_type.clone()).collect();
        if let Some(join) = &mut operator.shape.join {
            join.null_safe = keys.iter().map(|key| key.null_safe).collect();
        }
        Ok(operator)
    }

    fn partial_aggregate(&self, node: NodeId, aggregate: &Aggregate, conf: &SparkConf) -> Option<Harmless> {
        let mut calls = aggregate.calls.iter().filter(|call| self.is_read(node, call.column));
        let is_partial =
            calls.all(|call| payload(&call.value) == Payload::Partial) && !conf.flag(BYPASS_PARTIAL_AGGREGATION);
        is_partial.then_some(Harmless::PartialAggregate)
    }

    /// The tightest filter such as `rank <= 10` on a window that has only ranking functions.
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
        let mut names =
            window.calls.iter().filter_map(|window_call| window_call.call.as_call()).map(|call| &*call.name);
        let all_rank = names.all(|name| matches!(name, "row_number" | "rank" | "dense_rank"));
        self.measured.plan[node].filters.iter().filter(|_| all_rank).filter_map(limit).min_by_key(|top| top.rows)
    }

    /// The reason why a window's hot key is harmless, if Spark's `WindowGroupLimit` trims each map task's rows before
    /// the shuffle. Spark does so for ranks up to a configured limit.
    fn group_limit(&self, node: NodeId, window: &Window, conf: &SparkConf) -> Option<Harmless> {
        let is_trimmed = |top: &Top| top.rows as f64 <= conf.factor(WINDOW_GROUP_LIMIT);
        let top = self.top(node, window).filter(|_| conf.version >= SparkVersion(3, 5));
        top.filter(is_trimmed).map(|_| Harmless::GroupLimit)
    }
}

/// One of a join's equalities, before Spark's casts.
pub(crate) struct Equality {
    pub sides: Sides<Expr>,
    pub null_safe: bool,
}

impl Equality {
    pub fn of(term: &Expr, side_of: impl Fn(&Expr) -> Option<Side>) -> Option<Self> {
        let ([a, b], null_safe) = term.as_equality()?;
        match (side_of(a)?, side_of(b)?) {
            (Side::Left, Side::Right) => Some(Self { sides: [a.clone(), b.clone()], null_safe }),
            (Side::Right, Side::Left) => Some(Self { sides: [b.clone(), a.clone()], null_safe }),
            _ => None,
        }
    }
}

impl Operator {
    pub(super) fn new(node: NodeId, title: &str, shape: Shape, keys: Vec<Vec<Expr>>) -> Self {
        let key_types = keys.iter().take(1).flatten().map(|key| key.data_type.clone()).collect();
        Self {
            node,
            title: title.into(),
            shape: Shape { key_types, ..shape },
            keys,
            equalities: Vec::new(),
            statistics: Statistics::UNKNOWN,
            copies: Vec::new(),
            subquery: None,
            follower: None,
        }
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
