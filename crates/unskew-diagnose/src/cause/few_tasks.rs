//! Finds a stage that AQE left with too few tasks. AQE merges partitions by their bytes, so a small shuffle gets one
//! task or a few, however costly its rows are.

use unskew_eventlog::Metric;
use unskew_model::node::NodeKind;
use unskew_model::units::{bytes, count, counted, duration};
use unskew_model::{OperatorKind, SparkVersion, conf};

use super::{MANY_ROWS, SEVERAL_SECONDS_MS, StageAnalysis, advice, join_explosion};
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::{Advice, Cause, Finding, TaskSize};

/// How long a task with few rows, or on a cold executor, must take to be reported. A shorter task may be all start-up,
/// or the commit of a write.
const LONG_MS: u64 = 10_000;
/// The fewest rows that are worth sharing between more tasks.
const FEW_ROWS: u64 = 10;
pub const MORE_TASKS: &str = "more_tasks";

/// Returns the stage's shuffle and its longest task, if AQE merged the partitions so far that at least half of the
/// cores had no task.
fn merged_shuffle<'a>(analysis: &StageAnalysis<'a>) -> Option<(PlanNode<'a>, TaskLoad<'a>)> {
    let (view, tasks) = (analysis.view, analysis.view.stage.planned_tasks);
    let load = *view.loads.iter().max_by_key(|load| load.ms)?;
    let (exchange, _) = view.hot_input(&load)?;
    let is_merged = matches!(exchange.reader_kind(), NodeKind::ShuffleRead { is_coalesced: true, is_split: false, .. });
    let are_few = 2 * tasks <= view.cluster().cores.max(2) && 4 * tasks <= exchange.shuffle().partitions;
    (is_merged && are_few && !analysis.is_coalesced()).then_some((exchange, load))
}

/// Returns a join that produced over twice as many rows in a task as the task read, if there is such a join.
fn multiplying_join<'a>(analysis: &StageAnalysis<'a>, load: &TaskLoad) -> Option<PlanNode<'a>> {
    let multiplies = |join: &PlanNode| load.task.update(join.metric(Metric::OutputRows)) > 2 * load.records();
    analysis.view.running.iter().copied().filter(|node| node.kind.is_shuffle_join()).find(multiplies)
}

/// Returns the merged shuffle and the longest task, if that task was also slow and had enough rows to share.
pub fn slow_and_merged<'a>(analysis: &StageAnalysis<'a>) -> Option<(PlanNode<'a>, TaskLoad<'a>)> {
    let (exchange, load) = merged_shuffle(analysis)?;
    let rows = load.records().max(TaskSize::of(analysis.view, &load).output_rows);
    let is_all_work = rows >= MANY_ROWS && !analysis.view.index.is_cold(load.task);
    let is_slow = load.ms >= if is_all_work { SEVERAL_SECONDS_MS } else { LONG_MS };
    (load.finished() && is_slow && rows >= FEW_ROWS).then_some((exchange, load))
}

pub fn find(analysis: &StageAnalysis) -> Option<Finding> {
    let (exchange, load) = slow_and_merged(analysis)?;
    let made = TaskSize::of(analysis.view, &load).output_rows;
    let tasks = analysis.view.stage.planned_tasks as u64;
    let multiplied = if made > 2 * load.records() { format!(", made {} rows", count(made)) } else { String::new() };
    let explanation = format!(
        "AQE merged {} into {}, going by their size of {}. {} read {} records{multiplied} and took {}.",
        counted(exchange.shuffle().partitions as u64, "partition"),
        counted(tasks, "task"),
        bytes(analysis.view.loads.iter().map(|load| load.shuffled.bytes).sum()),
        if tasks == 1 { "It" } else { "The longest" },
        count(load.records()),
        duration(load.ms),
    );
    let mut finding = analysis.finding(Cause::FewTasks, &load, explanation);
    match multiplying_join(analysis, &load) {
        Some(join) => {
            let spreading = join_explosion::attribute_to_join(analysis, &mut finding, join, &load);
            finding.evidence.iter_mut().for_each(|evidence| evidence.has_quadratic_cost = true);
            finding.remedies.push(spreading);
        }
        None => {
            analysis.attribute_to_shuffle(&mut finding, exchange, &load);
            (finding.operator_query, finding.python_call) = (None, None);
            // An aggregate combines a key's rows before the shuffle, so a count of those rows explains nothing.
            if finding.operator == OperatorKind::Aggregate {
                (finding.key_query, finding.evidence, finding.key_remarks) = (None, None, Vec::new());
            }
            if exchange.reader_of_layout().is_none() && !advice::is_icebergs(analysis.view, exchange) {
                let description =
                    "put a repartition(n), with no columns, just before the costly step, or after an explode";
                finding.remedies.push(Advice::new("repartition", description));
            }
        }
    }
    Some(finding)
}

/// Adds the advice to keep more tasks, if AQE merged the stage's partitions into too few. This advice comes first,
/// because AQE would merge a remedy's pieces too, whatever else is wrong with the stage.
pub fn advise(analysis: &StageAnalysis, finding: &mut Finding) {
    let is_of_shuffle = matches!(finding.cause, Cause::FewTasks | Cause::KeySkew | Cause::JoinExplosion);
    let is_only_cause = finding.cause == Cause::FewTasks || analysis.view.stage.planned_tasks == 1;
    let Some((exchange, load)) = merged_shuffle(analysis).filter(|_| is_of_shuffle && is_only_cause) else { return };
    let settings = &analysis.view.conf;
    // More tasks do not help if the rows lie in one partition, or if the work is to copy one row.
    let is_past_help =
        load.shuffled.bytes > 4 * settings.number(conf::MIN_PARTITION_SIZE) && settings.flag(conf::PARALLELISM_FIRST);
    if (is_past_help && !advice::is_icebergs(analysis.view, exchange) && !finding.remedies.is_empty())
        || finding.is_of_repeated_row()
    {
        return;
    }
    let for_session = "it affects every later query of the session";
    let advice = match finding.operator {
        OperatorKind::Repartition
            if advice::is_icebergs(analysis.view, exchange)
                && let Some(advice) = advice::for_write(analysis.view, exchange, &load) =>
        {
            advice
        }
        // Where rows are multiplied or tested in pairs, equal bytes are not equal work, so merging is turned off.
        _ if finding.remedies.iter().any(|remedy| remedy.remedy.is_some()) || settings.version < SparkVersion(3, 2) => {
            Advice::new(MORE_TASKS, format!("keep AQE from merging the partitions; {for_session}"))
                .setting(conf::COALESCE, false)
        }
        _ => {
            let advice = Advice::new(MORE_TASKS, format!("let AQE leave a task for each core; {for_session}"))
                .setting(conf::MIN_PARTITION_SIZE, "1k");
            if settings.flag(conf::PARALLELISM_FIRST) { advice } else { advice.setting(conf::PARALLELISM_FIRST, true) }
        }
    };
    finding.remedies.retain(|existing| existing.name != advice.name);
    finding.remedies.insert(0, advice);
}
