//! Estimates, from a log alone, the statistics that are needed to choose remedies and to price them.
//!
//! A log names no key, but a task that read far more than its share must hold a hot key. So each such task stands for
//! one hot key.

use itertools::Itertools;
use unskew_eventlog::{Metric, Stage};
use unskew_model::aqe::Aqe;
use unskew_model::node::NodeKind;
use unskew_model::{DataType, JoinType, OperatorKind, Side, Sides};
use unskew_remedy::price::{Measured, Work};
use unskew_remedy::remedies::window::Layers;
use unskew_remedy::remedies::{broadcast, window};
use unskew_remedy::{
    Action, Candidate, Case, Choice, Cluster, HotKey, JoinShape, Lineage, Observed, Price, Remedy, Shape, Skew,
    Statistics, decide,
};

use crate::chain::OperatorChain;
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::plan_text::{list, split};
use crate::pricing::Prices;
use crate::stage::StageView;
use crate::{Baseline, Finding};

/// A task is taken to hold a hot key if it read more than this many times the rows of the median task.
const HOT_TASK_FACTOR: u64 = 3;
/// The rows by which a partition may exceed the mean through random variation alone.
const FEW_ROWS: u64 = 100;

/// The remedies for a stalled operator, with the estimated statistics that they were chosen from.
pub(crate) struct Estimate {
    pub shape: Shape,
    pub statistics: Statistics,
    cluster: Cluster,
    choice: Choice,
    /// The candidate remedies, with the best first.
    pub candidates: Vec<Candidate>,
    hot: Vec<HotKey>,
}

impl Estimate {
    /// Estimates the remedies for a chain's operator. `is_repeatable` says that a second reading of the inputs is known
    /// to give the same rows.
    pub fn of(view: &StageView, chain: &OperatorChain, is_repeatable: bool) -> Self {
        let (kind, operator) = chain.exchange.reading_operator();
        let join = operator.filter(|node| node.kind.is_join());
        let inputs: Sides<Option<PlanNode>> = match join {
            Some(join) => Side::BOTH.map(|side| join.inputs().nth(side as usize)),
            None => [Some(chain.exchange), None],
        };
        let exchanges =
            inputs.map(|input| input?.descent().take_while(|node| !node.kind.is_join()).find(PlanNode::is_exchange));
        let partitions = match chain.exchange.shuffle().partitions {
            1 => view.conf.shuffle_partitions(),
            several => several,
        };
        let labels = Side::BOTH.map(|side| format!("the {side} side")).into();
        let shape = Shape {
            join: join.map(|node| JoinShape {
                follower: chain.follower().and_then(|node| node.consumer_kind()),
                ..JoinShape::new(node.join().map_or(JoinType::Full, |join| join.join_type), Vec::new())
            }),
            observed: Some(Observed::Stalled),
            lineage: inputs.map(|input| input.map_or(Lineage::SCAN, |input| lineage(input, is_repeatable))),
            ..Shape::new(kind, labels, Vec::new(), partitions)
        };
        let size =
            |exchange: Option<PlanNode>| Some(view.written(exchange?, Metric::DataSize)).filter(|size| *size > 0);
        let counted = skew(view, &shape, exchanges, join).filter(|skew| !skew.hot_keys().is_empty());
        let statistics = counted.map_or(Statistics::Uncounted { bytes: exchanges.map(size) }, Statistics::Counted);
        let (cluster, choice) = (view.cluster(), Choice::default());
        let decision = decide(Case { shape: &shape, statistics: &statistics, cluster: &cluster, choice: &choice });
        let mut candidates = if let Action::Cure(candidates) = decision.action { candidates } else { Vec::new() };
        candidates.retain(|candidate| is_repeatable || candidate.remedy != Remedy::Isolate);
        Self { shape, statistics, cluster, choice, candidates, hot: decision.hot }
    }

    pub fn case(&self) -> Case<'_> {
        Case { shape: &self.shape, statistics: &self.statistics, cluster: &self.cluster, choice: &self.choice }
    }

    /// The side of a join that is small enough to broadcast, if a broadcast is among the candidates.
    pub fn small_side(&self) -> Option<Side> {
        self.candidates.iter().find(|candidate| candidate.remedy == Remedy::Broadcast && candidate.price.is_ok())?;
        broadcast::broadcast_sides(self.case().sizing(&self.hot)).ok().map(|broadcast_sides| broadcast_sides.small)
    }

    /// The price of a join that needs no cure, because AQE splits it once the window after it has a shuffle of its own.
    /// `None` for any other operator.
    pub fn left_to_aqe(&self, chain: &OperatorChain, aqe: Aqe) -> Option<Price> {
        let has_window_next = chain.nodes.get(1).is_some_and(|node| node.kind == NodeKind::Window);
        let is_held_by_window = aqe == Aqe::ExtraShuffle && has_window_next && self.small_side().is_none();
        is_held_by_window.then(|| self.case().sizing(&self.hot).surely_split())?
    }

    /// Gives the finding the prices of doing nothing, of its settings and of its remedies.
    pub fn price(&self, finding: &mut Finding, view: &StageView, chain: &OperatorChain) {
        let Some(prices) = self.prices(view, chain, finding.aqe) else { return };
        for advice in finding.remedies.iter_mut().filter(|advice| advice.name == "aqe_settings") {
            let price = self.case().sizing(&self.hot).with_settings(&advice.conf);
            advice.price = price.and_then(|price| prices.baseline.plausible_quote(&price, 0));
        }
        (finding.as_written, finding.prices) = (Some(prices.baseline.doing_nothing()), Some(prices));
    }

    fn prices(&self, view: &StageView, chain: &OperatorChain, aqe: Aqe) -> Option<Prices> {
        let sizing = self.case().sizing(&self.hot);
        let layers = layers(chain);
        let join = chain.nodes.first().filter(|node| node.kind.is_join());
        let made = |load: &TaskLoad| join.map_or(0, |join| load.task.update(join.metric(Metric::OutputRows)));
        let task_rows = view.loads.iter().map(|load| load.shuffled.records.max(made(load)));
        let mut as_written = sizing.in_tasks(task_rows.collect())?;
        as_written.stages.last_mut()?.work.extend((1..layers.count).map(|_| Work::Window));
        let baseline = Baseline {
            as_written,
            sampling: sizing.sampling()?,
            measured: Some(measured(view)),
            cores: self.cluster.cores,
        };
        let priced = |candidate: &Candidate| Some((candidate.remedy, candidate.price.clone().ok()??));
        let mut of_remedies = self.candidates.iter().filter_map(priced).collect_vec();
        match (self.shape.kind, self.shape.follower()) {
            (OperatorKind::Window, _) => of_remedies = vec![(Remedy::Window, window::usual_price(layers, sizing)?)],
            (_, Some(OperatorKind::Window)) => {
                let of_join = Remedy::ahead_of_follower(self.small_side());
                let cured = of_remedies.into_iter().find(|(remedy, _)| *remedy == of_join).map(|(_, price)| price);
                let joining = self.left_to_aqe(chain, aqe).or(cured)?;
                of_remedies = vec![(Remedy::Window, joining.then(self.windows_over_join(layers)?))];
            }
            (_, Some(_)) => of_remedies.clear(),
            _ => {}
        }
        Some(Prices { baseline, of_remedies })
    }

    fn windows_over_join(&self, layers: Layers) -> Option<Price> {
        let joined = self.statistics.skew()?;
        let shape = Shape::new(OperatorKind::Window, Vec::new(), vec![DataType::Int], self.shape.partitions);
        let keys = joined.keys.iter().map(|key| (key.values.clone(), [key.output_rows, 0])).collect();
        let mut skew = Skew::from_top_keys(keys, [joined.output_rows.iter().sum(), 0], &shape);
        skew.inputs[Side::Left].shuffled_row_bytes = joined.inputs.iter().map(|input| input.shuffled_row_bytes).sum();
        let hot = skew.hot_keys().iter().map(HotKey::counted).collect_vec();
        window::usual_price(
            layers,
            Case { shape: &shape, statistics: &Statistics::Counted(skew), ..self.case() }.sizing(&hot),
        )
    }
}

fn layers(chain: &OperatorChain) -> Layers {
    let only_calls = |window: PlanNode, names: &[&str]| {
        let calls = split(window.arguments(), ", ").first().map_or(Vec::new(), |calls| list(calls));
        calls.iter().all(|call| call.split_once('(').is_some_and(|(name, _)| names.contains(&name)))
    };
    let starts_with_pair = chain.windows().next_tuple().is_some_and(|(first, second)| {
        only_calls(first, &["lag"]) && only_calls(second, &["sum", "count", "avg", "min", "max"])
    });
    Layers { count: chain.windows().count(), starts_with_pair }
}

pub(crate) fn measured(view: &StageView) -> Measured {
    let times = |stage: &Stage| {
        let by_start = stage.successes().sorted_by_key(|task| task.launch_ms);
        by_start.map(|task| task.finish_ms.saturating_sub(task.launch_ms)).collect_vec()
    };
    let unfinished = view.loads.iter().filter(|load| !load.finished()).map(|load| load.ms);
    let row_bytes = |exchange: PlanNode| {
        view.written(exchange, Metric::DataSize) as f64 / view.written(exchange, Metric::RecordsWritten).max(1) as f64
    };
    Measured {
        row_bytes: view.inputs.iter().map(|(exchange, _)| row_bytes(*exchange)).sum(),
        writing_ms: view.inputs.iter().filter_map(|(_, maps)| *maps).flat_map(times).sum(),
        operator_ms: unfinished.chain(times(view.stage)).collect(),
    }
}

fn lineage(input: PlanNode, is_repeatable: bool) -> Lineage {
    let below_shuffle = input.descent().skip_while(|node| !node.is_exchange()).skip(1);
    let is_cached = NodeKind::picks_from_cache(below_shuffle.map(|node| node.kind));
    let mut lineage = Lineage { scans: 0, is_cached, ..Lineage::SCAN };
    for node in input.subtree() {
        lineage.scans += u64::from(node.kind.is_scan());
        lineage.operators += u64::from(node.consumer_kind().is_some() || node.kind == NodeKind::Limit);
    }
    // An input that cannot safely be read twice is given an operator, so that it counts as too costly to read twice.
    Lineage { operators: lineage.operators.max(u64::from(!is_repeatable)), ..lineage }
}

/// Estimates the hot keys from what each task read. Returns `None` if the shuffled records are not the operator's rows,
/// or if some task did not finish.
fn skew(view: &StageView, shape: &Shape, exchanges: Sides<Option<PlanNode>>, join: Option<PlanNode>) -> Option<Skew> {
    let written = |side: Side, metric: Metric| exchanges[side].map_or(0, |exchange| view.written(exchange, metric));
    let total = Side::BOTH.map(|side| written(side, Metric::RecordsWritten));
    let is_whole = total[Side::Left] > 0 && (join.is_none() || total[Side::Right] > 0);
    if shape.kind == OperatorKind::Aggregate || !is_whole || view.loads.iter().any(|load| !load.finished()) {
        return None;
    }
    let usual = unskew_model::quantile::median(view.loads.iter().map(|load| load.shuffled.records));
    let stands_out = |load: &&TaskLoad| load.shuffled.records > HOT_TASK_FACTOR * usual || view.loads.len() == 1;
    let hot_loads =
        view.loads.iter().filter(stands_out).k_largest_by_key(100, |load| load.shuffled.records).collect_vec();
    let read = |side: Side, load: &TaskLoad| exchanges[side].map_or(0, |exchange| view.read_of(exchange, load).records);
    let in_each_partition = Side::BOTH.map(|side| {
        let rest = total[side].saturating_sub(hot_loads.iter().map(|load| read(side, load)).sum());
        rest / shape.partitions.saturating_sub(hot_loads.len()).max(1) as u64
    });
    let key = |(at, load): (usize, &&TaskLoad)| {
        let mut rows = Side::BOTH.map(|side| read(side, load).saturating_sub(in_each_partition[side]));
        let fewer = if rows[Side::Left] < rows[Side::Right] { Side::Left } else { Side::Right };
        if let Some(join) = join {
            let by_output = (load.task.update(join.metric(Metric::OutputRows)) / rows[fewer.other()].max(1)).max(1);
            // A hot key's partners are estimated from the join's output. The rows that a task read mislead: a few
            // partners are lost among the other keys' rows, and a task that AQE merged reads many rows that are not
            // partners.
            let are_few = rows[fewer] <= HOT_TASK_FACTOR * in_each_partition[fewer].max(FEW_ROWS);
            rows[fewer] = if are_few { by_output } else { rows[fewer].min(by_output) };
        }
        (vec![Some(at.to_string())], rows)
    };
    let with_numbered_keys = Shape { key_types: vec![DataType::Int], ..shape.clone() };
    let mut skew = Skew::from_top_keys(hot_loads.iter().enumerate().map(key).collect(), total, &with_numbered_keys);
    for side in Side::BOTH {
        let (input, rows) = (&mut skew.inputs[side], total[side].max(1) as f64);
        input.row_bytes = written(side, Metric::DataSize) as f64 / rows;
        input.shuffled_row_bytes = written(side, Metric::BytesWritten) as f64 / rows;
        let maps = exchanges[side].and_then(|exchange| view.writer_of(exchange));
        let records =
            maps.iter().flat_map(|maps| maps.successes()).map(|task| task.metric(|m| m.shuffle_write_records));
        input.map_shares = records.map(|records| records as f64 / rows).collect();
    }
    Some(skew)
}
