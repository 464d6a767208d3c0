"""Declares the warehouse's folders as catalog tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import SparkSession

from record.tables import TABLES, location

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
ICEBERG = {
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "hadoop",
}


@dataclass(frozen=True)
class CatalogTable:
    folder: str
    # An Iceberg table is filled from the folder for each run instead of being kept, because its metadata holds absolute
    # paths.
    is_iceberg: bool = False

    @property
    def name(self) -> str:
        return f"lake.fleet.{self.folder}" if self.is_iceberg else f"fleet.{self.folder}"


def conf(entries: tuple[CatalogTable, ...], temp: Path) -> dict[str, str]:
    if any(entry.is_iceberg for entry in entries):
        return ICEBERG | {"spark.sql.catalog.lake.warehouse": f"file:{temp}/warehouse/lake"}
    return DELTA if any(TABLES[entry.folder].format == "delta" for entry in entries) else {}


def fill_iceberg(spark: SparkSession, entries: Iterable[CatalogTable]) -> None:
    """Creates the Iceberg tables. They outlive the session, because their catalog is a folder."""
    for entry in entries:
        if entry.is_iceberg:
            column = TABLES[entry.folder].partition_by
            layout = f"PARTITIONED BY ({column})" if column else ""
            rows = f"SELECT * FROM parquet.`{location(spark, entry.folder)}`"
            spark.sql(f"CREATE TABLE {entry.name} USING iceberg {layout} AS {rows}")


def register(spark: SparkSession, entries: Iterable[CatalogTable]) -> None:
    """Declare the tables of Spark's own catalog, which each application starts without."""
    for entry in entries:
        if entry.is_iceberg:
            continue
        table, path = TABLES[entry.folder], location(spark, entry.folder)
        columns = layout = ""
        if table.bucket_by:
            # Spark infers no schema for a bucketed table.
            columns = f"({', '.join(f'{name} {kind}' for name, kind in spark.read.parquet(path).dtypes)})"
            layout = f"CLUSTERED BY ({table.bucket_by}) INTO {table.files} BUCKETS"
        spark.sql("CREATE DATABASE IF NOT EXISTS fleet")
        spark.sql(f"CREATE TABLE {entry.name} {columns} USING {table.format} {layout} LOCATION '{path}'")
        if table.partition_by and table.format == "parquet":
            spark.sql(f"MSCK REPAIR TABLE {entry.name}")
