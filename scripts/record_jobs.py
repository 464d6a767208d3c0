#!/usr/bin/env python3
"""Record the event logs in tests/data/jobs that belong to the installed PySpark version.

Needs Java and the zstd command. Run it once each with PySpark 3.5, 4.1 and 4.3. Maven fetches the libraries that a job
needs, and the dbt jobs need 'dbt-core<1.11' and 'dbt-spark<1.10' beside PySpark.
A table is written only if its folder is missing; after changing one, delete it and record its jobs again.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyspark
from pyspark import SparkContext

from record import jobs, jobs_dbt, jobs_libraries, jobs_plain, logs, runner, tables
from record.jobs import Recording, StandaloneJob

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "jobs"
RECORDINGS = [*jobs_plain.RECORDINGS, *jobs_libraries.RECORDINGS, *jobs_dbt.RECORDINGS]
PLUGIN = "unskew.spark.UnskewPlugin"


def fetch_jars(recording: Recording, plugin: Path | None, temp: Path) -> None:
    (temp / "jars").mkdir()
    for library in recording.libraries:
        copy = ["dependency:copy", f"-Dartifact={library}", "-DoutputDirectory=jars"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", *copy], cwd=temp, check=True)
    if plugin and recording.has_plugin:
        shutil.copy(plugin, temp / "jars")


def settings(recording: Recording, temp: Path) -> dict[str, str]:
    conf = jobs.DEFAULTS | recording.conf
    if "spark.sql.catalog.lake" in conf:
        conf["spark.sql.catalog.lake.warehouse"] = f"file:{temp}/warehouse/lake"
    if recording.has_plugin:
        conf["spark.plugins"] = ",".join(filter(None, [conf.get("spark.plugins"), PLUGIN]))
    return conf


def prepare(recording: Recording, temp: Path) -> None:
    """Start the JVM, and make the tables."""
    os.environ["PYSPARK_SUBMIT_ARGS"] = (
        f"--driver-memory {recording.heap} --driver-class-path '{temp}/jars/*' pyspark-shell"
    )
    runner.prepare(temp)
    for name in recording.tables:
        kept = OUTPUT / "warehouse" / name
        if not kept.exists():
            with runner.session(temp, "write-table") as spark:
                tables.write(spark, jobs.TABLES[name], temp / "staging", kept)
        shutil.copytree(kept, temp / "warehouse" / name)
    if recording.prepare:
        with runner.session(temp, "prepare", settings(recording, temp)) as spark:
            tables.register(spark, recording.tables)
            recording.prepare(spark)


def run(recording: Recording, temp: Path) -> None:
    conf = runner.RECORDED | settings(recording, temp)
    if isinstance(recording.job, StandaloneJob):
        recording.job.run(temp, runner.settings(temp, conf))
        return
    try:
        with runner.session(temp, conf["spark.app.name"], conf) as spark:
            tables.register(spark, recording.tables)
            recording.job(spark)
    except Exception:
        # A JVM that runs out of memory may exit at any point, so the error varies. The markers check the cause.
        if not recording.fails:
            raise


def stop_jvm() -> None:
    """Stops the JVM by closing its input, and waits for it to exit, by which time it has finished the log."""
    if process := getattr(SparkContext._gateway, "proc", None):
        process.stdin.close()
        process.wait()


def finished_log(temp: Path) -> str:
    """Returns the log once it is closed. dbt leaves that to its JVM, which does it a moment after dbt has exited."""
    deadline = time.monotonic() + 30
    while any((temp / "events").glob("*.inprogress")) and time.monotonic() < deadline:
        time.sleep(0.2)
    (path,) = (temp / "events").glob("[!.]*")
    return logs.read(path)


def record(recording: Recording, plugin: Path | None, output: Path = OUTPUT) -> None:
    # The folder's path is kept short, because plans cut a scan's location at 100 characters, and a cut path could not
    # be scrubbed.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        temp = Path(folder).resolve()
        fetch_jars(recording, plugin, temp)
        try:
            prepare(recording, temp)
            run(recording, temp)
        finally:
            stop_jvm()
        log = logs.scrub(finished_log(temp), temp)
    for marker in recording.markers:
        logs.require(marker in log, f"the log does not hold {marker}")
    output.mkdir(exist_ok=True)
    (output / f"{recording.name}.zstd").write_bytes(logs.compress(log))


def main() -> int:
    available = {
        recording.name: recording for recording in RECORDINGS if pyspark.__version__.startswith(recording.spark + ".")
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: {', '.join(available)}")
    parser.add_argument("--plugin", type=Path, help="the plug-in's JAR, as scripts/build-plugin prints it")
    arguments = parser.parse_args()
    names = arguments.jobs or list(available)
    if not available:
        parser.error(f"no job is recorded with PySpark {pyspark.__version__}")
    if unknown := [name for name in names if name not in available]:
        parser.error(f"not a job for PySpark {pyspark.__version__}: {', '.join(unknown)}")
    if not arguments.plugin and (needy := [name for name in names if available[name].has_plugin]):
        parser.error(f"--plugin is needed for {', '.join(needy)}")

    failed = False
    for name in names:
        print(name, flush=True)
        # A JVM's heap and class path are fixed when it starts, so each job gets a process of its own.
        process = multiprocessing.get_context("fork").Process(target=record, args=(available[name], arguments.plugin))
        process.start()
        process.join()
        failed |= process.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
