#!/usr/bin/env python3
"""Record the block sizes that AQE saw in small skewed joins, and the tasks it made of them.

Needs Java. Run it once with each PySpark version: it replaces that version's lines in tests/data/task-lists.jsonl.
In a line, each of `sides` is [map task][partition] in bytes, and each of `tasks` is
[start partition, end partition, left maps, right maps]. The maps are [start, end] for a piece of a split partition,
and null otherwise. Ends are exclusive.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.sql import DataFrame, SparkSession

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "task-lists.jsonl"

PARTITIONS = "spark.sql.shuffle.partitions"
ADVISORY = "spark.sql.adaptive.advisoryPartitionSizeInBytes"
THRESHOLD = "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes"
FACTOR = "spark.sql.adaptive.skewJoin.skewedPartitionFactor"
COALESCE = "spark.sql.adaptive.coalescePartitions."
BASE = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    PARTITIONS: "24",
    ADVISORY: "32k",
    THRESHOLD: "32k",
    COALESCE + "minPartitionSize": "4k",
}
MAY_SPLIT = {
    "inner": [True, True],
    "left": [True, False],
    "left_semi": [True, False],
    "right": [False, True],
    "full": [False, False],
}

EVEN = "id % 1000"
ONE_HOT = "IF(id % 10 < 7, 7, id % 1000)"
TWO_HOT = "CASE WHEN id % 10 < 5 THEN 7 WHEN id % 10 < 8 THEN 11 ELSE id % 1000 END"


@dataclass(frozen=True)
class JoinInput:
    key: str
    rows: int = 40_000
    maps: int = 8


@dataclass(frozen=True)
class JoinSetup:
    left: JoinInput
    right: JoinInput = JoinInput(EVEN, 2_000, 2)
    how: str = "inner"
    conf: dict[str, str] = field(default_factory=dict)


JOINS = [
    JoinSetup(JoinInput(ONE_HOT)),
    # Both sides are cut, which gives a grid of tasks.
    JoinSetup(JoinInput(TWO_HOT), JoinInput(ONE_HOT, 20_000, 5)),
    JoinSetup(JoinInput(ONE_HOT), JoinInput(TWO_HOT, 20_000, 5), "left"),
    JoinSetup(JoinInput(ONE_HOT), JoinInput(TWO_HOT, 20_000, 5), "right", {COALESCE + "parallelismFirst": "false"}),
    JoinSetup(JoinInput(TWO_HOT), how="full", conf={ADVISORY: "64m"}),
    # Each map task holds more of the hot key than the last, so small runs are folded together.
    JoinSetup(JoinInput("IF(pmod(hash(id), 40000) < id * id / 40000, 7, id % 1000)", maps=14), conf={ADVISORY: "48k"}),
    # One map task holds all of the hot key.
    JoinSetup(JoinInput("IF(id BETWEEN 10000 AND 19999, 7, id % 1000)", maps=4), conf={ADVISORY: "8k"}),
    # The mean of the ordinary partitions is above the advisory size, and sets the target.
    JoinSetup(
        JoinInput("IF(id % 10 < 2, 7, id % 1000)", maps=16),
        conf={PARTITIONS: "9", ADVISORY: "1k", FACTOR: "2", COALESCE + "enabled": "false"},
    ),
    # Most partitions are empty.
    JoinSetup(JoinInput("IF(id % 10 < 8, 7, id % 13)"), JoinInput("id", 9, 1), "left_semi", {PARTITIONS: "60"}),
    JoinSetup(JoinInput(TWO_HOT), conf={THRESHOLD: "256m", ADVISORY: "64m", COALESCE + "minPartitionNum": "11"}),
    # Past 2,000 partitions, each map task reports the mean of its blocks.
    JoinSetup(JoinInput(ONE_HOT, maps=2), JoinInput(EVEN, 1_000, 1), conf={PARTITIONS: "2001"}),
]


def frame(spark: SparkSession, side: JoinInput, payload: str) -> DataFrame:
    return spark.range(0, side.rows, 1, side.maps).selectExpr(f"{side.key} AS k", f"xxhash64(id) AS {payload}")


def items(sequence: JavaObject) -> list[JavaObject]:
    return [sequence.apply(at) for at in range(sequence.size())]


def kind(node: JavaObject) -> str:
    return str(node.getClass().getSimpleName())


def shuffle_reads(node: JavaObject) -> Iterator[tuple[JavaObject, list[JavaObject] | None]]:
    """Yields each shuffle stage below a plan node, left first, with the partition specs that AQE reads it by."""
    if kind(node) == "AQEShuffleReadExec":
        yield node.child(), items(node.partitionSpecs())
    elif kind(node) == "ShuffleQueryStageExec":
        yield node, None
    else:
        for child in [node.plan()] if kind(node) == "ResultQueryStageExec" else items(node.children()):
            yield from shuffle_reads(child)


def block_sizes(spark: SparkSession, stage: JavaObject) -> list[list[int]]:
    statistics = stage.mapStats().get()
    partitions = range(len(statistics.bytesByPartitionId()))
    tracker = spark.sparkContext._jsc.sc().taskScheduler().mapOutputTracker()
    statuses = tracker.shuffleStatuses().apply(statistics.shuffleId()).mapStatuses()
    return [[status.getSizeForBlock(partition) for partition in partitions] for status in statuses]


def pieces(specs: list[JavaObject] | None, partitions: int) -> list[tuple[int, int, list[int] | None]]:
    if specs is None:
        return [(partition, partition + 1, None) for partition in range(partitions)]
    return [
        (spec.reducerIndex(), spec.reducerIndex() + 1, [spec.startMapIndex(), spec.endMapIndex()])
        if kind(spec) == "PartialReducerPartitionSpec"
        else (spec.startReducerIndex(), spec.endReducerIndex(), None)
        for spec in specs
    ]


def record(spark: SparkSession, join: JoinSetup) -> dict[str, Any]:
    conf = BASE | join.conf
    session = spark.newSession()
    for name, value in conf.items():
        session.conf.set(name, value)
    joined = frame(session, join.left, "a").join(frame(session, join.right, "b"), "k", join.how)
    # Asking for the final plan runs the shuffles and settles the plan, but does not run the join itself.
    plan = joined._jdf.queryExecution().executedPlan().finalPhysicalPlan()
    reads = list(shuffle_reads(plan))
    left, right = (pieces(specs, int(conf[PARTITIONS])) for _, specs in reads)
    assert [piece[:2] for piece in left] == [piece[:2] for piece in right], "the sides read different partitions"
    return {
        "spark": spark.version,
        "conf": conf,
        "parallelism": spark.sparkContext.defaultParallelism,
        "may_split": MAY_SPLIT[join.how],
        "sides": [block_sizes(spark, stage) for stage, _ in reads],
        "tasks": [[*left_piece, right_piece[2]] for left_piece, right_piece in zip(left, right, strict=True)],
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        builder = SparkSession.builder.master("local[2]").config("spark.sql.warehouse.dir", folder)
        builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
        builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
        with builder.getOrCreate() as spark:
            recorded = [record(spark, join) for join in JOINS]
    earlier = [json.loads(line) for line in OUTPUT.read_text().splitlines()] if OUTPUT.exists() else []
    kept = [line for line in earlier if line["spark"] != recorded[0]["spark"]]
    lines = sorted(kept + recorded, key=lambda line: line["spark"])
    OUTPUT.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


if __name__ == "__main__":
    main()
