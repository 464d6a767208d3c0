//! Groups the files of a folder or an archive into event logs, and orders each log's files.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub struct LogFiles {
    /// The path of the log's file, or of a rolling log's folder.
    pub name: String,
    /// The positions of the log's files in the listing, in reading order.
    pub parts: Vec<usize>,
    pub warnings: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LogPart<'a> {
    /// A file of Spark's rolling log, `events_<n>_<id>`. A compacted file sorts after the part that it replaces.
    Rolled {
        number: u64,
        compacted: bool,
    },
    /// A file `eventlog-<time>.gz` of a Databricks log. All such files come before the current file, `eventlog`.
    Archived(&'a str),
    Current,
}

/// Groups a listing of `/`-separated paths into logs, ignoring hidden files and marker files.
pub fn group(paths: &[String]) -> Vec<LogFiles> {
    let mut logs: BTreeMap<(&str, &str), Vec<(LogPart, usize)>> = BTreeMap::new();
    for (position, path) in paths.iter().enumerate() {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let hidden = path.split('/').any(|step| step.starts_with('.') || step == "__MACOSX");
        if hidden || file.is_empty() || file.starts_with('_') || file.starts_with("appstatus_") {
            continue;
        }
        let rolled = file.strip_prefix("events_").and_then(|rest| rest.split_once('_'));
        let (log, part) = match rolled.and_then(|(number, rest)| Some((number.parse().ok()?, rest))) {
            Some((number, rest)) => {
                let id = rest.split('.').next().unwrap_or(rest);
                ((folder, id), LogPart::Rolled { number, compacted: file.ends_with(".compact") })
            }
            None if file == "eventlog" => ((folder, "eventlog"), LogPart::Current),
            None if file.starts_with("eventlog-2") && file.contains("--") => {
                ((folder, "eventlog"), LogPart::Archived(file))
            }
            None => ((path.as_str(), ""), LogPart::Current),
        };
        logs.entry(log).or_default().push((part, position));
    }
    logs.into_iter().map(|((name, _), parts)| in_order(name, parts)).collect()
}

fn in_order(name: &str, mut parts: Vec<(LogPart, usize)>) -> LogFiles {
    parts.sort();
    let mut warnings = Vec::new();
    if let Some(last) = parts.iter().rposition(|(part, _)| matches!(part, LogPart::Rolled { compacted: true, .. })) {
        parts.drain(..last);
        warnings.push("the log was compacted, which drops jobs that had finished".to_owned());
    }
    let mut expected = 1;
    for (part, _) in &parts {
        if let LogPart::Rolled { number, compacted } = *part {
            if number > expected && !compacted {
                warnings.push(format!("part {expected} of the rolling log is missing, so its tasks are not counted"));
            }
            expected = number.saturating_add(1);
        }
    }
    LogFiles { name: name.to_owned(), parts: parts.into_iter().map(|(_, position)| position).collect(), warnings }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grouped(paths: &[&str]) -> Vec<LogFiles> {
        group(&paths.iter().map(|path| path.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn parts_sort_by_number_and_a_gap_is_reported() {
        let logs = grouped(&["d/events_10_a.zstd", "d/events_1_a.zstd", "d/appstatus_a", "d/.events_1_a.crc", "b"]);
        assert_eq!((&logs[0].parts[..], &logs[1].parts[..]), (&[4][..], &[1, 0][..]));
        assert!(logs[1].warnings[0].contains("part 2"));
    }

    #[test]
    fn reading_starts_at_the_last_compacted_part() {
        assert_eq!(grouped(&["events_1_a", "events_2_a.compact", "events_2_a", "events_3_a"])[0].parts, [1, 3]);
    }

    #[test]
    fn databricks_current_file_is_last() {
        let paths = ["c/eventlog", "c/eventlog-2024-01-02--10-00.gz", "__MACOSX/c/eventlog"];
        assert_eq!(grouped(&paths), [LogFiles { name: "c".into(), parts: vec![1, 0], warnings: vec![] }]);
    }
}
