//! Translates aggregates. One Spark aggregate may need several DataFusion aggregates, and an expression over their
//! results.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self as df, AggregateUDF, LogicalPlanBuilder as Builder, ident, lit};
use itertools::Itertools;
use unskew_data::spark::OnError;
use unskew_data::{Error, Result};
use unskew_model::DataType::{self, BigInt, Boolean, Decimal, Double};
use unskew_model::conf;
use unskew_sql::demand::Columns;
use unskew_sql::expr::Call;
use unskew_sql::plan::{Aggregate, Computed};
use unskew_sql::{Expr, NodeId};

use super::expression::{arrow, connected, normalised, null, only_if, with_one_nan};
use super::{Translator, project};
use crate::errors::cannot_evaluate;
use crate::kernels::{self, arithmetic, total};

/// The most grouping sets that are translated. Each set reads the input again.
const MAX_GROUPING_SETS: usize = 64;

/// One of the DataFusion aggregates that a Spark aggregate is computed from.
pub struct AggregatePart {
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<df::Expr>,
    pub is_distinct: bool,
    pub ignores_nulls: bool,
}

/// A function that adds a DataFusion aggregate to a grouping or a window, and returns the column of its result.
pub type Emit<'a> = &'a mut dyn FnMut(AggregatePart) -> Result<df::Expr>;

impl Translator<'_> {
    pub(super) fn aggregate(&self, id: NodeId, aggregate: &Aggregate, wanted: &Columns) -> Result<Builder> {
        if let Some(key) = aggregate
            .keys
            .iter()
            .find(|key| key.value.is_volatile() || (aggregate.sets.is_some() && key.value.columns().count() == 0))
        {
            return cannot_evaluate(format!("grouping by {}", key.value));
        }
        let calls = aggregate.calls.iter().filter(|call| wanted.contains(&call.column)).collect_vec();
        let Some(sets) = &aggregate.sets else { return self.grouped(id, aggregate, &calls, None) };
        if sets.len() > MAX_GROUPING_SETS {
            return cannot_evaluate("more than 64 grouping sets");
        }
        let mut branches = sets.iter().map(|set| self.grouped(id, aggregate, &calls, Some(set)));
        let first = branches.next().unwrap_or_else(|| cannot_evaluate("GROUPING SETS without a set"))?;
        branches.try_fold(first, |all, branch| Ok(all.union(branch?.build()?)?))
    }

    fn grouped(
        &self,
        id: NodeId,
        aggregate: &Aggregate,
        calls: &[&Computed],
        set: Option<&[usize]>,
    ) -> Result<Builder> {
        let name = |role: &str, at: usize| format!("_n{}_{role}{at}", id.index());
        let is_in_set = |key: usize| set.is_none_or(|set| set.contains(&key));
        let (mut keys, mut parts, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for (at, key) in aggregate.keys.iter().enumerate() {
            keys.extend(
                is_in_set(at).then(|| self.key(&key.value).map(|value| value.alias(name("key", at)))).transpose()?,
            );
            items.push(
                if is_in_set(at) { ident(name("key", at)) } else { null(&key.value.data_type)? }
                    .alias(key.column.unique_name()),
            );
        }
        let mut emit = |AggregatePart { function, arguments, is_distinct, ignores_nulls }: AggregatePart| {
            let nulls = ignores_nulls.then_some(df::expr::NullTreatment::IgnoreNulls);
            let part = df::Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                arguments,
                is_distinct,
                None,
                Vec::new(),
                nulls,
            ));
            let at = parts.iter().position(|known| *known == part).unwrap_or(parts.len());
            parts.extend((at == parts.len()).then_some(part));
            Ok(ident(name("part", at)))
        };
        let rows = emit(self.part("count", vec![lit(1)])?)?;
        for Computed { column, value } in calls {
            let left_out = |key: &Expr| {
                aggregate
                    .keys
                    .iter()
                    .position(|grouped_by| grouped_by.value == *key)
                    .map(|at| i64::from(!is_in_set(at)))
            };
            let result = match (value.as_call().map(|call| &*call.name), value.arguments()) {
                (Some("grouping"), [key]) if let Some(bit) = left_out(key) => lit(bit as i8),
                (Some("grouping_id"), _) => {
                    lit((0..aggregate.keys.len()).fold(0_i64, |bits, at| bits << 1 | i64::from(!is_in_set(at))))
                }
                (Some("sum"), [term])
                    if keys.is_empty() && self.may_wrap(term) && value.as_call().is_some_and(Call::is_plain) =>
                {
                    emit(self.part(total::NAME, vec![self.expression(term)?])?)?
                }
                _ => self.aggregate_call(value, &mut emit)?,
            };
            items.push(result.alias(column.unique_name()));
        }
        let parts = parts.into_iter().enumerate().map(|(at, part)| part.alias(name("part", at)));
        let grouped = self.node(aggregate.input)?.aggregate(keys, parts)?;
        // In Spark, even the empty grouping set yields no group when the input has no rows.
        project(if set.is_some() { grouped.filter(rows.gt(lit(0_i64)))? } else { grouped }, items, id)
    }

    /// Whether a sum of this term could overflow a bigint in ANSI mode, where the overflow must be an error.
    fn may_wrap(&self, term: &Expr) -> bool {
        self.coercion.ansi && term.data_type == BigInt
    }

    fn part(&self, name: &str, arguments: Vec<df::Expr>) -> Result<AggregatePart> {
        Ok(AggregatePart {
            function: self.session.aggregate(name)?,
            arguments,
            is_distinct: false,
            ignores_nulls: false,
        })
    }

    pub(super) fn aggregate_call(&self, expression: &Expr, emit: Emit) -> Result<df::Expr> {
        let Some(call) = expression.as_call().filter(|call| !call.has_other_syntax) else {
            return cannot_evaluate(expression);
        };
        let (name, arguments, returns) = (&*call.name, expression.arguments(), &expression.data_type);
        let filter = expression
            .operands
            .last()
            .filter(|_| call.has_filter)
            .map(|filter| self.converted(filter, &Boolean))
            .transpose()?;
        // The aggregates below ignore NULL, so a `FILTER` clause need only turn the value of a rejected row into NULL.
        let kept = |value: df::Expr| filter.clone().map_or(Ok(value.clone()), |filter| only_if(filter, value));
        let value = |argument: &Expr, to: &DataType| match call.is_distinct {
            true => kept(normalised(self.converted(argument, to)?, to)?),
            false => kept(self.converted(argument, to)?),
        };
        let mut of = |name: &str, arguments: Vec<df::Expr>| {
            emit(AggregatePart { is_distinct: call.is_distinct, ..self.part(name, arguments)? })
        };
        let as_it_is = |argument: &Expr| value(argument, &argument.data_type);
        let result = match (name, arguments) {
            ("count", []) => of("count", vec![kept(lit(1))?])?,
            ("count", [only]) if !call.is_distinct => of("count", vec![kept(self.expression(only)?)?])?,
            ("count", [only]) => of("count", vec![as_it_is(only)?])?,
            ("count" | "regr_count", _) => {
                let fields = arguments
                    .iter()
                    .enumerate()
                    .map(|(at, argument)| unskew_model::Column::new(at.to_string(), argument.data_type.clone()));
                let (row, tests) = (
                    DataType::Struct(fields.collect()),
                    arguments.iter().map(|argument| self.expression(argument).map(df::Expr::is_not_null)),
                );
                let counted =
                    if call.is_distinct { normalised(self.structure(arguments, &row)?, &row)? } else { lit(1) };
                of("count", vec![kept(only_if(connected(tests.try_collect()?, true), counted)?)?])?
            }
            ("count_if", [test]) if !call.is_distinct => of("count", vec![only_if(value(test, &Boolean)?, lit(1))?])?,
            ("sum", [term]) => self.sum(value(term, &sum_input(term, returns))?, &term.data_type, returns, &mut of)?,
            ("avg" | "mean", [term]) if returns.is_numeric() => {
                let term = value(term, &if *returns == Double { Double } else { term.data_type.clone() })?;
                let (operands, returns) =
                    (vec![of("sum", vec![term.clone()])?, of("count", vec![term])?], arrow(returns)?);
                kernels::call("average", returns.clone(), operands, move |arrays| {
                    arithmetic::average(&arrays[0], &arrays[1], &returns)
                })
            }
            ("min" | "max", [term]) if returns.is_floating() => {
                of(name, vec![with_one_nan(as_it_is(term)?, returns)?])?
            }
            ("min" | "max", [term]) if returns.is_atomic() => of(name, vec![as_it_is(term)?])?,
            ("bit_and" | "bit_or" | "bit_xor", [term]) => of(name, vec![as_it_is(term)?])?,
            ("bool_and" | "every", [test]) => of("bool_and", vec![value(test, &Boolean)?])?,
            ("bool_or" | "any" | "some", [test]) => of("bool_or", vec![value(test, &Boolean)?])?,
            ("std" | "stddev" | "stddev_samp" | "variance" | "var_samp" | "covar_samp", _)
                if self.session.settings.conf.flag(conf::LEGACY_STATISTICS) =>
            {
                return cannot_evaluate(format!("{name}() under {}", conf::LEGACY_STATISTICS));
            }
            ("std" | "stddev" | "stddev_samp", [term]) => of("stddev", vec![value(term, &Double)?])?,
            ("variance" | "var_samp", [term]) => of("var", vec![value(term, &Double)?])?,
            ("stddev_pop" | "var_pop", [term]) => of(name, vec![value(term, &Double)?])?,
            (
                "regr_avgx" | "regr_avgy" | "regr_intercept" | "regr_slope" | "regr_sxx" | "regr_sxy" | "regr_syy",
                [y, x],
            ) if *returns == Double => of(name, vec![value(y, &Double)?, value(x, &Double)?])?,
            ("string_agg" | "listagg", [term, separator @ ..])
                if term.data_type == DataType::String && !call.is_distinct =>
            {
                let separator = separator
                    .first()
                    .map_or(Some(""), Expr::as_literal)
                    .map_or_else(|| cannot_evaluate(expression), Ok)?;
                of("string_agg", vec![as_it_is(term)?, lit(separator)])?
            }
            ("covar_pop" | "covar_samp", [a, b]) => of(name, vec![value(a, &Double)?, value(b, &Double)?])?,
            ("median", [term]) if *returns == Double => of("percentile", vec![value(term, &Double)?, lit(0.5)])?,
            ("percentile", [term, rest @ ..]) if *returns != DataType::Unknown => {
                let rest: Vec<df::Expr> = rest.iter().map(|argument| self.expression(argument)).try_collect()?;
                of(name, [vec![value(term, &Double)?], rest].concat())?
            }
            ("collect_list" | "array_agg", [term]) if !call.is_distinct => of("collect_list", vec![as_it_is(term)?])?,
            // The set is sorted, so that the results of two runs can be compared.
            ("collect_set", [term]) if term.data_type.is_atomic() && !term.data_type.is_floating() => {
                self.library("array_sort", vec![of(name, vec![as_it_is(term)?])?], returns)?
            }
            ("first" | "first_value" | "any_value" | "last" | "last_value", [term, flag @ ..]) => {
                let ignores_nulls = call.ignores_nulls || flag.first().and_then(Expr::as_literal) == Some("true");
                if (call.has_filter && !ignores_nulls) || flag.iter().any(|flag| flag.as_literal().is_none()) {
                    return cannot_evaluate(expression);
                }
                let name = if name.starts_with("last") { "last_value" } else { "first_value" };
                return emit(AggregatePart { ignores_nulls, ..self.part(name, vec![kept(self.expression(term)?)?])? });
            }
            _ => {
                arguments.iter().try_for_each(|argument| self.expression(argument).map(drop))?;
                return cannot_evaluate(format!("this call of {name}()"));
            }
        };
        Ok(df::cast(result, arrow(returns)?))
    }

    fn sum(
        &self,
        term: df::Expr,
        of_type: &DataType,
        returns: &DataType,
        of: &mut dyn FnMut(&str, Vec<df::Expr>) -> Result<df::Expr>,
    ) -> Result<df::Expr> {
        let total = of("sum", vec![term.clone()])?;
        let on_error = OnError::of_cast(self.coercion.ansi);
        match returns {
            Decimal(precision, _) => {
                let (precision, returns) = (*precision, arrow(returns)?);
                Ok(kernels::call(format!("fitting {on_error:?}"), returns, vec![total], move |arrays| {
                    arithmetic::fitting(&arrays[0], precision, on_error)
                }))
            }
            // A sum that wrapped is far from the sum of the same terms as doubles.
            BigInt if self.coercion.ansi && *of_type == BigInt => {
                let rough = of("sum", vec![df::cast(term, Arrow::Float64)])?;
                Ok(kernels::call("unwrapped", Arrow::Int64, vec![total, rough], |arrays| {
                    arithmetic::unwrapped(&arrays[0], &arrays[1])
                }))
            }
            BigInt | Double => Ok(total),
            _ => Err(Error::Declined(format!("the embedded engine cannot add up {of_type}"))),
        }
    }
}

fn sum_input(term: &Expr, returns: &DataType) -> DataType {
    if matches!(returns, BigInt | Double) { returns.clone() } else { term.data_type.clone() }
}
