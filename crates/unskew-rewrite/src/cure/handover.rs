//! Lets a window start from the ranges that an earlier one on the same key has left its rows in.
//!
//! The earlier window is often in a subquery, as when a running sum reads a `lag`. Each `SELECT` on the way then gains
//! an item, which hands the rows' ranges on, and one for each result that the earlier cure has computed ahead.

use itertools::Itertools;
use unskew_remedy::remedies::window::Cut;
use unskew_sql::block::{Block, Site};
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId};

use super::{Cure, Curing, Form};
use crate::Backend;

#[derive(Debug, Clone)]
pub struct Handover {
    /// The earlier window.
    pub from: NodeId,
    /// For each column, its name in that window's cure, and then after each of `blocks`.
    pub columns: Vec<Vec<String>>,
    /// From that window's `SELECT` outward.
    pub blocks: Vec<usize>,
}

/// What a window starts from.
#[derive(Default)]
pub(super) struct Shared {
    pub cut: Option<Cut>,
    /// The columns that hold its results already, if any do.
    pub ready: Vec<String>,
    pub handover: Option<Handover>,
}

impl Curing<'_> {
    pub(super) fn shared_with_earlier(&mut self, window: &Window) -> Option<Shared> {
        if let Some(earlier) = self.earlier_in_select() {
            return Some(Shared { cut: self.fitting_cut(earlier, window), ..Shared::default() });
        }
        let (from, blocks) = self.window_below(self.operator.node)?;
        let earlier = self.earlier.iter().find(|cure| cure.node == from)?;
        let (cut, Form::Select(_, pipeline)) = (self.fitting_cut(earlier, window)?, &earlier.form) else { return None };
        let of_call = |column: ColumnId| pipeline.later_results.iter().find(|(own, _)| *own == column);
        let ready = window.calls.iter().filter_map(|call| of_call(call.column)).map(|(_, name)| name.clone());
        // A frame keeps all its columns anyway.
        if self.backend != Backend::Text {
            return Some(Shared { cut: Some(cut), ready: ready.collect(), handover: None });
        }
        let mut handed_on = |name: String, wish: &str| {
            [name].into_iter().chain(blocks.iter().map(|_| self.naming.taken.fresh(wish))).collect_vec()
        };
        let mut columns = vec![handed_on(cut.column.clone(), "range_id")];
        columns.extend(ready.map(|name| handed_on(name, "later_result")));
        let mut last_names = columns.iter().filter_map(|names| names.last().cloned());
        let (cut, ready) = (Some(cut.renamed(&last_names.next()?)), last_names.collect());
        Some(Shared { cut, ready, handover: Some(Handover { from, columns, blocks }) })
    }

    /// The cure's cut, if it is of the same key, and by sort keys that this window's order starts with.
    fn fitting_cut(&self, cure: &Cure, window: &Window) -> Option<Cut> {
        let (plan, cut) = (self.plan(), cure.rewrite.cut.as_ref()?);
        let Operation::Window(earlier) = &plan[cure.node].operation else { return None };
        let order = |window: &Window| {
            window
                .order_by
                .iter()
                .take(cut.sort_keys)
                .map(|key| (plan.canonical(&key.value), key.direction))
                .collect_vec()
        };
        let is_in_order = window.order_by.is_empty()
            || (order(earlier).len() == cut.sort_keys.max(1) && order(earlier) == order(window));
        let is_alike = self.analysis.have_one_key(earlier, window) && !window.keys().any(is_left_to_chance);
        (is_alike && is_in_order).then(|| cut.clone())
    }

    /// The window whose rows reach another through plain `SELECT`s alone, and those `SELECT`s.
    pub(super) fn window_below(&self, later: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let (plan, bound, own) = (self.plan(), &self.analysis.bound, self.analysis.block(later)?);
        let readers = |node: NodeId| plan.ids().flat_map(|id| plan[id].children()).filter(|id| *id == node).count();
        let (mut node, mut blocks) = (later, Vec::new());
        loop {
            node = match (&plan[node].operation, bound.sites.get(&node)) {
                (Operation::Window(_), Some(Site::Select(block))) if blocks.last() == Some(block) => break,
                // Itself, or one of its `SELECT`'s that is not cured, and so runs later.
                (Operation::Window(other), _) if blocks.is_empty() => other.input,
                (Operation::Cte { definition, .. }, _) if readers(*definition) == 1 && bound.output.is_ok() => {
                    *definition
                }
                (Operation::Project { input, columns }, _) if columns.is_empty() => *input,
                (Operation::Project { input, .. }, _) => {
                    blocks.push(bound.blocks.iter().position(|block| block.projection == Some(node))?);
                    *input
                }
                _ => return None,
            };
        }
        blocks.reverse();
        let mut seeing_it = blocks[1..].iter().map(|block| &bound.blocks[*block]).chain([own]);
        seeing_it.all(may_gain_a_column).then_some((node, blocks))
    }
}

/// Then two windows that are written alike may still sort otherwise.
pub(super) fn is_left_to_chance(key: &Expr) -> bool {
    key.is_volatile() || key.walk().filter_map(Expr::as_call).any(|call| call.function().is_none())
}

/// A star such as that of `hash(*)` would take it in.
fn may_gain_a_column(block: &Block) -> bool {
    block.is_complete && block.stars.iter().all(|star| block.items.iter().any(|item| item.span == star.span))
}
