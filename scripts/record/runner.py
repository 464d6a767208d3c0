"""Runs a case in Spark, inside one temporary folder."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from record import catalog, logs, tables
from record.cases import Job, RecordedCase, SparkCommand

CONF = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "16",
    # Each file gets its own task, so that the hot rows come from several map tasks.
    "spark.sql.files.maxPartitionBytes": "4m",
    "spark.sql.session.timeZone": "UTC",
}
ALONE_SECONDS = 10
RECORDED = {"spark.app.name": "fleet-report", "spark.eventLog.enabled": "true"}
# The folder where `scripts/test --install` puts the JARs of Delta and Iceberg for Spark 3.5.
CONNECTORS = logs.SCRIPTS.parent / "target" / "plugin" / "connectors"


@dataclass
class RecordedRun:
    app_id: str
    log: str = ""
    snapshot: str = ""
    copied_at: int = 0


def partitions(case: RecordedCase) -> int:
    return int((CONF | case.conf)["spark.sql.shuffle.partitions"])


def prepare(temp: Path) -> None:
    """Set the environment, and start the JVM."""
    (temp / "events").mkdir()
    # A local cluster's worker writes under SPARK_HOME, which should not be the installed package.
    home = temp / "spark"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    os.environ.update(
        SPARK_HOME=str(home),
        SPARK_SCALA_VERSION="2.12" if pyspark.__version__.startswith("3.") else "2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_USER="spark",
        PYSPARK_PYTHON=sys.executable,
    )
    if pyspark.__version__.startswith("3.5."):
        os.environ["SPARK_DIST_CLASSPATH"] = f"{CONNECTORS}/*"
    # The first session's settings stay in the JVM, so a throwaway session starts it. The JVM starts in the temporary
    # folder, because Derby writes its log to the current one.
    with chdir(temp), session(temp, "start"):
        pass


def settings(temp: Path, conf: dict[str, str]) -> dict[str, str]:
    folders = {"spark.sql.warehouse.dir": f"file:{temp}/warehouse", "spark.eventLog.dir": f"file:{temp}/events"}
    return CONF | folders | conf


@contextmanager
def session(temp: Path, name: str, conf: dict[str, str] | None = None) -> Iterator[SparkSession]:
    builder = SparkSession.builder.appName(name)
    for key, value in settings(temp, conf or {}).items():
        builder = builder.config(key, value)
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    try:
        yield spark
    finally:
        spark.stop()


@contextmanager
def session_with_tables(case: RecordedCase, kept: Path, temp: Path) -> Iterator[SparkSession]:
    """Yields a session that has the case's tables, under the job's names and as they are before the job runs."""
    with session(temp, "count-rows", catalog.conf(case.catalog, temp)) as spark:
        tables.provide(spark, [*case.tables, *(entry.folder for entry in case.catalog)], kept, temp)
        tables.register(spark, case.tables)
        catalog.fill_iceberg(spark, case.catalog)
        catalog.register(spark, case.catalog)
        if case.prepare:
            case.prepare(spark)
        yield spark


def log_path(temp: Path, app_id: str) -> Path:
    (path,) = (temp / "events").glob(f"{app_id}*")
    return path


def one_task_left(spark: SparkSession, tasks: int) -> bool:
    tracker = spark.sparkContext.statusTracker()
    stages = (tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds())
    return any(stage and stage.numTasks == tasks and stage.numCompletedTasks == tasks - 1 for stage in stages)


def copy_while_running(spark: SparkSession, case: RecordedCase, work: Job, temp: Path, result: RecordedRun) -> None:
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work, spark)
        while not job.done() and not one_task_left(spark, partitions(case)):
            time.sleep(0.2)
        time.sleep(ALONE_SECONDS)
        result.copied_at = int(time.time() * 1000)
        result.snapshot = logs.read(log_path(temp, result.app_id))
        # The job is left to finish, because the copy is checked against the finished log.
        job.result()


def launch(program: SparkCommand, conf: dict[str, str], temp: Path) -> RecordedRun:
    script, *arguments = program.command(temp)
    options = [part for key, value in settings(temp, conf).items() for part in ("--conf", f"{key}={value}")]
    earlier = set((temp / "events").glob("local-*"))
    command = [str(temp / "spark" / "bin" / script), *options, *arguments]
    process = subprocess.run(command, cwd=temp, capture_output=True, text=True)
    logs.require(process.returncode == 0, f"{script} failed: {process.stderr[-2000:]}")
    (path,) = set((temp / "events").glob("local-*")) - earlier
    return RecordedRun(path.name, logs.read(path))


def run(case: RecordedCase, temp: Path) -> RecordedRun:
    conf = RECORDED | catalog.conf(case.catalog, temp) | case.conf
    if isinstance(case.job, SparkCommand):
        return launch(case.job, conf, temp)
    with session(temp, conf["spark.app.name"], conf) as spark:
        result = RecordedRun(spark.sparkContext.applicationId)
        tables.register(spark, case.tables)
        catalog.register(spark, case.catalog)
        try:
            if case.snapshot:
                copy_while_running(spark, case, case.job, temp, result)
            else:
                case.job(spark)
        except Exception as error:
            # The exception's type differs between Spark versions, so the log is checked for the cause instead.
            if not (case.fails and "Job aborted" in str(error)):
                raise
    result.log = logs.read(log_path(temp, result.app_id))
    return result
