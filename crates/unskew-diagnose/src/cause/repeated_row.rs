//! Finds a much repeated row in `EXCEPT ALL` or `INTERSECT ALL`. Spark counts each distinct row, and one task makes all
//! the copies of that row.

use unskew_eventlog::Metric;
use unskew_model::units::count;

use super::{StageAnalysis, few_tasks};
use crate::load::TaskLoad;
use crate::{Advice, Cause, Finding};

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let generator = analysis.view.running.iter().find(|node| node.arguments().starts_with("replicaterows("))?;
    let made = |load: &TaskLoad| load.task.update(generator.metric(Metric::OutputRows));
    let alone =
        || few_tasks::slow_and_merged(analysis).map(|(_, load)| load).filter(|load| made(load) > 2 * load.records());
    let load = analysis.straggler(|load| analysis.is_uneven(load, made)).or_else(alone)?;
    let peers = analysis
        .peer_median(&load, made)
        .map_or(String::new(), |usual| format!("; its peers' median is {}", count(usual)));
    let explanation = format!(
        "One task made {} rows from the {} that it read{peers}. Spark counts each distinct row and then repeats it, so \
        one task makes every copy of a much repeated row.",
        count(made(&load)),
        count(load.records()),
    );
    let mut finding = analysis.finding(Cause::KeySkew, &load, explanation);
    if let Some((exchange, _)) = analysis.view.hot_input(&load) {
        analysis.attribute_to_shuffle(&mut finding, exchange, &load);
    }
    let is_intersection = generator.arguments().starts_with("replicaterows(min_count");
    finding.operator_name = if is_intersection { "INTERSECT ALL" } else { "EXCEPT ALL" }.into();
    (finding.operator_query, finding.python_call) = (None, None);
    let description = "put a repartition(n), with no columns, right after the exceptAll or intersectAll, so that the \
        work on the copies is shared";
    finding.remedies.push(Advice::new("repartition", description));
    Some(finding)
}
