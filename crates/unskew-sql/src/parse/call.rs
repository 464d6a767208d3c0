//! Parses function calls, including the keywords that some take between their arguments, and `OVER` clauses.

use itertools::Itertools;

use super::Parser;
use super::lexer::TokenKind;
use crate::Result;
use crate::ast::{self, Expr, ExprKind, Identifier, OverClause, WindowSpec};
use crate::expr::{Call, Op};
use crate::frame::{Frame, FrameBound};

/// The functions whose first argument, when they have three, is a unit such as `DAY` rather than a column.
const TAKE_A_UNIT: [&str; 7] =
    ["timestampadd", "timestampdiff", "timediff", "dateadd", "datediff", "date_add", "date_diff"];

impl Parser<'_> {
    pub(super) fn call(&mut self, path: &[Identifier]) -> Result<Expr> {
        let start = path[0].span.start;
        let name = path.iter().map(|part| part.name.to_lowercase()).join(".");
        if let Some((op, operands)) = self.special_call(&name)? {
            return Ok(Expr::new(ExprKind::Apply(op), operands, self.since(start)));
        }
        let (mut call, mut operands) = (Call::new(&name, 0), Vec::new());
        self.expect("(")?;
        if !self.is_any(1, &[",", ")", "."]) {
            call.is_distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        }
        let mut is_modelled = true;
        if TAKE_A_UNIT.contains(&&*name) && self.peek(0).kind == TokenKind::Word && self.commas() == 2 {
            self.next += 2;
            is_modelled = false;
        }
        if !self.at(")") {
            operands = self.list(|parser| {
                if parser.is(1, "=>") {
                    parser.next += 2;
                    is_modelled = false;
                }
                parser.expression()
            })?;
        }
        call.arguments = operands.len();
        call.ignores_nulls = self.eat("IGNORE NULLS");
        self.expect(")")?;
        if self.eat("WITHIN GROUP ( ORDER BY") {
            operands.extend(self.list(Self::sort_item)?.into_iter().map(|item| item.value));
            self.expect(")")?;
            is_modelled = false;
        }
        call.has_filter = self.eat("FILTER ( WHERE");
        if call.has_filter {
            operands.push(self.expression()?);
            self.expect(")")?;
        }
        call.ignores_nulls |= self.eat_any(&["IGNORE NULLS", "RESPECT NULLS"]) == Some("IGNORE NULLS");
        call.has_other_syntax = !is_modelled;
        let span = self.since(start);
        let is_alias = self.peek(1).kind == TokenKind::End || self.is_any(1, &[",", ")", "FROM"]);
        let over = (!is_alias && self.eat("OVER")).then(|| self.over()).transpose()?;
        Ok(Expr::new(ExprKind::Call(Box::new(ast::FunctionCall { op: call, span, over })), operands, self.since(start)))
    }

    /// Counts the commas ahead, up to the parenthesis that closes the current list and outside any nested parentheses.
    fn commas(&self) -> usize {
        let (mut ahead, mut commas) = (0, 0);
        while !self.is(ahead, ")") && self.peek(ahead).kind != TokenKind::End {
            commas += usize::from(self.is(ahead, ","));
            ahead = if self.is(ahead, "(") { self.closing(ahead) + 1 } else { ahead + 1 };
        }
        commas
    }

    /// Whether `keyword` comes before the first comma in the parentheses ahead, outside any nested parentheses.
    fn has_keyword(&self, keyword: &str) -> bool {
        let mut ahead = 1;
        while !self.is_any(ahead, &[")", ",", keyword]) && self.peek(ahead).kind != TokenKind::End {
            ahead = if self.is(ahead, "(") { self.closing(ahead) + 1 } else { ahead + 1 };
        }
        self.is(ahead, keyword)
    }

    /// Parses a call with keywords in place of commas, such as `CAST(x AS t)`. The operands stay in the order of the
    /// text.
    fn special_call(&mut self, name: &str) -> Result<Option<(Op, Vec<Expr>)>> {
        let keyword = match name {
            "cast" | "try_cast" => "AS",
            "extract" | "trim" | "substring" | "substr" => "FROM",
            "position" => "IN",
            "overlay" => "PLACING",
            _ => return Ok(None),
        };
        if keyword != "AS" && !self.has_keyword(keyword) {
            return Ok(None);
        }
        self.expect("(")?;
        let mut operands = Vec::new();
        let op = match name {
            "cast" | "try_cast" => {
                operands.push(self.expression()?);
                self.expect("AS")?;
                Op::Cast { to: self.data_type()?, is_try: name == "try_cast" }
            }
            "extract" => {
                let field = self.advance();
                let text = self.name_of(field).trim_matches('\'').to_owned();
                operands.push(Expr::new(
                    ExprKind::Literal(Some(text), unskew_model::DataType::String),
                    vec![],
                    field.span,
                ));
                self.expect("FROM")?;
                operands.push(self.value()?);
                Op::function("extract", 2)
            }
            _ => {
                let end = if name == "trim" { self.eat_any(&["BOTH", "LEADING", "TRAILING"]) } else { None };
                if !self.at(keyword) {
                    operands.push(self.value()?);
                }
                while self.eat_any(&["FROM", "FOR", "IN", "PLACING", ","]).is_some() {
                    operands.push(self.value()?);
                }
                let name = match end {
                    Some("LEADING") => "ltrim",
                    Some("TRAILING") => "rtrim",
                    _ => name,
                };
                Op::function(name, operands.len())
            }
        };
        self.expect(")")?;
        Ok(Some((op, operands)))
    }

    pub(super) fn over(&mut self) -> Result<OverClause> {
        if !self.eat("(") {
            return Ok(OverClause::Named(self.identifier()?));
        }
        if self.is_identifier(0) && self.is(1, ")") {
            let name = self.identifier()?;
            self.advance();
            return Ok(OverClause::Named(name));
        }
        let mut spec = WindowSpec { start: self.start(), ..WindowSpec::default() };
        if self.eat_any(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]).is_some() {
            spec.partition_by = self.list(Self::expression)?;
        }
        if self.eat_any(&["ORDER BY", "SORT BY"]).is_some() {
            spec.order_by = self.list(Self::sort_item)?;
        }
        let start = self.start();
        if let Some(unit) = self.eat_any(&["ROWS", "RANGE"]) {
            let has_end = self.eat("BETWEEN");
            let first = self.frame_bound()?;
            let last =
                if has_end { self.expect("AND").and_then(|()| self.frame_bound())? } else { FrameBound::CurrentRow };
            let text = self.since(start).of(self.text).to_owned();
            spec.frame = Some(Frame { counts_rows: unit == "ROWS", first, last, text });
        }
        self.expect(")")?;
        Ok(OverClause::Spec(spec))
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat_any(&["UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING"]).is_some() {
            return Ok(FrameBound::Unbounded);
        }
        if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let distance = self.value()?;
        let Some(direction) = self.eat_any(&["PRECEDING", "FOLLOWING"]) else {
            return self.expected("PRECEDING or FOLLOWING");
        };
        let sign = if direction == "PRECEDING" { -1 } else { 1 };
        let bound = match distance.kind {
            ExprKind::Apply(Op::Interval(interval)) => interval.times(sign).map(FrameBound::Interval),
            _ => distance.integer().and_then(|offset| offset.checked_mul(sign.into())).map(FrameBound::Offset),
        };
        Ok(bound.unwrap_or(FrameBound::Other))
    }
}
