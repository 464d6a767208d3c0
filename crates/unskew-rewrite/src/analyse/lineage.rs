//! What a second reading of an operator's input would run again.

use unskew_model::{OperatorKind, Sides};
use unskew_remedy::Lineage;
use unskew_sql::Plan;
use unskew_sql::plan::Operation;

use super::{Analysis, Operator};
use crate::{Engine, Result, or_declined};

/// The lineage of every node, by the node's index. A CTE counts once for each time that it is read.
pub fn of_nodes(plan: &Plan) -> Vec<Lineage> {
    let mut lineages: Vec<Lineage> = Vec::new();
    for node in plan.ids() {
        let operation = &plan[node].operation;
        let node_lineage = Lineage {
            scans: matches!(operation, Operation::Table { .. }).into(),
            operators: operation.shuffles().into(),
            ..Lineage::SCAN
        };
        let sum = |all: Lineage, child: Lineage| Lineage {
            scans: all.scans.saturating_add(child.scans),
            operators: all.operators.saturating_add(child.operators),
            ..all
        };
        lineages.push(plan[node].children().into_iter().map(|child| lineages[child.index()]).fold(node_lineage, sum));
    }
    lineages
}

impl Analysis {
    pub(super) fn seen_lineage(&self, operator: &Operator, of_nodes: &[Lineage]) -> Sides<Lineage> {
        let inputs = self.inputs(operator);
        [0, 1].map(|side| inputs.get(side).map_or(Lineage::SCAN, |input| of_nodes[input.rows.node.index()]))
    }

    /// The lineage of an operator's inputs, with what their views and DataFrames hide. The engine is asked about that
    /// only for an operator that may need a cure.
    pub(super) fn lineage(&self, operator: &Operator, engine: &dyn Engine) -> Result<Sides<Lineage>> {
        let mut lineages = operator.shape.lineage;
        let (is_join, is_window) = (operator.shape.join.is_some(), operator.shape.kind == OperatorKind::Window);
        let may_hash = is_join || is_window || operator.shape.harmless.is_none();
        if may_hash && operator.statistics.skew().is_none_or(|skew| skew.is_skewed()) {
            for (input, lineage) in self.inputs(operator).iter().zip(&mut lineages) {
                let whole = or_declined(engine.lineage(input, *lineage))?.unwrap_or(*lineage);
                // An operator other than a join reads its input once, so the input's cost does not matter.
                *lineage = if is_join { whole } else { Lineage { parses_text: whole.parses_text, ..*lineage } };
            }
        }
        Ok(lineages)
    }
}
