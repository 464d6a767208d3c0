//! A range's own sum can overflow where no running total does, as when large values of both signs take turns. In ANSI
//! mode that would raise an error, so whole numbers are added up as decimals, and the result is cast back.

use unskew_model::DataType;
use unskew_sql::quote;

use crate::operator::Call;
use crate::recipe::{Item, Step};

/// It holds any `BIGINT`, and Spark sums it in ten more digits.
const WIDE_INTEGER: DataType = DataType::Decimal(20, 0);

pub fn widen(sum: &mut Call) {
    sum.call.operands[0] = sum.call.operands[0].clone().cast(&WIDE_INTEGER, false);
}

/// Casts a result back to `BIGINT`, which raises an error just where Spark's own sum would have overflowed.
pub fn narrow(output: &str, steps: &mut [Step]) {
    let items = steps.last_mut().into_iter().flat_map(|step| &mut step.branches).flat_map(|select| &mut select.items);
    for item in items {
        let wide = match item {
            Item::Column(name) if name == output => name.clone(),
            Item::Named { expression, name } if name == output => expression.clone(),
            _ => continue,
        };
        *item = Item::named(quote::cast(&wide, &DataType::BigInt), output);
    }
}
