"""A skewed join, cured or not, that can end badly in several ways. `record_failures.py` runs it in a new process.

The script takes a folder and the names of runs, and prints the name of each run that fails.
"""

import logging
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

SETTINGS = {
    "spark.app.name": "signed-orders",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "700m",
    "spark.eventLog.compress": "false",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.rolling.enabled": "false",
    # The event log is written in pieces of this size, and a killed driver loses the last piece.
    "spark.eventLog.buffer.kb": "1k",
    "spark.executor.killOnFatalError.depth": "0",
    "spark.log.level": "OFF",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "8",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
ROWS = 200_000


def tables(spark: SparkSession, hot_share: float = 0.9, check: str = "true") -> tuple[DataFrame, DataFrame]:
    customer = f"IF(id % 100 < {hot_share * 100}, -1, id % 5000) AS customer"
    orders = spark.range(0, ROWS, 1, 4).where(check).selectExpr("id AS order_id", customer)
    return orders, spark.range(-1, 5000, 1, 2).selectExpr("id AS customer", "id % 7 AS segment")


def joined(spark: SparkSession, hot_share: float = 0.9, check: str = "true") -> DataFrame:
    orders, customers = tables(spark, hot_share, check)
    # AQE never splits a full outer join.
    return orders.join(customers, "customer", "full")


def signed(rows: DataFrame, rounds: int) -> DataFrame:
    return rows.selectExpr("customer AS buyer", f"sha2(repeat(to_json(struct(*)), {rounds}), 512) AS signature")


def save(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()


def sign(rows: DataFrame, rounds: int = 90) -> None:
    save(signed(rows, rounds))


def skewed(spark: SparkSession) -> None:
    sign(joined(spark))


def healthy(spark: SparkSession) -> None:
    sign(joined(spark, hot_share=0), rounds=1)


def two_turns(spark: SparkSession) -> None:
    healthy(spark)
    skewed(spark)


def salted_join(spark: SparkSession) -> DataFrame:
    orders, customers = tables(spark)
    copies = customers.selectExpr("*", "explode(sequence(0, IF(customer = -1, 63, 0))) AS salt")
    pieces = orders.selectExpr("*", "int(IF(customer = -1, order_id % 64, 0)) AS salt")
    return pieces.join(copies, ["customer", "salt"], "full")


def salted(spark: SparkSession) -> None:
    sign(salted_join(spark), rounds=1)


def beside_a_cache(spark: SparkSession) -> None:
    """Runs the salted join in a stage that also reads a cache, whose shuffle was far larger than the join's."""
    cached = spark.range(2_000_000).repartition(8, "id").where("rand(1) < 0.001").cache()
    cached.count()
    sign(salted_join(spark).unionByName(cached, allowMissingColumns=True), rounds=1)


def previewed(spark: SparkSession) -> None:
    joined(spark).take(1)


def task_throws(spark: SparkSession) -> None:
    sign(joined(spark, check="assert_true(id < 150000, 'a bad order') IS NULL"))


def driver_throws(spark: SparkSession) -> None:
    raise ValueError("a mistake in the job's own code, of which Spark hears nothing")


def out_of_memory(spark: SparkSession) -> None:
    """Fails on one allocation that is too large for the heap, so that no other thread runs short of memory."""
    orders, customers = tables(spark)
    # After the join the rows are partitioned by their key, so the aggregate runs in the join's tasks.
    digits = signed(orders.join(customers, "customer", "left"), 90).selectExpr("buyer", "left(signature, 8) AS digits")
    receipts = digits.groupBy("buyer").agg(expr("length(repeat(concat_ws('', collect_list(digits)), 600))"))
    save(receipts)


def killed(spark: SparkSession) -> None:
    tracker, jvm = spark.sparkContext.statusTracker(), spark.sparkContext._gateway.proc  # type: ignore[union-attr]

    def only_the_hot_task_runs() -> bool:
        stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
        return any((stage.numTasks, stage.numCompletedTasks) == (8, 7) for stage in stages)

    def kill() -> None:
        while not only_the_hot_task_runs():
            time.sleep(0.1)
        jvm.send_signal(signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    sign(joined(spark), rounds=300)


def run(folder: Path, name: str) -> None:
    """Runs the job `name`, with its log in a subfolder of that name. A number at the end of a name repeats a job."""
    (folder / name).mkdir()
    builder = SparkSession.builder.master("local[2]").config("spark.eventLog.dir", (folder / name).as_uri())
    spark = builder.config(map={**SETTINGS}).getOrCreate()
    try:
        spark.range(0, 1000, 1, 2).selectExpr("id % 3 AS batch").groupBy("batch").count().collect()
        globals()[name.rstrip("0123456789")](spark)
    except (Py4JError, PySparkException, ValueError, ConnectionError):
        print(name, flush=True)
    with suppress(Py4JError, ConnectionError):
        spark.stop()


if __name__ == "__main__":
    logging.disable()
    for name in sys.argv[2:]:
        run(Path(sys.argv[1]), name)
