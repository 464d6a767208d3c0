//! Writes the cure of a repartition into the text, in place of the shuffle at the end of a query.

use itertools::Itertools;
use unskew_remedy::Result;
use unskew_remedy::recipe::Spread;
use unskew_sql::block::{AskedBy, Site};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr};

use super::{Editor, steps};
use crate::Analysis;
use crate::cure::{Cure, Form};
use crate::spelling::unqualified_name;
use crate::text_edits::new_line;

fn keys<'a>(analysis: &'a Analysis, cure: &Cure) -> &'a [Expr] {
    if let Operation::Repartition { keys, .. } = &analysis.bound.plan[cure.node].operation { keys } else { &[] }
}

/// The text of a `REBALANCE` hint, if that hint is the whole cure.
pub fn rebalance_hint(analysis: &Analysis, cure: &Cure) -> Option<String> {
    let [step] = &cure.rewrite.recipe.steps[..] else { return None };
    let by = keys(analysis, cure).iter().map(Into::into).collect();
    matches!(step.branches[0].spread, Some(Spread::Rebalance { .. })).then(|| Spread::Rebalance { by }.to_string())
}

impl Editor<'_> {
    pub(super) fn write(&mut self, cure: &Cure) -> Result<()> {
        let bound = &self.analysis.bound;
        let (Form::Write(rows, pipeline), Site::Repartition(site)) = (&cure.form, &bound.sites[&cure.node]) else {
            return Ok(());
        };
        match site.asked_by {
            AskedBy::Hint { .. } if rebalance_hint(self.analysis, cure).is_some() => return Ok(()),
            AskedBy::Hint { .. } | AskedBy::Write => {}
            AskedBy::DistributeBy(clause) => self.edits.replace(clause, ""),
            AskedBy::ClusterBy(clause) => {
                let names: Vec<String> = keys(self.analysis, cure)
                    .iter()
                    .flat_map(Expr::columns)
                    .map(|key| unqualified_name(bound, key))
                    .try_collect()?;
                self.edits.replace(clause, format!("SORT BY {}", names.join(", ")));
            }
        }
        let item = |column: &ColumnId| match unqualified_name(bound, *column) {
            Err(_) if site.is_positional => Ok(self.naming.flat(*column).to_owned()),
            name => name.map(|name| format!("{} AS {name}", self.naming.flat(*column))),
        };
        let items: Vec<String> = rows.columns.iter().map(item).try_collect()?;
        let columns = rows.columns.iter().map(|column| self.naming.flat(*column)).join(", ");
        let (line, remark) = (new_line(&self.analysis.statement.text, site.body.start), self.remark(pipeline));
        let opening = format!("SELECT {} FROM ( {remark}{line}  WITH {}({columns}) AS (", items.join(", "), rows.name);
        let alias = self.taken.fresh("balanced");
        self.edits.open(site.body.start, opening);
        self.edits.close(
            site.body.end,
            format!("){}{line}  SELECT * FROM {}{line}) AS {alias}", steps(pipeline, &line), pipeline.result),
        );
        Ok(())
    }
}
