//! Translates the scalar functions that we evaluate. DataFusion has more functions with Spark's names, but their
//! meanings differ.
//!
//! `tests/spark/test_run_functions.py` compares each translated function with Spark's, on awkward values.

mod collection;
mod listed;
mod numeric;
mod temporal;
mod textual;

use datafusion::arrow::array::{Array, AsArray, new_null_array};
use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit, when};
use unskew_data::{Error, Result};
use unskew_model::DataType::{self, Boolean};
use unskew_sql::Expr;
use unskew_sql::expr::{Call, Comparison};

use super::Translator;
use super::expression::{arrow, normalised, null, with_one_nan};
use crate::errors::cannot_evaluate;
use crate::kernels;

impl Translator<'_> {
    /// Calls a function of DataFusion or `datafusion-spark`, and casts the result to Spark's type.
    pub(super) fn library(&self, name: &str, arguments: Vec<df::Expr>, returns: &DataType) -> Result<df::Expr> {
        Ok(df::cast(self.session.function(name)?.call(arguments), arrow(returns)?))
    }

    fn all_as<'a>(&self, values: impl IntoIterator<Item = &'a Expr>, to: &DataType) -> Result<Vec<df::Expr>> {
        values.into_iter().map(|value| self.converted(value, to)).collect()
    }

    pub(super) fn function(&self, call: &Call, expression: &Expr) -> Result<df::Expr> {
        let (name, arguments, returns) = (&*call.name, expression.arguments(), &expression.data_type);
        if let Some(test) = self.session_test(name, arguments)? {
            return Ok(test);
        }
        if !call.is_plain() || returns.contains(&|inner| *inner == DataType::Unknown) {
            arguments.iter().try_for_each(|argument| self.expression(argument).map(drop))?;
            return cannot_evaluate(format!("{name}()"));
        }
        let families =
            [Self::conditional, Self::numeric, Self::textual, Self::temporal, Self::collection, Self::listed];
        let found = families.iter().find_map(|family| family(self, name, arguments, returns).transpose());
        found.unwrap_or_else(|| cannot_evaluate(format!("{name}()")))
    }

    /// Translates `typeof`, `version` and `assert_true`, which a rewritten query calls to test its assumptions about
    /// the session.
    fn session_test(&self, name: &str, arguments: &[Expr]) -> Result<Option<df::Expr>> {
        Ok(Some(match (name, arguments) {
            ("typeof", [value]) if value.data_type.is_atomic() => lit(value.data_type.to_string()),
            ("typeof", [value]) if value.as_column().is_some() && !value.data_type.to_string().contains("unknown") => {
                lit(value.data_type.to_string())
            }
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

    fn conditional(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let result = |value: &Expr| self.converted(value, returns);
        Ok(Some(match (name, arguments) {
            ("elt", [index, values @ ..]) if *returns == DataType::String && !self.coercion.ansi => {
                let arguments = [vec![self.converted(index, &DataType::Int)?], self.all_as(values, returns)?];
                self.library(name, arguments.concat(), returns)?
            }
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
                // If the arguments are -0.0 and 0.0, Spark returns whichever comes first.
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
}
