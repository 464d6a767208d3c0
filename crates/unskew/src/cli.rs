//! The commands and their flags. The flags of `diagnose` and `profile` are the fields of [`crate::request`].

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use unskew_model::{KeyValues, SparkVersion};
use unskew_remedy::Remedy;

use crate::flag_values::{key, pair, scale, size};
use crate::request::{DiagnoseRequest, ProfileRequest, Reporting, Resources};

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
    Diagnose(DiagnoseRequest),
    /// Measure a key's skew in a table
    #[command(after_help = "Example:\n  unskew profile orders/ --key city")]
    Profile(ProfileRequest),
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

/// Whether the raw arguments include `--mask-keys`. They are searched before parsing, since the error for arguments
/// that cannot be parsed would quote them.
pub fn asks_for_masks(arguments: &[impl AsRef<OsStr>]) -> bool {
    arguments.iter().any(|argument| argument.as_ref() == "--mask-keys")
}
