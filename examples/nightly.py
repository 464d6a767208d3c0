#!/usr/bin/env python3
"""Run a nightly job with three stragglers, apply the first advice for each as it is printed, and run it again.

Needs unskew, PySpark and Java. Pass an empty folder to keep the tables and the two event logs, `before` and `after`.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyspark.sql import DataFrame, Row, SparkSession

import unskew

TABLES = {
    # A tenth of the events arrive twice. Most are a crawler's, most have no campaign, and most are from one country.
    "events": """
        SELECT event_id, id AS received,
               IF(pmod(hash(event_id, 1), 10) < 8, 0, pmod(xxhash64(event_id), 50000)) AS user_id,
               IF(pmod(hash(event_id, 2), 10) < 8, 0, pmod(xxhash64(event_id, 3), 20000)) AS campaign_id,
               IF(pmod(hash(event_id, 4), 10) < 9, 0, pmod(hash(event_id, 5), 12)) AS country,
               pmod(event_id * 7919, {rows} * 4 + 9) * 500 AS ts, sha2(string(event_id), 256) AS page
        FROM (SELECT id, id % {rows} AS event_id FROM range(0, {rows} * 11 DIV 10, 1, 16))""",
    "campaigns": "SELECT id AS campaign_id, concat('campaign ', id) AS campaign FROM range(0, 25000, 1, 2)",
    "users": "SELECT id AS user_id, id % 7 AS segment FROM range(0, 50000, 1, 2)",
}
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "3g",
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Small tables stand in for large ones, so have Spark run them as many tasks.
    "spark.sql.files.minPartitionNum": "16",
    "spark.sql.shuffle.partitions": "32",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}


def deduplicated(events: DataFrame) -> DataFrame:
    # rank() keeps one copy, as none tie. With row_number(), unskew could not tell that a retry keeps the same copy.
    numbered = events.selectExpr("*", "rank() OVER (PARTITION BY event_id ORDER BY received DESC) AS copy")
    return numbered.where("copy = 1").drop("copy")


def with_campaigns(prepared_events: DataFrame, campaigns: DataFrame) -> DataFrame:
    return prepared_events.join(campaigns, "campaign_id", "full")


def with_sessions(left: DataFrame, users: DataFrame) -> DataFrame:
    in_order = "OVER (PARTITION BY user_id ORDER BY ts)"
    gaps = left.join(users, "user_id", "left").selectExpr("*", f"ts - lag(ts) {in_order} AS gap")
    return gaps.selectExpr("*", f"sum(CASE WHEN gap > 1800 THEN 1 ELSE 0 END) {in_order} AS session")


def by_country(df: DataFrame) -> DataFrame:
    return df.repartition("country")


@dataclass(frozen=True)
class Job:
    """The job's steps that have a straggler. Each field is named after the key that its step shuffles by."""

    campaign_id: Callable[[DataFrame, DataFrame], DataFrame] = with_campaigns
    user_id: Callable[[DataFrame, DataFrame], DataFrame] = with_sessions
    country: Callable[[DataFrame], DataFrame] = by_country
    settings: dict[str, str] = field(default_factory=dict)

    def run(self, folder: Path, name: str) -> None:
        """Runs the job, and writes its event log to `folder / name`."""
        (folder / name).mkdir()
        logging = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": (folder / name).as_uri()}
        with session(self.settings | logging) as spark:
            events, campaigns, users = (spark.read.parquet(str(folder / table)) for table in TABLES)
            clean = deduplicated(events).cache()
            print(f"{name}: {clean.count():,} events")
            sessions = self.user_id(self.campaign_id(clean, campaigns), users)
            self.country(sessions).write.partitionBy("country").parquet(str(folder / f"{name}_sessions"))


# The frames that each step reads, by the names that the report gives them.
FRAMES = {
    "campaign_id": "prepared_events, campaigns",
    "user_id": "events_with_campaigns, users",
    "country": "events_with_others",
}


def session(settings: dict[str, str]) -> SparkSession:
    return SparkSession.builder.master("local[2]").config(map={**SETTINGS, **settings}).getOrCreate()


def write_tables(folder: Path, rows: int = 2_000_000) -> None:
    with session({}) as spark:
        for table, query in TABLES.items():
            spark.sql(query.format(rows=rows)).write.parquet(str(folder / table))


def with_first_advice(job: Job, log: Path) -> Job:
    # Counting keys would repeat the dedup for each finding, and the printed calls can find the keys themselves.
    diagnosis = unskew.diagnose(log, keys=False)
    print(diagnosis)
    for finding in diagnosis.applications[0].findings:
        if finding.cause == "key_skew":
            (key,), advice = finding.key_columns, finding.remedies[0]
            # The advice may open with a blank, to ask if the job uses try_subtract. It does not, so skip that line.
            call = advice.python and advice.python.splitlines()[-1]
            print(f"Applying: {call or advice.conf}")
            # You would paste the line into your job. This script wrote the log itself, so it can trust the advice.
            steps = {key: eval(f"lambda {FRAMES[key]}: {call}")} if call else {}
            job = replace(job, settings=job.settings | advice.conf, **steps)
    return job


def checksum(folder: Path, name: str) -> Row:
    with session({}) as spark:
        rows = spark.read.parquet(str(folder / f"{name}_sessions"))
        return rows.selectExpr("count(*) AS rows", "sum(crc32(to_json(struct(*)))) AS checksum").collect()[0]


def main(folder: Path) -> None:
    write_tables(folder)
    Job().run(folder, "before")
    with_first_advice(Job(), folder / "before").run(folder, "after")
    print(unskew.diagnose(folder / "after", keys=False))

    before, after = checksum(folder, "before"), checksum(folder, "after")
    print(f"before: {before}\nafter:  {after}")
    if before != after:
        sys.exit("The rows differ.")
    print("The rows are the same.")


if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve())
