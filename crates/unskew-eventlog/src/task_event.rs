//! Reads the events of a task's start and end, which are most of a log's bytes, mostly without a JSON parser.
//!
//! ```text
//! {"Event":..,"Task Info":{..,"Accumulables":[     matched, in Spark's own order
//! {"ID":7,"Name":"..","Update":"12",..},..]},      searched for a few names
//! "Task Executor Metrics":{..},                    skipped
//! "Task Metrics":{..}}                             searched for a few names
//! ```
//!
//! Searching for a quoted name is exact, because a quote inside a JSON string is always escaped. A line in any other
//! form, as for a task that failed, is parsed as JSON.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::Metric;
use crate::events::{Amount, EndReason, TaskEvent, TaskInfo, TaskMetrics, Text};

static METRICS: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""Task Metrics":"#));
static ID: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""ID":"#));

pub type Updates = Box<[(u64, u64)]>;

pub fn start(line: &[u8]) -> serde_json::Result<TaskEvent<'_>> {
    let mut rest = LineCursor(line);
    let usual = rest.expect(br#"{"Event":"SparkListenerTaskStart""#).and_then(|()| head(&mut rest));
    usual
        .filter(|_| rest.0.ends_with(br#""Accumulables":[]}}"#) && rest.0.len() < 64)
        .map_or_else(|| serde_json::from_slice(line), Ok)
}

pub fn end(line: &[u8]) -> serde_json::Result<(TaskEvent<'_>, Updates)> {
    let mut rest = LineCursor(line);
    let usual = rest.expect(br#"{"Event":"SparkListenerTaskEnd""#).and_then(|()| head(&mut rest));
    let (updates, last) = updates(if usual.is_some() { rest.0 } else { line });
    let measured = METRICS.find(last).and_then(|at| metrics(&last[at..]));
    match usual.zip(measured) {
        Some((event, metrics)) if event.end.is_some() => Ok((TaskEvent { metrics: Some(metrics), ..event }, updates)),
        _ => Ok((serde_json::from_slice(line)?, updates)),
    }
}

/// Matches the start of a task event, from the stage's id to the task's finish time.
fn head<'a>(rest: &mut LineCursor<'a>) -> Option<TaskEvent<'a>> {
    let (stage, stage_attempt) = (rest.number(br#","Stage ID":"#)?, rest.number(br#","Stage Attempt ID":"#)?);
    let end = match rest.text(br#","Task Type":""#) {
        Some(_) => {
            rest.expect(br#","Task End Reason":{"Reason":"Success"}"#)?;
            Some(EndReason { reason: Text("Success".into()), class: None, description: None })
        }
        None => None,
    };
    let (id, index) = (rest.number(br#","Task Info":{"Task ID":"#)?, rest.number(br#","Index":"#)?);
    rest.number(br#","Attempt":"#)?;
    let partition = rest.number(br#","Partition ID":"#).and_then(|partition| partition.try_into().ok());
    let launched = Amount::capped(rest.number(br#","Launch Time":"#)?);
    let mut name = |before: &[u8]| Some(Text(str::from_utf8(rest.text(before)?).ok()?.into()));
    let (executor, host) = (name(br#","Executor ID":""#)?, name(br#","Host":""#)?);
    rest.text(br#","Locality":""#)?;
    rest.expect(br#","Speculative":false"#)?;
    rest.number(br#","Getting Result Time":"#)?;
    let finished = Amount::capped(rest.number(br#","Finish Time":"#)?);
    let info = TaskInfo { id, index: index.try_into().ok()?, partition, launched, finished, executor, host };
    let (stage, stage_attempt) = (stage.try_into().ok()?, Amount::capped(stage_attempt));
    rest.expect(b",").map(|()| TaskEvent { stage, stage_attempt, end, info, metrics: None })
}

/// The unread part of a line. Each method consumes some text that must come next, and then any value that follows it.
struct LineCursor<'a>(&'a [u8]);

impl<'a> LineCursor<'a> {
    fn expect(&mut self, text: &[u8]) -> Option<()> {
        self.0.strip_prefix(text).map(|rest| self.0 = rest)
    }

    fn number(&mut self, before: &[u8]) -> Option<u64> {
        let number;
        (number, self.0) = self::number(self.0.strip_prefix(before)?)?;
        Some(number)
    }

    /// Consumes a string without escapes. `before` must end in the string's opening quote.
    fn text(&mut self, before: &[u8]) -> Option<&'a [u8]> {
        let rest = self.0.strip_prefix(before)?;
        let (text, after) = rest.split_at(rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))?);
        self.0 = after.strip_prefix(b"\"")?;
        Some(text)
    }
}

/// Reads a task's metrics by searching for their names. The names that we want are unique within `Task Metrics`, so its
/// nesting can be ignored.
fn metrics(text: &[u8]) -> Option<TaskMetrics> {
    let (mut metrics, mut has_run_time) = (TaskMetrics::default(), false);
    let mut rest = text;
    // Only a few digits lie between two names, and a plain search is quicker than `memchr` over so few bytes.
    while let Some(open) = rest.iter().position(|byte| *byte == b'"') {
        let name;
        (name, rest) = rest[open + 1..].split_at(memchr::memchr(b'"', &rest[open + 1..])?);
        rest = &rest[1..];
        let amount = match name {
            // The names of updated blocks may hold escaped quotes, and no metric that we want follows them.
            b"Updated Blocks" => break,
            b"Executor Run Time" => {
                has_run_time = true;
                &mut metrics.run_ms
            }
            b"Executor CPU Time" => &mut metrics.cpu_ns,
            b"JVM GC Time" => &mut metrics.gc_ms,
            b"Memory Bytes Spilled" => &mut metrics.memory_spill,
            b"Disk Bytes Spilled" => &mut metrics.disk_spill,
            b"Remote Bytes Read" => &mut metrics.shuffle_read.remote_bytes,
            b"Local Bytes Read" => &mut metrics.shuffle_read.local_bytes,
            b"Total Records Read" => &mut metrics.shuffle_read.records,
            b"Fetch Wait Time" => &mut metrics.shuffle_read.wait_ms,
            b"Shuffle Bytes Written" => &mut metrics.shuffle_write.bytes,
            b"Shuffle Records Written" => &mut metrics.shuffle_write.records,
            b"Bytes Read" => &mut metrics.input.bytes,
            b"Records Read" => &mut metrics.input.records,
            b"Records Written" => &mut metrics.output.records,
            b"Event" => return None,
            _ => continue,
        };
        *amount = Amount::capped(number(rest.strip_prefix(b":")?)?.0);
    }
    has_run_time.then_some(metrics)
}

/// Returns a task's updates to the SQL metrics that we keep, and the text from the last accumulable onwards.
fn updates(text: &[u8]) -> (Updates, &[u8]) {
    let mut last = text;
    let entries = ID.find_iter(text).map(|at| &text[at + ID.needle().len()..]);
    (entries.inspect(|entry| last = entry).filter_map(update).collect(), last)
}

fn update(entry: &[u8]) -> Option<(u64, u64)> {
    let (id, rest) = number(entry)?;
    let name = field(rest, br#""Name":"#)?.strip_prefix(b"\"").filter(|name| !name.starts_with(b"internal."))?;
    let (name, rest) = name.split_at(memchr::memchr(b'"', name)?);
    Metric::named(name)?;
    let value = field(&rest[1..], br#""Update":"#)?;
    Some((id, Amount::capped(number(value.strip_prefix(b"\"").unwrap_or(value))?.0).0))
}

fn field<'a>(text: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    Some(text.strip_prefix(b",")?.trim_ascii_start().strip_prefix(name)?.trim_ascii_start())
}

/// Returns the number at the start of the text, and the text after it. Returns `None` if there is no number, or if it
/// has over 19 digits and so may not fit.
#[inline]
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut rest, mut number, mut digits) = (text.strip_prefix(b" ").unwrap_or(text), 0_u64, 0);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (number, digits, rest) = (number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), digits + 1, after);
    }
    (1..=19).contains(&digits).then_some((number, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matching_gives_what_parsing_does() {
        let log = include_str!("../../../tests/data/corpus/aqe_handled/local-1798217934927");
        let shown = |event: TaskEvent| format!("{event:?}");
        let lines: Vec<&[u8]> =
            log.lines().filter(|line| line.contains(r#""SparkListenerTask"#)).map(str::as_bytes).collect();
        assert!(!lines.is_empty());
        for line in lines {
            let is_end = line.starts_with(br#"{"Event":"SparkListenerTaskEnd"#);
            let matched = if is_end { end(line).unwrap().0 } else { start(line).unwrap() };
            assert!(head(&mut LineCursor(&line[if is_end { 31 } else { 33 }..])).is_some());
            assert_eq!(shown(matched), shown(serde_json::from_slice(line).unwrap()));
        }
    }

    #[test]
    fn spacing_and_lookalike_text_change_nothing() {
        let line = r#"{"Stage ID":1,"Task End Reason":{"Reason":"Success"},"Task Info":{"Task ID":2,"Index":3,"Host":"\"Accumulables\":","Accumulables":[
            {"ID":5,"Name":"x \"ID\":6,\"Name\":\"records read\"","Update":"1"},{"ID":7,"Name":"records read","Update":"12"}]},
            "Task Metrics":{"Executor Run Time":9}}"#;
        for line in [line.to_owned(), line.replace("\":", "\": ").replace(",\"", ", \"")] {
            let (event, updates) = end(line.as_bytes()).unwrap();
            assert_eq!((event.metrics.unwrap().run_ms.0, &updates[..]), (9, &[(7, 12)][..]));
        }
    }
}
