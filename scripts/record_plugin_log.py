#!/usr/bin/env python3
"""Record a log with the plug-in's events, as tests/data/plugin/version-N.zstd.

Needs PySpark, Java, the zstd command and the plug-in's JAR. Run it once for each new version of the event. The logs of
earlier versions stay as they are: they stand for those that users have kept.
"""

import argparse
import os
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

from record import logs

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "plugin"
SETTINGS = {
    "spark.plugins": "unskew.spark.UnskewPlugin",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "1m",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "4m",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "16",
}
CLICKS = """(SELECT id, IF(pmod(hash(id), 10) < 7, 'guest', concat('u', id % 50000)) AS user, xxhash64(id) AS ts
             FROM range(0, 1000000, 1, 8))"""
USERS = "(SELECT IF(id = 0, 'guest', concat('u', id)) AS user, id AS account FROM range(0, 60000, 1, 2))"
TEAMS = "(SELECT id, IF(id < 2000, 0, id) AS team FROM range(0, 100000, 1, 2))"
SLOW = "sha2(repeat(string(ts), 60), 512)"
# The queries to record, each with its own settings.
QUERIES = [
    (f"SELECT * FROM {CLICKS} FULL JOIN {USERS} USING (user)", {}),
    (f"SELECT * FROM {CLICKS} JOIN {USERS} USING (user)", {}),
    (f"SELECT user, collect_list(ts) FROM {CLICKS} GROUP BY user", {"spark.unskew.maskKeys": "true"}),
    (f"SELECT * FROM {TEAMS} a JOIN {TEAMS} b USING (team)", {}),
    (f"SELECT {SLOW} FROM {CLICKS} FULL JOIN {USERS} USING (user)", {"spark.unskew.mode": "observe"}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jar", type=Path, help="as scripts/build-plugin prints it")
    jar = parser.parse_args().jar
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_USER="spark")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        temp = Path(folder).resolve()
        (temp / "events").mkdir()
        (temp / jar.name).write_bytes(jar.read_bytes())
        places = {
            "spark.driver.extraClassPath": str(temp / jar.name),
            "spark.eventLog.dir": (temp / "events").as_uri(),
            "spark.sql.warehouse.dir": str(temp / "warehouse"),
        }
        builder = SparkSession.builder.master("local[2]").appName("plugin-events")
        with builder.config(map={**SETTINGS, **places}).getOrCreate() as spark:
            for query, settings in QUERIES:
                for name, value in ({"spark.unskew.mode": "fix", "spark.unskew.maskKeys": "false"} | settings).items():
                    spark.conf.set(name, value)
                spark.sql(query).write.format("noop").mode("overwrite").save()
        (log,) = (temp / "events").glob("[!.]*")
        text = logs.scrub(logs.read(log), temp)
    events = logs.events(text, "HotKeysEvent")
    logs.require(len(events) == len(QUERIES), "a query has no event")
    OUTPUT.mkdir(exist_ok=True)
    with (OUTPUT / f"version-{events[0]['version']}.zstd").open("xb") as file:
        file.write(logs.compress(text))


if __name__ == "__main__":
    main()
