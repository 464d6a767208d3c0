//! Quantiles, computed as the Spark UI's stage page computes them.

use schemars::JsonSchema;
use serde::Serialize;

/// The position of a quantile among `count` sorted values. Spark does not interpolate.
pub fn rank(fraction: f64, count: u64) -> u64 {
    ((fraction * count as f64) as u64).min(count.saturating_sub(1))
}

/// The value at a quantile of `sorted`, or zero if there are no values.
pub fn quantile(sorted: &[u64], fraction: f64) -> u64 {
    sorted.get(rank(fraction, sorted.len() as u64) as usize).copied().unwrap_or(0)
}

pub fn median(values: impl IntoIterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.into_iter().collect();
    let middle = values.len() / 2;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
}

/// The median, taking the smaller of two middle values so that a second straggler does not hide the first.
pub fn lower_median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

/// One row of the Spark UI's summary table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub struct Quantiles {
    pub min: u64,
    pub p25: u64,
    pub median: u64,
    pub p75: u64,
    pub max: u64,
    /// The maximum divided by the median. Null when the median is zero.
    pub max_over_median: Option<f64>,
}

impl Quantiles {
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        let mut sorted: Vec<u64> = values.into_iter().collect();
        sorted.sort_unstable();
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(|fraction| quantile(&sorted, fraction));
        Self { min, p25, median, p75, max, max_over_median: (median > 0).then(|| max as f64 / median as f64) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_even_count_takes_the_upper_middle() {
        let summary = Quantiles::of([40, 10, 30, 20]);
        assert_eq!([summary.min, summary.p25, summary.median, summary.p75, summary.max], [10, 20, 30, 40, 40]);
        assert_eq!(median([40, 10, 30, 20]), 30);
        assert_eq!(Quantiles::of([]), Quantiles::default());
    }
}
