//! Turns an operator of the plan into steps that return the same rows: it describes the operator to `unskew_remedy`,
//! and wraps the recipe that comes back.
//!
//! Within the steps every column has a *flat name*: an unqualified name that no other column and no word of the
//! statement has.

mod assumptions;
mod definitions;
mod handover;
mod hashed;
mod join;
mod later_steps;
mod later_window;
mod raising;
mod retry;
mod select;
mod sort;
mod subquery;
mod write;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unskew_model::{Column, Side, Sides};
use unskew_remedy::operator::{Operator as Description, Relation};
use unskew_remedy::recipe::{Select, Step};
use unskew_remedy::remedies::broadcast::BroadcastSides;
use unskew_remedy::{Decline, Remedy, Rewrite, Sizing, remedies};
use unskew_sql::block::{Block, Site};
use unskew_sql::functions::Determinism;
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, Names, NodeId, Plan, quote};

pub use self::definitions::StarTest;
pub use self::handover::Handover;
use crate::edit::Change;
use crate::{Analysis, Backend, Engine, Operator, Reading, Result};

#[derive(Debug, Clone)]
pub struct Cure {
    pub node: NodeId,
    pub rewrite: Rewrite,
    pub form: Form,
    /// How many times the cure reads each of the node's inputs.
    pub readings: Vec<u64>,
}

/// How a cure is put into the statement.
#[derive(Debug, Clone)]
pub enum Form {
    /// A broadcast that needs only hints.
    Hints(BroadcastSides),
    /// Steps that replace a join, and read the rows of its two sides.
    Join(Sides<CureInput>, Pipeline),
    /// Steps that replace the `FROM` and `WHERE` of a `SELECT`. The steps include the earlier cures of that `SELECT`.
    Select(CureInput, Pipeline),
    /// Steps that wrap a whole query, to repartition its result.
    Write(CureInput, Pipeline),
    /// Small changes to the text, for a subquery or a sort.
    Changes(Vec<Change>),
}

/// An input of a cure's steps: the rows of one node of the user's query, with the name by which the steps read them.
#[derive(Debug, Clone)]
pub struct CureInput {
    pub name: String,
    pub node: NodeId,
    pub columns: Vec<ColumnId>,
    /// The extra columns, such as the range id, that an earlier window's cure passes on with these rows.
    pub handover: Option<Handover>,
    /// A test of the tables' columns. Set where a `*` is written out over tables whose columns we only infer.
    pub star_test: Option<StarTest>,
}

#[derive(Debug, Clone)]
pub struct Pipeline {
    pub steps: Vec<Step>,
    /// The name of the last step, or the name of the input if there is no step.
    pub result: String,
    pub columns: Vec<ColumnId>,
    pub remedies: Vec<Remedy>,
    /// The results of a later `SELECT`'s window that the steps also compute, each with its column's name in the steps.
    pub later_results: Vec<(ColumnId, String)>,
    /// The windows in which the steps leave no two different rows tied.
    pub untied: Vec<NodeId>,
}

/// The names that a rewrite brings into a statement.
#[derive(Debug, Clone)]
pub struct Naming {
    pub taken: Names,
    flat: HashMap<ColumnId, String>,
}

pub(crate) struct Curing<'a> {
    pub analysis: &'a Analysis,
    pub engine: &'a dyn Engine,
    pub backend: Backend,
    pub naming: &'a mut Naming,
    pub operator: &'a Operator,
    pub remedy: Remedy,
    pub sizing: Sizing<'a>,
    /// The cures that were kept so far.
    pub earlier: &'a [Cure],
    /// Whether the statement's later operators will be cured too.
    pub cures_later_operators: bool,
}

impl Naming {
    pub(crate) fn new(analysis: &Analysis) -> Self {
        let plan = &analysis.bound.plan;
        let columns = plan.column_ids().map(|column| &plan[column]).filter(|column| column.has_exact_name);
        let taken = Names::avoiding(analysis.statement.words.iter().chain(columns.map(|column| &column.name)));
        Self { taken, flat: HashMap::new() }
    }

    /// Lets the columns of the only table keep their names where they can, so that no copy of one is shuffled too.
    pub fn keep_own_names(&mut self, analysis: &Analysis) {
        let (plan, unnamable) = (&analysis.bound.plan, analysis.unnamable_columns());
        for column in plan.column_ids() {
            let (name, origin) = (&plan[column].name, plan[column].origin);
            let is_stored = matches!(plan[plan[origin].node].operation, Operation::Table { .. });
            if is_stored && plan[origin].name == *name && !unnamable.contains(&origin) && quote::name(name) == *name {
                self.flat.insert(column, name.clone());
            }
        }
    }

    /// Returns a column's flat name. A column that has no flat name yet gets one that starts with `prefix`.
    pub fn give(&mut self, column: ColumnId, prefix: &str, plan: &Plan) -> String {
        // Spark names a column without an alias after its expression, whose literals do not belong in a name.
        let start = plan[column].name.chars().take_while(|character| *character != '(').take(40);
        let base_name = || format!("{prefix}_{}", start.collect::<String>());
        self.flat.entry(column).or_insert_with(|| self.taken.fresh(&base_name())).clone()
    }

    /// The flat name of a column. Panics unless the column has been given one, as every column that a cure lists has.
    pub fn flat(&self, column: ColumnId) -> &str {
        &self.flat[&column]
    }

    pub fn flattened(&self, expression: &Expr) -> Expr {
        expression.renamed(|column| self.flat(column).to_owned())
    }
}

impl Pipeline {
    fn new(result: &str, columns: Vec<ColumnId>) -> Self {
        Self {
            steps: Vec::new(),
            result: result.into(),
            columns,
            remedies: Vec::new(),
            later_results: Vec::new(),
            untied: Vec::new(),
        }
    }

    fn push(&mut self, name: String, select: Select) {
        self.steps.push(Step { name: name.clone(), branches: vec![select] });
        self.result = name;
    }

    fn apply(&mut self, rewrite: &Rewrite) {
        self.steps.extend(rewrite.recipe.steps.iter().cloned());
        self.result = rewrite.recipe.result().into();
        self.remedies.push(rewrite.remedy);
    }
}

impl<'a> Curing<'a> {
    pub fn cure(mut self) -> Result<Cure> {
        let cure = self.steps()?;
        self.require_indifference_to_later_steps(&cure.rewrite)?;
        Ok(cure)
    }

    fn steps(&mut self) -> Result<Cure> {
        self.require_no_placement()?;
        if let Some(block) = self.block().filter(|block| !block.is_complete) {
            let unclear = block.obstacle.clone().map(Decline::from);
            return Err(unclear.unwrap_or(Decline::Position("in a SELECT that we could read only in part")).into());
        }
        if let Some(subquery) = &self.operator.subquery {
            return self.subquery(subquery);
        }
        if self.is_in_correlated_subquery() {
            return Err(Decline::Position("inside a correlated subquery").into());
        }
        match &self.plan()[self.operator.node].operation {
            Operation::Sort { keys, .. } => self.sort(keys),
            Operation::Join(join) => self.join(join),
            Operation::Aggregate(aggregate) => self.aggregate(aggregate),
            Operation::Window(window) => self.window(window),
            _ => self.write(),
        }
    }

    fn plan(&self) -> &'a Plan {
        &self.analysis.bound.plan
    }

    fn block(&self) -> Option<&'a Block> {
        self.analysis.block(self.operator.node)
    }

    fn is_in_correlated_subquery(&self) -> bool {
        let bound = &self.analysis.bound;
        match &bound.sites[&self.operator.node] {
            Site::Repartition(site) => {
                let inside =
                    bound.blocks.iter().filter(|block| block.keyword.end > 0 && site.body.contains(block.keyword));
                inside.min_by_key(|block| block.keyword).is_some_and(|block| block.is_correlated)
            }
            _ => self.block().is_some_and(|block| block.is_correlated),
        }
    }

    /// The cures that were kept of the operator's own `SELECT`.
    fn earlier_in_block(&self) -> impl DoubleEndedIterator<Item = &'a Cure> + use<'a> {
        let (analysis, operator_block) = (self.analysis, self.block().map(std::ptr::from_ref));
        self.earlier.iter().filter(move |cure| analysis.block(cure.node).map(std::ptr::from_ref) == operator_block)
    }

    /// Declines if a function such as `input_file_name()` follows the operator, as a new shuffle would leave its result
    /// empty.
    fn require_no_placement(&self) -> Result<()> {
        let plan = self.plan();
        let later = plan.ids().filter(|node| *node >= self.operator.node).flat_map(|node| plan[node].expressions());
        let mut calls = later.flat_map(Expr::walk).filter_map(Expr::as_call);
        match calls.find(|call| call.function().is_some_and(|function| function.determinism == Determinism::Placement))
        {
            Some(call) => Err(Decline::Placement(call.name.clone()).into()),
            None => Ok(()),
        }
    }

    /// Gives the columns their flat names, which start with their table's name, or with `otherwise` if they have no
    /// table.
    fn name_columns(&mut self, columns: &[ColumnId], otherwise: &str) {
        for column in columns {
            let source = self.block().and_then(|block| block.source(*column));
            let prefix = source.map_or(otherwise, |source| source.qualifier.last().unwrap_or(&source.label));
            self.naming.give(*column, prefix, &self.analysis.bound.plan);
        }
    }

    fn rows(&mut self, label: &str, node: NodeId, columns: impl IntoIterator<Item = ColumnId>) -> CureInput {
        let columns = columns.into_iter().sorted().dedup().collect_vec();
        self.name_columns(&columns, "merged");
        CureInput {
            name: self.naming.taken.fresh(&format!("{label}_rows")),
            node,
            columns,
            handover: None,
            star_test: None,
        }
    }

    /// The rows of one of the operator's inputs that have a hot key.
    fn hot_rows(&self, side: Side, node: NodeId) -> Reading<'a> {
        let (key, hot) = (&self.operator.keys[side as usize], self.sizing.hot.iter().map(|key| &key.values));
        let filter = (!key.is_empty()).then(|| Expr::is_one_of(key, hot, &self.analysis.bound.dialect));
        Reading { filter, ..self.analysis.measured.rows(node) }
    }

    fn is_stored(&self, column: ColumnId) -> bool {
        let plan = self.plan();
        matches!(plan[plan[plan[column].origin].node].operation, Operation::Table { .. })
    }

    /// Whether a cure may read a column of one input that the query does not read. In a text file, such a column could
    /// be malformed.
    fn is_free_to_read(&self, side: Side, column: ColumnId) -> bool {
        self.is_stored(column) && !self.operator.shape.lineage[side].parses_text
    }

    /// The columns of the operator's inputs that the operator or a later step reads.
    fn read_by_query(&self) -> HashSet<ColumnId> {
        self.analysis.read_of_inputs(self.operator.node).into_iter().flat_map(|(_, read)| read).collect()
    }

    fn relation(&self, side: Side, node: NodeId, name: &str, columns: &[ColumnId]) -> Result<Relation> {
        let plan = self.plan();
        let column = |column: &ColumnId| Column::new(self.naming.flat(*column), plan[*column].data_type.clone());
        // A computed column that nothing reads is one that Spark never computes, and it might raise an error.
        let read = self.read_by_query();
        let is_at_hand = |column: &ColumnId| self.is_free_to_read(side, *column) || read.contains(column);
        let unnamable = if self.backend == Backend::Text { HashSet::new() } else { self.analysis.unnamable_columns() };
        let usable = columns
            .iter()
            .copied()
            .filter(|column_id| is_at_hand(column_id) && !unnamable.contains(&plan[*column_id].origin));
        let may_hash = !matches!(self.remedy, Remedy::Broadcast | Remedy::Isolate);
        // An aggregate's computed keys are not among its input's columns.
        let hashable = usable.filter(|column_id| may_hash && plan[*column_id].node <= node);
        let stable_columns = self.repeating(node, hashable.collect())?.iter().map(column).collect();
        Ok(Relation {
            name: name.into(),
            label: self.operator.shape.label(side),
            columns: columns.iter().map(column).collect(),
            stable_columns,
            nondeterminism: None,
            has_spelled_names: false,
        })
    }

    /// Returns the expression with flat names. Declines an expression that would not mean the same when copied into a
    /// step.
    fn copied(&self, expression: &Expr) -> Result<Expr> {
        if expression.subqueries().next().is_some() {
            return Err(Decline::Position("computed from a subquery, which we would have to copy").into());
        }
        if expression.walk().filter_map(Expr::as_call).any(|call| call.name == "arrays_zip") {
            return Err(Decline::Unnamed("the fields of arrays_zip()".into()).into());
        }
        Ok(self.naming.flattened(expression))
    }

    fn recipe(&mut self, description: &Description) -> Result<Rewrite> {
        let dialect = &self.analysis.bound.dialect;
        Ok(remedies::rewrite(self.remedy, description, self.sizing, dialect, &self.naming.taken)?)
    }
}
