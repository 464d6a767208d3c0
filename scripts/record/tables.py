"""The recorded jobs' tables. Each column is a function of the row number, so they repeat and compress well."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from record import logs

HOT_DRIVER = 7
# A key that is the hot driver in 70% of every file's rows. The other rows have so many keys that even 2,001 partitions
# all get some.
DRIVER = f"IF(id % 10 < 7, {HOT_DRIVER}, 100 + (id DIV 10 * 3 + id % 10 - 7) % 20000)"
WIDE_COLUMNS = [f"m{n:02}" for n in range(1, 29)]
FARE = ["id AS fare_id", f"{DRIVER} AS driver_id", "'' AS receipt", "int(id DIV 10 % 4) AS region_id"]
BADGE = "IF(id % 20000 < 1000, 0, id) AS badge_no"
# A 19-digit card number. Doubles of this size are 1,024 apart, so the first thousand numbers round to the same double,
# and every later number to a different one.
CARD = "7000000000000000000 + IF(id < 1000, id - 500, id * 4096)"
# Parquet's version 2 without dictionaries delta-encodes the counters, which shrinks them to almost nothing.
COMPACT = {
    "parquet.writer.version": "v2",
    "parquet.enable.dictionary": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}


def cycle(*values: str) -> str:
    quoted = ", ".join(f"'{value}'" for value in values)
    return f"elt(int(id % {len(values)}) + 1, {quoted})"


@dataclass(frozen=True)
class Table:
    rows: int
    files: int
    columns: list[str]
    partition_by: str | None = None
    # The column that the table is bucketed by. Each file is then one bucket.
    bucket_by: str | None = None
    format: str = "parquet"


TABLES = {
    "trips": Table(
        300_000,
        8,
        [
            "id AS trip_id",
            f"{DRIVER} AS driver_id",
            "id DIV 2 AS rider_id",
            "id % 97 AS zone_id",
            "date_add(DATE '2026-01-01', int(id % 13)) AS day",
            f"{cycle('done', 'no show', 'cancelled')} AS status",
            f"{cycle('car', 'van', 'bike', 'scooter')} AS vehicle",
        ],
    ),
    "deliveries": Table(
        150_000,
        4,
        [
            "id AS parcel_no",
            f"{cycle('gift box', 'gift card', 'letter')} AS contents",
            f"{DRIVER} AS courier_no",
            "date_add(DATE '2026-01-01', int(id % 11)) AS shipped_on",
        ],
    ),
    "rides": Table(
        300_000,
        2,
        ["id AS ride_id", f"{DRIVER} AS driver_id", "int(id DIV 10 % 6) AS region_id"],
        partition_by="region_id",
    ),
    "telemetry": Table(
        200_000,
        4,
        [
            "id AS reading_id",
            *(f"int(id % {n}) AS {name}" for n, name in enumerate(WIDE_COLUMNS, 2)),
            f"{DRIVER} AS operator_no",
        ],
    ),
    "drivers": Table(20_100, 2, ["id AS driver_id", "concat('driver ', id) AS name"]),
    "zones": Table(97, 1, ["id AS zone_id", f"{cycle('urban', 'rural')} AS kind"]),
    "regions": Table(6, 1, ["int(id) AS region_id", f"{cycle('north', 'south')} AS area"]),
    "fares": Table(120_000, 2, FARE, partition_by="region_id", format="delta"),
    "tolls": Table(120_000, 1, FARE, partition_by="region_id"),
    "shifts": Table(120_000, 8, ["id AS shift_id", f"{DRIVER} AS driver_id"], bucket_by="driver_id"),
    "licences": Table(20_100, 8, ["id AS driver_id", "concat('class ', id % 3) AS name"], bucket_by="driver_id"),
    "pings": Table(120_000, 1, ["id AS ping_id", f"{DRIVER} AS driver_id"]),
    "charges": Table(
        210_000, 4, ["id AS charge_id", "IF(id < 18000, 0, id DIV 2000) AS station_id", "id % 50 AS watts"]
    ),
    "gate_scans": Table(160_000, 4, ["id AS scan_id", BADGE, "timestamp_seconds(id * 60 + 30) AS scanned_at"]),
    "passes": Table(
        160_000,
        4,
        [
            "id AS pass_id",
            BADGE,
            "timestamp_seconds(id * 60) AS valid_from",
            "timestamp_seconds(id * 60 + 59) AS valid_to",
        ],
    ),
    "cards": Table(24_000, 2, ["id AS card_id", f"CAST({CARD} AS DECIMAL(19, 0)) AS card_no"]),
    "top_ups": Table(24_000, 2, ["id AS top_up_id", f"string({CARD}) AS card_ref"]),
}


def write_parquet(frame: DataFrame, table: Table, staging: Path, target: Path) -> None:
    if table.bucket_by:
        # A shuffle hashes as bucketing does, so each task writes the bucket of its own number.
        frame = frame.repartition(table.files, table.bucket_by).sortWithinPartitions(frame.columns[0])
    frame.write.parquet(str(staging), mode="overwrite", partitionBy=table.partition_by, compression="zstd")
    for part in staging.rglob("part-*.parquet"):
        folder = target / part.parent.relative_to(staging)
        folder.mkdir(parents=True, exist_ok=True)
        # The files are renamed, because Spark's file names hold a random id.
        number = part.name.split("-")[1]
        bucket = f"_{number}" if table.bucket_by else ""
        shutil.copyfile(part, folder / f"part-{number}{bucket}.zstd.parquet")


def write_delta(frame: DataFrame, table: Table, staging: Path, target: Path) -> None:
    frame.write.save(str(staging), format="delta", partitionBy=table.partition_by, compression="zstd")
    for commit in staging.glob("_delta_log/*.json"):
        logs.check_anonymous(commit.read_text(encoding="utf-8"), staging.parent)
    shutil.copytree(staging, target, ignore=shutil.ignore_patterns("*.crc", "_commits"))


def write(spark: SparkSession, table: Table, staging: Path, target: Path) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    # The options are session settings, because Delta does not pass a writer's options on to Parquet.
    for key, value in COMPACT.items():
        spark.conf.set(key, value)
    frame = spark.range(0, table.rows, 1, table.files).selectExpr(*table.columns)
    (write_delta if table.format == "delta" else write_parquet)(frame, table, staging, target)


def provide(spark: SparkSession, names: Iterable[str], kept: Path, temp: Path) -> None:
    """Make the warehouse that Spark reads a fresh copy of the kept tables, writing the missing ones first."""
    shutil.rmtree(temp / "warehouse", ignore_errors=True)
    for name in names:
        if not (kept / name).exists():
            write(spark, TABLES[name], temp / "staging", kept / name)
        shutil.copytree(kept / name, temp / "warehouse" / name)


def location(spark: SparkSession, name: str) -> str:
    return f"{spark.conf.get('spark.sql.warehouse.dir')}/{name}"


def register(spark: SparkSession, names: Iterable[str]) -> None:
    for name in names:
        spark.read.parquet(location(spark, name)).createOrReplaceTempView(name)
