//! Declines a rewrite that could fail, or give other rows, because a later filter or select no longer reaches the scan.
//!
//! Later steps can spare an operator's input some work: Spark pushes a filter down to the scan, and reads no column
//! that is dropped. A rewrite may prevent that. A cast that the filter guarded may then raise an error, or a record
//! that was tolerated may count as malformed.

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::{Decline, Remedy, Rewrite};
use unskew_sql::Expr;

use super::Curing;
use super::raising::raises_anywhere;
use crate::{Backend, Input, Result};

impl Curing<'_> {
    pub(super) fn require_indifference_to_later_steps(&self, rewrite: &Rewrite) -> Result<()> {
        if rewrite.remedy == Remedy::Broadcast {
            return Ok(());
        }
        for (side, input) in Side::BOTH.into_iter().zip(self.analysis.inputs(self.operator)) {
            if rewrite.holds_back_filters {
                self.require_no_guard_held_back(&input)?;
            }
            let evaluated = self.evaluated(side, &input, rewrite)?;
            if self.is_of_view() {
                self.require_indifference_to_readers(side, &evaluated)?;
            }
            self.engine.require_indifference_to_later_steps(&input, &self.operator.shape.label(side), &evaluated)?;
        }
        Ok(())
    }

    fn is_of_view(&self) -> bool {
        self.analysis.statement.target.as_ref().is_some_and(|target| target.is_view)
    }

    /// Declines a view's rewrite if a reader's filter or select could change its behaviour. A trial run cannot settle
    /// that, as a view outlives the data that we could try it on.
    fn require_indifference_to_readers(&self, side: Side, evaluated: &[Expr]) -> Result<()> {
        let (shape, is_ansi) = (&self.operator.shape, self.analysis.bound.dialect.coercion.ansi);
        match evaluated.iter().find(|value| is_ansi && raises_anywhere(value, self.plan())) {
            _ if shape.lineage[side].parses_text => Err(Decline::ViewOverText(shape.label(side)).into()),
            Some(value) => Err(Decline::GuardHeldBack(value.to_string()).into()),
            None => Ok(()),
        }
    }

    /// What a rewrite may compute for every row of an input.
    fn evaluated(&self, side: Side, input: &Input, rewrite: &Rewrite) -> Result<Vec<Expr>> {
        if rewrite.holds_back_filters {
            return Ok(input.key.iter().cloned().chain(input.shuffled_values()).unique().collect());
        }
        let is_hashed = rewrite.remedy != Remedy::Isolate && self.operator.subquery.is_none();
        let is_cut = self.operator.shape.join.is_none() || self.is_cut(side);
        let hashed =
            if is_hashed && is_cut { self.repeating(input.rows.node, input.shuffled.clone())? } else { Vec::new() };
        let key = input.key.iter().map(|part| self.without_raising_casts(part));
        Ok(key.chain(hashed.into_iter().map(|column| self.plan().read(column))).unique().collect())
    }

    /// Declines if the rewrite holds back a filter that may guard an expression which can raise an error. The engine's
    /// trial misses these cases: it reads an input with the query's own filters in place, and tries no pair of rows.
    fn require_no_guard_held_back(&self, input: &Input) -> Result<()> {
        let (plan, node) = (self.plan(), self.operator.node);
        if !self.analysis.bound.dialect.coercion.ansi || self.operator.subquery.is_some() {
            return Ok(());
        }
        let of_rows = if self.gains_filters(input.rows.node) { input.shuffled_values() } else { Vec::new() };
        let may_be_filtered = self.backend != Backend::Text || self.is_of_view() || self.gains_filters(node);
        let conditions = plan[node].operation.expressions().into_iter().filter(|_| self.operator.shape.join.is_some());
        let is_tried = |term: &Expr| {
            let mut equalities = self.operator.equalities.iter();
            self.backend != Backend::Text
                && equalities.any(|sides| sides.iter().all(|side| term.operands.contains(side)))
        };
        let of_pairs = conditions.filter(|term| may_be_filtered && !is_tried(term));
        match of_rows.iter().chain(of_pairs).find(|value| raises_anywhere(value, plan)) {
            Some(value) => Err(Decline::GuardHeldBack(value.to_string()).into()),
            None => Ok(()),
        }
    }
}
