//! Parses SQL text into a syntax tree, by Spark's grammar.
//!
//! Spark reserves almost no word: `SELECT order, end FROM t` is valid. So a word is a keyword here only where the
//! next tokens make it one. What we can recognise but not model is [`Unsupported`](crate::Unsupported), which leaves
//! the query as it is. Only text that Spark would reject too is a syntax error.

mod call;
mod data_type;
mod expression;
mod from;
mod group_by;
mod lexer;
mod literal;
mod primary;
mod query;
mod session_effect;
mod shared_window;
mod statement;

pub use lexer::{Token, TokenKind, scan};
pub(crate) use session_effect::{CreateStatement, CreatedFrom, SessionEffect};
pub use shared_window::SharedWindow;
pub use statement::parse;

use crate::ast::{Expr, Identifier};
use crate::span::Position;
use crate::{Dialect, Error, Limit, Result, Span};

const MAX_NESTING: usize = 200;

/// Parses a text that is one expression, such as the key of a DataFrame call.
pub(crate) fn expression(text: &str, dialect: &Dialect) -> Result<Expr> {
    let mut parser = Parser::new(text, dialect)?;
    let expression = parser.expression()?;
    parser.expect_end()?;
    Ok(expression)
}

/// Fails unless the text is one whole expression, so that it can be put into a query.
pub fn check_expression(text: &str, dialect: &Dialect) -> Result<()> {
    expression(text, dialect).map(drop)
}

struct Parser<'a> {
    text: &'a str,
    dialect: &'a Dialect,
    tokens: Vec<Token>,
    comments: Vec<Span>,
    tables: Vec<Vec<String>>,
    parameters: Vec<Span>,
    /// The index of the next token in `tokens`.
    next: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, dialect: &'a Dialect) -> Result<Self> {
        let lexer::Lexed { tokens, comments } = lexer::lex(text, dialect)?;
        Ok(Self { text, dialect, tokens, comments, tables: Vec::new(), parameters: Vec::new(), next: 0, depth: 0 })
    }

    fn peek(&self, ahead: usize) -> Token {
        self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    fn text_of(&self, token: Token) -> &'a str {
        token.span.of(self.text)
    }

    fn advance(&mut self) -> Token {
        let token = self.peek(0);
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    /// Whether the token `ahead` places after the next one is the keyword or symbol `wanted`.
    fn is(&self, ahead: usize, wanted: &str) -> bool {
        let token = self.peek(ahead);
        matches!(token.kind, TokenKind::Word | TokenKind::Symbol) && self.text_of(token).eq_ignore_ascii_case(wanted)
    }

    fn is_any(&self, ahead: usize, wanted: &[&str]) -> bool {
        wanted.iter().any(|word| self.is(ahead, word))
    }

    /// Whether the next tokens are the space-separated words of `phrase`.
    fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, word)| self.is(ahead, word))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let is_next = self.at(phrase);
        if is_next {
            self.next += phrase.split(' ').count();
        }
        is_next
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    fn expect_end(&self) -> Result<()> {
        if self.peek(0).kind == TokenKind::End { Ok(()) } else { self.expected("the end of the statement") }
    }

    fn expected<T>(&self, expected: &str) -> Result<T> {
        let token = self.peek(0);
        let found = match token.kind {
            TokenKind::End => "the end".into(),
            _ => self.text_of(token).chars().take(40).collect(),
        };
        Err(Error::Syntax { expected: expected.into(), found, position: Position::of(token.span.start, self.text) })
    }

    /// The offset at which the next token starts.
    fn start(&self) -> usize {
        self.peek(0).span.start
    }

    /// The span from the offset `start` to the end of the last token that was read.
    fn since(&self, start: usize) -> Span {
        Span::new(start, self.tokens[self.next.saturating_sub(1)].span.end.max(start))
    }

    /// Runs a grammar rule that may recurse, and fails if the nesting would pass [`MAX_NESTING`].
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(Limit::Nesting.into());
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// Parses one or more matches of `rule`, separated by commas.
    fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    /// Parses a list in parentheses: zero or more matches of `rule`, separated by commas.
    fn parenthesised<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = if self.at(")") { Vec::new() } else { self.list(rule)? };
        self.expect(")")?;
        Ok(items)
    }

    /// How many tokens ahead the parenthesis is closed that opens `opening` tokens ahead.
    fn closing(&self, opening: usize) -> usize {
        let (mut ahead, mut depth) = (opening, 1);
        while depth > 0 && self.peek(ahead).kind != TokenKind::End {
            ahead += 1;
            depth = depth + usize::from(self.is(ahead, "(")) - usize::from(self.is(ahead, ")"));
        }
        ahead
    }

    fn skip_parentheses(&mut self) -> Result<()> {
        if !self.at("(") {
            return self.expected("(");
        }
        self.next += self.closing(0);
        self.expect(")")
    }

    fn is_identifier(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead).kind, TokenKind::Word | TokenKind::QuotedName)
    }

    fn identifier(&mut self) -> Result<Identifier> {
        if !self.is_identifier(0) {
            return self.expected("a name");
        }
        if self.at("IDENTIFIER (") {
            return crate::error::unsupported("IDENTIFIER()");
        }
        let token = self.advance();
        let name = self.name_of(token);
        if name.contains("${") {
            return crate::error::unsupported("a ${variable} in a name");
        }
        Ok(Identifier { name, span: token.span })
    }

    fn name_of(&self, token: Token) -> String {
        let text = self.text_of(token);
        match token.kind {
            TokenKind::QuotedName => text[1..text.len() - 1].replace(&text[..1].repeat(2), &text[..1]),
            _ => text.into(),
        }
    }

    /// Parses a dotted name such as `a.b.c`.
    fn path(&mut self) -> Result<Vec<Identifier>> {
        let mut parts = vec![self.identifier()?];
        while self.at(".") && self.is_identifier(1) {
            self.advance();
            parts.push(self.identifier()?);
        }
        Ok(parts)
    }
}
