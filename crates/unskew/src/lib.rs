//! The commands and their reports.
//!
//! This library serves the `unskew` command and the Python package, which are the supported interfaces. Its items are
//! internal, and change without notice.

#![doc(hidden)]

pub mod bridge;
mod cli;
mod demo;
mod diagnose;
mod fix;
mod flag_values;
mod gate;
mod output;
mod plan;
mod process;
mod profile;
mod report;
mod request;
mod run;
mod script;
mod spreadsheet;
mod status;
mod tables;

pub use process::main;
