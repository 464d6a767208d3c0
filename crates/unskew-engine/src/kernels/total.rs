//! An ungrouped sum of bigints for ANSI mode, where an overflow is an error. It takes one pass, which vectorises.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType as Arrow, Decimal128Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

use super::arithmetic::sum_overflow;

pub const NAME: &str = "checked total";

pub fn function() -> AggregateUDF {
    let (returns, state) = (Arc::new(Arrow::Int64), Arc::new(vec![Arrow::Decimal128(38, 0)]));
    create_udaf(
        NAME,
        vec![Arrow::Int64],
        returns,
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Total(None)))),
        state,
    )
}

#[derive(Debug)]
struct Total(Option<i128>);

impl Total {
    fn add(&mut self, term: i128) {
        *self.0.get_or_insert(0) += term;
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let terms = values[0].as_primitive::<Int64Type>();
        if terms.null_count() > 0 || terms.is_empty() {
            terms
                .iter()
                .flatten()
                .map(i128::from)
                .reduce(|sum, term| sum + term)
                .into_iter()
                .for_each(|sum| self.add(sum));
            return Ok(());
        }
        // The terms' high and low 32 bits are added separately, because neither sum can overflow within a batch.
        let (high, low) =
            terms.values().iter().fold((0, 0), |(high, low), term| (high + (term >> 32), low + (term & 0xffff_ffff)));
        self.add((i128::from(high) << 32) + i128::from(low));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Decimal128(self.0, 38, 0)])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_primitive::<Decimal128Type>().iter().flatten().for_each(|sum| self.add(sum));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Int64(self.0.map(i64::try_from).transpose().map_err(|_| sum_overflow())?))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
