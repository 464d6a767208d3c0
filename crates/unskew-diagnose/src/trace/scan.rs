//! A logged file scan as a table that Spark SQL reads by its path.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::quote;

use super::expression::Value;
use super::{Column, Reading, Rows, Traced, Tracer};
use crate::plan::{PlanNode, attribute, list};

#[derive(Debug, Clone, PartialEq)]
pub struct TableRef {
    /// `parquet`, `csv`, `json` or `delta`.
    pub format: String,
    /// After `--map-path`.
    pub path: String,
    /// The stored columns that the job read, with its types for them.
    pub columns: Vec<unskew_model::Column>,
}

impl Tracer<'_> {
    pub(super) fn scan(&mut self, node: PlanNode) -> Traced<Rows> {
        let field = |name: &str| node.metadata.get(name).map_or("", String::as_str);
        let (location, paths) = (field("Location"), list(field("Location")));
        let is_delta = location.contains("Delta") || location.contains("Tahoe");
        let format = if is_delta { "delta".into() } else { field("Format").to_lowercase() };
        if paths.is_empty() || paths.iter().any(|path| path.ends_with("...")) {
            return Err("a scan whose paths the log cuts short; raise spark.sql.maxMetadataStringLength".into());
        }
        if !["parquet", "csv", "json", "delta", "orc", "avro"].contains(&&*format) {
            return Err(format!("a scan of {format}"));
        }
        let stored =
            if let DataType::Struct(fields) = DataType::parse(field("ReadSchema")) { fields } else { Vec::new() };
        // A password or a signature in a path must reach no report.
        let public = |path: &str| match path.split('?').next().unwrap_or(path).split_once("://") {
            Some((scheme, rest))
                if let Some((user, host)) = rest.split_once('@')
                    && user.contains(':') =>
            {
                format!("{scheme}://{host}")
            }
            _ => path.split('?').next().unwrap_or(path).to_owned(),
        };
        let tables = paths
            .iter()
            .map(|path| TableRef {
                format: format.clone(),
                path: (self.map_path)(&public(path)),
                columns: stored.clone(),
            })
            .collect_vec();
        let names = tables.iter().map(|table| format!("{format}.`{}`", table.path.replace('`', "``"))).collect_vec();
        let alias = self.aliases.fresh(tables[0].path.rsplit('/').next().unwrap_or_default());
        let from = if let [only] = &names[..] {
            only.clone()
        } else {
            format!("({})", names.iter().map(|name| format!("SELECT * FROM {name}")).join(" UNION ALL "))
        };
        self.tables.extend(tables);

        let column = |(name, id): (&str, u64)| {
            let data_type = stored
                .iter()
                .find(|column| column.name.eq_ignore_ascii_case(name))
                .map(|column| column.data_type.clone());
            let sql = format!("{alias}.{}", quote::name(name));
            // Read by its path, a text file has only strings.
            let sql = data_type
                .as_ref()
                .filter(|to| matches!(&*format, "csv" | "json") && to.is_atomic() && **to != DataType::String)
                .map_or(sql.clone(), |to| quote::cast(&sql, to));
            Column { id, name: name.into(), value: Ok(Value { sql, data_type }) }
        };
        let columns = self.output(node).iter().filter_map(|item| attribute(item)).map(column).collect();
        let mut rows = Rows { reading: Reading::of(&format!("{from} AS {alias}")), columns };
        list(field("PartitionFilters")).into_iter().try_for_each(|filter| self.add_filter(&mut rows, filter))?;
        Ok(rows)
    }
}
