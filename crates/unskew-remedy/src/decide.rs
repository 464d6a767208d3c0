//! The one decision: leave an operator alone, or try these remedies in this order.
//!
//! `diagnose`, `plan`, `fix` and the drop-ins all ask [`decide`]. They differ only in the facts that they bring.

use itertools::Itertools;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::units::{counted, duration, ratio};
use unskew_model::value::Value;
use unskew_model::{KeyValues, OperatorKind, Side};

use crate::case::{Case, Choice};
use crate::price::Pace;
use crate::remedies;
use crate::{Harmless, HotKey, HotSide, Observed, Prediction, Price, Remedy, Result, Shape, Sizing};

/// The least loss of time for which a cure is withheld. Estimates are rough, so a loss below this, or below a third of
/// the time as written, may be no loss at all.
const CLEAR_LOSS_MS: u64 = 2_000;
/// A remedy counts as expensive if it does over this many times the work of the cheapest remedy that evens out the
/// tasks.
const EXPENSIVE_RATIO: f64 = 1.5;

#[derive(Debug, Clone)]
pub struct Decision {
    /// What Spark will do with the operator as written. `None` when nothing was counted.
    pub prediction: Option<Prediction>,
    pub hot: Vec<HotKey>,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Leave(Reason),
    /// The remedies to try, with the best first. If a remedy's recipe declines, the next remedy is tried.
    Cure(Vec<Candidate>),
}

#[derive(Debug, Clone)]
pub struct Candidate {
    pub remedy: Remedy,
    /// The remedy's estimated price, or why the remedy declines. The price is `None` where nothing was counted, and the
    /// written recipe may give a more exact price.
    pub price: Result<Option<Price>>,
}

/// Why an operator needs no remedy.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("no key is hot: the largest partition is {} the mean", ratio(*.0))]
    NoHotKey(f64),
    #[error("no key is hot enough to cut, though the largest partition is {} the mean", ratio(*.0))]
    NoKeyToCut(f64),
    #[error("{}", .0.reason())]
    Harmless(Harmless),
    #[error("Spark broadcasts one side, so the key is not shuffled")]
    Broadcast,
    /// Spark handles the skew by itself. The text is the reason in the prediction's verdict.
    #[error("{0}")]
    SparkCopes(String),
    #[error("its largest task, of {}, is trivial beside the rest of the query", counted(*.0, "row"))]
    Trivial(u64),
    #[error("the window on the same key gets a shuffle of its own, and then {0}")]
    WithFollower(String),
    #[error(
        "on {}, a cure would take about {} longer than its slow task does; name a remedy to apply it all the same",
        counted(*cores as u64, "core"), duration(*loss_ms)
    )]
    CheaperThanCure { cores: usize, loss_ms: u64 },
    #[error("a cure would add a shuffle to a query that has none; name a remedy to apply it all the same")]
    NoShuffle,
    #[error("{0} is no remedy for it")]
    OtherRemedy(Remedy),
    #[error("none of the given hot keys fits its key, and nothing was counted")]
    NotCounted,
}

impl Choice {
    /// Whether counting the keys could change the decision. A front end for which counting is costly asks this first.
    pub fn needs_counts(&self, shape: &Shape) -> bool {
        self.hot_keys.is_none() && self.reason_without_counts(shape).is_none()
    }

    /// Returns a reason to leave the operator as written that holds whatever the operator's keys are.
    fn reason_without_counts(&self, shape: &Shape) -> Option<Reason> {
        match (self.remedy, shape.observed) {
            (Some(remedy), _) => (remedy.operator() != shape.kind).then_some(Reason::OtherRemedy(remedy)),
            (None, Some(Observed::Broadcast)) => Some(Reason::Broadcast),
            (None, Some(Observed::HeldByWindow)) => Some(Reason::WithFollower("AQE splits the join".into())),
            (None, Some(Observed::Stalled)) => None,
            (None, None) => shape.harmless.map(Reason::Harmless),
        }
    }
}

pub fn decide(case: Case) -> Decision {
    let skew = case.statistics.skew();
    let prediction = skew.map(|skew| case.shape.predict(skew, case.cluster));
    let given = case.given_keys();
    let is_automatic = case.choice.remedy.is_none() && given.is_empty() && case.shape.observed.is_none();
    let reason = case
        .choice
        .reason_without_counts(case.shape)
        .or_else(|| case.reason_to_leave(!given.is_empty(), prediction.as_ref()));
    let hot = match skew {
        Some(skew) if given.is_empty() => skew.hot_keys().iter().map(HotKey::counted).collect(),
        _ => given,
    };
    let action = reason.map_or_else(|| Action::Cure(case.ranked(&hot)), Action::Leave);
    let action = match (action, &prediction) {
        (Action::Cure(candidates), Some(prediction)) if is_automatic => {
            case.reason_to_leave_stalled(&hot, prediction, &candidates).map_or(Action::Cure(candidates), Action::Leave)
        }
        (action, _) => action,
    };
    Decision { prediction, hot, action }
}

impl<'a> Case<'a> {
    pub fn sizing(self, hot: &'a [HotKey]) -> Sizing<'a> {
        Sizing { case: self, hot }
    }

    fn reason_to_leave(&self, has_given_keys: bool, prediction: Option<&Prediction>) -> Option<Reason> {
        let (shape, is_named) = (self.shape, self.choice.remedy.is_some());
        // A remedy that the user named is applied even to a write without skew, which still gains from having fewer
        // files.
        if has_given_keys || (is_named && (self.choice.is_for_one_operator || shape.kind == OperatorKind::Repartition))
        {
            return None;
        }
        let has_stalled = shape.observed == Some(Observed::Stalled);
        let Some((skew, prediction)) = self.statistics.skew().zip(prediction) else {
            return (!has_stalled).then_some(Reason::NotCounted);
        };
        match () {
            _ if has_stalled && (shape.key_types.is_empty() || !skew.hot_keys().is_empty()) => None,
            _ if prediction.stalls || (is_named && skew.is_skewed()) => None,
            _ if skew.is_skewed() => Some(Reason::SparkCopes(prediction.verdict.reason.clone())),
            _ if skew.ratio() > REWRITE_RATIO => Some(Reason::NoKeyToCut(skew.ratio())),
            _ => Some(Reason::NoHotKey(skew.ratio())),
        }
    }

    /// Whether Spark is expected to broadcast a side without being asked.
    pub fn is_broadcast_anyway(&self) -> bool {
        let join = self.shape.join.as_ref().zip(self.statistics.skew());
        self.shape.observed.is_none()
            && join.is_some_and(|(join, skew)| join.broadcast(skew, &self.cluster.conf).is_some())
    }

    /// Returns the reason why an operator that stalls is still better left as written, if there is such a reason.
    fn reason_to_leave_stalled(
        self,
        hot: &'a [HotKey],
        prediction: &Prediction,
        candidates: &[Candidate],
    ) -> Option<Reason> {
        let skew = self.statistics.skew()?;
        let largest = skew.work().into_iter().max()?;
        if largest < self.shape.trivial_rows {
            return Some(Reason::Trivial(largest));
        }
        if self.shape.follower() == Some(OperatorKind::Window) {
            let alone = self.shape.without_follower().predict(skew, self.cluster);
            return (!alone.stalls).then_some(Reason::WithFollower(alone.verdict.reason));
        }
        let (cores, best) =
            (self.cluster.cores, candidates.iter().find_map(|candidate| candidate.price.as_ref().ok()?.as_ref())?);
        let as_written = self.sizing(hot).as_predicted(prediction).filter(|_| self.choice.weighs_prices)?;
        let [before, after] = [&as_written, best].map(|price| price.time(cores, Pace::MODEL).wall_ms);
        let loss_ms = after.saturating_sub(before);
        (loss_ms > CLEAR_LOSS_MS.max(before / 3)).then_some(Reason::CheaperThanCure { cores, loss_ms })
    }

    fn given_keys(&self) -> Vec<HotKey> {
        let (types, choice) = (&self.shape.key_types, self.choice);
        // A key of a type without literals is accepted here, so that the recipe can decline it and name the type.
        let is_value = |(text, data_type): (&Option<String>, &unskew_model::DataType)| {
            text.as_ref().is_none_or(|text| !data_type.is_atomic() || Value::parse(text, data_type).is_some())
        };
        let fits = |values: &KeyValues| values.len() == types.len() && values.iter().zip(types).all(is_value);
        let guess = match Side::BOTH.map(|side| self.statistics.bytes(side)) {
            [Some(left), Some(right)] if right > left => HotSide::Right,
            _ => HotSide::Left,
        };
        let key = |(at, values): (usize, &KeyValues)| {
            let counted = self.statistics.skew().and_then(|skew| skew.keys.iter().find(|key| key.values == *values));
            let side = *choice.hot_sides.get(at).or(choice.hot_sides.first()).unwrap_or(&guess);
            counted.map_or(HotKey { values: values.clone(), side, counted: None }, HotKey::counted)
        };
        let given = choice.hot_keys.iter().flatten().enumerate();
        given.filter(|(_, values)| fits(values)).unique_by(|(_, values)| *values).map(key).collect()
    }

    /// Ranks the remedies. The least invasive remedy that evens out the tasks comes first, unless another evens them
    /// out for much less work. If no remedy evens them out, the remedy that comes closest is first.
    fn ranked(self, hot: &'a [HotKey]) -> Vec<Candidate> {
        let only = self.only_remedy(hot);
        let allowed = Remedy::for_operator(self.shape.kind)
            .filter(|remedy| only.is_none_or(|only| only == *remedy))
            .filter(|remedy| {
                *remedy != Remedy::Isolate || !(self.choice.avoids_union || self.isolate_parses_fewer_columns(hot))
            });
        // The window or aggregate that follows a join is priced with its own cure, so it is left out here.
        let shape = self.shape.without_follower();
        let sizing = Case { shape: &shape, ..self }.sizing(hot);
        let mut candidates =
            allowed.map(|remedy| Candidate { remedy, price: remedies::price(remedy, sizing) }).collect_vec();
        let Some(skew) = self.statistics.skew() else {
            // The partners of a key that is hot on both sides may be too many to broadcast.
            if hot.iter().any(|key| key.side == HotSide::Both) || shape.has_costly_input() {
                candidates.sort_by_key(|candidate| candidate.remedy == Remedy::Isolate);
            }
            return candidates;
        };
        let even_enough = skew.even_enough() as u64;
        let prices = || candidates.iter().filter_map(|candidate| candidate.price.as_ref().ok()?.as_ref());
        let least_work =
            prices().filter(|price| price.largest_piece_rows <= even_enough).map(Price::row_work).reduce(f64::min);
        candidates.sort_by_cached_key(|candidate| match &candidate.price {
            Ok(Some(price)) => {
                let is_expensive = least_work.is_some_and(|least| price.row_work() > EXPENSIVE_RATIO * least);
                // Isolate reads its inputs several times, which along a chain of joins would multiply the plan.
                let multiplies = candidate.remedy == Remedy::Isolate && shape.has_costly_input();
                (price.largest_piece_rows.max(even_enough), multiplies, is_expensive)
            }
            _ => (0, false, false),
        });
        candidates
    }

    fn only_remedy(&self, hot: &[HotKey]) -> Option<Remedy> {
        let is_long = self.shape.lineage.iter().any(|input| input.is_long());
        match self.choice.remedy {
            // Once an input's plan is long, a drop-in's join gets `salt` in place of `isolate`, which would repeat that
            // plan. Spark's plan then grows only linearly along a chain of calls.
            Some(Remedy::Isolate) if is_long && self.choice.is_for_one_operator => Some(Remedy::Salt),
            Some(Remedy::Isolate) if self.isolate_parses_fewer_columns(hot) => Some(Remedy::Salt),
            None if self.is_broadcast_anyway() => Some(Remedy::Broadcast),
            None if self.shape.is_of_subquery() => Some(Remedy::Salt),
            named => named,
        }
    }

    /// Whether `isolate` would parse fewer columns of a text input than the query does, which can change the records
    /// that count as malformed.
    ///
    /// To find the unmatched partners that the join keeps, `isolate` reads only the condition's columns of the hot
    /// side. If the condition has a further predicate, it reads only those columns of the partners' side too.
    fn isolate_parses_fewer_columns(&self, hot: &[HotKey]) -> bool {
        let (Some(join), lineage) = (&self.shape.join, self.shape.lineage) else { return false };
        let mut hot_sides =
            hot.iter().map(HotKey::larger_side).filter(|side| !join.join_type.may_replicate(side.other()));
        hot_sides.any(|side| {
            (lineage[side].parses_text && !join.join_type.only_filters())
                || (lineage[side.other()].parses_text && join.has_predicate)
        })
    }
}
