//! Maps between Spark's types and Arrow's. Each Spark type has one canonical Arrow type, so the code after a scan has
//! few cases to handle.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as Arrow, Field, FieldRef, TimeUnit};
use unskew_model::{Column, DataType};

use crate::Result;

pub fn arrow_type(data_type: &DataType) -> Option<Arrow> {
    Some(match data_type {
        DataType::Boolean => Arrow::Boolean,
        DataType::TinyInt => Arrow::Int8,
        DataType::SmallInt => Arrow::Int16,
        DataType::Int => Arrow::Int32,
        DataType::BigInt => Arrow::Int64,
        DataType::Float => Arrow::Float32,
        DataType::Double => Arrow::Float64,
        DataType::Decimal(precision, scale) => Arrow::Decimal128(*precision, *scale as i8),
        DataType::Date => Arrow::Date32,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        DataType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
        DataType::String | DataType::Char(_) => Arrow::Utf8,
        DataType::Void => Arrow::Null,
        DataType::Binary => Arrow::Binary,
        DataType::Array(element) => Arrow::new_list(arrow_type(element)?, true),
        DataType::Struct(fields) => Arrow::Struct(
            fields
                .iter()
                .map(|field| Some(Field::new(&field.name, arrow_type(&field.data_type)?, true)))
                .collect::<Option<_>>()?,
        ),
        DataType::Map(..) | DataType::Other(_) | DataType::Unknown => return None,
    })
}

/// Returns the Spark type of an Arrow type. Unsigned integers are widened, as when Spark reads them from Parquet.
pub fn spark_type(arrow: &Arrow) -> DataType {
    match arrow {
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::TinyInt,
        Arrow::Int16 | Arrow::UInt8 => DataType::SmallInt,
        Arrow::Int32 | Arrow::UInt16 => DataType::Int,
        Arrow::Int64 | Arrow::UInt32 => DataType::BigInt,
        Arrow::UInt64 => DataType::Decimal(20, 0),
        Arrow::Float16 | Arrow::Float32 => DataType::Float,
        Arrow::Float64 => DataType::Double,
        Arrow::Decimal32(p, s @ 0..) | Arrow::Decimal64(p, s @ 0..) | Arrow::Decimal128(p, s @ 0..) => {
            DataType::Decimal(*p, *s as u8)
        }
        Arrow::Date32 | Arrow::Date64 => DataType::Date,
        Arrow::Timestamp(_, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(_, None) => DataType::TimestampNtz,
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::List(element) | Arrow::LargeList(element) => DataType::Array(Box::new(spark_type(element.data_type()))),
        Arrow::Struct(fields) => DataType::Struct(
            fields.iter().map(|field| Column::new(field.name(), spark_type(field.data_type()))).collect(),
        ),
        Arrow::Dictionary(_, values) => spark_type(values),
        Arrow::Map(entries, _)
            if let Arrow::Struct(pair) = entries.data_type()
                && pair.len() == 2 =>
        {
            DataType::Map(Box::new(spark_type(pair[0].data_type())), Box::new(spark_type(pair[1].data_type())))
        }
        Arrow::Null => DataType::Void,
        other => DataType::Other(other.to_string()),
    }
}

pub fn canonical_type(arrow: &Arrow) -> Arrow {
    let field = |field: &FieldRef| Arc::new(Field::new(field.name(), canonical_type(field.data_type()), true));
    match arrow {
        Arrow::Struct(fields) => Arrow::Struct(fields.iter().map(field).collect()),
        other => arrow_type(&spark_type(other)).unwrap_or_else(|| other.clone()),
    }
}

pub fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(array, &canonical_type(array.data_type()))?)
}
