//! Splits a SQL script into statements, and tracks the settings, views and namespace that each statement sees.

use itertools::Itertools;
use unskew_model::SparkConf;

use crate::definitions::{DefiningSql, Definitions};
use crate::namespace::Namespace;
use crate::parse::{CreateStatement, CreatedFrom, SessionEffect, Token, TokenKind, scan};
use crate::span::Position;
use crate::variables::{Variables, restore_variables};
use crate::{Dialect, Error, Limit, Result, Span, Unsupported, parse, quote};

const MAX_STATEMENTS: usize = 1_000;

/// One statement of a script.
pub struct Part {
    /// The statement's span in the script, without its semicolon and the comments around it.
    pub span: Span,
    pub line: usize,
    pub conf: SparkConf,
    pub namespace: Namespace,
    pub content: Content,
}

pub enum Content {
    Query(Query),
    Setting,
    /// A statement with no query that we can read. The error may be the user's mistake, or an unsupported construct.
    Unread(Error),
}

pub struct Query {
    /// The statement with its variables filled in, preceded by the definitions of the views that it reads.
    pub text: String,
    pub tables: Vec<Vec<String>>,
    written: String,
    variables: Variables,
    /// The variables whose values may decide the columns of the views that the query reads.
    view_variables: Vec<String>,
    dialect: Dialect,
}

/// What the statements so far have done to the session.
struct SessionState<'a> {
    first_conf: &'a SparkConf,
    /// The names and values of the `SET` statements, in the order of the script.
    settings: Vec<(String, String)>,
    first_variables: Variables,
    definitions: Definitions,
    /// The current catalog and schema, or `None` after a `USE` that we cannot read.
    namespace: Option<Namespace>,
}

/// Returns the spans of a script's statements. A compound statement (`BEGIN ..`) takes the rest of the text.
fn split(text: &str, dialect: &Dialect) -> Result<Vec<Span>> {
    let (mut spans, mut is_open, mut is_compound) = (Vec::<Span>::new(), false, false);
    for token in scan(text, dialect) {
        let Token { kind, span } = token?;
        match spans.last_mut() {
            _ if kind == TokenKind::Comment => {}
            _ if span.of(text) == ";" && !is_compound => is_open = false,
            Some(open) if is_open => open.end = span.end,
            _ => {
                (is_open, is_compound) = (true, span.of(text).eq_ignore_ascii_case("BEGIN"));
                spans.push(span);
            }
        }
        if spans.len() > MAX_STATEMENTS {
            return Err(Limit::Statements.into());
        }
    }
    if spans.is_empty() { Err(Error::Empty) } else { Ok(spans) }
}

pub fn read(text: &str, conf: &SparkConf, variables: Variables) -> Result<Vec<Part>> {
    let mut state = SessionState {
        first_conf: conf,
        settings: Vec::new(),
        first_variables: variables,
        definitions: Definitions::default(),
        namespace: Some(Namespace::default()),
    };
    let lenient = Dialect::of_expressions(conf).unwrap_or(Dialect::standard(conf));
    let (mut line, mut counted_to, mut parts) = (1, 0, Vec::new());
    for span in split(text, &lenient)? {
        line += text[counted_to..span.start].matches('\n').count();
        counted_to = span.start;
        let (conf, filled) = (state.conf(), state.variables().fill(span.of(text)));
        let effect = SessionEffect::of(&filled, &lenient);
        let content = match effect {
            SessionEffect::Sets { .. } | SessionEffect::Resets(_) => Content::Setting,
            _ => state.query(span.of(text), &filled, &conf).map_or_else(Content::Unread, Content::Query),
        };
        let namespace = state.namespace.clone().unwrap_or_default();
        if matches!(effect, SessionEffect::UsesSchema(_) | SessionEffect::UsesCatalog(_)) {
            // Earlier statements get an explicit namespace, so that one --table cannot stand for a name both before and
            // after the USE.
            let earlier = parts.iter_mut().filter(|part: &&mut Part| part.namespace == Namespace::default());
            earlier.for_each(|part| part.namespace = Namespace::first());
        }
        state.apply(effect, filled, &content);
        let content = match content {
            Content::Unread(Error::Syntax { expected, found, position }) => {
                let position = position.after(Position::of(span.start, text));
                Content::Unread(Error::Syntax { expected, found, position })
            }
            other => other,
        };
        parts.push(Part { span, line, conf, namespace, content });
    }
    Ok(parts)
}

impl SessionState<'_> {
    fn conf(&self) -> SparkConf {
        let mut conf = self.first_conf.clone();
        // A value that we cannot parse, such as a vendor's "auto", leaves the earlier value in place.
        self.settings.iter().for_each(|(name, value)| drop(conf.set(name, value)));
        conf
    }

    fn query(&self, written: &str, filled: &str, conf: &SparkConf) -> Result<Query> {
        let dialect = Dialect::of_queries(conf)?;
        let alone = parse(filled, &dialect).map_err(|error| match Variables::first_in(filled) {
            Some(name) if matches!(error, Error::Unsupported(_)) => Unsupported::Variable(name.into()).into(),
            _ => error,
        })?;
        let DefiningSql { text, tables, variables: view_variables } = self.definitions.needed_by(&alone.tables)?;
        let is_relative = |table: &&Vec<String>| Namespace::of_catalog("").qualified(table) != **table;
        let mut relative = tables.iter().filter(is_relative).filter(|table| !self.definitions.has(table));
        if let Some(table) = relative.next().filter(|_| self.namespace.is_none()) {
            return Err(
                Unsupported::Table(format!("it reads {}, after a USE that we cannot read", table.join("."))).into()
            );
        }
        Ok(Query {
            text: text + filled,
            tables,
            written: written.into(),
            variables: self.variables(),
            view_variables,
            dialect,
        })
    }

    fn variables(&self) -> Variables {
        let mut variables = self.first_variables.clone();
        self.settings.iter().for_each(|(name, value)| variables.set(name, value));
        variables
    }

    fn apply(&mut self, effect: SessionEffect, filled: String, content: &Content) {
        match effect {
            SessionEffect::Sets { name, value } => self.settings.push((name, value)),
            SessionEffect::Resets(reset) => {
                self.settings.retain(|(name, _)| reset.as_ref().is_some_and(|reset| reset != name))
            }
            // A new table without a query or a path is not recorded, as only its files can tell its columns.
            SessionEffect::Defines(CreateStatement { source: CreatedFrom::Unknown, name, .. })
                if !self.definitions.has(&name) => {}
            SessionEffect::Defines(definition) => {
                let statement = self.defining(&definition, filled, content);
                self.definitions.define(&definition, statement);
            }
            SessionEffect::Alters(name) => self.definitions.invalidate(&name, "whose columns the script changes"),
            SessionEffect::Writes(name) if self.definitions.has(&name) => {
                self.definitions.invalidate(&name, "whose rows the script changes")
            }
            SessionEffect::Drops(name) => self.definitions.drop(&name),
            SessionEffect::UsesCatalog(name) => self.enter(name.as_deref().map(Namespace::of_catalog)),
            SessionEffect::UsesSchema(name) => {
                self.enter(name.zip(self.namespace.as_ref()).map(|(name, now)| now.using(&name)))
            }
            SessionEffect::Writes(_) | SessionEffect::Nothing => {}
        }
    }

    fn enter(&mut self, namespace: Option<Namespace>) {
        let keeps_catalog =
            namespace.as_ref().zip(self.namespace.as_ref()).is_some_and(|(new, old)| new.has_catalog_of(old));
        self.definitions.invalidate_relative_names(if keeps_catalog { 1 } else { 2 });
        self.namespace = namespace;
    }

    fn defining(
        &self,
        definition: &CreateStatement,
        filled: String,
        content: &Content,
    ) -> std::result::Result<DefiningSql, &'static str> {
        let (text, variables, dialect) = match (&definition.source, content) {
            (CreatedFrom::Path(query), _) => {
                let name = definition.name.iter().map(|part| quote::name(part)).join(".");
                (format!("CREATE VIEW {name} AS {query}"), Vec::new(), Dialect::standard(self.first_conf))
            }
            (CreatedFrom::Query, Content::Query(query)) => {
                let (_, kept) = restore_variables(&filled, &query.written, &query.variables, &query.dialect);
                (filled, kept, query.dialect)
            }
            (CreatedFrom::PartitionedQuery, _) => return Err("whose partitioning may reorder its columns"),
            _ => return Err("whose definition was not analysed"),
        };
        let tables = parse(&text, &dialect).map(|statement| statement.tables).unwrap_or_default();
        Ok(DefiningSql { text, tables, variables })
    }
}

impl Query {
    /// Turns `fixed`, a rewrite of [`Self::text`], into a statement for the script: without the view definitions, and
    /// with its variables put back. Also returns the variables whose values the rewrite depends on.
    pub fn as_in_script(&self, fixed: &str) -> Result<(String, Vec<String>)> {
        let ends = scan(fixed, &self.dialect).filter_ok(|token| token.span.of(fixed) == ";");
        let start = ends.last().transpose()?.map_or(0, |token| token.span.end);
        let (statement, kept) =
            restore_variables(fixed[start..].trim_start(), &self.written, &self.variables, &self.dialect);
        Ok((statement, kept.into_iter().chain(self.view_variables.clone()).unique().collect()))
    }
}
