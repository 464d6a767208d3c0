"""A cluster of two executors on this machine. A test kills one executor, and its worker then starts another."""

import json
import os
import re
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
    # With this size, each file is read by its own task.
    "spark.sql.files.maxPartitionBytes": "1m",
    # With fewer partitions, all the pieces that a retry changes may belong to tasks that finished before the kill.
    "spark.sql.shuffle.partitions": "16",
    "spark.ui.liveUpdate.period": "0",
}
EVENTS, FILES, HOT_USER = 4000, 8, 7
HOT_TASKS_BEFORE_THE_KILL = 2


@contextmanager
def started(folder, settings=SETTINGS):
    """Starts the cluster, and yields a way to call a function in its driver, which has the views `events` and `users`.

    The driver is a separate process, as one process cannot hold two SparkContexts.
    """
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
    spark = SparkSession.builder.config(map=settings | {"spark.eventLog.dir": folder.as_uri()}).getOrCreate()
    _write_events(folder / "events")
    spark.read.csv(str(folder / "events"), "id LONG, user LONG, ts INT").createTempView("events")
    spark.sql("CREATE TEMP VIEW users AS SELECT id AS user, -id AS account FROM range(5, 555, 1, 2)")


def _write_events(folder):
    """Writes the CSV files of `events`. Most events are the hot user's, and many tie in `ts`.

    The ids 2n and 2n + 1 have the same user.
    """
    folder.mkdir()
    lines = [f"{at},{HOT_USER if at // 2 % 10 < 8 else at // 2 % 499},{at * 7919 % 41}\n" for at in range(EVENTS)]
    size = EVENTS // FILES
    for at in range(FILES):
        (folder / f"{at}.csv").write_text("".join(lines[at * size : (at + 1) * size]))


def _reverse_events():
    """Reverses the rows of each file of `events`, so that a retried task is sure to read them in another order.

    In a real job, a task that reads a shuffle may get its rows in another order on a retry.
    """
    for file in Path("events").iterdir():
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))


def _stop():
    SparkSession.active().stop()


def rows_despite_a_loss(df):
    """Collects `df`, but kills an executor when only some of the hot user's rows have reached the driver.

    The map tasks that then run again read the same events in another order.
    """
    spark, rows = df.sparkSession, []
    _wait_for(lambda: spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3, "both executors")
    _, lines = logged_events(spark, lambda: rows.extend(_collect_and_kill(df)))
    events = list(map(json.loads, lines))
    assert any(event["Event"] == "SparkListenerExecutorRemoved" for event in events)
    read = sum(_rows_read_from_files(event) for event in events if event["Event"] == "SparkListenerTaskEnd")
    assert read >= 1.5 * EVENTS, "at least half of the events were read again"
    return rows


def _collect_and_kill(df):
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    arrivals, released = folder / "arrivals", folder / "released"
    arrivals.touch()
    spark = df.sparkSession
    executors = _executor_pids(spark)
    before = {name: _bytes_read(spark, name) for name in executors}

    def hold(user):
        attempt_id = str(pyspark.TaskContext.get().taskAttemptId())
        if user == HOT_USER and not (folder / attempt_id).exists():
            (folder / attempt_id).touch()
            with arrivals.open("a") as tasks:
                tasks.write(f"{attempt_id}\n")
            is_late = arrivals.read_text().split().index(attempt_id) >= HOT_TASKS_BEFORE_THE_KILL
            deadline = time.monotonic() + 240
            while is_late and not released.exists() and time.monotonic() < deadline:
                time.sleep(0.1)
        return True

    def are_both_held():
        """Whether the first hot tasks have finished, and each executor has a later hot task waiting in `hold`.

        Whichever executor is killed at that moment has hot rows that must be read again.
        """
        return len(arrivals.read_text().split()) == HOT_TASKS_BEFORE_THE_KILL + len(executors)

    gate = F.udf(hold, "boolean", useArrow=False).asNondeterministic()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(df.where(gate("user")).collect)
        try:
            _wait_for(lambda: are_both_held() or running.done(), "a hot task on each executor")
            assert are_both_held(), f"the hot rows are in too few tasks, or the job failed: {running.exception()}"
            victim = max(executors, key=lambda name: _bytes_read(spark, name) - before[name])
            _reverse_events()
            os.kill(executors[victim], signal.SIGKILL)
        finally:
            released.touch()
        return list(map(tuple, running.result()))


def _bytes_read(spark, executor):
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return context.statusStore().executorSummary(executor).totalInputBytes()


def _rows_read_from_files(task):
    read = task.get("Task Metrics", {}).get("Input Metrics", {})
    return read["Records Read"] if read.get("Bytes Read") else 0


def lost_and_repeated(expected, rows):
    """How many of the expected rows are missing from `rows`, and how many of `rows` are surplus."""
    expected, rows = Counter(map(tuple, expected)), Counter(map(tuple, rows))
    return (expected - rows).total(), (rows - expected).total()


def _wait_for(condition, what):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def _executor_pids(spark):
    """The process ids of the executors that this session's JVM started, by executor id."""
    listed = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(maxsplit=2) for line in listed.splitlines()]
    driver = spark.sparkContext._gateway.proc.pid
    children = [(re.search(r"--executor-id (\S+)", args), pid) for pid, parent, args in rows if int(parent) == driver]
    return {name[1]: int(pid) for name, pid in children if name}
