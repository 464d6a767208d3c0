//! Translates `DISTINCT`, `UNION`, `INTERSECT` and `EXCEPT`.

use datafusion::arrow::datatypes::DataType as Arrow;
use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{self as df, LogicalPlanBuilder as Builder, ident, lit};
use itertools::Itertools;
use unskew_data::{Error, Result};
use unskew_sql::SetOperator;
use unskew_sql::demand::Columns;
use unskew_sql::plan::{Output, Set};
use unskew_sql::{ColumnId, NodeId};

use super::{Translator, adding, project, read};
use crate::kernels::{self, nested};

impl Translator<'_> {
    pub(super) fn distinct(&self, rows: Builder, columns: &[ColumnId]) -> Result<Builder> {
        Ok(self.keyed(rows, columns, Vec::new())?.distinct()?)
    }

    /// Projects rows to `columns`, normalised as Spark does for grouping, followed by the expressions in `more`.
    fn keyed(&self, rows: Builder, columns: &[ColumnId], more: Vec<df::Expr>) -> Result<Builder> {
        let key = |column: &ColumnId| Ok::<_, Error>(self.key(&self.plan.read(*column))?.alias(column.unique_name()));
        Ok(rows.project(columns.iter().map(key).chain(more.into_iter().map(Ok)).collect::<Result<Vec<_>>>()?)?)
    }

    pub(super) fn set(&self, id: NodeId, set: &Set, wanted: &Columns) -> Result<Builder> {
        let weight = format!("_n{}_weight", id.index());
        let operand = |(at, input): (usize, &Output)| {
            let item = |(from, to): (&ColumnId, &ColumnId)| {
                Ok::<_, Error>(
                    self.converted(&self.plan.read(*from), &self.plan[*to].data_type)?.alias(to.unique_name()),
                )
            };
            let mut items: Vec<df::Expr> =
                input.columns.iter().zip(&set.columns).filter(|(_, to)| wanted.contains(to)).map(item).try_collect()?;
            items.extend((set.operator != SetOperator::Union).then(|| lit(i64::from(at == 0)).alias(&weight)));
            project(self.node(input.node)?, items, id)
        };
        let operands: Vec<Builder> = set.inputs.iter().enumerate().map(operand).try_collect()?;
        let plans: Vec<_> =
            operands.into_iter().map(|operand| operand.build().map(std::sync::Arc::new)).try_collect()?;
        let all = Builder::from(df::LogicalPlan::Union(df::Union::try_new_with_loose_types(plans)?));
        match set.operator {
            SetOperator::Union if set.keeps_duplicates => Ok(all),
            SetOperator::Union => self.distinct(all, &set.columns),
            _ => self.by_counts(self.keyed(all, &set.columns, vec![ident(&weight)])?, set, &weight),
        }
    }

    /// Translates `INTERSECT` or `EXCEPT`: counts each distinct row on both sides, and returns it as often as the
    /// operator says. The column `weight` is 1 for rows of the left side, and 0 for the others.
    fn by_counts(&self, rows: Builder, set: &Set, weight: &str) -> Result<Builder> {
        let [left, right, copies] = ["left", "right", "copies"].map(|role| format!("{weight}_{role}"));
        let counts = [sum(ident(weight)).alias(&left), sum(lit(1_i64) - ident(weight)).alias(&right)];
        let counted = rows.aggregate(set.columns.iter().map(|column| read(*column)), counts)?;
        let (left, right, zero) = (ident(left), ident(right), lit(0_i64));
        let times = match (set.operator, set.keeps_duplicates) {
            (SetOperator::Intersect, false) => return Ok(counted.filter(left.gt(zero.clone()).and(right.gt(zero)))?),
            (_, false) => return Ok(counted.filter(right.eq(zero))?),
            (SetOperator::Intersect, true) => df::when(left.clone().lt(right.clone()), left).otherwise(right)?,
            (_, true) => left - right,
        };
        let numbers =
            kernels::call("sequence", nested::list_of(Arrow::Int64), vec![lit(1_i64), times.clone()], |arrays| {
                nested::sequence(&arrays[0], &arrays[1])
            });
        let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
        Ok(adding(counted.filter(times.gt(zero))?, vec![numbers.alias(&copies)])?
            .unnest_column_with_options(Column::from_name(copies), options)?)
    }
}
