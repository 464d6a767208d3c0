//! Finds a task that ran out of memory, where no other cause shows. The task's peers may have died with it, or never
//! started.

use unskew_eventlog::Outcome;
use unskew_model::units::counted;

use super::StageAnalysis;
use crate::plan::Partitioning;
use crate::{Advice, Cause, Finding};

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let loads = &analysis.view.loads;
    let died = loads.iter().filter(|load| matches!(load.task.outcome, Outcome::Failed { out_of_memory: true, .. }));
    let load = died.max_by_key(|load| load.ms)?;
    let finished = analysis.view.stage.successes().count();
    let explanation = format!(
        "Task {} failed, and {finished} of the stage's {} finished. The log does not show that it had more data than \
        the others.",
        load.task.id,
        counted(analysis.view.stage.planned_tasks as u64, "task"),
    );
    let mut finding = analysis.finding(Cause::OutOfMemory, load, explanation);
    let memory = "give each task more memory: raise spark.executor.memory, or for Python's workers \
        spark.executor.memoryOverhead, or run fewer tasks at once with spark.task.cpus";
    finding.remedies.push(Advice::new("more_memory", memory));
    let exchange = analysis.view.hot_input(load).map(|(exchange, _)| exchange);
    if let Some(exchange) = exchange.filter(|exchange| exchange.shuffle().partitioning != Partitioning::Single) {
        analysis.attribute_to_shuffle(&mut finding, exchange, load);
        (finding.operator_query, finding.python_call) = (None, None);
        let partitions = format!(
            "unless one key has most of the task's rows, shuffle into more than {}, so that each task holds fewer",
            counted(exchange.shuffle().partitions as u64, "partition")
        );
        finding.remedies.push(Advice::new("more_partitions", partitions));
    }
    Some(finding)
}
