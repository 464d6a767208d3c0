//! Writes results to stdout or a file, and messages to stderr.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use indicatif::ProgressBar;
use itertools::Itertools;
use unskew_data::location::Location;
use unskew_data::{Error, Result};

use crate::gate;
use crate::report;
use crate::report::{Printable, Report, secrets};
use crate::request::Reporting;
use crate::status::ExitStatus;

pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();

/// Hides the progress bar for the rest of the process, so that it never draws over a result.
pub fn hide_progress() {
    PROGRESS.get_or_init(ProgressBar::hidden).finish_and_clear();
}

/// Prints a message to stderr, with credentials redacted. A closed stderr is ignored, as there is nobody to tell.
pub fn tell(message: impl AsRef<str>) {
    hide_progress();
    let mut message = report::printable(message.as_ref(), true);
    secrets::redact_free_text(&mut message);
    let _ = writeln!(io::stderr(), "{message}");
}

/// The error for a failed write. A closed pipe on stdout is only an interruption, as its reader has what it wanted.
pub fn write_error(target: Option<&Path>, error: io::Error) -> Error {
    match target {
        None if error.kind() == io::ErrorKind::BrokenPipe => Error::Interrupted,
        _ => Error::Failed(format!(
            "cannot write {}: {error}; check the folder and its free space",
            target.map_or("the output".into(), |path| path.display().to_string())
        )),
    }
}

/// Refuses an output file that is one of the inputs, or that lies in an input's folder.
pub fn protect<'a>(target: Option<&Path>, inputs: impl IntoIterator<Item = &'a Location>) -> Result<()> {
    let Some(existing) = target.and_then(|path| path.canonicalize().ok()) else { return Ok(()) };
    match inputs.into_iter().find(|input| {
        input.local_path().and_then(|path| path.canonicalize().ok()).is_some_and(|input| existing.starts_with(input))
    }) {
        Some(input) => Err(Error::Usage(format!("{input} is an input, and would be lost; choose another output file"))),
        None => Ok(()),
    }
}

/// Writes to stdout, or to a file that appears only when complete.
pub fn write<T>(target: Option<&Path>, produce: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let failed = |error| write_error(target, error);
    let fill = |sink: &mut (dyn Write + Send)| {
        let mut buffered = BufWriter::new(sink);
        let result = produce(&mut buffered)?;
        buffered.flush().map(|()| result).map_err(failed)
    };
    match target {
        None => {
            hide_progress();
            fill(&mut io::stdout())
        }
        // Renaming a temporary file over a device or a pipe would replace it, so those are written directly.
        Some(path) if path.exists() && !path.is_file() => fill(&mut std::fs::File::create(path).map_err(failed)?),
        Some(path) => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let mut file = tempfile::Builder::new()
                .permissions(std::fs::Permissions::from_mode(0o666))
                .tempfile_in(folder)
                .map_err(failed)?;
            let result = fill(&mut file)?;
            file.persist(path).map(|_| result).map_err(|error| failed(error.error))
        }
    }
}

pub fn print(target: Option<&Path>, text: &str) -> Result<()> {
    match write(target, |sink| writeln!(sink, "{text}").map_err(|error| write_error(target, error))) {
        // A closed pipe must not hide the gate's exit status, so it is no error here.
        Err(Error::Interrupted) => Ok(()),
        other => other,
    }
}

/// Writes a report, and applies `--fail-on` to it. Returns the exit status, and the report as printed, which may be
/// masked.
pub fn report<T: Report>(reporting: &Reporting, report: T) -> Result<(ExitStatus, T)> {
    let printable = Printable::new(report, reporting);
    print(reporting.output.as_deref(), &printable.render(reporting.format)?)?;
    let failure_reason = gate::failure_reason(&printable.report, reporting);
    failure_reason.iter().for_each(|failure_reason| tell(format!("the gate is not passed, as {failure_reason}")));
    Ok((if failure_reason.is_some() { ExitStatus::GateTripped } else { ExitStatus::Done }, printable.report))
}

/// Escapes control characters if the text goes to a terminal, which would obey them. Rows and SQL that go to a file or
/// a pipe stay exact.
pub fn fit_for<'a>(target: Option<&Path>, text: &'a str) -> Cow<'a, str> {
    if target.is_some() || !io::stdout().is_terminal() {
        return text.into();
    }
    let line = |line: &str| line.split('\t').map(|part| report::printable(part, false)).join("\t");
    let lines = text.replace("\r\n", "\n");
    Some(lines.split('\n').map(line).join("\n")).filter(|shown| *shown != lines).map_or(text.into(), Cow::Owned)
}
