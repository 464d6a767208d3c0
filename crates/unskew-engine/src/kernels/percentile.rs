//! Implements Spark's exact aggregate `percentile(value, fraction or fractions [, frequency])`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Percentile(Signature);

impl Default for Percentile {
    fn default() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

fn doubles() -> DataType {
    DataType::new_list(DataType::Float64, true)
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        "percentile"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if !(2..=3).contains(&types.len()) {
            return datafusion::common::plan_err!("percentile takes a value, a fraction and perhaps a frequency");
        }
        Ok(types
            .iter()
            .enumerate()
            .map(|(at, given)| if at == 1 && given.is_nested() { doubles() } else { DataType::Float64 })
            .collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[1].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(["values", "frequencies", "fractions"]
            .map(|part| Arc::new(Field::new(format!("{}[{part}]", args.name), doubles(), true)))
            .into())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return datafusion::common::not_impl_err!("percentile with DISTINCT");
        }
        Ok(Box::new(PercentileAccumulator {
            returns_list: args.return_type().is_nested(),
            ..PercentileAccumulator::default()
        }))
    }
}

#[derive(Debug, Default)]
struct PercentileAccumulator {
    /// The values that have been seen so far, each with its frequency.
    seen: Vec<(f64, f64)>,
    fractions: Vec<f64>,
    returns_list: bool,
}

fn list(values: impl Iterator<Item = f64>) -> ScalarValue {
    ScalarValue::List(ScalarValue::new_list_nullable(
        &values.map(ScalarValue::from).collect::<Vec<_>>(),
        &DataType::Float64,
    ))
}

fn numbers(array: &ArrayRef) -> impl Iterator<Item = Option<f64>> {
    array.as_primitive::<Float64Type>().iter()
}

impl Accumulator for PercentileAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if self.fractions.is_empty() && !columns[1].is_empty() {
            let given = columns[1].as_list_opt::<i32>().map_or(columns[1].slice(0, 1), |lists| lists.value(0));
            self.fractions = numbers(&given).flatten().collect();
        }
        let frequencies = columns.get(2).into_iter().flat_map(numbers).chain(std::iter::repeat(Some(1.0)));
        self.seen.extend(numbers(&columns[0]).zip(frequencies).filter_map(|(value, frequency)| value.zip(frequency)));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for row in 0..states[0].len() {
            let [values, frequencies, fractions] = [0, 1, 2].map(|part| states[part].as_list::<i32>().value(row));
            self.seen.extend(numbers(&values).flatten().zip(numbers(&frequencies).flatten()));
            if self.fractions.is_empty() {
                self.fractions = numbers(&fractions).flatten().collect();
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![
            list(self.seen.iter().map(|pair| pair.0)),
            list(self.seen.iter().map(|pair| pair.1)),
            list(self.fractions.iter().copied()),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        // Spark sorts a NaN above every number, whatever its sign.
        self.seen.sort_by(|(a, _), (b, _)| a.is_nan().cmp(&b.is_nan()).then(a.total_cmp(b)));
        let total: f64 = self.seen.iter().map(|pair| pair.1).sum();
        let at_rank = |rank: f64| {
            let mut passed = 0.0;
            self.seen
                .iter()
                .find(|pair| {
                    passed += pair.1;
                    passed > rank
                })
                .map_or(f64::NAN, |pair| pair.0)
        };
        let mut results = self.fractions.iter().filter(|_| total > 0.0).map(|fraction| {
            let rank = (total - 1.0) * fraction;
            let (low, high) = (at_rank(rank.floor()), at_rank(rank.ceil()));
            if low == high { low } else { (rank.ceil() - rank) * low + (rank - rank.floor()) * high }
        });
        match self.returns_list {
            true if total > 0.0 => Ok(list(results)),
            true => ScalarValue::try_from(doubles()),
            false => Ok(ScalarValue::Float64(results.next())),
        }
    }

    fn size(&self) -> usize {
        size_of_val(self) + 16 * self.seen.capacity()
    }
}
