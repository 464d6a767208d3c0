//! The tasks that read a region's shuffles once its skewed partitions are cut out.
//!
//! ```text
//! partitions   0 1 2 | 3        | 4 5 6 7      3 is skewed
//! tasks        0-2   | 3a 3b 3c | 4-5  6-7     its pieces are cut between map tasks, and the rest merged, as AQE does
//! ```

use std::ops::Range;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::aqe;

use crate::region::Region;
use crate::session::Session;
use crate::shuffle::{Origin, Shuffle};
use crate::survey::Survey;

/// A cure costs a pass over the rows, which a task that is only a few times shorter would not repay.
const FEWEST_PIECES: u64 = 16;
const MAX_PIECES: u64 = 10_000;
/// Pieces with no more of a partition than this are even enough, however large: the map tasks were no smaller.
pub const EVEN_SHARE: f64 = 0.25;

/// The rows that some map tasks wrote to one partition.
#[derive(Debug, Clone, Serialize)]
pub struct Piece {
    pub partition: usize,
    pub maps: Range<usize>,
    pub bytes: u64,
}

/// Some partitions of every shuffle of the region.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Branch {
    /// Spark's own plan reads them, in these tasks.
    Ordinary { tasks: Vec<Range<usize>> },
    /// The recipes read them. Each shuffle has its own pieces.
    Skewed { partitions: Vec<usize>, pieces: Vec<Vec<Piece>> },
}

pub struct Cut<'a> {
    pub region: &'a Region,
    pub session: &'a Session,
    pub survey: &'a Survey,
    /// A write makes a file of each piece, so it gets none below AQE's size.
    writes_files: bool,
    /// The load that a task should have, which is AQE's own aim.
    task_load: u64,
    /// For each shuffle, the pieces of all its skewed partitions.
    pieces: Vec<Vec<Piece>>,
}

impl<'a> Cut<'a> {
    pub fn new(region: &'a Region, session: &'a Session, survey: &'a Survey, writes_files: bool) -> Self {
        let ordinary = (0..region.partitions()).filter(|at| survey.skewed.binary_search(at).is_err());
        let loads = ordinary.map(|at| survey.load(at)).collect_vec();
        let task_load = session.advisory_size().max(loads.iter().sum::<u64>() / loads.len().max(1) as u64);
        let mut cut = Self { region, session, survey, writes_files, task_load, pieces: Vec::new() };
        cut.pieces = (0..region.shuffles.len()).map(|shuffle| cut.pieces_of(shuffle)).collect();
        cut
    }

    fn tasks_for(&self, load: u64) -> u64 {
        load.div_ceil(self.task_load).clamp(if self.writes_files { 1 } else { FEWEST_PIECES }, MAX_PIECES)
    }

    /// How many partitions a recipe's shuffles get.
    pub fn recipe_partitions(&self) -> usize {
        let load = self.survey.skewed.iter().map(|at| self.survey.load(*at)).fold(0, u64::saturating_add);
        let most = self.session.conf().shuffle_partitions().max(self.session.cluster.cores);
        (self.tasks_for(load) as usize).min(most.max(FEWEST_PIECES as usize))
    }

    fn pieces_of(&self, shuffle: usize) -> Vec<Piece> {
        let (own, loads) = (&self.region.shuffles[shuffle], &self.survey.loads[shuffle]);
        let of_partition = |partition: &usize| {
            let load = loads.partitions[*partition];
            let wanted = if load > loads.limit { self.tasks_for(load) } else { load.div_ceil(self.task_load) };
            cut(own, *partition, wanted)
        };
        self.survey.skewed.iter().flat_map(of_partition).collect()
    }

    /// The share of a shuffle's skewed partitions that each of its pieces holds.
    pub fn shares(&self, shuffle: usize) -> Vec<f64> {
        let pieces = &self.pieces[shuffle];
        let total = pieces.iter().map(|piece| piece.bytes).sum::<u64>().max(1);
        pieces.iter().map(|piece| piece.bytes as f64 / total as f64).collect()
    }

    /// With `keeps_order`, their tasks come in the order of the partitions. One is ordinary even if it has no task, as
    /// that keeps the earlier stages in the plan.
    pub fn branches(&self, keeps_order: bool) -> Vec<Branch> {
        let skewed = |partitions: &[usize]| {
            let own =
                |all: &Vec<Piece>| all.iter().filter(|piece| partitions.contains(&piece.partition)).cloned().collect();
            Branch::Skewed { partitions: partitions.to_vec(), pieces: self.pieces.iter().map(own).collect() }
        };
        let ordinary = |tasks: Vec<Range<usize>>| (!tasks.is_empty()).then_some(Branch::Ordinary { tasks });
        let mut tasks = self.ordinary_tasks();
        if !keeps_order || tasks.is_empty() {
            return vec![skewed(&self.survey.skewed), Branch::Ordinary { tasks }];
        }
        let mut branches = Vec::new();
        for run in
            self.survey.skewed.chunk_by(|a, b| !tasks.iter().any(|task| (*a..*b).contains(&task.start))).collect_vec()
        {
            let later = tasks.split_off(tasks.partition_point(|task| task.start < run[0]));
            branches.extend(ordinary(std::mem::replace(&mut tasks, later)));
            branches.push(skewed(run));
        }
        branches.extend(ordinary(tasks));
        branches
    }

    /// Every partition that is neither skewed nor empty is in exactly one.
    fn ordinary_tasks(&self) -> Vec<Range<usize>> {
        let (shuffles, skewed) = (&self.region.shuffles, &self.survey.skewed);
        let is_ordinary = |at: &usize| skewed.binary_search(at).is_err();
        let bytes = |at: usize| shuffles.iter().filter(|_| is_ordinary(&at)).map(|own| own.partition_bytes[at]).sum();
        let sizes: Vec<u64> = (0..self.region.partitions()).map(bytes).collect();
        let merged = match shuffles.iter().any(|shuffle| shuffle.origin == Origin::RepartitionByNumber) {
            true => (0..sizes.len()).map(|at| at..at + 1).collect_vec(),
            false => {
                let tasks = aqe::unsplit_tasks(&sizes, self.session.conf(), self.session.cluster.cores);
                tasks.into_iter().map(|task| task.partitions).collect()
            }
        };
        let around_skewed = |task: Range<usize>| {
            let ends = skewed.iter().copied().filter(|at| task.contains(at)).chain([task.end]).collect_vec();
            let starts = [task.start].into_iter().chain(ends.iter().map(|end| end + 1)).collect_vec();
            starts.into_iter().zip(ends).map(|(start, end)| start..end)
        };
        merged
            .into_iter()
            .flat_map(around_skewed)
            .filter(|task| sizes[task.clone()].iter().any(|size| *size > 0))
            .collect()
    }
}

/// Every map task is in exactly one piece.
fn cut(shuffle: &Shuffle, partition: usize, wanted: u64) -> Vec<Piece> {
    let blocks = shuffle.blocks(partition);
    assert!(!blocks.is_empty(), "the blocks of a skewed partition are missing");
    let target = blocks.iter().sum::<u64>().div_ceil(wanted.max(1)).max(1);
    aqe::split(blocks.iter().copied(), target)
        .into_iter()
        .map(|(maps, bytes)| Piece { partition, maps, bytes })
        .collect()
}
