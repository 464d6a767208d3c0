//! How Spark packs a table's files into map tasks (its `FilePartition`).

use std::cmp::Reverse;
use std::ops::Range;

use crate::SparkConf;
use crate::conf::{FILE_OPEN_COST, MAX_FILE_BYTES, MIN_FILE_TASKS};

/// A file split: the file's index, and a range of its bytes.
pub type Split = (usize, Range<u64>);

/// Returns the splits that each map task reads. `files` gives each file's size and whether the file is splittable.
pub fn map_tasks(files: &[(u64, bool)], conf: &SparkConf, parallelism: usize) -> Vec<Vec<Split>> {
    let open_cost = conf.number(FILE_OPEN_COST);
    let min_tasks = Some(conf.number(MIN_FILE_TASKS)).filter(|tasks| *tasks > 0).unwrap_or(parallelism.max(1) as u64);
    let total: u64 = files.iter().map(|(size, _)| size + open_cost).sum();
    // The floor of a millionth of the total keeps a tiny maxPartitionBytes from asking for billions of splits.
    let max_split_bytes = (total / min_tasks).max(open_cost).min(conf.number(MAX_FILE_BYTES)).max(total >> 20).max(1);
    let cut = |(file, &(size, splittable)): (usize, &(u64, bool))| {
        let step = if splittable { max_split_bytes } else { size.max(1) };
        (0..size).step_by(step as usize).map(move |start| (file, start..size.min(start + step)))
    };
    let mut splits: Vec<Split> = files.iter().enumerate().flat_map(cut).collect();
    splits.sort_by_key(|(_, range)| Reverse(range.end - range.start));
    let (mut tasks, mut filled) = (Vec::<Vec<Split>>::new(), 0);
    for split in splits {
        let length = split.1.end - split.1.start;
        match tasks.last_mut() {
            Some(task) if filled + length <= max_split_bytes => task.push(split),
            _ => {
                tasks.push(vec![split]);
                filled = 0;
            }
        }
        filled += length + open_cost;
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_files_share_tasks_and_gzip_stays_whole() {
        let conf = SparkConf::default();
        assert_eq!(map_tasks(&[(1000, true); 8], &conf, 2).len(), 2);
        assert_eq!(map_tasks(&[(1 << 30, true)], &conf, 2).len(), 8);
        assert_eq!(map_tasks(&[(1 << 30, false)], &conf, 2).len(), 1);
    }
}
