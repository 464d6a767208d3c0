"""Times Spark queries, and reads their tasks from the event log."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class Task:
    """The times of one task, in seconds."""

    launched: float
    finished: float
    run_time: float


@dataclass
class Run:
    """One timed query. All times are in seconds."""

    wall: float
    sampling: float
    cpu: float = 0.0
    longest: float = 0.0
    # The most rows that any task read, leaving out the tasks that sampled.
    largest_rows: int = 0
    stages: dict[int, list[Task]] = field(default_factory=dict)


class Timer:
    """Times queries. Each runs in its own job group, so that its tasks can be found in the event log."""

    def __init__(self, spark: SparkSession) -> None:
        self.context = spark.sparkContext
        self.groups: dict[str, Run] = {}

    def time(self, build: Callable[[], DataFrame]) -> Run:
        group = f"run {len(self.groups)}"
        self.context.setJobGroup(group, "sampling")
        start = time.perf_counter()
        df = build()
        built = time.perf_counter()
        self.context.setJobGroup(group, "query")
        df.write.format("noop").mode("overwrite").save()
        self.groups[group] = Run(wall=time.perf_counter() - start, sampling=built - start)
        self.context.setJobGroup("untimed", "untimed")
        return self.groups[group]

    def add_tasks(self, log: Path) -> None:
        owners: dict[int, tuple[Run, bool]] = {}
        with log.open("rb") as lines:
            for event in map(json.loads, lines):
                if event["Event"] == "SparkListenerStageSubmitted":
                    job = event["Properties"]
                    if run := self.groups.get(job.get("spark.jobGroup.id")):
                        owners[event["Stage Info"]["Stage ID"]] = run, job["spark.job.description"] == "sampling"
                elif event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] in owners:
                    (run, is_sampling), metrics = owners[event["Stage ID"]], event["Task Metrics"]
                    info = event["Task Info"]
                    task = Task(
                        info["Launch Time"] / 1e3, info["Finish Time"] / 1e3, metrics["Executor Run Time"] / 1e3
                    )
                    run.stages.setdefault(event["Stage ID"], []).append(task)
                    run.cpu += cpu_seconds(metrics)
                    run.longest = max(run.longest, task.run_time)
                    read = (
                        metrics["Shuffle Read Metrics"]["Total Records Read"],
                        metrics["Input Metrics"]["Records Read"],
                    )
                    run.largest_rows = max(run.largest_rows, 0 if is_sampling else max(read))


def cpu_seconds(metrics: dict[str, int]) -> float:
    return (metrics["Executor CPU Time"] + metrics["Executor Deserialize CPU Time"]) / 1e9
