//! The settings and the cluster that a query runs under.

use schemars::JsonSchema;
use serde::Deserialize;
use unskew_model::aqe::SkewRule;
use unskew_model::{SparkConf, conf};
use unskew_remedy::{Cluster, DEFAULT_MAX_BROADCAST};

/// The bytes of driver heap that each byte of a broadcast needs by default. The driver holds a broadcast several times
/// over while it builds the hash table.
const HEAP_PER_BROADCAST_BYTE: u64 = 32;

pub struct Session {
    pub cluster: Cluster,
    pub only_observes: bool,
    pub masks_keys: bool,
    pub max_broadcast: u64,
    /// Whether Spark's limit on broadcast tables allows any broadcast at all, even of a recipe's table of a few rows.
    pub may_broadcast: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionFacts {
    spark_version: String,
    settings: Vec<Setting>,
    cores: usize,
    only_observes: bool,
    masks_keys: bool,
    driver_heap: u64,
    /// The user's limit on a cure's broadcasts, `spark.unskew.maxBroadcast`, which replaces our default limit.
    #[serde(deserialize_with = "Option::deserialize")]
    max_broadcast: Option<u64>,
    /// The value of `spark.driver.maxResultSize` in bytes, where zero means no limit.
    max_result_size: u64,
    #[serde(deserialize_with = "Option::deserialize")]
    max_broadcast_table_size: Option<u64>,
    /// The size of Spark's memory pages. Spark counts the size of a broadcast's hash table in whole pages.
    page_size: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Setting {
    name: String,
    value: String,
}

impl TryFrom<SessionFacts> for Session {
    type Error = String;

    fn try_from(facts: SessionFacts) -> Result<Self, String> {
        let mut conf = SparkConf::new(facts.spark_version.parse()?);
        // A value that only a vendor's Spark accepts, such as "auto", leaves the setting's default in place.
        facts.settings.iter().for_each(|Setting { name, value }| drop(conf.set(name, value)));
        let preferred_limit =
            facts.max_broadcast.unwrap_or(DEFAULT_MAX_BROADCAST.min(facts.driver_heap / HEAP_PER_BROADCAST_BYTE));
        let table_room = facts.max_broadcast_table_size.map(|limit| limit.saturating_sub(facts.page_size));
        let limits = table_room.into_iter().chain(Some(facts.max_result_size).filter(|limit| *limit > 0));
        Ok(Self {
            cluster: Cluster::new(conf, Some(facts.cores.max(1))),
            only_observes: facts.only_observes,
            masks_keys: facts.masks_keys,
            max_broadcast: limits.map(|limit| limit / 2).fold(preferred_limit, u64::min),
            may_broadcast: table_room.is_none_or(|room| room >= facts.page_size),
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

    pub fn is_ansi(&self) -> bool {
        self.conf().flag(conf::ANSI)
    }

    pub fn advisory_size(&self) -> u64 {
        self.conf().number(conf::ADVISORY_SIZE).max(1)
    }
}
