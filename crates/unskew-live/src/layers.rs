//! Sorts the results of one `window` call into layers, so that a result can read an earlier one.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unskew_model::{SparkConf, same_name};
use unskew_rewrite::{Error, Result};
use unskew_sql::{Dialect, SharedWindow};

use crate::query::leaving_errors_to_spark;

/// Results that are computed together. Each is a name, and SQL with all its `OVER` clauses.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Layer(pub Vec<(String, String)>);

#[derive(Debug, Deserialize)]
pub struct WindowArguments {
    /// The names of the frame's columns.
    pub columns: Vec<String>,
    pub partition_by: Vec<String>,
    pub order_by: Vec<String>,
    pub results: Vec<(String, String)>,
}

impl WindowArguments {
    /// The name of one of the frame's columns always means that column, so a result that replaces one comes last.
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
