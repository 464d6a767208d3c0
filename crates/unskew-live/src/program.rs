//! What a session is asked to run.

use serde::Serialize;
use unskew_model::KeyValues;
use unskew_remedy::recipe::{Item, Select, Step};
use unskew_rewrite::Result;
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, NodeId, Plan, Unsupported};

/// Steps over the caller's frames and over SQL queries. The last step is the result.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Program {
    /// New names for the columns of a frame, by position.
    pub renames: Vec<(String, Vec<String>)>,
    /// Each with the name that steps read it by.
    pub queries: Vec<(String, String)>,
    pub steps: Vec<Step>,
}

/// Every answer is rows of text.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// The name and type of each column.
    Columns,
    Rows,
    /// What `explain` prints in the mode of this name.
    Formatted,
    Cost,
}

pub trait Spark {
    /// Declines a program that Spark cannot analyse.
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

    /// The rows of a node that only adds columns to a frame and filters it.
    pub(crate) fn frame(&mut self, plan: &Plan, node: NodeId, name_of: &dyn Fn(ColumnId) -> String) -> Result<Select> {
        let select = match &plan[node].operation {
            Operation::Table { name, columns } => {
                self.renames.push((name.concat(), columns.iter().map(|column| name_of(*column)).collect()));
                Select::from(&name.concat())
            }
            Operation::Project { input, columns } => {
                let below = self.frame(plan, *input, name_of)?;
                let items = columns.iter().map(|own| Item::named(own.value.renamed(name_of), &name_of(own.column)));
                Select::from(&self.step([below.adding(items)]))
            }
            _ => return Err(Unsupported::construct("more than one operator in a call").into()),
        };
        Ok(plan[node].filters.iter().map(|filter| filter.renamed(name_of)).fold(select, Select::filter))
    }
}
