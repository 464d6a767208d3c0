//! Finds a statement's shuffles in the order that they run, and has their keys counted.

mod grouping;
mod join_order;
mod lineage;
mod neighbours;
mod operators;
mod partitioning;
pub(crate) mod subqueries;

use std::collections::HashSet;
use std::fmt;

use itertools::Itertools;
use unskew_model::{OperatorKind, Remark, Side, Sides, SparkConf};
use unskew_remedy::remedies::window::mirror_advice;
use unskew_remedy::{Cluster, Decline, Shape, Statistics};
use unskew_sql::block::{Block, Site};
use unskew_sql::correlation::Correlation;
use unskew_sql::demand::Columns;
use unskew_sql::plan::{Operation, Window, WindowCall};
use unskew_sql::pushdown::pushed_down;
use unskew_sql::{Bound, ColumnId, Dialect, Expr, NodeId, Op, Statement, quote};

use self::subqueries::SubqueryJoin;
use crate::{Engine, Input, Measured, Result, or_declined};

#[derive(Debug, Clone)]
pub struct Analysis {
    pub statement: Statement,
    pub bound: Bound,
    pub measured: Measured,
    pub(crate) correlation: Correlation,
    pub operators: Vec<Operator>,
    pub skipped: Vec<Skipped>,
    /// Whether a sort stays among the operators even when it is not skewed.
    pub keeps_sorts: bool,
}

#[derive(Debug, Clone)]
pub struct Operator {
    pub node: NodeId,
    /// The operator's name in reports, such as `left outer join of orders and cities`.
    pub title: String,
    pub shape: Shape,
    /// Each input's shuffle key, after Spark's implicit casts.
    pub keys: Vec<Vec<Expr>>,
    /// For a join, the two sides of each equality before Spark's implicit casts.
    pub equalities: Vec<Sides<Expr>>,
    pub statistics: Statistics,
    /// Further keys under which Spark also shuffles each row, as it does for `ROLLUP`.
    pub(crate) copies: Vec<Vec<Expr>>,
    pub(crate) subquery: Option<SubqueryJoin>,
    /// The window or aggregate that runs in this join's tasks, as it has the same key.
    pub follower: Option<NodeId>,
}

/// How much a decision needs an operator's keys counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The decision needs counts. If the keys cannot be counted, the operator is skipped.
    Required,
    /// The user has named the hot keys, and counts only size the remedy.
    Useful,
    None,
}

/// A part of the statement that was not analysed.
#[derive(Debug, Clone, PartialEq)]
pub struct Skipped {
    pub subject: String,
    pub reason: Decline,
}

impl Skipped {
    pub fn query(reason: Decline) -> Self {
        Self { subject: "the query".into(), reason }
    }

    pub fn remark(&self) -> Remark {
        self.reason.remark().within(|reason| format!("{} was not analysed: {reason}", self.subject))
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remark().fmt(f)
    }
}

impl Analysis {
    /// Parses a statement and finds its operators, without reading any data. Declines a text that we cannot parse as
    /// Spark would.
    pub fn of(text: &str, dialect: Dialect, conf: &SparkConf, engine: &dyn Engine) -> Result<Self> {
        let (statement, bound) = join_order::bind_in_sparks_order(text, dialect, engine)?;
        let plan = pushed_down(&bound.plan);
        let roots = match &bound.output {
            Ok(output) => vec![(output.node, output.columns.iter().copied().collect())],
            Err(_) => plan.ids().map(|node| (node, plan.made_by(node))).collect(),
        };
        let (mut demands, correlation) = (plan.demands(roots, |_| false), Correlation::of(&bound.plan));
        for (node, columns) in &mut demands {
            columns.retain(|column| !correlation.is_outer(&plan, *node, *column));
        }
        let (measured, operators, skipped) = (Measured { plan, demands, altered: None }, Vec::new(), Vec::new());
        let mut analysis = Self { statement, bound, measured, correlation, operators, skipped, keeps_sorts: false };
        let mut subqueries = analysis.subquery_uses();
        if let Err(reason) = analysis.bound.output.clone() {
            analysis.skipped.push(Skipped { subject: "a part of the query".into(), reason: reason.into() });
        }
        for node in analysis.measured.demands.keys().copied().collect_vec() {
            if let Operation::Unmodelled { inputs, reason } = &analysis.measured.plan[node].operation
                && inputs.len() > 1
            {
                analysis.skipped.push(Skipped { subject: "a join".into(), reason: reason.clone().into() });
            }
            let Some(title) = analysis.title(node) else { continue };
            let operator = match subqueries.remove(&node) {
                Some(used) => analysis.subquery_join(used, &title, conf, engine),
                None => analysis.operator(node, &title, conf, engine),
            };
            match or_declined(operator)? {
                Ok(operator) => analysis.operators.extend(operator),
                Err(reason) => analysis.skipped.push(Skipped { subject: format!("the {title}"), reason }),
            }
        }
        Ok(analysis)
    }

    pub fn count(&mut self, engine: &dyn Engine, cluster: &Cluster, need: impl Fn(&Operator) -> Need) -> Result<()> {
        let lineages = lineage::of_nodes(&self.bound.plan);
        for mut operator in std::mem::take(&mut self.operators) {
            operator.shape.lineage = self.seen_lineage(&operator, &lineages);
            let (need, is_sort) = (need(&operator), operator.shape.kind == OperatorKind::Sort);
            if is_sort && self.yields_too_many_rows() {
                continue;
            }
            let statistics = match (need, self.counted_alike(&operator)) {
                (Need::None, _) => planned_sizes(&self.inputs(&operator), engine),
                (_, Some(earlier)) => Ok(earlier.statistics.clone()),
                _ => engine.count(&operator.shape, &self.inputs(&operator)).map(Statistics::Counted),
            };
            match or_declined(statistics)? {
                Ok(statistics) => operator.statistics = statistics,
                Err(_) if need == Need::Useful || (is_sort && !self.keeps_sorts) => {}
                Err(reason) => {
                    self.skipped.push(Skipped { subject: format!("the {}", operator.title), reason });
                    continue;
                }
            }
            // Most queries end in a sort, which is worth reporting only if it stalls.
            if is_sort && !operator.statistics.sort_into_ranges() && !self.keeps_sorts {
                continue;
            }
            operator.shape.lineage = self.lineage(&operator, engine)?;
            self.operators.push(operator);
        }
        partitioning::trace(&self.measured.plan, &mut self.operators, &cluster.conf);
        neighbours::compare(&mut self.operators, cluster);
        Ok(())
    }

    /// Advice on what the user could write differently, which holds whatever the keys are.
    pub fn advice(&self) -> Vec<String> {
        let of_node = |node: &NodeId| match &self.measured.plan[*node].operation {
            Operation::Window(window) => &window.calls[..],
            _ => &[],
        };
        let mirrored =
            |window_call: &WindowCall| mirror_advice(&window_call.call.as_call()?.name, window_call.frame.as_ref()?);
        self.measured.demands.keys().flat_map(of_node).filter_map(mirrored).unique().collect()
    }

    /// Whether a join yields too many rows to count a sort's keys, which are counted over the query's whole result.
    fn yields_too_many_rows(&self) -> bool {
        const MAX_ROWS: f64 = 1e8;
        let mut counted = self.operators.iter().filter_map(|operator| operator.statistics.skew());
        counted
            .any(|skew| skew.output_rows.iter().map(|rows| *rows as f64).sum::<f64>() / skew.scale.max(1.0) > MAX_ROWS)
    }

    /// An earlier window over the same rows and by the same key, whose counts this window can reuse.
    fn counted_alike(&self, operator: &Operator) -> Option<&Operator> {
        let plan = &self.measured.plan;
        let Operation::Window(window) = &plan[operator.node].operation else { return None };
        let keeps_rows = |node: &NodeId| {
            let adds_columns = matches!(
                plan[*node].operation,
                Operation::Window(_) | Operation::Project { .. } | Operation::Cte { .. }
            );
            adds_columns && plan[*node].filters.is_empty()
        };
        let below = std::iter::successors(Some(window.input), |node| plan[*node].operation.inputs().first().copied());
        let is_alike = |node: &NodeId| matches!(&plan[*node].operation, Operation::Window(lower) if self.have_same_key(lower, window));
        let earlier = below.take_while(keeps_rows).find(is_alike)?;
        self.operators.iter().find(|candidate| candidate.node == earlier && candidate.statistics.skew().is_some())
    }

    pub(crate) fn have_same_key(&self, a: &Window, b: &Window) -> bool {
        let key =
            |window: &Window| window.partition_by.iter().map(|part| self.bound.plan.canonical(part)).collect_vec();
        key(a) == key(b)
    }

    /// The table columns that cannot be referred to by name, as when a DataFrame has two columns of one name.
    pub fn unnamable_columns(&self) -> HashSet<ColumnId> {
        let plan = &self.bound.plan;
        let of_table = |node: NodeId| {
            let Operation::Table { columns, .. } = &plan[node].operation else { return Vec::new() };
            let by_name =
                columns.iter().copied().into_group_map_by(|column| self.bound.dialect.folded(&plan[*column].name));
            let unclear = by_name.into_iter().filter(|(name, columns)| columns.len() > 1 || name.contains("${"));
            unclear.flat_map(|(_, columns)| columns).collect()
        };
        plan.ids().flat_map(of_table).collect()
    }

    pub fn inputs<'a>(&'a self, operator: &'a Operator) -> Vec<Input<'a>> {
        if let Some(subquery) = &operator.subquery {
            return subquery.inputs(&operator.keys);
        }
        let input = |((node, shuffled), key): ((NodeId, Columns), &'a Vec<Expr>)| Input {
            rows: self.measured.rows(node),
            key,
            shuffled: shuffled.into_iter().collect(),
            order: match &self.measured.plan[operator.node].operation {
                Operation::Window(window) => window.order_by.iter().map(|key| key.value.clone()).collect(),
                _ => Vec::new(),
            },
            copies: &operator.copies,
            is_folded: false,
        };
        self.read_of_inputs(operator.node).into_iter().zip(&operator.keys).map(input).collect()
    }

    /// Each input of a node, with those of its columns that the node or a later step reads.
    pub(crate) fn read_of_inputs(&self, node: NodeId) -> Vec<(NodeId, Columns)> {
        let plan = &self.measured.plan;
        let mut inputs = plan.needs(node, &self.measured.demands[&node]).inputs;
        // The node's filter may also read an outer query, whose columns no input has.
        for (_, columns) in &mut inputs {
            columns.retain(|column| !self.correlation.is_outer(plan, node, *column));
        }
        inputs
    }

    /// The `SELECT` that a join, an aggregate, a window or a subquery is in.
    pub(crate) fn block(&self, node: NodeId) -> Option<&Block> {
        match self.bound.sites.get(&node)? {
            Site::Join(site) => Some(&self.bound.blocks[site.block]),
            Site::Select(block) => Some(&self.bound.blocks[*block]),
            Site::Subquery(site) => Some(&self.bound.blocks[site.block]),
            Site::Repartition(_) | Site::Sort(_) => None,
        }
    }

    /// One input's key as text for a report, with table qualifiers and with the casts that Spark adds.
    pub fn key_text(&self, operator: &Operator, side: Side) -> Vec<String> {
        let qualified = |part: &Expr| {
            let source = self.block(operator.node)?.source(part.as_column()?)?;
            Some(format!("{}.{part}", quote::name(source.qualifier.last()?)))
        };
        let print = |key: &Expr| match &key.op {
            Op::Cast { to, is_try: true } if key.span == unskew_sql::Span::default() => {
                key.operands[0].clone().cast(to, false).print_with(&qualified)
            }
            _ => key.print_with(&qualified),
        };
        operator.keys[side as usize].iter().map(print).collect()
    }
}

impl Operator {
    /// Whether one of the operator's inputs has no rows, so that nothing can be said of the operator's keys.
    pub fn lacks_rows(&self) -> bool {
        self.statistics
            .skew()
            .is_some_and(|skew| skew.inputs.iter().take(self.keys.len()).any(|input| input.rows() == 0))
    }

    /// For each part of an input's key, the names of the columns that it reads.
    pub fn key_columns(&self, side: Side) -> Vec<String> {
        fn paths(expression: &Expr) -> Vec<String> {
            let below = expression.operands.iter().flat_map(paths);
            match &expression.op {
                Op::Column(_) => expression.column_name().into_iter().collect(),
                Op::Field(name) => below.map(|parent| format!("{parent}.{name}")).collect(),
                _ => below.collect(),
            }
        }
        let copies = || std::iter::once(&self.keys[side as usize]).chain(&self.copies);
        let name = |at: usize| match copies().flat_map(|key| paths(&key[at])).unique().join(", ") {
            // This part of the key reads no column: it is the id that tells Spark's copies of a row apart.
            none if none.is_empty() && !self.copies.is_empty() => "grouping_id".into(),
            names => names,
        };
        (0..self.keys[side as usize].len()).map(name).collect()
    }
}

/// The planner's sizes of a join's inputs. Other operators get none, as only a join's remedies depend on sizes.
fn planned_sizes(inputs: &[Input], engine: &dyn Engine) -> Result<Statistics> {
    let [left, right] = inputs else { return Ok(Statistics::UNKNOWN) };
    Ok(Statistics::Uncounted { bytes: [engine.planned_bytes(left)?, engine.planned_bytes(right)?] })
}
