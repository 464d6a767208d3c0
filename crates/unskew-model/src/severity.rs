//! The severity scale for skewed keys and slow tasks.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// How bad a skew is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    /// The severity of a key distribution, from the largest key's rows divided by the median key's rows.
    pub fn of_key(max_over_median: f64) -> Self {
        match max_over_median {
            ratio if ratio > 100.0 => Self::Critical,
            ratio if ratio > 20.0 => Self::High,
            ratio if ratio > 5.0 => Self::Medium,
            _ => Self::Low,
        }
    }

    /// The severity of a slow task, from its time beyond the median task's and its ratio to that median.
    pub fn of_task(excess_ms: u64, ratio: f64) -> Self {
        match (excess_ms / 1000, ratio > 10.0) {
            (600.., true) | (3600.., false) => Self::Critical,
            (60.., true) | (600.., false) => Self::High,
            (1.., true) | (10.., false) => Self::Medium,
            _ => Self::Low,
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["low", "medium", "high", "critical"][*self as usize])
    }
}

impl std::str::FromStr for Severity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |severity: &Self| severity.to_string().eq_ignore_ascii_case(text);
        let all = [Self::Low, Self::Medium, Self::High, Self::Critical];
        all.into_iter().find(named).ok_or_else(|| "use low, medium, high or critical".into())
    }
}
