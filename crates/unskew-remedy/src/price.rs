//! What an operator costs, as written or with a remedy: its stages, their tasks, and the time that those take.
//!
//! The times for a row were measured on Spark 4.3, with narrow rows, by `benchmarks/spark_remedies.py`. They compare
//! one candidate with another. Only a log says how fast the user's own job is, and gives a [`Pace`].

use itertools::Itertools;
use unskew_model::quantile::median;
use unskew_model::replay;

use crate::Lineage;

/// To start a task, and to plan and compile a stage.
const TASK_MS: f64 = 8.0;
const STAGE_MS: u64 = 100;
/// A large sort is bound by memory, so on the same machine it can be this much slower than a scan suggests.
const SORTS_VARY: f64 = 1.5;

/// Something that a task does to each of its rows.
#[derive(Debug, Clone, Copy)]
pub enum Work {
    Scan(Lineage),
    /// Only for its key, or for the few rows that a filter on the key keeps.
    Skim(Lineage),
    /// Of this share of the rows.
    Shuffle(f64),
    /// Both the sort and the merge of a sort-merge join.
    Merge,
    /// A look into a broadcast table.
    Probe,
    /// By several columns, which is what a window needs.
    Sort,
    /// The same, of rows that are in order already.
    Resort,
    /// By one number.
    RadixSort,
    Window,
    Group,
    Output,
}

#[derive(Debug, Clone)]
pub struct Stage {
    pub task_rows: Vec<u64>,
    pub work: Vec<Work>,
}

/// Estimated from the counts.
#[derive(Debug, Clone, Default)]
pub struct Price {
    /// The rows of each task that runs the operator, once AQE has merged the small ones.
    pub task_rows: Vec<u64>,
    /// The rows of the largest task before that, which is how evenly it cuts.
    pub largest_piece_rows: u64,
    /// Negative when it shuffles less than the original.
    pub extra_shuffle_bytes: i64,
    /// One after another, from the scans on.
    pub stages: Vec<Stage>,
}

/// How a job's work compares with the model's.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// How many times as long it takes, for all that comes before the operator's shuffle.
    scanning: f64,
    other: f64,
    task_start_ms: f64,
    /// What the job does with the operator's rows in the same tasks, all together. No remedy changes it.
    later_ms: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Time {
    /// Of the operator's own, which leaves out the scans.
    pub longest_task_ms: u64,
    /// Of all tasks together.
    pub work_ms: u64,
    pub wall_ms: u64,
}

impl Work {
    /// For one row of a task with so many.
    fn nanoseconds(self, rows: u64) -> f64 {
        let depth = (rows.max(2) as f64).log2();
        let earlier = |lineage: Lineage| 900.0 * lineage.operators.min(100) as f64;
        match self {
            Self::Scan(lineage) => 150.0 + earlier(lineage),
            Self::Skim(lineage) => 90.0 + earlier(lineage),
            Self::Shuffle(share) => 400.0 * share,
            Self::Merge => 25.0 * depth,
            Self::Probe => 80.0,
            // A large sort misses the processor's caches at most of its comparisons.
            Self::Sort => 100.0 + 0.25 * depth.powi(3),
            Self::Resort => 330.0,
            Self::RadixSort => 150.0,
            Self::Window => 240.0,
            Self::Group => 500.0,
            Self::Output => 600.0,
        }
    }

    fn is_scanning(self) -> bool {
        matches!(self, Self::Scan(_) | Self::Skim(_))
    }
}

impl Stage {
    pub fn new(task_rows: Vec<u64>, work: impl IntoIterator<Item = Work>) -> Self {
        Self { task_rows, work: work.into_iter().collect() }
    }

    fn is_scan(&self) -> bool {
        self.work.iter().any(|work| work.is_scanning())
    }

    fn whole_task_ms(&self, pace: Pace) -> Vec<u64> {
        self.task_ms(pace).map(|ms| (ms + pace.task_start_ms) as u64).collect()
    }

    /// Without the start of each task.
    fn task_ms(&self, pace: Pace) -> impl Iterator<Item = f64> {
        let of_work = move |work: &Work, rows: u64| {
            work.nanoseconds(rows) * if work.is_scanning() { pace.scanning } else { pace.other }
        };
        self.task_rows
            .iter()
            .map(move |rows| *rows as f64 * self.work.iter().map(|own| of_work(own, *rows)).sum::<f64>() / 1e6)
    }
}

impl Pace {
    pub const MODEL: Self = Self { scanning: 1.0, other: 1.0, task_start_ms: TASK_MS, later_ms: 0.0 };

    /// From the times that the tasks of an operator took as written, and all those that wrote its shuffles.
    pub fn measured(as_written: &Price, operator_ms: &[u64], writing_ms: u64) -> Self {
        let Some((operator, writing)) = as_written.stages.split_last() else { return Self::MODEL };
        let task_start_ms = task_start_ms(&operator.task_rows, operator_ms);
        let modelled = |stages: &[Stage], scanning: f64, other: f64| {
            stages.iter().flat_map(|stage| stage.task_ms(Self { scanning, other, ..Self::MODEL })).sum::<f64>().max(1.0)
        };
        let net = |measured: u64, stages: &[Stage]| {
            let tasks = stages.iter().map(|stage| stage.task_rows.len()).sum::<usize>();
            (measured as f64 - task_start_ms * tasks as f64).max(measured as f64 / 4.0)
        };
        let operator = std::slice::from_ref(operator);
        let (own_ms, own_model) = (net(operator_ms.iter().sum(), operator), modelled(operator, 1.0, 1.0));
        let writing_ms = if writing_ms == 0 { modelled(writing, 1.0, 1.0) } else { net(writing_ms, writing) };
        // The job's own steps make either stage slower, so the faster one shows the machine.
        let other = (own_ms / own_model).min(SORTS_VARY * writing_ms / modelled(writing, 1.0, 1.0));
        let scanning_ms = (writing_ms - modelled(writing, 0.0, other)).max(writing_ms / 8.0);
        let later_ms = own_ms - other * own_model;
        Self { scanning: scanning_ms / modelled(writing, 1.0, 0.0), other, task_start_ms, later_ms }
    }
}

/// What the median task took beyond its rows, at the largest task's rate.
fn task_start_ms(task_rows: &[u64], task_ms: &[u64]) -> f64 {
    let [rows, ms] = [task_rows, task_ms].map(|all| (median(all.iter().copied()) as f64, all.iter().copied().max()));
    let of_each_row = ms.1.unwrap_or(0) as f64 / rows.1.unwrap_or(0).max(1) as f64;
    (ms.0 - rows.0 * of_each_row).clamp(TASK_MS, 10.0 * TASK_MS)
}

impl Price {
    pub fn largest_task_rows(&self) -> u64 {
        self.task_rows.iter().copied().max().unwrap_or(0)
    }

    pub fn time(&self, cores: usize, pace: Pace) -> Time {
        let rows = |stage: &Stage| if stage.is_scan() { 0 } else { stage.task_rows.iter().sum::<u64>() };
        let mut task_ms = self.stages.iter().map(|stage| stage.whole_task_ms(pace)).collect_vec();
        // The job's later work goes where most of the rows come out.
        let with_rows = self.stages.iter().zip(&mut task_ms).filter(|(stage, _)| rows(stage) > 0);
        if let Some((stage, task_ms)) = with_rows.max_by_key(|(stage, _)| rows(stage)) {
            let of_each_row = pace.later_ms / rows(stage) as f64;
            task_ms.iter_mut().zip(&stage.task_rows).for_each(|(ms, rows)| *ms += (of_each_row * *rows as f64) as u64);
        }
        self.replayed(task_ms, cores)
    }

    /// With the times of the last stage's tasks given.
    pub fn time_with(&self, last_ms: Vec<u64>, cores: usize, pace: Pace) -> Time {
        let earlier = self.stages.iter().dropping_back(1).map(|stage| stage.whole_task_ms(pace));
        self.replayed(earlier.chain([last_ms]).collect(), cores)
    }

    fn replayed(&self, task_ms: Vec<Vec<u64>>, cores: usize) -> Time {
        let own = self.stages.iter().zip(&task_ms).filter(|(stage, _)| !stage.is_scan());
        let longest_task_ms = own.flat_map(|(_, task_ms)| task_ms).copied().max().unwrap_or(0);
        let work_ms = task_ms.iter().flatten().sum();
        let stage = |(at, task_ms): (usize, Vec<u64>)| replay::Stage {
            after: at.checked_sub(1).into_iter().collect(),
            delay_ms: STAGE_MS,
            task_ms,
        };
        let stages = task_ms.into_iter().enumerate().map(stage).collect_vec();
        Time { longest_task_ms, work_ms, wall_ms: replay::makespan(&stages, cores) }
    }

    /// Without what it takes to start tasks, so that a sample compares as the whole table does.
    pub(crate) fn row_work(&self) -> f64 {
        self.stages.iter().flat_map(|stage| stage.task_ms(Pace::MODEL)).sum()
    }

    /// This operator's, and then that of one which reads its result.
    pub fn then(mut self, later: Self) -> Self {
        let (scans, own): (Vec<Stage>, Vec<Stage>) = later.stages.into_iter().partition(Stage::is_scan);
        let ahead = scans.into_iter().flat_map(|stage| stage.work).filter(|work| !work.is_scanning());
        if let Some(last) = self.stages.last_mut() {
            last.work.extend(ahead);
        }
        self.stages.extend(own);
        self.task_rows.extend(later.task_rows);
        self.largest_piece_rows = self.largest_piece_rows.max(later.largest_piece_rows);
        self.extra_shuffle_bytes += later.extra_shuffle_bytes;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn price(task_rows: Vec<u64>) -> Price {
        let scan = Stage::new(vec![125_000; 64], [Work::Scan(Lineage::SCAN), Work::Shuffle(1.0)]);
        Price { stages: vec![scan, Stage::new(task_rows, [Work::Sort])], ..Price::default() }
    }

    #[test]
    fn a_measured_pace_gives_back_the_measured_work() {
        let as_written = price(vec![8_000_000]);
        let time = as_written.time(2, Pace::measured(&as_written, &[50_000], 20_000));
        assert!(time.work_ms.abs_diff(70_000) < 100 && time.longest_task_ms.abs_diff(50_000) < 10, "{time:?}");
    }

    #[test]
    fn the_jobs_own_work_is_paid_once_whatever_the_remedy_adds() {
        let (as_written, mut shuffled_twice) = (price(vec![8_000_000]), price(vec![125_000; 64]));
        shuffled_twice.stages.insert(1, Stage::new(vec![125_000; 64], [Work::Shuffle(1.0)]));
        let work = |ms| shuffled_twice.time(2, Pace::measured(&as_written, &[ms], 5_000)).work_ms;
        assert!((work(900_000) - work(100_000)).abs_diff(800_000) < 100);
    }

    #[test]
    fn a_sampling_query_does_none_of_the_jobs_own_work() {
        let sampling =
            Price { stages: vec![Stage::new(vec![125_000; 64], [Work::Skim(Lineage::SCAN)])], ..Price::default() };
        let work = |ms| sampling.time(2, Pace::measured(&price(vec![8_000_000]), &[ms], 5_000)).work_ms;
        assert!(work(900_000) == work(100_000) && work(900_000) < 5_000);
    }

    #[test]
    fn even_tasks_save_more_on_more_cores() {
        let (skewed, even) = (price(vec![8_000_000]), price(vec![125_000; 64]));
        let saving = |cores| skewed.time(cores, Pace::MODEL).wall_ms - even.time(cores, Pace::MODEL).wall_ms;
        assert!(saving(1) < saving(2) && saving(2) < saving(64));
    }
}
