//! Traces joins and unions.

use itertools::Itertools;
use unskew_model::node::{JoinStrategy, NodeKind};
use unskew_model::{JoinType, Side};

use super::expression::translate;
use super::{RowSource, Traced, TracedColumn, TracedRows, Tracer, node_label};
use crate::plan::{JoinNode, PlanNode, plain_keys};

/// The equalities of a join, as SQL over the columns of its two sides.
pub(super) fn equalities(join: &JoinNode, left: &[TracedColumn], right: &[TracedColumn]) -> Traced<Vec<String>> {
    let test = |((a, is_null_safe), (b, _)): ((&str, bool), (&str, bool))| {
        let operator = if is_null_safe { "<=>" } else { "=" };
        Ok(format!("{} {operator} {}", translate(a, left)?.sql, translate(b, right)?.sql))
    };
    plain_keys(&join.keys[0]).into_iter().zip(plain_keys(&join.keys[1])).map(test).collect()
}

impl Tracer<'_> {
    pub(super) fn join(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let inputs: [PlanNode; 2] = node.inputs().collect_array().ok_or_else(|| node_label(node))?;
        let (before, mut after_left) = ((self.tables.len(), self.gaps.len()), (0, 0));
        let sides = Side::BOTH.map(|side| {
            after_left = (self.tables.len(), self.gaps.len());
            self.rows(inputs[side])
        });
        let is_right_whole = self.gaps.len() == after_left.1;
        let join = node.join();
        let obstacle = match (&sides, &join) {
            ([Err(obstacle), _] | [_, Err(obstacle)], _) => format!("a join to {obstacle}"),
            (_, None) => node_label(node),
            // Extra rows on the right of an anti join would leave too few rows of the left, so the count would be no
            // upper bound.
            (_, Some(join)) if join.join_type == JoinType::Anti && !is_right_whole && self.may_leave_out => {
                "an anti join whose right side is not all known".into()
            }
            ([Ok(left), Ok(right)], Some(join)) => match self.joined(node, join, [left, right]) {
                Ok(rows) => return Ok(rows),
                Err(obstacle) => format!("a join with {obstacle}"),
            },
        };
        // The join is left out, and the side that most likely holds the key is kept, which is not a lookup table.
        let only_filters =
            join.is_some_and(|join| join.join_type.only_filters() || join.join_type == JoinType::Subquery);
        let is_lookup = |side: Side| {
            sides[side].is_err()
                || inputs[side].unwrapped().is_some_and(|input| input.kind == NodeKind::BroadcastExchange)
        };
        let kept =
            if !only_filters && is_lookup(Side::Left) && sides[Side::Right].is_ok() { Side::Right } else { Side::Left };
        if kept == Side::Left {
            self.tables.truncate(after_left.0);
            self.gaps.truncate(after_left.1);
        } else {
            self.tables.drain(before.0..after_left.0);
            self.gaps.drain(before.1..after_left.1);
        }
        let mut rows = sides[kept].clone()?;
        rows.mark_untraceable(inputs[kept.other()].subtree(), &obstacle);
        self.skip_node(node, rows, obstacle, !only_filters)
    }

    fn joined(&mut self, node: PlanNode, join: &JoinNode, sides: [&TracedRows; 2]) -> Traced<TracedRows> {
        if join.join_type == JoinType::Subquery {
            return Err("a subquery under OR".into());
        }
        if node.kind == NodeKind::Join(JoinStrategy::BroadcastHash { is_null_aware: true })
            && join.join_type.only_filters()
        {
            return Err("a NOT IN subquery".into());
        }
        let index = self.view.index;
        let mut tables =
            node.inputs().map(|input| index.short_table_names(input).into_iter().next().unwrap_or("other".into()));
        let [left, right] = sides.map(|rows| {
            let preferred_alias = format!("{}_input", tables.next().unwrap_or_default());
            self.subquery(&preferred_alias, Self::select(rows, ""), rows.columns.clone())
        });
        let mut tests = equalities(join, &left.columns, &right.columns)?;
        let both = [left.columns.clone(), right.columns].concat();
        match join.condition.map(|condition| translate(condition, &both)).transpose() {
            Ok(test) => tests.extend(test.map(|test| test.sql)),
            Err(obstacle) if join.join_type == JoinType::Anti || tests.is_empty() => return Err(obstacle),
            Err(obstacle) => self.leave_out(format!("a join's condition with {obstacle}"), false)?,
        }
        let from = format!(
            "{}\n{} JOIN {}\nON {}",
            left.source.from,
            join.join_type.to_string().to_uppercase(),
            right.source.from,
            if tests.is_empty() { "true".into() } else { tests.join(" AND ") }
        );
        Ok(TracedRows {
            source: RowSource::of(&from),
            columns: if join.join_type.only_filters() { left.columns } else { both },
        })
    }

    /// Traces a union. Its branches line up by position, and its columns take the ids of the first branch.
    pub(super) fn union(&mut self, node: PlanNode) -> Traced<TracedRows> {
        let mut branches: Vec<TracedRows> = node.inputs().map(|input| self.rows(input)).try_collect()?;
        let widths = branches.iter().map(|rows| rows.columns.len());
        let width = { widths }.all_equal_value().map_err(|_| "a Union whose columns the log does not all show")?;
        for at in 0..width {
            if let Some(obstacle) = branches.iter().find_map(|rows| rows.columns[at].value.clone().err()) {
                branches.iter_mut().for_each(|rows| rows.columns[at].value = Err(obstacle.clone()));
            }
        }
        let query = branches.iter().map(|rows| Self::select(rows, "").0).join(" UNION ALL ");
        Ok(self.subquery("unioned", (query, Self::select(&branches[0], "").1), branches.swap_remove(0).columns))
    }
}
