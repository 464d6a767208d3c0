"""Jobs that need nothing but PySpark. Each job takes a session in which its tables are temporary views."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from record.cases import drain, receipt
from record.jobs import SCALED, SCALED_SKEW, Recording
from record.tables import location

SPINNERS_PER_CORE = 4
# A program that keeps a core busy. It ends by itself, in case the recording is killed before it can stop it.
SPIN = "import time\nend = time.monotonic() + 120\nwhile time.monotonic() < end: pass"


@contextmanager
def busy_host() -> Iterator[None]:
    count = SPINNERS_PER_CORE * (os.cpu_count() or 1)
    spinners = [subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def range_join(spark: SparkSession) -> None:
    """Room 0 adds little to what its task reads, and 144 million pairs to what the task tests."""
    query = """
        SELECT event_id, booking_id FROM door_events e JOIN bookings b
        ON e.room_no = b.room_no AND e.opened_at BETWEEN b.starts_at - INTERVAL 10 SECONDS AND b.ends_at
    """
    drain(spark.sql(query))


def range_join_busy_host(spark: SparkSession) -> None:
    with busy_host():
        range_join(spark)


def merged_then_explode(spark: SparkSession) -> None:
    """The totals are under AQE's least partition size, so one task gets them all. No key costs more than another."""
    totals = spark.table("trips").groupBy("driver_id").agg(F.count("*").alias("trips"))
    days = totals.withColumn("day", F.explode(F.sequence(F.lit(1), F.lit(90))))
    drain(days.selectExpr("driver_id", "day", receipt("driver_id, day, trips", 100)))


def merged_then_join(spark: SparkSession) -> None:
    """Both sides are under AQE's least partition size, so one task makes all 8 million pairs."""
    pairs = spark.table("visits").alias("a").join(spark.table("visits").alias("b"), "shop_id")
    drain(pairs.selectExpr("shop_id", receipt("a.visit_id, b.visit_id", 2)))


def except_all_hot_value(spark: SparkSession) -> None:
    """Spark counts each distinct row and then repeats it, so one task makes every copy of driver 7."""
    trips = spark.table("trips")
    drivers, paid = trips.select("driver_id"), trips.where("trip_id < 30000").select("driver_id")
    drain(drivers.exceptAll(paid).selectExpr(receipt("driver_id", 6000)))


def intersect_all_hot_value(spark: SparkSession) -> None:
    trips = spark.table("trips")
    drivers, unpaid = trips.select("driver_id"), trips.where("trip_id >= 30000").select("driver_id")
    drain(drivers.intersectAll(unpaid).selectExpr(receipt("driver_id", 6000)))


def graph_hub(spark: SparkSession) -> None:
    """The hot key looks like a placeholder, but leaving it out would lose most of the graph."""
    vertices, edges = spark.table("vertices"), spark.table("edges")
    links = vertices.join(edges, vertices["id"] == edges["dst"], "left")
    drain(links.selectExpr("id", "src", receipt("src, title", 600)))


def find_duplicates(spark: SparkSession) -> None:
    """The duplicates are the result, so removing them first would leave nothing."""
    query = f"""
        SELECT a.contact_id, b.contact_id AS duplicate_id, {receipt("a.contact_id, b.contact_id", 40)}
        FROM contacts a JOIN contacts b ON a.phone = b.phone AND a.contact_id < b.contact_id
    """
    drain(spark.sql(query))


def drivers_and_trips(spark: SparkSession, trips: DataFrame) -> DataFrame:
    """Returns a left join that is hot on the right side, which AQE may not split."""
    drivers = spark.read.parquet(location(spark, "drivers"))
    return drivers.join(trips, "driver_id", "left").selectExpr("driver_id", "trip_id", receipt("trip_id, name", 600))


def stream(spark: SparkSession) -> None:
    def write_batch(batch: DataFrame, _: int) -> None:
        drain(drivers_and_trips(batch.sparkSession, batch))

    trips = spark.readStream.schema("trip_id BIGINT, driver_id BIGINT").parquet(location(spark, "trips"))
    writer = trips.writeStream.queryName("receipts").option("checkpointLocation", location(spark, "checkpoint"))
    writer.foreachBatch(write_batch).trigger(availableNow=True).start().awaitTermination()


def out_of_memory(spark: SparkSession) -> None:
    """The list of driver 7 has 210,000 notes of 4 KB, which is more than the heap holds."""
    note = "repeat(sha2(string(trip_id), 256), 64)"
    # Without the repartition, the map tasks would build the lists.
    trips = spark.table("trips").repartition("driver_id")
    drain(trips.groupBy("driver_id").agg(F.expr(f"collect_list({note})").alias("notes")))


def out_of_memory_evenly(spark: SparkSession) -> None:
    """Collects 64 equally long lists, each of which is more than the heap holds."""
    note = "repeat(sha2(string(trip_id), 256), 2048)"
    trips = spark.table("trips").withColumn("depot", F.col("trip_id") % 64).repartition(2, "depot")
    drain(trips.groupBy("depot").agg(F.expr(f"collect_list({note})").alias("notes")))


TRIPS = ("trips", "drivers")
STREAM = Recording("stream_plain", "4.3", stream, SCALED_SKEW, TRIPS, markers=("sql.streaming.queryId",))
CLUSTER = {"spark.master": "local-cluster[1,2,512]", "spark.executor.memory": "512m", "spark.task.maxFailures": "1"}
OUT_OF_MEMORY = Recording("out_of_memory", "4.3", out_of_memory, SCALED | CLUSTER, ("trips",), heap="1g", fails=True)
RECORDINGS = [
    Recording(
        "range_join_busy_host", "4.3", range_join_busy_host, SCALED, ("door_events", "bookings"), prepare=range_join
    ),
    Recording("merged_then_explode", "3.5", merged_then_explode, tables=("trips",)),
    Recording("merged_then_join", "4.3", merged_then_join, tables=("visits",)),
    Recording("except_all_hot_value", "3.5", except_all_hot_value, SCALED, ("trips",), markers=("replicaterows",)),
    Recording(
        "intersect_all_hot_value", "4.3", intersect_all_hot_value, SCALED, ("trips",), markers=("replicaterows",)
    ),
    Recording("graph_hub", "4.3", graph_hub, SCALED_SKEW, ("vertices", "edges")),
    Recording("find_duplicates", "3.5", find_duplicates, SCALED, ("contacts",)),
    STREAM,
    replace(STREAM, name="stream_with_plugin", has_plugin=True),
    OUT_OF_MEMORY,
    replace(OUT_OF_MEMORY, name="out_of_memory_evenly", job=out_of_memory_evenly),
]
