//! Our own implementations of Spark's functions, where neither DataFusion nor `datafusion-spark` has one in the form
//! that we need.

pub mod arithmetic;
pub mod calendar;
pub mod hashing;
pub mod json;
pub mod json_fields;
pub mod nested;
mod percentile;
pub mod regexp;
pub mod sets;
pub mod text;
pub mod total;

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType as Arrow, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::{has_float_leaf, normalize_floats};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use foldhash::quality::FixedState;
use itertools::Itertools;
pub use percentile::Percentile;
use unskew_data::Result;
use unskew_data::spark::{self, OnError};

type KernelFunction = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A scalar function over Arrow arrays. Two kernels with the same name and return type count as equal, so they must
/// compute the same thing.
pub struct Kernel {
    name: String,
    pub returns: Arrow,
    pub is_cast: bool,
    run: Box<KernelFunction>,
    signature: Signature,
}

impl Kernel {
    fn new(name: String, returns: Arrow, run: Box<KernelFunction>) -> Self {
        Self { name, returns, is_cast: false, run, signature: Signature::variadic_any(Volatility::Immutable) }
    }
}

pub fn call(
    name: impl ToString,
    returns: Arrow,
    arguments: Vec<Expr>,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    ScalarUDF::from(Kernel::new(name.to_string(), returns, Box::new(run))).call(arguments)
}

pub fn cast(value: Expr, to: Arrow, on_error: OnError) -> Expr {
    let name = format!("cast to {} or {on_error:?}", spark::spark_type(&to));
    let kernel = Kernel::new(name, to.clone(), Box::new(move |arrays| spark::cast(&arrays[0], &to, on_error)));
    ScalarUDF::from(Kernel { is_cast: true, ..kernel }).call(vec![value])
}

/// Replaces every NaN with the positive NaN. Arrow sorts a NaN by its sign bit, which arithmetic often sets, whereas
/// Spark has one NaN, above every number.
pub fn one_nan(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        Arrow::Float32 => Arc::new(
            array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }),
        ),
        Arrow::Float64 => Arc::new(
            array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }),
        ),
        nested if has_float_leaf(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(one_nan(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

/// Gives the same bits to floats that Spark treats as equal, such as -0.0 and 0.0.
pub fn normalised(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(normalize_floats(&one_nan(array)?))
}

/// Encodes each value as bytes that are equal when the values are. NULL is encoded as bytes too.
pub fn as_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    let array = spark::canonical(array)?;
    let rows = RowConverter::new(vec![SortField::new(array.data_type().clone())])?.convert_columns(&[array])?;
    Ok(Arc::new(rows.try_into_binary()?))
}

/// Encodes each row of several arrays as one binary value, which is NULL if any of the row's values is.
pub fn together(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let arrays: Vec<ArrayRef> = arrays.iter().map(spark::canonical).try_collect()?;
    let fields = arrays.iter().map(|array| SortField::new(array.data_type().clone())).collect();
    let (offsets, bytes, _) = RowConverter::new(fields)?.convert_columns(&arrays)?.try_into_binary()?.into_parts();
    let nulls = arrays.iter().fold(None, |all, array| NullBuffer::union(all.as_ref(), array.logical_nulls().as_ref()));
    Ok(Arc::new(BinaryArray::new(offsets, bytes, nulls)))
}

/// Builds `value IN (listed)` as a look-up in a hash set. The list must have no NULL.
pub fn is_among(value: Expr, listed: &ArrayRef) -> Result<Expr> {
    let listed: HashSet<Vec<u8>> = as_bytes(listed)?.as_binary::<i32>().iter().flatten().map(Vec::from).collect();
    let name = format!("in {:x}", FixedState::default().hash_one(listed.iter().sorted().collect_vec()));
    Ok(call(name, Arrow::Boolean, vec![value], move |arrays| {
        let found = BooleanArray::from_unary(as_bytes(&arrays[0])?.as_binary::<i32>(), |bytes| listed.contains(bytes));
        Ok(Arc::new(BooleanArray::new(found.values().clone(), arrays[0].logical_nulls())))
    }))
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> datafusion::common::Result<Arrow> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let result = (self.run)(&ColumnarValue::values_to_arrays(&args.args)?)?;
        let result = datafusion::arrow::compute::cast(&result, &self.returns)?;
        let is_scalar = args.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        Ok(if is_scalar { ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?) } else { result.into() })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.returns) == (&other.name, &other.returns)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
