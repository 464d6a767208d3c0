//! Describes one join: its keys, its predicate, and which rows it returns. The left input is the build side.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use unskew_model::Side;

use crate::counters::JoinCounters;
use crate::keys::KeyEncoder;

pub const BUILD: Side = Side::Left;
pub const PROBE: Side = Side::Right;

/// Some rows of one side of a join, as a batch and the indices of rows in that batch.
pub type SelectedRows<'a> = (&'a RecordBatch, &'a UInt32Array);

pub struct JoinSpec {
    pub keys: KeyEncoder,
    pub batch_size: usize,
    pub counters: Arc<JoinCounters>,
    join_type: JoinType,
    filter: Option<JoinFilter>,
    schema: SchemaRef,
    columns: Vec<ColumnIndex>,
}

impl JoinSpec {
    pub fn new(stock: &HashJoinExec, batch_size: usize, counters: Arc<JoinCounters>) -> Result<Self> {
        let (_, all) = build_join_schema(&stock.left().schema(), &stock.right().schema(), stock.join_type());
        let columns = stock
            .projection
            .as_ref()
            .map_or(all.clone(), |projection| projection.iter().map(|at| all[*at].clone()).collect());
        let keys =
            KeyEncoder::new(stock.on(), &stock.left().schema(), stock.null_equality() == NullEquality::NullEqualsNull)?;
        Ok(Self {
            keys,
            batch_size,
            counters,
            join_type: *stock.join_type(),
            filter: stock.filter().cloned(),
            schema: stock.schema(),
            columns,
        })
    }

    pub fn returns_pairs(&self) -> bool {
        matches!(self.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Returns which rows of a side the join outputs without a partner: `Some(true)` for the matched rows,
    /// `Some(false)` for the unmatched rows, and `None` for no rows.
    pub fn returns_alone(&self, side: Side) -> Option<bool> {
        match (self.join_type, side) {
            (JoinType::LeftSemi, BUILD) | (JoinType::RightSemi, PROBE) => Some(true),
            (JoinType::Left | JoinType::LeftAnti, BUILD)
            | (JoinType::Right | JoinType::RightAnti, PROBE)
            | (JoinType::Full, _) => Some(false),
            _ => None,
        }
    }

    /// Returns which pairs of rows pass the join's predicate, or `None` if the join has no predicate.
    pub fn passing(&self, pairs: [SelectedRows; 2]) -> Result<Option<BooleanBuffer>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        let batch = assemble(filter.schema(), filter.column_indices(), pairs.map(Some))?;
        let result = filter.expression().evaluate(&batch)?.into_array(batch.num_rows())?;
        let Some(result) = result.as_boolean_opt() else { return Ok(Some(BooleanBuffer::new_unset(batch.num_rows()))) };
        Ok(Some(result.nulls().map_or(result.values().clone(), |nulls| result.values() & nulls.inner())))
    }

    /// Builds a batch of output rows, with NULLs in the columns of a side that is absent.
    pub fn output(&self, sides: [Option<SelectedRows>; 2]) -> Result<RecordBatch> {
        assemble(&self.schema, &self.columns, sides)
    }
}

/// Whether `indices` select every row of the batch once and in order, so that its columns need no copy. That happens
/// when each probe row has one partner.
fn is_whole(batch: &RecordBatch, indices: &UInt32Array) -> bool {
    indices.len() == batch.num_rows() && indices.values().iter().zip(0..).all(|(row, at)| *row == at)
}

fn assemble(schema: &SchemaRef, columns: &[ColumnIndex], sides: [Option<SelectedRows>; 2]) -> Result<RecordBatch> {
    let rows = sides.iter().flatten().next().map_or(0, |(_, indices)| indices.len());
    let column = |(at, column): (usize, &ColumnIndex)| match sides[usize::from(column.side == JoinSide::Right)] {
        Some((batch, indices)) if is_whole(batch, indices) => Ok(batch.column(column.index).clone()),
        Some((batch, indices)) => take(batch.column(column.index), indices, None),
        None => Ok(new_null_array(schema.field(at).data_type(), rows)),
    };
    let columns: Vec<ArrayRef> = columns.iter().enumerate().map(column).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
