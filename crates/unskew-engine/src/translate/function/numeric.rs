//! Translates Spark's functions of numbers.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::binary;
use datafusion::arrow::datatypes::{DataType as Arrow, Float64Type};
use datafusion::logical_expr::{self as df, when};
use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_model::DataType::{self, BigInt, Boolean, Double, Int};
use unskew_model::coercion::Arithmetic;
use unskew_sql::Expr;

use super::Translator;
use crate::kernels;
use crate::translate::expression::arrow;

/// The functions that take one double, and have the same name in Spark and DataFusion.
const OF_A_DOUBLE: &str =
    "acos acosh asin atan atanh cbrt cos cosh cot csc degrees exp expm1 radians rint sec sin sinh tan tanh";

fn of_double(name: &str, value: df::Expr, compute: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static) -> df::Expr {
    kernels::call(name, Arrow::Float64, vec![value], move |arrays| {
        Ok(Arc::new(arrays[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(compute)))
    })
}

fn of_doubles(name: &str, pair: Vec<df::Expr>, compute: fn(f64, f64) -> f64) -> df::Expr {
    kernels::call(name, Arrow::Float64, pair, move |arrays| {
        let [a, b] = [0, 1].map(|at| arrays[at].as_primitive::<Float64Type>());
        Ok(Arc::new(binary::<_, _, _, Float64Type>(a, b, compute)?))
    })
}

/// Rounds a double as Spark's `round` does. Spark rounds the digits that it would print, so 1.005 goes up to 1.01,
/// though the nearest double is a little less than 1.005.
fn round_half_up(value: f64, places: i64) -> f64 {
    let printed = format!("{:e}", value.abs());
    let Some((mantissa, exponent)) = printed.split_once('e') else { return value };
    let digits = mantissa.replace('.', "");
    let dropped = digits.len() as i64 - 1 - exponent.parse::<i64>().unwrap_or(0) - places;
    if dropped <= 0 {
        return value + 0.0;
    }
    let unit = 10_u128.pow(dropped.min(20) as u32);
    let kept = (digits.parse::<u128>().unwrap_or(0) + unit / 2) / unit;
    // Adding 0.0 turns -0.0 into 0.0, because Spark rounds through a decimal, which has no negative zero.
    format!("{kept}e{}", -places).parse::<f64>().map_or(value, |rounded| rounded.copysign(value) + 0.0)
}

fn java_pow(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) }
}

impl Translator<'_> {
    pub(super) fn numeric(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let double = |value: &Expr| self.converted(value, &Double);
        let is_nan = |value: df::Expr| Ok::<_, Error>(self.library("isnan", vec![value], &Boolean)?.is_true());
        let logarithm = |name: &str, value: &Expr| {
            let positive = kernels::call("positive", Arrow::Float64, vec![double(value)?], |arrays| {
                let values = arrays[0].as_primitive::<Float64Type>();
                Ok(Arc::new(
                    values.unary_opt::<_, Float64Type>(|value| (value > 0.0 || value.is_nan()).then_some(value)),
                ))
            });
            self.library(name, vec![positive], &Double)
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
            ("round", [value, places @ ..]) if value.data_type.is_floating() => {
                let Some(places) = places.first().map_or(Some(0), Expr::as_integer) else { return Ok(None) };
                let rounded =
                    of_double(&format!("round to {places}"), double(value)?, move |value| round_half_up(value, places));
                df::cast(rounded, arrow(returns)?)
            }
            ("round", [value, places @ ..]) if value.data_type.is_numeric() => {
                self.library("round", [vec![self.expression(value)?], self.all_as(places, &Int)?].concat(), returns)?
            }
            ("sqrt", [value]) => of_double(name, double(value)?, f64::sqrt),
            ("pow" | "power", [_, _]) => of_doubles("pow", self.all_as(arguments, &Double)?, java_pow),
            // Adding 0.0 turns -0.0 into 0.0, as Spark's `atan2` does.
            ("atan2", [_, _]) => of_doubles(name, self.all_as(arguments, &Double)?, |y, x| (y + 0.0).atan2(x + 0.0)),
            ("width_bucket", [value, low, high, buckets]) if value.data_type.is_numeric() => {
                let finite = of_double("finite", double(value)?, |value| value.clamp(f64::MIN, f64::MAX));
                self.library(
                    name,
                    vec![finite, double(low)?, double(high)?, self.converted(buckets, &BigInt)?],
                    returns,
                )?
            }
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
            ("shiftleft" | "shiftright" | "shiftrightunsigned", [value, bits]) => {
                self.library(name, vec![self.converted(value, returns)?, self.converted(bits, &Int)?], returns)?
            }
            ("bit_count", [value]) if value.data_type.is_integer() => {
                self.library(name, self.all_as(arguments, &BigInt)?, returns)?
            }
            ("bit_get" | "getbit", [value, position]) if value.data_type.is_integer() => {
                self.library("bit_get", vec![self.expression(value)?, self.converted(position, &Int)?], returns)?
            }
            (_, [value]) if OF_A_DOUBLE.split(' ').contains(&name) => {
                self.library(name, vec![double(value)?], &Double)?
            }
            _ => return Ok(None),
        }))
    }
}
