//! Parses queries: `WITH`, set operations, `SELECT`, and the clauses that follow them.

use super::Parser;
use super::lexer::TokenKind;
use crate::ast::{
    Cte, DistributeBy, Hint, Identifier, OverClause, Query, QueryBody, Select, SelectItem, SetOperator, SortItem,
    TableRef, TrailingClauses,
};
use crate::error::unsupported;
use crate::expr::Direction;
use crate::{Limit, Result};

/// Words that end a select item or a table, unless what follows shows them to be its alias.
pub(super) const CLAUSE_WORDS: [&str; 17] = [
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "QUALIFY",
    "ORDER",
    "SORT",
    "CLUSTER",
    "DISTRIBUTE",
    "LIMIT",
    "OFFSET",
    "UNION",
    "EXCEPT",
    "MINUS",
    "INTERSECT",
    "LATERAL",
];

impl Parser<'_> {
    /// Whether a query starts `ahead` tokens from the next one, perhaps in parentheses of its own.
    pub(super) fn starts_query(&self, ahead: usize) -> bool {
        let mut first = ahead;
        while self.is(first, "(") {
            first += 1;
        }
        let is_name = self.is_any(first + 1, &[",", ")", ".", "=", "<", ">", "IS", "AS"]);
        if is_name || !self.is_any(first, &["SELECT", "WITH", "VALUES", "TABLE", "FROM"]) {
            return false;
        }
        // `((SELECT 1) + 1)` is a sum, and `((SELECT 1) t JOIN u)` a join.
        (ahead..first).all(|opening| {
            let after = self.closing(opening) + 1;
            self.peek(after).kind == TokenKind::End
                || self.is_any(after, &[")", ";", "|>"])
                || self.is_any(after, &CLAUSE_WORDS)
        })
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        self.nested(|parser| {
            let (first, with) = (parser.start(), parser.with()?);
            let start = parser.start();
            let body = parser.set_operations()?;
            let body_span = parser.since(start);
            let clauses = parser.clauses()?;
            if parser.is_any(0, &["|>", "|"]) {
                return unsupported("the pipe syntax");
            }
            Ok(Query { with, body, body_span, clauses, span: parser.since(first) })
        })
    }

    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        self.expect("(")?;
        let query = self.query()?;
        self.expect(")")?;
        Ok(Box::new(query))
    }

    pub(super) fn with(&mut self) -> Result<Vec<Cte>> {
        if !self.eat("WITH") {
            return Ok(Vec::new());
        }
        if self.at("RECURSIVE") && !self.is_any(1, &["AS", "("]) {
            return unsupported("recursive CTEs");
        }
        self.list(|parser| {
            let name = parser.identifier()?;
            let has_columns = parser.at("(") && !parser.starts_query(1);
            let columns = if has_columns { parser.parenthesised(Self::identifier)? } else { Vec::new() };
            parser.eat("AS");
            parser.eat_any(&["MATERIALIZED", "NOT MATERIALIZED"]);
            Ok(Cte { name, columns, query: *parser.subquery()? })
        })
    }

    /// Parses a chain of set operations, in which `INTERSECT` binds tighter than `UNION` and `EXCEPT`.
    fn set_operations(&mut self) -> Result<QueryBody> {
        let looser = [("UNION", SetOperator::Union), ("EXCEPT", SetOperator::Except), ("MINUS", SetOperator::Except)];
        self.set_chain(&looser, |parser| {
            parser.set_chain(&[("INTERSECT", SetOperator::Intersect)], Self::primary_query)
        })
    }

    fn set_chain(
        &mut self,
        operators: &[(&str, SetOperator)],
        operand: fn(&mut Self) -> Result<QueryBody>,
    ) -> Result<QueryBody> {
        let (mut body, mut levels) = (operand(self)?, 0);
        while let Some(&(_, next)) = operators.iter().find(|(word, _)| self.eat(word)) {
            let is_all = self.eat_any(&["ALL", "DISTINCT"]) == Some("ALL");
            let right = operand(self)?;
            match &mut body {
                // A long UNION ALL stays one level deep.
                QueryBody::Set { operator: SetOperator::Union, keeps_duplicates: true, operands }
                    if next == SetOperator::Union && is_all =>
                {
                    operands.push(right);
                }
                _ if levels == 10 * super::MAX_NESTING => return Err(Limit::SetOperations.into()),
                _ => {
                    body = QueryBody::Set { operator: next, keeps_duplicates: is_all, operands: vec![body, right] };
                    levels += 1;
                }
            }
        }
        Ok(body)
    }

    fn primary_query(&mut self) -> Result<QueryBody> {
        let start = self.start();
        if self.at("(") {
            Ok(QueryBody::Nested(self.subquery()?))
        } else if self.at("VALUES") {
            Ok(QueryBody::Table(Box::new(self.table()?)))
        } else if self.eat("TABLE") {
            let name = self.path()?;
            let kind = self.named_table(name);
            Ok(QueryBody::Table(Box::new(TableRef::new(kind, self.since(start)))))
        } else if self.at("FROM") {
            unsupported("a query that starts with FROM")
        } else if self.at("SELECT TRANSFORM (") && self.is_any(self.closing(2) + 1, &["USING", "ROW", "RECORDWRITER"])
            || self.is_any(0, &["MAP", "REDUCE"])
        {
            unsupported("TRANSFORM with a script")
        } else {
            Ok(QueryBody::Select(Box::new(self.select()?)))
        }
    }

    fn select(&mut self) -> Result<Select> {
        let mut select = Select { keyword: self.peek(0).span, ..Select::default() };
        self.expect("SELECT")?;
        let hints_start = self.start();
        while self.eat("/*+") {
            while !self.eat("*/") {
                select.hints.push(self.hint()?);
                self.eat(",");
            }
            select.hints_span = Some(self.since(hints_start));
        }
        if !self.is_any(1, &[",", ".", "FROM", "AS"]) {
            select.is_distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        }
        select.items = self.list(Self::item)?;
        select.items_end = self.since(select.keyword.start).end;

        let has_from = self.eat("FROM");
        let rows_start = self.start();
        if has_from {
            select.from = Some(self.from()?);
        }
        while self.at("LATERAL VIEW") {
            select.lateral_views.push(self.lateral_view()?);
        }
        select.filter = self.eat("WHERE").then(|| self.expression()).transpose()?;
        select.rows_span = self.since(rows_start);
        select.group_by = self.at("GROUP BY").then(|| self.group_by()).transpose()?;
        select.having = self.eat("HAVING").then(|| self.expression()).transpose()?;
        select.windows = self.named_windows()?;
        select.qualify = self.eat("QUALIFY").then(|| self.expression()).transpose()?;
        select.span = self.since(select.keyword.start);
        Ok(select)
    }

    fn hint(&mut self) -> Result<Hint> {
        let Identifier { name, span, .. } = self.identifier()?;
        let arguments = if self.at("(") { self.parenthesised(Self::expression)? } else { Vec::new() };
        Ok(Hint { name: name.to_uppercase(), arguments, span: self.since(span.start) })
    }

    /// Parses a select item: an expression with its aliases.
    pub(super) fn item(&mut self) -> Result<SelectItem> {
        let value = self.expression()?;
        let is_alias = |parser: &Self| {
            let ends_item = parser.peek(1).kind == TokenKind::End || parser.is_any(1, &[",", ")", ";", "FROM"]);
            parser.is_identifier(0) && (!parser.is_any(0, &CLAUSE_WORDS) || ends_item)
        };
        let aliases = match self.eat("AS") {
            _ if self.at("(") => self.parenthesised(Self::identifier)?,
            has_as if has_as || is_alias(self) => vec![self.identifier()?],
            _ => Vec::new(),
        };
        Ok(SelectItem { value, aliases })
    }

    fn named_windows(&mut self) -> Result<Vec<(Identifier, OverClause)>> {
        if !self.eat("WINDOW") {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let name = parser.identifier()?;
            parser.expect("AS")?;
            Ok((name, parser.over()?))
        })
    }

    fn clauses(&mut self) -> Result<TrailingClauses> {
        let mut clauses = TrailingClauses::default();
        if self.eat("ORDER BY") {
            clauses.order_by = self.list(Self::sort_item)?;
            clauses.order_by_end = self.since(0).end;
        }
        let start = self.start();
        if let Some(clause) = self.eat_any(&["CLUSTER BY", "DISTRIBUTE BY"]) {
            let keys = self.list(Self::expression)?;
            let is_cluster_by = clause == "CLUSTER BY";
            clauses.distribute_by = Some(DistributeBy { span: self.since(start), keys, is_cluster_by });
        }
        if self.eat("SORT BY") {
            clauses.sort_by = self.list(Self::sort_item)?;
        }
        clauses.windows = self.named_windows()?;
        if !self.eat("LIMIT ALL") && self.eat("LIMIT") {
            clauses.limit = Some(self.expression()?);
        }
        clauses.offset = self.eat("OFFSET").then(|| self.expression()).transpose()?;
        Ok(clauses)
    }

    pub(super) fn sort_item(&mut self) -> Result<SortItem> {
        let value = self.expression()?;
        let descending = self.eat_any(&["ASC", "DESC"]) == Some("DESC");
        let nulls = self.eat_any(&["NULLS FIRST", "NULLS LAST"]);
        let nulls_first = nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST");
        Ok(SortItem { value, direction: Direction { descending, nulls_first } })
    }
}
