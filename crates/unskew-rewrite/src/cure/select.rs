//! Builds the cures of a `SELECT`'s aggregates and windows: steps that compute them in a subquery ahead of the
//! `SELECT`.
//!
//! The `SELECT` then only picks up their results. It keeps its `GROUP BY`, over what is now one row for each group, so
//! that its `HAVING` and its `ORDER BY` go on meaning what they did.

use itertools::Itertools;
use unskew_model::{Column, DataType, Side};
use unskew_remedy::operator::{self, Call, Operator as Description, Relation};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::remedies::window::ranges;
use unskew_remedy::remedies::{aggregate, window};
use unskew_remedy::{Decline, Rewrite, Skew};
use unskew_sql::block::{Block, Obstacle};
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::plan::{Aggregate, Computed, FrameBound, Operation, SortKey, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Unsupported};

use super::handover::{ReusedRanges, may_be_nondeterministic};
use super::hashed::FEW_COLUMNS;
use super::{Cure, CureInput, Curing, Form, Pipeline};
use crate::engine::typed;
use crate::{Result, edit};

/// The most digits of a decimal that is summed in ranges. Spark's sum has ten more digits than its values, and at most
/// 38.
const MAX_SUMMED_DIGITS: u8 = 28;

fn adds_up(call: &Expr) -> bool {
    call.as_call().is_some_and(|call| matches!(&*call.name, "sum" | "avg" | "mean"))
}

impl<'a> Curing<'a> {
    fn select_block(&self) -> &'a Block {
        self.block().expect("an aggregate or a window is in a SELECT")
    }

    /// The last cure of an aggregate or a window in the operator's own `SELECT`.
    pub(super) fn earlier_in_select(&self) -> Option<&'a Cure> {
        self.earlier_in_block().rfind(|cure| matches!(cure.form, Form::Select(..)))
    }

    fn label(&self) -> String {
        self.operator.shape.label(Side::Left)
    }

    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Cure> {
        // A generator or a UDF in the select list is no obstacle, as it runs after the aggregate wherever that is
        // computed.
        if let Some(obstacle @ (Obstacle::Unclear(_) | Obstacle::StructStar)) = &self.select_block().obstacle {
            return Err(Decline::from(obstacle.clone()).into());
        }
        if aggregate.sets.is_some() {
            return Err(Decline::NoTwoPhases("ROLLUP, CUBE or GROUPING SETS".into()).into());
        }
        let (rows, mut pipeline) = self.rows_with_keys(aggregate)?;
        let values = aggregate.calls.iter().flat_map(|call| &call.value.operands).cloned().collect_vec();
        let nondeterminism = self.nondeterminism(aggregate.input, &self.operator.keys[0], &values)?;
        let input = self.relation(Side::Left, aggregate.input, &pipeline.result, &pipeline.columns)?;
        let input = Relation { nondeterminism, ..input };
        let key = |(key, typed): (&Computed, &Expr)| Column::new(self.naming.flat(key.column), typed.data_type.clone());
        let keys = aggregate.keys.iter().zip(&self.operator.keys[0]).map(key).collect();
        let calls =
            aggregate.calls.iter().map(|call| self.call(aggregate.input, &call.value, call.column)).try_collect()?;
        let mut description = operator::Aggregate { input, keys, calls, distinct_share: None };
        aggregate::check(&description)?;
        // The first phase shuffles rows by these values, so a retried task must compute the same values.
        let folded =
            aggregate.calls.iter().filter_map(|call| aggregate::folded_value(&call.value)).cloned().collect_vec();
        if !self.all_repeat(aggregate.input, &folded)? {
            let cause = description.input.nondeterminism.unwrap_or(Nondeterminism::FloatSum);
            return Err(Decline::Unrepeatable(cause).into());
        }
        description.distinct_share = self.distinct_share(aggregate)?;
        let rewrite = self.recipe(&Description::Aggregate(description))?;
        pipeline.columns = aggregate.keys.iter().chain(&aggregate.calls).map(|computed| computed.column).collect();
        Ok(self.finish(rows, pipeline, rewrite))
    }

    pub(super) fn window(&mut self, window: &Window) -> Result<Cure> {
        let block = self.select_block();
        if let Some(obstacle) = &block.obstacle {
            return Err(Decline::from(obstacle.clone()).into());
        }
        let (mut rows, mut pipeline) = self.window_input(window, self.earlier_in_select())?;
        let outputs = window.calls.iter().map(|call| call.column).collect_vec();
        self.name_columns(&outputs, "window");
        let ReusedRanges { cut, ready, handover } = self.shared_with_earlier(window).unwrap_or_default();
        let top = self.analysis.top(self.operator.node, window);
        let is_hashed = window.order_by.is_empty() || top.is_some();
        let (input, is_untied) = self.window_relation(window.input, &pipeline, is_hashed)?;
        let at_hand = [&pipeline.columns[..], &outputs].concat();
        let later = if ready.is_empty() { self.later_calls(window, &at_hand, is_untied)? } else { Vec::new() };
        let (later_columns, later_calls): (Vec<ColumnId>, _) = later.into_iter().unzip();

        let order = window.order_by.iter().map(|key| key.value.clone()).collect();
        let order = typed(self.engine, &self.analysis.measured.rows(window.input), order)?;
        let sort_key = |(value, key): (&Expr, &SortKey)| {
            Ok::<_, crate::Error>(SortKey { value: self.copied(value)?, direction: key.direction })
        };
        let call = |window_call: &unskew_sql::plan::WindowCall| {
            self.call(window.input, &window_call.call, window_call.column)
                .map(|call| Call { frame: window_call.frame.clone(), ..call })
        };
        let mut description = operator::Window {
            input,
            partition_by: self.operator.keys[0].iter().map(|key| self.copied(key)).try_collect()?,
            order_by: order.iter().zip(&window.order_by).map(sort_key).try_collect()?,
            calls: window.calls.iter().map(call).try_collect()?,
            order_sample: Vec::new(),
            cut,
            top,
            later_calls,
            ready,
            is_cheap: false,
            keeps_order: false,
            unrepeatable: self.unrepeatable(window, &order)?,
            // The cure's shuffles are Spark's own, whose checksums ask for the same rows from a retried task.
            breaks_all_ties: true,
            is_untied,
        };
        if window::check(&mut description, self.sizing)?.sample {
            description.order_sample =
                self.order_sample(window.input, &order[..ranges::usable(&description.order_by).len()])?;
        }
        if description.cut.is_some() {
            rows.handover = handover.or(rows.handover);
        }
        let names = description.later_calls.iter().map(|call| call.output.clone());
        pipeline.later_results = later_columns.into_iter().zip(names).collect();
        self.guard_sums(&mut description)?;
        let rewrite = self.recipe(&Description::Window(Box::new(description)))?;
        pipeline.columns.extend(outputs);
        pipeline.untied.extend((is_untied && rewrite.cut.is_some()).then_some(self.operator.node));
        Ok(self.finish(rows, pipeline, rewrite))
    }

    /// Marks the `BIGINT` sums that may overflow within a range, and declines sums of long decimals. Nothing bounds the
    /// values that a rewrite will meet, so the check goes by their types.
    fn guard_sums(&self, window: &mut operator::Window) -> Result<()> {
        let ansi = self.analysis.bound.dialect.coercion.ansi;
        let computed = if window.ready.is_empty() { &mut window.calls[..] } else { &mut [] };
        for sum in computed.iter_mut().chain(&mut window.later_calls).filter(|call| adds_up(&call.call)) {
            let is_bounded =
                sum.frame.as_ref().is_some_and(|frame| ![frame.first, frame.last].contains(&FrameBound::Unbounded));
            match sum.call.arguments().first().map(|value| &value.data_type) {
                _ if is_bounded => {}
                Some(DataType::Decimal(digits, _)) if *digits > MAX_SUMMED_DIGITS => {
                    return Err(Decline::LongDecimals.into());
                }
                Some(DataType::BigInt) => sum.may_overflow = ansi && sum.name() == "sum",
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns a window's input, and whether its stable columns tell apart all the rows that the query can tell apart.
    fn window_relation(&self, node: NodeId, pipeline: &Pipeline, is_hashed: bool) -> Result<(Relation, bool)> {
        let mut input = self.relation(Side::Left, node, &pipeline.result, &pipeline.columns)?;
        let (plan, read) = (self.plan_after_cures(), self.read_by_query());
        let read = pipeline.columns.iter().filter(|column| read.contains(column)).collect_vec();
        let is_named = |stable: &Column, column: &ColumnId| stable.name == self.naming.flat(*column);
        // Columns that the query does not read are dropped, or Spark would read and shuffle them only to break ties.
        input.stable_columns.retain(|stable| is_hashed || read.iter().any(|column| is_named(stable, column)));
        let breaks_ties = |column: &ColumnId| {
            input.stable_columns.iter().any(|stable| is_named(stable, column) && stable.data_type.is_hashable())
        };
        let is_untied = read.iter().all(|column| plan[**column].nondeterminism.is_some() || breaks_ties(column));
        Ok((input, is_untied))
    }

    fn finish(&self, rows: CureInput, mut pipeline: Pipeline, rewrite: Rewrite) -> Cure {
        let readings = vec![rewrite.recipe.readings(&pipeline.result)];
        pipeline.apply(&rewrite);
        Cure { node: self.operator.node, rewrite, form: Form::Select(rows, pipeline), readings }
    }

    fn call(&self, input: NodeId, call: &Expr, output: ColumnId) -> Result<Call> {
        let mut call = call.clone();
        call.operands = typed(self.engine, &self.analysis.measured.rows(input), call.operands)?;
        Ok(Call {
            call: self.copied(&call)?,
            frame: None,
            output: self.naming.flat(output).into(),
            may_overflow: false,
        })
    }

    /// The rows that enter an aggregate, with a column for each of its keys.
    fn rows_with_keys(&mut self, aggregate: &Aggregate) -> Result<(CureInput, Pipeline)> {
        let all = || aggregate.keys.iter().chain(&aggregate.calls);
        if let Some(call) = aggregate.keys.iter().find(|key| key.value.is_volatile()) {
            return Err(Unsupported::construct(format!("grouping by {}", call.value)).into());
        }
        let columns = all().flat_map(|computed| computed.value.columns()).collect();
        let (rows, mut pipeline) = self.select_rows(aggregate.input, columns)?;
        self.name_columns(&all().map(|computed| computed.column).collect_vec(), "group");
        let computed = aggregate.keys.iter().filter(|key| !key.passes_through()).collect_vec();
        if !computed.is_empty() {
            let items: Vec<Item> = computed.iter().map(|key| self.item(key)).try_collect()?;
            let select = Select::from(&pipeline.result).adding(items);
            pipeline.push(self.naming.taken.fresh(&format!("{}_keyed", self.label())), select);
            pipeline.columns.extend(computed.iter().map(|key| key.column));
        }
        Ok((rows, pipeline))
    }

    fn item(&self, computed: &Computed) -> Result<Item> {
        Ok(Item::named(self.copied(&computed.value)?, self.naming.flat(computed.column)))
    }

    /// The rows of the `SELECT`'s `FROM` and `WHERE`, and the steps that test what the rewrite assumes of those rows.
    fn select_rows(&mut self, node: NodeId, mut columns: Vec<ColumnId>) -> Result<(CureInput, Pipeline)> {
        if columns.is_empty() {
            columns.extend(self.select_block().rows.visible.first());
        }
        let (mut rows, plan) = (self.rows(&self.label(), node, columns), self.plan());
        let mut pipeline = Pipeline::new(&rows.name, rows.columns.clone());
        let in_select = plan
            .ids()
            .filter(|id| self.analysis.block(*id).is_some_and(|block| std::ptr::eq(block, self.select_block())));
        let of_operator = |id: NodeId| match &plan[id].operation {
            Operation::Window(window) => {
                let sums = window.calls.iter().map(|call| &call.call).filter(|call| adds_up(call));
                window.order_by.iter().map(|key| &key.value).chain(sums).cloned().collect()
            }
            _ => Vec::new(),
        };
        let typed = in_select.flat_map(of_operator).collect_vec();
        self.with_definitions_tested(&mut rows, self.select_block().rows.span, &typed, &mut pipeline)?;
        self.guard(&mut pipeline);
        Ok((rows, pipeline))
    }

    fn window_input(&mut self, window: &Window, earlier: Option<&Cure>) -> Result<(CureInput, Pipeline)> {
        let (block, plan) = (self.select_block(), self.plan());
        let grouped = block.aggregate.map(|node| (node, &plan[node].operation));
        let (rows, mut pipeline) = match (earlier, grouped) {
            (Some(Cure { form: Form::Select(rows, pipeline), node, .. }), _) if Some(*node) != block.aggregate => {
                return Ok((rows.clone(), pipeline.clone()));
            }
            (_, Some((_, Operation::Aggregate(aggregate))))
                if aggregate.keys.is_empty() || aggregate.sets.is_some() =>
            {
                return Err(Decline::Position("over an aggregate that has no plain keys").into());
            }
            (Some(Cure { form: Form::Select(rows, pipeline), .. }), _) => (rows.clone(), pipeline.clone()),
            (_, Some((_, Operation::Aggregate(aggregate)))) => self.plainly_grouped(aggregate)?,
            _ => {
                let mut columns = edit::columns_read_outside(block, block.rows.span).into_iter().collect_vec();
                if window.order_by.is_empty() || self.analysis.top(self.operator.node, window).is_some() {
                    columns.extend(self.columns_to_hash(
                        Side::Left,
                        &block.sources,
                        &columns,
                        &window.partition_by,
                        FEW_COLUMNS,
                    ));
                }
                self.select_rows(window.input, columns)?
            }
        };
        if let Some(having) = block.aggregate.map(|node| self.having(node, window)).transpose()?.flatten() {
            let select = Select::from(&pipeline.result).filter(having);
            pipeline.push(self.naming.taken.fresh("kept_groups"), select);
        }
        Ok((rows, pipeline))
    }

    fn having(&self, aggregate: NodeId, window: &Window) -> Result<Option<Expr>> {
        let plan = self.plan();
        let below = std::iter::successors(Some(window.input), |node| plan[*node].operation.inputs().first().copied());
        let filters =
            below.take_while(|node| *node >= aggregate).flat_map(|node| &plan[node].filters).cloned().collect_vec();
        if let Some(filter) = filters.iter().find(|filter| may_be_nondeterministic(filter)) {
            return Err(Unsupported::construct(format!("HAVING {filter} ahead of a window")).into());
        }
        (!filters.is_empty()).then(|| self.copied(&Expr::all(filters))).transpose()
    }

    fn plainly_grouped(&mut self, aggregate: &Aggregate) -> Result<(CureInput, Pipeline)> {
        let (rows, mut pipeline) = self.rows_with_keys(aggregate)?;
        let keys = aggregate.keys.iter().map(|key| self.naming.flat(key.column).to_owned()).collect_vec();
        let calls: Vec<Item> = aggregate.calls.iter().map(|call| self.item(call)).try_collect()?;
        let select = Select::from(&pipeline.result).group_by(keys).items(calls);
        pipeline.push(self.naming.taken.fresh(&format!("{}_grouped", self.label())), select);
        pipeline.columns = aggregate.keys.iter().chain(&aggregate.calls).map(|computed| computed.column).collect();
        Ok((rows, pipeline))
    }

    /// The share of the hot keys' rows that is left once duplicate values are folded. `None` where the keys were not
    /// counted, and where the user insists on this remedy.
    fn distinct_share(&self, aggregate: &Aggregate) -> Result<Option<f64>> {
        if self.sizing.skew().is_none() || self.sizing.case.choice.remedy.is_some() {
            return Ok(None);
        }
        let mut share: f64 = 0.0;
        for value in aggregate.calls.iter().filter_map(|call| aggregate::folded_value(&call.value)).unique() {
            let items = self.operator.keys[0].iter().chain([value]).cloned().collect_vec();
            let repeats = self.engine.repeats(&self.hot_rows(Side::Left, aggregate.input), &items)?;
            share = share.max(repeats.distinct_rows as f64 / repeats.rows.max(1) as f64);
        }
        Ok(Some(share))
    }

    fn order_sample(&self, node: NodeId, order: &[Expr]) -> Result<Vec<unskew_model::KeyValues>> {
        if order.is_empty() {
            return Ok(Vec::new());
        }
        let counts: Option<u64> = self.sizing.hot.iter().map(|key| Some(key.counted.as_ref()?.rows[Side::Left])).sum();
        let unscaled = |(rows, skew): (u64, &Skew)| (rows as f64 / skew.scale.max(1.0)) as u64;
        let rows = counts.filter(|rows| *rows > 0).zip(self.sizing.skew()).map(unscaled);
        self.engine.sort_keys(&self.hot_rows(Side::Left, node), order, rows, ranges::SAMPLE_ROWS)
    }
}
