#!/usr/bin/env python3
"""Measure what the plug-in costs the driver: on a wide query without skew, and on one decision about a huge shuffle.

Needs PySpark, Java, Linux and the plug-in's JAR. The huge shuffle is simulated: 1,000 map tasks really write 10,000
partitions, and Spark's own record of their blocks is then made to list each of them 100 times.

Each decision is the first in its JVM, and includes building and checking the cure. A decision's memory is all that the
planning thread allocates, garbage included, and what the process gains outside the heap.
"""

import argparse
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import pyspark
from pyspark.sql import SparkSession

import harness
from spark_plugin import turning_on

JOINS, MAX_PLANNING_CPU = 100, 1.15
PARTITIONS, REAL_MAP_TASKS, COPIES = 10_000, 1_000, 100
MAX_SECONDS, MAX_MIB = 1.0, 100
SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "3g",
    # The whole heap is resident from the start, so any memory that the process gains is native memory.
    "spark.driver.extraJavaOptions": "-Xms3g -XX:+AlwaysPreTouch",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}
# AQE's size settings are set low, so that the cure is as large as that of a shuffle with a hundred times the rows.
HUGE_SHUFFLE = {
    "spark.sql.shuffle.partitions": str(PARTITIONS),
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "16k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "64k",
    "spark.sql.adaptive.skewJoin.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.unskew.mode": "observe",
}
HOT_KEYS = {"One hot key": 1, "200 warm keys": 200}


def start(jar: Path | None) -> None:
    SparkSession.builder.master("local[*]").config(map={**SETTINGS, **turning_on(jar)}).getOrCreate()
    SparkSession.active().sparkContext.setLogLevel("ERROR")


def threads(spark: Any) -> Any:
    return spark._jvm.java.lang.management.ManagementFactory.getThreadMXBean()


def thread_figure(spark: Any, name: str) -> int:
    """Calls a method of ThreadMXBean by reflection. Py4J would look in the JVM's own class, which is closed to it."""
    jvm, array = spark._jvm, spark.sparkContext._gateway.new_array
    methods = jvm.java.lang.Class.forName("com.sun.management.ThreadMXBean").getMethods()
    (method,) = (
        candidate for candidate in methods if candidate.getName() == name and candidate.getParameterCount() == 0
    )
    return int(method.invoke(threads(spark), array(jvm.java.lang.Object, 0)))


def planning_seconds() -> float:
    """Returns the CPU time of the thread that runs a wide union, on which Spark plans the query and its stages."""
    spark = SparkSession.active()
    spark.conf.set("spark.sql.shuffle.partitions", "4")
    join = "SELECT * FROM range({0}, {0} + 1000, 1, 2) a JOIN range({0}, {0} + 900, 1, 2) b USING (id)"
    before = thread_figure(spark, "getCurrentThreadCpuTime")
    union = spark.sql(" UNION ALL ".join(join.format(at) for at in range(JOINS)))
    union.write.format("noop").mode("overwrite").save()
    return (thread_figure(spark, "getCurrentThreadCpuTime") - before) / 1e9


def stages_in(plan: Any) -> list[Any]:
    if plan.nodeName() == "ShuffleQueryStage":
        return [plan]
    children = plan.children()
    return [stage for at in range(children.size()) for stage in stages_in(children.apply(at))]


def multiply_map_tasks(spark: Any, stage: Any) -> None:
    jvm, dependency = spark._jvm, stage.shuffle().shuffleDependency()
    tracker, shuffle = spark._jsc.sc().taskScheduler().mapOutputTracker(), dependency.shuffleId()

    def fill(many: Any, few: Any) -> None:
        for copy in range(COPIES):
            jvm.java.lang.System.arraycopy(few, 0, many, copy * len(few), len(few))

    statuses = tracker.shuffleStatuses().apply(shuffle).mapStatuses()
    tracker.unregisterShuffle(shuffle)
    tracker.registerShuffle(shuffle, len(statuses) * COPIES, PARTITIONS)
    fill(tracker.shuffleStatuses().apply(shuffle).mapStatuses(), statuses)

    tasks = spark.sparkContext._gateway.new_array(jvm.org.apache.spark.Partition, len(statuses) * COPIES)
    fill(tasks, dependency.rdd().partitions())
    fields = jvm.java.lang.Class.forName("org.apache.spark.rdd.RDD").getDeclaredFields()
    (field,) = (candidate for candidate in fields if candidate.getName().endswith("partitions_"))
    field.setAccessible(True)
    field.set(dependency.rdd(), tasks)

    sizes = stage.mapStats().get().bytesByPartitionId()
    for partition in range(PARTITIONS):
        sizes[partition] *= COPIES


def resident_mib(spark: Any) -> float:
    process = spark._jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getPid()
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


def decision(hot_keys: int) -> tuple[float, float, int]:
    """Returns the seconds and the MiB that it takes to cure a full join's stage, and the cure's number of tasks."""
    spark: Any = SparkSession.active()
    for name, value in HUGE_SHUFFLE.items():
        spark.conf.set(name, value)
    rows = spark.sql(f"""
        SELECT max(payload) FROM (
            SELECT IF(id % 10 < 7, pmod(hash(id), {hot_keys}), id) AS key, xxhash64(id) AS payload
            FROM range(0, 10000000, 1, {REAL_MAP_TASKS}))
        FULL JOIN (SELECT id AS key FROM range(0, 3000000, 1, {REAL_MAP_TASKS})) USING (key)""")
    rows.collect()
    stage = rows._jdf.queryExecution().executedPlan().executedPlan()
    while stage.nodeName() != "ShuffleQueryStage":
        stage = stage.plan() if stage.nodeName() == "ResultQueryStage" else stage.children().head()
    stage = stage.plan().child()
    for shuffle in stages_in(stage):
        multiply_map_tasks(spark, shuffle)
    spark.conf.set("spark.unskew.mode", "fix")
    rule = spark._jvm.unskew.spark.CureSkew(spark._jsparkSession)

    def memory() -> float:
        return thread_figure(spark, "getCurrentThreadAllocatedBytes") / 2**20 + resident_mib(spark)

    mib, began = memory(), time.perf_counter()
    cured = rule.apply(stage)
    seconds, mib = time.perf_counter() - began, memory() - mib
    harness.require_equal("whether the stage is cured", "UnskewCut" in cured.toString(), True)
    return seconds, mib, cured.outputPartitioning().numPartitions()


def spark_process(jar: Path | None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), start, (jar,))


def main() -> None:
    line = ".".join(pyspark.__version__.split(".")[:2])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jar", type=Path, default=harness.ROOT / f"target/plugin/{line}/unskew-spark-{line}.jar")
    parser.add_argument("--runs", type=int, default=5, help="of the union, after one to warm up (default: 5)")
    options = parser.parse_args()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    print(f"Spark {pyspark.__version__}, {os.cpu_count()} cores")

    if options.runs:
        with spark_process(None) as plain, spark_process(options.jar) as plugged_in:
            turns = [
                [spark.submit(planning_seconds).result() for spark in (plain, plugged_in)]
                for _ in range(options.runs + 1)
            ]
        without, with_plugin = map(median, zip(*turns[1:], strict=True))
        harness.print_header("Planning", "Without", "With", "Ratio", "Target")
        ratio = with_plugin / without
        cells = f"{without:.2f} s", f"{with_plugin:.2f} s", f"{ratio:.2f}x", harness.at_most(ratio, MAX_PLANNING_CPU)
        harness.print_row(f"A union of {JOINS} joins", *cells)

    harness.print_header("Decision", "Tasks", "Time", "Memory", "Target")
    for name, hot_keys in HOT_KEYS.items():
        with spark_process(options.jar) as plugged_in:
            seconds, mib, tasks = plugged_in.submit(decision, hot_keys).result()
        target = harness.verdict(seconds < MAX_SECONDS and mib < MAX_MIB, f"under {MAX_SECONDS:g} s and {MAX_MIB} MiB")
        harness.print_row(name, f"{tasks:,}", f"{seconds:.2f} s", f"{mib:.0f} MiB", target)


if __name__ == "__main__":
    main()
