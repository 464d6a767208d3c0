"""A Spark 4 cluster of two executors on this machine, one of which a test kills."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyspark
from pyspark.sql import functions as F

from separate_spark import BASE
from support import digest

SETTINGS = BASE | {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.executor.extraJavaOptions": BASE["spark.driver.extraJavaOptions"],
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
    "spark.shuffle.io.maxRetries": "0",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.shuffle.partitions": "8",
}


def run_apart(job, folder):
    """Runs `job(folder)` in another process, as one cannot hold a second SparkContext. Returns its log's events."""
    process = multiprocessing.get_context("spawn").Process(target=job, args=(folder,))
    process.start()
    process.join()
    assert process.exitcode == 0
    (log,) = folder.glob("app-*")
    events = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
    assert any(event["Event"] == "SparkListenerExecutorRemoved" for event in events)
    assert any(event.get("Task End Reason", {}).get("Reason") == "FetchFailed" for event in events)
    return events


def session(folder, settings=SETTINGS):
    # A local cluster's workers write under SPARK_HOME, which should not be the installed package.
    (folder / "home").mkdir()
    for name in ("bin", "jars", "python"):
        (folder / "home" / name).symlink_to(Path(pyspark.__file__).parent / name)
    os.environ.update(
        SPARK_HOME=str(folder / "home"),
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        PYSPARK_PYTHON=sys.executable,
    )
    os.chdir(folder)
    settings = settings | {"spark.eventLog.dir": folder.as_uri()}
    return pyspark.sql.SparkSession.builder.config(map=settings).getOrCreate()


def digest_despite_a_loss(spark, df, folder):
    """Holds the last stage of `df` after some of its tasks have finished, kills an executor, and lets it go on."""
    held, released = folder / "held", folder / "released"

    def hold():
        if pyspark.TaskContext.get().partitionId() >= 3 and not released.exists():
            held.touch()
            for _ in range(2400):
                if released.exists():
                    break
                time.sleep(0.1)
        return True

    gate = F.udf(hold, "boolean", useArrow=False).asNondeterministic()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(digest, df.where(gate()))
        try:
            _wait_for(lambda: held.exists() or running.done(), "the last stage to start")
            victim, _survivor = _own_executors(spark)
            os.kill(victim, signal.SIGKILL)
        finally:
            released.touch()
        return running.result()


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
