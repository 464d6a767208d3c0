//! Binds whole queries: their CTEs, their set operations, and the write that a statement feeds.

use itertools::Itertools;
use unskew_model::DataType;

use super::resolve::Clause;
use super::{Binder, catch_unsupported};
use crate::ast::{self, Identifier, QueryBody, SetOperator, Statement};
use crate::block::{AskedBy, RepartitionSite, Site, SortSite};
use crate::error::unsupported;
use crate::plan::{Computed, Operation, Output, Set};
use crate::{Result, Unsupported};

pub struct BoundCte {
    /// The parts of the CTE's or view's name, folded. Only a view's name has several parts.
    pub name: Vec<String>,
    /// The definition's result. If the definition could not be bound, the error fails only the queries that read it.
    pub output: std::result::Result<Output, Unsupported>,
}

impl<'a> Binder<'a> {
    pub(super) fn statement(&mut self, statement: &'a Statement) -> Result<Output> {
        for view in &statement.views {
            let output = self.query(&view.query).and_then(|output| self.renamed(output, &view.columns));
            let name = view.name.iter().map(|part| self.dialect.folded(part)).collect();
            self.ctes.push(BoundCte { name, output: catch_unsupported(output)? });
        }
        // The operators of a view belong to the statement that defines it.
        self.sites.clear();
        let output = self.query(&statement.query)?;
        let clauses = &statement.query.clauses;
        let is_by_all =
            matches!(&clauses.order_by[..], [only] if only.value.span.of(self.text).eq_ignore_ascii_case("all"));
        if matches!(self.plan[output.node].operation, Operation::Sort { .. })
            && !clauses.order_by.is_empty()
            && !is_by_all
        {
            self.sites.insert(output.node, Site::Sort(SortSite { end: clauses.order_by_end, output: output.clone() }));
        }
        let Some(target) = &statement.target else { return Ok(output) };
        let mut is_repartitioned = false;
        for site in self.sites.values_mut() {
            if let Site::Repartition(site) = site {
                site.is_positional = target.is_by_position && site.output.columns == output.columns;
                is_repartitioned = true;
            }
        }
        let named = |name: &String| {
            output.columns.iter().find(|column| self.dialect.same_name(&self.plan[**column].name, name))
        };
        let keys = match output.columns.len().checked_sub(target.partitioned_by.len()) {
            Some(first) if target.is_by_position => Some(output.columns[first..].iter().collect_vec()),
            _ => target.partitioned_by.iter().map(named).collect(),
        };
        let Some(keys) = keys.filter(|keys| !keys.is_empty() && !is_repartitioned) else { return Ok(output) };
        let keys = keys.into_iter().map(|column| self.plan.read(*column)).collect();
        let node = self.plan.add(Operation::Repartition { input: output.node, keys, partitions: None });
        let site = self.repartition_site(&statement.query, output.clone(), AskedBy::Write);
        self.sites.insert(node, Site::Repartition(RepartitionSite { is_positional: target.is_by_position, ..site }));
        Ok(Output { node, ..output })
    }

    pub(super) fn query(&mut self, query: &'a ast::Query) -> Result<Output> {
        let outer_ctes = self.ctes.len();
        for cte in &query.with {
            let output = self.query(&cte.query).and_then(|output| self.renamed(output, &cte.columns));
            self.ctes
                .push(BoundCte { name: vec![self.dialect.folded(&cte.name.name)], output: catch_unsupported(output)? });
        }
        let output = match &query.body {
            QueryBody::Select(select) => self.in_level(|binder| binder.select(select, Some(query))),
            _ => self.compound(query),
        };
        self.ctes.truncate(outer_ctes);
        output
    }

    /// Binds a query whose body is not a plain `SELECT`, so that its trailing clauses see only the body's outputs.
    fn compound(&mut self, query: &'a ast::Query) -> Result<Output> {
        let first_block = self.blocks.len();
        let output = self.body(&query.body)?;
        let clauses_block = self.blocks.len();
        let result = self.in_level(|binder| {
            output.columns.iter().for_each(|column| binder.add_output(*column, None));
            (binder.level().clause, binder.level().is_open) = (Clause::OrderBy, true);
            let ordering = binder.ordering(&query.clauses, &output.columns)?;
            binder.order(query, ordering, output)
        });
        // Spark looks in the body's tables for a name that is not an output, so the body's blocks are in doubt too.
        if !self.blocks[clauses_block].is_complete {
            self.blocks[first_block..].iter_mut().for_each(|block| block.is_complete = false);
        }
        result
    }

    fn body(&mut self, body: &'a QueryBody) -> Result<Output> {
        match body {
            QueryBody::Select(select) => self.in_level(|binder| binder.select(select, None)),
            QueryBody::Nested(query) => self.query(query),
            QueryBody::Table(table) => self.in_level(|binder| {
                let relation = binder.table(table)?;
                Ok(Output { node: relation.node, columns: relation.scope.visible })
            }),
            QueryBody::Set { operator, keeps_duplicates, operands } => {
                // One operand that we cannot bind must not hide the operators of the others.
                let inputs: Vec<_> =
                    operands.iter().map(|operand| catch_unsupported(self.body(operand))).try_collect()?;
                self.set(*operator, *keeps_duplicates, inputs.into_iter().try_collect()?)
            }
        }
    }

    fn set(&mut self, operator: SetOperator, keeps_duplicates: bool, inputs: Vec<Output>) -> Result<Output> {
        if !inputs.iter().map(|input| input.columns.len()).all_equal() {
            return unsupported("a set operation whose queries have different numbers of columns");
        }
        let mut columns = Vec::new();
        for at in 0..inputs[0].columns.len() {
            let types = inputs.iter().map(|input| self.plan[input.columns[at]].data_type.clone()).collect_vec();
            let (data_type, first) = (self.common_type(&types), self.plan[inputs[0].columns[at]].clone());
            columns.push(self.plan.new_column(&first.name, first.has_exact_name, data_type));
        }
        let set = Set { operator, keeps_duplicates, inputs, columns: columns.clone() };
        Ok(Output { node: self.plan.add(Operation::Set(set)), columns })
    }

    pub(super) fn common_type(&mut self, types: &[DataType]) -> DataType {
        let common = self.dialect.coercion.widest(types);
        self.depends_on_mode |= common != self.dialect.coercion.with_other_mode().widest(types);
        common.unwrap_or(DataType::Unknown)
    }

    /// Renames the columns of `output` to `names`, as `t(a, b)` does. With no names, `output` is returned as it is.
    pub(super) fn renamed(&mut self, output: Output, names: &[Identifier]) -> Result<Output> {
        if names.is_empty() {
            return Ok(output);
        }
        if names.len() != output.columns.len() {
            return unsupported("a list of names that is not as long as the list of columns");
        }
        let mut rename = |(old, name): (&crate::ColumnId, &Identifier)| {
            let column = self.plan.new_column(&name.name, true, self.plan[*old].data_type.clone());
            Computed { column, value: self.plan.read(*old) }
        };
        let computed = output.columns.iter().zip(names).map(&mut rename).collect_vec();
        let columns = computed.iter().map(|computed| computed.column).collect();
        Ok(Output { node: self.plan.add(Operation::Project { input: output.node, columns: computed }), columns })
    }
}
