"""A cluster of two executors on this machine, one of which a test kills. Its worker then starts another."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from separate_spark import BASE
from support import logged_events

SETTINGS = BASE | {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.executor.extraJavaOptions": BASE["spark.driver.extraJavaOptions"],
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    "spark.locality.wait": "0",
    "spark.shuffle.io.maxRetries": "0",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.shuffle.partitions": "8",
}
EVENTS, HOT_USER = 4000, 7
# A task reads its own executor's blocks first, so after this shuffle its rows come in another order when it runs again.
REORDERED_EVENTS = f"""SELECT id, IF(id % 10 < 8, {HOT_USER}, id % 500) AS user, pmod(hash(id), 40) AS ts
                       FROM (SELECT /*+ REPARTITION(4, id) */ id FROM range(0, {EVENTS}, 1, 8))"""
USERS = "SELECT id % 550 AS user, id AS account FROM range(5, 555, 1, 2)"
HOT_TASKS_BEFORE_THE_KILL = 3


@contextmanager
def started(folder, settings=SETTINGS):
    """Yields a way to call a function in the driver. That is another process, as one cannot hold two SparkContexts."""
    with ProcessPoolExecutor(1, get_context("spawn"), _start, (folder, settings)) as driver:
        try:
            yield lambda function, *arguments: driver.submit(function, *arguments).result()
        finally:
            driver.submit(_stop).result()


def _start(folder, settings):
    # A local cluster's workers write under SPARK_HOME, which should not be the installed package.
    (home := folder / "home").mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    (core,) = home.glob("jars/spark-core_*.jar")
    os.environ.update(
        SPARK_HOME=str(home),
        SPARK_SCALA_VERSION=core.name.removeprefix("spark-core_").partition("-")[0],
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        PYSPARK_PYTHON=sys.executable,
    )
    os.chdir(folder)
    SparkSession.builder.config(map=settings | {"spark.eventLog.dir": folder.as_uri()}).getOrCreate()


def _stop():
    SparkSession.active().stop()


def rows_despite_a_loss(df):
    """Collects `df`, but kills an executor when only some of the hot user's rows have reached the driver."""
    spark, rows = df.sparkSession, []
    _wait_for(lambda: spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3, "both executors")
    _, lines = logged_events(spark, lambda: rows.extend(_collect_and_kill(df)))
    events = list(map(json.loads, lines))
    assert any(event["Event"] == "SparkListenerExecutorRemoved" for event in events)
    assert _shuffles_written_again(events) >= 3, "the maps of the events' two shuffles, and of one more, ran again"
    return rows


def _collect_and_kill(df):
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    held, released = folder / "held", folder / "released"

    def hold(user):
        own = folder / f"task-{pyspark.TaskContext.get().partitionId()}"
        if user == HOT_USER and not own.exists():
            is_late = len(list(folder.glob("task-*"))) >= HOT_TASKS_BEFORE_THE_KILL
            own.touch()
            if is_late:
                held.touch()
                for _ in range(2400):
                    if released.exists():
                        break
                    time.sleep(0.1)
        return True

    gate = F.udf(hold, "boolean", useArrow=False).asNondeterministic()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(df.where(gate("user")).collect)
        try:
            _wait_for(lambda: held.exists() or running.done(), "the last stage to start")
            assert held.exists(), f"the hot rows are in too few tasks, or the job failed: {running.exception()}"
            # The older executor has warmed up, so the younger is the cheaper to lose.
            _survivor, victim = sorted(_own_executors(df.sparkSession))
            os.kill(victim, signal.SIGKILL)
        finally:
            released.touch()
        return list(map(tuple, running.result()))


def _shuffles_written_again(events):
    # A stage that runs again may have a new id, but it computes the same RDD.
    stages = [event["Stage Info"] for event in events if event["Event"] == "SparkListenerStageSubmitted"]
    rdd = {stage["Stage ID"]: max(info["RDD ID"] for info in stage["RDD Info"]) for stage in stages}
    finished = Counter(
        (rdd[task["Stage ID"]], task["Task Info"]["Partition ID"])
        for task in events
        if task["Event"] == "SparkListenerTaskEnd"
        and (task["Task Type"], task["Task End Reason"]["Reason"]) == ("ShuffleMapTask", "Success")
    )
    return len({rdd for (rdd, _), runs in finished.items() if runs > 1})


def lost_and_repeated(expected, rows):
    """How many rows are missing, and how many are too many."""
    expected, rows = Counter(map(tuple, expected)), Counter(map(tuple, rows))
    return (expected - rows).total(), (rows - expected).total()


def _wait_for(condition, what):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def _own_executors(spark):
    """The executors that this session's JVM started."""
    listed = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(maxsplit=2) for line in listed.splitlines()]
    driver = spark.sparkContext._gateway.proc.pid
    return [int(pid) for pid, parent, args in rows if int(parent) == driver and "ExecutorBackend" in args]
