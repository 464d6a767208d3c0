//! The Spark settings that bear on skew, with the defaults of each release.

use std::collections::BTreeMap;
use std::fmt;

use crate::units::parse_size;

pub const AQE: &str = "spark.sql.adaptive.enabled";
pub const SKEW_JOIN: &str = "spark.sql.adaptive.skewJoin.enabled";
pub const SKEW_FACTOR: &str = "spark.sql.adaptive.skewJoin.skewedPartitionFactor";
pub const SKEW_THRESHOLD: &str = "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes";
pub const FORCE_SKEW_JOIN: &str = "spark.sql.adaptive.forceOptimizeSkewedJoin";
pub const ADVISORY_SIZE: &str = "spark.sql.adaptive.advisoryPartitionSizeInBytes";
pub const COALESCE: &str = "spark.sql.adaptive.coalescePartitions.enabled";
pub const INITIAL_PARTITIONS: &str = "spark.sql.adaptive.coalescePartitions.initialPartitionNum";
pub const MIN_PARTITION_SIZE: &str = "spark.sql.adaptive.coalescePartitions.minPartitionSize";
pub const MIN_PARTITIONS: &str = "spark.sql.adaptive.coalescePartitions.minPartitionNum";
pub const PARALLELISM_FIRST: &str = "spark.sql.adaptive.coalescePartitions.parallelismFirst";
pub const RUNTIME_BROADCAST: &str = "spark.sql.adaptive.autoBroadcastJoinThreshold";
pub const BROADCAST: &str = "spark.sql.autoBroadcastJoinThreshold";
pub const SHUFFLE_PARTITIONS: &str = "spark.sql.shuffle.partitions";
pub const SPREAD_NULL_KEYS: &str = "spark.sql.shuffle.spreadNullJoinKeys.enabled";
pub const BYPASS_PARTIAL_AGGREGATION: &str = "spark.sql.execution.bypassPartialAggregation";
pub const ANSI: &str = "spark.sql.ansi.enabled";
pub const ANALYZER_PASSES: &str = "spark.sql.analyzer.maxIterations";
pub const TIME_ZONE: &str = "spark.sql.session.timeZone";
pub const AVERAGING_PARTITIONS: &str = "spark.shuffle.minNumPartitionsToHighlyCompress";
pub const ACCURATE_BLOCK: &str = "spark.shuffle.accurateBlockThreshold";
pub const ACCURATE_BLOCK_FACTOR: &str = "spark.shuffle.accurateBlockSkewedFactor";
pub const MAX_FILE_BYTES: &str = "spark.sql.files.maxPartitionBytes";
pub const FILE_OPEN_COST: &str = "spark.sql.files.openCostInBytes";
pub const MIN_FILE_TASKS: &str = "spark.sql.files.minPartitionNum";
pub const WINDOW_GROUP_LIMIT: &str = "spark.sql.optimizer.windowGroupLimitThreshold";
pub const PARALLELISM: &str = "spark.default.parallelism";
pub const SPECULATION: &str = "spark.speculation";
pub const TASK_CPUS: &str = "spark.task.cpus";
pub const CASE_SENSITIVE: &str = "spark.sql.caseSensitive";
pub const SIZE_OF_NULL: &str = "spark.sql.legacy.sizeOfNull";
pub const LEGACY_STATISTICS: &str = "spark.sql.legacy.statisticalAggregate";
pub const RAW_STRINGS: &str = "spark.sql.parser.escapedStringLiterals";
pub const DOUBLE_QUOTED_NAMES: &str = "spark.sql.ansi.doubleQuotedIdentifiers";

/// Settings that change what an expression means, each with the only value under which we read expressions correctly.
const ASSUMED_OF_EXPRESSIONS: [(&str, &str); 9] = [
    (PRECISION_LOSS, "true"),
    ("spark.sql.legacy.consecutiveStringLiterals.enabled", "false"),
    ("spark.sql.legacy.decimal.retainFractionDigitsOnTruncate", "false"),
    ("spark.sql.legacy.exponentLiteralAsDecimal.enabled", "false"),
    ("spark.sql.legacy.literal.pickMinimumPrecision", "true"),
    ("spark.sql.legacy.typeCoercion.datetimeToString.enabled", "false"),
    ("spark.sql.parser.quotedRegexColumnNames", "false"),
    ("spark.sql.preserveCharVarcharTypeInfo", "false"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
];

/// Settings that change what a query's clauses mean, each with the only value under which we read queries correctly.
const ASSUMED_OF_QUERIES: [(&str, &str); 8] = [
    ("spark.sql.ansi.relationPrecedence", "false"),
    ("spark.sql.groupByAliases", "true"),
    ("spark.sql.groupByOrdinal", "true"),
    ("spark.sql.lateralColumnAlias.enableImplicitResolution", "true"),
    ("spark.sql.legacy.parser.havingWithoutGroupByAsWhere", "false"),
    ("spark.sql.legacy.setopsPrecedence.enabled", "false"),
    ("spark.sql.orderByOrdinal", "true"),
    (CTE_PRECEDENCE, "CORRECTED"),
];
const PRECISION_LOSS: &str = "spark.sql.decimalOperations.allowPrecisionLoss";
const CTE_PRECEDENCE: &str = "spark.sql.legacy.ctePrecedencePolicy";

/// The most shuffle partitions that we model. Spark's own serialised shuffle stops here too.
pub const MAX_PARTITIONS: usize = 1 << 24;

#[derive(Clone, Copy)]
enum SettingKind {
    Flag,
    Size,
    Count,
    Factor,
    Text,
}

/// Each modelled setting's name, kind, and default in the newest Spark release. An empty default means unset.
const SETTINGS: [(&str, SettingKind, &str); 34] = [
    (AQE, SettingKind::Flag, "true"),
    (SKEW_JOIN, SettingKind::Flag, "true"),
    (SKEW_FACTOR, SettingKind::Factor, "5"),
    (SKEW_THRESHOLD, SettingKind::Size, "256m"),
    (FORCE_SKEW_JOIN, SettingKind::Flag, "false"),
    (ADVISORY_SIZE, SettingKind::Size, "64m"),
    (COALESCE, SettingKind::Flag, "true"),
    (INITIAL_PARTITIONS, SettingKind::Count, ""),
    (MIN_PARTITION_SIZE, SettingKind::Size, "1m"),
    (MIN_PARTITIONS, SettingKind::Count, ""),
    (PARALLELISM_FIRST, SettingKind::Flag, "true"),
    (RUNTIME_BROADCAST, SettingKind::Size, ""),
    (BROADCAST, SettingKind::Size, "10m"),
    (SHUFFLE_PARTITIONS, SettingKind::Count, "200"),
    (SPREAD_NULL_KEYS, SettingKind::Flag, "false"),
    (BYPASS_PARTIAL_AGGREGATION, SettingKind::Flag, "false"),
    (ANSI, SettingKind::Flag, "true"),
    (TIME_ZONE, SettingKind::Text, ""),
    (ANALYZER_PASSES, SettingKind::Count, "100"),
    (AVERAGING_PARTITIONS, SettingKind::Count, "2000"),
    (ACCURATE_BLOCK, SettingKind::Size, "100m"),
    (ACCURATE_BLOCK_FACTOR, SettingKind::Factor, "-1"),
    (MAX_FILE_BYTES, SettingKind::Size, "128m"),
    (FILE_OPEN_COST, SettingKind::Size, "4m"),
    (MIN_FILE_TASKS, SettingKind::Count, ""),
    (WINDOW_GROUP_LIMIT, SettingKind::Factor, "1000"),
    (PARALLELISM, SettingKind::Count, ""),
    (SPECULATION, SettingKind::Flag, "false"),
    (TASK_CPUS, SettingKind::Count, "1"),
    (CASE_SENSITIVE, SettingKind::Flag, "false"),
    (SIZE_OF_NULL, SettingKind::Flag, "true"),
    (LEGACY_STATISTICS, SettingKind::Flag, "false"),
    (RAW_STRINGS, SettingKind::Flag, "false"),
    (DOUBLE_QUOTED_NAMES, SettingKind::Flag, "false"),
];

/// The names of the settings that we model. No other setting is kept, so none can leak into a report.
pub fn modelled() -> impl Iterator<Item = &'static str> {
    let assumed = ASSUMED_OF_EXPRESSIONS.iter().chain(&ASSUMED_OF_QUERIES);
    SETTINGS.iter().map(|(name, ..)| *name).chain(assumed.map(|(name, _)| *name))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SparkVersion(pub u32, pub u32);

impl Default for SparkVersion {
    fn default() -> Self {
        Self(4, 3)
    }
}

impl std::str::FromStr for SparkVersion {
    type Err = String;

    /// Parses a version. A vendor's build such as `3.3.0-amzn-0` counts as the release that its name starts with.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut numbers = text.trim().split(['.', '-']).map(str::parse);
        match (numbers.next(), numbers.next().unwrap_or(Ok(0))) {
            (Some(Ok(major @ 1..)), Ok(minor)) => Ok(Self(major, minor)),
            _ => Err(format!("'{text}' is not a Spark version; write it like 3.5 or 4.3")),
        }
    }
}

impl fmt::Display for SparkVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{name}={value} is not valid: it takes {expected}")]
pub struct BadSetting {
    name: String,
    value: String,
    expected: &'static str,
}

#[derive(Debug, Clone, Default)]
pub struct SparkConf {
    pub version: SparkVersion,
    values: BTreeMap<&'static str, String>,
}

impl SparkConf {
    pub fn new(version: SparkVersion) -> Self {
        Self { version, values: BTreeMap::new() }
    }

    /// Checks and stores a setting's value. A setting that we do not model is ignored.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        let value = value.trim();
        if let Some((name, _)) =
            ASSUMED_OF_EXPRESSIONS.iter().chain(&ASSUMED_OF_QUERIES).find(|setting| setting.0 == name)
        {
            self.values.insert(name, value.into());
        }
        let Some((name, kind, _)) = SETTINGS.iter().find(|setting| setting.0 == name) else { return Ok(()) };
        let (valid, expected) = match kind {
            SettingKind::Flag => (value.to_lowercase().parse::<bool>().is_ok(), "true or false"),
            SettingKind::Size => (parse_size(value).is_some(), "a size such as 64m"),
            SettingKind::Count => {
                (value.parse().is_ok_and(|n| (1..=MAX_PARTITIONS).contains(&n)), "a number from 1 to 16,777,216")
            }
            SettingKind::Factor => (value.parse().is_ok_and(f64::is_finite), "a number"),
            SettingKind::Text => (true, ""),
        };
        if !valid {
            return Err(BadSetting { name: name.to_string(), value: value.into(), expected });
        }
        self.values.insert(name, value.into());
        Ok(())
    }

    pub fn text(&self, name: &str) -> &str {
        let default = match name {
            AQE if self.version < SparkVersion(3, 2) => "false",
            ANSI if self.version < SparkVersion(4, 0) => "false",
            _ => SETTINGS.iter().find(|setting| setting.0 == name).map_or("", |setting| setting.2),
        };
        self.values.get(name).map_or(default, String::as_str)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    /// The value of a size or count setting. Returns zero if the setting is unset, or is negative (Spark's "never").
    pub fn number(&self, name: &str) -> u64 {
        parse_size(self.text(name)).map_or(0, |number| number.max(0) as u64)
    }

    pub fn factor(&self, name: &str) -> f64 {
        self.text(name).parse().unwrap_or(0.0)
    }

    /// Returns a setting, as `name=value`, under which we cannot read an expression as Spark would.
    pub fn changes_expressions(&self) -> Option<String> {
        self.first_mismatch(&ASSUMED_OF_EXPRESSIONS)
    }

    /// Returns a setting, as `name=value`, under which we cannot read a query's clauses or expressions as Spark would.
    pub fn changes_queries(&self) -> Option<String> {
        self.changes_expressions().or_else(|| self.first_mismatch(&ASSUMED_OF_QUERIES))
    }

    pub fn allows_precision_loss(&self) -> bool {
        self.first_mismatch(&[(PRECISION_LOSS, "true")]).is_none()
    }

    fn first_mismatch(&self, assumed: &[(&str, &str)]) -> Option<String> {
        assumed.iter().find_map(|(name, assumed)| {
            let value = self.values.get(name)?;
            // Spark 3's default, EXCEPTION, only rejects the queries on which LEGACY and CORRECTED disagree.
            let is_harmless = *name == CTE_PRECEDENCE && value.eq_ignore_ascii_case("EXCEPTION");
            (!value.eq_ignore_ascii_case(assumed) && !is_harmless).then(|| format!("{name}={value}"))
        })
    }

    /// Whether AQE is on. The AQE of Spark 2.x only coalesced partitions, so it counts as off.
    pub fn adaptive(&self) -> bool {
        self.version >= SparkVersion(3, 0) && self.flag(AQE)
    }

    pub fn shuffle_partitions(&self) -> usize {
        let initial = self.adaptive() && self.flag(COALESCE) && self.number(INITIAL_PARTITIONS) > 0;
        self.number(if initial { INITIAL_PARTITIONS } else { SHUFFLE_PARTITIONS }) as usize
    }

    pub fn runtime_broadcast_threshold(&self) -> u64 {
        self.number(if self.text(RUNTIME_BROADCAST).is_empty() { BROADCAST } else { RUNTIME_BROADCAST })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_release() {
        let conf = |version: &str| SparkConf::new(version.parse().unwrap());
        assert!(!conf("3.1.1.119").adaptive() && conf("3.3.0-amzn-0").adaptive());
        assert!(!conf("3.5").flag(ANSI) && conf("4.0").flag(ANSI));
    }

    #[test]
    fn only_modelled_settings_are_checked() {
        let mut conf = SparkConf::default();
        conf.set("spark.executor.memory", "lots").unwrap();
        assert!(conf.set(SHUFFLE_PARTITIONS, "0").unwrap_err().to_string().contains("from 1"));
    }
}
