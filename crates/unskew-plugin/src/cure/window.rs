//! A window over the skewed partitions, with boundaries from the sample that the map tasks took.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_remedy::operator::{self, Call, Top};
use unskew_remedy::recipe::Step;
use unskew_remedy::remedies::window::{self, ranges};
use unskew_remedy::{Decline, Remedy};

use super::Curing;
use crate::refusal::Refusal;
use crate::region::{self, Node, Operator, Window};
use crate::value::{self, SortKey, Value};

/// What a cured window hands on to the next.
pub(super) struct Done {
    cut: Option<window::Cut>,
    /// Whether it has computed the next window's calls too.
    has_later_results: bool,
}

fn calls(calls: &[value::Call]) -> Result<Vec<Call>, Decline> {
    calls
        .iter()
        .map(|call| call.read().ok_or_else(|| Decline::NoRanges(format!("{} in this form", call.name))))
        .collect()
}

impl Curing<'_> {
    pub(super) fn window(&mut self, at: usize, node: &Node, window: &Window) -> Result<Option<Vec<Step>>, Refusal> {
        let input = node.inputs[0];
        if !window.is_on_key || !(self.is_hot(input) || self.cut.region.partitions() == 1) {
            return Ok(None);
        }
        if let Some(call) =
            window.calls.iter().find(|call| !window.order_by.is_empty() && call.adds_floats_across_ranges())
        {
            return Err(Refusal::FloatOrder(call.name.clone()));
        }
        if let Some(call) = window.calls.iter().find(|call| window.order_by.is_empty() && call.shows_arrival()) {
            return Err(Refusal::Arrival(call.name.clone()));
        }
        let facts = self.facts_of_one(OperatorKind::Window, input, &window.partition_by);
        let Some((hot, _)) = facts.decide(self) else { return Ok(None) };
        let sizing = facts.case(self).sizing(&hot);
        let earlier = self.earlier_window(at, window);
        let has_results = earlier.is_some_and(|earlier| earlier.has_later_results);
        let mut description = operator::Window {
            input: self.relation(input),
            partition_by: window.partition_by.iter().map(Value::read).collect(),
            order_by: window.order_by.iter().map(SortKey::read).collect(),
            calls: calls(&window.calls)?,
            order_sample: window.order_sample.clone(),
            cut: earlier.and_then(|earlier| earlier.cut.clone()),
            top: window.top.map(|top| Top { call: top.call, rows: top.rows }),
            later_calls: self.later_calls(at, window).filter(|_| !has_results).unwrap_or_default(),
            ready: window.calls.iter().filter(|_| has_results).map(|call| call.output.name()).collect(),
            keeps_order: window.partition_by.is_empty() && !window.order_by.is_empty(),
            is_cheap: self.is_cheap[input],
        };
        let sampled = window.order_sample.first().map_or(0, Vec::len);
        if window::check(&mut description, sizing)?.sample && sampled < ranges::usable(&description.order_by).len() {
            if window.order_by.iter().all(|key| key.value.columns().is_empty()) {
                return Err(Decline::AllTie.into());
            }
            // Behind another cure it gets a shuffle of its own, which is sampled and judged in its turn.
            return if self.rewrites.is_empty() { Err(Refusal::NoOrderSample) } else { Ok(None) };
        }
        let has_later_calls = !description.later_calls.is_empty();
        let rewrite = self.rewrite(Remedy::Window, &operator::Operator::Window(description), sizing)?;
        if rewrite.cut.is_some() && window.calls.iter().any(|call| call.may_overflow_in_a_range(self.rows(input))) {
            return Err(Refusal::DecimalOverflow);
        }
        self.windows
            .insert(at, Done { has_later_results: has_later_calls && rewrite.cut.is_some(), cut: rewrite.cut.clone() });
        Ok(Some(self.keep(rewrite)))
    }

    /// The window whose rows reach this node through projections and filters alone.
    fn window_below(&self, node: usize) -> Option<(usize, &Window)> {
        let nodes = &self.cut.region.nodes;
        let mut below = std::iter::successors(Some(nodes[node].inputs[0]), |own| nodes[*own].inputs.first().copied());
        let at = below.find(|own| {
            !matches!(nodes[*own].operator, Operator::Step(region::Step::Project | region::Step::Filter))
        })?;
        if let Operator::Window(window) = &nodes[at].operator { Some((at, window)) } else { None }
    }

    /// One that has left the rows in ranges which suit this window's order.
    fn earlier_window(&self, at: usize, window: &Window) -> Option<&Done> {
        let (below, earlier) = self.window_below(at)?;
        let done = self.windows.get(&below)?;
        let width = done.cut.as_ref()?.sort_keys;
        let is_in_order = window.order_by.is_empty()
            || (width > 0 && window.order_by.get(..width).is_some_and(|order| earlier.order_by.starts_with(order)));
        (is_in_order && window.partition_by == earlier.partition_by).then_some(done)
    }

    fn later_calls(&self, at: usize, window: &Window) -> Option<Vec<Call>> {
        let region = self.cut.region;
        let (above, Operator::Window(later)) =
            region.operators_from(at).nth(1).map(|own| (own, &region.nodes[own].operator))?
        else {
            return None;
        };
        let is_alike =
            later.partition_by == window.partition_by && later.order_by == window.order_by && later.top.is_none();
        let ahead = later.calls_ahead.as_ref().filter(|_| is_alike && self.window_below(above).is_some())?;
        calls(ahead).ok().filter(|calls| calls.iter().map(|call| &call.output).all_unique())
    }
}
