//! Identifies where a stage stands in its plan, in terms that stay the same from one run to the next and through
//! unskew's rewrites.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use unskew_eventlog::{Application, Metrics, Stage};
use unskew_model::OperatorKind;
use unskew_remedy::helper_columns;

use crate::index::{ApplicationIndex, QueryId, query_of};
use crate::plan::{PlanNode, plain_keys};
use crate::plan_text::{key_name, stem};
use crate::stage::StageView;
use crate::{Completion, Finding, TaskSize, origin};

/// Identifies an operator, or a whole stage, so that it can be found in another run of the job.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    operator: OperatorKind,
    /// The key's columns, or without a shuffle the name of the stage's operation.
    keys: BTreeSet<String>,
    tables: BTreeSet<String>,
    /// The table or folder that the query writes, which tells apart two dbt models with the same operator.
    writes: Option<String>,
}

fn is_renamed(new: &str, old: &str) -> bool {
    new == old || new.ends_with(&format!("_{old}"))
}

impl Place {
    fn new<'a, 'k>(
        view: &StageView<'a>,
        operator: OperatorKind,
        keys: impl IntoIterator<Item = &'k str>,
        nodes: impl IntoIterator<Item = PlanNode<'a>>,
    ) -> Self {
        let with_checkpoints =
            |node: PlanNode<'a>| node.subtree().filter_map(|scan| view.checkpointed(scan)).chain([node]);
        let tables =
            nodes.into_iter().flat_map(with_checkpoints).flat_map(PlanNode::tables).map(|table| stem(&table)).collect();
        let keys = keys.into_iter().map(|key| stem(&key_name(key))).collect();
        Self { operator, keys, tables, writes: view.executions().find_map(origin::written).as_deref().map(stem) }
    }

    /// Whether the place is an operator, rather than a stage as a whole. Unrelated jobs have many whole stages that
    /// look alike.
    pub fn is_operator(&self) -> bool {
        self.operator != OperatorKind::Other
    }

    /// Whether two places are the same, allowing for a remedy. A remedy keeps an operator's kind and tables. It adds
    /// columns to the key, and may put a table's name before a column's.
    pub fn matches(&self, other: &Self) -> bool {
        self.writes == other.writes && self.matches_but_for_target(other)
    }

    /// As [`Self::matches`], but the two queries may write to different tables.
    pub fn matches_but_for_target(&self, other: &Self) -> bool {
        self.matches_but_for(other, helper_columns::is_shuffle_key)
    }

    /// As [`Self::matches_but_for_target`], but one key may have any extra columns, since a salt that was added by hand
    /// may have any name.
    pub fn resembles(&self, other: &Self) -> bool {
        let has_key = |place: &Self| place.is_operator() && !place.keys.is_empty();
        self.matches_but_for_target(other) || (has_key(self) && has_key(other) && self.matches_but_for(other, |_| true))
    }

    /// Whether this place is a window on the key of `join`. Such a window runs in the join's tasks until a remedy gives
    /// it a shuffle.
    pub fn follows(&self, join: &Self) -> bool {
        let keys = self.keys.iter().filter(|key| !helper_columns::is_shuffle_key(key)).collect_vec();
        (self.operator, join.operator) == (OperatorKind::Window, OperatorKind::Join)
            && (&self.tables, &self.writes) == (&join.tables, &join.writes)
            && !keys.is_empty()
            && keys.iter().all(|key| join.keys.iter().any(|join_key| is_renamed(key, join_key)))
    }

    fn matches_but_for(&self, other: &Self, may_be_added: impl Fn(&str) -> bool) -> bool {
        let extends = |more: &Self, fewer: &Self| {
            fewer.keys.iter().all(|key| more.keys.iter().any(|new_key| is_renamed(new_key, key)))
                && more
                    .keys
                    .iter()
                    .all(|new_key| may_be_added(new_key) || fewer.keys.iter().any(|key| is_renamed(new_key, key)))
        };
        (self.operator, &self.tables) == (other.operator, &other.tables)
            && (extends(self, other) || extends(other, self))
    }
}

/// What a comparison of two runs needs to know of every stage that ran, by the stage's id and attempt.
pub struct Places(pub BTreeMap<(u32, u32), PlacedStage>);

pub struct PlacedStage {
    /// A place for each operator in the stage, and last a place for the stage as a whole.
    pub places: Vec<Place>,
    pub largest_task: TaskSize,
    /// Whether the stage's query ran to its end. See [`Completion::is_finished`].
    pub is_finished: bool,
    /// Whether the stage left most of its shuffled input unread, as it does under a limit.
    pub is_preview: bool,
    /// The SQL execution that the stage is part of, or else its job.
    pub query: QueryId,
}

impl Places {
    pub fn of(application: &Application) -> Self {
        let (index, completion) = (ApplicationIndex::new(application), Completion::of(application));
        let placed = |view: StageView| PlacedStage {
            places: places(&view),
            largest_task: TaskSize::largest(&view.loads.iter().map(|load| TaskSize::of(&view, load)).collect_vec()),
            is_finished: completion.is_finished(view.stage),
            is_preview: is_preview(&view),
            query: query_of(application, view.stage),
        };
        let ran = application.stages.iter().filter(|(_, stage)| !stage.tasks.is_empty());
        let views = ran.map(|(id, stage)| (*id, index.view(stage))).filter(|(_, view)| !view.is_sampling());
        Self(views.map(|(id, view)| (id, placed(view))).collect())
    }

    pub fn of_finding(&self, finding: &Finding) -> Option<&Place> {
        let places = &self.0.get(&(finding.stage_id, finding.attempt))?.places;
        let is_of_finding = |place: &&Place| {
            place.operator == finding.operator && finding.key_columns.iter().all(|key| place.keys.contains(&stem(key)))
        };
        places.iter().find(is_of_finding).or(places.last())
    }
}

fn is_preview(view: &StageView) -> bool {
    let total = |stage: &Stage, pick: fn(&Metrics) -> u64| stage.successes().map(|task| task.metric(pick)).sum::<u64>();
    let spared = view.inputs.iter().filter(|(exchange, _)| view.is_skipped_for_cache(*exchange));
    let spared = spared.filter_map(|(_, map)| Some(map.as_ref()?.id)).collect_vec();
    let maps = view.index.parents(view.stage).into_iter().filter(|map| !spared.contains(&map.id));
    let written = maps.map(|map| total(map, |m| m.shuffle_write_records));
    view.stage.attempt == 0 && total(view.stage, |m| m.shuffle_read_records) < written.sum::<u64>() / 2
}

fn places<'a>(view: &StageView<'a>) -> Vec<Place> {
    let of_join = |node: PlanNode<'a>| {
        let keys = node.join()?.keys.into_iter().flat_map(|keys| plain_keys(&keys)).map(|(key, _)| key).collect_vec();
        (!keys.is_empty()).then(|| Place::new(view, OperatorKind::Join, keys, [node]))
    };
    let of_shuffle = |exchange: PlanNode<'a>| {
        let (operator, consumer) = exchange.reading_operator();
        let keys = exchange.key_names();
        // A salted join's second shuffle gathers the copies of a row by generated columns, so it is placed by the join
        // below it.
        let gathers = !keys.is_empty() && keys.iter().all(|key| stem(key) == helper_columns::COPY_GROUP);
        let join = if gathers { exchange.subtree().find_map(of_join) } else { consumer.and_then(of_join) };
        join.unwrap_or_else(|| Place::new(view, operator, keys.iter().map(String::as_str), [exchange]))
    };
    let exchanges = || view.inputs.iter().map(|(exchange, _)| *exchange);
    let name = if view.execution.is_some() { "" } else { &view.stage.name };
    let whole = Place::new(
        view,
        OperatorKind::Other,
        [name].into_iter().chain(exchanges().flat_map(|exchange| exchange.shuffle().keys)),
        exchanges().chain(view.running.iter().copied()),
    );
    let of_scan = |node: PlanNode<'a>| {
        node.kind
            .is_scan()
            .then(|| Place::new(view, OperatorKind::Scan, [], [node]))
            .filter(|place| !place.tables.is_empty())
    };
    // All the stages of a cure stand for the operators that it replaced, whatever nodes they run.
    let of_cured = |exchange: PlanNode<'a>| {
        let is_cured = |node: &PlanNode| node.cure().is_some();
        match view.index.reports_on([exchange]).next() {
            _ if exchange.feeds_original_operator() => {
                let joins = exchange.above_in_stage().take_while(is_cured).filter_map(of_join);
                [of_shuffle(exchange)].into_iter().chain(joins).collect()
            }
            Some(report) => {
                let keys = report.key_columns.iter().map(String::as_str);
                vec![Place::new(view, report.operator, keys, exchange.cure())]
            }
            None => Vec::new(),
        }
    };
    let cured = view.cures().unique_by(|cure| cure.id).flat_map(PlanNode::cured_shuffles).flat_map(of_cured);
    let is_as_written = |node: &PlanNode| node.cure().is_none();
    let running = view.running.iter().copied().filter(is_as_written);
    let running = running.filter_map(|node| of_join(node).or_else(|| of_scan(node)));
    let read = exchanges().filter(|exchange| is_as_written(exchange) && !view.is_skipped_for_cache(*exchange));
    cured.chain(read.map(of_shuffle)).chain(running).chain([whole]).collect()
}
