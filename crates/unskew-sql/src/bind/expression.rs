//! Binds expressions, and infers their types.

use itertools::Itertools;
use unskew_model::{Column, DataType};

use super::Binder;
use crate::ast::{self, ExprKind, Identifier, WindowSpec};
use crate::block::{FieldNameSite, Site, SubquerySite};
use crate::error::unsupported;
use crate::expr::SubqueryForm;
use crate::expr::{Subquery, WindowOp};
use crate::plan::Output;
use crate::{ColumnId, Expr, Op, Result, functions, quote};

/// A bound subquery, with what it reads from the queries around it.
pub struct InnerQuery {
    pub output: Output,
    /// The columns that the subquery reads from the query directly around it.
    pub outer_columns: Vec<ColumnId>,
    pub is_correlated: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn expression(&mut self, written: &'a ast::Expr) -> Result<Expr> {
        let (op, operands) = match &written.kind {
            ExprKind::Name(parts) => return self.name(parts, written.span),
            ExprKind::Literal(value, data_type) => {
                let mut literal = self.as_written(Op::Literal(value.clone()), Vec::new(), written);
                literal.data_type = data_type.clone();
                return Ok(literal);
            }
            ExprKind::Star(_) => return unsupported("a star in this place"),
            ExprKind::Call(call) => return self.call(call, written).map(|call| self.fold_schema_test(call, written)),
            ExprKind::Struct(aliases) => return self.structure(aliases, written),
            ExprKind::Subquery(form, query) => return self.subquery(*form, query, written),
            ExprKind::Apply(op) => (op.clone(), self.expressions(&written.operands)?),
            ExprKind::Lambda(parameters) => {
                let outer = self.level().parameters.len();
                let names = parameters.iter().map(|parameter| self.dialect.folded(&parameter.name)).collect_vec();
                self.level().parameters.extend(names);
                let body = self.expressions(&written.operands)?;
                self.level().parameters.truncate(outer);
                (Op::lambda(), body)
            }
        };
        Ok(self.as_written(op, operands, written))
    }

    /// Folds `lower(typeof(struct(..)))` to a literal, if the catalog decides the types. A rewrite checks a table's
    /// schema with that call, and an engine need not compute the columns to answer it.
    fn fold_schema_test(&mut self, call: Expr, written: &ast::Expr) -> Expr {
        fn argument<'e>(call: &'e Expr, name: &str) -> Option<&'e Expr> {
            call.arguments().first().filter(|_| call.as_call().is_some_and(|call| call.name == name))
        }
        match argument(&call, "lower").and_then(|inner| argument(inner, "typeof")) {
            Some(fields) if fields.op == Op::Struct && self.catalog.decides_types() => {
                let layout = fields.data_type.to_string().replace('`', "").to_lowercase();
                let mut literal = self.as_written(Op::Literal(Some(layout)), Vec::new(), written);
                literal.data_type = unskew_model::DataType::String;
                literal
            }
            _ => call,
        }
    }

    /// Binds a list of expressions, expanding each star to its columns.
    pub(super) fn expressions(&mut self, written: impl IntoIterator<Item = &'a ast::Expr>) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for expression in written {
            match &expression.kind {
                ExprKind::Star(star) => values.extend(self.star(star, expression.span)?),
                _ => values.push(self.expression(expression)?),
            }
        }
        Ok(values)
    }

    fn as_written(&mut self, op: Op, operands: Vec<Expr>, written: &ast::Expr) -> Expr {
        self.typed(Expr::from_source(op, operands, written.span, written.is_atom, self.text))
    }

    pub(super) fn typed(&mut self, mut expression: Expr) -> Expr {
        let coercion = self.dialect.coercion;
        expression.data_type = expression.inferred_type(coercion);
        if let (Op::Field(key), [parent]) = (&expression.op, &expression.operands[..])
            && !matches!(parent.data_type, DataType::Struct(_) | DataType::Array(_))
        {
            self.map_keys.insert(key.clone());
        }
        self.depends_on_mode |= expression.data_type != expression.inferred_type(coercion.with_other_mode());
        expression
    }

    fn call(&mut self, call: &'a ast::FunctionCall, written: &'a ast::Expr) -> Result<Expr> {
        let mut op = call.op.clone();
        let (mut arguments, others) = written.operands.split_at(op.arguments);
        if let ("count", false, [ast::Expr { kind: ExprKind::Star(star), .. }]) = (&*op.name, op.is_distinct, arguments)
            && star.qualifier.is_empty()
            && star.except.is_empty()
        {
            arguments = &[];
        }
        let was_in_call = self.level().is_in_call;
        let is_scalar = op.function().is_none_or(|function| function.kind == functions::Kind::Scalar);
        self.level().is_in_call |= !is_scalar || call.over.is_some();
        let mut operands = self.expressions(arguments)?;
        op.arguments = operands.len();
        operands.extend(self.expressions(others)?);
        if op.name == "arrays_zip" {
            self.block().fields.extend(operands.iter().map(|operand| FieldNameSite { span: operand.span, name: None }));
        }
        let span = if call.over.is_some() { call.span } else { written.span };
        let mut value = self.typed(Expr::from_source(Op::Call(op), operands, span, true, self.text));
        if let Some(over) = &call.over {
            let spec = self.window_spec(over)?;
            value = self.over(value, spec)?.at(written.span);
        }
        self.level().is_in_call = was_in_call;
        Ok(value)
    }

    fn window_spec(&mut self, mut over: &'a ast::OverClause) -> Result<&'a WindowSpec> {
        let (windows, dialect) = (self.level().windows.clone(), self.dialect);
        // A window's name may stand for another name, so the loop is bounded in case the names form a cycle.
        for _ in 0..=windows.len() {
            match over {
                ast::OverClause::Spec(spec) => return Ok(spec),
                ast::OverClause::Named(name) => {
                    match windows.iter().find(|(defined, _)| dialect.same_name(&defined.name, &name.name)) {
                        Some((_, definition)) => over = definition,
                        None => break,
                    }
                }
            }
        }
        unsupported("a window that its own SELECT does not define")
    }

    fn over(&mut self, call: Expr, spec: &'a WindowSpec) -> Result<Expr> {
        let mut operands = vec![call];
        for key in spec.partition_by.iter().chain(spec.order_by.iter().map(|key| &key.value)) {
            operands.push(self.expression(key)?);
        }
        let directions = spec.order_by.iter().map(|key| key.direction).collect();
        let over = WindowOp { partition_keys: spec.partition_by.len(), directions, frame: spec.frame.clone() };
        let pieces = vec![" ".to_owned(); operands.len() + 1];
        Ok(self.typed(Expr::from_pieces(Op::Window(Box::new(over)), pieces, operands, DataType::Unknown)))
    }

    /// Binds a struct. It prints as `named_struct`, so that its fields keep their names when its columns are renamed.
    fn structure(&mut self, aliases: &[Option<Identifier>], written: &'a ast::Expr) -> Result<Expr> {
        let (mut fields, mut operands) = (Vec::new(), Vec::new());
        for (operand, alias) in written.operands.iter().zip(aliases) {
            for value in self.expressions([operand])? {
                if value.as_column().is_some_and(|column| !self.plan[column].has_exact_name) {
                    return unsupported("a struct of a column without a name");
                }
                let name = match (alias, &value.op, &value.operands[..]) {
                    (Some(alias), ..) => alias.name.clone(),
                    // A lambda's parameter, or a function without parentheses, is named as a column would be.
                    _ if let ExprKind::Name(parts) = &operand.kind => parts[parts.len() - 1].name.clone(),
                    (_, Op::Field(name), _) => name.clone(),
                    (_, Op::Subscript, [_, key]) if key.data_type == DataType::String => {
                        return unsupported("a struct of a subscript without an alias");
                    }
                    _ => value.column_name().unwrap_or(format!("col{}", fields.len() + 1)),
                };
                if alias.is_none() && !matches!(operand.kind, ExprKind::Star(_)) {
                    self.block().fields.push(FieldNameSite { span: value.span, name: Some(name.clone()) });
                }
                fields.push(Column::new(name, value.data_type.clone()));
                operands.push(value);
            }
        }
        let mut pieces = fields.iter().map(|field| format!(", {}, ", quote::string(&field.name))).collect_vec();
        pieces.push(")".into());
        pieces[0] = format!("named_struct({}", pieces[0].trim_start_matches([',', ' ']));
        Ok(Expr::from_pieces(Op::Struct, pieces, operands, DataType::Struct(fields)).at(written.span))
    }

    fn subquery(&mut self, form: SubqueryForm, query: &'a ast::Query, written: &'a ast::Expr) -> Result<Expr> {
        let sought = self.expressions(&written.operands)?;
        let first_block = self.blocks.len();
        let InnerQuery { output, outer_columns, is_correlated } = self.inner_query(query)?;
        if is_correlated || form == (SubqueryForm::In { negated: false }) {
            let site = SubquerySite { block: self.level().block, inner: first_block..self.blocks.len() };
            self.sites.insert(output.node, Site::Subquery(site));
        }
        let (data_type, columns) = match (form, &output.columns[..]) {
            (SubqueryForm::Exists, _) => (DataType::Boolean, Vec::new()),
            (SubqueryForm::In { .. }, _) => (DataType::Boolean, output.columns),
            (SubqueryForm::Scalar, [only]) => (self.plan[*only].data_type.clone(), output.columns),
            (SubqueryForm::Scalar, _) => return unsupported("a subquery of several columns as one value"),
        };
        let op = Op::Subquery(Box::new(Subquery { form, root: output.node, columns, is_correlated, span: query.span }));
        let mut value = self.as_written(op, sought, written);
        value.operands.extend(outer_columns.into_iter().map(|column| self.plan.read(column)));
        value.data_type = data_type;
        Ok(value)
    }

    /// Binds a subquery that may read the columns of the current query.
    pub(super) fn inner_query(&mut self, query: &'a ast::Query) -> Result<InnerQuery> {
        let reads = |binder: &Self| binder.levels.iter().map(|level| level.read_from_inside.len()).sum::<usize>();
        let (first_block, all_reads_before, level_reads_before) =
            (self.blocks.len(), reads(self), self.level().read_from_inside.len());
        let output = self.query(query);
        // If binding failed, the rest of the subquery may read outer columns, so it counts as correlated.
        let is_correlated = reads(self) > all_reads_before || output.is_err();
        self.blocks[first_block..].iter_mut().for_each(|block| block.is_correlated |= is_correlated);
        let outer_columns = self.level().read_from_inside[level_reads_before..].iter().copied().unique().collect();
        Ok(InnerQuery { output: output?, outer_columns, is_correlated })
    }
}
