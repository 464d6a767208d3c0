//! Sorts the results of one `unskew.window` call into layers, so that a result can read an earlier result.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unskew_model::{SparkConf, same_name};
use unskew_rewrite::{Error, Result};
use unskew_sql::{Dialect, SharedWindow};

use crate::query::leaving_errors_to_spark;

/// Window results that are computed in one step. Each pair is a name, and SQL with all its `OVER` clauses written out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Layer(pub Vec<(String, String)>);

#[derive(Debug, Deserialize)]
pub struct WindowArguments {
    /// The names of the input DataFrame's columns.
    pub columns: Vec<String>,
    pub partition_by: Vec<String>,
    pub order_by: Vec<String>,
    pub results: Vec<(String, String)>,
}

impl WindowArguments {
    /// Groups the results into layers. An input column's name always means that input column, so a result that replaces
    /// an input column goes into the last layer.
    pub fn layers(&self) -> Result<Vec<Layer>> {
        let clause = |keywords: &str, items: &[String]| match items {
            [] => String::new(),
            _ => format!("{keywords} {}\n", items.iter().join("\n, ")),
        };
        let window = SharedWindow {
            partition_by: clause("PARTITION BY", &self.partition_by),
            order_by: clause("ORDER BY", &self.order_by),
        };
        let dialect = Dialect::standard(&SparkConf::default());
        let (mut layers, mut open, mut replacing) = (Vec::new(), Layer::default(), Vec::new());
        for (name, text) in &self.results {
            let result = leaving_errors_to_spark(window.complete(text, &dialect).map_err(Error::from))?;
            if result.names.iter().any(|read| open.0.iter().any(|(name, _)| same_name(name, read))) {
                layers.push(std::mem::take(&mut open));
            }
            let replaces = self.columns.iter().any(|column| same_name(column, name));
            if replaces { &mut replacing } else { &mut open.0 }.push((name.clone(), result.text));
        }
        open.0.extend(replacing);
        layers.push(open);
        Ok(layers)
    }
}
