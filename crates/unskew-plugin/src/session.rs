//! The settings and the cluster that a query runs under.

use std::collections::BTreeMap;

use serde::Deserialize;
use unskew_model::aqe::SkewRule;
use unskew_model::{SparkConf, conf};
use unskew_remedy::{Cluster, DEFAULT_MAX_BROADCAST};

/// A broadcast is held several times over while the driver builds its hash table.
const HEAP_PER_BROADCAST_BYTE: u64 = 32;

#[derive(Deserialize)]
#[serde(try_from = "Facts")]
pub struct Session {
    pub cluster: Cluster,
    pub only_observes: bool,
    pub masks_keys: bool,
    pub max_broadcast: u64,
    /// Only a debug build obeys this.
    pub is_to_panic: bool,
}

#[derive(Deserialize)]
struct Facts {
    spark_version: String,
    settings: BTreeMap<String, String>,
    cores: usize,
    only_observes: bool,
    masks_keys: bool,
    driver_heap: u64,
    /// The user's own limit, in place of ours.
    max_broadcast: Option<u64>,
    /// Spark's own limits on what a broadcast may hold.
    broadcast_limits: Vec<u64>,
    is_to_panic: bool,
}

impl TryFrom<Facts> for Session {
    type Error = String;

    fn try_from(facts: Facts) -> Result<Self, String> {
        let mut conf = SparkConf::new(facts.spark_version.parse()?);
        // A vendor's own value, such as "auto", leaves the default in place.
        facts.settings.iter().for_each(|(name, value)| drop(conf.set(name, value)));
        let ours =
            facts.max_broadcast.unwrap_or(DEFAULT_MAX_BROADCAST.min(facts.driver_heap / HEAP_PER_BROADCAST_BYTE));
        Ok(Self {
            cluster: Cluster::new(conf, Some(facts.cores.max(1))),
            only_observes: facts.only_observes,
            masks_keys: facts.masks_keys,
            max_broadcast: facts.broadcast_limits.iter().map(|limit| limit / 2).fold(ours, u64::min),
            is_to_panic: facts.is_to_panic,
        })
    }
}

impl Session {
    pub fn conf(&self) -> &SparkConf {
        &self.cluster.conf
    }

    pub fn skew_rule(&self) -> SkewRule {
        SkewRule::of(self.conf())
    }

    pub fn advisory_size(&self) -> u64 {
        self.conf().number(conf::ADVISORY_SIZE).max(1)
    }
}
