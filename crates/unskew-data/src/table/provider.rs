//! Lets DataFusion scan a table. All threads take units from one queue, so a large file leaves no thread idle.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use itertools::Itertools;

use super::{ColumnOrigin, Table, Unit};

/// A table as a DataFusion `TableProvider`. Column names are in lower case, so that queries can ignore case.
#[derive(Debug)]
pub struct Provider {
    pub table: Table,
    schema: SchemaRef,
}

impl Provider {
    pub fn new(table: Table) -> Arc<Self> {
        let fields = table
            .schema
            .fields()
            .iter()
            .map(|field| Field::new(field.name().to_lowercase(), field.data_type().clone(), true));
        Arc::new(Self { schema: Arc::new(Schema::new(fields.collect_vec())), table })
    }

    fn partition_of(&self, name: &str) -> Option<usize> {
        if let ColumnOrigin::Partition(at) = self.table.origins[self.schema.index_of(name).ok()?] {
            Some(at)
        } else {
            None
        }
    }

    /// Returns the table without the files whose partition values fail a filter.
    fn pruned(&self, state: &dyn Session, filters: &[Expr]) -> Result<Table> {
        let mut table = self.table.clone();
        for filter in filters {
            if table.files.is_empty() {
                break;
            }
            let fields = self
                .schema
                .fields()
                .iter()
                .filter_map(|field| Some((field.clone(), self.partition_of(field.name())?)))
                .collect_vec();
            let column = |(field, at): &(Arc<Field>, usize)| {
                let values =
                    ScalarValue::iter_to_array(table.files.iter().map(|(data, _)| data.partition[*at].clone()))?;
                Ok(crate::spark::cast(&values, field.data_type(), crate::spark::OnError::Fail)?)
            };
            let schema = Arc::new(Schema::new(fields.iter().map(|(field, _)| field.clone()).collect_vec()));
            let options = RecordBatchOptions::new().with_row_count(Some(table.files.len()));
            let values = RecordBatch::try_new_with_options(
                schema.clone(),
                fields.iter().map(column).collect::<Result<_>>()?,
                &options,
            )?;
            let passes = state
                .create_physical_expr(filter.clone(), &DFSchema::try_from(schema)?)?
                .evaluate(&values)?
                .into_array(values.num_rows())?;
            let mut passes = passes.as_boolean().iter();
            table.files.retain(|_| passes.next() == Some(Some(true)));
        }
        Ok(table)
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        // A sampled table is not pruned, because the sample's strata are laid over the whole table.
        let prunes = |filter: &Expr| {
            !self.table.is_sampled()
                && filter.any_column_refs()
                && filter.column_refs().iter().all(|column| self.partition_of(&column.name).is_some())
        };
        Ok(filters
            .iter()
            .map(|filter| {
                if prunes(filter) {
                    TableProviderFilterPushDown::Inexact
                } else {
                    TableProviderFilterPushDown::Unsupported
                }
            })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = self.pruned(state, filters)?;
        let columns = projection.map_or((0..self.schema.fields().len()).collect(), <[usize]>::to_vec);
        let units = table.units()?;
        table.watch.expect(units.iter().map(|unit| unit.bytes).sum());
        let partitioning =
            Partitioning::UnknownPartitioning(state.config().target_partitions().min(units.len()).max(1));
        let equivalences = EquivalenceProperties::new(Arc::new(self.schema.project(&columns)?));
        let properties =
            Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded));
        Ok(Arc::new(Scan {
            work: Arc::new(ScanQueue { table, columns, units, next: AtomicUsize::new(0) }),
            properties,
        }))
    }
}

#[derive(Debug)]
struct ScanQueue {
    table: Table,
    columns: Vec<usize>,
    units: Vec<Unit>,
    /// The index of the next unit to read. It is never reset, so a plan can run only once.
    next: AtomicUsize,
}

#[derive(Debug)]
struct Scan {
    work: Arc<ScanQueue>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (work, schema) = (self.work.clone(), self.schema());
        let units = std::iter::from_fn(move || {
            Some(work.table.read(work.units.get(work.next.fetch_add(1, Relaxed))?, &work.columns, schema.clone()))
        });
        let batches = units.flatten_ok().map(|batch| batch.flatten().map_err(DataFusionError::from));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }

    /// Returns a rough size, which is enough for the planner to build a join's hash table on the smaller side.
    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        const TEXT_ROW_BYTES: u64 = 50;
        let rows: u64 = self
            .work
            .units
            .iter()
            .map(
                |unit| if unit.rows.is_empty() { unit.bytes / TEXT_ROW_BYTES } else { unit.rows.end - unit.rows.start },
            )
            .sum();
        let rows = rows as usize / partition.map_or(1, |_| self.properties.partitioning.partition_count());
        let statistics = Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows));
        Ok(Arc::new(
            statistics
                .with_total_byte_size(Precision::Inexact(rows.saturating_mul(8 * self.work.columns.len().max(1)))),
        ))
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: {} units", self.work.units.len())
    }
}
