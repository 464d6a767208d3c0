//! Parses a whole statement: its query, and any `INSERT` or `CREATE` that writes the query's rows.

use itertools::Itertools;

use super::Parser;
use super::lexer::TokenKind;
use crate::ast::{Query, Statement, Target, ViewDefinition};
use crate::error::unsupported;
use crate::{Dialect, Error, Result, Unsupported};

/// The first words of the statements that we do not analyse. Such a statement may hold a query, or come before one.
const OTHER_STATEMENTS: &str = "ADD ALTER ANALYZE BEGIN CALL CLEAR COMMENT COPY DECLARE DESC DESCRIBE DROP EXECUTE \
    EXPLAIN GRANT LOAD MSCK OPTIMIZE REFRESH REPAIR RESET RESTORE REVOKE SET SHOW TRUNCATE UNCACHE USE VACUUM";

/// Parses one statement. The definitions of the views that it reads may come first, each ended by a semicolon.
pub fn parse(text: &str, dialect: &Dialect) -> Result<Statement> {
    let (mut parser, mut views) = (Parser::new(text, dialect)?, Vec::new());
    let (target, query) = loop {
        let defined = parser.defined_name();
        let (target, query) = parser.statement()?;
        let is_ended = parser.at(";");
        while parser.eat(";") {}
        match defined.filter(|_| is_ended && parser.peek(0).kind != TokenKind::End) {
            Some((name, columns)) => views.push(ViewDefinition { name, columns, query }),
            None => break (target, query),
        }
    };
    parser.expect_end()?;

    let names = parser.tokens.iter().filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName));
    let words = names.map(|token| parser.name_of(*token)).collect();
    let Parser { comments, tables, parameters, .. } = parser;
    let parameters = parameters.into_iter().sorted().dedup().collect();
    Ok(Statement { text: text.into(), views, target, query, words, comments, tables, parameters })
}

impl Parser<'_> {
    fn statement(&mut self) -> Result<(Option<Target>, Query)> {
        if self.peek(0).kind == TokenKind::End || self.at(";") {
            return Err(Error::Empty);
        }
        if let Some(verb) = OTHER_STATEMENTS.split_whitespace().find(|verb| self.at(verb)) {
            return Err(Unsupported::Statement(verb).into());
        }
        let outer_with = self.with()?;
        if let Some(verb) = self.eat_any(&["MERGE", "UPDATE", "DELETE"]) {
            return Err(Error::ChangesRows(verb));
        }
        let target = self.is_any(0, &["INSERT", "CREATE", "REPLACE", "CACHE"]).then(|| self.target()).transpose()?;
        let mut query = self.query()?;
        query.with.splice(0..0, outer_with);
        Ok((target, query))
    }

    /// Skips the `INSERT` or `CREATE` clause before a query, noting only the few facts that a [`Target`] holds.
    fn target(&mut self) -> Result<Target> {
        let verb = self.advance();
        let is_insert = self.text_of(verb).eq_ignore_ascii_case("INSERT");
        let mut target =
            Target { span: verb.span, partitioned_by: Vec::new(), is_by_position: is_insert, is_view: false };
        let mut follows_as = false;
        while !((is_insert || follows_as || self.at("SELECT") || self.at("( SELECT")) && self.at_query_of_target()) {
            follows_as = self.at("AS");
            target.is_view |= !is_insert && self.at("VIEW");
            if self.peek(0).kind == TokenKind::End || self.at(";") {
                return Err(Error::NoQuery(self.text_of(verb).to_uppercase()));
            } else if self.at("REPLACE WHERE") {
                return unsupported("INSERT with REPLACE WHERE");
            } else if self.eat_any(&["PARTITION", "PARTITIONED BY"]).is_some() {
                target.partitioned_by = self.partition_columns();
            } else if self.eat("BY NAME") {
                target.is_by_position = false;
            } else if self.at("(") {
                self.skip_parentheses()?;
            } else {
                // `TABLE` and the parts of a name may be any word, so the word after `INTO`, `TABLE` or a dot is
                // skipped unread.
                let _ = self.eat_any(&["INTO TABLE", "OVERWRITE TABLE", "INTO", "."]);
                self.advance();
            }
        }
        Ok(Target { span: self.since(verb.span.start), ..target })
    }

    fn at_query_of_target(&self) -> bool {
        // `WITH (..)` and `WITH SCHEMA EVOLUTION` are options of the target, and do not start a CTE.
        !self.at("WITH (") && !self.at("WITH SCHEMA EVOLUTION") && self.starts_query(0)
    }

    /// The dynamic partition columns in the list ahead: just `a`, in `(a, b = 1)` or in `(a, bucket(4, b))`.
    fn partition_columns(&self) -> Vec<String> {
        let mut columns = Vec::new();
        let (mut ahead, end) = (1, if self.at("(") { self.closing(0) } else { 0 });
        while ahead < end {
            if self.is_identifier(ahead) && self.is_any(ahead - 1, &["(", ","]) && self.is_any(ahead + 1, &[",", ")"]) {
                columns.push(self.name_of(self.peek(ahead)));
            }
            ahead = if self.is(ahead, "(") { self.closing(ahead) + 1 } else { ahead + 1 };
        }
        columns
    }
}
