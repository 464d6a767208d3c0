//! Cures a window by the window recipe of `unskew-remedy`, with the boundaries of its ranges drawn from a sample.

use itertools::Itertools;
use unskew_model::{DataType, KeyValues, OperatorKind};
use unskew_remedy::operator::{self, Relation, Top};
use unskew_remedy::remedies::window::{self, ranges};
use unskew_remedy::{Decline, HotKey, Remedy};
use unskew_sql::nondeterminism::Nondeterminism;

use super::branch::{Branch, BranchRows, RowOrder};
use super::recipe::OperatorFacts;
use super::retry::Rerun;
use crate::lineage::Function;
use crate::plan::{Plan, Probe, RecipeInput};
use crate::refusal::Refusal;
use crate::region::{Operator, RegionWindow};
use crate::value::{RegionCall, SortKey, Value};

/// What the cure of one window leaves for the cure of the next window to reuse.
pub(super) struct CuredWindow {
    partitioning: Option<window::RangePartitioning>,
    /// Whether the window's recipe has also computed the next window's calls.
    has_later_results: bool,
}

impl<'a> Branch<'a> {
    pub(super) fn window(&mut self, at: usize, window: &RegionWindow) -> Result<BranchRows, Refusal> {
        let (region, rows) = (self.context.region, self.input_of(at)?);
        if rows.order == RowOrder::OfUsersSort {
            return Err(Refusal::Order("a window".into()));
        }
        let key_types = window.partition_by.iter().map(|part| part.read().data_type).collect();
        let facts = self.facts(OperatorKind::Window, region.nodes[at].inputs[0], key_types)?;
        let order = if window.order_by.is_empty() { rows.order } else { RowOrder::OfWindow };
        match facts.hot_keys(self).filter(|_| window.is_on_key && !rows.is_folded) {
            Some(hot) => Ok(BranchRows { order, ..self.in_ranges(at, window, rows, &facts, &hot)? }),
            None => {
                if window.order_by.is_empty() {
                    self.require_no_use_of_order(at, &rows)?;
                }
                if !window.is_on_key && !rows.is_folded {
                    let key = window.partition_by.iter().flat_map(Value::columns).map(|column| column.id).collect_vec();
                    self.require_spread_by(&key, region.nodes[at].inputs[0])?;
                }
                Ok(BranchRows { order, ..self.after_shuffle(at, rows) })
            }
        }
    }

    fn in_ranges(
        &mut self,
        at: usize,
        window: &RegionWindow,
        rows: BranchRows,
        facts: &OperatorFacts,
        hot: &[HotKey],
    ) -> Result<BranchRows, Refusal> {
        let (input, sizing) = (self.context.region.nodes[at].inputs[0], facts.remedy_case(self).sizing(hot));
        window.calls.iter().try_for_each(|call| self.require_same_results(call, window, input))?;
        let mut description = self.description(at, window, &rows)?;
        let needs = window::check(&mut description, sizing)?;
        if needs.hash && description.partitioning.is_none() {
            self.columns_to_hash(input)?;
        }
        if needs.sample && !window.order_by.is_empty() {
            description.order_sample =
                self.order_sample(at, window, &rows, ranges::usable(&description.order_by).len())?;
        }
        let (has_later_calls, keeps_order) = (!description.later_calls.is_empty(), description.keeps_order);
        let (name, is_untied) = (description.input.name.clone(), description.is_untied);
        let rewrite = self.rewrite(Remedy::Window, &operator::Operator::Window(Box::new(description)), sizing)?;

        let (most_rows, ansi) = (self.most_rows(input), self.context.session.is_ansi());
        if rewrite.partitioning.is_some() && window.calls.iter().any(|call| call.may_overflow_decimal(most_rows, ansi))
        {
            return Err(Decline::LongDecimals.into());
        }
        let leaves_order_as_it_is = window.partition_by.is_empty() && window.order_by.is_empty();
        let is_in_order = rows.order > RowOrder::Arrival || self.context.evidence.shuffles[self.shuffle].follows_sort;
        let mixes_rows = rewrite.partitioning.as_ref().is_some_and(|partitioning| !partitioning.lies_in_order());
        if leaves_order_as_it_is && is_in_order && mixes_rows {
            return Err(Refusal::EarlierSort);
        }
        self.in_total_order.extend((is_untied && rewrite.partitioning.is_some()).then_some(at));
        let has_later_results = has_later_calls && rewrite.partitioning.is_some();
        self.windows.insert(at, CuredWindow { has_later_results, partitioning: rewrite.partitioning.clone() });

        let inputs = vec![RecipeInput { name, rows: rows.plan.clone() }];
        // A few partitions suffice for shuffles without a hint, which carry only the ordinary keys and a few totals.
        let few = self.coprime(self.partitions.len());
        let mut plan = self.recipe(at, rewrite.recipe.steps, inputs, few);
        if keeps_order {
            plan = Plan::Sorted { node: at, rows: Box::new(plan) };
        }
        Ok(match rewrite.partitioning {
            Some(_) => self.mixed(plan, sizing.partitions(), &rows),
            None if window.top.is_some() => BranchRows { is_folded: true, ..self.mixed(plan, few, &rows) },
            // The hot rows have stayed in their pieces' tasks, and the tasks with the other rows follow.
            None => {
                let others = self.mixed(plan, if window.partition_by.is_empty() { 0 } else { few }, &rows);
                BranchRows { tasks: [rows.tasks, others.tasks].concat(), ..others }
            }
        })
    }

    fn description(&self, at: usize, window: &RegionWindow, rows: &BranchRows) -> Result<operator::Window, Refusal> {
        let region = self.context.region;
        let (input, earlier) = (region.nodes[at].inputs[0], self.earlier_window(at, window));
        let has_results = earlier.is_some_and(|earlier| earlier.has_later_results);
        let later_calls = self.later_calls(at, window).filter(|_| !has_results).unwrap_or_default();
        let varies = |rerun: Rerun| {
            [&window.calls, later_calls].into_iter().find_map(|calls| self.varies_on(rerun, input, window, calls))
        };
        // Totals from a second reading are computed by a separate job, which Spark does not roll back.
        let relation = Relation { nondeterminism: varies(Rerun::AfterJob), ..self.relation(input) };
        // A later window, or the condition of a join's second step, may read the results more than once.
        let later_readers = region.path_up(at).skip(1).filter(|node| match &region.nodes[*node].operator {
            Operator::Join(join) => join.condition.is_some() && !join.distributes_over(region.side_of(at, *node)),
            other => matches!(other, Operator::Window(_)),
        });
        let breaks_all_ties = later_readers.count() > usize::from(!later_calls.is_empty());
        let is_far_below_rows = |top: &Top| window::top::keeps_few(*top, self.estimated_rows(input));
        Ok(operator::Window {
            is_untied: breaks_all_ties && relation.columns.iter().all(|column| column.data_type.is_hashable()),
            input: relation,
            partition_by: window.partition_by.iter().map(Value::read).collect(),
            order_by: window.order_by.iter().map(SortKey::read).collect(),
            calls: window.calls.iter().map(|call| self.in_sql(call, input)).try_collect()?,
            order_sample: Vec::new(),
            partitioning: earlier.and_then(|earlier| earlier.partitioning.clone()),
            top: window.top.map(|top| Top { call: top.call, rows: top.rows }).filter(is_far_below_rows),
            ready: window.calls.iter().filter(|_| has_results).map(|call| call.output.name()).collect(),
            keeps_order: window.partition_by.is_empty() && !window.order_by.is_empty(),
            is_cheap: rows.is_cheap && self.context.session.may_broadcast && self.users_code(input).is_none(),
            unrepeatable: varies(Rerun::WithinJob),
            breaks_all_ties,
            later_calls: later_calls.iter().filter_map(RegionCall::read).collect(),
        })
    }

    /// Returns the reason why a rerun could change the rows of a window's input, their order, or the values that ranges
    /// carry to each other.
    fn varies_on(
        &self,
        rerun: Rerun,
        input: usize,
        window: &RegionWindow,
        calls: &[RegionCall],
    ) -> Option<Nondeterminism> {
        let known = self.repeatability_on(rerun, input);
        let keys = window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.value));
        let mut carried = calls.iter().flat_map(RegionCall::columns).filter_map(|column| known.of_column(column.id));
        let carried = carried.find(|cause| **cause != Nondeterminism::FloatSum).cloned();
        known.of_rows_with(keys.flat_map(Value::columns).map(|column| column.id)).or(carried)
    }

    fn require_same_results(&self, call: &RegionCall, window: &RegionWindow, input: usize) -> Result<(), Refusal> {
        let is_of_decimals = matches!(call.output.data_type, DataType::Decimal(..));
        match window.order_by.is_empty() {
            false if call.adds_floats_across_ranges(self.most_rows(input)) => {
                Err(Refusal::FloatOrder(call.name.clone()))
            }
            true if call.shows_arrival() => Err(Refusal::Arrival(call.name.clone())),
            // Spark 3.5 reads `allowPrecisionLoss` again while the plan runs, and would then divide in a different
            // type.
            _ if call.is_mean() && is_of_decimals && !self.context.session.conf().allows_precision_loss() => {
                Err(Refusal::DecimalMean)
            }
            _ => Ok(()),
        }
    }

    /// Returns an upper bound on a node's rows in the branch. The bound is twice the estimate, as a sample's estimate
    /// of a hot key's rows is never off by half.
    pub(super) fn most_rows(&self, node: usize) -> u64 {
        self.estimated_rows(node).saturating_mul(2)
    }

    /// Whether a call must sum in a wider type to avoid an overflow. Without ANSI mode sums wrap around, so any order
    /// of adding gives the same result.
    fn needs_wide_sum(&self, call: &RegionCall, input: usize) -> bool {
        self.context.session.is_ansi() && call.may_overflow_bigint(self.most_rows(input))
    }

    fn in_sql(&self, call: &RegionCall, input: usize) -> Result<operator::OperatorCall, Decline> {
        let in_sql = call.read().ok_or_else(|| Decline::NoRanges(format!("{} in this form", call.name)))?;
        Ok(operator::OperatorCall { may_overflow: self.needs_wide_sum(call, input), ..in_sql })
    }

    /// Returns a sample of a window's sort keys. The map tasks have sampled the sort keys that are columns of the
    /// shuffle, and any other sort key needs a probe.
    fn order_sample(
        &self,
        at: usize,
        window: &RegionWindow,
        rows: &BranchRows,
        usable: usize,
    ) -> Result<Vec<KeyValues>, Refusal> {
        if window.order_by.iter().all(|key| key.value.columns().is_empty()) {
            return Err(Decline::AllTie.into());
        }
        let samples =
            self.context.evidence.order_samples.iter().filter(|sample| sample.node == at && sample.sort_keys >= usable);
        match samples.max_by_key(|sample| sample.rows.len()) {
            _ if usable == 0 => Err(Decline::OrderType.into()),
            Some(sample) if !sample.rows.is_empty() => Ok(sample.rows.clone()),
            None if self.users_code(self.context.region.nodes[at].inputs[0]).is_none() => {
                Err(Refusal::Unprobed(Box::new(Probe::Order { node: at, rows: rows.plan.clone() })))
            }
            _ => Err(Refusal::NoOrderSample),
        }
    }

    /// Returns the window whose rows reach `node` through projections and filters alone.
    fn window_below(&self, node: usize) -> Option<(usize, &RegionWindow)> {
        let nodes = &self.context.region.nodes;
        let mut below = std::iter::successors(Some(nodes[node].inputs[0]), |at| nodes[*at].inputs.first().copied());
        let at = below.find(|at| !matches!(nodes[*at].operator, Operator::Project | Operator::Filter))?;
        if let Operator::Window(window) = &nodes[at].operator { Some((at, window)) } else { None }
    }

    /// Returns the cured window below the node `at`, if that cure has left the rows in ranges that suit the order of
    /// `window`.
    fn earlier_window(&self, at: usize, window: &RegionWindow) -> Option<&CuredWindow> {
        let (below, earlier) = self.window_below(at)?;
        let done = self.windows.get(&below)?;
        let width = done.partitioning.as_ref()?.sort_keys;
        let is_in_order = window.order_by.is_empty()
            || (width > 0 && window.order_by.get(..width).is_some_and(|order| earlier.order_by.starts_with(order)));
        (is_in_order && window.partition_by == earlier.partition_by).then_some(done)
    }

    /// Returns the calls of the next window above, if the shuffles for `window` can compute those calls too.
    fn later_calls(&self, at: usize, window: &RegionWindow) -> Option<&'a [RegionCall]> {
        let region = self.context.region;
        let (input, above) = (region.nodes[at].inputs[0], region.operators_from(at).nth(1)?);
        let Operator::Window(later) = &region.nodes[above].operator else { return None };
        let is_alike =
            later.partition_by == window.partition_by && later.order_by == window.order_by && later.top.is_none();
        let ahead = later.calls_ahead.as_ref().filter(|_| is_alike && self.window_below(above).is_some())?;
        // The projections between the two windows are computed twice for the rows that are copied to another range.
        let between = region.path_up(at).skip(1).take_while(|node| *node != above);
        let are_safe =
            between.flat_map(|node| region.nodes[node].expressions.functions()).all(Function::is_deterministic)
                && !window.calls.iter().chain(ahead).any(|call| self.needs_wide_sum(call, input))
                && self.varies_on(Rerun::WithinJob, input, window, ahead).is_none();
        let have_sql = ahead.iter().all(|call| call.read().is_some());
        (are_safe && have_sql && ahead.iter().map(|call| call.output.id).all_unique()).then_some(ahead)
    }
}
