"""Delta and Iceberg, with their own extensions loaded: a skewed `MERGE`, and the key queries of recorded runs."""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from pyspark.sql import SparkSession

import servers
import skewed
import with_plugin
from support import ROOT, digest, spark_conf, unskew
from with_plugin import DriverLog, jar

pytestmark = pytest.mark.skipif(with_plugin.LINE != "3.5", reason="neither has a release for Spark 4.3")

TABLES = {
    "delta": "{name} USING delta",
    "iceberg": "lake.db.{name} USING iceberg",
    "iceberg, merge-on-read": """lake.db.{name} USING iceberg
        TBLPROPERTIES ('format-version' = '2', 'write.merge.mode' = 'merge-on-read')""",
}
MERGE = """MERGE INTO {table} t USING {source} s ON t.user = s.user
           WHEN MATCHED AND t.amount < 20 THEN DELETE
           WHEN MATCHED THEN UPDATE SET amount = t.amount + s.segment
           WHEN NOT MATCHED THEN INSERT (id, user, account, device, ts, amount) VALUES (-1, s.user, s.account, 0, 0, 0)
           WHEN NOT MATCHED BY SOURCE THEN UPDATE SET ts = -1"""


def start(folder):
    connectors = with_plugin.JARS / "connectors"
    jars = sorted(connectors.glob("*.jar"))
    assert jars, f"{connectors} is empty: run scripts/test --install"
    iceberg = "org.apache.iceberg.spark"
    extensions = ["io.delta.sql.DeltaSparkSessionExtension", f"{iceberg}.extensions.IcebergSparkSessionExtensions"]
    settings = {
        "spark.sql.extensions": ",".join(extensions),
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.lake": f"{iceberg}.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": (folder / "lake").as_uri(),
        "spark.sql.warehouse.dir": (folder / "warehouse").as_uri(),
        "spark.sql.files.minPartitionNum": "8",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.ui.showConsoleProgress": "false",
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = DriverLog(folder).turning_on(servers.SETTINGS | skewed.SETTINGS | settings, [jar(), *jars])
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    for statement in skewed.VIEWS:
        spark.sql(statement)


def merged(kind, mode, source):
    """Runs `MERGE` on a new table. Returns the table's digest and the statement's result, or the error's text."""
    spark = SparkSession.active()
    definition = TABLES[kind].format(name=f"t{abs(hash((kind, mode, source)))}")
    table = definition.split()[0]
    spark.sql(f"CREATE TABLE {definition} AS SELECT * FROM events")
    try:
        with spark_conf(spark, {"spark.unskew.mode": mode}):
            counts = [tuple(row) for row in spark.sql(MERGE.format(table=table, source=source)).collect()]
    except Exception as error:
        return str(error)
    return digest(spark.table(table)), counts


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merge")
    with ProcessPoolExecutor(1, get_context("spawn"), start, (folder,)) as process:
        yield process, DriverLog(folder)


@pytest.fixture
def lake(session):
    process, log = session
    return lambda *arguments: process.submit(merged, *arguments).result(), log


@pytest.mark.parametrize("kind", TABLES)
def test_the_same_rows(lake, kind):
    merge, log = lake
    expected = merge(kind, "off", "users")
    with log.watching() as lines:
        assert merge(kind, "fix", "users") == expected and not isinstance(expected, str), expected
    assert any("'guest'" in line and with_plugin.cures([line]) for line in lines), lines
    assert not with_plugin.failures(lines)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_two_matches_for_a_hot_row_are_still_an_error(lake, kind):
    merge, log = lake
    with log.watching() as lines:
        error = merge(kind, "fix", "(SELECT * FROM users UNION ALL SELECT 'guest', 0, 1)")
    assert "MERGE_CARDINALITY_VIOLATION" in error or "DELTA_MULTIPLE_SOURCE_ROW_MATCHING" in error
    assert lines and not with_plugin.failures(lines)


def stored(kind, mode):
    spark = SparkSession.active()
    definition = TABLES[kind].format(name=f"numbered_{mode}")
    with spark_conf(spark, {"spark.unskew.mode": mode}):
        spark.sql(f"CREATE TABLE {definition} AS {skewed.NUMBERED}")
    return digest(spark.table(definition.split()[0]))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_window_that_fills_a_table_is_cured(session, kind):
    process, log = session
    with log.watching() as lines:
        assert process.submit(stored, kind, "fix").result() == process.submit(stored, kind, "off").result()
    assert len(with_plugin.cures(lines)) == len(lines) == 1, lines


RECORDED = ROOT / "tests" / "data" / "recorded"


def top_key(query, name, folder):
    """Adds a recorded job's table to the catalog, and returns the first row of a query of that table."""
    spark = SparkSession.active()
    spark.sql("CREATE DATABASE IF NOT EXISTS fleet")
    if name.startswith("lake."):
        rows = f"SELECT * FROM parquet.`{folder}`"
        spark.sql(f"CREATE TABLE IF NOT EXISTS {name} USING iceberg PARTITIONED BY (region_id) AS {rows}")
    elif (folder / "_delta_log").exists():
        spark.sql(f"CREATE TABLE IF NOT EXISTS {name} USING delta LOCATION '{folder}'")
    elif name:
        spark.sql(f"CREATE TABLE {name} USING parquet LOCATION '{folder}'")
        spark.sql(f"MSCK REPAIR TABLE {name}")
    with spark_conf(spark, {"spark.unskew.mode": "off"}):
        return tuple(spark.sql(query).first())


@pytest.mark.needs_command
@pytest.mark.parametrize(
    ("case", "table"),
    [
        ("delta_merge", "fleet.fares"),
        ("delta_join", "fleet.fares"),
        ("iceberg_join", "lake.fleet.rides"),
        ("iceberg_merge", "lake.fleet.tolls"),
        ("spark_3_3", "fleet.rides"),
        ("scala_job", ""),
    ],
)
def test_a_recorded_runs_key_query_runs_on_spark(session, case, table):
    truth, warehouse = json.loads((RECORDED / case / "truth.json").read_text("utf-8")), RECORDED / "warehouse"
    flags = ["--no-keys", "--format=json", f"--map-path=file:/warehouse={warehouse}"]
    report = json.loads(unskew("diagnose", RECORDED / case / truth["log"], *flags).stdout)
    query, (hot,) = report["applications"][0]["findings"][0]["key_query"], truth["findings"][0]["hot_keys"]
    folder = warehouse / truth.get("tables", {}).get(table, "")
    assert session[0].submit(top_key, query, table, folder).result() == (int(hot["values"][0]), hot["rows"])


def largest_write(conf):
    """Writes a partitioned Iceberg table with `conf`, and returns the most rows in one file and the total of rows."""
    spark, name = SparkSession.active(), f"lake.db.regions_{len(conf)}"
    rows = (
        "SELECT id, IF(id % 10 < 7, 7, id % 30) AS region, sha2(string(id), 256) AS payload FROM range(0, 400000, 1, 8)"
    )
    with spark_conf(spark, {"spark.unskew.mode": "off"} | conf):
        spark.sql(f"CREATE TABLE {name} USING iceberg PARTITIONED BY (region) AS {rows}")
    return tuple(spark.sql(f"SELECT max(record_count), sum(record_count) FROM {name}.files").first())


@pytest.mark.needs_command
def test_the_advice_for_an_iceberg_write_cuts_its_large_task(session):
    log = ROOT / "tests" / "data" / "jobs" / "iceberg_partitioned_write.zstd"
    (finding,) = json.loads(unskew("diagnose", log, "--no-keys", "--format=json").stdout)["applications"][0]["findings"]
    (before, total), (after, same) = (
        session[0].submit(largest_write, conf).result() for conf in [{}, finding["remedies"][0]["conf"]]
    )
    assert 2 * after <= before and total == same
