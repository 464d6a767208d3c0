//! Describes Spark's columns and expressions in the form in which recipes may use them.
//!
//! The user's own expressions never become SQL. A recipe calls a placeholder function for each of them, and the Scala
//! half swaps the real expression back in after the recipe has been optimised.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use unskew_model::DataType;
use unskew_remedy::operator;
use unskew_sql::expr::{Direction, Interval};
use unskew_sql::frame::FrameBound;
use unskew_sql::functions::{self, Determinism};
use unskew_sql::{Expr, plan};

const MAX_DECIMAL_DIGITS: u32 = 38;
/// The limit up to which a double holds every whole number exactly.
const EXACT_IN_A_DOUBLE: f64 = (1_u64 << 53) as f64;

/// Spark's id of an attribute.
pub type ColumnId = u64;

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub id: ColumnId,
    /// The user's name for the column, which appears only in messages.
    pub label: String,
    #[serde(deserialize_with = "data_type")]
    #[schemars(with = "String")]
    pub data_type: DataType,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Value {
    Column(Column),
    Integer(i32),
    Opaque {
        id: usize,
        columns: Vec<Column>,
        #[serde(deserialize_with = "data_type")]
        #[schemars(with = "String")]
        data_type: DataType,
    },
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SortKey {
    pub value: Value,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A call of an aggregate function or a window function.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegionCall {
    pub name: String,
    /// The call's arguments, or `None` if a SQL call of `name` would not be the same function.
    #[serde(deserialize_with = "Option::deserialize")]
    pub arguments: Option<Vec<Value>>,
    pub ignores_nulls: bool,
    #[serde(deserialize_with = "Option::deserialize")]
    pub frame: Option<Frame>,
    /// The largest absolute value of the call's whole-number argument in any row, if the map tasks measured the
    /// argument.
    #[serde(deserialize_with = "Option::deserialize")]
    pub largest_argument: Option<u64>,
    pub output: Column,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Frame {
    counts_rows: bool,
    first: Bound,
    last: Bound,
    text: String,
}

/// One end of a window frame. A distance is negative for `PRECEDING`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Unbounded,
    CurrentRow,
    Offset(i64),
    Months(i32),
    Days(i32),
    Microseconds(i64),
    Other,
}

fn data_type<'de, D: Deserializer<'de>>(text: D) -> Result<DataType, D::Error> {
    Ok(DataType::parse(&String::deserialize(text)?))
}

/// Returns the name of the placeholder function that stands for one of the user's expressions in a recipe.
pub fn function_name(id: usize) -> String {
    format!("opaque_{id}")
}

impl Column {
    pub fn name(&self) -> String {
        format!("c{}", self.id)
    }

    pub fn named(&self) -> unskew_model::Column {
        unskew_model::Column::new(self.name(), self.data_type.clone())
    }

    pub fn read(&self) -> Expr {
        Expr::column(unskew_sql::ColumnId::numbered(self.id as usize), &self.name(), self.data_type.clone())
    }
}

impl Value {
    pub fn read(&self) -> Expr {
        match self {
            Self::Column(column) => column.read(),
            Self::Integer(value) => Expr::integer(*value),
            Self::Opaque { id, columns, data_type } => {
                Expr::call(&function_name(*id), columns.iter().map(Column::read).collect(), data_type.clone())
            }
        }
    }

    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Column(column) => std::slice::from_ref(column),
            Self::Integer(_) => &[],
            Self::Opaque { columns, .. } => columns,
        }
    }
}

impl SortKey {
    pub fn read(&self) -> plan::SortKey {
        let direction = Direction { descending: self.descending, nulls_first: self.nulls_first };
        plan::SortKey { value: self.value.read(), direction }
    }
}

impl RegionCall {
    fn is_running(&self) -> bool {
        self.frame.as_ref().is_some_and(|frame| [frame.first, frame.last].contains(&Bound::Unbounded))
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.arguments.iter().flatten().flat_map(Value::columns)
    }

    /// Returns the largest absolute sum of the call's argument over `rows` rows, or `None` unless the argument is a
    /// whole number.
    fn largest_sum(&self, rows: u64) -> Option<f64> {
        let bits = match self.arguments.as_ref()?.first()?.read().data_type {
            DataType::TinyInt => 7,
            DataType::SmallInt => 15,
            DataType::Int => 31,
            DataType::BigInt => 63,
            _ => return None,
        };
        Some(self.largest_argument.unwrap_or(1 << bits) as f64 * rows as f64)
    }

    /// Whether computing the call in ranges would round its floats differently. A bounded frame is safe because Spark
    /// itself computes it, and a mean of whole numbers is exact as long as their sum is exact.
    pub fn adds_floats_across_ranges(&self, rows: u64) -> bool {
        let adds = functions::find(&self.name).is_some_and(|function| function.determinism == Determinism::FloatSum);
        let is_exact = self.is_mean() && self.largest_sum(rows).is_some_and(|sum| sum <= EXACT_IN_A_DOUBLE);
        adds && self.is_running() && self.output.data_type.is_floating() && !is_exact
    }

    pub fn is_mean(&self) -> bool {
        matches!(&*self.name, "avg" | "mean")
    }

    /// Whether a sum of some of the rows could pass the limit of `BIGINT`, though none of Spark's own sums does.
    pub fn may_overflow_bigint(&self, rows: u64) -> bool {
        let is_of_integers = self.name == "sum" && self.output.data_type == DataType::BigInt;
        is_of_integers && self.largest_sum(rows).is_none_or(|sum| sum >= i64::MAX as f64)
    }

    /// Whether a sum of some of the rows could pass the limit of `DECIMAL`, which has no wider type to sum in. Without
    /// ANSI mode, the overflow would show only in a total that one range carries to another.
    pub fn may_overflow_decimal(&self, rows: u64, ansi: bool) -> bool {
        let overflows = |argument: &Value| match argument.read().data_type {
            DataType::Decimal(digits, _) => u32::from(digits) + rows.max(1).ilog10() >= MAX_DECIMAL_DIGITS,
            _ => false,
        };
        (self.name == "sum" || self.is_mean())
            && (self.is_running() || ansi)
            && self.arguments.iter().flatten().any(overflows)
    }

    /// Whether any total that the call computes over `rows` rows could overflow in ANSI mode.
    pub fn may_overflow(&self, rows: u64) -> bool {
        let adds_up = self.name == "sum" || self.is_mean();
        self.may_overflow_bigint(rows)
            || self.may_overflow_decimal(rows, true)
            || (adds_up && (self.arguments.is_none() || !self.output.data_type.is_numeric()))
    }

    /// Whether the call's results depend on the order in which tied rows arrive.
    pub fn shows_arrival(&self) -> bool {
        let has_some_rows = |frame: &Frame| frame.counts_rows && [frame.first, frame.last] != [Bound::Unbounded; 2];
        let counts_rows = functions::find(&self.name).is_some_and(|function| function.determinism == Determinism::Ties);
        functions::takes_rows_in_order(&self.name) || counts_rows || self.frame.as_ref().is_some_and(has_some_rows)
    }

    /// Returns the call as a recipe takes it, or `None` if the call has no form in SQL.
    pub fn read(&self) -> Option<operator::OperatorCall> {
        let mut arguments = self.arguments.as_deref()?;
        // Spark has turned count(*) into count(1), and a recipe would carry that 1 through its shuffles.
        if let ("count", [Value::Integer(_)], true) = (&*self.name, arguments, self.is_running()) {
            arguments = &[];
        }
        let call = Expr::call(&self.name, arguments.iter().map(Value::read).collect(), self.output.data_type.clone());
        Some(operator::OperatorCall {
            call: if self.ignores_nulls { call.ignoring_nulls() } else { call },
            frame: self.frame.as_ref().map(Frame::read),
            output: self.output.name(),
            may_overflow: false,
        })
    }
}

impl Frame {
    fn read(&self) -> unskew_sql::frame::Frame {
        let [first, last] = [self.first, self.last].map(|bound| match bound {
            Bound::Unbounded => FrameBound::Unbounded,
            Bound::CurrentRow => FrameBound::CurrentRow,
            Bound::Offset(offset) => FrameBound::Offset(offset),
            Bound::Months(months) => FrameBound::Interval(Interval::Months(months)),
            Bound::Days(days) => FrameBound::Interval(Interval::Days(days)),
            Bound::Microseconds(span) => FrameBound::Interval(Interval::Microseconds(span)),
            Bound::Other => FrameBound::Other,
        });
        unskew_sql::frame::Frame { counts_rows: self.counts_rows, first, last, text: self.text.clone() }
    }
}
