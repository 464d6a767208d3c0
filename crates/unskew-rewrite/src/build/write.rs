//! Builds the cure of a repartition: the steps that replace the shuffle ahead of a write.

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::Decline;
use unskew_remedy::operator::{Operator as Description, Write};
use unskew_sql::Expr;
use unskew_sql::block::Site;

use super::attempt::Attempt;
use super::describe::{name_columns, relation, write_recipe};
use crate::cure::{Cure, CureInput, Form, Pipeline};
use crate::naming::Naming;
use crate::{Backend, Result};

pub(super) fn cure(attempt: &Attempt, naming: &mut Naming) -> Result<Cure> {
    let (node, key) = (attempt.operator.node, &attempt.operator.keys[0]);
    let Site::Repartition(site) = &attempt.analysis.bound.sites[&node] else { unreachable!("it is a repartition") };
    let columns = &site.output.columns;
    let is_output = |part: &Expr| part.as_column().is_some_and(|column| columns.contains(&column));
    let position = match () {
        _ if site.is_ordered => Some("under ORDER BY or LIMIT, which place the rows anew"),
        _ if site.sorts_by_inputs => Some("sorted by more than the query's own columns"),
        _ if !key.iter().all(is_output) => Some("by something that is not one of the query's columns"),
        _ => None,
    };
    position.map_or(Ok(()), |position| Err(Decline::Position(position)))?;

    let label = attempt.operator.shape.label(Side::Left);
    name_columns(attempt, naming, columns, &label);
    let name = naming.taken.fresh("result_rows");
    let rows = CureInput { name, node: site.output.node, columns: columns.clone(), handover: None, star_test: None };
    let mut pipeline = Pipeline::new(&rows.name, columns.clone());
    let rewrite = write_recipe(
        attempt,
        naming,
        &Description::Write(Write {
            input: relation(attempt, naming, Side::Left, rows.node, &rows.name, columns)?,
            by: key.iter().map(|part| naming.flattened(part)).collect_vec(),
            may_hint: attempt.backend != Backend::Frames { may_hint: false },
        }),
    )?;
    pipeline.apply(&rewrite);
    Ok(Cure { node, rewrite, form: Form::Write(rows, pipeline), readings: vec![1] })
}
