//! The order in which Spark joins a list of tables. Its rule `ReorderJoin` avoids a cross join: in
//! `FROM a, b, c WHERE a.x = c.x AND b.y = c.y`, it joins `c` second.

use std::collections::BTreeSet;

use itertools::Itertools;
use unskew_model::JoinType;

use super::Binder;
use crate::Expr;
use crate::ast::{JoinChain, JoinConstraint, TableKind};
use crate::block::{JoinOrder, Site};
use crate::plan::Operation;

impl Binder<'_> {
    /// The order in which Spark joins the first tables of `chain`, or `None` if that is the written order.
    pub(super) fn join_order(&self, chain: &JoinChain, filter: Option<&Expr>) -> Option<JoinOrder> {
        let at = self.levels.last()?.block;
        let is_single = |kind: &TableKind| !matches!(kind, TableKind::Nested(_));
        let joins = chain.joins.iter().take_while(|join| {
            let is_plain = matches!(join.constraint, JoinConstraint::None | JoinConstraint::On(_)) && !join.is_lateral;
            join.join_type == JoinType::Inner && is_plain && is_single(&join.right.kind)
        });
        let joins = joins.collect_vec();
        let has_cross_join = joins.iter().any(|join| matches!(join.constraint, JoinConstraint::None));
        if joins.len() < 2 || !has_cross_join || !is_single(&chain.first.kind) {
            return None;
        }
        let (block, span) = (&self.blocks[at], chain.first.span.to(joins.last()?.span));
        let block_joins = self.sites.iter().filter_map(|(node, site)| match (site, &self.plan[*node].operation) {
            (Site::Join(site), Operation::Join(join)) if site.block == at && span.contains(site.joined.span) => {
                Some(join)
            }
            _ => None,
        });
        let terms =
            block_joins.flat_map(|join| &join.conditions).chain(filter.into_iter().flat_map(Expr::implied_terms));
        let sources_of = |term: &Expr| term.columns().map(|column| block.source_of.get(&column).copied()).collect();
        let links: Vec<BTreeSet<usize>> =
            terms.filter(|term| term.subqueries().next().is_none()).filter_map(sources_of).collect();

        let sources = without_cross_joins(joins.len() + 1, &links);
        let condition = |join: &&crate::ast::JoinClause| {
            if let JoinConstraint::On(on) = &join.constraint { Some(on.span) } else { None }
        };
        (!sources.is_sorted()).then(|| JoinOrder {
            sources,
            conditions: joins.iter().filter_map(condition).collect(),
            span,
        })
    }
}

/// Orders tables as `ReorderJoin` does: the next table is the first that a condition links with the tables before it.
/// `links` holds the tables that each condition reads.
fn without_cross_joins(tables: usize, links: &[BTreeSet<usize>]) -> Vec<usize> {
    let by_table = links.iter().flat_map(|link| link.iter().map(move |table| (*table, link))).into_group_map();
    let (mut order, mut rest) = (vec![0], (1..tables).collect::<BTreeSet<_>>());
    while let Some(first) = rest.first() {
        let is_linked = |table: &&usize| {
            let is_at_hand = |linked: &usize| linked == *table || (*linked < tables && !rest.contains(linked));
            by_table.get(table).into_iter().flatten().any(|link| link.len() > 1 && link.iter().all(is_at_hand))
        };
        let next = *rest.iter().find(is_linked).unwrap_or(first);
        rest.remove(&next);
        order.push(next);
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_waits_for_its_link() {
        assert_eq!(without_cross_joins(3, &[[0, 2].into(), [1, 2].into()]), [0, 2, 1]);
        assert_eq!(without_cross_joins(3, &[[1, 2].into(), [2].into()]), [0, 1, 2]);
    }
}
