//! Binds one `SELECT`, in the order in which Spark runs its clauses.

use itertools::Itertools;

use super::Binder;
use super::clauses::OrderingKeys;
use super::from::Relation;
use super::naming;
use super::resolve::Clause;
use super::scope::Scope;
use crate::ast::{self, ExprKind, Identifier};
use crate::block::{self, Hint, HintArgument, Naming, Obstacle};
use crate::functions;
use crate::plan::{Computed, Operation, Output};
use crate::{ColumnId, Expr, NodeId, Result};

/// An entry of a select list, or one of the columns of a star.
pub struct BoundItem {
    pub columns: Vec<ColumnId>,
    pub value: Expr,
    pub is_generator: bool,
}

/// The expressions that are computed after the rows are grouped.
pub struct SelectExpressions {
    pub items: Vec<BoundItem>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub ordering: OrderingKeys,
}

impl SelectExpressions {
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        let items = self.items.iter_mut().map(|item| &mut item.value);
        items.chain(&mut self.having).chain(&mut self.qualify).chain(self.ordering.expressions())
    }
}

impl<'a> Binder<'a> {
    /// Binds a `SELECT`. `query` holds its trailing clauses, and is `None` for an operand of a set operation.
    pub(super) fn select(&mut self, select: &'a ast::Select, query: Option<&'a ast::Query>) -> Result<Output> {
        let block = self.block();
        (block.keyword, block.hints_span) = (select.keyword, select.hints_span);
        block.items_end = select.items_end;
        block.hints = select.hints.iter().map(hint).collect();
        self.level().windows =
            select.windows.iter().chain(query.iter().flat_map(|query| &query.clauses.windows)).collect();

        let rows = self.rows(select)?;
        self.level().clause = Clause::Select;
        let items = self.items(&select.items)?;
        let columns = items.iter().flat_map(|item| item.columns.iter().copied()).collect_vec();
        let keys = select.group_by.as_ref().map(|group_by| self.group_keys(group_by, &items)).transpose()?;
        let having = self.condition(Clause::Having, select.having.as_ref())?;
        let qualify = self.condition(Clause::Qualify, select.qualify.as_ref())?;
        self.level().clause = Clause::OrderBy;
        let ordering = query.map_or(Ok(OrderingKeys::default()), |query| self.ordering(&query.clauses, &columns))?;
        let mut results = SelectExpressions { items, having, qualify, ordering };
        self.note_obstacles(&results);

        let mut node = self.group(rows, keys, select.group_by.as_ref(), &mut results)?;
        for item in results.items.iter().filter(|item| item.is_generator) {
            node = self.generate(node, item.value.clone(), false, &item.columns);
        }
        node = self.windows(node, &mut results)?;
        let SelectExpressions { items, qualify, mut ordering, .. } = results;
        let computed = items.into_iter().filter(|item| !item.is_generator);
        let computed = computed.map(|item| Computed { column: item.columns[0], value: item.value }).collect_vec();
        ordering.read_outputs(&computed, &self.plan);
        node = self.plan.add(Operation::Project { input: node, columns: computed });
        self.block().projection = Some(node);
        node = qualify.map_or(node, |condition| self.plan.filter(node, &condition));
        if select.is_distinct {
            ordering.require_only(&columns)?;
            node = self.plan.add(Operation::Distinct { input: node, columns: columns.clone() });
        }
        let output = self.hinted_repartition(select, query, Output { node, columns });
        query.map_or(Ok(output.clone()), |query| self.order(query, ordering, output))
    }

    /// Binds `FROM`, the lateral views and `WHERE`, and returns the node of the filtered rows.
    fn rows(&mut self, select: &'a ast::Select) -> Result<NodeId> {
        let from = match &select.from {
            Some(chain) => self.chain(chain)?,
            None => Relation { node: self.one_row(), scope: Scope::default(), span: select.rows_span },
        };
        let mut rows = select.lateral_views.iter().try_fold(from, |rows, view| self.lateral_view(rows, view))?;
        rows.span = select.rows_span;
        self.block().rows = rows.rows();
        self.level().scope = rows.scope;
        let filter = select.filter.as_ref().map(|filter| self.expression(filter)).transpose()?;
        self.block().join_order = select.from.as_ref().and_then(|chain| self.join_order(chain, filter.as_ref()));
        self.block().filter = filter.clone();
        self.copy_equalities_into_joins(rows.node, filter.as_ref());
        Ok(filter.map_or(rows.node, |filter| self.plan.filter(rows.node, &filter)))
    }

    fn condition(&mut self, clause: Clause, written: Option<&'a ast::Expr>) -> Result<Option<Expr>> {
        self.level().clause = clause;
        written.map(|condition| self.expression(condition)).transpose()
    }

    fn items(&mut self, written: &'a [ast::SelectItem]) -> Result<Vec<BoundItem>> {
        let mut items = Vec::new();
        for item in written {
            let mut naming = Naming::Fixed;
            for value in self.expressions([&item.value])? {
                let is_generator = value.is_call_of(functions::Kind::Generator) || item.aliases.len() > 1;
                let columns = match is_generator {
                    true => self.generated_columns(
                        &value,
                        &item.aliases.iter().map(|alias| Some(&*alias.name)).collect_vec(),
                    )?,
                    false => vec![self.item_column(&value, item.aliases.first())],
                };
                if item.aliases.is_empty() && !is_generator && !matches!(item.value.kind, ExprKind::Star(_)) {
                    let column = &self.plan[columns[0]];
                    naming = Naming::FromText(column.has_exact_name.then(|| column.name.clone()));
                }
                columns.iter().for_each(|column| self.add_output(*column, value.as_column()));
                items.push(BoundItem { columns, value, is_generator });
            }
            self.block().items.push(block::ItemSite { span: item.value.span, naming });
        }
        Ok(items)
    }

    pub(super) fn item_column(&mut self, value: &Expr, alias: Option<&Identifier>) -> ColumnId {
        let is_lateral_alias = |column: ColumnId| self.levels.last().is_some_and(|level| level.is_output(column));
        let name =
            alias.map(|alias| alias.name.clone()).or_else(|| naming::of_item(value, &self.plan, &is_lateral_alias));
        let stand_in = || value.column_name().unwrap_or_else(|| value.span.of(self.text).to_owned());
        self.plan.new_column(&name.clone().unwrap_or_else(stand_in), name.is_some(), value.data_type.clone())
    }

    /// Lets later clauses refer to an output by its name.
    pub(super) fn add_output(&mut self, column: ColumnId, renamed: Option<ColumnId>) {
        let name = self.dialect.folded(&self.plan[column].name);
        let level = self.level();
        level.aliases.entry(name).or_default().push(column);
        level.renamed.insert(column, renamed.unwrap_or(column));
    }

    fn note_obstacles(&mut self, results: &SelectExpressions) {
        let of_item = |item: &BoundItem| {
            let call = item.value.as_call()?;
            match call.function() {
                _ if item.is_generator => Some(Obstacle::Generator(call.name.clone())),
                None => Some(Obstacle::UnknownFunction(call.name.clone())),
                Some(_) => None,
            }
        };
        let found =
            results.qualify.as_ref().map(|_| Obstacle::Qualify).or_else(|| results.items.iter().find_map(of_item));
        let block = self.block();
        block.obstacle = block.obstacle.take().or(found);
    }
}

fn hint(written: &ast::Hint) -> Hint {
    let argument = |argument: &ast::Expr| {
        let name = match &argument.kind {
            ExprKind::Name(parts) => parts.last().map(|part| part.name.clone()),
            ExprKind::Literal(text, unskew_model::DataType::String) => text.clone(),
            _ => None,
        };
        HintArgument { name, span: argument.span }
    };
    Hint { name: written.name.clone(), arguments: written.arguments.iter().map(argument).collect(), span: written.span }
}
