//! Parses literals, giving each its value in Spark's text form and the type that Spark gives it.

use unskew_model::DataType;

use super::Parser;
use super::lexer::TokenKind;
use crate::ast::{Expr, ExprKind};
use crate::expr::{Interval, Op};
use crate::{Result, quote};

pub(super) const INTERVAL_UNITS: [&str; 20] = [
    "YEAR",
    "YEARS",
    "MONTH",
    "MONTHS",
    "WEEK",
    "WEEKS",
    "DAY",
    "DAYS",
    "HOUR",
    "HOURS",
    "MINUTE",
    "MINUTES",
    "SECOND",
    "SECONDS",
    "MILLISECOND",
    "MILLISECONDS",
    "MICROSECOND",
    "MICROSECONDS",
    "NANOSECOND",
    "NANOSECONDS",
];

impl Parser<'_> {
    /// Parses a literal, or returns `None` if something else comes next.
    pub(super) fn literal(&mut self) -> Result<Option<Expr>> {
        let start = self.start();
        let is_negative = self.at("-") && self.peek(1).kind == TokenKind::Number;
        let kind = if is_negative || self.peek(0).kind == TokenKind::Number {
            self.next += usize::from(is_negative);
            let digits = self.advance();
            number(self.text_of(digits), is_negative)
        } else if self.peek(0).kind == TokenKind::String {
            self.typed_string(DataType::String)
        } else if self.is(1, ".") || self.is(1, "(") {
            return Ok(None);
        } else if let Some(word) = self.eat_any(&["NULL", "TRUE", "FALSE"]) {
            match word {
                "NULL" => ExprKind::Literal(None, DataType::Void),
                _ => ExprKind::Literal(Some(word.to_lowercase()), DataType::Boolean),
            }
        } else if self.at("INTERVAL") && self.is_interval_value(1) {
            self.interval()
        } else if self.peek(0).kind == TokenKind::Word && self.peek(1).kind == TokenKind::String {
            let data_type = match &*self.text_of(self.peek(0)).to_lowercase() {
                "x" => DataType::Binary,
                name @ ("date" | "time" | "timestamp" | "timestamp_ltz" | "timestamp_ntz") => DataType::parse(name),
                _ => return Ok(None),
            };
            self.advance();
            self.typed_string(data_type)
        } else {
            return Ok(None);
        };
        Ok(Some(Expr { is_atom: !is_negative, ..Expr::new(kind, Vec::new(), self.since(start)) }))
    }

    fn typed_string(&mut self, data_type: DataType) -> ExprKind {
        match self.strings() {
            Some(text) => ExprKind::Literal(Some(text), data_type),
            None => ExprKind::Apply(Op::unmodelled("a string with a ${variable}")),
        }
    }

    /// Parses adjacent string literals as one string. Returns `None` if Spark would substitute a variable in them.
    fn strings(&mut self) -> Option<String> {
        let (start, mut value) = (self.start(), String::new());
        let mut previous: Option<super::Token> = None;
        while self.peek(0).kind == TokenKind::String {
            let token = self.advance();
            let text = self.text_of(token);
            let is_doubled_quote = previous.is_some_and(|previous| {
                previous.span.end == token.span.start && self.text_of(previous)[..1] == text[..1]
            });
            if is_doubled_quote && self.dialect.doubles_quotes() {
                // With raw strings, Spark keeps both quotes of a doubled quote.
                value += &text[..1].repeat(1 + usize::from(self.dialect.has_raw_strings));
            }
            let inside = &text[1..text.len() - 1];
            value += &match text.starts_with(['r', 'R']) {
                true if self.dialect.has_raw_strings => inside.to_owned(),
                true => inside[1..].to_owned(),
                false if self.dialect.has_raw_strings => inside.to_owned(),
                false => quote::unescaped(inside),
            };
            previous = Some(token);
        }
        (!self.since(start).of(self.text).contains("${")).then_some(value)
    }

    fn is_interval_value(&self, ahead: usize) -> bool {
        let value = ahead + usize::from(self.is_any(ahead, &["-", "+"]));
        match self.peek(value).kind {
            TokenKind::String => true,
            TokenKind::Number => self.is_any(value + 1, &INTERVAL_UNITS),
            _ => false,
        }
    }

    /// Parses an interval literal. Only a whole number of one unit is modelled, as in `INTERVAL 3 DAYS`,
    /// `INTERVAL '3' DAY` or `INTERVAL '3 days'`.
    fn interval(&mut self) -> ExprKind {
        self.advance();
        let mut words = String::new();
        while self.is_interval_value(0)
            && (words.is_empty() || self.is_any(1, &INTERVAL_UNITS) || self.is_any(2, &INTERVAL_UNITS))
        {
            words += self.eat_any(&["-", "+"]).unwrap_or_default();
            let value = self.advance();
            words += self.text_of(value).trim_matches(['\'', '"']);
            while let Some(unit) = self.eat_any(&INTERVAL_UNITS).or_else(|| self.eat_any(&["TO"])) {
                words += &format!(" {unit}");
                if unit != "TO" && !self.at("TO") {
                    break;
                }
            }
            words.push(' ');
        }
        let interval = match words.split_whitespace().collect::<Vec<_>>()[..] {
            [count, unit] => count.parse().ok().and_then(|count| Interval::of(count, unit)),
            _ => None,
        };
        ExprKind::Apply(interval.map_or_else(|| Op::unmodelled("this form of INTERVAL"), Op::Interval))
    }
}

fn number(written: &str, is_negative: bool) -> ExprKind {
    let written = written.to_lowercase();
    let digits = written.trim_end_matches(['l', 's', 'y', 'd', 'f', 'b']);
    let value = format!("{}{digits}", if is_negative { "-" } else { "" });
    let data_type = match &written[digits.len()..] {
        "l" => DataType::BigInt,
        "s" => DataType::SmallInt,
        "y" => DataType::TinyInt,
        "f" => DataType::Float,
        "d" => DataType::Double,
        "" if digits.contains('e') => DataType::Double,
        "" if value.parse::<i32>().is_ok() => DataType::Int,
        "" if value.parse::<i64>().is_ok() => DataType::BigInt,
        _ => {
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
            if digits.contains('e') || precision > 38 {
                return ExprKind::Apply(Op::unmodelled(format!("the number {written}")));
            }
            DataType::Decimal(precision as u8, fraction.len() as u8)
        }
    };
    ExprKind::Literal(Some(value), data_type)
}
