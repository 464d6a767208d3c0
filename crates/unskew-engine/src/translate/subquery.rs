//! Subqueries in expressions, which DataFusion turns into joins.

use std::sync::Arc;

use datafusion::logical_expr::{self as df, LogicalPlan};
use itertools::Itertools;
use unskew_data::Result;
use unskew_model::DataType;
use unskew_sql::expr::{Subquery, SubqueryForm};
use unskew_sql::{Expr, Op};

use super::Translator;
use super::expression::{connected, normalised};
use crate::errors::lacks;

impl Translator<'_> {
    /// A whole condition, for which NULL is as good as false.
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
            SubqueryForm::Exists => Ok(df::exists(self.rows_of(subquery, expression, None)?)),
            SubqueryForm::Scalar => {
                Ok(df::scalar_subquery(self.rows_of(subquery, expression, Some(&expression.data_type))?))
            }
            // Elsewhere DataFusion gives false where Spark gives NULL.
            SubqueryForm::In { negated: false } if is_condition => {
                self.sought(subquery, expression).map(|(value, rows)| df::in_subquery(value, rows))
            }
            SubqueryForm::In { .. } => lacks("IN with a subquery in this place"),
        }
    }

    /// True if the subquery has no rows, or if neither side has a NULL and nothing matches.
    fn not_in(&self, subquery: &Subquery, expression: &Expr) -> Result<df::Expr> {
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

    /// The value to look for and the rows to look in, in one type.
    fn sought(&self, subquery: &Subquery, expression: &Expr) -> Result<(df::Expr, Arc<LogicalPlan>)> {
        let (value, [column]) = (&expression.operands[0], &subquery.columns[..]) else {
            return lacks("IN with several columns");
        };
        let Some(common) =
            self.coercion.wider(&value.data_type, &self.plan[*column].data_type).filter(DataType::is_atomic)
        else {
            return lacks("IN over these types");
        };
        Ok((normalised(self.converted(value, &common)?, &common)?, self.rows_of(subquery, expression, Some(&common))?))
    }

    fn rows_of(
        &self,
        subquery: &Subquery,
        expression: &Expr,
        data_type: Option<&DataType>,
    ) -> Result<Arc<LogicalPlan>> {
        let is_in = matches!(subquery.form, SubqueryForm::In { .. });
        let outer = expression.operands[usize::from(is_in)..].iter().filter_map(Expr::as_column);
        let inner = Translator { outer: outer.collect(), ..self.clone() };
        let rows = inner.node(subquery.root)?;
        let Some(data_type) = data_type else { return Ok(Arc::new(rows.build()?)) };
        let value = inner.converted(&self.plan.read(subquery.columns[0]), data_type)?;
        let value = if is_in { normalised(value, data_type)? } else { value };
        Ok(Arc::new(rows.project([value.alias(format!("_n{}_value", subquery.root.index()))])?.build()?))
    }
}
