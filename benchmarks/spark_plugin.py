#!/usr/bin/env python3
"""Run the same queries on two Sparks, one with the plug-in and one without, in turns and with AQE on.

Needs unskew, PySpark, Java and the plug-in's JAR. The queries are the plain ones of spark_remedies.py. Each runs once
to compare its rows, which also warms the JVM, and is then timed into Spark's `noop` sink. Task times come from the
event logs. One column replays those tasks on 64 cores: it is no measurement of a cluster.
"""

import argparse
import heapq
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import pyspark
from pyspark.sql import SparkSession

import harness
import spark_remedies
from spark_runs import Run, Timer

SHORTER, MAX_CPU, MAX_HEALTHY_CPU = 10.0, 1.2, 1.03
MAX_JOIN_WALL, MAX_WINDOW_WALL = 1.05, 0.7
LONG_TASK, MAX_OVER_MEDIAN = 1.0, 3.0
REPLAY_CORES = 64
COLUMNS = "Longest task", "CPU", "Wall", f"Replayed on {REPLAY_CORES} cores"
HEALTHY, JOINS = ["healthy", "split"], ["full", "nulls", "left"]
WINDOWS = ["row_number", "running_sum", "fill", "moving_sum", "ntile", "sessions", "join_window"]


class Worker:
    """One Spark session. It lives in its own process, because a process can start only one JVM."""

    only: "Worker"

    def __init__(self, settings: dict[str, str], logs: Path, data: Path, rows: int) -> None:
        logs.mkdir(parents=True)
        settings = settings | {"spark.eventLog.dir": logs.as_uri()}
        self.spark = SparkSession.builder.master("local[*]").config(map={**settings}).getOrCreate()
        self.cases = spark_remedies.cases(self.spark, spark_remedies.provide(self.spark, data, rows))
        self.logs, self.timer = logs, Timer(self.spark)
        self.runs: dict[str, list[Run]] = {}
        Worker.only = self


def digest(name: str) -> object:
    worker = Worker.only
    return spark_remedies.digest(worker.spark.sql(worker.cases[name].plain))


def time_once(name: str) -> None:
    worker = Worker.only
    worker.runs.setdefault(name, []).append(worker.timer.time(lambda: worker.spark.sql(worker.cases[name].plain)))


def finish() -> dict[str, tuple[str, list[Run]]]:
    """Stops the worker's Spark, and returns each case's title and runs."""
    worker = Worker.only
    worker.spark.stop()
    (log,) = worker.logs.glob("[!.]*")
    worker.timer.add_tasks(log)
    return {name: (worker.cases[name].title, runs) for name, runs in worker.runs.items()}


def over_median(run: Run) -> float:
    """Returns the largest ratio of a stage's longest task to its median, among stages with a task of over a second."""
    stages = [[task.run_time for task in tasks] for tasks in run.stages.values()]
    return max((max(times) / max(median(times), 1e-3) for times in stages if max(times) > LONG_TASK), default=0)


def replayed(run: Run) -> float:
    """Returns the wall time that a run would take on REPLAY_CORES cores.

    A stage waits for the stages that had ended when it began, and then for as long as the driver took to start it.
    """
    spans = [
        (min(task.launched for task in tasks), max(task.finished for task in tasks), tasks)
        for tasks in run.stages.values()
    ]
    spans.sort(key=lambda span: span[0])
    free_at = [0.0] * REPLAY_CORES
    ends: list[float] = []
    for at, (start, _, tasks) in enumerate(spans):
        before = [earlier for earlier in range(at) if spans[earlier][1] <= start]
        # A stage that only queued behind another for a core gets no delay, as it would not wait with more cores.
        is_queued = any(spans[earlier][1] > start for earlier in range(at))
        delay = 0.0 if is_queued else start - max((spans[earlier][1] for earlier in before), default=start)
        ready = end = max((ends[earlier] for earlier in before), default=0.0) + delay
        for task in sorted(tasks, key=lambda task: task.launched):
            finished = max(heapq.heappop(free_at), ready) + task.finished - task.launched
            heapq.heappush(free_at, finished)
            end = max(end, finished)
        ends.append(end)
    on_driver = run.wall - (max(span[1] for span in spans) - spans[0][0])
    return max(ends) + on_driver


def medians(figure: Callable[[Run], float], before: list[Run], after: list[Run]) -> tuple[float, float]:
    return median(map(figure, before)), median(map(figure, after))


def cells(before: list[Run], after: list[Run]) -> list[str]:
    def cell(figure: Callable[[Run], float], is_speed_up: bool) -> str:
        old, new = medians(figure, before, after)
        return f"{old:.2f} s → {new:.2f} s ({old / new if is_speed_up else new / old:.2f}x)"

    return [
        cell(lambda run: run.longest, is_speed_up=True),
        cell(lambda run: run.cpu, is_speed_up=False),
        cell(lambda run: run.wall, is_speed_up=False),
        cell(replayed, is_speed_up=True),
    ]


def targets(name: str, plain: list[Run], cured: list[Run]) -> str:
    def ratio(figure: Callable[[Run], float]) -> float:
        without, with_plugin = medians(figure, plain, cured)
        return with_plugin / without

    if name in HEALTHY:
        return f"CPU {harness.at_most(ratio(lambda run: run.cpu), MAX_HEALTHY_CPU)}"
    uneven, max_wall = median(map(over_median, cured)), MAX_JOIN_WALL if name in JOINS else MAX_WINDOW_WALL
    verdicts = [
        f"task shorter by {harness.at_least(1 / ratio(lambda run: run.longest), SHORTER)}",
        f"over the median {harness.at_most(uneven, MAX_OVER_MEDIAN)}" if uneven else "no task over a second",
        f"CPU {harness.at_most(ratio(lambda run: run.cpu), MAX_CPU)}",
        f"wall {harness.at_most(ratio(lambda run: run.wall), max_wall)}",
    ]
    return "; ".join(verdicts)


def parse_options() -> argparse.Namespace:
    line = ".".join(pyspark.__version__.split(".")[:2])
    jar = harness.ROOT / f"target/plugin/{line}/unskew-spark-{line}.jar"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jar", type=Path, default=jar, help="as scripts/build-plugin prints it")
    parser.add_argument("--against", type=Path, metavar="JAR", help="also compare with another build, in a third Spark")
    parser.add_argument("--data", type=Path, default=harness.ROOT / "target/bench", help="where tables are cached")
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows of the skewed table (default: 10000000)")
    parser.add_argument("--runs", type=int, default=3, help="report the medians of so many runs (default: 3)")
    parser.add_argument(
        "--only", nargs="+", choices=HEALTHY + JOINS + WINDOWS, metavar="CASE", help="such as full or fill"
    )
    parser.add_argument("--keep-logs", type=Path, metavar="FOLDER", help="an empty folder for the event logs")
    options = parser.parse_args()
    if options.runs < 1 or options.rows < 100_000:
        parser.error("--runs must be at least 1, and --rows at least 100000")
    if not options.jar.is_file():
        parser.error(f"{options.jar} is missing; run scripts/build-plugin {line}")
    return options


def turning_on(jar: Path | None) -> dict[str, str]:
    return (
        {"spark.driver.extraClassPath": str(jar.resolve()), "spark.plugins": "unskew.spark.UnskewPlugin"} if jar else {}
    )


def main() -> None:
    options = parse_options()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = spark_remedies.SETTINGS | spark_remedies.scaled_sizes(options.rows)
    # A heap that is still growing makes either Spark's tasks slow at random.
    settings["spark.driver.extraJavaOptions"] = f"-Xms{settings['spark.driver.memory']} -XX:+AlwaysPreTouch"
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(options.keep_logs or scratch).resolve()
        jars = {"plain": None, "plugin": options.jar} | ({"other": options.against} if options.against else {})
        data = options.data.resolve(), options.rows
        sparks = [
            ProcessPoolExecutor(1, get_context("spawn"), Worker, (settings | turning_on(jar), logs / name, *data))
            for name, jar in jars.items()
        ]
        for name in options.only or HEALTHY + JOINS + WINDOWS:
            print(f"running: {name}", file=sys.stderr)
            expected, *others = (spark.submit(digest, name).result() for spark in sparks)
            for actual in others:
                harness.require_equal(name, expected, actual)
            for spark in sparks * options.runs:
                spark.submit(time_once, name).result()
        plain, cured, *other = (spark.submit(finish).result() for spark in sparks)
    print(f"Spark {pyspark.__version__}, {os.cpu_count()} cores, {options.rows:,} rows")
    harness.print_header("Without → with", *COLUMNS, "Target")
    for name, (title, runs) in plain.items():
        harness.print_row(title, *cells(runs, cured[name][1]), targets(name, runs, cured[name][1]))
    for build in other:
        harness.print_header("The other build → this one", *COLUMNS)
        for name, (title, runs) in build.items():
            harness.print_row(title, *cells(runs, cured[name][1]))


if __name__ == "__main__":
    main()
