//! Chooses which of the files under a path are a table's data files, as Spark does.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};

use itertools::Itertools;

use crate::Result;
use crate::location::{File, Location};

/// Files, each with its path relative to the folder, as [`Location::list`] returns them.
type Listed = Vec<(String, File)>;

const STREAM_LOG: &str = "_spark_metadata/";

pub fn data_files(location: &Location, mut files: Listed) -> Result<Listed> {
    let committed = committed_by_stream(&files)?;
    let is_hidden = |step: &str| {
        step.starts_with('.')
            || (step.starts_with('_') && !step.contains('='))
            || step.ends_with("_$folder$")
            || step.ends_with("._COPYING_")
    };
    files.retain(|(relative, _)| !relative.split('/').any(is_hidden));
    files.iter().try_for_each(|(_, file)| file.require_regular())?;
    if let Some(committed) = committed {
        return only_committed(location, files, &committed);
    }
    match location.split_glob().1.map(|pattern| pattern.trim_end_matches('/')) {
        Some(pattern) if pattern.contains("**") => Ok(files),
        pattern => Ok(without_strays(files, pattern.map_or(0, |pattern| pattern.split('/').count()))),
    }
}

/// Drops the files that Spark would not read. Spark reads a folder's partitions if it has any, and otherwise the files
/// directly inside it. Spark finds nothing in a folder with neither, so a user who names such a folder must mean every
/// file below it. `named_steps` is the number of leading path components that a glob matched.
fn without_strays(mut files: Listed, named_steps: usize) -> Listed {
    let root_and_rest = |path: &str| {
        let steps = path.split('/').collect_vec();
        let (root, rest) = steps.split_at(named_steps.min(steps.len()));
        (root.join("/"), rest.len() <= 1, rest.iter().dropping_back(1).any(|folder| folder.contains('=')))
    };
    let (mut with_direct_files, mut with_partitions) = (HashSet::new(), HashSet::new());
    for (root, is_direct, is_in_partition) in files.iter().map(|(path, _)| root_and_rest(path)) {
        with_direct_files.extend(is_direct.then(|| root.clone()));
        with_partitions.extend(is_in_partition.then_some(root));
    }
    files.retain(|(path, _)| match root_and_rest(path) {
        (root, is_direct, _) if with_partitions.contains(&root) => !is_direct,
        (root, is_direct, _) => is_direct || !with_direct_files.contains(&root),
    });
    files
}

/// Returns the paths of the files that a streaming query committed, or `None` if no stream wrote the table. The query
/// writes a list of files for each batch, and a compacted list replaces all the lists before it.
fn committed_by_stream(files: &Listed) -> Result<Option<Vec<String>>> {
    let batch = |name: &str| Some((name.trim_end_matches(".compact").parse::<u64>().ok()?, name.ends_with(".compact")));
    let lists = files.iter().filter_map(|(path, file)| Some((batch(path.strip_prefix(STREAM_LOG)?)?, file)));
    let lists = lists.sorted_by_key(|(batch, _)| *batch).collect_vec();
    let first = lists.iter().rposition(|((_, is_compacted), _)| *is_compacted).unwrap_or(0);
    let mut paths = Vec::new();
    for (_, file) in &lists[first..] {
        let damaged = |cause: &dyn std::fmt::Display| {
            file.location.error(format!("it is no list of a stream's files ({cause}); pick the data files with a glob"))
        };
        // The first line of a stream's list of files gives only the list's version.
        for line in BufReader::new(file.open()?).lines().skip(1) {
            let line = line.map_err(|error| damaged(&error))?;
            let entry: serde_json::Value = serde_json::from_str(&line).map_err(|error| damaged(&error))?;
            let path = entry["path"].as_str().ok_or_else(|| damaged(&"an entry has no path"))?;
            paths.push(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned());
        }
    }
    Ok((!lists.is_empty()).then_some(paths))
}

/// Keeps only the files that a stream committed. The stream's lists have absolute paths, and the table may have been
/// copied since, so only the ends of the paths are compared.
fn only_committed(folder: &Location, files: Listed, committed: &[String]) -> Result<Listed> {
    let present: HashSet<&str> = files.iter().map(|(path, _)| path.as_str()).collect();
    let find = |path: &String| {
        let mut ends = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        ends.find(|end| present.contains(end)).map(String::from).ok_or_else(|| {
            folder.error(format!("its stream committed {path}, which is missing; pick the data files with a glob"))
        })
    };
    let kept: HashSet<String> = committed.iter().map(find).try_collect()?;
    Ok(files.into_iter().filter(|(path, _)| kept.contains(path)).collect())
}
