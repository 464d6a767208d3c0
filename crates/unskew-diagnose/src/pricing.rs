//! Turns a candidate remedy's price into the times that a report shows, compared with doing nothing.

use schemars::JsonSchema;
use serde::Serialize;
use unskew_model::units::{bytes, count, counted, duration};
use unskew_remedy::price::{Measured, Pace, SAMPLING_QUERY_MS, Time};
use unskew_remedy::{Price, Remedy, Sizing};

/// The most total work that a price may claim, as a multiple of the work that was measured. No remedy adds as much, so
/// a higher price rests on a wrong guess about the rows.
const MAX_WORK_FACTOR: u64 = 4;

/// The price of a remedy, or of doing nothing. Every figure is an estimate, for the operator and the stages that feed
/// it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Quote {
    pub cores: usize,
    /// The rows of the operator's largest task, after AQE has merged and split partitions.
    pub largest_task_rows: u64,
    pub longest_task_ms: u64,
    /// The time of all tasks together, including those of the sampling queries.
    pub total_work_ms: u64,
    /// The bytes shuffled beyond what the operator shuffles as written. Negative if the remedy shuffles less.
    pub extra_shuffle_bytes: i64,
    /// The time of the sampling queries that a drop-in runs first, which `wall_ms` includes.
    pub sampling_ms: u64,
    pub wall_ms: u64,
    /// The wall time saved on `cores` cores, compared with doing nothing. Negative for a loss.
    pub saving_ms: i64,
    /// For a loss or a small saving, about the fewest cores on which the remedy would save time. Null if no larger
    /// cluster that was tried would gain.
    pub gains_from_cores: Option<usize>,
}

/// The price of the operator as it is written, which candidate remedies are compared with.
#[derive(Debug, Clone)]
pub struct Baseline {
    pub as_written: Price,
    /// The price of one query that samples the keys.
    pub sampling: Price,
    pub measured: Option<Measured>,
    pub cores: usize,
}

impl Baseline {
    /// Returns the baseline for counted keys, or `None` if nothing was counted.
    pub fn of(sizing: Sizing, measured: Option<Measured>) -> Option<Self> {
        let (shape, cluster) = (sizing.case.shape, sizing.case.cluster);
        let as_written = sizing.as_predicted(&shape.predict(sizing.skew()?, cluster))?;
        Some(Self { as_written, sampling: sizing.sampling()?, measured, cores: cluster.cores })
    }

    fn pace(&self) -> Pace {
        self.measured.as_ref().map_or(Pace::MODEL, |measured| Pace::measured(&self.as_written, measured))
    }

    fn time(&self, cores: usize, pace: Pace) -> Time {
        match &self.measured {
            Some(measured) => self.as_written.time_with(measured.operator_ms.clone(), cores, pace),
            None => self.as_written.time(cores, pace),
        }
    }

    pub fn doing_nothing(&self) -> Quote {
        let time = self.time(self.cores, self.pace());
        self.of_times(&self.as_written, [time, Time::default()], time)
    }

    /// Returns the quote for a candidate that first runs `samples` sampling queries.
    pub fn quote(&self, price: &Price, samples: usize) -> Quote {
        let sampling = Price { stages: vec![self.sampling.stages.clone(); samples].concat(), ..Price::default() };
        let pace = self.pace();
        let times = |cores: usize| {
            let [candidate, sampling] = [price, &sampling].map(|priced| priced.time(cores, pace));
            [candidate, Time { wall_ms: sampling.wall_ms + samples as u64 * SAMPLING_QUERY_MS, ..sampling }]
        };
        let gains = |cores: &usize| {
            times(*cores).iter().map(|time| time.wall_ms).sum::<u64>() < self.time(*cores, pace).wall_ms
        };
        let quote = self.of_times(price, times(self.cores), self.time(self.cores, pace));
        let mut more_cores =
            (1..=8).map(|doublings| self.cores << doublings).filter(|_| quote.saving_ms <= 0 || quote.is_close());
        Quote { gains_from_cores: more_cores.find(gains), ..quote }
    }

    /// As [`Self::quote`], but `None` if the price claims far more work than the operator takes as it is written.
    pub fn plausible_quote(&self, price: &Price, samples: usize) -> Option<Quote> {
        let most_ms = self.doing_nothing().total_work_ms.saturating_mul(MAX_WORK_FACTOR);
        Some(self.quote(price, samples)).filter(|quote| quote.total_work_ms <= most_ms)
    }

    fn of_times(&self, price: &Price, [time, sampling]: [Time; 2], as_written: Time) -> Quote {
        let wall_ms = time.wall_ms + sampling.wall_ms;
        Quote {
            cores: self.cores,
            largest_task_rows: price.largest_task_rows(),
            longest_task_ms: time.longest_task_ms,
            total_work_ms: time.work_ms + sampling.work_ms,
            extra_shuffle_bytes: price.extra_shuffle_bytes,
            sampling_ms: sampling.wall_ms,
            wall_ms,
            saving_ms: as_written.wall_ms as i64 - wall_ms as i64,
            gains_from_cores: None,
        }
    }
}

impl Quote {
    /// Whether the saving or loss is so small that the estimate cannot tell which of the two it is.
    pub fn is_close(&self) -> bool {
        self.saving_ms.unsigned_abs() < self.wall_ms / 8
    }

    /// Sums up the saving or loss in words, such as `saves 3.0 s on 8 cores`.
    pub fn verdict(&self) -> String {
        let (change, cores) = (duration(self.saving_ms.unsigned_abs()), counted(self.cores as u64, "core"));
        match self.gains_from_cores {
            more if self.is_close() => {
                let gain =
                    more.map_or(String::new(), |more| format!(", and is faster on {} or more", count(more as u64)));
                format!("takes about as long on {cores}{gain}")
            }
            _ if self.saving_ms > 0 => format!("saves {change} on {cores}"),
            Some(more) => format!("loses {change} on {cores}, but is faster on {} or more", count(more as u64)),
            None => format!("loses {change} on {cores}"),
        }
    }

    pub fn figures(&self) -> String {
        let mut figures =
            format!("longest task {}, total work {}", duration(self.longest_task_ms), duration(self.total_work_ms));
        if self.extra_shuffle_bytes != 0 {
            let direction = if self.extra_shuffle_bytes > 0 { "more" } else { "less" };
            figures += &format!(", {} {direction} shuffled", bytes(self.extra_shuffle_bytes.unsigned_abs()));
        }
        if self.sampling_ms > 0 {
            figures += &format!(", sampling {}", duration(self.sampling_ms));
        }
        figures
    }
}

/// The prices of an operator's remedies, and the baseline that they are compared with.
#[derive(Debug, Clone)]
pub struct Prices {
    pub baseline: Baseline,
    pub of_remedies: Vec<(Remedy, Price)>,
}

impl Prices {
    pub fn quote(&self, remedy: Remedy, samples: usize) -> Option<Quote> {
        let (_, price) = self.of_remedies.iter().find(|(priced_remedy, _)| *priced_remedy == remedy)?;
        self.baseline.plausible_quote(price, samples)
    }
}
