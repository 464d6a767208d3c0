//! What a second reading of an operator's input would run again.

use unskew_model::Sides;
use unskew_remedy::Lineage;
use unskew_sql::Plan;
use unskew_sql::plan::Operation;

use super::{Analysis, Operator};
use crate::{Engine, Result, or_declined};

/// By the index of each node. A CTE counts once for each time that it is read.
pub fn of_nodes(plan: &Plan) -> Vec<Lineage> {
    let mut lineages: Vec<Lineage> = Vec::new();
    for node in plan.ids() {
        let operation = &plan[node].operation;
        let own = Lineage {
            scans: matches!(operation, Operation::Table { .. }).into(),
            operators: operation.shuffles().into(),
        };
        let sum = |all: Lineage, child: Lineage| Lineage {
            scans: all.scans.saturating_add(child.scans),
            operators: all.operators.saturating_add(child.operators),
        };
        lineages.push(plan[node].children().into_iter().map(|child| lineages[child.index()]).fold(own, sum));
    }
    lineages
}

impl Analysis {
    /// A session is asked what its views and frames hide, but only for a join that may need a cure.
    pub(super) fn lineage(&self, operator: &Operator, seen: &[Lineage], engine: &dyn Engine) -> Result<Sides<Lineage>> {
        let matters = operator.shape.join.is_some() && operator.statistics.skew().is_none_or(|skew| skew.is_skewed());
        let mut lineages = [Lineage::SCAN; 2];
        for (input, lineage) in self.inputs(operator).iter().zip(&mut lineages) {
            let known = if matters { or_declined(engine.lineage(input))?.ok().flatten() } else { None };
            *lineage = known.unwrap_or(seen[input.rows.node.index()]);
        }
        Ok(lineages)
    }
}
