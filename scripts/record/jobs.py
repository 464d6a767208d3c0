"""The descriptions, tables and settings that the jobs of tests/data/jobs share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from record import cases, tables
from record.cases import Job
from record.tables import DRIVER, Table

# AQE is on and the shuffle has Spark's 200 partitions. The tables are so small that Spark would broadcast them all.
DEFAULTS = {"spark.sql.adaptive.enabled": "true", "spark.sql.shuffle.partitions": "200"}
# With AQE's sizes scaled to the tables, a stage has as many tasks as it would have on real data.
SCALED = cases.AQE | {"spark.sql.shuffle.partitions": "16"}
# With these settings the hot partition is also over the threshold at which AQE and the plug-in call it skewed.
SCALED_SKEW = SCALED | cases.AQE_SPLITS

ROOM = "IF(id % 40 = 0, 0, id) AS room_no"
TABLES = {
    "trips": Table(300_000, 4, ["id AS trip_id", f"{DRIVER} AS driver_id"]),
    "drivers": tables.TABLES["drivers"],
    # Room 0 has 12,000 rows in each of these two tables, and every other room has one.
    "door_events": Table(480_000, 4, ["id AS event_id", ROOM, "timestamp_seconds(id * 60 + 30) AS opened_at"]),
    "bookings": Table(
        480_000,
        4,
        [
            "id AS booking_id",
            ROOM,
            "timestamp_seconds(id * 60) AS starts_at",
            "timestamp_seconds(id * 60 + 59) AS ends_at",
        ],
    ),
    # Shop 7 has 2,000 rows and a hundred others have 200 each, so shop 7 has half of all pairs.
    "visits": Table(22_000, 2, ["id AS visit_id", "IF(id < 2000, 7, id DIV 200) AS shop_id"]),
    # Seven edges in ten lead to vertex 0, which is a vertex like any other.
    "edges": Table(300_000, 4, ["id + 1 AS src", "IF(id % 300 < 210, 0, id % 20000 + 1) AS dst"]),
    "vertices": Table(20_001, 2, ["id", "concat('page ', id) AS title"]),
    # A company's switchboard is the number of 2,500 contacts, and every other number is that of two.
    "contacts": Table(100_000, 4, ["id AS contact_id", "IF(id < 2500, 4930123456, 4940000000 + id DIV 2) AS phone"]),
}


@dataclass(frozen=True)
class StandaloneJob:
    """A job that starts its own Spark."""

    # A function that runs the job, given the temporary folder and Spark's settings.
    run: Callable[[Path, dict[str, str]], None]


@dataclass(frozen=True)
class Recording:
    name: str
    # The line of Spark, such as "3.5", that the job is recorded with.
    spark: str
    job: Job | StandaloneJob
    conf: dict[str, str] = field(default_factory=dict)
    # The job's tables. The job finds each table as a temporary view, and as a folder of the warehouse.
    tables: tuple[str, ...] = ()
    # Maven coordinates of the libraries that the job needs.
    libraries: tuple[str, ...] = ()
    has_plugin: bool = False
    # A job that runs first, in an earlier application of the same JVM, so that the log does not show it.
    prepare: Job | None = None
    # The log must hold these texts, or the run has missed the point of the job.
    markers: tuple[str, ...] = ()
    heap: str = "2g"
    fails: bool = False
