//! Finds a task that is slow on the same amount of data as its peers, which is not skew at all.

use unskew_model::conf::SPECULATION;
use unskew_model::quantile::median;
use unskew_model::units::{duration, over};

use super::{SEVERAL_SECONDS_MS, SLOW_TASK_RATIO, StageAnalysis};
use crate::load::TaskLoad;
use crate::{Advice, Cause, Finding};

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    // Where AQE merged a shuffle into a few tasks, a full task is rightly slower than the task with the leftovers.
    let is_full = |load: &TaskLoad| {
        analysis.holds_hot_partition(load).is_some() && analysis.reads_more(load, |peer| peer.shuffled)
    };
    let is_slow = |load: &TaskLoad| {
        let usual = analysis.peer_median(load, |peer| peer.ms).unwrap_or(0);
        load.ms >= usual + SEVERAL_SECONDS_MS && over(load.ms, usual) >= SLOW_TASK_RATIO
    };
    let load = analysis.straggler(|load| is_slow(load) && !analysis.is_warming_up(load) && !is_full(load))?;
    let (task, usual) = (load.task, analysis.peer_median(&load, |peer| peer.ms)?);
    let host = |load: &TaskLoad| {
        analysis.view.index.application.executors.get(load.task.executor as usize).map(|executor| &executor.1)
    };
    let on_host =
        |same: bool| analysis.busy.iter().filter(move |peer| (host(peer) == host(&load)) == same).map(|peer| peer.ms);
    let is_host =
        on_host(true).count() > 1 && on_host(false).count() > 0 && median(on_host(true)) > 3 * median(on_host(false));
    let computed_more = analysis.computed_more(&load) && !is_host;
    let why = match () {
        _ if computed_more => format!(
            "It used {} of CPU time against {}, so look for a row or a key that is costly to process.",
            duration(load.cpu_ms()),
            duration(analysis.peer_median(&load, |peer| peer.cpu_ms())?)
        ),
        _ if is_host => format!("Most tasks on {} are slow, so look at that host.", host(&load)?),
        _ if task.metric(|m| m.gc_ms) > load.ms / 3 => "Much of it was garbage collection.".into(),
        _ if task.metric(|m| m.fetch_wait_ms) > load.ms / 3 => {
            "Much of it was spent waiting for shuffle blocks.".into()
        }
        _ if (1..load.ms / 4).contains(&task.metric(|m| m.cpu_ms)) => {
            "It used little JVM CPU, so it waited: on a Python UDF, a service or a disk.".into()
        }
        _ => "Look for a row that is costly to process, or a busy machine.".into(),
    };
    let mut finding = analysis.finding(
        Cause::SlowTask,
        &load,
        format!(
            "One task took {} against a median of {}, and the log shows no more data for it. {why}",
            duration(load.ms),
            duration(usual)
        ),
    );
    // Speculation does not help a task that is slow from computing, as a second copy would have as much to compute.
    if !computed_more && !analysis.view.conf.flag(SPECULATION) {
        finding.remedies.push(Advice::new("speculation", "start a second copy of slow tasks; this helps if the machine is the cause, and is set when the application starts").setting(SPECULATION, true));
    }
    Some(finding)
}
