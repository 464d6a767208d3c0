//! The lines of a plan around a finding's operator, for a report to show.

use itertools::Itertools;

use crate::plan::PlanNode;
use crate::plan_text::readable;

/// The most lines that a plan's outline shows on either side of the skewed shuffle.
const CONTEXT_LINES: usize = 30;

#[derive(Debug, Clone)]
pub struct PlanLine {
    pub depth: usize,
    pub text: String,
    pub is_skewed: bool,
}

/// Returns the lines of the plan around one node, without the wrapper nodes that change no rows.
pub(crate) fn outline(marked: PlanNode) -> Vec<PlanLine> {
    let is_shown = |node: &PlanNode| node.id == marked.id || !node.kind.is_wrapper();
    let at = |id| PlanNode { id, ..marked };
    let before = (0..marked.id).rev().map(at).filter(is_shown).take(CONTEXT_LINES).collect_vec();
    let after = (marked.id..marked.plan.nodes.len()).map(at).filter(is_shown).take(CONTEXT_LINES);
    let line = |node: PlanNode| PlanLine {
        depth: node.ancestors().filter(is_shown).count(),
        text: if node.kind.is_scan() {
            format!("{} {}", node.name, node.tables().iter().join(", "))
        } else {
            readable(&node.text)
        },
        is_skewed: node.id == marked.id,
    };
    before.into_iter().rev().chain(after).map(line).collect()
}
