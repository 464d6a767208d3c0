//! Builds the cures of a `SELECT`'s aggregates and windows: steps that compute them in a subquery ahead of the
//! `SELECT`.
//!
//! The `SELECT` then only picks up their results. It keeps its `GROUP BY`, over what is now one row for each group, so
//! that its `HAVING` and its `ORDER BY` go on meaning what they did.

use itertools::Itertools;
use unskew_model::{Column, DataType, Side};
use unskew_remedy::operator::{self, Operator as Description, OperatorCall, Relation};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::remedies::window::ranges;
use unskew_remedy::remedies::{aggregate, window};
use unskew_remedy::{Decline, Rewrite, Skew};
use unskew_sql::block::Obstacle;
use unskew_sql::frame::FrameBound;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::{Aggregate, Computed, Operation, SortKey, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Unsupported};

use super::assumptions::add_session_test;
use super::attempt::Attempt;
use super::definitions::with_definitions_tested;
use super::describe::{copied, input_rows, name_columns, relation, write_recipe};
use super::handover::{ReusedRanges, may_be_nondeterministic, shared_with_earlier};
use super::hashed_columns::{FEW_COLUMNS, columns_to_hash};
use super::later_window::later_calls;
use super::retry::RetryAnalysis;
use crate::cure::{Cure, CureInput, Form, Pipeline};
use crate::engine::typed;
use crate::naming::Naming;
use crate::{Result, edit};

/// The most digits of a decimal that is summed in ranges. Spark's sum has ten more digits than its values, and at most
/// 38.
const MAX_SUMMED_DIGITS: u8 = 28;

fn adds_up(call: &Expr) -> bool {
    call.as_call().is_some_and(|call| matches!(&*call.name, "sum" | "avg" | "mean"))
}

pub(super) fn aggregate_cure(attempt: &Attempt, naming: &mut Naming, aggregate: &Aggregate) -> Result<Cure> {
    // A generator or a UDF in the select list is no obstacle, as it runs after the aggregate wherever that is
    // computed.
    if let Some(obstacle @ (Obstacle::Unclear(_) | Obstacle::StructStar)) = &attempt.select_block().obstacle {
        return Err(Decline::from(obstacle.clone()).into());
    }
    if aggregate.sets.is_some() {
        return Err(Decline::NoTwoPhases("ROLLUP, CUBE or GROUPING SETS".into()).into());
    }
    let (rows, mut pipeline) = rows_with_keys(attempt, naming, aggregate)?;
    let values = aggregate.calls.iter().flat_map(|call| &call.value.operands).cloned().collect_vec();
    let nondeterminism =
        RetryAnalysis::of(attempt).nondeterminism(aggregate.input, &attempt.operator.keys[0], &values)?;
    let input = relation(attempt, naming, Side::Left, aggregate.input, &pipeline.result, &pipeline.columns)?;
    let input = Relation { nondeterminism, ..input };
    let key = |(key, typed): (&Computed, &Expr)| Column::new(naming.flat(key.column), typed.data_type.clone());
    let keys = aggregate.keys.iter().zip(&attempt.operator.keys[0]).map(key).collect();
    let calls = aggregate
        .calls
        .iter()
        .map(|call| described_call(attempt, naming, aggregate.input, &call.value, call.column))
        .try_collect()?;
    let mut description = operator::Aggregate { input, keys, calls, distinct_share: None };
    aggregate::check(&description)?;
    // The first phase shuffles rows by these values, so a retried task must compute the same values.
    let folded = aggregate.calls.iter().filter_map(|call| aggregate::folded_value(&call.value)).cloned().collect_vec();
    if !RetryAnalysis::of(attempt).all_repeat(aggregate.input, &folded)? {
        let cause = description.input.nondeterminism.unwrap_or(Nondeterminism::FloatSum);
        return Err(Decline::Unrepeatable(cause).into());
    }
    description.distinct_share = distinct_share(attempt, aggregate)?;
    let rewrite = write_recipe(attempt, naming, &Description::Aggregate(description))?;
    pipeline.columns = aggregate.keys.iter().chain(&aggregate.calls).map(|computed| computed.column).collect();
    Ok(finish(attempt, rows, pipeline, rewrite))
}

pub(super) fn window_cure(attempt: &Attempt, naming: &mut Naming, window: &Window) -> Result<Cure> {
    let block = attempt.select_block();
    if let Some(obstacle) = &block.obstacle {
        return Err(Decline::from(obstacle.clone()).into());
    }
    let (mut rows, mut pipeline) = window_input(attempt, naming, window, attempt.earlier_in_select())?;
    let outputs = window.calls.iter().map(|call| call.column).collect_vec();
    name_columns(attempt, naming, &outputs, "window");
    let ReusedRanges { partitioning, ready, handover } =
        shared_with_earlier(attempt, naming, window).unwrap_or_default();
    let top = attempt.analysis.top(attempt.operator.node, window);
    let is_hashed = window.order_by.is_empty() || top.is_some();
    let (input, is_untied) = window_relation(attempt, naming, window.input, &pipeline, is_hashed)?;
    let at_hand = [&pipeline.columns[..], &outputs].concat();
    let later = if ready.is_empty() { later_calls(attempt, naming, window, &at_hand, is_untied)? } else { Vec::new() };
    let (later_columns, later_calls): (Vec<ColumnId>, _) = later.into_iter().unzip();

    let order = window.order_by.iter().map(|key| key.value.clone()).collect();
    let order = typed(attempt.engine, &attempt.analysis.measured.rows(window.input), order)?;
    let sort_key = |(value, key): (&Expr, &SortKey)| {
        Ok::<_, crate::Error>(SortKey { value: copied(naming, value)?, direction: key.direction })
    };
    let call = |window_call: &unskew_sql::plan::WindowCall| {
        described_call(attempt, naming, window.input, &window_call.call, window_call.column)
            .map(|call| OperatorCall { frame: window_call.frame.clone(), ..call })
    };
    let mut description = operator::Window {
        input,
        partition_by: attempt.operator.keys[0].iter().map(|key| copied(naming, key)).try_collect()?,
        order_by: order.iter().zip(&window.order_by).map(sort_key).try_collect()?,
        calls: window.calls.iter().map(call).try_collect()?,
        order_sample: Vec::new(),
        partitioning,
        top,
        later_calls,
        ready,
        is_cheap: false,
        keeps_order: false,
        unrepeatable: RetryAnalysis::of(attempt).unrepeatable(window, &attempt.operator.keys[0], &order)?,
        // The cure's shuffles are Spark's own, whose checksums ask for the same rows from a retried task.
        breaks_all_ties: true,
        is_untied,
    };
    if window::check(&mut description, attempt.sizing)?.sample {
        description.order_sample =
            order_sample(attempt, window.input, &order[..ranges::usable(&description.order_by).len()])?;
    }
    if description.partitioning.is_some() {
        rows.handover = handover.or(rows.handover);
    }
    let names = description.later_calls.iter().map(|call| call.output.clone());
    pipeline.later_results = later_columns.into_iter().zip(names).collect();
    guard_sums(attempt, &mut description)?;
    let rewrite = write_recipe(attempt, naming, &Description::Window(Box::new(description)))?;
    pipeline.columns.extend(outputs);
    pipeline.untied.extend((is_untied && rewrite.partitioning.is_some()).then_some(attempt.operator.node));
    Ok(finish(attempt, rows, pipeline, rewrite))
}

/// Marks the `BIGINT` sums that may overflow within a range, and declines sums of long decimals. Nothing bounds the
/// values that a rewrite will meet, so the check goes by their types.
fn guard_sums(attempt: &Attempt, window: &mut operator::Window) -> Result<()> {
    let ansi = attempt.analysis.bound.dialect.coercion.ansi;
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
fn window_relation(
    attempt: &Attempt,
    naming: &Naming,
    node: NodeId,
    pipeline: &Pipeline,
    is_hashed: bool,
) -> Result<(Relation, bool)> {
    let mut input = relation(attempt, naming, Side::Left, node, &pipeline.result, &pipeline.columns)?;
    let (plan, read) = (RetryAnalysis::of(attempt).plan_after_cures(), attempt.read_by_query());
    let read = pipeline.columns.iter().filter(|column| read.contains(column)).collect_vec();
    let is_named = |stable: &Column, column: &ColumnId| stable.name == naming.flat(*column);
    // Columns that the query does not read are dropped, or Spark would read and shuffle them only to break ties.
    input.stable_columns.retain(|stable| is_hashed || read.iter().any(|column| is_named(stable, column)));
    let breaks_ties = |column: &ColumnId| {
        input.stable_columns.iter().any(|stable| is_named(stable, column) && stable.data_type.is_hashable())
    };
    let is_untied = read.iter().all(|column| plan[**column].nondeterminism.is_some() || breaks_ties(column));
    Ok((input, is_untied))
}

fn finish(attempt: &Attempt, rows: CureInput, mut pipeline: Pipeline, rewrite: Rewrite) -> Cure {
    let readings = vec![rewrite.recipe.readings(&pipeline.result)];
    pipeline.apply(&rewrite);
    Cure { node: attempt.operator.node, rewrite, form: Form::Select(rows, pipeline), readings }
}

fn described_call(
    attempt: &Attempt,
    naming: &Naming,
    input: NodeId,
    call: &Expr,
    output: ColumnId,
) -> Result<OperatorCall> {
    let mut call = call.clone();
    call.operands = typed(attempt.engine, &attempt.analysis.measured.rows(input), call.operands)?;
    Ok(OperatorCall {
        call: copied(naming, &call)?,
        frame: None,
        output: naming.flat(output).into(),
        may_overflow: false,
    })
}

/// The rows that enter an aggregate, with a column for each of its keys.
fn rows_with_keys(attempt: &Attempt, naming: &mut Naming, aggregate: &Aggregate) -> Result<(CureInput, Pipeline)> {
    let all = || aggregate.keys.iter().chain(&aggregate.calls);
    if let Some(call) = aggregate.keys.iter().find(|key| key.value.is_volatile()) {
        return Err(Unsupported::construct(format!("grouping by {}", call.value)).into());
    }
    let columns = all().flat_map(|computed| computed.value.columns()).collect();
    let (rows, mut pipeline) = select_rows(attempt, naming, aggregate.input, columns)?;
    name_columns(attempt, naming, &all().map(|computed| computed.column).collect_vec(), "group");
    let computed = aggregate.keys.iter().filter(|key| !key.passes_through()).collect_vec();
    if !computed.is_empty() {
        let items: Vec<Item> = computed.iter().map(|key| select_item(naming, key)).try_collect()?;
        let select = Select::from(&pipeline.result).adding(items);
        pipeline.push(naming.taken.fresh(&format!("{}_keyed", attempt.label())), select);
        pipeline.columns.extend(computed.iter().map(|key| key.column));
    }
    Ok((rows, pipeline))
}

fn select_item(naming: &Naming, computed: &Computed) -> Result<Item> {
    Ok(Item::named(copied(naming, &computed.value)?, naming.flat(computed.column)))
}

/// The rows of the `SELECT`'s `FROM` and `WHERE`, and the steps that test what the rewrite assumes of those rows.
fn select_rows(
    attempt: &Attempt,
    naming: &mut Naming,
    node: NodeId,
    mut columns: Vec<ColumnId>,
) -> Result<(CureInput, Pipeline)> {
    if columns.is_empty() {
        columns.extend(attempt.select_block().rows.visible.first());
    }
    let (mut rows, plan) = (input_rows(attempt, naming, &attempt.label(), node, columns), attempt.plan());
    let mut pipeline = Pipeline::new(&rows.name, rows.columns.clone());
    let in_select = plan
        .ids()
        .filter(|id| attempt.analysis.block(*id).is_some_and(|block| std::ptr::eq(block, attempt.select_block())));
    let of_operator = |id: NodeId| match &plan[id].operation {
        Operation::Window(window) => {
            let sums = window.calls.iter().map(|call| &call.call).filter(|call| adds_up(call));
            window.order_by.iter().map(|key| &key.value).chain(sums).cloned().collect()
        }
        _ => Vec::new(),
    };
    let typed = in_select.flat_map(of_operator).collect_vec();
    with_definitions_tested(attempt, naming, &mut rows, attempt.select_block().rows.span, &typed, &mut pipeline)?;
    add_session_test(attempt, naming, &mut pipeline);
    Ok((rows, pipeline))
}

fn window_input(
    attempt: &Attempt,
    naming: &mut Naming,
    window: &Window,
    earlier: Option<&Cure>,
) -> Result<(CureInput, Pipeline)> {
    let (block, plan) = (attempt.select_block(), attempt.plan());
    let grouped = block.aggregate.map(|node| (node, &plan[node].operation));
    let (rows, mut pipeline) = match (earlier, grouped) {
        (Some(Cure { form: Form::Select(rows, pipeline), node, .. }), _) if Some(*node) != block.aggregate => {
            return Ok((rows.clone(), pipeline.clone()));
        }
        (_, Some((_, Operation::Aggregate(aggregate)))) if aggregate.keys.is_empty() || aggregate.sets.is_some() => {
            return Err(Decline::Position("over an aggregate that has no plain keys").into());
        }
        (Some(Cure { form: Form::Select(rows, pipeline), .. }), _) => (rows.clone(), pipeline.clone()),
        (_, Some((_, Operation::Aggregate(aggregate)))) => plainly_grouped(attempt, naming, aggregate)?,
        _ => {
            let mut columns = edit::columns_read_outside(block, block.rows.span).into_iter().collect_vec();
            if window.order_by.is_empty() || attempt.analysis.top(attempt.operator.node, window).is_some() {
                columns.extend(columns_to_hash(
                    attempt,
                    Side::Left,
                    &block.sources,
                    &columns,
                    &window.partition_by,
                    FEW_COLUMNS,
                ));
            }
            select_rows(attempt, naming, window.input, columns)?
        }
    };
    if let Some(having) =
        block.aggregate.map(|node| having_condition(attempt, naming, node, window)).transpose()?.flatten()
    {
        let select = Select::from(&pipeline.result).filter(having);
        pipeline.push(naming.taken.fresh("kept_groups"), select);
    }
    Ok((rows, pipeline))
}

fn having_condition(attempt: &Attempt, naming: &Naming, aggregate: NodeId, window: &Window) -> Result<Option<Expr>> {
    let plan = attempt.plan();
    let below = std::iter::successors(Some(window.input), |node| plan[*node].operation.inputs().first().copied());
    let filters =
        below.take_while(|node| *node >= aggregate).flat_map(|node| &plan[node].filters).cloned().collect_vec();
    if let Some(filter) = filters.iter().find(|filter| may_be_nondeterministic(filter)) {
        return Err(Unsupported::construct(format!("HAVING {filter} ahead of a window")).into());
    }
    (!filters.is_empty()).then(|| copied(naming, &Expr::all(filters))).transpose()
}

fn plainly_grouped(attempt: &Attempt, naming: &mut Naming, aggregate: &Aggregate) -> Result<(CureInput, Pipeline)> {
    let (rows, mut pipeline) = rows_with_keys(attempt, naming, aggregate)?;
    let keys = aggregate.keys.iter().map(|key| naming.flat(key.column).to_owned()).collect_vec();
    let calls: Vec<Item> = aggregate.calls.iter().map(|call| select_item(naming, call)).try_collect()?;
    let select = Select::from(&pipeline.result).group_by(keys).items(calls);
    pipeline.push(naming.taken.fresh(&format!("{}_grouped", attempt.label())), select);
    pipeline.columns = aggregate.keys.iter().chain(&aggregate.calls).map(|computed| computed.column).collect();
    Ok((rows, pipeline))
}

/// The share of the hot keys' rows that is left once duplicate values are folded. `None` where the keys were not
/// counted, and where the user insists on this remedy.
fn distinct_share(attempt: &Attempt, aggregate: &Aggregate) -> Result<Option<f64>> {
    if attempt.sizing.skew().is_none() || attempt.sizing.case.choice.remedy.is_some() {
        return Ok(None);
    }
    let mut share: f64 = 0.0;
    for value in aggregate.calls.iter().filter_map(|call| aggregate::folded_value(&call.value)).unique() {
        let items = attempt.operator.keys[0].iter().chain([value]).cloned().collect_vec();
        let repeats = attempt.engine.repeats(&attempt.hot_rows(Side::Left, aggregate.input), &items)?;
        share = share.max(repeats.distinct_rows as f64 / repeats.rows.max(1) as f64);
    }
    Ok(Some(share))
}

fn order_sample(attempt: &Attempt, node: NodeId, order: &[Expr]) -> Result<Vec<unskew_model::KeyValues>> {
    if order.is_empty() {
        return Ok(Vec::new());
    }
    let counts: Option<u64> = attempt.sizing.hot.iter().map(|key| Some(key.counted.as_ref()?.rows[Side::Left])).sum();
    let unscaled = |(rows, skew): (u64, &Skew)| (rows as f64 / skew.scale.max(1.0)) as u64;
    let rows = counts.filter(|rows| *rows > 0).zip(attempt.sizing.skew()).map(unscaled);
    attempt.engine.sort_keys(&attempt.hot_rows(Side::Left, node), order, rows, ranges::SAMPLE_ROWS)
}
