//! Traces the nodes that make several rows from one: generators such as `explode`, and the `Expand` of a `ROLLUP`.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::Names;

use super::doubt::unmarked;
use super::expression::{is_literal, translate, translate_alike};
use super::sql_value::SqlValue;
use super::{Traced, TracedColumn, TracedRows, Tracer, node_label, project, readable_column_name};
use crate::plan::PlanNode;
use crate::plan_text::{attribute, enclosed, is_truncation_marker, items, list, split};

impl Tracer<'_> {
    pub(super) fn expand(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let rows = self.input_rows(node)?;
        let expanded = match split(node.arguments(), ", ")[..] {
            [copies, outputs] if copies.starts_with('[') => self.copies(&rows, copies, outputs),
            [generator, kept, is_outer, outputs] => self.generate(&rows, generator, kept, is_outer == "true", outputs),
            // Spark leaves out the list of kept columns when it is empty.
            [generator, is_outer, outputs] => self.generate(&rows, generator, "[]", is_outer == "true", outputs),
            _ => Err(node_label(node)),
        };
        expanded.or_else(|obstacle| self.skip_node(node, rows, obstacle, true))
    }

    fn generate(
        &mut self,
        rows: &TracedRows,
        generator: &str,
        kept: &str,
        is_outer: bool,
        outputs: &str,
    ) -> Traced<TracedRows> {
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
        let names = outputs
            .iter()
            .map(|(logged_name, _)| taken.fresh(&readable_column_name(logged_name, "element")))
            .collect_vec();
        let mut rows = if items(kept).iter().any(|item| is_truncation_marker(item)) {
            rows.clone()
        } else {
            project(rows.clone(), &items(kept))
        };
        let outer = if is_outer { "OUTER " } else { "" };
        rows.source.from += &format!("\nLATERAL VIEW {outer}{name}({arguments}) {alias} AS {}", names.join(", "));
        for (at, ((logged_name, id), name)) in outputs.into_iter().zip(names).enumerate() {
            let value = Ok(SqlValue::new(format!("{alias}.{name}"), types.get(at).cloned()));
            rows.columns.push(TracedColumn { id, name: logged_name.into(), value });
        }
        Ok(rows)
    }

    /// Traces an `Expand`, which copies each row once for each list of expressions. The SQL uses a lateral view, as a
    /// union would read the table once for each list.
    fn copies(&mut self, rows: &TracedRows, copies: &str, outputs: &str) -> Traced<TracedRows> {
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
            // Spark generated the literals of an `Expand`, so they raise no doubt about the user's code.
            let literals = values.iter_mut().zip(&texts).filter(|(_, text)| is_literal(text));
            literals.for_each(|(value, _)| value.sql = unmarked(&value.sql));
            if texts.iter().all_equal() {
                return values.pop().ok_or_else(|| cut_short.to_owned());
            }
            let arm = |(number, value): (usize, &SqlValue)| format!("WHEN {number} THEN {}", value.sql);
            let sql = format!("CASE {alias}.number {} END", values.iter().enumerate().map(arm).join(" "));
            Ok(SqlValue::new(sql, values[0].data_type.clone()))
        };
        let column =
            |(at, (name, id)): (usize, &(&str, u64))| TracedColumn { id: *id, name: (*name).into(), value: value(at) };
        let columns = outputs.iter().enumerate().map(column).collect();
        let mut source = rows.source.clone();
        source.from += &format!("\nLATERAL VIEW explode(array({})) {alias} AS number", (0..copies.len()).join(", "));
        Ok(TracedRows { source, columns })
    }
}
