//! The catalog and the schema in which Spark looks up a table's name, as `USE` sets them.

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Namespace {
    catalog: Option<String>,
    schema: Vec<String>,
}

impl Namespace {
    /// The namespace that a session starts in: the schema `default` of the default catalog.
    pub fn first() -> Self {
        Self { catalog: None, schema: vec!["default".into()] }
    }

    pub fn of_catalog(catalog: &str) -> Self {
        Self { catalog: Some(catalog.into()), ..Self::first() }
    }

    /// The namespace after the statement `USE name`.
    pub fn using(&self, name: &[String]) -> Self {
        match name {
            [catalog, schema @ ..] if !schema.is_empty() => {
                Self { catalog: Some(catalog.clone()), schema: schema.into() }
            }
            _ => Self { catalog: self.catalog.clone(), schema: name.into() },
        }
    }

    pub fn has_catalog_of(&self, other: &Self) -> bool {
        self.catalog == other.catalog
    }

    /// Prefixes a table's name with the catalog and schema that it lacks, as far as the namespace knows them.
    pub fn qualified(&self, name: &[String]) -> Vec<String> {
        let schema = match name {
            [_] => &self.schema[..],
            [_, table] if !is_path(table) => &[],
            _ => return name.into(),
        };
        self.catalog.iter().chain(schema).chain(name).cloned().collect()
    }
}

/// Whether the last part of a name such as ``parquet.`data/orders` `` is a path.
pub fn is_path(part: &str) -> bool {
    part.contains(['/', '\\', '.'])
}
