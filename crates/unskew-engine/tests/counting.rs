//! Tests exact, sketched and sampled key counts, and result digests, on seeded random tables.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;
use unskew_data::table::{Options, Table};
use unskew_engine::{Digest, Session, Settings, count};

fn write(keys: &[Option<i64>], properties: WriterProperties) -> (tempfile::TempDir, Table) {
    let columns: [(&str, ArrayRef); 3] = [
        ("n", Arc::new(Int64Array::from(keys.to_vec()))),
        ("s", Arc::new(StringArray::from_iter(keys.iter().map(|key| key.map(|key| format!("ключ {key}")))))),
        ("i", Arc::new(Int32Array::from_iter_values((0..keys.len() as i32).map(|row| row % 7 - 3)))),
    ];
    let (batch, folder) = (RecordBatch::try_from_iter(columns).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("t.parquet");
    let mut writer =
        ArrowWriter::try_new(std::fs::File::create(&path).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    (folder, Table::open(&[path.display().to_string()], &Options::default()).unwrap())
}

fn session(table: Table, settings: Settings) -> Session {
    let mut session = Session::new(settings).unwrap();
    session.register("t", table);
    session
}

fn exact(session: &Session, query: &str) -> unskew_model::summary::Summary {
    count::exact(session, &session.plan(query).unwrap(), 20, 16).unwrap()
}

fn skewed(random: &mut StdRng, rows: usize, keys: i64) -> Vec<Option<i64>> {
    let (hot, null) = (random.random_range(0.1..0.9), *[0.0, 0.1].choose(random).unwrap());
    (0..rows)
        .map(|_| {
            (!random.random_bool(null)).then(|| if random.random_bool(hot) { -1 } else { random.random_range(0..keys) })
        })
        .collect()
}

#[test]
fn counting_by_dictionary_equals_counting_by_rows() {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..30 {
        let (rows, distinct) = (random.random_range(1..6000), 1 << random.random_range(0..13));
        let mut keys = skewed(&mut random, rows, distinct);
        if random.random_bool(0.3) {
            keys.sort();
        }
        // A small dictionary page limit makes the dictionary overflow in the middle of a chunk.
        let properties = WriterProperties::builder()
            .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(&mut random).unwrap())
            .set_dictionary_page_size_limit(*[300, 1 << 20].choose(&mut random).unwrap())
            .set_write_batch_size(random.random_range(50..700))
            .set_data_page_size_limit(random.random_range(100..3000))
            .set_max_row_group_row_count(Some(random.random_range(500..5000)));
        let (_folder, table) = write(&keys, properties.build());
        let session = session(table, Settings::default());
        for key in ["n", "s", "s, i", "i, n, s"] {
            // Any filter but IS NOT NULL makes DataFusion count the keys, instead of the dictionary reader.
            let [fast, plain] =
                ["", "WHERE i < 100"].map(|filter| exact(&session, &format!("SELECT {key} FROM t {filter}")));
            assert_eq!(format!("{fast:?}"), format!("{plain:?}"), "{key}");
            assert_eq!(fast.rows, rows as u64);
        }
    }
}

#[test]
fn exact_counts_survive_too_little_memory() {
    let (_folder, table) = write(&(0..400_000).map(Some).collect::<Vec<_>>(), WriterProperties::default());
    let session = session(table, Settings { memory_limit: 8 << 20, threads: 2, ..Settings::default() });
    assert_eq!(exact(&session, "SELECT s FROM t").distinct_keys(), 400_000);
}

#[test]
fn sketched_figures_keep_their_bounds() {
    let mut random = StdRng::seed_from_u64(4);
    for case in 0..4 {
        let mut keys = skewed(&mut random, 260_000, 200_000);
        if case % 2 == 0 {
            // This adds a hot key that the table's first rows lack.
            keys.extend([Some(-7); 5000]);
        }
        let mut truth: HashMap<Option<String>, u64> = HashMap::new();
        keys.iter().for_each(|key| *truth.entry(key.map(|key| key.to_string())).or_default() += 1);
        let (_folder, table) = write(&keys, WriterProperties::default());
        let session = session(table, Settings::default());
        let found = count::approximate(&session, &session.plan("SELECT n FROM t").unwrap(), 10, 16).unwrap();
        let (_, [low, high]) = found.distinct_keys;
        assert!((low..=high).contains(&(truth.len() as u64)) && high - low < truth.len() as u64 / 10);
        for key in &found.summary.top {
            assert_eq!(truth.remove(&key.values[0]), Some(key.rows));
        }
        assert!(truth.values().all(|rows| *rows <= found.unlisted_at_most) && found.unlisted_at_most < 100);
    }
}

#[test]
fn a_samples_intervals_hold_on_a_table_sorted_by_the_key() {
    let keys: Vec<_> = (0..300_000).map(|row: i64| Some(if row < 123_456 { 0 } else { row / 9001 })).collect();
    let (_folder, table) = write(&keys, WriterProperties::default());
    let (mut missed, mut checked) = (0, 0);
    for seed in 0..20 {
        let (sampled, sample) = table.sampled(if seed % 2 == 0 { 0.2 } else { 0.01 }, seed).unwrap();
        for key in exact(&session(sampled, Settings::default()), "SELECT n FROM t").top.iter().take(3) {
            let value = key.values[0].as_ref().map(|text| text.parse().unwrap());
            let [low, high] = sample.interval(key.rows);
            assert!(high - low < 45_000, "an interval must say something");
            missed += usize::from(!(low..=high).contains(&(keys.iter().filter(|key| **key == value).count() as u64)));
            checked += 1;
        }
    }
    assert!(missed * 20 <= checked, "{missed} of {checked}");
}

#[test]
fn a_digest_tells_rows_apart_but_not_their_order() {
    let (_folder, table) = write(&(0..1000).map(Some).collect::<Vec<_>>(), WriterProperties::default());
    let session = session(table, Settings::default());
    let digest = |query: &str| Digest::of(&session, &session.plan(query).unwrap()).unwrap();
    let original = digest("SELECT s, n / 3 AS x FROM t");
    assert_eq!(original.difference(&digest("SELECT s, n * 0.1D / 0.3D AS x FROM t ORDER BY n DESC")), None);
    for wrong in [
        "s, (999 - n) / 3 AS x",
        "s, if(n = 500, 501, n) / 3 AS x",
        "if(n = 1, NULL, s) AS s, n / 3 AS x",
        "s, n / 3 AS y",
    ] {
        assert!(original.difference(&digest(&format!("SELECT {wrong} FROM t"))).is_some(), "{wrong}");
    }
}

#[test]
fn damaged_pages_are_an_error_or_a_count_but_never_a_crash() {
    let mut random = StdRng::seed_from_u64(5);
    let (folder, _) = write(&skewed(&mut random, 3000, 50), WriterProperties::default());
    let path = folder.path().join("t.parquet");
    let (whole, mut errors) = (std::fs::read(&path).unwrap(), 0);
    for _ in 0..60 {
        let mut bytes = whole.clone();
        for _ in 0..20 {
            bytes[random.random_range(4..whole.len() / 2)] = random.random();
        }
        std::fs::write(&path, bytes).unwrap();
        let session =
            session(Table::open(&[path.display().to_string()], &Options::default()).unwrap(), Settings::default());
        match count::exact(&session, &session.plan("SELECT n, s FROM t").unwrap(), 5, 16) {
            Ok(summary) => assert_eq!(summary.rows, 3000),
            Err(error) => errors += usize::from(error.to_string().contains("t.parquet")),
        }
    }
    assert!(errors > 0);
}

#[test]
fn a_key_is_counted_once_for_each_row_that_a_generator_makes() {
    let (_folder, table) = write(&[Some(1), Some(1), Some(2)], WriterProperties::default());
    let session = session(table, Settings::default());
    let summary = exact(&session, "SELECT n FROM (SELECT n, explode(array(1, 2, 3, 4, 5)) FROM t)");
    assert_eq!((summary.rows, summary.top[0].rows), (15, 10));
}
