"""Jobs on Iceberg, Comet and GraphFrames."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from record import catalog
from record.cases import drain, receipt
from record.jobs import SCALED, SCALED_SKEW, Recording
from record.jobs_plain import TRIPS, drivers_and_trips

ICEBERG_3_5 = ("org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.10.1",)
ICEBERG_4_1 = ("org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",)
ICEBERG_4_1_LATER = ("org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",)
COMET = ("org.apache.datafusion:comet-spark-spark4.1_2.13:1.2.0",)
GRAPHFRAMES = (
    "io.graphframes:graphframes-spark3_2.12:0.11.0",
    "io.graphframes:graphframes-graphx-spark3_2.12:0.11.0",
)
COMET_CONF = {
    "spark.plugins": "org.apache.spark.CometPlugin",
    "spark.shuffle.manager": "org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager",
    "spark.memory.offHeap.enabled": "true",
    "spark.memory.offHeap.size": "1g",
}
# Region 7 has seven rows in ten, and 30 other regions share the rest. The hashes make the rows costly to compress.
EVENTS = """
    SELECT id AS event_id, int(IF(id % 10 < 7, 7, 100 + id DIV 10 % 30)) AS region_id, sha2(string(id), 256) AS payload
    FROM range(0, 1200000, 1, 8)
"""
EVENT_COLUMNS = "(event_id BIGINT, region_id INT, payload STRING) USING iceberg PARTITIONED BY (region_id)"
GZIP = "TBLPROPERTIES ('write.parquet.compression-codec' = 'gzip')"


def create_events(spark: SparkSession) -> None:
    spark.sql(f"CREATE OR REPLACE TABLE lake.fleet.events {EVENT_COLUMNS} {GZIP}")


def iceberg_partitioned_write(spark: SparkSession) -> None:
    """Iceberg shuffles the rows by the partition column, with an advisory size of its own."""
    spark.sql(EVENTS).writeTo("lake.fleet.events").append()


def fill_events(spark: SparkSession) -> None:
    create_events(spark)
    iceberg_partitioned_write(spark)


def iceberg_merge(spark: SparkSession) -> None:
    """Runs a MERGE whose join is even. The MERGE touches every file, so its write copies the whole table."""
    spark.sql("""
        MERGE INTO lake.fleet.events t USING (SELECT id * 97 AS event_id FROM range(0, 12000, 1, 2)) s
        ON t.event_id = s.event_id
        WHEN MATCHED THEN UPDATE SET payload = 'erased'
        WHEN NOT MATCHED THEN INSERT (event_id, region_id, payload) VALUES (s.event_id, 100, '')
    """)


def fill_rides(spark: SparkSession) -> None:
    """Creates a table of rides whose branch and tag have all rides, and whose main branch has only region 0's."""
    spark.sql("""
        CREATE TABLE lake.fleet.rides USING iceberg PARTITIONED BY (region_id) AS
        SELECT trip_id AS ride_id, driver_id, int(trip_id DIV 10 % 6) AS region_id,
            IF(trip_id % 7 = 0, 'no show', 'done') AS status, date_add(DATE '2026-01-01', int(trip_id % 13)) AS day
        FROM trips
    """)
    spark.sql("CREATE TABLE lake.fleet.drivers USING iceberg AS SELECT * FROM drivers")
    spark.sql("ALTER TABLE lake.fleet.rides CREATE BRANCH audit")
    spark.sql("ALTER TABLE lake.fleet.rides CREATE TAG month_end")
    spark.sql("DELETE FROM lake.fleet.rides WHERE region_id > 0")


def join_rides(spark: SparkSession, rides: str) -> None:
    """Iceberg alone applies the filter on the partition column, region_id. Spark applies the others as well."""
    query = f"""
        SELECT d.driver_id, r.ride_id, {receipt("ride_id, name", 2000)}
        FROM (SELECT * FROM lake.fleet.drivers WHERE name LIKE 'driver%') d LEFT JOIN (
            SELECT * FROM {rides}
            WHERE region_id IN (0, 2, 4) AND ride_id >= 30000 AND ride_id < 290000 AND status = 'done'
                AND day IS NOT NULL AND day > DATE '2026-01-01'
        ) r ON d.driver_id = r.driver_id
    """
    drain(spark.sql(query))


def iceberg_branch(spark: SparkSession) -> None:
    join_rides(spark, "lake.fleet.rides.branch_audit")


def iceberg_versions(spark: SparkSession) -> None:
    """Runs the same join on a branch, a tag and a snapshot, each named by VERSION AS OF."""
    (snapshot,) = spark.sql("SELECT snapshot_id FROM lake.fleet.rides.refs WHERE name = 'month_end'").collect()[0]
    for version in ("'audit'", "'month_end'", snapshot):
        join_rides(spark, f"lake.fleet.rides VERSION AS OF {version}")


def comet_join(spark: SparkSession) -> None:
    drain(drivers_and_trips(spark, spark.table("trips")))


def graph(spark: SparkSession, vertices: DataFrame, edges: DataFrame) -> Any:
    """Returns a GraphFrame of the JVM, made as GraphFrames' Python package would make it."""
    jvm: Any = spark._jvm
    return jvm.org.graphframes.GraphFrame.apply(vertices._jdf, edges._jdf)


def graphframes_motif(spark: SparkSession) -> None:
    """Runs a motif search. GraphFrames plans the join in Scala, and the job's own action runs it."""
    links = DataFrame(graph(spark, spark.table("vertices"), spark.table("edges")).find("()-[e]->(b)"), spark)
    drain(links.selectExpr("e.src", receipt("e.src, b.title", 600)))


def graphframes_hub(spark: SparkSession) -> None:
    """Runs connected components, whose joins GraphFrames both plans and runs."""
    edges = spark.range(0, 4_000_000, 1, 8).selectExpr("IF(id % 10 < 8, 0, id) AS src", "id + 1 AS dst")
    vertices = spark.range(0, 4_000_001, 1, 8)
    components = graph(spark, vertices, edges).connectedComponents().setBroadcastThreshold(-1)
    drain(DataFrame(components.setUseLocalCheckpoints(True).run(), spark))


BRANCH = Recording("iceberg_4_1_filters", "4.1", iceberg_branch, catalog.ICEBERG | SCALED_SKEW, TRIPS, ICEBERG_4_1)
BRANCH = replace(BRANCH, prepare=fill_rides)
COMET_JOIN = Recording("comet_plain", "4.1", comet_join, SCALED_SKEW | COMET_CONF, TRIPS, COMET)
RECORDINGS = [
    Recording(
        "iceberg_partitioned_write",
        "3.5",
        iceberg_partitioned_write,
        catalog.ICEBERG,
        libraries=ICEBERG_3_5,
        prepare=create_events,
        markers=("REBALANCE_PARTITIONS_BY_COL",),
    ),
    # Only the plug-in calls this shuffle skewed. Spark's manual advises parallelismFirst=false for a busy cluster.
    Recording(
        "iceberg_merge_one_task",
        "3.5",
        iceberg_merge,
        catalog.ICEBERG
        | {
            "spark.sql.adaptive.coalescePartitions.parallelismFirst": "false",
            "spark.sql.adaptive.advisoryPartitionSizeInBytes": "8m",
            "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "16m",
        },
        libraries=ICEBERG_3_5,
        has_plugin=True,
        prepare=fill_events,
        markers=("MergeRows", "HotKeysEvent"),
    ),
    BRANCH,
    replace(BRANCH, name="iceberg_4_1_versions", job=iceberg_versions, libraries=ICEBERG_4_1_LATER),
    replace(BRANCH, name="iceberg_3_5_branch", spark="3.5", libraries=ICEBERG_3_5),
    COMET_JOIN,
    replace(COMET_JOIN, name="comet_with_plugin", has_plugin=True),
    Recording("graphframes_motif", "3.5", graphframes_motif, SCALED, ("vertices", "edges"), GRAPHFRAMES),
    Recording("graphframes_hub", "3.5", graphframes_hub, SCALED, ("vertices",), GRAPHFRAMES, heap="6g"),
]
