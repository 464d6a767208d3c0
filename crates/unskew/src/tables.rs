//! Builds a session of the embedded engine, with its tables, from a command's flags.

use std::path::Path;

use itertools::Itertools;
use unskew_data::location::Location;
use unskew_data::table::{Options, Table};
use unskew_data::{Error, Result, Watch};
use unskew_engine::{Embedded, Session, Settings, from_sql};
use unskew_model::SparkConf;
use unskew_remedy::Cluster;
use unskew_sql::variables::Variables;

use crate::cli::{SqlArgs, TargetArgs};
use crate::output;
use crate::request::Resources;

impl Resources {
    pub fn settings(&self, watch: &Watch) -> Settings {
        let default = Settings::default();
        let memory_limit = self.memory_limit.map_or(default.memory_limit, |bytes| bytes as usize);
        Settings {
            threads: self.threads.map_or(default.threads, usize::from),
            memory_limit,
            watch: watch.clone(),
            ..default
        }
    }
}

impl SqlArgs {
    pub fn text(&self) -> Result<String> {
        let Some(path) = self.query.strip_prefix('@') else {
            return Ok(self.query.trim_start_matches('\u{feff}').into());
        };
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::file(path, format!("{error}; give a file of SQL in UTF-8")))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    /// Creates a session with the tables of `--table`. `target` is the file that the command will write, which must not
    /// be an input.
    pub fn session(&self, mut settings: Settings, target: Option<&Path>) -> Result<Session> {
        settings.conf = SparkConf::new(self.spark_version);
        self.conf
            .iter()
            .try_for_each(|(name, value)| settings.conf.set(name, value))
            .map_err(|error| Error::Usage(error.to_string()))?;
        output::protect(target, &self.query.strip_prefix('@').map(Location::parse).transpose()?)?;
        let options = Options { infer_types: true, watch: settings.watch.clone(), ..Options::default() };
        let mut session = Session::new(settings)?;
        for (name, path) in &self.tables {
            let table = Table::open(std::slice::from_ref(path), &options)?;
            output::protect(target, table.files().map(|file| &file.location))?;
            table.warnings.iter().for_each(|warning| output::tell(format!("warning: {name}: {warning}")));
            session.register(name, table);
        }
        Ok(session)
    }

    /// The values for `${NAME}` in the query, from `--var` and `--conf`. As in Spark, a setting is a variable too.
    pub fn variables(&self) -> Variables {
        let mut variables = Variables::default();
        self.conf.iter().chain(&self.variables).for_each(|(name, value)| variables.set(name, value));
        variables
    }

    /// Registers the tables that a query names by a path, or by a name with more or fewer parts than `--table` gave.
    /// Returns the name and the error of each table whose path could not be read.
    pub fn find_tables(
        &self,
        session: &mut Session,
        names: &[Vec<String>],
        target: Option<&Path>,
    ) -> Result<Vec<(Vec<String>, Error)>> {
        let mut missing = Vec::new();
        for name in names {
            let (parts, watch) = (folded(&name.join(".")), session.settings.watch.clone());
            let table = match &name[..] {
                _ if session.table(name).is_ok() => continue,
                _ if let Some(path) = path_in(name) => {
                    // Spark reads a CSV file that is named by its path as strings, and its header as a row.
                    let options =
                        Options { no_header: true, raw_files: parts[0] != "delta", watch, ..Options::default() };
                    match Table::open(std::slice::from_ref(path), &options) {
                        Ok(table) => {
                            output::protect(target, table.files().map(|file| &file.location)).map(|()| table)?
                        }
                        Err(error @ Error::File { .. }) => {
                            missing.push((name.clone(), error));
                            continue;
                        }
                        Err(error) => return Err(error),
                    }
                }
                _ => {
                    let Some((given, _)) = flag_for(name, names, &self.tables) else { continue };
                    session.table(&folded(given)).map_err(from_sql)?.clone()
                }
            };
            session.register(&name.join("."), table);
        }
        Ok(missing)
    }
}

impl TargetArgs {
    pub fn on<'a>(&self, session: &'a Session) -> (Cluster, Embedded<'a>) {
        let cluster = Cluster::new(session.settings.conf.clone(), self.cores.map(|cores| cores as usize));
        let engine = Embedded::new(session, cluster.cores, self.scale);
        (cluster, engine)
    }
}

/// The path in a table name such as ``parquet.`data/orders` ``.
fn path_in(name: &[String]) -> Option<&String> {
    let [format, path] = name else { return None };
    let is_format = matches!(&*format.to_lowercase(), "parquet" | "delta" | "json" | "csv");
    (is_format && unskew_sql::namespace::is_path(path)).then_some(path)
}

fn folded(name: &str) -> Vec<String> {
    name.to_lowercase().split('.').map(String::from).collect()
}

/// The `--table` flag that stands for one of a query's tables. Either name may leave out its catalog or schema.
pub fn flag_for<'a>(
    name: &[String],
    all: &[Vec<String>],
    flags: &'a [(String, String)],
) -> Option<&'a (String, String)> {
    let is_alike = |a: &[String], b: &[String]| a.ends_with(b) || b.ends_with(a);
    let wanted = folded(&name.join("."));
    let alike = flags.iter().map(|flag| (flag, folded(&flag.0))).filter(|(_, given)| is_alike(given, &wanted));
    let fullest = alike.max_set_by_key(|(_, given)| given.len().min(wanted.len()));
    let (flag, given) = fullest.into_iter().exactly_one().ok()?;
    // One flag cannot stand for both prod.orders and staging.orders.
    let mut others = all.iter().map(|other| folded(&other.join(".")));
    (!others.any(|other| is_alike(&other, &given) && !is_alike(&other, &wanted))).then_some(flag)
}
