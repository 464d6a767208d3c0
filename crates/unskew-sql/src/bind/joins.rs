//! Binds chains of joins, including `USING`, `NATURAL` and `LATERAL` joins.

use itertools::Itertools;
use unskew_model::{JoinType, Side, Sides};

use super::Binder;
use super::from::Relation;
use super::scope::Scope;
use crate::ast::{self, Identifier, JoinConstraint, QueryBody, TableKind};
use crate::block::{Form, JoinSite, Site};
use crate::error::unsupported;
use crate::expr::Comparison;
use crate::functions::Kind;
use crate::plan::{Computed, Join, Operation, Output};
use crate::{ColumnId, Expr, NodeId, Op, Plan, Result, Span, Unsupported};

impl<'a> Binder<'a> {
    pub(super) fn chain(&mut self, chain: &'a ast::JoinChain) -> Result<Relation> {
        let first = self.table(&chain.first)?;
        chain.joins.iter().try_fold(first, |left, join| match join.is_lateral {
            true => self.lateral_join(left, join),
            false => self.join(left, join),
        })
    }

    /// Runs `bind` with `scope` as the current level's scope.
    pub(super) fn with_scope<T>(&mut self, scope: &mut Scope, bind: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.level().scope, scope);
        let result = bind(self);
        std::mem::swap(&mut self.level().scope, scope);
        result
    }

    fn join(&mut self, left: Relation, written: &'a ast::JoinClause) -> Result<Relation> {
        let first_of_right = self.plan.nodes.len();
        let right = self.table(&written.right)?;
        self.mark_enclosed(first_of_right);
        let (inputs, sides, join_type) = ([left.node, right.node], [left.rows(), right.rows()], written.join_type);
        let pairs = self.using_pairs(written, [&left.scope, &right.scope])?;

        let only_left = join_type.only_filters().then(|| left.scope.clone());
        let mut scope = left.scope;
        scope.extend(right.scope);
        let conditions = match &written.constraint {
            JoinConstraint::On(on) => self
                .with_scope(&mut scope, |binder| binder.expression(on))?
                .implied_terms()
                .into_iter()
                .cloned()
                .collect(),
            _ => pairs.iter().map(|[a, b]| self.plan.read(*a).compare(Comparison::Equal, self.plan.read(*b))).collect(),
        };
        let join = self.plan.add(Operation::Join(Join { inputs, join_type, conditions }));
        let mut joined = Relation { node: join, scope: only_left.unwrap_or(scope), span: left.span.to(written.span) };
        let merged = self.apply_using(&mut joined, &pairs, join_type);
        let site = JoinSite { block: self.level().block, sides, joined: joined.rows(), merged, is_enclosed: false };
        self.sites.insert(join, Site::Join(site));
        Ok(joined)
    }

    /// Sets [`JoinSite::is_enclosed`] on the current block's joins, from the node `first_node` on.
    pub(super) fn mark_enclosed(&mut self, first_node: usize) {
        let block = self.level().block;
        for node in (first_node..self.plan.nodes.len()).map(NodeId) {
            if let Some(Site::Join(site)) = self.sites.get_mut(&node) {
                site.is_enclosed |= site.block == block;
            }
        }
    }

    /// The columns that `USING` or `NATURAL` compares.
    fn using_pairs(&mut self, join: &ast::JoinClause, scopes: Sides<&Scope>) -> Result<Vec<Sides<ColumnId>>> {
        let names = match &join.constraint {
            JoinConstraint::Using(names) => names.clone(),
            JoinConstraint::Natural => {
                let [left, right] = scopes.map(|scope| scope.visible.iter().map(|column| &self.plan[*column]));
                if left.clone().chain(right.clone()).any(|column| !column.has_exact_name) {
                    return unsupported("NATURAL with a column that has no name");
                }
                // Some Spark releases match NATURAL's names by exact case, so names that differ in case are refused.
                let shared = left.cartesian_product(right).filter(|(a, b)| self.dialect.same_name(&a.name, &b.name));
                let span = Span::new(join.span.start, join.span.start + 1);
                let names = shared.map(|(a, b)| (a.name == b.name).then(|| Identifier { name: a.name.clone(), span }));
                names.collect::<Option<_>>().ok_or(Unsupported::construct("NATURAL with names that differ in case"))?
            }
            _ => Vec::new(),
        };
        let mut pairs = Vec::new();
        for name in names {
            let folded = self.dialect.folded(&name.name);
            let found = scopes.map(|scope| scope.visible_named(&folded).collect_vec());
            if let Some(side) = Side::BOTH.into_iter().find(|side| found[*side].is_empty()) {
                let known = scopes[side].visible.iter().map(|column| &self.plan[*column]);
                if known.clone().all(|column| column.has_exact_name) {
                    return Err(crate::Error::unknown_column(&name.name, known.map(|column| &column.name)));
                }
            }
            let pair = match found.each_ref().map(Vec::as_slice) {
                [[left], [right]] if !pairs.contains(&[*left, *right]) => [*left, *right],
                _ => return Err(Unsupported::UnclearName(name.name).into()),
            };
            for column in pair {
                self.refer(self.levels.len() - 1, column, std::slice::from_ref(&name), Form::Using);
            }
            pairs.push(pair);
        }
        Ok(pairs)
    }

    /// Puts the keys of a `USING` first in the scope, and hides their duplicates. Returns the keys that a full join
    /// merges.
    fn apply_using(
        &mut self,
        joined: &mut Relation,
        pairs: &[Sides<ColumnId>],
        join_type: JoinType,
    ) -> Vec<(ColumnId, Sides<ColumnId>)> {
        if pairs.is_empty() {
            return Vec::new();
        }
        let [left, right] = Side::BOTH.map(|side| pairs.iter().map(|pair| pair[side]).collect_vec());
        let (keys, partners) = match join_type {
            JoinType::Full => (self.merge_keys(joined, pairs), [left, right].concat()),
            JoinType::Right => (right, left),
            _ if join_type.only_filters() => (left, Vec::new()),
            _ => (left, right),
        };
        joined.scope.put_keys_first(&keys, &partners, &self.plan, &self.dialect);
        keys.into_iter().zip(pairs.iter().copied()).filter(|_| join_type == JoinType::Full).collect()
    }

    fn merge_keys(&mut self, joined: &mut Relation, pairs: &[Sides<ColumnId>]) -> Vec<ColumnId> {
        let mut merge = |pair: &Sides<ColumnId>| {
            let name = self.plan[pair[Side::Left]].name.clone();
            let operands = pair.map(|column| self.plan.read(column));
            let value = self.typed(Expr::call("coalesce", operands.into(), unskew_model::DataType::Unknown));
            Computed { column: self.plan.new_column(&name, true, value.data_type.clone()), value }
        };
        let columns = pairs.iter().map(&mut merge).collect_vec();
        let keys = columns.iter().map(|computed| computed.column).collect_vec();
        joined.node = self.plan.add(Operation::Project { input: joined.node, columns });
        joined.scope.extend(Scope::of(&keys, &self.plan, &self.dialect));
        keys
    }

    /// Copies equalities into the conditions of the inner joins whose sides they relate, as `FROM a, b WHERE a.k = b.k`
    /// joins by `k`. The equalities come from `WHERE` or from the `ON` of a later inner join, and stay there too.
    pub(super) fn copy_equalities_into_joins(&mut self, top: NodeId, filter: Option<&Expr>) {
        let (block, mut node) = (self.level().block, top);
        let first = self.blocks[block].sources.first().and_then(|source| source.columns.first());
        let first_table = first.map_or(top, |column| self.plan[*column].node);
        let may_move = |term: &&Expr, plan: &Plan| {
            let reads_only_this_block = term.columns().all(|column| plan[column].node >= first_table);
            reads_only_this_block
                && term.as_equality().is_some()
                && term.subqueries().next().is_none()
                && !term.is_volatile()
        };
        let in_where = filter.into_iter().flat_map(Expr::implied_terms);
        let mut terms = in_where.filter(|term| may_move(term, &self.plan)).cloned().collect_vec();
        while node > first_table {
            let is_in_block = matches!(self.sites.get(&node), Some(Site::Join(site)) if site.block == block);
            node = match &self.plan[node].operation {
                Operation::Join(join) if is_in_block && !join.join_type.keeps_unmatched(Side::Right) => {
                    let sides = |term: &Expr| {
                        term.operands.iter().map(|operand| self.plan.only_side(join, operand)).collect_vec()
                    };
                    let relates_sides = |term: &&Expr| matches!(sides(term)[..], [Some(a), Some(b)] if a != b);
                    terms.retain(|term| term.columns().all(|column| self.plan[column].node < node));
                    let is_inner = join.join_type == JoinType::Inner;
                    // Spark puts the copied equalities first, which decides the order of the join key's columns.
                    let copied = terms.iter().filter(relates_sides).filter(|_| is_inner);
                    let conditions = copied.chain(&join.conditions).unique().cloned().collect();
                    let of_left =
                        join.conditions.iter().filter(|term| self.plan.only_side(join, term) == Some(Side::Left));
                    terms.extend(of_left.filter(|term| is_inner && may_move(term, &self.plan)).cloned());
                    let join = Join { conditions, ..join.clone() };
                    let left = join.inputs[Side::Left];
                    self.plan.nodes[node.0].operation = Operation::Join(join);
                    left
                }
                Operation::Generate { input, .. } => *input,
                _ => return,
            };
        }
    }

    fn lateral_join(&mut self, mut left: Relation, join: &'a ast::JoinClause) -> Result<Relation> {
        let is_plain = join.join_type == JoinType::Inner && matches!(join.constraint, JoinConstraint::None);
        let input = left.node;
        let output = self.with_scope(&mut left.scope, |binder| match &join.right.kind {
            TableKind::Subquery(query) if is_plain && let Some(items) = only_items(query) => {
                binder.lateral_items(input, items)
            }
            TableKind::Subquery(query) => {
                binder.inner_query(query).map(|inner| binder.unmodelled_lateral(input, inner.output))
            }
            TableKind::Function(call) => {
                let generator = binder.expression(call)?;
                let columns = binder.generated_columns(&generator, &vec![None; join.right.column_aliases.len()])?;
                let output = Output { node: binder.generate(input, generator, false, &columns), columns };
                Ok(if is_plain { output } else { binder.unmodelled_lateral(input, output) })
            }
            _ => unsupported("this form of LATERAL"),
        })?;
        let right = self.source(&join.right, output)?;
        left.scope.extend(right.scope);
        match &join.constraint {
            JoinConstraint::On(on) => drop(self.with_scope(&mut left.scope, |binder| binder.expression(on))?),
            JoinConstraint::None => {}
            _ => return unsupported("LATERAL with USING"),
        }
        Ok(Relation { node: right.node, scope: left.scope, span: left.span.to(join.span) })
    }

    fn unmodelled_lateral(&mut self, left: NodeId, right: Output) -> Output {
        let reason = Unsupported::construct("a LATERAL join");
        Output { node: self.plan.add(Operation::Unmodelled { inputs: vec![left, right.node], reason }), ..right }
    }

    /// Binds a lateral subquery such as `LATERAL (SELECT a AS b)`, which only adds columns, as a projection.
    fn lateral_items(&mut self, input: NodeId, items: &'a [ast::SelectItem]) -> Result<Output> {
        let mut computed = Vec::new();
        for item in items {
            let value = self.expression(&item.value)?;
            let is_scalar = |part: &Expr| {
                !matches!(part.op, Op::Window(_)) && part.as_call().is_none_or(|call| call.is(Kind::Scalar))
            };
            if !value.walk().all(is_scalar) {
                return unsupported("this function in a LATERAL subquery");
            }
            computed.push(Computed { column: self.item_column(&value, item.aliases.first()), value });
        }
        let columns = computed.iter().map(|computed| computed.column).collect();
        Ok(Output { node: self.plan.add(Operation::Project { input, columns: computed }), columns })
    }
}

/// The select list of a query that has nothing else, and whose items do not read each other.
fn only_items(query: &ast::Query) -> Option<&[ast::SelectItem]> {
    let QueryBody::Select(select) = &query.body else { return None };
    let last = select.items.last()?;
    let end = last.aliases.last().map_or(last.value.span, |alias| alias.span).end;
    let clauses = &query.clauses;
    let has_clauses =
        clauses.limit.is_some() || clauses.offset.is_some() || !query.with.is_empty() || select.span.end > end;
    let is_name = |item: &ast::SelectItem| matches!(item.value.kind, ast::ExprKind::Name(_));
    let is_star = |item: &ast::SelectItem| matches!(item.value.kind, ast::ExprKind::Star(_));
    let is_simple = select.items.iter().all(is_name) || (select.items.len() == 1 && !is_star(last));
    (is_simple && !has_clauses).then_some(&select.items)
}
