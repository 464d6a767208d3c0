//! Analyses each statement of a script in turn, for `plan` and `fix`.

use std::path::Path;

use itertools::Itertools;
use unskew_data::{Error, Result, Watch};
use unskew_engine::{Embedded, Session, from_rewrite, from_sql};
use unskew_model::Remark;
use unskew_remedy::{Choice, Cluster, Remedy};
use unskew_rewrite::{Analysis, Need, Skipped, or_declined};
use unskew_sql::namespace::Namespace;
use unskew_sql::script::{self, Content, Part, Query};
use unskew_sql::{Dialect, Span};

use crate::cli::{SqlArgs, TargetArgs};

pub struct Script {
    pub text: String,
    /// Whether a table that is read by its path is labelled only by its alias. See [`Dialect::masks_paths`].
    pub masks_paths: bool,
    parts: Vec<Part>,
    session: Session,
    /// The name and the error of each table that the script names by a path which could not be read.
    missing: Vec<(Vec<String>, Error)>,
}

pub struct ScriptStatement<'a> {
    /// The statement's number in the script, counting from 1.
    pub number: usize,
    /// Where the statement is, such as `statement 2, at line 7`. `None` if the script has only one statement.
    pub place: Option<String>,
    pub span: Span,
    pub state: StatementState<'a>,
}

pub enum StatementState<'a> {
    Analysed(Analysed<'a>),
    Setting,
    /// A statement that runs no query, such as `DROP TABLE`, with a note that says so.
    NoQuery(Remark),
    /// A statement that could not be analysed, with a note that says why.
    Unanalysed(Remark),
}

/// A query that has been analysed, with the keys of every operator counted.
pub struct Analysed<'a> {
    pub query: &'a Query,
    pub session: &'a Session,
    pub engine: &'a Embedded<'a>,
    pub cluster: &'a Cluster,
    pub analysis: &'a Analysis,
}

impl Script {
    /// Reads the script and opens its tables. `output` is the file that the command will write, which must not be an
    /// input.
    pub fn read(sql: &SqlArgs, output: Option<&Path>, watch: &Watch) -> Result<Self> {
        let (text, mut session) = (sql.text()?, sql.session(sql.resources.settings(watch), output)?);
        let parts = script::read(&text, &session.settings.conf, sql.variables()).map_err(from_sql)?;
        let tables = parts.iter().flat_map(tables_of).unique().collect_vec();
        // A script may read what it has just written, so a missing path fails only the statements that read it.
        let missing = sql.find_tables(&mut session, &tables, output)?;
        Ok(Self { text, masks_paths: false, parts, session, missing })
    }

    /// Analyses each statement and passes it to `visit`. An error in a statement's SQL becomes a note on that
    /// statement, and fails the call only if no other statement could be analysed.
    pub fn for_each_statement(
        &self,
        target: &TargetArgs,
        choice: &Choice,
        mut visit: impl FnMut(ScriptStatement) -> Result<()>,
    ) -> Result<()> {
        let (mut mistake, mut has_analysed, mut with_settings) = (None, false, None::<Session>);
        let mut namespace = Namespace::default();
        for (at, part) in self.parts.iter().enumerate() {
            let place = (self.parts.len() > 1).then(|| format!("statement {}, at line {}", at + 1, part.line));
            let mut visit =
                |state| visit(ScriptStatement { number: at + 1, place: place.clone(), span: part.span, state });
            let follows_setting = at > 0 && matches!(self.parts[at - 1].content, Content::Setting);
            if (follows_setting && !matches!(part.content, Content::Setting)) || part.namespace != namespace {
                namespace = part.namespace.clone();
                with_settings = Some(self.session.with(&part.conf, &namespace)?);
            }
            let session = with_settings.as_ref().unwrap_or(&self.session);
            let (cluster, engine) = target.on(session);
            let analysed = match &part.content {
                Content::Setting => Ok(None),
                Content::Query(query)
                    if let Some((_, error)) =
                        self.missing.iter().find(|missing_table| query.tables.contains(&missing_table.0)) =>
                {
                    Err(unskew_rewrite::Error::Sql(unskew_sql::Error::Catalog(error.to_string())))
                }
                Content::Query(query) => {
                    self.analyse(&query.text, &engine, &cluster, choice).map(|analysis| Some((query, analysis)))
                }
                Content::Unread(error) => Err(error.clone().into()),
            };
            let passed_over = |note: Remark| match &part.content {
                Content::Unread(error) if error.runs_no_query() => StatementState::NoQuery(note),
                _ => StatementState::Unanalysed(note),
            };
            match or_declined(analysed) {
                Ok(Ok(None)) => visit(StatementState::Setting)?,
                Ok(Ok(Some((query, analysis)))) => {
                    has_analysed = true;
                    visit(StatementState::Analysed(Analysed {
                        query,
                        session,
                        engine: &engine,
                        cluster: &cluster,
                        analysis: &analysis,
                    }))?;
                }
                Ok(Err(reason)) => visit(passed_over(Skipped::query(reason).remark()))?,
                Err(unskew_rewrite::Error::Sql(error)) if self.parts.len() > 1 || !is_mistake(&error) => {
                    let note = Remark::reason(&error).within(|reason| format!("the query was not analysed: {reason}"));
                    visit(passed_over(note))?;
                    mistake = mistake.or(Some(error).filter(is_mistake));
                }
                Err(error) => return Err(from_rewrite(error)),
            }
        }
        mistake.filter(|_| !has_analysed).map_or(Ok(()), |error| Err(from_sql(error)))
    }

    fn analyse(
        &self,
        text: &str,
        engine: &Embedded,
        cluster: &Cluster,
        choice: &Choice,
    ) -> unskew_rewrite::Result<Analysis> {
        let dialect = Dialect { masks_paths: self.masks_paths, ..Dialect::of_queries(&cluster.conf)? };
        let mut analysis = Analysis::of(text, dialect, &cluster.conf, engine)?;
        analysis.keeps_sorts = choice.remedy == Some(Remedy::BreakTies);
        let need = if choice.hot_keys.is_none() { Need::Required } else { Need::Useful };
        analysis.count(engine, cluster, |_| need).map(|()| analysis)
    }
}

fn tables_of(part: &Part) -> Vec<Vec<String>> {
    let Content::Query(query) = &part.content else { return Vec::new() };
    query.tables.iter().map(|table| part.namespace.qualified(table)).collect()
}

fn is_mistake(error: &unskew_sql::Error) -> bool {
    !matches!(error, unskew_sql::Error::ChangesRows(_) | unskew_sql::Error::NoQuery(_))
}

impl ScriptStatement<'_> {
    /// Prefixes a sentence with the statement's place in the script, if the script has several statements.
    pub fn placed(&self, sentence: impl std::fmt::Display) -> String {
        self.place.as_ref().map_or(sentence.to_string(), |place| format!("{place}: {sentence}"))
    }
}
