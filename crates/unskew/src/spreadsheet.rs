//! Finds and escapes the cells of CSV output that a spreadsheet would run as formulas.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use unskew_data::Result;
use unskew_engine::Query;
use unskew_model::units::counted;

/// Counts the cells that look like formulas. With `defuses`, it also puts an apostrophe before each.
pub struct Formulas {
    /// Whether each column is numeric. Numeric columns are skipped, as a negative number is no formula.
    is_number: Vec<bool>,
    defuses: bool,
    seen: u64,
}

fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

impl Formulas {
    pub fn new(query: &Query, defuses: bool) -> Self {
        Self { is_number: query.arrow_types().iter().map(DataType::is_numeric).collect(), defuses, seen: 0 }
    }

    fn cell<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        self.seen += u64::from(is_formula(text));
        if self.defuses && is_formula(text) { format!("'{text}").into() } else { text.into() }
    }

    /// An empty batch whose column names are the CSV header, with any formulas among them counted and defused.
    pub fn header(&mut self, names: &[String]) -> RecordBatch {
        let fields = names.iter().map(|name| Field::new(self.cell(name), DataType::Utf8, true));
        RecordBatch::new_empty(Arc::new(Schema::new(fields.collect_vec())))
    }

    /// Counts and defuses the formulas in a batch, whose columns must all be strings already.
    pub fn rows(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let column = |(at, column): (usize, &ArrayRef)| -> ArrayRef {
            let texts = column.as_string::<i32>();
            if self.is_number[at] || !texts.iter().flatten().any(is_formula) {
                return column.clone();
            }
            Arc::new(texts.iter().map(|text| text.map(|text| self.cell(text))).collect::<StringArray>())
        };
        Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().enumerate().map(column).collect())?)
    }

    pub fn note(&self) -> Option<String> {
        (self.seen > 0 && !self.defuses).then(|| {
            format!(
                "note: the values are exact, and a spreadsheet may run {} as a formula; --spreadsheet-safe prevents that",
                counted(self.seen, "cell")
            )
        })
    }
}
