//! Counts the rows of every distinct key exactly. It uses Parquet's dictionaries where possible, and otherwise a
//! DataFusion aggregate, which can spill.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, filter};
use datafusion::arrow::datatypes::{DataType, Int64Type, UInt64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use itertools::Itertools;

use unskew_data::table::Table;
use unskew_data::table::provider::Provider;
use unskew_data::{Result, dictionary};

use crate::Session;
use crate::kernels::Kernel;

/// A function that receives distinct keys and their row counts. Any thread may call it.
pub type Sink = Arc<dyn Fn(&[ArrayRef], &[u64]) -> Result<()> + Send + Sync>;

/// Passes each distinct key and its row count to `sink`. The key is the first `width` columns of the plan.
pub fn each_key(session: &Session, plan: &LogicalPlan, width: usize, sink: Sink) -> Result<()> {
    if let Some(plain) = PlainKey::of(plan).filter(|plain| plain.columns.len() == width) {
        let finish = |keys: &[ArrayRef], rows: &[u64]| plain.finish(keys, rows, &sink);
        if dictionary::count(
            &plain.table,
            &plain.columns,
            session.settings.threads,
            session.settings.memory_limit,
            &finish,
        )? {
            return Ok(());
        }
    }
    let keys = plan.schema().columns().into_iter().take(width).map(Expr::Column);
    let grouped = LogicalPlanBuilder::from(plan.clone()).aggregate(keys, [count_all()])?.build()?;
    let hand_on = |sink: &mut Sink, batch: datafusion::arrow::array::RecordBatch| {
        let (keys, rows) = batch.columns().split_at(batch.num_columns() - 1);
        sink(keys, &rows[0].as_primitive::<Int64Type>().values().iter().map(|rows| *rows as u64).collect_vec())
    };
    session.fold(&grouped, || sink.clone(), hand_on).map(drop)
}

/// Returns the one table that a plan reads, if the table's rows reach the top of the plan without a shuffle.
pub fn scanned_table(plan: &LogicalPlan) -> Option<Table> {
    let mut table = None;
    let walk = plan.apply(|node| {
        Ok(match node {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => TreeNodeRecursion::Continue,
            LogicalPlan::TableScan(scan) => {
                table =
                    source_as_provider(&scan.source)?.downcast_ref::<Provider>().map(|provider| provider.table.clone());
                TreeNodeRecursion::Continue
            }
            _ => TreeNodeRecursion::Stop,
        })
    });
    walk.ok().and(table)
}

/// Returns the same plan, reading only a part of its [`scanned_table`].
pub fn over_part(plan: &LogicalPlan, part: Table) -> Result<LogicalPlan> {
    let source = provider_as_source(Provider::new(part));
    let narrowed = plan.clone().transform(|node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan })))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(narrowed.data)
}

/// A key that consists of plain columns of a table, which may be widened to bigint or filtered by `IS NOT NULL`.
struct PlainKey {
    table: Table,
    columns: Vec<usize>,
    types: Vec<DataType>,
    not_null: Vec<usize>,
}

impl PlainKey {
    fn of(plan: &LogicalPlan) -> Option<Self> {
        let (table, types) =
            (scanned_table(plan)?, plan.schema().fields().iter().map(|field| field.data_type().clone()).collect_vec());
        // `wanted` holds positions in the current node's output: first the key, then the columns that must not be NULL.
        let (mut node, mut wanted) = (plan, (0..types.len()).collect_vec());
        let mut wanted = loop {
            let input = node.inputs().first().copied();
            let position = |expr: &Expr| input?.schema().index_of_column(source_column(expr)?).ok();
            match node {
                LogicalPlan::Projection(projection) => {
                    wanted = wanted.iter().map(|at| position(&projection.expr[*at])).collect::<Option<_>>()?
                }
                LogicalPlan::Filter(filter) => {
                    for test in split_conjunction(&filter.predicate) {
                        let Expr::IsNotNull(column) = test else { return None };
                        wanted.push(position(column)?);
                    }
                }
                LogicalPlan::TableScan(scan) => {
                    break wanted
                        .iter()
                        .map(|at| scan.projection.as_ref().map_or(*at, |projection| projection[*at]))
                        .collect_vec();
                }
                // Any other node is a generator, which changes how many rows each stored key has.
                _ => return None,
            }
            node = input?;
        };
        let required = wanted.split_off(types.len());
        let not_null =
            required.iter().map(|column| wanted.iter().position(|key| key == column)).collect::<Option<_>>()?;
        let keeps_keys_apart = |(column, to): (&usize, &DataType)| {
            let from = table.schema.field(*column).data_type();
            from == to || (from.is_signed_integer() && *to == DataType::Int64)
        };
        wanted.iter().zip(&types).all(keeps_keys_apart).then_some(Self { table, columns: wanted, types, not_null })
    }

    fn finish(&self, keys: &[ArrayRef], rows: &[u64], sink: &Sink) -> Result<()> {
        let keys: Vec<ArrayRef> = keys.iter().zip(&self.types).map(|(key, to)| cast(key, to)).try_collect()?;
        let present = self.not_null.iter().fold(None, |all, at| NullBuffer::union(all.as_ref(), keys[*at].nulls()));
        let Some(present) = present.map(|present| BooleanArray::from(present.into_inner())) else {
            return sink(&keys, rows);
        };
        let rows = filter(&UInt64Array::from(rows.to_vec()), &present)?;
        sink(
            &keys.iter().map(|key| filter(key, &present)).collect::<std::result::Result<Vec<_>, _>>()?,
            rows.as_primitive::<UInt64Type>().values(),
        )
    }
}

/// Returns the column that an expression reads, if the expression only renames it or casts it to bigint.
fn source_column(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) => source_column(&alias.expr),
        Expr::ScalarFunction(call)
            if call
                .func
                .inner()
                .downcast_ref::<Kernel>()
                .is_some_and(|kernel| kernel.is_cast && kernel.returns == DataType::Int64) =>
        {
            source_column(&call.args[0])
        }
        _ => None,
    }
}
