//! A file of SQL as its statements, each with what the earlier ones have set and defined.

use std::collections::HashSet;

use itertools::Itertools;
use unskew_model::SparkConf;

use crate::parse::{Meaning, Token, TokenKind, scan};
use crate::span::Position;
use crate::variables::{Variables, restored};
use crate::{Dialect, Error, Limit, Result, Span, Unsupported, parse, quote};

const MAX_STATEMENTS: usize = 1_000;

/// One statement of a script.
pub struct Part {
    /// In the script, without the comments around it and its semicolon.
    pub span: Span,
    pub line: usize,
    pub conf: SparkConf,
    pub content: Content,
}

pub enum Content {
    Query(Query),
    Setting,
    /// It has no query that we can read. The reason may be a mistake in it.
    Unread(Error),
}

pub struct Query {
    /// With its variables filled in, after the definitions of the views that it reads.
    pub text: String,
    pub tables: Vec<Vec<String>>,
    written: String,
    variables: Variables,
    dialect: Dialect,
}

struct Definition {
    name: Vec<String>,
    /// The error says why its columns are not known.
    statement: std::result::Result<(String, Vec<Vec<String>>), String>,
}

/// What the statements so far have done to the session.
struct State<'a> {
    first_conf: &'a SparkConf,
    /// In the order of the script.
    settings: Vec<(String, String)>,
    variables: Variables,
    definitions: Vec<Definition>,
}

/// The spans of the statements. A compound statement takes the rest of the text.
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

/// `is_stored` says whether a table's files are known. They then go before a query that creates it.
pub fn read(
    text: &str,
    conf: &SparkConf,
    variables: Variables,
    is_stored: &dyn Fn(&[String]) -> bool,
) -> Result<Vec<Part>> {
    let mut state = State { first_conf: conf, settings: Vec::new(), variables, definitions: Vec::new() };
    let lenient = Dialect::of_expressions(conf).unwrap_or(Dialect::standard(conf));
    let (mut line, mut counted_to, mut parts) = (1, 0, Vec::new());
    for span in split(text, &lenient)? {
        line += text[counted_to..span.start].matches('\n').count();
        counted_to = span.start;
        let (conf, filled) = (state.conf(), state.variables.fill(span.of(text)));
        let meaning = Meaning::of(&filled, &lenient);
        let content = match meaning {
            Meaning::Sets { .. } | Meaning::Resets(_) => Content::Setting,
            _ => state.query(span.of(text), &filled, &conf).map_or_else(Content::Unread, Content::Query),
        };
        state.apply(meaning, filled, &content, is_stored);
        let content = match content {
            Content::Unread(Error::Syntax { expected, found, position }) => {
                let position = position.after(Position::of(span.start, text));
                Content::Unread(Error::Syntax { expected, found, position })
            }
            other => other,
        };
        parts.push(Part { span, line, conf, content });
    }
    Ok(parts)
}

fn is_same(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| unskew_model::same_name(a, b))
}

impl State<'_> {
    fn conf(&self) -> SparkConf {
        let mut conf = self.first_conf.clone();
        // A vendor's own value, such as "auto", leaves the earlier one in place.
        self.settings.iter().for_each(|(name, value)| drop(conf.set(name, value)));
        conf
    }

    fn query(&self, written: &str, filled: &str, conf: &SparkConf) -> Result<Query> {
        let dialect = Dialect::of_queries(conf)?;
        let alone = parse(filled, &dialect).map_err(|error| match Variables::first_in(filled) {
            Some(name) if matches!(error, Error::Unsupported(_)) => Unsupported::Variable(name.into()).into(),
            _ => error,
        })?;
        let (mut text, mut tables, mut seen) = (String::new(), alone.tables.clone(), HashSet::new());
        self.add_views(&alone.tables, &mut seen, &mut text, &mut tables)?;
        text += filled;
        Ok(Query { text, tables, written: written.into(), variables: self.variables.clone(), dialect })
    }

    /// Each view comes after those that it reads.
    fn add_views(
        &self,
        read: &[Vec<String>],
        seen: &mut HashSet<usize>,
        text: &mut String,
        tables: &mut Vec<Vec<String>>,
    ) -> Result<()> {
        for (at, Definition { name, statement }) in self.definitions.iter().enumerate() {
            if read.iter().any(|table| is_same(table, name)) && seen.insert(at) {
                let unknown = |reason| Unsupported::Table(format!("it reads {}, {reason}", name.join(".")));
                let (definition, own) = statement.as_ref().map_err(unknown)?;
                self.add_views(own, seen, text, tables)?;
                *text += &format!("{definition};\n");
                tables.extend(own.iter().cloned());
            }
        }
        Ok(())
    }

    fn apply(&mut self, meaning: Meaning, filled: String, content: &Content, is_stored: &dyn Fn(&[String]) -> bool) {
        let is_view = filled.split_whitespace().take(6).any(|word| word.eq_ignore_ascii_case("VIEW"));
        let with_tables = |text: String| {
            let dialect = Dialect::standard(self.first_conf);
            let tables = parse(&text, &dialect).map(|own| own.tables).unwrap_or_default();
            Ok((text, tables))
        };
        let (name, statement) = match (meaning, content) {
            (Meaning::Sets { name, value }, _) => {
                self.variables.set(&name, &value);
                return self.settings.push((name, value));
            }
            (Meaning::Resets(one), _) => {
                return self.settings.retain(|(name, _)| one.as_ref().is_some_and(|one| one != name));
            }
            (Meaning::Nothing, _) => return,
            (Meaning::Defines(name) | Meaning::Locates(name, _), _) if is_stored(&name) && !is_view => (name, None),
            (Meaning::Drops(name), _) => (name, None),
            (Meaning::Alters(name), _) => (name, Some(Err("whose columns the script changes".into()))),
            (Meaning::Locates(name, _), _) if is_stored(&name) => (name, None),
            (Meaning::Locates(name, query), _) => {
                let text = format!("CREATE VIEW {} AS {query}", name.iter().map(|part| quote::name(part)).join("."));
                (name, Some(with_tables(text)))
            }
            (Meaning::Defines(name), Content::Query(_)) => (name, Some(with_tables(filled))),
            (Meaning::Defines(name), _) => (name, Some(Err("whose definition was not analysed".into()))),
        };
        self.definitions.retain(|own| !is_same(&own.name, &name));
        self.definitions.extend(statement.map(|statement| Definition { name, statement }));
    }
}

impl Query {
    /// Takes a rewrite of [`Self::text`]. Returns the statement for the script, and the variables that stay filled in.
    pub fn as_in_script(&self, fixed: &str) -> Result<(String, Vec<String>)> {
        let ends = scan(fixed, &self.dialect).filter_ok(|token| token.span.of(fixed) == ";");
        let start = ends.last().transpose()?.map_or(0, |token| token.span.end);
        Ok(restored(fixed[start..].trim_start(), &self.written, &self.variables, &self.dialect))
    }
}
