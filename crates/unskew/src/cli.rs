//! The command line. Flags become checked values here, before any work starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use chrono::{DateTime, NaiveDate, Utc};
use clap::{Args, Parser, Subcommand, ValueEnum};
use unskew_model::{DataType, KeyValues, Severity, SparkVersion};
use unskew_remedy::Remedy;

/// Finds, explains and fixes data skew in Apache Spark jobs.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 a gate tripped (--fail-on, --check), 2 bad usage or unreadable input."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find the skewed stage in an event log, its hot key, and why AQE left it
    #[command(
        after_help = "Example:\n  unskew diagnose eventlog.zstd --map-path s3://lake=./lake\n  unskew diagnose after.zstd --baseline before.zstd --fail-on medium"
    )]
    Diagnose(DiagnoseArgs),
    /// Measure a key's skew in a table
    #[command(after_help = "Example:\n  unskew profile orders/ --key city")]
    Profile(ProfileArgs),
    /// Predict a query's skew, and what AQE will do about it
    #[command(after_help = "Example:\n  unskew plan @job.sql --table orders=orders/ --table cities=cities/")]
    Plan(PlanArgs),
    /// Print a query that is balanced and returns the same rows
    #[command(after_help = "Example:\n  unskew fix @job.sql --table orders=orders/ --table cities=cities/ --check")]
    Fix(FixArgs),
    /// Run a query on the embedded engine, whose joins split their own hot keys
    #[command(after_help = "Example:\n  unskew run 'SELECT city, count(*) FROM o GROUP BY city' --table o=orders/")]
    Run(RunArgs),
    /// Show a diagnosis of a built-in log; it needs no files and no Java
    #[command(after_help = "Example:\n  unskew demo --format html -o demo.html")]
    Demo(Reporting),
    /// Print the JSON Schema of a command's --format json
    #[command(after_help = "Example:\n  unskew schema diagnose")]
    Schema {
        /// The command whose report to describe
        command: Reported,
    },
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(unskew completions bash)")]
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Reported {
    Diagnose,
    Profile,
    Plan,
}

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

#[derive(Args, Default)]
pub struct Reporting {
    /// How to write the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
    /// Write the report to a file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Exit with 1 at this severity or above (low, medium, high or critical), or if something could not be judged
    #[arg(long, value_name = "SEVERITY")]
    pub fail_on: Option<Severity>,
    /// Let --fail-on pass in spite of these kinds of caveat, and judge only what the report could see
    #[arg(long, value_name = "KIND[,KIND...]", value_delimiter = ',', requires = "fail_on")]
    pub allow: Vec<Allowed>,
    /// Hide key values, literals, paths and descriptions
    #[arg(long)]
    pub mask_keys: bool,
    /// Print long SQL in a text report too
    #[arg(long)]
    pub show_sql: bool,
}

#[derive(Args)]
pub struct Resources {
    /// Spill to disk above this much memory, such as 512MB [default: 4GB, or less in a container]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<u64>,
    /// Threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

#[derive(Args, Default)]
pub struct DiagnoseArgs {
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
    pub since: Option<DateTime<Utc>>,
    /// From a History Server, read at most this many applications
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub limit: u32,
    /// How long to wait for a History Server that sends nothing
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    pub timeout: u32,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
pub struct ProfileArgs {
    /// A Parquet, CSV or JSON Lines file, a folder or glob of them, or a Delta table
    pub table: String,
    /// The key's columns; a struct's field is parent.field
    #[arg(long, required = true, value_name = "COL[,COL...]", value_delimiter = ',')]
    pub key: Vec<String>,
    /// Spark's type for each key column, such as int, if it differs from the stored type
    #[arg(long, value_name = "TYPE[,TYPE...]", value_parser = types)]
    pub key_type: Option<Types>,
    /// Count only the rows that pass this Spark SQL condition
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// Read about this fraction of the rows, and scale the counts up
    #[arg(long, value_name = "FRACTION", value_parser = fraction, conflicts_with = "approx")]
    pub sample: Option<f64>,
    /// The random seed for --sample
    #[arg(long, default_value_t = 42)]
    pub seed: u64,
    /// Count in fixed memory; the row counts of the top keys stay exact
    #[arg(long)]
    pub approx: bool,
    /// How many keys to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(0..=1_000_000))]
    pub top: u32,
    /// The number of shuffle partitions to place rows in
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub partitions: u32,
    /// The CSV file has no header; its columns are _c0, _c1 and so on
    #[arg(long)]
    pub no_header: bool,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
pub struct SqlArgs {
    /// Spark SQL, or @file.sql
    #[arg(allow_hyphen_values = true)]
    pub query: String,
    /// Where a table of the query is
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = pair)]
    pub tables: Vec<(String, String)>,
    /// The value of ${NAME} in the query
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub variables: Vec<(String, String)>,
    /// A Spark setting; settings that unskew does not model are ignored
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub conf: Vec<(String, String)>,
    /// The Spark release whose behaviour to assume
    #[arg(long, value_name = "V", default_value = "4.3")]
    pub spark_version: SparkVersion,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct TargetArgs {
    /// The cluster's cores [default: spark.default.parallelism, or 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub cores: Option<u32>,
    /// Treat the tables as a sample of real tables that are this many times larger
    #[arg(long, value_name = "F", default_value_t = 1.0, value_parser = scale)]
    pub scale: f64,
    /// The largest size that a remedy may broadcast
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size)]
    pub max_broadcast: u64,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub sql: SqlArgs,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
pub struct FixArgs {
    #[command(flatten)]
    pub sql: SqlArgs,
    #[command(flatten)]
    pub target: TargetArgs,
    /// Use only this remedy: broadcast, isolate, salt, aggregate, window, rebalance or break_ties
    #[arg(long, value_name = "NAME")]
    pub remedy: Option<Remedy>,
    /// Take this key as hot instead of the measured hot keys: its text, or a JSON array such as '["17", null]'
    #[arg(long = "hot-key", value_name = "KEY", value_parser = key, allow_hyphen_values = true)]
    pub hot_keys: Vec<KeyValues>,
    /// Run both queries on the embedded engine, and exit with 1 unless their rows are seen to be the same
    #[arg(long)]
    pub check: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Text,
    Csv,
    Json,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub sql: SqlArgs,
    /// Write a .parquet, .csv or .jsonl file, which appears only when complete
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value = "text", conflicts_with = "output")]
    pub format: RowFormat,
    /// In CSV, put an apostrophe before text that a spreadsheet would run as a formula. Without this, values are exact
    #[arg(long)]
    pub spreadsheet_safe: bool,
    /// Use DataFusion's stock join
    #[arg(long)]
    pub no_skew_join: bool,
    /// For benchmarks: make the stock join build one shared table
    #[arg(long, hide = true, requires = "no_skew_join")]
    pub shared_table: bool,
    /// Show on stderr how each join split its work
    #[arg(long)]
    pub explain: bool,
}

#[derive(Clone)]
pub struct Types(pub Vec<DataType>);

fn types(text: &str) -> Result<Types, String> {
    let fields = text
        .split(',')
        .map(|part| if part.ends_with(')') && !part.contains('(') { part.to_owned() } else { format!("c:{part}") });
    match DataType::parse(&format!("struct<{}>", fields.collect::<Vec<_>>().join(","))) {
        DataType::Struct(fields) if fields.iter().all(|field| field.data_type.is_atomic()) => {
            Ok(Types(fields.into_iter().map(|field| field.data_type).collect()))
        }
        _ => Err("use Spark's types, such as string, int, bigint, decimal(10,2) or date".into()),
    }
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as two parts joined by =".into())
}

fn size(text: &str) -> Result<u64, String> {
    unskew_model::units::parse_size(text)
        .and_then(|size| size.try_into().ok())
        .ok_or("write a size such as 64MB".into())
}

fn moment(text: &str) -> Result<DateTime<Utc>, String> {
    let ago = || Utc::now().checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    day()
        .or_else(|| text.parse().ok())
        .or_else(ago)
        .ok_or("write a span such as 12h or 7d, or a date such as 2026-01-31".into())
}

fn fraction(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|fraction| *fraction > 0.0 && *fraction <= 1.0)
        .ok_or("write a fraction above 0 and up to 1, such as 0.01".into())
}

fn scale(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|scale| (1.0..=1e6).contains(scale))
        .ok_or("write a number from 1 to 1,000,000; 100 means a 1% sample".into())
}

fn key(text: &str) -> Result<KeyValues, String> {
    if text.starts_with('[') {
        serde_json::from_str(text).map_err(|_| "write a JSON array of strings and nulls".into())
    } else {
        Ok(vec![Some(text.into())])
    }
}

/// Whether the raw arguments include `--mask-keys`. They are searched before parsing, since the error for arguments
/// that cannot be parsed would quote them.
pub fn asks_for_masks(arguments: &[impl AsRef<OsStr>]) -> bool {
    arguments.iter().any(|argument| argument.as_ref() == "--mask-keys")
}
