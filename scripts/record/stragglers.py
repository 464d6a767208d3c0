"""Cases with slow tasks whose cause is easy to mistake."""

from typing import Any

from pyspark.sql import SparkSession

from record.cases import AQE, MIN_PARTITION, TRIPS, PlantedSkew, RecordedCase, drain, receipt, sql
from record.catalog import CatalogTable

DEPOT = "jdbc:derby:memory:depot;create=true"
FEW_DRIVERS = f"{TRIPS} WHERE driver_id < 500"
ROUTES = """
    SELECT /*+ REPARTITION(16, trip_id) */ trip_id, sequence(1, IF(trip_id = 4242, 1000000, 1)) AS waypoints
    FROM trips
"""
ROUTE_CHECKSUM = "aggregate(waypoints, 0L, (total, point) -> total + crc32(sha2(repeat(string(point), 400), 512)))"
NUMBERED_TRIPS = "SELECT *, row_number() OVER (PARTITION BY driver_id ORDER BY trip_id) AS position FROM trips"


def fill_depot(spark: SparkSession) -> None:
    # The first 120,000 numbers are dense, and later ones were handed out in steps of 32.
    number = "IF(parcel_no < 120000, parcel_no, 120000 + (parcel_no - 120000) * 32) AS PARCEL_NO"
    spark.table("deliveries").selectExpr(number, "courier_no AS COURIER_NO").coalesce(1).write.jdbc(DEPOT, "PARCELS")


def read_depot(spark: SparkSession) -> None:
    parcels = spark.read.jdbc(DEPOT, "PARCELS", "PARCEL_NO", lowerBound=0, upperBound=1_080_000, numPartitions=9)
    drain(parcels.selectExpr(receipt("PARCEL_NO, COURIER_NO", 3000)))


def score_drivers(spark: SparkSession) -> None:
    # The function is nested so that it is pickled by value, because the workers cannot import this package.
    def score(trips: Any) -> Any:
        total = sum(sum(range(2000 + trip % 100)) for trip in trips["trip_id"])
        return trips[["driver_id"]].head(1).assign(score=total)

    drain(spark.sql(FEW_DRIVERS).groupBy("driver_id").applyInPandas(score, "driver_id long, score long"))


def double_in_pandas(spark: SparkSession) -> None:
    def double(batches: Any) -> Any:
        return (batch * 2 for batch in batches)

    trips = spark.sql(TRIPS)
    drain(trips.mapInPandas(double, trips.schema))


CASES = [
    RecordedCase(
        "huge_row",
        "4.3",
        "After a repartition every task has as many rows, but one row holds an array of a million elements.",
        ("trips",),
        sql(f"SELECT trip_id, {ROUTE_CHECKSUM} AS checksum FROM ({ROUTES})"),
        PlantedSkew(cause="large_row", operator="repartition", key=None, aqe=None, reads="larger_rows"),
        AQE,
        # The query first warms the JVM, or the task that writes the huge row would stand out too.
        prepare=sql(ROUTES),
    ),
    RecordedCase(
        "hot_bucket",
        "4.3",
        "Join of two tables that are bucketed by the key, so nothing is shuffled; one bucket of shifts is hot.",
        (),
        sql(f"SELECT {receipt('shift_id, name', 3000)} FROM fleet.shifts JOIN fleet.licences USING (driver_id)"),
        PlantedSkew(aqe=None, rows="SELECT driver_id FROM fleet.shifts", reads="more_rows", is_shuffled=False),
        AQE,
        markers=("Bucketed: true",),
        catalog=(CatalogTable("shifts"), CatalogTable("licences")),
    ),
    RecordedCase(
        "jdbc_ranges",
        "4.3",
        "A JDBC read in nine equal ranges of a number, of which the first holds 80% of the rows.",
        ("deliveries",),
        read_depot,
        PlantedSkew(cause="input_skew", operator="scan", key=None, aqe="not_applicable", reads="more_rows"),
        AQE,
        markers=("JDBCRelation(PARCELS)",),
        prepare=fill_depot,
    ),
    RecordedCase(
        "quadratic_frame",
        "4.3",
        "A frame from the current row to the end costs the square of a group's rows. One group has 18,000 and the "
        "others 2,000, so its task reads under three times its peers' rows.",
        ("charges",),
        sql("""
            SELECT charge_id, max(watts) OVER (
                PARTITION BY station_id ORDER BY charge_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
            ) AS peak_to_come FROM charges
        """),
        PlantedSkew(
            operator="window",
            key="station_id",
            aqe="not_applicable",
            hot=(0,),
            rows="SELECT station_id FROM charges",
            reads="similar_rows",
        ),
        AQE,
    ),
    RecordedCase(
        "range_join_placeholder",
        "4.3",
        "Join on badge_no and a BETWEEN. The placeholder 0 has 8,000 rows on each side, so one task compares "
        "64 million pairs, but it reads under three times its peers' rows, and each row has one match.",
        ("gate_scans", "passes"),
        sql("""
            SELECT scan_id, pass_id FROM gate_scans s JOIN passes p
            ON s.badge_no = p.badge_no
            AND s.scanned_at BETWEEN p.valid_from - INTERVAL 10 SECONDS AND p.valid_to
        """),
        PlantedSkew(
            cause="join_explosion",
            key="badge_no",
            aqe=None,
            hot=(0,),
            rows="SELECT badge_no FROM gate_scans",
            reads="similar_rows",
        ),
        AQE,
    ),
    RecordedCase(
        "pandas_group",
        "4.3",
        "applyInPandas over groups of which one has nearly all the rows.",
        ("trips",),
        score_drivers,
        PlantedSkew(operator="aggregate", aqe="not_applicable", rows=FEW_DRIVERS),
        # The other groups are so small that AQE would merge them into one task on each side of the hot one.
        AQE | {"spark.sql.adaptive.advisoryPartitionSizeInBytes": "1k", MIN_PARTITION: "256b"},
        markers=("FlatMapGroupsInPandas",),
    ),
    RecordedCase(
        "one_row_group",
        "4.3",
        "One Parquet file with a single row group is cut into splits, so one task reads every row and the others none.",
        ("pings",),
        sql(f"SELECT {receipt('ping_id, driver_id', 3000)} FROM pings"),
        PlantedSkew(cause="input_skew", operator="scan", key=None, aqe="not_applicable", reads="all_rows"),
        AQE | {"spark.sql.files.maxPartitionBytes": "8k"},
    ),
    RecordedCase(
        "warm_up",
        "4.3",
        "Even data. The first task of a new executor's scan loads classes, starts a Python worker and imports pandas, "
        "which makes it seconds slower than the rest.",
        ("trips",),
        double_in_pandas,
        None,
        AQE | {"spark.master": "local-cluster[1,1,1024]"},
        warms_up=True,
    ),
    RecordedCase(
        "window_in_two_tasks",
        "4.3",
        "Window whose shuffle AQE has merged into two tasks: one has the hot key, with 70% of the rows, "
        "and the other nearly all the rest.",
        ("trips",),
        sql(f"SELECT {receipt('position, trip_id', 2000)} FROM ({NUMBERED_TRIPS})"),
        PlantedSkew(operator="window", aqe="not_applicable", rows=TRIPS, reads="similar_rows", tasks=2),
        # With this many partitions the hot key's is at one end, so that all the others are neighbours.
        {"spark.sql.adaptive.enabled": "true", MIN_PARTITION: "16k", "spark.sql.shuffle.partitions": "86"},
    ),
    RecordedCase(
        "ids_merged_by_cast",
        "3.5",
        "Join of distinct 19-digit ids, DECIMAL(19,0) in cards and STRING in top_ups. Spark casts both to double, "
        "where 1,000 neighbouring ids are one value and yield a million rows. The hot key is that double.",
        ("cards", "top_ups"),
        sql(f"SELECT {receipt('card_id, top_up_id', 500)} FROM cards JOIN top_ups ON card_no = card_ref"),
        PlantedSkew(
            cause="join_explosion",
            key="card_no",
            aqe=None,
            hot=("7.0E18",),
            rows="SELECT double(card_no) AS card_no FROM cards",
            reads="similar_rows",
        ),
        AQE,
        markers=("as double)",),
    ),
]
