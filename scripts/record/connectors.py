"""Skewed joins over catalog tables: Delta, Iceberg, and Parquet on an old Spark."""

from pyspark.sql import SparkSession

from record.cases import AQE, AQE_SPLITS, Job, PlantedSkew, RecordedCase, short_receipt, sql
from record.catalog import CatalogTable

DELTA_TABLES = (CatalogTable("fares"), CatalogTable("drivers"))
LATE_FARES = "SELECT fare_id, driver_id FROM fleet.fares WHERE region_id >= 1"
ICEBERG_RIDES = "SELECT ride_id, driver_id FROM lake.fleet.rides WHERE region_id IN (0, 2, 4) AND ride_id >= 30000"
PRUNED_RIDES = "SELECT ride_id, driver_id FROM fleet.rides WHERE region_id < 3"


def drivers_with(rows: str, drivers: str, column: str, cost: int) -> str:
    """Returns a left join that is hot on the right side, which AQE may not split."""
    columns = f"d.driver_id, t.{column}, {short_receipt(f'{column}, name', cost)} AS receipt"
    return f"SELECT {columns} FROM {drivers} d LEFT JOIN ({rows}) t ON d.driver_id = t.driver_id"


def save_receipts(spark: SparkSession) -> None:
    receipts = spark.sql(drivers_with(LATE_FARES, "fleet.drivers", "fare_id", 3000))
    receipts.write.format("delta").saveAsTable("fleet.receipts")


def merge(target: str, source: str) -> Job:
    def job(spark: SparkSession) -> None:
        spark.sql(f"""
            MERGE INTO {target} t USING {source} s ON t.driver_id = s.driver_id
            WHEN MATCHED THEN UPDATE SET receipt = {short_receipt("t.fare_id, s.name", 3000)}
            WHEN NOT MATCHED THEN INSERT (fare_id, driver_id, receipt, region_id) VALUES (-1, s.driver_id, '', 0)
        """)

    return job


CASES = [
    RecordedCase(
        "delta_merge",
        "3.5",
        "MERGE INTO a Delta table, whose full join is hot on the target's side, fleet.fares. "
        "The kept table is the one before the merge.",
        (),
        merge("fleet.fares", "fleet.drivers"),
        PlantedSkew(aqe="join_type", rows="SELECT driver_id FROM fleet.fares", side="target"),
        AQE,
        markers=("FullOuter",),
        catalog=DELTA_TABLES,
    ),
    RecordedCase(
        "delta_join",
        "3.5",
        "Left join that is hot on the right, a Delta table with a partition filter; saveAsTable writes the result.",
        (),
        save_receipts,
        PlantedSkew(aqe="join_type", rows=LATE_FARES),
        AQE_SPLITS,
        markers=("PreparedDeltaFileIndex",),
        catalog=DELTA_TABLES,
    ),
    RecordedCase(
        "iceberg_join",
        "3.5",
        "Left join of Iceberg tables that is hot on the right. Iceberg alone applies the filter on the partition "
        "column, region_id; Spark applies the one on ride_id as well.",
        (),
        sql(drivers_with(ICEBERG_RIDES, "lake.fleet.drivers", "ride_id", 3000)),
        PlantedSkew(aqe="join_type", rows=ICEBERG_RIDES),
        AQE_SPLITS,
        markers=("BatchScan lake.fleet.rides",),
        catalog=(CatalogTable("rides", is_iceberg=True), CatalogTable("drivers", is_iceberg=True)),
    ),
    RecordedCase(
        "iceberg_merge",
        "3.5",
        "Copy-on-write MERGE INTO an Iceberg table, whose full join is hot on the target's side, lake.fleet.tolls.",
        (),
        merge("lake.fleet.tolls", "lake.fleet.drivers"),
        PlantedSkew(aqe="join_type", rows="SELECT driver_id FROM lake.fleet.tolls", side="target"),
        AQE,
        markers=("MergeRows", "FullOuter"),
        catalog=(CatalogTable("tolls", is_iceberg=True), CatalogTable("drivers", is_iceberg=True)),
    ),
    RecordedCase(
        "spark_3_3",
        "3.3",
        "Left join that is hot on the right, a catalog table of which three partitions in six are read.",
        (),
        sql(drivers_with(PRUNED_RIDES, "fleet.drivers", "ride_id", 3000)),
        PlantedSkew(aqe="join_type", rows=PRUNED_RIDES),
        AQE_SPLITS,
        markers=("InMemoryFileIndex(3 paths)",),
        catalog=(CatalogTable("rides"), CatalogTable("drivers")),
    ),
]
