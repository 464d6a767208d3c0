//! Finds a key whose cost is the square of its rows, in a window's frame or a join's condition.
//!
//! Such a key need not stand out in what its task reads or produces. The evidence is the plan, and a task that used far
//! more CPU time than its peers.

use unskew_model::Remark;
use unskew_model::aqe::Verdict;
use unskew_model::node::NodeKind;
use unskew_model::units::{count, duration, over};

use super::{
    COUPLE_OF_SECONDS_MS, SEVERAL_SECONDS_MS, SLOW_TASK_RATIO, StageAnalysis, UNEVEN_RATIO, join_explosion, key_skew,
};
use crate::chain::OperatorChain;
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding, trace};

/// How many times its peers' rows a task must have to count as having more. The square of this ratio is about the ratio
/// of times that any straggler has.
const MORE_ROWS_RATIO: f64 = 1.5;
/// The time for each row from which a task with no peers counts as slow. It is some fifty times the usual time.
const SLOW_ROW_MS: f64 = 0.05;

fn compares_pairs(node: PlanNode) -> bool {
    node.join().is_some_and(|join| join.condition.is_some() && !join.keys[0].is_empty())
}

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let is_window = |node: &PlanNode| node.kind == NodeKind::Window && trace::is_quadratic_window(*node);
    let mut exchanges = analysis.view.inputs.iter().map(|(exchange, _)| *exchange);
    let windowed = exchanges.find(|exchange| OperatorChain::of(*exchange).nodes.iter().any(is_window));
    let join = analysis.view.running.iter().copied().find(|node| compares_pairs(*node));
    windowed.or(join)?;

    // Tasks are compared by CPU time, which a busy machine does not inflate.
    let is_costly = |load: &&TaskLoad| {
        let has_more = analysis
            .peer_median(load, |peer| peer.records())
            .is_some_and(|usual| over(load.records(), usual) >= MORE_ROWS_RATIO);
        let (excess, ratio) =
            if has_more { (COUPLE_OF_SECONDS_MS, UNEVEN_RATIO) } else { (SEVERAL_SECONDS_MS, SLOW_TASK_RATIO) };
        let stands_out = |measure: fn(&TaskLoad) -> u64| {
            let is_over = |usual: u64| measure(load) >= usual + excess && over(measure(load), usual) >= ratio;
            analysis.peer_median(load, measure).is_some_and(is_over)
        };
        let is_cold = analysis.view.index.is_cold(load.task) && analysis.is_warming_up(load);
        let is_held_back =
            || !load.is_computing() && stands_out(|task_load| task_load.ms) && analysis.computed_more(load);
        !is_cold && (stands_out(|task_load| task_load.cpu_ms()) || is_held_back())
    };
    let alone = || {
        let [only] = analysis.busy[..] else { return None };
        let busy_ms = only.ms.min(2 * only.cpu_ms());
        let is_slow = busy_ms >= SEVERAL_SECONDS_MS && over(busy_ms, only.records()) >= SLOW_ROW_MS;
        (is_slow && only.shuffled.records > 0 && !analysis.is_warming_up(&only)).then_some(only)
    };
    let load = analysis.busy.iter().max_by_key(|load| load.cpu_ms()).filter(is_costly).copied().or_else(alone)?;
    let peers =
        analysis.peer_median(&load, |peer| peer.records()).zip(analysis.peer_median(&load, |peer| peer.cpu_ms()));
    let peers = peers.map_or("no other task shares the work".into(), |(records, ms)| {
        format!("its peers' median is {} for {}", duration(ms), count(records))
    });
    let (taken, cpu, records) = (duration(load.ms), duration(load.cpu_ms()), count(load.records()));
    let measured = format!("One task took {taken}, and {cpu} of CPU time for {records} records; {peers}.");

    let mut finding = match windowed.filter(|exchange| !exchange.shuffle().keys.is_empty()) {
        Some(exchange) => {
            let why =
                "The window's frame takes time with the square of a key's rows, so one large key is the likely cause.";
            let mut finding = analysis.finding(Cause::KeySkew, &load, format!("{measured} {why}"));
            let consumer = analysis.attribute_to_shuffle(&mut finding, exchange, &load);
            key_skew::advise(analysis, &mut finding, exchange, consumer, &load);
            finding
        }
        None => {
            let why = "The join tests its condition on every pair of a key's rows, so a key with many rows on both \
                sides is the likely cause.";
            let mut finding = analysis.finding(Cause::JoinExplosion, &load, format!("{measured} {why}"));
            let spreading = join_explosion::attribute_to_join(analysis, &mut finding, join?, &load);
            finding.aqe_reason = Some(Remark::plain(Verdict::blind_to_explosion().reason));
            let narrow = "if the condition is a range, add a coarse step of it, such as the day, to the join's \
                equalities, with a row for each step that a range touches. Fewer pairs are then tested";
            finding.remedies = vec![spreading, Advice::new("narrow_join", narrow)];
            finding
        }
    };
    finding.evidence.iter_mut().for_each(|evidence| evidence.has_quadratic_cost = true);
    Some(finding)
}
