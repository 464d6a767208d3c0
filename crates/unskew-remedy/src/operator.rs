//! Descriptions of the operators that recipes replace: joins, aggregates, windows and partitioned writes.
//!
//! An operator's expressions print the names of its input columns without qualifiers.

use itertools::Itertools;
use unskew_model::coercion::Coercion;
use unskew_model::{Column, DataType, JoinType, KeyValues, Side, Sides};
use unskew_sql::frame::Frame;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::SortKey;
use unskew_sql::{Expr, Op};

use crate::expression::{Expression, call, column, sql};
use crate::{Decline, Result};

/// The most columns in a row's hash. More columns would hardly tell more rows apart, and each is written in the query.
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
    /// The name by which the recipe's steps read this input.
    pub name: String,
    /// The input's name in messages, which also starts the names of the steps that are made from the input.
    pub label: String,
    pub columns: Vec<Column>,
    /// The columns that have the same values when a task is retried.
    pub stable_columns: Vec<Column>,
    /// Why a second reading of the input could give other rows, if it could.
    pub nondeterminism: Option<Nondeterminism>,
    /// Whether Spark is known to push filters that are written later in the query down to this input.
    pub gains_filters: bool,
    /// Whether the names in `columns` are SQL text already, such as `orders.id`, and so need no quoting.
    pub has_spelled_names: bool,
}

impl Relation {
    /// A relation that no step reads. A remedy only hashes its columns, at their place in the query's text.
    pub fn to_hash(label: String, stable_columns: Vec<Column>) -> Self {
        let (name, columns) = Default::default();
        Self {
            name,
            label,
            columns,
            stable_columns,
            nondeterminism: None,
            gains_filters: false,
            has_spelled_names: true,
        }
    }

    /// Declines if a second reading of the input could give other rows.
    pub fn read_twice(&self) -> Result<()> {
        self.nondeterminism.clone().map_or(Ok(()), |cause| Err(Decline::ReadTwice { input: self.label.clone(), cause }))
    }

    /// The columns that [`Self::row_hash`] hashes.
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

    fn read(&self, Column { name, .. }: &Column) -> Expression {
        if self.has_spelled_names { sql(name) } else { column(name) }
    }

    /// An expression for a hash of a row's stable columns. Unlike `rand()`, the hash sends a row to the same place when
    /// the row's task is retried.
    pub(crate) fn row_hash(&self) -> Result<Expression> {
        self.row_hash_beside(&[])
    }

    /// An expression for a hash that spreads the rows of one key. Declines if only the key's own columns could be
    /// hashed.
    pub(crate) fn row_hash_beside(&self, key: &[Expr]) -> Result<Expression> {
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
            columns => Ok(call("hash", columns.iter().map(|column| self.read(column)))),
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
    /// Whether either side of the equality may be a column that its table declares as `CHAR(n)`, which Spark pads for a
    /// comparison.
    pub may_be_padded: bool,
}

impl JoinKey {
    pub fn new(written: Sides<Expr>, null_safe: bool, coercion: Coercion) -> Result<Self> {
        let Some(data_type) = Expr::compared_type(written.each_ref(), coercion) else {
            let [left, right] = written.map(|side| side.data_type);
            return Err(Decline::Comparison(left, right));
        };
        // The join may never see a malformed value that a filter removes, so a string key gets `try_cast`, which does
        // not fail on such a value.
        let may_fail = |value: &Expr| coercion.ansi && value.data_type == DataType::String;
        let cast = |side: Expr| match (&side.op, &side.operands[..]) {
            _ if side.data_type != data_type => side.clone().cast(&data_type, may_fail(&side)),
            (Op::Cast { .. }, [text]) if may_fail(text) && data_type.is_atomic() => text.clone().cast(&data_type, true),
            _ => side,
        };
        Ok(Self { sides: written.map(cast), null_safe, may_be_padded: false })
    }
}

#[derive(Debug, Clone)]
pub struct Join {
    /// The join's two inputs, which share no column name.
    pub inputs: Sides<Relation>,
    /// The join type as the query writes it, before Spark's optimiser narrows it.
    pub join_type: JoinType,
    pub condition: Expr,
    pub keys: Vec<JoinKey>,
    /// Why a key may have another value each time that it is computed for one row.
    pub volatile_key: Option<Nondeterminism>,
    /// Why the whole condition may have another value each time that it is computed for one pair of rows.
    pub volatile_condition: Option<Nondeterminism>,
    /// All the columns that the condition reads of each side. `None` if the condition has only the key's equalities.
    pub predicate_columns: Option<Sides<Vec<Column>>>,
    /// The columns that the recipe must return.
    pub output: Vec<(Side, String)>,
}

impl Join {
    pub fn key(&self, side: Side) -> Vec<Expr> {
        self.keys.iter().map(|key| key.sides[side].clone()).collect()
    }
}

/// An aggregate or a window function, and the column that is to hold its result.
#[derive(Debug, Clone)]
pub struct OperatorCall {
    pub call: Expr,
    pub frame: Option<Frame>,
    pub output: String,
    /// Whether the call is a `sum` of integers that may raise an overflow error if its rows are added in other groups.
    pub may_overflow: bool,
}

impl OperatorCall {
    pub fn name(&self) -> &str {
        self.call.as_call().map_or("", |call| &call.name)
    }

    pub fn is_plain(&self) -> bool {
        self.call.as_call().is_some_and(|call| call.is_plain())
    }
}

/// A `GROUP BY`. Its recipe returns the key columns, then the calls' columns.
#[derive(Debug, Clone)]
pub struct Aggregate {
    pub input: Relation,
    pub keys: Vec<Column>,
    pub calls: Vec<OperatorCall>,
    /// The share of the hot keys' rows that is left once repeats are folded, if it was counted.
    pub distinct_share: Option<f64>,
}

/// The final phase of an aggregate whose shuffle has already run. Its recipe returns the key columns, then the calls'
/// columns.
#[derive(Debug, Clone)]
pub struct Partials {
    /// For each call that shuffles its values: an aggregate of that call alone, over the values that the map tasks
    /// sent.
    pub unpacked: Vec<Aggregate>,
    /// The column, in the inputs of `unpacked`, that says how many times a map task saw the value.
    pub repeats: String,
    /// A relation with the keys and the finished results of the calls that are not in `unpacked`.
    pub finished: Option<Relation>,
}

/// Window calls that share a partitioning and an order. The recipe returns the input's columns, then the calls'
/// columns.
#[derive(Debug, Clone)]
pub struct Window {
    pub input: Relation,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<OperatorCall>,
    /// Sort keys of the hot keys' rows, from which the ranges are drawn.
    pub order_sample: Vec<KeyValues>,
    /// The range partitioning in which an earlier window's recipe has left the input.
    pub partitioning: Option<RangePartitioning>,
    /// A later filter's limit on a rank. Set only if every call is a ranking function.
    pub top: Option<Top>,
    /// The calls of the next window on the same key and order, which may read the results of `calls`. Computing them
    /// here spares that window a shuffle.
    pub later_calls: Vec<OperatorCall>,
    /// The input's columns that already hold the results of `calls`, because an earlier window computed them as its
    /// `later_calls`.
    pub ready: Vec<String>,
    /// Whether reading the input again costs far less than shuffling it, as when the input is a finished shuffle.
    pub is_cheap: bool,
    /// For a window without `PARTITION BY`: whether each task's rows must all sort before the next task's rows.
    pub keeps_order: bool,
    /// What could give a retried task other rows, or other values to sort by or to carry to other ranges.
    pub unrepeatable: Option<Nondeterminism>,
    /// Whether rows that tie in `ORDER BY` must be ordered by all their stable columns, so that a retry gives each row
    /// the same results. Spark's shuffle checksums require that, as does a later window that reads the results.
    pub breaks_all_ties: bool,
    /// Whether only identical rows still tie once ties are broken, so that even a `row_number()` repeats on a retry.
    pub is_untied: bool,
}

/// A filter above a window that keeps only the rows up to some rank, such as `rank <= 10`.
#[derive(Debug, Clone, Copy)]
pub struct Top {
    /// The position of the rank among the window's calls.
    pub call: usize,
    pub rows: u64,
}

/// The shuffle ahead of a partitioned write. Its recipe returns the input's columns.
#[derive(Debug, Clone)]
pub struct Write {
    pub input: Relation,
    /// The key that the rows are shuffled by. Each part is a plain column.
    pub by: Vec<Expr>,
    /// Whether the session can pass a `REBALANCE` hint on to Spark.
    pub may_hint: bool,
}

/// How a window's rows are partitioned into ranges. A later window on the same key and order can reuse the
/// partitioning.
#[derive(Debug, Clone)]
pub struct RangePartitioning {
    /// The column that holds each row's range id.
    pub column: String,
    /// The column that the rows are shuffled by instead of the range id. Set only where later ranges must land in later
    /// partitions.
    pub slot: Option<String>,
    pub(crate) first_id: i32,
    pub count: usize,
    /// How many sort keys the boundaries read. With no sort keys, rows are assigned to ranges by their hash.
    pub sort_keys: usize,
}
