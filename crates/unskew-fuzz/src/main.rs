//! One libFuzzer target for each of unskew's own parsers, chosen by the variable `UNSKEW_FUZZ`. A parser may return an
//! error for an input, but must not panic.

#![no_main]

use std::cell::RefCell;
use std::{env, fs, mem};

use unskew_data::table::{Options, Table};
use unskew_engine::{Session, Settings, count};
use unskew_eventlog::{Application, Node, Reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| match env::var("UNSKEW_FUZZ").as_deref() {
    Ok("codecs") => drop(read(input)),
    Ok("events") => read(input).iter().for_each(diagnose),
    Ok("plans") => plans(input),
    Ok("pages") => drop(pages(input)),
    _ => panic!("set UNSKEW_FUZZ to codecs, events, plans or pages"),
});

fn read(log: &[u8]) -> Option<Application> {
    let mut reader = Reader::new(1);
    reader.read_part("log", log).ok()?;
    reader.finish().ok()
}

fn diagnose(application: &Application) {
    let paths = unskew_diagnose::Paths { map: &str::to_owned, are_masked: true };
    unskew_diagnose::Completion::of(application).failures();
    unskew_diagnose::diagnose(application, paths, &|count, work| (0..count).for_each(work));
}

thread_local! {
    static APPLICATIONS: RefCell<Vec<Application>> = {
        let paths = env::var_os("UNSKEW_FUZZ_LOGS").unwrap();
        env::split_paths(&paths).map(|path| read(&fs::read(path).unwrap()).unwrap()).collect::<Vec<_>>().into()
    };
}

/// Fuzzes the parsers of plan text. The input's first byte picks a real log. The rest of the input replaces the text of
/// each plan node of that log that starts with the same word.
fn plans(input: &[u8]) {
    let Some((log, text)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(text);
    let first_word = |text: &str| text.split(|c: char| !c.is_alphabetic()).next().map(str::to_owned);
    APPLICATIONS.with_borrow_mut(|applications| {
        let at = usize::from(*log) % applications.len();
        let application = &mut applications[at];
        let alike = nodes(application).enumerate().filter(|(_, node)| first_word(&node.text) == first_word(&text));
        let before: Vec<_> = alike.map(|(at, node)| (at, mem::replace(&mut node.text, text.to_string()))).collect();
        diagnose(application);
        before.into_iter().for_each(|(at, text)| nodes(application).nth(at).unwrap().text = text);
    });
}

fn nodes(application: &mut Application) -> impl Iterator<Item = &mut Node> {
    application.executions.values_mut().flat_map(|execution| &mut execution.plans).flat_map(|plan| &mut plan.nodes)
}

fn pages(input: &[u8]) -> unskew_data::Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(".parquet").unwrap();
    fs::write(&file, input).unwrap();
    let mut session = Session::new(Settings { threads: 1, ..Settings::default() })?;
    session.register("t", Table::open(&[file.path().display().to_string()], &Options::default())?);
    // A key of one column is counted from Parquet's pages, and a key of two row by row, so both are tried.
    let key = ["a", "a, b"][input.iter().fold(0, |all, byte| all ^ byte) as usize % 2];
    count::exact(&session, &session.plan(&format!("SELECT {key} FROM t"))?, 10, 8).map(drop)
}
