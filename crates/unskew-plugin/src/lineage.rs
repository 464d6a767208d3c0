//! Works out which of a plan's values stay the same when a task is retried.
//!
//! The Scala half lists the columns that each node reads and the functions that it calls. `unskew_sql::nondeterminism`
//! judges the functions by name, as it does for the command and the Python package. This module follows those verdicts
//! from column to column.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::Deserialize;
use unskew_model::DataType;
use unskew_model::node::NodeKind;
use unskew_sql::functions;
use unskew_sql::nondeterminism::Nondeterminism;

use crate::value::ColumnId;

/// A plan node upstream of a shuffle, which a retry of the shuffle's map tasks may run again.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamNode {
    /// The node's name, as Spark's plans print it.
    pub name: String,
    /// Whether the node reads an RDD that was not checkpointed. No plan shows the code of such an RDD.
    pub runs_rdd: bool,
    pub expressions: Expressions,
}

/// The expressions that a plan node computes.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expressions {
    /// The values that the node computes. A definition may read the columns of earlier definitions. A value that the
    /// node computes only for its own use, such as a sort key, defines no column.
    pub definitions: Vec<Definition>,
    /// The columns and functions that decide which rows leave the node, such as those of a filter's condition or of an
    /// aggregate's keys.
    pub conditions: Uses,
    /// A filter's terms of the form `n <= 3`. These terms are left out of `conditions`.
    pub upper_bounds: Vec<UpperBound>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub columns: Vec<ColumnId>,
    pub uses: Uses,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpperBound {
    pub bounded: ColumnId,
    /// All the columns of the filtered rows.
    pub columns: Vec<ColumnId>,
}

/// The columns that some expressions read, and the functions that the expressions call.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Uses {
    pub columns: Vec<ColumnId>,
    pub functions: Vec<Function>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Function {
    /// The function's name, in lower case.
    pub name: String,
    pub returns_float: bool,
    /// Whether the function is one of Spark's built-in functions, rather than a UDF, which may have the same name.
    pub is_built_in: bool,
    pub is_aggregate: bool,
    /// Whether the function runs over a `ROWS` window frame that is not the whole window partition.
    pub has_row_frame: bool,
    /// Whether Spark checks the function's result as in ANSI mode, whatever the session's mode is.
    pub is_checked: bool,
}

/// What a retry could change about the rows that leave a node.
#[derive(Debug, Clone, Default)]
pub struct Repeatability {
    /// The reason why a retry may give a different set of rows, if there is one.
    pub rows: Option<Nondeterminism>,
    columns: HashMap<ColumnId, Nondeterminism>,
    /// The step, if any, that made the rows with code that no plan shows. After such a step, any column but the shuffle
    /// keys may vary.
    unseen: Option<Nondeterminism>,
    row_numbers: HashSet<ColumnId>,
    /// The array columns in which a retry can change only the order of the elements.
    unordered: HashSet<ColumnId>,
    /// The shuffle keys, which count as repeatable. Spark itself places rows by these columns, so Spark would lose rows
    /// without us if the columns changed.
    keys: HashSet<ColumnId>,
}

impl Function {
    pub fn nondeterminism(&self) -> Option<Nondeterminism> {
        if !self.is_built_in {
            return Some(Nondeterminism::Step("a user's function".into()));
        }
        let result = if self.returns_float { DataType::Double } else { DataType::Void };
        let of_name = Nondeterminism::of_planned_function(&self.name, &result);
        let of_frame = Nondeterminism::of_row_frame(&self.name).filter(|_| self.has_row_frame);
        Nondeterminism::worst(of_name.filter(|_| !functions::is_operator(&self.name)).into_iter().chain(of_frame))
    }

    pub fn is_deterministic(&self) -> bool {
        self.nondeterminism().is_none()
    }

    pub fn reads_other_rows(&self) -> bool {
        self.is_aggregate
            || functions::find(&self.name).is_some_and(|function| function.kind == functions::Kind::Window)
    }

    pub fn takes_rows_in_order(&self) -> bool {
        self.is_aggregate && (!self.is_built_in || functions::takes_rows_in_order(&self.name))
    }

    pub fn may_raise(&self, ansi: bool) -> bool {
        !self.is_built_in || functions::may_raise(&self.name, ansi || self.is_checked)
    }

    pub fn in_words(&self) -> String {
        if self.is_built_in { format!("{}()", self.name) } else { "a UDF".into() }
    }

    /// Whether the function is a sum or a mean, which raises an error only if its total overflows.
    pub fn adds_up(&self) -> bool {
        self.is_built_in && matches!(&*self.name, "sum" | "avg")
    }

    /// Whether the function would give a row a different value if the row were in a different task.
    pub fn depends_on_task(&self) -> bool {
        let is_random = |function: &functions::Function| function.determinism == functions::Determinism::Random;
        self.is_built_in && functions::find(&self.name).is_some_and(is_random)
    }
}

impl Expressions {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        let of_definitions = self.definitions.iter().flat_map(|definition| &definition.uses.functions);
        of_definitions.chain(&self.conditions.functions)
    }
}

impl Repeatability {
    pub fn of_shuffle(lineage: &[UpstreamNode], keys: &[ColumnId]) -> Self {
        let mut known = Self { keys: keys.iter().copied().collect(), ..Self::default() };
        for node in lineage {
            // A node that evaluates Python UDFs only adds columns, and leaves the set of rows as it is.
            let only_adds_columns = NodeKind::of(&node.name, "") == NodeKind::EvalPython;
            let of_node = Nondeterminism::of_planned_node(&node.name).filter(|_| !only_adds_columns);
            let cause = node.runs_rdd.then(|| Nondeterminism::Step("an RDD's code".into())).or(of_node);
            let only_picks_rows = matches!(NodeKind::of(&node.name, ""), NodeKind::Limit | NodeKind::Sample);
            known.unseen = known.unseen.or(cause.clone().filter(|_| !only_picks_rows));
            known.vary_rows(cause);
            known.apply(&node.expressions, |_| true);
        }
        known
    }

    /// Combines what is known about two inputs of the same node.
    pub fn merge(mut self, other: Self) -> Self {
        self.vary_rows(other.rows);
        self.columns.extend(other.columns);
        self.unseen = self.unseen.or(other.unseen);
        self.row_numbers.extend(other.row_numbers);
        self.unordered.extend(other.unordered);
        self.keys.extend(other.keys);
        self
    }

    /// Updates what is known for the rows' passage through a node. Only the functions that pass `counts` are judged.
    pub fn apply(&mut self, expressions: &Expressions, counts: impl Fn(&Function) -> bool) {
        for Definition { columns, uses } in &expressions.definitions {
            let is_row_number = match (&uses.functions[..], &uses.columns[..]) {
                ([only], _) => only.is_built_in && only.name == "row_number",
                ([], [renamed]) => self.row_numbers.contains(renamed),
                _ => false,
            };
            self.row_numbers.extend(columns.iter().filter(|_| is_row_number));
            let of_rows = self.rows.clone().filter(|_| uses.functions.iter().any(Function::reads_other_rows));
            let is_unordered = of_rows.is_none() && self.is_unordered(uses);
            self.vary_columns(columns, Nondeterminism::worst(self.of_uses(uses, &counts).into_iter().chain(of_rows)));
            self.unordered.extend(columns.iter().filter(|_| is_unordered));
        }
        for UpperBound { bounded, columns } in &expressions.upper_bounds {
            let cause = self.of_column(*bounded).cloned();
            // A bound on `row_number()` keeps the same number of rows in each window partition whichever tied row wins,
            // as `dropDuplicates` does. So only the rows' values vary.
            if self.row_numbers.contains(bounded) { self.vary_columns(columns, cause) } else { self.vary_rows(cause) }
        }
        // Spark merges filters, so the other conditions may test the values of the row that won a tie.
        self.vary_rows(self.of_uses(&expressions.conditions, &counts));
    }

    pub fn of_column(&self, column: ColumnId) -> Option<&Nondeterminism> {
        self.columns.get(&column).or(self.unseen.as_ref().filter(|_| !self.keys.contains(&column)))
    }

    /// Returns the reason why a retry could change the set of rows, or the values in `columns`.
    pub fn of_rows_with(&self, columns: impl IntoIterator<Item = ColumnId>) -> Option<Nondeterminism> {
        let of_columns = columns.into_iter().filter_map(|column| self.of_column(column));
        Nondeterminism::worst(self.rows.iter().chain(of_columns).cloned())
    }

    pub fn of_uses(&self, uses: &Uses, counts: &impl Fn(&Function) -> bool) -> Option<Nondeterminism> {
        let of_functions =
            uses.functions.iter().filter(|function| counts(function)).filter_map(Function::nondeterminism);
        let ignores_order =
            matches!(&uses.functions[..], [only] if only.is_built_in && functions::ignores_element_order(&only.name));
        let columns = uses.columns.iter().filter(|column| !(ignores_order && self.unordered.contains(column)));
        let of_columns = columns.filter_map(|column| self.of_column(*column).cloned());
        Nondeterminism::worst(of_functions.chain(of_columns))
    }

    fn is_unordered(&self, uses: &Uses) -> bool {
        let collects = |function: &Function| function.is_built_in && functions::collects_array(&function.name);
        match (&uses.functions[..], &uses.columns[..]) {
            ([], [renamed]) => self.unordered.contains(renamed),
            ([outermost, ..], columns) if collects(outermost) => {
                uses.functions[1..].iter().all(Function::is_deterministic)
                    && columns.iter().all(|column| self.of_column(*column).is_none())
            }
            _ => false,
        }
    }

    fn vary_rows(&mut self, cause: Option<Nondeterminism>) {
        self.rows = Nondeterminism::worst(self.rows.take().into_iter().chain(cause));
    }

    fn vary_columns(&mut self, columns: &[ColumnId], cause: Option<Nondeterminism>) {
        for column in columns.iter().filter(|column| !self.keys.contains(column)) {
            if cause.is_some() {
                self.unordered.remove(column);
            }
            let worst = Nondeterminism::worst(self.columns.remove(column).into_iter().chain(cause.clone()));
            self.columns.extend(worst.map(|cause| (*column, cause)));
        }
    }
}
