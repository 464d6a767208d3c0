//! Translates subqueries in expressions, which DataFusion then turns into joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{self as df, LogicalPlan};
use itertools::Itertools;
use unskew_data::Result;
use unskew_model::DataType;
use unskew_sql::expr::{Subquery, SubqueryForm};
use unskew_sql::{ColumnId, Expr, Op};

use super::Translator;
use super::expression::{connected, normalised};
use crate::errors::cannot_evaluate;
use crate::kernels;

impl Translator<'_> {
    /// Translates the whole condition of a filter or a join, where NULL has the same effect as false.
    pub(super) fn whole_condition(&self, condition: &Expr) -> Result<df::Expr> {
        match (&condition.op, &condition.operands[..]) {
            (Op::Subquery(subquery), _) if subquery.form == (SubqueryForm::In { negated: true }) => {
                self.not_in(subquery, condition)
            }
            (Op::Not, [inner @ Expr { op: Op::Subquery(subquery), .. }])
                if subquery.form == (SubqueryForm::In { negated: false }) =>
            {
                self.not_in(subquery, inner)
            }
            (Op::Subquery(subquery), _) => self.subquery(subquery, condition, true),
            (Op::And | Op::Or, terms) if condition.subqueries().next().is_some() => Ok(connected(
                terms.iter().map(|term| self.whole_condition(term)).try_collect()?,
                condition.op == Op::And,
            )),
            _ => self.converted(condition, &DataType::Boolean),
        }
    }

    pub(super) fn subquery(&self, subquery: &Subquery, expression: &Expr, is_condition: bool) -> Result<df::Expr> {
        match subquery.form {
            SubqueryForm::Exists => Ok(df::exists(self.rows_of(subquery, expression, &[])?)),
            SubqueryForm::Scalar => Ok(df::scalar_subquery(self.rows_of(
                subquery,
                expression,
                std::slice::from_ref(&expression.data_type),
            )?)),
            // `IN` is translated only in a condition, because elsewhere DataFusion gives false where Spark gives NULL.
            SubqueryForm::In { negated: false } if is_condition => {
                self.sought(subquery, expression).map(|(value, rows)| df::in_subquery(value, rows))
            }
            SubqueryForm::In { .. } => cannot_evaluate("IN with a subquery in this place"),
        }
    }

    /// Translates `NOT IN`, which is true if the subquery has no rows, or if neither side has a NULL and nothing
    /// matches.
    fn not_in(&self, subquery: &Subquery, expression: &Expr) -> Result<df::Expr> {
        if subquery.columns.len() > 1 {
            return cannot_evaluate("NOT IN with several columns");
        }
        let (value, rows) = self.sought(subquery, expression)?;
        let column = df::Expr::Column(rows.schema().columns().remove(0));
        let where_ = |condition: df::Expr| {
            df::LogicalPlanBuilder::from((*rows).clone()).filter(condition)?.build().map(Arc::new)
        };
        let (nulls, values) = (where_(column.clone().is_null())?, where_(column.is_not_null())?);
        let is_absent =
            value.clone().is_not_null().and(df::not_exists(nulls)).and(!df::in_subquery(value, values).is_true());
        Ok(df::not_exists(rows).or(is_absent))
    }

    /// Returns the value that an `IN` looks for and the subquery's rows to look in, cast to a common type.
    fn sought(&self, subquery: &Subquery, expression: &Expr) -> Result<(df::Expr, Arc<LogicalPlan>)> {
        let value = &expression.operands[0];
        let values = if subquery.columns.len() > 1 { &value.operands[..] } else { std::slice::from_ref(value) };
        let common = |(value, column): (&Expr, &ColumnId)| {
            self.coercion.wider(&value.data_type, &self.plan[*column].data_type).filter(DataType::is_atomic)
        };
        let types = values.iter().zip(&subquery.columns).map(common).collect::<Option<Vec<_>>>();
        let is_listed =
            subquery.columns.len() == 1 || (value.op == Op::Struct && values.len() == subquery.columns.len());
        let Some(types) = types.filter(|_| is_listed) else { return cannot_evaluate("IN over these types") };
        Ok((self.as_one_key(values, &types)?, self.rows_of(subquery, expression, &types)?))
    }

    fn as_one_key(&self, values: &[Expr], types: &[DataType]) -> Result<df::Expr> {
        let key = |(value, to): (&Expr, &DataType)| normalised(self.converted(value, to)?, to);
        let mut keys: Vec<df::Expr> = values.iter().zip(types).map(key).try_collect()?;
        Ok(if keys.len() == 1 {
            keys.remove(0)
        } else {
            kernels::call("together", Arrow::Binary, keys, kernels::together)
        })
    }

    /// Returns a subquery's plan. Unless `types` is empty, the plan's columns are cast to those types and combined into
    /// one.
    fn rows_of(&self, subquery: &Subquery, expression: &Expr, types: &[DataType]) -> Result<Arc<LogicalPlan>> {
        let is_in = matches!(subquery.form, SubqueryForm::In { .. });
        let outer = expression.operands[usize::from(is_in)..].iter().filter_map(Expr::as_column);
        let inner = Translator { outer: outer.collect(), ..self.clone() };
        let rows = inner.node(subquery.root)?;
        let values = subquery.columns.iter().map(|column| self.plan.read(*column)).collect_vec();
        let value = match types {
            [] => return Ok(Arc::new(rows.build()?)),
            _ if is_in => inner.as_one_key(&values, types)?,
            _ => inner.converted(&values[0], &types[0])?,
        };
        Ok(Arc::new(rows.project([value.alias(format!("_n{}_value", subquery.root.index()))])?.build()?))
    }
}
