//! Reads the arguments, runs a command, and turns its result into an exit status.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use tokio::signal::unix::{SignalKind, signal};
use unskew_data::{Error, Result, STACK_BYTES, Watch};

use crate::cli::{Arguments, Command, Reported, asks_for_masks};
use crate::report::mask;
use crate::status::ExitStatus;
use crate::{demo, diagnose, fix, output, plan, profile, report, run};

const INTERRUPTED: u8 = 130;

/// Runs the command, and returns its exit status. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = arguments.into_iter().collect_vec();
    let masks = asks_for_masks(&arguments);
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(usage) if masks && usage.use_stderr() => {
            output::tell(format!("error: {}", mask::error(Error::Usage(String::new()))));
            return usage.exit_code() as u8;
        }
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    // Damaged Parquet can make its decoder panic. That panic is caught and reported as damage, so the hook is silent
    // about it.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic
            .location()
            .is_some_and(|at| ["parquet-", "arrow-", "bytes-"].iter().any(|name| at.file().contains(name)))
        {
            report_panic(panic);
        }
    }));
    let watch = Watch::default();
    match supervise(command, &watch) {
        Ok(status) => status as u8,
        Err(_) if watch.advance(0).is_err() => INTERRUPTED,
        Err(Error::Interrupted) => ExitStatus::Done as u8,
        Err(error) => {
            output::tell(format!("error: {}", if masks { mask::error(error) } else { error }));
            ExitStatus::Unreadable as u8
        }
    }
}

fn execute(command: Command, watch: &Watch) -> Result<ExitStatus> {
    let print = |text: &str| output::print(None, text).map(|()| ExitStatus::Done);
    match command {
        Command::Diagnose(arguments) => diagnose::run(&arguments, watch),
        Command::Profile(arguments) => {
            Ok(output::report(&arguments.reporting, profile::of_table(&arguments, watch)?)?.0)
        }
        Command::Plan(arguments) => Ok(output::report(&arguments.reporting, plan::predict(&arguments, watch)?)?.0),
        Command::Fix(arguments) => fix::run(&arguments, watch),
        Command::Run(arguments) => run::run(&arguments, watch),
        Command::Demo(reporting) => demo::run(reporting, watch),
        Command::Schema { command: Reported::Diagnose } => print(&report::schema::<diagnose::Diagnosis>("diagnose")),
        Command::Schema { command: Reported::Profile } => print(&report::schema::<profile::KeyProfile>("profile")),
        Command::Schema { command: Reported::Plan } => print(&report::schema::<plan::Forecast>("plan")),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "unskew", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

/// Runs a command on a thread with a deep stack, while the calling thread draws progress and waits for Ctrl-C.
fn supervise(command: Command, watch: &Watch) -> Result<ExitStatus> {
    let failed = |error: std::io::Error| Error::Failed(error.to_string());
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?.block_on(async {
        let mut interrupts = signal(SignalKind::interrupt()).map_err(failed)?;
        let ((sender, mut result), for_command) = (tokio::sync::oneshot::channel(), watch.clone());
        let work = move || sender.send(execute(command, &for_command));
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map_err(failed)?;
        loop {
            tokio::select! {
                finished = &mut result => {
                    output::hide_progress();
                    return finished.unwrap_or(Err(Error::Failed("unskew has a bug; please report the message above".into())));
                }
                // The first Ctrl-C lets the command remove its temporary files. A second Ctrl-C exits without waiting.
                _ = interrupts.recv() => watch.advance(0).map(|()| watch.cancel())?,
                () = tokio::time::sleep(Duration::from_millis(200)), if std::io::stderr().is_terminal() => draw_progress(watch),
            }
        }
    })
}

fn draw_progress(watch: &Watch) {
    let style =
        || ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}").unwrap_or(ProgressStyle::default_bar());
    let (bar, (done, expected)) =
        (output::PROGRESS.get_or_init(|| ProgressBar::new(0).with_style(style())), watch.progress());
    if !bar.is_finished() {
        bar.set_length(expected.max(done));
        bar.set_position(done);
    }
}
