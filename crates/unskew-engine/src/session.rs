//! A session of the embedded engine: it holds named tables, and plans and runs queries over them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::runtime::JoinSet;
use datafusion::execution::FunctionRegistry;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{AggregateUDF, Expr as EngineExpr, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::{execute_stream, execute_stream_partitioned};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use unskew_data::table::Table;
use unskew_data::{Error, Result, Watch, spark};
use unskew_datafusion::{JoinReport, join_reports, with_skew_join};
use unskew_model::{Column, DataType, SparkConf, conf};
use unskew_sql::namespace::Namespace;
use unskew_sql::{Bound, Catalog, ColumnId, Dialect, Statement};

use crate::from_sql;
use crate::kept::Kept;
use crate::kernels::{Percentile, total};
use crate::translate::translate;

/// The most shuffles that run in one DataFusion plan. A query with more runs in stages, whose rows are kept in memory.
const SHUFFLES_AT_ONCE: u64 = 32;

#[derive(Debug, Clone)]
pub struct Settings {
    pub threads: usize,
    pub memory_limit: usize,
    pub skew_join: bool,
    /// Whether the stock join builds one hash table for all threads. Benchmarks use this as a baseline.
    pub shared_table: bool,
    pub conf: SparkConf,
    pub watch: Watch,
}

impl Default for Settings {
    fn default() -> Self {
        // A container that exceeds its memory limit is killed without warning, so the default stays well below it.
        let allowed = std::fs::read_to_string("/sys/fs/cgroup/memory.max")
            .ok()
            .and_then(|text| text.trim().parse::<usize>().ok());
        let memory_limit = allowed.map_or(usize::MAX, |bytes| bytes / 3).min(4 << 30);
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads,
            memory_limit,
            skew_join: true,
            shared_table: false,
            conf: SparkConf::default(),
            watch: Watch::default(),
        }
    }
}

pub struct Session {
    pub settings: Settings,
    namespace: Namespace,
    /// The registered tables, by lower-case name.
    tables: HashMap<String, Table>,
    // The runtime must be dropped before the context, so that stopped tasks have removed their spill files by the time
    // that the context deletes its spill folder.
    runtime: tokio::runtime::Runtime,
    context: SessionContext,
}

/// A query that has been translated to a DataFusion plan.
#[derive(Debug, Clone)]
pub struct Query {
    /// The names that Spark gives the query's columns.
    pub names: Vec<String>,
    pub(crate) plan: LogicalPlan,
}

impl Query {
    pub fn types(&self) -> Vec<DataType> {
        self.arrow_types().iter().map(spark::spark_type).collect()
    }

    pub fn arrow_types(&self) -> Vec<datafusion::arrow::datatypes::DataType> {
        self.plan.schema().fields().iter().map(|field| field.data_type().clone()).collect()
    }
}

impl Session {
    pub fn new(settings: Settings) -> Result<Self> {
        let config = SessionConfig::new()
            .with_target_partitions(settings.threads)
            .with_sort_spill_reservation_bytes((settings.memory_limit / 16 / settings.threads).min(10 << 20))
            .set_bool("datafusion.optimizer.repartition_joins", !settings.shared_table)
            .set_bool("datafusion.execution.enable_ansi_mode", settings.conf.flag(conf::ANSI))
            .set_str("datafusion.execution.time_zone", "+00:00");
        let disk = DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX);
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(settings.memory_limit)))
            .with_disk_manager_builder(disk);
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .with_default_features()
            .build();
        datafusion_spark::register_all(&mut state)?;
        state.register_udaf(Arc::new(Percentile::default().into()))?;
        state.register_udaf(Arc::new(total::function()))?;
        let context = SessionContext::new_with_state(if settings.skew_join { with_skew_join(state) } else { state });
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(settings.threads)
            .thread_stack_size(64 << 20)
            .enable_all()
            .build();
        Ok(Self {
            settings,
            namespace: Namespace::default(),
            tables: HashMap::new(),
            runtime: runtime.map_err(|error| Error::Failed(error.to_string()))?,
            context,
        })
    }

    /// Returns a session with the same tables, but with other Spark settings and another current schema.
    pub fn with(&self, conf: &SparkConf, namespace: &Namespace) -> Result<Self> {
        let mut session = Self::new(Settings { conf: conf.clone(), ..self.settings.clone() })?;
        (session.tables, session.namespace) = (self.tables.clone(), namespace.clone());
        Ok(session)
    }

    /// Registers a table under a name, which may have several parts joined by dots.
    pub fn register(&mut self, name: &str, table: Table) {
        self.tables.insert(name.to_lowercase(), table);
    }

    pub fn table(&self, name: &[String]) -> unskew_sql::Result<&Table> {
        let name = self.namespace.qualified(name).join(".");
        self.tables.get(&name.to_lowercase()).ok_or(unskew_sql::Error::UnknownTable(name))
    }

    pub(crate) fn function(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        Ok(self.context.udf(name)?)
    }

    pub(crate) fn aggregate(&self, name: &str) -> Result<Arc<AggregateUDF>> {
        Ok(self.context.udaf(name)?)
    }

    pub(crate) fn window(&self, name: &str) -> Result<Arc<WindowUDF>> {
        Ok(self.context.udwf(name)?)
    }

    pub(crate) fn range(&self, arguments: &[EngineExpr]) -> Result<Arc<dyn TableProvider>> {
        let state = self.context.state();
        Ok(self
            .context
            .table_function("range")?
            .create_table_provider_with_args(TableFunctionArgs::new(arguments, &state))?)
    }

    /// Parses and binds a user's statement, under the session's settings.
    pub fn bind(&self, text: &str) -> Result<(Statement, Bound)> {
        self.bind_as(text, Dialect::of_queries(&self.settings.conf).map_err(|reason| from_sql(reason.into()))?)
    }

    fn bind_as(&self, text: &str, dialect: Dialect) -> Result<(Statement, Bound)> {
        let statement = unskew_sql::parse(text, &dialect).map_err(from_sql)?;
        unskew_sql::bind(&statement, self, dialect).map(|bound| (statement, bound)).map_err(from_sql)
    }

    /// Plans a query that unskew wrote itself, which is always in the standard dialect.
    pub fn plan(&self, text: &str) -> Result<Query> {
        self.plan_whole(&self.bind_as(text, Dialect::standard(&self.settings.conf))?.1)
    }

    pub fn plan_whole(&self, bound: &Bound) -> Result<Query> {
        self.plan_columns(bound, bound.output.as_ref().map_or(&[], |output| &output.columns))
    }

    /// Plans a query that returns only some of a bound query's columns. Declines unless the result would be Spark's.
    pub(crate) fn plan_columns(&self, bound: &Bound, columns: &[ColumnId]) -> Result<Query> {
        let (plan, mut kept) = (&bound.plan, Kept::default());
        let root = bound.output.clone().map_err(|reason| from_sql(reason.into()))?.node;
        let demands = plan.demands([(root, columns.iter().copied().collect())], |_| false);
        kept.prepare(self, plan, root, &demands, SHUFFLES_AT_ONCE)?;
        let items: Vec<_> = columns.iter().map(|column| plan.read(*column)).collect();
        let names = columns.iter().map(|column| plan[*column].name.clone()).collect();
        Ok(Query { names, plan: translate(self, &kept, plan, root, None, &items)? })
    }

    /// Runs a query, and passes each batch in order to `take` until `take` returns false. Returns the reports of the
    /// query's skew joins.
    pub fn stream<E: From<Error>>(
        &self,
        query: &Query,
        take: impl FnMut(RecordBatch) -> std::result::Result<bool, E>,
    ) -> std::result::Result<Vec<JoinReport>, E> {
        self.run(&query.plan, take)
    }

    pub(crate) fn run<E: From<Error>>(
        &self,
        plan: &LogicalPlan,
        take: impl FnMut(RecordBatch) -> std::result::Result<bool, E>,
    ) -> std::result::Result<Vec<JoinReport>, E> {
        self.run_in_partitions(plan, self.settings.threads, take)
    }

    /// Runs a plan in one partition, so that its batches, and any sample of them, are the same each time.
    pub(crate) fn run_repeatably(
        &self,
        plan: &LogicalPlan,
        take: impl FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<()> {
        self.run_in_partitions(plan, 1, take).map(drop)
    }

    fn run_in_partitions<E: From<Error>>(
        &self,
        plan: &LogicalPlan,
        partitions: usize,
        mut take: impl FnMut(RecordBatch) -> std::result::Result<bool, E>,
    ) -> std::result::Result<Vec<JoinReport>, E> {
        let mut state = self.context.state();
        state.config_mut().options_mut().execution.target_partitions = partitions;
        self.runtime.block_on(async {
            let plan = state.create_physical_plan(plan).await.map_err(Error::from)?;
            let mut batches = execute_stream(plan.clone(), self.context.task_ctx()).map_err(Error::from)?;
            while let Some(batch) = self.unless_cancelled(batches.try_next()).await?.map_err(Error::from)?
                && take(batch)?
            {}
            Ok(join_reports(&plan))
        })
    }

    /// Runs a plan, and folds its batches into one state for each partition. The states are returned in no fixed order.
    pub(crate) fn fold<S: Send + 'static>(
        &self,
        plan: &LogicalPlan,
        start: impl Fn() -> S,
        step: fn(&mut S, RecordBatch) -> Result<()>,
    ) -> Result<Vec<S>> {
        self.runtime.block_on(async {
            let plan = self.context.state().create_physical_plan(plan).await?;
            let mut tasks = JoinSet::new();
            for mut batches in execute_stream_partitioned(plan, self.context.task_ctx())? {
                let mut state = start();
                tasks.spawn(async move {
                    while let Some(batch) = batches.try_next().await? {
                        step(&mut state, batch)?;
                    }
                    Ok::<S, Error>(state)
                });
            }
            let mut states = Vec::new();
            while let Some(finished) = self.unless_cancelled(tasks.join_next()).await? {
                states.push(finished.map_err(|error| Error::Failed(error.to_string()))??);
            }
            Ok(states)
        })
    }

    /// Awaits `work`, and fails if the user cancels. A join can run long without reading anything, so scans alone would
    /// notice a cancellation too late.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.settings.watch.advance(0)?;
            if let Ok(result) = tokio::time::timeout(std::time::Duration::from_millis(100), &mut work).await {
                return Ok(result);
            }
        }
    }
}

impl Catalog for Session {
    fn columns(&self, table: &[String]) -> unskew_sql::Result<Vec<Column>> {
        self.table(table).map(Table::columns)
    }

    fn decides_types(&self) -> bool {
        true
    }
}
