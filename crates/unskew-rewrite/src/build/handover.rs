//! Lets a window reuse the ranges that an earlier window on the same key has shuffled the rows into.
//!
//! The earlier window is often in a subquery, as when a running sum reads a `lag`. Each `SELECT` between the two
//! windows then gains an item that passes on the rows' range ids, and an item for each result that the earlier cure has
//! computed in advance.

use itertools::Itertools;
use unskew_remedy::helper_columns::RANGE_ID;
use unskew_remedy::remedies::window::RangePartitioning;
use unskew_sql::block::{Block, Site};
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId};

use super::attempt::Attempt;
use crate::Backend;
use crate::cure::{Cure, Form, Handover};
use crate::naming::Naming;

/// What a window's cure can reuse from the cure of an earlier window.
#[derive(Default)]
pub(super) struct ReusedRanges {
    pub partitioning: Option<RangePartitioning>,
    /// The columns that already hold the later window's results, if any do.
    pub ready: Vec<String>,
    pub handover: Option<Handover>,
}

pub(super) fn shared_with_earlier(attempt: &Attempt, naming: &mut Naming, window: &Window) -> Option<ReusedRanges> {
    if let Some(earlier) = attempt.earlier_in_select() {
        return Some(ReusedRanges {
            partitioning: reusable_partitioning(attempt, earlier, window),
            ..ReusedRanges::default()
        });
    }
    let (from, blocks) = window_below(attempt, attempt.operator.node)?;
    let earlier = attempt.earlier.iter().find(|cure| cure.node == from)?;
    let (partitioning, Form::Select(_, pipeline)) = (reusable_partitioning(attempt, earlier, window)?, &earlier.form)
    else {
        return None;
    };
    let of_call = |column: ColumnId| pipeline.later_results.iter().find(|(result, _)| *result == column);
    let ready = window.calls.iter().filter_map(|call| of_call(call.column)).map(|(_, name)| name.clone());
    // A DataFrame keeps all its columns anyway, so nothing has to be passed on.
    if attempt.backend != Backend::Text {
        return Some(ReusedRanges { partitioning: Some(partitioning), ready: ready.collect(), handover: None });
    }
    let mut handed_on = |name: String, base_name: &str| {
        [name].into_iter().chain(blocks.iter().map(|_| naming.taken.fresh(base_name))).collect_vec()
    };
    let mut columns = vec![handed_on(partitioning.column.clone(), RANGE_ID)];
    columns.extend(ready.map(|name| handed_on(name, "later_result")));
    let mut last_names = columns.iter().filter_map(|names| names.last().cloned());
    let (partitioning, ready) = (Some(partitioning.renamed(&last_names.next()?)), last_names.collect());
    Some(ReusedRanges { partitioning, ready, handover: Some(Handover { from, columns, blocks }) })
}

/// An earlier cure's range partitioning, if it is by the same key as `window`, and by sort keys that start the
/// order of `window`.
fn reusable_partitioning(attempt: &Attempt, cure: &Cure, window: &Window) -> Option<RangePartitioning> {
    let (plan, partitioning) = (attempt.plan(), cure.rewrite.partitioning.as_ref()?);
    let Operation::Window(earlier) = &plan[cure.node].operation else { return None };
    let order = |window: &Window| {
        window
            .order_by
            .iter()
            .take(partitioning.sort_keys)
            .map(|key| (plan.canonical(&key.value), key.direction))
            .collect_vec()
    };
    let is_in_order = window.order_by.is_empty()
        || (order(earlier).len() == partitioning.sort_keys.max(1) && order(earlier) == order(window));
    let is_alike = attempt.analysis.have_same_key(earlier, window) && !window.keys().any(may_be_nondeterministic);
    (is_alike && is_in_order).then(|| partitioning.clone())
}

/// The window whose rows reach the window `later` through plain `SELECT`s alone, and those `SELECT`s.
pub(super) fn window_below(attempt: &Attempt, later: NodeId) -> Option<(NodeId, Vec<usize>)> {
    let (plan, bound, later_block) = (attempt.plan(), &attempt.analysis.bound, attempt.analysis.block(later)?);
    let readers = |node: NodeId| plan.ids().flat_map(|id| plan[id].children()).filter(|id| *id == node).count();
    let (mut node, mut blocks) = (later, Vec::new());
    loop {
        node = match (&plan[node].operation, bound.sites.get(&node)) {
            (Operation::Window(_), Some(Site::Select(block))) if blocks.last() == Some(block) => break,
            // The node is the window `later` itself, or a window of the same `SELECT` that is not cured and so runs
            // afterwards.
            (Operation::Window(other), _) if blocks.is_empty() => other.input,
            (Operation::Cte { definition, .. }, _) if readers(*definition) == 1 && bound.output.is_ok() => *definition,
            (Operation::Project { input, columns }, _) if columns.is_empty() => *input,
            (Operation::Project { input, .. }, _) => {
                blocks.push(bound.blocks.iter().position(|block| block.projection == Some(node))?);
                *input
            }
            _ => return None,
        };
    }
    blocks.reverse();
    let mut reading_blocks = blocks[1..].iter().map(|block| &bound.blocks[*block]).chain([later_block]);
    reading_blocks.all(may_gain_a_column).then_some((node, blocks))
}

/// Whether an expression is nondeterministic, or calls a function that we do not know. Two windows that are written
/// alike may sort differently by such a key.
pub(super) fn may_be_nondeterministic(key: &Expr) -> bool {
    key.is_volatile() || key.walk().filter_map(Expr::as_call).any(|call| call.function().is_none())
}

/// Whether a `SELECT` can be given one more input column unnoticed. A star within an expression, as in `hash(*)`, would
/// read the new column.
fn may_gain_a_column(block: &Block) -> bool {
    block.is_complete && block.stars.iter().all(|star| block.items.iter().any(|item| item.span == star.span))
}
