//! Explains why AQE did not split a skewed join, and finds the settings that would make AQE split it.
//!
//! `diagnose` takes the facts from a log and `plan` from the data, so both give the same reasons in the same words.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SkewRule;
use crate::conf::{self, SparkConf, SparkVersion};
use crate::units::{self, bytes, over, size_setting};
use crate::{JoinType, Side};

/// What adaptive query execution does with an operator's skew.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Aqe {
    /// AQE spreads the hot key over several tasks.
    Handled,
    /// One side of the join is broadcast, so the key is never shuffled.
    Broadcast,
    /// AQE or its skew-join rule is off, or this Spark release has no such rule.
    Disabled,
    /// The join type forbids splitting the skewed side.
    JoinType,
    /// A side of the join does not come straight from a shuffle that the join asked for.
    PlanShape,
    /// Past 2,000 partitions, averaged block sizes hide the skew.
    SizeAveraging,
    /// The hot partition has too few bytes for AQE to split it.
    BelowThreshold,
    /// Splitting the join would make a later operator need an extra shuffle.
    ExtraShuffle,
    /// One map task wrote most of the hot partition, and AQE splits only between map tasks.
    SingleMapper,
    /// AQE did not split the join, and the evidence shows no known reason.
    Unknown,
    /// The operator is not a join with a hot key.
    NotApplicable,
}

/// The facts about a skewed join that decide whether AQE splits it.
#[derive(Debug, Clone)]
pub struct JoinFacts {
    pub join_type: JoinType,
    pub hot_side: Side,
    pub is_hash_join: bool,
    /// A side of the join that does not come straight from the join's shuffle, with a phrase that says why.
    pub shape_fault: Option<(Side, String)>,
    /// The later operator that relies on the join's partitioning.
    pub relied_on_by: Option<String>,
    /// Whether the later operator in `relied_on_by` needs all of a key's rows in one task, as a window does.
    pub has_follower: bool,
    pub partitions: usize,
    pub hot_bytes: u64,
    /// The hot partition's size as AQE saw it, where that is known.
    pub reported_bytes: Option<u64>,
    pub median_bytes: u64,
    /// The number of map tasks that wrote the hot partition, or 1 if a single task wrote most of it. `None` if unknown.
    pub map_tasks: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Verdict {
    pub aqe: Aqe,
    pub reason: String,
    /// The settings that together make AQE split the join. Empty if no settings can.
    pub settings: BTreeMap<String, String>,
}

impl Verdict {
    pub fn plain(aqe: Aqe, reason: impl Into<String>) -> Self {
        Self { aqe, reason: reason.into(), settings: BTreeMap::new() }
    }

    /// Merges the settings for several joins of one session. Where two give a size or a factor, the smaller value wins.
    pub fn merged_settings<'a>(
        all: impl IntoIterator<Item = &'a BTreeMap<String, String>>,
    ) -> BTreeMap<String, String> {
        let mut merged = BTreeMap::<String, String>::new();
        for (name, value) in all.into_iter().flatten() {
            if merged.get(name).is_none_or(|known| units::parse_size(value) < units::parse_size(known)) {
                merged.insert(name.clone(), value.clone());
            }
        }
        merged
    }

    /// The warnings that a user should read before applying `settings`.
    pub fn cautions(settings: &BTreeMap<String, String>) -> Vec<&'static str> {
        // A size counts as small below a quarter of Spark's default advisory size, which is 64 MiB.
        const SMALL: i64 = 16 << 20;
        let sizes = [conf::ADVISORY_SIZE, conf::SKEW_THRESHOLD, conf::ACCURATE_BLOCK];
        let is_small =
            |name: &&str| settings.get(*name).and_then(|size| units::parse_size(size)).is_some_and(|size| size < SMALL);
        let small = "sizes this small suit only this much data, so if it is a sample, do not use them on the whole";
        let at_start = "spark.shuffle settings take effect only when the application starts";
        let cautions = [
            Some("the settings affect every later query of the session"),
            sizes.iter().any(is_small).then_some(small),
            settings.keys().any(|name| !name.starts_with("spark.sql.")).then_some(at_start),
        ];
        cautions.into_iter().flatten().collect()
    }

    pub fn blind_to_explosion() -> Self {
        let reason = "AQE judges a partition by the bytes it reads, so it cannot see a key that multiplies rows";
        Self::plain(Aqe::NotApplicable, reason)
    }
}

struct SplitObstacle {
    aqe: Aqe,
    reason: String,
    /// The settings that remove the obstacle, or `None` if no setting does.
    cure: Option<Vec<(&'static str, String)>>,
}

fn obstacle(aqe: Aqe, reason: String, cure: Option<Vec<(&'static str, String)>>) -> Option<SplitObstacle> {
    Some(SplitObstacle { aqe, reason, cure })
}

impl JoinFacts {
    /// Returns the first obstacle to splitting the join, or `None` if there is no obstacle. The verdict's settings
    /// remove every obstacle, not just the first.
    pub fn verdict(&self, conf: &SparkConf) -> Option<Verdict> {
        let checks = [
            Self::disabled,
            Self::forbidden_side,
            Self::wrong_shape,
            Self::averaged,
            Self::too_small,
            Self::extra_shuffle,
            Self::single_mapper,
            Self::coarse_target,
        ];
        let obstacles: Vec<SplitObstacle> = checks.iter().filter_map(|check| check(self, conf)).collect();
        let first = obstacles.first()?;
        let mut verdict = Verdict::plain(first.aqe, &first.reason);
        match obstacles.iter().position(|obstacle| obstacle.cure.is_none()) {
            Some(0) => {}
            Some(at) => verdict.reason += &format!(". No setting would be enough: {}", obstacles[at].reason),
            None => {
                let cures = obstacles.into_iter().filter_map(|obstacle| obstacle.cure).flatten();
                verdict.settings = cures.map(|(name, value)| (name.to_owned(), value)).collect();
            }
        }
        Some(verdict)
    }

    /// Whether AQE would split a partition of the hot side that is large enough.
    pub fn may_split(&self, conf: &SparkConf) -> bool {
        let checks = [Self::disabled, Self::forbidden_side, Self::wrong_shape, Self::extra_shuffle];
        checks.iter().all(|check| check(self, conf).is_none())
    }

    fn disabled(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        if conf.version < SparkVersion(3, 0) {
            return obstacle(
                Aqe::Disabled,
                format!("Spark {} cannot split a join; 3.0 added that", conf.version),
                None,
            );
        }
        let off: Vec<_> = [conf::AQE, conf::SKEW_JOIN].into_iter().filter(|name| !conf.flag(name)).collect();
        let reason = format!("off: {} is false", off.first()?);
        obstacle(Aqe::Disabled, reason, Some(off.into_iter().map(|name| (name, "true".into())).collect()))
    }

    fn forbidden_side(&self, _: &SparkConf) -> Option<SplitObstacle> {
        let reason = format!("AQE may not split the {} side of a {} join", self.hot_side, self.join_type);
        obstacle(Aqe::JoinType, reason, None).filter(|_| !self.join_type.may_split(self.hot_side))
    }

    fn wrong_shape(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        if self.is_hash_join && conf.version < SparkVersion(3, 2) {
            return obstacle(Aqe::PlanShape, "before Spark 3.2, AQE splits only sort-merge joins".into(), None);
        }
        let (side, fault) = self.shape_fault.as_ref()?;
        let reason =
            format!("AQE splits a join only if both sides come straight from its shuffles, but the {side} side");
        obstacle(Aqe::PlanShape, format!("{reason} {fault}"), None)
    }

    fn averaged(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        let cutoff = conf.number(conf::AVERAGING_PARTITIONS);
        let block = self.hot_bytes / self.map_tasks.unwrap_or(1).max(1) as u64;
        let factor = conf.factor(conf::ACCURATE_BLOCK_FACTOR);
        let is_reported_exactly =
            factor > 0.0 && conf.version >= SparkVersion(3, 3) && over(self.hot_bytes, self.median_bytes) > factor;
        let hidden = match self.reported_bytes {
            Some(believed) => believed < self.hot_bytes / 2,
            None => block < conf.number(conf::ACCURATE_BLOCK) && !is_reported_exactly,
        };
        if self.partitions as u64 <= cutoff || !hidden {
            return None;
        }
        let seen = self.reported_bytes.map_or("an average one".into(), bytes);
        let reason = format!(
            "with {} partitions (over {}), Spark averages blocks under {}, so AQE sees the {} partition as {seen}",
            units::count(self.partitions as u64),
            units::count(cutoff),
            bytes(conf.number(conf::ACCURATE_BLOCK)),
            bytes(self.hot_bytes),
        );
        let cure = if conf.version >= SparkVersion(3, 3) && factor <= 0.0 {
            (conf::ACCURATE_BLOCK_FACTOR, "5".into())
        } else {
            (conf::ACCURATE_BLOCK, size_setting(block / 4))
        };
        obstacle(Aqe::SizeAveraging, reason, Some(vec![cure]))
    }

    fn too_small(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        let rule = SkewRule::of(conf);
        let size = self.hot_bytes.max(self.reported_bytes.unwrap_or(0));
        if size > rule.limit_for_median(self.median_bytes) {
            return None;
        }
        let reason = format!(
            "the partition holds {}, and AQE splits only above both {} and {} times the median of about {}",
            bytes(self.hot_bytes),
            bytes(rule.floor),
            rule.factor,
            bytes(self.median_bytes),
        );
        let ratio = over(self.hot_bytes, self.median_bytes);
        let mut cure = Vec::new();
        if size <= rule.floor {
            cure.push((conf::SKEW_THRESHOLD, size_setting(self.hot_bytes / 4)));
        }
        if ratio <= rule.factor {
            cure.push((conf::SKEW_FACTOR, ((ratio / 2.0) as u64).max(2).to_string()));
        }
        // A factor under 2 would split ordinary partitions too, so mild skew gets no settings.
        obstacle(Aqe::BelowThreshold, reason, (ratio > 2.5).then_some(cure))
    }

    fn extra_shuffle(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        let can_force = conf.version >= SparkVersion(3, 3);
        let operator = self.relied_on_by.as_ref().filter(|_| !(can_force && conf.flag(conf::FORCE_SKEW_JOIN)))?;
        let reason = format!("{operator} relies on the join's partitioning, so a split would need a new shuffle");
        if self.has_follower {
            return obstacle(Aqe::ExtraShuffle, reason + ", which would be just as skewed", None);
        }
        obstacle(Aqe::ExtraShuffle, reason, can_force.then(|| vec![(conf::FORCE_SKEW_JOIN, "true".into())]))
    }

    fn single_mapper(&self, _: &SparkConf) -> Option<SplitObstacle> {
        let reason = format!(
            "one map task wrote most of the partition's {}, and AQE can cut only between map tasks",
            bytes(self.hot_bytes)
        );
        obstacle(Aqe::SingleMapper, reason, None).filter(|_| self.map_tasks.is_some_and(|tasks| tasks <= 1))
    }

    /// The obstacle of a large advisory size. A partition that AQE finds skewed still stays whole, or nearly whole, if
    /// it is under twice that size.
    fn coarse_target(&self, conf: &SparkConf) -> Option<SplitObstacle> {
        let advisory = conf.number(conf::ADVISORY_SIZE);
        let reason = format!(
            "the partition holds {}, too little to cut into pieces of the advisory size, {}",
            bytes(self.hot_bytes),
            bytes(advisory)
        );
        let cure =
            vec![(conf::ADVISORY_SIZE, size_setting((self.hot_bytes / 16).max(self.median_bytes.min(advisory / 2))))];
        obstacle(Aqe::BelowThreshold, reason, Some(cure)).filter(|_| self.hot_bytes < advisory.saturating_mul(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts() -> JoinFacts {
        JoinFacts {
            join_type: JoinType::Left,
            hot_side: Side::Left,
            is_hash_join: false,
            shape_fault: None,
            relied_on_by: None,
            has_follower: false,
            partitions: 200,
            hot_bytes: 8 << 30,
            reported_bytes: None,
            median_bytes: 1 << 20,
            map_tasks: Some(100),
        }
    }

    #[test]
    fn the_cure_removes_every_obstacle() {
        let facts =
            JoinFacts { hot_bytes: 50 << 20, partitions: 4000, relied_on_by: Some("a window".into()), ..facts() };
        let mut conf = SparkConf::default();
        conf.set(conf::AQE, "false").unwrap();
        let verdict = facts.verdict(&conf).unwrap();
        assert_eq!(verdict.aqe, Aqe::Disabled);
        assert!(!verdict.settings.contains_key(conf::SKEW_JOIN), "it is on already");
        verdict.settings.iter().for_each(|(name, value)| conf.set(name, value).unwrap());
        assert!(facts.verdict(&conf).is_none());
    }

    #[test]
    fn settings_merge_to_the_smaller_size() {
        let settings = |size: &str| BTreeMap::from([(conf::ADVISORY_SIZE.to_owned(), size.to_owned())]);
        let merged = Verdict::merged_settings([&settings("32m"), &settings("900k"), &settings("1m")]);
        assert_eq!(merged, settings("900k"));
        assert_eq!([Verdict::cautions(&merged).len(), Verdict::cautions(&settings("32m")).len()], [2, 1]);
    }

    #[test]
    fn no_setting_is_offered_when_none_is_enough() {
        let verdict =
            JoinFacts { hot_side: Side::Right, ..facts() }.verdict(&SparkConf::new(SparkVersion(3, 1))).unwrap();
        assert_eq!(verdict.aqe, Aqe::Disabled);
        assert!(verdict.settings.is_empty() && verdict.reason.contains("right side of a left outer join"));
    }
}
