//! Finds a hot key in a bucketed table. There is no shuffle: each bucket is one task, however large.

use unskew_model::aqe::Aqe;
use unskew_model::units::{count, duration};
use unskew_model::{OperatorKind, Remark, Side};

use super::{StageAnalysis, key_skew};
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding};
use unskew_eventlog::Metric;

const BUCKETING: &str = "spark.sql.sources.bucketing.enabled";

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let scans = || analysis.view.running.iter().copied().filter(|node| node.buckets().is_some());
    scans().next()?;
    let read = |scan: PlanNode, load: &TaskLoad| load.task.update(scan.metric(Metric::OutputRows));
    let load = analysis.straggler(|load| {
        load.scanned.records > load.shuffled.records && analysis.is_uneven(load, |peer| peer.scanned.records)
    })?;
    let excess = |scan: &PlanNode| {
        read(*scan, &load).saturating_sub(analysis.peer_median(&load, |peer| read(*scan, peer)).unwrap_or(0))
    };
    let scan = scans().max_by_key(excess)?;
    let operator = scan.above_in_stage().find(|node| node.consumer_kind().is_some())?;
    let input = scan.ancestors().take_while(|node| node.id != operator.id).last().unwrap_or(scan);
    let explanation = format!(
        "One task read a bucket of {} records in {}; its peers' median is {} in {}.",
        count(load.scanned.records),
        duration(load.ms),
        count(analysis.peer_median(&load, |peer| peer.scanned.records)?),
        duration(analysis.peer_median(&load, |peer| peer.ms)?),
    );
    let mut finding = analysis.finding(Cause::KeySkew, &load, explanation);
    let consumer = analysis.attribute_to_shuffle(&mut finding, input, &load);
    let side = if operator.inputs().next().is_some_and(|left| left.id == input.id) { Side::Left } else { Side::Right };
    let only_combines = operator.is_aggregate() && operator.payloads().is_empty();
    if !only_combines {
        key_skew::advise(analysis, &mut finding, input, consumer, &load);
    }
    if finding.operator == OperatorKind::Join {
        finding.aqe = Aqe::PlanShape;
        finding.aqe_reason =
            Some(Remark::plain("AQE splits only shuffles, and the buckets spare this join its shuffle"));
        finding
            .remedies
            .retain(|advice| advice.remedy.is_some() || advice.conf.is_empty() && advice.name != "repartition");
    }
    let may_split = operator.join().is_some_and(|join| join.join_type.may_split(side));
    if only_combines || may_split {
        let gain = match only_combines {
            true => "so that several tasks share the bucket's files",
            false => "so that the join gets a shuffle, which AQE splits if the key is over its threshold",
        };
        let description =
            format!("read the table without its buckets, {gain}; it affects every later query of the session");
        finding.remedies.push(Advice::new("ignore_buckets", description).setting(BUCKETING, false));
    }
    Some(finding)
}
