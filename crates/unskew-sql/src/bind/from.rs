//! Binds the tables of a `FROM` clause.

use itertools::Itertools;
use unskew_model::DataType;

use super::Binder;
use super::scope::Scope;
use crate::ast::{self, ExprKind, Identifier, TableKind};
use crate::block::{RelationSpan, Source};
use crate::error::unsupported;
use crate::plan::{Operation, Output};
use crate::{ColumnId, Expr, NodeId, Result, Span, Unsupported};

/// The formats that may come before a path, as in ``parquet.`/data/orders` ``.
const FILE_FORMATS: [&str; 8] = ["avro", "binaryfile", "csv", "delta", "json", "orc", "parquet", "text"];

/// A bound part of a `FROM` clause: one table, or several that are joined.
pub struct Relation {
    pub node: NodeId,
    pub scope: Scope,
    pub span: Span,
}

impl Relation {
    pub fn rows(&self) -> RelationSpan {
        RelationSpan { span: self.span, visible: self.scope.visible.clone() }
    }
}

impl<'a> Binder<'a> {
    pub(super) fn one_row(&mut self) -> NodeId {
        self.plan.add(Operation::Values { rows: vec![Vec::new()], columns: Vec::new() })
    }

    pub(super) fn table(&mut self, table: &'a ast::TableRef) -> Result<Relation> {
        let output = match &table.kind {
            TableKind::Nested(chain) if table.alias.is_none() && !table.is_sampled => {
                return Ok(Relation { span: table.span, ..self.chain(chain)? });
            }
            TableKind::Nested(chain) => self.enclosed(chain)?,
            TableKind::Named(parts) => self.named_table(parts)?,
            TableKind::Subquery(query) => self.query(query)?,
            TableKind::Values(rows) => self.values(rows)?,
            TableKind::Function(call) => self.table_function(call, table.column_aliases.len())?,
            TableKind::Unsupported { construct, inputs } => {
                inputs.as_deref().map(|chain| self.enclosed(chain)).transpose()?;
                return unsupported(construct);
            }
        };
        self.source(table, output)
    }

    /// Makes the rows of a table one of the current block's sources.
    pub(super) fn source(&mut self, table: &ast::TableRef, output: Output) -> Result<Relation> {
        let Output { mut node, columns } = self.renamed(output, &table.column_aliases)?;
        if table.is_sampled {
            node = self
                .plan
                .add(Operation::Unmodelled { inputs: vec![node], reason: Unsupported::construct("TABLESAMPLE") });
        }
        let name = if let TableKind::Named(parts) = &table.kind { &parts[..] } else { &[] };
        let is_path = matches!(name, [format, _] if FILE_FORMATS.contains(&&*format.name.to_lowercase()));
        let qualifier = match &table.alias {
            Some(alias) => vec![alias.name.clone()],
            None if is_path => Vec::new(),
            None => name.iter().map(|part| part.name.clone()).collect(),
        };
        let label = match is_path && self.dialect.masks_paths {
            true => table.alias.as_ref().map_or("files", |alias| &alias.name),
            false => name.last().or(table.alias.as_ref()).map_or("a subquery", |name| &name.name),
        };
        let label = label.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        let scope = self.add_source(Source { qualifier, label, span: table.span, columns });
        Ok(Relation { node, scope, span: table.span })
    }

    pub(super) fn add_source(&mut self, source: Source) -> Scope {
        let scope = Scope::of(&source.columns, &self.plan, &self.dialect);
        let block = self.block();
        block.source_of.extend(source.columns.iter().map(|column| (*column, block.sources.len())));
        block.sources.push(source);
        scope
    }

    /// Binds joins in parentheses whose tables cannot be named from outside, as when the parentheses have an alias.
    fn enclosed(&mut self, chain: &'a ast::JoinChain) -> Result<Output> {
        let first_node = self.plan.nodes.len();
        self.in_level(|binder| {
            let relation = binder.chain(chain)?;
            binder.mark_enclosed(first_node);
            let computed = relation.scope.visible.iter().map(|column| binder.plan.copy_of(*column)).collect_vec();
            let columns = computed.iter().map(|computed| computed.column).collect();
            Ok(Output {
                node: binder.plan.add(Operation::Project { input: relation.node, columns: computed }),
                columns,
            })
        })
    }

    fn named_table(&mut self, parts: &[Identifier]) -> Result<Output> {
        let folded = parts.iter().map(|part| self.dialect.folded(&part.name)).collect_vec();
        if let Some(cte) = self.ctes.iter().rev().find(|cte| cte.name == folded) {
            let definition = cte.output.clone()?;
            let computed = definition.columns.iter().map(|column| self.plan.copy_of(*column)).collect_vec();
            let columns = computed.iter().map(|computed| computed.column).collect();
            let node = self.plan.add(Operation::Cte { definition: definition.node, columns: computed });
            return Ok(Output { node, columns });
        }
        let name = parts.iter().map(|part| part.name.clone()).collect_vec();
        if !self.tables.contains_key(&name) {
            self.tables.insert(name.clone(), self.catalog.columns(&name)?);
        }
        let stored = self.tables[&name].iter();
        let columns =
            stored.map(|column| self.plan.new_column(&column.name, true, column.data_type.clone())).collect_vec();
        Ok(Output { node: self.plan.add(Operation::Table { name, columns: columns.clone() }), columns })
    }

    fn values(&mut self, written: &'a [ast::Expr]) -> Result<Output> {
        let mut row = |row: &'a ast::Expr| match &row.kind {
            ExprKind::Struct(_) => self.expressions(&row.operands),
            _ => self.expressions([row]),
        };
        let rows: Vec<Vec<Expr>> = written.iter().map(&mut row).try_collect()?;
        let Ok(width) = rows.iter().map(Vec::len).all_equal_value() else {
            return unsupported("VALUES with rows of different lengths");
        };
        let mut column = |at: usize| {
            let data_type = self.common_type(&rows.iter().map(|row| row[at].data_type.clone()).collect_vec());
            self.plan.new_column(&format!("col{}", at + 1), true, data_type)
        };
        let columns: Vec<ColumnId> = (0..width).map(&mut column).collect();
        Ok(Output { node: self.plan.add(Operation::Values { rows, columns: columns.clone() }), columns })
    }

    fn table_function(&mut self, call: &'a ast::Expr, aliases: usize) -> Result<Output> {
        let function = self.expression(call)?;
        if function.as_call().is_some_and(|call| call.name == "range") {
            let column = self.plan.new_column("id", true, DataType::BigInt);
            let node = self.plan.add(Operation::Range { arguments: function.operands, column });
            return Ok(Output { node, columns: vec![column] });
        }
        let (columns, input) = (self.generated_columns(&function, &vec![None; aliases])?, self.one_row());
        Ok(Output { node: self.generate(input, function, false, &columns), columns })
    }
}
