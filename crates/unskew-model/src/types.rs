//! Spark's data types, as its DDL strings spell them.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum DataType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal(u8, u8),
    Date,
    Timestamp,
    TimestampNtz,
    String,
    Binary,
    Array(Box<DataType>),
    Struct(Vec<Column>),
    Map(Box<DataType>, Box<DataType>),
    /// `CHAR(n)`. Spark pads its values in some comparisons but not in others, so we cannot match a value of this type.
    Char(u32),
    /// The type of a bare NULL.
    Void,
    /// A type that we do not model, such as a variant or a collated string, under Spark's name for it.
    Other(String),
    /// A type that only Spark can tell, such as the result type of a UDF.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }
}

/// Whether Spark takes two names for the same name. By default Spark ignores case.
pub fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// What a cast does with a value that does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OnError {
    /// The cast raises an error, as in ANSI mode.
    Fail,
    /// The cast returns NULL, as `TRY_CAST` does.
    Null,
    /// The cast returns NULL, but reads `'1.5'` as the integer 1, as it does without ANSI mode.
    Legacy,
}

impl OnError {
    pub fn of_cast(ansi: bool) -> Self {
        if ansi { Self::Fail } else { Self::Legacy }
    }
}

const MAX_NESTING: usize = 100;

impl DataType {
    /// Parses a DDL type such as `decimal(10,2)` or `struct<a:int>`. Text that is not understood becomes
    /// [`DataType::Other`].
    pub fn parse(text: &str) -> Self {
        Self::parse_nested(text.trim(), 0).unwrap_or_else(|| Self::Other(text.trim().to_owned()))
    }

    fn parse_nested(text: &str, depth: usize) -> Option<Self> {
        let lower = text.to_ascii_lowercase();
        let inside = |open: &str, close: char| {
            (lower.starts_with(open) && text.ends_with(close)).then(|| &text[open.len()..text.len() - 1])
        };
        let inner = |text: &str| Self::parse_nested(text.trim(), depth + 1).unwrap_or(Self::Other(text.to_owned()));
        if depth > MAX_NESTING {
            return None;
        }
        if let Some(element) = inside("array<", '>') {
            return Some(Self::Array(Box::new(inner(element))));
        }
        if let Some([key, value]) = inside("map<", '>').map(split_top_level).as_deref() {
            return Some(Self::Map(Box::new(inner(key)), Box::new(inner(value))));
        }
        if let Some(length) = inside("char(", ')') {
            return length.parse().ok().map(Self::Char);
        }
        if let Some(fields) = inside("struct<", '>') {
            let field = |text: &str| {
                let (name, data_type) = text.split_once(':')?;
                Some(Column::new(name.trim().trim_matches('`'), inner(data_type)))
            };
            // A truncated schema ends in "... 3 more fields", which is skipped as it is not a field.
            return Some(Self::Struct(split_top_level(fields).into_iter().filter_map(field).collect()));
        }
        if let Some(digits) = inside("decimal(", ')') {
            let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            return ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal(precision, scale));
        }
        Some(match lower.as_str() {
            "boolean" => Self::Boolean,
            "tinyint" | "byte" => Self::TinyInt,
            "smallint" | "short" => Self::SmallInt,
            "int" | "integer" => Self::Int,
            "bigint" | "long" => Self::BigInt,
            "float" | "real" => Self::Float,
            "double" => Self::Double,
            "decimal" => Self::Decimal(10, 0),
            "date" => Self::Date,
            "timestamp" | "timestamp_ltz" => Self::Timestamp,
            "timestamp_ntz" => Self::TimestampNtz,
            "string" => Self::String,
            "binary" => Self::Binary,
            "void" => Self::Void,
            _ if inside("varchar(", ')').is_some() => Self::String,
            _ => return None,
        })
    }

    /// The precision of the decimal to which Spark widens an integer type, or `None` for any other type.
    pub fn integer_digits(&self) -> Option<u8> {
        match self {
            Self::TinyInt => Some(3),
            Self::SmallInt => Some(5),
            Self::Int => Some(10),
            Self::BigInt => Some(20),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        self.integer_digits().is_some()
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_floating() || matches!(self, Self::Decimal(..))
    }

    pub fn is_temporal(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampNtz)
    }

    /// Whether a value of this type is a single value that can be written as a literal.
    pub fn is_atomic(&self) -> bool {
        self.is_numeric() || self.is_temporal() || matches!(self, Self::Boolean | Self::String | Self::Binary)
    }

    /// Whether this type, or one nested in it, passes a test.
    pub fn contains(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) => element.contains(test),
                Self::Struct(fields) => fields.iter().any(|field| field.data_type.contains(test)),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                _ => false,
            }
    }

    /// Whether Spark can hash, group and order values of this type, and we can hash them as Spark does.
    pub fn is_hashable(&self) -> bool {
        match self {
            Self::Array(element) => element.is_hashable(),
            Self::Struct(fields) => fields.iter().all(|field| field.data_type.is_hashable()),
            other => other.is_atomic(),
        }
    }

    /// A guess at the bytes that a value adds to a shuffled row, for when no row has been seen.
    pub fn default_width(&self) -> u64 {
        match self {
            Self::Decimal(19.., _) => 24,
            Self::String | Self::Char(_) | Self::Unknown => 32,
            Self::Struct(fields) => 16 + fields.iter().map(|field| field.data_type.default_width()).sum::<u64>(),
            Self::Binary | Self::Array(_) | Self::Map(..) | Self::Other(_) => 108,
            _ => 8,
        }
    }
}

fn split_top_level(text: &str) -> Vec<&str> {
    let mut depth = 0_i64;
    text.split(|character| {
        depth += i64::from(matches!(character, '<' | '(')) - i64::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    })
    .collect()
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::TimestampNtz => f.write_str("timestamp_ntz"),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}:{}", field.name, field.data_type)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Other(name) => f.write_str(name),
            simple => f.write_str(&format!("{simple:?}").to_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ddl_strings_round_trip() {
        for text in ["bigint", "array<decimal(10,2)>", "struct<a:int,B:struct<c:map<int,string>,d:timestamp_ntz>>"] {
            assert_eq!(DataType::parse(text).to_string(), text);
        }
        assert!(!DataType::parse("string collate UTF8_LCASE").is_hashable());
    }
}
