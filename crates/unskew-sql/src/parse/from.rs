//! Parses the `FROM` clause: tables, joins and lateral views.

use unskew_model::JoinType;

use super::Parser;
use super::lexer::TokenKind;
use super::query::CLAUSE_WORDS;
use crate::ast::{Expr, ExprKind, Identifier, JoinChain, JoinClause, JoinConstraint, LateralView, TableKind, TableRef};
use crate::{Result, Span};

/// The join keywords, which Spark never takes for a table's alias.
const JOIN_WORDS: [&str; 11] =
    ["ANTI", "CROSS", "FULL", "INNER", "JOIN", "LEFT", "NATURAL", "ON", "RIGHT", "SEMI", "USING"];

const JOINS: [(&str, JoinType); 13] = [
    ("JOIN", JoinType::Inner),
    ("INNER JOIN", JoinType::Inner),
    ("CROSS JOIN", JoinType::Inner),
    ("LEFT JOIN", JoinType::Left),
    ("LEFT OUTER JOIN", JoinType::Left),
    ("RIGHT JOIN", JoinType::Right),
    ("RIGHT OUTER JOIN", JoinType::Right),
    ("FULL JOIN", JoinType::Full),
    ("FULL OUTER JOIN", JoinType::Full),
    ("SEMI JOIN", JoinType::Semi),
    ("LEFT SEMI JOIN", JoinType::Semi),
    ("ANTI JOIN", JoinType::Anti),
    ("LEFT ANTI JOIN", JoinType::Anti),
];

impl TableRef {
    pub(super) fn new(kind: TableKind, span: Span) -> Self {
        Self { kind, alias: None, column_aliases: Vec::new(), is_sampled: false, span }
    }
}

impl Parser<'_> {
    pub(super) fn from(&mut self) -> Result<JoinChain> {
        let start = self.start();
        self.eat("LATERAL");
        let mut chain = JoinChain { first: self.table()?, joins: Vec::new() };
        loop {
            if let Some(join) = self.join()? {
                chain.joins.push(join);
            } else if let Some(construct) = self.pivot()? {
                let kind = TableKind::Unsupported { construct: construct.into(), inputs: Some(Box::new(chain)) };
                chain = JoinChain { first: TableRef::new(kind, self.since(start)), joins: Vec::new() };
            } else {
                return Ok(chain);
            }
        }
    }

    fn pivot(&mut self) -> Result<Option<&'static str>> {
        if !self.at_pivot() {
            return Ok(None);
        }
        let construct = self.eat_any(&["PIVOT", "UNPIVOT"]);
        self.eat_any(&["INCLUDE NULLS", "EXCLUDE NULLS"]);
        self.skip_parentheses()?;
        self.table_alias()?;
        Ok(construct)
    }

    fn at_pivot(&self) -> bool {
        self.is_any(0, &["PIVOT", "UNPIVOT"]) && self.is_any(1, &["(", "INCLUDE", "EXCLUDE"])
    }

    fn join(&mut self) -> Result<Option<JoinClause>> {
        let start = self.start();
        let is_comma = self.eat(",");
        let is_natural = !is_comma && self.eat("NATURAL");
        let written = if is_comma { JOINS.first() } else { JOINS.iter().find(|(phrase, _)| self.eat(phrase)) };
        let Some(&(_, join_type)) = written else {
            if self.is_any(0, &["ASOF", "APPROX", "EXACT"]) || self.is(1, "ASOF") {
                return crate::error::unsupported("a nearest or as-of join");
            }
            return if is_natural { self.expected("JOIN") } else { Ok(None) };
        };
        let is_lateral = self.eat("LATERAL");
        let right = self.table()?;
        let constraint = match () {
            _ if is_natural => JoinConstraint::Natural,
            _ if !is_comma && self.eat("ON") => JoinConstraint::On(self.expression()?),
            _ if !is_comma && self.eat("USING") => JoinConstraint::Using(self.parenthesised(Self::identifier)?),
            _ => JoinConstraint::None,
        };
        Ok(Some(JoinClause { join_type, is_lateral, right, constraint, span: self.since(start) }))
    }

    pub(super) fn table(&mut self) -> Result<TableRef> {
        let start = self.start();
        let kind = self.nested(Self::table_kind)?;
        let is_sampled = self.at("TABLESAMPLE");
        if self.eat("TABLESAMPLE") {
            self.eat_any(&["SYSTEM", "BERNOULLI"]);
            self.skip_parentheses()?;
            if self.eat("REPEATABLE") {
                self.skip_parentheses()?;
            }
        }
        let alias = self.table_alias()?;
        let has_columns = alias.is_some() && self.at("(");
        let column_aliases = if has_columns { self.parenthesised(Self::identifier)? } else { Vec::new() };
        Ok(TableRef { kind, alias, column_aliases, is_sampled, span: self.since(start) })
    }

    fn table_kind(&mut self) -> Result<TableKind> {
        let unsupported = |construct: &str| Ok(TableKind::Unsupported { construct: construct.into(), inputs: None });
        if self.at("(") && self.starts_query(1) {
            return Ok(TableKind::Subquery(self.subquery()?));
        }
        if self.eat("(") {
            let chain = self.from()?;
            self.expect(")")?;
            return Ok(TableKind::Nested(Box::new(chain)));
        }
        if self.at("VALUES") && self.starts_query(0) {
            self.advance();
            return Ok(TableKind::Values(self.list(Self::expression)?));
        }
        if self.at("STREAM") && (self.is(1, "(") || self.is_identifier(1) && self.is_identifier(2) && !self.is(1, "AS"))
        {
            return crate::error::unsupported("STREAM");
        }
        let first = self.next;
        let name = self.path()?;
        if self.at("(") {
            let end = self.closing(0);
            if (0..end).any(|ahead| self.is_any(ahead, &["TABLE", "=>"])) || self.is(end + 1, "WITH") {
                self.skip_parentheses()?;
                self.eat("WITH ORDINALITY");
                return unsupported("this call of a table function");
            }
            self.next = first;
            return Ok(TableKind::Function(self.expression_atom()?));
        }
        if self.at("WITH (") {
            self.advance();
            self.skip_parentheses()?;
            return unsupported("a table with options");
        }
        let versions = ["VERSION AS OF", "TIMESTAMP AS OF", "SYSTEM_VERSION AS OF", "SYSTEM_TIME AS OF"];
        if self.at("FOR") && self.is(2, "AS") {
            self.advance();
        }
        if self.eat_any(&versions).is_some() {
            self.expression()?;
            return unsupported("time travel");
        }
        Ok(self.named_table(name))
    }

    pub(super) fn named_table(&mut self, name: Vec<Identifier>) -> TableKind {
        self.tables.push(name.iter().map(|part| part.name.clone()).collect());
        TableKind::Named(name)
    }

    fn table_alias(&mut self) -> Result<Option<Identifier>> {
        let is_alias = self.eat("AS") || (self.is_identifier(0) && !self.ends_table());
        is_alias.then(|| self.identifier()).transpose()
    }

    /// Whether the next word starts a join or a clause.
    fn ends_table(&self) -> bool {
        let is_last = self.peek(1).kind == TokenKind::End || self.is_any(1, &[",", ")", ";", "ON", "WHERE", "USING"]);
        let joins_next =
            |(phrase, _): &(&str, JoinType)| phrase.split(' ').zip(1..).all(|(word, at)| self.is(at, word));
        let is_last = is_last || JOINS.iter().any(joins_next);
        self.is_any(0, &JOIN_WORDS)
            || self.at_pivot()
            || self.at("ASOF JOIN")
            || self.is(1, "NEAREST")
            || (self.is_any(0, &CLAUSE_WORDS) && !is_last)
    }

    pub(super) fn lateral_view(&mut self) -> Result<LateralView> {
        self.expect("LATERAL VIEW")?;
        let is_outer = self.eat("OUTER");
        let generator: Expr = self.expression_atom()?;
        if !matches!(generator.kind, ExprKind::Call(_)) {
            return self.expected("a generator such as explode(..)");
        }
        // If a lateral view has no name, Spark takes the word `AS` for its name.
        let name = self.identifier()?;
        let has_columns = self.eat("AS") || (self.is_identifier(0) && !self.ends_table());
        let columns = if has_columns { self.list(Self::identifier)? } else { Vec::new() };
        if self.at_pivot() {
            return crate::error::unsupported("PIVOT");
        }
        Ok(LateralView { generator, is_outer, name, columns })
    }
}
