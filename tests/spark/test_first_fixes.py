"""The first fix for each recorded job of tests/data/jobs keeps the job's rows, and spreads its slow task's rows."""

import json
import re

import pytest
from pyspark.sql import functions as F

import unskew
from quick_run import only_in_full_run
from support import ROOT, digest, spark_conf
from support import unskew as command

JOBS = ROOT / "tests" / "data" / "jobs"
WAREHOUSE = JOBS / "warehouse"
AS_RECORDED = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "16",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "16k",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1k",
}
DEFAULTS = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "200",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "64m",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1m",
    "spark.sql.adaptive.coalescePartitions.enabled": "true",
}

pytestmark = [pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning"), pytest.mark.quick_run("either")]


def finding_of(name):
    done = command("diagnose", JOBS / f"{name}.zstd", f"--map-path=file:/warehouse={WAREHOUSE}", "--format=json")
    return json.loads(done.stdout)["applications"][0]["findings"][0]


def on_fewer_rows(text):
    """Returns a query's text with `door_events` cut to a sixteenth of its rows.

    The range join tests every pair of its hot key's rows, which would take minutes on the whole table.
    """
    return re.sub(r"parquet\.`[^`]*door_events`", r"(SELECT * FROM \g<0> WHERE hash(event_id) % 16 = 0)", text)


def table(spark, name):
    return spark.sql(on_fewer_rows(f"SELECT * FROM parquet.`{WAREHOUSE / name}`"))


def most_in_a_task(frame, of="true"):
    """The most rows that meet the condition `of` in any one task.

    The filter also reads the partition's id, so that Spark cannot push it down.
    """
    placed = frame.withColumn("task", F.spark_partition_id()).where(f"({of}) OR task < 0")
    return placed.groupBy("task").count().agg(F.max("count")).first()[0]


def assert_helps(fixed, plain, of="true"):
    # A checkpoint keeps each task's rows together, and saves running the query twice.
    fixed, plain = fixed.localCheckpoint(), plain.localCheckpoint()
    assert digest(fixed) == digest(plain)
    assert 1.8 * most_in_a_task(fixed, of) <= most_in_a_task(plain, of)


# For each job: a condition that picks the slow task's rows, and the table behind each variable of the printed Python.
CODE = {
    "range_join_busy_host": ("event_id % 40 = 0", {"door_events": "door_events", "bookings": "bookings"}),
    "graph_hub": ("true", {"vertices": "vertices", "edges": "edges"}),
    "find_duplicates": ("true", {"left_contacts": "contacts", "right_contacts": "contacts"}),
    "stream_plain": ("true", {"drivers": "drivers", "trips": "trips"}),
    "comet_plain": ("true", {"drivers": "drivers", "prepared_trips": "trips"}),
}


class PlainPySpark:
    """Stands in for the package `unskew`, so that the printed line of Python makes the job's original join."""

    @staticmethod
    def join(left, right, on, how, **_):
        return left.join(right, on, how)


@pytest.mark.parametrize("name", CODE)
def test_the_python(spark, name):
    slow_rows, tables = CODE[name]
    line = finding_of(name)["remedies"][0]["python"]
    with spark_conf(spark, AS_RECORDED):
        frames = {variable: table(spark, table_name) for variable, table_name in tables.items()} | {"F": F}
        assert_helps(eval(line, frames | {"unskew": unskew}), eval(line, frames | {"unskew": PlainPySpark}), slow_rows)


@pytest.mark.parametrize(
    "name", [*map(only_in_full_run, ["range_join_busy_host", "find_duplicates"]), "graph_hub", "dbt_two_models"]
)
def test_the_sql(spark, name):
    finding = finding_of(name)
    with spark_conf(spark, AS_RECORDED):
        code, plain = (
            spark.sql(on_fewer_rows(query.replace("spark_catalog.fleet.trips", f"parquet.`{WAREHOUSE / 'trips'}`")))
            for query in [finding["remedies"][0]["code"], finding["operator_query"]]
        )
        assert_helps(code, plain, CODE.get(name, ["true"])[0])


def exploded(spark):
    return table(spark, "trips").groupBy("driver_id").count().withColumn("day", F.expr("explode(sequence(1, 9))"))


def paired(spark):
    return table(spark, "visits").join(table(spark, "visits").toDF("other_id", "shop_id"), "shop_id")


@pytest.mark.parametrize(("name", "job"), [("merged_then_explode", exploded), ("merged_then_join", paired)])
def test_the_setting(spark, name, job):
    with spark_conf(spark, DEFAULTS):
        before = most_in_a_task(job(spark))
        with spark_conf(spark, finding_of(name)["remedies"][0]["conf"]):
            assert 1.7 * most_in_a_task(job(spark)) <= before


@pytest.mark.parametrize(
    "condition",
    [
        "l.at BETWEEN r.at - INTERVAL 10 SECONDS AND r.at + INTERVAL 1 MONTH",
        "l.day > r.day - INTERVAL 3 DAYS AND l.day < r.day + INTERVAL 2 DAYS",
    ],
)
def test_the_drop_in_reads_a_range_of_time(spark, condition):
    rows = spark.sql(
        "SELECT id % 2 AS k, timestamp_seconds(id * 7) AS at, date_from_unix_date(int(id)) AS day FROM range(40)"
    )
    left, right, on = rows.alias("l"), rows.alias("r"), F.expr(f"l.k = r.k AND {condition}")
    with spark_conf(spark, AS_RECORDED):
        fixed = unskew.join(left, right, on, remedy="salt", hot_keys=[1], hot_side="both")
        assert digest(fixed) == digest(left.join(right, on))
