//! Parses primary expressions: names, stars, `CASE`, lambdas, and whatever has parentheses of its own.

use super::Parser;
use crate::Result;
use crate::ast::{Expr, ExprKind, SelectItem, Star};
use crate::expr::Op;
use crate::expr::SubqueryForm;

impl Parser<'_> {
    pub(super) fn expression_atom(&mut self) -> Result<Expr> {
        let start = self.start();
        if let Some(literal) = self.literal()? {
            return Ok(literal);
        }
        let (kind, operands) = if self.at("(") && self.is(self.lambda_parameters_end(), "->") {
            let parameters = self.parenthesised(Self::identifier)?;
            self.expect("->")?;
            (ExprKind::Lambda(parameters), vec![self.expression()?])
        } else if self.is_identifier(0) && self.is(1, "->") {
            let parameter = self.identifier()?;
            self.advance();
            (ExprKind::Lambda(vec![parameter]), vec![self.expression()?])
        } else if self.at("(") && self.starts_query(1) {
            (ExprKind::Subquery(SubqueryForm::Scalar, self.subquery()?), Vec::new())
        } else if self.at("EXISTS (") && self.starts_query(2) {
            self.advance();
            (ExprKind::Subquery(SubqueryForm::Exists, self.subquery()?), Vec::new())
        } else if self.at("(") {
            let mut items = self.parenthesised(Self::item)?;
            if items.len() == 1 && items[0].aliases.is_empty() {
                return Ok(Expr { span: self.since(start), is_atom: true, ..items.remove(0).value });
            }
            structure(items)
        } else if self.at("STRUCT (") {
            self.advance();
            structure(self.parenthesised(Self::item)?)
        } else if self.at("CASE") && !self.is_any(1, &[",", ")", ".", "=", "AS", "FROM", "IS"]) {
            self.case()?
        } else if self.eat("?") || (self.eat(":") && self.identifier().is_ok()) {
            self.parameters.push(self.since(start));
            (ExprKind::Apply(Op::unmodelled("a parameter")), Vec::new())
        } else if self.at("*") {
            (self.star(Vec::new())?, Vec::new())
        } else if self.is_identifier(0) {
            let path = self.path()?;
            if self.at("(") {
                return self.call(&path);
            }
            (if self.eat(".") { self.star(path)? } else { ExprKind::Name(path) }, Vec::new())
        } else {
            return self.expected("an expression");
        };
        Ok(Expr::new(kind, operands, self.since(start)))
    }

    /// How many tokens ahead the token after a parameter list such as `(a, b)` is, or 0 if no such list comes next.
    fn lambda_parameters_end(&self) -> usize {
        let mut ahead = 1;
        while self.is_identifier(ahead) && self.is(ahead + 1, ",") {
            ahead += 2;
        }
        if self.is_identifier(ahead) && self.is(ahead + 1, ")") { ahead + 2 } else { 0 }
    }

    fn star(&mut self, qualifier: Vec<crate::ast::Identifier>) -> Result<ExprKind> {
        self.expect("*")?;
        let has_except = self.at("EXCEPT (") && !self.starts_query(2);
        let except = if has_except && self.eat("EXCEPT") { self.parenthesised(Self::path)? } else { Vec::new() };
        Ok(ExprKind::Star(Star { qualifier, except }))
    }

    fn case(&mut self) -> Result<(ExprKind, Vec<Expr>)> {
        self.expect("CASE")?;
        let has_subject = !self.at("WHEN");
        let mut operands = if has_subject { vec![self.expression()?] } else { Vec::new() };
        self.expect("WHEN")?;
        loop {
            operands.push(self.expression()?);
            self.expect("THEN")?;
            operands.push(self.expression()?);
            if !self.eat("WHEN") {
                break;
            }
        }
        if self.eat("ELSE") {
            operands.push(self.expression()?);
        }
        self.expect("END")?;
        Ok((ExprKind::Apply(Op::Case { has_subject }), operands))
    }
}

fn structure(items: Vec<SelectItem>) -> (ExprKind, Vec<Expr>) {
    let (aliases, operands) = items.into_iter().map(|mut item| (item.aliases.pop(), item.value)).unzip();
    (ExprKind::Struct(aliases), operands)
}
