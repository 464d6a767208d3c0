//! Nodes that make several rows of one: generators such as `explode`, and the copies of a `ROLLUP`.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::Names;

use super::doubt::unmarked;
use super::expression::{Value, is_literal, translate, translate_alike};
use super::{Column, Rows, Traced, Tracer, named, project, public_name};
use crate::plan::PlanNode;
use crate::text::{attribute, enclosed, is_cut, items, list, split};

impl Tracer<'_> {
    pub(super) fn expand(&mut self, node: PlanNode) -> Traced<Rows> {
        let rows = self.input_rows(node)?;
        let expanded = match split(node.arguments(), ", ")[..] {
            [copies, outputs] if copies.starts_with('[') => self.copies(&rows, copies, outputs),
            [generator, kept, is_outer, outputs] => self.generate(&rows, generator, kept, is_outer == "true", outputs),
            // Spark leaves out a list that is empty.
            [generator, is_outer, outputs] => self.generate(&rows, generator, "[]", is_outer == "true", outputs),
            _ => Err(named(node)),
        };
        expanded.or_else(|stop| self.passing_over(node, rows, stop, true))
    }

    fn generate(&mut self, rows: &Rows, generator: &str, kept: &str, is_outer: bool, outputs: &str) -> Traced<Rows> {
        let (name, arguments) = generator.split('(').next().zip(enclosed(generator, '(')).ok_or("a generator")?;
        let outputs = items(outputs).into_iter().map(attribute).collect::<Option<Vec<_>>>();
        let outputs = outputs.ok_or("a generator whose columns the log cuts short")?;
        let (arguments, mut types) = match name {
            "explode" | "posexplode" | "inline" => {
                let collection = translate(arguments, &rows.columns)?;
                let types = match collection.data_type.clone() {
                    Some(DataType::Array(element)) if name != "inline" => vec![*element],
                    Some(DataType::Array(ref element)) if let DataType::Struct(fields) = &**element => {
                        fields.iter().map(|field| field.data_type.clone()).collect()
                    }
                    Some(DataType::Map(key, value)) => vec![*key, *value],
                    _ => Vec::new(),
                };
                (collection.sql, types)
            }
            "json_tuple" => {
                let values = translate_alike(&split(arguments, ", "), &rows.columns, Some(&DataType::String))?;
                (values.iter().map(|value| &value.sql).join(", "), vec![DataType::String; values.len() - 1])
            }
            _ => return Err(format!("the generator {name}()")),
        };
        types.splice(0..0, (name == "posexplode").then_some(DataType::Int));
        let (alias, mut taken) = (self.aliases.fresh("exploded"), Names::default());
        let names = outputs.iter().map(|(own, _)| taken.fresh(&public_name(own, "element"))).collect_vec();
        let mut rows = if items(kept).iter().any(|item| is_cut(item)) {
            rows.clone()
        } else {
            project(rows.clone(), &items(kept))
        };
        let outer = if is_outer { "OUTER " } else { "" };
        rows.reading.from += &format!("\nLATERAL VIEW {outer}{name}({arguments}) {alias} AS {}", names.join(", "));
        for (at, ((own, id), name)) in outputs.into_iter().zip(names).enumerate() {
            let value = Ok(Value::new(format!("{alias}.{name}"), types.get(at).cloned()));
            rows.columns.push(Column { id, name: own.into(), value });
        }
        Ok(rows)
    }

    /// Each row once for each list of expressions. A union would read the table as often.
    fn copies(&mut self, rows: &Rows, copies: &str, outputs: &str) -> Traced<Rows> {
        let cut_short = "grouping sets that the log cuts short";
        let outputs = items(outputs).into_iter().map(attribute).collect::<Option<Vec<_>>>().ok_or(cut_short)?;
        let values_of = |copy| {
            // Older releases print a list as `List(..)`.
            let inside = enclosed(copy, if str::starts_with(copy, '[') { '[' } else { '(' })?;
            Some(split(inside, ", ")).filter(|values| values.len() == outputs.len())
        };
        let copies = list(copies).into_iter().map(values_of).collect::<Option<Vec<_>>>().ok_or(cut_short)?;
        let alias = self.aliases.fresh("grouping_sets");
        let value = |at: usize| {
            let texts = copies.iter().map(|copy| copy[at]).collect_vec();
            let mut values = translate_alike(&texts, &rows.columns, None)?;
            // These literals are Spark's own.
            let own = values.iter_mut().zip(&texts).filter(|(_, text)| is_literal(text));
            own.for_each(|(value, _)| value.sql = unmarked(&value.sql));
            if texts.iter().all_equal() {
                return values.pop().ok_or_else(|| cut_short.to_owned());
            }
            let arm = |(number, value): (usize, &Value)| format!("WHEN {number} THEN {}", value.sql);
            let sql = format!("CASE {alias}.number {} END", values.iter().enumerate().map(arm).join(" "));
            Ok(Value::new(sql, values[0].data_type.clone()))
        };
        let column =
            |(at, (name, id)): (usize, &(&str, u64))| Column { id: *id, name: (*name).into(), value: value(at) };
        let columns = outputs.iter().enumerate().map(column).collect();
        let mut reading = rows.reading.clone();
        reading.from += &format!("\nLATERAL VIEW explode(array({})) {alias} AS number", (0..copies.len()).join(", "));
        Ok(Rows { reading, columns })
    }
}
