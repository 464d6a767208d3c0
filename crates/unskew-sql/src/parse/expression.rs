//! Parses the operators of an expression, from the loosest binding to the tightest.

use unskew_model::coercion::Arithmetic;

use super::Parser;
use super::lexer::TokenKind;
use crate::ast::{Expr, ExprKind};
use crate::expr::SubqueryForm;
use crate::expr::{Comparison, Op, Pattern};
use crate::{Result, Unsupported};

/// The greatest height of a chain of operators. A longer chain is kept flat, so that walking it needs no deep stack.
const MAX_HEIGHT: usize = 2_000;

/// An operator between two values, with its number of tokens and how tightly it binds.
struct Infix {
    op: Op,
    tokens: usize,
    strength: u8,
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| {
            parser.connective("OR", Op::Or, |parser| parser.connective("AND", Op::And, Self::negation))
        })
    }

    /// Parses a chain of `AND` or `OR` into one node, however many operands the chain has.
    fn connective(&mut self, word: &str, op: Op, operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let start = self.start();
        let mut operands = vec![operand(self)?];
        while self.eat(word) {
            operands.push(operand(self)?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Expr::compound(op, operands, self.since(start)) })
    }

    fn negation(&mut self) -> Result<Expr> {
        let start = self.start();
        let is_column = self.at("NOT") && self.is_any(1, &[",", ")", "."]);
        if !is_column && self.eat_any(&["NOT", "!"]).is_some() {
            let operand = self.nested(Self::negation)?;
            return Ok(Expr::compound(Op::Not, vec![operand], self.since(start)));
        }
        let value = self.value()?;
        self.predicate(value)
    }

    /// Parses the `IS`, `IN`, `BETWEEN` or `LIKE` predicate after `value`, or returns `value` if none follows.
    fn predicate(&mut self, value: Expr) -> Result<Expr> {
        let (start, mut operands) = (value.span.start, vec![value]);
        let is_test = self.eat("IS");
        let keyword = usize::from(self.is_any(0, &["NOT", "!"]));
        let is_alias = self.peek(keyword + 1).kind == TokenKind::End || self.is_any(keyword + 1, &[",", ")", "FROM"]);
        if !is_test && (is_alias || !self.is_any(keyword, &["IN", "BETWEEN", "LIKE", "ILIKE", "RLIKE", "REGEXP"])) {
            return Ok(operands.remove(0));
        }
        let negated = self.eat_any(&["NOT", "!"]).is_some();
        let op = if is_test {
            self.test(negated, &mut operands)?
        } else if self.eat("BETWEEN") {
            operands.push(self.value()?);
            self.expect("AND")?;
            operands.push(self.value()?);
            Op::Between { negated }
        } else if self.eat("IN") {
            if self.starts_query(1) {
                let kind = ExprKind::Subquery(SubqueryForm::In { negated }, self.subquery()?);
                return Ok(Expr { is_atom: false, ..Expr::new(kind, operands, self.since(start)) });
            }
            operands.extend(self.parenthesised(Self::expression)?);
            Op::In { negated }
        } else {
            self.pattern(negated, &mut operands)?
        };
        Ok(Expr::compound(op, operands, self.since(start)))
    }

    /// Parses what follows `IS` or `IS NOT`.
    fn test(&mut self, negated: bool, operands: &mut Vec<Expr>) -> Result<Op> {
        Ok(match self.eat_any(&["NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT FROM"]) {
            Some("NULL" | "UNKNOWN") => Op::IsNull { negated },
            Some("DISTINCT FROM") => {
                operands.push(self.value()?);
                Op::Compare(if negated { Comparison::NullSafeEqual } else { Comparison::Distinct })
            }
            Some(truth) => Op::Is { truth: truth == "TRUE", negated },
            None => return self.expected("NULL, TRUE, FALSE or DISTINCT FROM"),
        })
    }

    fn pattern(&mut self, negated: bool, operands: &mut Vec<Expr>) -> Result<Op> {
        let pattern = match self.eat_any(&["LIKE", "ILIKE", "RLIKE", "REGEXP"]) {
            Some("LIKE") => Pattern::Like,
            Some("ILIKE") => Pattern::LikeInAnyCase,
            _ => Pattern::Regex,
        };
        if self.is_any(0, &["ANY", "SOME", "ALL"]) && self.is(1, "(") {
            self.advance();
            operands.extend(self.parenthesised(Self::expression)?);
            return Ok(Op::unmodelled("LIKE ANY or LIKE ALL"));
        }
        operands.push(self.value()?);
        if self.eat("ESCAPE") {
            operands.push(self.expression_atom()?);
            return Ok(Op::unmodelled("LIKE with ESCAPE"));
        }
        Ok(Op::Matches { pattern, negated })
    }

    /// Parses an expression without `AND`, `OR`, `NOT` or a predicate.
    pub(super) fn value(&mut self) -> Result<Expr> {
        self.value_binding_tighter_than(0)
    }

    fn value_binding_tighter_than(&mut self, strength: u8) -> Result<Expr> {
        let mut left = self.unary()?;
        while let Some(infix) = self.infix().filter(|infix| infix.strength > strength) {
            self.next += infix.tokens;
            let right = self.value_binding_tighter_than(infix.strength)?;
            left = self.apply_operator(left, infix.op, Some(right));
            left.is_atom = false;
        }
        Ok(left)
    }

    /// Applies `op` to `left` and any `right` operand. The result's span ends at the last token that was read.
    pub(super) fn apply_operator(&self, mut left: Expr, op: Op, right: Option<Expr>) -> Expr {
        let span = self.since(left.span.start);
        let too_long = || Op::Unmodelled(Unsupported::construct("a chain of more than 2,000 operators"));
        if left.height < MAX_HEIGHT {
            return Expr::new(ExprKind::Apply(op), [left].into_iter().chain(right).collect(), span);
        }
        if !matches!(&left.kind, ExprKind::Apply(op) if *op == too_long()) {
            left = Expr::compound(too_long(), vec![left], span);
        }
        left.operands.extend(right);
        Expr { span, ..left }
    }

    fn infix(&self) -> Option<Infix> {
        let is_adjacent = |ahead: usize| self.peek(ahead).span.start == self.peek(ahead - 1).span.end;
        let angles = (0..3).take_while(|ahead| self.is(*ahead, ">") && (*ahead == 0 || is_adjacent(*ahead))).count();
        let compare = |comparison| (Op::Compare(comparison), 1);
        let token = self.peek(0);
        let (op, strength) = match self.text_of(token) {
            _ if self.at("DIV") && !self.is_any(1, &[",", ")", "FROM"]) => {
                (Op::Arithmetic(Arithmetic::IntegralDivide), 7)
            }
            _ if token.kind != TokenKind::Symbol => return None,
            ">" if angles == 3 => (Op::function("shiftrightunsigned", 2), 5),
            ">" if angles == 2 => (Op::function("shiftright", 2), 5),
            "=" | "==" => compare(Comparison::Equal),
            "<=>" => compare(Comparison::NullSafeEqual),
            "<>" | "!=" => compare(Comparison::NotEqual),
            "<" => compare(Comparison::Less),
            "<=" | "!>" => compare(Comparison::LessOrEqual),
            ">" => compare(Comparison::Greater),
            ">=" | "!<" => compare(Comparison::GreaterOrEqual),
            // A single bar may start a step of the pipe syntax.
            "|" if !self.is_any(1, &["SELECT", "WHERE", "EXTEND", "AGGREGATE", "JOIN"]) => (Op::function("|", 2), 2),
            "^" => (Op::function("^", 2), 3),
            "&" => (Op::function("&", 2), 4),
            "<<" => (Op::function("shiftleft", 2), 5),
            "+" => (Op::Arithmetic(Arithmetic::Add), 6),
            "-" => (Op::Arithmetic(Arithmetic::Subtract), 6),
            "||" => (Op::function("concat", 2), 6),
            "*" => (Op::Arithmetic(Arithmetic::Multiply), 7),
            "/" => (Op::Arithmetic(Arithmetic::Divide), 7),
            "%" => (Op::Arithmetic(Arithmetic::Remainder), 7),
            _ => return None,
        };
        Some(Infix { op, tokens: angles.max(1), strength })
    }

    fn unary(&mut self) -> Result<Expr> {
        let start = self.start();
        let op = match () {
            _ if self.at("-") && self.peek(1).kind == TokenKind::Number => return self.postfixed(),
            _ if self.eat("-") => Op::function("negative", 1),
            _ if self.eat("+") => Op::function("positive", 1),
            _ if self.eat("~") => Op::function("~", 1),
            _ => return self.postfixed(),
        };
        let operand = self.nested(Self::unary)?;
        Ok(Expr::compound(op, vec![operand], self.since(start)))
    }

    /// Parses an atom with the subscripts, fields and casts that follow it.
    fn postfixed(&mut self) -> Result<Expr> {
        let mut value = self.expression_atom()?;
        loop {
            let (op, operand) = if self.eat("[") {
                let index = self.expression()?;
                self.expect("]")?;
                (Op::Subscript, Some(index))
            } else if self.eat(".") {
                (Op::Field(self.identifier()?.name), None)
            } else if self.eat("::") {
                (Op::Cast { to: self.data_type()?, is_try: false }, None)
            } else if self.at("COLLATE") && self.is_identifier(1) && !self.is(1, "FROM") {
                self.advance();
                self.path()?;
                (Op::unmodelled("COLLATE"), None)
            } else if self.eat(":") {
                if !self.at("[") {
                    self.path()?;
                }
                (Op::unmodelled("a path into a variant"), None)
            } else {
                return Ok(value);
            };
            value = self.apply_operator(value, op, operand);
        }
    }
}
