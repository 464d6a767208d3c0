//! Compares the skew join's rows with the stock join's, on seeded random tables.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableFunctionArgs;
use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Operator, binary_expr, not_in_subquery};
use datafusion::physical_plan::{collect, execute_stream_partitioned};
use datafusion::prelude::{DataFrame, Expr, JoinType, SessionConfig, SessionContext, col, lit};
use futures::StreamExt;
use rand::prelude::*;
use unskew_datafusion::{JoinReport, join_reports, with_skew_join};

const BATCH: usize = 32;
const TINY: usize = 160_000;
const JOINS: [JoinType; 8] = [
    JoinType::Inner,
    JoinType::Left,
    JoinType::Right,
    JoinType::Full,
    JoinType::LeftSemi,
    JoinType::LeftAnti,
    JoinType::RightSemi,
    JoinType::RightAnti,
];

fn equal(column: &str) -> Expr {
    col(format!("a.{column}")).eq(col(format!("b.{column}")))
}

fn conditions() -> [Expr; 8] {
    let null_safe =
        |column: &str| binary_expr(col(format!("a.{column}")), Operator::IsNotDistinctFrom, col(format!("b.{column}")));
    [
        equal("k"),
        (col("a.k") * lit(1_000_003_i64)).eq(col("b.k") * lit(1_000_003_i64)),
        equal("s"),
        equal("f"),
        equal("k").and(equal("s")),
        null_safe("k"),
        equal("k").and((col("a.v") + col("b.v")).lt(lit(12_i64))),
        null_safe("s").and(col("a.v").gt(col("b.v") + lit(90_i64))),
    ]
}

fn table(random: &mut StdRng, rows: usize, hot_share: f64) -> Arc<MemTable> {
    let key = |random: &mut StdRng| match random.random::<f64>() {
        draw if draw < hot_share => Some(0),
        draw if draw > 0.98 => None,
        _ => Some(random.random_range(-300..300)),
    };
    let keys: Vec<Option<i64>> = (0..rows).map(|_| key(random)).collect();
    let texts = keys.iter().map(|key| key.map(|key| format!("a rather long key {}", key / 2)));
    let floats = keys.iter().map(|key| {
        key.map(|key| {
            if key == 1 {
                -0.0
            } else if key == 2 {
                f64::NAN
            } else {
                key as f64
            }
        })
    });
    let values = (0..rows).map(|_| random.random_bool(0.9).then(|| random.random_range(0..100)));
    let columns: [(&str, ArrayRef, bool); 4] = [
        ("k", Arc::new(Int64Array::from(keys.clone())), true),
        ("s", Arc::new(StringArray::from_iter(texts)), true),
        ("f", Arc::new(Float64Array::from_iter(floats)), true),
        ("v", Arc::new(Int64Array::from_iter(values)), true),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let slices = (0..rows).step_by(BATCH).map(|start| batch.slice(start, BATCH.min(rows - start))).collect();
    Arc::new(MemTable::try_new(batch.schema(), vec![slices]).unwrap())
}

fn session(tables: &[Arc<MemTable>; 2], partitions: usize, runtime: Option<RuntimeEnvBuilder>) -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(partitions)
        .with_batch_size(BATCH)
        .set_bool("datafusion.optimizer.join_reordering", false);
    let builder = SessionStateBuilder::new().with_default_features().with_config(config);
    let context = SessionContext::new_with_state(match runtime {
        Some(runtime) => with_skew_join(builder.with_runtime_env(runtime.build_arc().unwrap()).build()),
        None => builder.build(),
    });
    context.register_table("a", tables[0].clone()).unwrap();
    context.register_table("b", tables[1].clone()).unwrap();
    context
}

async fn joined(context: &SessionContext, join: JoinType, condition: Expr) -> DataFrame {
    context.table("a").await.unwrap().join_on(context.table("b").await.unwrap(), join, [condition]).unwrap()
}

async fn run(context: &SessionContext, query: &DataFrame) -> (Vec<Vec<String>>, Vec<JoinReport>) {
    let query = query.logical_plan();
    let plan = context.state().create_physical_plan(query).await.unwrap();
    let batches = collect(plan.clone(), context.task_ctx()).await.unwrap_or_else(|error| panic!("{query}: {error}"));
    let row = |batch: &RecordBatch, at| {
        batch.columns().iter().map(|column| array_value_to_string(column, at).unwrap()).collect()
    };
    let mut rows: Vec<Vec<String>> =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |at| row(batch, at))).collect();
    rows.sort();
    (rows, join_reports(&plan))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_type_equals_the_stock_join() {
    let mut random = StdRng::seed_from_u64(6);
    for join in JOINS {
        let (mut spilled, mut reread) = (0, 0);
        for (case, condition) in conditions().into_iter().chain(conditions()).enumerate() {
            let is_tiny = case >= conditions().len();
            let sizes =
                if is_tiny { [1000, 150] } else { [0, 0].map(|_| *[0, 1, 300, 300, 300].choose(&mut random).unwrap()) };
            let tables = [table(&mut random, sizes[0], 0.5), table(&mut random, sizes[1], 0.05)];
            let side = if matches!(join, JoinType::RightSemi | JoinType::RightAnti) { "b" } else { "a" };
            let stock = session(&tables, 1, None);
            let mut query = joined(&stock, join, condition).await;
            if case % 3 == 0 {
                let results = vec![count_all(), sum(col(format!("{side}.v")))];
                query = query.aggregate(vec![col(format!("{side}.k"))], results).unwrap();
            }
            let plan = query.logical_plan();
            let runtime =
                if is_tiny { RuntimeEnvBuilder::new().with_memory_limit(TINY, 1.0) } else { RuntimeEnvBuilder::new() };
            let partitions = random.random_range(1..=if is_tiny && case % 3 == 0 { 2 } else { 16 });
            let (rows, reports) = run(&session(&tables, partitions, Some(runtime)), &query).await;
            assert_eq!(rows, run(&stock, &query).await.0, "{plan} in {partitions} partitions");
            assert!(reports.len() == 1 || sizes.contains(&0), "the rule did not fire for {plan}");
            spilled += reports.iter().map(|report| report.spilled_bytes).sum::<u64>();
            reread += reports.iter().map(|report| report.replicated_rows).sum::<u64>();
        }
        assert!(spilled > 0 && reread > 0, "{join} never spilled, or never went block by block");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_multiplies_rows_is_cut_into_bounded_pieces() {
    let mut random = StdRng::seed_from_u64(1);
    let tables = [table(&mut random, 600, 0.5), table(&mut random, 600, 0.5)];
    let context = session(&tables, 4, Some(RuntimeEnvBuilder::new()));
    let query = joined(&context, JoinType::Inner, equal("k")).await.select([col("a.v"), col("b.v")]).unwrap();
    let plan = query.create_physical_plan().await.unwrap();
    let batches = collect(plan.clone(), context.task_ctx()).await.unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() <= BATCH));
    let [hot] = join_reports(&plan)[0].skewed_partitions[..] else { panic!("one partition is skewed") };
    assert!(hot.pairs > 80_000 && hot.pieces >= hot.pairs / BATCH as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn unique_consecutive_keys_equal_the_stock_join() {
    let mut random = StdRng::seed_from_u64(4);
    let tables = [table(&mut random, 1, 0.0), table(&mut random, 500, 0.3)];
    let stock = session(&tables, 1, None);
    for (join, keys) in JOINS.into_iter().flat_map(|join| [(join, [-300_i64, 300, 1]), (join, [100, -100, -1])]) {
        let (arguments, state) = (keys.map(lit), stock.state());
        let range = stock.table_function("range").unwrap();
        let range = range.create_table_provider_with_args(TableFunctionArgs::new(&arguments, &state)).unwrap();
        let (range, other) = (stock.read_table(range).unwrap(), stock.table("b").await.unwrap());
        let query = range.join_on(other, join, [col("value").eq(col("b.k"))]).unwrap();
        let (rows, reports) = run(&session(&tables, 3, Some(RuntimeEnvBuilder::new())), &query).await;
        assert_eq!((rows, reports.len()), (run(&stock, &query).await.0, 1), "{join} of {keys:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn not_in_keeps_its_own_rules() {
    let mut random = StdRng::seed_from_u64(2);
    let tables = [table(&mut random, 300, 0.1), table(&mut random, 300, 0.1)];
    let context = session(&tables, 4, Some(RuntimeEnvBuilder::new()));
    let list = context.table("b").await.unwrap().select([col("k")]).unwrap().into_unoptimized_plan();
    let query = context.table("a").await.unwrap().filter(not_in_subquery(col("a.k"), Arc::new(list))).unwrap();
    let (rows, reports) = run(&context, &query.select([col("v")]).unwrap()).await;
    assert!(rows.is_empty() && reports.is_empty(), "a NULL in the list rejects every row");
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_early_leaves_no_file_and_no_memory() {
    let mut random = StdRng::seed_from_u64(3);
    let tables = [table(&mut random, 2000, 0.5), table(&mut random, 500, 0.5)];
    let divides_by_zero = (col("a.v") / (col("b.v") - col("b.v"))).gt(lit(0_i64));
    for (condition, fails) in [(equal("k"), false), (equal("k").and(divides_by_zero), true)] {
        let folder = tempfile::tempdir().unwrap();
        let context = session(
            &tables,
            4,
            Some(RuntimeEnvBuilder::new().with_memory_limit(TINY, 1.0).with_temp_file_path(folder.path())),
        );
        let plan = joined(&context, JoinType::Full, condition).await.create_physical_plan().await.unwrap();
        let files = || {
            std::fs::read_dir(folder.path())
                .unwrap()
                .flat_map(|inner| std::fs::read_dir(inner.unwrap().path()).unwrap())
                .count()
        };
        // Only one partition is ever polled.
        let mut streams = execute_stream_partitioned(plan.clone(), context.task_ctx()).unwrap();
        while streams[0].next().await.unwrap().is_ok() && fails {}
        assert!(join_reports(&plan)[0].spilled_bytes > 0);
        drop(streams);
        let released = async {
            while files() > 0 || context.runtime_env().memory_pool.reserved() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), released).await.expect("files or memory were left behind");
    }
}
