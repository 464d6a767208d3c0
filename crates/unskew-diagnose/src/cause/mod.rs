//! Finds why a stage is slow, with one file for each cause. The first cause that fits is the stage's finding.

mod advice;
mod few_keys;
mod few_tasks;
mod hot_bucket;
mod input_skew;
mod join_explosion;
mod key_skew;
mod large_row;
mod merged;
mod out_of_memory;
mod quadratic;
mod repeated_row;
mod single_partition;
mod slow_task;
mod warm_up;

pub use few_tasks::MORE_TASKS;
use itertools::Itertools;
use unskew_eventlog::Outcome;
use unskew_model::aqe::Aqe;
use unskew_model::quantile::{lower_median, median};
use unskew_model::units::{duration, over};
use unskew_model::{OperatorKind, Severity};

use crate::chain::OperatorChain;
use crate::load::{Amount, TaskLoad};
use crate::origin::action_of;
use crate::plan::PlanNode;
use crate::stage::StageView;
use crate::{
    Cause, Confirmation, Evidence, Finding, Origin, Straggler, plan_outline, plugin_advice, schedule, trace,
    usable_advice,
};

/// A task must take this much longer than its peers' median to stand out. Less is noise, whatever the ratio.
const NOISE_MS: u64 = 1_000;
/// The duration below which a slow task may just have met a pause of the JVM.
const COUPLE_OF_SECONDS_MS: u64 = 1_500;
/// The time that a task must take, or exceed its peers by, where its data alone does not show it to be skewed.
const SEVERAL_SECONDS_MS: u64 = 3_000;
/// How many times its peers' median a straggler's time and data must be.
const UNEVEN_RATIO: f64 = 3.0;
/// How many times its peers' median time a task must take to stand out with no more data than they have.
const SLOW_TASK_RATIO: f64 = 5.0;
/// The fewest rows for which a slow task without peers is blamed on its data, rather than on start-up.
const MANY_ROWS: u64 = 50_000;

/// A stage and its slow tasks, which each cause examines.
pub struct StageAnalysis<'a> {
    view: &'a StageView<'a>,
    /// The tasks that read any data, or all the tasks if none did.
    busy: Vec<TaskLoad<'a>>,
    /// The tasks that took much longer than their peers, with the slowest first.
    slow: Vec<TaskLoad<'a>>,
    map_path: &'a dyn Fn(&str) -> String,
}

/// Returns the stage's finding, with its advice, if any cause fits.
pub fn examine(view: &StageView, map_path: &dyn Fn(&str) -> String) -> Option<Finding> {
    let analysis = StageAnalysis::of(view, map_path);
    let causes = [
        repeated_row::find,
        large_row::find,
        key_skew::find,
        join_explosion::find,
        hot_bucket::find,
        input_skew::find,
        key_skew::find_split,
        quadratic::find,
        single_partition::find,
        few_keys::find,
        few_tasks::find,
        out_of_memory::find,
        slow_task::find,
    ];
    let mut finding = causes.iter().find_map(|find| find(&analysis))?;
    if finding.origin.is_merge && finding.operator == OperatorKind::Join && !finding.remedies.is_empty() {
        finding.remedies.retain(|advice| advice.name == "aqe_settings");
        finding.remedies.push(advice::for_merge());
        (finding.operator_query, finding.last_advice) = (None, Vec::new());
    }
    usable_advice::drop_code(&mut finding);
    let mut remedies = std::mem::take(&mut finding.remedies);
    for (remedy, advice) in remedies.iter_mut().filter_map(|advice| Some((advice.remedy?, advice))) {
        advice.python = finding.python_call.as_ref().map(|calls| calls.using(remedy, None));
        advice.price = finding.quote(remedy, false);
    }
    finding.remedies = remedies;
    finding.remedies.append(&mut finding.last_advice);
    few_tasks::advise(&analysis, &mut finding);
    plugin_advice::advise(&mut finding, view);
    usable_advice::keep_settings(&mut finding);
    Some(finding)
}

/// Returns a finding of low severity for a stage in which no task stands out. The finding is about the task that read
/// the most.
pub fn without_straggler(view: &StageView, cause: Cause, explanation: String) -> Option<Finding> {
    let analysis = StageAnalysis::of(view, &str::to_owned);
    let load = analysis.busy.iter().max_by_key(|load| load.shuffled.bytes)?;
    Some(Finding {
        severity: Severity::Low,
        time_lost_ms: 0,
        on_more_cores: None,
        ..analysis.finding(cause, load, explanation)
    })
}

impl<'a> StageAnalysis<'a> {
    fn of(view: &'a StageView<'a>, map_path: &'a dyn Fn(&str) -> String) -> Self {
        let analysis = Self { view, busy: view.busy(), slow: Vec::new(), map_path };
        let long = analysis.busy.iter().filter(|load| load.ms >= NOISE_MS).k_largest_by_key(20, |load| load.ms);
        Self { slow: long.filter(|load| analysis.stands_out(load)).copied().collect(), ..analysis }
    }

    /// A task's peers: the stage's other tasks that had data and finished.
    fn peers(&self, load: &TaskLoad) -> impl Iterator<Item = &TaskLoad<'a>> {
        self.busy.iter().filter(|peer| peer.finished() && !std::ptr::eq(peer.task, load.task))
    }

    fn peer_median(&self, load: &TaskLoad, measure: impl Fn(&TaskLoad) -> u64) -> Option<u64> {
        lower_median(self.peers(load).map(measure))
    }

    fn is_uneven(&self, load: &TaskLoad, measure: impl Fn(&TaskLoad) -> u64) -> bool {
        self.peer_median(load, &measure).is_some_and(|usual| over(measure(load), usual) >= UNEVEN_RATIO)
    }

    /// Whether a task's CPU time explains why it is slow. On a busy host every task gets only a part of a core, while a
    /// task that waits gets a far smaller part than its peers.
    fn computed_more(&self, load: &TaskLoad) -> bool {
        let usual = self.peer_median(load, |peer| peer.cpu_ms()).zip(self.peer_median(load, |peer| peer.ms));
        usual.is_some_and(|(cpu_ms, ms)| {
            let keeps_pace = 4.0 * over(load.cpu_ms(), load.ms) >= over(cpu_ms, ms);
            let excess_ms = if keeps_pace { NOISE_MS / 2 } else { SEVERAL_SECONDS_MS };
            over(load.cpu_ms(), cpu_ms) >= SLOW_TASK_RATIO && load.cpu_ms() >= cpu_ms + excess_ms
        })
    }

    /// Whether a task read far more than its peers, in bytes or in records. Bytes count too because `collect_list`
    /// sends one record for each key, however large.
    fn reads_more(&self, load: &TaskLoad, amount: fn(&TaskLoad) -> Amount) -> bool {
        self.is_uneven(load, |peer| amount(peer).bytes) || self.is_uneven(load, |peer| amount(peer).records)
    }

    /// The slowest task that stands out in time and passes a test of its data.
    fn straggler(&self, test: impl Fn(&TaskLoad) -> bool) -> Option<TaskLoad<'a>> {
        self.slow.iter().find(|load| test(load)).copied()
    }

    fn stands_out(&self, load: &TaskLoad) -> bool {
        self.peer_median(load, |peer| peer.ms).is_some_and(|usual| {
            // A task that died or is still running would have taken longer than the log shows.
            let is_slow = |ms: u64| ms >= usual + NOISE_MS && (over(ms, usual) >= UNEVEN_RATIO || !load.finished());
            // One pause of the JVM can make a task take a second, so a short task counts only if its data explains its
            // time.
            let is_no_pause = || load.ms >= COUPLE_OF_SECONDS_MS || is_slow(self.explained_ms(load));
            is_slow(load.ms) && is_slow(self.warm_ms(load)) && is_no_pause()
        })
    }

    /// A task's time, but no more than its data explains at the pace of its peers.
    fn explained_ms(&self, load: &TaskLoad) -> u64 {
        let measures: [fn(&TaskLoad) -> u64; 3] = [
            |load| load.records(),
            |load| load.shuffled.bytes + load.scanned.bytes,
            |load| load.task.updates.iter().map(|(_, amount)| *amount).max().unwrap_or(0),
        ];
        let more = measures.map(|measure| over(measure(load), self.peer_median(load, measure).unwrap_or(0)));
        let explained =
            self.peer_median(load, |peer| peer.ms).unwrap_or(0).max(1) as f64 * more.into_iter().fold(1.0, f64::max);
        load.ms.min(explained as u64)
    }

    fn finding(&self, cause: Cause, load: &TaskLoad, explanation: String) -> Finding {
        let is_alone = matches!(cause, Cause::FewKeys | Cause::FewTasks | Cause::SinglePartition);
        self.finding_against(cause, load, is_alone, explanation)
    }

    /// Returns a finding about a task, with no operator or advice yet. A task that `is_alone`, as the only busy task or
    /// one of a few, is judged against the tasks that had nothing to do.
    fn finding_against(&self, cause: Cause, load: &TaskLoad, is_alone: bool, explanation: String) -> Finding {
        let (view, origin) = (self.view, Origin::of(self.view, None));
        let usual = self
            .peer_median(load, |peer| peer.ms)
            .filter(|_| !is_alone)
            .unwrap_or_else(|| median(view.loads.iter().filter(|load| load.is_empty()).map(|load| load.ms)));
        let mut severity = Severity::of_task(load.ms.saturating_sub(usual), over(load.ms, usual));
        let ran_out_of_memory = view.stage.tasks.iter().any(|task| {
            task.index == load.task.index && matches!(task.outcome, Outcome::Failed { out_of_memory: true, .. })
        });
        let ending = match &load.task.outcome {
            _ if ran_out_of_memory && load.finished() => " An earlier attempt of it ran out of memory.".into(),
            _ if ran_out_of_memory => format!(" It ran out of memory after {}.", duration(load.ms)),
            Outcome::Failed { reason, .. } => format!(" It failed with {reason} after {}.", duration(load.ms)),
            Outcome::Running | Outcome::Killed => format!(" It had not finished after {}.", duration(load.ms)),
            _ => String::new(),
        };
        if matches!(load.task.outcome, Outcome::Failed { .. }) && cause != Cause::SlowTask {
            severity = Severity::Critical;
        }
        let even_ms = (cause == Cause::SlowTask).then_some(usual);
        let (cores, time_lost_ms, on_more_cores) = match load.finished() {
            true => schedule::time_lost(view, even_ms),
            // A replay would end an unfinished task where the log ends, as if the task had finished there.
            false => (view.cluster().cores, load.ms.saturating_sub(usual), None),
        };
        let mut peers = self.peers(load).collect_vec();
        if peers.is_empty() {
            peers.extend(view.loads.iter().filter(|peer| peer.finished() && !std::ptr::eq(peer.task, load.task)));
        }
        Finding {
            stage_id: view.stage.id,
            attempt: view.stage.attempt,
            severity,
            cause,
            operator: OperatorKind::Other,
            operator_name: action_of(&view.stage.name).unwrap_or("stage").into(),
            key_columns: Vec::new(),
            masked_key_columns: Vec::new(),
            source: origin.source(view),
            origin,
            explanation: explanation + &ending,
            slowest_task_ms: load.ms,
            task: Straggler::of(view, load, &peers),
            time_lost_ms,
            cores,
            on_more_cores,
            repeats: None,
            aqe: Aqe::NotApplicable,
            aqe_reason: None,
            hot_keys: Vec::new(),
            confirmation: Confirmation::NotCounted,
            key_remarks: Vec::new(),
            plugin: None,
            key_query: None,
            operator_query: None,
            remedies: Vec::new(),
            as_written: None,
            evidence: None,
            python_call: None,
            has_dominant_key: false,
            doubts: Default::default(),
            prices: None,
            last_advice: Vec::new(),
            plan: Vec::new(),
        }
    }

    /// Makes the finding name the operator that reads a shuffle, its key, and the query that counts the key. Returns
    /// the operator's node.
    fn attribute_to_shuffle(
        &self,
        finding: &mut Finding,
        exchange: PlanNode<'a>,
        load: &TaskLoad,
    ) -> Option<PlanNode<'a>> {
        let (operator, consumer) = exchange.reading_operator();
        (finding.operator, finding.plan) = (operator, plan_outline::outline(exchange));
        finding.operator_name = consumer.map_or(operator.to_string(), title);
        finding.set_key_of(exchange);
        finding.origin = Origin::of(self.view, consumer.or(Some(exchange)));
        let chain = OperatorChain::of(exchange);
        Evidence::attach(finding, self.view, &chain, load, self.map_path);
        finding.last_advice = trace::window_advice(&chain);
        consumer
    }
}

/// An operator's name for a report, such as `SortMergeJoin (inner)`.
fn title(operator: PlanNode) -> String {
    let join_type = operator.join().map_or(String::new(), |join| format!(" ({})", join.join_type));
    format!("{}{join_type}", operator.name.split('(').next().unwrap_or_default())
}
