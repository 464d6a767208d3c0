//! Finds a stage with too few distinct keys: a handful of tasks share the work evenly, and the rest have none.

use unskew_model::OperatorKind;
use unskew_model::units::counted;
use unskew_remedy::Remedy;

use super::{SEVERAL_SECONDS_MS, StageAnalysis, advice};
use crate::plan::{Partitioning, PlanNode};
use crate::plan_text::node_name;
use crate::{Advice, Cause, Finding};

/// A stage has too few keys if at most a quarter of its tasks got any rows, and those tasks ran for seconds.
pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let load = analysis.busy.iter().max_by_key(|load| load.ms)?;
    let (busy, all) =
        (analysis.busy.len() as u64, analysis.view.loads.iter().filter(|load| load.finished()).count() as u64);
    if busy * 4 > all
        || load.shuffled.records == 0
        || analysis.peer_median(load, |peer| peer.ms)? < SEVERAL_SECONDS_MS * 2 / 3
    {
        return None;
    }
    let mut finding = analysis.finding(
        Cause::FewKeys,
        load,
        format!("Only {busy} of {} got any rows, so the key has about that many values.", counted(all, "task")),
    );
    let exchange = analysis.view.hot_input(load).map(|(exchange, _)| exchange);
    let consumer = match exchange {
        Some(exchange) if exchange.shuffle().partitioning != Partitioning::Hash => return None,
        Some(exchange) => analysis.attribute_to_shuffle(&mut finding, exchange, load),
        None => None,
    };
    finding.remedies.push(match finding.operator {
        _ if let Some(advice) = advice::for_user_function(consumer) => advice,
        OperatorKind::Repartition
            if let Some(advice) = exchange.and_then(|exchange| advice::for_write(analysis.view, exchange, load)) =>
        {
            advice
        }
        OperatorKind::Repartition if let Some(reader) = exchange.and_then(PlanNode::reader_of_layout) => {
            finding.operator_query = None;
            advice::for_whole_partitions(&node_name(&reader.name))
        }
        OperatorKind::Window => {
            advice::for_window("cut each key's rows into ordered ranges, and carry the totals across", exchange)
        }
        OperatorKind::Join => Advice::of(Remedy::Salt, "cut each key into pieces, and copy its partners to each"),
        OperatorKind::Aggregate => {
            Advice::of(Remedy::Aggregate, "aggregate by the key and the value first, then by the key")
        }
        _ => Advice::of(Remedy::Rebalance, "shuffle by the key and a hash of the row, or add a column to the key"),
    });
    Some(finding)
}
