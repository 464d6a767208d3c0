//! The operators that recipes replace. Their expressions print the names of their inputs' columns, without qualifiers.

use itertools::Itertools;
use unskew_model::coercion::Coercion;
use unskew_model::{Column, DataType, JoinType, KeyValues, Side, Sides};
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::plan::{Frame, SortKey};
use unskew_sql::{Expr, Op, quote};

use crate::remedies::window::Cut;
use crate::{Decline, Result};

/// More would hardly tell more rows apart, and each is written out in the query.
const MAX_HASHED_COLUMNS: usize = 64;

#[derive(Debug, Clone)]
pub enum Operator {
    Join(Box<Join>),
    Aggregate(Aggregate),
    Partials(Partials),
    Window(Box<Window>),
    Write(Write),
}

/// An input of a recipe.
#[derive(Debug, Clone)]
pub struct Relation {
    /// The name that steps read it by.
    pub name: String,
    /// What to call it in a sentence, and what the steps made from it are named after.
    pub label: String,
    pub columns: Vec<Column>,
    /// The columns that have the same values when a task is retried.
    pub stable_columns: Vec<Column>,
    /// What could make a second reading give other rows.
    pub nondeterminism: Option<Nondeterminism>,
    /// Whether its columns' names are SQL already, such as `orders.id`.
    pub has_spelled_names: bool,
}

impl Relation {
    /// Rows that are only hashed, where they stand in the text.
    pub fn to_hash(label: String, stable_columns: Vec<Column>) -> Self {
        let (name, columns) = Default::default();
        Self { name, label, columns, stable_columns, nondeterminism: None, has_spelled_names: true }
    }

    pub fn read_twice(&self) -> Result<()> {
        self.nondeterminism.clone().map_or(Ok(()), |cause| Err(Decline::ReadTwice { input: self.label.clone(), cause }))
    }

    /// The columns of [`Self::row_hash`].
    pub fn hashed_columns(&self) -> Vec<&Column> {
        self.hashed_columns_beside(&[])
    }

    fn hashed_columns_beside(&self, key: &[String]) -> Vec<&Column> {
        let hashable = || self.stable_columns.iter().filter(|column| column.data_type.is_hashable());
        // A computed float may differ in its last bit on a retry.
        let exact = hashable().filter(|column| !column.data_type.is_floating()).collect_vec();
        let is_enough = exact.len() > 1 && exact.iter().any(|column| !key.contains(&column.name));
        let mut columns = if is_enough { exact } else { hashable().collect() };
        columns.truncate(MAX_HASHED_COLUMNS);
        columns
    }

    fn spelling(&self, column: &Column) -> String {
        if self.has_spelled_names { column.name.clone() } else { quote::name(&column.name) }
    }

    /// Unlike `rand()`, it sends a row to the same place when its task is retried.
    pub(crate) fn row_hash(&self) -> Result<String> {
        self.row_hash_beside(&[])
    }

    /// The same, to spread the rows of one key. It declines if it could hash nothing but that key.
    pub(crate) fn row_hash_beside(&self, key: &[Expr]) -> Result<String> {
        let name = |part: &Expr| match (&part.op, &part.operands[..]) {
            (Op::Cast { to, .. }, [value]) if to.is_numeric() => value.column_name(),
            _ => part.column_name(),
        };
        let key = key.iter().filter_map(name).collect_vec();
        match self.hashed_columns_beside(&key) {
            columns if columns.iter().all(|column| key.contains(&column.name)) => {
                let unrepeatable = self.nondeterminism.clone().filter(|_| self.columns.len() > key.len());
                Err(unrepeatable.map_or(Decline::NothingToHash(self.label.clone()), Decline::Unrepeatable))
            }
            columns => Ok(format!("hash({})", columns.iter().map(|column| self.spelling(column)).join(", "))),
        }
    }
}

/// Fails unless every value of the key can be written as a literal.
pub fn require_literals(key: &[Expr]) -> Result<()> {
    match key.iter().find(|part| !part.data_type.is_atomic()) {
        Some(part) => Err(Decline::KeyType { key: part.to_string(), data_type: part.data_type.clone() }),
        None => Ok(()),
    }
}

/// One equality of a join's condition.
#[derive(Debug, Clone)]
pub struct JoinKey {
    /// Each side's expression, cast to the type in which Spark compares them. Rows that match therefore agree on
    /// whether their key is hot.
    pub sides: Sides<Expr>,
    pub null_safe: bool,
}

impl JoinKey {
    pub fn new(written: Sides<Expr>, null_safe: bool, coercion: Coercion) -> Result<Self> {
        let Some(data_type) = Expr::compared_type(written.each_ref(), coercion) else {
            let [left, right] = written.map(|side| side.data_type);
            return Err(Decline::Comparison(left, right));
        };
        // The join may never see a malformed value that a filter removes, so we must not fail on it either.
        let may_fail = |value: &Expr| coercion.ansi && value.data_type == DataType::String;
        let cast = |side: Expr| match (&side.op, &side.operands[..]) {
            _ if side.data_type != data_type => side.clone().cast(&data_type, may_fail(&side)),
            (Op::Cast { .. }, [text]) if may_fail(text) && data_type.is_atomic() => text.clone().cast(&data_type, true),
            _ => side,
        };
        Ok(Self { sides: written.map(cast), null_safe })
    }
}

#[derive(Debug, Clone)]
pub struct Join {
    /// They share no column name.
    pub inputs: Sides<Relation>,
    /// As written.
    pub join_type: JoinType,
    pub condition: Expr,
    pub keys: Vec<JoinKey>,
    /// Why a key may have another value each time that it is computed for one row.
    pub volatile_key: Option<Nondeterminism>,
    /// The same for the whole condition, and one pair of rows.
    pub volatile_condition: Option<Nondeterminism>,
    /// If the condition is more than its equalities: all the columns that it reads, of each side.
    pub predicate_columns: Option<Sides<Vec<Column>>>,
    /// The columns that the recipe must return.
    pub output: Vec<(Side, String)>,
    /// Whether another shuffle costs less than another reading of the inputs.
    pub prefers_one_pass: bool,
    /// Whether a key of text may be a `CHAR(n)` column that we do not know of.
    pub may_be_padded: bool,
}

impl Join {
    pub fn key(&self, side: Side) -> Vec<Expr> {
        self.keys.iter().map(|key| key.sides[side].clone()).collect()
    }
}

/// An aggregate or a window function, and the column that is to hold its result.
#[derive(Debug, Clone)]
pub struct Call {
    pub call: Expr,
    pub frame: Option<Frame>,
    pub output: String,
    /// Whether it is a `sum` of whole numbers that may raise an error if its rows are added up in other groups.
    pub may_overflow: bool,
}

impl Call {
    pub fn name(&self) -> &str {
        self.call.as_call().map_or("", |call| &call.name)
    }

    pub fn is_plain(&self) -> bool {
        self.call.as_call().is_some_and(|call| call.is_plain())
    }
}

/// Returns the key columns, then the calls' columns.
#[derive(Debug, Clone)]
pub struct Aggregate {
    pub input: Relation,
    pub keys: Vec<Column>,
    pub calls: Vec<Call>,
    /// The share of the hot keys' rows that is left once repeats are folded, if it was counted.
    pub distinct_share: Option<f64>,
}

/// The second half of an aggregate whose shuffle has run. Returns the key columns, then the calls' columns.
#[derive(Debug, Clone)]
pub struct Partials {
    /// For each call that ships its values: an aggregate of that call alone, over the values that the map tasks sent.
    pub unpacked: Vec<Aggregate>,
    /// The column of those inputs that says how many times a map task saw the value.
    pub repeats: String,
    /// The keys, and the results of the other calls.
    pub finished: Option<Relation>,
}

/// Calls that share a partitioning and an order. Returns the input's columns, then the calls' columns.
#[derive(Debug, Clone)]
pub struct Window {
    pub input: Relation,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<Call>,
    /// Sort keys of the hot keys' rows, from which the ranges are drawn.
    pub order_sample: Vec<KeyValues>,
    /// The ranges that an earlier window has left the input in.
    pub cut: Option<Cut>,
    /// Set only if every call is a rank.
    pub top: Option<Top>,
    /// The calls of the next window on the same key and order, which may read the results of `calls`. Computing them
    /// here spares that window a shuffle.
    pub later_calls: Vec<Call>,
    /// The input's columns that hold the results of `calls` already, as those were an earlier window's later calls.
    pub ready: Vec<String>,
    /// Whether a second reading of the input costs far less than a shuffle of it, as that of a finished shuffle does.
    pub is_cheap: bool,
    /// Without a key: whether each task's rows must all sort before the next task's.
    pub keeps_order: bool,
    /// What could give a retried task other rows, or other values to sort by or to carry to other ranges.
    pub unrepeatable: Option<Nondeterminism>,
    /// Whether rows that tie must be put in an order by all their stable columns, so that a retry gives each row the
    /// same results. Spark's checksums of a shuffle ask for that, and so does a later window that reads the results.
    pub breaks_all_ties: bool,
    /// Whether only rows that are alike then still tie, so that even a `row_number()` repeats on a retry.
    pub is_untied: bool,
}

/// A later filter keeps only the rows up to some rank.
#[derive(Debug, Clone, Copy)]
pub struct Top {
    /// The position of the rank among the window's calls.
    pub call: usize,
    pub rows: u64,
}

/// The shuffle ahead of a partitioned write. Returns the input's columns.
#[derive(Debug, Clone)]
pub struct Write {
    pub input: Relation,
    /// Plain columns.
    pub by: Vec<Expr>,
    /// False where the session cannot pass a `REBALANCE` hint on.
    pub may_hint: bool,
}
