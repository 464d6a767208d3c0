//! A key that costs the square of its rows, in a window's frame or a join's condition.
//!
//! Such a key need not stand out in what its task reads or yields. The evidence is the plan, and a task that computed.

use unskew_model::Remark;
use unskew_model::aqe::Verdict;
use unskew_model::node::NodeKind;
use unskew_model::units::{count, duration, over};

use super::{COUPLE_OF_SECONDS_MS, Case, SEVERAL_SECONDS_MS, UNEVEN, UNEVEN_ON_EVEN_DATA, join_explosion, key_skew};
use crate::chain::Chain;
use crate::load::Load;
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding, trace};

/// The square of this is about the ratio of times that any straggler has.
const SOMEWHAT_MORE: f64 = 1.5;
/// A task with no peers must take this long for each row, which is some fifty times the usual.
const SLOW_ROW_MS: f64 = 0.05;

fn compares_pairs(node: PlanNode) -> bool {
    node.join().is_some_and(|join| join.condition.is_some() && !join.keys[0].is_empty())
}

pub fn find(case: &Case) -> Option<Finding> {
    let is_window = |node: &PlanNode| node.kind == NodeKind::Window && trace::grows_with_square(*node);
    let mut exchanges = case.view.inputs.iter().map(|(exchange, _)| *exchange);
    let windowed = exchanges.find(|exchange| Chain::of(*exchange).nodes.iter().any(is_window));
    let join = case.view.running.iter().copied().find(|node| compares_pairs(*node));
    windowed.or(join)?;

    // By CPU time, which a busy machine leaves alone.
    let is_costly = |load: &&Load| {
        let has_more =
            case.usual(load, |own| own.records()).is_some_and(|usual| over(load.records(), usual) >= SOMEWHAT_MORE);
        let (excess, ratio) =
            if has_more { (COUPLE_OF_SECONDS_MS, UNEVEN) } else { (SEVERAL_SECONDS_MS, UNEVEN_ON_EVEN_DATA) };
        let stands_out = |usual: u64| load.cpu_ms() >= usual + excess && over(load.cpu_ms(), usual) >= ratio;
        let is_cold = case.view.index.is_cold(load.task) && case.is_warming_up(load);
        load.is_computing() && !is_cold && case.usual(load, |own| own.cpu_ms()).is_some_and(stands_out)
    };
    let alone = || {
        let [only] = case.busy[..] else { return None };
        let is_slow = only.ms >= SEVERAL_SECONDS_MS && over(only.ms, only.records()) >= SLOW_ROW_MS;
        (is_slow && only.is_computing() && only.shuffled.records > 0 && !case.is_warming_up(&only)).then_some(only)
    };
    let load = case.busy.iter().max_by_key(|load| load.cpu_ms()).filter(is_costly).copied().or_else(alone)?;
    let peers = case.usual(&load, |own| own.records()).zip(case.usual(&load, |peer| peer.ms));
    let peers = peers.map_or("no other task shares the work".into(), |(records, ms)| {
        format!("its peers' median is {} for {}", duration(ms), count(records))
    });
    let measured =
        format!("One task computed for {} on {} records; {peers}.", duration(load.ms), count(load.records()));

    let mut finding = match windowed.filter(|exchange| !exchange.shuffle().keys.is_empty()) {
        Some(exchange) => {
            let why =
                "The window's frame takes time with the square of a key's rows, so one large key is the likely cause.";
            let mut finding = case.finding(Cause::KeySkew, &load, format!("{measured} {why}"));
            let consumer = case.attribute(&mut finding, exchange, &load);
            key_skew::advise(case, &mut finding, exchange, consumer, &load);
            finding
        }
        None => {
            let why = "The join tests its condition on every pair of a key's rows, so a key with many rows on both \
                sides is the likely cause.";
            let mut finding = case.finding(Cause::JoinExplosion, &load, format!("{measured} {why}"));
            let spreading = join_explosion::attribute(case, &mut finding, join?, &load);
            finding.aqe_reason = Some(Remark::plain(Verdict::blind_to_explosion().reason));
            let narrow = "if the key is a placeholder, filter it out or make it NULL before the join. If not, add a \
                coarse step of the range, such as the day, to the join's equalities, so that fewer pairs are tested";
            finding.remedies = vec![Advice::new("narrow_join", narrow), spreading];
            finding
        }
    };
    finding.evidence.iter_mut().for_each(|evidence| evidence.costs_the_square = true);
    Some(finding)
}
