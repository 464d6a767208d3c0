//! A remedy as a few named relational steps, whose expressions are trees.
//!
//! Each step maps to one SQL `SELECT` or to a few DataFrame calls, so a recipe is not tied to its printer. Within a
//! recipe no two inputs of a join share a column name, so expressions need no qualifiers.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unskew_model::{JoinType, Sides};
use unskew_sql::{Dialect, Names, quote};

use crate::expression::{Expression, all, array, call, column};

#[derive(Debug, Clone, Default)]
pub struct Recipe {
    /// The steps, each of which reads the operator's inputs or earlier steps. The last step is the result.
    pub steps: Vec<Step>,
    /// All the names that are taken, including those of the recipe's steps and columns.
    pub names: Names,
    /// The salt columns that the recipe adds to a join's key, as pairs of a left and a right column.
    pub salts: Vec<Sides<String>>,
    /// The steps that read an input once more, only to tell which rows to drop.
    pub lookups: Vec<String>,
    /// The expression that the recipe appends to a sort's keys.
    pub sort_key: Option<Expression>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub name: String,
    /// The step's queries, which are combined by `UNION ALL` if there are several.
    pub branches: Vec<Select>,
}

/// One `SELECT`. Its clauses apply in the order of the fields.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Select {
    pub from: String,
    pub joins: Vec<JoinClause>,
    pub broadcast: Vec<String>,
    /// The step to name in a `SHUFFLE_HASH` hint. Each task builds a hash table of that step, and sorts neither side.
    pub shuffle_hash: Option<String>,
    pub filter: Option<Expression>,
    /// The `GROUP BY` columns. When they are set, `items` are aggregates and the result starts with these columns.
    pub group_by: Option<Vec<Expression>>,
    pub items: Vec<Item>,
    pub distinct: bool,
    pub spread: Option<Spread>,
    pub sort_by: Option<SortBy>,
    pub limit: Option<Limit>,
}

/// A sort within each partition, by one column.
#[derive(Debug, Clone, Serialize)]
pub struct SortBy {
    pub column: String,
    pub descending: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Limit {
    pub rows: u64,
    /// If set, the limit keeps the rows with the largest values of this expression. Otherwise it keeps any rows.
    pub largest: Option<Expression>,
}

#[derive(Debug, Clone, Serialize)]
pub struct JoinClause {
    pub join_type: JoinType,
    pub right: String,
    pub on: On,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum On {
    /// `USING` columns, which both sides have. No recipe joins this way, but a drop-in's DataFrames may.
    Using(Vec<String>),
    /// A condition that holds for a pair of rows that match.
    Condition(Expression),
}

/// An entry of a select list. An entry's column name is stored without quotes.
#[derive(Debug, Clone)]
pub enum Item {
    All,
    Column(String),
    Named { expression: Expression, name: String },
}

impl Item {
    pub fn column(name: &str) -> Self {
        Self::Column(name.into())
    }

    pub fn named(expression: impl Into<Expression>, name: &str) -> Self {
        let expression = expression.into();
        if expression.is_column(name) { Self::column(name) } else { Self::Named { expression, name: name.into() } }
    }
}

impl Serialize for Item {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// New partitions for a step's result.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Spread {
    /// A shuffle into a fixed number of partitions, which AQE does not coalesce. Without columns, it is round-robin.
    Repartition {
        partitions: usize,
        by: Vec<Expression>,
    },
    Rebalance {
        by: Vec<Expression>,
    },
    /// A merge into fewer tasks, with no shuffle.
    Coalesce {
        partitions: usize,
    },
}

impl Select {
    pub fn from(step: &str) -> Self {
        Self { from: step.into(), items: vec![Item::All], ..Self::default() }
    }

    pub fn join(mut self, join_type: JoinType, right: &str, on: Expression) -> Self {
        self.joins.push(JoinClause { join_type, right: right.into(), on: On::Condition(on) });
        self
    }

    pub fn broadcast(mut self, step: &str) -> Self {
        self.broadcast.push(step.into());
        self
    }

    pub fn filter(self, condition: impl Into<Expression>) -> Self {
        Self { filter: Some(all(self.filter.into_iter().chain([condition.into()]))), ..self }
    }

    pub fn group_by(self, columns: impl IntoIterator<Item = String>) -> Self {
        Self { group_by: Some(columns.into_iter().map(column).collect()), ..self }
    }

    pub fn items(self, items: impl IntoIterator<Item = Item>) -> Self {
        Self { items: items.into_iter().collect(), ..self }
    }

    /// Selects every column, followed by `items`.
    pub fn adding(self, items: impl IntoIterator<Item = Item>) -> Self {
        self.items(std::iter::once(Item::All).chain(items))
    }

    pub fn distinct(self) -> Self {
        Self { distinct: true, ..self }
    }

    pub fn spread(self, spread: Option<Spread>) -> Self {
        Self { spread, ..self }
    }

    pub fn sort_by(self, sort_by: Option<SortBy>) -> Self {
        Self { sort_by, ..self }
    }

    pub fn limit(self, rows: u64, largest: Option<Expression>) -> Self {
        Self { limit: Some(Limit { rows, largest }), ..self }
    }
}

/// A recipe that is being written, with the names that are already taken.
pub(crate) struct Draft<'a> {
    pub names: Names,
    pub dialect: &'a Dialect,
    pub recipe: Recipe,
}

impl<'a> Draft<'a> {
    pub fn new(taken: &Names, dialect: &'a Dialect) -> Self {
        Self { names: taken.clone(), dialect, recipe: Recipe::default() }
    }

    pub fn step(&mut self, base_name: &str, select: Select) -> String {
        self.add(base_name, vec![select])
    }

    /// Adds the `UNION ALL` of some branches, and returns its step's name. The result may have one more column than the
    /// branches.
    ///
    /// Spark's optimiser can fail when it moves the user's select list into a union's branches: 3.5 if the list has a
    /// correlated subquery, and 4.3 if it has one column twice under one name, as in `SELECT l.id AS id .. ORDER BY
    /// l.id`. A generator of one row keeps the list above the union, and lets filters and column pruning through.
    pub fn union(&mut self, base_name: &str, branches: Vec<Select>) -> String {
        if branches.len() == 1 {
            return self.add(base_name, branches);
        }
        let (all, once) =
            (self.add("branches", branches), Item::named(call("explode", [array([1])]), &self.names.fresh("once")));
        self.step(base_name, Select::from(&all).adding([once]))
    }

    pub fn add(&mut self, base_name: &str, branches: Vec<Select>) -> String {
        let name = self.names.fresh(base_name);
        self.recipe.steps.push(Step { name: name.clone(), branches });
        name
    }
}

impl Step {
    fn inputs(&self) -> impl Iterator<Item = &str> {
        let joined = self.branches.iter().flat_map(|branch| &branch.joins).map(|join| &*join.right);
        self.branches.iter().map(|branch| &*branch.from).chain(joined)
    }
}

impl Recipe {
    pub fn result(&self) -> &str {
        self.steps.last().map_or("", |step| &step.name)
    }

    /// The length of the longest chain of steps in which each step reads the step before.
    pub fn depth(&self) -> u64 {
        let mut depths: HashMap<&str, u64> = HashMap::new();
        for step in &self.steps {
            let deepest = step.inputs().filter_map(|name| depths.get(name)).max();
            depths.insert(&step.name, 1 + deepest.unwrap_or(&0));
        }
        depths.get(self.result()).copied().unwrap_or(0)
    }

    /// How many times Spark reads an input, given that it inlines every step wherever the step is used.
    pub fn readings(&self, input: &str) -> u64 {
        let mut readings = HashMap::from([(input, 1)]);
        for step in &self.steps {
            readings.insert(&step.name, step.inputs().filter_map(|name| readings.get(name)).sum());
        }
        readings.get(self.result()).copied().unwrap_or(1)
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("*"),
            Self::Column(name) => f.write_str(&quote::name(name)),
            Self::Named { expression, name } => write!(f, "{expression} AS {}", quote::name(name)),
        }
    }
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Using(names) => write!(f, "USING ({})", names.iter().map(|name| quote::name(name)).join(", ")),
            Self::Condition(condition) => write!(f, "ON {condition}"),
        }
    }
}

impl fmt::Display for Spread {
    /// Writes the repartitioning as the text of a SQL hint.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repartition { partitions, by } if by.is_empty() => write!(f, "REPARTITION({partitions})"),
            Self::Repartition { partitions, by } => write!(f, "REPARTITION({partitions}, {})", by.iter().format(", ")),
            Self::Coalesce { partitions } => write!(f, "COALESCE({partitions})"),
            Self::Rebalance { by } => write!(f, "REBALANCE({})", by.iter().format(", ")),
        }
    }
}

/// A null-safe condition that joins rows to what was computed for their key. `keys` has the key's parts, and `names`
/// has each part's column name in the computed result.
pub(crate) fn same_keys(keys: impl IntoIterator<Item = Expression>, names: &[String]) -> Expression {
    all(keys.into_iter().zip(names).map(|(key, name)| key.null_safe_equals(column(name))))
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = self.spread.iter().map(ToString::to_string);
        let hashed = self.shuffle_hash.iter().map(|step| format!("SHUFFLE_HASH({step})"));
        let hints =
            self.broadcast.iter().map(|step| format!("BROADCAST({step})")).chain(hashed).chain(spread).join(", ");
        let hints = if hints.is_empty() { hints } else { format!("/*+ {hints} */ ") };
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let items = self
            .group_by
            .iter()
            .flatten()
            .map(Expression::to_string)
            .chain(self.items.iter().map(Item::to_string))
            .join(", ");
        write!(f, "SELECT {hints}{distinct}{items} FROM {}", self.from)?;
        for join in &self.joins {
            write!(f, " {} JOIN {} {}", join.join_type.to_string().to_uppercase(), join.right, join.on)?;
        }
        if let Some(filter) = &self.filter {
            write!(f, " WHERE {filter}")?;
        }
        if let Some(keys) = self.group_by.as_ref().filter(|keys| !keys.is_empty()) {
            write!(f, " GROUP BY {}", keys.iter().format(", "))?;
        }
        if let Some(SortBy { column, descending }) = &self.sort_by {
            write!(f, " SORT BY {column}{}", if *descending { " DESC" } else { "" })?;
        }
        match &self.limit {
            Some(Limit { rows, largest: Some(order) }) => write!(f, " ORDER BY {order} DESC LIMIT {rows}"),
            Some(Limit { rows, largest: None }) => write!(f, " LIMIT {rows}"),
            None => Ok(()),
        }
    }
}
