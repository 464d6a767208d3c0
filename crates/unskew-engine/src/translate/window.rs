//! Translates window functions and their frames.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    self as df, LogicalPlanBuilder as Builder, WindowFrame, WindowFrameBound, WindowFrameUnits, ident, lit,
};
use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_model::DataType;
use unskew_sql::demand::Columns;
use unskew_sql::expr::Interval;
use unskew_sql::frame::{Frame, FrameBound};
use unskew_sql::functions::Kind;
use unskew_sql::plan::{Window, WindowCall};
use unskew_sql::{Expr, NodeId};

use super::aggregate::AggregatePart;
use super::expression::arrow;
use super::{Translator, adding, sorted};
use crate::errors::cannot_evaluate;

impl Translator<'_> {
    pub(super) fn window(&self, id: NodeId, window: &Window, wanted: &Columns) -> Result<Builder> {
        let (rows, calls) =
            (self.node(window.input)?, window.calls.iter().filter(|call| wanted.contains(&call.column)).collect_vec());
        if calls.is_empty() {
            return Ok(rows);
        }
        // The keys are computed as columns first, because DataFusion treats a constant key as no key at all.
        let key_name = |at: usize| format!("_n{}_key{at}", id.index());
        let key = |(at, key): (usize, &Expr)| {
            // A date or timestamp key is cast to a number, so that a range frame's distances can be added to it.
            let value =
                if key.data_type.is_temporal() { df::cast(self.key(key)?, Arrow::Int64) } else { self.key(key)? };
            Ok::<_, Error>(value.alias(key_name(at)))
        };
        let keys = window.keys().enumerate().map(key);
        let rows = adding(rows, keys.try_collect()?)?;
        let partition_by = (0..window.partition_by.len()).map(|at| ident(key_name(at))).collect_vec();
        let order_by = window.order_by.iter().zip(window.partition_by.len()..);
        let order_by: Vec<df::SortExpr> = order_by.map(|(key, at)| sorted(ident(key_name(at)), key)).try_collect()?;

        let (mut parts, mut items) = (Vec::new(), Vec::new());
        let part_name = |at: usize| format!("_n{}_part{at}", id.index());
        for call in calls {
            if call.frame.as_ref().is_some_and(|bounds| {
                [bounds.first, bounds.last].iter().any(|end| matches!(end, FrameBound::Interval(_)))
            }) {
                self.require_utc(window.order_by.iter().map(|key| &key.value.data_type))?;
            }
            let window_frame = frame(call.frame.as_ref(), window)?;
            let mut over = |mut function: WindowFunction| {
                function.params.partition_by.clone_from(&partition_by);
                function.params.order_by.clone_from(&order_by);
                function.params.window_frame = window_frame.clone();
                let at = parts.iter().position(|known| *known == function).unwrap_or(parts.len());
                parts.extend((at == parts.len()).then_some(function));
                ident(part_name(at))
            };
            items.push(self.window_call(call, &mut over)?.alias(call.column.unique_name()));
        }
        let parts = parts.into_iter().enumerate().map(|(at, part)| df::Expr::from(part).alias(part_name(at)));
        adding(rows.window(parts)?, items)
    }

    fn window_call(
        &self,
        WindowCall { call: expression, frame, .. }: &WindowCall,
        over: &mut dyn FnMut(WindowFunction) -> df::Expr,
    ) -> Result<df::Expr> {
        let Some(call) = expression.as_call() else { return cannot_evaluate(expression) };
        if call.is(Kind::Aggregate) {
            // DataFusion slides a frame by subtracting the rows that leave it, which cannot undo a NaN or a rounding
            // error.
            let slides = frame.as_ref().is_some_and(|frame| frame.first != FrameBound::Unbounded);
            let adds_floats =
                expression.data_type == DataType::Double && !matches!(&*call.name, "min" | "max" | "first" | "last");
            let sums_integers = matches!(&*call.name, "avg" | "mean") && expression.operands[0].data_type.is_integer();
            return self.aggregate_call(expression, &mut |AggregatePart {
                                                             function,
                                                             arguments,
                                                             is_distinct,
                                                             ignores_nulls,
                                                         }| {
                let mut function = match function.name() {
                    name @ ("first_value" | "last_value") => WindowFunction::new(self.session.window(name)?, arguments),
                    "count" | "sum" | "min" | "max" if !(is_distinct || (slides && adds_floats && !sums_integers)) => {
                        WindowFunction::new(function, arguments)
                    }
                    "bool_and" | "bool_or" | "stddev" | "stddev_pop" | "var" | "var_pop" if !slides => {
                        WindowFunction::new(function, arguments)
                    }
                    _ => return cannot_evaluate(format!("{}() over this window", call.name)),
                };
                function.params.null_treatment = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
                Ok(over(function))
            });
        }
        let number = |argument: &Expr| {
            argument.as_integer().map_or_else(|| cannot_evaluate(expression), |number| Ok(lit(number)))
        };
        let arguments = match (&*call.name, expression.arguments()) {
            _ if !(call.is_plain() || call.ignores_nulls) => return cannot_evaluate(expression),
            ("row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist", []) => Vec::new(),
            ("ntile", [buckets]) => vec![number(buckets)?],
            ("lag" | "lead", [value]) => vec![self.expression(value)?],
            ("lag" | "lead" | "nth_value", [value, offset]) => vec![self.expression(value)?, number(offset)?],
            ("lag" | "lead", [value, offset, default]) if default.columns().next().is_none() => {
                vec![self.expression(value)?, number(offset)?, self.converted(default, &value.data_type)?]
            }
            _ => return cannot_evaluate(expression),
        };
        let mut function = WindowFunction::new(self.session.window(&call.name)?, arguments);
        function.params.null_treatment = call.ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        Ok(df::cast(over(function), arrow(&expression.data_type)?))
    }
}

fn frame(frame: Option<&Frame>, window: &Window) -> Result<WindowFrame> {
    let Some(frame) = frame else { return Ok(WindowFrame::new((!window.order_by.is_empty()).then_some(false))) };
    const DAY: i64 = 86_400_000_000;
    let in_units = |bound: FrameBound| match (bound, &window.order_by.first()?.value.data_type) {
        (FrameBound::Offset(offset), key) if key.is_integer() || *key == DataType::Date => Some(offset),
        (FrameBound::Interval(Interval::Days(days)), DataType::Date) => Some(days.into()),
        (_, key) if !key.is_temporal() || *key == DataType::Date => None,
        (FrameBound::Interval(Interval::Days(days)), _) => i64::from(days).checked_mul(DAY),
        (FrameBound::Interval(Interval::Microseconds(span)), _) => Some(span),
        _ => None,
    };
    let distance = |rows: u64| {
        if frame.counts_rows { ScalarValue::UInt64(Some(rows)) } else { ScalarValue::from(rows.to_string()) }
    };
    let bound = |bound: FrameBound, unbounded: fn(ScalarValue) -> WindowFrameBound| {
        let offset = if let (FrameBound::Offset(rows), true) = (bound, frame.counts_rows) {
            Some(rows)
        } else {
            in_units(bound)
        };
        match (bound, offset) {
            (FrameBound::Unbounded, _) => Ok(unbounded(ScalarValue::UInt64(None))),
            (FrameBound::CurrentRow, _) => Ok(WindowFrameBound::CurrentRow),
            (_, Some(offset @ ..0)) => Ok(WindowFrameBound::Preceding(distance(offset.unsigned_abs()))),
            (_, Some(offset)) => Ok(WindowFrameBound::Following(distance(offset.unsigned_abs()))),
            _ => cannot_evaluate(format!("the frame {}", frame.text)),
        }
    };
    let units =
        if frame.counts_rows || frame.is_whole_partition() { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
    Ok(WindowFrame::new_bounds(
        units,
        bound(frame.first, WindowFrameBound::Preceding)?,
        bound(frame.last, WindowFrameBound::Following)?,
    ))
}
