//! Reads the plan nodes that the plug-in puts in an operator's place when it cures the operator.

use itertools::Itertools;

use crate::plan::PlanNode;
use crate::stage::StageView;

impl PlanNode<'_> {
    /// Whether the plug-in added this exchange.
    pub fn is_added_by_cure(self) -> bool {
        let above = self.ancestors().find(|node| !node.name.ends_with("QueryStage") && !node.name.starts_with("Input"));
        above.is_some_and(|node| ["UnskewShuffle", "UnskewBroadcast", "UnskewCollect"].contains(&&*node.name))
    }

    /// The outermost cure that runs this node, or reads this exchange.
    pub fn cure(self) -> Option<Self> {
        let is_jobs_exchange = |node: &Self| node.name.ends_with("Exchange") && !node.is_added_by_cure();
        self.ancestors().take_while(|node| !is_jobs_exchange(node)).filter(|node| node.name == "UnskewCut").last()
    }

    /// For a cure's node, the exchanges that the cure reads and that the job had without the plug-in.
    pub fn cured_shuffles(self) -> impl Iterator<Item = Self> {
        let is_read = move |node: &Self| node.cure().is_some_and(|cure| cure.id == self.id);
        self.subtree().filter(|node| node.is_exchange() && !node.is_added_by_cure()).filter(is_read)
    }

    /// For a shuffle that a cure reads, whether the operator as it was written still reads the partitions that were not
    /// cut.
    pub fn feeds_original_operator(self) -> bool {
        let slice = self.ancestors().find(|node| !node.kind.is_wrapper() && node.name != "ReusedExchange");
        slice.is_none_or(|node| node.name != "UnskewSlice" || node.text.contains("the rest of"))
    }
}

impl<'a> StageView<'a> {
    /// The cures that this stage is a part of, and any other cures that end in the same tasks, as in a union. Without
    /// the plug-in, the work of all these cures would be one stage.
    pub fn cures(&self) -> impl Iterator<Item = PlanNode<'a>> {
        let top = |cure: PlanNode<'a>| cure.above_in_stage().last().unwrap_or(cure);
        let tops =
            self.inputs.iter().filter_map(|(exchange, _)| exchange.cure()).map(top).unique_by(|top_node| top_node.id);
        tops.flat_map(move |top_node| {
            top_node.subtree().filter(move |node| node.name == "UnskewCut" && top(*node).id == top_node.id)
        })
    }
}
