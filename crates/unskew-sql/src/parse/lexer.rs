//! Splits SQL text into tokens, as Spark's own lexer would.

use crate::error::unsupported;
use crate::quote::is_word_character;
use crate::span::Position;
use crate::{Dialect, Error, Limit, Result, Span};

const MAX_TOKENS: usize = 200_000;
/// The symbols of several characters, with the longest first. `>>` is two tokens, as it may close two nested types.
const SYMBOLS: [&str; 15] =
    ["/*+", "<=>", "<=", ">=", "<>", "!=", "!<", "!>", "==", "||", "|>", "->", "=>", "::", "<<"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
    Comment,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub kind: TokenKind,
    pub span: Span,
}

#[derive(Default)]
pub struct Lexed {
    /// The text's tokens, of which the last is [`TokenKind::End`].
    pub tokens: Vec<Token>,
    pub comments: Vec<Span>,
}

pub fn lex(text: &str, dialect: &Dialect) -> Result<Lexed> {
    let mut lexed = Lexed::default();
    for token in scan(text, dialect) {
        match token? {
            Token { kind: TokenKind::Comment, span } => lexed.comments.push(span),
            Token { span, .. } if text[span.start..].starts_with("${") => {
                return unsupported("a ${variable} outside a string");
            }
            _ if lexed.tokens.len() >= MAX_TOKENS => return Err(Limit::Tokens.into()),
            token => lexed.tokens.push(token),
        }
    }
    lexed.tokens.push(Token { kind: TokenKind::End, span: Span::at(text.len()) });
    Ok(lexed)
}

/// Yields the tokens and comments of `text`, up to its end or the first error.
pub fn scan(text: &str, dialect: &Dialect) -> impl Iterator<Item = Result<Token>> {
    let (mut offset, mut is_in_hint) = (0, false);
    std::iter::from_fn(move || {
        let rest = Some(text[offset..].trim_start()).filter(|rest| !rest.is_empty())?;
        let start = text.len() - rest.len();
        let found = match () {
            _ if rest.starts_with("--") || (rest.starts_with("/*") && !rest.starts_with("/*+")) => {
                comment_length(rest).map(|length| (TokenKind::Comment, length)).ok_or("a comment")
            }
            _ if is_in_hint && rest.starts_with("*/") => Ok((TokenKind::Symbol, 2)),
            _ => token(rest, dialect).ok_or("a quotation"),
        };
        offset = found.map_or(text.len(), |(_, length)| start + length);
        is_in_hint = &text[start..offset] == "/*+" || (is_in_hint && &text[start..offset] != "*/");
        let unclosed = |what: &str| Error::Syntax {
            expected: format!("the end of {what}"),
            found: "the end of the text after its start".into(),
            position: Position::of(start, text),
        };
        Some(found.map(|(kind, _)| Token { kind, span: Span::new(start, offset) }).map_err(unclosed))
    })
}

/// The kind and length of the first token in `text`. `None` if that token opens a quotation that never ends.
fn token(text: &str, dialect: &Dialect) -> Option<(TokenKind, usize)> {
    Some(match text.as_bytes() {
        [] => (TokenKind::End, 0),
        [b'`', ..] => (TokenKind::QuotedName, quoted_name_length(text)?),
        [b'"', ..] if dialect.has_double_quoted_names => (TokenKind::QuotedName, quoted_name_length(text)?),
        [b'\'' | b'"', ..] => (TokenKind::String, string_length(text)?),
        [b'r' | b'R', quote @ (b'\'' | b'"'), ..] => (TokenKind::String, text[2..].find(char::from(*quote))? + 3),
        _ if let Some(length) = number_length(text) => (TokenKind::Number, length),
        _ if text.starts_with(is_word_character) => {
            (TokenKind::Word, text.find(|next| !is_word_character(next)).unwrap_or(text.len()))
        }
        _ => {
            let symbol = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol));
            (TokenKind::Symbol, symbol.map_or(text.chars().next()?.len_utf8(), |symbol| symbol.len()))
        }
    })
}

fn comment_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    if text.starts_with("--") {
        // A backslash carries a comment on to the next line.
        let ends_line = |at: &usize| bytes[*at] == b'\r' || (bytes[*at] == b'\n' && bytes[at - 1] != b'\\');
        return Some((2..bytes.len()).find(ends_line).unwrap_or(bytes.len()));
    }
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..)? {
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            [b'/', b'*', next, ..] if *next != b'+' => (at, depth) = (at + 2, depth + 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn quoted_name_length(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        match *bytes.get(at)? == bytes[0] {
            true if bytes.get(at + 1) == Some(&bytes[0]) => at += 2,
            true => return Some(at + 1),
            false => at += 1,
        }
    }
}

fn string_length(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while *bytes.get(at)? != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

/// The length of the number that starts `text`. `None` if there is none, as for a name such as `1st`.
fn number_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let after_digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = after_digits(0);
    if bytes.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    if !bytes[..end].iter().any(u8::is_ascii_digit) {
        return None;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let digits = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if after_digits(digits) > digits {
            end = after_digits(digits);
        }
    }
    let suffix = text[end..].split(|next| !is_word_character(next)).next()?;
    ["", "l", "s", "y", "d", "f", "bd"].contains(&&*suffix.to_ascii_lowercase()).then_some(end + suffix.len())
}
