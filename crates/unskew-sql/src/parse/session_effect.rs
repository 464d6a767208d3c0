//! Finds, from a statement's keywords, how it changes the session for the later statements of a script.

use unskew_model::conf;

use super::{Parser, TokenKind};
use crate::ast::Identifier;
use crate::{Dialect, quote};

#[derive(Debug, Clone, PartialEq)]
pub enum SessionEffect {
    Sets {
        name: String,
        value: String,
    },
    /// A `RESET` of the named setting, or of all settings for `None`.
    Resets(Option<String>),
    Defines(CreateStatement),
    /// The statement changes the named table's columns.
    Alters(Vec<String>),
    /// The statement changes the named table's rows.
    Writes(Vec<String>),
    /// A `USE` of a schema, after which names mean other tables. The name is `None` if we cannot read it.
    UsesSchema(Option<Vec<String>>),
    UsesCatalog(Option<String>),
    Drops(Vec<String>),
    Nothing,
}

/// A statement that creates, replaces or caches a view or a table.
#[derive(Debug, Clone, PartialEq)]
pub struct CreateStatement {
    pub name: Vec<String>,
    pub is_temporary: bool,
    pub replaces: bool,
    pub source: CreatedFrom,
}

/// Where the rows of a created view or table come from.
#[derive(Debug, Clone, PartialEq)]
pub enum CreatedFrom {
    Query,
    /// A query for a partitioned table, which has its partition columns last wherever the query has them.
    PartitionedQuery,
    /// The files at a path. The string is a query that reads that path.
    Path(String),
    Unknown,
}

impl SessionEffect {
    pub fn of(text: &str, dialect: &Dialect) -> Self {
        // The start of a statement counts even if a variable further on has no value.
        let start = text.split("${").next().unwrap_or(text);
        let parser = Parser::new(text, dialect).or_else(|_| Parser::new(start.trim_end_matches(['\'', '"']), dialect));
        parser.ok().and_then(|mut parser| parser.effect(start.len() == text.len())).unwrap_or(Self::Nothing)
    }
}

impl Parser<'_> {
    fn effect(&mut self, is_whole: bool) -> Option<SessionEffect> {
        let rest = |parser: &Self| parser.text[parser.peek(0).span.start..].trim().to_owned();
        if self.eat("SET TIME ZONE") {
            return Some(SessionEffect::Sets {
                name: conf::TIME_ZONE.into(),
                value: rest(self).replace(['\'', '"'], ""),
            });
        }
        if self.at("SET") && !self.is_any(1, &["VAR", "VARIABLE", "CATALOG"]) {
            self.advance();
            let rest = rest(self);
            let (name, value) = rest.split_once('=').filter(|_| is_whole)?;
            return Some(SessionEffect::Sets {
                name: quote::unquoted(name.trim()),
                value: quote::unquoted(value.trim()),
            });
        }
        if self.eat("RESET") {
            return Some(SessionEffect::Resets(Some(quote::unquoted(&rest(self))).filter(|name| !name.is_empty())));
        }
        if self.eat_any(&["DROP VIEW", "DROP TABLE"]).is_some() {
            self.eat("IF EXISTS");
            return self.name_parts().map(SessionEffect::Drops);
        }
        if self.eat_any(&["ALTER VIEW", "ALTER TABLE"]).is_some() {
            let name = self.name_parts()?;
            return self
                .is_any(0, &["AS", "RENAME", "ADD", "DROP", "ALTER", "CHANGE", "REPLACE"])
                .then_some(SessionEffect::Alters(name))
                .filter(|_| !self.is_any(1, &["PARTITION", "IF", "CONSTRAINT"]));
        }
        let whole_name = |parser: &mut Self| {
            let name = parser.name_parts().filter(|_| is_whole)?;
            (parser.peek(0).kind == TokenKind::End).then_some(name)
        };
        if self.eat_any(&["USE CATALOG", "SET CATALOG"]).is_some() {
            return Some(SessionEffect::UsesCatalog(whole_name(self).map(|name| name.join("."))));
        }
        if self.eat_any(&["USE DATABASE", "USE SCHEMA", "USE NAMESPACE", "USE"]).is_some() {
            return Some(SessionEffect::UsesSchema(whole_name(self)));
        }
        let has = |parser: &Self, word: &str| (0..parser.tokens.len()).any(|ahead| parser.is(ahead, word));
        let (start, replaces) = (self.next, self.at("CREATE OR REPLACE") || self.at("REPLACE"));
        let Some(name) = self.name_to_define() else { return self.written_table().map(SessionEffect::Writes) };
        let is_temporary = self.tokens[start..self.next].iter().any(|token| {
            ["TEMP", "TEMPORARY", "CACHE"].iter().any(|word| self.text_of(*token).eq_ignore_ascii_case(word))
        });
        let source = match !is_whole || ["SELECT", "VALUES", "TABLE"].iter().any(|word| has(self, word)) {
            true if has(self, "PARTITIONED") => CreatedFrom::PartitionedQuery,
            true => CreatedFrom::Query,
            false => self.query_of_path().map_or(CreatedFrom::Unknown, CreatedFrom::Path),
        };
        Some(SessionEffect::Defines(CreateStatement { name, is_temporary, replaces, source }))
    }

    /// Parses up to the name of the table whose rows a statement changes, and returns it. A `WITH` may come first.
    fn written_table(&mut self) -> Option<Vec<String>> {
        const VERBS: [&str; 6] = ["INSERT INTO", "INSERT OVERWRITE", "MERGE INTO", "DELETE FROM", "UPDATE", "TRUNCATE"];
        while self.eat_any(&VERBS).is_none() {
            (self.advance().kind != TokenKind::End).then_some(())?;
        }
        self.eat("TABLE");
        self.name_parts()
    }

    /// The name of the view or table that the next statement defines, with its column names. No token is consumed.
    pub(super) fn defined_name(&mut self) -> Option<(Vec<String>, Vec<Identifier>)> {
        let start = self.next;
        let defined = self.name_to_define().map(|name| (name, self.column_names()));
        self.next = start;
        defined
    }

    fn name_to_define(&mut self) -> Option<Vec<String>> {
        self.eat_any(&["CREATE OR REPLACE", "CREATE", "REPLACE", "CACHE LAZY", "CACHE"])?;
        let schema = self.eat("GLOBAL").then(|| "global_temp".to_owned());
        self.eat_any(&["TEMPORARY", "TEMP", "EXTERNAL", "MATERIALIZED"]);
        self.eat_any(&["VIEW", "TABLE"])?;
        self.eat("IF NOT EXISTS");
        Some(schema.into_iter().chain(self.name_parts()?).collect())
    }

    fn name_parts(&mut self) -> Option<Vec<String>> {
        Some(self.path().ok()?.into_iter().map(|part| part.name).collect())
    }

    /// The first word of each element of a parenthesised list, if such a list comes next.
    fn column_names(&self) -> Vec<Identifier> {
        let end = if self.at("(") && !self.starts_query(1) { self.closing(0) } else { 0 };
        let (mut ahead, mut names) = (1, Vec::new());
        while ahead < end {
            if self.is_any(ahead - 1, &["(", ","]) {
                names.push(Identifier { name: self.name_of(self.peek(ahead)), span: self.peek(ahead).span });
            }
            ahead = if self.is(ahead, "(") { self.closing(ahead) + 1 } else { ahead + 1 };
        }
        names
    }

    /// Turns `USING parquet` or `USING delta`, with a `LOCATION` or a `path` option, into a query that reads the path.
    /// Other formats are left out, because their options affect what is read.
    fn query_of_path(&mut self) -> Option<String> {
        let format = self.eat_any(&["USING parquet", "USING delta"])?.trim_start_matches("USING ");
        self.eat_any(&["LOCATION", "OPTIONS ( path =", "OPTIONS ( path"])?;
        let path =
            Some(self.peek(0)).filter(|token| token.kind == TokenKind::String).map(|token| self.text_of(token))?;
        let path = quote::unescaped(path.strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])?);
        Some(format!("SELECT * FROM {format}.`{}`", path.replace('`', "``")))
    }
}
