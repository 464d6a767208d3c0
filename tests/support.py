"""Helpers that the Python tests share, to run the command and to compare and measure results on Spark."""

import json
import math
import os
import shlex
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

QUICK_JVM = " ".join(
    [
        # Short queries finish before the optimising compiler pays for itself.
        "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC",
        # These flags avoid full garbage collections while Spark loads its classes, and cause fewer page faults.
        "-XX:MetaspaceSize=256m -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages",
        # Spark loads some 20,000 classes. The plug-in's Scala tests still have the JVM verify ours.
        "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote -XX:-PrintWarnings",
        "-XX:+UnlockExperimentalVMOptions -XX:SymbolTableSize=524288",
    ]
)
ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT / "tests" / "data" / "corpus"

# On a few rows, compiling a query and printing its plan for the UI take longer than running it.
SMALL_DATA = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.ui.explainMode": "simple",
}


# On the tests' small data, Spark would otherwise read each table, and each shuffle, as one or two tasks.
MANY_TASKS = {"spark.sql.files.minPartitionNum": "16", "spark.sql.adaptive.coalescePartitions.enabled": "false"}


def unskew(*args, check=True):
    """Runs `$UNSKEW_BIN`, or the debug build, and returns the finished process with its output as text."""
    command = [os.environ.get("UNSKEW_BIN") or str(ROOT / "target" / "debug" / "unskew"), *map(str, args)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=False)
    if check and done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode} from {shlex.join(command)}\n{done.stderr}")
    return done


def lacking(tool):
    """Skips a test that needs a program which is not installed. CI installs every program, so there the test fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}")


def run_example(name, folder, timeout):
    """Runs a script of `examples` with `folder` as its working folder and its argument, and returns what it printed."""
    command = [sys.executable, ROOT / "examples" / name, folder]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=folder, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def spark_conf(spark, settings):
    """Applies `settings` to the session, and restores the earlier values afterwards."""
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, value in before.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)


def columns(df):
    """The names and types of the columns, in order. Nullability is left out."""
    return [(field.name, field.dataType.simpleString()) for field in df.schema]


def same_rows(df_a, df_b):
    """Asserts equal column names, order and types, and equal multisets of rows. Floats may differ by rounding.

    Returns True, so that `assert same_rows(a, b)` works too.
    """
    assert columns(df_a) == columns(df_b), f"the columns differ:\n{columns(df_a)}\n{columns(df_b)}"
    return same_multiset(df_a.collect(), df_b.collect())


def same_multiset(rows_a, rows_b):
    """Asserts that two lists of collected rows are equal as multisets. Floats may differ by rounding."""
    a, b = Counter(map(_comparable, rows_a)), Counter(map(_comparable, rows_b))
    only_a, only_b = [], list((b - a).elements())
    for row in (a - b).elements():
        match = next((i for i, other in enumerate(only_b) if _close(row, other)), None)
        if match is not None:
            del only_b[match]
            continue
        only_a.append(row)
        if len(only_a) == 5:
            break
    assert not only_a and not only_b, (
        f"the rows differ ({len(rows_a)} against {len(rows_b)})\nfirst only: {only_a}\nsecond only: {only_b[:5]}"
    )
    return True


def _comparable(value):
    if isinstance(value, (list, tuple)):
        return tuple(map(_comparable, value))
    if isinstance(value, dict):
        return tuple(sorted(map(_comparable, value.items()), key=repr))
    if isinstance(value, bytearray):
        return bytes(value)
    return value


def _close(a, b):
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b


def digest(df):
    """The columns, the count of rows and a sum of their hashes, to compare results that are too large to collect."""
    names = [f"c{at}" for at in range(len(df.columns))]
    # Spark's hashes skip a NULL, so without `isnull` they would not notice a NULL that moved to another column.
    values = ", ".join(f"{name}, isnull({name})" for name in names)
    totals = df.toDF(*names).selectExpr("count(*)", f"sum(shiftright(xxhash64({values}), 28))")
    return columns(df), *totals.collect()[0]


def logged_events(spark, action):
    """Calls `action()`. Returns the lines that open the session's event log, and those that the action added."""
    context = spark.sparkContext
    folder = Path(unquote(urlparse(context.getConf().get("spark.eventLog.dir")).path))
    (log,) = folder.glob(f"{context.applicationId}*")
    listeners = context._jsc.sc().listenerBus()

    listeners.waitUntilEmpty()
    start = log.stat().st_size
    action()
    listeners.waitUntilEmpty()  # The log is flushed at the end of each job.

    with log.open("rb") as events:
        opening = []
        while not opening or not opening[-1].startswith(b'{"Event":"SparkListenerApplicationStart"'):
            opening.append(next(events))
        # A task that was killed may end after its job, and its line may then be flushed in two parts.
        events.seek(start - 1)
        events.readline()
        return opening, [event for event in events if event.endswith(b"\n")]


def largest_task(spark, action, measure="rows"):
    """Calls `action()`, and returns the most rows that any task read from a shuffle or produced in one operator.

    Scans count as operators, so read a large input as many tasks (`spark.sql.files.minPartitionNum`). With
    `measure="bytes"`, it returns the most bytes that one task read from a shuffle.
    """
    _, events = logged_events(spark, action)
    tasks = [json.loads(line) for line in events if line.startswith(b'{"Event":"SparkListenerTaskEnd"')]
    assert tasks, "the action ran no task"
    return max(map({"rows": most_rows, "bytes": _task_bytes}[measure], tasks))


def most_rows(task):
    read = task.get("Task Metrics", {}).get("Shuffle Read Metrics", {}).get("Total Records Read", 0)
    metrics = task["Task Info"]["Accumulables"]
    return max([read, *(int(m["Update"]) for m in metrics if m.get("Name") == "number of output rows")])


def _task_bytes(task):
    read = task.get("Task Metrics", {}).get("Shuffle Read Metrics", {})
    return read.get("Local Bytes Read", 0) + read.get("Remote Bytes Read", 0)
