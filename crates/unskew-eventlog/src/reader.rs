//! Reads the files of one log, and decides whether damage is only a warning or means that the input is not a log.

use std::io::{self, Read};

use unskew_model::Remark;
use unskew_model::units::counted;

use crate::blocks::{Blocks, FileEnd};
use crate::builder::Builder;
use crate::error::Error;
use crate::parse::{self, Event};
use crate::{Application, in_order};

const LINES_BEFORE_GIVING_UP: u64 = 1000;
const MAX_BROKEN_LINES: u64 = 1_000_000;

pub struct Reader {
    threads: usize,
    builder: Builder,
    events: u64,
    broken_lines: u64,
    first_broken: Option<String>,
}

/// The events of one block of lines, and a count of the lines that did not parse.
#[derive(Default)]
struct Parsed {
    events: Vec<Event>,
    lines: u64,
    broken_lines: u64,
    /// The number within the block of the first line that did not parse, and its error.
    first_broken: Option<(u64, serde_json::Error)>,
}

impl Parsed {
    fn of(block: &[u8]) -> Self {
        let (mut parsed, mut start) = (Self::default(), 0);
        for end in memchr::memchr_iter(b'\n', block) {
            parsed.lines += 1;
            match parse::line(&block[start..end]) {
                Ok(event) => parsed.events.extend(event),
                Err(cause) => {
                    parsed.broken_lines += 1;
                    parsed.first_broken.get_or_insert((parsed.lines, cause));
                }
            }
            start = end + 1;
        }
        parsed
    }
}

impl Reader {
    /// Creates a reader that parses on `threads` threads, including the caller's. The caller's thread needs a stack of
    /// 64 MiB to parse a deep plan.
    pub fn new(threads: usize) -> Self {
        Self { threads, builder: Builder::default(), events: 0, broken_lines: 0, first_broken: None }
    }

    /// Reads the next file of a log, in any codec.
    pub fn read_part(&mut self, name: &str, mut input: impl Read + Send) -> Result<(), Error> {
        self.read_packed_part(name, &mut input, None)
    }

    /// Like [`Self::read_part`], for a file in an archive. `packed_bytes` is the file's compressed size there.
    pub fn read_packed_part(
        &mut self,
        name: &str,
        input: &mut (dyn Read + Send),
        packed_bytes: Option<u64>,
    ) -> Result<(), Error> {
        let (mut blocks, mut lines) = (Blocks::open(input, packed_bytes)?, 0);
        let threads = self.threads;
        let apply = |parsed: Parsed| {
            let before = lines;
            lines += parsed.lines;
            self.apply(parsed, name, before)
        };
        in_order::run(threads, |block| blocks.fill(block), Parsed::of, apply)?;

        let FileEnd { last_line, damage } = blocks.finish(lines + 1)?;
        let last = parse::line(&last_line).map(|event| self.add(event));
        let warning = match (damage, last) {
            (Some(error), _) if self.events == 0 && error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(error.into());
            }
            (Some(error), _) => format!("{name} is cut short or damaged after line {lines} ({error})"),
            (None, Err(_)) => format!("{name} stops in the middle of line {}", lines + 1),
            (None, Ok(())) => return Ok(()),
        };
        let warning = Remark::quoting(warning, format!("a file of the log is cut short or damaged after line {lines}"));
        self.builder.application.warnings.push(warning.within(|text| format!("{text}; the lines before it were read")));
        Ok(())
    }

    fn add(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.builder.add(event);
            self.events += 1;
        }
    }

    fn apply(&mut self, parsed: Parsed, name: &str, lines_before: u64) -> Result<(), Error> {
        self.add(parsed.events);
        self.broken_lines += parsed.broken_lines;
        if let Some((line, cause)) = parsed.first_broken {
            self.first_broken.get_or_insert_with(|| format!("line {} of {name}: {cause}", lines_before + line));
        }
        match self.broken_lines {
            LINES_BEFORE_GIVING_UP.. if self.events == 0 => Err(Error::NotALog),
            MAX_BROKEN_LINES.. => Err(Error::TooBroken),
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Result<Application, Error> {
        let mut application = self.builder.finish();
        let from_spark =
            application.spark_version.is_some() || application.name.is_some() || !application.stages.is_empty();
        if !from_spark {
            return Err(Error::NotALog);
        }
        if let Some(first) = self.first_broken {
            // The error is cut short, because serde quotes the value that it rejects, which may be a secret, and adds a
            // position within the line.
            let first =
                first.split(['"', '`']).next().unwrap_or_default().split(" at line ").next().unwrap_or_default();
            let skipped = format!("skipped {}", counted(self.broken_lines, "broken line"));
            application.warnings.push(Remark::quoting(format!("{skipped}, starting with {first}"), skipped));
        }
        if application.name.is_none() {
            application
                .warnings
                .push(Remark::plain("the log lacks the application's start, so it may be one part of a longer log"));
        }
        if !application.ended {
            application
                .warnings
                .push(Remark::plain("the log has no end: the application is still running, or was killed"));
        }
        Ok(application)
    }
}
