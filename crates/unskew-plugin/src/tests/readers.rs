//! Tests of which readers may receive a cure's rows.

use serde_json::{Value as Json, json};

use super::requests::{TestCase, even, function, hot};

fn node(name: &str, functions: &[&str]) -> Json {
    json!({"node": {"name": name, "functions": functions.iter().map(|name| function(name)).collect::<Vec<_>>()}})
}

fn files(format: &str, is_bucketed: bool) -> Json {
    json!({"file_write": {"format": format, "is_bucketed": is_bucketed, "has_folder_per_key": false}})
}

fn connector(class: &str) -> Json {
    json!({"connector_write": {"class": class}})
}

fn caller(class: &str, method: &str) -> Json {
    json!({"caller": {"class": class, "method": method}})
}

fn read_by(mut case: TestCase, reader: &Json) -> TestCase {
    case.evidence["readers"] = json!([reader]);
    case
}

fn join() -> TestCase {
    TestCase::join("full", hot(), even(100_000))
}

#[test]
fn a_window_is_cured_only_for_readers_on_the_list() {
    let table = connector("org.apache.iceberg.spark.source.SparkPositionDeltaWrite");
    for reader in [json!("collect"), node("Exchange", &[]), node("HashAggregate", &["max"]), files("orc", false), table]
    {
        read_by(TestCase::window(hot()), &reader).assert_cured();
    }
    for (reader, reason) in [
        (caller("org.apache.spark.sql.execution.columnar.CachedRDDBuilder", "buildBuffers"), "a cache may count"),
        (caller("org.apache.spark.sql.Dataset", "$anonfun$checkpoint$1"), "a checkpoint may count"),
        (caller("com.example.Job", "main"), "the job's own RDD"),
        (connector("com.example.LedgerWrite"), "the writer com.example.LedgerWrite may count"),
        (files("csv", false), "write Parquet or ORC"),
        (files("parquet", true), "a bucketed write"),
        (node("MapInPandas", &[]), "MapInPandas may count"),
        (node("NodeOfSomeVendor", &[]), "put a repartition(n) before it"),
        (node("SortAggregate", &["first"]), "first() may count on the order"),
        (json!("iterator_function"), "an iterator of batches"),
    ] {
        let window = read_by(TestCase::window(hot()), &reader);
        window.assert_declined(reason);
        assert_eq!(window.report()["keys"][0]["values"], json!(["ann"]));
        // A join is cured for the same readers, because AQE's own split of a join changes the rows' tasks just as much.
        read_by(join(), &reader).assert_cured();
    }
}

#[test]
fn some_readers_rule_out_even_a_join() {
    read_by(join(), &node("CollectLimit", &[])).assert_declined("a limit follows");
    read_by(join(), &node("Coalesce", &[])).assert_declined("a coalesce follows");
    read_by(join(), &node("Project", &["rand"])).assert_declined("rand() would give other values");
    read_by(join(), &node("TakeOrderedAndProject", &[])).assert_cured();
}

#[test]
fn a_repartition_that_spark_has_dropped_still_counts() {
    let mut case = join();
    case.evidence["readers"] = json!(["dropped_repartition", "collect"]);
    case.assert_declined("a repartition stays as it was written");
    case.evidence["readers"] = json!(["dropped_repartition", files("csv", false)]);
    case.assert_declined("a write of csv files");
    case.evidence["readers"] = json!(["dropped_repartition", files("parquet", false)]);
    case.assert_cured();
}
