"""Derives truth.json from what was planted, and checks it against the tables and the raw events."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pyspark.sql import SparkSession

from record import logs, runner
from record.cases import PlantedSkew, RecordedCase
from record.logs import require

MIN_EXCESS_MS = 3000
MIN_BUSY_MS = 4000
NOISE_MS = 1000
MIN_WARM_UP_MS = 3000


@dataclass(frozen=True)
class Task:
    partition: int
    launched: int
    finished: int
    outcome: str
    size: int
    records: int
    written: int

    @property
    def ms(self) -> int:
        return self.finished - self.launched


@dataclass
class PlantedCounts:
    total: int = 0
    # The row count of each hot key, and the partition that each hot key hashes to.
    rows: list[int] = field(default_factory=list)
    partitions: list[int] = field(default_factory=list)
    hot_keys: list[dict[str, Any]] = field(default_factory=list)


def count(spark: SparkSession, case: RecordedCase) -> PlantedCounts:
    plant = case.plant
    if not plant or not plant.rows:
        return PlantedCounts()
    frame = spark.sql(plant.rows)
    counts = frame.groupBy(str(plant.key)).count()
    partition = f"pmod(hash({plant.key}), {runner.partitions(case)})"
    ranked = counts.orderBy(counts["count"].desc(), str(plant.key)).limit(len(plant.hot))
    top = ranked.selectExpr(f"string({plant.key})", "count", partition).collect()
    require([row[0] for row in top] == [str(value) for value in plant.hot], f"the most frequent keys are {top}")

    planted = PlantedCounts(frame.count(), [row[1] for row in top], [row[2] for row in top])
    for value, rows, _ in top:
        entry = {"values": [value], "rows": rows}
        if plant.rows_without_runtime_filter:
            unfiltered = spark.sql(plant.rows_without_runtime_filter)
            entry["rows_without_runtime_filter"] = unfiltered.where(f"{plant.key} = {value!r}").count()
        planted.hot_keys.append(entry)
    return planted


def stages(log: str) -> dict[int, list[Task]]:
    found = defaultdict(list)
    for event in logs.events(log, "TaskEnd"):
        info, metrics = event["Task Info"], event.get("Task Metrics", {})
        shuffle, scan = metrics.get("Shuffle Read Metrics", {}), metrics.get("Input Metrics", {})
        task = Task(
            partition=info["Partition ID"],
            launched=info["Launch Time"],
            finished=info["Finish Time"],
            outcome=event["Task End Reason"]["Reason"],
            size=shuffle.get("Local Bytes Read", 0) + shuffle.get("Remote Bytes Read", 0) + scan.get("Bytes Read", 0),
            records=shuffle.get("Total Records Read", 0) + scan.get("Records Read", 0),
            written=metrics.get("Shuffle Write Metrics", {}).get("Shuffle Records Written", 0),
        )
        found[event["Stage ID"]].append(task)
    return found


def typical(tasks: list[Task]) -> tuple[float, float, float]:
    """Returns the median time, bytes and records of the tasks that read something."""
    busy = [task for task in tasks if task.size] or tasks
    return median(t.ms for t in busy), median(t.size for t in busy), median(t.records for t in busy)


def check_unremarkable(stage: int, tasks: list[Task]) -> None:
    ms, size, records = typical(tasks)
    for task in tasks:
        uneven = task.size > 3 * size or task.records > 3 * records
        allowed = ms + NOISE_MS if uneven else max(ms + MIN_EXCESS_MS, 3 * ms)
        require(task.ms < allowed, f"stage {stage} has a straggler that was not planted: {task}, median {ms} ms")


def check_few_keys(planted: PlantedCounts, tasks: list[Task]) -> None:
    busy = [task for task in tasks if task.records]
    print(f"  {len(busy)} of {len(tasks)} tasks: (ms, bytes, records) {[(t.ms, t.size, t.records) for t in busy]}")
    expected = sorted(zip(planted.partitions, planted.rows, strict=True))
    require(sorted((t.partition, t.records) for t in busy) == expected, "the keys do not have a task each")
    require(all(task.ms >= MIN_BUSY_MS for task in busy), "a busy task is too quick")


def check_warm_up(tasks: list[Task]) -> None:
    first, *later = sorted(tasks, key=lambda task: task.launched)
    ms, _, records = typical(later)
    print(f"  first task: {first.ms} ms; median of {len(later)} later ones: {ms} ms")
    require(first.ms >= max(ms + MIN_WARM_UP_MS, 5 * ms), "the first task is too quick")
    require(first.records < 1.1 * records, "the first task read more rows")


def check_reads(plant: PlantedSkew, hot: Task, peers: list[Task]) -> None:
    _, size, records = typical(peers)
    holds = {
        "more_bytes": hot.size >= 3 * size,
        "more_rows": hot.records >= 3 * records,
        "all_rows": hot.records > 0 and not any(task.records for task in peers),
        "larger_rows": hot.size >= 3 * size and hot.records < 1.2 * records,
        "similar_rows": hot.records < 3 * records,
    }
    require(holds[plant.reads], f"the hot task did not read {plant.reads}")


def check_straggler(
    case: RecordedCase, plant: PlantedSkew, planted: PlantedCounts, hot: Task, peers: list[Task]
) -> None:
    ms, size, records = typical(peers)
    print(f"  {hot.outcome}: {hot.ms} ms, {hot.size} B, {hot.records} records in partition {hot.partition}")
    print(f"  median of {len(peers)} peers: {ms} ms, {size} B, {records} records")
    require(hot.ms - ms >= MIN_EXCESS_MS, "the hot task is too quick")
    require((hot.outcome != "Success") == case.fails, f"the hot task ended with {hot.outcome}")
    require(all(task.outcome == "Success" for task in peers), "a peer failed")
    # A task that dies with its executor reports no metrics.
    if hot.outcome != "ExecutorLostFailure":
        check_reads(plant, hot, peers)
        require(hot.records >= sum(planted.rows), "the hot task did not read the hot rows")
    # Where AQE coalesces, a task's partition is only a position in the reader's list.
    if plant.aqe == "disabled":
        require([hot.partition] == planted.partitions, "the slowest task is not the hot key's")


def describe_snapshot(run: runner.RecordedRun, stage: int, hot: Task, peers: list[Task]) -> dict[str, Any]:
    """Describes what was happening when the log was copied, and how much of that the copy shows."""
    require(run.log.startswith(run.snapshot), "the copy is not the start of the finished log")
    require(hot.finished > run.copied_at, "the hot task had finished before the copy")
    require(max(task.finished for task in peers) < run.copied_at, "a peer was still running")
    started = [event["Task Info"] for event in logs.events(run.snapshot, "TaskStart") if event["Stage ID"] == stage]
    return {
        "copied_at": run.copied_at,
        "stage_id": stage,
        "hot_partition": hot.partition,
        "hot_task_launched_at": hot.launched,
        "hot_task_in_log": any(info["Partition ID"] == hot.partition for info in started),
        "peers_finished": len(peers),
        "peers_finished_in_log": len(stages(run.snapshot).get(stage, [])),
    }


def check_control(case: RecordedCase, control: runner.RecordedRun) -> None:
    require("skew=true" in control.log, f"AQE did not split the control run of {case.name}")


def describe_finding(plant: PlantedSkew, planted: PlantedCounts, stage: int) -> dict[str, Any]:
    finding: dict[str, Any] = {
        "stage_id": stage,
        "cause": plant.cause,
        "operator": plant.operator,
        "key_columns": [plant.key] if plant.key else [],
    }
    if plant.aqe:
        finding["aqe"] = plant.aqe
    if plant.side:
        finding["hot_side"] = plant.side
    if plant.stops_at:
        finding["stops_at"] = plant.stops_at
    elif planted.hot_keys:
        finding["hot_keys"] = planted.hot_keys
    return finding


def derive(case: RecordedCase, planted: PlantedCounts, run: runner.RecordedRun) -> dict[str, Any]:
    for marker in case.markers:
        require(marker in run.log, f"the log lacks {marker!r}")
    require("skew=true" not in run.log, "AQE split a partition")
    results = {event["Job Result"]["Result"] for event in logs.events(run.log, "JobEnd")}
    require(("JobFailed" in results) == case.fails, f"the jobs ended with {results}")

    by_stage, plant = stages(run.log), case.plant
    # The planted stages hold the run's slowest tasks; the checks below tie each of those to the hot key.
    ranked = sorted(by_stage, key=lambda stage: max(task.ms for task in by_stage[stage]), reverse=True)
    slow = sorted(ranked[: plant.stages if plant else int(case.warms_up)])
    for stage, tasks in by_stage.items():
        if stage not in slow:
            check_unremarkable(stage, tasks)
    if not plant:
        for stage in slow:
            check_warm_up(by_stage[stage])
        return {"findings": []}

    for skewed in slow:
        if plant.rows and plant.is_shuffled:
            written = [sum(task.written for task in tasks) for stage, tasks in by_stage.items() if stage < skewed]
            require(planted.total in written, f"no stage shuffled the {planted.total} counted rows: {written}")
        *peers, hot = sorted(by_stage[skewed], key=lambda task: task.ms)
        require(peers and plant.tasks in (None, len(peers) + 1), f"stage {skewed} has {len(peers) + 1} tasks")
        if plant.cause == "few_keys":
            check_few_keys(planted, by_stage[skewed])
        else:
            check_straggler(case, plant, planted, hot, peers)

    findings = [describe_finding(plant, planted, stage) for stage in slow]
    if not case.snapshot:
        return {"findings": findings}
    snapshot = describe_snapshot(run, skewed, hot, peers)
    # If the copy does not mention the hot task, no finding can be expected from it.
    return {"findings": findings if snapshot["hot_task_in_log"] else [], "snapshot": snapshot}
