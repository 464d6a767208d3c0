//! Translates Spark's functions of structs, arrays and maps.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, lit, when};
use unskew_data::Result;
use unskew_model::DataType::{self, Array as List, BigInt, Int, Map, String as Text};
use unskew_model::conf;
use unskew_sql::Expr;

use super::Translator;
use crate::kernels::sets::SetOperation;
use crate::kernels::{self, nested};
use crate::translate::expression::{arrow, null, only_if};

impl Translator<'_> {
    pub(super) fn collection(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let element = |list: &Expr| if let List(element) = &list.data_type { Some((**element).clone()) } else { None };
        let is_sortable =
            |list: &Expr| element(list).is_some_and(|element| element.is_atomic() && !element.is_floating());
        let gives_null =
            self.coercion.ansi || name == "array_size" || !self.session.settings.conf.flag(conf::SIZE_OF_NULL);
        let of_null = || if gives_null { null(&Int) } else { Ok(lit(-1)) };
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
                when(self.expression(list)?.is_null(), of_null()?).otherwise(self.library(
                    "coalesce",
                    vec![length, lit(0)],
                    &Int,
                )?)?
            }
            ("size" | "cardinality", [map], _) if matches!(map.data_type, Map(..)) => {
                let length = self.library(
                    "array_length",
                    vec![self.session.function("map_keys")?.call(vec![self.expression(map)?])],
                    &Int,
                )?;
                when(self.expression(map)?.is_null(), of_null()?).otherwise(self.library(
                    "coalesce",
                    vec![length, lit(0)],
                    &Int,
                )?)?
            }
            ("element_at" | "try_element_at", [parent, index], _) if name == "element_at" || !self.coercion.ansi => {
                match (&parent.data_type, index.as_integer().and_then(|place| i32::try_from(place).ok())) {
                    (Map(..), _) => self.subscript(parent, index, returns)?,
                    (List(_), Some(place @ 1..)) => self.subscript(parent, &Expr::integer(place - 1), returns)?,
                    _ => return Ok(None),
                }
            }
            ("map_keys" | "map_values", [map], _) => self.library(name, vec![self.expression(map)?], returns)?,
            ("array_contains", [list, value], _)
                if is_sortable(list) && element(list).as_ref() == Some(&value.data_type) =>
            {
                let operands = vec![self.expression(list)?, self.expression(value)?];
                kernels::call(name, Arrow::Boolean, operands, |arrays| nested::contains(&arrays[0], &arrays[1]))
            }
            (
                "array_distinct" | "array_compact" | "array_union" | "array_intersect" | "array_except",
                [list, ..],
                _,
            ) if is_sortable(list) => {
                let operation = SetOperation::named(name);
                kernels::call(name, arrow(returns)?, self.all_as(arguments, returns)?, move |lists| {
                    operation.apply(lists)
                })
            }
            ("array_append", [list, value], List(of)) if is_sortable(list) => {
                let appended = self.library(name, vec![self.expression(list)?, self.converted(value, of)?], returns)?;
                only_if(self.expression(list)?.is_not_null(), appended)?
            }
            ("array_repeat", [value, count], _)
                if value.data_type.is_atomic() && count.as_integer().is_some_and(|count| count >= 0) =>
            {
                self.library(name, vec![self.expression(value)?, self.converted(count, &BigInt)?], returns)?
            }
            ("array_join", [list, texts @ ..], _)
                if element(list) == Some(Text) && texts.iter().all(|text| text.as_literal().is_some()) =>
            {
                let arguments = [vec![self.expression(list)?], self.all_as(texts, &Text)?];
                self.library("array_to_string", arguments.concat(), returns)?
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
