//! Builds the cure of a repartition: the steps that replace the shuffle ahead of a write.

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::Decline;
use unskew_remedy::operator::{Operator as Description, Write};
use unskew_sql::Expr;
use unskew_sql::block::Site;

use super::{Cure, CureInput, Curing, Form, Pipeline};
use crate::{Backend, Result};

impl Curing<'_> {
    pub(super) fn write(&mut self) -> Result<Cure> {
        let (node, key) = (self.operator.node, &self.operator.keys[0]);
        let Site::Repartition(site) = &self.analysis.bound.sites[&node] else { unreachable!("it is a repartition") };
        let columns = &site.output.columns;
        let is_output = |part: &Expr| part.as_column().is_some_and(|column| columns.contains(&column));
        let position = match () {
            _ if site.is_ordered => Some("under ORDER BY or LIMIT, which place the rows anew"),
            _ if site.sorts_by_inputs => Some("sorted by more than the query's own columns"),
            _ if !key.iter().all(is_output) => Some("by something that is not one of the query's columns"),
            _ => None,
        };
        position.map_or(Ok(()), |position| Err(Decline::Position(position)))?;

        let label = self.operator.shape.label(Side::Left);
        self.name_columns(columns, &label);
        let name = self.naming.taken.fresh("result_rows");
        let rows =
            CureInput { name, node: site.output.node, columns: columns.clone(), handover: None, star_test: None };
        let mut pipeline = Pipeline::new(&rows.name, columns.clone());
        let rewrite = self.recipe(&Description::Write(Write {
            input: self.relation(Side::Left, rows.node, &rows.name, columns)?,
            by: key.iter().map(|part| self.naming.flattened(part)).collect_vec(),
            may_hint: self.backend != Backend::Frames { may_hint: false },
        }))?;
        pipeline.apply(&rewrite);
        Ok(Cure { node, rewrite, form: Form::Write(rows, pipeline), readings: vec![1] })
    }
}
