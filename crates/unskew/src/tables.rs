//! From a command's flags to a session with its tables, and to an analysis of its query.

use std::path::Path;

use unskew_data::location::Location;
use unskew_data::table::{Options, Table};
use unskew_data::{Error, Result, Watch};
use unskew_engine::{Embedded, Session, Settings, from_rewrite};
use unskew_model::SparkConf;
use unskew_remedy::Cluster;
use unskew_rewrite::{Analysis, Need, Skipped, or_declined};
use unskew_sql::Dialect;

use crate::cli::{Resources, Sql, Target};
use crate::output;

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

impl Sql {
    pub fn text(&self) -> Result<String> {
        let Some(path) = self.query.strip_prefix('@') else { return Ok(self.query.clone()) };
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::file(path, format!("{error}; give a file of SQL in UTF-8")))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    /// `target` is the file that the command will write, which must be none of the inputs.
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
            session.register(name, table);
        }
        Ok(session)
    }
}

impl Target {
    pub fn on<'a>(&self, session: &'a Session) -> (Cluster, Embedded<'a>) {
        let cluster = Cluster::new(session.settings.conf.clone(), self.cores.map(|cores| cores as usize));
        let engine = Embedded::new(session, cluster.cores, self.scale);
        (cluster, engine)
    }
}

/// With every operator's keys counted. The inner error is for a statement that we cannot read as Spark would.
pub fn analyse(
    text: &str,
    engine: &Embedded,
    cluster: &Cluster,
    need: Need,
) -> Result<std::result::Result<Analysis, Skipped>> {
    let analysed = || {
        let mut analysis = Analysis::of(text, Dialect::of_queries(&cluster.conf)?, &cluster.conf, engine)?;
        analysis.count(engine, cluster, |_| need).map(|()| analysis)
    };
    Ok(or_declined(analysed()).map_err(from_rewrite)?.map_err(Skipped::query))
}
