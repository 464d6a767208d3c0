//! The one decision: leave an operator alone, or try these remedies in this order.
//!
//! `diagnose`, `plan`, `fix` and the drop-ins all ask [`decide`]. They differ only in the facts that they bring.

use itertools::Itertools;
use unskew_model::key::REWRITE_RATIO;
use unskew_model::units::ratio;
use unskew_model::value::Value;
use unskew_model::{KeyValues, OperatorKind, Side};

use crate::remedies::{self, DEFAULT_MAX_BROADCAST};
use crate::{
    Cluster, Harmless, HotKey, HotSide, Observed, Prediction, Price, Remedy, Result, Shape, Sizing, Statistics,
};

/// What the user has already decided.
#[derive(Debug, Clone)]
pub struct Choice {
    /// Use only this remedy, even where Spark would cope.
    pub remedy: Option<Remedy>,
    /// Use it even where no key is hot, as the user named it for this very operator.
    pub is_for_one_operator: bool,
    /// Take these as the hot keys of every operator whose key they fit.
    pub hot_keys: Option<Vec<KeyValues>>,
    /// None, one for all keys, or one for each.
    pub hot_sides: Vec<HotSide>,
    pub max_broadcast: u64,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            remedy: None,
            is_for_one_operator: false,
            hot_keys: None,
            hot_sides: Vec::new(),
            max_broadcast: DEFAULT_MAX_BROADCAST,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub shape: &'a Shape,
    pub statistics: &'a Statistics,
    pub cluster: &'a Cluster,
    pub choice: &'a Choice,
}

#[derive(Debug, Clone)]
pub struct Decision {
    /// `None` when nothing was counted.
    pub prediction: Option<Prediction>,
    pub hot: Vec<HotKey>,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Leave(Reason),
    /// The best first. A recipe may still decline, and then the next is tried.
    Cure(Vec<Candidate>),
}

#[derive(Debug, Clone)]
pub struct Candidate {
    pub remedy: Remedy,
    /// `None` where it is only known once the recipe is written, or nothing was counted.
    pub price: Result<Option<Price>>,
}

/// Why an operator needs no remedy.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("no key is hot: the largest partition is {} the mean", ratio(*.0))]
    NoHotKey(f64),
    #[error("no key is hot enough to cut, though the largest partition is {} the mean", ratio(*.0))]
    NoKeyToCut(f64),
    #[error("a hot key is harmless: {0}")]
    Harmless(Harmless),
    #[error("Spark broadcasts one side, so the key is not shuffled")]
    Broadcast,
    /// The reason of a prediction's verdict.
    #[error("{0}")]
    SparkCopes(String),
    #[error("{0} is no remedy for it")]
    OtherRemedy(Remedy),
    #[error("none of the given hot keys fits its key, and nothing was counted")]
    NotCounted,
}

impl Choice {
    /// Whether counts could change the decision. A front end for which counting is costly asks this first.
    pub fn needs_counts(&self, shape: &Shape) -> bool {
        self.hot_keys.is_none() && self.settled(shape).is_none()
    }

    /// A reason to leave the operator that holds whatever its keys are.
    fn settled(&self, shape: &Shape) -> Option<Reason> {
        match (self.remedy, shape.observed) {
            (Some(remedy), _) => (remedy.operator() != shape.kind).then_some(Reason::OtherRemedy(remedy)),
            (None, Some(Observed::Broadcast)) => Some(Reason::Broadcast),
            (None, Some(Observed::Stalled)) => None,
            (None, None) => shape.harmless.map(Reason::Harmless),
        }
    }
}

pub fn decide(case: Case) -> Decision {
    let skew = case.statistics.skew();
    let prediction = skew.map(|skew| case.shape.predict(skew, case.cluster));
    let given = case.given_keys();
    let reason =
        case.choice.settled(case.shape).or_else(|| case.reason_to_leave(!given.is_empty(), prediction.as_ref()));
    let hot = match skew {
        Some(skew) if given.is_empty() => skew.hot_keys().iter().map(HotKey::counted).collect(),
        _ => given,
    };
    let action = reason.map_or_else(|| Action::Cure(case.ranked(&hot)), Action::Leave);
    Decision { prediction, hot, action }
}

impl<'a> Case<'a> {
    pub fn sizing(self, hot: &'a [HotKey]) -> Sizing<'a> {
        Sizing { case: self, hot }
    }

    fn reason_to_leave(&self, has_given_keys: bool, prediction: Option<&Prediction>) -> Option<Reason> {
        let (shape, is_named) = (self.shape, self.choice.remedy.is_some());
        // An even write still gains from fewer files.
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

    fn given_keys(&self) -> Vec<HotKey> {
        let (types, choice) = (&self.shape.key_types, self.choice);
        // A type that we cannot match is for the recipe to decline, by name.
        let is_value = |(text, of): (&Option<String>, &unskew_model::DataType)| {
            text.as_ref().is_none_or(|text| !of.is_atomic() || Value::parse(text, of).is_some())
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

    /// The least invasive remedy that evens out the tasks comes first, or else the one that comes closest.
    fn ranked(self, hot: &'a [HotKey]) -> Vec<Candidate> {
        let is_long = self.shape.lineage.iter().any(|input| input.is_long());
        let named = match self.choice.remedy {
            // Along a chain of calls, it would multiply the plan at each.
            Some(Remedy::Isolate) if is_long && self.choice.is_for_one_operator => Some(Remedy::Salt),
            None if self.shape.join.as_ref().is_some_and(|join| join.is_of_subquery) => Some(Remedy::Salt),
            named => named,
        };
        let allowed = Remedy::for_operator(self.shape.kind).filter(|own| named.is_none_or(|named| named == *own));
        let mut candidates =
            allowed.map(|remedy| Candidate { remedy, price: remedies::price(remedy, self.sizing(hot)) }).collect_vec();
        match self.statistics.skew() {
            Some(skew) => {
                let even_enough = (REWRITE_RATIO * skew.mean_work() as f64) as u64;
                let largest =
                    |candidate: &Candidate| candidate.price.iter().flatten().map(Price::largest_task_rows).max();
                candidates.sort_by_key(|candidate| largest(candidate).unwrap_or(0).max(even_enough));
            }
            // The partners of a key that is hot on both sides may be too many to broadcast.
            None if hot.iter().any(|key| key.side == HotSide::Both) => {
                candidates.sort_by_key(|candidate| candidate.remedy == Remedy::Isolate);
            }
            None => {}
        }
        if self.shape.lineage.iter().any(|input| input.operators > 0) {
            candidates.sort_by_key(|candidate| candidate.remedy == Remedy::Isolate);
        }
        candidates
    }
}
