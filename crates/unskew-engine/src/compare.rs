//! Compares the rows of two queries as multisets, in fixed memory, and lists the columns that could not be compared.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{cast, is_null};
use datafusion::arrow::datatypes::{DataType as Arrow, Float64Type};
use itertools::Itertools;
use unskew_data::{Error, Result, spark};
use unskew_model::DataType;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::{Bound, ColumnId};

use crate::{Query, Session};

/// The relative tolerance for comparing floats. Two queries may add a sum's terms in different orders, which changes
/// about the last three digits of a double.
const TOLERANCE: f64 = 1e-9;

#[derive(Debug, Clone)]
pub struct Comparison {
    pub rows: u64,
    pub difference: Option<String>,
    /// Whether the results are exactly equal, down to the last digits of their floats.
    pub is_identical: bool,
    pub compared_columns: usize,
    /// The name of each column whose values were not compared, and the reason.
    pub left_out: Vec<(String, String)>,
}

/// Runs both queries, and compares their results.
pub fn compare(session: &Session, original: &Bound, fixed: &Bound) -> Result<Comparison> {
    let [before, after] =
        [original, fixed].map(|bound| bound.output.clone().map_err(|reason| Error::Declined(reason.to_string())));
    let (before, after) = (before?.columns, after?.columns);
    let random_cause = |column: &ColumnId| match &original.plan[*column].nondeterminism {
        Some(Nondeterminism::Function(name))
            if unskew_sql::functions::find(name)
                .is_some_and(|function| function.kind == unskew_sql::functions::Kind::Scalar) =>
        {
            Some(format!("{name}() leaves it to chance"))
        }
        _ => None,
    };
    let is_whole = session.plan_whole(original).is_ok();
    let refusal = |column: &ColumnId| (!is_whole).then(|| session.plan_columns(original, &[*column]).err()).flatten();
    let reasons = before
        .iter()
        .map(|column| random_cause(column).or_else(|| refusal(column).map(|error| error.to_string())))
        .collect_vec();
    let digest = |bound: &Bound, columns: &[ColumnId]| {
        let compared = columns.iter().zip(&reasons).filter(|(_, reason)| reason.is_none()).map(|(column, _)| *column);
        let digest = Digest::of(session, &session.plan_columns(bound, &compared.collect_vec())?)?;
        let described = |column: &ColumnId| {
            let column = &bound.plan[*column];
            (if column.has_exact_name { column.name.clone() } else { "(unnamed)".into() }, column.data_type.clone())
        };
        Ok::<_, Error>(Digest { columns: columns.iter().map(described).collect(), ..digest })
    };
    let digests = (digest(original, &before)?, digest(fixed, &after)?);
    let left_out = before
        .iter()
        .zip(reasons)
        .filter_map(|(column, reason)| Some((original.plan[*column].name.clone(), reason?)))
        .collect_vec();
    Ok(Comparison {
        rows: digests.0.rows,
        difference: digests.0.difference(&digests.1),
        is_identical: digests.0.is_identical(&digests.1),
        compared_columns: before.len() - left_out.len(),
        left_out,
    })
}

/// A summary of a query's result. It is made of sums over the rows, so it does not depend on the rows' order.
#[derive(Debug, Clone, Default)]
pub struct Digest {
    pub rows: u64,
    columns: Vec<(String, DataType)>,
    /// The sum of the rows' fingerprints, over all values including floats.
    exact: u64,
    /// The sum of the rows' fingerprints, in which a float counts only as NULL or not NULL.
    rounded: u64,
    /// For each float column, the sum of its values weighted by the rest of their row, and the magnitude of the largest
    /// term.
    floats: Vec<(f64, f64)>,
}

impl Digest {
    pub fn of(session: &Session, query: &Query) -> Result<Self> {
        let mut total = Self { columns: query.names.iter().cloned().zip(query.types()).collect(), ..Self::default() };
        for part in session.fold(&query.plan, Self::default, Self::add)? {
            (total.rows, total.exact, total.rounded) = (
                total.rows + part.rows,
                total.exact.wrapping_add(part.exact),
                total.rounded.wrapping_add(part.rounded),
            );
            total.floats.resize(total.floats.len().max(part.floats.len()), (0.0, 0.0));
            total.floats.iter_mut().zip(part.floats).for_each(|(sum, part)| *sum = (sum.0 + part.0, sum.1 + part.1));
        }
        Ok(total)
    }

    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let is_float = |column: &&ArrayRef| column.data_type().is_floating();
        let shape = |column: &ArrayRef| {
            Ok(if is_float(&column) { std::sync::Arc::new(is_null(column)?) } else { column.clone() })
        };
        let prints =
            spark::fingerprints(&batch.columns().iter().map(shape).collect::<Result<Vec<_>>>()?, batch.num_rows())?;
        let sum = |start: u64, prints: &[u64]| prints.iter().fold(start, |sum, print| sum.wrapping_add(*print));
        self.rows += batch.num_rows() as u64;
        self.rounded = sum(self.rounded, &prints);
        self.exact = sum(self.exact, &spark::fingerprints(batch.columns(), batch.num_rows())?);
        self.floats.resize(batch.columns().iter().filter(is_float).count(), (0.0, 0.0));
        for (column, (weighted, size)) in batch.columns().iter().filter(is_float).zip(&mut self.floats) {
            for (value, print) in cast(column, &Arrow::Float64)?.as_primitive::<Float64Type>().iter().zip(&prints) {
                // `asinh` compresses the values, so that one large value does not hide a wrong small one.
                let value =
                    value.map_or(0.0, |value| if value.is_nan() { 999.0 } else { value.asinh().clamp(-998.0, 998.0) });
                let term = value * (1.0 + (print % 1024) as f64 / 1024.0);
                (*weighted, *size) = (*weighted + term, size.max(term.abs()));
            }
        }
        Ok(())
    }

    /// Describes how two results differ, or returns `None` if they agree.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let describe = |digest: &Self| {
            digest.columns.iter().map(|(name, data_type)| format!("{name} {data_type}")).collect::<Vec<_>>().join(", ")
        };
        let allowed = |size: f64| TOLERANCE * (1.0 + size) * (1.0 + self.rows as f64 / 1000.0);
        let floats_agree = self.floats.iter().zip(&other.floats).all(|(a, b)| (a.0 - b.0).abs() <= allowed(a.1));
        match () {
            _ if self.columns != other.columns => {
                Some(format!("the columns were ({}) and are ({})", describe(self), describe(other)))
            }
            _ if self.rows != other.rows => Some(format!("there were {} rows and are {}", self.rows, other.rows)),
            _ if self.exact == other.exact || (self.rounded == other.rounded && floats_agree) => None,
            _ => Some("the rows are as many, but their values differ".into()),
        }
    }

    pub fn is_identical(&self, other: &Self) -> bool {
        self.difference(other).is_none() && self.exact == other.exact
    }
}
