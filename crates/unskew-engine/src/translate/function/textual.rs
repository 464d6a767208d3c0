//! Translates Spark's functions of text and bytes.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit};
use unskew_data::Result;
use unskew_model::DataType::{self, BigInt, Binary, String as Text};
use unskew_model::hash::MAX_LONG_DIGITS;
use unskew_sql::Expr;
use unskew_sql::expr::Pattern;

use super::{Translator, with_one_nan};
use crate::kernels::{self, hashing, json, json_fields, text};

fn is_text(value: &Expr) -> bool {
    value.data_type == Text
}

/// Whether a value is a string literal that is not empty.
fn is_literal_text(value: &Expr) -> bool {
    is_text(value) && value.as_literal().is_some_and(|text| !text.is_empty())
}

/// Whether two occurrences of a literal delimiter could overlap. If so, it matters from which end the text is searched.
fn may_overlap(delimiter: &Expr) -> bool {
    delimiter.as_literal().is_some_and(|text| text.chars().count() > 1)
}

/// Whether a format has only `%s` for text, and `%d` with any width for whole numbers.
fn has_plain_fields(format: &Expr, values: &[Expr]) -> bool {
    let Some(format) = format.as_literal().map(|format| format.replace("%%", "")) else { return false };
    let fields = format.split('%').skip(1);
    let fits = |(field, value): (&str, &Expr)| {
        (field.starts_with('s') && is_text(value))
            || (field.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('d') && value.data_type.is_integer())
    };
    fields.clone().count() == values.len() && fields.zip(values).all(fits)
}

impl Translator<'_> {
    /// Translates an argument of `xxhash64`. `datafusion-spark` hashes Arrow's bytes, which differ from Spark's for a
    /// wide decimal and for a NaN with its sign bit set.
    fn as_spark_hashes(&self, argument: &Expr) -> Result<df::Expr> {
        let value = self.expression(argument)?;
        Ok(match &argument.data_type {
            DataType::Decimal(precision, _) if *precision > MAX_LONG_DIGITS => {
                kernels::call("decimal bytes", Arrow::Binary, vec![value], hashing::decimal_bytes)
            }
            floating if floating.is_floating() => with_one_nan(value, floating)?,
            _ => value,
        })
    }

    pub(super) fn textual(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let are_values =
            arguments.iter().all(|argument| argument.data_type.is_atomic() || argument.data_type == DataType::Void);
        let as_they_are = || arguments.iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>>>();
        Ok(Some(match (name, arguments) {
            ("hash", [_, ..]) => kernels::call("hash", Arrow::Int32, as_they_are()?, hashing::murmur3),
            ("xxhash64", [_, ..]) if are_values => {
                let hashed = arguments.iter().map(|argument| self.as_spark_hashes(argument));
                self.library(name, hashed.collect::<Result<_>>()?, returns)?
            }
            ("hex", [value]) if matches!(value.data_type, Text | Binary) => {
                self.library(name, as_they_are()?, returns)?
            }
            ("hex", [value]) if value.data_type.is_integer() => {
                self.library(name, self.all_as(arguments, &BigInt)?, returns)?
            }
            ("concat" | "concat_ws", [_, ..]) if *returns == Text && are_values => {
                self.library(name, self.all_as(arguments, &Text)?, returns)?
            }
            ("replace", [_, sought, rest @ ..]) if is_literal_text(sought) => {
                let arguments = self.all_as(arguments, &Text)?.into_iter().chain(rest.is_empty().then(|| lit("")));
                self.library(name, arguments.collect(), returns)?
            }
            ("left" | "right", [value, length])
                if value.data_type == Text && length.as_integer().is_some_and(|length| length >= 0) =>
            {
                self.library(name, as_they_are()?, returns)?
            }
            ("length" | "len" | "char_length" | "character_length" | "octet_length", [value])
                if value.data_type == Binary =>
            {
                self.library("length", as_they_are()?, returns)?
            }
            // The characters to trim come first, as in `trim(LEADING 'x' FROM value)`.
            ("trim" | "ltrim" | "rtrim", [characters, value]) if is_text(value) && is_text(characters) => {
                let name = if name == "trim" { "btrim" } else { name };
                self.library(name, self.all_as([value, characters], &Text)?, returns)?
            }
            ("position" | "locate", [sought, value]) if is_text(value) && is_text(sought) => {
                self.library("strpos", self.all_as([value, sought], &Text)?, returns)?
            }
            ("base64", [_]) => {
                let encoded = self.library(name, self.all_as(arguments, &Binary)?, returns)?;
                kernels::call("in lines", Arrow::Utf8, vec![encoded], |arrays| Ok(text::in_mime_lines(&arrays[0])))
            }
            ("initcap", [value]) if is_text(value) => {
                kernels::call(name, Arrow::Utf8, self.all_as(arguments, &Text)?, |arrays| text::initcap(&arrays[0]))
            }
            ("split_part", [value, delimiter, part])
                if is_literal_text(delimiter)
                    && part.as_integer().is_some_and(|part| part > 0 || (part < 0 && !may_overlap(delimiter))) =>
            {
                let arguments =
                    vec![self.converted(value, &Text)?, self.expression(delimiter)?, self.converted(part, &BigInt)?];
                self.library(name, arguments, returns)?
            }
            ("overlay", [value, replacement, numbers @ ..]) if is_text(value) && is_text(replacement) => {
                let is_from = |number: &Expr, least: i64| number.as_integer().is_some_and(|literal| literal >= least);
                if !numbers.iter().zip([1, 0]).all(|(number, least)| is_from(number, least)) {
                    return Ok(None);
                }
                let arguments = [self.all_as([value, replacement], &Text)?, self.all_as(numbers, &BigInt)?];
                self.library(name, arguments.concat(), returns)?
            }
            ("format_string" | "printf", [format, values @ ..]) if has_plain_fields(format, values) => {
                self.library("format_string", as_they_are()?, returns)?
            }
            ("regexp_extract", [value, wanted, group @ ..]) if is_text(value) => {
                self.extracted(value, wanted, group)?
            }
            ("regexp_replace", [value, wanted, replacement]) if is_text(value) => {
                self.replaced(value, wanted, replacement)?
            }
            ("split", [value, separator]) if is_text(value) => self.parts(value, separator)?,
            ("get_json_object", [value, path])
                if is_text(value)
                    && let Some(steps) = path.as_literal().and_then(json::path) =>
            {
                kernels::call(format!("json {steps:?}"), Arrow::Utf8, vec![self.expression(value)?], move |arrays| {
                    text::each(&arrays[0], |json| json::get(json, &steps))
                })
            }
            ("from_json", [value, _]) if is_text(value) && json_fields::is_parsed(returns) => {
                let (data_type, to) = (returns.clone(), super::arrow(returns)?);
                kernels::call(format!("json as {returns}"), to.clone(), vec![self.expression(value)?], move |arrays| {
                    json_fields::parse(&unskew_data::spark::canonical(&arrays[0])?, &data_type, &to)
                })
            }
            ("like", [value, wanted]) => self.matches(Pattern::Like, value, wanted)?,
            ("ilike", [value, wanted]) => self.matches(Pattern::LikeInAnyCase, value, wanted)?,
            ("rlike" | "regexp" | "regexp_like", [value, wanted]) => self.matches(Pattern::Regex, value, wanted)?,
            _ => return Ok(None),
        }))
    }
}
