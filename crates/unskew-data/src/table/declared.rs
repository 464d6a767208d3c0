//! Finds the column types that only Spark's JSON copy of a schema shows, such as `CHAR(n)` and variants. In the data
//! files, such columns look like plain strings or structs.

use serde_json::Value;
use unskew_model::{Column, DataType};

/// Returns the columns whose types the data files hide, given a schema as Spark's JSON. Returns no columns if the
/// schema does not parse.
pub fn columns(schema: &str) -> Vec<Column> {
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    let column =
        |field: &Value| Some(Column::new(field["name"].as_str()?, char_type(field).or_else(|| hidden_type(field))?));
    schema["fields"].as_array().into_iter().flatten().filter_map(column).collect()
}

/// Returns a field's declared type, if the type is or contains `CHAR(n)`, whose values Spark pads.
fn char_type(field: &Value) -> Option<DataType> {
    let declared = DataType::parse(field["metadata"]["__CHAR_VARCHAR_TYPE_STRING"].as_str()?);
    declared.contains(&|inner| matches!(inner, DataType::Char(_))).then_some(declared)
}

/// Finds a collation, variant, user-defined type or interval anywhere in `part`, the JSON of a field or of a type.
fn hidden_type(part: &Value) -> Option<DataType> {
    let mut collations = part["metadata"]["__COLLATIONS"].as_object().into_iter().flatten();
    let name = match part.as_str() {
        _ if collations.any(|(_, name)| !name.as_str().is_some_and(|name| name.ends_with("UTF8_BINARY"))) => {
            "a string with a collation"
        }
        Some("variant") => "a variant",
        Some("udt") => "of a user-defined type",
        Some(name) if name.starts_with("interval") => "an interval",
        _ => {
            let types = ["type", "elementType", "keyType", "valueType"].into_iter().filter_map(|key| part.get(key));
            return types.chain(part["fields"].as_array().into_iter().flatten()).find_map(hidden_type);
        }
    };
    Some(DataType::Other(name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_the_files_hide() {
        let schema = r#"{"type": "struct", "fields": [
            {"name": "plain", "type": "string", "metadata": {"__CHAR_VARCHAR_TYPE_STRING": "varchar(5)"}},
            {"name": "code", "type": "string", "metadata": {"__CHAR_VARCHAR_TYPE_STRING": "char(5)"}},
            {"name": "docs", "type": {"type": "array", "elementType": "variant"}, "metadata": {}},
            {"name": "city", "type": "string", "metadata": {"__COLLATIONS": {"city": "spark.UTF8_LCASE"}}}]}"#;
        let found: Vec<_> =
            columns(schema).iter().map(|column| format!("{}: {}", column.name, column.data_type)).collect();
        assert_eq!(found, ["code: char(5)", "docs: a variant", "city: a string with a collation"]);
    }
}
