//! Substitutes the values of `spark.sql`'s `args` into a statement, as literals of the types that Spark gives them.

use itertools::Itertools;
use serde::Deserialize;
use unskew_model::DataType;
use unskew_remedy::recipe::Select;
use unskew_rewrite::Result;
use unskew_sql::{Dialect, Unsupported, quote};

use crate::texts::TextColumns;
use crate::{Program, Remote};

/// A statement's parameters. Their values are the one row of the DataFrame `parameters`, in `c0`, `c1` and so on.
#[derive(Debug, Deserialize)]
pub struct Parameters {
    /// The parameters' names, or `None` if the parameters are positional.
    names: Option<Vec<String>>,
}

impl Parameters {
    pub(crate) fn put_into(&self, text: &str, dialect: &Dialect, engine: &Remote) -> Result<String> {
        let types = engine.frame_columns("parameters")?.into_iter().map(|column| column.data_type).collect_vec();
        let (texts, places) = (TextColumns(types.clone()), unskew_sql::parse(text, dialect)?.parameters);
        let row = engine.collect(Program::default(), [Select::from("parameters").items(texts.items())])?.concat();
        let values = texts.read(&row);
        if self.names.is_none() && places.len() != values.len() {
            return Err(Unsupported::construct("a ? outside the query").into());
        }
        let mut filled = text.to_owned();
        for (position, place) in places.iter().enumerate().rev() {
            let at = match (&self.names, place.of(text)) {
                (None, "?") => Some(position),
                (Some(names), marker) => names.iter().position(|name| marker.strip_prefix(':') == Some(name)),
                _ => None,
            };
            let literal = at.and_then(|at| literal(values[at].as_deref(), &types[at], dialect));
            let literal = literal.ok_or_else(|| Unsupported::construct(format!("the value of {}", place.of(text))))?;
            filled.replace_range(place.start..place.end, &format!(" {literal} "));
        }
        Ok(filled)
    }
}

fn literal(value: Option<&str>, data_type: &DataType, dialect: &Dialect) -> Option<String> {
    match (value, data_type) {
        (None, DataType::Void) => Some("NULL".into()),
        (None, _) => data_type.is_atomic().then(|| quote::cast("NULL", data_type)),
        (Some(text), DataType::String) if dialect.has_raw_strings && quote::string(text).contains('\\') => None,
        (Some(text), DataType::BigInt) => Some(format!("{text}L")),
        (Some(text), DataType::SmallInt | DataType::TinyInt) => Some(quote::cast(text, data_type)),
        (Some(text), _) => quote::literal(text, data_type),
    }
}
