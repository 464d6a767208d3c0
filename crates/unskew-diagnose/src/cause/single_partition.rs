//! Finds a plan that forces many rows through one task.

use unskew_model::OperatorKind;
use unskew_model::units::count;

use super::{MANY_ROWS, SEVERAL_SECONDS_MS, StageAnalysis, advice};
use crate::chain::OperatorChain;
use crate::estimate::Estimate;
use crate::plan::Partitioning;
use crate::{Advice, Cause, Finding};

impl StageAnalysis<'_> {
    pub(super) fn is_coalesced(&self) -> bool {
        self.view.stage.operations.iter().any(|name| name.eq_ignore_ascii_case("coalesce") || name == "repartition")
    }
}

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let [load] = &analysis.view.loads[..] else { return None };
    let rows = load.records();
    let exchange = analysis
        .view
        .inputs
        .iter()
        .map(|input| input.0)
        .find(|exchange| exchange.shuffle().partitioning == Partitioning::Single);
    if analysis.warm_ms(load) < SEVERAL_SECONDS_MS
        || rows < MANY_ROWS
        || analysis.view.stage.planned_tasks > 1
        || (exchange.is_none() && !analysis.is_coalesced())
    {
        return None;
    }
    let mut finding = analysis.finding(
        Cause::SinglePartition,
        load,
        format!("The plan sends all {} rows through one task.", count(rows)),
    );
    (finding.operator, finding.operator_name) = (OperatorKind::Repartition, "coalesce".into());
    let consumer = exchange.and_then(|exchange| analysis.attribute_to_shuffle(&mut finding, exchange, load));
    finding.remedies.push(match finding.operator {
        _ if let Some(advice) = advice::for_user_function(consumer) => advice,
        OperatorKind::Window => {
            advice::for_window("cut the rows into ordered ranges, and carry the totals across", exchange)
        }
        _ => Advice::new(
            "keep_partitions",
            "keep several partitions for the work, and reduce to one only at the end, if at all",
        ),
    });
    if let Some(chain) = exchange.map(OperatorChain::of).filter(|_| finding.operator == OperatorKind::Window) {
        Estimate::of(analysis.view, &chain, true).price(&mut finding, analysis.view, &chain);
    }
    Some(finding)
}
