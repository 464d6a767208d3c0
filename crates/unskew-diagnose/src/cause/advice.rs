//! Advice that more than one cause gives.

use unskew_model::node::NodeKind;
use unskew_remedy::Remedy;

use crate::Advice;
use crate::chain::Chain;
use crate::plan::PlanNode;

/// For `applyInPandas` and its kin, which no rewrite of ours can cut.
pub fn for_user_function(node: Option<PlanNode>) -> Option<Advice> {
    let node = node.filter(|node| matches!(node.kind, NodeKind::UserFunction(_)))?;
    let description = format!(
        "{} hands all of a key's rows to one call of your function, so neither AQE nor a rewrite can cut them. \
        If the function can work on parts, add a second column to the grouping, such as a day or pmod(hash(id), 32), \
        and combine the parts' results. If not, sample or cap the largest groups first",
        node.name
    );
    Some(Advice::new("split_group", description))
}

/// The cure declines an input that a retried task could change, and so does not help until that is stored.
pub fn for_window(cure: &str, exchange: Option<PlanNode>) -> Advice {
    if !exchange.is_some_and(|exchange| Chain::of(exchange).reads_chance()) {
        return Advice::of(Remedy::Window, cure);
    }
    let store =
        "Store the window's input first, as localCheckpoint() does, since a retried task may give it other rows";
    Advice::of(Remedy::Window, format!("{cure}. {store}"))
}

/// The join of a `MERGE` is Spark's own, so there is no call to replace.
pub fn for_merge() -> Advice {
    let description = "the join belongs to a MERGE, so it cannot be rewritten. Keep one source row for each key, \
        leave out placeholder keys, and put the target's partition columns in ON, so that fewer of its rows are joined";
    Advice::new("narrow_merge", description)
}
