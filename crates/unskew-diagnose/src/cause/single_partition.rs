//! A plan that forces many rows through one task.

use unskew_model::OperatorKind;
use unskew_model::units::count;

use super::{Case, MANY_ROWS, SEVERAL_SECONDS_MS, advice};
use crate::chain::Chain;
use crate::estimate::Estimate;
use crate::plan::Partitioning;
use crate::{Advice, Cause, Finding};

impl Case<'_> {
    pub(super) fn is_coalesced(&self) -> bool {
        self.view.stage.operations.iter().any(|name| name.eq_ignore_ascii_case("coalesce") || name == "repartition")
    }
}

pub fn find(case: &Case) -> Option<Finding> {
    let [load] = &case.view.loads[..] else { return None };
    let rows = load.records();
    let exchange = case
        .view
        .inputs
        .iter()
        .map(|input| input.0)
        .find(|exchange| exchange.shuffle().partitioning == Partitioning::Single);
    if case.warm_ms(load) < SEVERAL_SECONDS_MS
        || rows < MANY_ROWS
        || case.view.stage.planned_tasks > 1
        || (exchange.is_none() && !case.is_coalesced())
    {
        return None;
    }
    let mut finding = case.finding(
        Cause::SinglePartition,
        load,
        format!("The plan sends all {} rows through one task.", count(rows)),
    );
    (finding.operator, finding.operator_name) = (OperatorKind::Repartition, "coalesce".into());
    let consumer = exchange.and_then(|exchange| case.attribute(&mut finding, exchange, load));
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
    if let Some(chain) = exchange.map(Chain::of).filter(|_| finding.operator == OperatorKind::Window) {
        Estimate::of(case.view, &chain, true).price(&mut finding, case.view, &chain);
    }
    Some(finding)
}
