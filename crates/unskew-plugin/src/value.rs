//! Spark's columns and expressions, as recipes may use them.
//!
//! The user's own expressions never become SQL. Each is a call such as `opaque_3(c12, c40)`, which the Scala half
//! swaps for the real one after Spark has optimised the recipe.

use serde::{Deserialize, Deserializer};
use unskew_model::DataType;
use unskew_remedy::operator;
use unskew_sql::expr::{Direction, Interval};
use unskew_sql::functions::{self, Determinism};
use unskew_sql::plan::{self, FrameBound};
use unskew_sql::{ColumnId, Expr};

const MAX_DECIMAL_DIGITS: u32 = 38;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Column {
    /// Spark's id of the expression.
    pub id: usize,
    /// The user's name for it, which is only ever shown.
    pub label: String,
    #[serde(rename = "type", deserialize_with = "data_type")]
    pub data_type: DataType,
    /// It has the same values when its task is retried.
    pub is_stable: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Value {
    Column(Column),
    Integer {
        value: i32,
    },
    Opaque {
        id: usize,
        columns: Vec<Column>,
        #[serde(rename = "type", deserialize_with = "data_type")]
        data_type: DataType,
    },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct SortKey {
    pub value: Value,
    pub descending: bool,
    pub nulls_first: bool,
}

/// Of an aggregate or a window function.
#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    pub name: String,
    /// `None` where SQL's call of that name would not be the same function.
    pub arguments: Option<Vec<Value>>,
    pub ignores_nulls: bool,
    pub frame: Option<Frame>,
    pub output: Column,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Frame {
    counts_rows: bool,
    first: Bound,
    last: Bound,
    text: String,
}

/// A distance is negative for `PRECEDING`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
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

impl Column {
    pub fn name(&self) -> String {
        format!("c{}", self.id)
    }

    pub fn named(&self) -> unskew_model::Column {
        unskew_model::Column::new(self.name(), self.data_type.clone())
    }

    pub fn read(&self) -> Expr {
        Expr::column(ColumnId::numbered(self.id), &self.name(), self.data_type.clone())
    }
}

impl Value {
    pub fn read(&self) -> Expr {
        match self {
            Self::Column(column) => column.read(),
            Self::Integer { value } => Expr::integer(*value),
            Self::Opaque { id, columns, data_type } => {
                Expr::call(&format!("opaque_{id}"), columns.iter().map(Column::read).collect(), data_type.clone())
            }
        }
    }

    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Column(column) => std::slice::from_ref(column),
            Self::Integer { .. } => &[],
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

impl Call {
    fn is_running(&self) -> bool {
        self.frame.as_ref().is_some_and(|frame| [frame.first, frame.last].contains(&Bound::Unbounded))
    }

    /// A mean of whole numbers adds them exactly up to 2^53, and Spark itself computes a bounded frame.
    pub fn adds_floats_across_ranges(&self) -> bool {
        let adds = functions::find(&self.name).is_some_and(|own| own.determinism == Determinism::FloatSum);
        let is_exact =
            |argument: &Value| argument.read().data_type.is_integer() && matches!(&*self.name, "avg" | "mean");
        adds && self.is_running()
            && self.output.data_type.is_floating()
            && !self.arguments.iter().flatten().all(is_exact)
    }

    /// Whether its type lets a sum of so many decimals overflow in one range, which Spark's own running sum might not.
    pub fn may_overflow_in_a_range(&self, rows: u64) -> bool {
        let overflows = |argument: &Value| match argument.read().data_type {
            DataType::Decimal(digits, _) => u32::from(digits) + rows.max(1).ilog10() >= MAX_DECIMAL_DIGITS,
            _ => false,
        };
        self.name == "sum" && self.is_running() && self.arguments.iter().flatten().any(overflows)
    }

    /// Whether its results would show in which order rows that tie have arrived.
    pub fn shows_arrival(&self) -> bool {
        let picks_by_value = matches!(&*self.name, "max_by" | "min_by");
        let takes_in_order = functions::find(&self.name).is_some_and(|own| own.determinism == Determinism::RowOrder);
        let has_some_rows = |frame: &Frame| frame.counts_rows && [frame.first, frame.last] != [Bound::Unbounded; 2];
        (takes_in_order && !picks_by_value) || self.frame.as_ref().is_some_and(has_some_rows)
    }

    /// `None` for a call that has no form in SQL.
    pub fn read(&self) -> Option<operator::Call> {
        let mut arguments = self.arguments.as_deref()?;
        // Spark has made count(1) of count(*), and a recipe would carry that 1 through its shuffles.
        if let ("count", [Value::Integer { .. }], true) = (&*self.name, arguments, self.is_running()) {
            arguments = &[];
        }
        let call = Expr::call(&self.name, arguments.iter().map(Value::read).collect(), self.output.data_type.clone());
        Some(operator::Call {
            call: if self.ignores_nulls { call.ignoring_nulls() } else { call },
            frame: self.frame.as_ref().map(Frame::read),
            output: self.output.name(),
        })
    }
}

impl Frame {
    fn read(&self) -> plan::Frame {
        let [first, last] = [self.first, self.last].map(|bound| match bound {
            Bound::Unbounded => FrameBound::Unbounded,
            Bound::CurrentRow => FrameBound::CurrentRow,
            Bound::Offset(offset) => FrameBound::Offset(offset),
            Bound::Months(months) => FrameBound::Interval(Interval::Months(months)),
            Bound::Days(days) => FrameBound::Interval(Interval::Days(days)),
            Bound::Microseconds(span) => FrameBound::Interval(Interval::Microseconds(span)),
            Bound::Other => FrameBound::Other,
        });
        plan::Frame { counts_rows: self.counts_rows, first, last, text: self.text.clone() }
    }
}
