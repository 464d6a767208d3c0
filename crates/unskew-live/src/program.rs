//! The programs and questions that Rust sends to a Spark session, through the Python package.

use serde::Serialize;
use unskew_model::KeyValues;
use unskew_remedy::expression::{Expression, sql};
use unskew_remedy::recipe::{Item, Select, Step};
use unskew_rewrite::{Reading, Result};
use unskew_sql::demand::Columns;
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, NodeId, Plan, Unsupported};

use crate::print;

type NameOf<'a> = &'a dyn Fn(ColumnId) -> String;
/// A callback that selects from a DataFrame, given the DataFrame's name, all its columns, and the needed columns.
type ReadFrame<'a> = &'a mut dyn FnMut(&mut Program, &str, &[ColumnId], &Columns) -> Select;

/// A list of relational steps over the caller's DataFrames and over SQL queries. The last step is the result.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Program {
    /// For each DataFrame that is renamed, its name and the new names of its columns, by position.
    pub renames: Vec<(String, Vec<String>)>,
    /// The SQL queries, each after the name by which steps read it.
    pub queries: Vec<(String, String)>,
    /// Whether the queries hold the caller's parameter markers, and so must be run with the caller's `args`.
    pub takes_args: bool,
    pub steps: Vec<Step>,
}

/// What Spark is asked about a program. Every answer comes back as rows of text.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// The name and type of each column.
    Columns,
    Rows,
    /// The program's rows, where a failed task is a reason to decline instead of an error.
    Trial,
    /// The plan that `explain("formatted")` prints.
    Formatted,
    /// The plan that `explain("cost")` prints.
    Cost,
}

pub trait Spark {
    /// Answers a question about a program. Declines a program that Spark cannot analyse.
    fn ask(&self, question: Question, program: &Program) -> Result<Vec<KeyValues>>;
}

impl Program {
    pub fn of(select: Select) -> Self {
        let mut program = Self::default();
        program.step([select]);
        program
    }

    pub fn of_query(query: String) -> Self {
        let mut program = Self::default();
        program.query(query);
        program
    }

    /// Adds a step, and returns its name.
    pub fn step(&mut self, branches: impl IntoIterator<Item = Select>) -> String {
        let name = format!("step {}", self.steps.len());
        self.steps.push(Step { name: name.clone(), branches: branches.into_iter().collect() });
        name
    }

    /// Adds a step that runs SQL, and returns its name.
    pub fn query(&mut self, query: String) -> String {
        let name = format!("query {}", self.queries.len());
        self.queries.push((name.clone(), query));
        self.step([Select::from(&name)])
    }

    pub fn result(&self) -> &str {
        self.steps.last().map_or("", |step| &step.name)
    }

    /// Adds a step that filters `select` by the filter of `rows`, and returns `items` as `c0`, `c1` and so on, followed
    /// by `more`. Returns the step's name.
    pub(crate) fn items_of(
        &mut self,
        select: Select,
        rows: &Reading,
        items: &[Expr],
        more: impl IntoIterator<Item = Item>,
    ) -> String {
        let flat = |expression: &Expr| expression.renamed(ColumnId::unique_name);
        let named = items.iter().enumerate().map(|(at, item)| Item::named(flat(item), &format!("c{at}")));
        let items = named.chain(items.is_empty().then(|| Item::named(1, "one"))).chain(more);
        self.step([rows.filter.iter().map(flat).fold(select, Select::filter).items(items)])
    }

    /// Adds the steps that compute `columns` of a node, which must only add columns to one of the caller's DataFrames.
    pub(crate) fn frame(&mut self, plan: &Plan, node: NodeId, columns: Columns, name_of: NameOf) -> Result<Select> {
        self.over_frame(plan, node, columns, name_of, &mut |program, frame, stored, _| {
            program.renames.push((frame.into(), stored.iter().map(|column| name_of(*column)).collect()));
            Select::from(frame)
        })
    }

    /// Like [`Self::frame`], but the callback `table` decides how the DataFrame at the bottom is read.
    pub(crate) fn over_frame(
        &mut self,
        plan: &Plan,
        node: NodeId,
        columns: Columns,
        name_of: NameOf,
        table: ReadFrame,
    ) -> Result<Select> {
        let mut needs = plan.needs(node, &columns);
        let values: Vec<(ColumnId, Expression)> = match &plan[node].operation {
            Operation::Table { name, columns } => return Ok(table(self, &name.concat(), columns, &needs.output)),
            Operation::Project { columns, .. } => {
                columns.iter().map(|computed| (computed.column, computed.value.renamed(name_of).into())).collect()
            }
            Operation::Window(window) => {
                let text = |expression: &Expr| expression.renamed(name_of).to_string();
                window.calls.iter().map(|call| (call.column, sql(print::window_call(window, call, &text)))).collect()
            }
            _ => return Err(Unsupported::construct("more than one operator in a call").into()),
        };
        let (input, columns) = needs.inputs.remove(0);
        let below = self.over_frame(plan, input, columns, name_of, table)?;
        let read = values.iter().filter(|(column, _)| needs.output.contains(column));
        let items = read.map(|(column, value)| Item::named(value, &name_of(*column)));
        Ok(Select::from(&self.step([below.adding(items)])))
    }
}
