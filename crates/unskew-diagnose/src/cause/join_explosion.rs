//! A join that multiplies rows: reads are even, but one task produces far more than its peers.

use unskew_eventlog::Metric;
use unskew_model::aqe::Verdict;
use unskew_model::units::count;
use unskew_remedy::Remedy;

use super::Case;
use crate::stage::Load;
use crate::{Advice, Cause, Finding};

pub fn find(case: &Case) -> Option<Finding> {
    case.view.running.iter().filter(|node| node.kind.is_join()).find_map(|join| {
        let produced = |load: &Load| load.task.update(join.metric(Metric::OutputRows));
        let read = |load: &Load| load.shuffled.records + load.scanned.records;
        let load = case.straggler(|load| {
            produced(load) > 2 * read(load)
                && case.is_uneven(load, produced)
                && !case.is_uneven(load, |peer| peer.scanned.records)
        })?;
        let (rows, usual) = (count(produced(&load)), count(case.usual(&load, produced)?));
        let mut finding = case.finding(
            Cause::JoinExplosion,
            &load,
            format!(
                "One task made {rows} rows from the {} that it read; its peers' median is {usual}.",
                count(read(&load))
            ),
        );
        if let Some(exchange) = join.descent().find(|node| node.is_exchange()).filter(|_| join.kind.is_shuffle_join()) {
            case.attribute(&mut finding, exchange, &load);
        } else {
            (finding.operator, finding.operator_name) = (unskew_model::OperatorKind::Join, join.name.clone());
            finding.key_columns = join
                .join()
                .map_or(Vec::new(), |join| join.keys[0].iter().map(|key| crate::plan::key_name(key)).collect());
        }
        finding.aqe_reason = Some(Verdict::blind_to_explosion().reason);
        finding.remedies = vec![
            Advice::new(
                "deduplicate",
                "if the key should be unique on one side, or is a placeholder, remove the extra rows before the join",
            ),
            Advice::of(Remedy::Salt, "cut the key on both sides, into a grid of pieces"),
        ];
        Some(finding)
    })
}
