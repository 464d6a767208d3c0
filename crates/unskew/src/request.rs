//! The requests for a diagnosis and a profile, which both the command and the Python package make.
//!
//! The command fills a request from its flags, so the doc comments of the fields are also `--help`. The Python package
//! fills a request from JSON, and a field that the package does not offer is `serde(skip)`. For both front ends, the
//! request's `check` method validates the values.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use unskew_data::{Error, Result};
use unskew_model::Severity;

use crate::flag_values::{Types, moment, pair, size, types};

const DEFAULT_LIMIT: u32 = 20;
const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
/// The most keys that a profile lists, and the most partitions that it places rows in.
const MAX_LISTED: i64 = 1_000_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

/// The kinds of caveat that `--allow` accepts, spelled as in a report's JSON.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Allowed {
    Failed,
    Incomplete,
    NotAnalysed,
    NotCompared,
}

#[derive(Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reporting {
    /// How to write the report
    #[arg(long, value_enum, default_value = "text")]
    #[serde(skip)]
    pub format: Format,
    /// Write the report to a file
    #[arg(short, long, value_name = "FILE")]
    #[serde(skip)]
    pub output: Option<PathBuf>,
    /// Exit with 1 at this severity or above (low, medium, high or critical), or if something could not be judged
    #[arg(long, value_name = "SEVERITY")]
    #[serde(skip)]
    pub fail_on: Option<Severity>,
    /// Let --fail-on pass in spite of these kinds of caveat, and judge only what the report could see
    #[arg(long, value_name = "KIND[,KIND...]", value_delimiter = ',', requires = "fail_on")]
    #[serde(skip)]
    pub allow: Vec<Allowed>,
    /// Hide key values, literals, paths and descriptions
    #[arg(long)]
    pub mask_keys: bool,
    /// Print long SQL in a text report too
    #[arg(long)]
    pub show_sql: bool,
}

#[derive(Args, Default)]
pub struct Resources {
    /// Spill to disk above this much memory, such as 512MB [default: 4GB, or less in a container]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<u64>,
    /// Threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

#[derive(Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiagnoseRequest {
    /// Event logs: files, rolling directories, zips, folders of them, or History Server URLs
    #[arg(required = true, value_name = "LOG")]
    pub logs: Vec<String>,
    /// Where the log has a table path that starts with FROM, read the table from TO instead
    #[arg(long, value_name = "FROM=TO", value_parser = pair)]
    pub map_path: Vec<(String, String)>,
    /// Where the files of a catalog table are
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = pair)]
    pub tables: Vec<(String, String)>,
    /// Do not read any table; only give the query that would name the key
    #[arg(long)]
    pub no_keys: bool,
    /// Allow reading tables from the object stores that the log names
    #[arg(long)]
    pub remote_data: bool,
    /// Compare with this earlier run; skew that the earlier run had too trips --fail-on only if it is worse
    #[arg(long, value_name = "LOG")]
    pub baseline: Option<String>,
    /// From a History Server, read only the applications that started after this time, such as 7d or 2026-01-31
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    #[serde(skip)]
    pub since: Option<DateTime<Utc>>,
    /// From a History Server, read at most this many applications
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LIMIT, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    #[serde(skip)]
    pub limit: u32,
    /// How long to wait for a History Server that sends nothing
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT_SECONDS, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    #[serde(skip)]
    pub timeout: u32,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileRequest {
    /// A Parquet, CSV or JSON Lines file, a folder or glob of them, or a Delta table
    pub table: String,
    /// The key's columns; a struct's field is parent.field
    #[arg(long, required = true, value_name = "COL[,COL...]", value_delimiter = ',')]
    pub key: Vec<String>,
    /// Spark's type for each key column, such as int, if it differs from the stored type
    #[arg(long, value_name = "TYPE[,TYPE...]", value_parser = types)]
    #[serde(skip)]
    pub key_type: Option<Types>,
    /// Count only the rows that pass this Spark SQL condition
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// Read about this fraction of the rows, and scale the counts up
    #[arg(long, value_name = "FRACTION")]
    pub sample: Option<f64>,
    /// The random seed for --sample
    #[arg(long, default_value_t = default_seed())]
    #[serde(default = "default_seed")]
    pub seed: u64,
    /// Count in fixed memory; the row counts of the top keys stay exact
    #[arg(long)]
    pub approx: bool,
    /// How many keys to list
    #[arg(long, value_name = "N", default_value_t = default_top())]
    #[serde(default = "default_top")]
    pub top: i64,
    /// The number of shuffle partitions to place rows in
    #[arg(long, value_name = "N", default_value_t = default_partitions())]
    #[serde(default = "default_partitions")]
    pub partitions: i64,
    /// The CSV file has no header; its columns are _c0, _c1 and so on
    #[arg(long)]
    #[serde(skip)]
    pub no_header: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub resources: Resources,
    #[command(flatten)]
    pub reporting: Reporting,
}

impl Default for DiagnoseRequest {
    fn default() -> Self {
        Self {
            logs: Vec::new(),
            map_path: Vec::new(),
            tables: Vec::new(),
            no_keys: false,
            remote_data: false,
            baseline: None,
            since: None,
            limit: DEFAULT_LIMIT,
            timeout: DEFAULT_TIMEOUT_SECONDS,
            reporting: Reporting::default(),
        }
    }
}

impl DiagnoseRequest {
    pub fn check(&self) -> Result<()> {
        require(!self.logs.is_empty(), "give at least one event log")?;
        let has_names = self.map_path.iter().chain(&self.tables).all(|(name, _)| !name.is_empty());
        require(has_names, "a table's name, or a path to map from, is empty")
    }
}

impl ProfileRequest {
    pub fn check(&self) -> Result<()> {
        require(!self.key.is_empty(), "--key needs at least one column")?;
        let has_all_types = self.key_type.as_ref().is_none_or(|types| types.0.len() == self.key.len());
        require(has_all_types, "--key-type needs one type for each column of --key")?;
        let is_fraction = self.sample.is_none_or(|fraction| fraction > 0.0 && fraction <= 1.0);
        require(is_fraction, "--sample takes a fraction above 0 and up to 1, such as 0.01")?;
        require(self.sample.is_none() || !self.approx, "--sample cannot be used with --approx; leave one out")?;
        require((0..=MAX_LISTED).contains(&self.top), "--top takes a number from 0 to 1,000,000")?;
        require((1..=MAX_LISTED).contains(&self.partitions), "--partitions takes a number from 1 to 1,000,000")
    }
}

fn default_seed() -> u64 {
    42
}

fn default_top() -> i64 {
    10
}

/// Spark's default number of shuffle partitions.
fn default_partitions() -> i64 {
    200
}

fn require(is_met: bool, message: &str) -> Result<()> {
    if is_met { Ok(()) } else { Err(Error::Usage(message.into())) }
}
