//! Finds a join that multiplies rows: reads are even, but one task produces far more than its peers.

use unskew_eventlog::Metric;
use unskew_model::aqe::Verdict;
use unskew_model::node::NodeKind;
use unskew_model::units::count;
use unskew_model::{OperatorKind, Remark};
use unskew_remedy::Remedy;

use super::{StageAnalysis, title};
use crate::chain::OperatorChain;
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::{Advice, Cause, Evidence, Finding, Origin};

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    analysis.view.running.iter().filter(|node| node.kind.is_join()).find_map(|join| {
        let produced = |load: &TaskLoad| load.task.update(join.metric(Metric::OutputRows));
        let load = analysis.straggler(|load| {
            produced(load) > 2 * load.records()
                && analysis.is_uneven(load, produced)
                && !analysis.is_uneven(load, |peer| peer.scanned.records)
        })?;
        let (rows, usual) = (count(produced(&load)), count(analysis.peer_median(&load, produced)?));
        let mut finding = analysis.finding(
            Cause::JoinExplosion,
            &load,
            format!(
                "One task made {rows} rows from the {} that it read; its peers' median is {usual}.",
                count(load.records())
            ),
        );
        let spreading = attribute_to_join(analysis, &mut finding, *join, &load);
        finding.aqe_reason = Some(Remark::plain(Verdict::blind_to_explosion().reason));
        let deduplicate = "if the key should be unique on one side, remove the extra rows before the join";
        finding.remedies = vec![spreading, Advice::changing_results("deduplicate", deduplicate)];
        Some(finding)
    })
}

/// Makes the finding name a join and its key. Returns the advice that spreads one key's pairs over several tasks.
pub fn attribute_to_join<'a>(
    analysis: &StageAnalysis<'a>,
    finding: &mut Finding,
    join: PlanNode<'a>,
    load: &TaskLoad,
) -> Advice {
    let is_broadcast =
        |input: &PlanNode| input.unwrapped().is_some_and(|node| node.kind == NodeKind::BroadcastExchange);
    let input = join.inputs().find(|input| !is_broadcast(input));
    if let Some(input) = input.filter(|_| join.kind.is_shuffle_join()) {
        analysis.attribute_to_shuffle(finding, input.descent().find(PlanNode::is_exchange).unwrap_or(input), load);
        return Advice::of(Remedy::Salt, "cut the key on both sides, into a grid of pieces");
    }
    (finding.operator, finding.operator_name) = (OperatorKind::Join, title(join));
    finding.origin = Origin::of(analysis.view, Some(join));
    if let Some(input) = input.filter(|input| !input.is_exchange() && !input.shuffle().keys.is_empty()) {
        finding.set_key_of(input);
        let chain = OperatorChain { exchange: input, nodes: vec![join] };
        Evidence::attach(finding, analysis.view, &chain, load, analysis.map_path);
        (finding.operator_query, finding.python_call) = (None, None);
    }
    let description = "the key's rows lie together on the side that is not broadcast; put a repartition(n), with no \
        columns, on that side just before the join";
    Advice::new("repartition", description)
}
