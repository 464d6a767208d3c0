//! The scalar functions that we evaluate. DataFusion has more of Spark's names, but with other meanings.

use datafusion::arrow::array::{Array, AsArray, new_null_array};
use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit, when};
use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_model::DataType::{
    self, Array as List, BigInt, Binary, Boolean, Date, Double, Int, String as Text, Timestamp,
};
use unskew_model::coercion::Arithmetic;
use unskew_sql::Expr;
use unskew_sql::expr::{Call, Comparison, Pattern};

use super::Translator;
use super::expression::{arrow, normalised, null, only_if};
use crate::errors::lacks;
use crate::kernels::{self, nested};

/// Spark's names, the name in DataFusion or its Spark library, and the types to which Spark casts the arguments.
#[rustfmt::skip]
const SAME: &[(&str, &str, &[DataType])] = &[
    ("lower lcase", "lower", &[Text]),
    ("upper ucase", "upper", &[Text]),
    ("length len char_length character_length", "length", &[Text]),
    ("octet_length", "octet_length", &[Text]),
    ("trim btrim", "btrim", &[Text]),
    ("btrim", "btrim", &[Text, Text]),
    ("ltrim", "ltrim", &[Text]),
    ("rtrim", "rtrim", &[Text]),
    ("substr substring", "substring", &[Text, Int]),
    ("substr substring", "substring", &[Text, Int, Int]),
    ("substring_index", "substr_index", &[Text, Text, Int]),
    ("contains", "contains", &[Text, Text]),
    ("startswith", "starts_with", &[Text, Text]),
    ("endswith", "ends_with", &[Text, Text]),
    ("instr", "strpos", &[Text, Text]),
    ("reverse", "reverse", &[Text]),
    ("repeat", "repeat", &[Text, Int]),
    ("lpad", "lpad", &[Text, Int]),
    ("lpad", "lpad", &[Text, Int, Text]),
    ("rpad", "rpad", &[Text, Int]),
    ("rpad", "rpad", &[Text, Int, Text]),
    ("translate", "translate", &[Text, Text, Text]),
    ("levenshtein", "levenshtein", &[Text, Text]),
    ("ascii", "ascii", &[Text]),
    ("char chr", "char", &[BigInt]),
    ("space", "space", &[Int]),
    ("soundex", "soundex", &[Text]),
    ("url_encode", "url_encode", &[Text]),
    ("url_decode", "url_decode", &[Text]),
    ("crc32", "crc32", &[Binary]),
    ("sha sha1", "sha1", &[Binary]),
    ("sha2", "sha2", &[Binary, Int]),
    ("bin", "bin", &[BigInt]),
    ("factorial", "factorial", &[Int]),
    ("pow power", "pow", &[Double, Double]),
    ("atan2", "atan2", &[Double, Double]),
    ("hypot", "hypot", &[Double, Double]),
    ("pi", "pi", &[]),
    ("rand random", "random", &[]),
    ("add_months", "add_months", &[Date, Int]),
    ("last_day", "last_day", &[Date]),
    ("datediff date_diff", "date_diff", &[Date, Date]),
    ("trunc", "trunc", &[Date, Text]),
    ("date_trunc", "date_trunc", &[Text, Timestamp]),
    ("unix_date", "unix_date", &[Date]),
    ("weekday", "weekday", &[Date]),
];

/// Each takes a double, and goes by the same name.
const OF_A_DOUBLE: &str = "acos asin atan cbrt cos cosh degrees exp expm1 radians rint sin sinh tan tanh";

impl Translator<'_> {
    /// A function of DataFusion's, with its result in Spark's type.
    pub(super) fn library(&self, name: &str, arguments: Vec<df::Expr>, returns: &DataType) -> Result<df::Expr> {
        Ok(df::cast(self.session.function(name)?.call(arguments), arrow(returns)?))
    }

    fn all_as<'a>(&self, values: impl IntoIterator<Item = &'a Expr>, to: &DataType) -> Result<Vec<df::Expr>> {
        values.into_iter().map(|value| self.converted(value, to)).collect()
    }

    pub(super) fn function(&self, call: &Call, expression: &Expr) -> Result<df::Expr> {
        let (name, arguments, returns) = (&*call.name, expression.arguments(), &expression.data_type);
        if let Some(test) = self.of_the_session(name, arguments)? {
            return Ok(test);
        }
        if !call.is_plain() || returns.contains(&|inner| *inner == DataType::Unknown) {
            arguments.iter().try_for_each(|argument| self.expression(argument).map(drop))?;
            return lacks(format!("{name}()"));
        }
        let families =
            [Self::conditional, Self::numeric, Self::textual, Self::temporal, Self::collection, Self::listed];
        let found = families.iter().find_map(|family| family(self, name, arguments, returns).transpose());
        found.unwrap_or_else(|| lacks(format!("{name}()")))
    }

    /// What a rewrite asks to test its assumptions.
    fn of_the_session(&self, name: &str, arguments: &[Expr]) -> Result<Option<df::Expr>> {
        Ok(Some(match (name, arguments) {
            ("typeof", [value]) if value.data_type.is_atomic() => lit(value.data_type.to_string()),
            ("version", []) => lit(self.coercion.version.to_string()),
            ("assert_true", [condition, message @ ..]) => {
                let message =
                    message.first().and_then(Expr::as_literal).unwrap_or("an assertion is not true").to_owned();
                kernels::call(
                    format!("assert {message}"),
                    Arrow::Boolean,
                    vec![self.converted(condition, &Boolean)?],
                    move |arrays| {
                        let holds = arrays[0].as_boolean().true_count() == arrays[0].len();
                        holds
                            .then(|| new_null_array(&Arrow::Boolean, arrays[0].len()))
                            .ok_or_else(|| Error::Query(message.clone()))
                    },
                )
            }
            _ => return Ok(None),
        }))
    }

    fn listed(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let is_it = |(names, _, types): &&(&str, &str, &[DataType])| {
            types.len() == arguments.len() && names.split(' ').contains(&name)
        };
        let Some((_, ours, types)) = SAME.iter().find(is_it) else { return Ok(None) };
        // Many of these work on bytes or on elements, when that is what they are given.
        if arguments
            .iter()
            .zip(*types)
            .any(|(argument, to)| *to == Text && matches!(argument.data_type, Binary | List(_)))
        {
            return Ok(None);
        }
        self.require_utc(*types)?;
        let arguments =
            arguments.iter().zip(*types).map(|(argument, to)| self.converted(argument, to)).try_collect()?;
        self.library(ours, arguments, returns).map(Some)
    }

    fn conditional(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let result = |value: &Expr| self.converted(value, returns);
        Ok(Some(match (name, arguments) {
            ("isnull", [value]) => self.expression(value)?.is_null(),
            ("isnotnull", [value]) => self.expression(value)?.is_not_null(),
            ("equal_null", [a, b]) => self.compare(Comparison::NullSafeEqual, a, b)?,
            ("if", [test, a, b]) => when(self.converted(test, &Boolean)?, result(a)?).otherwise(result(b)?)?,
            ("nvl2", [test, a, b]) => when(self.expression(test)?.is_not_null(), result(a)?).otherwise(result(b)?)?,
            ("nullif", [a, b]) => when(self.compare(Comparison::Equal, a, b)?, null(returns)?).otherwise(result(a)?)?,
            ("coalesce" | "nvl" | "ifnull", [_, ..]) => {
                self.library("coalesce", self.all_as(arguments, returns)?, returns)?
            }
            ("greatest" | "least", [first, rest @ ..]) if returns.is_floating() && rest.len() < 4 => {
                // Of -0.0 and 0.0, Spark keeps the first.
                let key = |value: df::Expr| normalised(value, returns);
                rest.iter().try_fold(result(first)?, |best, next| {
                    let (best_key, next_key) = (key(best.clone())?, key(result(next)?)?);
                    let is_better = if name == "greatest" { next_key.gt(best_key) } else { next_key.lt(best_key) };
                    Ok::<_, Error>(when(best.clone().is_null().or(is_better), result(next)?).otherwise(best)?)
                })?
            }
            ("greatest" | "least", _) if returns.is_atomic() && !returns.is_floating() => {
                self.library(name, self.all_as(arguments, returns)?, returns)?
            }
            (
                "bigint" | "binary" | "boolean" | "date" | "double" | "float" | "int" | "smallint" | "string"
                | "timestamp" | "tinyint",
                [value],
            )
            | ("to_date" | "to_timestamp" | "positive", [value]) => result(value)?,
            _ => return Ok(None),
        }))
    }

    fn numeric(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let double = |value: &Expr| self.converted(value, &Double);
        let is_nan = |value: df::Expr| Ok::<_, Error>(self.library("isnan", vec![value], &Boolean)?.is_true());
        let logarithm = |name: &str, value: &Expr| {
            self.library(
                name,
                vec![only_if(double(value)?.gt(lit(0.0)).or(is_nan(double(value)?)?), double(value)?)?],
                &Double,
            )
        };
        Ok(Some(match (name, arguments) {
            ("isnan", [value]) => is_nan(double(value)?)?,
            ("nanvl", [a, b]) if returns.is_floating() => {
                when(is_nan(self.converted(a, returns)?)?, self.converted(b, returns)?)
                    .otherwise(self.converted(a, returns)?)?
            }
            ("negative", [value]) if returns.is_integer() => {
                let zero = Expr::integer(0).cast(returns, false);
                self.arithmetic(Arithmetic::Subtract, &zero, value)?
            }
            ("negative", [value]) => -self.converted(value, returns)?,
            ("abs", [value]) => self.library("abs", vec![self.converted(value, returns)?], returns)?,
            ("mod", [a, b]) => self.arithmetic(Arithmetic::Remainder, a, b)?,
            ("pmod", [_, _]) if returns.is_integer() => {
                self.library("pmod", self.all_as(arguments, returns)?, returns)?
            }
            ("ceil" | "ceiling" | "floor", [value]) if value.data_type.is_numeric() => {
                self.library(name.trim_end_matches("ing"), vec![self.expression(value)?], returns)?
            }
            ("round", [value, places @ ..]) if value.data_type.is_numeric() => {
                let arguments = [vec![self.expression(value)?], self.all_as(places, &Int)?].concat();
                // Spark rounds through a decimal, which has no -0.0.
                normalised(self.library("round", arguments, returns)?, returns)?
            }
            ("sqrt", [value]) => kernels::call("sqrt", Arrow::Float64, vec![double(value)?], |arrays| {
                type Double = datafusion::arrow::datatypes::Float64Type;
                Ok(std::sync::Arc::new(arrays[0].as_primitive::<Double>().unary::<_, Double>(f64::sqrt)))
            }),
            ("ln" | "log", [value]) => logarithm("ln", value)?,
            ("log10" | "log2", [value]) => logarithm(name, value)?,
            ("log", [base, value]) => logarithm("ln", value)? / logarithm("ln", base)?,
            ("sign" | "signum", [value]) if !value.data_type.is_floating() => {
                self.library("signum", vec![double(value)?], &Double)?
            }
            ("&" | "|" | "^", [a, b]) if returns.is_integer() => {
                let operator = [df::Operator::BitwiseAnd, df::Operator::BitwiseOr, df::Operator::BitwiseXor]
                    ["&|^".find(name).unwrap_or(0)];
                df::binary_expr(self.converted(a, returns)?, operator, self.converted(b, returns)?)
            }
            (_, [value]) if OF_A_DOUBLE.split(' ').contains(&name) => {
                self.library(name, vec![double(value)?], &Double)?
            }
            _ => return Ok(None),
        }))
    }

    fn textual(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let are_values =
            arguments.iter().all(|argument| argument.data_type.is_atomic() || argument.data_type == DataType::Void);
        let as_they_are = || arguments.iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>>>();
        Ok(Some(match (name, arguments) {
            ("hash", [_, ..]) => kernels::call("hash", Arrow::Int32, as_they_are()?, nested::hash),
            ("xxhash64", [_, ..]) if are_values => self.library(name, as_they_are()?, returns)?,
            ("hex", [value]) if matches!(value.data_type, Text | Binary) => {
                self.library(name, as_they_are()?, returns)?
            }
            ("hex", [value]) if value.data_type.is_integer() => {
                self.library(name, self.all_as(arguments, &BigInt)?, returns)?
            }
            ("concat" | "concat_ws", [_, ..]) if *returns == Text && are_values => {
                self.library(name, self.all_as(arguments, &Text)?, returns)?
            }
            ("replace", [_, sought, rest @ ..]) if sought.as_literal().is_some_and(|text| !text.is_empty()) => {
                let arguments = self.all_as(arguments, &Text)?.into_iter().chain(rest.is_empty().then(|| lit("")));
                self.library(name, arguments.collect(), returns)?
            }
            ("left" | "right", [value, length])
                if value.data_type == Text && length.as_integer().is_some_and(|length| length >= 0) =>
            {
                self.library(name, as_they_are()?, returns)?
            }
            ("like", [value, wanted]) => self.matches(Pattern::Like, value, wanted)?,
            ("ilike", [value, wanted]) => self.matches(Pattern::LikeInAnyCase, value, wanted)?,
            ("rlike" | "regexp" | "regexp_like", [value, wanted]) => self.matches(Pattern::Regex, value, wanted)?,
            _ => return Ok(None),
        }))
    }

    fn temporal(&self, name: &str, arguments: &[Expr], _: &DataType) -> Result<Option<df::Expr>> {
        let part = |field: &str, value: &Expr, of: &DataType| {
            let of = if value.data_type == DataType::TimestampNtz { &value.data_type } else { of };
            self.require_utc([of])?;
            let value = self.converted(value, of)?;
            Ok::<_, Error>(df::cast(
                datafusion::functions::datetime::date_part().call(vec![lit(field), value]),
                Arrow::Int32,
            ))
        };
        Ok(Some(match (name, arguments) {
            ("year" | "quarter" | "month" | "day", [value]) => part(name, value, &Date)?,
            ("dayofmonth", [value]) => part("day", value, &Date)?,
            ("dayofyear", [value]) => part("doy", value, &Date)?,
            ("weekofyear", [value]) => part("week", value, &Date)?,
            ("dayofweek", [value]) => part("dow", value, &Date)? + lit(1),
            ("hour" | "minute" | "second", [value]) => part(name, value, &Timestamp)?,
            ("extract" | "date_part" | "datepart", [field, value]) => {
                let field = field.as_literal().unwrap_or_default().to_lowercase();
                let is_alike = matches!(&*field, "year" | "quarter" | "month" | "day" | "hour" | "minute");
                return if is_alike { self.temporal(&field, std::slice::from_ref(value), &Int) } else { Ok(None) };
            }
            ("date_add" | "dateadd", [date, days]) if days.data_type.is_integer() => {
                self.shifted(Arithmetic::Add, date, days, &Date)?
            }
            ("date_sub", [date, days]) if days.data_type.is_integer() => {
                self.shifted(Arithmetic::Subtract, date, days, &Date)?
            }
            ("unix_micros", [value]) if value.data_type == Timestamp => df::cast(self.expression(value)?, Arrow::Int64),
            ("timestamp_micros" | "timestamp_millis" | "timestamp_seconds", [value])
                if value.data_type.is_integer() =>
            {
                let unit: i64 = match name {
                    "timestamp_micros" => 1,
                    "timestamp_millis" => 1_000,
                    _ => 1_000_000,
                };
                df::cast(self.converted(value, &BigInt)? * lit(unit), arrow(&Timestamp)?)
            }
            _ => return Ok(None),
        }))
    }

    fn collection(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let element = |list: &Expr| if let List(element) = &list.data_type { Some((**element).clone()) } else { None };
        let is_sortable =
            |list: &Expr| element(list).is_some_and(|element| element.is_atomic() && !element.is_floating());
        Ok(Some(match (name, arguments, returns) {
            ("named_struct", ..) => self.structure(arguments.iter().skip(1).step_by(2), returns)?,
            ("array", [_, ..], List(of)) => self.library("make_array", self.all_as(arguments, of)?, returns)?,
            ("sequence", [_, _], List(of)) if of.is_integer() => {
                kernels::call("sequence", arrow(returns)?, self.all_as(arguments, &BigInt)?, |arrays| {
                    nested::sequence(&arrays[0], &arrays[1])
                })
            }
            ("size" | "cardinality" | "array_size", [list], _) if element(list).is_some() => {
                let length = self.library("array_length", vec![self.expression(list)?], &Int)?;
                let of_null = if self.coercion.ansi || name == "array_size" { null(&Int)? } else { lit(-1) };
                when(self.expression(list)?.is_null(), of_null).otherwise(self.library(
                    "coalesce",
                    vec![length, lit(0)],
                    &Int,
                )?)?
            }
            ("array_contains", [list, value], _)
                if is_sortable(list) && element(list).as_ref() == Some(&value.data_type) =>
            {
                self.library(name, vec![self.expression(list)?, self.expression(value)?], returns)?
            }
            ("sort_array" | "array_sort", [list, order @ ..], _) if is_sortable(list) => {
                let (direction, nulls) = match (name, order.first().map(Expr::as_literal)) {
                    ("sort_array", None | Some(Some("true"))) => ("ASC", "NULLS FIRST"),
                    ("sort_array", Some(Some("false"))) => ("DESC", "NULLS LAST"),
                    ("array_sort", None) => ("ASC", "NULLS LAST"),
                    _ => return Ok(None),
                };
                self.library("array_sort", vec![self.expression(list)?, lit(direction), lit(nulls)], returns)?
            }
            ("array_max" | "array_min", [list], _) if is_sortable(list) => {
                self.library(name, vec![self.expression(list)?], returns)?
            }
            ("slice", [list, numbers @ ..], _) => {
                self.library(name, [vec![self.expression(list)?], self.all_as(numbers, &Int)?].concat(), returns)?
            }
            _ => return Ok(None),
        }))
    }
}
