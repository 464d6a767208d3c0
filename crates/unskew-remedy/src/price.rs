//! What an operator costs, as written or with a remedy: its stages, their tasks, and the time that those take.
//!
//! The times per row were measured on Spark 4.3, with narrow rows, by `benchmarks/spark_remedies.py`. They serve to
//! compare one remedy with another. Only an event log says how fast the user's own job is, and gives a [`Pace`].

use itertools::Itertools;
use unskew_model::quantile::median;
use unskew_model::replay;

use crate::Lineage;

/// The time to start a task.
const TASK_MS: f64 = 8.0;
/// The time to plan and compile a stage.
const STAGE_MS: u64 = 100;
/// The driver's time to build and plan a sampling query, with that query's share of the rewrite that follows.
pub const SAMPLING_QUERY_MS: u64 = 400;
/// A task's fixed work on a row takes as long as copying this many bytes of the row would.
const ROW_OVERHEAD_BYTES: f64 = 400.0;
/// The row size for which the model's times hold. Wider rows make the work that copies rows slower.
const NARROW_ROW_BYTES: f64 = 40.0;
/// How many times slower than the job's scans suggest a large sort may be on the same machine, as it is bound by
/// memory.
const SORTS_VARY: f64 = 1.5;

/// Something that a task does to each of its rows.
#[derive(Debug, Clone, Copy)]
pub enum Work {
    Scan(Lineage),
    /// A scan that reads only the key, or only the few rows that a filter on the key keeps.
    Skim(Lineage),
    /// A shuffle of the given share of the rows.
    Shuffle(f64),
    /// Both the sort and the merge of a sort-merge join.
    Merge,
    /// Finding a row's range or piece, and writing a hot key to many partitions instead of one.
    Place,
    /// A lookup in a broadcast hash table.
    Probe,
    /// A sort by several columns, as a window needs.
    Sort,
    /// A sort by several columns, of rows that are in order already.
    Resort,
    /// A radix sort by one numeric column.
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

/// The tasks, stages and shuffled bytes of an operator, estimated from the counts of its keys.
#[derive(Debug, Clone, Default)]
pub struct Price {
    /// The rows of each task that runs the operator, once AQE has merged the small ones.
    pub task_rows: Vec<u64>,
    /// The rows of the largest task before AQE merges small partitions, which shows how evenly the remedy splits the
    /// rows.
    pub largest_piece_rows: u64,
    /// The bytes shuffled beyond what the original operator shuffles. Negative if the remedy shuffles less.
    pub extra_shuffle_bytes: i64,
    /// The stages in the order that they run, starting with the scans.
    pub stages: Vec<Stage>,
}

/// What a log shows of an operator as written.
#[derive(Debug, Clone, Default)]
pub struct Measured {
    /// The total time of the map tasks that wrote the operator's shuffles.
    pub writing_ms: u64,
    /// The time of each of the operator's own tasks, in the order that they started.
    pub operator_ms: Vec<u64>,
    /// The mean sizes of a row of each input, added together.
    pub row_bytes: f64,
}

/// How a job's work compares with the model's.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// How many times the model's time the job takes for its scans, and for all else that comes before the operator's
    /// shuffle.
    scanning: f64,
    /// How many times the model's time the map tasks take for their other work, such as writing the shuffle.
    writing: f64,
    /// How many times the model's time the stages after the scans take.
    other: f64,
    /// A further factor for wide rows, on the work of later stages that copies rows.
    width: f64,
    task_start_ms: f64,
    /// The total time of what the job does with the operator's output in the same tasks. No remedy changes that time.
    later_ms: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Time {
    /// The longest task of the operator's own stages, which leaves out the scans.
    pub longest_task_ms: u64,
    /// The time of all tasks together.
    pub work_ms: u64,
    pub wall_ms: u64,
}

impl Work {
    /// The time of this work for one row, in a task that has `rows` rows.
    fn nanoseconds(self, rows: u64) -> f64 {
        let depth = (rows.max(2) as f64).log2();
        let earlier = |lineage: Lineage| 900.0 * lineage.operators_run().min(100) as f64;
        match self {
            Self::Scan(lineage) => 150.0 + earlier(lineage),
            Self::Skim(lineage) => 90.0 + earlier(lineage),
            Self::Shuffle(share) => 400.0 * share,
            Self::Merge => 25.0 * depth,
            Self::Place => 150.0,
            Self::Probe => 130.0,
            // A large sort misses the processor's caches at most of its comparisons.
            Self::Sort => 100.0 + 0.22 * depth.powi(3),
            Self::Resort => 380.0,
            Self::RadixSort => 300.0,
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

    /// The time of each task, without the time that it takes to start.
    fn task_ms(&self, pace: Pace) -> impl Iterator<Item = f64> {
        let is_scan = self.is_scan();
        let of_work = move |work: &Work, rows: u64| {
            let times = match work {
                _ if work.is_scanning() => pace.scanning,
                _ if is_scan => pace.writing,
                Work::Sort | Work::Place | Work::Group => pace.other,
                _ => pace.other * pace.width,
            };
            work.nanoseconds(rows) * times
        };
        self.task_rows
            .iter()
            .map(move |rows| *rows as f64 * self.work.iter().map(|work| of_work(work, *rows)).sum::<f64>() / 1e6)
    }
}

impl Pace {
    pub const MODEL: Self =
        Self { scanning: 1.0, writing: 1.0, other: 1.0, width: 1.0, task_start_ms: TASK_MS, later_ms: 0.0 };

    pub fn measured(as_written: &Price, measured: &Measured) -> Self {
        let Some((operator, maps)) = as_written.stages.split_last() else { return Self::MODEL };
        let task_start_ms = task_start_ms(&operator.task_rows, &measured.operator_ms);
        let row_bytes = measured.row_bytes.max(NARROW_ROW_BYTES);
        let width = (ROW_OVERHEAD_BYTES + row_bytes) / (ROW_OVERHEAD_BYTES + NARROW_ROW_BYTES);
        let modelled = |stages: &[Stage], scanning: f64, writing: f64| {
            let pace = Self { scanning, writing, width, ..Self::MODEL };
            stages.iter().flat_map(|stage| stage.task_ms(pace)).sum::<f64>().max(1.0)
        };
        let net = |measured: u64, stages: &[Stage]| {
            let tasks = stages.iter().map(|stage| stage.task_rows.len()).sum::<usize>();
            (measured as f64 - task_start_ms * tasks as f64).max(measured as f64 / 4.0)
        };
        let operator = std::slice::from_ref(operator);
        let (operator_ms, operator_model) =
            (net(measured.operator_ms.iter().sum(), operator), modelled(operator, 1.0, 1.0));
        let maps_model = modelled(maps, 1.0, 1.0);
        let maps_ms = if measured.writing_ms == 0 { maps_model } else { net(measured.writing_ms, maps) };
        // The job's own steps can make either stage slower, so the faster stage shows the machine's speed.
        let other = (operator_ms / operator_model).min(SORTS_VARY * maps_ms / maps_model);
        let writing = (other * width).min(maps_ms / maps_model);
        let scanning = (maps_ms - modelled(maps, 0.0, writing)).max(0.0) / modelled(maps, 1.0, 0.0);
        Self { scanning, writing, other, width, task_start_ms, later_ms: operator_ms - other * operator_model }
    }
}

/// Estimates a task's start-up time: what the median task took beyond the time for its rows, at the largest task's
/// rate. If the median task has more than a few rows, the difference says nothing and the default is used.
fn task_start_ms(task_rows: &[u64], task_ms: &[u64]) -> f64 {
    let largest = |all: &[u64]| all.iter().copied().max().unwrap_or(0) as f64;
    let [usual_rows, usual_ms] = [task_rows, task_ms].map(|all| median(all.iter().copied()) as f64);
    let for_rows = usual_rows * largest(task_ms) / largest(task_rows).max(1.0);
    if for_rows > usual_ms / 4.0 { TASK_MS } else { (usual_ms - for_rows).clamp(TASK_MS, 10.0 * TASK_MS) }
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

    /// The time of the stages when the last stage's tasks take the given times.
    pub fn time_with(&self, last_ms: Vec<u64>, cores: usize, pace: Pace) -> Time {
        let earlier = self.stages.iter().dropping_back(1).map(|stage| stage.whole_task_ms(pace));
        self.replayed(earlier.chain([last_ms]).collect(), cores)
    }

    fn replayed(&self, task_ms: Vec<Vec<u64>>, cores: usize) -> Time {
        let operator_stages = self.stages.iter().zip(&task_ms).filter(|(stage, _)| !stage.is_scan());
        let longest_task_ms = operator_stages.flat_map(|(_, task_ms)| task_ms).copied().max().unwrap_or(0);
        let work_ms = task_ms.iter().flatten().sum();
        let stage = |(at, task_ms): (usize, Vec<u64>)| replay::Stage {
            after: at.checked_sub(1).into_iter().collect(),
            delay_ms: STAGE_MS,
            task_ms,
        };
        let stages = task_ms.into_iter().enumerate().map(stage).collect_vec();
        Time { longest_task_ms, work_ms, wall_ms: replay::makespan(&stages, cores) }
    }

    /// The time spent on rows, without task start-up, so that remedies compare on a sample as they do on the whole
    /// table.
    pub(crate) fn row_work(&self) -> f64 {
        self.stages.iter().flat_map(|stage| stage.task_ms(Pace::MODEL)).sum()
    }

    /// The price of this operator followed by a later operator that reads its result.
    pub fn then(mut self, later: Self) -> Self {
        let (scans, later_stages): (Vec<Stage>, Vec<Stage>) = later.stages.into_iter().partition(Stage::is_scan);
        let ahead = scans.into_iter().flat_map(|stage| stage.work).filter(|work| !work.is_scanning());
        if let Some(last) = self.stages.last_mut() {
            last.work.extend(ahead);
        }
        self.stages.extend(later_stages);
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

    fn pace(as_written: &Price, operator_ms: u64, writing_ms: u64) -> Pace {
        Pace::measured(as_written, &Measured { writing_ms, operator_ms: vec![operator_ms], row_bytes: 40.0 })
    }

    #[test]
    fn only_tasks_with_few_rows_show_what_a_start_takes() {
        assert_eq!(task_start_ms(&[1_000, 1_000, 2_000_000], &[50, 50, 2_000]), 49.0);
        assert_eq!(task_start_ms(&[300_000, 300_000, 8_000_000], &[250, 250, 4_000]), TASK_MS);
    }

    #[test]
    fn a_further_shuffle_costs_more_for_wide_rows() {
        let (as_written, mut shuffled_twice) = (price(vec![8_000_000]), price(vec![125_000; 64]));
        shuffled_twice.stages.push(Stage::new(vec![125_000; 64], [Work::Shuffle(1.0)]));
        let work = |row_bytes| {
            let measured = Measured { writing_ms: 5_000, operator_ms: vec![25_000], row_bytes };
            shuffled_twice.time(2, Pace::measured(&as_written, &measured)).work_ms
        };
        assert!(work(2_000.0) > work(40.0) + 10_000);
    }

    #[test]
    fn a_measured_pace_gives_back_the_measured_work() {
        let as_written = price(vec![8_000_000]);
        let time = as_written.time(2, pace(&as_written, 50_000, 20_000));
        assert!(time.work_ms.abs_diff(70_000) < 100 && time.longest_task_ms.abs_diff(50_000) < 10, "{time:?}");
    }

    #[test]
    fn the_jobs_own_work_is_paid_once_whatever_the_remedy_adds() {
        let (as_written, mut shuffled_twice) = (price(vec![8_000_000]), price(vec![125_000; 64]));
        shuffled_twice.stages.insert(1, Stage::new(vec![125_000; 64], [Work::Shuffle(1.0)]));
        let work = |ms| shuffled_twice.time(2, pace(&as_written, ms, 5_000)).work_ms;
        assert!((work(900_000) - work(100_000)).abs_diff(800_000) < 100);
    }

    #[test]
    fn a_sampling_query_does_none_of_the_jobs_own_work() {
        let sampling =
            Price { stages: vec![Stage::new(vec![125_000; 64], [Work::Skim(Lineage::SCAN)])], ..Price::default() };
        let work = |ms| sampling.time(2, pace(&price(vec![8_000_000]), ms, 5_000)).work_ms;
        assert!(work(900_000) == work(100_000) && work(900_000) < 5_000);
    }

    #[test]
    fn even_tasks_save_more_on_more_cores() {
        let (skewed, even) = (price(vec![8_000_000]), price(vec![125_000; 64]));
        let saving = |cores| skewed.time(cores, Pace::MODEL).wall_ms - even.time(cores, Pace::MODEL).wall_ms;
        assert!(saving(1) < saving(2) && saving(2) < saving(64));
    }
}
