//! Binds generators, the functions such as `explode` that add rows.

use itertools::Itertools;
use unskew_model::{Column, DataType};

use super::Binder;
use super::from::Relation;
use crate::ast::LateralView;
use crate::block::Source;
use crate::error::unsupported;
use crate::plan::Operation;
use crate::{ColumnId, Expr, NodeId, Result};

/// A generator's columns, under Spark's default names. `None` if they depend on a type or a function that we do not
/// know.
fn default_columns(generator: &Expr) -> Option<Vec<Column>> {
    let name = generator.as_call()?.name.trim_end_matches("_outer");
    let position = (name == "posexplode").then(|| Column::new("pos", DataType::Int));
    let columns = match (name, &generator.arguments().first()?.data_type) {
        ("explode" | "posexplode", DataType::Array(element)) => vec![Column::new("col", (**element).clone())],
        ("explode" | "posexplode", DataType::Map(key, value)) => {
            vec![Column::new("key", (**key).clone()), Column::new("value", (**value).clone())]
        }
        ("inline", DataType::Array(element)) if let DataType::Struct(fields) = &**element => fields.clone(),
        ("json_tuple", _) => {
            (0..generator.arguments().len() - 1).map(|at| Column::new(format!("c{at}"), DataType::String)).collect()
        }
        _ => return None,
    };
    Some(position.into_iter().chain(columns).collect())
}

impl<'a> Binder<'a> {
    /// Adds a generator's columns to the plan. `aliases` is empty, or has one element for each column, where `None`
    /// keeps the column's default name.
    pub(super) fn generated_columns(&mut self, generator: &Expr, aliases: &[Option<&str>]) -> Result<Vec<ColumnId>> {
        let columns = match default_columns(generator) {
            Some(columns) if aliases.is_empty() || aliases.len() == columns.len() => columns,
            None if !aliases.is_empty() => vec![Column::new("col", DataType::Unknown); aliases.len()],
            _ => return unsupported(format!("the columns of {generator}; give them aliases")),
        };
        let mut new_column = |(at, column): (usize, Column)| {
            self.plan.new_column(aliases.get(at).copied().flatten().unwrap_or(&column.name), true, column.data_type)
        };
        Ok(columns.into_iter().enumerate().map(&mut new_column).collect())
    }

    pub(super) fn generate(&mut self, input: NodeId, generator: Expr, is_outer: bool, columns: &[ColumnId]) -> NodeId {
        let is_outer = is_outer || generator.as_call().is_some_and(|call| call.name.ends_with("_outer"));
        self.plan.add(Operation::Generate { input, generator, is_outer, columns: columns.to_vec() })
    }

    pub(super) fn lateral_view(&mut self, mut left: Relation, view: &'a LateralView) -> Result<Relation> {
        let generator = self.with_scope(&mut left.scope, |binder| binder.expression(&view.generator))?;
        let aliases = view.columns.iter().map(|column| Some(&*column.name)).collect_vec();
        let columns = self.generated_columns(&generator, &aliases)?;
        left.node = self.generate(left.node, generator, view.is_outer, &columns);
        let name = view.name.name.clone();
        let source = Source { qualifier: vec![name.clone()], label: name, span: view.generator.span, columns };
        left.scope.extend(self.add_source(source));
        Ok(left)
    }
}
