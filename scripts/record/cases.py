"""Defines the recorded cases: each is a Spark job, and a description of the skew that was planted in it."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from record.catalog import CatalogTable
from record.tables import HOT_DRIVER, WIDE_COLUMNS

Job = Callable[[SparkSession], None]

MIN_PARTITION = "spark.sql.adaptive.coalescePartitions.minPartitionSize"
# AQE's sizes, scaled to the tables. Under AQE only tiny partitions merge, and under AQE_SPLITS a hot one is split.
AQE = {
    "spark.sql.adaptive.enabled": "true",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "32k",
    MIN_PARTITION: "8k",
}
AQE_SPLITS = AQE | {"spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "128k"}


@dataclass(frozen=True)
class SparkCommand:
    """A job that one of Spark's scripts, such as spark-submit, runs in a separate process."""

    # Given the temporary folder, returns the name of one of Spark's scripts and the script's arguments.
    command: Callable[[Path], list[str]]


@dataclass(frozen=True)
class PlantedSkew:
    cause: str = "key_skew"
    operator: str = "join"
    key: str | None = "driver_id"
    aqe: str | None = "disabled"
    hot: tuple[int | str, ...] = (HOT_DRIVER,)
    # A query for the rows that enter the skewed shuffle, and one for those that would without a run-time filter.
    rows: str | None = None
    rows_without_runtime_filter: str | None = None
    # The UDF that hides the key's values from anyone who has only the log and the tables.
    stops_at: str | None = None
    # The hot side of a MERGE.
    side: Literal["source", "target"] | None = None
    # How the slow task's input must compare with its peers'.
    reads: Literal["more_bytes", "more_rows", "all_rows", "larger_rows", "similar_rows"] = "more_bytes"
    is_shuffled: bool = True
    # How many stages have this skew, and how many tasks each must have.
    stages: int = 1
    tasks: int | None = None


@dataclass(frozen=True)
class RecordedCase:
    name: str
    spark: str
    about: str
    tables: tuple[str, ...]
    job: Job | SparkCommand
    plant: PlantedSkew | None
    conf: dict[str, str] = field(default_factory=dict)
    # Texts that the log must hold. If one is missing, the optimizer has removed the point of the case.
    markers: tuple[str, ...] = ()
    fails: bool = False
    snapshot: bool = False
    # A variant of the case in which AQE must split the hot partition. The variant's log is not kept.
    control: "RecordedCase | None" = None
    # Tables that the job reads from a catalog; those in `tables` are temporary views.
    catalog: tuple[CatalogTable, ...] = ()
    # A job that runs first, in an earlier application of the same JVM.
    prepare: Job | None = None
    # Whether an executor's first task in some stage must be slow, with nothing planted.
    warms_up: bool = False


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def sql(query: str) -> Job:
    return lambda spark: drain(spark.sql(query))


def receipt(columns: str, cost: int) -> str:
    """Returns a costly select item, so that a small table makes a task run for seconds."""
    return f"sha2(repeat(concat_ws('|', {columns}), {cost}), 512) AS receipt"


def short_receipt(columns: str, cost: int) -> str:
    """Returns a costly expression like that of `receipt`, but unnamed, and short enough to be cheap to write."""
    return f"left(sha2(repeat(concat_ws('|', {columns}), {cost}), 512), 8)"


def with_drivers(rows: str, column: str, cost: int) -> str:
    return f"SELECT t.*, {receipt(f'{column}, name', cost)} FROM ({rows}) t JOIN drivers USING (driver_id)"


def group_by_key(spark: SparkSession) -> None:
    # The functions are nested so that they are pickled by value, because the workers cannot import this package.
    def pair(n: int) -> tuple[int, str]:
        return (7 if n % 10 < 7 else 100 + n % 20_011), f"trip {n}"

    def digest(trips: Iterable[str]) -> str:
        return max(hashlib.sha512(trip.encode() * 1500).hexdigest() for trip in trips)

    spark.sparkContext.range(300_000, numSlices=8).map(pair).groupByKey(16).mapValues(digest).count()


def join_out_of_memory(spark: SparkSession) -> None:
    # Two equal tasks absorb the new executor's warm-up, which would otherwise stand out in the scan of trips.
    drain(spark.sql("SELECT name, count(*) FROM drivers GROUP BY name"))
    # A sort-merge join keeps the right side's rows for one key on the heap; here they outgrow it.
    routes = "SELECT driver_id, repeat(concat(trip_id, ';'), 450) AS route FROM trips"
    drain(spark.sql(f"SELECT name, route FROM drivers JOIN ({routes}) USING (driver_id)"))


def join_on_udf(spark: SparkSession) -> None:
    def canonical_driver(courier_no: int) -> int:
        return courier_no + 1 if courier_no < 100 else courier_no

    spark.udf.register("canonical_driver", canonical_driver, "long")
    rows = "SELECT parcel_no, canonical_driver(courier_no) AS driver_id FROM deliveries"
    drain(spark.sql(with_drivers(rows, "parcel_no", 1800)))


def wasteful(spark: SparkSession) -> None:
    drivers, zones = spark.table("drivers"), spark.table("zones")
    trips = spark.table("trips").where(f"driver_id <> {HOT_DRIVER}").select("trip_id", "driver_id", "zone_id")
    trips.createOrReplaceTempView("even_trips")
    salted = trips.withColumn("salt", (F.rand(1) * 4).cast("long"))
    copies = drivers.withColumn("salt", F.explode(F.sequence(F.lit(0).cast("long"), F.lit(3).cast("long"))))
    hinted = "SELECT /*+ SKEW('even_trips') */ * FROM even_trips JOIN drivers USING (driver_id)"
    queries = {
        "hint on a DataFrame": trips.hint("skew").join(drivers, "driver_id"),
        "hint in SQL": spark.sql(hinted),
        "random key": salted.join(copies, ["driver_id", "salt"]),
        "two shuffles": trips.groupBy("driver_id").count().repartition(8, "driver_id"),
        "tiny side": trips.join(zones, "zone_id"),
    }
    for description, frame in queries.items():
        spark.sparkContext.setJobDescription(description)
        drain(frame)


TRIPS = "SELECT trip_id, driver_id FROM trips"
EARLY_DRIVERS = f"{TRIPS} WHERE driver_id < 2000"
RIDES = "SELECT ride_id, driver_id FROM rides"
NORTHERN_RIDES = (
    "SELECT /*+ BROADCAST(regions) */ ride_id, driver_id FROM rides JOIN regions USING (region_id) WHERE area = 'north'"
)
ALL_JOBS = """
    SELECT trip_id AS job_id, driver_id FROM trips
    WHERE day >= DATE '2026-01-03' AND status IN ('done', 'no show') AND vehicle LIKE '%a_'
    UNION ALL
    SELECT parcel_no, courier_no FROM deliveries WHERE shipped_on < DATE '2026-01-10' AND contents LIKE 'gift%'
"""
PAIRS = """
    SELECT driver_id, rider_id, count(*) AS trips FROM trips JOIN zones USING (zone_id)
    WHERE kind = 'urban' GROUP BY driver_id, rider_id
"""
READINGS = f"SELECT reading_id, {', '.join(WIDE_COLUMNS)}, operator_no AS driver_id FROM telemetry"
ZONED_TRIPS = with_drivers("SELECT trip_id, driver_id, zone_id FROM trips", "trip_id", 1800)

STILL_RUNNING = RecordedCase(
    "still_running",
    "3.5",
    "A plain log, copied 10 s after all but the hot task of a join had finished and compressed afterwards; "
    "the last events were still in Spark's buffer.",
    ("trips", "drivers"),
    sql(with_drivers(EARLY_DRIVERS, "trip_id", 4000)),
    PlantedSkew(rows=EARLY_DRIVERS),
    {"spark.sql.shuffle.partitions": "200"},
    snapshot=True,
)
MANY_PARTITIONS = RecordedCase(
    "many_partitions",
    "4.3",
    "Join with AQE on and 2,001 partitions; at 2,000 AQE splits the hot one, but here it sees averaged block sizes.",
    ("trips", "drivers"),
    sql(with_drivers(TRIPS, "trip_id", 700)),
    PlantedSkew(aqe="size_averaging", rows=TRIPS),
    {
        "spark.sql.shuffle.partitions": "2001",
        "spark.sql.adaptive.enabled": "true",
        "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "256k",
        "spark.sql.adaptive.advisoryPartitionSizeInBytes": "128k",
        "spark.sql.adaptive.coalescePartitions.minPartitionSize": "16k",
    },
)

CASES = [
    RecordedCase(
        "rdd_group_by_key",
        "3.5",
        "groupByKey on an RDD where one key has 70% of the rows; PySpark shuffles batches, so records are not rows.",
        (),
        group_by_key,
        PlantedSkew(operator="aggregate", key=None, aqe="not_applicable"),
    ),
    RecordedCase(
        "hot_task_fails",
        "3.5",
        "Join with AQE off whose hot task runs out of heap, which aborts the job.",
        ("trips", "drivers"),
        join_out_of_memory,
        PlantedSkew(rows=TRIPS),
        {"spark.master": "local-cluster[1,2,512]", "spark.executor.memory": "512m", "spark.task.maxFailures": "1"},
        # The exit code of an executor that met an OutOfMemoryError.
        markers=("exited with code 52",),
        fails=True,
    ),
    STILL_RUNNING,
    replace(
        STILL_RUNNING,
        name="still_running_compressed",
        spark="4.3",
        about="As still_running, but Spark wrote zstd and held back more events, so a finished task looks unfinished.",
        conf={**STILL_RUNNING.conf, "spark.eventLog.compress": "true"},
    ),
    RecordedCase(
        "runtime_filter_bloom",
        "4.3",
        "Join with AQE off; a Bloom filter from a later join on another column halves the rows that are shuffled.",
        ("trips", "drivers", "zones"),
        sql(f"SELECT * FROM ({ZONED_TRIPS}) JOIN zones USING (zone_id) WHERE kind = 'urban'"),
        PlantedSkew(
            rows=f"{TRIPS} WHERE zone_id IN (SELECT zone_id FROM zones WHERE kind = 'urban')",
            rows_without_runtime_filter=TRIPS,
        ),
        {"spark.sql.optimizer.runtime.bloomFilter.applicationSideScanSizeThreshold": "0"},
        markers=("might_contain(",),
    ),
    RecordedCase(
        "runtime_filter_pruning",
        "3.5",
        "A partitioned table is pruned at run time by a broadcast join, then joined on a hot key with AQE off.",
        ("rides", "regions", "drivers"),
        sql(with_drivers(NORTHERN_RIDES, "ride_id", 1800)),
        PlantedSkew(rows=NORTHERN_RIDES, rows_without_runtime_filter=RIDES),
        markers=("dynamicpruningexpression(region_id",),
    ),
    replace(
        MANY_PARTITIONS,
        control=replace(
            MANY_PARTITIONS,
            job=sql(with_drivers(TRIPS, "trip_id", 1)),
            conf={**MANY_PARTITIONS.conf, "spark.sql.shuffle.partitions": "2000"},
        ),
    ),
    RecordedCase(
        "union_then_join",
        "3.5",
        "Join with AQE off on a union of two filtered tables; the key is trips.driver_id or deliveries.courier_no.",
        ("trips", "deliveries", "drivers"),
        sql(with_drivers(ALL_JOBS, "job_id", 1800)),
        PlantedSkew(rows=ALL_JOBS),
        markers=("IN (done,no show)", "LIKE %a_", "StartsWith(contents"),
    ),
    RecordedCase(
        "join_after_aggregate",
        "4.3",
        "Join with AQE off whose skewed side is an earlier join, grouped by the key and one more column.",
        ("trips", "zones", "drivers"),
        sql(with_drivers(PAIRS, "rider_id", 1800)),
        PlantedSkew(rows=PAIRS),
    ),
    RecordedCase(
        "few_keys",
        "4.3",
        "repartition into 64 by a column with four equally frequent values; 60 tasks get nothing.",
        ("trips",),
        sql(f"SELECT {receipt('trip_id, vehicle', 2500)} FROM (SELECT /*+ REPARTITION(64, vehicle) */ * FROM trips)"),
        PlantedSkew(
            cause="few_keys",
            operator="repartition",
            key="vehicle",
            aqe="not_applicable",
            hot=("bike", "car", "scooter", "van"),
            rows="SELECT vehicle FROM trips",
        ),
        {"spark.sql.shuffle.partitions": "64", "spark.sql.adaptive.enabled": "true"},
    ),
    RecordedCase(
        "udf_key",
        "3.5",
        "Join with AQE off whose key is computed by a Python UDF, which changes the hot value.",
        ("deliveries", "drivers"),
        join_on_udf,
        PlantedSkew(
            hot=(HOT_DRIVER + 1,),
            rows="SELECT IF(courier_no < 100, courier_no + 1, courier_no) AS driver_id FROM deliveries",
            stops_at="canonical_driver",
        ),
        markers=("BatchEvalPython [canonical_driver(",),
    ),
    RecordedCase(
        "wide_table",
        "4.3",
        "Join with AQE off whose key, telemetry.operator_no renamed, is the last of 30 columns, where plans cut lists.",
        ("telemetry", "drivers"),
        sql(with_drivers(READINGS, "reading_id", 1000)),
        PlantedSkew(rows=READINGS),
        markers=("more fields",),
    ),
    RecordedCase(
        "healthy_wasteful",
        "4.3",
        "Small, even queries with needless work: skew hints, a random salt, two shuffles on one key, "
        "a tiny side that is shuffled, and a skew factor of 1.5.",
        ("trips", "drivers", "zones"),
        wasteful,
        None,
        {"spark.sql.adaptive.enabled": "true", "spark.sql.adaptive.skewJoin.skewedPartitionFactor": "1.5"},
        markers=("rand(1)", "REPARTITION_BY_NUM"),
    ),
]
