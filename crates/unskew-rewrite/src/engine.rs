//! The [`Engine`] trait, through which rewriting asks DataFusion or Spark about the data, and the types of its
//! questions.

use std::collections::BTreeMap;

use unskew_model::{DataType, KeyValues};
use unskew_remedy::{Lineage, Shape, Skew};
use unskew_sql::demand::Columns;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::{Catalog, ColumnId, Expr, NodeId, Plan};

use crate::Result;

/// Answers questions about a statement's data. One engine serves one statement, so it may cache a node's rows by the
/// node's id.
pub trait Engine: Catalog {
    /// Counts the keys that enter an operator's shuffles.
    fn count(&self, shape: &Shape, inputs: &[Input]) -> Result<Skew>;

    /// Returns `items` as text for up to `limit` rows, drawn evenly from a `fraction` of all the rows.
    fn sample(&self, rows: &Reading, items: &[Expr], fraction: f64, limit: u64) -> Result<Vec<KeyValues>>;

    /// Samples the sort keys of about `wanted` rows. `all_rows` is how many rows there are, if that is known.
    fn sort_keys(&self, rows: &Reading, order: &[Expr], all_rows: Option<u64>, wanted: u64) -> Result<Vec<KeyValues>>;

    /// Counts the rows, and the distinct values of `items` among them.
    fn repeats(&self, rows: &Reading, items: &[Expr]) -> Result<Repeats>;

    /// The types of `items`. The default is the types that our binder gave them, which an engine that is Spark knows
    /// better.
    fn types(&self, _rows: &Reading, items: &[Expr]) -> Result<Vec<DataType>> {
        Ok(items.iter().map(|item| item.data_type.clone()).collect())
    }

    /// The size in bytes that Spark's planner estimates for an input, without reading the input.
    fn planned_bytes(&self, _input: &Input) -> Result<Option<u64>> {
        Ok(None)
    }

    /// An input's lineage, including what its tables hide, as a view can. `seen` is the lineage that the statement
    /// shows.
    fn lineage(&self, input: &Input, seen: Lineage) -> Result<Lineage>;

    fn definition(&self, _table: &[String]) -> Definition {
        Definition::Known
    }

    /// Declines an input that a rewrite could read differently from the plain query, because of a filter or a select
    /// that the caller may add later. `evaluated` has what the rewrite computes for every row.
    fn require_indifference_to_later_steps(&self, _input: &Input, _label: &str, _evaluated: &[Expr]) -> Result<()> {
        Ok(())
    }

    /// The causes, hidden in a table such as a view, that could make a second reading give other rows or other values
    /// of `items`.
    fn hidden_nondeterminism(&self, _rows: &Reading, _items: &[Expr]) -> Result<Vec<Nondeterminism>> {
        Ok(Vec::new())
    }

    /// The positions of the `items` to which a retried task could give other values, for a cause hidden in a table such
    /// as a view. With `trusts_sources`, an RDD or a database is assumed to give a retried task the same rows.
    fn hidden_variation(&self, _rows: &Reading, _items: &[Expr], _trusts_sources: bool) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }
}

/// How much an engine knows of what Spark's catalog says of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Definition {
    Known,
    /// The engine sees only the table's files. The catalog may list other columns, or declare a string as `CHAR(n)`.
    Unseen {
        /// The columns whose types the engine has inferred from text.
        inferred: Vec<String>,
    },
}

/// A statement's plan as Spark runs it.
#[derive(Debug, Clone, Default)]
pub struct Measured {
    /// The statement's plan, with its filters pushed down.
    pub plan: Plan,
    /// The columns that the statement reads of each node. A node that the statement never reads is absent.
    pub demands: BTreeMap<NodeId, Columns>,
    /// A node that lacks some of its filters in this plan, so that an engine's cached rows of that node do not apply.
    pub altered: Option<NodeId>,
}

/// The rows of a plan node that pass a condition, as an engine is asked to read them.
#[derive(Debug, Clone)]
pub struct Reading<'a> {
    pub of: &'a Measured,
    pub node: NodeId,
    pub filter: Option<Expr>,
}

/// One input of an operator.
#[derive(Debug, Clone)]
pub struct Input<'a> {
    pub rows: Reading<'a>,
    pub key: &'a [Expr],
    pub shuffled: Vec<ColumnId>,
    /// A window's sort keys.
    pub order: Vec<Expr>,
    /// Further keys under which Spark shuffles each row too, as it does for `ROLLUP`.
    pub copies: &'a [Vec<Expr>],
    /// Whether an aggregate leaves only one row of each key before the shuffle.
    pub is_folded: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Repeats {
    pub rows: u64,
    pub distinct_rows: u64,
}

impl Measured {
    pub fn rows(&self, node: NodeId) -> Reading<'_> {
        Reading { of: self, node, filter: None }
    }
}

impl Reading<'_> {
    /// The columns that the reading's filter and `items` read.
    pub fn columns(&self, items: &[Expr]) -> Columns {
        items.iter().chain(&self.filter).flat_map(Expr::columns).collect()
    }
}

impl Input<'_> {
    pub fn shuffled_values(&self) -> Vec<Expr> {
        self.shuffled.iter().map(|column| self.rows.of.plan.read(*column)).collect()
    }
}

/// The items, with the types that the engine gives them.
pub(crate) fn typed(engine: &dyn Engine, rows: &Reading, mut items: Vec<Expr>) -> Result<Vec<Expr>> {
    if !items.is_empty() {
        let types = engine.types(rows, &items)?;
        items.iter_mut().zip(types).for_each(|(item, data_type)| item.data_type = data_type);
    }
    Ok(items)
}

/// A simple implementation of [`Engine::sort_keys`], which samples the rows evenly.
pub fn even_sample(
    engine: &dyn Engine,
    rows: &Reading,
    items: &[Expr],
    all_rows: Option<u64>,
    wanted: u64,
) -> Result<Vec<KeyValues>> {
    let all_rows =
        all_rows.map_or_else(|| engine.repeats(rows, &[Expr::integer(1)]).map(|counted| counted.rows), Ok)?;
    engine.sample(rows, items, (wanted as f64 / all_rows.max(1) as f64).min(1.0), 4 * wanted)
}
